"""Tables that expressions read: episodes, their calls, steps and late labels, sources, and pairs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeGuard

import numpy as np

from specdsl.analysis.data import Row
from specdsl.analysis.scoring import Scoring
from specdsl.errors import InputError
from specdsl.methods.arrays.labels import Labels, Order, label
from specdsl.methods.arrays.operators import equal
from specdsl.methods.arrays.values import Ints, ListText, Values, as_text, from_cells, repeated
from specdsl.plan.episodes import PlannedEpisode
from specdsl.plan.expressions import TASK_FIELD, Apply, Column, Constant, Expr, ExprType, walk
from specdsl.plan.task_fields import field_at
from specdsl.readers.cells import parse_cell

COUNTED = "#counted"  # a column that no spec can spell
RESAMPLED = "#"  # before `task.FIELD`: the field of the task whose results a simulation has copied
EPISODE_KEYS = frozenset({"episode", "stage", "arm", "task", "seed"})


def constant(node: Constant, size: int) -> Values:
    return repeated(node.value if node.type == "text" else float(node.value), size)


def read_cells(cells: Sequence[Any], column: Column, place: Callable[[int], str]) -> Values:
    """Cells as the column's type. One that cannot be read so is unknown."""
    native = {str} if column.type == "text" else {bool} if column.type == "bool" else {bool, int, float}
    converted = cells
    if column.type != "any" and not set(map(type, cells)) <= {*native, type(None)}:
        converted = [cell if type(cell) in native else _convert(cell, column.type) for cell in cells]

    def reason(row: int) -> str:
        if cells[row] is None:
            return f"`{column.name}` is unknown {place(row)}"
        return f"`{column.name}` is {cells[row]!r:.40} {place(row)}, which does not read as {column.type}"

    return from_cells(converted, column.type, reason)


def _convert(cell: Any, kind: ExprType) -> Any:
    if cell is None or kind == "any":
        return cell
    if kind == "text" and isinstance(cell, list):
        return ListText(cell)
    if kind == "text" and isinstance(cell, float):
        return as_text(cell)
    try:
        return parse_cell(cell, kind)
    except InputError:
        return None


def _unless_blank(cell: Any) -> Any:
    """An empty reply is a reply, but an empty cell in a file is unknown."""
    return None if cell == "" else cell


class Frame(ABC):
    """Works out each column, and each expression of columns, once and for all its rows."""

    keeps_results = False  # whether it outlives one evaluation, so that frames over it should ask it

    def __init__(self, size: int, scoring: Scoring | None = None) -> None:
        self.size = size
        self.scoring = scoring or Scoring()
        self._columns: dict[tuple[str, ExprType, str | None], Values] = {}
        self._computed: dict[int, tuple[Expr, Values]] = {}
        self._labelled: dict[object, tuple[Expr, Order, Labels]] = {}

    @abstractmethod
    def read(self, column: Column) -> Values: ...

    def column(self, column: Column) -> Values:
        key = (column.name, column.type, column.qualifier)
        if key not in self._columns:
            self._columns[key] = self.read(column)
        return self._columns[key]

    def define(self, column: Column, values: Values) -> None:
        """Sets a column that no spec can spell. Frames made from this one afterwards will read it."""
        self._columns[column.name, column.type, None] = values

    def evaluate(self, expr: Expr) -> Values:
        """For an expression of columns and constants alone."""
        if isinstance(expr, Column):
            return self.column(expr)
        if isinstance(expr, Constant):
            return constant(expr, self.size)
        if not isinstance(expr, Apply):
            raise TypeError(f"a {expr.node} is not a value of one row")
        if id(expr) not in self._computed:
            self._computed[id(expr)] = expr, self.scoring.apply(expr, self._operands(expr))
        return self._computed[id(expr)][1]

    def _operands(self, expr: Apply) -> list[Values]:
        first, *others = operands = [self.evaluate(part) for part in expr.arguments]
        if expr.function not in ("==", "!=", "in") or first.numeric:
            return operands

        def is_symbol(part: Expr) -> TypeGuard[Column]:
            # In `action == look`, only the rows can tell a symbol from a column that never arrived.
            return isinstance(part, Column) and self.lacks(part.name) and part.name in first.data

        return [first] + [
            repeated(part.name, self.size) if is_symbol(part) else found
            for part, found in zip(expr.arguments[1:], others, strict=True)
        ]

    def lacks(self, name: str) -> bool:
        """Whether its columns are not declared beforehand, and none has this name."""
        return False

    def labels(self, expr: Expr, order: Order) -> Labels:
        name = (expr.name, expr.type, expr.qualifier) if isinstance(expr, Column) else id(expr)
        key = name, id(order) if order else None
        if key not in self._labelled:
            self._labelled[key] = expr, order, label(self.evaluate(expr), expr.type, order)
        return self._labelled[key][2]


class EpisodeFrame(Frame):
    """Episodes' keys and task fields, and whatever `values` adds by row and `whole` by column."""

    def __init__(
        self,
        episodes: Sequence[PlannedEpisode],
        values: Sequence[Row] = (),
        whole: Mapping[str, Sequence[Any]] | None = None,
        scoring: Scoring | None = None,
    ) -> None:
        super().__init__(len(episodes), scoring)
        self.episodes, self.values, self.whole = episodes, values, whole or {}

    def cells(self, name: str) -> Sequence[Any]:
        if name in EPISODE_KEYS:
            return [episode.key(name) for episode in self.episodes]
        if name == "task.id":
            return self.cells("task")
        if name.startswith(TASK_FIELD):
            field = name.removeprefix(TASK_FIELD)
            cells = [field_at(episode.task.fields, field) for episode in self.episodes]
            if self.values:
                copied = RESAMPLED + name
                cells = [row.get(copied, cell) for row, cell in zip(self.values, cells, strict=True)]
            return [_unless_blank(cell) for cell in cells]
        if name in self.whole:
            return self.whole[name]
        if not self.values:
            return [episode.key(name) for episode in self.episodes]
        return [
            row[name] if name in row else episode.key(name)
            for episode, row in zip(self.episodes, self.values, strict=True)
        ]

    def holds(self, name: str) -> bool:
        declared = name.startswith(TASK_FIELD) or any(name in row for row in self.values)
        return declared or any(cell is not None for cell in self.cells(name))

    def read(self, column: Column) -> Values:
        return read_cells(self.cells(column.name), column, lambda row: f"in episode {self.episodes[row].id}")


class DetailFrame(Frame):
    """Rows that each belong to an episode, and show its columns behind their own."""

    def __init__(self, episodes: EpisodeFrame, owners: Ints, rows: Sequence[Row], what: str) -> None:
        super().__init__(len(rows), episodes.scoring)
        self.episodes, self.owners, self.rows, self.what = episodes, owners, rows, what
        self.names = {name for row in rows for name in row}

    def lacks(self, name: str) -> bool:
        return name not in self.names and not self.episodes.holds(name)

    def read(self, column: Column) -> Values:
        if column.name not in self.names:
            return self.episodes.column(column).take(self.owners)
        cells = [row.get(column.name) for row in self.rows]
        owner = self.episodes.episodes
        return read_cells(
            cells, column, lambda row: f"in {self.what} of episode {owner[self.owners[row]].id}"
        )


class SourceFrame(Frame):
    def __init__(self, name: str, rows: Sequence[Row], scoring: Scoring | None = None) -> None:
        super().__init__(len(rows), scoring)
        self.name, self.rows = name, rows

    def read(self, column: Column) -> Values:
        cells = [_unless_blank(row.get(column.name)) for row in self.rows]
        return read_cells(cells, column, lambda row: f"in row {row + 1} of source `{self.name}`")


def evaluate_constant(expr: Expr) -> float:
    return float(SourceFrame("", [{}]).evaluate(expr).data[0])


class QualifiedFrame(Frame):
    """Unpaired rows, where `gateway.x` is `x` on that arm's rows and unknown on the others."""

    def __init__(self, base: Frame, across: str) -> None:
        super().__init__(base.size, base.scoring)
        self.base, self.across = base, across

    def read(self, column: Column) -> Values:
        values = self.base.column(column.model_copy(update={"qualifier": None}))
        if column.qualifier is None:
            return values
        reason = f"`{column.qualifier}.{column.name}` has no value outside {self.across} {column.qualifier}"
        return values.unknown_where(~self.belongs_to(column.qualifier).true, reason)

    def evaluate(self, expr: Expr) -> Values:
        shared = self.base.keeps_results and not any(
            isinstance(n, Column) and n.qualifier for n in walk(expr)
        )
        return self.base.evaluate(expr) if shared else super().evaluate(expr)

    def labels(self, expr: Expr, order: Order) -> Labels:
        return (self.base.labels if _is_bare(expr) else super().labels)(expr, order)

    def lacks(self, name: str) -> bool:
        return self.base.lacks(name)

    def belongs_to(self, qualifier: str) -> Values:
        across = Column(type="text", name=self.across)
        if self.base.keeps_results:
            side = Constant(type="text", value=qualifier)
            return self.base.evaluate(Apply(type="bool", function="==", arguments=(across, side)))
        sides = self.base.column(across)
        return equal(sides, repeated(qualifier, self.size))


class PairFrame(Frame):
    """One row for each pair. A bare column is read from its first side."""

    def __init__(self, base: Frame, sides: Mapping[str, Ints]) -> None:
        self.first = next(iter(sides.values()), np.zeros(0, dtype=np.intp))
        super().__init__(len(self.first), base.scoring)
        self.base, self.sides = base, sides

    def lacks(self, name: str) -> bool:
        return self.base.lacks(name)

    def read(self, column: Column) -> Values:
        rows = self.first if column.qualifier is None else self.sides[column.qualifier]
        return self.base.column(column.model_copy(update={"qualifier": None})).take(rows)

    def labels(self, expr: Expr, order: Order) -> Labels:
        return (
            self.base.labels(expr, order).take(self.first) if _is_bare(expr) else super().labels(expr, order)
        )


def _is_bare(expr: Expr) -> bool:
    return isinstance(expr, Column) and expr.qualifier is None
