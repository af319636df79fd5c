"""The models that the meter reaches without LiteLLM, and the options that they take as written."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from specdsl.compiler.design.prices import bundled_row

# Settings that say how to reach the provider, and are no part of a request's body.
CONNECTION = frozenset({"api_base", "base_url", "api_key", "extra_headers", "organization", "timeout"})
_EVERY_MODEL = frozenset({"messages", "max_tokens", "seed", "n", "top_k", "min_p", "repetition_penalty"})
_OPENAI = frozenset({"service_tier", "store", "prompt_cache_key", "safety_identifier"})
_TOOLS = frozenset({"tools", "tool_choice", "parallel_tool_calls"})
_SAMPLING = frozenset({"temperature", "top_p", "logprobs", "top_logprobs"})
_PENALTIES = frozenset({"stop", "presence_penalty", "frequency_penalty", "logit_bias"})


@dataclass(frozen=True)
class Service:
    name: str  # LiteLLM's prefix. Its variables are NAME_API_KEY and NAME_API_BASE
    address: str | None
    formats: tuple[str, ...]


_SERVICES = {
    service.name: service
    for service in (
        Service("openai", "https://api.openai.com/v1", ("chat", "responses", "embeddings")),
        Service("anthropic", "https://api.anthropic.com", ("messages",)),
        Service("hosted_vllm", None, ("chat", "embeddings")),
        Service("openrouter", "https://openrouter.ai/api/v1", ("chat", "embeddings")),
        Service("deepseek", "https://api.deepseek.com/beta", ("chat",)),
        Service("xai", "https://api.x.ai/v1", ("chat",)),
        Service("groq", "https://api.groq.com/openai/v1", ("chat",)),
        Service("together_ai", "https://api.together.ai/v1", ("chat", "embeddings")),
    )
}


@dataclass(frozen=True)
class Target:
    """A model of one of those providers."""

    service: Service
    model: str  # as the provider names it
    formats: tuple[str, ...]
    row: Mapping[str, Any]  # of the price table; empty if it is not listed

    @cached_property
    def o_series(self) -> bool:
        return self.service.name == "openai" and bool(self.row and re.match(r"o\d", self.model))

    @cached_property
    def gpt_version(self) -> float | None:
        """Of OpenAI's reasoning models since GPT-5."""
        found = re.search(r"gpt-([5-9](\.\d+)?)", self.model)
        reasons = self.service.name == "openai" and "gpt-5-chat" not in self.model
        return float(found[1]) if found and reasons else None

    @cached_property
    def chat_limit(self) -> str:
        """The name of the output limit that it takes in a chat request."""
        latest = self.service.name == "openai" and self.model == "chat-latest"
        return "max_completion_tokens" if self.o_series or self.gpt_version or latest else "max_tokens"


@cache
def target_of(name: str) -> Target | None:
    row = bundled_row(name) or {}
    prefix, _, model = name.partition("/") if "/" in name else (str(row.get("litellm_provider")), "", name)
    if (service := _SERVICES.get(prefix)) is None:
        return None
    formats = service.formats
    if model.startswith("responses/") or row.get("mode") == "responses":
        formats = tuple({"responses"} & set(formats))
    elif row.get("mode") == "completion":
        formats = ()
    return Target(service, model.removeprefix("responses/"), formats, row)


def needing_litellm(target: Target, options: Mapping[str, Any]) -> set[str]:
    """The options of a chat request that LiteLLM would change or drop for this model."""
    if "messages" in target.formats:
        return options.keys() - _anthropic_options(target, options)
    return options.keys() - (_openai_options(target, options) - (set() if "tools" in options else _TOOLS))


def _anthropic_options(target: Target, options: Mapping[str, Any]) -> set[str]:
    row, thinking = target.row, options.get("thinking")
    sampling = {"temperature", "top_p", "top_k"} if row.get("supports_sampling_params", True) else set()
    thinks = (
        isinstance(thinking, Mapping)
        and row.get("supports_reasoning")
        and thinking.get("type") == ("adaptive" if row.get("supports_adaptive_thinking") else "enabled")
        and isinstance(budget := thinking.get("budget_tokens", 0), int)
        and budget < options.get("max_tokens", 0)
        and not {"tools", *sampling} & options.keys()
    )
    return {"messages", "max_tokens", "stop", "tools", "tool_choice", *sampling, *["thinking"] * bool(thinks)}


def _openai_options(target: Target, options: Mapping[str, Any]) -> frozenset[str]:
    """The options that LiteLLM passes on to this model as they are."""
    service, row, effort = target.service.name, target.row, options.get("reasoning_effort")
    if service != "openai":
        plain = _EVERY_MODEL | _SAMPLING | (_PENALTIES if service != "xai" else frozenset())
        more = {
            "openrouter": {"response_format", "reasoning_effort"} | _TOOLS,
            "hosted_vllm": {"response_format", "reasoning_effort"},
        }
        return plain | more.get(service, set())
    if re.search("search|audio|container|computer-use", target.model):
        return frozenset()
    taken = _EVERY_MODEL | _OPENAI | _TOOLS
    taken |= {"user"} if row else set()
    taken |= {"response_format"} if target.model not in ("gpt-4", "gpt-3.5-turbo-16k") else set()
    if target.chat_limit == "max_tokens":
        return taken | _SAMPLING | _PENALTIES | (set() if row else {"reasoning_effort"})
    if target.model == "chat-latest":
        return _EVERY_MODEL
    usual = (
        effort in ("low", "medium", "high") and row.get(f"supports_{effort}_reasoning_effort") is not False
    )
    taken |= {"reasoning_effort"} if usual or row.get(f"supports_{effort}_reasoning_effort") else set()
    taken |= {"temperature"} if options.get("temperature") == 1 else set()
    if target.o_series:
        return taken - {"parallel_tool_calls"}
    unreasoning = (effort or row.get("default_reasoning_effort")) == "none"
    return taken | {"verbosity"} | (_SAMPLING if unreasoning else set())
