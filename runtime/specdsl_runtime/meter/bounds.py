"""The most that a request can be billed for, in any wire format."""

import json
from collections.abc import Mapping
from typing import Any, TypeGuard

from specdsl.plan.setup import SCRIPTED, ModelSetup
from specdsl.records.billing import ListedModel
from specdsl_runtime.formats import body_of, embeddings, format_of
from specdsl_runtime.meter import request_contents as contents
from specdsl_runtime.meter.prepare import OUTPUT_LIMITS
from specdsl_runtime.meter.pricing import Bound

Json = Mapping[str, Any]


# A token is at least one byte. These cover the tokens that a provider adds to what it was sent.
_TEMPLATE_TOKENS = 256  # a chat template's own text, such as a default system prompt
_TURN_TOKENS = 32
_TOOL_USE_TOKENS = 1024  # the instructions that come with tools or a response schema
_BUILT_IN_TOOL_TOKENS = 2048  # a tool that the client runs, but whose definition the provider holds
# An image is billed by its pixels once it is scaled down, however many bytes hold them.
_IMAGE_TOKENS = 50_000  # the dearest that we know of is gpt-4o-mini's 48,169
_CLAUDE_IMAGE_TOKENS = 10_000  # at most 2,576 pixels a side, and 750 pixels a token
_SEARCH_CONTEXT_TOKENS = 128_000  # the limit that OpenAI gives for its web search
_EARLIEST_COMPACTION = 50_000  # the lowest trigger that Anthropic accepts

_COMPACT = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))
_INSTRUCTED = ("tools", "functions", "response_format", "output_config", "text")


class Unbounded(Exception):
    """The request's size does not limit what it can cost."""


def as_sent(model: ModelSetup, request: Json) -> Json:
    """The plan's `extra_body` is laid over the body last, so it can replace any option."""
    extra = model.parameters.get("extra_body")
    return {**request, **extra} if isinstance(extra, Mapping) else request


def bound(
    model: ModelSetup,
    sent: Json,
    listed: ListedModel,
    extends: tuple[int, int] | None = None,
    carried: int | None = 0,
) -> Bound:
    """`extends` is how many leading turns the request shares with a settled one with the same options, and
    the input tokens reported for that one. `carried` is the input that it names instead of sending, if known.
    """
    turns = format_of(sent).turns(sent)
    media, hosted = contents.media_in(turns), contents.hosted_tools(sent)
    # Codex offers this on every call, and a model's whole context would be dollars to reserve each time.
    searches = not model.max_input_tokens and len(hosted) == 1 and contents.has_cached_search(sent)
    if reason := _unbounded_by(sent, media, {} if searches else hosted, carried):
        inputs = model.max_input_tokens or listed.max_input_tokens or 0
        if not inputs:
            raise Unbounded(
                f"the request holds {reason}, so its size does not limit its cost; "
                f"set `max_input_tokens` in model {model.role}"
            )
    elif "request" in listed.fees and model.max_input_tokens:
        inputs = max(model.max_input_tokens, _bytes(sent))  # it may bill for what it finds on every call
    else:
        inputs = _input_tokens(model, sent, listed, media, extends) + (carried or 0)
        inputs += searches * _SEARCH_CONTEXT_TOKENS
    outputs = _output_tokens(model, sent, listed)
    if inputs >= _EARLIEST_COMPACTION and "compact" in str(sent.get("context_management")):
        inputs, outputs = 2 * inputs, 2 * outputs  # the summary is a call of its own
    uses: dict[str, float] = {}
    for fee, most in hosted.values():
        uses[fee] = uses.get(fee, 0) + most
    return Bound(inputs, outputs, frozenset(media.kinds | _kinds_asked_for(sent)), uses)


def _unbounded_by(sent: Json, media: contents.Media, hosted: Json, carried: int | None) -> str | None:
    if hosted:
        return f"a server-side tool (`{next(iter(hosted))}`)"
    if carried is None or contents.names_stored_input(sent):
        return "stored input that this episode did not make"
    return media.unbounded_by


def _input_tokens(
    model: ModelSetup, sent: Json, listed: ListedModel, media: contents.Media, extends: tuple[int, int] | None
) -> int:
    if extends is None:
        text = _bytes(body_of(sent)) + _allowance(model, sent) + listed.added_tokens
    else:
        shared, reported = extends
        added = format_of(sent).turns(sent)[shared:]
        media = contents.media_in(added)
        text = reported + _bytes(added) + _TURN_TOKENS
        if deferred := contents.deferred_tools(sent):
            text += _bytes(deferred) * ("tool_reference" in str(added) or "tool_search" in str(added))
    if not media.images:
        return text
    text -= media.image_bytes
    each = _CLAUDE_IMAGE_TOKENS if "claude" in model.name else _IMAGE_TOKENS
    most = max(text, model.max_input_tokens or listed.max_input_tokens or text + media.images * each)
    return min(text + media.images * each, most)


def _output_tokens(model: ModelSetup, sent: Json, listed: ListedModel) -> int:
    if format_of(sent) is embeddings:
        return 0
    choices = [sent[name] for name in ("n", "best_of") if sent.get(name) is not None]
    if not all(map(_is_count, choices)):
        raise Unbounded("`n` must be a whole number, 1 or more")
    if model.reserve_tokens is not None:
        return model.reserve_tokens * int(max(choices, default=1))
    longest = max(filter(_is_count, map(sent.get, sent.keys() & OUTPUT_LIMITS)), default=model.max_tokens)
    if any(isinstance(value, dict) and value.keys() & OUTPUT_LIMITS for value in sent.values()):
        longest = max(longest, model.max_tokens)  # a server may prefer a nested limit, clamped to this
    if listed.reasoning_tokens and _may_reason(sent):
        budget = sent.get("thinking_budget")
        longest += budget if _is_count(budget) else listed.reasoning_tokens
    if prediction := sent.get("prediction") or model.parameters.get("prediction"):
        longest += _bytes(prediction)  # the part that is rejected is billed as output too
    return longest * int(max(choices, default=1))


def _may_reason(sent: Json) -> bool:
    reasoning = sent.get("reasoning")
    effort = reasoning.get("effort") if isinstance(reasoning, Mapping) else sent.get("reasoning_effort")
    return effort != "none" and sent.get("enable_thinking") is not False


def _kinds_asked_for(sent: Json) -> set[str]:
    kinds = {"image_output"}  # a model with a rate for it may draw without being asked
    if sent.get("audio") or "audio" in str(sent.get("modalities")).lower():
        kinds.add("audio_output")
    if "12h" in str(sent.get("prompt_cache_options")):
        kinds.add("cache_write_12h")
    return kinds


def _allowance(model: ModelSetup, sent: Json) -> int:
    if model.name == SCRIPTED:
        return _TURN_TOKENS
    if not any(map(sent.get, _INSTRUCTED)):
        return _TEMPLATE_TOKENS
    return _TEMPLATE_TOKENS + _TOOL_USE_TOKENS + contents.provider_defined_tools(sent) * _BUILT_IN_TOOL_TOKENS


def _is_count(value: object) -> TypeGuard[int]:
    return type(value) is int and value > 0


def _bytes(value: object) -> int:
    return len(_COMPACT.encode(value).encode(errors="backslashreplace"))
