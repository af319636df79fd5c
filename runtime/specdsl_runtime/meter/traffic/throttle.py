"""Learns a provider's rate from its 429s.

Each 429 holds every call for its Retry-After. From the second on, calls are also spaced. What was accepted
between two 429s is a rate that the provider allows, and the pace that led to the second is one that it does
not, so the new pace lies between them. It climbs back to the one that failed, since a hold leaves some of the
rate unused and so understates it. It also rises past that, slowly at first, in case the limit has gone.
"""

import math
import random
from collections import deque
from dataclasses import dataclass

from specdsl_runtime.meter.traffic.allowances import Pace

_FIRST_HOLD, _LONGEST_HOLD = 0.2, 8.0  # for a 429 that names no time
_TRIAL_SECONDS = 0.2  # after a hold one call goes alone, for long enough to be refused
_MEMORY_SECONDS = 300.0
_CALLS_TO_CLIMB, _CALLS_TO_DOUBLE = 120, 250
_FEW_CALLS = 12  # a rate that is measured on fewer is rough


@dataclass(frozen=True, slots=True)
class Mark:
    """When a call was sent, and how much had been before it."""

    time: float
    calls: int
    tokens: float


class Throttle:
    def __init__(self) -> None:
        self.held_until = -math.inf
        self.rate: float | None = None  # a second, in tokens or else in calls
        self.by_tokens = False
        self._pace = Pace()
        self._calls, self._tokens = 0, 0.0
        self._last: Mark | None = None  # the call whose 429 began the last hold
        self._held_from = -1  # the number of the first call sent after that
        self._refused_calls, self._refused_tokens = 0, 0.0  # since `_last`
        self._allowed: deque[tuple[float, float]] = deque(maxlen=3)  # times, and the rates measured then
        self._sample = 0, 0.0, 0.0  # calls, amount and seconds that are not yet in `_allowed`
        self._too_fast = 0.0  # the pace that led to the last 429
        self._fruitless = 0  # holds in a row between which nothing was accepted
        self._on_trial = False

    @property
    def free_at(self) -> float:
        return max(self.held_until, self._pace.free_at)

    def send(self, tokens: float, now: float) -> Mark:
        mark = Mark(now, self._calls, self._tokens)
        self._calls, self._tokens = self._calls + 1, self._tokens + tokens
        if self.rate:
            self._pace.take((tokens if self.by_tokens else 1) / self._risen(self.rate, mark), now)
        if self._on_trial:
            self._on_trial = False
            self._pace.free_at = max(self._pace.free_at, now + _TRIAL_SECONDS)
        return mark

    def _risen(self, rate: float, mark: Mark) -> float:
        calls = max(0, mark.calls - self._held_from)
        climbed = rate * math.pow(max(1, self._too_fast / rate), min(1, calls / _CALLS_TO_CLIMB))
        progress = min(100.0, calls / _CALLS_TO_DOUBLE)
        return climbed * (1 + 0.15 * progress + 0.85 * progress**3)

    def discount(self, tokens: float) -> None:
        """A call was refused, and used none of the rate."""
        self._refused_calls, self._refused_tokens = self._refused_calls + 1, self._refused_tokens + tokens

    def refuse(self, mark: Mark, tokens: float, wait: float | None, now: float, *, by_tokens: bool) -> None:
        if mark.calls >= self._held_from:  # otherwise it left with the call that began the hold
            self._learn(mark, now, by_tokens=by_tokens)
            self._last, self._held_from = mark, self._calls
            self._refused_calls, self._refused_tokens = 0, 0.0
            self._on_trial = self._fruitless > 0
            if not wait:
                wait = min(_LONGEST_HOLD, _FIRST_HOLD * 2 ** min(self._fruitless, 10)) * random.uniform(
                    0.8, 1
                )
        if self.rate and wait == 1:
            # Retry-After is in whole seconds, so this may mean far less. Only the refused call waits it out.
            wait = min(1, 3 ** min(self._fruitless, 10) * (tokens if by_tokens else 1) / self.rate)
        self.discount(tokens)
        self.held_until = max(self.held_until, now + (wait or 0))
        self._pace.free_at = self.held_until

    def _learn(self, mark: Mark, now: float, *, by_tokens: bool) -> None:
        if by_tokens != self.by_tokens:
            self.by_tokens, self.rate = by_tokens, None
            self._allowed.clear()
            self._sample = 0, 0.0, 0.0
        if (last := self._last) is None:
            return
        calls = mark.calls - last.calls - self._refused_calls
        self._fruitless = 0 if calls > 0 else self._fruitless + 1
        accepted = mark.tokens - last.tokens - self._refused_tokens if by_tokens else calls
        if calls <= 0 or accepted <= 0 or mark.time <= last.time:
            return
        span = mark.time - last.time
        self._sample = self._sample[0] + calls, self._sample[1] + accepted, self._sample[2] + span
        sampled = self._sample[1] / self._sample[2]
        if self._sample[0] >= _FEW_CALLS:
            self._allowed.append((now, sampled))
            self._sample = 0, 0.0, 0.0
        allowed = max((rate for time, rate in self._allowed if time > now - _MEMORY_SECONDS), default=sampled)
        burst = max(0.001, mark.time - max(last.time, self.held_until))
        self._too_fast = self._risen(self.rate, mark) if self.rate else min(16 * allowed, accepted / burst)
        self.rate = 0.98 * max(allowed, math.sqrt(allowed * self._too_fast))
