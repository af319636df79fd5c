"""Scripted models for the state-load environments. Each sees only the messages that a model would."""

import json
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

from specdsl_environments.episode import Message
from specdsl_environments.state_load import requests
from specdsl_environments.state_load.puzzle import Puzzle
from specdsl_environments.state_load.tool_dag import ToolDag
from specdsl_environments.state_load.tool_dag_b import ToolDagB
from specdsl_environments.state_load.world import Action, Rejected, State, World, seeded

Request = dict[str, Any]

_WORLDS: dict[str, type[World]] = {kind.name: kind for kind in (Puzzle, ToolDag, ToolDagB)}


def oracle(messages: Sequence[Message]) -> str:
    """Forgets nothing and plans without error."""
    return _reply(messages, _best_action)


def random_player(messages: Sequence[Message]) -> str:
    """Forgets nothing, and picks any well-formed action. The same request gets the same reply."""
    return _reply(messages, lambda world, request: world.any_action(seeded(request)))


def type_only(messages: Sequence[Message]) -> str:
    """Matches arguments by type and ignores their producers. Only ToolDAG-B tells it from the oracle."""
    return _reply(messages, _action_by_type)


def bounded_memory(messages: Sequence[Message], capacity: int = 12) -> str:
    """The oracle, with room for `capacity` facts. It keeps those that it needs soonest."""
    return _reply(messages, _best_action, capacity)


def _reply(
    messages: Sequence[Message], choose: Callable[[World, Request], Action], capacity: int | None = None
) -> str:
    request = requests.read_request(messages)
    world = _WORLDS[request[requests.WORLD]](request[requests.LAYOUT], request[requests.BELIEF])
    match request[requests.JOB]:
        case "updater":
            for observation in request[requests.OBSERVATIONS]:
                world.state.update(observation["facts"])
            return json.dumps(world.state if capacity is None else _most_needed(world, capacity))
        case "planner":
            return json.dumps({"action": str(choose(world, request))})
    return json.dumps({"valid": _is_valid(world, request[requests.PROPOSAL])})


def _most_needed(world: World, capacity: int) -> State:
    ranked = dict.fromkeys(entity for entity in (*world.needed(), *world.state) if entity in world.state)
    return {entity: world.state[entity] for entity in islice(ranked, capacity)}


def _is_valid(world: World, action: str) -> bool:
    try:
        world.act(Action.parse(action))
    except Rejected:
        return False
    return True


def _best_action(world: World, _: Request) -> Action:
    return world.next_action()


def _action_by_type(world: World, request: Request) -> Action:
    if not isinstance(world, ToolDagB):
        return world.next_action()
    history = request[requests.HISTORY]
    if history and history[-1]["result"] == "ok":
        return Action("finish", (list(world.state)[-1],))
    target = world.layout["target"]
    return Action("call", (target, *(world.any_of_type(kind) for kind, _ in world.inputs(target))))
