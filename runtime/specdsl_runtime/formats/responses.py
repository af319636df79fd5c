"""OpenAI's Responses API."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from specdsl_runtime.formats import chat
from specdsl_runtime.formats.interface import BROKE_OFF, Event, Json, object_or_empty, objects, objects_in

NAME = "responses"
PATH = "/responses"
CONVERSATION = "input"

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
# The field that each kind of item streams, and its events' name.
_STREAMED = {
    "function_call": ("arguments", "function_call_arguments"),
    "custom_tool_call": ("input", "custom_tool_call_input"),
}

write_error = chat.write_error


def check(body: Json) -> None:
    objects(body.get("tools") or [], "tools")
    if not isinstance(body.get("input"), str):
        continues = any(map(body.get, ("previous_response_id", "conversation", "prompt")))
        objects(body.get("input") or ([] if continues else None), "input")


def turns(body: Mapping[str, Any]) -> list[Json]:
    given = body.get("input")
    return [{"role": "user", "content": given}] if isinstance(given, str) else list(given or ())


def read_choices(answer: Mapping[str, Any]) -> list[Json]:
    if not isinstance(answer.get("output"), list):
        return []
    message = read_message(objects_in(answer["output"]))
    ending = object_or_empty(answer.get("incomplete_details")).get("reason") or answer.get("status")
    return [{"message": message, "finish_reason": ending}]


def read_message(items: Sequence[Json]) -> Json:
    """A reply's items as one assistant's turn in the chat format."""
    parts = [part for item in items for name in ("summary", "content") for part in objects_in(item.get(name))]

    def joined(field: str, *kinds: str) -> str:
        return "".join(str(part.get(field, "")) for part in parts if part.get("type") in kinds)

    extras: Json = {
        "tool_calls": [tool_call(item) for item in items if item.get("call_id")],
        "refusal": joined("refusal", "refusal"),
        "reasoning_content": joined("text", "summary_text", "reasoning_text"),
    }
    message = {"role": "assistant", "content": joined("text", "output_text") or None}
    return message | {name: value for name, value in extras.items() if value}


def tool_call(item: Json) -> Json:
    given = item.get("arguments", item.get("input", item.get("action", "")))
    function = {"name": item.get("name") or item.get("type"), "arguments": given}
    return {"id": item.get("call_id"), "type": "function", "function": function}


def assemble(events: Sequence[Event]) -> Json:
    found = [object_or_empty(data) for _, data in events]
    items = [event.get("item") for event in found if event.get("type") == "response.output_item.done"]
    errors = [
        event.get("error") or data
        for (name, data), event in zip(events, found, strict=True)
        if name == "error" or event.get("type") == "error" or event.get("error")
    ]
    for event in reversed(found):
        if event.get("type") in _LAST_EVENTS:
            whole = object_or_empty(event.get("response"))
            if errors and not whole.get("error"):  # a gateway may close a failed stream as if all were well
                whole = whole | {"error": errors[-1]}
            # Some servers give the items only as they finish, or the status only in the event's name.
            status = whole.get("status") or event["type"].removeprefix("response.")
            status = "failed" if event["type"] == "response.failed" else status
            return whole | {"status": status, "output": whole.get("output") or items}
    return {"output": items, "error": errors[-1] if errors else BROKE_OFF}


def write_events(whole: Json, body: Mapping[str, Any]) -> Iterator[Event]:
    for number, (kind, fields) in enumerate(_events(whole)):
        yield f"response.{kind}", {"type": f"response.{kind}", "sequence_number": number, **fields}


def _events(whole: Json) -> Iterator[tuple[str, Json]]:
    opening: Json = {"response": whole | {"status": "in_progress", "output": [], "usage": None}}
    yield from (("created", opening), ("in_progress", opening))
    for index, item in enumerate(objects_in(whole.get("output"))):
        place = {"output_index": index, "item_id": item.get("id")}
        if item.get("type") == "message":
            yield "output_item.added", {"output_index": index, "item": item | {"content": []}}
            for number, part in enumerate(objects_in(item.get("content"))):
                yield from _part_events(part, place | {"content_index": number})
        elif streamed := _STREAMED.get(str(item.get("type"))):
            field, kind = streamed
            yield "output_item.added", {"output_index": index, "item": item | {field: ""}}
            yield f"{kind}.delta", place | {"delta": item.get(field, "")}
            yield f"{kind}.done", place | {field: item.get(field, ""), "name": item.get("name")}
        else:
            yield "output_item.added", {"output_index": index, "item": item}
        yield "output_item.done", {"output_index": index, "item": item}
    yield "incomplete" if whole.get("status") == "incomplete" else "completed", {"response": whole}


def _part_events(part: Json, place: Json) -> Iterator[tuple[str, Json]]:
    kind, field = ("refusal", "refusal") if part.get("type") == "refusal" else ("output_text", "text")
    yield "content_part.added", place | {"part": part | {field: ""}}
    yield f"{kind}.delta", place | {"delta": part.get(field, ""), "logprobs": []}
    yield f"{kind}.done", place | {field: part.get(field, ""), "logprobs": []}
    yield "content_part.done", place | {"part": part}
