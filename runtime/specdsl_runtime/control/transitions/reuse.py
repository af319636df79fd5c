"""How a reply from an earlier run is taken in: its episode pays for it, and no cap does."""

import sys

from msgspec.structs import asdict

from specdsl.records.reuse import CallReused, EarlierRun, ReuseAllowed
from specdsl_environments.episode import Usage
from specdsl_runtime.control.episode_state import CallState, Reused
from specdsl_runtime.control.ledger import NOTHING, Amount
from specdsl_runtime.control.state import RunState, look_up, require
from specdsl_runtime.control.transitions.table import no_effect, transition

no_effect(EarlierRun)


@transition(ReuseAllowed)
def allow(state: RunState, record: ReuseAllowed) -> None:
    listed = {event.run for event in state.events_of(EarlierRun)}
    require(listed.issuperset(record.paths), "replies are taken from a run that is not listed")
    state.bought_under = record.plans | state.bought_under


@transition(CallReused)
def reuse(state: RunState, record: CallReused) -> None:
    progress = look_up(state.known, record.episode, "episode {} is in no plan")
    plan = look_up(state.bought_under, record.run, "a reply comes from run {}, which is not listed")
    origin = (sys.intern(record.run), record.call)
    require(origin not in state.reused, "a reply is reused twice")
    state.reused.add(origin)
    usage = Usage(**asdict(record.usage)) if record.usage else None
    worth = Amount(record.cost, usage.input_tokens + usage.output_tokens if usage else 0, 1)
    call = state.calls[record.n] = CallState(
        id=record.n,
        progress=progress,
        purpose=record.purpose,
        attempt=progress.attempt,
        role=sys.intern(record.role),
        request_hash=record.hash,
        time=record.t,
        reserved=NOTHING,
        state="settled",
        reply_at=record.n - 1,
        usage=usage,
        details=record.details,
        model=record.model,
        finish_reason=record.finish_reason,
        duration=record.duration,
        stop_reason=record.stop_reason,
        blocked=record.blocked,
        first_token=record.first_token,
        altered=record.altered,
        reused=Reused(origin, plan, worth, record.seconds),
    )
    progress.calls += (call,)
    if call.purpose == "episode":
        require(record.episode in state.running, f"episode {record.episode} is not running")
        progress.use(call)
        progress.seconds += record.seconds * state.start.clock_speed
