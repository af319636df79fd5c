"""A run on disk: its journal replayed into a state and, for its owner, the way to add to both."""

import json
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from importlib.metadata import version
from typing import TypedDict

from msgspec.structs import replace

from specdsl.compiler.pipeline import Compilation
from specdsl.errors import InputError, IntegrityError, SpecdslError
from specdsl.plan.canonical import load_plan
from specdsl.records.base import FORMAT_VERSION, Event, Record
from specdsl.records.calls import TextStored
from specdsl.records.chain import Chain
from specdsl.records.codec import decode_record, encode_json, encode_record, scrubbed_fields
from specdsl.records.sessions import AbortRequested, LookTaken, ProcessSuspended, RunPaused, RunStarted
from specdsl_runtime.clock import Clock
from specdsl_runtime.control.state import InvalidTransition, RunState
from specdsl_runtime.control.transitions import apply
from specdsl_runtime.journal.folder import RunFolder
from specdsl_runtime.journal.rescue import require_folder_back, return_to_folder, take_rescued
from specdsl_runtime.journal.scrub import Scrubber
from specdsl_runtime.journal.writer import JournalWriter, WriteFailed, is_locked
from specdsl_runtime.secrets import declared_secrets, secret_values

_MOST_NAMED = 4


class ReplayBug(RuntimeError):
    """specdsl failed on a record that it had no reason to refuse. It says nothing against the journal."""


class Run:
    def __init__(
        self,
        folder: RunFolder,
        writer: JournalWriter | None = None,
        *,
        text_optional: bool = False,
        last: int | None = None,
    ) -> None:
        """Replays the journal, or its records up to number `last`."""
        self.folder = folder
        self.chain = Chain()
        self.heads: dict[str, int] = {}  # the hash of each event, and its number
        self._writer = writer
        self.take_suspension: Callable[[], float] = float  # real seconds that have yet to be journaled
        with folder.journal.open("rb") as file:
            for record in self.chain.read(file, text_optional=text_optional):
                self._replay(record)
                if record.n == last:
                    break
        self.clock = Clock(self.state.start.t, self.state.start.clock_speed)

    def _replay(self, record: Record) -> None:
        try:
            if record.n == 0 and isinstance(record, RunStarted):
                self.state = RunState(record, cache(lambda name: load_plan(self.folder.blob(name))))
            self._apply(record)
        except InvalidTransition as broken:
            raise IntegrityError(f"journal.jsonl record {record.n} cannot be true: {broken}.") from None
        except (SpecdslError, OSError):
            raise
        except Exception as error:
            raise ReplayBug(f"specdsl failed to replay record {record.n} ({record.type}).") from error

    def _apply(self, record: Record) -> None:
        apply(self.state, record)
        if isinstance(record, Event):
            self.heads[self.chain.head] = record.n

    @classmethod
    def read(cls, folder: RunFolder, *, text_optional: bool = False) -> "Run":
        """As it stands now, without disturbing its owner."""
        require_started(folder)
        owned = is_locked(folder.journal)
        run = cls(folder, text_optional=text_optional)
        if run.state.live and not owned and not is_locked(folder.journal):
            apply(run.state, replace(_crash(run.state), n=len(run.chain.offsets), t=run.state.time))
        return run

    @classmethod
    @contextmanager
    def own(cls, folder: RunFolder, first: Compilation | None = None, spec_file: str = "") -> Iterator["Run"]:
        """Take the lock, start the journal from `first` if there is none, and repair what a crash left."""
        require_folder_back(folder)
        if first is None:
            require_started(folder)
        folder.path.mkdir(parents=True, exist_ok=True)
        writer = JournalWriter(folder.journal)
        run = None
        try:
            take_rescued(writer, folder)
            if first is not None and not folder.started:
                _begin(folder, writer, first, spec_file)
            del first  # this frame lasts as long as the run, which reads its own copy of the plan
            run = cls(folder, writer)
            run.check_against_documents()
            writer.repair_tail(run.chain)
            if run.state.live:
                run.record(_crash(run.state))
            run.take_requests()
            yield run
        finally:
            writer = run.writer if run else writer
            writer.sync()
            writer.close()
        if writer.failure:
            raise writer.failure

    def check_against_documents(self) -> None:
        """A chain cannot show that its end was dropped, but documents made from that end can."""
        head = documented_head(self.folder)
        if head and head not in self.heads:
            if not self.chain.torn:
                raise lost_ending(head)
            (self.folder.path / "analysis.json").unlink()  # it was made from the record that is now torn

    @property
    def writer(self) -> JournalWriter:
        assert self._writer is not None, "only the owner writes"
        return self._writer

    def return_to_folder(self) -> None:
        """If the folder was swapped for a copy, brings that up to date and goes on there."""
        if not self.writer.failure and not self.writer.in_place():
            with writing():
                self._writer = return_to_folder(self.writer, self.folder)

    @cached_property
    def secret_names(self) -> set[str]:
        return declared_secrets(self.state.plan) | declared_secrets(self.state.registered)

    @cached_property
    def scrubber(self) -> Scrubber:
        return Scrubber(secret_values(self.secret_names), self.state.start.salt[:6])

    def record(self, record: Record) -> int:
        """Append one record, and give its number."""
        if (writer := self.writer).failure:
            raise writer.failure
        now = self.clock.now()
        if (seconds := self.take_suspension()) and self.state.live:
            self.record(ProcessSuspended(round(seconds * self.clock.speed, 3)))
        text = encode_record(record, self.chain.links(max(now, self.state.time)))
        if self.scrubber.suspects(text):
            fields = json.loads(text)
            for name in scrubbed_fields(type(record)) & fields.keys():
                fields[name] = self.scrubber.scrub(fields[name])
            text = encode_json(fields)
        line = text.encode("ascii")
        # Read back and applied first: the state sees exactly what a replay will, and a record that a replay
        # would refuse never reaches the file.
        written = decode_record(line)
        self.chain.extend(written, line)
        self._apply(written)
        writer.write(line)
        return written.n

    def fetch(self, number: int) -> TextStored | None:
        """A text record by its number; None if this copy of the journal has none there."""
        if self.chain.offsets[number] < 0:
            return None
        if self._writer and self._writer.is_open:  # whatever has become of the folder
            offsets = self.chain.offsets
            end = offsets[number + 1] if number + 1 < len(offsets) else self.chain.size
            record = decode_record(self._writer.read(offsets[number], end - offsets[number]))
            return record if isinstance(record, TextStored) else None
        with self.folder.journal.open("rb") as file:
            file.seek(self.chain.offsets[number])
            record = decode_record(file.readline())
        return record if isinstance(record, TextStored) else None

    def take_requests(self) -> None:
        for request in self.folder.collect():
            if self.state.closing:
                continue
            if request.get("type") == "look":
                self.record(LookTaken(str(request.get("query"))))
            elif request.get("type") == "abort" and not self.state.abort_reason:
                self.record(AbortRequested(str(request.get("reason")), str(request.get("by"))))


def named(episodes: Sequence[str]) -> str:
    more = len(episodes) - _MOST_NAMED
    return ", ".join(episodes[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def _crash(state: RunState) -> RunPaused:
    running = f" It was running {named(list(state.running))}." if state.running else ""
    return RunPaused("crash", f"Its process ended without closing the run.{running}")


def lost_ending(head: str) -> IntegrityError:
    return IntegrityError(
        f"analysis.json was made from a journal ending in {head}, and journal.jsonl has no such record: "
        "its last records were dropped or edited, or analysis.json was.",
        "Restore the journal from a copy: going on without its end would forget what was spent. "
        "If only analysis.json is damaged, delete it and run `specdsl verdict`.",
    )


def require_started(folder: RunFolder) -> None:
    if not folder.started:
        raise InputError(
            f"There is no run at {folder.path}.",
            "Start one with `specdsl execute`, or name its folder with --run-dir.",
        )


def documented_head(folder: RunFolder) -> str | None:
    try:
        return str(json.loads((folder.path / "analysis.json").read_bytes())["journal_head"])
    except (OSError, ValueError, LookupError, TypeError):
        return None


@contextmanager
def writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WriteFailed(error) from None


class StoredPlan(TypedDict):
    plan_hash: str
    design_hash: str
    plan: str
    spec: str


def store_plan(folder: RunFolder, compilation: Compilation) -> StoredPlan:
    """Keep a plan with its spec and pinned files, and give the fields that name them in a record."""
    file = compilation.hashed
    with writing():
        for data in compilation.files.values():
            folder.store(data)
        return {
            "plan_hash": file.plan_hash,
            "design_hash": file.design_hash,
            "plan": folder.store(file.dump()),
            "spec": folder.store(compilation.text.encode()),
        }


def _begin(folder: RunFolder, writer: JournalWriter, compilation: Compilation, spec_file: str) -> None:
    assert compilation.plan is not None
    clock, stored = Clock.starting_now(), store_plan(folder, compilation)
    record = RunStarted(
        format_version=FORMAT_VERSION,
        study=compilation.plan.study.name or spec_file.rsplit(".", 1)[0],
        spec_file=spec_file,
        version=version("specdsl"),
        salt=secrets.token_hex(16),
        clock_speed=clock.speed,
        **stored,
    )
    links = Chain(record.plan_hash, record.plan_hash).links(clock.origin)
    writer.repair_tail(Chain(torn=True))
    writer.write(encode_record(record, links).encode("ascii"))
    with writing():
        folder.sync()
