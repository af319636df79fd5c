"""Tokens to integer nano-dollars: exact arithmetic, rounded up once at the end."""

from decimal import MAX_PREC, ROUND_CEILING, Context, Decimal

from specdsl.plan.prices import Price, Rates
from specdsl_environments.episode import Usage

_EXACT = Context(prec=MAX_PREC, rounding=ROUND_CEILING)


def cost(price: Price, usage: Usage) -> int:
    rates = _reachable(price, usage.input_tokens)[-1]
    return _nano_dollars(
        (usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens, rates.input),
        (usage.cached_tokens, rates.cache_read),
        (usage.cache_write_tokens - usage.cache_write_1h_tokens, rates.cache_write),
        (usage.cache_write_1h_tokens, rates.cache_write_1h),
        (usage.output_tokens - usage.reasoning_tokens, rates.output),
        (usage.reasoning_tokens, rates.reasoning),
    )


def worst_cost(price: Price, input_tokens: int, output_tokens: int) -> int:
    """The most that a call within these bounds can cost, whatever its cache use and its tier."""
    return max(
        _nano_dollars(
            (input_tokens, max(rates.input, rates.cache_read, rates.cache_write, rates.cache_write_1h)),
            (output_tokens, max(rates.output, rates.reasoning)),
        )
        for rates in _reachable(price, input_tokens)
    )


def _reachable(price: Price, input_tokens: int) -> list[Rates]:
    return [price.rates, *(tier.rates for tier in price.tiers if input_tokens > tier.above_tokens)]


def _nano_dollars(*lines: tuple[int, Decimal]) -> int:
    total = Decimal(0)
    for tokens, per_million in lines:
        total = _EXACT.fma(per_million, tokens * 1000, total)
    return int(_EXACT.to_integral_value(total))
