"""What a model is shown. Data stands on lines of the form `Label: JSON`, which scripted players read too."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from specdsl_environments.episode import Message
from specdsl_environments.state_load.world import World

Job = Literal["updater", "planner", "checker"]
JOBS: tuple[Job, ...] = ("updater", "planner", "checker")

JOB = "Job"
WORLD = "World"
LAYOUT = "Layout"
BELIEF = "Believed state"
OBSERVATIONS = "New observations"
HISTORY = "Last actions"
STEP = "Step"
PROPOSAL = "Proposed action"

_DATA_LINE = re.compile(
    rf"^({'|'.join((JOB, WORLD, LAYOUT, BELIEF, OBSERVATIONS, HISTORY, STEP, PROPOSAL))}): (.*)$",
    re.MULTILINE,
)

_INSTRUCTIONS: dict[Job, str] = {
    "updater": "You keep the agent's only record of the state. Each fact is observed once, when it first "
    "appears or changes. Rewrite the believed state in full, with the new observations applied.",
    "planner": "Choose the next action, from the believed state. An invalid action wastes a step.",
    "checker": "Predict whether the proposed action is valid in the believed state.",
}
_REPLIES: dict[Job, str] = {"planner": '{"action": "verb(argument, ...)"}', "checker": '{"valid": true}'}


def system_message(world: World, job: Job) -> Message:
    # The job comes last, so that a provider's prefix cache serves all three calls.
    parts = (
        "You are one part of an agent that acts in a small world.",
        world.rules,
        _lines({WORLD: world.name, LAYOUT: world.layout, JOB: job}),
        _INSTRUCTIONS[job],
        f"Reply with one JSON object and nothing else, shaped like {_REPLIES.get(job, world.state_example)}",
    )
    return {"role": "system", "content": "\n\n".join(parts)}


def user_message(data: Mapping[str, object], retry: int) -> Message:
    # The count makes each retry a new request, which a model at temperature 0 may answer differently.
    reminder = f"\n\nThis is retry {retry}: your reply was not JSON of the shape asked for." if retry else ""
    return {"role": "user", "content": _lines(data) + reminder}


def _lines(data: Mapping[str, object]) -> str:
    return "\n".join(f"{label}: {json.dumps(value)}" for label, value in data.items())


def read_request(messages: Sequence[Message]) -> dict[str, Any]:
    """The data lines of a request, by label."""
    return {
        label: json.loads(value)
        for message in messages
        for label, value in _DATA_LINE.findall(message["content"])
    }
