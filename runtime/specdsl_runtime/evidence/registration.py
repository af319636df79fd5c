"""Obtains outside evidence of a plan, or of a closed journal's head, and records it."""

import json
import re
import shlex
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import rfc8785

from specdsl.errors import InputError, IntegrityError
from specdsl.plan.canonical import digest
from specdsl.plan.model import Plan
from specdsl.records.provenance import EvidenceAdded, EvidenceSubject, Proof
from specdsl_runtime.commands.preflight import refuse_embedded_secrets
from specdsl_runtime.control.state import RunState
from specdsl_runtime.evidence.repository import Repository
from specdsl_runtime.run import Run, documented_head, writing
from specdsl_runtime.secrets import without_credentials
from specdsl_runtime.store.publish import publish
from specdsl_runtime.workspace import Workspace

CLOCK_SLACK = 3600  # seconds by which an authority's clock may be ahead of the journal's
_CREDENTIAL = re.compile(r"://[^/]*@|[?&][^=]*(key|token|secret|password)=", re.IGNORECASE)


@dataclass(frozen=True)
class Request:
    kind: str | None = None  # None: whatever the other options, or else the study, name
    authority: str | None = None
    token: Path | None = None
    ca: Path | None = None


@dataclass(frozen=True)
class Evidence:
    record: EvidenceAdded
    token: bytes | None = None


@dataclass(frozen=True)
class Registered:
    evidence: EvidenceAdded
    new: bool
    owed: str | None  # the kind that `execute` still needs


@dataclass(frozen=True)
class _Subject:
    name: EvidenceSubject
    message: bytes  # what its hash is the hash of
    # Any one of these lists will do in a commit. Its first file gives the hash.
    file_sets: Sequence[Sequence[Path]]
    again: str  # the command to run afterwards

    @property
    def hash(self) -> str:
        return digest(self.message)


def meets(event: EvidenceAdded, kind: str) -> bool:
    return event.kind == kind or (kind, event.kind) == ("committed", "pushed")


def plan_evidence(state: RunState, hashed: str) -> list[EvidenceAdded]:
    events = state.events_of(EvidenceAdded)
    return [event for event in events if (event.subject, event.hash) == ("plan", hashed)]


def _owed(state: RunState) -> str | None:
    kind, held = state.registered.study.registration, plan_evidence(state, state.registration.plan_hash)
    return None if kind == "local" or any(meets(event, kind) for event in held) else kind


def obtain_owed(workspace: Workspace, run: Run | None, plan: Plan) -> Evidence | None:
    """What the registered plan still needs before its first call. It writes nothing."""
    kind = _owed(run.state) if run else plan.study.registration
    if kind is None or kind == "local":
        return None
    if run and run.state.registered is not run.state.plan:
        raise IntegrityError(f"The run has begun, and nothing shows that its registered plan was {kind}.")
    return _obtain(_plan_subject(workspace, plan, "execute"), plan, Request(kind))


def record(run: Run, evidence: Evidence | None) -> None:
    if evidence:
        with writing():
            if evidence.token:
                run.folder.store(evidence.token)
                run.folder.sync()
        run.record(evidence.record)


def register(workspace: Workspace, request: Request) -> Registered:
    with ExitStack() as held:
        run = held.enter_context(Run.own(workspace.run)) if workspace.run.started else None
        if run and run.state.closing:
            return _anchor(workspace, run, request)
        written = workspace.written_plan()
        plan, compilation = workspace.compile_locked(run.state) if run else workspace.compile(written)
        workspace.require_current(written, plan)
        refuse_embedded_secrets(plan, compilation)
        if written is None:
            workspace.write_plan(compilation)
        if run and (known := _already(plan_evidence(run.state, compilation.hashed.plan_hash), plan, request)):
            return Registered(known, False, _owed(run.state))
        evidence = _obtain(_plan_subject(workspace, plan, "register"), plan, request)
        run = run or held.enter_context(Run.own(workspace.run, compilation, workspace.spec_path.name))
        workspace.require_started_on(run.state, compilation)
        record(run, evidence)
        if documented_head(run.folder):
            publish(run)
        return Registered(run.state.events_of(EvidenceAdded)[-1], True, _owed(run.state))


def _anchor(workspace: Workspace, run: Run, request: Request) -> Registered:
    events, plan = run.state.events, run.state.plan
    # Recording an anchor moves the head, which is no reason to anchor it again.
    last = max(event.n for event in events if not isinstance(event, EvidenceAdded))
    known = _already([event for event in run.state.events_of(EvidenceAdded) if event.n > last], plan, request)
    if not known:
        record(run, _obtain(_journal_subject(workspace, run), plan, request))
    publish(run)
    return Registered(known or run.state.events_of(EvidenceAdded)[-1], not known, None)


def _already(events: Sequence[EvidenceAdded], plan: Plan, request: Request) -> EvidenceAdded | None:
    """Naming a token or another authority always adds evidence."""
    authority, kind = without_credentials(request.authority or ""), _kind(plan, request) or "pushed"
    for event in () if request.token else events:
        if meets(event, kind) and authority in ("", event.authority):
            return event
    return None


def _kind(plan: Plan, request: Request) -> str | None:
    """None asks for the best that git can show."""
    if request.authority or request.token or request.ca:
        if request.kind not in (None, "timestamped"):
            raise InputError(f"--authority, --token and --ca are for timestamps, not --kind {request.kind}.")
        return "timestamped"
    named = None if plan.study.registration == "local" else plan.study.registration
    return request.kind or named or ("timestamped" if plan.study.authority else None)


def _again(workspace: Workspace, command: str) -> str:
    usual = workspace.spec is None or workspace.run.path == workspace.spec.with_suffix(".run")
    moved = () if usual else ("--run-dir", str(workspace.run.path))
    return shlex.join(["specdsl", command, str(workspace.spec or workspace.run.path), *moved])


def _plan_subject(workspace: Workspace, plan: Plan, command: str) -> _Subject:
    files = [workspace.plan_file, workspace.spec_path, *(workspace.folder / path for path in plan.files)]
    return _Subject("plan", rfc8785.dumps(plan.model_dump(mode="json")), [files], _again(workspace, command))


def _journal_subject(workspace: Workspace, run: Run) -> _Subject:
    if documented_head(run.folder) != run.chain.head:
        publish(run)
    with run.folder.journal.open("rb") as journal:
        journal.seek(run.chain.offsets[-1])
        line = journal.readline().removesuffix(b"\n")
    file_sets = [[run.folder.path / "analysis.json"], [run.folder.journal]]
    return _Subject("journal", line, file_sets, _again(workspace, "register"))


def committed_hash(data: bytes, subject: str) -> str | None:
    """The hash that a committed plan file, analysis.json or journal gives."""
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        return str(json.loads(data)["plan_hash" if subject == "plan" else "journal_head"])
    return digest(data.removesuffix(b"\n").rpartition(b"\n")[2]) if data else None


def _obtain(subject: _Subject, plan: Plan, request: Request) -> Evidence:
    if _CREDENTIAL.search(plan.study.authority):
        raise InputError(
            "The study's `authority` holds a credential, and the spec is copied into the run.",
            "Take it out, and give it to `specdsl register --authority URL`, which does not record it.",
        )
    kind = _kind(plan, request)
    if kind == "timestamped":
        return _timestamp(
            subject, request.authority or ("" if request.token else plan.study.authority), request
        )
    repository = Repository(subject.file_sets[0][0].absolute().parent)
    if kind is None and not repository.exists:
        raise InputError(
            "The study names no `registration`, and is not in a git repository.",
            f"Commit it, or name an RFC 3161 service: {subject.again} --authority URL",
        )
    return _from_git(subject, repository, kind)


def _timestamp(subject: _Subject, url: str, request: Request) -> Evidence:
    from specdsl_runtime.evidence import authority, timestamps

    roots = timestamps.read_roots(request.ca) if request.ca else None
    if request.token:
        with request.token.open("rb") as file:
            token = timestamps.read_token(file.read(authority.TOKEN_BYTES))
    elif url:
        token = authority.ask(url, subject.message)
    else:
        register = subject.again.replace("specdsl execute", "specdsl register", 1)
        raise IntegrityError(
            f"The {subject.name} has no timestamp, and the study names no `authority`. Nothing was spent.",
            f"Name an RFC 3161 service:\n  {register} --authority URL\n"
            f"or bring a token for {subject.hash}:\n  {register} --token FILE",
        )
    if token.hash != subject.hash:
        raise IntegrityError(f"The timestamp is of {token.hash}, but this {subject.name} is {subject.hash}.")
    if token.time.timestamp() > time.time() + CLOCK_SLACK:
        raise IntegrityError(f"The timestamp is dated {iso(token.time)}, ahead of this machine's clock.")
    if roots:
        token.require_trust(roots)
    signer, blob = without_credentials(url) or token.signer_name, digest(token.data)
    stamped = EvidenceAdded("timestamped", subject.name, subject.hash, iso(token.time), signer, blob)
    return Evidence(stamped, token.data)


def iso(when: datetime) -> str:
    return when.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _from_git(subject: _Subject, repository: Repository, kind: str | None) -> Evidence:
    """The best evidence that git gives: a remote's commit that holds these files, or else HEAD."""
    choices = [list(dict.fromkeys(map(repository.name, paths))) for paths in subject.file_sets]
    names = next((names for names in choices if not repository.differing(repository.head, names)), None)
    if names is None:
        raise _uncommitted(subject, repository, choices[0], push=kind == "pushed")

    def found(kind: Proof, commit: str, remote: str | None = None, branch: str | None = None) -> Evidence:
        when = repository.time(commit)
        about = kind, subject.name, subject.hash, iso(when) if when else None
        return Evidence(EvidenceAdded(*about, commit=commit, path=names[0], remote=remote, branch=branch))

    silent = []
    for remote in repository.remotes if kind != "committed" else ():
        try:
            for branch, commit in repository.shared_with(remote):
                if commit == repository.head or not repository.differing(commit, names):
                    return found("pushed", commit, remote=repository.shown(remote), branch=branch)
        except IntegrityError as error:
            silent.append(f"\n{error.message}")
    if kind != "pushed":
        return found("committed", repository.head)
    message = f"The {subject.name} is committed in {repository.head[:12]}, but not pushed to any remote."
    raise IntegrityError(message + "".join(silent), _steps(subject, _push(repository)))


def _uncommitted(
    subject: _Subject, repository: Repository, names: list[str], *, push: bool
) -> IntegrityError:
    names = repository.differing(repository.head, names)
    force = ("--force",) if repository.ignores(names) else ()
    note = f"Register the {subject.name} {subject.hash[:19]}"
    commands = [] if repository.exists else [repository.command("init")]
    commands += [repository.command("add", *force, "--", *names), repository.command("commit", "-m", note)]
    goal = "committed and pushed" if push else "committed"
    return IntegrityError(
        f"The {subject.name} must be {goal} first. Not in HEAD, or changed since: {', '.join(names)}.",
        _steps(subject, commands + (_push(repository) if push else [])),
    )


def _push(repository: Repository) -> list[str]:
    remote = (repository.remotes or ["origin"])[0]
    adding = [] if repository.remotes else [repository.command("remote", "add", remote, "URL")]
    target = "HEAD" if repository.branch or not repository.head else "HEAD:refs/heads/registration"
    return [*adding, repository.command("push", remote, target)]


def _steps(subject: _Subject, commands: list[str]) -> str:
    return "\n  ".join(["Run:", *commands, subject.again])
