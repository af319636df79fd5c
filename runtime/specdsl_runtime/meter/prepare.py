"""What the meter changes in a request before it is journaled and sent."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, TypeGuard

from specdsl.compiler.design.providers import CONNECTION, target_of
from specdsl.plan.setup import ModelSetup
from specdsl_runtime.formats import ALTERED, FORMAT, HEADERS, OUR_KEYS, format_of, translation
from specdsl_runtime.formats.interface import Json, object_or_empty, objects_in
from specdsl_runtime.meter.providers.services import is_openais_own
from specdsl_runtime.meter.requests import Request

# Anything else that LiteLLM accepts could redirect a call, repeat it, fake its reply or change its price.
CHAT_OPTIONS = frozenset(
    {
        *("cache_control", "cache_control_injection_points", "drop_params", "prompt_cache_key", "user"),
        *("frequency_penalty", "presence_penalty", "logit_bias", "logprobs", "top_logprobs", "n", "seed"),
        *("temperature", "top_k", "top_p", "stop", "response_format", "output_config", "verbosity"),
        *("function_call", "functions", "parallel_tool_calls", "tool_choice", "tools", "web_search_options"),
        *("reasoning_effort", "thinking"),
    }
)
CHAT_LIMITS = ("max_tokens", "max_completion_tokens")
OUTPUT_LIMITS = (
    *(*CHAT_LIMITS, "max_output_tokens", "maxOutputTokens", "max_new_tokens", "max_tokens_to_sample"),
    *("n_predict", "num_predict", "max_gen_len", "max_length"),
)
# Where some server or gateway looks for more options.
_NESTED = ("extra_body", "options", "parameters", "sampling_params", "generation_config", "generationConfig")
_NEVER_FORWARDED = re.compile(
    # These would send a call elsewhere,
    r"model|models|model_list|route|router|provider|providerOptions|preset|.*fallback.*|deployment_id"
    r"|api_(base|key|version)|base_url|custom_llm_provider|(extra_)?headers|organization|project|user_config"
    r"|litellm_.*|mock_.*|.*_cost_per_.*"
    # repeat it, or leave it running.
    r"|(num|max)_retries|retry_.*|best_of|use_beam_search|n_cmpl|num_return_sequences|candidate_?[cC]ount"
    r"|background|deferred"
)
_STANDARD_TIERS = {
    "service_tier": ("auto", "default", "standard", "standard_only", "flex"),
    "speed": ("standard",),
    "inference_geo": ("global",),
}
_SMALLEST_BUDGET = 1024  # Anthropic's


def _same(*names: str) -> dict[str, str]:
    return {name: name for name in names}


# Where a model block's settings go in each format. With any other setting, a request is translated.
_PLACES = {
    "chat": _same(
        *(CHAT_OPTIONS - {"cache_control_injection_points", "drop_params"}),
        *("min_p", "repetition_penalty", "service_tier", "safety_identifier", "prompt_cache_retention"),
        *("store", "metadata", "prediction"),
    ),
    "messages": _same("temperature", "top_p", "top_k", "thinking", "cache_control", "service_tier")
    | {"stop": "stop_sequences", "user": "metadata.user_id", "output_config": "output_config."},
    "responses": _same(
        *("temperature", "top_p", "top_logprobs", "parallel_tool_calls", "service_tier", "store", "user"),
        *("metadata", "safety_identifier", "prompt_cache_key", "prompt_cache_retention"),
    )
    | {"reasoning_effort": "reasoning.effort", "verbosity": "text.verbosity"},
    "embeddings": _same("user"),
}
_EFFORT_BUDGETS = {"minimal": 1024, "low": 1024, "medium": 2048, "high": 4096, "xhigh": 8192, "max": 16_384}
_NOT_IN_BODY = CONNECTION | {"extra_body", "drop_params"}


def prepare(model: ModelSetup, request: Mapping[str, Any]) -> Request:
    return _prepare_forwarded(model, request) if FORMAT in request else prepare_chat(model, request)


def prepare_chat(model: ModelSetup, request: Mapping[str, Any]) -> Request:
    """A chat request with only the options that are safe in LiteLLM's hands."""
    options = {**request, **model.parameters}
    asked = [given.get(name) for given in (request, model.parameters) for name in CHAT_LIMITS]
    prepared = {
        "messages": request["messages"],
        **{
            name: options[name] for name in sorted(CHAT_OPTIONS & options.keys()) if options[name] is not None
        },
        "max_tokens": min([model.max_tokens, *filter(_is_count, asked)]),
    }
    left_out = request.keys() - prepared.keys() - model.parameters.keys() - OUR_KEYS
    left_out -= {*CHAT_LIMITS, "stream", "stream_options"}
    altered = [*request.get(ALTERED, ()), *(dropped(n) for n in sorted(left_out) if request[n] is not None)]
    return prepared | ({ALTERED: altered} if altered else {})


def dropped(name: str) -> str:
    return f"dropped `{name[:60]}`"


def takes_settings(model: ModelSetup, wire: str) -> bool:
    """Whether every setting of the model has a place in this format."""
    settings = model.parameters
    if isinstance(settings.get("reasoning_effort"), Mapping):
        return False
    return settings.keys() - _NOT_IN_BODY <= _PLACES[wire].keys()


def with_settings(body: Json, model: ModelSetup, wire: str) -> Json:
    body = dict(body)
    for name, value in model.parameters.items():
        if name not in _PLACES[wire] or value is None:
            continue
        field, nested, inner = _PLACES[wire][name].partition(".")
        if nested:
            value = object_or_empty(body.get(field)) | ({inner: value} if inner else value)
        body[field] = [value] if field == "stop_sequences" and isinstance(value, str) else value
    return body


def _prepare_forwarded(model: ModelSetup, request: Mapping[str, Any]) -> Request:
    """A harness's request as it came, but for the plan's settings, its limit, and what could escape."""
    wire, target, altered = format_of(request).NAME, target_of(model.name), list(request.get(ALTERED, ()))
    body = _contained(request, model, altered)
    if takes_settings(model, wire):
        body = with_settings(body, model, wire)
    else:  # it will be translated, and its bound must see the settings
        body |= {name: value for name, value in model.parameters.items() if name in CHAT_OPTIONS}
    if wire == "responses" and not (target and wire in target.formats):
        body = translation.without_hosted_tools(body, altered)
    if wire != "embeddings":
        names = _limit_names(model, wire, body)
        if wire == "chat" and (given := [body.pop(n) for n in CHAT_LIMITS if n not in names and n in body]):
            body[names[0]] = min([*given, body.get(names[0], model.max_tokens)])
        limit = min(body.setdefault(name, model.max_tokens) for name in names)
        altered += _fit_thinking(body, limit, request)
    if not body.get(HEADERS):
        body.pop(HEADERS, None)
    return body | ({ALTERED: altered} if altered else {})


def _limit_names(model: ModelSetup, wire: str, body: Json) -> tuple[str, ...]:
    """The harness's own names for the limit stand, unless the provider is known to want another."""
    if wire != "chat":
        return ("max_output_tokens" if wire == "responses" else "max_tokens",)
    target = target_of(model.name)
    if target is None or target.service.name == "deepseek":
        return ("max_tokens",)
    if "max_completion_tokens" not in body:
        return (target.chat_limit,)
    # OpenAI itself refuses a request that has both.
    takes_both = target.chat_limit == "max_tokens" and not is_openais_own(target, model.parameters)
    return CHAT_LIMITS if takes_both and "max_tokens" in body else ("max_completion_tokens",)


def _contained(
    fields: Mapping[str, Any], model: ModelSetup, altered: list[str], *, nested: bool = False
) -> Json:
    kept: Json = {}
    planned = {*model.parameters, *object_or_empty(model.parameters.get("extra_body"))}
    for name, value in fields.items():
        escapes = _NEVER_FORWARDED.fullmatch(name) or value not in _STANDARD_TIERS.get(name, (value,))
        escapes = escapes or (nested and name == "n" and value != 1)  # only the request's own is reserved for
        if escapes and value and name not in planned:
            altered.append(dropped(name))
        elif name in OUTPUT_LIMITS and model.max_tokens:
            # To llama.cpp and others, 0 and -1 mean no limit.
            fits = type(value) in (int, float) and 1 <= value <= model.max_tokens
            kept |= {} if value is None else {name: int(value) if fits else model.max_tokens}
        elif name in _NESTED and isinstance(value, dict):
            kept[name] = _contained(value, model, altered, nested=True)
        elif not (escapes and value):
            kept[name] = value
    return kept


def _fit_thinking(body: Json, limit: int, asked: Mapping[str, Any]) -> Iterator[str]:
    """Lowers a thinking budget that our output limit leaves no room for."""
    if limit in map(asked.get, CHAT_LIMITS):
        return  # the limit is the harness's own, and with interleaved thinking a budget may pass it
    for field, name in (("thinking", "budget_tokens"), ("reasoning", "max_tokens")):
        budget = object_or_empty(body.get(field)).get(name)
        if not _is_count(budget) or budget < limit:
            continue
        if limit > _SMALLEST_BUDGET or field != "thinking":
            body[field] = body[field] | {name: limit - 1}
            yield f"lowered `{field}.{name}` to fit under `max_tokens`"
            continue
        body[field] = {"type": "disabled"}
        if edits := objects_in(object_or_empty(body.get("context_management")).get("edits")):
            rest = [edit for edit in edits if not str(edit.get("type")).startswith("clear_thinking")]
            body["context_management"] = body["context_management"] | {"edits": rest}
        yield "turned `thinking` off, since `max_tokens` has no room for its smallest budget"


def fit_effort(model: ModelSetup, chat: Json) -> Iterator[str]:
    """LiteLLM turns a harness's effort into a thinking budget for older Claudes, and does not fit it."""
    target, budget = target_of(model.name), _EFFORT_BUDGETS.get(str(chat.get("reasoning_effort")), 0)
    if not target or "messages" not in target.formats or budget < chat["max_tokens"]:
        return
    by_budget = target.row.get("supports_reasoning") and not target.row.get("supports_adaptive_thinking")
    if by_budget and "thinking" not in chat and "reasoning_effort" not in model.parameters:
        del chat["reasoning_effort"]
        chat["thinking"] = {"type": "enabled", "budget_tokens": budget}
        yield from _fit_thinking(chat, chat["max_tokens"], {})


def has_brief(model: ModelSetup, request: Mapping[str, Any]) -> bool:
    """Whether one message holds the role's brief, line ends and outer white space aside."""
    if model.brief is None:
        return True
    brief = model.brief.replace("\r\n", "\n").strip()
    messages = translation.readable_messages(request)
    return any(brief in _text(message.get("content")).replace("\r\n", "\n") for message in messages)


def _text(content: object) -> str:
    if isinstance(content, str):
        return content
    parts = objects_in([content] if isinstance(content, dict) else content)
    return "".join(str(part.get("text", "")) for part in parts)


def _is_count(value: object) -> TypeGuard[int]:
    return type(value) is int and value > 0
