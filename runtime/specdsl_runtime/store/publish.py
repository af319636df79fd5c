"""Writes the database and the documents, and the manifest that lists them."""

import hashlib
import re
import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from specdsl.analysis.run_record import RunRecord
from specdsl.report.documents import render_documents
from specdsl_runtime.journal.folder import write_atomically
from specdsl_runtime.run import Run, writing
from specdsl_runtime.store.database import build_database
from specdsl_runtime.store.outcomes import analysed

MANIFEST = "SHA256SUMS"


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def manifest(hashes: Mapping[str, str]) -> bytes:
    """In the format of `sha256sum`."""
    return "".join(f"{hashes[name]}  {name}\n" for name in sorted(hashes)).encode()


def publish(run: Run) -> RunRecord:
    run.writer.sync()
    record, folder = analysed(run, keep=True), run.folder.path
    run.writer.sync()
    if run.state.closing:  # first, since the documents leave memory taken that DuckDB cannot use
        with writing():
            _build(record, run.folder.database)
    documents = render_documents(record)
    hashes = {name: hashlib.sha256(data).hexdigest() for name, data in documents.items()}
    with writing():
        if run.state.closing:
            # Until the close, a look may add to the journal without touching the documents.
            hashes["journal.jsonl"] = file_hash(run.folder.journal)
        for stale in _plots_listed(folder / MANIFEST) - documents.keys():
            (folder / stale).unlink(missing_ok=True)
        for name, data in sorted(documents.items(), key=lambda item: item[0] == "analysis.json"):
            write_atomically(folder / name, data)
        write_atomically(folder / MANIFEST, manifest(hashes))
    return record


def _plots_listed(path: Path) -> set[str]:
    listed = path.read_text(errors="replace") if path.is_file() else ""
    return set(re.findall(r"  (plots/[^/\n]+\.svg)$", listed, re.MULTILINE))


@contextmanager
def _ctrl_c_put_off() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGINT) is None:
        yield
        return
    pressed: list[int] = []
    before = signal.signal(signal.SIGINT, lambda number, _: pressed.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
        if pressed:
            signal.raise_signal(signal.SIGINT)


def _build(record: RunRecord, path: Path) -> None:
    with _ctrl_c_put_off():  # it would abort the process if it fell inside DuckDB's own set-up
        import duckdb

    try:
        build_database(record, path)
    except (duckdb.IOException, duckdb.FatalException, duckdb.TransactionException) as error:
        raise OSError(0, str(error)) from None
