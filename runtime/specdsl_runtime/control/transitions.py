"""What each type of journal record does to the state. The table at the end lists them all."""

from collections.abc import Callable
from functools import reduce

from specdsl.report.record import AttemptRecord, Deviation, Event
from specdsl_environments.episode import Usage
from specdsl_runtime.control.checks import picked
from specdsl_runtime.control.ledger import NANO, NOTHING, Amount
from specdsl_runtime.control.progress import ENDED, Call, Progress
from specdsl_runtime.control.state import OpenBatch, Pause, RunState
from specdsl_runtime.journal.chain import Record

# An episode that keeps failing is let through in the end, or it would hold the run for ever.
_MOST_PUT_BACKS = 2
_CHAIN_KEYS = {"n", "prev", "over", "t", "type"}


class Forbidden(Exception):
    """A record that breaks one of the state's invariants."""


def _require(condition: object, broken: str) -> None:
    if not condition:
        raise Forbidden(broken)


def apply(state: RunState, record: Record) -> None:
    kind = record["type"]
    _require(not state.closing or kind in _AFTER_CLOSE, f"a `{kind}` record follows the close")
    _pass_time(state, record)
    if kind in _ROUTINE:
        _require(state.live, f"a `{kind}` record lies outside any session")
        _ROUTINE[kind](state, record)
        return
    _EVENTS[kind](state, record)
    detail = {key: value for key, value in record.items() if key not in _CHAIN_KEYS}
    state.events.append(Event(record["n"], record["t"], kind, detail))


def _pass_time(state: RunState, record: Record) -> None:
    if record.get("cause") == "crash":
        return  # it is noticed late: the session ended with its last record
    gap, state.time = max(0.0, record["t"] - state.time), max(state.time, record["t"])
    calendar = state.stage_name is not None and state.stage.environment.calendar_time
    if not calendar and not state.live:
        return
    state.elapsed += gap
    for account in state.accounts.values():
        if account.running or account.whole_study or (calendar and account.seconds):
            account.seconds += gap


def _nothing(state: RunState, record: Record) -> None:
    pass


def _resume(state: RunState, record: Record) -> None:
    _require(not state.live, "a session begins inside another")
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


def _pause(state: RunState, record: Record) -> None:
    for call in list(state.in_flight.values()):
        _close_call(state, call, None)
        call.error = "The run ended before the reply came."
    for progress in list(state.running.values()):
        _leave(state, progress, "interrupted", None)
        progress.set_status("not_run")
    state.live = False
    state.pause = Pause(record["cause"], record["reason"])


def _close(state: RunState, record: Record) -> None:
    _require(not state.running and not state.in_flight, "the run closes with work in flight")
    for progress in state.known.values():
        if progress.attempt and not progress.done:
            progress.set_status("cut", done=True)
    state.live, state.closing = False, record


def _halt(state: RunState, record: Record) -> None:
    state.hold(record["cause"], record["reason"])


def _abort(state: RunState, record: Record) -> None:
    state.abort_reason = state.abort_reason or record["reason"]


def _look(state: RunState, record: Record) -> None:
    state.looks += 1


def _amend(state: RunState, record: Record) -> None:
    _require(not state.live, "a live run is amended")
    _require(not state.closing or record["kind"] == "analysis", "a closed run's design is amended")
    _require(not (record["registers"] and state.has_data), "a plan is registered after the data")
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


def _gate(state: RunState, record: Record) -> None:
    state.gates[record["name"]] = record["outcome"]


def _open_stage(state: RunState, record: Record) -> None:
    stage = state.plan.design.stage(record["stage"])
    _require(state.stage_name is None and stage.name not in state.stages_done, "a stage opens out of turn")
    for gate in state.gates_before(stage):
        _require(state.gates.get(gate) == "pass", f"stage {stage.name} opens though {gate} has not passed")
    state.stage_name = stage.name
    state.omitted.update(record["omitted"])
    for name in record["omitted"]:
        state.episodes.pop(name, None)
    state.checks.begin_stage()
    state.lay_out_stage()


def _leave_stage(state: RunState, record: Record) -> None:
    state.stages_done.add(record["stage"])
    state.stage_name = None
    state.lay_out_stage()


def _open_batch(state: RunState, record: Record) -> None:
    _require(state.stage_name == record["stage"] and state.batch is None, "a batch opens out of turn")
    state.batch = OpenBatch(record["batch"])
    state.streak = []
    state.lay_out_batch()
    state.checks.begin_batch()
    state.checks.begin("before_batch", (), state.elapsed)


def _close_batch(state: RunState, record: Record) -> None:
    _require(
        state.batch and state.batch.phase == "closing" and not state.checks.open, "a batch closes unchecked"
    )
    state.batch = None


def _checkpoint(state: RunState, record: Record) -> None:
    _require(state.checks.open is None, "a checkpoint begins inside another")
    state.checks.begin(record["moment"], map(tuple, record["due"]), state.elapsed)
    if record["moment"] == "after_batch" and state.batch:
        state.batch.phase = "closing"


def _checked(state: RunState, record: Record) -> None:
    checkpoint = state.checks.open
    _require(checkpoint and not checkpoint.holding and not state.checks.owed(), "a check was skipped")
    state.checks.open, state.start_checked = None, True
    if state.batch and state.batch.phase == "opening":
        state.batch.phase = "running"


def _probe(state: RunState, record: Record) -> None:
    name, failed = record["name"], "error" in record
    state.checks.ran(("probe", name), holds=failed)
    if failed:
        state.hold("probe", f"Probe {name} failed: {record['error']}")
    else:
        state.checks.read(name, record["moment"], record["output"])


def _guard(state: RunState, record: Record) -> None:
    name, action = record["name"], record["action"] if record["state"] == "fired" else None
    state.checks.ran(("guard", name), holds=action == "pause" or record["state"] == "undefined")
    seen = "; ".join(f"{found['expr']} is {found['value']}" for found in record["observed"])
    fired = f"Guard {name} fired: {seen}." if seen else f"Guard {name} fired."
    if record["state"] == "undefined":
        state.hold("guard", f"Guard {name} could not be decided: {record['reason']}")
    elif action == "pause":
        state.hold("guard", fired)
    elif action == "abort":
        state.abort_reason = state.abort_reason or fired
    elif action == "stop":
        state.stop_reason = state.stop_reason or fired
    elif action == "invalidate" and state.batch:
        _strike(state, state.batch, registered=state.registered.guards.get(name) == state.plan.guards[name])


def _strike(state: RunState, batch: OpenBatch, *, registered: bool) -> None:
    batch.struck = True
    for progress in state.batch_members():
        if progress.status == "running" or not (progress.attempt or progress.runnable):
            continue
        if not registered:
            progress.registered_status = progress.registered_status or progress.status
        progress.set_status("invalid", done=True)
        state.ungraded.pop(progress.episode.id, None)
    state.streak = []
    state.prune_queue()


def _cap(state: RunState, record: Record) -> None:
    state.accounts[record["budget"]].stopped_by = record["measure"]
    state.prune_queue()


def _bind(state: RunState, record: Record) -> None:
    state.bound_by[record["stage"]] = record["rule"]


def _ping(state: RunState, record: Record) -> None:
    if "error" in record:
        state.hold("ping", f"The ping to {record['role']} failed: {record['error']}")
    elif state.batch:
        state.batch.pinged.add(record["setup"])


def _attempt(state: RunState, record: Record) -> None:
    progress, batch = state.episodes[record["episode"]], state.batch
    _require(progress.runnable, f"{progress.episode.id} starts though it is running, done or out of budget")
    in_batch = batch and (state.stage_name, batch.number) == (progress.episode.stage, progress.episode.batch)
    _require(in_batch and not state.checks.open, f"{progress.episode.id} starts out of turn")
    assert batch is not None
    resumed_at = progress.began if progress.saved_at is not None else None
    progress.begin_attempt(state.time)
    if resumed_at is not None and state.stage.environment.calendar_time:
        progress.seconds += state.time - resumed_at
    progress.off_design = state.left_design is not None or (progress.off_design and resumed_at is not None)
    state.running[progress.episode.id] = progress
    batch.admitted = max(batch.admitted, progress.rank)
    for account in progress.accounts:
        account.running += 1
    state.prune_queue()


def _leave(state: RunState, progress: Progress, status: str, error: str | None) -> None:
    del state.running[progress.episode.id]
    for account in progress.accounts:
        account.running -= 1
    duration = state.time - progress.began
    progress.history.append(
        AttemptRecord(progress.episode.id, progress.attempt, status, progress.began, duration, error)
    )
    progress.seconds += duration
    progress.began = state.time


def _end(state: RunState, record: Record) -> None:
    progress, status = state.running[record["episode"]], record["status"]
    _leave(state, progress, status, record.get("error"))
    if status in ("retried", "interrupted"):
        progress.crashes += status == "retried"
        progress.set_status("not_run")
        if state.batch:
            state.batch.queue.appendleft(progress)
            state.prune_queue()
        return
    progress.measures = record.get("measures", progress.measures)
    progress.set_status(status, done=True)
    if status in ENDED:
        _count_ending(state, progress)


def _count_ending(state: RunState, progress: Progress) -> None:
    state.ended += 1
    state.checks.count(progress, 1)
    if state.judges:
        state.ungraded[progress.episode.id] = progress
    if progress.status != "error":
        state.streak = []
        _note_cost(progress, progress.used_total)
    elif state.stage.environment.kind != "imported" and progress.times_put_back < _MOST_PUT_BACKS:
        _extend_streak(state, progress)


def _note_cost(progress: Progress, spent: Amount) -> None:
    for account in progress.accounts:
        account.dearest_episode = spent.at_least(account.dearest_episode or NOTHING)


def _extend_streak(state: RunState, progress: Progress) -> None:
    state.streak.append(progress)
    longest = state.stage.schedule.error_streak
    if len(state.streak) >= longest:
        state.hold(
            "errors", f"{longest} episodes in a row ended in an error. The last: {progress.history[-1].error}"
        )
    if state.pause and state.pause.cause in ("errors", "account"):
        for failed in state.streak:
            failed.times_put_back += 1
        state.put_back(state.streak)
        state.streak = []


def _step(state: RunState, record: Record) -> None:
    progress = state.running[record["episode"]]
    progress.steps.append(record["columns"])
    progress.row = None


def _report(state: RunState, record: Record) -> None:
    progress = state.running[record["episode"]]
    progress.measures, progress.row = {**progress.measures, **record["measures"]}, None


def _save(state: RunState, record: Record) -> None:
    progress = state.running[record["episode"]]
    progress.saved_at, progress.saved_steps = record["n"], len(progress.steps)


def _replay(state: RunState, record: Record) -> None:
    call = state.calls[record["call"]]
    call.progress.use(call)


def _grade(state: RunState, record: Record) -> None:
    progress = state.ungraded.pop(record["episode"])
    progress.labels, progress.row = {**progress.labels, **record["labels"]}, None
    if record.get("cut"):
        progress.set_status("cut", done=True)
    elif progress.status != "error":
        judged = [call.charged for call in progress.calls if call.purpose == "judge"]
        _note_cost(progress, reduce(Amount.plus, judged, progress.used_total))


def _reserve(state: RunState, record: Record) -> None:
    progress, amount = state.known[record["episode"]], Amount(record["cost"], record["tokens"], 1)
    _require(not state.abort_reason, "a call is reserved after the abort")
    for account in progress.accounts:
        _require(not account.refuses(amount), f"a reservation passes the cap of budget {account.name}")
        account.held = account.held.plus(amount)
        account.dearest_call = amount.at_least(account.dearest_call or NOTHING)
    call = Call(
        record["n"],
        progress,
        record["purpose"],
        progress.attempt,
        record["role"],
        record["hash"],
        record["t"],
        amount,
    )
    state.calls[call.id] = state.in_flight[call.id] = call
    progress.calls.append(call)


def _close_call(state: RunState, call: Call, charged: Amount | None) -> None:
    """With no amount, the call's fate is unknown and it stays charged at its reservation."""
    del state.in_flight[call.id]
    if charged is None:
        call.state, call.charged = "unsettled", call.reserved
        state.unsettled = state.unsettled.plus(call.reserved)
    else:
        call.state, call.charged = "settled" if charged.calls else "released", charged
        state.settled = state.settled.plus(charged)
    for account in call.progress.accounts:
        account.held, account.spent = account.held.minus(call.reserved), account.spent.plus(call.charged)


def _settle(state: RunState, record: Record) -> None:
    call = state.in_flight[record["call"]]
    call.usage = usage = Usage(**record["usage"]) if record["usage"] else None
    call.model, call.finish_reason = record.get("model"), record.get("finish_reason")
    call.duration, call.error = record["duration"], record.get("error")
    if record["cost"] is None:
        _close_call(state, call, None)
        state.hold("usage", f"A reply to {call.role} reported no usage, so its cost is unknown.")
    else:
        tokens = usage.input_tokens + usage.output_tokens if usage else call.reserved.tokens
        _close_call(state, call, Amount(record["cost"], tokens, 1))
        if call.charged.at_least(call.reserved) != call.reserved:
            state.hold(
                "usage",
                f"A reply to {call.role} reported {tokens:,} tokens (${call.charged.cost / NANO:.6f}), above "
                f"its reservation of {call.reserved.tokens:,} (${call.reserved.cost / NANO:.6f}).",
            )
    if call.error is None:
        call.reply_at = record["n"] - 1
        if call.purpose == "episode" and call.attempt == call.progress.attempt:
            call.progress.use(call)


def _fault(state: RunState, record: Record) -> None:
    call = state.in_flight[record["call"]]
    call.error, call.duration = record["error"], record["duration"]
    _close_call(state, call, NOTHING if record["released"] else None)
    if record["kind"] == "account":
        state.hold("account", f"The provider refused {call.role}'s key or credit: {call.error}")


Transition = Callable[[RunState, Record], None]

# The bulk of a journal. These happen only while the run is live.
_ROUTINE: dict[str, Transition] = {
    "text": _nothing,
    "tick": _nothing,
    "halt": _halt,
    "checkpoint": _checkpoint,
    "checked": _checked,
    "attempt": _attempt,
    "step": _step,
    "report": _report,
    "save": _save,
    "end": _end,
    "grade": _grade,
    "reserve": _reserve,
    "settle": _settle,
    "fault": _fault,
    "replay": _replay,
}

# These are also kept, as the run's `events`.
_EVENTS: dict[str, Transition] = {
    "start": _nothing,
    "launch": _resume,
    "resume": _resume,
    "pause": _pause,
    "close": _close,
    "abort": _abort,
    "look": _look,
    "amend": _amend,
    "gate": _gate,
    "stage_open": _open_stage,
    "stage_skip": _leave_stage,
    "stage_close": _leave_stage,
    "batch_open": _open_batch,
    "batch_close": _close_batch,
    "probe": _probe,
    "guard": _guard,
    "ping": _ping,
    "cap": _cap,
    "bind": _bind,
    "diverge": _nothing,
    "import": _nothing,
    "source": _nothing,
    "drill": _nothing,
    "evidence": _nothing,
}
_AFTER_CLOSE = {"amend", "source", "evidence"}
