"""Who may spend next. The aim, after never passing a cap, is that a stop leaves whole pairs."""

from bisect import insort
from collections.abc import Callable

from specdsl.records.calls import CapReached
from specdsl_runtime.control.decisions import Ending, Grant, Refuse, Waiter
from specdsl_runtime.control.ledger import Account


class CallQueue:
    """Calls go oldest pair first, and none overtakes one that waits on the same cap."""

    def __init__(self) -> None:
        self.waiting: list[Waiter] = []
        self._new: list[Waiter] = []

    def add(self, waiter: Waiter) -> None:
        if not self.waiting:
            self._new.clear()
        insort(self.waiting, waiter, key=lambda other: other.progress.rank)
        self._new.append(waiter)

    def newly_waiting(self) -> Waiter | None:
        """Each call that could not go at once, once."""
        while self._new:
            if (waiter := self._new.pop()) in self.waiting:
                return waiter
        return None

    def next(
        self, refusal: Callable[[Waiter], Ending | None], may_go: Callable[[Waiter], bool]
    ) -> Grant | Refuse | CapReached | None:
        blocked: set[Account] = set()
        for waiter in self.waiting:
            if ending := refusal(waiter):
                self.waiting.remove(waiter)
                return Refuse(waiter, ending)
            accounts = waiter.progress.accounts
            if blocked.intersection(accounts) or not may_go(waiter):
                continue
            short = {account: measure for account in accounts if (measure := account.refuses(waiter.amount))}
            if not short:
                self.waiting.remove(waiter)
                return Grant(waiter)
            for account, measure in short.items():
                if not account.held.calls:
                    return CapReached(account.name, measure)
            blocked.update(short)
        return None
