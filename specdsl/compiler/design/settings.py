"""Turns the settings of models, environments, arms and probes into the JSON that the plan holds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import JsonValue

from specdsl.analysis.frozen_values import calibrated_parts, is_calibrated
from specdsl.analysis.keys import evaluate_on_keys
from specdsl.analysis.layout import resolve, stage_episodes
from specdsl.compiler.constants import RESULTS, fold_setting, reads_results
from specdsl.compiler.context import Context
from specdsl.compiler.design.calibrated import check_calibrated_in_time, stand_ins, with_stand_in
from specdsl.compiler.design.stages import key_values
from specdsl.compiler.forms import unknown_choice, wrong_type
from specdsl.compiler.typecheck.catalog import Catalog
from specdsl.compiler.typecheck.keys import check_key_expression
from specdsl.compiler.typecheck.typed import own_columns
from specdsl.compiler.values import Deferred, Mismatch, Quantity, Secret, Symbol, Value, as_level, describe
from specdsl.diagnostics import Hint, Problem, closest
from specdsl.plan.base import Level, Type
from specdsl.plan.design import DEFERRED, SECRET, STAND_INS, Design, Stage
from specdsl.plan.environments import SettingDeclaration
from specdsl.plan.episodes import PlannedEpisode
from specdsl.plan.expressions import Apply, Column, Constant, Expr, read_expression
from specdsl.syntax.tree import Node, Span

# For each kind of setting: what it must be, in words and as JSON.
_KINDS: dict[str, tuple[str, tuple[type, ...]]] = {
    "integer": ("a whole number", (int,)),
    "number": ("a number", (int, float)),
    "duration": ("a duration, such as 30s", (int, float)),
    "bool": ("`true` or `false`", (bool,)),
    "map": ("a map, { key = value }", (dict,)),
    "list": ("a list", (list,)),
    "messages": ('a list, such as [{ role = user, content = "..." }]', (list,)),
    "argv": ('a list of words, such as ["python", "run.py"]', (list,)),
}


class AlreadyReported(Exception):
    """The value rests on something whose error is already known."""


@dataclass(frozen=True)
class Given:
    name: str
    span: Span
    folded: Value
    json: JsonValue
    reads: frozenset[str]  # the keys and task fields that its deferred parts read, and perhaps RESULTS

    def values_in(self, episodes: Sequence[PlannedEpisode]) -> list[JsonValue]:
        """Each value that it takes among some episodes. Raises a `Problem` if one of them cannot give it."""
        if not self.reads:
            return [self.json]
        names = sorted({name.partition(".")[0] for name in self.reads - {RESULTS}})
        distinct = {tuple(map(episode.key, names)): episode for episode in episodes}
        for key, episode in distinct.items():
            if None in key:
                raise self._undefined(names[key.index(None)], episode)
        for expr in _deferred_parts(self.json):
            if not is_calibrated(expr) and (not isinstance(expr, Column) or "." in expr.name):
                cells = evaluate_on_keys(expr, list(distinct.values()))
                if None in cells:
                    episode = list(distinct.values())[cells.index(None)]
                    message = f"`{self.name}` has no value in episode {episode.id}."
                    raise Problem("undefined-setting", message, self.span, "Use `default(x, value)`.")
        tries = max((len(part[STAND_INS]) for part in calibrated_parts(self.json)), default=1)
        settings = [with_stand_in(self.json, place) for place in range(tries)]
        return [resolve(setting, episode) for setting in settings for episode in distinct.values()]

    def _undefined(self, name: str, episode: PlannedEpisode) -> Problem:
        message = f"`{self.name}` reads `{name}`, which episode {episode.id} does not have."
        hint = f"Give its stage a factor `{name}`, or its batch a `let {name} = ...`."
        return Problem("undefined-setting", message, self.span, hint)


class Keys:
    """What a setting may name: factors, batch lets, `seed`, `arm`, `stage` and `task`.

    If it `calibrates`, also the estimates of earlier stages.
    """

    def __init__(self, context: Context, stages: Sequence[Stage], *, calibrates: bool = False) -> None:
        self.context, self.calibrates = context, calibrates
        # Estimates have types only once there is a design. Until then, what reads one is noted and left out.
        self.catalog: Catalog | None = None
        self.waiting: list[Node] = []
        self.tasks = [task for tasks in {id(s.tasks): s.tasks for s in stages}.values() for task in tasks]
        self.levels: dict[str, list[Level]] = key_values(stages) | {"stage": [s.name for s in stages]}
        del self.levels["task"]
        for batch in (batch for stage in stages for batch in stage.schedule.batches):
            for name, value in batch.lets.items():
                self.levels.setdefault(name, []).append(value)

    def expression(self, node: Node, want: Type | None = None) -> Expr:
        calibrated = self.calibrates and want != "bool" and reads_results(self.context, node)
        if calibrated and self.catalog is None:
            self.waiting.append(node)
            raise AlreadyReported
        catalog = self.catalog if calibrated else None
        expr = check_key_expression(self.context, node, self.levels, self.tasks, want, catalog)
        if expr is None:
            raise AlreadyReported
        return expr

    @property
    def names(self) -> set[str]:
        return {*self.levels, "task", *[RESULTS] * self.calibrates}

    def check_in_time(self, expr: Expr, episodes: Sequence[PlannedEpisode], name: str, span: Span) -> None:
        if self.catalog is not None and episodes and is_calibrated(expr):
            check_calibrated_in_time(self.catalog, expr, episodes, name, span)

    def given(self, name: str, node: Node) -> Given:
        """Raises a `Problem`, or `AlreadyReported`."""
        folded = fold_setting(self.context, name, node, keys=self.names)
        try:
            json = self._json(name, folded, node.span)
        except Mismatch as error:
            raise wrong_type(name, error, node.span) from None
        reads = {column.name for column in own_columns(*_deferred_parts(json))}
        return Given(
            name, node.span, folded, json, frozenset(reads | {RESULTS for _ in calibrated_parts(json)})
        )

    def _json(self, name: str, value: Value, span: Span) -> JsonValue:
        match value:
            case Secret():
                return {SECRET: value.variable}
            case Deferred():
                expr = self.expression(value.node)
                if self.catalog is None or not is_calibrated(expr):
                    return {DEFERRED: expr.model_dump(mode="json")}
                return {
                    DEFERRED: expr.model_dump(mode="json"),
                    STAND_INS: stand_ins(self.catalog, expr, span),
                }
            case list():
                return [self._json(name, item, span) for item in value]
            case dict():
                if reserved := value.keys() & {SECRET, DEFERRED}:
                    raise Problem("reserved-name", f"The key `{min(reserved)}` is reserved.", span)
                return {key: self._json(name, value[key], span) for key in sorted(value)}
            case Symbol():
                self._check_symbol(name, value, span)
        return as_level(value)

    def _check_symbol(self, name: str, symbol: str, span: Span) -> None:
        """A bare name is its own text, which would hide a misspelt factor or a forgotten `let`."""
        if symbol in self.context.broken:
            raise AlreadyReported
        own = (self.levels.keys() | self.context.lets.keys()) - {"arm", "stage", "seed"}
        near = closest(symbol, own, cutoff=0.82)
        message = f"`{symbol}` is not a factor or a let"
        hint = f'Define it, or write "{symbol}" if the text is meant.'
        if near:
            hint = Hint.to("replace", f"Did you mean `{near}`?", near, symbol)
        if name.endswith("headers"):
            raise Problem("unknown-name", f"{message}.", span, hint)
        if near or name.endswith("argv"):
            self.context.warn("name-read-as-text", f"{message}, so it stands for its own text.", span, hint)


def is_secret(value: JsonValue) -> bool:
    return isinstance(value, dict) and SECRET in value


def check_kind(given: Given, declared: SettingDeclaration, value: JsonValue) -> None:
    """Raises a `Problem` unless one of a setting's values is what its declaration asks for."""
    expected, types = _KINDS.get(declared.kind, ("text", (str,)))
    if is_secret(value):
        fits = declared.kind == "text" and not declared.choices
    else:
        fits = type(value) in types and _unit_fits(given.folded, declared.kind)
    if not fits:
        found = f"{str(value)[:40]} in some episodes" if given.reads else describe(given.folded)
        hint = "Is it a misspelt factor or let?" if isinstance(given.folded, Symbol) else ""
        raise Problem(
            "wrong-type", f"`{given.name}` must be {expected}, but this is {found}.", given.span, hint
        )
    if declared.choices and isinstance(value, str) and value not in declared.choices:
        raise unknown_choice(given.name, value, declared.choices, given.span)
    if declared.minimum is not None and isinstance(value, int | float) and value < declared.minimum:
        message = f"`{given.name}` must be at least {declared.minimum:g}, but this is {value}."
        raise Problem("out-of-range", message, given.span)


def pin_command(context: Context, given: Given, argv: Any) -> None:
    if not argv or not all(is_secret(word) or not isinstance(word, list | dict) for word in argv):
        hint = 'Write one item for each word: ["python", "run.py"].'
        raise Problem("wrong-type", f"`{given.name}` must be a command's words.", given.span, hint)
    context.pins.argv(argv, given.span, "design")


def probe_argv(context: Context, node: Node, design: Design, where: Expr | None) -> tuple[JsonValue, ...]:
    """A probe's command, checked against the episodes that its `where` picks. Raises a `Problem`."""
    try:
        given = Keys(context, design.stages).given("argv", node)
    except AlreadyReported:
        return ()
    episodes: list[PlannedEpisode] = []
    if given.reads and not context.failed:
        episodes = [episode for stage in design.stages for episode in stage_episodes(stage)]
        episodes = episodes if where is None else _picked(where, episodes)
    for argv in given.values_in(episodes):
        check_kind(given, SettingDeclaration(kind="argv"), argv)
        pin_command(context, given, argv)
    return tuple(given.json) if isinstance(given.json, list) else ()


def _picked(where: Expr, episodes: list[PlannedEpisode]) -> list[PlannedEpisode]:
    match where:
        # The usual filter needs no engine, and loading numpy would add a sixth to the time to compile.
        case Apply(function="==", arguments=(Column(name="arm"), Constant(value=arm))):
            return [episode for episode in episodes if episode.arm == arm]
    picks = evaluate_on_keys(where, episodes)
    return [episode for episode, pick in zip(episodes, picks, strict=True) if pick]


def _unit_fits(folded: Value, kind: str) -> bool:
    if not isinstance(folded, Quantity) or folded.value == 0:
        return True
    return folded.dimension == ("duration" if kind == "duration" else "number")


def _deferred_parts(value: JsonValue) -> Iterator[Expr]:
    if isinstance(value, Mapping) and DEFERRED in value:
        yield read_expression(value[DEFERRED])
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _deferred_parts(inner)
