"""Applies the locked rules to the data so far, and gives each answer as a journal record."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from specdsl.analysis import freezing, live
from specdsl.analysis.data import RunData
from specdsl.analysis.estimates import estimates_in
from specdsl.analysis.interim.history import stops_at
from specdsl.analysis.layout import sized_by_estimates
from specdsl.analysis.results import Observation
from specdsl.plan.design import Stage
from specdsl.plan.episodes import FrozenValues
from specdsl.plan.model import Plan
from specdsl.plan.spelling import spell
from specdsl.records.stages import (
    CheckMoment,
    GateDecided,
    GuardChecked,
    InterimDecided,
    ObservedValue,
    RuleLost,
    StageOpened,
    StageSkipped,
)
from specdsl_runtime.control.binding_pace import BindingPace
from specdsl_runtime.control.live_rows import DataLoader, LiveRows
from specdsl_runtime.control.rows import registered_rows, rows_in_force
from specdsl_runtime.control.state import RunState

__all__ = ["DataLoader", "RuleChecker"]


class RuleChecker:
    """Wherever the registered plan has the rule, it and its own episodes decide."""

    def __init__(self, state: RunState, load_data: DataLoader) -> None:
        self._state = state
        self._load_data = load_data
        self._live = {kind: LiveRows(state, load_data, registered=kind) for kind in (True, False)}
        self._binding_rules: dict[str | None, list[str]] = {}  # by stage
        self._binding: tuple[str | None, BindingPace] | None = None

    def _view(self, *, registered: bool) -> tuple[Plan, RunData]:
        state = self._state
        plan = state.registered if registered else state.plan
        rows = registered_rows(state) if registered else rows_in_force(state)
        return plan, replace(self._load_data(plan, rows), bound_by=state.bound_by)

    def enter(self, stage: Stage) -> GateDecided | StageOpened | StageSkipped:
        """The next step towards opening a stage: a gate's outcome, the opening, or the refusal."""
        state = self._state
        for gate in state.gates_before(stage):
            if gate not in state.gates:
                return self._gate(gate)
            if state.gates[gate] != "pass":
                reason = f"The outcome of gate {gate} is {state.gates[gate]}."
                return StageSkipped(stage.name, reason)
        omitted: list[str] | None = []
        if sized_by_estimates(stage):
            plan, data = self._view(registered=state.left_design is None)
            omitted = live.omitted(plan, stage.name, data)
        if omitted is None:
            reason = "Its `omit` is undefined, so it has no size."
            return StageSkipped(stage.name, reason)
        frozen = self._frozen(stage, omitted)
        if isinstance(frozen, str):
            return StageSkipped(stage.name, frozen)
        return StageOpened(stage.name, omitted, frozen or None)

    def _frozen(self, stage: Stage, omitted: list[str]) -> FrozenValues | str:
        state = self._state
        uses = list(freezing.uses_in(state.plan.design, stage, set(omitted)))
        wanted = set(estimates_in(use.expr for use in uses))
        registered = state.left_design is None and wanted <= state.registered.analysis.estimates.keys()
        read = freezing.results_read(state.registered if registered else state.plan, stage)
        return freezing.freeze(*self._view(registered=registered), uses, read) if uses or read else {}

    def _gate(self, name: str) -> GateDecided:
        plan, data = self._view(registered=name in self._state.registered.analysis.gates)
        groups = live.decide_gate(plan, name, data).groups
        deciding = next((group for group in groups if group.outcome != "pass"), groups[0] if groups else None)
        outcome = deciding.outcome if deciding else "not_testable"
        criteria = {criterion.name: criterion.met for criterion in deciding.criteria} if deciding else {}
        return GateDecided(name, outcome, criteria)

    def guard(self, name: str, moment: CheckMoment) -> GuardChecked:
        state = self._state
        guard = state.plan.guards[name]
        unchanged = state.left_design is None and state.registered.guards.get(name) == guard
        data = self._live[unchanged].dataset()
        plan = data.plan
        stage = state.stage_name or plan.design.stages[0].name
        batch = state.batch.number if state.batch else None
        result = live.check_guard(plan, name, data, stage, state.checks.readings, batch)
        return GuardChecked(
            name=name,
            moment=moment,
            stage=state.stage_name,
            batch=batch,
            state=result.state,
            action=guard.then,
            observed=[_observed(observation) for observation in result.observed],
            reason=result.reason,
            episodes=state.ended,
        )

    def interim(self) -> InterimDecided:
        """The registered rules decide, unless episodes of these tasks ran under an amended design."""
        state, stage, tasks = self._state, self._state.stage.name, self._state.interim.next_size
        assert tasks is not None
        stop = None
        if state.left_design is None:
            plan, data = self._view(registered=True)
            stop = stops_at(plan, stage, data, tasks)
        if off_design := stop is None:
            plan, data = self._view(registered=False)
            stop = stops_at(plan, stage, data, tasks)
        return InterimDecided(stage, tasks, state.interim.total, bool(stop), off_design)

    def binding_rules(self) -> list[str]:
        if (stage := self._state.stage_name) not in self._binding_rules:
            self._binding_rules[stage] = live.binding_rules(self._state.registered, stage)
        return self._binding_rules[stage]

    def lost_rule(self) -> RuleLost | None:
        state = self._state
        if state.left_design is not None:
            return None  # the registered episodes will never complete, and the amended rules bind nothing
        if self._binding is None or self._binding[0] != state.stage_name:
            self._binding = state.stage_name, BindingPace(state)
        if not (pace := self._binding[1]).due():
            return None
        dataset, least = self._live[True].dataset(), math.inf
        for name in self.binding_rules():
            if (leeway := live.rule_leeway(dataset, name)) is None:
                return RuleLost(name, state.stage.name)
            least = min(least, leeway)
        pace.checked(least)
        return None


def _observed(observation: Observation) -> ObservedValue:
    value: Any = observation.value
    if isinstance(value, Mapping):
        value = {", ".join(map(str, key)): cell for key, cell in value.items()}
    return ObservedValue(spell(observation.expr), value)
