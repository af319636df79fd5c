"""Time that a test moves when an event has happened, so that a slow machine changes no result."""

import asyncio
import math
import mmap
import time

from specdsl_runtime.clock import Clock
from specdsl_runtime.executors.attempt import Attempt
from specdsl_runtime.executors.local import LocalExecutor
from specdsl_runtime.executors.remote.dispatch import Dispatch, WorkerSlot

ADVANCED, SLEPT = 0, 1


class ManualClock:
    """Seconds added to the clocks of each process that installs it. They are kept in a file.

    Timers keep real time, and `advance` makes them due: give the timeout under test an hour, wait for the
    event that it should follow, then advance. The run's own clock stands still unless it is advanced or,
    with `skips_sleep`, every running episode is asleep.
    """

    def __init__(self, path, skips_sleep=False):
        self._path, self.skips_sleep = path, skips_sleep
        if not path.exists():
            path.write_bytes(bytes(16))
        with path.open("r+b") as file:
            self._seconds = memoryview(mmap.mmap(file.fileno(), 0)).cast("d")

    def __reduce__(self):
        return ManualClock, (self._path, self.skips_sleep)

    def advance(self, seconds):
        self._seconds[ADVANCED] += seconds

    def install(self, patch=setattr):
        real = time.monotonic
        patch(time, "monotonic", lambda: real() + self._seconds[ADVANCED])
        patch(asyncio.base_events, "MAXIMUM_SELECT_TIMEOUT", 0.02)  # an idle loop must notice an advance
        patch(Clock, "now", lambda clock: round(clock.origin + sum(self._seconds), 3))
        if self.skips_sleep:
            self._skip_sleep(patch)

    def _skip_sleep(self, patch):
        real_run, real_sleep, running, wakes = LocalExecutor.run, Attempt.sleep, [], []

        async def run(*arguments):
            running.append(None)
            try:
                return await real_run(*arguments)
            finally:
                running.pop()

        async def sleep(episode, seconds):
            wakes.append(wake := episode.now() + seconds)
            try:
                await real_sleep(episode, 0)
                while episode.now() < wake:
                    if len(wakes) == len(running) and wake == min(wakes):
                        self._seconds[SLEPT] += math.ceil((wake - episode.now()) * 1000) / 1000
                    await real_sleep(episode, 0.002)
            finally:
                wakes.remove(wake)

        patch(LocalExecutor, "run", run)
        patch(Attempt, "sleep", sleep)


class ManualLease:
    """Give it to a command as `clock=`. Heartbeats come quickly, and no worker is dropped before `expire`."""

    def __init__(self, folder):
        self._expired = folder / "expired"
        self.heartbeats = folder / "heartbeats"  # a byte for each that the owner has heard

    def expire(self):
        self._expired.touch()

    def install(self):
        real_collect, real_watch = WorkerSlot.collect, Dispatch.drop_silent_workers

        def collect(slot, seen, _seconds):
            with self.heartbeats.open("ab") as file:
                file.write(b".")
            return real_collect(slot, seen, 0.05)

        async def drop_silent_workers(dispatch):
            while not self._expired.exists():
                await asyncio.sleep(0.02)
            silent, usual, dispatch.lease_seconds = set(dispatch.slots), dispatch.lease_seconds, 0.01
            watching = asyncio.create_task(real_watch(dispatch))
            while silent & dispatch.slots.keys():
                await asyncio.sleep(0)
            watching.cancel()
            dispatch.lease_seconds = usual

        WorkerSlot.collect, Dispatch.drop_silent_workers = collect, drop_silent_workers
