"""Which worker holds which attempt, and what becomes of its attempts when a worker is lost."""

import asyncio
import secrets
from collections import Counter, deque
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count

from specdsl_runtime.control.decisions import Ending
from specdsl_runtime.control.endings import INTERRUPTED
from specdsl_runtime.executors.remote.event_loops import run_on
from specdsl_runtime.executors.remote.protocol import HEARTBEATS_PER_LEASE, Message
from specdsl_runtime.meter.client import MeterClient


@dataclass(eq=False)
class Lease:
    """One attempt. It is given to one worker, once."""

    id: int
    episode: str
    attempt: Message
    meter: MeterClient
    owner_loop: asyncio.AbstractEventLoop  # the only loop on which `meter` may be used
    ending: asyncio.Future[Ending] = field(default_factory=asyncio.Future)
    slot: "WorkerSlot | None" = None
    actions: dict[int, asyncio.Task[Message]] = field(default_factory=dict)  # by number, to answer a repeat


@dataclass(eq=False)
class WorkerSlot:
    """The owner's record of one worker process: its token, its attempts and its undelivered messages."""

    ticket: str = field(default_factory=lambda: secrets.token_hex(24))
    claim: str | None = None  # a secret chosen by the first process to present the ticket
    ready: bool = False
    missed_heartbeats: int = 0
    leases: dict[int, Lease] = field(default_factory=dict)
    _outbox: deque[Message] = field(default_factory=deque)
    _delivered: int = 0
    _has_messages: asyncio.Event = field(default_factory=asyncio.Event)

    def post(self, message: Message) -> None:
        self._outbox.append(message)
        self._has_messages.set()

    async def collect(self, seen: int, seconds: float) -> list[Message]:
        """Waits a while for a message. A message is kept until the worker counts it as seen."""
        while self._outbox and self._delivered < seen:
            self._outbox.popleft()
            self._delivered += 1
        if not self._outbox:
            self._has_messages.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_messages.wait(), seconds)
        return list(self._outbox)


class Dispatch:
    def __init__(self, lease_seconds: float) -> None:
        self.lease_seconds = lease_seconds
        self.slots: dict[str, WorkerSlot] = {}  # by ticket
        self.waiting: list[Lease] = []
        # A worker takes all its attempts down with it, so a suspect runs alone before it is blamed.
        self.losses_to_run_alone, self.losses_to_fail = 2, 5
        self._losses: Counter[str] = Counter()
        self._numbers = count()

    @property
    def ready(self) -> int:
        return sum(slot.ready for slot in self.slots.values())

    def add_slot(self) -> WorkerSlot:
        slot = WorkerSlot()
        self.slots[slot.ticket] = slot
        return slot

    def open(self, slot: WorkerSlot) -> None:
        slot.ready = True
        self._assign()

    def drop(self, slot: WorkerSlot) -> None:
        """Its ticket is void, so nothing that its worker says from now on counts."""
        self.slots.pop(slot.ticket, None)
        slot.post({"dismissed": True})
        lost = list(slot.leases.values())
        self._losses.update(lease.episode for lease in lost)
        for lease in lost:
            losses = self._losses[lease.episode]
            error = (
                f"Its worker died or fell silent in {losses} attempts, as after a segfault or out of memory."
            )
            blamed = Ending("error", error, killed_process=True)
            self.end(lease, blamed if losses >= self.losses_to_fail else Ending("interrupted"))

    async def drop_silent_workers(self) -> None:
        """Counts heartbeats, not seconds, so a pause of this process is not held against a worker.

        A worker stops one lease after the last heartbeat that we answered, which is before we give up on it.
        """
        while True:
            await asyncio.sleep(self.lease_seconds / HEARTBEATS_PER_LEASE)
            for slot in list(self.slots.values()):
                slot.missed_heartbeats += slot.claim is not None
                if slot.missed_heartbeats > HEARTBEATS_PER_LEASE + 1:
                    self.drop(slot)

    async def run(
        self, episode: str, attempt: Message, meter: MeterClient, owner_loop: asyncio.AbstractEventLoop
    ) -> Ending:
        """Queues an attempt and waits for its ending. If its worker is lost, that is `interrupted`."""
        lease = Lease(next(self._numbers), episode, attempt, meter, owner_loop)
        self.waiting.append(lease)
        self._assign()
        relay = asyncio.ensure_future(self._relay_endings(lease))
        try:
            return await lease.ending
        finally:
            relay.cancel()
            self.end(lease, INTERRUPTED)

    def end(self, lease: Lease, ending: Ending) -> None:
        if lease.slot:
            lease.slot.leases.pop(lease.id, None)
        elif lease in self.waiting:
            self.waiting.remove(lease)
        if not lease.ending.done():
            lease.ending.set_result(ending)
        self._assign()

    async def _relay_endings(self, lease: Lease) -> None:
        """Passes each request to stop on to the attempt's worker. An attempt with no worker yet just ends."""

        async def next_ending() -> Ending:
            return await lease.meter.next_ending()

        while True:
            ending = await run_on(lease.owner_loop, next_ending())
            if lease.slot is None:
                return self.end(lease, INTERRUPTED)
            lease.slot.post({"lease": lease.id, "status": ending.status, "patient": ending.patient})

    def _assign(self) -> None:
        """In order, each to the least busy worker. One that must run alone holds the queue until it can."""
        while self.waiting:
            lease = self.waiting[0]
            free = [slot for slot in self.slots.values() if slot.ready and self._may_share(slot, lease)]
            if not free:
                return
            lease.slot = min(free, key=lambda slot: len(slot.leases))
            lease.slot.leases[lease.id] = self.waiting.pop(0)
            lease.slot.post({"lease": lease.id, **lease.attempt})

    def _may_share(self, slot: WorkerSlot, lease: Lease) -> bool:
        first = next(iter(slot.leases.values()), None)
        return not first or all(
            self._losses[one.episode] < self.losses_to_run_alone for one in (first, lease)
        )
