"""The owner's loop: it carries out the state machine's decisions, and journals what comes of them."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from importlib.metadata import version
from typing import TypedDict

from specdsl.records.base import Record
from specdsl.records.sessions import HaltRequested, ProcessSuspended, RunClosed, RunLaunched, RunResumed, Tick
from specdsl_runtime.control.decisions import (
    CloseRun,
    Decision,
    Grade,
    Grant,
    Interrupt,
    Ping,
    Refuse,
    RunProbe,
    Start,
)
from specdsl_runtime.control.endings import INTERRUPTED, seconds_to_deadline
from specdsl_runtime.control.machine import Machine
from specdsl_runtime.control.rule_checker import DataLoader
from specdsl_runtime.control.state import RunState
from specdsl_runtime.execution.jobs import JobResources, Jobs
from specdsl_runtime.execution.open_files import lowered_concurrency, raise_file_limit
from specdsl_runtime.execution.signals import on_signals
from specdsl_runtime.execution.suspends import SuspendWatch
from specdsl_runtime.meter.batches.delivery import BatchDelivery
from specdsl_runtime.meter.listed_rates import unlisted
from specdsl_runtime.meter.providers import routing
from specdsl_runtime.meter.session import Meter
from specdsl_runtime.meter.traffic.control import PendingCall, TrafficControl, Wait
from specdsl_runtime.run import Run
from specdsl_runtime.secrets import fingerprints

Watcher = Callable[[RunState, Sequence[Wait]], None]

_POLL_SECONDS = 0.1
_HEARTBEAT_SECONDS = 60.0  # the most running time that a crash can hide from a time cap


class Owner:
    def __init__(self, run: Run, resources: JobResources, load_data: DataLoader, watch: Watcher) -> None:
        self._run, self._resources, self._watch = run, resources, watch
        self._machine = Machine(run.state, load_data, self._fit_open_files())
        self._traffic = TrafficControl(run.state, self._advance, self._ping_for)
        self._meter = Meter(run, self._machine, self._traffic, self._advance)
        self._batches = BatchDelivery(self._meter, self._spawn, resources.notify)
        self._meter.batches = self._batches if resources.real_providers else None
        self._jobs = Jobs(self._meter, resources)
        self._interrupted = False
        self._suspends = SuspendWatch()
        self._tasks: set[asyncio.Future[None]] = set()
        self._over: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def _fit_open_files(self) -> dict[str, int]:
        plan = self._run.state.plan
        limit = raise_file_limit(plan)
        lowered = {} if limit is None else lowered_concurrency(plan, limit)
        if lowered:
            self._resources.notify(
                f"This process may open only {limit} files, so the concurrency is lowered to "
                f"{min(lowered.values())}. To run at the spec's, raise the hard limit (`ulimit -Hn`)."
            )
        return lowered

    async def run_session(self) -> None:
        """One session: until the run pauses or closes."""
        state = self._run.state
        secrets = fingerprints(state.plan, state.start.salt)
        try:
            with on_signals(self._interrupt), self._suspends:
                self._run.take_suspension = self._take_suspension
                self._run.record(RunResumed(secrets) if state.launched else RunLaunched(secrets))
                if rates := unlisted(state):
                    self._run.record(rates)
                self._batches.resume()
                while not self._over.done():
                    self._poll()
                    await asyncio.wait([self._over], timeout=min(_POLL_SECONDS, self._until_deadline()))
            self._over.result()
            self._watch(state, ())
            if calls := len(state.submissions.carried):
                self._resources.notify(
                    f"The provider goes on with {calls:,} batched call{'s' * (calls > 1)}. "
                    "Resuming collects the results, and `specdsl abort` cancels."
                )
        finally:
            self._run.take_suspension = float
            for task in self._tasks:
                task.cancel()
            if self._tasks:
                await asyncio.wait(self._tasks, timeout=5)
            await self._resources.executor.close()
            await routing.close()

    def _until_deadline(self) -> float:
        """In real seconds."""
        run = self._run
        waited = run.clock.now() - run.state.time
        return (
            max(
                0.0,
                min(seconds_to_deadline(run.state) - waited, _HEARTBEAT_SECONDS * run.clock.speed - waited),
            )
            / run.clock.speed
        )

    def _poll(self) -> None:
        state = self._run.state
        self._run.take_requests()
        self._notice_swapped_folder()
        if state.abort_reason or self._interrupted:
            self._jobs.cut_short(patient=not state.abort_reason)
        if self._until_deadline() == 0:
            self._run.record(Tick())
        if state.live and (seconds := self._take_suspension()):
            self._run.record(ProcessSuspended(round(seconds * self._run.clock.speed, 3)))
        if state.live and not state.pause and (halt := self._traffic.out_of_patience()):
            self._run.record(halt)
        self._batches.poll()
        self._advance()
        self._watch(state, [*self._traffic.waits(), *self._batches.waits()])

    def _take_suspension(self) -> float:
        if seconds := self._suspends.take():
            self._traffic.excuse(seconds)
        return seconds

    def _ping_for(self, waiting: PendingCall) -> None:
        self._spawn(self._jobs.ping_for(waiting))

    def _notice_swapped_folder(self) -> bool:
        """Calls that were journaled where no later session looks would be bought again."""
        run = self._run
        if not run.state.live or run.state.pause or run.writer.failure or run.writer.in_place():
            return False
        reason = "Its folder was replaced, as by `git stash -u` or a sync client. No reply was lost."
        run.record(HaltRequested("folder", reason))
        return True

    def _interrupt(self) -> None:
        self._interrupted = True
        if calls := len(self._run.state.in_flight) - len(self._run.state.submissions.calls):
            self._resources.notify(
                f"Stopping. Waiting for {calls} call{'s' * (calls > 1)} in flight, up to the model's "
                "timeout, to keep what is paid for. A second signal stops at once."
            )
        if self._run.state.live and not self._run.writer.failure:
            self._run.record(HaltRequested("interrupt", "It was interrupted."))

    def _advance(self) -> None:
        """Carry out decisions until the machine has none, or until it is time to look at the inbox."""
        pause_at = time.monotonic() + 5 * _POLL_SECONDS
        try:
            while not self._over.done() and (decision := self._machine.next()):
                self._perform(decision)
                if time.monotonic() > pause_at:
                    asyncio.get_running_loop().call_soon(self._advance)
                    break
            if self._run.writer.failure:
                raise self._run.writer.failure
        except Exception as error:
            self._fail(error)
        if not self._run.state.live and not self._over.done():
            self._over.set_result(None)

    def _fail(self, error: BaseException) -> None:
        if not self._over.done():
            self._over.set_exception(error)

    def _perform(self, decision: Decision) -> None:
        match decision:
            case Record():
                self._run.record(decision)
            case CloseRun(status, reason):
                self._run.record(RunClosed(status, reason, **renderer()))
            case Start(progress):
                if rest := self._jobs.start(progress):
                    self._spawn(rest)
            case Interrupt(progress, ending):
                self._jobs.sessions[progress].impose(ending)
            case Grant(waiter):
                self._meter.answer(waiter, INTERRUPTED if self._notice_swapped_folder() else None)
            case Refuse(waiter, ending):
                self._meter.answer(waiter, ending)
            case RunProbe():
                self._spawn(self._jobs.probe(decision), decision)
            case Ping():
                self._spawn(self._jobs.ping(decision), decision)
            case Grade():
                self._spawn(self._jobs.grade(decision), decision)

    def _spawn(self, job: Awaitable[None], decision: RunProbe | Ping | Grade | None = None) -> None:
        async def finish() -> None:
            try:
                await job
            except Exception as error:
                self._fail(error)
            if decision:
                self._machine.finished(decision)
            self._advance()

        task = self._over.get_loop().create_task(finish())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


class RendererVersions(TypedDict):
    version: str
    matplotlib: str


def renderer() -> RendererVersions:
    """What draws the documents. `verify` compares them byte for byte only under the same."""
    return {"version": version("specdsl"), "matplotlib": version("matplotlib")}
