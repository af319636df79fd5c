"""Works out each estimate once, when something first reads it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import assert_never

import numpy as np

from specdsl.analysis.coverage import Reader, single_row_groups
from specdsl.analysis.data import InterimAnalysis, Readings
from specdsl.analysis.engine import inference, repeats
from specdsl.analysis.engine.bootstrap import Resampler, resampled
from specdsl.analysis.engine.dataset import Dataset
from specdsl.analysis.engine.evaluator import Sample, at, explained_completeness, is_series, sample_of
from specdsl.analysis.engine.inference import ComputedInterval
from specdsl.analysis.engine.python_values import PythonEstimator
from specdsl.analysis.engine.scope import (
    Entries,
    EvaluationContext,
    GroupScope,
    Place,
    Rows,
    Series,
    outermost,
    qualifier_of,
)
from specdsl.analysis.engine.selection import keyed, only, pools_arms, reads_rows, select
from specdsl.analysis.interim.repeated import at_boundary, repeated_figures
from specdsl.analysis.results import Figures, PythonResult
from specdsl.methods.adjustments import adjust
from specdsl.methods.arrays.labels import Members, find, numbered
from specdsl.methods.arrays.values import Mask, Values, as_numbers, from_cells
from specdsl.methods.hypothesis_tests import TESTS, AgainstShare, FromDraws, FromFit, OverLevels, TwoSamples
from specdsl.methods.intervals import INTERVALS, ClosedForm, FromModel, Resampling
from specdsl.methods.statistics.outcomes import Bounds, Significance
from specdsl.plan.analysis import Estimate, PythonValue, SqlSource
from specdsl.plan.expressions import Aggregate, Expr, Result, walk
from specdsl.plan.interim import stages_sampled

ORDINARY = " (ordinary)"
ZERO_WIDTH = "its interval has zero width, so a rule cannot read the bounds"


@dataclass(frozen=True)
class ComputedEstimate:
    scope: GroupScope
    figures: Sequence[Figures]  # without `p_adjusted`
    intervals: Sequence[ComputedInterval]


def expressions_of(estimate: Estimate) -> list[Expr]:
    tested = () if estimate.test is None else estimate.test.arguments
    passed = estimate.value.calibrated.values() if isinstance(estimate.value, PythonValue) else ()
    parts = [estimate.value, *passed, *tested, estimate.selection.where, *(key.value for key in estimate.by)]
    return [part for part in parts if part is not None and not isinstance(part, PythonValue)]


def estimates_in(exprs: Iterable[Expr]) -> list[str]:
    return list(
        dict.fromkeys(node.estimate for expr in exprs for node in walk(expr) if isinstance(node, Result))
    )


class Estimates:
    def __init__(self, dataset: Dataset, readings: Readings | None = None, *, repeated: bool = True) -> None:
        """`repeated` is whether intervals and p-values allow for the analyses of a stage with `interim`."""
        self.dataset, self._repeated = dataset, repeated and bool(dataset.data.analyses)
        self.analysis = dataset.plan.analysis
        self.context = EvaluationContext(self._keys, self.series, readings or {})
        self.rule_context = replace(self.context, result=self._series_for_rules)
        self._survivor_checks: dict[str, Values] = {}
        self._computed: dict[str, ComputedEstimate] = {}
        self._scopes: dict[str, GroupScope] = {}  # of those that read no other, which `ordinary` shares
        self._adjusted: dict[str, dict[str, list[float]]] = {}

    @cached_property
    def ordinary(self) -> "Estimates":
        """The same estimates, as if each stage had been planned at the size that it reached."""
        other = Estimates(self.dataset, self.context.readings, repeated=False)
        other.analysis, other._scopes = self.analysis, self._scopes
        return other

    def kept_name(self, name: str) -> str:
        """What a Python estimate's figures are kept under. Under `interim`, ordinary ones are kept too."""
        return name + ORDINARY if self.dataset.data.analyses and not self._repeated else name

    def _analysis_behind(self, name: str) -> InterimAnalysis | None:
        if not self._repeated:
            return None
        analyses, read = self.dataset.data.analyses, stages_sampled(self.dataset.plan, name)
        return next((analyses[stage] for stage in reversed(list(analyses)) if stage in read), None)

    def _keys(self, node: Result) -> list[str]:
        return [key.name for key in self.analysis.estimates[node.estimate].by]

    def pooled(self, estimate: Estimate) -> bool:
        """Whether it reads rows of arms that it does not name."""
        if isinstance(estimate.value, PythonValue):
            return True
        tested = () if estimate.test is None else estimate.test.arguments
        scope = keyed(self.context, estimate.by)
        bare = any(qualifier_of(part) is None and not is_series(part, scope) for part in tested[:1])
        from_draws = estimate.test is not None and isinstance(
            TESTS[estimate.test.method].takes, FromDraws | FromFit
        )
        return (bare and not from_draws) or pools_arms([estimate.value, *tested], scope)

    def redefined(self, changed: Mapping[str, Estimate], dataset: Dataset | None = None) -> "Estimates":
        """The same estimates, with some defined otherwise. In another dataset, one row is not too few."""
        other = Estimates(dataset or self.dataset, repeated=self._repeated)
        if dataset is not None:
            other.rule_context = other.context
        other.analysis = self.analysis.model_copy(
            update={"estimates": {**self.analysis.estimates, **changed}}
        )
        other._computed = {
            name: computed
            for name, computed in self._computed.items()
            if changed.keys().isdisjoint(self.with_dependencies([name]))
        }
        return other

    def with_dependencies(self, names: Iterable[str]) -> list[str]:
        """These estimates, and every one that they read."""
        found = list(dict.fromkeys(names))
        for name in found:
            found += [
                read
                for read in estimates_in(expressions_of(self.analysis.estimates[name]))
                if read not in found
            ]
        return found

    def computed(self, name: str) -> ComputedEstimate:
        if name not in self._computed:
            estimate = self.analysis.estimates[name]
            scope, analysis = self._scope(name, estimate), self._analysis_behind(name)
            if kept := _restored(self.dataset.data.python_results.get(self.kept_name(name), ()), scope):
                return self._computed.setdefault(name, kept)
            computed = _compute(
                at_boundary(estimate, analysis) if analysis else estimate, scope, self.dataset
            )
            if analysis:
                figures = [repeated_figures(group, estimate, analysis) for group in computed.figures]
                computed = replace(computed, figures=figures)
            self._computed[name] = computed
        return self._computed[name]

    def _scope(self, name: str, estimate: Estimate) -> GroupScope:
        if (scope := self._scopes.get(name)) is None:
            pooled = self.pooled(estimate)
            scope = select(self.dataset, self.context, estimate.selection, estimate.by, pooled=pooled)
            if not estimates_in(expressions_of(estimate)):
                self._scopes[name] = scope
        return scope

    def to_keep(self, name: str) -> list[PythonResult]:
        computed = self.computed(name)
        return [
            PythonResult(
                figures, tuple(x for b in found.noise or () for x in (b.lower, b.upper) if x is not None)
            )
            for figures, found in zip(computed.figures, computed.intervals, strict=True)
        ]

    def figures(self, name: str) -> Sequence[Figures]:
        groups = self.computed(name).figures
        family = next((title for title, f in self.analysis.families.items() if name in f.members), None)
        if family is None:
            return groups
        adjusted = self._family(family)[name]
        return [replace(group, p_adjusted=p) for group, p in zip(groups, adjusted, strict=True)]

    def _family(self, name: str) -> dict[str, list[float]]:
        """Each member's adjusted p-values. An undefined p counts as 1."""
        if name not in self._adjusted:
            family = self.analysis.families[name]
            members = {member: self.computed(member).figures for member in family.members}
            # A member with no groups at all, such as one whose source is missing, still keeps a place.
            held = [[1.0 if g.p is None else g.p for g in groups] or [1.0] for groups in members.values()]
            adjusted = iter(adjust([p for p_values in held for p in p_values], family.adjust))
            self._adjusted[name] = {
                member: [next(adjusted) for _ in p_values][: len(groups)]
                for (member, groups), p_values in zip(members.items(), held, strict=True)
            }
        return self._adjusted[name]

    def series(self, node: Result) -> Series:
        """One result of an estimate for each group, as other expressions read it."""
        computed, field = self.computed(node.estimate), node.field
        groups = self.figures(node.estimate) if field == "p_adjusted" else computed.figures
        entries = replace(computed.scope.groups, membership=None)

        def reason(place: int, cause: str | None = None) -> str:
            cause = cause or groups[place].reason or f"it has no `{field}`"
            return f"`{node.estimate}.{field}` is undefined{entries.describe(place)}: {cause}"

        def hidden(group: Figures) -> bool:
            return field in ("lower", "upper") and group.zero_width

        cells = [
            None if hidden(g) or (field == "p_adjusted" and g.p is None) else getattr(g, field)
            for g in groups
        ]
        values = from_cells(cells, "number", lambda i: reason(i, ZERO_WIDTH if hidden(groups[i]) else None))
        return Series(entries, values.unknown_with(_membership(computed.scope)) if field == "n" else values)

    def _series_for_rules(self, node: Result) -> Series:
        """As `series`, but undefined where it, or an estimate that it reads, rests on one surviving row."""
        series = self.series(node)
        if node.field == "n":
            return series
        own, *others = (self._survivor_check(name) for name in self.with_dependencies([node.estimate]))
        values = series.values.unknown_with(own)
        for other in others:
            if other.unknown.any():
                values = values.unknown_where(~values.unknown, str(other.reason(int(other.unknown.argmax()))))
        return Series(series.entries, values)

    def _survivor_check(self, name: str) -> Values:
        if self.dataset.counted.all():
            return Values(np.zeros(len(self.computed(name).scope)))
        if name not in self._survivor_checks:
            self._survivor_checks[name] = single_row_groups(self.reader(name), f"`{name}`")
        return self._survivor_checks[name]

    def reader(self, name: str) -> Reader:
        estimate = self.analysis.estimates[name]
        reads_whole_rows = isinstance(estimate.value, PythonValue) or estimate.test is not None
        exprs, scope = expressions_of(estimate), self.computed(name).scope
        return Reader(estimate.selection, estimate.by, exprs, self.pooled(estimate), scope, reads_whole_rows)


def _membership(scope: GroupScope) -> Values:
    """Unknown for each group whose rows are not certain."""
    assert scope.rows is not None
    return explained_completeness(Sample(scope.groups, scope.rows, []))


def _restored(kept: Sequence[PythonResult], scope: GroupScope) -> ComputedEstimate | None:
    """None unless they were worked out from as many groups and rows as the scope has."""
    if not kept or [one.figures.n for one in kept] != _sizes(scope):
        return None
    figures = [replace(one.figures, key=key) for one, key in zip(kept, scope.groups.cells(), strict=True)]
    intervals = [
        ComputedInterval(
            Bounds(one.figures.lower, one.figures.upper),
            one.figures.clusters,
            noise=(Bounds(noise[0], noise[1]), Bounds(noise[2], noise[3]))
            if len(noise := one.noise) == 4
            else None,
        )
        for one in kept
    ]
    return ComputedEstimate(scope, figures, intervals)


def _sizes(scope: GroupScope) -> list[int]:
    """How many rows each group is sure to have."""
    rows = scope.rows
    assert rows is not None
    sure = rows.group if rows.membership is None else rows.group[~rows.membership.unknown]
    sizes: list[int] = np.bincount(sure, minlength=len(scope)).tolist()
    return sizes


def _rows_reached(value: Expr, scope: GroupScope) -> list[int] | None:
    """How many of each group's rows reach one of the value's aggregates. None if none has a `where`."""

    def reducing_rows(expr: Expr, around: list[Aggregate]) -> Iterator[tuple[Aggregate, list[Aggregate]]]:
        """With the aggregates around each that filter its series."""
        for node in (node for node in outermost(expr) if isinstance(node, Aggregate)):
            if reads_rows(node, scope):
                yield node, around
                continue
            for argument in node.arguments:
                yield from reducing_rows(argument, around if node.where is None else [*around, node])

    nodes = list(reducing_rows(value, []))
    if scope.rows is None or all(node.where is None and not around for node, around in nodes):
        return None
    size, reached = max(1, scope.rows.frame.size), []
    for node, around in nodes:
        taken = sample_of(node, scope)
        rows = _certain(taken)
        assert isinstance(rows, Rows)
        for outer in around:
            rows = rows.take(_kept_by(sample_of(outer, scope), taken.groups, len(scope))[rows.group])
        reached.append(taken.groups.group[rows.group] * size + rows.index)
    counts: list[int] = np.bincount(np.unique(np.concatenate(reached)) // size, minlength=len(scope)).tolist()
    return counts


def _certain(taken: Sample) -> Place:
    items = taken.items
    return items if items.membership is None else items.take(~items.membership.unknown)


def _kept_by(outer: Sample, entries: Entries, groups: int) -> Mask:
    """Which entries of a series are left in the sample of an aggregate around it."""
    kept = _certain(outer)
    assert isinstance(kept, Entries)
    names = [name for name in entries.keys if name in kept.keys]
    ours = [numbered(entries.group, groups), *(entries.keys[name] for name in names)]
    theirs = [numbered(outer.groups.group[kept.group], groups), *(kept.keys[name] for name in names)]
    return find(ours, theirs) >= 0


def _compute(estimate: Estimate, scope: GroupScope, dataset: Dataset) -> ComputedEstimate:
    """Each group's value, then its interval, then its test, which may read the interval's draws."""
    rows = scope.rows
    assert rows is not None
    members, sizes = Members(rows.group, len(scope)), _sizes(scope)
    resample: Resampler
    estimator = None
    if isinstance(estimate.value, PythonValue):
        estimator = PythonEstimator(estimate.value, dataset, estimate.selection, rows.frame)
        membership, resample = _membership(scope), estimator.resampled
        faults = [
            membership.reason(g) or (None if sizes[g] else "there are no rows") for g in range(len(scope))
        ]
        own = [
            Figures(reason=fault) if fault else estimator(only(scope, g, members[g]), estimate.interval)
            for g, fault in enumerate(faults)
        ]
    else:
        sizes = (dataset.data.rules_version > 1 and _rows_reached(estimate.value, scope)) or sizes
        values, resample = (
            as_numbers(at(estimate.value, scope.scalars(), scope)),
            partial(resampled, estimate.value),
        )
        own = [
            Figures(
                value=None if value is None else float(value) + 0.0, reason=values.reason(group)
            )  # never -0.0
            for group, value in enumerate(values.cells("number"))
        ]
    intervals = _intervals(estimate, resample, [group.value is not None for group in own], scope, members)
    source = dataset.plan.analysis.sources.get(estimate.selection.source or "")
    unchecked = isinstance(source, SqlSource) and not estimate.independent
    for group, reason in repeats.in_interval(estimate, scope).items() if unchecked else ():
        intervals[group] = ComputedInterval(Bounds(reason=reason))
    tests = _tests(estimate, scope, intervals)
    for group, reason in repeats.in_test(estimate, scope).items() if unchecked else ():
        tests[group] = Significance(reason=reason)
    parts = zip(own, intervals, tests, scope.groups.cells(), sizes, strict=True)
    figures = [
        replace(_figures(estimate, one, computed, test), key=key, n=n)
        for one, computed, test, key, n in parts
    ]
    if estimator is not None and estimator.faulty_draws:
        figures = [
            replace(group, failure="python_fault") if computed.bounds.reason else group
            for group, computed in zip(figures, intervals, strict=True)
        ]
    return ComputedEstimate(scope, figures, [replace(computed, draws=None) for computed in intervals])


def _intervals(
    estimate: Estimate, resample: Resampler, defined: Sequence[bool], scope: GroupScope, members: Members
) -> list[ComputedInterval]:
    interval, nothing = estimate.interval, ComputedInterval(Bounds())
    if interval is None:
        return [nothing] * len(scope)
    match method := INTERVALS[interval.method].computation:
        case ClosedForm():
            assert not isinstance(estimate.value, PythonValue)
            found = inference.closed_form(method, estimate.value, interval, scope)
            return [computed if wanted else nothing for wanted, computed in zip(defined, found, strict=True)]
        case FromModel():
            assert not isinstance(estimate.value, PythonValue)
            found = inference.from_model(method, estimate.value, interval, scope)
            return [computed if wanted else nothing for wanted, computed in zip(defined, found, strict=True)]
        case Resampling():
            return [
                inference.bootstrap(method, resample, interval, only(scope, group, members[group]))
                if wanted
                else nothing
                for group, wanted in enumerate(defined)
            ]
        case _:
            assert_never(method)


def _tests(
    estimate: Estimate, scope: GroupScope, intervals: Sequence[ComputedInterval]
) -> list[Significance]:
    test = estimate.test
    if test is None:
        return [Significance()] * len(scope)
    match takes := TESTS[test.method].takes:
        case TwoSamples() | AgainstShare() | OverLevels():
            return inference.p_from_observations(test, scope, paired=bool(estimate.selection.pair))
        case FromDraws() | FromFit():
            p_value = inference.p_from_draws if isinstance(takes, FromDraws) else inference.p_from_fit
            nulls = at(test.arguments[0], scope.scalars(), scope).data.tolist()
            return [p_value(test, *each) for each in zip(intervals, nulls, strict=True)]
        case _:
            assert_never(takes)


def _figures(estimate: Estimate, own: Figures, computed: ComputedInterval, test: Significance) -> Figures:
    """A Python function's own bounds and p stand unless the estimate names a method for them."""
    bounds = Bounds(own.lower, own.upper) if estimate.interval is None else computed.bounds
    causes = [own.reason] if own.reason else dict.fromkeys(filter(None, (bounds.reason, test.reason)))
    return Figures(
        value=own.value,
        lower=bounds.lower,
        upper=bounds.upper,
        p=own.p if estimate.test is None else test.p,
        reason="; ".join(causes) or None,
        failure=own.failure,
        clusters=computed.clusters,
        zero_width=inference.has_zero_width(computed.bounds),
    )
