"""Gates, stages, batches and the checks between them."""

import json

from specdsl.analysis.layout import sized_by_estimates
from specdsl.plan.blinding import shows_outcome
from specdsl_runtime.control.state import OpenBatch, RunState, require
from specdsl_runtime.journal.chain import Record


def gate(state: RunState, record: Record) -> None:
    state.gates[record["name"]] = record["outcome"]


def open_stage(state: RunState, record: Record) -> None:
    stage = state.plan.design.stage(record["stage"])
    require(state.stage_name is None and stage.name not in state.stages_done, "a stage opens out of turn")
    for gate in state.gates_before(stage):
        require(state.gates.get(gate) == "pass", f"stage {stage.name} opens though {gate} has not passed")
    state.stage_name = stage.name
    state.omitted.update(record["omitted"])
    if state.left_design is None:
        state.registered_omitted.update(record["omitted"])
    elif any(old.name == stage.name and sized_by_estimates(old) for old in state.registered.design.stages):
        state.sized_off_design.add(stage.name)
    for name in record["omitted"]:
        state.episodes.pop(name, None)
    state.checks.begin_stage()
    state.lay_out_stage()


def leave_stage(state: RunState, record: Record) -> None:
    state.stages_done.add(record["stage"])
    state.stage_name = None
    state.lay_out_stage()


def open_batch(state: RunState, record: Record) -> None:
    require(state.stage_name == record["stage"] and state.batch is None, "a batch opens out of turn")
    state.batch = OpenBatch(record["batch"])
    state.streak = []
    state.lay_out_batch()
    state.checks.begin_batch()
    state.checks.begin("before_batch", ())


def close_batch(state: RunState, record: Record) -> None:
    require(
        state.batch and state.batch.phase == "closing" and not state.checks.open, "a batch closes unchecked"
    )
    state.batch = None


def checkpoint(state: RunState, record: Record) -> None:
    require(state.checks.open is None, "a checkpoint begins inside another")
    state.checks.begin(record["moment"], map(tuple, record["due"]))
    if record["moment"] == "after_batch" and state.batch:
        state.batch.phase = "closing"


def checked(state: RunState, record: Record) -> None:
    checkpoint = state.checks.open
    require(checkpoint and not checkpoint.holding and not state.checks.owed(), "a check was skipped")
    state.checks.close(state.elapsed)
    state.start_checked = True
    if state.batch and state.batch.phase == "opening":
        state.batch.phase = "running"


def probe(state: RunState, record: Record) -> None:
    name, failed = record["name"], "error" in record
    state.checks.ran(("probe", name), holds=failed)
    if failed:
        state.hold("probe", f"Probe {name} failed: {record['error']}")
    else:
        state.checks.read(name, record["moment"], record["output"])


def guard(state: RunState, record: Record) -> None:
    name, action = record["name"], record["action"] if record["state"] == "fired" else None
    state.checks.ran(("guard", name), holds=action == "pause" or record["state"] == "undefined")
    blind = action == "pause" and shows_outcome(state.plan, state.plan.guards[name].when)
    seen = (
        ""
        if blind
        else "; ".join(f"{found['expr']} is {_brief(found['value'])}" for found in record["observed"])
    )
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


def _brief(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else json.dumps(value, ensure_ascii=False)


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


def cap(state: RunState, record: Record) -> None:
    state.accounts[record["budget"]].stopped_by = record["measure"]
    state.prune_queue()


def bind(state: RunState, record: Record) -> None:
    state.bound_by[record["stage"]] = record["rule"]


def ping(state: RunState, record: Record) -> None:
    if "error" in record:
        state.hold("ping", f"The ping to {record['role']} failed: {record['error']}")
    elif state.batch:
        state.batch.pinged.add(record["setup"])
