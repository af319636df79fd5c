"""ToolDAG-B: a call names its arguments, and each must come from the parent that its recipe gives."""

import random
from collections.abc import Iterator
from itertools import cycle, islice
from math import isqrt

from specdsl_environments.state_load.tool_dag import TYPES, ToolWorld, initial_variables
from specdsl_environments.state_load.world import (
    Action,
    Layout,
    Rejected,
    State,
    in_name_order,
    shuffled_names,
)

_LONGEST_CHAIN = 8
_NO_VARIABLE = "v0"


class ToolDagB(ToolWorld):
    name = "tool_dag_b"
    rules = """\
The goal is to finish with the output of the layout's target tool. The layout gives each tool's output type \
and its inputs in order, each as "<type> from <producer>".
Actions:
- call(tool, variable, ...): name one variable for each input, in order. Each must exist, have that type and \
have been made by that producer. It makes a new variable; its arguments stay.
- finish(variable): the target tool must have made it, and every call behind it must have had the right \
arguments.
- noop(): do nothing."""

    def __init__(self, layout: Layout, state: State, *, strict: bool = True) -> None:
        super().__init__(layout, state)
        self._strict = strict
        self._tainted: set[str] = set()  # made by a wrong binding, or from such a variable; never shown

    def inputs(self, tool: str) -> list[tuple[str, str]]:
        """The type and the producer that each argument must have."""
        slots = (slot.partition(" from ") for slot in self.layout["tools"][tool]["inputs"])
        return [(kind, producer) for kind, _, producer in slots]

    def _effect(self, action: Action) -> State:
        if action.verb == "finish":
            return self._finish(action.arguments)
        tool = self._called_tool(action)
        wrong = self._bind(action.arguments[1:], self.inputs(tool))
        if wrong and self._strict:
            raise Rejected("wrong_provenance", "an argument was made by another producer")
        name = self._new_name()
        if wrong or self._tainted.intersection(action.arguments[1:]):
            self._tainted.add(name)
        return {name: self._output(tool)}

    def _finish(self, names: tuple[str, ...]) -> State:
        target = self._output(self.layout["target"])
        if self._bind(names, [(target["type"], target["producer"])]) or names[0] in self._tainted:
            raise Rejected("wrong_provenance", "that variable was not made as the target's recipe says")
        self.solved = True
        return {}

    def _bind(self, names: tuple[str, ...], slots: list[tuple[str, str]]) -> bool:
        """Rejects what a type checker would, and says whether any producer is wrong."""
        if len(names) != len(slots):
            raise Rejected("variable_binding_error", f"it takes {len(slots)} variables, not {len(names)}")
        bindings = list(zip(names, slots, strict=True))
        for place, (name, (kind, _)) in enumerate(bindings, start=1):
            if name not in self.state:
                raise Rejected("variable_binding_error", f"variable {place} does not exist")
            if self.state[name]["type"] != kind:
                raise Rejected("variable_binding_error", f"variable {place} has the wrong type")
        return any(self.state[name]["producer"] != producer for name, (_, producer) in bindings)

    def _made(self) -> dict[str, str]:
        """A sound variable for each producer that has one."""
        return {fact["producer"]: name for name, fact in self.state.items() if name not in self._tainted}

    def _calls_left(self, tool: str, made: dict[str, str]) -> Iterator[str]:
        """The tools still to call for `tool`'s output, parents first."""
        if tool in self.layout["tools"] and tool not in made:
            for _, parent in self.inputs(tool):
                yield from self._calls_left(parent, made)
            yield tool

    def any_of_type(self, kind: str) -> str:
        return next((name for name, fact in self.state.items() if fact["type"] == kind), _NO_VARIABLE)

    def next_action(self) -> Action:
        made, target = self._made(), self.layout["target"]
        if target in made:
            return Action("finish", (made[target],))
        tool = next(self._calls_left(target, made))
        # Only a believed state can lack a parent's variable; the best guess then has the right type.
        names = (made.get(parent) or self.any_of_type(kind) for kind, parent in self.inputs(tool))
        return Action("call", (tool, *names))

    def dependencies(self, action: Action) -> int:
        return len(action.arguments) - 1 if action.verb == "call" else 1

    def needed(self) -> list[str]:
        made, target = self._made(), self.layout["target"]
        parents = [parent for tool in self._calls_left(target, made) for _, parent in self.inputs(tool)]
        return [made[producer] for producer in (*parents, target) if producer in made]

    def any_action(self, rng: random.Random) -> Action:
        names = list(self.state) or [_NO_VARIABLE]
        tool = rng.choice([*self.layout["tools"], None])
        if tool is None:
            return Action("finish", (rng.choice(names),))
        return Action("call", (tool, *(rng.choice(names) for _ in self.inputs(tool))))


def build_tool_dag_b(sc: int, dd: int, rng: random.Random, *, strict: bool = True) -> ToolDagB:
    # Fewer types than variables, so that every binding has rivals, and more of them as SC grows.
    types = rng.sample(TYPES, min(isqrt(sc), len(TYPES)))
    state = initial_variables(sc, types, rng)
    type_of = {fact["producer"]: fact["type"] for fact in state.values()}
    sources = cycle(rng.sample(list(type_of), sc))
    names = shuffled_names("tool_", sc, rng)
    depth = min(sc, 3 + sc // 10, _LONGEST_CHAIN)
    tools = {}
    for number, name in enumerate(names):
        # The first `depth` tools lead to the target. The rest are decoys of the same shape.
        if number < depth:
            link = names[number - 1] if number else next(sources)
        else:
            link = names[rng.randrange(number)] if rng.randrange(depth) else next(sources)
        parents = rng.sample([link, *islice(sources, dd - 1)], dd)
        type_of[name] = rng.choice(types)
        tools[name] = {"inputs": [f"{type_of[p]} from {p}" for p in parents], "output": type_of[name]}
    return ToolDagB({"target": names[depth - 1], "tools": in_name_order(tools)}, state, strict=strict)
