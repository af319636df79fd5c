"""Chat requests from `prompt`, judges and `episode.call`, written for a provider as LiteLLM would write them.

Each function gives None for a request that it is not sure of, which then goes through LiteLLM. So a provider
receives the same either way, and `tests/meter/test_two_paths.py` checks that for each family of models.
"""

import re
from collections.abc import Mapping
from typing import Any

from specdsl.compiler.design.providers import CONNECTION, Target, needing_litellm
from specdsl.plan.setup import ModelSetup
from specdsl_runtime.formats import body_of
from specdsl_runtime.formats.events import read_object
from specdsl_runtime.formats.interface import Json, object_or_empty, objects_in, present
from specdsl_runtime.meter.providers.services import base_address

_MESSAGE_FIELDS = frozenset({"role", "content", "name", "tool_calls", "tool_call_id", "reasoning_content"})
_SCHEMA_FIELDS = frozenset({"type", "properties", "required", "additionalProperties"})
_PLAIN_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_INLINE_IMAGE = re.compile(r"data:(image/(?:png|jpeg|gif|webp));base64,(.+)", re.DOTALL)


class _Unsure(Exception):
    pass


def written_for(target: Target, model: ModelSetup, request: Mapping[str, Any]) -> tuple[str, Json] | None:
    """The format to send it in, and its body without `model` and `extra_body`."""
    settings = {name: value for name, value in model.parameters.items() if name not in CONNECTION}
    options = {name: value for name, value in (body_of(request) | settings).items() if value is not None}
    options.pop("drop_params", None)  # nothing that passes here would be dropped
    options.pop("extra_body", None)
    try:
        _require(not needing_litellm(target, options))
        if "messages" in target.formats:
            return "messages", _for_anthropic(target, options)
        if "chat" in target.formats and not needs_responses(target, model, options):
            return "chat", _for_openai(target, options)
    except (_Unsure, LookupError, TypeError, AttributeError):
        pass
    return None


def needs_responses(target: Target, model: ModelSetup, body: Mapping[str, Any]) -> bool:
    """From GPT-5.4, OpenAI takes tools with reasoning only through the Responses API."""
    if not body.get("tools") or (target.gpt_version or 0) < 5.4:
        return False
    if (effort := body.get("reasoning_effort")) is not None:
        return effort != "none" or not target.row.get("supports_none_reasoning_effort")
    reasons = (target.gpt_version or 0) >= 5.6 and target.row.get("default_reasoning_effort") != "none"
    return reasons and "api.openai.com" in base_address(target.service, model.parameters)


def _require(condition: object) -> None:
    if not condition:
        raise _Unsure


def _for_openai(target: Target, options: Json) -> Json:
    for tool in options.get("tools", ()):
        _require(tool.keys() == {"type", "function"} and "cache_control" not in tool["function"])
    _require(options.get("tools") != [] and len(options.get("tools", ())) <= 128)
    body = {name: value for name, value in options.items() if name != "max_tokens"}
    body["messages"] = [_openai_message(target, message) for message in options["messages"]]
    body[target.chat_limit] = options["max_tokens"]
    return body | ({"usage": {"include": True}} if target.service.name == "openrouter" else {})


def _openai_message(target: Target, given: Json) -> Json:
    message = {name: value for name, value in given.items() if value is not None}
    _require(message.keys() <= _MESSAGE_FIELDS and message["role"] in ("system", "user", "assistant", "tool"))
    if target.service.name not in ("openai", "openrouter"):
        _require(message.keys() == {"role", "content"} and isinstance(message["content"], str))
    if not isinstance(content := message.get("content", ""), str):
        for part in content:
            image = part.keys() == {"type", "image_url"} and part["image_url"].keys() <= {"url", "detail"}
            _require(image or part.keys() == {"type", "text"})
    if message["role"] == "system" and target.o_series and not target.row.get("supports_system_messages"):
        _require(message.keys() == {"role", "content"})
        message["role"] = "user"
    return message


def _for_anthropic(target: Target, options: Json) -> Json:
    sampling = ("temperature", "top_p", "top_k")
    body = _anthropic_conversation(options["messages"]) | present(options, "max_tokens", *sampling)
    if stop := options.get("stop"):
        body["stop_sequences"] = [stop] if isinstance(stop, str) else stop
    if "thinking" in options:
        body["thinking"] = options["thinking"]
    if "tools" in options:
        _require(options["tools"])
        body["tools"] = [_anthropic_tool(tool) for tool in options["tools"]]
    else:
        _require(not any(message.get("tool_calls") for message in options["messages"]))
    if "tool_choice" in options:
        _require(options["tool_choice"] == "auto")
        body["tool_choice"] = {"type": "auto"}
    return body


def _anthropic_tool(tool: Json) -> Json:
    function, schema = tool["function"], tool["function"]["parameters"]
    _require(tool.keys() == {"type", "function"} and function.keys() <= {"name", "description", "parameters"})
    _require(_PLAIN_NAME.fullmatch(function["name"]) and "$ref" not in str(schema))
    _require(schema.keys() <= _SCHEMA_FIELDS and schema["type"] == "object" and "properties" in schema)
    described = present(function, "description")
    return {"name": function["name"], "input_schema": schema, "type": "custom", **described}


def _anthropic_conversation(messages: list[Json]) -> Json:
    system: list[Json] = []
    turns: list[Json] = []
    for message in messages:
        blocks, role = _anthropic_blocks(message), "assistant" if message["role"] == "assistant" else "user"
        if message["role"] == "system":
            _require(not turns)
            system += blocks
        elif turns and turns[-1]["role"] == role:
            # A result must follow its call at once, and LiteLLM may move one that does not.
            follows = message["role"] != "tool" or turns[-1]["content"][-1]["type"] == "tool_result"
            _require(role == "user" and follows)
            turns[-1]["content"] += blocks
        else:
            turns.append({"role": role, "content": blocks})
    _require(turns[0]["role"] == turns[-1]["role"] == "user")
    blocks = [block for turn in turns for block in turn["content"]]
    calls = [block["id"] for block in blocks if block["type"] == "tool_use"]
    results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
    _require(calls == results and len(set(calls)) == len(calls))
    return {"messages": turns} | ({"system": system} if system else {})


def _anthropic_blocks(message: Json) -> list[Json]:
    fields, content = {name for name, value in message.items() if value is not None}, message.get("content")
    if message["role"] == "tool":
        _require(fields <= {"role", "content", "tool_call_id", "name"} and content.strip())  # type: ignore[union-attr]
        return [{"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": content}]
    _require(message["role"] in ("system", "user", "assistant"))
    _require(fields <= {"role", "content", "tool_calls", "thinking_blocks", "reasoning_content"})
    blocks = objects_in(message.get("thinking_blocks"))
    _require(
        all(block.keys() == {"type", "thinking", "signature"} and all(block.values()) for block in blocks)
    )
    _require(blocks or "reasoning_content" not in fields)
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content or []
    blocks += [_anthropic_part(part, message["role"]) for part in parts]
    for call in message.get("tool_calls") or ():
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        given = read_object(arguments)
        _require(_PLAIN_NAME.fullmatch(call["id"]) and not call["id"].startswith("srvtoolu_"))
        _require(call.keys() == {"id", "type", "function"} and (given or arguments == "{}"))
        blocks.append({"type": "tool_use", "id": call["id"], "name": name, "input": given})
    _require(blocks)
    return blocks


def _anthropic_part(part: Json, role: str) -> Json:
    if part.keys() == {"type", "text"}:
        _require(part["text"].strip())
        return part
    image = _INLINE_IMAGE.fullmatch(object_or_empty(part["image_url"])["url"])
    if not image or role != "user" or part.keys() != {"type", "image_url"} or len(part["image_url"]) > 1:
        raise _Unsure
    return {"type": "image", "source": {"type": "base64", "media_type": image[1], "data": image[2]}}
