"""The one locked writer of a journal."""

import asyncio
import fcntl
import os
import time
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path

from specdsl.errors import IntegrityError, SpecdslError
from specdsl.limits import MIB
from specdsl.records.chain import Chain

# A reader holds the lock for an instant to see whether the run is live, so a writer tries for this long.
_LOCK_SECONDS = 1.0
_OPEN: "weakref.WeakSet[JournalWriter]" = weakref.WeakSet()


class WriteFailed(SpecdslError):
    exit_code = 4

    def __init__(self, cause: OSError) -> None:
        super().__init__(
            f"The run could not be written ({cause.strerror}), so nothing more was sent.",
            "Free some disk space or repair the disk, then run the same command to resume.",
        )


class RunInUse(IntegrityError):
    def __init__(self, folder: Path) -> None:
        super().__init__(
            f"{folder.name} is in use by another specdsl process.",
            "`status` and `sql` work on a live run. To end it, interrupt it or use `specdsl abort`.",
        )


def is_locked(path: Path) -> bool:
    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


class JournalWriter:
    """Each line reaches the kernel at once, so it survives a kill. `durable` waits for the disk."""

    def __init__(self, path: Path) -> None:
        self._file = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o644)
        self._path = str(path)
        self._written = 0
        self._synced = 0
        self._waiting: list[asyncio.Future[None]] = []  # for the next fsync
        self._syncing_on: asyncio.AbstractEventLoop | None = None
        self.failure: SpecdslError | None = None
        _OPEN.add(self)
        deadline = time.monotonic() + _LOCK_SECONDS
        while not self._lock():
            if time.monotonic() > deadline:
                self.close()
                raise RunInUse(path.parent)
            time.sleep(0.02)
        status = os.fstat(self._file)
        self._identity, self.size = (status.st_dev, status.st_ino), status.st_size

    def in_place(self) -> bool:
        """Whether the journal's path still leads to the file that this writes, as this left it."""
        try:
            status = os.stat(self._path)  # noqa: PTH116 (this runs before every reservation)
        except OSError:
            return False
        return (status.st_dev, status.st_ino) == self._identity and status.st_size == self.size

    @property
    def intact(self) -> bool:
        """False if another program has written into the file itself."""
        return os.fstat(self._file).st_size == self.size

    def read(self, offset: int, size: int) -> bytes:
        return os.pread(self._file, size, offset)

    def chunks(self) -> Iterator[bytes]:
        for offset in range(0, self.size, MIB):
            yield self.read(offset, MIB)

    def catch_up(self, chunks: Iterable[bytes]) -> bool:
        """Adds the rest of a longer copy of the journal. False, adding nothing, if the two disagree."""
        offset = 0
        for chunk in chunks:
            ours = self.read(offset, len(chunk))
            if not chunk.startswith(ours):
                return False
            offset += len(chunk)
            self._append(chunk[len(ours) :])
        self.sync()
        return not self.failure

    def _lock(self) -> bool:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def repair_tail(self, chain: Chain) -> None:
        if chain.torn:
            os.ftruncate(self._file, chain.size)
            self.size = chain.size
        elif chain.unterminated:
            self.write(b"")
        chain.torn = chain.unterminated = False

    def write(self, line: bytes) -> None:
        self._append(line + b"\n")

    def _append(self, data: bytes) -> None:
        if self.failure:
            raise self.failure
        try:
            if os.write(self._file, data) < len(data):
                raise OSError(0, "a write was cut short")
        except OSError as error:
            self.failure = WriteFailed(error)
            raise self.failure from None
        self._written += 1
        self.size += len(data)

    def sync(self) -> None:
        written = self._written
        if not self.failure:
            try:
                os.fsync(self._file)
            except OSError as error:
                self.failure = WriteFailed(error)
        if not self.failure:
            self._synced = written

    async def durable(self) -> None:
        """Group commit: one fsync serves everyone who wrote in the same turn of the event loop."""
        wanted, loop = self._written, asyncio.get_running_loop()
        while self._synced < wanted and not self.failure:
            self._waiting.append(waiter := loop.create_future())
            if self._syncing_on is not loop:
                self._syncing_on = loop
                loop.call_soon(self._sync_for_waiting, loop)
            await waiter
        if self.failure:
            raise self.failure

    def _sync_for_waiting(self, loop: asyncio.AbstractEventLoop) -> None:
        group, self._waiting = self._waiting, []

        def wake(_: object) -> None:
            for waiter in group:
                if not waiter.done():
                    waiter.set_result(None)
            if self._waiting:
                self._sync_for_waiting(loop)
            else:
                self._syncing_on = None

        try:
            loop.run_in_executor(None, self.sync).add_done_callback(wake)
        except RuntimeError:  # there is no thread to be had
            self.sync()
            wake(None)

    @property
    def is_open(self) -> bool:
        return self in _OPEN

    def close(self) -> None:
        if self.is_open:
            _OPEN.discard(self)
            os.close(self._file)


def _release_in_child() -> None:
    # A forked child would keep the lock after its owner's death.
    for writer in list(_OPEN):
        writer.failure = WriteFailed(OSError(0, "only the run's owner may write"))
        writer.close()


os.register_at_fork(after_in_child=_release_in_child)
