"""Query results for a terminal, in which a reply stays text."""

import json
from collections.abc import Sequence
from typing import Any

from rich.cells import cell_len

from specdsl.report.text import clip, plain

_WIDEST = 120


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.10g}"
    text = "NULL" if value is None else plain(value) if isinstance(value, str) else json.dumps(value)
    return clip(text.replace("\n", "\\n").replace("\t", "\\t"), _WIDEST)


def as_table(columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    lines = [[_cell(value) for value in row] for row in (columns, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    padded = (
        [text + " " * (w - cell_len(text)) for text, w in zip(line, widths, strict=True)] for line in lines
    )
    return "".join("  ".join(line).rstrip() + "\n" for line in padded)
