"""The owner's side of the meter, for one attempt, ping or grade: reserve, settle and replay."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any

from msgspec import structs

from specdsl.errors import IntegrityError
from specdsl.plan.setup import SCRIPTED, ModelSetup
from specdsl.records.base import Record
from specdsl.records.calls import (
    CallFailed,
    CallReplayed,
    CallReserved,
    CallSettled,
    Purpose,
    ReplayDiverged,
    RequestTurnedAway,
    TextStored,
)
from specdsl.records.episodes import MeasuresReported, StateSaved, StepTaken
from specdsl.records.sessions import AbortRequested
from specdsl_environments.episode import Reply
from specdsl_runtime.control.decisions import Ending, Waiter
from specdsl_runtime.control.endings import INTERRUPTED, refusal
from specdsl_runtime.control.episode_state import CallState, EpisodeState
from specdsl_runtime.control.ledger import NOTHING
from specdsl_runtime.control.machine import Machine
from specdsl_runtime.meter import bounds
from specdsl_runtime.meter.batches.apis import body_for
from specdsl_runtime.meter.batches.delivery import Answer, BatchDelivery
from specdsl_runtime.meter.booking import Bookkeeper
from specdsl_runtime.meter.faults import ProviderFault
from specdsl_runtime.meter.prepare import has_brief
from specdsl_runtime.meter.pricing import Tariff
from specdsl_runtime.meter.providers.interface import Sent
from specdsl_runtime.meter.requests import Outline, Prefixes, Request
from specdsl_runtime.meter.reuse import EarlierReplies
from specdsl_runtime.meter.server_state import ServerState
from specdsl_runtime.meter.stored_replies import read_reply, restored, stored_reply
from specdsl_runtime.meter.traffic.control import PendingCall, TrafficControl
from specdsl_runtime.run import Run

_MOST_KEEPERS = 256
_NOTES: dict[str, Callable[..., Record]] = {
    "step": StepTaken,
    "report": MeasuresReported,
    "turn_away": RequestTurnedAway,
}


class Meter:
    """What all meter sessions share. Every model call of a run passes here."""

    def __init__(
        self, run: Run, machine: Machine, traffic: TrafficControl, advance: Callable[[], None]
    ) -> None:
        self.run = run
        self.machine = machine
        self.traffic = traffic
        self.advance = advance
        self.openings: dict[bytes, Outline] = {}
        self.waiting: dict[Waiter, Callable[[Ending | None], None]] = {}
        self.last_parameters: dict[str, Any] = {}
        self.earlier: EarlierReplies | None = None
        self.batches: BatchDelivery | None = None  # None where a stand-in answers every call
        self._keepers: dict[int, Bookkeeper] = {}

    def keeper(self, model: ModelSetup) -> Bookkeeper:
        """Kept by identity, since episodes share a model's setup unless it reads their keys."""
        if (keeper := self._keepers.get(id(model))) is None:
            if len(self._keepers) >= _MOST_KEEPERS:
                self._keepers.clear()
            keeper = self._keepers[id(model)] = Bookkeeper(self.run.state, model)  # which keeps it alive
        return keeper

    def answer(self, waiter: Waiter, refused: Ending | None) -> None:
        self.waiting.pop(waiter)(refused)

    def book(
        self,
        call: int,
        keeper: Bookkeeper,
        model: ModelSetup,
        request: Request,
        outcome: Sent | ProviderFault,
        seconds: float,
    ) -> None:
        """Journals how a call ended, and what it cost."""
        duration = round(seconds, 3)
        if isinstance(outcome, Sent):
            reply = outcome.reply
            self.run.record(stored_reply(reply, request, self.run.scrubber))
            finish = "length" if reply.truncated else reply.choices[0].get("finish_reason")
            booked = keeper.booking(request, reply.usage)
            parameters = self._new_parameters(model, outcome)
            ending = _how_it_ended(outcome, finish)
            self.run.record(
                CallSettled(
                    call,
                    duration,
                    model=reply.model,
                    finish_reason=finish,
                    parameters=parameters,
                    **booked,
                    **ending,
                )
            )
        elif outcome.usage:
            booked = keeper.booking(request, outcome.usage)
            ending = (
                {"finish_reason": "error", "stop_reason": outcome.stop_reason} if outcome.stop_reason else {}
            )
            self.run.record(CallSettled(call, duration, error=outcome.message, **booked, **ending))
        else:
            released = outcome.kind not in ("lost", "empty")
            handled = outcome.cause if outcome.cause in getattr(model, "handles", ()) else None
            if handled:
                passed = {name: getattr(outcome, name) for name in ("message", "status", "cause", "body")}
                self.run.record(TextStored(wire=passed))
            self.run.record(
                CallFailed(
                    call, duration, outcome.kind, released, outcome.message, outcome.stop_reason, handled
                )
            )

    def _new_parameters(self, model: ModelSetup, sent: Sent) -> dict[str, Any] | None:
        """They are written only when they differ from the role's previous call."""
        if self.last_parameters.get(model.role) == sent.parameters:
            return None
        self.last_parameters[model.role] = sent.parameters
        return sent.parameters


class MeterSession:
    def __init__(
        self,
        meter: Meter,
        progress: EpisodeState,
        purpose: Purpose,
        models: Mapping[str, ModelSetup],
        *,
        replay: bool,
    ) -> None:
        self._meter, self._run = meter, meter.run
        self._progress, self._purpose, self._models = progress, purpose, models
        self._prefixes = Prefixes(meter.openings)
        self._waiters: set[Waiter] = set()
        self._open_calls: dict[int, Request] = {}
        self._tries: dict[int, PendingCall] = {}  # of the open calls
        self._to_retry: dict[str, list[PendingCall]] = {}  # by request
        self._endings: list[Ending] = []  # not yet heard
        self._listener: asyncio.Future[Ending] | None = None
        self._closed = False
        self._batched: list[Answer] = []
        self._batch_failures: dict[str, int] = defaultdict(int)  # by request
        self._recorded: dict[str, deque[CallState]] = defaultdict(deque)
        self._unanswered: set[str] = set()
        self._server_state = ServerState(progress, self._run.fetch)
        used = {*progress.used, *progress.handled}
        # Parallel branches have no one order, so there a request without a reply shows no mismatch.
        answered = [call for call in progress.calls if call.purpose == purpose and call.reply_at]
        self._in_order = purpose == "episode" and all(b.id > (a.reply_at or 0) for a, b in pairwise(answered))
        for call in progress.calls if replay else (call for call in progress.calls if call.batched):
            if call.purpose == purpose and call.reply_at is None and call.handled_at is None:
                self._unanswered.add(call.request_hash)
            elif call.purpose == purpose and call not in used:
                self._recorded[call.request_hash].append(call)

    async def reserve(self, role: str, request: Request) -> int | Reply | ProviderFault | Ending:
        """Gives a recorded reply if there is one, and otherwise waits for the request's worst case to fit."""
        model = self._models[role]
        if self._closed:
            return INTERRUPTED
        if not has_brief(model, request):
            await self.abort(
                f"A request of role {role} in {self._progress.episode.id} lacked its brief, and was not sent."
            )
            return Ending("cut", f"The request to {role} lacked its brief.")
        outline = Outline.of(model, request)
        if recorded := self._replay(outline) or self._reuse(model, request, outline):
            return recorded
        carried = self._server_state.carried_tokens(request)
        try:
            reservation = self._meter.keeper(model).reservation(request, self._extends(outline), carried)
        except bounds.Unbounded as unbounded:
            return Ending("error", str(unbounded))
        waiter = Waiter(
            self._progress, self._purpose, reservation.amount, role=role, features=reservation.features
        )
        if model.batched and self._meter.batches:
            return await self._through_batch(self._meter.batches, waiter, request, outline)
        answer = await self._wait(waiter, role, request, outline)
        if isinstance(answer, int):
            await self._durable(model)
        return answer

    async def _wait(self, waiter: Waiter, role: str, request: Request, outline: Outline) -> int | Ending:
        future: asyncio.Future[int | Ending] = asyncio.get_running_loop().create_future()
        if again := self._to_retry.get(outline.hash):
            pending = again.pop(0)
        else:
            model, size = self._models[role], len(repr(request))
            pending = self._meter.traffic.call(
                self._progress, self._purpose, model, size, waiter.amount.tokens
            )
        pending.enter()
        waiter.provider_ready, waiter.given_up = pending.ready, pending.given_up

        def answer(refused: Ending | None) -> None:
            self._waiters.discard(waiter)
            outcome = refused or self._write_reservation(waiter, role, request, outline)
            pending.leave()
            if isinstance(outcome, int):
                pending.send()
                self._tries[outcome] = pending
            if not future.done():
                future.set_result(outcome)

        self._ask(waiter, answer)
        return await future

    async def _through_batch(
        self, batches: BatchDelivery, waiter: Waiter, request: Request, outline: Outline
    ) -> Reply | ProviderFault | Ending:
        """One try, from its reservation to its result. The owner sends it, outside any rate limit."""
        model, state = self._models[waiter.role], self._run.state
        for call in self._progress.calls:
            if call.lost_in_batch and call.request_hash == outline.hash:
                return Ending("error", f"{model.role}: {call.error}", failure="provider")
        if (body := body_for(model, request)) is None:
            return ProviderFault("rejected", "`delivery = batch` cannot send this request")
        granted: asyncio.Future[Answer | Ending] = asyncio.get_running_loop().create_future()

        def answer(refused: Ending | None) -> None:
            self._waiters.discard(waiter)
            if not refused:
                call = state.calls[self._write_reservation(waiter, model.role, request, outline)]
                self._batched.append(batches.add(call, model, request, body))
            if not granted.done():
                granted.set_result(refused or self._batched[-1])

        waiter.batched = True
        self._ask(waiter, answer)
        if isinstance(result := await granted, Ending):
            return result
        if (outcome := await result) is None:
            return INTERRUPTED
        await self._durable(model)
        if isinstance(outcome, Sent):
            return outcome.reply
        self._batch_failures[outline.hash] += outcome.kind in ("retry", "empty")
        retries = state.plan.design.stage(self._progress.episode.stage).schedule.retries
        if self._batch_failures[outline.hash] > retries:
            return Ending("error", f"{model.role}: {outcome}", failure="provider")
        return outcome

    def _ask(self, waiter: Waiter, answer: Callable[[Ending | None], None]) -> None:
        self._waiters.add(waiter)
        self._meter.waiting[waiter] = answer
        self._meter.machine.ask(waiter)
        self._meter.advance()

    def _write_reservation(self, waiter: Waiter, role: str, request: Request, outline: Outline) -> int:
        self._run.record(TextStored(request=self._prefixes.shorten(outline, request, self._run.scrubber)))
        outline.call = self._run.record(
            CallReserved(
                episode=self._progress.episode.id,
                purpose=self._purpose,
                role=role,
                hash=outline.hash,
                cost=waiter.amount.cost,
                tokens=waiter.amount.tokens,
                first_with=self._run.state.billing.untried(waiter),
                batched=waiter.batched,
            )
        )
        self._prefixes.remember(outline)
        if not waiter.batched:
            self._open_calls[outline.call] = request
        return outline.call

    def _extends(self, outline: Outline) -> tuple[int, int] | None:
        """The messages and reported input tokens of an earlier request that this one continues."""
        for earlier in self._prefixes.recent:
            usage = self._run.state.calls[earlier.call].usage
            whole = outline.shared_with(earlier) == len(earlier.messages)
            if usage and whole and earlier.options == outline.options:
                return len(earlier.messages), usage.input_tokens
        return None

    def _replay(self, outline: Outline) -> Reply | ProviderFault | None:
        if not self._recorded:
            return None
        if not self._recorded.get(outline.hash):
            # A call that never got its reply is no mismatch, and nor is running past the last recorded one.
            unused = any(self._recorded.values())
            if unused and outline.hash not in self._unanswered and self._in_order:
                self._run.record(ReplayDiverged(self._progress.episode.id, self._progress.attempt))
                self._recorded.clear()
            return None
        call = self._recorded[outline.hash].popleft()
        if self._purpose == "episode":
            self._run.record(CallReplayed(call.id))
        outline.call = call.id
        self._prefixes.remember(outline)
        if call.handled_at and (stored := self._run.fetch(call.handled_at)) and stored.wire:
            return ProviderFault("rejected", **self._run.scrubber.restore(stored.wire))
        reply = read_reply(self._run.fetch, call.id, call.reply_at or 0, call.model or "", call.usage)
        if reply is None:
            raise IntegrityError(f"journal.jsonl does not hold the reply to call {call.id}.")
        return restored(reply, self._run.scrubber)

    def _reuse(self, model: ModelSetup, request: Request, outline: Outline) -> Reply | None:
        """An earlier run's reply, copied into this journal. The episode's own limits hold as if it paid."""
        earlier, progress, state = self._meter.earlier, self._progress, self._run.state
        if earlier is None or refusal(state, Waiter(progress, self._purpose, NOTHING)):
            return None
        before = [*(state.calls[call] for call in self._open_calls), *progress.used]
        nth = sum(call.request_hash == outline.hash and call.purpose == self._purpose for call in before)
        hashes = earlier.hashes(model, request, outline)
        for offer in earlier.offers(progress.episode, self._purpose, model, hashes, nth):
            tariff = Tariff.of(state, model)
            cost = None if offer.origin in state.reused else offer.cost(tariff)
            if cost is not None and (reply := offer.reply()):
                text = stored_reply(reply, request, self._run.scrubber)
                asked = self._prefixes.shorten(outline, request, self._run.scrubber)
                self._run.record(structs.replace(text, request=asked))
                outline.call = self._run.record(offer.record(progress.episode.id, outline.hash, cost, tariff))
                self._prefixes.remember(outline)
                self._meter.advance()
                return reply
        return None

    async def settle(self, call: int, outcome: Sent | ProviderFault, seconds: float) -> None:
        if call not in self._open_calls:
            return  # given up for lost, and already charged
        request = self._open_calls.pop(call)
        model = self._models[self._run.state.calls[call].role]
        pending = self._tries.pop(call)
        if pending.settle(outcome):
            self._to_retry.setdefault(self._run.state.calls[call].request_hash, []).append(pending)
        self._meter.book(call, self._meter.keeper(model), model, request, outcome, seconds)
        self._meter.advance()
        await self._durable(model)

    async def _durable(self, model: ModelSetup) -> None:
        # A scripted call spends nothing real, so it is enough that its records survive a kill.
        if model.name != SCRIPTED:
            await self._run.writer.durable()

    def note(self, kind: str, fields: Mapping[str, Any]) -> None:
        if not self._closed:
            self._run.record(_NOTES[kind](self._progress.episode.id, **fields))

    async def save(self, state: Mapping[str, Any]) -> None:
        if not self._closed:
            self._run.record(TextStored(saved=dict(state)))
            self._run.record(StateSaved(self._progress.episode.id))
            await self._run.writer.durable()

    async def abort(self, reason: str) -> None:
        if not self._closed and not self._run.state.abort_reason:
            self._run.record(AbortRequested(reason, by="specdsl"))
            self._meter.advance()

    def impose(self, ending: Ending) -> None:
        self._endings.append(ending)
        self._tell_listener()
        for answer in self._batched:
            if not answer.done():
                answer.set_result(None)  # its result is booked whenever it comes

    def next_ending(self) -> asyncio.Future[Ending]:
        self._listener = listener = asyncio.get_running_loop().create_future()
        self._tell_listener()
        return listener

    def _tell_listener(self) -> None:
        if self._endings and self._listener and not self._listener.done():
            self._listener.set_result(self._endings.pop(0))

    def close(self) -> None:
        """Refuse what still waits, and give up on what is still in flight."""
        self._closed = True
        for waiter in list(self._waiters):
            self._meter.machine.withdraw(waiter)
            self._meter.answer(waiter, INTERRUPTED)
        for call in sorted(self._open_calls):
            error = "Its attempt ended before the reply came."
            self._run.record(CallFailed(call, None, "lost", released=False, error=error))
        self._open_calls.clear()


def _how_it_ended(sent: Sent, finish: str | None) -> dict[str, Any]:
    return {
        "stop_reason": None if sent.stop_reason == finish else sent.stop_reason,
        "blocked": any(
            choice.get("finish_reason") == "content_filter" or choice["message"].get("refusal")
            for choice in sent.reply.choices
        ),
        "first_token": sent.first_token,
        "altered": sent.altered,
    }
