"""The comparisons with a constant that a criterion makes, such as `gain.lower > 0pp`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Literal

from specdsl.plan.base import spell_decimal
from specdsl.plan.expressions import Aggregate, Apply, Constant, Expr, Result, children
from specdsl.plan.rules import Rule

CriterionKind = Literal["assume", "require", "outcome"]

MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}
NEGATED = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}


@dataclass(frozen=True)
class Bar:
    term: Expr
    operator: str
    constant: Constant

    @property
    def level(self) -> float:
        return float(self.constant.value)

    @property
    def result(self) -> Result | None:
        """The estimate's field, if the term is one or picks a group of one."""
        term = self.term
        while isinstance(term, Apply) and term.function == "index":
            term = term.arguments[0]
        return term if isinstance(term, Result) else None

    @property
    def is_floor(self) -> bool:
        return self.operator in (">", ">=")

    @property
    def is_ceiling(self) -> bool:
        return self.operator in ("<", "<=")

    @property
    def expr(self) -> Apply:
        return Apply(type="bool", function=self.operator, arguments=(self.term, self.constant))


def as_bar(expr: Expr) -> Bar | None:
    if not isinstance(expr, Apply) or expr.function not in MIRRORED:
        return None
    left, right = expr.arguments
    for term, operator, other in ((left, expr.function, right), (right, MIRRORED[expr.function], left)):
        if isinstance(other, Constant) and other.type not in ("bool", "text"):
            return Bar(term, operator, other)
    return None


def unfolded(expr: Expr) -> Expr:
    """`abs(x) < 5` as `x < 5 and x > -5`, and likewise with `or`. Anything else is returned as it is."""
    bar = as_bar(expr)
    if bar is None or not (bar.is_floor or bar.is_ceiling):
        return expr
    if not _is_abs(bar.term) or _is_abs(inner := children(bar.term)[0]):
        return expr
    opposite = bar.constant.model_copy(update={"value": spell_decimal(-Decimal(bar.constant.value))})
    sides = Bar(inner, bar.operator, bar.constant).expr, Bar(inner, MIRRORED[bar.operator], opposite).expr
    return Apply(type="bool", function="and" if bar.is_ceiling else "or", arguments=sides)


def bars_in(expr: Expr, negated: bool = False) -> Iterator[Bar]:
    """Each bar, turned so that meeting it helps the criterion to be true."""
    if bar := as_bar(expr):
        yield replace(bar, operator=NEGATED[bar.operator]) if negated else bar
        if isinstance(bar.term, Aggregate) and bar.term.function == "count" and bar.is_floor:
            for counted in bar.term.arguments:
                yield from bars_in(counted, negated)
    elif isinstance(expr, Apply | Aggregate) and expr.function in ("and", "or", "not", "all", "any"):
        for argument in expr.arguments:
            yield from bars_in(argument, negated != (expr.function == "not"))


def criteria(rule: Rule) -> Iterator[tuple[CriterionKind, str, Expr]]:
    """The kind, name and expression of each condition of a claim or gate."""
    yield from (("assume", name, expr) for name, expr in rule.assume.items())
    yield from (("require", name, expr) for name, expr in rule.require.items())
    yield from (("outcome", each.name, each.when) for each in rule.outcomes if each.when is not None)


def _is_abs(expr: Expr) -> bool:
    return isinstance(expr, Apply) and expr.function == "abs"
