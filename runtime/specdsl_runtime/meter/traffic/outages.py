"""Tells a model that is down from a request that fails.

When calls of two episodes fail in a row, all are held, and a ping goes. If that fails too it is an outage:
the failures so far are forgiven, and pings go on, one at a time, until one is answered.
"""

import math
import random

from specdsl.plan.design import Schedule

_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.5, 30.0
_LEAST_PATIENCE = 10.0  # real seconds, however fast the run's clock goes


def real_patience(schedule: Schedule, clock_speed: float) -> float:
    """The real seconds for which a provider may fail before the run pauses."""
    patience = float(schedule.patience)
    return max(patience / clock_speed, min(patience, _LEAST_PATIENCE))


class Health:
    def __init__(self) -> None:
        self.held_since: float | None = None
        self.outages = 0  # failures count against a request only while this stands still
        self.answered_at = -math.inf  # when the latest call that was answered had been sent
        self.ping_at = -math.inf
        self.pinging = False
        self._failed_pings = 0
        self._recovered_at = -math.inf
        self._last_failure: tuple[object, int] | None = None  # its episode, and its number in sending order
        self._answer_since = False

    def answer(self, sent_at: float, now: float) -> None:
        self._answer_since, self.answered_at = True, max(self.answered_at, sent_at)
        if self.held_since is not None and sent_at >= self.held_since:
            if self._failed_pings:
                self._recovered_at = now
            self.held_since, self._last_failure = None, None
            self._failed_pings, self.ping_at = 0, -math.inf

    def fail(self, episode: object, number: int, sent_at: float, now: float) -> bool:
        """Whether the failure may be the request's own."""
        if sent_at < self._recovered_at or self._failed_pings:
            return False
        if last := self._last_failure:
            in_a_row = not self._answer_since or abs(number - last[1]) == 1
            if in_a_row and episode is not last[0] and self.held_since is None:
                self.held_since = now
        self._last_failure, self._answer_since = (episode, number), False
        return True

    def fail_ping(self, wait: float | None, now: float) -> None:
        self.held_since = now if self.held_since is None else self.held_since
        self.outages += 1
        backoff = min(_LONGEST_BACKOFF, _FIRST_BACKOFF * 1.6 ** min(self._failed_pings, 20))
        self._failed_pings += 1
        self.ping_at = now + max(wait or 0, backoff * random.uniform(0.6, 1))
