"""Runs or resumes a study, then writes its verdict."""

import asyncio
import sys
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, chdir
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from specdsl.analysis.run_record import RunRecord
from specdsl.compiler.pipeline import Compilation
from specdsl.plan.model import Plan
from specdsl.records.provenance import DrillRecorded, PlanReviewed
from specdsl_environments.usercode import own_modules
from specdsl_runtime.commands.earlier_runs import NO_REUSE, EarlierRuns, ReuseOptions, closed_plan
from specdsl_runtime.commands.preflight import preflight
from specdsl_runtime.control.looks import rules_version
from specdsl_runtime.drill.receipt import check_drill
from specdsl_runtime.evidence import registration
from specdsl_runtime.execution.jobs import JobResources
from specdsl_runtime.execution.owner import Owner, Watcher
from specdsl_runtime.execution.unpinned_code import record_code, require_same_code
from specdsl_runtime.executors.isolation import with_isolation
from specdsl_runtime.executors.local import BatchesStayLocal, Executor, LocalExecutor
from specdsl_runtime.journal.rescue import require_folder_back
from specdsl_runtime.journal.writer import is_locked
from specdsl_runtime.memory import collect_if_large
from specdsl_runtime.meter.providers import litellm as litellm_provider
from specdsl_runtime.meter.providers.interface import Send
from specdsl_runtime.meter.providers.routing import sender
from specdsl_runtime.run import Run, require_started
from specdsl_runtime.store import input_hashes
from specdsl_runtime.store.analysis_inputs import AnalysisInputs
from specdsl_runtime.store.outcomes import analysed
from specdsl_runtime.store.publish import publish
from specdsl_runtime.workspace import Workspace


@dataclass(frozen=True)
class ExecuteOptions:
    # Sees the registered plan and the spec's warnings before anything is spent, and may refuse them.
    review: Callable[[Plan, Compilation], None] = lambda plan, compilation: None
    watch: Watcher = lambda state, waits: None
    executor: Callable[[Run, Path, Send], Executor] | None = None  # given the spec's folder
    notify: Callable[[str], None] = lambda message: print(message, file=sys.stderr)
    reuse: ReuseOptions = NO_REUSE


def execute(workspace: Workspace, options: ExecuteOptions) -> RunRecord:
    require_folder_back(workspace.run)
    with own_modules(), ExitStack() as held:
        run, launch = _open(workspace, options, held)
        collect_if_large(len(run.state.episodes))  # the plans that were compiled and read to check it
        if launch:
            run_session(run, launch.resources, options.watch)
            record_code(run, workspace.folder, launch.unpinned, after_session=True)
        return conclude(run, workspace)


class _Launch(NamedTuple):
    resources: JobResources
    unpinned: tuple[str, ...]


def _open(workspace: Workspace, options: ExecuteOptions, held: ExitStack) -> tuple[Run, _Launch | None]:
    """The run, and what its session needs unless it has closed."""
    replaced = closed_plan(workspace) if options.reuse.again else None
    run = held.enter_context(Run.own(workspace.run)) if workspace.run.started and not replaced else None
    written = workspace.written_plan() or replaced
    plan, compilation = workspace.compile_locked(run.state) if run else workspace.compile(written)
    if run or not options.reuse.again:
        workspace.require_current(written, plan)
    options.reuse.check(plan, run.state if run else None)
    if run is None:
        options.review(plan, compilation)
    else:
        # Warnings are for a draft, which can still be fixed for free.
        options.review(run.state.registered, replace(compilation, diagnostics=()))
        input_hashes.check_inputs_unchanged(run, workspace.folder)
    if written is None:
        workspace.write_plan(compilation)
    if run is None or not run.state.closing:
        return _launch(workspace, run, compilation, options, held)
    require_same_code(run, workspace.folder)
    options.notify(f"Nothing ran: this run closed earlier, as {run.state.status}. Its verdict follows.")
    return run, None


def _launch(
    workspace: Workspace, run: Run | None, compilation: Compilation, options: ExecuteOptions, held: ExitStack
) -> tuple[Run, _Launch]:
    """Whatever can refuse the study does so before its journal starts, while the spec is still a draft."""
    plan, folder = compilation.plan, workspace.folder
    assert plan is not None
    drilled = check_drill(workspace.spec_path, plan, run.state if run else None)
    calls_provider = preflight(plan, compilation, folder)
    imported = input_hashes.read_imports(plan, folder)
    earlier = EarlierRuns(workspace, options.reuse, run, held)
    if run is None and options.reuse.again:
        workspace.write_plan(compilation)
        if not (earlier.paths or options.reuse.fresh):
            options.notify(
                f"--again found no earlier run at {workspace.run.path.name}, so every reply will be bought. "
                "To take them from a run with another name, add --reuse RUN."
            )
    evidence = registration.obtain_owed(workspace, run, plan)
    if run is None:
        earlier.make_way()
        run = held.enter_context(Run.own(workspace.run, compilation, workspace.spec_path.name))
        workspace.require_started_on(run.state, compilation)
    registration.record(run, evidence)
    earlier.record(run)
    if drilled:
        run.record(DrillRecorded(passed=True))
    record_review(run, compilation)
    record_code(run, folder, compilation.unpinned)
    input_hashes.take_earlier_runs(run, folder)
    if imported:
        input_hashes.record_imports(run, imported)
    if calls_provider:
        litellm_provider.preload()
    send = sender(folder)
    if options.executor:
        executor: Executor = BatchesStayLocal(options.executor(run, folder, send), send)
    else:
        executor = with_isolation(LocalExecutor(send), run, folder, options.notify)
    outcomes = imported.outcomes if imported else {}
    replies = earlier.replies(plan, run.folder.blob)
    resources = JobResources(folder, send, executor, outcomes, options.notify, earlier=replies)
    return run, _Launch(resources, compilation.unpinned)


def record_review(run: Run, compilation: Compilation) -> None:
    """Keeps the warnings of the plan in force, once. A run that 0.1.0 closed is left under its rules."""
    state = run.state
    recorded = any(event.plan_hash == state.revision.plan_hash for event in state.events_of(PlanReviewed))
    if not recorded and not (state.closing and rules_version(state) == 1):
        run.record(PlanReviewed(state.revision.plan_hash, list(compilation.warnings)))


def run_session(run: Run, resources: JobResources, watch: Watcher) -> None:
    """Runs the study until it pauses or closes."""

    async def session() -> None:
        with AnalysisInputs(run) as inputs:
            await Owner(run, resources, inputs, watch).run_session()

    if not run.state.closing:
        with chdir(Path.cwd()):
            try:
                _run_to_end(session())
            finally:
                run.return_to_folder()


def conclude(run: Run, workspace: Workspace) -> RunRecord:
    """A bad file of late labels is an error, but never costs the rest of the verdict."""
    try:
        input_hashes.take_labels(run, workspace.folder)
    finally:
        record = publish(run)
    return record


def rewrite(workspace: Workspace) -> RunRecord:
    """The verdict again. A live run's documents are its owner's to write, so it is only read."""
    require_started(workspace.run)
    if is_locked(workspace.run.journal):
        return analysed(Run.read(workspace.run))
    with Run.own(workspace.run) as run:
        input_hashes.check_inputs_unchanged(run, workspace.folder)
        return conclude(run, workspace)


def _run_to_end(session: Coroutine[Any, Any, None]) -> None:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as thread:  # a notebook already has a loop on this thread
            thread.submit(asyncio.run, session).result()
        return
    asyncio.run(session)
