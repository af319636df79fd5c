"""The figures that decide a claim, each against its bar. Estimates that are compared share an axis."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from specdsl.analysis.estimates import estimates_in
from specdsl.analysis.results import Criterion, Decision, Figures, Results
from specdsl.plan.additions import measure_names
from specdsl.plan.bars import Bar, as_bar, bars_in, unfolded
from specdsl.plan.base import Cell
from specdsl.plan.expressions import COMPARISONS, Aggregate, Apply, Column, Constant, Expr, Result, walk
from specdsl.plan.model import Plan
from specdsl.plan.rules import Rule
from specdsl.plan.spelling import spell
from specdsl.plan.stopping_conditions import P_FIELDS
from specdsl.report import formatting
from specdsl.report.formatting import Style, counted
from specdsl.report.labels import label, labelled, rows_noun
from specdsl.report.lets import folded
from specdsl.report.method_descriptions import percent
from specdsl.report.parts import Code, Line, Strong, joined, spans
from specdsl.report.scales import VALUE_FIELDS, estimate_scales, unit_style
from specdsl.report.statements import FIELD_WORDS

_MOST_ROWS = 8
_LARGEST = 1e300  # beyond it, an axis's own arithmetic overflows
_SIGNS = {"<=": "≤", ">=": "≥", "==": "=", "!=": "≠"}
_MET = {True: Strong("met", "good"), False: Strong("not met", "bad"), None: Strong("undefined", "unsure")}
_SIDES_MEETING = {"<": (-1,), "<=": (-1, 0), ">": (1,), ">=": (0, 1), "==": (0,), "!=": (-1, 1)}


@dataclass(frozen=True)
class FigureRow:
    name: Line
    value: str
    interval: str = ""
    level: str = ""  # the interval's, as in "95%"
    detail: str = ""  # n, and any p-value that a bar reads
    # On the panel's axis, from 0 to 100.
    point: float | None = None
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class AxisMark:
    at: float
    text: str
    side: str = field(default="", compare=False)  # for a bar, where it is met: "above" or "below"


@dataclass(frozen=True)
class BarCheck:
    condition: Line
    met: Strong | None  # None where only the whole criterion has an answer


@dataclass(frozen=True)
class FigurePanel:
    rows: Sequence[FigureRow]
    checks: Sequence[BarCheck]
    bars: Sequence[AxisMark] = ()
    ticks: Sequence[AxisMark] = ()
    note: str = ""

    @property
    def lines(self) -> list[Line]:
        """The panel in words: a line for each row, and the checks on the last."""
        lines: list[Line] = []
        for row in self.rows:
            interval = f", {row.level} interval {row.interval}" if row.interval else ""
            lines.append((*spans(row.name), f": {row.value}{interval}{row.detail and ', '}{row.detail}."))
        checks = [(*spans(one.condition), *((": ", one.met) if one.met else ())) for one in self.checks]
        ending = (*(("Bar: ", *joined(checks, "; "), ".") if checks else ()), self.note and f" {self.note}")
        if len(lines) == 1:
            return [(*spans(lines[0]), " " if checks else "", *ending)]
        return [*lines, ending] if any(ending) else lines


def compared_together(names: Sequence[str], exprs: Iterable[Expr]) -> list[list[str]]:
    """The estimates in groups, joined wherever one comparison reads values of several, in one unit."""
    groups = {name: [name] for name in names}
    for node in (node for expr in exprs for node in _comparisons(expr)):
        read = [one for one in walk(node) if isinstance(one, Result) and one.field in VALUE_FIELDS]
        together = {name for one in read if one.type == read[0].type for name in groups.get(one.estimate, ())}
        groups |= {member: [name for name in names if name in together] for member in together}
    return list({tuple(group): group for group in groups.values()}.values())


class ClaimFigures:
    def __init__(self, plan: Plan, results: Results) -> None:
        self._plan, self._estimates, self.scales = plan, results.estimates, estimate_scales(plan)

    def panels(self, rule: Rule, by: Sequence[str], decision: Decision) -> list[FigurePanel]:
        # An assumption that holds decides nothing.
        criteria = [one for one in decision.criteria if one.kind != "assume" or one.met is not True]
        exprs, keys = [one.expr for one in criteria], dict(zip(by, decision.key, strict=True))
        groups = compared_together(estimates_in(exprs), exprs)
        panels = [self._panel(names, criteria, keys) for names in groups]
        panels += [self._of_rows(rule, one, decision) for one in criteria if not estimates_in([one.expr])]
        return [_undecided(panel) for panel in panels] if decision.outcome == "not_testable" else panels

    def _panel(self, names: list[str], criteria: list[Criterion], keys: Mapping[str, Cell]) -> FigurePanel:
        exprs = [one.expr for one in criteria]
        found = [(name, figures) for name in names for figures in self._groups(name, exprs, keys)]
        shown = found[:_MOST_ROWS]
        bars = [
            bar
            for expr in exprs
            for written in bars_in(expr)
            for bar in bars_in(unfolded(written.expr))
            if bar.result and bar.result.estimate in names and bar.result.field in VALUE_FIELDS
        ]
        # Every group of a grouped claim gets the same axis.
        spread = [figures for name in names for figures in self._estimates[name].groups] if keys else []
        ends = [end for one in (*spread, *(f for _, f in shown)) for end in (one.value, one.lower, one.upper)]
        axis = _Axis([*ends, *(bar.level for bar in bars)], self.scales[names[0]].style)
        fields: set[tuple[str, str]] = {
            (n.estimate, n.field) for expr in exprs for n in walk(expr) if isinstance(n, Result)
        }
        rows = [self._row(name, figures, axis, fields, keys) for name, figures in shown]
        checks = [check for one in criteria for check in self._checks(one, criteria, names, found)]
        more = f"{counted(len(found) - len(shown), 'more group is', 'more groups are')} under Estimates."
        panel = FigurePanel(rows, list(dict.fromkeys(checks)), note=more if len(found) > len(shown) else "")
        drawn = any(row.point is not None for row in rows) and (
            bars or len(rows) > 1 or rows[0].low is not None
        )
        return axis.marked(panel, bars) if drawn else panel

    def _groups(self, name: str, exprs: Sequence[Expr], keys: Mapping[str, Cell]) -> list[Figures]:
        """Those of the claim's own group, or those that its criteria pick by key."""
        result = self._estimates[name]
        nodes = [node for expr in exprs for node in walk(expr)]
        picks = [
            tuple(str(key.value) for key in node.arguments[1:] if isinstance(key, Constant))
            for node in nodes
            if isinstance(node, Apply) and node.function == "index"
            if isinstance(node.arguments[0], Result) and node.arguments[0].estimate == name
        ]
        only_picked = len(picks) == sum(isinstance(node, Result) and node.estimate == name for node in nodes)
        own = [
            figures
            for figures in result.groups
            if all(keys.get(by, key) == key for by, key in zip(result.by, figures.key, strict=True))
        ]
        picked = [one for one in own if tuple(map(formatting.key, one.key)) in picks]
        return picked if only_picked and len(picked) == len(set(picks)) else own

    def _row(
        self,
        name: str,
        figures: Figures,
        axis: "_Axis",
        fields: set[tuple[str, str]],
        keys: Mapping[str, Cell],
    ) -> FigureRow:
        estimate, scale, by = self._plan.analysis.estimates[name], self.scales[name], self._estimates[name].by
        group = ", ".join(
            f"{label(self._plan, key)} = {formatting.key(value)}"
            for key, value in zip(by, figures.key, strict=True)
            if key not in keys
        )
        details = [
            f"{FIELD_WORDS[p].removesuffix('-value')} = {scale.show(getattr(figures, p), p)}"
            for p in P_FIELDS
            if (name, p) in fields
        ]
        bounded = figures.lower is not None or figures.upper is not None
        return FigureRow(
            (*spans(labelled(self._plan, name)), f" ({group})" if group else ""),
            scale.show(figures.value),
            scale.interval(figures) if bounded else "",
            percent(float(estimate.interval.level)) if estimate.interval else "its",
            ", ".join([*details, f"n = {counted(figures.n, rows_noun(estimate.selection))}"]),
            *map(axis.place, (figures.value, figures.lower, figures.upper)),
        )

    def _checks(
        self,
        criterion: Criterion,
        criteria: list[Criterion],
        names: list[str],
        found: list[tuple[str, Figures]],
    ) -> Iterator[BarCheck]:
        """The whole criterion if it reads only this panel's estimates, and otherwise its parts that do."""
        read = estimates_in([criterion.expr])
        if not set(read) & set(names):
            return
        prefix = {"assume": "assumes ", "outcome": f"for {criterion.name}, "}.get(criterion.kind, "")
        parts = [part for part in _plain_parts(criterion.expr) if set(estimates_in([part])) & set(names)]
        if set(read) <= set(names):
            yield BarCheck((prefix, *self._condition(criterion.expr, names)), _MET[criterion.met])
            return
        for part in parts:
            bar, met = as_bar(part), None
            if bar and isinstance(bar.term, Result) and len(found) == 1:
                met = _MET[_meets(bar, bar.term, found[0][1])]
            elif any(one.met and part in _plain_parts(one.expr, ("and",)) for one in criteria):
                met = _MET[True]
            yield BarCheck((_outcomes_served(part, criteria), *self._condition(part, names)), met)

    def _condition(self, expr: Expr, names: Sequence[str]) -> tuple[str | Code, ...]:
        bar = as_bar(expr)
        if bar and isinstance(bar.term, Result) and len(names) == 1:
            sign = _SIGNS.get(bar.operator, bar.operator)
            return (f"{FIELD_WORDS[bar.term.field]} {sign} {spell(bar.constant)}",)
        return (Code(spell(folded(expr, self._plan.analysis.columns))),)

    def _of_rows(self, rule: Rule, criterion: Criterion, decision: Decision) -> FigurePanel:
        """A criterion that reads episodes, and no estimate."""
        bar, size = as_bar(criterion.expr), sum(one.counted for one in decision.coverage)
        # Coverage counts episodes, which is the rule's n only if it reads just those that count.
        read = rule.selection
        whole = read and (read.table, read.rows, read.where, read.pair) == ("episodes", "counted", None, ())
        keys = (node for key in rule.by for node in walk(key.value) if isinstance(node, Column))
        results = {*measure_names(self._plan.design), *self._plan.analysis.judges}
        narrowed = any(key.name in results for key in keys) or any(
            (isinstance(node, Aggregate) and node.where is not None and node.function != "count")
            or (isinstance(node, Apply) and node.function == "index")
            for node in walk(criterion.expr)
        )
        detail = f"n = {counted(size, 'episode')}" if decision.coverage and whole and not narrowed else ""
        checks = [BarCheck(self._condition(criterion.expr, ()), _MET[criterion.met])]
        style: Style = (bar.constant.style or unit_style(bar.term)) if bar else "plain"
        rows, values = [], []
        for seen in criterion.observed[:_MOST_ROWS]:
            if not isinstance(seen.value, Mapping):
                own = bar is not None and seen.expr == bar.term
                shown = formatting.cell(
                    seen.value, style if own else unit_style(seen.expr), [bar.level] if bar else []
                )
                name = Code(spell(folded(seen.expr, self._plan.analysis.columns)))
                rows.append(FigureRow(name, shown, detail=detail))
                values.append(seen.value if own and isinstance(seen.value, float) else None)
        if bar is None or len(rows) != 1 or values[0] is None:
            return FigurePanel(
                rows or [FigureRow(Code(criterion.name), "see Criteria", detail=detail)], checks
            )
        axis = _Axis([values[0], bar.level], style)
        return axis.marked(FigurePanel([replace(rows[0], point=axis.place(values[0]))], checks), [bar])


class _Axis:
    def __init__(self, values: Iterable[float | None], style: Style) -> None:
        known = [value for value in values if value is not None and abs(value) < _LARGEST] or [0.0]
        low, high = min(known), max(known)
        if math.isclose(low, high, rel_tol=1e-6, abs_tol=1e-12):
            low, high = (min(low, 0), max(high, 0)) if abs(low) > 1e-12 else (-0.1, 0.1)
        margin = max((high - low) * 0.12, max(high, -low) * 0.03)  # a near miss should look near
        self._low, self._high, self._style = low - margin, high + margin, style

    def place(self, value: float | None) -> float | None:
        if value is None or not abs(value) < _LARGEST:
            return None
        return round(100 * (value - self._low) / (self._high - self._low), 1)

    def marked(self, panel: FigurePanel, bars: Sequence[Bar]) -> FigurePanel:
        marks: dict[float, AxisMark] = {}
        for bar in bars:
            if (at := self.place(bar.level)) is not None and at not in marks:
                crowded = any(abs(at - other) < 14 for other in marks)
                side = "above" if bar.is_floor else "below" if bar.is_ceiling else ""
                marks[at] = AxisMark(
                    at, "" if crowded else spell(bar.constant), side if len(set(bars)) == 1 else ""
                )
        ticks = [tick for tick in self._ticks() if all(abs(tick.at - at) > 15 for at in marks)]
        return replace(panel, bars=list(marks.values()), ticks=ticks)

    def _ticks(self) -> Iterator[AxisMark]:
        rough = (self._high - self._low) / 5
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        values = [n * step for n in range(math.ceil(self._low / step), math.floor(self._high / step) + 1)]
        for value in values:
            if (at := self.place(value)) is not None and 4 < at < 96:
                yield AxisMark(at, formatting.short_number(float(f"{value:.12g}"), self._style))


def _undecided(panel: FigurePanel) -> FigurePanel:
    """A bar that is met must not look like support for a claim that could not be tested."""
    doubted = Strong("met, but that does not decide the claim", "unsure")
    checks = [replace(one, met=doubted) if one.met == _MET[True] else one for one in panel.checks]
    return replace(panel, checks=checks)


def _comparisons(expr: Expr) -> Iterator[Apply]:
    return (node for node in walk(expr) if isinstance(node, Apply) and node.function in COMPARISONS)


def _plain_parts(expr: Expr, joins: Sequence[str] = ("and", "or")) -> Iterator[Expr]:
    if isinstance(expr, Apply) and expr.function in joins:
        for argument in expr.arguments:
            yield from _plain_parts(argument, joins)
    else:
        yield expr


def _outcomes_served(part: Expr, criteria: Sequence[Criterion]) -> str:
    """Unless a bar serves every outcome, whose it is: a miss may be no mark against the one reached."""
    outcomes = [one for one in criteria if one.kind == "outcome" and estimates_in([one.expr])]
    served = [one.name for one in outcomes if part in _plain_parts(one.expr)]
    return f"for {formatting.series(served)}, " if 0 < len(served) < len(outcomes) else ""


def _meets(bar: Bar, term: Result, figures: Figures) -> bool | None:
    value = getattr(figures, term.field)
    if value is None or (figures.zero_width and term.field in ("lower", "upper")):
        return None
    return formatting.side(value, bar.level) in _SIDES_MEETING[bar.operator]
