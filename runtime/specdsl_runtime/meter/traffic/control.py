"""Holds each call until its provider can take it, and decides when to give a request up."""

from __future__ import annotations

import asyncio
import math
import os
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from specdsl.plan.design import Schedule
from specdsl.plan.setup import SCRIPTED, ModelSetup
from specdsl.records.calls import Purpose
from specdsl.records.sessions import HaltRequested, RunPaused
from specdsl_runtime.control.decisions import Ending
from specdsl_runtime.control.episode_state import EpisodeState
from specdsl_runtime.control.state import RunState
from specdsl_runtime.meter.faults import ProviderFault
from specdsl_runtime.meter.providers.interface import Sent
from specdsl_runtime.meter.providers.services import DEFAULT_TIMEOUT
from specdsl_runtime.meter.traffic.allowances import UNITS, Pace, StatedAllowance, Unit, stated_limits
from specdsl_runtime.meter.traffic.outages import Health, real_patience
from specdsl_runtime.meter.traffic.throttle import Mark, Throttle

_SHARE_OF_RATE = 0.98  # of a written `rate`, since calls do not arrive as evenly as they leave
_RATE_WINDOW = 60.0
_SLOW_FAILURE_SECONDS = 0.5
_LONGEST_PING_SECONDS = 60.0  # unless the model's own timeout is longer
_TOO_LARGE = re.compile(
    r"request (is )?too large|(larger|greater) than (the |your )?(token )?(rate|limit)", re.I
)
_LIMIT_AND_REQUESTED = re.compile(r"Limit:? (\d+)\b.*?Requested:? ~?(\d+)", re.DOTALL)
_ABOUT_TOKENS = re.compile(r"token|\b[IO]?TPM\b", re.IGNORECASE)


@dataclass(frozen=True)
class Wait:
    """What calls are waiting for, and for how many more real seconds."""

    cause: str
    seconds: float
    patience_left: float | None = None


@dataclass(eq=False)
class _Route:
    """The way to one model at one address. Roles that name the same model share it."""

    name: str
    throttle: Throttle  # shared by the provider's models
    health: Health = field(default_factory=Health)
    rate: dict[str, int] = field(default_factory=dict)  # as written, for a minute
    paces: dict[str, Pace] = field(default_factory=dict)
    stated: dict[Unit, StatedAllowance] = field(default_factory=dict)
    sent: dict[Unit, float] = field(default_factory=lambda: dict.fromkeys(UNITS, 0.0))
    tokens_per_byte: float = 0.25
    usual_output: float = 0.0
    largest_accepted: float = 0.0
    smallest_seen: float = math.inf
    busy_at: float = -math.inf  # when a call was last accepted, or an ordinary one refused
    failing_since: float | None = None
    last_fault: str = ""
    ping_stretch: float = 1.0  # how many times the model's timeout a ping is given
    blames_request: bool = False  # the last failure used up a retry, so its request will end without a pause
    waiting: dict[PendingCall, None] = field(default_factory=dict)


class TrafficControl:
    def __init__(
        self, state: RunState, advance: Callable[[], None], ping: Callable[[PendingCall], None]
    ) -> None:
        """`ping` starts a ping to a waiting call's model. Its first try is its only one."""
        self.state, self.start_ping, self._advance = state, ping, advance
        self._lines: dict[tuple[str, str], _Route] = {}
        self._throttles: dict[tuple[str, str], Throttle] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = math.inf
        # A free drill calls no provider.
        self._keeps_rates = not os.environ.get("SPECDSL_DRILL") or bool(os.environ.get("SPECDSL_DRILL_LIVE"))
        pauses = state.events_of(RunPaused)
        self._was_down = bool(pauses) and pauses[-1].cause == "provider"

    def call(
        self, progress: EpisodeState, purpose: Purpose, model: ModelSetup, size: int, most_input: int
    ) -> PendingCall:
        """For a request of `size` bytes."""
        line = self._line(model)
        for unit, rate in (model.rate or {}).items() if self._keeps_rates else ():
            line.rate[unit] = min(rate, line.rate.get(unit, rate))
            line.paces.setdefault(unit, Pace())
        schedule = self.state.plan.design.stage(progress.episode.stage).schedule
        return PendingCall(self, line, progress, purpose, model, schedule, size, most_input)

    def _line(self, model: ModelSetup) -> _Route:
        address = str(model.parameters.get("api_base") or model.parameters.get("base_url") or "").rstrip("/")
        if (line := self._lines.get((address, model.name))) is None:
            provider = address, "" if address else model.name.partition("/")[0]
            line = _Route(model.name, self._throttles.setdefault(provider, Throttle()))
            self._lines[address, model.name] = line
            if model.name != SCRIPTED and (self._was_down or self._last_call_was_lost(model.role)):
                line.health.held_since = time.monotonic()  # so that resuming in an outage risks only a ping
        return line

    def _last_call_was_lost(self, role: str) -> bool:
        ended = (c for c in reversed(self.state.calls.values()) if c.role == role and c.duration is not None)
        return (last := next(ended, None)) is not None and last.state == "unsettled" and last.reply_at is None

    def wake_at(self, moment: float, now: float) -> None:
        if moment < self._timer_due:
            if self._timer:
                self._timer.cancel()
            self._timer_due = moment
            self._timer = asyncio.get_running_loop().call_later(moment - now, self._wake)

    def _wake(self) -> None:
        self._timer, self._timer_due = None, math.inf
        self._advance()

    def excuse(self, seconds: float) -> None:
        """The process was suspended, which says nothing of its providers."""
        for line in self._lines.values():
            if line.failing_since is not None:
                line.failing_since = min(time.monotonic(), line.failing_since + seconds)

    def _patience_left(self, line: _Route, now: float) -> float | None:
        if line.failing_since is None or not line.waiting or line.blames_request:
            return None
        patience = real_patience(next(iter(line.waiting)).schedule, self.state.start.clock_speed)
        return line.failing_since + patience - now

    def out_of_patience(self) -> HaltRequested | None:
        now = time.monotonic()
        for line in self._lines.values():
            if (left := self._patience_left(line, now)) is not None and left <= 0:
                patience = _spelt(float(next(iter(line.waiting)).schedule.patience))
                reason = f"No call to {line.name} succeeded for {patience}, the schedule's `patience`."
                reason += f" The last: {line.last_fault}"
                if line.last_fault.startswith("timeout"):
                    reason += ", even to a one-token ping. If it is only slow, amend the model's `timeout`."
                return HaltRequested("provider", reason)
        return None

    def waits(self) -> Iterator[Wait]:
        now = time.monotonic()
        for line in self._lines.values():
            if not line.waiting:
                continue
            left = self._patience_left(line, now)
            if line.health.held_since is not None:
                yield Wait(f"a ping to end the outage of {line.name}", line.health.ping_at - now, left)
            elif (soonest := min(call.free_at() for call in line.waiting)) > now:
                retrying = all(call.failures for call in line.waiting)
                cause = f"a retry of {line.name}" if retrying else f"the rate limit of {line.name}"
                yield Wait(cause, soonest - now, left)


def _spelt(seconds: float) -> str:
    return f"{seconds / 60:g}min" if seconds >= 60 and seconds % 60 == 0 else f"{seconds:g}s"


class PendingCall:
    """One request, through all its tries."""

    def __init__(
        self,
        control: TrafficControl,
        line: _Route,
        progress: EpisodeState,
        purpose: Purpose,
        model: ModelSetup,
        schedule: Schedule,
        size: int,
        most_input: int,
    ) -> None:
        self._control, self._line, self._size, self._most_input = control, line, size, most_input
        self.progress, self.model, self.schedule = progress, model, schedule
        self._is_ping = purpose == "ping" and line.health.pinging
        # A script has no outages. Nor has a model that never answered: its planned ping is there to say so.
        unproven = purpose == "ping" and not any(call.reply_at for call in control.state.calls.values())
        self._may_be_outage = model.name != SCRIPTED and not unproven
        self._input = min(most_input, size * line.tokens_per_byte)
        self._amounts: dict[Unit, float] = {}
        self._failures, self._outages = 0, line.health.outages
        self._failed_at = self._not_before = -math.inf
        self._slow_failure = False
        self._billed = (
            False  # its last failure was a reply that the model made, which is no sign of an outage
        )
        self._refusals = 0
        self._fault, self._final = "", False
        self._mark = Mark(0.0, 0, 0.0)
        self._sent_before: dict[Unit, float] = {}
        if purpose != "ping":
            line.smallest_seen = min(line.smallest_seen, self._input)

    @property
    def failures(self) -> int:
        return self._failures if self._outages == self._line.health.outages else 0

    def enter(self) -> None:
        line = self._line
        if not (self._fault or line.waiting) and line.health.held_since is None:
            line.failing_since = None  # the call that was failing has since ended, perhaps long ago
        line.waiting[self] = None
        self._input = min(self._most_input, self._size * line.tokens_per_byte)
        output = min(line.usual_output, self.model.max_tokens or 0)
        self._amounts = dict(zip(UNITS, (1, self._input + output, self._input, output), strict=True))
        if self._input > line.rate.get("tokens", math.inf):
            self._give_up(
                f"the request has about {self._input:,.0f} tokens, more than `rate` allows in a minute"
            )

    def leave(self) -> None:
        self._line.waiting.pop(self, None)

    def _give_up(self, why: str) -> None:
        self._fault, self._final = why, True

    def given_up(self) -> Ending | None:
        """A request is blamed for its failures only once the model has answered another call after them."""
        spent = self._failures and self.failures > self.schedule.retries and not self._awaits_an_answer()
        if self._final or spent:
            return Ending("error", f"{self.model.role}: {self._fault}", failure="provider")
        return None

    def _awaits_an_answer(self) -> bool:
        health = self._line.health
        if self._is_ping or not self._may_be_outage:
            return False
        if health.held_since is not None:
            return True
        # An outage could end during a slow last try, so that one too waits for a sign of life.
        doubtful = self.failures > max(0, self.schedule.retries - self._slow_failure)
        return doubtful and not self._billed and health.answered_at < self._failed_at

    def free_at(self) -> float:
        line = self._line
        moment = max(self._not_before, line.throttle.free_at)
        for pace in line.paces.values():
            moment = max(moment, pace.free_at)
        for unit, allowance in line.stated.items():
            moment = max(moment, allowance.free_at(self._amounts[unit]))
        return moment

    def ready(self) -> bool:
        """Whether it may be sent now. If not, the owner is woken when that may have changed."""
        now, health = time.monotonic(), self._line.health
        if not self._awaits_an_answer():
            moment = self.free_at()
        elif health.pinging:
            return False
        elif (moment := health.ping_at) <= now:
            health.pinging = True
            self._control.start_ping(self)
            return False
        if moment > now:
            self._control.wake_at(moment, now)
        return moment <= now

    def model_to_ping(self) -> ModelSetup:
        """Pings that time out are given longer, since a model that is slower than its timeout is not down."""
        own = float(self.model.parameters.get("timeout") or DEFAULT_TIMEOUT)
        seconds = min(own * self._line.ping_stretch, _LONGEST_PING_SECONDS)
        if seconds <= own:
            return self.model
        return replace(self.model, parameters={**self.model.parameters, "timeout": seconds})

    def ping_ended(self, ending: Ending | None) -> None:
        """Of the ping that this call asked for. One that could not even be sent must not hold the run."""
        health, now = self._line.health, time.monotonic()
        health.pinging = False
        if ending and ending.status == "error" and ending.failure != "provider":
            health.answer(now, now)
        elif ending:
            health.ping_at = max(health.ping_at, now + 0.1)

    def send(self) -> None:
        line, now = self._line, time.monotonic()
        self._mark = line.throttle.send(self._amounts["tokens"], now)
        for unit, amount in self._amounts.items():
            line.sent[unit] += amount
            if unit in line.paces:
                line.paces[unit].take(self._seconds_for(unit, amount), now)
            if unit in line.stated:
                line.stated[unit].take(amount, now)
        self._sent_before = dict(line.sent)

    def _seconds_for(self, unit: str, amount: float) -> float:
        return amount * 60 / (self._line.rate[unit] * _SHARE_OF_RATE)

    def settle(self, outcome: Sent | ProviderFault) -> bool:
        """Learns from one try. Gives whether its caller will ask again."""
        line, now = self._line, time.monotonic()
        stated = stated_limits(outcome.headers) if outcome.headers else {}
        if isinstance(outcome, Sent):
            self._accept(outcome, now)
        elif outcome.kind in ("rejected", "account"):
            line.health.answer(self._mark.time, now)
            line.failing_since = line.failing_since if self._is_ping else None
        else:
            self._fault = line.last_fault = outcome.message
            line.failing_since = now if line.failing_since is None else line.failing_since
            line.blames_request = False
            if outcome.status == 429:
                full = any(unit != "requests" and s.remaining >= s.limit for unit, s in stated.items())
                self._refuse(outcome, now, nothing_used=full)
            else:
                self._fail(outcome, now)
        for unit, limit in stated.items():
            since = line.sent[unit] - self._sent_before[unit]
            own = self._amounts[unit] if isinstance(outcome, Sent) else 0
            line.stated.setdefault(unit, StatedAllowance()).observe(limit, own, since, self._mark.time, now)
            if (
                not own
                and self._refusals
                and unit in ("tokens", "input-tokens")
                and self._input > limit.limit
            ):
                self._give_up(f"the request is larger than the provider's token rate: {self._fault}")
        return isinstance(outcome, ProviderFault) and outcome.kind not in ("rejected", "account")

    def _accept(self, sent: Sent, now: float) -> None:
        line, usage = self._line, sent.reply.usage
        line.health.answer(self._mark.time, now)
        if self._is_ping:
            return
        line.failing_since, line.busy_at = None, now
        line.largest_accepted = max(line.largest_accepted, self._input)
        if usage is None:
            return
        # Large requests say most about a tokenizer, and least about a provider's fixed overhead.
        weight = min(0.5, self._size / 20_000)
        line.tokens_per_byte += weight * (min(1.0, usage.input_tokens / self._size) - line.tokens_per_byte)
        line.usual_output += (0.2 if line.usual_output else 1) * (usage.output_tokens - line.usual_output)
        if pace := line.paces.get("tokens"):
            used = usage.input_tokens + usage.output_tokens
            pace.free_at += self._seconds_for("tokens", used - self._amounts["tokens"])

    def _fail(self, fault: ProviderFault, now: float) -> None:
        health = self._line.health
        self._billed = fault.kind == "empty" and fault.usage is not None
        if self._is_ping:
            if self._billed and not fault.stop_reason:  # one token can be too few for a model that thinks
                health.answer(self._mark.time, now)
            else:
                health.fail_ping(fault.retry_after, now)
                self._line.ping_stretch *= 4 if fault.message.startswith("timeout") else 1
            self._final = True
            return
        own = self._billed or not self._may_be_outage
        own = own or health.fail(self.progress, self._mark.calls, self._mark.time, now)
        self._failures, self._outages = self.failures + own, health.outages
        # A request's own timeouts can outlast `patience`, and would then pause every resume.
        self._line.blames_request = own and fault.kind != "retry" and not fault.retry_after
        self._failed_at, self._slow_failure = now, now - self._mark.time > _SLOW_FAILURE_SECONDS
        self._not_before = now + max(float(self.schedule.retry_delay), fault.retry_after or 0)
        if fault.retry_after:
            health.ping_at = max(health.ping_at, now + fault.retry_after)

    def _refuse(self, fault: ProviderFault, now: float, *, nothing_used: bool) -> None:
        """A 429 uses up no retry. It ends a request only if no amount of waiting could make that fit."""
        line, tokens = self._line, self._amounts["tokens"]
        self._refusals += 1
        by_tokens = bool(_ABOUT_TOKENS.search(fault.message))
        figures = _LIMIT_AND_REQUESTED.search(fault.message)
        too_large = _TOO_LARGE.search(fault.message) or (figures and int(figures[2]) > int(figures[1]) > 0)
        outsize = self._input > 1.5 * (line.largest_accepted or line.smallest_seen)
        if outsize and self._refusals > 2:
            # It must not hold up the rest. After a minute in which it had the provider to itself, it is lost.
            alone = line.largest_accepted and now - line.busy_at > _RATE_WINDOW >= (fault.retry_after or 0)
            too_large = too_large or alone or (nothing_used and by_tokens)
            self._not_before = now + (fault.retry_after or min(8, self._refusals))
            line.throttle.discount(tokens)
        elif too_large:
            line.throttle.discount(tokens)
        else:
            line.busy_at, self._not_before = now, now + (fault.retry_after or 0)
            line.throttle.refuse(self._mark, tokens, fault.retry_after, now, by_tokens=by_tokens)
        if too_large:
            self._give_up(f"the request is larger than the provider's token rate: {fault.message}")
