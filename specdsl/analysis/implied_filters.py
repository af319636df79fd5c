"""Filters that are written without `where`: groups of a result, and a count as a divisor."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce

from specdsl.analysis.coverage import Reader
from specdsl.analysis.engine.dataset import Dataset
from specdsl.analysis.engine.evaluator import evaluate
from specdsl.analysis.engine.scope import GroupScope, outermost, qualifier_of
from specdsl.analysis.engine.selection import all_of, reads_rows
from specdsl.analysis.estimates import Estimates, expressions_of
from specdsl.analysis.filters import counting_by_filter, filter_kind, result_columns
from specdsl.plan.base import Cell
from specdsl.plan.expressions import (
    Aggregate,
    Apply,
    Constant,
    Expr,
    Key,
    Result,
    children,
    conjuncts,
    transform,
    walk,
)
from specdsl.plan.rules import Rule

_PICKS_ONE = ("any", "max", "min")


def in_group(dataset: Dataset, reader: Reader, group: Mapping[str, Cell]) -> Reader:
    """The reader as one group of a rule reads it: each key that is a result filters its rows."""
    filters = {
        key: _equals(key.value, _constant(level, key.value))
        for key in reader.by
        if (level := group.get(key.name)) is not None and filter_kind(dataset, reader, key.value)
    }
    if not filters:
        return reader
    where = all_of([*conjuncts(reader.selection.where), *filters.values()])
    by = tuple(key for key in reader.by if key not in filters)
    return replace(reader, selection=reader.selection.model_copy(update={"where": where}), by=by)


def _constant(level: Cell, beside: Expr) -> Constant:
    if isinstance(level, bool | str):
        return Constant(type="bool" if isinstance(level, bool) else "text", value=level)
    return Constant(type="number" if beside.type == "any" else beside.type, value=str(level))


def picks_among_results(
    dataset: Dataset, readers: Mapping[str | None, Reader], bound: Collection[str]
) -> Iterator[tuple[Aggregate, Key]]:
    """Each aggregate that takes one group of a series, with a key of that series that is a result."""
    for reader in readers.values():
        nodes = (n for e in reader.exprs for n in walk(e) if isinstance(n, Aggregate))
        for node in (node for node in nodes if node.function in _PICKS_ONE):
            fixed = {*bound, *(key.name for key in (*reader.by, *node.by))}
            for part in (part for argument in node.arguments for part in outermost(argument)):
                owner = readers[part.estimate] if isinstance(part, Result) and not part.at else reader
                for key in part.by if isinstance(part, Aggregate) else owner.by:
                    if key.name not in fixed and filter_kind(dataset, owner, key.value):
                        yield node, key


def with_implied_filters(
    estimates: Estimates, readers: dict[str | None, Reader], rule: Rule, conditions: Sequence[Expr]
) -> dict[str | None, Reader]:
    """A rule's readers, with each such filter written as the `where` that it amounts to."""
    dataset, defined = estimates.dataset, estimates.analysis.estimates
    everything = [*conditions, *(e for name in readers if name for e in expressions_of(defined[name]))]
    found: dict[str | None, Reader] = {}
    for name, reader in readers.items():
        uses = [n for e in everything for n in walk(e) if isinstance(n, Result) and n.estimate == name]
        # A grouped block reads an estimate at its own keys, and gives only the others.
        groupings = [rule.by, *(defined[other].by for other in readers if other and other != name)]
        bound = {key.name for keys in groupings for key in keys}
        picked, by = _picked(dataset, reader.selection.table, reader.by, uses, everything, bound)
        rows = reader.selection.model_copy(
            update={"where": all_of([*conjuncts(reader.selection.where), *picked])}
        )
        exprs = [_written_out(dataset, reader, expr) for expr in reader.exprs]
        found[name] = replace(reader, selection=rows, by=by, exprs=exprs)
    return found


def _written_out(dataset: Dataset, reader: Reader, expr: Expr) -> Expr:
    def change(node: Expr) -> Expr | None:
        if isinstance(node, Aggregate) and node.by and reads_rows(node, reader.scope):
            uses = [n for e in reader.exprs for n in walk(e) if n == node]
            picked, by = _picked(dataset, reader.selection.table, node.by, uses, reader.exprs)
            return node.model_copy(update={"where": all_of([*conjuncts(node.where), *picked]), "by": by})
        if isinstance(node, Apply) and node.function == "/":
            top, bottom = node.arguments[0], counting_by_filter(node.arguments[1])
            if (kept := _counted(bottom)) and _is_share(top, bottom, reader.scope):
                # Unlike `count`, a sum drops the rows that its `where` does not keep.
                changes = {"function": "sum", "arguments": (kept[0],), "where": all_of(kept)}
                bottom = bottom.model_copy(update=changes)
            return node.model_copy(update={"arguments": (transform(top, change), transform(bottom, change))})
        return None

    return transform(expr, change)


def _picked(
    dataset: Dataset,
    table: str,
    by: Sequence[Key],
    uses: Sequence[Expr],
    exprs: Sequence[Expr],
    bound: Collection[str] = (),
) -> tuple[list[Expr], tuple[Key, ...]]:
    """For a series that is read only at given keys: those that filter on results, and the other keys."""
    indexes = (n for e in exprs for n in walk(e) if isinstance(n, Apply) and n.function == "index")
    picks = [node.arguments[1:] for node in indexes if node.arguments[0] in uses]
    free = by if picks and len(picks[0]) == len(by) else [key for key in by if key.name not in bound]
    if not picks or len(picks) < len(uses) or any(len(pick) != len(free) for pick in picks):
        return [], tuple(by)
    filters = {
        key: reduce(_either, dict.fromkeys(_equals(key.value, level) for level in levels))
        for key, *levels in zip(free, *picks, strict=True)
        if result_columns(dataset, table, key.value) and all(isinstance(one, Constant) for one in levels)
    }
    return list(filters.values()), tuple(key for key in by if key not in filters)


def _either(first: Expr, second: Expr) -> Expr:
    return Apply(type="bool", function="or", arguments=(first, second))


def _equals(value: Expr, level: Expr) -> Expr:
    if isinstance(level, Constant) and value.type == "bool" and level.value is True:
        return value
    return Apply(type="bool", function="==", arguments=(value, level))


def _counted(expr: Expr) -> list[Expr] | None:
    """The conditions on the rows that a `count` counts."""
    if not isinstance(expr, Aggregate) or expr.function != "count" or expr.by:
        return None
    return [part for each in (*expr.arguments, expr.where) for part in conjuncts(each)] or None


def _is_share(top: Expr, bottom: Expr, scope: GroupScope) -> bool:
    """Whether one count is a part of the other, unlike the two counts in odds or in a ratio of arms."""
    part, whole = _counted(top), all_of(_counted(bottom) or ())
    if part is None or whole is None or qualifier_of(*children(top)) != qualifier_of(*children(bottom)):
        return False
    if not all(isinstance(node, Aggregate) and reads_rows(node, scope) for node in (top, bottom)):
        return False
    outside = all_of([*part, Apply(type="bool", function="not", arguments=(whole,))])
    beyond, counted = top.model_copy(update={"arguments": (), "where": outside}), evaluate(top, scope)
    return bool((counted.values.data > 0).any() and not (evaluate(beyond, scope).values.data > 0).any())
