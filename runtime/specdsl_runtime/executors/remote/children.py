"""Worker processes that the owner starts itself, without Dask, for episodes that may crash theirs."""

import asyncio
import json
import os
import subprocess
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

from specdsl.errors import InputError
from specdsl.scratch import sweep_system
from specdsl_environments.processes import supervised
from specdsl_runtime.executors.remote.cluster import Cluster, ClusterOptions
from specdsl_runtime.executors.remote.launcher import WORKER_COMMAND
from specdsl_runtime.executors.remote.protocol import Message
from specdsl_runtime.run import Run

_POLL_SECONDS = 0.05


class ChildProcesses(Cluster):
    def __init__(self, notify: Callable[[str], None]) -> None:
        super().__init__(ClusterOptions(), notify)
        # Each suspect has seen the owner die twice, so one more loss is enough to run it alone.
        self._dispatch.losses_to_run_alone, self._dispatch.losses_to_fail = 1, 3

    def started(self, run: Run, folder: Path) -> Self:
        try:
            self.connect()
            self._serve(run, folder)
        except BaseException:
            self.shut_down()
            raise
        return self

    async def close(self) -> None:
        await super().close()
        self._loop.call_soon_threadsafe(self._loop.stop)

    async def _start_workers(self, launch_args: Message) -> None:
        count = min(4, os.cpu_count() or 1)
        keepers = [asyncio.create_task(self._keep_one_running(launch_args)) for _ in range(count)]
        for keeper in keepers:
            self._resources.callback(keeper.cancel)
        while not self._dispatch.ready:
            if all(keeper.done() for keeper in keepers):
                raise InputError("A child process could not start.", "Its message is above.")
            await asyncio.sleep(_POLL_SECONDS)

    async def _keep_one_running(self, launch_args: Message) -> None:
        """Replaces the process each time that it dies, unless it never became ready."""
        while True:
            slot = self._dispatch.add_slot()
            child = subprocess.Popen(
                supervised(WORKER_COMMAND), stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True
            )
            try:
                assert child.stdin is not None
                with suppress(OSError), child.stdin:
                    child.stdin.write(json.dumps({**launch_args, "ticket": slot.ticket}))
                while child.poll() is None and slot.ticket in self._dispatch.slots:
                    await asyncio.sleep(_POLL_SECONDS)
            finally:
                child.terminate()
                child.wait()
                sweep_system()  # the process ends abruptly, whatever it has open
            self._dispatch.drop(slot)
            if not slot.ready:
                return
