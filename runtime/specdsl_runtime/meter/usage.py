"""Reads what a reply says was billed, from the provider's own JSON in any of its shapes.

Each field of a reply's usage is either understood or kept under its name, so that none is read as zero.
"""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from decimal import ROUND_CEILING, Decimal
from typing import Any

from specdsl_environments.episode import Usage

Json = Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class DetailedUsage(Usage):
    """A usage with more to it than its token counts."""

    tokens: dict[str, int] = field(default_factory=dict)  # parts of the counts that have rates of their own
    uses: dict[str, float] = field(default_factory=dict)  # searches and such, and every unknown count
    options: dict[str, str] = field(default_factory=dict)  # the tier, speed, region and search size served
    cost: int | None = None  # as the provider reported it, in nano-dollars
    partial: bool = False  # a count is missing, so this is only a floor


_LARGEST = 2**53
_DEEPEST = 6
_LONGEST_NAME = 100
_GROUPS = {
    **dict.fromkeys(("prompt_tokens_details", "input_tokens_details", "input_token_details"), "input"),
    **dict.fromkeys(("completion_tokens_details", "output_tokens_details", "output_token_details"), "output"),
}
# Timings, what is not charged for, and parts of a count that are billed as the rest of it is.
_NOT_BILLED_APART = re.compile(
    r"(input|output)\.(text|video|tool_use|(accepted|rejected)_prediction)_tokens"
    r"|input\.cached_tokens_details\.(text|image|video)_tokens|prompt_cache_miss_tokens"
    r"|(server_tool_use\.)?(web_fetch|tool_search)_requests|request_count|cost\..*|cost_details\..*"
    r"|.*(_time|_ms|_per_s)|.*(_per_sec|latency|time_to_).*|acceptance_rate"
    r"|(timings?|time_info|fallback_credit)\..*"
)
_SEARCHES = (
    "server_tool_use.web_search_requests",
    "server_tool_use_details.web_search_requests",
    "server_side_tool_usage_details.web_search_calls",
    "input.web_search_requests",
    "num_search_queries",
)
_WRITTEN_5M, _WRITTEN_1H = (
    tuple(
        f"{group}.ephemeral_{lifetime}_input_tokens"
        for group in ("cache_creation", "input.cache_creation", "input.cache_creation_token_details")
    )
    for lifetime in ("5m", "1h")
)
# By how the name of a usage's field ends.
_OPTIONS = {
    **dict.fromkeys(("tier", "traffictype", "traffic_type"), "tier"),
    **dict.fromkeys(("geo", "region"), "region"),
    "speed": "speed",
    "search_context_size": "search_size",
}
# A Responses output item that ends in `_call` is a hosted tool's, with a fee, unless it is one of these.
_FREE_CALLS = frozenset(
    {"function", "custom_tool", "computer", "local_shell", "shell", "apply_patch", "mcp", "tool_search"}
    | {"clock", "video_metadata", "video_read"}
)


class _Unreadable(Exception):
    """The counts make no sense."""


class _UsageFields:
    """A usage's values by dotted path. Reading one removes it, which leaves those that we do not know."""

    def __init__(self, usage: Json) -> None:
        self.values: dict[str, Any] = {}
        for name, value in usage.items():
            if type(value) is int:
                self.values[_GROUPS.get(name, name)] = value
            else:
                self.values.update(_leaves(_GROUPS.get(name, name), value, 0))

    def has(self, *paths: str) -> bool:
        return not self.values.keys().isdisjoint(paths)

    def count(self, *paths: str) -> int:
        """The largest of several names for one count."""
        largest = 0
        for path in paths:
            if path in self.values:
                largest = max(largest, _count(self.values.pop(path)))
        return largest

    def dollars(self, *paths: str) -> Decimal | None:
        if not self.has(*paths):
            return None
        return max(_amount(self.values.pop(path)) for path in paths if path in self.values)

    def unknown(self) -> dict[str, float]:
        found: dict[str, float] = {}
        for path, value in self.values.items():
            if (amount := _quantity(value)) and not _NOT_BILLED_APART.fullmatch(path):
                name = _name(path.rpartition(".")[2])
                found[name] = found.get(name, 0) + amount
        return found


def read_usage(answer: Json, translated: Json | None = None, header_cost: str | None = None) -> Usage | None:
    """None unless the counts make sense, or a cost is stated.

    `translated` is LiteLLM's account of the same usage. It drops what it does not know and fills in zeros, so
    it is believed only for a shape that we cannot read ourselves.
    """
    raw = _object(answer.get("usage"))
    try:
        if header_cost and _quantity(header_cost) > _quantity(_outside_cost(answer)):
            answer = {**answer, "cost": header_cost}
        if "usageMetadata" in answer:
            return _gemini(answer)
        if "inputTokens" in raw:
            return _standard(_from_bedrock(raw), answer, translated)
        if raw.keys() & {"prompt_tokens", "completion_tokens", "input_tokens", "output_tokens"}:
            return _standard(raw, answer, translated)
        if floor := _floor(_UsageFields(raw), answer):
            return floor
        return _standard(translated, answer, None) if translated else None
    except _Unreadable:
        return _cost_alone(answer)


def as_floor(usage: Usage) -> Usage:
    """For counts that cannot be the whole. A stated cost is no better: it may be worked out from them."""
    return replace(DetailedUsage(**asdict(usage)), partial=True)


def usage_from_json(fields: Json) -> Usage:
    """The reverse of `dataclasses.asdict`."""
    return DetailedUsage(**fields) if "uses" in fields else Usage(**fields)


def _standard(raw: Json, answer: Json, translated: Json | None) -> Usage | None:
    """The three shapes of OpenAI and Anthropic, and the blends of them that gateways give."""
    fields = _UsageFields({name: value for name, value in raw.items() if name != "iterations"})
    embedding = "data" in answer and "choices" not in answer
    has_output = embedding or fields.has("completion_tokens", "output_tokens")
    if not (has_output and fields.has("prompt_tokens", "input_tokens")):
        return _floor(fields, answer)
    total = fields.count("total_tokens")
    outputs = fields.count("completion_tokens", "output_tokens")
    inputs, cached, written, written_1h = _inputs(fields, total - outputs)
    reasoning = fields.count(
        *("output.reasoning_tokens", "output.thinking_tokens"),
        *("reasoning_tokens", "thinking_tokens", "thoughts_tokens"),
    )
    cost = _reported_cost(fields, answer)
    if cost is None and ("cost" in raw or "cost_details" in raw):
        cost = _cost_of_parts(fields)
    beyond = max(0, total - inputs - outputs)
    if embedding:
        inputs, beyond = inputs + beyond, 0
    elif reasoning > outputs:
        # It cannot be a part of the output, unless it is a gateway's estimate beside the true cost.
        beyond = max(beyond, reasoning - outputs if cost is not None else reasoning)
    outputs += beyond
    tokens = {
        "audio_input": fields.count("input.audio_tokens"),
        "audio_cache_read": fields.count("input.cached_tokens_details.audio_tokens"),
        "image_input": fields.count("input.image_tokens"),
        "cache_write_12h": fields.count("input.cache_write_tokens_details.ttl_12h_tokens"),
        "audio_output": fields.count("output.audio_tokens"),
        "image_output": fields.count("output.image_tokens"),
        "unexplained": max(0, beyond - reasoning),
    }
    searches = fields.count(*_SEARCHES)
    uses = _hosted_tools(answer) | ({"web_search": searches} if searches else {}) | fields.unknown()
    if translated and not reasoning:  # Claude gave no count of its thinking, and LiteLLM estimates one
        guess = _object(translated.get("completion_tokens_details")).get("reasoning_tokens")
        reasoning = min(guess, outputs - beyond) if type(guess) is int and guess > 0 else 0
    counts = [inputs, outputs, cached, written, written_1h, reasoning]
    for step in _objects(raw.get("iterations")):
        _add_iteration(step, counts, uses)
    return _usage(counts, tokens, uses, _options(answer, fields), cost)


def _floor(fields: _UsageFields, answer: Json) -> Usage | None:
    """The total or the cost of a usage that lacks one of its two counts."""
    total, cost = fields.count("total_tokens"), _reported_cost(fields, answer)
    inputs = fields.count("prompt_tokens", "input_tokens")
    outputs = max(total - inputs, fields.count("completion_tokens", "output_tokens"))
    return DetailedUsage(inputs, outputs, cost=cost, partial=True) if total or cost else None


def _cost_alone(answer: Json) -> Usage | None:
    """What a reply says that it cost is owed, whatever its counts are."""
    for raw in (answer.get("usage") or answer.get("usageMetadata"), None):
        with suppress(_Unreadable):
            if cost := _reported_cost(_UsageFields(_object(raw)), answer):
                return DetailedUsage(0, 0, cost=cost, partial=True)
    return None


def _inputs(fields: _UsageFields, by_total: int) -> tuple[int, int, int, int]:
    """All input tokens, and of them those read from a cache, written to it, and written for an hour."""
    inclusive = fields.has("prompt_tokens", "input.cached_tokens")
    inputs = fields.count("prompt_tokens", "input_tokens")
    read_apart = fields.count("cache_read_input_tokens")
    written_apart = fields.count("cache_creation_input_tokens")
    cached = fields.count(
        *("input.cached_tokens", "input.cache_read_input_tokens"),
        *("cached_tokens", "prompt_cache_hit_tokens", "num_cached_tokens"),
    )
    written = fields.count(
        "input.cache_write_tokens", "input.cache_creation_tokens", "input.cache_creation_input_tokens"
    )
    brief, hourly = fields.count(*_WRITTEN_5M), fields.count(*_WRITTEN_1H)
    written_apart = max(written_apart, 0 if written else brief + hourly)
    fields.count("input.cache_write_tokens_details.ttl_30m_tokens")
    # Anthropic counts its cache beside the input, and a gateway may pass that on under OpenAI's names.
    apart = read_apart + written_apart
    if not inclusive or apart > inputs or inputs + apart == by_total:
        inputs += apart
    return inputs, max(cached, read_apart), max(written, written_apart), hourly


def _add_iteration(step: Json, counts: list[int], uses: dict[str, float]) -> None:
    """Of Anthropic's iterations, only the model's own messages are in the counts above them."""
    kind, fields = str(step.get("type")), _UsageFields(step)
    inputs, *cache = _inputs(fields, 0)
    outputs = fields.count("output_tokens")
    if kind == "compaction":
        counts[:] = map(sum, zip(counts, (inputs, outputs, *cache, 0), strict=True))
    elif kind != "message":  # an advisor or a fallback: another model, at other rates
        name = _name(f"{kind}_tokens")
        uses[name] = uses.get(name, 0) + inputs + outputs


def _reported_cost(fields: _UsageFields, answer: Json) -> int | None:
    dollars = fields.dollars("cost", "cost.total_cost", "total_cost", "estimated_cost", "cost_usd")
    if fields.values.get("is_byok") is True:  # OpenRouter's `cost` is then only its own fee
        upstream = fields.dollars("cost_details.upstream_inference_cost")
        dollars = None if upstream is None else upstream + (dollars or 0)
    if fields.has("cost_in_usd_ticks"):
        dollars = max(dollars or Decimal(0), Decimal(fields.count("cost_in_usd_ticks")).scaleb(-10))
    if "cost" in answer and _quantity(outside := _outside_cost(answer)):
        dollars = max(dollars or Decimal(0), _amount(outside))
    return None if dollars is None else int(dollars.scaleb(9).to_integral_value(ROUND_CEILING))


def _outside_cost(answer: Json) -> object:
    cost = answer.get("cost")
    return cost.get("usd") if isinstance(cost, Mapping) else cost


def _cost_of_parts(fields: _UsageFields) -> int | None:
    """For a usage that says what its parts cost, or what its upstream charged, and gives no total."""
    parts = [value for path, value in fields.values.items() if re.fullmatch(r"cost\.\w+_cost", path)]
    upstream = fields.dollars("cost_details.upstream_inference_cost") or Decimal(0)
    dollars = max(upstream, sum(map(_amount, parts), Decimal(0)))
    return int(dollars.scaleb(9).to_integral_value(ROUND_CEILING)) or None


def _hosted_tools(answer: Json) -> dict[str, float]:
    """The uses that show outside the usage: in output items, in `tool_usage`, or only as citations."""
    uses: dict[str, float] = {}
    for item in _objects(answer.get("output")):
        kind = str(item.get("type"))
        tool = kind.removesuffix("_call")
        if tool == "shell" and str(_object(item.get("environment")).get("type")).startswith("container"):
            tool = "container"
        read_page = _object(item.get("action")).get("type") in ("open_page", "find", "find_in_page")
        if tool != kind and tool not in _FREE_CALLS and not read_page:
            uses[_name(tool)] = uses.get(_name(tool), 0) + 1
    if reported := _object(answer.get("tool_usage")):
        fields = _UsageFields({name: value for name, value in reported.items() if name != "image_gen"})
        if fields.has("web_search.num_requests"):
            uses["web_search"] = fields.count("web_search.num_requests")
        if _object(reported.get("image_gen")).get("total_tokens"):
            uses.setdefault("image_generation", 1)
        uses |= fields.unknown()
    if answer.get("container"):
        uses["container"] = 1
    for choice in _objects(answer.get("choices")):
        notes = _objects(_object(choice.get("message")).get("annotations"))
        if any(note.get("type") == "url_citation" for note in notes):
            uses["web_search"] = 1
    return uses


def _gemini(answer: Json) -> Usage:
    raw = _object(answer["usageMetadata"])
    fields = _UsageFields({name: value for name, value in raw.items() if not name.endswith("TokensDetails")})
    inputs = fields.count("promptTokenCount") + fields.count("toolUsePromptTokenCount")
    outputs = fields.count("candidatesTokenCount", "responseTokenCount")
    thoughts, total = fields.count("thoughtsTokenCount"), fields.count("totalTokenCount")
    if inputs + outputs != total or thoughts > outputs:
        outputs += thoughts
    unexplained = max(0, total - inputs - outputs)
    counts = [inputs, outputs + unexplained, fields.count("cachedContentTokenCount"), 0, 0, thoughts]

    def of(modality: str, *lists: str) -> int:
        parts = (part for name in lists for part in _objects(raw.get(f"{name}TokensDetails")))
        return sum(_count(part.get("tokenCount", 0)) for part in parts if part.get("modality") == modality)

    tokens = {
        "audio_input": of("AUDIO", "prompt", "toolUsePrompt"),
        "audio_cache_read": of("AUDIO", "cache"),
        "image_input": of("IMAGE", "prompt", "toolUsePrompt"),
        "audio_output": of("AUDIO", "candidates", "response"),
        "image_output": of("IMAGE", "candidates", "response"),
        "unexplained": unexplained,
    }
    cost = _reported_cost(fields, answer)
    uses = {"video_output_tokens": of("VIDEO", "candidates", "response"), **fields.unknown()}
    for candidate in _objects(answer.get("candidates")):
        grounding = _object(candidate.get("groundingMetadata"))
        queries = grounding.get("webSearchQueries")
        maps = any("maps" in chunk for chunk in _objects(grounding.get("groundingChunks")))
        name = "maps_search" if maps else "web_search"
        uses[name] = uses.get(name, 0) + max(maps, len(queries) if isinstance(queries, list) else 0)
    return _usage(counts, tokens, uses, _options(answer, fields), cost)


def _from_bedrock(raw: Json) -> Json:
    """Bedrock's Converse API reports as Anthropic does, under other names."""
    fields = _UsageFields({name: value for name, value in raw.items() if name != "cacheDetails"})
    hourly = (part for part in _objects(raw.get("cacheDetails")) if part.get("ttl") == "1h")
    if not fields.has("outputTokens"):
        raise _Unreadable
    known = {
        "input_tokens": fields.count("inputTokens"),
        "output_tokens": fields.count("outputTokens"),
        "total_tokens": fields.count("totalTokens"),
        "cache_read_input_tokens": fields.count("cacheReadInputTokens", "cacheReadInputTokenCount"),
        "cache_creation_input_tokens": fields.count("cacheWriteInputTokens", "cacheWriteInputTokenCount"),
        "cache_creation.ephemeral_1h_input_tokens": sum(_count(part.get("inputTokens")) for part in hourly),
    }
    return fields.values | known


def _options(answer: Json, unread: _UsageFields) -> dict[str, str]:
    options: dict[str, str] = {}
    tier = answer.get("service_tier") or _object(answer.get("serviceTier")).get("type")
    for name, value in (("service_tier", tier), *unread.values.items()):
        if value and isinstance(value, str):
            endings = (option for ending, option in _OPTIONS.items() if name.lower().endswith(ending))
            options |= dict.fromkeys(endings, _name(value))
    if _object(answer.get("performanceConfig")).get("latency") == "optimized":
        options["speed"] = "optimized"
    return options


def _usage(
    counts: list[int],
    tokens: dict[str, int],
    uses: Mapping[str, float],
    options: dict[str, str],
    cost: int | None,
) -> Usage:
    inputs, outputs, cached, written, written_1h, reasoning = counts
    if inputs + outputs == 0 or cached + written > inputs or written_1h > written:
        raise _Unreadable
    plain = (inputs, outputs, cached, written, written_1h, reasoning)
    tokens = {name: count for name, count in tokens.items() if count}
    used = {name: count for name, count in uses.items() if count}
    if tokens or used or options or cost is not None:
        return DetailedUsage(*plain, tokens, used, options, cost)
    return Usage(*plain)


def _leaves(path: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    if depth > _DEEPEST:
        raise _Unreadable
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _leaves(f"{path}.{name}", inner, depth + 1)
    elif isinstance(value, list):
        for place, inner in enumerate(value):
            yield from _leaves(f"{path}.{place}.{path.rpartition('.')[2]}", inner, depth + 1)
    elif value is not None:
        yield path, value


def _count(value: object) -> int:
    if type(value) is int and 0 <= value < _LARGEST:
        return value
    if not isinstance(value, int | float) or isinstance(value, bool) or not 0 <= value < _LARGEST:
        raise _Unreadable
    return math.ceil(value)


def _amount(value: object) -> Decimal:
    amount = _quantity(value)
    if not amount and str(value).strip("0.") != "":
        raise _Unreadable
    return Decimal(f"{amount:.12g}")  # twelve digits shed a float's binary noise


def _quantity(value: object) -> float:
    """A number, even one that is written as text. Anything else is 0."""
    if isinstance(value, str) and re.fullmatch(r"\d{1,15}(\.\d+)?([eE][-+]?\d{1,2})?", value):
        value = float(value)
    if not isinstance(value, int | float) or isinstance(value, bool):
        return 0
    if not abs(value) < _LARGEST:
        raise _Unreadable
    return max(value, 0)


def _name(given: str) -> str:
    """A long one is not cut, since half of a secret could not be scrubbed."""
    return given if len(given) <= _LONGEST_NAME else "(a very long name)"


def _object(value: object) -> Json:
    return value if value and isinstance(value, Mapping) else {}


def _objects(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, Mapping)] if isinstance(value, list) else []
