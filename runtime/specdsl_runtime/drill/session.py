"""A drill from start to end: the free one, and then the live one if it was asked for."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

from specdsl.compiler.pipeline import Compilation
from specdsl.errors import InputError, SpecdslError
from specdsl.plan.canonical import plan_hash
from specdsl.plan.episodes import PlannedEpisode
from specdsl.plan.model import Plan
from specdsl.scratch import scratch_folder
from specdsl_environments.imported import check_settings
from specdsl_environments.usercode import own_modules
from specdsl_runtime.commands.earlier_runs import NO_REUSE, ReuseOptions
from specdsl_runtime.commands.execute import run_session
from specdsl_runtime.commands.preflight import check_batched_models, preflight, refuse_embedded_secrets
from specdsl_runtime.control.rows import rows_in_force
from specdsl_runtime.drill import plans
from specdsl_runtime.drill.analysis import check_analysis
from specdsl_runtime.drill.checks import read_checks
from specdsl_runtime.drill.drill_run import DrillRun, FastExecutor
from specdsl_runtime.drill.episodes import check_episodes, check_errors
from specdsl_runtime.drill.findings import DrillReport
from specdsl_runtime.drill.projection import project
from specdsl_runtime.drill.receipt import remember
from specdsl_runtime.drill.reuse import forecast_reuse
from specdsl_runtime.drill.sample import sample
from specdsl_runtime.drill.stand_in import stand_in
from specdsl_runtime.drill.synthetic import imported_outcomes, made_up_rows, with_unknowns_of
from specdsl_runtime.execution.jobs import JobResources
from specdsl_runtime.execution.pins import check_git_pins
from specdsl_runtime.executors.attempt_spec import runner
from specdsl_runtime.journal.folder import RunFolder
from specdsl_runtime.meter.providers import litellm as litellm_provider
from specdsl_runtime.meter.providers.routing import sender
from specdsl_runtime.run import Run
from specdsl_runtime.secrets import declared_secrets, require_secrets
from specdsl_runtime.store.analysis_inputs import AnalysisInputs
from specdsl_runtime.store.input_hashes import take_earlier_runs
from specdsl_runtime.workspace import Workspace


@dataclass(frozen=True)
class DrillOptions:
    episodes: int  # for each stage and arm
    spend: Decimal | None = None  # in dollars; None keeps the drill free
    review: Callable[[Compilation], None] = lambda compilation: None
    announce: Callable[[int], None] = lambda episodes: None  # just before anything is spent
    reuse: ReuseOptions = NO_REUSE


def drill(workspace: Workspace, options: DrillOptions) -> DrillReport:
    frozen = workspace.written_plan()
    if frozen is None and workspace.run.started:
        frozen = Run.read(workspace.run, text_optional=True).state.plan
    plan, compilation = workspace.compile(frozen)
    options.review(compilation)
    if options.spend is not None:
        _require_live(plan)
    found = DrillReport(plan_hash(plan), compilation.text)
    forecast_reuse(found, workspace, compilation, options.reuse)
    with own_modules(), _variables(SPECDSL_DRILL="1", SPECDSL_CLOCK_SPEED="1"):
        _free(found, workspace, plan, compilation, options.episodes)
    if options.spend is not None and found.passed:
        with own_modules(), _variables(SPECDSL_DRILL="1", SPECDSL_DRILL_LIVE="1", SPECDSL_CLOCK_SPEED="1"):
            _live(found, workspace, plan, compilation, options)
    remember(workspace.spec_path, plan, passed=found.passed)
    return found


def _free(found: DrillReport, workspace: Workspace, plan: Plan, compilation: Compilation, count: int) -> None:
    """Runs the sampled episodes against a stand-in model, and then the analysis on made-up data."""
    folder, episodes = workspace.folder, sample(plan, count, suspects=True)
    with _as_fault(found, "spec"):
        refuse_embedded_secrets(plan, compilation)
        check_batched_models(plan)
    with _as_fault(found, "pin"):
        check_git_pins(plan, folder)
    if not _check_environments(found, plan, episodes, folder):
        return
    for name in sorted(declared_secrets(plan)):
        if not os.environ.get(name, "").strip():
            found.warn(f"secret {name}", "It is not set, so the drill left it empty.", "`execute` needs it.")
    small = replace(compilation, plan=plans.free_plan(plan, episodes))
    with (
        scratch_folder() as scratch,
        DrillRun.own(RunFolder(scratch), small, workspace.spec_path.name) as run,
        AnalysisInputs(run) as supply,
    ):
        assert isinstance(run, DrillRun)
        with _as_fault(found, "source"):
            take_earlier_runs(run, folder)
        send = stand_in(plan, folder)
        executor = FastExecutor(send, live=False)
        imported = imported_outcomes(plan, episodes)
        _run_drill(found, run, JobResources(folder, send, executor, imported, real_providers=False))
        check_episodes(found, plan, run, executor)
        whole = plans.analysis_plan(plan)
        drilled = rows_in_force(run.state)
        rows = made_up_rows(whole, drilled)
        kinds = {kind: supply(whole, own) for kind, own in rows.items()}
        read_checks(found, whole, run, supply(whole, with_unknowns_of(whole, drilled, rows["random"])))
        check_analysis(found, whole, run, kinds)


def _check_environments(
    found: DrillReport, plan: Plan, episodes: Sequence[PlannedEpisode], folder: Path
) -> bool:
    """Finds what `execute` would refuse at once. Gives whether every environment can be loaded."""
    loaded = True
    for stage in plan.design.stages:
        kind = stage.environment.kind
        try:
            if stage.environment.imports_results:
                found.imports_results = True
                check_settings(plan, [episode for episode in episodes if episode.stage == stage.name])
            else:
                runner(kind, folder)
        except SpecdslError as error:
            found.fail(f"environment {kind}", error.message, error.hint)
            loaded = loaded and stage.environment.imports_results
    return loaded


def _require_live(plan: Plan) -> None:
    if not plan.design.models or all(stage.environment.imports_results for stage in plan.design.stages):
        raise InputError("This study calls no model, so --live has nothing to measure.", "Leave out --live.")
    require_secrets(plan)


def _live(
    found: DrillReport, workspace: Workspace, plan: Plan, compilation: Compilation, options: DrillOptions
) -> None:
    assert options.spend is not None
    folder, episodes = workspace.folder, sample(plan, options.episodes, suspects=False)
    calls_provider = preflight(plan, compilation, folder)
    options.announce(len(episodes))
    if calls_provider:
        litellm_provider.preload()
    small = replace(compilation, plan=plans.live_plan(plan, episodes, options.spend))
    kept = workspace.spec_path.with_suffix(".drills") / f"{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}"
    with Run.own(RunFolder(kept), small, workspace.spec_path.name) as run:
        send = sender(folder)
        executor = FastExecutor(send, live=True)
        _run_drill(found, run, JobResources(folder, send, executor, imported_outcomes(plan, episodes)))
        check_errors(found, run.state, executor, live=True)
        found.live = project(found, plan, run, executor, options.spend)


def _run_drill(found: DrillReport, run: Run, resources: JobResources) -> None:
    run_session(run, resources, lambda state, waits: None)
    state = run.state
    while state.pause and state.pause.cause == "cap" and not state.closing:
        run_session(run, resources, lambda state, waits: None)  # a drill's cap is not for amending
    if state.pause and state.pause.cause == "interrupt":
        raise KeyboardInterrupt
    if state.status in ("paused", "aborted") or state.stop_reason:
        hint = "A real run would too. Remove the cause, and drill again."
        found.fail("run", f"The drill {state.status} early. {state.reason}", hint)


@contextmanager
def _as_fault(found: DrillReport, place: str) -> Iterator[None]:
    try:
        yield
    except SpecdslError as error:
        found.fail(place, error.message, error.hint)


@contextmanager
def _variables(**values: str) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)
