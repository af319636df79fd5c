"""What a caller needs from the run's owner, wherever the caller runs."""

from collections.abc import Awaitable, Mapping
from typing import Any, Protocol

from specdsl_environments.episode import Reply
from specdsl_runtime.control.decisions import Ending
from specdsl_runtime.meter.faults import ProviderFault
from specdsl_runtime.meter.providers.interface import Sent
from specdsl_runtime.meter.requests import Request


class MeterClient(Protocol):
    async def reserve(self, role: str, request: Request) -> int | Reply | ProviderFault | Ending:
        """The id of a durable reservation, a recorded reply or error to use instead, or the refusal."""

    async def settle(self, call: int, outcome: Sent | ProviderFault, seconds: float) -> None:
        """Returns once the outcome is durable."""

    def note(self, kind: str, fields: Mapping[str, Any]) -> None:
        """A `step` or `report` record of this attempt."""

    async def save(self, state: Mapping[str, Any]) -> None: ...

    async def abort(self, reason: str) -> None: ...

    def next_ending(self) -> Awaitable[Ending]:
        """Waits until the owner wants the attempt to end. A later ending may replace an earlier one."""
