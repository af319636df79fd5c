"""Looks in a provider's list of batches for a submission whose fate is unknown."""

from collections.abc import Container

from specdsl_runtime.control.submissions import Submission
from specdsl_runtime.meter.batches.apis import BatchApi
from specdsl_runtime.meter.faults import ProviderFault


class BatchSearch:
    def __init__(self, api: BatchApi, submission: Submission, accepted: Container[str]) -> None:
        """`accepted` holds the batches of the run's other submissions."""
        self._api, self._submission, self._accepted = api, submission, accepted
        self._not_ours: set[str] = set()
        self.undecided = False  # whether the last look met a running batch that may yet turn out to be it

    async def look(self) -> str | None:
        """The batch's id. Its file shows it at once, but with no file only its results do, once it ends."""
        submission, self.undecided = self._submission, False
        async for batch in self._api.listed():
            if batch.id in self._not_ours or batch.id in self._accepted:
                continue
            if submission.file:
                ours = batch.answer.get("input_file_id") == submission.file
            elif batch.size not in (0, submission.size) or batch.answer.get("archived_at"):
                ours = False
            elif not batch.ended:
                self.undecided = True
                continue
            else:
                try:
                    ours = not submission.calls.keys().isdisjoint(await self._api.results(batch))
                except ProviderFault as fault:
                    if fault.status not in (403, 404, 410):
                        raise
                    continue  # someone else's, whose results are gone
            if ours:
                return batch.id
            self._not_ours.add(batch.id)
        return None
