"""OpenAI's chat completions, which is also the meter's own format."""

import time
from collections.abc import Iterator, Mapping
from typing import Any

from specdsl_environments.episode import Reply, Usage
from specdsl_runtime.endpoint.formats import Json, conversation, event, objects


def read_request(body: Json) -> Json:
    objects(body.get("tools") or [], "tools")
    options = {
        name: value for name, value in body.items() if name not in ("model", "stream", "stream_options")
    }
    return {**options, "messages": conversation(body)}


def write_reply(reply: Reply, number: int) -> Json:
    usage = reply.usage or Usage(0, 0)
    return {
        "id": f"chatcmpl-{number}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": reply.model,
        "choices": [{"index": index, **choice} for index, choice in enumerate(reply.choices)],
        "usage": {
            "prompt_tokens": usage.input_tokens,
            "completion_tokens": usage.output_tokens,
            "total_tokens": usage.input_tokens + usage.output_tokens,
            "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
            "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        },
    }


def write_events(whole: Json, body: Json) -> Iterator[bytes]:
    chunk = {name: whole[name] for name in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
    for choice in whole["choices"]:
        opening = {
            "delta": _delta(choice["message"]),
            "logprobs": choice.get("logprobs"),
            "finish_reason": None,
        }
        closing: Json = {"delta": {}, "finish_reason": choice.get("finish_reason") or "stop"}
        for part in (opening, closing):
            yield event({**chunk, "choices": [{"index": choice["index"], **part}]})
    options = body.get("stream_options")
    if isinstance(options, dict) and options.get("include_usage"):
        yield event({**chunk, "choices": [], "usage": whole["usage"]})
    yield b"data: [DONE]\n\n"


def write_error(status: int, message: str) -> Json:
    code = "invalid_api_key" if status == 401 else None
    return {"error": {"message": message, "type": "invalid_request_error", "param": None, "code": code}}


def write_error_event(error: Json) -> bytes:
    return event(error)


def _delta(message: Mapping[str, Any]) -> Json:
    calls = [{"index": index, **call} for index, call in enumerate(message.get("tool_calls") or ())]
    return {**message, "tool_calls": calls} if calls else dict(message)
