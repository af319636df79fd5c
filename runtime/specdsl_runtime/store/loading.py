"""Loads typed columns into DuckDB in bulk: a row at a time is a thousand times slower."""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from specdsl.limits import MIB

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

Statement = tuple[str, dict[str, Any]]  # with its parameters

_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))
_ROWS_AT_ONCE = 1_000
_LARGEST_BIGINT = 2**63 - 1


@dataclass(frozen=True)
class SqlColumn:
    name: str
    type: str  # DuckDB's. A TIMESTAMP's cells are Unix seconds, and a JSON's are any JSON values.
    cells: Iterable[Any]


def inferred(name: str, given: Iterable[Any]) -> SqlColumn:
    """A column whose type nothing declares."""
    cells = list(given)
    kinds = {type(cell) for cell in cells} - {type(None)}
    if kinds == {bool}:
        return SqlColumn(name, "BOOLEAN", cells)
    if kinds == {int} and all(abs(cell) <= _LARGEST_BIGINT for cell in cells if cell is not None):
        return SqlColumn(name, "BIGINT", cells)
    if kinds and kinds <= {int, float}:
        return SqlColumn(name, "DOUBLE", cells)
    return SqlColumn(name, "JSON" if kinds & {list, tuple, dict} else "VARCHAR", cells)


def load(connection: "DuckDBPyConnection", table: str, columns: Sequence[SqlColumn], scratch: Path) -> None:
    connection.execute(*staged(table, columns, scratch))


def staged(table: str, columns: Sequence[SqlColumn], scratch: Path) -> Statement:
    """Writes the rows to a file in `scratch`, and gives the statement that makes a table of them."""
    file = scratch / f"{table}.jsonl"
    longest = _write(file, columns)
    read_as = {f"{place:x}": _READ_AS.get(column.type, column.type) for place, column in enumerate(columns)}
    selected = ", ".join(
        f"{_converted(quoted(key), column.type)} AS {quoted(name)}"
        for key, column, name in zip(read_as, columns, _distinct_names(columns), strict=True)
    )
    return (
        f"CREATE TABLE {quoted(table)} AS SELECT {selected} "
        "FROM read_json($file, format = 'newline_delimited', columns = $types, maximum_object_size = $size)",
        {"file": _unglobbed(file), "types": read_as, "size": max(MIB, 4 * longest + 1)},
    )


_READ_AS = {"TIMESTAMP": "DOUBLE"}


def _write(file: Path, columns: Sequence[SqlColumn]) -> int:
    keys = [f"{place:x}" for place in range(len(columns))]
    rows = zip(*(_fitting(column) for column in columns), strict=True)
    typed = all(column.type != "JSON" for column in columns)
    encode, longest = _quick_line if typed else _line, 0
    with file.open("wb") as stream:
        while some := list(islice(rows, _ROWS_AT_ONCE)):
            lines = [encode(dict(zip(keys, row, strict=True))) for row in some]
            longest = max(longest, *map(len, lines))
            stream.write(b"\n".join(lines) + b"\n")
    return longest


def _line(row: dict[str, Any]) -> bytes:
    # Half of a surrogate pair, which a model can send, is no valid text to DuckDB.
    return _ENCODER.encode(row).encode(errors="replace")


def _quick_line(row: dict[str, Any]) -> bytes:
    """For scalars. A JSON column keeps the text of its numbers, which msgspec spells in another way."""
    try:
        return msgspec.json.encode(row)
    except (TypeError, ValueError):
        return _line(row)


def _fitting(column: SqlColumn) -> Iterable[Any]:
    """A cell of the wrong type is unknown, as the analysis reads it, and never fails the load."""
    if column.type in ("DOUBLE", "BIGINT"):
        return map(_number, column.cells)
    if column.type == "BOOLEAN":
        return (bool(cell) if cell in (True, False) else None for cell in column.cells)
    return column.cells


def _number(cell: Any) -> float | None:
    if type(cell) is int:
        return cell
    if isinstance(cell, float):
        return cell if math.isfinite(cell) else None
    return int(cell) if isinstance(cell, int) else None


def _converted(column: str, kind: str) -> str:
    return f"make_timestamp(CAST({column} * 1e6 AS BIGINT))" if kind == "TIMESTAMP" else column


def _distinct_names(columns: Sequence[SqlColumn]) -> list[str]:
    """SQL ignores case, so a later column whose name is taken gains an underscore."""
    names: dict[str, str] = {}
    for column in columns:
        name = column.name.replace("\0", "").encode(errors="replace").decode() or "_"
        while name.lower() in names:
            name += "_"
        names[name.lower()] = name
    return list(names.values())


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _unglobbed(file: Path) -> str:
    return "".join(f"[{character}]" if character in "*?[" else character for character in str(file))
