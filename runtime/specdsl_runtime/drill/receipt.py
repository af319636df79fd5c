"""NAME.drill.json, which remembers a passed drill, and the launch gate that reads it."""

import json
import shlex
from pathlib import Path

from specdsl.errors import IntegrityError
from specdsl.plan.canonical import plan_hash
from specdsl.plan.model import Plan
from specdsl.records.provenance import DrillRecorded, PlanAmended
from specdsl_runtime.control.state import RunState
from specdsl_runtime.journal.folder import write_atomically


def receipt_path(spec: Path) -> Path:
    return spec.with_suffix(".drill.json")


def remember(spec: Path, plan: Plan, *, passed: bool) -> None:
    if passed:
        receipt = {"plan_hash": plan_hash(plan), "passed": True}
        write_atomically(receipt_path(spec), json.dumps(receipt, indent=2).encode() + b"\n")
    else:
        receipt_path(spec).unlink(missing_ok=True)


def check_drill(spec: Path, plan: Plan, state: RunState | None) -> bool:
    """Whether to journal a `drill` record. Raises if the plan demands a drill that it has not had."""
    drilled = _drilled_plan(spec)
    if state is not None and _journaled_drill_holds(state):
        return False
    if drilled and drilled == plan_hash(plan):
        return True
    if "required" not in (plan.study.drill, state and state.registered.study.drill):
        return False
    found = f"{receipt_path(spec).name} is of another plan" if drilled else "no drill of it has passed"
    raise IntegrityError(
        f"This plan has `drill = required`, and {found}.",
        f"Run `specdsl drill {shlex.quote(str(spec))}`, which is free, and then this command again.",
    )


def _drilled_plan(spec: Path) -> object:
    try:
        receipt = json.loads(receipt_path(spec).read_bytes())
        return receipt["plan_hash"] if receipt["passed"] is True else None
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return None


def _journaled_drill_holds(state: RunState) -> bool:
    """A journaled drill lasts until an amendment changes the design or registers a new plan."""
    for event in reversed(state.events):
        if isinstance(event, DrillRecorded):
            return True
        if isinstance(event, PlanAmended) and (event.kind == "design" or event.registers):
            break
    return False
