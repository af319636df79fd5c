"""A run as a DuckDB database: a file to keep, or a connection in memory to query."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from specdsl.analysis.run_record import RunRecord
from specdsl.scratch import scratch_folder
from specdsl_runtime.memory import LARGE, collect_if_large
from specdsl_runtime.store.additions import later_tables, with_later_columns
from specdsl_runtime.store.loading import Statement, quoted, staged
from specdsl_runtime.store.schema import tables

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    "threads": 1,  # sums of doubles differ from run to run on more
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
}
_ROW_GROUP = 8192  # DuckDB holds a whole group of rows in memory before it compresses it


def build_database(record: RunRecord, path: Path) -> None:
    """Builds beside `path` and renames, so that a reader of the old file neither blocks nor breaks."""
    with _statements(record) as statements, scratch_folder(path.parent) as scratch, in_memory() as connection:
        building = Path(scratch, path.name)
        literal = str(building.absolute()).replace("'", "''")
        storage = f"STORAGE_VERSION 'v1.0.0', ROW_GROUP_SIZE {_ROW_GROUP}"
        connection.execute(f"ATTACH '{literal}' AS results ({storage}); USE results")
        connection.execute("SET write_buffer_row_group_count = 1")
        for statement in statements:
            connection.execute(*statement)
        connection.execute("USE memory; DETACH results")
        building.replace(path)


def connect(
    record: RunRecord, add_more: Callable[["DuckDBPyConnection"], None] = lambda _: None
) -> "DuckDBPyConnection":
    """The run's tables, sealed."""
    with _statements(record) as statements:
        connection = in_memory()
        for statement in statements:
            connection.execute(*statement)
    add_more(connection)
    seal(connection)
    return connection


def seal(connection: "DuckDBPyConnection") -> None:
    """From now on, its queries can reach no file, network or extension."""
    connection.execute("SET enable_external_access = false; SET lock_configuration = true")


def in_memory() -> "DuckDBPyConnection":
    import duckdb

    return duckdb.connect(":memory:", config=SETTINGS)


@contextmanager
def _statements(record: RunRecord) -> Iterator[list[Statement]]:
    """Every table is written out before DuckDB starts, so that the two never need their memory at once."""
    size = max(len(record.data.episodes), len(record.calls))
    collect_if_large(size)
    with scratch_folder() as scratch:
        statements = list(_staged_tables(record, scratch, large=size > LARGE))
        collect_if_large(size)
        yield statements


def _staged_tables(record: RunRecord, scratch: Path, *, large: bool) -> Iterator[Statement]:
    for name, columns in tables(record):
        yield staged(name, with_later_columns(record, name, columns), scratch)
        if large and name in ("episodes", "attempts", "calls"):
            yield "CHECKPOINT", {}  # compresses the table, so that only one is ever held whole
    for name, definition in later_tables(record):
        if isinstance(definition, str):
            yield f"CREATE VIEW {quoted(name)} AS {definition}", {}
        else:
            yield staged(name, definition, scratch)
