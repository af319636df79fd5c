"""The executor for `--workers` and `--scheduler`. Reserve, settle and the journal stay in this process."""

import asyncio
import importlib.util
import logging
import math
import os
import socket
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from specdsl.errors import InputError, MissingExtra
from specdsl.records.sessions import HaltRequested
from specdsl_runtime.control.decisions import Ending
from specdsl_runtime.executors.attempt_spec import AttemptSpec
from specdsl_runtime.executors.remote.dispatch import Dispatch
from specdsl_runtime.executors.remote.event_loops import run_on, start_loop
from specdsl_runtime.executors.remote.pool import LOOPBACK, WorkerPool, join_scheduler, start_scheduler
from specdsl_runtime.executors.remote.protocol import Message, SecretMask, encode_attempt
from specdsl_runtime.executors.remote.server import WorkerServer, listen
from specdsl_runtime.meter.client import MeterClient
from specdsl_runtime.meter.providers.interface import Send
from specdsl_runtime.run import Run

T = TypeVar("T")

_LEASE_SECONDS = 15
_WORKER_WAIT_SECONDS = 120  # for a first worker, or for another once all are lost
_CLOSE_SECONDS = 5


@dataclass(frozen=True)
class ClusterOptions:
    """The options of `execute`, as they were given."""

    workers: int | None = None
    scheduler: str | None = None
    listen: str | None = None

    def check(self) -> None:
        if self.workers and self.scheduler is not None:
            raise InputError(
                "--workers starts a cluster, and --scheduler joins one.", "Give only one of them."
            )
        if self.listen is not None and self.scheduler is None:
            raise InputError("--listen is for workers on other machines.", "Give --scheduler with it.")
        if self.scheduler is not None:
            scheme, _, place = self.scheduler.rpartition("://")
            if scheme not in ("", "tcp", "tls") or not _host_and_port(place, "--scheduler")[1]:
                raise InputError(f"--scheduler is {self.scheduler!r}.", "Write it as tcp://HOST:PORT.")
        if importlib.util.find_spec("distributed") is None:
            raise MissingExtra("Running on workers", "dask")


def _host_and_port(text: str, option: str) -> tuple[str, int]:
    with suppress(ValueError):
        parts = urlsplit(f"//{text}")
        if parts.hostname and parts.netloc == text.rstrip("/"):
            return parts.hostname, parts.port or 0
    raise InputError(f"{option} is {text!r}, which is not an address.", "Write it as in 10.0.0.5:8786.")


def _seconds(variable: str, default: float) -> float:
    given = os.environ.get(variable) or str(default)
    with suppress(ValueError):
        if 1 <= float(given) < math.inf:
            return float(given)
    raise InputError(f"{variable} is {given!r}.", "Give a number of seconds, 1 or more, or unset it.")


@contextmanager
def cluster(
    options: ClusterOptions, notify: Callable[[str], None]
) -> Iterator[Callable[[Run, Path, Send], "Cluster"]]:
    """Gives `ExecuteOptions.executor`. A wrong address fails here, before a plan is locked."""
    options.check()
    executor = Cluster(options, notify)
    try:
        executor.connect()
        yield executor.serve
    finally:
        executor.shut_down()


class Cluster:
    """Serves workers from a second event loop, so a busy owner still answers their heartbeats."""

    def __init__(self, options: ClusterOptions, notify: Callable[[str], None]) -> None:
        self._options, self._notify = options, notify
        self._dispatch = Dispatch(_seconds("SPECDSL_LEASE_SECONDS", _LEASE_SECONDS))
        self._worker_wait = _seconds("SPECDSL_WORKER_WAIT_SECONDS", _WORKER_WAIT_SECONDS)
        self._host, self._port = _host_and_port(
            LOOPBACK if options.listen is None else options.listen, "--listen"
        )
        self._resources = AsyncExitStack()
        self._loop = start_loop()
        self._client: Any = None
        self._owner_loop: asyncio.AbstractEventLoop | None = None

    def connect(self) -> None:
        self._listener = self._resources.enter_context(listen(self._host, self._port))
        if self._options.scheduler:
            _import_dask()
            self._client = self._wait(join_scheduler(self._resources, self._options.scheduler))

    def serve(self, run: Run, folder: Path, _send: Send) -> "Cluster":
        """Returns once the workers are ready, so that their start is not timed as part of an episode."""
        _import_dask()
        self._serve(run, folder)
        return self

    def _serve(self, run: Run, folder: Path) -> None:
        self._run, tag = run, run.state.start.salt[:6]
        self._mask = SecretMask(run.secret_names, tag)
        run_info = {
            "plan": run.state.revision.plan,
            "folder": str(folder.absolute()),
            "run_folder": str(run.folder.path.absolute()),
            "programs": [name for name in run.state.plan.files if os.access(folder / name, os.X_OK)],
            "secret_names": sorted(run.secret_names),
            "tag": tag,
        }
        self._wait(self._open(run_info))

    async def _open(self, run_info: Message) -> None:
        """Starts the owner's server and a process on each worker, then waits until they are ready."""
        dispatch, resources = self._dispatch, self._resources
        runner = await WorkerServer(dispatch, self._mask, run_info, self._run.folder.blob).start(
            self._listener
        )
        resources.push_async_callback(runner.cleanup)
        resources.callback(self._drop_all_workers)
        launch_args = {
            "url": self._url(),
            "version": version("specdsl"),
            "lease_seconds": dispatch.lease_seconds,
            "dies_with_owner": self._options.scheduler is None,
        }
        for monitor in (dispatch.drop_silent_workers(), self._pause_without_workers()):
            resources.callback(asyncio.create_task(monitor).cancel)
        await self._start_workers(launch_args)

    async def _start_workers(self, launch_args: Message) -> None:
        self._client = self._client or await start_scheduler(self._resources, self._options.workers or 1)
        pool = WorkerPool(self._client, self._dispatch, launch_args, self._notify)
        # Before Dask closes, so that its tasks have ended by then.
        self._resources.callback(self._drop_all_workers)
        self._resources.callback(asyncio.create_task(pool.keep_workers_running()).cancel)
        await pool.wait_for_workers(self._worker_wait)

    def _url(self) -> str:
        host = socket.gethostname() if self._host in ("0.0.0.0", "::") else self._host
        return f"http://{f'[{host}]' if ':' in host else host}:{self._listener.getsockname()[1]}"

    async def _pause_without_workers(self) -> None:
        """Pauses the run once attempts have waited too long with no worker to take them."""
        served = time.monotonic()
        while True:
            await asyncio.sleep(0.5)
            if self._dispatch.ready or not self._dispatch.waiting:
                served = time.monotonic()
            elif self._owner_loop and time.monotonic() - served > self._worker_wait:
                self._owner_loop.call_soon_threadsafe(self._halt)

    def _halt(self) -> None:
        run = self._run
        if run.state.live and not run.state.pause and not run.writer.failure:
            run.record(HaltRequested("workers", f"It had no worker for {self._worker_wait:g} seconds."))

    def _drop_all_workers(self) -> None:
        for slot in list(self._dispatch.slots.values()):
            self._dispatch.drop(slot)

    async def run(self, spec: AttemptSpec, meter: MeterClient) -> Ending:
        self._owner_loop = owner_loop = asyncio.get_running_loop()
        message = encode_attempt(spec, self._mask)
        return await run_on(self._loop, self._dispatch.run(spec.episode.id, message, meter, owner_loop))

    async def close(self) -> None:
        await run_on(self._loop, self._release())

    def shut_down(self) -> None:
        self._wait(self._release())
        self._loop.call_soon_threadsafe(self._loop.stop)

    async def _release(self) -> None:
        # A scheduler that has gone must not cost the run its verdict.
        with suppress(Exception):
            await asyncio.wait_for(self._resources.aclose(), _CLOSE_SECONDS)

    def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()


def _import_dask() -> None:
    """On the main thread, where Ctrl-C can stop it. Its logs are silenced: we say what matters ourselves."""
    importlib.import_module("distributed")
    for name in [name for name in logging.root.manager.loggerDict if name.startswith("distributed")]:
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
