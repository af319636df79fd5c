"""Usage to integer nano-dollars: exact arithmetic, rounded up once at the end."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from decimal import MAX_PREC, ROUND_CEILING, Context, Decimal
from typing import Any
from urllib.parse import urlsplit

from msgspec.structs import replace

from specdsl.compiler.design.prices import FALLBACKS
from specdsl.plan.prices import EXTRA_TOKEN_RATES, ExtraRates, Rates
from specdsl.plan.setup import BATCH, ModelSetup
from specdsl.records.billing import ListedModel, UsageDetails
from specdsl_environments.episode import Usage
from specdsl_runtime.control.state import RunState
from specdsl_runtime.meter.usage import DetailedUsage

Options = Mapping[str, str]  # by "tier", "speed" and "region"
Factors = Mapping[str, Decimal]  # by rate

_EXACT = Context(prec=MAX_PREC, rounding=ROUND_CEILING)
_RATE = Context(prec=12)  # as the table's rates are read, so that a ratio of two of them gives one back
_KIND_OF = {**FALLBACKS, **EXTRA_TOKEN_RATES, "output": "input"}
# Without a rate of their own, these cost as much as another kind. Any other has no rate.
_BILLED_AS = {"image_input": "input", "audio_cache_read": "audio_input"}

STANDARD = "standard"
_OPTION_FIELDS = {"service_tier": "tier", "speed": "speed", "inference_geo": "region"}
_OPTION_WORDS = {"tier": "service tier", "speed": "speed", "region": "region"}
_STANDARD_NAMES = frozenset(
    {STANDARD, "standard_only", "auto", "default", "on_demand", "global", "not_available", "unspecified"}
    | {"traffic_type_unspecified", "service_tier_unspecified"}
)
_DISCOUNTED = frozenset({"flex", "batch"})
_REGIONAL_HOSTS = {"us.api.openai.com": "us", "eu.api.openai.com": "eu"}
_UNCHANGED: Factors = {"input": Decimal(1)}
_NO_EXTRAS, _UNLISTED, _NO_DETAILS = ExtraRates(), ListedModel(), UsageDetails()


@dataclass(frozen=True, slots=True)
class Bound:
    """The most that a request can be billed for."""

    input_tokens: int
    output_tokens: int
    kinds: frozenset[str] = frozenset()  # the extra kinds of token that it can involve
    uses: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Charge:
    cost: int  # with anything unrated, only a floor
    unrated: tuple[str, ...] = ()  # what was billed and has no rate, each as a phrase


class Tariff:
    """All that one model can be billed at: its price, and the listed rates that the price does not give."""

    def __init__(self, model: ModelSetup, listed: ListedModel = _UNLISTED, *, written: bool = True) -> None:
        """`written` is whether the spec gave the price. It is then for the options that the spec sets."""
        self.listed, self._price = listed, model.price
        self._own = model.price.extra or _NO_EXTRAS
        self.free = model.price.free
        self._fees = {} if self.free else _decimals(listed.fees) | self._own.fees
        extra_body = model.parameters.get("extra_body")
        self._planned = _asked(model.parameters) | _asked(
            extra_body if isinstance(extra_body, Mapping) else {}
        )
        if listed.multipliers and (region := _region(model.parameters)) in listed.multipliers:
            self._planned.setdefault("region", region)
        priced = self._planned.items() if written else ()
        self._priced = {option: name for option, name in priced if name not in self._own.multipliers}
        self._batched = model.batched
        self._priced_for_batch = model.batched and written
        self._dearest: dict[object, list[tuple[int, Decimal, Decimal]]] = {}

    @classmethod
    def of(cls, state: RunState, model: ModelSetup) -> "Tariff":
        listed = state.billing.listed.get(model.name, _UNLISTED)
        return cls(model, listed, written=model.price != state.plan.prices.get(model.name))

    def asked(self, request: Mapping[str, Any]) -> Options:
        """The tier, speed and region that a request is sent with."""
        return _asked(request) | self._planned

    def worst_cost(self, bound: Bound, options: Iterable[tuple[str, str]] = ()) -> int:
        """The most that a call within a bound can cost, whichever of these options it is served with."""
        if (key := (bound.kinds, tuple(options))) not in self._dearest:
            self._dearest[key] = self._dearest_rates(*key)
        uses = self._billed_uses({"request": 1, **bound.uses}) if self._fees else {}
        fees = [(count, self._fees[use]) for use, count in uses.items() if use in self._fees]
        return max(
            _nano_dollars([(bound.input_tokens, inputs), (bound.output_tokens, outputs)], fees)
            for above, inputs, outputs in self._dearest[key]
            if bound.input_tokens > above
        )

    def _dearest_rates(
        self, kinds: frozenset[str], options: Iterable[tuple[str, str]]
    ) -> list[tuple[int, Decimal, Decimal]]:
        """For each tier of the price: the input size that it is above, and its dearest input and output."""
        named: dict[str, list[Factors]] = {}
        if self._batched:  # a batch is never served at the usual price
            named["tier"] = [self._factors("tier", BATCH) or _UNCHANGED]
        for option, name in options:
            named.setdefault(option, [_UNCHANGED]).append(self._factors(option, name) or _UNCHANGED)
        # A provider that is short of room for a discounted call may serve it at the usual price.
        for option in self._priced:
            named.setdefault(option, [_UNCHANGED]).append(self._factors(option, STANDARD) or _UNCHANGED)

        def dearest(rates: Rates, kinds: Iterable[str]) -> Decimal:
            found = Decimal(0)
            for kind in kinds:
                rate = self._rate(rates, kind) or Decimal(0)
                for choices in named.values():
                    rate = max(_scaled(rate, factors, kind) for factors in choices)
                found = max(found, rate)
            return found

        outputs = ["output", "reasoning", *(kind for kind in kinds if kind.endswith("_output"))]
        inputs = ["input", "cache_read", "cache_write", "cache_write_1h", *kinds.difference(outputs)]
        tiers = [(-1, self._price.rates), *((tier.above_tokens, tier.rates) for tier in self._price.tiers)]
        return [(above, dearest(rates, inputs), dearest(rates, outputs)) for above, rates in tiers]

    def details(self, usage: Usage, asked: Options) -> UsageDetails | None:
        """What must be journaled beside the counts, so that a call can be priced from the journal alone."""
        detailed = usage if isinstance(usage, DetailedUsage) else None
        if not (detailed or asked or "request" in self._fees):
            return self.as_delivered(None)
        reported = detailed or DetailedUsage(0, 0)
        served = {**asked, **{o: _name(o, n) for o, n in reported.options.items() if o in _OPTION_WORDS}}
        uses = self._billed_uses(reported.uses)
        if "request" in self._fees and reported.cost is None:
            sized = f"request_{reported.options.get('search_size')}"
            uses[sized if sized in self._fees and "request" not in self._own.fees else "request"] = 1
        options = {o: name for o, name in served.items() if name != self._priced.get(o, STANDARD)}
        details = UsageDetails(reported.tokens, uses, options, reported.cost)
        if self._batched:
            return self.as_delivered(details)
        return None if details == _NO_DETAILS else details

    def as_delivered(self, details: UsageDetails | None, *, was_batched: bool = False) -> UsageDetails | None:
        """With the tier of this model's `delivery`. A reply in OpenAI's batch does not report it."""
        if not (self._batched or was_batched):
            return details
        details = details or _NO_DETAILS
        options = {option: name for option, name in details.options.items() if name != BATCH}
        return replace(details, options={"tier": BATCH} | options if self._batched else options)

    def charge(self, usage: Usage, details: UsageDetails | None = None) -> Charge:
        """Never less than a cost that the provider reported. Such a cost also covers what has no rate."""
        details = details or _NO_DETAILS
        if self.free:
            return Charge(details.cost or 0)
        rates = self._price.rates
        for tier in self._price.tiers:
            rates = tier.rates if usage.input_tokens > tier.above_tokens else rates
        scales = [self._factors(option, name) for option, name in details.options.items()]
        unrated = [
            f"the {_OPTION_WORDS.get(option, option)} `{name}`"
            for (option, name), factors in zip(details.options.items(), scales, strict=True)
            if factors is None
        ]
        lines = []
        for kind, count in _by_kind(usage, details.tokens, rates).items():
            if count:
                if (rate := self._rate(rates, kind)) is None:
                    unrated.append(f"{count:,} tokens of `{kind}`")
                    rate = getattr(rates, _KIND_OF[kind])
                for factors in filter(None, scales):
                    rate = _scaled(rate, factors, kind)
                lines.append((count, rate))
        unrated += [
            f"{count:,.15g} of `{use}`" for use, count in details.uses.items() if use not in self._fees
        ]
        fees = [(count, self._fees[use]) for use, count in details.uses.items() if use in self._fees]
        cost = _nano_dollars(lines, fees)
        return Charge(max(cost, details.cost or 0), () if details.cost else tuple(unrated))

    def _rate(self, rates: Rates, kind: str) -> Decimal | None:
        if kind not in EXTRA_TOKEN_RATES:
            rate: Decimal = getattr(rates, kind)
            return rate
        if kind in self._own.tokens:
            return self._own.tokens[kind]
        listed = Decimal(self.listed.tokens[kind]) if kind in self.listed.tokens and not self.free else None
        if kind == "image_input":  # the table repeats the text rate, and leaves out its tiers
            return max(listed or rates.input, rates.input)
        return self._rate(rates, _BILLED_AS[kind]) if listed is None and kind in _BILLED_AS else listed

    def _billed_uses(self, uses: Mapping[str, float]) -> dict[str, float]:
        once = ("web_search", "maps_search") if self.listed.one_search_fee else ()
        return {use: min(count, 1) if use in once else count for use, count in uses.items()}

    def _factors(self, option: str, served: str) -> Factors | None:
        """How the rates change when `served` is not what the price is for. None if nothing says."""
        priced = self._priced.get(option, STANDARD)
        if served == priced:
            return _UNCHANGED
        new, old = self._multipliers(served), self._multipliers(priced)
        if new and old:
            return {kind: _factor(new, kind) / _factor(old, kind) for kind in {*new, *old}}
        no_dearer = served in (STANDARD, *_DISCOUNTED) and priced not in _DISCOUNTED
        return _UNCHANGED if no_dearer else None

    def _multipliers(self, name: str) -> Factors | None:
        if name in self._own.multipliers:
            return {"input": self._own.multipliers[name]}
        if name == BATCH and self._priced_for_batch:
            return _UNCHANGED
        return _UNCHANGED if name == STANDARD else _decimals(self.listed.multipliers.get(name, {})) or None


def _by_kind(usage: Usage, parts: Mapping[str, int], rates: Rates) -> dict[str, int]:
    """Splits the counts so that each token has one rate."""
    counts = {
        "input": usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens,
        "cache_read": usage.cached_tokens,
        "cache_write": usage.cache_write_tokens - usage.cache_write_1h_tokens,
        "cache_write_1h": usage.cache_write_1h_tokens,
        "output": usage.output_tokens - usage.reasoning_tokens,
        "reasoning": usage.reasoning_tokens,
    }
    if not parts:
        return counts
    # The audio that was read from the cache is a part of both counts.
    audio = parts.get("audio_input", 0)
    heard_before = max(parts.get("audio_cache_read", 0), min(audio - counts["input"], usage.cached_tokens))
    parts = {**parts, "audio_cache_read": heard_before, "audio_input": max(0, audio - heard_before)}
    for kind, whole in EXTRA_TOKEN_RATES.items():
        counts[kind] = parts.get(kind, 0) if kind != "image_input" else min(parts.get(kind, 0), counts[whole])
        counts[whole] = max(0, counts[whole] - counts[kind])
    if rates.reasoning > rates.output:  # tokens that only the total shows are most likely thinking
        hidden = min(parts.get("unexplained", 0), counts["output"])
        counts["output"], counts["reasoning"] = counts["output"] - hidden, counts["reasoning"] + hidden
    return counts


def _asked(fields: Mapping[str, Any]) -> dict[str, str]:
    if fields.keys().isdisjoint(_OPTION_FIELDS):
        return {}
    given = ((option, fields.get(name)) for name, option in _OPTION_FIELDS.items())
    return {option: _name(option, value) for option, value in given if value and isinstance(value, str)}


def _name(option: str, given: str) -> str:
    name = given.lower().removeprefix("on_demand_")
    if name in _STANDARD_NAMES:
        return STANDARD
    return "priority" if (option, name) == ("tier", "fast") else name  # OpenAI has two names for it


def _region(parameters: Mapping[str, Any]) -> str:
    if parameters.get("vertex_location", "global") != "global":
        return "regional"
    try:
        host = urlsplit(str(parameters.get("api_base") or parameters.get("base_url"))).hostname
    except ValueError:
        return STANDARD
    return _REGIONAL_HOSTS.get(host or "", STANDARD)


def _decimals(rates: Mapping[str, str]) -> dict[str, Decimal]:
    return {name: Decimal(rate) for name, rate in rates.items()}


def _factor(factors: Factors, kind: str) -> Decimal:
    while kind not in factors:
        kind = _KIND_OF[kind]
    return factors[kind]


def _scaled(rate: Decimal, factors: Factors, kind: str) -> Decimal:
    return rate if factors is _UNCHANGED else _RATE.multiply(rate, _factor(factors, kind))


def _nano_dollars(tokens: Iterable[tuple[int, Decimal]], uses: Iterable[tuple[float, Decimal]]) -> int:
    total = Decimal(0)
    for count, per_million in tokens:
        total = _EXACT.fma(per_million, count * 1000, total)
    for times, fee in uses:
        total = _EXACT.fma(fee, Decimal(repr(times)).scaleb(9), total)
    return int(_EXACT.to_integral_value(total))
