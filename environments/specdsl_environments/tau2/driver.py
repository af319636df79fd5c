"""Runs one simulation inside tau2-bench's interpreter, which has no specdsl. Written against tau2 1.0.1."""

import json
import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

JUDGE = "judge"


def simulate(episode: dict[str, Any]) -> dict[str, Any]:
    params, task_id = episode["params"], episode["task"]["id"]
    try:
        tau2 = import_module("tau2.run")
    except ImportError as error:
        return {
            "refused": f"{sys.executable} cannot import tau2 ({error}); set `python` to tau2's interpreter"
        }
    try:
        [task] = tau2.get_tasks(params["domain"], task_ids=[task_id])
    except (KeyError, ValueError) as error:
        return {"refused": f"tau2 has no task {task_id} in the domain {params['domain']}: {error}"}
    if _needs_judge(task):
        if JUDGE not in episode["roles"]:
            return {"refused": f"tau2 grades task {task_id} with a model; add a `model {JUDGE}` block"}
        vars(import_module("tau2.evaluator.evaluator_nl_assertions")).update(
            DEFAULT_LLM_NL_ASSERTIONS=f"openai/{JUDGE}", DEFAULT_LLM_NL_ASSERTIONS_ARGS=_call_settings()
        )
    config = tau2.TextRunConfig(
        domain=params["domain"],
        retrieval_config=params["retrieval"],
        max_steps=params["max_steps"],
        llm_agent="openai/agent",
        llm_args_agent=_call_settings(),
        llm_user="openai/user",
        llm_args_user=_call_settings(),
    )
    simulation = tau2.run_single_task(config, task, seed=params["trial_seed"])
    reward = simulation.reward_info.reward if simulation.reward_info else None
    return {"reward": reward, "termination": simulation.termination_reason}


def _needs_judge(task: Any) -> bool:
    criteria = getattr(task, "evaluation_criteria", None)
    return bool(criteria and criteria.nl_assertions and "NL_ASSERTION" in criteria.reward_basis)


def _call_settings() -> dict[str, Any]:
    # Temperature 0 and dropping unsupported parameters are tau2's defaults. The meter does the retries.
    return {"temperature": 0.0, "num_retries": 0, "extra_body": {"drop_params": True}}


if __name__ == "__main__":
    outcome = simulate(json.loads(Path(os.environ["SPECDSL_EPISODE"]).read_bytes()))
    Path(os.environ["SPECDSL_RESULT"]).write_text(json.dumps(outcome))
