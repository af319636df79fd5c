"""Shows a live run's progress and its spend against the cap, on standard error. It shows no outcome."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column

from specdsl.cli.common import echo
from specdsl.cli.outlook import Outlook, waiting_for
from specdsl.records.sessions import SessionBegan
from specdsl.records.stages import GuardChecked, InterimDecided
from specdsl.report.formatting import money
from specdsl_runtime.control.ledger import NANO
from specdsl_runtime.control.state import RunState
from specdsl_runtime.execution.owner import Watcher
from specdsl_runtime.meter.traffic.control import Wait

_LOG_SECONDS = 15
_NOTICEABLE_SECONDS = 0.5  # a shorter wait is left to the next line of the log


def notify(message: str) -> None:
    """A closed terminal or pipe must not end a run that has paid calls in flight."""
    with suppress(OSError):
        echo(message, stderr=True)


def _episodes(state: RunState) -> str:
    doing = (
        f"winding down, {len(state.in_flight)} calls in flight"
        if state.pause
        else f"{len(state.running)} running"
    )
    stage = f"{state.stage_name}: " if state.stage_name and len(state.plan.design.stages) > 1 else ""
    return f"{stage}{state.ended:,} of {len(state.episodes):,} episodes, {doing}"


def _spend(state: RunState) -> tuple[str, float]:
    """In words, and as a share of the cost cap that is nearest to running out."""
    capped = [a for a in state.accounts.values() if a.limits[0] and a.budget.per != "episode"]
    if not capped:
        return f"{money((state.settled.cost + state.unsettled.cost) / NANO)} spent", 0.0
    shares = {account: account.spent.cost / (account.limits[0] or 1) for account in capped}
    nearest = max(shares, key=shares.__getitem__)
    words = f"{money(nearest.spent.cost / NANO)} of {money(float(nearest.budget.cost or 0))}"
    return f"{words} ({nearest.name} cap)", shares[nearest]


@contextmanager
def progress_display() -> Iterator[Watcher]:
    """Progress bars on a terminal, and an occasional plain line anywhere else."""
    guard_notices = _GuardNotices()
    if not sys.stderr.isatty():
        yield _ProgressLog(guard_notices)
        return
    columns = (  # only the words wrap, or a long wait would squeeze the bars away
        BarColumn(bar_width=24, table_column=Column(no_wrap=True)),
        TextColumn("{task.description}", markup=False, table_column=Column()),
        TimeElapsedColumn(table_column=Column(no_wrap=True)),
    )
    bars = Progress(
        *columns, console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False
    )
    episodes, spend = bars.add_task(""), bars.add_task("", total=1)
    ahead, outlook = bars.add_task("", total=None, visible=False), Outlook()

    def draw(state: RunState, waits: Sequence[Wait]) -> None:
        with suppress(OSError):
            bars.start()
        guard_notices(state)
        words, share = _spend(state)
        bars.update(episodes, description=_episodes(state), completed=state.ended, total=len(state.episodes))
        coming = waiting_for(state, waits) or outlook.projection(state)
        bars.update(ahead, description=coming, visible=bool(coming))
        with suppress(OSError):
            bars.update(spend, description=words, completed=share, refresh=True)

    try:
        yield draw
    finally:
        with suppress(OSError):
            bars.stop()


class _GuardNotices:
    """Tells of each guard that fires during this session, and of each interim analysis."""

    def __init__(self) -> None:
        self._seen: int | None = None

    def __call__(self, state: RunState) -> None:
        if self._seen is None:
            self._seen = max(n for n, event in enumerate(state.events) if isinstance(event, SessionBegan))
        for event in state.events[self._seen :]:
            if isinstance(event, GuardChecked) and event.state == "fired":
                notify(f"Guard {event.name} fired: {event.action}.")
            elif isinstance(event, InterimDecided):
                word = "stop" if event.stop else "continue"
                notify(f"Interim analysis at {event.tasks:,} of {event.of:,} tasks: {word}.")
        self._seen = len(state.events)


class _ProgressLog:
    """For a file or a pipe: a plain line now and then."""

    def __init__(self, guard_notices: _GuardNotices) -> None:
        self._guard_notices = guard_notices
        self._due = time.monotonic() + 2
        self._outlook = Outlook()
        self._told: dict[str, float] = {}  # when each cause of waiting was last named

    def __call__(self, state: RunState, waits: Sequence[Wait]) -> None:
        self._guard_notices(state)
        now, projection = time.monotonic(), self._outlook.projection(state)
        long = [wait for wait in waits if wait.seconds >= _NOTICEABLE_SECONDS]
        news = any(now >= self._told.get(wait.cause, now - _LOG_SECONDS) + _LOG_SECONDS for wait in long)
        if state.live and (news or now >= self._due):
            self._due = now + _LOG_SECONDS
            self._told |= {wait.cause: now for wait in long}
            parts = (_episodes(state), _spend(state)[0], waiting_for(state, waits), projection)
            notify("; ".join(filter(None, parts)))
