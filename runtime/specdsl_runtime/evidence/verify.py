"""Checks, in a fixed order, that a run is what it says it is."""

from collections.abc import Iterator
from pathlib import Path

from specdsl.analysis.layout import PlanSetups
from specdsl.errors import InputError, IntegrityError
from specdsl.plan.canonical import design_hash, plan_hash
from specdsl.records.calls import TextStored
from specdsl.records.chain import find_records
from specdsl.report.formatting import counted
from specdsl.scratch import scratch_folder
from specdsl_runtime.evidence import archive
from specdsl_runtime.evidence.anchors import TrustedInputs, blobs_named, check_evidence
from specdsl_runtime.evidence.audit import check_decisions
from specdsl_runtime.evidence.contents import NO_TRANSCRIPTS, REDACTED, is_export
from specdsl_runtime.evidence.documents import check_documents
from specdsl_runtime.evidence.findings import VerifyReport
from specdsl_runtime.evidence.manifests import files_in, manifest_faults
from specdsl_runtime.evidence.redaction import LIMITS
from specdsl_runtime.journal.folder import RunFolder
from specdsl_runtime.memory import collect_if_large
from specdsl_runtime.meter.pricing import Tariff
from specdsl_runtime.run import Run, documented_head, lost_ending
from specdsl_runtime.store.input_hashes import check_inputs_unchanged
from specdsl_runtime.store.publish import MANIFEST
from specdsl_runtime.workspace import SpecError, Workspace


def verify(
    path: Path,
    run_dir: Path | None = None,
    *,
    expect: str | None = None,
    run_code: bool = False,
    ca: Path | None = None,
) -> VerifyReport:
    """`path` is a spec, a run's folder or an archive. Naming a spec runs the study's code."""
    if ca:
        from specdsl_runtime.evidence.timestamps import read_roots

        read_roots(ca)  # a bad file is the reader's slip, and no fault of the run
    with scratch_folder() as scratch:
        packed = archive.is_archive(path)
        if packed:
            path = archive.unpack(path, scratch)
        lost_journal = path.is_dir() and (path / MANIFEST).exists()
        lost_journal = lost_journal and ((path / "blobs").is_dir() or (path / REDACTED).exists())
        workspace = (
            Workspace(None, RunFolder(path)) if packed or lost_journal else Workspace.at(path, run_dir)
        )
        findings = VerifyReport()
        if not workspace.run.started and workspace.spec and not workspace.run.path.exists():
            return _verify_draft(workspace, expect, findings)
        if packed or is_export(workspace.run.path):
            with findings.check("manifest") as check:
                check.fail(manifest_faults(workspace.run.path, files_in(workspace.run.path)))
                if not is_export(workspace.run.path):
                    raise IntegrityError(
                        "raw/episodes.csv.gz is missing: `specdsl export` did not write this."
                    )
                check.says = f"every file is in {MANIFEST}, and matches"
        if not findings.ok:
            return findings
        _verify_run(workspace, findings, expect, ca, run_code=run_code or workspace.spec is not None)
        return findings


def _verify_run(
    workspace: Workspace, findings: VerifyReport, expect: str | None, ca: Path | None, *, run_code: bool
) -> None:
    with findings.check("journal") as check:
        run = read_run(workspace.run)
        check.fail(_journal_faults(run))
        check.says = f"{len(run.chain.offsets):,} records chain from the plan to {run.chain.head}"
    if not findings.passed("journal"):
        return
    if run.chain.without_text:
        findings.notes.append("This copy leaves out its transcripts.")
    findings.plan_hash, findings.journal_head = run.state.registration.plan_hash, run.chain.head
    _check_record(run, findings, TrustedInputs(workspace.folder if workspace.spec else None, ca))
    if expect:
        with findings.check("expected") as check:
            check.says = _match(expect, {"plan": findings.plan_hash, "journal head": run.chain.head}, run)
    if workspace.spec:
        with findings.check("spec") as check:
            _check_spec(workspace, run)
            check.says = f"{workspace.spec.name} and its files still give the plan in force"
    collect_if_large(len(run.state.episodes))
    if findings.passed("plan"):
        check_decisions(run, findings, run_code=run_code)
        check_documents(run, findings, run_code=run_code)


def read_run(folder: RunFolder) -> Run:
    if not folder.started and (folder.path / REDACTED).exists():
        hint = "Ask its authors for the full archive."
        raise IntegrityError(f"This is a redacted copy, which cannot be verified or queried. {LIMITS}", hint)
    if not folder.started:
        raise IntegrityError("journal.jsonl is missing or empty.")
    return Run.read(folder, text_optional=is_export(folder.path) and (folder.path / NO_TRANSCRIPTS).exists())


def _journal_faults(run: Run) -> Iterator[str]:
    if (run.chain.torn or run.chain.unterminated) and run.state.closing:
        yield "journal.jsonl ends in a partial line, after the run had closed."
    elif (run.folder.path / NO_TRANSCRIPTS).exists():
        with run.folder.journal.open("rb") as journal:
            if any(isinstance(record, TextStored) for record, _ in find_records(journal, TextStored)):
                yield f"journal.jsonl holds some transcripts, though {NO_TRANSCRIPTS} says that all are gone."


def _check_record(run: Run, findings: VerifyReport, outside: TrustedInputs) -> None:
    with findings.check("plan") as check:
        check.fail(_stored_faults(run))
        pinned = counted(len(run.state.plan.files), "pinned file")
        check.says = f"{run.state.registration.plan_hash}, with its spec and {pinned}"
    with findings.check("caps") as check:
        check.fail(_mispriced(run))
        check.says = "every call was reserved within its caps and settled at the plan's prices"
        findings.notes += _overruns(run)
    if findings.passed("plan"):
        check_evidence(run, findings, outside)


def record_faults(run: Run) -> list[str]:
    """What is wrong with the journal, the blobs and the evidence, which no command can write again."""
    _check_record(run, findings := VerifyReport(), TrustedInputs())
    head = documented_head(run.folder)
    lost = [lost_ending(head).message] if head and head not in run.heads else []
    return [*_journal_faults(run), *lost, *findings.problems]


def _verify_draft(workspace: Workspace, expect: str | None, findings: VerifyReport) -> VerifyReport:
    with findings.check("plan") as check:
        if (written := workspace.written_plan()) is None:
            raise InputError(f"{workspace.spec} has no plan and no run.", "Run `specdsl compile` first.")
        workspace.require_current(written, workspace.compile(written)[0])
        findings.plan_hash = plan_hash(written)
        check.says = f"{findings.plan_hash} follows from the spec and its files"
    if expect and findings.plan_hash:
        with findings.check("expected") as check:
            check.says = _match(expect, {"plan": findings.plan_hash}, None)
    findings.notes.append(f"No run has started at {workspace.run.path}.")
    return findings


def _match(expect: str, known: dict[str, str], run: Run | None) -> str:
    wanted = "sha256:" + expect.strip().lower().removeprefix("sha256:")
    for name, found in known.items():
        if found == wanted:
            return f"the {name} is {wanted}"
    if run and run.state.closing and run.heads.get(wanted, -1) >= run.state.closing.n:
        return f"{wanted} was the closed journal's head; later records follow it"
    found_all = " and ".join(f"the {name} is {found}" for name, found in known.items())
    raise IntegrityError(f"Expected {wanted}, but {found_all}.")


def _stored_faults(run: Run) -> Iterator[str]:
    state = run.state
    for event in state.revisions:
        plan = state.load_plan(event.plan)
        if (plan_hash(plan), design_hash(plan)) != (event.plan_hash, event.design_hash):
            yield f"journal.jsonl record {event.n} gives hashes that are not those of its plan."
    for name in blobs_named(run):
        try:
            run.folder.blob(name)
        except IntegrityError as error:
            yield error.message


def _check_spec(workspace: Workspace, run: Run) -> None:
    try:
        plan, _ = workspace.compile_locked(run.state)
    except SpecError as error:
        raise IntegrityError(f"The spec no longer compiles:\n{error.message}") from None
    workspace.require_current(workspace.written_plan(), plan)
    check_inputs_unchanged(run, workspace.folder)


def _mispriced(run: Run) -> Iterator[str]:
    state = run.state
    if any(deviation.kind == "design" for deviation in state.deviations):
        return  # prices may have changed under way; replay has still held each call to its caps
    setups = PlanSetups(state.plan)
    for progress in state.known.values():
        models = setups.of(progress.episode).models if progress.calls else {}
        for call in progress.calls:
            if call.usage is None:
                continue
            charge = Tariff.of(state, models[call.role]).charge(call.usage, call.details)
            due = max(charge.cost, call.reserved.cost) if charge.unrated else charge.cost
            if call.worth.cost != due:
                yield f"journal.jsonl: call {call.id} is not charged at the plan's prices."
                return


def _overruns(run: Run) -> Iterator[str]:
    for account in run.state.accounts.values():
        if measure := account.exceeded_by(account.spent):
            yield (
                f"Budget {account.name} stands above its {measure} cap: "
                "a provider reported more than a call's reservation, or an amendment lowered the cap."
            )
