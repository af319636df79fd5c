"""The `tau2` environment: one tau2-bench simulation for each attempt, in tau2's own interpreter."""

import random
from pathlib import Path

from specdsl_environments.command import run_command
from specdsl_environments.episode import Episode, EpisodeFailed, Measures

_DRIVER = str(Path(__file__).with_name("driver.py"))
_PASS_TOLERANCE = 1e-6
_VARIABLES = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",  # tau2's LiteLLM would download a price table
    "LITELLM_MODE": "PRODUCTION",
    "PYTHON_DOTENV_DISABLED": "1",  # tau2 would load real keys from its .env
    "LOGURU_LEVEL": "WARNING",
}


async def run(episode: Episode) -> Measures:
    settings = episode.settings
    params = {name: settings.get(name) for name in ("domain", "retrieval", "max_steps")}
    params["trial_seed"] = trial_seed(episode.seed)
    python = (
        str(Path(settings["python"]).expanduser()) if settings["python"][:1] == "~" else settings["python"]
    )
    result = await run_command(episode, [python, _DRIVER], params, _VARIABLES)
    if "refused" in result:
        raise EpisodeFailed(result["refused"], retry=False)
    reward, termination = result["reward"], result["termination"]
    if reward is None or termination == "infrastructure_error":
        raise EpisodeFailed(f"tau2 ended with {termination}, and gave no reward")
    return {"passed": abs(reward - 1) <= _PASS_TOLERANCE, "reward": reward, "termination": termination}


def trial_seed(seed: int) -> int:
    """The seed that `tau2 run --seed SEED` gives its first trial."""
    return random.Random(seed).randint(0, 1_000_000)
