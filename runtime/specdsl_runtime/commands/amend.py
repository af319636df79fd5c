"""Records a spec's changes as a deviation. The runtime classifies them; the author only gives the reason."""

from collections.abc import Sequence
from typing import TypedDict

from specdsl.analysis.freezing import uses_in
from specdsl.analysis.frozen_values import group_names
from specdsl.analysis.run_record import RunRecord
from specdsl.errors import InputError, IntegrityError
from specdsl.plan.diff import Change, differences
from specdsl.plan.model import Plan
from specdsl.plan.spelling import spell
from specdsl.records.provenance import AmendmentKind, ChangedValue, PlanAmended
from specdsl_runtime.commands.execute import conclude, record_review
from specdsl_runtime.commands.preflight import refuse_embedded_secrets
from specdsl_runtime.control.state import RunState
from specdsl_runtime.run import Run, store_plan
from specdsl_runtime.store.input_hashes import take_earlier_runs
from specdsl_runtime.workspace import Workspace, listed

_BY_WEIGHT = ("operational", "analysis", "design")


class Classification(TypedDict):
    """The fields of an amendment's record that follow from its plan and the run."""

    kind: AmendmentKind
    changes: list[ChangedValue]
    registers: bool
    off_design: bool


def amend(workspace: Workspace, reason: str, by: str, *, update_prices: bool = False) -> RunRecord:
    if not reason.strip():
        raise InputError("An amendment needs a reason.", "It is printed in the verdict, beside the change.")
    if not workspace.run.started:
        raise InputError(
            f"No run has started at {workspace.run.path}, so the spec is still a draft.",
            "Edit it freely and run `specdsl compile`. If the run is elsewhere, name it with --run-dir.",
        )
    with Run.own(workspace.run) as run:
        plan, compilation = workspace.compile(run.state.plan, update_prices=update_prices)
        amendment = classify(run.state, plan)
        refuse_embedded_secrets(plan, compilation)
        run.record(PlanAmended(reason.strip(), by, **amendment, **store_plan(run.folder, compilation)))
        record_review(run, compilation)
        workspace.write_plan(compilation)
        take_earlier_runs(run, workspace.folder)
        return conclude(run, workspace)


def classify(state: RunState, plan: Plan) -> Classification:
    """What an amendment to `plan` would be, if it is allowed."""
    changes = differences(state.plan, plan, looked=state.looks > 0)
    _refuse_what_cannot_change(state, changes)
    kind = max((change.kind for change in changes), key=_BY_WEIGHT.index)
    # A design that never got a reply, through a wrong address say, has no result to protect.
    registers = not state.closing and not (state.has_results if kind == "design" else state.has_attempts)
    if not registers:
        _refuse_unfrozen_values(state, plan)
    # Undoing a design amendment in full brings the run back under its registered design.
    since_design = differences(state.left_design, plan, looked=True) if state.left_design else changes
    return {
        "kind": kind,
        "changes": [ChangedValue(c.path, c.kind, c.old, c.new) for c in changes],
        "registers": registers,
        "off_design": not registers and any(change.kind == "design" for change in since_design),
    }


def _refuse_unfrozen_values(state: RunState, plan: Plan) -> None:
    """A stage takes its calibrated values once, when it opens."""
    for stage in (stage for stage in plan.design.stages if stage.name == state.stage_name):
        frozen = state.frozen.get(stage.name, {})
        for use in uses_in(plan.design, stage, state.omitted):
            if not set(group_names(use.expr, use.episodes)) <= frozen.get(spell(use.expr), {}).keys():
                raise IntegrityError(
                    f"Stage {stage.name} has opened, and `{spell(use.expr)}` was not frozen for all of it.",
                    f"Write the {use.place} as a plain value.",
                )


def _refuse_what_cannot_change(state: RunState, changes: Sequence[Change]) -> None:
    if not changes:
        raise InputError("The spec gives the plan already in force, so there is nothing to amend.")
    successor = (
        "Undo that edit. To run another design, use `specdsl execute --again` once this run has closed, "
        'or copy the spec and give it `follows = run("...")`.'
    )
    if final := [change for change in changes if change.forbidden]:
        raise IntegrityError(
            f"A budget marked `final` cannot be raised or loosened:\n{listed(final)}", successor
        )
    if state.status == "aborted":
        raise IntegrityError("The run was aborted, and takes no amendment.", successor)
    if state.closing and (late := [change for change in changes if change.kind != "analysis"]):
        raise IntegrityError(
            f"The run is closed, and takes only analysis amendments:\n{listed(late)}", successor
        )
