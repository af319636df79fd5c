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


async def supervise(
    work: Coroutine[Any, Any, T], caller: Caller, meter: MeterClient
) -> tuple[T | BaseException, Ending | None]:
    """What the work returned or raised, and why it was stopped, if it was.

    A stop first refuses new calls, then waits for those in flight, and cancels the work only after that, so
    every reply that was paid for reaches the journal.
    """
    loop = asyncio.get_running_loop()
    drain_timed_out = loop.create_future()
    listener: asyncio.Future[Ending] | asyncio.TimerHandle = drain_timed_out

    def listen() -> None:
        """With a callback, since a task for each attempt would cost more than its few requests to stop."""
        nonlocal listener
        listener = asyncio.ensure_future(meter.next_ending())
        listener.add_done_callback(heard)

    def heard(request: asyncio.Future[Ending]) -> None:
        nonlocal listener
        if request.cancelled() or drain_timed_out.done():
            return
        caller.stop()
        if request.result().patient:
            listen()
        else:
            listener = loop.call_later(_DRAIN_SECONDS, drain_timed_out.set_result, None)

    async def drain_calls() -> None:
        while caller.calls and not drain_timed_out.done():
            await asyncio.wait([*caller.calls, drain_timed_out], return_when=asyncio.FIRST_COMPLETED)

    task = loop.create_task(_caught(work))
    listen()
    task.add_done_callback(lambda _: caller.stop())
    try:
        await caller.stopped.wait()
        if not task.done():
            await drain_calls()
            await asyncio.wait([task], timeout=_CLEANUP_SECONDS if caller.refusal else _FINISH_SECONDS)
        if not task.done():
            caller.refuse(INTERRUPTED)
            task.cancel()
            await asyncio.wait([task], timeout=_CLEANUP_SECONDS)
        refusal = caller.refusal
        await drain_calls()
        return (task.result() if task.done() and not task.cancelled() else asyncio.CancelledError()), refusal
    finally:
        for unfinished in (task, listener, drain_timed_out, *caller.calls):
            unfinished.cancel()


async def _caught(work: Coroutine[Any, Any, T]) -> T | BaseException:
    try:
        return await work
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # `sys.exit` in an environment must not end the run
        return error
