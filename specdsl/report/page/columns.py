"""A column of one of the page's lists, as its script reads it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from specdsl.plan.base import Cell
from specdsl.report import formatting
from specdsl.report.page.texts import TextTable
from specdsl.report.text import plain

# "read" is what a claim or gate reads. The task's fields are "question", "expected" or "task".
ColumnRole = Literal["key", "state", "read", "measure", "usage", "question", "expected", "task"]


@dataclass(frozen=True)
class ListColumn:
    name: str  # in links
    label: str
    role: ColumnRole
    cells: Sequence[Cell]
    unit: str = ""  # "money" or "duration" print with theirs
    shown: bool = False  # until the reader chooses

    def encoded(self, texts: TextTable, room: int) -> dict[str, Any]:
        """Its distinct `values`, and each row's place among them, or -1. A text is its index in `texts`."""
        entries = [(type(cell) is bool, cell) for cell in self.cells]
        distinct = [entry for entry in dict.fromkeys(entries) if _is_known(entry[1])]
        kind = _kind([cell for _, cell in distinct], texts)
        places: dict[Any, int] = {}
        codes = {}
        for entry in distinct:
            value = texts.place(formatting.key(entry[1]), room) if kind == "text" else short(entry[1])
            codes[entry] = places.setdefault(value, len(places))
        return {
            "name": plain(texts.mask(self.name)),
            "label": plain(texts.mask(self.label)),
            "role": self.role,
            "type": self.unit if kind == "number" and self.unit in ("money", "duration") else kind,
            "shown": self.shown,
            "values": list(places),
            "codes": [codes.get(entry, -1) for entry in entries],
        }


def short(cell: Cell) -> Cell:
    """A float without the digits that only arithmetic put there."""
    if not isinstance(cell, float):
        return cell
    if not math.isfinite(cell):
        return None
    return int(cell) if cell.is_integer() and abs(cell) < 1e15 else float(f"{cell:.12g}")


def _is_known(cell: Cell) -> bool:
    return cell is not None and not (isinstance(cell, float) and not math.isfinite(cell))


def _kind(cells: Sequence[Cell], texts: TextTable) -> str:
    if all(isinstance(cell, bool) for cell in cells):
        return "bool"
    # A browser would round a larger number, and a withheld one can be masked only as text.
    numbers = all(type(cell) in (int, float) and abs(cell) < 2**53 for cell in cells)  # type: ignore[arg-type]
    written = " ".join(map(formatting.key, cells)) if numbers else ""
    return "number" if numbers and texts.mask(written) == written else "text"
