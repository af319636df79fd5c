"""What the journal has said about each episode and each call."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from specdsl.analysis.data import EpisodeRow, Row
from specdsl.analysis.run_record import AttemptRecord
from specdsl.plan.episodes import PlannedEpisode, Status
from specdsl.records.billing import UsageDetails
from specdsl.records.calls import Purpose
from specdsl_environments.episode import Usage
from specdsl_runtime.control.ledger import NOTHING, Account, Amount

ENDED: frozenset[Status] = frozenset({"finished", "limit", "error"})
_EMPTY: Row = {}  # one for all episodes
_NO_LABELS: Mapping[str, str | None] = {}


@dataclass(frozen=True, slots=True)
class Reused:
    """Where a reply from an earlier run came from, and what it stands for in its episode."""

    origin: tuple[str, int]  # the run that bought it, and its call's id there
    plan: str  # the blob of that run's registered plan
    worth: Amount
    seconds: float


@dataclass(eq=False, slots=True)
class CallState:
    id: int  # the number of its `reserve` record; its request is the record before that
    progress: EpisodeState  # a ping or a judge is charged to the caps over this episode
    purpose: Purpose
    attempt: int
    role: str
    request_hash: str
    time: float
    reserved: Amount
    state: Literal["settled", "released", "unsettled", "in_flight"] = "in_flight"
    charged: Amount = NOTHING
    reply_at: int | None = None  # the number of the record that holds its reply
    usage: Usage | None = None
    details: UsageDetails | None = None
    model: str | None = None
    finish_reason: str | None = None
    duration: float | None = None
    error: str | None = None
    stop_reason: str | None = None
    blocked: bool = False
    first_token: float | None = None
    altered: tuple[str, ...] = ()
    handled_at: int | None = None  # the number of the record that holds the error that its harness was given
    reused: Reused | None = None
    steps_before: int | None = None  # how many steps its episode had reported when it got the reply
    batched: bool = False  # its wait is no part of its episode's time

    @property
    def lost_in_batch(self) -> bool:
        """It may have been bought, so its request is never sent again."""
        return self.batched and self.state == "unsettled" and self.reply_at is None

    @property
    def worth(self) -> Amount:
        """What it costs its episode. `charged` is what it costs the caps, nothing if it was reused."""
        return self.reused.worth if self.reused else self.charged


@dataclass(eq=False, slots=True)
class EpisodeState:
    episode: PlannedEpisode
    accounts: tuple[Account, ...] = ()  # the caps over it
    limits: tuple[Account, ...] = ()  # its per-episode budgets
    rank: int = 0  # its pair's place in the batch; lower is older
    status: Status = "not_run"
    done: bool = False
    held: bool = False  # until the interim analysis before its task says to continue
    attempt: int = 0
    crashes: int = 0
    times_put_back: int = 0
    times_regraded: int = 0
    ended_at: int = 0  # the number of the record that last ended it
    began: float = 0.0  # when the attempt did, on the run's clock
    seconds: float = 0.0
    idle: float = 0.0  # of this attempt's time, what does not count: waiting, starting up or suspended
    idle_since: float | None = None
    deaths: int = 0  # how often the owner's process died while it was running
    replayed_until: float = 0.0  # when the last of the replies replayed to this attempt first came
    measures: Row = field(default_factory=lambda: _EMPTY)
    steps: list[Row] | tuple[()] = ()  # a run of a million episodes cannot afford empty lists
    calls: tuple[CallState, ...] = ()  # all that were charged to it
    used: tuple[CallState, ...] = ()  # the replies that its last attempt used
    used_total: Amount = NOTHING
    handled: tuple[CallState, ...] = ()  # the calls whose errors its last attempt was given
    saved_at: int | None = None  # the number of its last `save` record
    saved_steps: int = 0
    labels: Mapping[str, str | None] = field(default_factory=lambda: _NO_LABELS)  # by judge's fingerprint
    history: tuple[AttemptRecord, ...] = ()
    off_design: bool = False  # it ran, in part at least, under an amended design
    registered_status: Status | None = None  # where an amendment makes it differ
    row: EpisodeRow | None = None  # a cache, dropped on every change

    def use(self, call: CallState) -> None:
        call.steps_before = len(self.steps)
        if call.handled_at is not None:
            self.handled, self.row = (*self.handled, call), None
            return
        used = (*self.used, call)
        self.used = self.calls if used == self.calls else used
        self.used_total = self.used_total.plus(call.worth) if self.used_total.calls else call.worth
        self.row = None

    def add_step(self, columns: Row) -> None:
        self.steps = self.steps or []
        self.steps.append(columns)
        self.row = None

    def label(self, mark: str, label: str | None) -> None:
        self.labels, self.row = {**self.labels, mark: label}, None

    def begin_attempt(self, now: float) -> None:
        self.attempt += 1
        self.began, self.replayed_until, self.labels = now, 0.0, _NO_LABELS
        self.idle, self.idle_since = 0.0, None
        self.set_status("running")
        if self.saved_at is None:
            self.measures, self.steps, self.used = _EMPTY, (), ()
            self.used_total, self.seconds, self.handled = NOTHING, 0.0, ()
        else:
            self.steps = self.steps[: self.saved_steps] if self.steps else ()

    def start_clock(self, now: float) -> None:
        if self.idle_since is not None:
            self.idle, self.idle_since = self.idle + now - self.idle_since, None

    def seconds_at(self, now: float) -> float:
        """The running time of an episode whose attempt is still open."""
        counted_until = now if self.idle_since is None else self.idle_since
        return self.seconds + max(0.0, counted_until - self.began - self.idle)

    def set_status(self, status: Status, *, done: bool = False) -> None:
        self.status, self.done, self.row = status, done, None

    @property
    def runnable(self) -> bool:
        if self.status != "not_run" or self.done or self.held:
            return False
        stops = {account.stopped_by for account in self.accounts if account.stopped_by}
        # Its recorded replies may be all that an interrupted episode needs. If not, its next call cuts it.
        return not stops or (bool(self.used) and "time" not in stops)
