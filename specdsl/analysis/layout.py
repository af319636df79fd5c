"""Which episodes a plan holds, and the settings that each one runs with."""

import json
from dataclasses import fields
from functools import lru_cache
from typing import Any

from specdsl.analysis.frozen_values import frozen_setting
from specdsl.analysis.keys import evaluate_on_keys
from specdsl.plan.design import DEFERRED, STAND_INS, Design, Overrides, Stage
from specdsl.plan.episodes import PlannedEpisode, grid
from specdsl.plan.expressions import Result, read_expression, walk
from specdsl.plan.model import Plan
from specdsl.plan.prices import Price
from specdsl.plan.setup import ModelSetup, Setup

# A model's other settings are sent to its provider.
_OWN_SETTINGS = {field.name for field in fields(ModelSetup)} - {"role", "parameters"}


def sized_by_estimates(stage: Stage) -> bool:
    return stage.omit is not None and any(isinstance(node, Result) for node in walk(stage.omit))


def stage_episodes(stage: Stage) -> list[PlannedEpisode]:
    """A stage's episodes in plan order. One that an estimate sizes keeps them all until it opens."""
    episodes = list(grid(stage))
    if stage.omit is None or sized_by_estimates(stage):
        return episodes
    omitted = evaluate_on_keys(stage.omit, episodes)
    return [episode for episode, omit in zip(episodes, omitted, strict=True) if not omit]


def planned_episodes(design: Design) -> list[PlannedEpisode]:
    return [episode for stage in design.stages for episode in stage_episodes(stage)]


def acting_roles(plan: Plan) -> tuple[str, ...]:
    """The roles that episodes call: all but those that only judge."""
    judging = {judge.model for judge in plan.analysis.judges.values()}
    return tuple(role for role in plan.design.models if role not in judging) or tuple(plan.design.models)


def resolve(value: Any, episode: PlannedEpisode) -> Any:
    """A setting with its deferred parts worked out for one episode."""
    if isinstance(value, list | tuple):
        return [resolve(item, episode) for item in value]
    if not isinstance(value, dict):
        return value
    if DEFERRED not in value:
        return {name: resolve(item, episode) for name, item in value.items()}
    if STAND_INS in value:
        return frozen_setting(value, episode)
    if value[DEFERRED]["node"] == "column" and "." not in value[DEFERRED]["name"]:
        return episode.key(value[DEFERRED]["name"])
    [found] = evaluate_on_keys(read_expression(value[DEFERRED]), [episode])
    return int(found) if isinstance(found, float) and found.is_integer() else found


def overrides_for(design: Design, episode: PlannedEpisode) -> Overrides:
    stage = design.stage(episode.stage)
    overrides = {**stage.overrides, **design.arm(episode.arm).overrides}
    for name, level in episode.levels.items():
        overrides |= stage.factors[name].overrides.get(str(level), {})
    return overrides


def settings_for(design: Design, episode: PlannedEpisode) -> dict[str, dict[str, Any]]:
    resolved: dict[str, dict[str, Any]] = resolve(written_settings(design, episode), episode)
    return resolved


def written_settings(design: Design, episode: PlannedEpisode) -> dict[str, dict[str, Any]]:
    """The settings of each role and of "environment", with overrides applied."""
    blocks = {**design.models, "environment": design.stage(episode.stage).environment.settings}
    merged: dict[str, dict[str, Any]] = {owner: dict(settings) for owner, settings in blocks.items()}
    for path, value in overrides_for(design, episode).items():
        owner, name = path.split(".", 1)
        merged[owner][name] = value
    return merged


class _CellSetups:
    """The setups of the episodes that share a stage, an arm and levels with a given one.

    Most models are the same for all of them, and are set up once.
    """

    def __init__(self, plan: Plan, episode: PlannedEpisode) -> None:
        self._plan, self._roles = plan, written_settings(plan.design, episode)
        self._kind = plan.design.stage(episode.stage).environment.kind
        self._environment = self._roles.pop("environment")
        self._fixed = {
            role: _model(plan, role, resolve(given, episode))
            for role, given in self._roles.items()
            if not _varies(given)
        }

    def of(self, episode: PlannedEpisode) -> Setup:
        models = {
            role: self._fixed.get(role) or _model(self._plan, role, resolve(given, episode))
            for role, given in self._roles.items()
        }
        return Setup(self._kind, resolve(self._environment, episode), models)


class PlanSetups:
    """For many episodes of one plan."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._cells: dict[tuple[str, ...], _CellSetups] = {}

    def of(self, episode: PlannedEpisode) -> Setup:
        if (cell := (episode.stage, episode.arm, *map(repr, episode.levels.values()))) not in self._cells:
            self._cells[cell] = _CellSetups(self._plan, episode)
        return self._cells[cell].of(episode)


def setup_for(plan: Plan, episode: PlannedEpisode) -> Setup:
    return _CellSetups(plan, episode).of(episode)


def _varies(value: Any) -> bool:
    if isinstance(value, dict):
        return DEFERRED in value or any(map(_varies, value.values()))
    return isinstance(value, list | tuple) and any(map(_varies, value))


@lru_cache(maxsize=256)
def _written_price(text: str) -> Price:
    return Price.model_validate(json.loads(text))


def _model(plan: Plan, role: str, settings: dict[str, Any]) -> ModelSetup:
    own = {name: value for name, value in settings.items() if name in _OWN_SETTINGS}
    price = own.pop("price", None)
    own.setdefault("max_tokens", 0)
    return ModelSetup(
        role=role,
        price=plan.prices[own["name"]] if price is None else _written_price(json.dumps(price)),
        parameters={name: value for name, value in settings.items() if name not in _OWN_SETTINGS},
        **own,
    )
