"""What the three worlds share: actions, rejections, and a state that is a map of entities."""

import json
import random
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

State = dict[str, Any]  # one fact for each entity, by the entity's name
Layout = dict[str, Any]  # what never changes, and is shown with every request

_ACTION = re.compile(r"(\w+)\s*(?:\(([^()]*)\))?")


class Rejected(Exception):
    """An invalid action. The reason is shown to the model, so it never names the right one."""

    def __init__(self, kind: str, reason: str) -> None:
        super().__init__(reason)
        self.kind = kind


@dataclass(frozen=True, slots=True)
class Action:
    verb: str
    arguments: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str) -> "Action":
        match = _ACTION.fullmatch(text.strip())
        if match is None:
            raise Rejected("parse_error", "an action is written verb(argument, ...)")
        listed = (match[2] or "").strip()
        arguments = tuple(part.strip().strip("\"'") for part in listed.split(",")) if listed else ()
        return cls(match[1].lower(), arguments)

    def __str__(self) -> str:
        return f"{self.verb}({', '.join(self.arguments)})"


NOOP = Action("noop")


class World(ABC):
    """A layout and a state: the gold state in the loop, or a believed one in a scripted player.

    A believed state may have gaps, so nothing here assumes that an entity is in `state`.
    """

    name: ClassVar[str]
    rules: ClassVar[str]
    state_example: ClassVar[str]

    def __init__(self, layout: Layout, state: State) -> None:
        self.layout = layout
        self.state = state
        self.solved = False

    def act(self, action: Action) -> State:
        """Apply an action and return the facts that it changed. A rejected one changes nothing."""
        changes = {} if action == NOOP else self._effect(action)
        self.state.update(changes)
        return changes

    @abstractmethod
    def _effect(self, action: Action) -> State: ...

    @abstractmethod
    def next_action(self) -> Action:
        """The best action in this state: the gold action, if the state is the gold one."""

    @abstractmethod
    def dependencies(self, action: Action) -> int:
        """How many facts an action from `next_action` depends on."""

    @abstractmethod
    def needed(self) -> list[str]:
        """The entities whose facts the rest of the task depends on, the most pressing first."""

    @abstractmethod
    def any_action(self, rng: random.Random) -> Action:
        """A well-formed action, valid or not."""

    @staticmethod
    @abstractmethod
    def read_fact(value: object) -> object | None:
        """One value of a model's state, without any extras; None if it has the wrong shape."""


def overlap(believed: State, gold: State) -> float:
    """The Jaccard index of two sets of facts."""
    shared = sum(believed.get(entity) == fact for entity, fact in gold.items())
    return shared / (len(believed) + len(gold) - shared)


def shuffled_names(prefix: str, count: int, rng: random.Random) -> list[str]:
    """Names whose numbers say nothing about their part in the solution."""
    return [f"{prefix}{number}" for number in rng.sample(range(1, count + 1), count)]


def in_name_order(entries: dict[str, Any]) -> dict[str, Any]:
    """Hides the order of generation, which follows the solution."""
    return {name: entries[name] for name in sorted(entries, key=lambda name: (len(name), name))}


def seeded(*keys: object) -> random.Random:
    # A text seed goes through SHA-512, so unlike `hash` it is the same in every process.
    return random.Random(json.dumps(keys))
