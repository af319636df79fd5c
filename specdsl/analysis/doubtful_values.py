"""Rewrites expressions so that each result of one episode is a column whose doubtful values can be set."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from specdsl.analysis.engine.dataset import Dataset
from specdsl.analysis.engine.frames import DetailFrame, Frame, SourceFrame
from specdsl.analysis.engine.selection import all_of
from specdsl.analysis.filters import by_side, counting_by_filter, is_known_test, known, result_columns
from specdsl.methods.arrays.values import Floats, Mask, Values, as_numbers
from specdsl.methods.functions import data_of, entry_of
from specdsl.methods.models import is_model, model_of
from specdsl.methods.ranges import ANYTHING, NOT_NEGATIVE, UNIT, Operands, Range
from specdsl.plan.additions import measure_names, offered_columns
from specdsl.plan.analysis import Selection
from specdsl.plan.episodes import metered_columns
from specdsl.plan.expressions import Aggregate, Apply, Column, Constant, Expr, conjuncts, walk, with_qualifier

_FAR = 1e6  # times the spread of the known values, for an amount that has no bounds
_MANY_TIMES = 100  # the most that was seen, for an amount that was spent


@dataclass(frozen=True)
class Doubt:
    """Which values to vary. The masks are over episodes."""

    added: Mask  # they did not count, and are brought in
    results: Mask  # they count, and their results may be wrong
    retried: Mask  # as `results`, and they may have cost more than their last attempt
    unknown: bool = False  # whether to vary unknown values, and bring back the rows that `known` drops
    defaulted: bool = False  # whether to vary those that `default` fills in
    amounts: bool = False  # whether what the episodes in `results` spent is open too
    # The least and the most that each episode spent under a cost column, by the books. NaN if it never ran.
    books: Callable[[str], tuple[Floats, Floats] | None] = lambda column: None


@dataclass(frozen=True)
class Input:
    """One result of one row, as a column of its frame."""

    name: str
    expr: Expr  # with no qualifier
    frame: Frame
    selection: Selection
    metered: bool
    in_known_filter: bool
    under_default: bool

    @cached_property
    def values(self) -> Values:
        return as_numbers(self.frame.evaluate(self.expr))

    @cached_property
    def range(self) -> Range:
        return NOT_NEGATIVE if self.metered else range_of(self.expr)

    @property
    def bounded(self) -> bool:
        return bool(np.isfinite(self.range).all())

    @cached_property
    def unknown(self) -> Mask:
        if self.in_known_filter:
            return self.values.false
        return self.values.unknown & (not self.under_default)

    @cached_property
    def defaulted(self) -> Mask:
        found = self.values.unknown & self.under_default
        if not is_known_test(self.expr):  # the share of known values is itself known
            for node in walk(self.expr):
                if isinstance(node, Apply) and node.function in ("default", "known"):
                    found |= self.frame.evaluate(node.arguments[0]).unknown
        return found & ~self.unknown

    def of_rows(self, episodes: Mask) -> Mask:
        if isinstance(self.frame, SourceFrame):
            return np.zeros(self.frame.size, dtype=bool)
        return episodes[self.frame.owners] if isinstance(self.frame, DetailFrame) else episodes

    def of_episodes(self, rows: Mask, count: int) -> Mask:
        if isinstance(self.frame, SourceFrame):
            return np.zeros(count, dtype=bool)
        owners = self.frame.owners if isinstance(self.frame, DetailFrame) else np.arange(count)
        return np.bincount(owners[rows], minlength=count) > 0

    def doubted(self, doubt: Doubt) -> Mask:
        added = doubt.added & (self.selection.rows == "counted")
        if self.metered and not doubt.amounts:
            episodes = added | doubt.retried
        elif {node.name for node in walk(self.expr) if isinstance(node, Column)} == {"status"}:
            episodes = added
        else:
            episodes = added | doubt.results | doubt.retried
        return self.of_rows(episodes) | (self.unknown & doubt.unknown) | (self.defaulted & doubt.defaulted)

    def limits(self, doubt: Doubt, *, far: bool) -> tuple[Floats, Floats]:
        """The least and the most for each row. Without bounds, the known extremes, or `far` beyond them."""
        own, (floor, ceiling) = self.values.data, self.range
        seen = own[~np.isnan(own)]
        least, most = (float(seen.min()), float(seen.max())) if len(seen) else (0.0, 1.0)
        # What an episode that never ran would have cost does not depend on why it did not.
        beyond = _FAR * (most - least + 1) if far and not self.metered else 0.0
        beyond = max(beyond, _MANY_TIMES * abs(most)) if doubt.amounts else beyond
        floor = ceiling if self.in_known_filter else floor
        low, high = (
            np.full(len(own), bound if np.isfinite(bound) else other)
            for bound, other in ((floor, least - beyond), (ceiling, most + beyond))
        )
        if doubt.amounts:
            return low, high
        if self.metered and self.selection.table == "episodes" and isinstance(self.expr, Column):
            settled, charged = doubt.books(self.expr.name) or (own, own)
            settled = np.where(doubt.retried & ~np.isnan(own), own, settled)
            return np.where(np.isnan(settled), least, settled), np.where(np.isnan(charged), high, charged)
        if self.metered or (isinstance(self.expr, Column) and self.expr.type in ("money", "duration")):
            reported = ~np.isnan(own)  # what was spent was spent, however the episode ended
            return np.where(reported, own, low), np.where(reported, own, high)
        return low, high


def range_of(expr: Expr) -> Range:
    if isinstance(expr, Constant) and expr.type != "text":
        return Range(float(expr.value), float(expr.value))
    if expr.type == "bool":
        return UNIT
    if isinstance(expr, Apply) and expr.function != "python":
        parts = expr.arguments
        return entry_of(expr).range(Operands(len(parts), lambda i: range_of(parts[i]), lambda: np.inf))
    return NOT_NEGATIVE if isinstance(expr, Column) and expr.type in ("money", "duration") else ANYTHING


@dataclass
class Rewriter:
    """For one block. Blocks that share `inputs` give one result the same value."""

    dataset: Dataset
    selection: Selection
    inputs: dict[object, Input]
    own: list[Input] = field(default_factory=list)
    complete: bool = True  # whether every result that the block reads is an input

    @cached_property
    def _metered(self) -> set[str]:
        design = self.dataset.plan.design
        if self.selection.table == "calls":
            return {
                "cost",
                "duration",
                *(f"{kind}_tokens" for kind in ("input", "output", "cached", "reasoning")),
            }
        columns = {**metered_columns(design.models), **offered_columns(design, "episodes")}
        return {name for name, kind in columns.items() if kind != "text"} - measure_names(design)

    def where(self, condition: Expr | None) -> Expr | None:
        return all_of([self._filter(part) for part in conjuncts(condition)])

    def _filter(self, part: Expr) -> Expr:
        if not (is_known_test(part) and self._results(part)):
            return self.value(part)
        assert isinstance(part, Apply)
        if part.function != "known":
            return part.model_copy(update={"arguments": tuple(map(self._filter, part.arguments))})
        if not _is_row_value(part):  # a series is known once the rows behind it are
            return known(self.value(part.arguments[0]))
        sides = by_side(self.dataset, part.arguments[0])
        return all_of([self._column(known(side), in_known_filter=True) for side in sides]) or part

    def value(self, expr: Expr, *, under_default: bool = False) -> Expr:
        if not (columns := self._results(expr)):
            return expr
        if isinstance(expr, Aggregate):
            # No choice by group reaches the extremes of a correlation, or moves a row to another group.
            reachable = len(data_of(expr)) < 2 or self._compares_arms(expr)
            self.complete &= reachable and not any(self._results(key.value) for key in expr.by)
            arguments = tuple(self.value(part, under_default=under_default) for part in expr.arguments)
            return expr.model_copy(update={"arguments": arguments, "where": self.where(expr.where)})
        parts: Sequence[Expr] = expr.arguments if isinstance(expr, Apply) else ()
        if _is_row_value(expr) and len({column.qualifier for column in columns}) == 1:
            metered = all(column.name in self._metered for column in columns)
            whole = (
                np.isfinite(range_of(expr)).all() and not metered and getattr(expr, "function", "") != "not"
            )
            if whole or not parts or any(part.type in ("text", "any") for part in parts):
                if expr.type in ("text", "any"):
                    self.complete = False
                    return expr
                return self._column(expr, metered=metered and not parts, under_default=under_default)
        assert isinstance(expr, Apply)
        if expr.function == "/":
            parts = (parts[0], counting_by_filter(parts[1]))
        fills = under_default or expr.function in ("default", "known")
        return expr.model_copy(update={"arguments": tuple(self.value(p, under_default=fills) for p in parts)})

    def _compares_arms(self, node: Aggregate) -> bool:
        """Whether it is a regression on the arm and on planned terms, which moves as a gap in means does."""
        if not is_model(node) or any(map(self._results, node.arguments[1:])):
            return False
        x = model_of(node).x
        read = {part.name for part in walk(x) if isinstance(part, Column)}
        return x.type == "bool" and read == {self.selection.across}

    def _results(self, expr: Expr) -> list[Column]:
        return result_columns(self.dataset, self.selection.table, expr)

    def _column(
        self, expr: Expr, *, metered: bool = False, in_known_filter: bool = False, under_default: bool = False
    ) -> Column:
        selection, bare = self.selection, with_qualifier(expr, None)
        key = (selection.table, selection.source, selection.rows, bare, in_known_filter, under_default)
        if key not in self.inputs:
            frame, name = self.dataset.table(selection.table, selection.source), f"#varied {len(self.inputs)}"
            self.inputs[key] = Input(name, bare, frame, selection, metered, in_known_filter, under_default)
        self.own.append(self.inputs[key])
        return Column(type=expr.type, name=self.own[-1].name, qualifier=self._results(expr)[0].qualifier)


def _is_row_value(expr: Expr) -> bool:
    return all(isinstance(node, Apply | Column | Constant) for node in walk(expr))
