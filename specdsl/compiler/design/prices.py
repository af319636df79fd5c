"""A model's price: as the spec writes it, or frozen from the table that LiteLLM bundles."""

import re
from collections.abc import Mapping
from decimal import Decimal
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from specdsl.compiler.context import Context
from specdsl.compiler.values import Mismatch, Value, as_list, as_map, as_money, as_number, as_whole
from specdsl.diagnostics import Hint, Problem, closest, did_you_mean
from specdsl.plan.prices import EXTRA_TOKEN_RATES, ExtraRates, Price, Rates, Tier
from specdsl.plan.setup import SCRIPTED
from specdsl.syntax.literals import ARITHMETIC
from specdsl.syntax.tree import Span

PRICE_HINT = "Add `price = { input = $1, output = $5 }`, for a million tokens, or `price = free`."

TABLE_KEYS = {
    "input": "input_cost_per_token",
    "output": "output_cost_per_token",
    "cache_read": "cache_read_input_token_cost",
    "cache_write": "cache_creation_input_token_cost",
    "cache_write_1h": "cache_creation_input_token_cost_above_1hr",
    "reasoning": "output_cost_per_reasoning_token",
}
# A rate that is not given costs as much as the one it is a kind of.
FALLBACKS = {
    "cache_read": "input",
    "cache_write": "input",
    "cache_write_1h": "cache_write",
    "reasoning": "output",
}
_TIER_KEY = re.compile(r"(?:input|output)_cost_per_token_above_(\d+)k_tokens")
# Elsewhere in the table, a zero often means that nobody has entered the price.
_LOCAL_PROVIDERS = ("ollama", "lemonade")


def written_price(value: Value, span: Span) -> Price:
    """Raises a `Mismatch` or a `Problem`."""
    if value == "free":
        return Price(rates=_completed({"input": Decimal(0), "output": Decimal(0)}))
    if not isinstance(value, Mapping):
        raise Mismatch("a map of rates, or `free`", value, PRICE_HINT)
    base = _written_rates(value, ("tiers", "fees", "multipliers", *EXTRA_TOKEN_RATES), span)
    tiers: dict[int, dict[str, Decimal]] = {}
    for tier in map(as_map, as_list(value.get("tiers", []))):
        if "above" not in tier or as_whole(tier["above"]) in tiers:
            hint = "Write { above = 100k, input = $2, output = $10 }."
            raise Problem("missing-setting", "Each tier needs its own `above`.", span, hint)
        tiers[as_whole(tier["above"])] = _written_rates(tier, ("above",), span)
    return _price(base, tiers).model_copy(update={"extra": _written_extras(value, span)})


def _written_extras(entries: Mapping[str, Value], span: Span) -> ExtraRates | None:
    fees, multipliers = (sorted(as_map(entries.get(name, {})).items()) for name in ("fees", "multipliers"))
    extra = ExtraRates(
        tokens={name: as_money(entries[name]) for name in sorted(EXTRA_TOKEN_RATES) if name in entries},
        fees={name: as_money(fee) for name, fee in fees},
        multipliers={name: as_number(times) for name, times in multipliers},
    )
    if any(rate < 0 for _, rates in extra for rate in rates.values()):
        raise Problem("out-of-range", "A price cannot be negative.", span)
    if not all(extra.multipliers.values()):
        raise Problem("out-of-range", "A multiplier must be above 0.", span, "For no change, write 1.")
    return None if extra == ExtraRates() else extra


def frozen_price(context: Context, name: str, span: Span) -> Price:
    if context.previous is not None and not context.update_prices and name in context.previous.prices:
        return context.previous.prices[name]
    row = bundled_row(name)
    if row is None:
        near = closest(name, chat_models(prefixed=bool(name.rpartition("/")[0])), cutoff=0.85)
        hint = PRICE_HINT
        if near and near != name:
            hint = Hint.to("replace", f'Did you mean "{near}"? If not, a{PRICE_HINT[1:]}', near, name)
        raise Problem("unpriced-model", f'LiteLLM lists no price for "{name}".', span, hint)
    price = _listed_price(row)
    if price is None or (price.free and not (name.startswith(_LOCAL_PROVIDERS) or name.endswith(":free"))):
        raise Problem(
            "unpriced-model", f'LiteLLM lists no price by the token for "{name}".', span, PRICE_HINT
        )
    return price


def _written_rates(entries: Mapping[str, Value], others: tuple[str, ...], span: Span) -> dict[str, Decimal]:
    for name in entries:
        if name not in (*TABLE_KEYS, *others):
            hint = did_you_mean(name, [*TABLE_KEYS, *others])
            raise Problem("unknown-setting", f"`{name}` is not part of a price.", span, hint)
    for name in ("input", "output"):
        if name not in entries:
            raise Problem("missing-setting", f"The price needs `{name}`.", span, PRICE_HINT)
    rates = {name: as_money(entries[name]) for name in TABLE_KEYS if name in entries}
    if min(rates.values()) < 0:
        raise Problem("out-of-range", "A price cannot be negative.", span)
    return rates


def _listed_price(row: Mapping[str, Any]) -> Price | None:
    if row.get("input_cost_per_request") or row.get("input_cost_per_second"):
        return None
    sizes = {int(found[1]) for key in row if (found := _TIER_KEY.fullmatch(key))}
    tiers = {size * 1000: _listed_rates(row, f"_above_{size}k_tokens") for size in sizes}
    for tier in row.get("tiered_pricing") or ():
        if "range" in tier:
            tiers[int(tier["range"][0])] = _listed_rates(tier)
    base = _listed_rates(row) | tiers.pop(0, {})
    return _price(base, tiers) if {"input", "output"} <= base.keys() else None


def _listed_rates(row: Mapping[str, Any], suffix: str = "") -> dict[str, Decimal]:
    listed = {name: row.get(key + suffix) for name, key in TABLE_KEYS.items()}
    listed["cache_read"] = listed["cache_read"] or row.get(f"input_cost_per_token_cache_hit{suffix}")
    return {
        name: Decimal(f"{rate * 1e6:.12g}")  # twelve digits shed the table's binary noise
        for name, rate in listed.items()
        if isinstance(rate, int | float) and (rate > 0 or name not in FALLBACKS)
    }


def _price(base: Mapping[str, Decimal], tiers: Mapping[int, Mapping[str, Decimal]]) -> Price:
    rates = below = _completed(base)
    frozen = []
    for size in sorted(tiers):
        below = _completed(tiers[size], below)
        frozen.append(Tier(above_tokens=size, rates=below))
    return Price(rates=rates, tiers=tuple(frozen))


def _completed(given: Mapping[str, Decimal], below: Rates | None = None) -> Rates:
    """In a tier, a rate that is not given keeps the proportion that it had in the tier below."""
    rates = {**({"input": below.input, "output": below.output} if below else {}), **given}
    for name, like in FALLBACKS.items():
        if name not in rates:
            rates[name] = rates[like]
            if below is not None and getattr(below, like):
                scaled = ARITHMETIC.multiply(rates[like], getattr(below, name))
                rates[name] = Decimal(f"{ARITHMETIC.divide(scaled, getattr(below, like)):.12g}")
    return Rates(**rates)


def bundled_row(name: str) -> Mapping[str, Any] | None:
    if name == SCRIPTED:
        return None
    table = _table()
    provider, _, model = name.partition("/")
    row = table.get(name) or table.get(model, {})
    row = table.get(row.get("alias_of", ""), row)
    # A gateway's `openai/claude-...` is not billed at Anthropic's rates.
    listed = name in table or (provider and str(row.get("litellm_provider", "")).startswith(provider))
    return row if listed else None


def chat_models(*, prefixed: bool) -> list[str]:
    return [
        name if "/" in name or not prefixed else f"{row.get('litellm_provider')}/{name}"
        for name, row in _table().items()
        if row.get("mode") in ("chat", "responses")
    ]


@cache
def _table() -> dict[str, dict[str, Any]]:
    """Read as a file, since importing LiteLLM takes seconds."""
    spec = find_spec("litellm")
    if spec is None or spec.origin is None:
        return {}
    path = Path(spec.origin).with_name("model_prices_and_context_window_backup.json")
    table: dict[str, dict[str, Any]] = from_json(path.read_bytes())
    return table
