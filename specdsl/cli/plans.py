"""Compiles, formats and describes a spec, for the commands and the Python API."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from specdsl.cli.common import echo
from specdsl.compiler.pipeline import Compilation
from specdsl.compiler.summary import Summary
from specdsl.diagnostics import render
from specdsl.errors import InputError, IntegrityError
from specdsl.plan.model import Plan
from specdsl.report.formatting import money
from specdsl.syntax.formatter import format_spec
from specdsl.syntax.source import read_spec
from specdsl_runtime.journal.folder import write_atomically
from specdsl_runtime.workspace import Workspace


def compile_workspace(workspace: Workspace, *, check: bool, update_prices: bool) -> tuple[Plan, Compilation]:
    """Compiles the spec, against the locked plan once a run has started, and writes or checks its plan."""
    try:
        written = workspace.written_plan()
    except IntegrityError:
        if check:
            raise
        written = None  # the spec is the source, so a damaged plan file is simply replaced
    if workspace.run.started:
        state = workspace.read_state()
        plan, compilation = workspace.compile_locked(state, update_prices=update_prices)
    else:
        plan, compilation = workspace.compile(written, update_prices=update_prices)
    if check:
        workspace.require_current(written, plan)
    else:
        workspace.write_plan(compilation)
    return plan, compilation


def plan_to_show(workspace: Workspace) -> tuple[Plan, int]:
    """A draft's plan; once a run has started, its registered plan and the number of later amendments."""
    if not workspace.run.started:
        return workspace.compile(workspace.written_plan())[0], 0
    state = workspace.read_state()
    return state.registered, sum(event.n > state.registration.n for event in state.revisions)


def print_warnings(compilation: Compilation, spec: Path) -> None:
    for diagnostic in compilation.diagnostics:
        echo(render(diagnostic, compilation.text, str(spec)) + "\n", stderr=True)


def reformat(spec: Path, *, write: bool) -> bool:
    """Formats a spec in place, or only checks it. Gives whether the layout differs."""
    text, unreadable = read_spec(spec)
    if unreadable:
        raise InputError(render(unreadable, text, str(spec)))
    formatted = format_spec(text, str(spec))
    if write and formatted != text:
        mode = spec.stat().st_mode
        write_atomically(spec.resolve(), formatted.encode())
        spec.chmod(mode)
    return formatted != text


def describe_plan(plan: Plan, summary: Summary, hashes: Mapping[str, str], written_to: Path | None) -> str:
    size = f"{'up to ' if summary.upper_bound else ''}{summary.episodes:,}"
    if len(summary.episodes_by_stage) > 1:
        size += f" ({', '.join(f'{name} {count:,}' for name, count in summary.episodes_by_stage.items())})"
    lines = [
        f"plan      {hashes['plan_hash']}",
        f"design    {hashes['design_hash']}",
        f"episodes  {size}",
        f"cost      {_cost(plan, summary)}",
        *_arms(plan, summary),
    ]
    return "\n".join([*lines, f"Wrote {written_to}"] if written_to else lines)


def _cost(plan: Plan, summary: Summary) -> str:
    if not plan.design.models:
        return "none: no model is called"
    caps = [
        f"{money(float(b.cost))} ({name})" for name, b in plan.design.budgets.items() if b.cost is not None
    ]
    expected = "" if summary.expected_cost is None else f"about {money(summary.expected_cost)} expected, "
    return expected + (f"capped at {', '.join(caps)}" if caps else "no cap in dollars")


def _arms(plan: Plan, summary: Summary) -> Iterator[str]:
    names = [arm.name for arm in plan.design.arms]
    if len(names) > 1:
        yield f"arms      {', '.join(names)}" + (", which differ in:" if summary.arm_differences else "")
    for setting, values in summary.arm_differences.items():
        yield f"  {setting}"
        yield from (
            f"    {arm:<{max(map(len, names))}}  {value or '(not set)'}" for arm, value in values.items()
        )
