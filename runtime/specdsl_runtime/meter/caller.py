"""The caller's side of the meter: reserve, send, settle, and try again as the schedule allows."""

import asyncio
import json
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from specdsl.limits import REQUEST_BYTES
from specdsl.plan.design import Schedule
from specdsl.plan.setup import ModelSetup
from specdsl.records.codec import encode_json
from specdsl_environments.episode import EpisodeFailed, EpisodeOver, ProviderRefused, Reply
from specdsl_runtime.control.decisions import Ending
from specdsl_runtime.control.endings import INTERRUPTED
from specdsl_runtime.formats import COUNT_ONLY, FORMAT, embeddings, format_of
from specdsl_runtime.journal.writer import WriteFailed
from specdsl_runtime.meter.client import MeterClient
from specdsl_runtime.meter.faults import ProviderFault
from specdsl_runtime.meter.prepare import prepare
from specdsl_runtime.meter.providers.interface import Send, Sent
from specdsl_runtime.meter.requests import Request
from specdsl_runtime.secrets import reveal

_LEAST_HOLD_SECONDS = 0.25  # a shorter wait for a reservation is only the time that it takes to journal it


class Caller:
    def __init__(
        self, meter: MeterClient, models: Mapping[str, ModelSetup], schedule: Schedule, send: Send
    ) -> None:
        self._meter, self._models, self._schedule, self._send = meter, models, schedule, send
        self.stopped = asyncio.Event()
        self.refusal: Ending | None = None  # the first reason why a call could not be answered
        self.calls: set[asyncio.Task[Reply | ProviderFault | None]] = set()
        self._unrecovered: dict[str, ProviderFault] = {}  # by role: an error that it handles, and is not past
        # By role, until the work gets a reply: a fault that is being retried, and since when a call is held.
        self._failing: dict[str, ProviderFault] = {}
        self._held: dict[str, float] = {}
        self._ended = False
        self.gave_up: Ending | None = None  # set if the work ended without a reply that was kept from it

    def stop(self) -> None:
        """Send nothing more. Calls already sent still settle."""
        self.stopped.set()

    def refuse(self, ending: Ending) -> None:
        if not self._ended:  # a call that the work left behind cannot change its result
            self.refusal = self.refusal or ending
        self.stop()

    def end(self) -> None:
        """The work is over. If its own timeout met a fault or our queue, its result is not the model's."""
        self._ended = True
        self.stop()
        for role, since in self._held.items():
            if time.monotonic() - since >= _LEAST_HOLD_SECONDS:
                why = "the episode gave up on a call that the meter was still holding back"
                self.gave_up = Ending("retried", f"{role}: {why} (a model's `timeout` leaves such waits out)")
        for role, fault in self._failing.items():
            why = f"{fault.message} (the episode gave up on the call before a retry succeeded)"
            self.gave_up = Ending("retried", f"{role}: {why}", failure="provider")

    def unrecovered(self) -> Ending | None:
        for role, fault in self._unrecovered.items():
            return Ending("error", f"{role}: {fault.message} (no later call succeeded)", failure="provider")
        return None

    async def wait(self, seconds: float) -> bool:
        """False if it was stopped first."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self.stopped.wait(), seconds)
        return not self.stopped.is_set()

    async def call(self, role: str, request: Request) -> Reply:
        if role not in self._models:
            known = ", ".join(self._models) or "none"
            raise EpisodeFailed(f"There is no model role {role!r}. The spec has: {known}.", retry=False)
        model = self._models[role]
        if COUNT_ONLY in request:  # free, so it needs no reservation
            return (await self._send(_revealed(model), request)).reply
        if not model.max_tokens and format_of(request) is not embeddings:
            raise EpisodeFailed(f"Model {role} has no `max_tokens`, so it can only embed.", retry=False)
        earlier = self._unrecovered.get(role)
        reply = await self._shielded(role, prepare(model, _plain(request)))
        if reply is None:
            self.refuse(INTERRUPTED)
            raise EpisodeOver
        if isinstance(reply, ProviderFault):
            self._unrecovered[role] = reply
            raise ProviderRefused(
                f"{role}: {reply.message}", str(reply.cause), reply.status or 400, reply.body
            )
        if earlier and self._unrecovered.get(role) is earlier:
            del self._unrecovered[role]
        if self._failing or self._held:
            self._failing.pop(role, None)
            self._held.pop(role, None)
        return reply

    async def _shielded(self, role: str, request: Request) -> Reply | ProviderFault | None:
        """In a task of its own, so that a reply which was paid for is journaled even if its caller has gone.

        `asyncio.shield` would do the same with two more callbacks for every call.
        """
        loop = asyncio.get_running_loop()
        over: asyncio.Future[None] = loop.create_future()  # cancelled if the caller gives up
        task = loop.create_task(self._call(role, request, over))

        def finish(done: asyncio.Task[Reply | ProviderFault | None]) -> None:
            self.calls.discard(done)
            if not over.done():
                over.set_result(None)

        self.calls.add(task)
        task.add_done_callback(finish)
        await over
        return task.result()

    async def _call(
        self, role: str, request: Request, over: asyncio.Future[None]
    ) -> Reply | ProviderFault | None:
        """Asks again after a fault. The owner holds each try until it is due, and says when to give up."""
        while True:
            try:
                outcome = INTERRUPTED if self.stopped.is_set() else await self._try(role, request, over)
            except WriteFailed:
                outcome = INTERRUPTED
            if isinstance(outcome, Reply):
                return outcome
            if isinstance(outcome, Ending):
                self.refuse(outcome)
            elif outcome.cause in self._models[role].handles:
                return outcome
            elif outcome.kind == "account":
                self.refuse(INTERRUPTED)
            elif outcome.kind == "rejected":
                self.refuse(Ending("error", _explained(role, outcome), failure="provider"))
            else:
                if not over.cancelled():
                    self._failing[role] = outcome
                continue
            return None

    async def _try(
        self, role: str, request: Request, over: asyncio.Future[None]
    ) -> Reply | Ending | ProviderFault:
        asked = time.monotonic()
        if awaited := not over.cancelled():
            self._held.setdefault(role, asked)
        call = await self._meter.reserve(role, request)
        model, began = self._models[role], time.monotonic()
        if awaited and (not over.cancelled() or began - asked < _LEAST_HOLD_SECONDS):
            self._held.pop(role, None)
        if not isinstance(call, int):
            return call
        outcome: Sent | ProviderFault
        try:
            outcome = await self._send(_revealed(model), request)
        except ProviderFault as fault:
            outcome = fault
        await self._meter.settle(call, outcome, time.monotonic() - began)
        return outcome.reply if isinstance(outcome, Sent) else outcome


def _revealed(model: ModelSetup) -> ModelSetup:
    parameters = reveal(model.parameters)
    return model if parameters == model.parameters else replace(model, parameters=parameters)


def _explained(role: str, fault: ProviderFault) -> str:
    hint = f" (if the harness can shorten its context and go on, set `handles = [overflow]` in model {role})"
    return f"{role}: {fault.message}{hint if fault.cause == 'overflow' else ''}"


def _plain(request: Request) -> Request:
    """A private copy in plain JSON, so that what is journaled is what is sent."""
    try:
        text = encode_json(request)
    except (TypeError, ValueError, RecursionError) as error:
        raise EpisodeFailed(f"A request must be plain JSON: {error}.", retry=False) from None
    if len(text) > REQUEST_BYTES:
        raise EpisodeFailed(f"A request is over the limit of {REQUEST_BYTES:,} bytes.", retry=False)
    copy: Request = json.loads(text)
    if FORMAT in copy:
        return copy  # its format has checked it
    messages = copy.get("messages")
    if not messages or not isinstance(messages, list) or not all(isinstance(m, dict) for m in messages):
        raise EpisodeFailed(
            '`messages` must be a list such as [{"role": "user", "content": "..."}].', retry=False
        )
    return copy
