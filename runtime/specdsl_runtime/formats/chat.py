"""OpenAI's chat completions. Other formats are translated by way of this one."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from specdsl_runtime.formats.endings import ERROR, finish_reason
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

NAME = "chat"
PATH = "/chat/completions"
CONVERSATION = "messages"

DONE = "[DONE]"
# Some servers repeat these in every chunk. All other text comes in pieces.
_WHOLE = frozenset({"role", "id", "type", "name", "format", "finish_reason", "native_finish_reason"})
_CUT_SHORT = (ERROR, "length", "content_filter")


def check(body: Json) -> None:
    objects(body.get("tools") or [], "tools")
    conversation(body)


def turns(body: Mapping[str, Any]) -> list[Json]:
    return list(body["messages"])


def read_choices(answer: Mapping[str, Any]) -> list[Json]:
    return [choice for choice in objects_in(answer.get("choices")) if isinstance(choice.get("message"), dict)]


def assemble(events: Sequence[Event]) -> Json:
    whole: Json = {}
    choices: dict[object, Json] = {}
    for name, data in events:
        chunk = object_or_empty(data)
        if chunk.get("usage") and whole.get("usage"):
            chunk = chunk | {"usage": never_less(whole["usage"], chunk["usage"])}
        whole |= {field: value for field, value in chunk.items() if value or field not in whole}
        if (name == "error" or chunk.get("object") == "error") and not whole.get("error"):
            whole["error"] = data
        for part in objects_in(chunk.get("choices")):
            choice = choices.setdefault(str(part.get("index", 0)), {"index": part.get("index", 0)})
            _add(choice, {"message" if field == "delta" else field: value for field, value in part.items()})
    for choice in choices.values():
        message = {"role": "assistant", "content": None, **object_or_empty(choice.get("message"))}
        for call in objects_in(message.get("tool_calls")):
            call.pop("index", None)
        choice["message"] = message
    # Some servers never give a reason. Their stream is whole if it ends with its usage and the end mark.
    closed = len(events) > 1 and events[-1][1] == DONE and object_or_empty(events[-2][1]).get("usage")
    finished = choices and (closed or all(choice.get("finish_reason") for choice in choices.values()))
    if not whole.get("error") and not finished:
        whole["error"] = BROKE_OFF
        if events and object_or_empty(events[-1][1]).get("choices"):
            whole["usage"] = None  # a running count says nothing of what was billed after it
    return whole | {"object": "chat.completion", "choices": list(choices.values())}


def _add(whole: Json, piece: Json) -> None:
    """Adds a delta to what came before it, without keeping any of the delta's own containers."""
    for name, value in piece.items():
        held = whole.get(name)
        if isinstance(value, dict):
            whole[name] = object_or_empty(held)
            _add(whole[name], value)
        elif isinstance(value, list):
            whole[name] = held if isinstance(held, list) else []
            for item in value:
                _add_item(whole[name], item)
        elif isinstance(value, str) and isinstance(held, str):
            if name not in _WHOLE:
                whole[name] = held + value
            elif value and not (name == "finish_reason" and _stands(held, value)):
                whole[name] = value
        elif value is not None or name not in whole:
            whole[name] = value


def _stands(earlier: str, later: str) -> bool:
    """A gateway may close every stream with `stop`, whatever had ended it."""
    ended = earlier.lower() not in ("", "null", "none")  # some servers write these until the last chunk
    return ended and finish_reason(earlier) in _CUT_SHORT and finish_reason(later) != ERROR


def _add_item(items: list[Any], item: Any) -> None:
    if not isinstance(item, dict) or "index" not in item:
        items.append(item)
        return
    # Some servers number every tool call 0, so a new id or type also begins a new item.
    for held in reversed(objects_in(items)):
        same = all(not (item.get(n) and held.get(n)) or item[n] == held[n] for n in ("id", "type"))
        if held.get("index") == item["index"] and same:
            _add(held, item)
            return
    items.append({})
    _add(items[-1], item)


def write_events(whole: Json, body: Mapping[str, Any]) -> Iterator[Event]:
    chunk = {name: value for name, value in whole.items() if name not in ("choices", "usage")}
    chunk["object"] = "chat.completion.chunk"
    for index, choice in enumerate(read_choices(whole)):
        rest = {name: value for name, value in choice.items() if name not in ("message", "logprobs")}
        opening = {
            "delta": _delta(choice["message"]),
            "logprobs": choice.get("logprobs"),
            "finish_reason": None,
        }
        closing: Json = {**rest, "delta": {}, "finish_reason": choice.get("finish_reason") or "stop"}
        for part in (opening, closing):
            yield None, {**chunk, "choices": [{"index": choice.get("index", index), **part}]}
    if wants_usage(body):
        yield None, {**chunk, "choices": [], "usage": whole.get("usage")}
    yield None, DONE


def wants_usage(body: Mapping[str, Any]) -> bool:
    return bool(object_or_empty(body.get("stream_options")).get("include_usage"))


def _delta(message: Mapping[str, Any]) -> Json:
    calls = [{**call, "index": index} for index, call in enumerate(objects_in(message.get("tool_calls")))]
    return {**message, "tool_calls": calls} if calls else dict(message)


def write_error(status: int, message: str) -> Json:
    code = "invalid_api_key" if status == 401 else None
    return {"error": {"message": message, "type": "invalid_request_error", "param": None, "code": code}}
