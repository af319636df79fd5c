"""How each estimate prints: its style, and the bars that rounding must not cross."""

from collections.abc import Iterator
from dataclasses import dataclass

from specdsl.analysis.results import Figures
from specdsl.methods.functions import entry_of
from specdsl.plan.analysis import Estimate, PythonValue
from specdsl.plan.bars import criteria
from specdsl.plan.expressions import (
    COMPARISONS,
    Aggregate,
    Apply,
    Constant,
    Expr,
    Key,
    Result,
    children,
    walk,
)
from specdsl.plan.model import Plan
from specdsl.plan.stopping_conditions import P_FIELDS
from specdsl.report import formatting
from specdsl.report.formatting import Style

VALUE_FIELDS = ("value", "lower", "upper")


@dataclass(frozen=True)
class Scale:
    style: Style = "plain"
    bars: tuple[float, ...] = ()
    p_bars: tuple[float, ...] = ()

    def show(self, value: float | None, field: str = "value") -> str:
        if field in P_FIELDS:
            return formatting.cell(value, "p", self.p_bars)
        return formatting.cell(value) if field == "n" else formatting.cell(value, self.style, self.bars)

    def interval(self, figures: Figures) -> str:
        if figures.lower is None and figures.upper is None:
            return formatting.UNDEFINED
        return f"[{self.show(figures.lower)}, {self.show(figures.upper)}]"


def comparisons(expr: Expr) -> Iterator[tuple[Expr, Expr]]:
    """Each side of each comparison, with what it is compared to."""
    for node in walk(expr):
        if isinstance(node, Apply) and node.function in COMPARISONS:
            left, right = node.arguments
            yield left, right
            yield right, left


def constant_number(expr: Expr) -> float | None:
    if isinstance(expr, Constant) and expr.type in ("number", "money", "duration"):
        return float(expr.value)
    return None


def result_in(expr: Expr) -> Result | None:
    """The estimate that an expression is, or picks a group of."""
    while isinstance(expr, Apply | Aggregate) and entry_of(expr).relation == "picked":
        expr = expr.arguments[0]
    return expr if isinstance(expr, Result) else None


def unit_style(expr: Expr | PythonValue) -> Style:
    return "plain" if isinstance(expr, PythonValue) else style_of(expr.type)


def style_of(unit: str) -> Style:
    return "money" if unit == "money" else "duration" if unit == "duration" else "plain"


def plotted_style(key: Key) -> Style:
    """The mean of a bool is a share."""
    value = key.value
    is_mean = isinstance(value, Aggregate) and entry_of(value).relation == "mean"
    return "percent" if is_mean and children(value)[0].type == "bool" else unit_style(value)


def estimate_scales(plan: Plan) -> dict[str, Scale]:
    """Each estimate's scale, from the constants that claims and gates compare it with."""
    compared: dict[str, list[tuple[str, Constant]]] = {name: [] for name in plan.analysis.estimates}
    for rule in (*plan.analysis.claims.values(), *plan.analysis.gates.values()):
        for side, other in (pair for _, _, expr in criteria(rule) for pair in comparisons(expr)):
            result = result_in(side)
            if result and isinstance(other, Constant) and constant_number(other) is not None:
                compared[result.estimate].append((result.field, other))
    return {name: _scale(estimate, compared[name]) for name, estimate in plan.analysis.estimates.items()}


def _scale(estimate: Estimate, compared: list[tuple[str, Constant]]) -> Scale:
    """With no `format`, an estimate prints as its bar is written: against -37%, in percent."""
    bars = [bar for field, bar in compared if field in VALUE_FIELDS]
    style = unit_style(estimate.value) if estimate.format == "plain" else estimate.format
    if style == "plain":
        style = next((bar.style for bar in bars if bar.style), "plain")
    p_bars = tuple(float(bar.value) for field, bar in compared if field in P_FIELDS)
    return Scale(style, tuple(float(bar.value) for bar in bars), p_bars)
