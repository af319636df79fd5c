"""Rows that take a fraction of a dict's memory. A run holds one for each episode, and two for each call."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, Generic, TypeVar

from specdsl.analysis.data import Row
from specdsl.plan.base import Cell

_T = TypeVar("_T")
_V = TypeVar("_V")


@lru_cache(maxsize=1024)
def _places(names: tuple[str, ...]) -> dict[str, int]:
    return {name: place for place, name in enumerate(names)}


class PackedRow(Mapping[str, Cell]):
    """Its cells, and an index that it shares with all rows that have the same columns."""

    __slots__ = ("_cells", "_places")

    def __init__(self, row: Row) -> None:
        self._places, self._cells = _places(tuple(row)), tuple(row.values())

    def __getitem__(self, name: str) -> Cell:
        return self._cells[self._places[name]]

    def __contains__(self, name: object) -> bool:
        return name in self._places

    def get(self, name: str, default: Any = None) -> Any:
        place = self._places.get(name)
        return default if place is None else self._cells[place]

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._cells)


def packed_measures(row: Row) -> PackedRow:
    """Rows of yes and no come in few forms, so each is kept once."""
    if all(type(cell) is bool for cell in row.values()):
        return _shared(tuple(row.items()))
    return PackedRow(row)


@lru_cache(maxsize=1024)
def _shared(items: tuple[tuple[str, Cell], ...]) -> PackedRow:
    return PackedRow(dict(items))


class RowView(Mapping[str, Cell], Generic[_T]):
    """Works each cell out from its subject when it is read."""

    __slots__ = ("_columns", "_subject")

    def __init__(self, subject: _T, columns: Mapping[str, Callable[[_T], Cell]]) -> None:
        self._subject, self._columns = subject, columns

    def __getitem__(self, name: str) -> Cell:
        return self._columns[name](self._subject)

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def get(self, name: str, default: Any = None) -> Any:
        cell = self._columns.get(name)
        return default if cell is None else cell(self._subject)

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)


class ListView(Sequence[_V], Generic[_T, _V]):
    """Works each item out from its subject when it is read."""

    __slots__ = ("_item", "_subjects")

    def __init__(self, subjects: Sequence[_T], item: Callable[[_T], _V]) -> None:
        self._subjects, self._item = subjects, item

    def __getitem__(self, place: Any) -> Any:
        found = self._subjects[place]
        return ListView(found, self._item) if isinstance(place, slice) else self._item(found)

    def __iter__(self) -> Iterator[_V]:
        return map(self._item, self._subjects)

    def __len__(self) -> int:
        return len(self._subjects)
