"""The SQL tables and columns that were added after release 0.1.0. A spec's own names hide them."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from specdsl.analysis.run_record import RunRecord
from specdsl.plan.additions import RowTable, hides_table, later_columns
from specdsl.plan.model import Plan
from specdsl_runtime.store.loading import SqlColumn, inferred, quoted
from specdsl_runtime.store.schema import caveats_table

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

# By name: a function that gives a table's columns, or the query of a view.
LATER_TABLES: dict[str, Callable[[RunRecord], list[SqlColumn]] | str] = {"caveats": caveats_table}

_ROW_TABLES: tuple[RowTable, ...] = ("episodes", "calls", "steps")
_TYPES = {"bool": "BOOLEAN", "money": "DOUBLE", "duration": "DOUBLE", "text": "VARCHAR"}


def with_later_columns(record: RunRecord, name: str, columns: list[SqlColumn]) -> list[SqlColumn]:
    """They come last, so that every older column keeps its place."""
    table = next((table for table in _ROW_TABLES if table == name), None)
    if table is None:
        return columns
    taken, added = {column.name.lower() for column in columns}, []
    rows = _rows(record, table)
    for column, unit in later_columns(record.plan, table).items():
        if column.lower() not in taken:
            cells = [row.get(column) for row in rows]
            added.append(
                _count(column, cells) if unit == "number" else SqlColumn(column, _TYPES[unit], cells)
            )
    return [*columns, *added]


def _rows(record: RunRecord, table: RowTable) -> Sequence[Mapping[str, Any]]:
    if table == "calls":
        return [call.columns for call in record.calls]
    episodes = record.data.episodes
    return (
        [step for row in episodes for step in row.steps]
        if table == "steps"
        else [row.values for row in episodes]
    )


def _count(name: str, cells: Sequence[Any]) -> SqlColumn:
    return SqlColumn(name, "DOUBLE" if inferred(name, cells).type == "DOUBLE" else "BIGINT", cells)


def later_tables(record: RunRecord) -> Iterator[tuple[str, list[SqlColumn] | str]]:
    for name, definition in LATER_TABLES.items():
        if not hides_table(record.plan, name):
            yield name, definition if isinstance(definition, str) else definition(record)


def drop_columns_named_by(connection: "DuckDBPyConnection", plan: Plan, query: str) -> None:
    """Lets a source's query keep a name of its own, since SQL prefers a table's column to an alias.

    A later column that the query names is dropped if the query binds without it.
    """
    import duckdb

    words = set(re.findall(r"\w+", query.lower()))
    for table in ("episodes", "calls"):  # a step's columns are its environment's own
        for name in words & later_columns(plan, table).keys():
            connection.begin()
            try:
                connection.execute(f"ALTER TABLE {table} DROP COLUMN {quoted(name)}")
                connection.sql(query)  # binds it, and runs nothing
                connection.commit()
            except duckdb.Error:
                connection.rollback()
