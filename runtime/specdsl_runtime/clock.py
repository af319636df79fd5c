"""The run's clock. A trial run can speed it up, so that seven days pass in seconds."""

import math
import os
import time
from dataclasses import dataclass

from specdsl.errors import InputError


@dataclass(frozen=True)
class Clock:
    origin: float
    speed: float = 1.0

    @classmethod
    def starting_now(cls) -> "Clock":
        given = os.environ.get("SPECDSL_CLOCK_SPEED") or "1"
        try:
            speed = float(given)
        except ValueError:
            speed = math.nan
        if not 1 <= speed <= 1e6:
            raise InputError(
                f"SPECDSL_CLOCK_SPEED is {given!r}.", "Give a number from 1 to 1000000, or unset it."
            )
        return cls(round(time.time(), 3), speed)

    def begin_sleep(self, seconds: float) -> float:
        """How long a sleep lasts in real seconds."""
        return seconds / self.speed

    def now(self) -> float:
        return round((self.origin + (time.time() - self.origin) * self.speed) * 1000) / 1000
