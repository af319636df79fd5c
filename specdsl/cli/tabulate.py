"""Query results for a terminal or a spreadsheet. A reply stays text in both."""

import csv
import io
import json
import re
from collections.abc import Sequence
from typing import Any

from rich.cells import cell_len

from specdsl.report.text import clip, plain

_WIDEST = 120
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def _spell(value: Any, unknown: str) -> str:
    if value is None:
        return unknown
    return plain(value) if isinstance(value, str) else json.dumps(value)


def as_table(columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    def cell(value: Any) -> str:
        text = f"{value:.10g}" if isinstance(value, float) else _spell(value, "NULL")
        return clip(text.replace("\n", "\\n").replace("\t", "\\t"), _WIDEST)

    lines = [[cell(value) for value in row] for row in (columns, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    padded = (
        [text + " " * (w - cell_len(text)) for text, w in zip(line, widths, strict=True)] for line in lines
    )
    return "".join("  ".join(line).rstrip() + "\n" for line in padded)


def as_csv(columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    def cell(value: Any) -> str:
        # A spreadsheet would run text that starts like a formula; the apostrophe is its own mark for text.
        risky = isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value)
        return ("'" if risky else "") + _spell(value, "")

    output = io.StringIO()
    csv.writer(output, lineterminator="\n").writerows(
        [cell(value) for value in row] for row in (columns, *rows)
    )
    return output.getvalue()
