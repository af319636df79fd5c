"""The rows that filters on results keep out of an estimate, or out of a rule's own aggregates."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Literal

import numpy as np

from specdsl.analysis.coverage import Reader, groups_under
from specdsl.analysis.engine.dataset import Dataset
from specdsl.analysis.engine.evaluator import at, sample
from specdsl.analysis.engine.frames import PairFrame
from specdsl.analysis.engine.scope import Entries, GroupScope, Place, Rows
from specdsl.analysis.engine.selection import all_of, reads_rows, select
from specdsl.methods.arrays.operators import as_truths
from specdsl.methods.arrays.values import Ints, Mask
from specdsl.methods.functions import data_of
from specdsl.plan.analysis import FileSource
from specdsl.plan.base import Cell
from specdsl.plan.expressions import (
    COMPARISONS,
    Aggregate,
    Apply,
    Column,
    Expr,
    Result,
    conjuncts,
    transform,
    walk,
)

FilterKind = Literal["known", "result"]
_OWN_KEYS = {"calls": ("role", "model"), "steps": ("step",)}


@dataclass(frozen=True)
class Loss:
    """What one kind of filter took from one aggregate. Each array has a count for each group of the block."""

    kind: FilterKind
    conditions: tuple[Expr, ...]
    unit: str
    groups: Entries
    dropped: Ints
    total: Ints
    by_arm: Mapping[str, tuple[Ints, Ints]]  # dropped and total; for pairs, those that this side failed

    def groups_under(self, key: Mapping[str, Cell]) -> Mask:
        return groups_under(self.groups, key)


def is_known_test(expr: Expr) -> bool:
    """Whether it only asks that values be known."""
    if not isinstance(expr, Apply):
        return False
    if expr.function in ("and", "or"):
        return all(map(is_known_test, expr.arguments))
    return expr.function == "known"


def counting_by_filter(divisor: Expr) -> Expr:
    """Each `count(known(x))` as `count(where known(x))`, since to divide by it is to drop the other rows."""

    def moved(node: Expr) -> Expr | None:
        if not isinstance(node, Aggregate) or node.function != "count":
            return None
        parts = [part for each in (*node.arguments, node.where) for part in conjuncts(each)]
        changes = {"arguments": (), "where": all_of(parts)}
        return node.model_copy(update=changes) if any(map(is_known_test, parts)) else None

    return transform(divisor, moved)


def result_columns(dataset: Dataset, table: str, expr: Expr) -> list[Column]:
    own = _OWN_KEYS.get(table, ())
    return [
        n for n in walk(expr) if isinstance(n, Column) and not dataset.is_key(n.name) and n.name not in own
    ]


def by_side(dataset: Dataset, expr: Expr) -> Iterator[Expr]:
    """The largest parts of a row's value that each read the results of one side of a pair."""
    sides = {column.qualifier for column in result_columns(dataset, "episodes", expr)}
    if len(sides) == 1:
        yield expr
    elif isinstance(expr, Apply):
        for argument in expr.arguments:
            yield from by_side(dataset, argument)


def filter_kind(dataset: Dataset, reader: Reader, condition: Expr) -> FilterKind | None:
    """None for a filter on what was fixed before the rows' own results."""
    selection, analysis = reader.selection, dataset.plan.analysis
    columns = {column.name for column in result_columns(dataset, selection.table, condition)}
    if is_known_test(condition) and (columns or any(node.node == "result" for node in walk(condition))):
        return "known"
    if isinstance(analysis.sources.get(selection.source or ""), FileSource):
        # A file does not say which of its columns are results, but those that are aggregated must be.
        aggregated = (
            a for e in reader.exprs for n in walk(e) if isinstance(n, Aggregate) for a in n.arguments
        )
        columns &= {node.name for part in aggregated for node in walk(part) if isinstance(node, Column)}
    read = (analysis.estimates[n.estimate].selection for n in walk(condition) if isinstance(n, Result))
    return "result" if columns or any({*other.stages} & {*selection.stages} for other in read) else None


def losses(dataset: Dataset, reader: Reader) -> list[Loss]:
    """Takes each aggregate's rows without its filters on results, and counts those that they then drop."""
    selection = reader.selection

    def split(where: Expr | None) -> tuple[Expr | None, list[Expr]]:
        on_results = [part for part in conjuncts(where) if filter_kind(dataset, reader, part)]
        return all_of([part for part in conjuncts(where) if part not in on_results]), on_results

    nodes = [node for expr in reader.exprs for node in walk(expr) if isinstance(node, Aggregate)]
    wide, shared = split(selection.where)
    if not (nodes or reader.reads_whole_rows):
        return []  # it reads only other estimates, which have their own losses
    if not shared and not any(split(node.where)[1] for node in nodes):
        return []
    context, unfiltered = reader.scope.context, selection.model_copy(update={"where": wide})
    scope = select(dataset, context, unfiltered, reader.by, pooled=reader.pooled)
    assert scope.rows is not None
    places: list[tuple[Place, list[Expr]]] = [(scope.rows, shared)]
    for node in dict.fromkeys(nodes):
        fixed, own = split(node.where)
        if node.function == "count":  # `count(where passed)` counts the passes, and drops nothing
            own = list(filter(is_known_test, own))
        own = [part for part in own if not _is_own_label(dataset, reader, node, part)]
        if own:
            # The filters are passed as data, so that they choose the side and the series as they did.
            items = sample([*data_of(node), *own], scope, fixed).items
            places.append((items, [*shared, *own] if reads_rows(node, scope) else own))
    kinds: tuple[FilterKind, ...] = ("known", "result")
    found = (
        _loss(dataset, reader, scope, items, kind, parts)
        for items, conditions in places
        for kind in kinds
        if (parts := tuple(part for part in conditions if filter_kind(dataset, reader, part) == kind))
    )
    return [loss for loss in found if loss.dropped.any()]


def _is_own_label(dataset: Dataset, reader: Reader, node: Aggregate, condition: Expr) -> bool:
    """Whether the filter is what makes this the recall, or the false-positive rate, of an earlier `cutoff`.

    With several arms it is a filter like any other, since an arm may change which rows have the label.
    """
    flagged, stages = node.arguments[0] if node.function == "mean" else None, reader.selection.stages
    if not isinstance(flagged, Apply) or flagged.function not in COMPARISONS:
        return False
    if len({arm for stage, arm in dataset.cells if stage in stages}) != 1:
        return False
    for score, bar in permutations(flagged.arguments):
        fitted = dataset.plan.analysis.estimates[bar.estimate] if isinstance(bar, Result) else None
        if fitted and isinstance(cutoff := fitted.value, Aggregate) and cutoff.function == "cutoff":
            labels = (cutoff.arguments[0], Apply(type="bool", function="not", arguments=cutoff.arguments[:1]))
            earlier = {*fitted.selection.stages}.isdisjoint(stages)
            return earlier and score == cutoff.arguments[1] and condition in labels
    return False


def _loss(
    dataset: Dataset,
    reader: Reader,
    scope: GroupScope,
    items: Place,
    kind: FilterKind,
    parts: tuple[Expr, ...],
) -> Loss:
    def fails(conditions: Sequence[Expr]) -> Mask:
        failed = np.zeros(len(items), dtype=bool)
        for condition in conditions:
            failed |= as_truths(at(condition, items, scope)).false
        return failed

    def count(mask: Mask) -> Ints:
        return np.bincount(items.group[mask], minlength=len(scope))

    everything, by_arm = np.ones(len(items), dtype=bool), {}
    if not isinstance(items, Rows):
        unit, dropped = "group", fails(parts)
    elif isinstance(items.frame, PairFrame):
        sides = {side: fails([*_tests_of_side(dataset, parts, side)]) for side in items.frame.sides}
        unit, dropped = "pair", fails(parts)
        by_arm = {side: (count(dropped & failed), count(everything)) for side, failed in sides.items()}
    else:
        table = reader.selection.table
        unit, dropped = "row" if table == "source" else table[:-1], fails(parts)
        arms = items.frame.column(Column(type="text", name=reader.selection.across)).take(items.index)
        for arm in dict.fromkeys(arms.data[~arms.unknown].tolist()):
            by_arm[arm] = count(dropped & (arms.data == arm)), count(arms.data == arm)
    return Loss(kind, parts, unit, scope.groups, count(dropped), count(everything), by_arm)


def _tests_of_side(dataset: Dataset, conditions: Sequence[Expr], side: str) -> Iterator[Expr]:
    """The parts of some filters that one side of a pair can fail alone."""
    for condition in conditions:
        parts: Sequence[Expr] = [condition]
        if is_known_test(condition):
            tested = (
                n.arguments[0] for n in walk(condition) if isinstance(n, Apply) and n.function == "known"
            )
            parts = [known(part) for value in tested for part in by_side(dataset, value)]
        for part in parts:
            if {column.qualifier for column in result_columns(dataset, "episodes", part)} == {side}:
                yield part


def known(expr: Expr) -> Expr:
    return Apply(type="bool", function="known", arguments=(expr,))
