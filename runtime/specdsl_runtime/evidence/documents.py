"""Checks that the documents and the database follow from the journal."""

import json
import math
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from specdsl.errors import IntegrityError
from specdsl.plan.analysis import PythonValue
from specdsl.plan.model import Plan
from specdsl.report.documents import render_documents
from specdsl.report.record import RunRecord
from specdsl_runtime.evidence.findings import Findings
from specdsl_runtime.owner import renderer
from specdsl_runtime.run import Run, documented_head, lost_ending
from specdsl_runtime.store.database import build_database
from specdsl_runtime.store.outcomes import analysed
from specdsl_runtime.store.publish import MANIFEST, file_hash
from specdsl_runtime.store.query import open_file

_DRAWING = re.compile(rb"data:image/svg\+xml;base64,[A-Za-z0-9+/=]*")
_REWRITE = "`specdsl verdict` writes it again from the journal."


def check_documents(run: Run, findings: Findings, *, run_code: bool) -> None:
    folder, head = run.folder.path, documented_head(run.folder)
    if not run.state.closing and not (folder / MANIFEST).exists() and head is None:
        findings.notes.append("The run has not closed, and has no documents yet.")
        return
    with findings.check("manifest") as check:
        check.fail(manifest_faults(folder))
        check.says = f"every file in {MANIFEST} matches"
    with findings.check("documents") as check:
        if head is None:
            raise IntegrityError("analysis.json is missing or damaged.", _REWRITE)
        if head not in run.heads:
            raise lost_ending(head)
        if head != run.chain.head and run.state.closing:
            raise IntegrityError(
                "journal.jsonl has records that the documents do not show.", "Run `specdsl verdict`."
            )
        if head != run.chain.head:
            findings.notes.append("The run has gone on since its documents were written.")
            run = Run(run.folder, text_optional=True, last=run.heads[head])
        record = analysed(run, run_code=run_code)
        findings.not_recomputed = [] if run_code or not run.state.closing else _needing_code(record)
        check.fail(_document_faults(run, record, findings))
        check.says = "they follow from the journal"
    if run.state.closing and run.folder.database.exists() and findings.ok and _comparable(run, findings):
        with findings.check("database") as check:
            check.fail(_database_faults(record, run.folder.database))
            check.says = "its tables follow from the journal"


def manifest_faults(folder: Path) -> Iterator[str]:
    if not (folder / MANIFEST).is_file():
        raise IntegrityError(f"{MANIFEST} is missing.", _REWRITE)
    listed = {}
    for number, line in enumerate(
        (folder / MANIFEST).read_bytes().decode(errors="replace").split("\n")[:-1], 1
    ):
        if not (entry := re.fullmatch(r"([0-9a-f]{64})  (?!/)((?:(?!\.\./).)+)", line)):
            raise IntegrityError(f"{MANIFEST} line {number} is not a hash and a file name.")
        listed[entry[2]] = entry[1]
    for name in sorted({"RESULTS.md", "RESULTS.html", "analysis.json"} - listed.keys()):
        yield f"{MANIFEST} does not list {name}."
    for name, expected in listed.items():
        if not (folder / name).is_file():
            yield f"{name} is missing."
        elif (found := file_hash(folder / name)) != expected:
            yield f"{name} differs from {MANIFEST}: expected {expected}, found {found}."


def _needing_code(record: RunRecord) -> list[str]:
    """The `python(...)` estimates, and whatever reads one."""
    plans = (record.registered.plan, record.plan)
    names = {
        n for plan in plans for n, e in plan.analysis.estimates.items() if isinstance(e.value, PythonValue)
    }
    while more := {name for plan in plans for name in _readers(plan, names, "estimates")} - names:
        names |= more
    return sorted(names)


def _readers(plan: Plan, estimates: set[str], kind: str) -> set[str]:
    def reads(part: Any) -> bool:
        if isinstance(part, Mapping):
            return (part.get("node") == "result" and part["estimate"] in estimates) or any(
                map(reads, part.values())
            )
        return isinstance(part, list | tuple) and any(map(reads, part))

    found = {name for name, block in getattr(plan.analysis, kind).items() if reads(block.model_dump())}
    for family in plan.analysis.families.values() if kind == "estimates" else ():
        found |= set(family.members) if estimates & set(family.members) else set()
    return found


def _comparable(run: Run, findings: Findings) -> bool:
    """Whether this specdsl would word and lay out the run as the one that closed it did."""
    written_by = (run.state.closing or run.state.start)["version"]
    return not findings.not_recomputed and written_by == renderer()["version"]


def _document_faults(run: Run, record: RunRecord, findings: Findings) -> Iterator[str]:
    folder, rendered = run.folder.path, render_documents(record)
    stored = {name: (folder / name).read_bytes() for name in rendered if (folder / name).is_file()}
    if stored == rendered:
        return
    given, due = (
        _without_code(json.loads(side["analysis.json"]), record, findings) for side in (stored, rendered)
    )
    if difference := _first_difference(given, due, "analysis.json", exact=_comparable(run, findings)):
        yield f"{difference} {_REWRITE}"
    if not _comparable(run, findings):
        findings.notes.append("The figures and outcomes were recomputed, but the documents' wording was not.")
        return
    same_drawings = (run.state.closing or renderer())["matplotlib"] == renderer()["matplotlib"]
    if not same_drawings:
        findings.notes.append("The plots were drawn by another Matplotlib, and were not compared.")
    for name, expected in rendered.items():
        found = stored.get(name, b"")
        if not same_drawings:
            found, expected = (
                b"" if name.endswith(".svg") else _DRAWING.sub(b"", side) for side in (found, expected)
            )
        if found != expected and name != "analysis.json":
            yield f"{name} does not follow from the journal. {_REWRITE}"


def _without_code(summary: dict[str, Any], record: RunRecord, findings: Findings) -> dict[str, Any]:
    skipped = set(findings.not_recomputed)
    for part, plan in ((summary, record.registered.plan), (summary.get("amended", {}), record.plan)):
        for kind in ("estimates", "gates", "claims") if skipped and isinstance(part, dict) else ():
            for name in skipped if kind == "estimates" else _readers(plan, skipped, kind):
                part.get(kind, {}).pop(name, None)
    return summary


_WORDING = ("reason", "say", "warnings")


def _first_difference(found: Any, expected: Any, path: str, *, exact: bool) -> str | None:
    """Unless `exact`, wording may differ, and so may keys that a later release has added."""
    pairs: list[tuple[Any, Any, Any]]
    if isinstance(found, dict) and isinstance(expected, dict):
        named = exact or path.endswith((".estimates", ".gates", ".claims", ".criteria"))
        keys = [*found, *(expected if named else ())]
        pairs = [
            (key, found.get(key, ...), expected.get(key, ...)) for key in keys if named or key not in _WORDING
        ]
    elif isinstance(found, list) and isinstance(expected, list) and len(found) == len(expected):
        pairs = [(place, *both) for place, both in enumerate(zip(found, expected, strict=True))]
    else:
        numbers = isinstance(found, float) and isinstance(expected, float)
        if found == expected or (numbers and math.isclose(found, expected, rel_tol=1e-9, abs_tol=1e-12)):
            return None
        return f"{path} is {_brief(found)}, but the journal gives {_brief(expected)}."
    return next(
        filter(None, (_first_difference(a, b, f"{path}.{key}", exact=exact) for key, a, b in pairs)), None
    )


def _brief(value: Any) -> str:
    return "absent" if value is ... else json.dumps(value)[:80]


def _database_faults(record: RunRecord, path: Path) -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="specdsl-") as scratch:
        build_database(record, rebuilt := Path(scratch, "rebuilt.duckdb"))
        found, expected = _table_hashes(path), _table_hashes(rebuilt)
    for table in expected:
        if found.get(table) != expected[table]:
            yield f"results.duckdb: table {table} does not follow from the journal. {_REWRITE}"


def _table_hashes(path: Path) -> dict[str, Any]:
    import duckdb

    if (connection := open_file(path)) is None:
        raise IntegrityError(f"{path.name} is damaged, or open for writing in another program.", _REWRITE)
    try:
        with connection:
            hashes = {}
            for (table,) in connection.execute("SELECT table_name FROM duckdb_tables()").fetchall():
                name = '"' + table.replace('"', '""') + '"'
                # Through FLOAT, so that the last digits of another machine's arithmetic do not count.
                types = connection.execute(
                    f"SELECT column_name, column_type FROM (DESCRIBE {name})"
                ).fetchall()
                cells = ", ".join(
                    f"#{n}::FLOAT" if kind == "DOUBLE" else f"#{n}" for n, (_, kind) in enumerate(types, 1)
                )
                hashes[table] = (
                    types,
                    connection.execute(f"SELECT count(*), sum(hash({cells})) FROM {name}").fetchall(),
                )
            return hashes
    except duckdb.Error as error:
        raise IntegrityError(f"{path.name} is damaged: {error}", _REWRITE) from None
