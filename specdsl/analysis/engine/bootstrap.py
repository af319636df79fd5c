"""The cluster bootstrap: an expression's value in each resample of one group's rows.

Sums, means and counts need only a total for each cluster, which a resample weights. Anything else is
evaluated on copied rows, with each draw as one group of a scope.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache

import numpy as np

from specdsl.analysis.engine.draws import cluster_draws
from specdsl.analysis.engine.evaluator import at, copies_at, is_fixed, labels_at, sample_of
from specdsl.analysis.engine.frames import DetailFrame, PairFrame, QualifiedFrame, SourceFrame
from specdsl.analysis.engine.scope import GroupScope, Place, Rows, Series, outermost
from specdsl.analysis.engine.selection import reads_rows
from specdsl.methods.aggregates import AGGREGATES
from specdsl.methods.arrays.labels import Labels, Members, distinct, find, numbered
from specdsl.methods.arrays.sums import exact_parts, totals
from specdsl.methods.arrays.values import Floats, Ints, Values, as_numbers
from specdsl.methods.functions import OF_A_SERIES
from specdsl.plan.analysis import Interval
from specdsl.plan.expressions import Aggregate, Expr, Key, children, walk

_CHUNK = 100_000  # copied rows in memory at once
_WEIGHTS = 80_000  # and weights: few enough to stay in cache, and for BLAS to start no threads
_COUNTED_TOGETHER = 2000  # clusters; with more, counting draw by draw stays in cache
_CACHED = 2_000_000  # the most weights that are kept for the next estimate or simulation


@dataclass(frozen=True)
class Clusters:
    of: Ints  # each row's, numbered stratum after stratum
    strata: tuple[int, ...]  # how many clusters each holds

    @property
    def count(self) -> int:
        return sum(self.strata)


Resampler = Callable[[Interval, GroupScope, Clusters], Values]


def cluster_labels(keys: Sequence[Key], place: Place, scope: GroupScope) -> list[Labels] | str:
    """Each key's labels in plan order, or why an item has none."""
    columns = [_in_plan_order(key, place, scope) for key in keys]
    return next((column for column in columns if isinstance(column, str)), None) or [
        column for column in columns if isinstance(column, Labels)
    ]


def _in_plan_order(key: Key, place: Place, scope: GroupScope) -> Labels | str:
    """Numbers a key's labels as the plan lists them, so that the draws do not depend on the rows' order."""
    base = (
        place.frame.base
        if isinstance(place, Rows) and isinstance(place.frame, QualifiedFrame | PairFrame)
        else None
    )
    if key.name == "episode" and not isinstance(base, DetailFrame):
        return numbered(np.arange(len(place)), len(place))
    labels = labels_at(key, scope, place)
    if labels.why is not None and labels.unknown.any():
        return str(labels.why[labels.unknown.argmax()])
    if base is None or isinstance(base, SourceFrame) or labels.order:
        return labels
    planned = scope.planned() if is_fixed(key.value, scope) else None
    listing = labels if planned is None else labels_at(key, scope, planned)
    return numbered(find([labels], [listing]), len(listing.codes))


def find_clusters(interval: Interval, scope: GroupScope) -> Clusters | str:
    assert scope.rows is not None
    columns = cluster_labels([*interval.strata, *interval.cluster], scope.rows, scope)
    if isinstance(columns, str):
        return columns
    numbers, first = distinct(columns)
    if not interval.strata:
        return Clusters(numbers, (len(first),))
    strata, _ = distinct([column.take(first) for column in columns[: len(interval.strata)]])
    return Clusters(numbers, tuple(np.bincount(strata).tolist()))


def resampled(value: Expr, interval: Interval, scope: GroupScope, clusters: Clusters) -> Values:
    """The value in each draw. The scope holds one group."""
    assert scope.rows is not None and interval.draws is not None and interval.seed is not None
    chunk = max(1, _CHUNK // len(scope.rows))
    scope = replace(scope, within_clusters=_nesting(value, interval, scope))
    members = Members(clusters.of, clusters.count)
    aggregates = [node for node in outermost(value) if isinstance(node, Aggregate)]
    if all(_is_additive(node, scope) for node in aggregates):
        once = _copy_rows(scope, members, np.arange(clusters.count)[None])
        return _weighted(value, aggregates, once, _weights(interval.seed, clusters.strata, interval.draws))
    parts = []
    for drawn in cluster_draws(interval.seed, clusters.strata, interval.draws, chunk):
        draws = _copy_rows(scope, members, drawn)
        parts.append(as_numbers(at(value, draws.scalars(), draws)))
    data = np.concatenate([part.data for part in parts])
    reasons = (part.reason(int(part.unknown.argmax())) for part in parts)
    return Values(data).unknown_where(np.isnan(data), next(filter(None, reasons), ""))


def _nesting(value: Expr, interval: Interval, scope: GroupScope) -> Callable[[Sequence[Key]], bool]:
    """Tells whether keys single out the cluster, so that each of its copies is a group of its own."""
    rows = scope.rows
    assert rows is not None
    over_rows = (node for node in walk(value) if isinstance(node, Aggregate) and reads_rows(node, scope))
    of_rows = {key.name: key for node in over_rows for key in node.by}
    clusters = cluster_labels(interval.cluster, rows, scope)
    assert not isinstance(clusters, str)
    answers: dict[tuple[str, ...], bool] = {}

    def within(keys: Sequence[Key]) -> bool:
        names = tuple(key.name for key in keys)
        if names not in answers:
            columns = [labels_at(of_rows.get(key.name, key), scope, rows) for key in keys]
            answers[names] = len(distinct(columns)[1]) == len(distinct([*columns, *clusters])[1])
        return answers[names]

    return within


def _is_additive(node: Aggregate, scope: GroupScope) -> bool:
    """Whether each cluster's totals decide it, so that a draw can weight them and copy no rows."""
    assert scope.within_clusters is not None
    inner = [part for child in children(node) for part in walk(child) if isinstance(part, Aggregate)]
    local = all(part.by and scope.within_clusters(part.by) for part in inner)
    shaped = any(getattr(part, "function", "") in OF_A_SERIES for part in walk(node))
    return AGGREGATES[node.function].from_totals is not None and not node.by and local and not shaped


def _copy_rows(scope: GroupScope, members: Members, drawn: Ints) -> GroupScope:
    """A scope with one group for each draw, holding a copy of the rows of each cluster drawn."""
    assert scope.rows is not None
    draws, size = drawn.shape
    places, picked = members.of(drawn.ravel())
    rows = replace(scope.rows.take(picked), group=places // size, copies=numbered(places % size, size))

    def planned() -> Rows | None:
        if (episodes := scope.planned()) is None:
            return None
        every = episodes.take(np.tile(np.arange(len(episodes)), draws))
        return replace(every, group=np.repeat(np.arange(draws), len(episodes)))

    groups = scope.groups.take(np.zeros(draws, dtype=np.intp))
    return replace(scope, groups=groups, rows=rows, planned=cache(planned))


def _weighted(
    value: Expr, aggregates: Sequence[Aggregate], once: GroupScope, weights: Iterable[Floats]
) -> Values:
    """The value in each draw, from the clusters' totals. `once` holds each cluster one time."""
    assert once.rows is not None
    count = len(copies_at(once.rows).levels)
    columns = [column for node in aggregates for column in _cluster_totals(node, once, count)]
    # Each part sums exactly under whole-number weights, so no BLAS kernel or thread count can move a digit.
    parts = [exact_parts(column, count) for column in columns]
    varying = [part for column in parts for part in reversed(column) if np.ptp(part)]
    matrix = np.column_stack(varying) if varying else np.zeros((count, 0))
    products = np.concatenate([chunk @ matrix for chunk in weights])
    zero, sums = np.zeros(len(products)), iter(products.T)
    # Every draw holds `count` clusters, so a part that is the same in all of them needs no weights.
    drawn = (
        sum((next(sums) if np.ptp(part) else part[0] * count for part in reversed(column)), zero)
        for column in parts
    )

    scope = replace(once, groups=once.groups.take(np.zeros(len(zero), dtype=np.intp)))
    for node in aggregates:
        total, size, gaps = next(drawn), next(drawn), next(drawn)
        entry = AGGREGATES[node.function]
        assert entry.from_totals is not None
        result = Values(entry.from_totals(total, size))
        result = result.unknown_where(
            (size == 0) & (not entry.defined_when_empty), "a resample has no rows to aggregate"
        )
        scope.known[id(node)] = (
            node,
            Series(scope.scalars(), result.unknown_where(gaps > 0, "a value is unknown")),
        )
    return as_numbers(at(value, scope.scalars(), scope))


def _cluster_totals(node: Aggregate, once: GroupScope, count: int) -> tuple[Floats, Floats, Floats]:
    """Each cluster's sum, its number of items, and how many of those are unknown."""
    taken = sample_of(node, once)
    cluster, gaps = copies_at(taken.items).codes, taken.gaps().unknown
    terms = taken.columns[0].data if taken.columns else np.ones(len(cluster))
    sizes = np.bincount(cluster, minlength=count).astype(np.float64)
    return (
        totals(np.where(gaps, 0.0, terms), cluster, count),
        sizes,
        totals(gaps.astype(np.float64), cluster, count),
    )


def _weights(seed: int, strata: tuple[int, ...], draws: int) -> Iterable[Floats]:
    """How often each draw picks each cluster, in chunks of draws."""
    small = draws * sum(strata) <= _CACHED
    counts = (_cached_counts if small else _draw_counts)(seed, strata, draws)
    return (chunk.astype(np.float64, copy=False) for chunk in counts)


def _draw_counts(seed: int, strata: tuple[int, ...], draws: int) -> Iterator[Ints | Floats]:
    count = sum(strata)
    for drawn in cluster_draws(seed, strata, draws, max(1, _WEIGHTS // count)):
        if count > _COUNTED_TOGETHER:
            counts = np.empty(drawn.shape)
            for place, draw in enumerate(drawn):
                counts[place] = np.bincount(draw, minlength=count)
            yield counts
        else:
            drawn += np.arange(0, drawn.size, count)[:, None]
            yield np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape)


@lru_cache(maxsize=3)
def _cached_counts(seed: int, strata: tuple[int, ...], draws: int) -> list[Ints]:
    # Kept narrow: fresh pages for whole words would cost more than drawing them did.
    narrow = np.min_scalar_type(max(strata))
    return [chunk.astype(narrow) for chunk in _draw_counts(seed, strata, draws)]
