"""Decides claims and gates."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from specdsl.analysis import coverage
from specdsl.analysis.engine.dataset import Dataset
from specdsl.analysis.engine.evaluator import at, evaluate
from specdsl.analysis.engine.scope import Entries, GroupScope, one_group
from specdsl.analysis.engine.selection import keyed, pools_arms, reads_rows, select
from specdsl.analysis.estimates import Estimates, estimates_in
from specdsl.analysis.interim.rules import UnderStopping
from specdsl.analysis.positions import effects_on
from specdsl.analysis.results import Criterion, Decision, GroupKey, Observation, RuleResult
from specdsl.analysis.skipped_stages import without_stages
from specdsl.analysis.unknown_rows import too_many_unknown
from specdsl.methods.aggregates import AGGREGATES
from specdsl.methods.arrays.labels import Members, concatenate, distinct
from specdsl.methods.arrays.operators import as_truths
from specdsl.plan.bars import CriterionKind, criteria
from specdsl.plan.base import Cell
from specdsl.plan.expressions import Aggregate, Apply, Constant, Expr, walk
from specdsl.plan.rules import Rule

NOT_TESTABLE = "not_testable"
_CHOSEN_STOP = (
    "an amendment changed where the sample of stage `{}` ends, after someone had seen its results; "
    "to stop or go on by the results, register an `interim` block"
)


def outcomes_of(rule: Rule, *, gate: bool, may_be_futile: bool = False) -> list[str]:
    met, unmet = _outcome_names(gate)
    own = [outcome.name for outcome in rule.outcomes] or [met]
    return list(dict.fromkeys([*own, *[unmet] * bool(rule.require or may_be_futile), NOT_TESTABLE]))


def _outcome_names(gate: bool) -> tuple[str, str]:
    return ("pass", "fail") if gate else ("supported", "not_supported")


def estimates_read(estimates: Estimates, rule: Rule) -> list[str]:
    where = [] if rule.selection is None or rule.selection.where is None else [rule.selection.where]
    exprs = [*(expr for _, _, expr in criteria(rule)), *where, *(key.value for key in rule.by)]
    return estimates.with_dependencies(estimates_in(exprs))


def scope_of(estimates: Estimates, rule: Rule) -> GroupScope:
    """A rule's groups: those of its own rows, or else those of the estimates that it reads."""
    exprs = [expr for _, _, expr in criteria(rule)]
    if rule.selection is not None:
        pooled = pools_arms(exprs, keyed(estimates.context, rule.by))
        return select(estimates.dataset, estimates.rule_context, rule.selection, rule.by, pooled=pooled)
    layout, names = estimates.dataset.layout(()), [key.name for key in rule.by]
    grouped = [estimates.computed(name).scope.groups.keys for name in estimates_in(exprs)]
    grouped = [keys for keys in grouped if set(names) <= set(keys)]
    if not names or not grouped:
        return GroupScope(estimates.rule_context, one_group(), layout)
    columns = [concatenate([keys[name] for keys in grouped]) for name in names]
    every = Entries(group=np.zeros_like(columns[0].codes), keys=dict(zip(names, columns, strict=True)))
    return GroupScope(estimates.rule_context, every.take(distinct(columns)[1]), layout)


def readers_of(estimates: Estimates, rule: Rule, scope: GroupScope) -> list[coverage.Reader]:
    """The estimates behind a rule, and last of all its own rows, if it has any."""
    readers = [estimates.reader(each) for each in estimates_read(estimates, rule)]
    if rule.selection is not None:
        exprs = [expr for _, _, expr in criteria(rule)]
        readers.append(coverage.Reader(rule.selection, rule.by, exprs, pools_arms(exprs, scope), scope))
    return readers


def stage_opened_by(dataset: Dataset, gate: str) -> str | None:
    return next((stage.name for stage in dataset.plan.design.stages if stage.after == gate), None)


def in_effect(estimates: Estimates, rule: Rule) -> Rule:
    """The rule without what it would have read, under an `or`, of the stages that gates skipped."""
    dataset = estimates.dataset
    choices = (node for _, _, expr in criteria(rule) for node in walk(expr) if isinstance(node, Apply))
    if dataset.data.rules_version == 1 or all(node.function != "or" for node in choices):
        return rule
    gates = estimates.analysis.gates
    skipped = []
    for stage in dataset.plan.design.stages:
        if stage.after and gates[stage.after] is rule:
            break  # a gate reads only the stages before its own
        if stage.after and stage.name not in dataset.begun:
            decided = decide(estimates, stage.after, gates[stage.after], gate=True)
            skipped += [stage.name] * any(group.outcome != "pass" for group in decided.groups)
    pruned = without_stages(estimates, rule, scope_of(estimates, rule), skipped) if skipped else rule
    return rule if pruned == rule else pruned


def decide(estimates: Estimates, name: str, rule: Rule, *, gate: bool) -> RuleResult:
    whole = _decide(estimates, name, rule, gate=gate)
    if (pruned := in_effect(estimates, rule)) is rule:
        return whole
    shorter = {decision.key: decision for decision in _decide(estimates, name, pruned, gate=gate).groups}

    def settled(decision: Decision) -> Decision:
        """What is left of an `or` can show that it holds, but never that it does not."""
        other = shorter.get(decision.key)
        if other is None or len(other.criteria) != len(decision.criteria):
            return decision
        pairs = zip(decision.criteria, other.criteria, strict=True)
        return other if all(new.met for old, new in pairs if old.expr != new.expr) else decision

    return replace(whole, groups=tuple(map(settled, whole.groups)))


def by_criteria(estimates: Estimates, rule: Rule, *, gate: bool) -> dict[GroupKey, Decision]:
    """Each group's outcome, however few episodes count."""
    scope = scope_of(estimates, rule)
    stopping = UnderStopping(estimates, "", rule, scope)
    results = [_criterion_results(*one, stopping.scope_for(one[2])) for one in criteria(rule)]
    return {
        key: _conclude(
            Decision(key, NOT_TESTABLE, tuple(each[group] for each in results)), rule, *_outcome_names(gate)
        )
        for group, key in enumerate(scope.groups.cells())
    }


def _decide(estimates: Estimates, name: str, rule: Rule, *, gate: bool) -> RuleResult:
    """Each group's outcome. An early stop or too few counted episodes outranks the criteria."""
    dataset, scope = estimates.dataset, scope_of(estimates, rule)
    by = tuple(key.name for key in rule.by)
    if not len(scope):
        return RuleResult(by, (Decision((None,) * len(by), NOT_TESTABLE, (), reason="no group has a row"),))
    opens = stage_opened_by(dataset, name) if gate else None
    readers, single_row = readers_of(estimates, rule, scope), None
    if rule.selection is not None:
        single_row = coverage.single_row_groups(readers[-1], f"`{name}`")
    checks = coverage.check(dataset, readers, scope, rule.min_counted, opens)
    stopping = UnderStopping(estimates, name, rule, scope)
    results = [
        _criterion_results(*criterion, stopping.scope_for(criterion[2])) for criterion in criteria(rule)
    ]
    words = _outcome_names(gate)
    own = readers[-1] if rule.selection is not None else None
    unknown = too_many_unknown(estimates, rule, own, scope.groups.cells(), partial(by_criteria, gate=gate))

    decisions = []
    for group, (key, check) in enumerate(zip(scope.groups.cells(), checks, strict=True)):
        decision = Decision(key, NOT_TESTABLE, tuple(each[group] for each in results), check.coverage)
        stopped = [
            (cell.stage, dataset.data.bound_by[cell.stage])
            for cell in check.coverage
            if cell.stage in dataset.data.bound_by
        ]
        chosen = [cell.stage for cell in check.coverage if cell.stage in dataset.data.chosen_stops]
        if chosen and not gate:
            decision = replace(decision, reason=_CHOSEN_STOP.format(chosen[0]))
        elif any(stopped_by == name for _, stopped_by in stopped):
            decision = _after_binding_stop(decision, words[1], dataset.data.rules_version)
        elif stopped:
            decision = replace(decision, reason="stage `{}` was stopped early by `{}`".format(*stopped[0]))
        elif (
            shortfall := stopping.untestable
            or check.shortfall
            or (single_row and single_row.reason(group))
            or unknown.get(key)
        ):
            decision = replace(decision, reason=shortfall)
        else:
            decision = stopping.conclude(_conclude(decision, rule, *words), group, words[1])
            if decision.outcome != words[1] and (blind := _judged_by_position(estimates, rule)):
                decision = replace(decision, outcome=NOT_TESTABLE, say="", reason=blind)
        decisions.append(decision)
    return RuleResult(by, tuple(decisions))


def _after_binding_stop(decision: Decision, unmet: str, rules_version: int) -> Decision:
    """An unknown result also puts a rule out of reach, but does not show that it is false."""
    reason = "the stage was stopped once no result of its remaining episodes could satisfy this rule"
    required = [criterion for criterion in decision.criteria if criterion.kind == "require"]
    undefined = [criterion for criterion in required if criterion.met is None]
    if rules_version > 1 and undefined and all(criterion.met is not False for criterion in required):
        cause = f"require `{undefined[0].name}` is undefined: {undefined[0].reason}"
        return replace(decision, reason=f"{reason}, and {cause}")
    return replace(decision, outcome=unmet, reason=reason)


def _judged_by_position(estimates: Estimates, rule: Rule) -> str | None:
    """A judge that only ever follows the order gives all ties, which would pass for "no worse"."""
    plan = estimates.dataset.plan
    if not plan.analysis.judges:
        return None
    read = [rule, *(plan.analysis.estimates[name] for name in estimates_read(estimates, rule))]
    blind = (each for each in effects_on(plan, estimates.dataset.data.episodes, read) if each.share == 1)
    return next((f"`{each.judge}` says nothing about the arms: {each}" for each in blind), None)


def _conclude(decision: Decision, rule: Rule, met: str, unmet: str) -> Decision:
    """Assumptions come first, then requirements, and then the first outcome that holds."""

    def of(kind: CriterionKind) -> list[Criterion]:
        return [criterion for criterion in decision.criteria if criterion.kind == kind]

    def undecided(criterion: Criterion) -> Decision:
        problem = "does not hold" if criterion.met is False else f"is undefined: {criterion.reason}"
        return replace(decision, reason=f"{criterion.kind} `{criterion.name}` {problem}")

    if unmet_criteria := [criterion for criterion in of("assume") if not criterion.met]:
        return undecided(unmet_criteria[0])
    if any(criterion.met is False for criterion in of("require")):
        return replace(decision, outcome=unmet)
    if unmet_criteria := [criterion for criterion in of("require") if not criterion.met]:
        return undecided(unmet_criteria[0])
    conditions = iter(of("outcome"))
    for outcome in rule.outcomes:
        condition = None if outcome.when is None else next(conditions)
        if condition is None or condition.met:
            return replace(decision, outcome=outcome.name, say=outcome.say)
        if condition.met is None:
            return undecided(condition)
    return replace(decision, outcome=met, say=rule.say)


def _criterion_results(kind: CriterionKind, name: str, expr: Expr, scope: GroupScope) -> list[Criterion]:
    values = as_truths(at(expr, scope.scalars(), scope))
    return [
        Criterion(name, kind, expr, None if met is None else bool(met), observed, values.reason(group))
        for group, (met, observed) in enumerate(zip(values.cells("bool"), observe(expr, scope), strict=True))
    ]


def observe(expr: Expr, scope: GroupScope) -> list[tuple[Observation, ...]]:
    """For each group, the values that a condition compares."""
    parts = [
        [Observation(part, value) for value in _values_of(part, scope)]
        for part in dict.fromkeys(_compared(expr, scope))
    ]
    return [tuple(part[group] for part in parts) for group in range(len(scope))]


def _compared(expr: Expr, scope: GroupScope) -> Iterator[Expr]:
    """The parts of a condition that are worth showing: the operands of its comparisons."""
    if isinstance(expr, Apply) and expr.type == "bool" and expr.function != "index":
        for argument in expr.arguments:
            yield from _compared(argument, scope)
    elif not isinstance(expr, Constant):
        yield expr
        if (
            isinstance(expr, Aggregate)
            and AGGREGATES[expr.function].tally in ("any", "all", "count")
            and not reads_rows(expr, scope)
        ):
            for argument in expr.arguments:
                yield from (part for part in _compared(argument, scope) if part.node != "column")


def _values_of(expr: Expr, scope: GroupScope) -> Sequence[Cell | Mapping[GroupKey, Cell]]:
    series = evaluate(expr, scope)
    cells = series.values.cells(expr.type)
    if not series.entries.keys:
        return cells
    keys, members = series.entries.cells(), Members(series.entries.group, len(scope))
    return [{keys[entry]: cells[entry] for entry in members[group].tolist()} for group in range(len(scope))]
