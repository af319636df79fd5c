"""The commands that put a study before others: register, export and registry."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from specdsl.cli.common import AsJson, RunDir, SpecOrRun, echo, handle_errors, print_json

CaFile = Annotated[
    Path | None,
    typer.Option("--ca", metavar="FILE", help="The timestamp authority's root, in PEM, to trust."),
]

if TYPE_CHECKING:
    from specdsl.records.provenance import EvidenceAdded


class EvidenceKind(StrEnum):
    committed = "committed"
    pushed = "pushed"
    timestamped = "timestamped"


def register(
    path: SpecOrRun,
    kind: Annotated[EvidenceKind | None, typer.Option(help="If not the study's own `registration`.")] = None,
    authority: Annotated[str | None, typer.Option(metavar="URL", help="The RFC 3161 service to ask.")] = None,
    token: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A timestamp obtained elsewhere.")
    ] = None,
    ca: CaFile = None,
    run_dir: RunDir = None,
    as_json: AsJson = False,
) -> None:
    """Record outside evidence of the plan, which locks it. After the close, anchor the journal's head."""
    from specdsl.records.codec import detail
    from specdsl_runtime.evidence import registration
    from specdsl_runtime.workspace import Workspace

    with handle_errors(as_json):
        request = registration.Request(kind.value if kind else None, authority, token, ca)
        done = registration.register(Workspace.at(path, run_dir), request)
    echo(_evidence_line(done.evidence) + ("" if done.new else " That was already recorded."), stderr=as_json)
    if done.owed:
        echo(f"The study says `registration = {done.owed}`, which `execute` still needs.", stderr=as_json)
    elif done.evidence.subject == "plan":
        echo(f"The plan is locked. Next: specdsl execute {path}", stderr=as_json)
    if as_json:
        print_json({**detail(done.evidence), "new": done.new})


def _evidence_line(evidence: "EvidenceAdded") -> str:
    subject = f"The {'plan' if evidence.subject == 'plan' else 'journal up to'} {evidence.hash}"
    if evidence.kind == "timestamped":
        return f"{subject} was timestamped by {evidence.authority} at {evidence.time}."
    where = f", on branch {evidence.branch} of {evidence.remote}" if evidence.remote else ""
    return f"{subject} is in commit {evidence.commit}, dated {evidence.time}{where}."


def export(
    path: SpecOrRun,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A .tar.gz or .zip; NAME.tar.gz beside the run if not."),
    ] = None,
    no_transcripts: Annotated[
        bool, typer.Option("--no-transcripts", help="Leave out requests and replies. It still verifies.")
    ] = False,
    redact: Annotated[
        bool,
        typer.Option("--redact", help="Keep withheld words out of every file. It then cannot be verified."),
    ] = False,
    keep_home_paths: Annotated[
        bool, typer.Option("--keep-home-paths", help="Export even if the spec or a pinned file holds one.")
    ] = False,
    run_dir: RunDir = None,
    as_json: AsJson = False,
) -> None:
    """Write a closed run as one archive that `verify` accepts on another machine."""
    from dataclasses import asdict

    from specdsl_runtime.evidence.export import export as write_archive
    from specdsl_runtime.workspace import Workspace

    with handle_errors(as_json):
        run = Workspace.at(path, run_dir).run
        done = write_archive(
            run, out, transcripts=not no_transcripts, keep_home_paths=keep_home_paths, redact=redact
        )
    echo(f"Wrote {done.archive}: {done.files:,} files, {done.size:,} bytes, {done.digest}", stderr=as_json)
    for note in done.notes:
        echo(f"note: {note}", stderr=as_json)
    if as_json:
        print_json(asdict(done))


def registry(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder to search.", show_default=False)],
    as_json: AsJson = False,
) -> None:
    """Index every study under a folder, by series, in REGISTRY.md and REGISTRY.html."""
    from dataclasses import asdict

    from specdsl.cli.tabulate import as_table
    from specdsl.report.parts import words
    from specdsl_runtime.evidence.registry import write_registry

    with handle_errors(as_json):
        entries = write_registry(folder)
    rows = [
        [
            *(entry.series, entry.name, entry.status, entry.spend_text),
            "; ".join(entry.outcomes_with_caveats) or entry.reason,
        ]
        for entry in sorted(entries, key=lambda entry: (entry.series, entry.path))
    ]
    table = (
        as_table(["series", "study", "status", "spend", "outcomes"], rows)
        if rows
        else "No study was found.\n"
    )
    echo(f"{table}\nWrote {folder / 'REGISTRY.md'} and REGISTRY.html", stderr=as_json)
    if as_json:
        studies = [
            {**asdict(one), "outcomes": dict(one.outcomes), "follows": one.follows and one.follows.plan_hash}
            | {
                "claims": [
                    {"name": c.name, "group": c.group, "sentence": words(c.sentence)} for c in one.claims
                ]
            }
            for one in entries
        ]
        print_json({"studies": studies})
