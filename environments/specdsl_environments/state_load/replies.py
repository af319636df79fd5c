"""Reads a model's replies, whatever they hold. Each reader gives None for what it cannot use."""

import json
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from specdsl.limits import REQUEST_BYTES
from specdsl_environments.state_load.world import State, World

T = TypeVar("T")

# A believed state goes back into requests, where escaping can make one character twelve bytes or more.
_LONGEST_REPLY = REQUEST_BYTES // 32
_MOST_OBJECTS = 200


def read_reply(text: object, read: Callable[[dict[str, Any]], T | None]) -> T | None:
    """The last usable JSON object, since a model's answer follows its prose and its drafts."""
    if not isinstance(text, str) or len(text) > _LONGEST_REPLY:
        return None
    answers = [answer for found in _objects(text) if (answer := read(found)) is not None]
    return answers[-1] if answers else None


def _objects(text: str) -> Iterator[dict[str, Any]]:
    decoder, position = json.JSONDecoder(), 0
    for _ in range(_MOST_OBJECTS):
        if (start := text.find("{", position)) < 0:
            return
        try:
            found, position = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            # Go on from the fault, so that a piece of a truncated object is not taken for an answer.
            position = max(error.pos, start + 1)
        except (RecursionError, ValueError):
            return
        else:
            yield found


def read_state(found: dict[str, Any], world: World) -> State | None:
    if list(found) == ["state"] and isinstance(found["state"], dict):
        found = found["state"]
    state = {entity: world.read_fact(value) for entity, value in found.items()}
    return None if None in state.values() else state


def read_action(found: dict[str, Any]) -> str | None:
    action = found.get("action")
    return action if isinstance(action, str) else None


def read_prediction(found: dict[str, Any]) -> bool | None:
    valid = found.get("valid")
    return valid if isinstance(valid, bool) else None
