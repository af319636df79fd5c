"""What each cap has spent and holds. Money is in whole nano-dollars."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from specdsl.analysis.frozen_values import caps_for
from specdsl.analysis.keys import evaluate_on_keys
from specdsl.plan.design import Budget
from specdsl.plan.episodes import PlannedEpisode

NANO = 10**9


class Amount(NamedTuple):
    cost: int = 0
    tokens: int = 0
    calls: int = 0

    def plus(self, other: Amount) -> Amount:
        return Amount(self.cost + other.cost, self.tokens + other.tokens, self.calls + other.calls)

    def minus(self, other: Amount) -> Amount:
        return Amount(self.cost - other.cost, self.tokens - other.tokens, self.calls - other.calls)

    def at_least(self, other: Amount) -> Amount:
        if self.cost >= other.cost and self.tokens >= other.tokens and self.calls >= other.calls:
            return self
        return Amount(*map(max, self, other))

    def times(self, count: int) -> Amount:
        return Amount(self.cost * count, self.tokens * count, self.calls * count)


NOTHING = Amount()


@dataclass(eq=False, slots=True)
class Account:
    """One cap's scope. A per-episode budget is an account too, but only for its limits."""

    name: str
    budget: Budget
    limits: tuple[int | None, int | None, int | None]
    spent: Amount = NOTHING  # settled and unsettled
    unsettled: Amount = NOTHING
    held: Amount = NOTHING  # reserved by calls in flight
    stopped_by: str | None = None  # the measure that ran out
    costliest_episode: Amount | None = None
    costliest_call: Amount | None = None  # by reservation
    running: int = 0
    seconds: float = 0.0  # while any of its episodes was running

    @classmethod
    def of(cls, name: str, budget: Budget) -> Account:
        cost = None if budget.cost is None else int(budget.cost * NANO)
        return cls(name, budget, (cost, budget.tokens, budget.calls))

    def exceeded_by(self, total: Amount) -> str | None:
        cost, tokens, calls = self.limits
        if cost is not None and total.cost > cost:
            return "cost"
        if tokens is not None and total.tokens > tokens:
            return "tokens"
        return "calls" if calls is not None and total.calls > calls else None

    def refuses(self, reservation: Amount) -> str | None:
        return self.exceeded_by(self.spent.plus(self.held).plus(reservation))

    def reached_by(self, total: Amount) -> str | None:
        return self.exceeded_by(total.plus(Amount(1, 1, 1)))

    def out_of_time(self, seconds: float) -> bool:
        return self.budget.time is not None and seconds >= float(self.budget.time)

    @property
    def whole_study(self) -> bool:
        return self.budget.stage is None and self.budget.per is None and self.budget.where is None


def open_accounts(
    budgets: dict[str, Budget], episodes: Sequence[PlannedEpisode]
) -> tuple[dict[str, Account], list[tuple[Account, ...]]]:
    """Every account, and the ones over each episode, narrowest first."""
    accounts: dict[str, Account] = {}
    over: list[tuple[Account, ...]] = [()] * len(episodes)
    shared: dict[tuple[Account, ...], tuple[Account, ...]] = {}
    for name, budget in sorted(budgets.items(), key=lambda item: _breadth(item[1])):
        places = list(_covered(budget, episodes))
        limits: dict[int, Account] = {}
        for place, own in zip(places, caps_for(budget, [episodes[place] for place in places]), strict=True):
            key = f"{name}:{episodes[place].arm}" if budget.per == "arm" else name
            if key not in accounts:
                accounts[key] = Account.of(key, own)
            account = accounts[key]
            if budget.computed and budget.per == "episode":  # its limits differ between episodes
                account = limits.get(id(own)) or limits.setdefault(id(own), Account.of(key, own))
            extended = (*over[place], account)
            over[place] = shared.setdefault(extended, extended)
    return accounts, over


def _breadth(budget: Budget) -> tuple[bool, ...]:
    return (budget.per != "episode", budget.per is None, budget.where is None, budget.stage is None)


def _covered(budget: Budget, episodes: Sequence[PlannedEpisode]) -> Iterator[int]:
    chosen = None if budget.where is None else evaluate_on_keys(budget.where, episodes)
    for place, episode in enumerate(episodes):
        if budget.stage in (None, episode.stage) and (chosen is None or chosen[place]):
            yield place
