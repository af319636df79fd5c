"""What a live run is waiting for, and when and at what cost it should finish."""

import math
import time
from collections import deque
from collections.abc import Sequence
from datetime import datetime, timedelta

from specdsl.report.formatting import money
from specdsl_runtime.control.ledger import NANO
from specdsl_runtime.control.state import RunState
from specdsl_runtime.meter.traffic.control import Wait

_SAMPLE_SECONDS = 1.0
_LEAST_SECONDS = 1.0  # of running time. Less is mostly the start-up, as after an early suspend
_RECENT_SECONDS = 600.0
_RECENT_EPISODES = 30
_LONGEST_SHOWN = 365 * 86_400.0


def _time_of_day(seconds_ahead: float) -> str:
    now = datetime.now().astimezone()
    then = now + timedelta(seconds=min(math.ceil(seconds_ahead), _LONGEST_SHOWN))
    return f"{then:%H:%M:%S}" if then.date() == now.date() else f"{then:%b %d %H:%M}"


def _span(seconds: float) -> str:
    if seconds < 90:
        return f"{math.ceil(seconds)}s"
    return f"{seconds / 60:.0f}min" if seconds < 5400 else f"{seconds / 3600:,.1f}h"


def waiting_for(state: RunState, waits: Sequence[Wait]) -> str:
    if state.pause:
        return ""
    if not waits:
        if state.checks.open and any(kind == "probe" for kind, _ in state.checks.owed()):
            return "waiting for a probe"
        if state.in_flight and (held := sum(p.idle_since is not None for p in state.running.values())):
            if first := state.billing.alone:
                return f"{held} waiting for a first call to {first.role}, which goes alone"
            return f"{held} waiting until earlier calls or older pairs show that the cap has room"
        return ""
    wait = max(waits, key=lambda one: one.seconds)
    words = f"waiting for {wait.cause}"
    words += f", until {_time_of_day(wait.seconds)}" if wait.seconds > 0 else ""
    if wait.patience_left is not None:
        words += f" (pauses at {_time_of_day(max(0, wait.patience_left))} if nothing succeeds)"
    return words


class Outlook:
    """Projects the finish from the recent pace, and the cost from the episodes that have ended."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, int]] = deque()  # running time, and the episodes ended by then
        self._due, self._words = 0.0, ""

    def projection(self, state: RunState) -> str:
        if (now := time.monotonic()) >= self._due:
            self._due = now + _SAMPLE_SECONDS
            self._words = self._project(state)
        return "" if state.pause else self._words

    def _project(self, state: RunState) -> str:
        samples, elapsed = self._samples, state.elapsed / state.start.clock_speed
        if not samples or state.ended != samples[-1][1]:
            samples.append((elapsed, state.ended))
        while samples[0][0] < elapsed - _RECENT_SECONDS and state.ended - samples[0][1] > _RECENT_EPISODES:
            samples.popleft()
        left, done = len(state.episodes) - state.ended, state.ended - samples[0][1]
        if done <= 0 or left <= 0 or state.submissions.calls:  # no pace says when a batch will end
            return ""
        if (measured := elapsed - samples[0][0]) < _LEAST_SECONDS:
            self._due = 0.0  # look again soon
            return ""
        seconds = measured / done * left
        words = f"projected to finish in about {_span(seconds)}, at {_time_of_day(seconds)}"
        in_open = sum(progress.used_total.cost for progress in state.running.values())
        each = (state.settled.cost - in_open) / state.ended
        if each <= 0:
            return words
        final = state.settled.cost + state.unsettled.cost + max(0.0, each * left - in_open)
        caps = [a.limits[0] for a in state.accounts.values() if a.whole_study and a.limits[0] is not None]
        over = ", which is over the cap" if caps and final > min(caps) else ""
        return f"{words}, for about {money(final / NANO)} in all{over}"
