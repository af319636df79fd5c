"""One call to a real model, through LiteLLM. No other module imports it.

LiteLLM's exceptions blur what the meter needs: a refused connection, a broken one and a 500 all arrive as a
500. It also resends some requests whatever its retry settings say. So we watch its HTTP transport, judge each
call by what crossed the wire, and stop a second request there.
"""

import asyncio
import gc
import json
import logging
import os
import sys
import warnings
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from functools import cache
from typing import Any

from specdsl.plan.setup import ModelSetup
from specdsl_environments.episode import Reply
from specdsl_runtime.formats import FORMAT_1, body_of, embeddings, format_of
from specdsl_runtime.formats.interface import present
from specdsl_runtime.meter.faults import ProviderFault
from specdsl_runtime.meter.prepare import CHAT_LIMITS
from specdsl_runtime.meter.providers import outcomes
from specdsl_runtime.meter.providers.alterations import alterations
from specdsl_runtime.meter.providers.direct import wants_stream
from specdsl_runtime.meter.providers.exchange import WireExchange
from specdsl_runtime.meter.providers.interface import Sent
from specdsl_runtime.meter.providers.replies import read_choices
from specdsl_runtime.meter.providers.services import DEFAULT_TIMEOUT
from specdsl_runtime.meter.providers.transport import Received

_SWITCHES = {
    "LITELLM_OFFLINE_MODE": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_MODE": "PRODUCTION",  # otherwise it loads any .env that it finds
    # Stay on the transport that we watch.
    "DISABLE_AIOHTTP_TRANSPORT": "False",
    "LITELLM_HTTP2": "False",
    "LITELLM_RUST": "False",
}
# Each of these would send a request that nothing was reserved for, or one that reports no usage.
_NEVER_PASSED = frozenset(
    {
        *CHAT_LIMITS,
        "context_window_fallback_dict",
        "fallbacks",
        "model_list",
        "num_retries",
        "retry_policy",
        "stream",
        "stream_options",
    }
)
_KEY_VARIABLES = {"openai": ("OPENAI_API_KEY",), "anthropic": ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")}

_EXCHANGE: ContextVar[WireExchange | None] = ContextVar("exchange", default=None)


def preload() -> None:
    """Import LiteLLM, which takes seconds, ahead of the first call."""
    _litellm()


async def close() -> None:
    """Close the connections that calls on this event loop left open."""
    if "litellm" in sys.modules:
        litellm = _litellm()
        await litellm.close_litellm_async_clients()
        litellm.in_memory_llm_clients_cache.flush_cache()


async def send(model: ModelSetup, request: Mapping[str, Any]) -> Sent:
    """Send a prepared request once. Raises ProviderFault, and nothing else, when it brings no reply."""
    if not _litellm.cache_info().currsize:
        await asyncio.to_thread(preload)  # other calls go on meanwhile
    embeds, arguments = format_of(request) is embeddings, _arguments(model, request)
    streamed = FORMAT_1 not in request and (request.get("stream") is True or wants_stream(arguments))
    exchange = WireExchange(arguments["timeout"], streamed=streamed)
    response = await _complete(arguments, exchange, embeds=embeds)
    failed, received = isinstance(response, ProviderFault), exchange.received or Received(200, {})
    counted = None if failed or response.get("usage") is None else response.get("usage").model_dump()
    usage = outcomes.usage_of(received, counted) if received.status < 300 else None
    if received.status < 300 and (fault := outcomes.ended_in_error(received, usage)):
        raise exchange.without_keys(fault, arguments)
    if failed:
        raise response  # out here, it has no context that could hold a key
    name = exchange.answer["model"] if isinstance(exchange.answer.get("model"), str) else str(response.model)
    body = exchange.body() or body_of(request)
    if embeds:
        vectors = embeddings.vectors(response.model_dump(warnings=False))
        whole = embeddings.write_reply(vectors, name, usage.input_tokens if usage else 0, request)
        reply = Reply(
            [c | {"finish_reason": "stop"} for c in embeddings.read_choices(whole)], name, usage, whole
        )
    else:
        reply = Reply(read_choices(response), name, usage)
    if not reply.choices or (not embeds and outcomes.answered_nothing(exchange.answer, request)):
        raise ProviderFault("empty", "the provider's reply had no choices", status=200, usage=usage)
    altered = () if embeds else tuple(alterations({**request, **model.parameters}, body))
    parameters, stop_reason = outcomes.parameters_of(body), outcomes.stop_reason(exchange.answer)
    sent = Sent(reply, parameters, stop_reason, received.first_token, altered, received.headers)
    return sent if FORMAT_1 in request else outcomes.with_doubts(sent, exchange.answer, body)


async def _complete(arguments: dict[str, Any], exchange: WireExchange, *, embeds: bool) -> Any:
    litellm = _litellm()
    token = _EXCHANGE.set(exchange)
    try:
        with _unlogged():
            call = litellm.aembedding if embeds else litellm.acompletion
            return await call(**arguments, logger_fn=exchange.announce)
    except Exception as error:
        return exchange.fault(error, arguments)
    finally:
        _EXCHANGE.reset(token)


def _unlogged() -> AbstractContextManager[None]:
    """Skip the costly log entry that LiteLLM builds after each call, if this release lets us."""
    skip = getattr(sys.modules.get("litellm._internal_context"), "internal_sub_call", nullcontext)
    return skip()


def _arguments(model: ModelSetup, request: Mapping[str, Any]) -> dict[str, Any]:
    planned = {name: value for name, value in model.parameters.items() if name not in _NEVER_PASSED}
    asked = {"max_tokens": model.max_tokens, **body_of(request)}
    asked.pop("stream", None)
    if format_of(request) is embeddings:
        asked = present(request, "input", "dimensions", "user")
    # LiteLLM edits messages and tools in place, and ours belong to the journal.
    arguments: dict[str, Any] = json.loads(json.dumps(asked | planned))
    arguments |= {"model": model.name, "max_retries": 0}
    arguments["timeout"] = float(arguments.get("timeout") or DEFAULT_TIMEOUT)
    if "extra_headers" in arguments:
        arguments["extra_headers"] = {
            name: _header(value) for name, value in arguments["extra_headers"].items()
        }
    if _is_keyless_server(model.name, arguments):
        arguments["api_key"] = "no-key"
    return arguments


def _header(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _is_keyless_server(name: str, arguments: Mapping[str, Any]) -> bool:
    """A local server wants no key, but the client for its wire format insists on one."""
    variables = _KEY_VARIABLES.get(name.partition("/")[0])
    if variables is None or arguments.get("api_key") or any(map(os.environ.get, variables)):
        return False
    return bool(arguments.get("api_base") or arguments.get("base_url"))


@cache
def _litellm() -> Any:
    os.environ.update(_SWITCHES)
    import litellm
    from litellm.litellm_core_utils.litellm_logging import Logging
    from litellm.llms.custom_httpx.aiohttp_transport import LiteLLMAiohttpTransport

    gc.freeze()  # otherwise every full collection walks all that LiteLLM loaded
    litellm.disable_hf_tokenizer_download = True
    litellm.suppress_debug_info = True
    # Its logs and warnings quote requests and replies, keys included.
    for name in ("LiteLLM", "LiteLLM Router", "LiteLLM Proxy"):
        logging.getLogger(name).disabled = True
    warnings.filterwarnings("ignore", message="Pydantic serializer warnings|Items? .* on TypedDict class")
    warnings.filterwarnings("ignore", module="litellm")
    LiteLLMAiohttpTransport.handle_async_request = _watched(LiteLLMAiohttpTransport.handle_async_request)
    if price := getattr(Logging, "response_cost_calculator", None):
        Logging.response_cost_calculator = _unpriced(price)
    return litellm


def _unpriced(price: Callable[..., Any]) -> Callable[..., Any]:
    """LiteLLM's own pricing is a quarter of a call's CPU, and the plan's prices are the ones that count."""
    return lambda *given, **named: price(*given, **named) if _EXCHANGE.get() is None else None


def _watched(handle: Callable[..., Any]) -> Callable[..., Any]:
    async def handle_async_request(carrier: Any, request: Any) -> Any:
        exchange = _EXCHANGE.get()
        if exchange is None or request.method != "POST":
            return await handle(carrier, request)
        return await exchange.carry(request, lambda sent: handle(carrier, sent))

    return handle_async_request
