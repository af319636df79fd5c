"""A run as its journal tells it: all that the documents and the database are made from.

Money is in dollars, and times are Unix seconds taken from the journal.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from specdsl.analysis.data import Row, RunData
from specdsl.analysis.results import Results
from specdsl.plan.model import Plan
from specdsl.records.base import Event
from specdsl.records.calls import Purpose
from specdsl.records.provenance import AmendmentKind, ChangedValue, ReviewWarning
from specdsl.records.stages import GuardChecked

RunStatus = Literal["running", "paused", "complete", "stopped", "aborted"]
DeviationKind = AmendmentKind | Literal["secret"]


@dataclass(frozen=True)
class Spend:
    cost: float = 0.0  # settled
    unsettled: float = 0.0  # on top: lost calls, charged at their reservations
    calls: int = 0
    tokens: int = 0
    reused: float = 0.0  # what the replies taken from earlier runs would have cost; in no other figure here
    reused_calls: int = 0


@dataclass(frozen=True)
class CapUse:
    budget: str  # as in `Design.budgets`, then ":ARM" for a per-arm budget
    measure: Literal["cost", "tokens", "calls", "time"]
    cap: float
    used: float  # unsettled calls included
    reached: bool  # whether this budget stopped its episodes


@dataclass(frozen=True)
class Deviation:
    kind: DeviationKind
    reason: str
    by: str
    time: float
    episodes_seen: int
    cost_seen: float
    looks: int
    changes: Sequence[ChangedValue]
    plan_hash: str
    before_data: bool = False  # made before any result, so it became the registered plan


class AttemptRecord(msgspec.Struct, frozen=True, gc=False):
    episode: str
    attempt: int
    status: str  # an episode's, or "retried" or "interrupted"
    started: float
    duration: float | None
    error: str | None


class CallRecord(msgspec.Struct, frozen=True, gc=False):
    id: int
    episode: str | None
    attempt: int | None
    purpose: Purpose
    role: str
    state: Literal["settled", "released", "unsettled", "in_flight"]
    time: float
    reserved: float
    used: bool  # whether its episode's last attempt used the reply
    columns: Row  # CALL_COLUMNS; unknown unless it settled
    error: str | None
    altered: tuple[str, ...] = ()  # what the meter dropped from its request, or changed
    bought_under: str | None = None  # if it was reused, the blob of the plan that was registered then
    blocked: bool = False  # whether a filter blocked its reply, or the model refused
    steps_before: int | None = None  # how many steps its episode had reported when it got the reply
    unsettled: float = 0.0  # what the books hold for it, if its cost is unknown


class Exchange(msgspec.Struct, frozen=True):
    """One call's request and reply, in the OpenAI chat format."""

    call: int
    role: str
    messages: Sequence[Mapping[str, Any]]
    options: Mapping[str, Any]
    reply: Mapping[str, Any] | None  # the first choice's message


@dataclass(frozen=True)
class Version:
    """A plan, the rows that it may use, and what its analysis gives."""

    plan: Plan
    data: RunData
    results: Results | None  # None while outcomes are held back, and for an aborted run
    warnings: Sequence[ReviewWarning] = ()
    by_current_rules: Results | None = None  # only if an older release's rules gave `results`


@dataclass(frozen=True)
class RunRecord:
    name: str
    spec_file: str
    plan_hash: str  # the registered plan's
    design_hash: str
    journal_head: str
    status: RunStatus
    reason: str  # why it paused, stopped or was aborted
    started: float
    ended: float | None
    registered: Version
    amended: Version | None  # only after a `design` or `analysis` amendment
    plan: Plan  # the plan in force, with every amendment
    data: RunData  # every episode of the plan in force
    spend: Spend
    caps: Sequence[CapUse] = ()
    deviations: Sequence[Deviation] = ()
    events: Sequence[Event] = ()
    attempts: Sequence[AttemptRecord] = ()
    calls: Sequence[CallRecord] = ()
    looks_by_guards: Sequence[GuardChecked] = ()  # each time that a guard which reads a result fired
    aborted_on_outcomes: bool = False  # by such a guard, or by hand after a look
    redacted: bool = False  # whether withheld words are masked inside longer words too
    # Read on demand, since they can be far larger than the rest.
    transcript: Callable[[str], Sequence[Exchange]] = field(default=lambda episode: ())
    blob: Callable[[str], bytes] = field(default=lambda digest: b"")
