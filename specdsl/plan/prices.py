"""List prices, frozen into the plan."""

from specdsl.plan.base import Exact, Frozen


class Rates(Frozen):
    """Dollars for a million tokens."""

    input: Exact
    output: Exact
    cache_read: Exact
    cache_write: Exact
    cache_write_1h: Exact
    reasoning: Exact


class Tier(Frozen):
    """Rates for the whole call, once its input is above a size."""

    above_tokens: int
    rates: Rates


class Price(Frozen):
    rates: Rates
    tiers: tuple[Tier, ...] = ()  # ascending

    @property
    def free(self) -> bool:
        every = (self.rates, *(tier.rates for tier in self.tiers))
        return not any(rate for rates in every for _, rate in rates)
