"""Gathers reserved calls into submissions, follows each to its end, and books what comes back.

A call belongs to the run and not to the attempt that made it. So its result is booked whether or not anyone
still waits for it, and a later attempt replays it.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count
from typing import TYPE_CHECKING

from specdsl.analysis.layout import setup_for
from specdsl.plan.setup import ModelSetup
from specdsl.records.sessions import HaltRequested
from specdsl.records.submissions import SubmissionAccepted, SubmissionBegan, SubmissionRefused
from specdsl_runtime.control.endings import imposed_ending
from specdsl_runtime.control.episode_state import CallState
from specdsl_runtime.control.submissions import Submission
from specdsl_runtime.formats.interface import Json
from specdsl_runtime.meter.batches.apis import BatchApi, RemoteBatch, Result, api_for, body_for, queue_is_full
from specdsl_runtime.meter.batches.items import BatchItem, grouped
from specdsl_runtime.meter.batches.search import BatchSearch
from specdsl_runtime.meter.booking import Bookkeeper
from specdsl_runtime.meter.faults import NO_SUCH_ROUTE, ProviderFault
from specdsl_runtime.meter.providers.interface import Sent
from specdsl_runtime.meter.providers.transport import Received
from specdsl_runtime.meter.requests import Request, expand
from specdsl_runtime.meter.reuse import run_id
from specdsl_runtime.meter.traffic.control import Wait
from specdsl_runtime.meter.traffic.outages import real_patience

if TYPE_CHECKING:
    from specdsl_runtime.meter.session import Meter

# All in real seconds.
_QUIET, _LONGEST_GATHERING = 0.2, 60.0
_FIRST_WAIT, _LONGEST_WAIT = 0.2, 60.0
_SEARCH = 10.0  # a list of batches may lag behind their creation
_CANCELLING, _ABORTING = 660.0, 30.0  # OpenAI allows itself ten minutes to cancel
_RESULTS_KEPT = 30 * 86_400.0
_READS = 3  # of results that lack an item
_UNSENT = ProviderFault("retry", "Its episode ended before it was submitted.")

Answer = asyncio.Future[Sent | ProviderFault | None]  # None if its session is ending


class _SessionOver(Exception):
    """The run has paused. What was submitted stays with its provider."""


class _Backoff:
    """Waits that start short and grow, and how long the provider has been failing."""

    def __init__(self) -> None:
        self._seconds = _FIRST_WAIT
        self.failing_since: float | None = None

    def next(self, at_least: float | None = None) -> float:
        seconds, self._seconds = self._seconds, min(self._seconds * 1.3, _LONGEST_WAIT)
        return max(seconds, at_least or 0)


class BatchDelivery:
    def __init__(
        self, meter: Meter, spawn: Callable[[Awaitable[None]], None], notify: Callable[[str], None]
    ) -> None:
        self._meter, self._run, self._state = meter, meter.run, meter.run.state
        self._spawn, self._notify = spawn, notify
        self._items: dict[int, BatchItem] = {}  # by call
        self._gathered: list[BatchItem] = []
        self._first_gathered = self._last_gathered = 0.0
        self._aborted = asyncio.Event()
        self._left: list[Submission] = []  # no longer followed, since the run is pausing
        self._wakes: dict[_Backoff, float] = {}
        # A `custom_id` is never used twice, even after a refusal or by another run.
        self._prefix, self._tries = f"specdsl-{run_id(self._state)}", count(1)

    def resume(self) -> None:
        """Follows what earlier sessions submitted, each under the plan that it was reserved under."""
        state, revisions = self._state, self._state.revisions
        for submission in state.submissions.open.values():
            revision = next(one for one in reversed(revisions) if one.n < submission.id)
            plan, calls = state.load_plan(revision.plan), list(submission.calls.values())
            requests = expand([call.id for call in calls], self._run.fetch)
            for call in calls:
                model = setup_for(plan, call.progress.episode).models[call.role]
                request = self._run.scrubber.restore(requests[call.id])
                self._items[call.id] = BatchItem(call, model, request, body_for(model, request) or {})
            self._start(self._follow(submission))

    def add(self, call: CallState, model: ModelSetup, request: Request, body: Json) -> Answer:
        answer: Answer = asyncio.get_running_loop().create_future()
        item = self._items[call.id] = BatchItem(call, model, request, body, answer)
        self._last_gathered = time.monotonic()
        if not self._gathered:
            self._first_gathered = self._last_gathered
        self._gathered.append(item)
        return answer

    def poll(self) -> None:
        """Submits what has gathered, once no more is about to join it."""
        state, now = self._state, time.monotonic()
        if state.abort_reason:
            self._abort()
        if state.pause or state.abort_reason:
            for item in self._items.values():
                item.give(None)
        if not self._gathered:
            return
        quiet = now - self._last_gathered > _QUIET
        quiet = quiet and all(progress.idle_since is not None for progress in state.running.values())
        if quiet or now - self._first_gathered > _LONGEST_GATHERING:
            gathered, self._gathered = self._gathered, []
            for items in grouped(gathered):
                self._start(self._submit(items, _Backoff()))

    def _abort(self) -> None:
        """Releases what is not yet submitted. It may overtake a pause, which had left the batches alone."""
        self._aborted.set()
        submissions = self._state.submissions
        self._gathered = []
        if unsent := [item for call, item in self._items.items() if call not in submissions.places]:
            self._fail(unsent, _UNSENT)
        while self._left:
            if (submission := self._left.pop()).id in submissions.open:
                self._start(self._follow(submission))

    def waits(self) -> Iterator[Wait]:
        if calls := len(self._state.submissions.calls):
            cause = f"the next check on {calls:,} batched call{'s' * (calls > 1)}"
            yield Wait(cause, min(self._wakes.values(), default=0.0) - time.monotonic())

    def _start(self, work: Awaitable[None]) -> None:
        async def until_paused() -> None:
            with suppress(_SessionOver):
                await work

        self._spawn(until_paused())

    def _require_session(self, *, unpaused: bool = True) -> None:
        state = self._state
        if not state.live or (unpaused and state.pause and not state.abort_reason):
            raise _SessionOver

    async def _sleep(self, backoff: _Backoff, at_least: float | None = None) -> None:
        seconds = 0.5 if self._aborted.is_set() else backoff.next(at_least)
        self._wakes[backoff] = time.monotonic() + seconds
        woken = asyncio.Event() if self._aborted.is_set() else self._aborted
        with suppress(TimeoutError):
            await asyncio.wait_for(woken.wait(), seconds)
        del self._wakes[backoff]
        self._require_session()

    def _note_fault(self, item: BatchItem, fault: ProviderFault, backoff: _Backoff) -> None:
        """Pauses the run for a bad key, or once the provider has failed for the schedule's `patience`."""
        self._require_session()
        state, now = self._state, time.monotonic()
        backoff.failing_since = backoff.failing_since or now
        stages = (
            stage for stage in state.plan.design.stages if stage.name == item.call.progress.episode.stage
        )
        patience = real_patience(next(stages, state.plan.design.stages[0]).schedule, state.start.clock_speed)
        if state.abort_reason:
            return
        if fault.kind == "account":
            reason = f"The provider refused {item.model.role}'s key or credit: {fault}"
            self._run.record(HaltRequested("account", reason))
        elif now - backoff.failing_since >= patience:
            reason = (
                f"The batch API of {item.model.name} failed for the schedule's `patience`. The last: {fault}"
            )
            self._run.record(HaltRequested("provider", reason))
        self._require_session()

    def _wanted(self, call: CallState) -> bool:
        state, progress = self._state, call.progress
        if state.abort_reason or progress.status == "invalid":
            return False
        if call.purpose != "episode":
            return True
        ending = imposed_ending(state, progress)
        return not progress.done and (ending is None or ending.status == "interrupted")

    def _book(self, outcomes: Mapping[BatchItem, Sent | ProviderFault]) -> None:
        """All in one step, so that no pause falls between two results of a batch."""
        self._require_session(unpaused=False)
        for item, outcome in outcomes.items():
            call, clock = item.call, self._run.clock
            if call.state != "in_flight":
                continue  # an abort released it meanwhile
            seconds = max(0.0, clock.now() - call.time) / clock.speed
            keeper = Bookkeeper(self._state, item.model)
            self._meter.book(call.id, keeper, item.model, item.request, outcome, seconds)
            self._items.pop(call.id).give(outcome)

    def _fail(self, items: Sequence[BatchItem], fault: ProviderFault) -> None:
        self._book(dict.fromkeys(items, fault))

    async def _submit(self, items: list[BatchItem], backoff: _Backoff) -> None:
        self._require_session()
        api = api_for(items[0].model)
        bodies = {f"{self._prefix}-{item.call.id}-{next(self._tries)}": item.body for item in items}
        try:
            file = await api.upload(bodies) if any(self._wanted(item.call) for item in items) else None
        except ProviderFault as fault:
            return await self._after_refusal(items, fault, backoff)
        self._require_session()
        if unwanted := {item for item in items if not self._wanted(item.call)}:
            self._fail([item for item in items if item in unwanted], _UNSENT)
            if rest := [item for item in items if item not in unwanted]:
                await self._submit(rest, backoff)
            return None
        custom_ids = {custom_id: item.call.id for custom_id, item in zip(bodies, items, strict=True)}
        submission = self._state.submissions.open[self._run.record(SubmissionBegan(custom_ids, file))]
        self._meter.machine.submitting += 1
        try:
            await self._run.writer.durable()
            self._run.record(SubmissionAccepted(submission.id, (await api.create(bodies, file)).id))
            failure = None
        except ProviderFault as fault:
            failure = fault
        finally:
            self._meter.machine.submitting -= 1
        if failure and failure.kind != "lost" and (failure.status or 0) < 500:
            self._run.record(SubmissionRefused(submission.id, failure.message))
            return await self._after_refusal(items, failure, backoff)
        return await self._follow(
            submission, failure if failure and failure.kind != "lost" else None, backoff
        )

    async def _after_refusal(self, items: list[BatchItem], fault: ProviderFault, backoff: _Backoff) -> None:
        """Nothing ran. Halves find both a limit on size and a single request that is at fault."""
        self._require_session()
        if fault.status in NO_SUCH_ROUTE:
            return self._fail(items, ProviderFault("rejected", f"its address has no batch API: {fault}"))
        if fault.kind == "account":
            return self._fail(items, fault)
        full, submissions = queue_is_full(fault), self._state.submissions.open
        others = set(submissions) if full else set()
        while others and others <= submissions.keys() and not self._state.abort_reason:
            await self._sleep(backoff)  # the account's queue has room again when one of them ends
        if not others and len(items) > 1 and (full or fault.kind == "rejected" or fault.status == 413):
            for half in (items[: len(items) // 2], items[len(items) // 2 :]):
                self._start(self._submit(half, _Backoff()))
            return None
        if not full and (fault.kind == "rejected" or fault.status == 413):
            return self._fail(items, fault)
        if not others:
            self._note_fault(items[0], fault, backoff)
            await self._sleep(backoff, fault.retry_after)
        return self._start(self._submit(items, backoff))

    async def _follow(
        self, submission: Submission, doubt: ProviderFault | None = None, tries: _Backoff | None = None
    ) -> None:
        try:
            await self._await_results(submission, doubt, tries)
        except _SessionOver:
            self._left.append(submission)

    async def _await_results(
        self, submission: Submission, doubt: ProviderFault | None, tries: _Backoff | None
    ) -> None:
        """Polls until the batch ends. `doubt` is a server's error, which may not mean that it made none."""
        items = {custom_id: self._items[call.id] for custom_id, call in submission.calls.items()}
        first, every = next(iter(items.values())), list(items.values())
        api, backoff, reads = api_for(first.model), _Backoff(), count(1)
        search_until = time.monotonic() + (_SEARCH / 4 if doubt else _SEARCH) / self._state.start.clock_speed
        search = BatchSearch(api, submission, self._state.submissions.batches)
        unwanted_since, cancelled, wait = None, False, None
        while True:
            await self._sleep(backoff, wait)
            now, wait = time.monotonic(), None
            if not any(self._wanted(item.call) for item in every):
                unwanted_since = unwanted_since or now
            try:
                if submission.batch is None:
                    if found := await search.look():
                        self._require_session(unpaused=False)
                        self._run.record(SubmissionAccepted(submission.id, found))
                    elif not search.undecided and now >= search_until:
                        if doubt is None:
                            return self._lose(every, "the provider lists no batch that holds it")
                        return await self._refused(submission, every, doubt, tries)
                if submission.batch is not None:
                    batch = await api.retrieve(submission.batch)
                    if batch.failure and (batch.failure.status or queue_is_full(batch.failure)):
                        return await self._refused(submission, every, batch.failure, tries)
                    if batch.failure:
                        return self._fail(every, batch.failure)
                    if batch.ended:
                        results = await api.results(batch)
                        if items.keys() <= results.keys() or next(reads) >= _READS:
                            return self._collect(api, batch, items, results)
                    elif unwanted_since and not cancelled:
                        await api.cancel(batch.id)
                        cancelled, backoff = True, _Backoff()
                backoff.failing_since = None
            except ProviderFault as fault:
                clock, wait = self._run.clock, fault.retry_after
                expired = (clock.now() - submission.time) / clock.speed > _RESULTS_KEPT
                if fault.status in NO_SUCH_ROUTE and (expired or submission.batch is None):
                    return self._lose(every, fault.message)
                self._note_fault(first, fault, backoff)
            if unwanted_since and now - unwanted_since > (
                _ABORTING if self._state.abort_reason else _CANCELLING
            ):
                name = f"batch {submission.batch}" if submission.batch else "its batch"
                how = "was still being cancelled" if cancelled else "could not be cancelled"
                return self._lose(every, f"{name} {how}")

    async def _refused(
        self, submission: Submission, items: list[BatchItem], fault: ProviderFault, tries: _Backoff | None
    ) -> None:
        self._require_session()
        self._run.record(SubmissionRefused(submission.id, fault.message))
        await self._after_refusal(items, fault, tries or _Backoff())

    def _collect(
        self, api: BatchApi, batch: RemoteBatch, items: Mapping[str, BatchItem], results: Mapping[str, Result]
    ) -> None:
        """An item with no result is taken not to have run only if the provider's own count agrees."""
        missing = ProviderFault("lost", f"batch {batch.id} ended with no result for it")
        if batch.succeeded == sum(isinstance(result, Received) for result in results.values()):
            missing = ProviderFault("retry", missing.message)
        self._book(
            {
                item: api.outcome(results.get(custom_id, missing), item.request, item.body)
                for custom_id, item in items.items()
            }
        )

    def _lose(self, items: Sequence[BatchItem], why: str) -> None:
        self._fail(items, ProviderFault("lost", f"its fate is unknown, so it is not sent again: {why}"))
        calls = f"{len(items):,} batched call{'s' * (len(items) > 1)}"
        self._notify(f"The fate of {calls} is unknown: {why}. See the provider's console.")
