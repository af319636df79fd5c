"""Runs work that calls models until it ends or the owner stops it, without losing a paid reply."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from specdsl_runtime.control.decisions import Ending
from specdsl_runtime.control.endings import INTERRUPTED
from specdsl_runtime.meter.caller import Caller
from specdsl_runtime.meter.client import MeterClient

T = TypeVar("T")

_DRAIN_SECONDS = 10.0  # for calls in flight, once the run must end; they then stay charged as unsettled
_FINISH_SECONDS = 0.5  # for work that has its last reply
_CLEANUP_SECONDS = 3.0  # for work that was refused a call, or cancelled


class _StopListener:
    """Hears the owner's requests to stop. It uses callbacks, which cost an attempt less than a task."""

    def __init__(self, caller: Caller, meter: MeterClient) -> None:
        self._caller, self._meter = caller, meter
        self._drain_over: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._listen()

    def _listen(self) -> None:
        request = asyncio.ensure_future(self._meter.next_ending())
        request.add_done_callback(self._hear)
        self._pending: asyncio.Future[Ending] | asyncio.TimerHandle = request

    def _hear(self, request: asyncio.Future[Ending]) -> None:
        if request.cancelled() or self._drain_over.done():
            return
        self._caller.stop()
        if request.result().patient:
            self._listen()
        else:
            self._pending = request.get_loop().call_later(_DRAIN_SECONDS, self._drain_over.set_result, None)

    async def drain_calls(self) -> None:
        while self._caller.calls and not self._drain_over.done():
            either: list[asyncio.Future[Any]] = [*self._caller.calls, self._drain_over]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)

    def cancel(self) -> None:
        if isinstance(self._pending, asyncio.Future):
            self._pending.remove_done_callback(self._hear)
        self._pending.cancel()
        self._drain_over.cancel()


async def supervise(
    work: Coroutine[Any, Any, T], caller: Caller, meter: MeterClient
) -> tuple[T | BaseException, Ending | None]:
    """What the work returned or raised, and why it was stopped, if it was.

    A stop first refuses new calls, then waits for those in flight, and cancels the work only after that, so
    every reply that was paid for reaches the journal.
    """
    task = asyncio.get_running_loop().create_task(_caught(work, caller))
    listener = _StopListener(caller, meter)
    try:
        await caller.stopped.wait()
        if not task.done():
            await listener.drain_calls()
            await asyncio.wait([task], timeout=_CLEANUP_SECONDS if caller.refusal else _FINISH_SECONDS)
        if not task.done():
            caller.refuse(INTERRUPTED)
            task.cancel()
            await asyncio.wait([task], timeout=_CLEANUP_SECONDS)
        refusal = caller.refusal
        await listener.drain_calls()
        return (task.result() if task.done() and not task.cancelled() else asyncio.CancelledError()), refusal
    finally:
        listener.cancel()
        for unfinished in (task, *caller.calls):
            unfinished.cancel()


async def _caught(work: Coroutine[Any, Any, T], caller: Caller) -> T | BaseException:
    try:
        return await work
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # `sys.exit` in an environment must not end the run
        return error
    finally:
        caller.end()
