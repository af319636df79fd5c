"""An archive's files with no withheld word in them, and so without the record whose hashes cover those."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from specdsl.analysis.run_record import RunRecord
from specdsl.errors import InputError
from specdsl.report.documents import render_documents
from specdsl.report.run_facts import mask_for, versions
from specdsl_runtime.evidence import contents
from specdsl_runtime.run import Run

LIMITS = (
    "The journal and the plan are left out, since their hashes cover the withheld words. A reader can "
    "check that the files are whole, and recompute figures from raw/, but cannot verify that the spec gives "
    "the plan hash, that the plan came first, that the caps held, or that the tables and the verdict follow "
    "from the run."
)
_NOTICE = f"""\
One closed run of a pre-registered study, written by `specdsl export --redact`.
Withheld words are masked in every file.

RESULTS.html, RESULTS.md   the verdict
analysis.json              its figures, unrounded
raw/                       each results table, as gzipped CSV
study/                     the spec and the pinned text files in force at the end
earlier/                   the spec before each amendment, by journal record

{LIMITS}

To verify those, ask its authors for the full archive. It must give this plan hash and journal head:
"""


def redacted_files(run: Run, record: RunRecord) -> Iterator[tuple[str, bytes]]:
    plans = (record.plan, *(version.plan for version in versions(record)))
    if not any(plan.analysis.report.withhold for plan in plans):
        raise InputError(
            "The spec withholds no word, so there is nothing to redact.",
            'Add `report { withhold = ["..."] }` with `specdsl amend`, which a closed run allows.',
        )
    record = replace(record, redacted=True)
    mask = mask_for(record)
    files = {**render_documents(record), **dict(contents.raw_tables(record))}
    files |= {name: mask(text).encode() for name, text in _study_texts(run)}
    for name, data in mask.names(files).items():
        yield name.replace("*", "_"), data  # Windows cannot unpack a star, and a shell expands it
    yield contents.REDACTED, f"{_NOTICE}{record.plan_hash}\n{record.journal_head}\n".encode()


def _study_texts(run: Run) -> Iterator[tuple[str, str]]:
    """A file that is not plain text could hide a word, so it is left out."""
    for name, digest in contents.study_files(run).items():
        data = run.folder.blob(digest)
        if b"\0" not in data and not name.endswith(".plan.json"):
            with suppress(UnicodeDecodeError):
                yield name, data.decode()
