"""The throttle against simulated rate limiters, on a clock of the test's own."""

import heapq
import math
import random
from itertools import count

import pytest

from specdsl_runtime.meter.traffic.allowances import StatedAllowance, StatedLimit, stated_limits
from specdsl_runtime.meter.traffic.throttle import Throttle

RETRY_AFTER = {"one": lambda wait: 1, "whole": math.ceil, "exact": float, "none": lambda wait: None}


def bucket(rate, depth):
    level, last = depth, 0

    def wait(now, amount):
        nonlocal level, last
        level, last = min(depth, level + (now - last) * rate), now
        if level < amount:
            return (amount - level) / rate
        level -= amount
        return None

    return wait


def window(rate, seconds):
    used = {}

    def wait(now, amount):
        number = now // seconds
        if used.get(number, 0) + amount > rate * seconds:
            return (number + 1) * seconds - now
        used[number] = used.get(number, 0) + amount
        return None

    return wait


def drive(limiter, retry_after, calls, size=1):
    """When the last call was accepted, and how many were refused. Forty callers wait 1 s for each reply."""
    throttle, now, replies, order = Throttle(), 0.0, [], count()
    ready, unsent, refused, finished = 40, calls - 40, 0, 0.0
    while ready or replies:
        if ready and (not replies or max(now, throttle.free_at) < replies[0][0]):
            now, ready = max(now, throttle.free_at) + 0.001, ready - 1
            mark, wait = throttle.send(size, now), limiter(now, size)
            finished = now if wait is None else finished
            heapq.heappush(replies, (now + (1 if wait is None else 0.01), next(order), mark, wait))
            continue
        arrived, _, mark, wait = heapq.heappop(replies)
        now = max(now, arrived)
        if wait is not None:
            throttle.refuse(mark, size, retry_after(wait), now, by_tokens=size > 1)
            ready, refused = ready + 1, refused + 1
        elif unsent:
            ready, unsent = ready + 1, unsent - 1
    return finished, refused


@pytest.mark.parametrize("retry_after", RETRY_AFTER)
@pytest.mark.parametrize(
    ("kind", "rate", "extent", "size"),
    [
        (bucket, 5, 10, 1),
        (bucket, 20, 5, 1),
        (bucket, 8000, 24_000, 2000),
        (window, 5, 1, 1),
        (window, 5, 60, 1),
    ],
)
def test_most_of_an_unknown_rate_is_used_with_few_refusals(kind, rate, extent, size, retry_after):
    random.seed(1)
    seconds, refused = drive(kind(rate, extent), RETRY_AFTER[retry_after], 1000, size)
    assert 1000 * size / seconds >= 0.85 * rate
    assert refused < 200


@pytest.mark.parametrize(
    ("kind", "rate", "extent"),
    [(bucket, 5, 2), (bucket, 5, 3), (bucket, 20, 5), (window, 5, 1), (window, 20, 1)],
)
def test_a_short_run_uses_the_rate_though_every_retry_after_is_one_second(kind, rate, extent):
    seconds, refused = drive(kind(rate, extent), RETRY_AFTER["one"], 30 * rate)
    assert 30 / seconds >= 0.85
    assert refused < 100


def test_a_provider_that_refuses_everything_is_soon_asked_only_once_a_second():
    limited, asked = bucket(20, 5), []

    def limiter(now, amount):
        asked.append(now)
        return 1 if 10 < now < 40 else limited(now, amount)

    drive(limiter, RETRY_AFTER["one"], 400)
    assert sum(15 < now < 40 for now in asked) <= 25


def test_the_pace_recovers_once_a_limit_has_gone():
    limited = bucket(5, 10)
    seconds, _ = drive(lambda now, amount: limited(now, amount) if now < 20 else None, math.ceil, 10_000)
    assert seconds < 20 + 1.3 * 10_000 / 40


def test_both_spellings_of_the_headers_are_read_and_nonsense_is_not():
    headers = {
        "x-ratelimit-limit-requests": "300",
        "x-ratelimit-remaining-requests": "0",
        "x-ratelimit-reset-requests": "1m0.5s",
        "anthropic-ratelimit-input-tokens-limit": "9",
        "anthropic-ratelimit-input-tokens-remaining": "4",
        "anthropic-ratelimit-input-tokens-reset": "2001-01-01T00:00:00Z",
        "x-ratelimit-limit-tokens": "nan",
        "x-ratelimit-remaining-tokens": "-1",
    }
    assert stated_limits(headers) == {
        "requests": StatedLimit(300, 0, 60.5),
        "input-tokens": StatedLimit(9, 4, 0),
    }


@pytest.mark.parametrize(("reset", "free_at"), [(60, 0.2), (3, 3)], ids=["bucket", "window"])
def test_a_spent_allowance_waits_for_its_refill(reset, free_at):
    allowance = StatedAllowance()
    allowance.observe(StatedLimit(300, 299, 0.2), 1, 0, 0, 0)
    assert allowance.free_at(1) <= 0
    allowance.observe(StatedLimit(300, 0, reset), 1, 0, 0, 0)
    assert allowance.free_at(1) == pytest.approx(free_at)
