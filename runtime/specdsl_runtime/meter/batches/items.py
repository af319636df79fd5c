"""The calls that wait for a batch, and how they are divided among batches."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from specdsl.compiler.design.providers import CONNECTION
from specdsl.plan.setup import ModelSetup
from specdsl.records.codec import encode_json
from specdsl_runtime.control.episode_state import CallState
from specdsl_runtime.formats.interface import Json
from specdsl_runtime.meter.faults import ProviderFault
from specdsl_runtime.meter.providers.interface import Sent
from specdsl_runtime.meter.requests import Request

# Well inside both providers' limits, since a batch's results are read into memory.
_MOST_CALLS, _MOST_BYTES = 10_000, 100_000_000


@dataclass(eq=False, slots=True)
class BatchItem:
    call: CallState
    model: ModelSetup
    request: Request
    body: Json
    answer: asyncio.Future[Sent | ProviderFault | None] | None = None  # None if no attempt waits for it

    def give(self, outcome: Sent | ProviderFault | None) -> None:
        if self.answer and not self.answer.done():
            self.answer.set_result(outcome)


def grouped(items: Sequence[BatchItem]) -> Iterator[list[BatchItem]]:
    """A batch is for one model and one account."""
    groups: dict[str, list[BatchItem]] = {}
    for item in items:
        connection = {name: item.model.parameters.get(name) for name in sorted(CONNECTION)}
        groups.setdefault(encode_json([item.model.name, connection]), []).append(item)
    for group in groups.values():
        part: list[BatchItem] = []
        size = 0
        for item in group:
            own = len(encode_json(item.body))
            if part and (len(part) == _MOST_CALLS or size + own > _MOST_BYTES):
                yield part
                part, size = [], 0
            part.append(item)
            size += own
        yield part
