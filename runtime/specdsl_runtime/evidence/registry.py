"""Every study under a folder: their index, and SQL across them. No look is taken and no study's code runs."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from specdsl.analysis.run_record import RunRecord
from specdsl.errors import InputError, IntegrityError, SpecdslError
from specdsl.plan.canonical import load_plan
from specdsl.records.provenance import PlanRevision
from specdsl.report.registry import Entry, entry_for_plan, entry_for_run, render_registry
from specdsl.scratch import scratch_folder
from specdsl_runtime.evidence import archive
from specdsl_runtime.evidence.findings import MALFORMED
from specdsl_runtime.evidence.stored_estimates import analysed_as_stated
from specdsl_runtime.evidence.verify import read_run, record_faults
from specdsl_runtime.journal.folder import RunFolder, write_atomically
from specdsl_runtime.run import documented_head
from specdsl_runtime.store.additions import later_tables, with_later_columns
from specdsl_runtime.store.database import connect, in_memory, seal
from specdsl_runtime.store.loading import SqlColumn, load, quoted
from specdsl_runtime.store.python_results import python_estimates
from specdsl_runtime.store.query import QueryResult, select
from specdsl_runtime.store.schema import tables

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_PLAN = ".plan.json"
_UNSEARCHED = ("node_modules", "__pycache__", "site-packages")
_FAULTS = (SpecdslError, OSError, *MALFORMED)


def write_registry(root: Path) -> list[Entry]:
    entries = [entry for entry, _ in _studies(root)]
    for name, data in render_registry(entries).items():
        write_atomically(root / name, data)
    return entries


def _search(root: Path) -> tuple[list[Path], list[Path]]:
    """The run folders and the plan files."""
    if not root.is_dir():
        raise InputError(f"{root} is not a folder.", "Name the folder that holds the studies.")
    runs, plans = [], []
    for place, folders, files in os.walk(root):
        stored = "blobs" in folders
        if ("journal.jsonl" in files and stored) or (
            place.endswith(".run") and (stored or "journal.jsonl" in files)
        ):
            runs.append(Path(place))
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in _UNSEARCHED)
        plans += [Path(place, name) for name in sorted(files) if name.endswith(_PLAN)]
    return sorted(runs, key=lambda path: path.suffix != ".run"), plans


def _studies(root: Path) -> Iterator[tuple[Entry, RunRecord | None]]:
    runs, plans = _search(root)
    heads: set[str] = set()
    started: set[str] = set()  # plan hashes
    for path in runs:
        place = path.relative_to(root).as_posix()
        try:
            entry, record = _run_entry(path, place)
        except _FAULTS as error:
            yield _unreadable(path.name.removesuffix(".run"), place, error), None
            continue
        started |= {event.plan_hash for event in record.events if isinstance(event, PlanRevision)}
        if record.journal_head not in heads:  # a copy, or an unpacked export, is the same run
            heads.add(record.journal_head)
            yield entry, record
    for path in plans:
        name, place = path.name.removesuffix(_PLAN), path.relative_to(root).as_posix()
        if path.with_name(f"{name}.run") in runs:
            continue
        try:
            plan = load_plan(path.read_bytes())
            entry = entry_for_plan(plan.study.name or name, plan, place)
        except _FAULTS as error:
            entry = _unreadable(name, place, error)
        if entry.plan_hash not in started:
            yield entry, None


def _run_entry(path: Path, place: str) -> tuple[Entry, RunRecord]:
    run = read_run(RunFolder(path))
    if faults := record_faults(run):
        raise IntegrityError(faults[0])
    record = analysed_as_stated(run)
    entry = entry_for_run(record, place)
    if not run.state.launched and not run.state.closing:
        entry = replace(entry, status="registered", reason="")
    if entry.decided and python_estimates(record.registered.plan):
        if documented_head(run.folder) != record.journal_head:
            raise IntegrityError("Its analysis.json is missing or stale. Run `specdsl verdict`.")
        entry = replace(entry, flags=(*entry.flags, "its Python estimates are as stated, not recomputed"))
    return entry, record


def _unreadable(name: str, place: str, error: Exception) -> Entry:
    cause = error.strerror if isinstance(error, OSError) else getattr(error, "message", "It is malformed.")
    return Entry(name, place, "unreadable", reason=str(cause))


def query_export(path: Path, sql: str) -> QueryResult:
    """Packed or not."""
    with scratch_folder() as scratch:
        try:
            run = read_run(RunFolder(path if path.is_dir() else archive.unpack(path, scratch)))
            if not run.state.closing:
                raise IntegrityError("journal.jsonl does not end in a closed run, as an export's does.")
            connection = connect(analysed_as_stated(run))
        except MALFORMED:
            raise IntegrityError(f"{path} is malformed.", f"Run `specdsl verify {path}`.") from None
    with connection:
        return select(connection, sql)


def query_studies(root: Path, sql: str, remark: Callable[[str], None]) -> QueryResult:
    """An open run is only in `studies`, since reading its episodes would be a look."""
    with in_memory() as connection, scratch_folder() as scratch:
        entries: list[Entry] = []
        parts: dict[str, dict[int, dict[str, str]]] = defaultdict(
            dict
        )  # by table and study, each column's type
        for number, (entry, record) in enumerate(_studies(root)):
            entries.append(entry)
            if record and record.ended is not None:
                for table, columns in _stored_tables(record):
                    own = [replace(c, name=f"{c.name}_") if c.name.lower() == "study" else c for c in columns]
                    load(connection, f"{table}_{number}", own, scratch)
                    described = connection.execute(f"DESCRIBE {table}_{number}").fetchall()
                    parts[table][number] = {name: kind for name, kind, *_ in described}
            elif entry.status != "registered":
                remark(f"{entry.path} is {entry.status}, so it is only in the `studies` table.")
        if not entries:
            raise InputError(f"There is no run or plan under {root}.", "Name a spec, or a folder of studies.")
        labels = _labels(entries)
        load(connection, "studies", _studies_table(entries, labels), scratch)
        for table, types in parts.items():
            _unite(connection, table, types, labels)
        seal(connection)
        return select(connection, sql)


def _stored_tables(record: RunRecord) -> Iterator[tuple[str, list[SqlColumn]]]:
    yield from ((name, with_later_columns(record, name, columns)) for name, columns in tables(record))
    yield from ((name, columns) for name, columns in later_tables(record) if not isinstance(columns, str))


def _labels(entries: Sequence[Entry]) -> list[str]:
    uses = Counter(entry.name for entry in entries)
    return [entry.name if uses[entry.name] == 1 else entry.path for entry in entries]


def _studies_table(entries: Sequence[Entry], labels: Sequence[str]) -> list[SqlColumn]:
    texts = ("path", "title", "series", "status", "reason", "plan_hash", "design_hash")
    spend = {"cost": "DOUBLE", "unsettled": "DOUBLE", "calls": "BIGINT", "tokens": "BIGINT"}
    return [
        SqlColumn("study", "VARCHAR", labels),
        *(SqlColumn(name, "VARCHAR", [getattr(entry, name) or None for entry in entries]) for name in texts),
        SqlColumn("follows", "VARCHAR", [entry.follows and entry.follows.plan_hash for entry in entries]),
        SqlColumn("started", "TIMESTAMP", [entry.started for entry in entries]),
        *(
            SqlColumn(name, kind, [getattr(e.spend, name, None) for e in entries])
            for name, kind in spend.items()
        ),
    ]


def _unite(
    connection: "DuckDBPyConnection", table: str, types: dict[int, dict[str, str]], labels: Sequence[str]
) -> None:
    """A column that is text or JSON in only some studies becomes text in all."""
    kinds: dict[str, set[str]] = defaultdict(set)
    for columns in types.values():
        for name, kind in columns.items():
            kinds[name.lower()].add(kind)

    def cell(name: str) -> str:
        column, seen = quoted(name), kinds[name.lower()]
        return (
            column
            if len(seen) == 1 or seen <= {"BOOLEAN", "BIGINT", "DOUBLE"}
            else f"{column}::VARCHAR AS {column}"
        )

    selects = [
        f"SELECT ?::VARCHAR AS study, {', '.join(map(cell, columns))} FROM {table}_{number}"
        for number, columns in types.items()
    ]
    while len(selects) > 1:  # in pairs, since DuckDB limits how deep a query may nest
        selects = [
            "(" + " UNION ALL BY NAME ".join(selects[at : at + 2]) + ")" for at in range(0, len(selects), 2)
        ]
    connection.execute(f"CREATE TABLE {table} AS {selects[0]}", [labels[number] for number in types])
    connection.execute("; ".join(f"DROP TABLE {table}_{number}" for number in types))
