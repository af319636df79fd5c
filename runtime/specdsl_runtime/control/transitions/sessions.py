"""A run's sessions and its close."""

from specdsl_runtime.control.state import Pause, RunState, require
from specdsl_runtime.control.transitions.amendments import deviate
from specdsl_runtime.control.transitions.calls import close_call
from specdsl_runtime.control.transitions.episodes import leave
from specdsl_runtime.journal.chain import Record


def resume(state: RunState, record: Record) -> None:
    require(not state.live, "a session begins inside another")
    changed = [n for n, mark in record["secrets"].items() if state.fingerprints.get(n, mark) != mark]
    if changed:
        changes = [{"path": f"secret {name}", "kind": "secret", "old": None, "new": None} for name in changed]
        reason = f"The value of {', '.join(changed)} changed between sessions."
        deviate(state, {"t": record["t"], "kind": "secret", "reason": reason, "by": "", "changes": changes})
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
