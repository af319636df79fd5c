"""Models, environments and the overrides on them: each setting alone, then each combination that runs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TypeVar

from pydantic import JsonValue

from specdsl.analysis.frozen_values import calibrated_parts
from specdsl.compiler.constants import RESULTS, follow_lets
from specdsl.compiler.context import Context, heading, label
from specdsl.compiler.design import models
from specdsl.compiler.design.calibrated import within
from specdsl.compiler.design.delivery import check_delivery
from specdsl.compiler.design.environments import EnvironmentKind, load_kind
from specdsl.compiler.design.outline import named_blocks
from specdsl.compiler.design.prices import PRICE_HINT, frozen_price
from specdsl.compiler.design.settings import AlreadyReported, Given, Keys
from specdsl.compiler.design.stages import StageDraft
from specdsl.compiler.forms import Contents, missing_setting, sort_items
from specdsl.compiler.values import Deferred, Mismatch, as_money
from specdsl.diagnostics import Problem, closest, did_you_mean
from specdsl.plan.design import DEFERRED, Arm, Factor, Settings, Stage
from specdsl.plan.episodes import PlannedEpisode
from specdsl.plan.expressions import read_expression
from specdsl.plan.prices import Price
from specdsl.plan.setup import BATCH, SCRIPTED
from specdsl.syntax import tree
from specdsl.syntax.tree import Block, Setting, Span

ENVIRONMENT = "environment"

T = TypeVar("T")
Layer = Mapping[str, Setting]  # by "owner.name"


@dataclass(frozen=True)
class _StageContext:
    """A stage, and the kind of environment that its `environment.` settings belong to."""

    stage: Stage
    kind: EnvironmentKind | None


class Setups:
    def __init__(self, context: Context, top: Contents, keys: Keys) -> None:
        self.context = context
        self.keys = keys
        self.prices: dict[str, Price] = {}
        self.kinds: dict[str, EnvironmentKind] = {}  # by stage
        self._top = top
        self._models = named_blocks(top, "model")
        if (misnamed := self._models.pop(ENVIRONMENT, None)) is not None:
            hint = "Overrides that start with `environment.` go to the environment."
            context.error("reserved-name", "A model cannot be named `environment`.", heading(misnamed), hint)
        self._arms = {
            name: sort_items(
                context,
                block.items,
                f"`{label(block)}`",
                ("expected_cost", "label"),
                overrides=True,
                mostly_overrides=True,
            )
            for name, block in named_blocks(top, "arm").items()
        }
        for contents in self._arms.values():
            if short := contents.settings.pop("label", None):
                long = replace(short, name=replace(short.name, name=f"{ENVIRONMENT}.label"))
                if contents.overrides.setdefault(long.name.name, long) is not long:
                    context.error(
                        "repeated-setting", "This arm has two labels.", short.name.span, "Keep one."
                    )
        self._model_layer = {
            path: setting
            for role, block in self._models.items()
            for path, setting in self._layer(role, block).items()
        }
        self._givens: dict[int, Given | None] = {}  # by the setting's place in the text; None if it is wrong
        self._unknown: set[str] = set()  # settings that nothing takes; each may be a misspelt required one
        self._scripts_run: dict[Span, bool] = {}

    def models(self) -> dict[str, Settings]:
        written = self._to_json(self._model_layer, None)
        return {role: _of(role, written) for role in sorted(self._models)}

    def arms(self, stages: Sequence[Stage]) -> tuple[Arm, ...]:
        arms = []
        for name, contents in self._arms.items():
            places: list[_StageContext | None] = [
                self._place(stage) for stage in stages if name in stage.arms
            ]
            if not places:
                span = self.context.span_of(f"arm {name}")
                self.context.warn(
                    "unused-arm", f"No stage runs `{name}`.", span, "List it in a stage's `arms`."
                )
            overrides = [self._to_json(contents.overrides, place) for place in places or [None]]
            cost = self._expected_cost(contents.settings.get("expected_cost"))
            arms.append(Arm(name=name, expected_cost=cost.json if cost else None, overrides=overrides[0]))
        return tuple(arms) or (Arm(name="main"),)

    def stage(self, draft: StageDraft, stage: Stage) -> Stage:
        """The stage with its environment and overrides."""
        with self.context.reporting():
            if draft.environment is not None or not self._top.misspells(ENVIRONMENT):
                self.kinds[stage.name] = self._kind(draft)
        place = self._place(stage)
        environment = stage.environment
        if place.kind is None:
            self.context.broken.add(ENVIRONMENT)
        else:
            written = self._to_json(self._layer(ENVIRONMENT, place.kind.block), place)
            environment = place.kind.frozen(_of(ENVIRONMENT, written), self._callable_roles())
        factors = {
            name: Factor(
                levels=factor.levels,
                overrides={
                    level: self._to_json(layer, place)
                    for level, layer in sorted(draft.factors[name].overrides.items())
                },
            )
            for name, factor in stage.factors.items()
        }
        overrides = self._to_json(draft.overrides, place)
        return stage.model_copy(
            update={"environment": environment, "factors": factors, "overrides": overrides}
        )

    def check(self, draft: StageDraft, stage: Stage, episodes: Sequence[PlannedEpisode]) -> None:
        """Checks the settings that the stage's episodes will run with, and freezes the prices they need."""
        place = self._place(stage)
        base = {**self._model_layer, **(self._layer(ENVIRONMENT, place.kind.block) if place.kind else {})}
        for layers, members in self._variants(draft, episodes):
            settings = base | self._merged(layers, members[0])
            values = {path: self._values(path, setting, members, place) for path, setting in settings.items()}
            for role, block in self._models.items():
                with self.context.reporting():
                    self._check_model(block, _of(role, settings), _of(role, values))
                    caller = place.kind if role in self._callable_roles() else None
                    check_delivery(role, _of(role, settings), _of(role, values), caller)
            if place.kind is not None:
                self._check_environment(place.kind, _of(ENVIRONMENT, settings))
                with self.context.reporting():
                    place.kind.check_together(_of(ENVIRONMENT, values))
            arm = self._arms.get(members[0].arm, Contents())
            if cost := self._expected_cost(arm.settings.get("expected_cost")):
                with self.context.reporting():
                    cost.values_in(members)

    def check_scripts_run(self) -> None:
        """A `script` beside a real model's name would be passed over, and the real model paid."""
        for span, run in self._scripts_run.items():
            if not run:
                message = "This `script` would never run, since the model is not scripted."
                self.context.error("unused-script", message, span, 'Write `name = "scripted"`, or remove it.')

    def _place(self, stage: Stage) -> _StageContext:
        return _StageContext(stage, self.kinds.get(stage.name))

    def _kind(self, draft: StageDraft) -> EnvironmentKind:
        block = draft.environment
        if block is not None and block.name is not None:
            return load_kind(block, block.name)
        hint = 'Add one, such as `environment prompt { user = "{{ task.question }}" }`.'
        raise Problem("missing-environment", "No `environment` says how to run an episode.", draft.span, hint)

    def _callable_roles(self) -> list[str]:
        judging = set()
        for item in (item for judge in self.context.blocks("judge") for item in judge.items):
            if isinstance(item, Setting) and item.name.name == "model":
                with suppress(Problem):
                    node = follow_lets(self.context, item.value)
                    judging.add(node.name if isinstance(node, tree.Name) else getattr(node, "value", None))
        return sorted(self._models.keys() - judging or self._models)

    def _layer(self, owner: str, block: Block) -> Layer:
        contents = sort_items(self.context, block.items, f"`{label(block)}`", None)
        return {f"{owner}.{name}": setting for name, setting in contents.settings.items()}

    def _to_json(self, layer: Layer, place: _StageContext | None) -> dict[str, JsonValue]:
        """Checks each setting as far as it can be without an episode, and leaves out the wrong ones."""
        frozen = {}
        for path, setting in sorted(layer.items()):
            with self.context.reporting():
                self._check_path(path, setting, place)
                if (given := self._given(path, setting)) is not None:
                    if RESULTS in given.reads:
                        given = self._givens[setting.span.start] = self._calibrated(path, given, place)
                    frozen[path] = given.json
                    if not given.reads:
                        self._check_value(path, given, given.json, place)
                continue
            self._givens[setting.span.start] = None
        return frozen

    def _calibrated(self, path: str, given: Given, place: _StageContext | None) -> Given:
        (owner, name), kind = path.split(".", 1), place and place.kind
        if owner == ENVIRONMENT and kind and kind.declaration.imports_results:
            message = "Imported results are read before their stage opens, so an estimate cannot say how."
            raise Problem("unavailable-here", message, given.span, "Choose among their rows with `where`.")
        declared = (
            models.declaration(name) if owner != ENVIRONMENT else kind.settings.get(name) if kind else None
        )
        return replace(given, json=within(declared, given.name, given.json, given.span))

    def _check_path(self, path: str, setting: Setting, place: _StageContext | None) -> None:
        owner, name = path.split(".", 1)
        span = setting.name.span
        if owner not in (*self._models, ENVIRONMENT, *self.context.broken):
            message = f"`{owner}` is not a model's role or `environment`."
            raise Problem("unknown-name", message, span, did_you_mean(owner, [*self._models, ENVIRONMENT]))
        if "." in name:
            hint = f"Give the whole of `{owner}.{name.partition('.')[0]}`, as a map."
            raise Problem("unknown-setting", "An override replaces a whole setting, not a part.", span, hint)
        try:
            if owner != ENVIRONMENT:
                models.check_name(name, span)
            elif place is not None and place.kind is not None:
                place.kind.check_name(name, span)
        except Problem:
            self._unknown.add(name)
            raise

    def _given(self, path: str, setting: Setting) -> Given | None:
        if setting.span.start not in self._givens:
            self._givens[setting.span.start] = None
            owner, _, name = path.partition(".")
            with self.context.reporting(), suppress(AlreadyReported):
                value = setting.value
                delivery = owner in self._models and name == "delivery"
                if delivery and isinstance(value, tree.Name) and value.name == BATCH:  # elsewhere it is a key
                    given = Given(setting.name.name, value.span, BATCH, BATCH, frozenset())
                else:
                    given = self.keys.given(setting.name.name, value)
                self._givens[setting.span.start] = (
                    models.normalised(name, given) if owner in self._models else given
                )
        return self._givens[setting.span.start]

    def _check_value(self, path: str, given: Given, value: JsonValue, place: _StageContext | None) -> None:
        owner, name = path.split(".", 1)
        if owner != ENVIRONMENT:
            models.check_value(self.context, name, given, value)
        elif place is not None and place.kind is not None:
            place.kind.check_value(self.context, name, given, value, place.stage)

    def _expected_cost(self, setting: Setting | None) -> Given | None:
        given = self._given("", setting) if setting else None
        if given is not None and RESULTS in given.reads:
            message = "`expected_cost` is read before the run, so it cannot read an estimate."
            self.context.error("reads-the-future", message, given.span, "Write a guess, such as $0.04.")
            return None
        if given is None or isinstance(given.folded, Deferred):
            return given
        with suppress(Mismatch):
            if as_money(given.folded) >= 0:
                return given
        message = "`expected_cost` must be money: what one episode should cost."
        self.context.error("wrong-type", message, given.span, "Write money with a dollar sign: $0.04.")
        return None

    def _variants(
        self, draft: StageDraft, episodes: Sequence[PlannedEpisode]
    ) -> Iterator[tuple[list[Layer], list[PlannedEpisode]]]:
        """Episodes that share all their overrides, with those overrides."""
        factors = {name: axis for name, axis in draft.factors.items() if axis.overrides}
        groups: dict[tuple[object, ...], list[PlannedEpisode]] = {}
        for episode in episodes:
            groups.setdefault((episode.arm, *map(episode.key, factors)), []).append(episode)
        for (arm, *levels), members in groups.items():
            layers = [draft.overrides, self._arms.get(str(arm), Contents()).overrides]
            pairs = zip(factors.values(), levels, strict=True)
            yield [*layers, *(axis.overrides.get(str(level), {}) for axis, level in pairs)], members

    def _merged(self, layers: Sequence[Layer], episode: PlannedEpisode) -> dict[str, Setting]:
        """The layers as one. Two overrides of one setting are an error, since neither is meant to win."""
        merged: dict[str, Setting] = {}
        for path, setting in (entry for layer in layers for entry in layer.items()):
            if (other := merged.setdefault(path, setting)) is not setting:
                first, second = sorted((other, setting), key=lambda item: item.span.start)
                line = self.context.text.count("\n", 0, first.span.start) + 1
                message = f"`{path}` is overridden here and on line {line}, and some episodes would get both."
                hint = "Keep one. A default belongs in the `model` or `environment` block."
                self.context.error("conflicting-overrides", message, second.name.span, hint)
        return merged

    def _values(
        self, path: str, setting: Setting, episodes: Sequence[PlannedEpisode], place: _StageContext
    ) -> list[JsonValue]:
        """Each value that a setting takes; none if it is wrong."""
        given = self._given(path, setting)
        if given is None or (given.reads and self.context.broken & {"batch", "omit", "tasks", *given.reads}):
            return []
        with self.context.reporting():
            for part in calibrated_parts(given.json):
                self.keys.check_in_time(read_expression(part[DEFERRED]), episodes, given.name, given.span)
            values = list({repr(value): value for value in given.values_in(episodes)}.values())
            for value in values if given.reads else ():
                self._check_value(path, given, value, place)
            return values
        self._givens[setting.span.start] = None
        return []

    def _check_environment(self, kind: EnvironmentKind, settings: Layer) -> None:
        for name, declared in kind.settings.items():
            given = name in settings or declared.unless in settings
            if declared.required and not given and not closest(name, self._unknown):
                self.context.report(missing_setting(kind.block, name))
        if not self._top.misspells("model"):
            with self.context.reporting():
                kind.check_roles(self._callable_roles(), settings)

    def _check_model(self, block: Block, settings: Layer, values: Mapping[str, list[JsonValue]]) -> None:
        """Checks one role's merged settings: what it requires, its price and its credentials."""
        needs = {
            "name": "",
            "max_tokens": "A cap can only hold if every reply has a limit: `max_tokens = 1024`.",
        }
        names = [str(name) for name in values.get("name", ())]
        prices = values.get("price") or [None]
        if names and all(models.is_embedding_model(name, price) for name in names for price in prices):
            del needs["max_tokens"]
        if SCRIPTED in names:
            needs |= {
                "script": 'Name the function that replies: `script = "agent.py:reply"`.',
                "price": PRICE_HINT,
            }
        for name, hint in needs.items():
            if name not in settings and not closest(name, self._unknown, cutoff=0.75):
                self.context.report(missing_setting(block, name, hint))
        if "script" in settings:
            span = settings["script"].name.span
            self._scripts_run[span] = self._scripts_run.get(span) or SCRIPTED in names or not names
        with self.context.reporting():
            self._check_price(block, settings, values, [name for name in names if name != SCRIPTED])
        givens = {name: self._givens.get(setting.span.start) for name, setting in settings.items()}
        models.check_credentials(
            self.context, {name: given for name, given in givens.items() if given is not None}
        )

    def _check_price(
        self, block: Block, settings: Layer, values: Mapping[str, list[JsonValue]], names: Sequence[str]
    ) -> None:
        """Freezes the list price of each name, unless the spec gives a price of its own."""
        if not names:
            return
        span = settings["name"].value.span
        if "price" not in settings:
            if any(tier not in ("auto", "default") for tier in values.get("service_tier", ())):
                message = "`service_tier` changes what tokens cost, so the list price does not hold."
                raise Problem("unpriced-model", message, settings["service_tier"].span, PRICE_HINT)
            for name in names:
                self.prices[name] = frozen_price(self.context, name, span)
        elif settings["price"] in block.items and settings["name"] not in block.items:
            message = f'"{names[0]}" is metered at the `price` written in `{label(block)}`.'
            self.context.warn(
                "inherited-price", message, span, "If it costs something else, override `price` too."
            )


def _of(owner: str, by_path: Mapping[str, T]) -> dict[str, T]:
    return {path.partition(".")[2]: value for path, value in by_path.items() if path.startswith(f"{owner}.")}
