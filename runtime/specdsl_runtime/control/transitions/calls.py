"""How a call is reserved, charged and replayed."""

import sys
from collections.abc import Hashable
from functools import lru_cache
from typing import Any, TypeVar

from msgspec import UNSET
from msgspec.structs import asdict

from specdsl.records.billing import RatesListed
from specdsl.records.calls import (
    CallFailed,
    CallReplayed,
    CallReserved,
    CallSettled,
    CapReached,
    ReplayDiverged,
    RequestTurnedAway,
    TextStored,
    TokenCounts,
)
from specdsl_environments.episode import Usage
from specdsl_runtime.control.episode_state import CallState
from specdsl_runtime.control.ledger import NANO, NOTHING, Amount
from specdsl_runtime.control.state import RunState, look_up, require
from specdsl_runtime.control.transitions.table import no_effect, transition

_T = TypeVar("_T", bound=Hashable)

no_effect(TextStored, ReplayDiverged, RequestTurnedAway)


@transition(RatesListed)
def list_rates(state: RunState, record: RatesListed) -> None:
    require(record.models.keys().isdisjoint(state.billing.listed), "a model's rates are listed twice")
    state.billing.listed |= record.models


@lru_cache(maxsize=4096, typed=True)
def _first_equal(value: Hashable) -> Any:
    return value


def _shared(value: _T) -> _T:
    """One object for the many calls that have this value, which a large run holds to its end."""
    shared: _T = _first_equal(value)
    return shared


@lru_cache(maxsize=4096)
def _usage(counts: TokenCounts) -> Usage:
    return Usage(**asdict(counts))


@transition(CallReserved)
def reserve(state: RunState, record: CallReserved) -> None:
    progress = look_up(state.known, record.episode, "episode {} is in no plan")
    amount = _shared(Amount(record.cost, record.tokens, 1))
    require(not state.abort_reason, "a call is reserved after the abort")
    for account in progress.accounts:
        require(not account.refuses(amount), f"a reservation passes the cap of budget {account.name}")
        account.held = account.held.plus(amount)
        account.costliest_call = amount.at_least(account.costliest_call or NOTHING)
    call = CallState(
        record.n,
        progress,
        record.purpose,
        progress.attempt,
        sys.intern(record.role),
        record.hash,
        record.t,
        amount,
        batched=record.batched,
    )
    state.calls[call.id] = state.in_flight[call.id] = call
    progress.calls += (call,)
    if record.first_with:
        state.billing.alone, state.billing.trying = call, record.first_with
    state.last_call_time = state.time
    if record.purpose == "episode":
        progress.start_clock(state.time)
        progress.idle_since = state.time if call.batched else None
    if call.batched:
        state.submissions.add(call)


def close_call(state: RunState, call: CallState, charged: Amount | None, at_least: Amount = NOTHING) -> None:
    """With no amount, the call's cost is unknown. It stays charged at its reservation, or `at_least`."""
    del state.in_flight[call.id]
    if call.batched:
        state.submissions.close(call)
    if state.billing.alone is call:
        state.billing.alone = None
    state.last_call_time = state.time
    if charged is None:
        call.state, call.charged = "unsettled", call.reserved.at_least(at_least)
        state.unsettled = state.unsettled.plus(call.charged)
    else:
        call.state, call.charged = "settled" if charged.calls else "released", charged
        state.settled = state.settled.plus(charged)
    for account in call.progress.accounts:
        if charged is None:
            account.unsettled = account.unsettled.plus(call.reserved)
        account.held, account.spent = account.held.minus(call.reserved), account.spent.plus(call.charged)


@transition(CallSettled)
def settle(state: RunState, record: CallSettled) -> None:
    """Charges a call, and pauses the run if its cost is unknown or above its reservation."""
    call = look_up(state.in_flight, record.call, "call {} is not in flight")
    require(abs(record.cost or 0) <= sys.float_info.max, f"call {call.id} has an impossible cost")
    call.usage = usage = _usage(record.usage) if record.usage else None
    call.model = _shared(record.model)
    call.finish_reason = None if record.finish_reason is UNSET else _shared(record.finish_reason)
    call.duration, call.error = record.duration, record.error
    call.stop_reason, call.first_token = _shared(record.stop_reason), record.first_token
    call.blocked = record.blocked or call.finish_reason == "content_filter"
    call.altered = tuple(map(sys.intern, record.altered))
    if record.stop_reason is None and state.start.format_version > 1:
        call.stop_reason = call.finish_reason
    call.details = record.details
    tokens = usage.input_tokens + usage.output_tokens if usage else call.reserved.tokens
    tried = state.billing.trying if state.billing.alone is call else ()
    charged = None if record.cost is None else _shared(Amount(record.cost, tokens, 1))
    close_call(state, call, charged, Amount(record.at_least, tokens, 1))
    trouble = _trouble(call, record)
    state.billing.settled(call, tried, as_reserved=trouble is None)
    if trouble:
        state.hold("usage", f"A reply to {call.role} {trouble}")
    if call.error is None:
        call.reply_at = record.n - 1
        if call.purpose == "episode" and call.attempt == call.progress.attempt:
            call.progress.use(call)


def _trouble(call: CallState, record: CallSettled) -> str | None:
    if record.unrated:
        return (
            f"was billed for {' and '.join(record.unrated)}, for which there is no rate, so its cost is "
            "unknown. Give the rate in the model's `price`."
        )
    if record.cost is None:
        reported = "only part of its usage (a count is missing or 0)" if record.at_least else "no usage"
        return (
            f"reported {reported}, so its cost is unknown. Each such reply pauses the run, and counts "
            "against the caps at its reservation or more. Have the provider or gateway report both token "
            "counts, or write `price = free` if the model costs nothing."
        )
    if call.charged.at_least(call.reserved) == call.reserved:
        return None
    if call.charged.cost and not call.reserved.cost:
        return (
            f"cost ${call.charged.cost / NANO:.6f}, but its `price` reserves nothing, so no cap can hold it "
            "back. Give the model's real `price`, then `abort` the run and execute it `--again`."
        )
    return (
        f"reported {call.charged.tokens:,} tokens (${call.charged.cost / NANO:.6f}), above its "
        f"reservation of {call.reserved.tokens:,} (${call.reserved.cost / NANO:.6f}). To reserve more, set "
        "`reserve_tokens` in its model block, and amend the run."
    )


@transition(CallFailed)
def fault(state: RunState, record: CallFailed) -> None:
    call = look_up(state.in_flight, record.call, "call {} is not in flight")
    call.error, call.duration = record.error, record.duration
    close_call(state, call, NOTHING if record.released else None)
    if record.stop_reason is not None:
        call.finish_reason, call.stop_reason = "error", record.stop_reason
    if record.handled:
        call.handled_at = record.n - 1
        if call.attempt == call.progress.attempt:
            call.progress.use(call)
    if record.kind == "account":
        state.hold("account", f"The provider refused {call.role}'s key or credit: {call.error}")


@transition(CallReplayed)
def replay(state: RunState, record: CallReplayed) -> None:
    """A replayed reply brings its time with it, or a crash would make an episode look fast."""
    call = look_up(state.calls, record.call, "call {} was never reserved")
    progress, arrived = call.progress, call.time + (call.duration or 0) * state.start.clock_speed
    progress.use(call)
    if call.reused:
        progress.seconds += call.reused.seconds * state.start.clock_speed
        return
    if call.batched:
        return
    progress.seconds += max(0.0, arrived - max(call.time, progress.replayed_until))
    progress.replayed_until = max(progress.replayed_until, arrived)


@transition(CapReached)
def cap(state: RunState, record: CapReached) -> None:
    look_up(state.accounts, record.budget, "the plan has no budget {}").stopped_by = record.measure
    state.prune_queue()
