"""The plan holds every `let` expanded. A reader wants their names back."""

from collections.abc import Mapping

from specdsl.plan.expressions import Aggregate, Apply, Column, Expr, walk


def qualifiers(expr: Expr) -> set[str]:
    return {node.qualifier for node in walk(expr) if isinstance(node, Column) and node.qualifier}


def unqualified(expr: Expr) -> Expr:
    """`gateway.a + gateway.b` as `a + b`"""
    if isinstance(expr, Apply):
        return expr.model_copy(update={"arguments": tuple(map(unqualified, expr.arguments))})
    return expr.model_copy(update={"qualifier": None}) if isinstance(expr, Column) else expr


def folded(expr: Expr, lets: Mapping[str, Expr]) -> Expr:
    """The same expression, with each part that one of `lets` spells out replaced by its name."""
    if not lets or not isinstance(expr, Apply | Aggregate):
        return expr
    if isinstance(expr, Apply) and len(sides := qualifiers(expr)) <= 1:
        bare = unqualified(expr)
        if name := next((name for name, value in lets.items() if value == bare), None):
            return Column(type=expr.type, name=name, qualifier=min(sides, default=None))
    return expr.model_copy(update={"arguments": tuple(folded(part, lets) for part in expr.arguments)})
