"""A run's sessions, its amendments and its close."""

from specdsl.report.record import Deviation
from specdsl_runtime.control.checks import picked
from specdsl_runtime.control.ledger import NANO
from specdsl_runtime.control.state import Pause, RunState, require
from specdsl_runtime.control.transitions.calls import close_call
from specdsl_runtime.control.transitions.episodes import leave
from specdsl_runtime.journal.chain import Record


def resume(state: RunState, record: Record) -> None:
    require(not state.live, "a session begins inside another")
    changed = [n for n, mark in record["secrets"].items() if state.fingerprints.get(n, mark) != mark]
    if changed:
        changes = [{"path": f"secret {name}", "kind": "secret", "old": None, "new": None} for name in changed]
        reason = f"The value of {', '.join(changed)} changed between sessions."
        _deviate(state, {"t": record["t"], "kind": "secret", "reason": reason, "by": "", "changes": changes})
    state.fingerprints |= record["secrets"]
    state.live = state.launched = True
    state.pause = None
    state.checks.resume(state.plan)
    state.lay_out_batch()


def pause(state: RunState, record: Record) -> None:
    for call in list(state.in_flight.values()):
        close_call(state, call, None)
        call.error = "The run ended before the reply came."
    for progress in list(state.running.values()):
        leave(state, progress, "interrupted", None)
        progress.set_status("not_run")
    state.live = False
    state.pause = Pause(record["cause"], record["reason"])


def close(state: RunState, record: Record) -> None:
    require(not state.running and not state.in_flight, "the run closes with work in flight")
    for progress in state.known.values():
        if progress.attempt and not progress.done:
            progress.set_status("cut", done=True)
    state.live, state.closing = False, record


def halt(state: RunState, record: Record) -> None:
    state.hold(record["cause"], record["reason"])


def abort(state: RunState, record: Record) -> None:
    state.abort_reason = state.abort_reason or record["reason"]


def look(state: RunState, record: Record) -> None:
    state.looks += 1


def amend(state: RunState, record: Record) -> None:
    require(not state.live, "a live run is amended")
    require(not state.closing or record["kind"] == "analysis", "a closed run's design is amended")
    require(not (record["registers"] and state.has_data), "a plan is registered after the data")
    before, state.plan, state.revision = state.plan, state.load_plan(record["plan"]), record
    if record["registers"]:
        state.registered, state.registration = state.plan, record
        state.gates.clear()
    state.left_design = (state.left_design or before) if record["off_design"] else None
    _deviate(state, record)
    _distrust_unguarded_batch(state)
    stopped = [account.name for account in state.accounts.values() if account.stopped_by]
    state.replan()
    if any(name not in state.accounts or not state.accounts[name].stopped_by for name in stopped):
        cut = [progress for progress in state.stage_members() if progress.status == "cut"]
        state.put_back(p for p in cut if not any(account.stopped_by for account in p.accounts))


def _distrust_unguarded_batch(state: RunState) -> None:
    """The registered result cannot use a batch whose registered `invalidate` guard will now never see it."""
    for name, guard in state.registered.guards.items():
        if guard.then == "invalidate" and state.plan.guards.get(name) != guard:
            members = state.batch_members()
            for progress in members if picked(guard.timing, members) else ():
                if progress.done:
                    progress.registered_status = "invalid"


def _deviate(state: RunState, record: Record) -> None:
    state.deviations.append(
        Deviation(
            kind=record["kind"],
            reason=record["reason"],
            by=record["by"],
            time=record["t"],
            episodes_seen=state.ended,
            cost_seen=state.settled.cost / NANO,
            looks=state.looks,
            changes=record["changes"],
            plan_hash=state.revision["plan_hash"],
            before_data=record.get("registers", False),
        )
    )
