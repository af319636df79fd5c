"""Anthropic's messages."""

import copy
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from specdsl_runtime.formats.events import read_object
from specdsl_runtime.formats.interface import (
    BROKE_OFF,
    Event,
    Json,
    conversation,
    never_less,
    object_or_empty,
    objects,
    objects_in,
)

NAME = "messages"
PATH = "/messages"
CONVERSATION = "messages"

THOUGHTS = ("thinking", "redacted_thinking")
_ERROR_TYPES = {401: "authentication_error", 404: "not_found_error", 413: "request_too_large"}


def check(body: Json) -> None:
    objects(body.get("tools") or [], "tools")
    for message in conversation(body):
        if not isinstance(message.get("content"), str):
            objects(message.get("content"), "content")


def turns(body: Mapping[str, Any]) -> list[Json]:
    return list(body["messages"])


def read_choices(answer: Mapping[str, Any]) -> list[Json]:
    if not isinstance(answer.get("content"), list):
        return []
    blocks = objects_in(answer["content"])
    texts = [str(block.get("text", "")) for block in blocks if block.get("type") == "text"]
    thoughts = [block for block in blocks if block.get("type") in THOUGHTS]
    extras = {
        "tool_calls": [_tool_call(block) for block in blocks if block.get("type") == "tool_use"],
        "reasoning_content": "".join(str(block.get("thinking", "")) for block in thoughts),
        "thinking_blocks": thoughts,
    }
    message: Json = {"role": "assistant", "content": "".join(texts) or None}
    message |= {name: value for name, value in extras.items() if value}
    return [{"message": message, "finish_reason": answer.get("stop_reason")}]


def _tool_call(block: Json) -> Json:
    function = {"name": block.get("name"), "arguments": json.dumps(block.get("input", {}))}
    return {"id": block.get("id"), "type": "function", "function": function}


def assemble(events: Sequence[Event]) -> Json:
    whole: Json = {}
    blocks: dict[str, Json] = {}
    error: object = None
    for kind, data in events:
        event = object_or_empty(data)
        index, delta = str(event.get("index")), object_or_empty(event.get("delta"))
        match kind if kind == "error" else event.get("type"):
            case "message_start":
                whole = dict(object_or_empty(event.get("message")))
            case "content_block_start":
                blocks[index] = copy.deepcopy(object_or_empty(event.get("content_block")))
            case "content_block_delta" if index in blocks:
                _add(blocks[index], delta)
            case "message_delta":
                counts = object_or_empty(event.get("usage"))
                rest = {name: value for name, value in event.items() if name not in ("type", "delta")}
                usage = (
                    _so_far(whole.get("usage"), counts) if counts.get("output_tokens") is not None else None
                )
                whole |= rest | delta | {"usage": usage}
            case "error":
                error = event.get("error") or data or BROKE_OFF
    if error:  # an SDK raises at this event, whatever follows it
        whole["error"] = error
    for block in blocks.values():
        if "partial_json" in block:
            block["input"] = read_object(block.pop("partial_json"))
    if not whole.get("stop_reason"):
        # The opening count of output tokens says nothing of what was billed after it.
        whole |= {"usage": None, "error": whole.get("error") or BROKE_OFF}
    return whole | {"content": [*objects_in(whole.get("content")), *blocks.values()]}


def _so_far(earlier: object, counts: Json) -> Json:
    """A delta's counts are totals. Some gateways give zeros there, and some split off the cache."""
    inputs = {name: n for name, n in counts.items() if name.endswith("input_tokens") and type(n) is int}
    earlier = object_or_empty(earlier)
    usage = never_less(earlier, counts)
    before = (n for name, n in earlier.items() if name in inputs and type(n) is int)
    return dict(usage | inputs if sum(inputs.values()) >= sum(before) else usage)


def _add(block: Json, delta: Json) -> None:
    for name, value in delta.items():
        if name == "citation":
            block["citations"] = [*(block.get("citations") or ()), value]
        elif name != "type":
            joined = isinstance(value, str) and isinstance(block.get(name), str)
            block[name] = block[name] + value if joined else value


def write_events(whole: Json, body: Mapping[str, Any]) -> Iterator[Event]:
    usage = object_or_empty(whole.get("usage"))
    opening: Json = {"content": [], "stop_reason": None, "usage": {**usage, "output_tokens": 0}}
    yield _event("message_start", message=whole | opening)
    for index, block in enumerate(objects_in(whole.get("content"))):
        empty, deltas = _in_pieces(block)
        yield _event("content_block_start", index=index, content_block=block | empty)
        yield from (_event("content_block_delta", index=index, delta=delta) for delta in deltas)
        yield _event("content_block_stop", index=index)
    ending = {name: whole.get(name) for name in ("stop_reason", "stop_sequence")}
    yield _event("message_delta", delta=ending, usage={"output_tokens": 0, **usage})
    yield _event("message_stop")


def _in_pieces(block: Json) -> tuple[Json, list[Json]]:
    match block.get("type"):
        case "text":
            return {"text": ""}, [{"type": "text_delta", "text": block.get("text", "")}]
        case "tool_use" | "server_tool_use":
            text = json.dumps(block.get("input", {}))
            return {"input": {}}, [{"type": "input_json_delta", "partial_json": text}]
        case "thinking":
            fields = ("thinking", "signature")
            deltas = [{"type": f"{name}_delta", name: block.get(name, "")} for name in fields]
            return dict.fromkeys(fields, ""), deltas
    return {}, []


def _event(kind: str, **fields: Any) -> Event:
    return kind, {"type": kind, **fields}


def write_error(status: int, message: str) -> Json:
    return {
        "type": "error",
        "error": {"type": _ERROR_TYPES.get(status, "invalid_request_error"), "message": message},
    }
