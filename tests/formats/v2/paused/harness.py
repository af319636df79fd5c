"""Four turns with tools in the wire format that the argument names, the first and third streamed.

It uses no SDK, so its requests change only if the endpoint's replies do: each reply goes back whole.
"""

import json
import os
import sys
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

SCHEMA = {"type": "object", "properties": {"a": {"type": "number"}, "b": {"type": "number"}}}


def post(base, path, headers, body):
    """The reply, or the list of its events."""
    url = urlsplit(base)
    connection = HTTPConnection(url.netloc)
    headers = {"content-type": "application/json", **headers}
    connection.request("POST", url.path + path, json.dumps(body), headers)
    response = connection.getresponse()
    text = response.read().decode()
    if response.status != 200:
        sys.exit(text)
    if not body.get("stream"):
        return json.loads(text)
    return [json.loads(line[5:]) for line in text.split("\n") if line.startswith("data: {")]


def join_chunks(chunks):
    message = {"role": "assistant", "content": None}
    for delta in (choice["delta"] for chunk in chunks for choice in chunk["choices"]):
        if delta.get("content"):
            message["content"] = (message["content"] or "") + delta["content"]
        for part in delta.get("tool_calls") or []:
            calls = message.setdefault("tool_calls", [])
            if part["index"] == len(calls):
                function = {"name": part["function"]["name"], "arguments": ""}
                calls.append({"id": part["id"], "type": "function", "function": function})
            calls[part["index"]]["function"]["arguments"] += part["function"].get("arguments") or ""
    return message


def openai():
    headers = {"authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
    tools = [{"type": "function", "function": {"name": "add", "description": "Adds.", "parameters": SCHEMA}}]
    messages = [
        {"role": "system", "content": "Use the tool."},
        {"role": "user", "content": "What is 2 + 3?"},
    ]
    for turn in range(4):
        body = {"model": "agent", "messages": messages, "tools": tools, "tool_choice": "auto"}
        body["max_completion_tokens"] = 200
        if turn % 2 == 0:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        reply = post(os.environ["OPENAI_BASE_URL"], "/chat/completions", headers, body)
        message = join_chunks(reply) if turn % 2 == 0 else reply["choices"][0]["message"]
        messages.append(message)
        for call in message.get("tool_calls") or []:
            total = sum(json.loads(call["function"]["arguments"]).values())
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": str(total)})
        if not message.get("tool_calls"):
            messages.append({"role": "user", "content": "And the first one?"})
    return message["content"]


def join_events(events):
    blocks, arguments = [], {}
    for event in events:
        if event["type"] == "error":
            sys.exit(str(event))
        elif event["type"] == "content_block_start":
            blocks.append(event["content_block"])
        elif event["type"] == "content_block_delta":
            delta, index = event["delta"], event["index"]
            arguments[index] = arguments.get(index, "") + delta.get("partial_json", "")
            for key in sorted({"text", "thinking", "signature"} & set(delta)):
                blocks[index][key] = blocks[index].get(key, "") + delta[key]
    for index, text in arguments.items():
        if text:
            blocks[index]["input"] = json.loads(text)
    return blocks


def anthropic():
    headers = {"x-api-key": os.environ["ANTHROPIC_API_KEY"], "anthropic-version": "2023-06-01"}
    system = [{"type": "text", "text": "Use the tool.", "cache_control": {"type": "ephemeral"}}]
    tools = [{"name": "add", "description": "Adds.", "input_schema": SCHEMA}]
    messages = [{"role": "user", "content": "What is 2 + 3?"}]
    for turn in range(4):
        body = {"model": "agent", "max_tokens": 200, "system": system, "messages": messages, "tools": tools}
        body |= {"tool_choice": {"type": "auto"}, "stream": turn % 2 == 0}
        reply = post(os.environ["ANTHROPIC_BASE_URL"], "/v1/messages", headers, body)
        blocks = join_events(reply) if turn % 2 == 0 else reply["content"]
        results = [
            {"type": "tool_result", "tool_use_id": block["id"], "content": str(sum(block["input"].values()))}
            for block in blocks
            if block["type"] == "tool_use"
        ]
        messages.append({"role": "assistant", "content": blocks})
        messages.append({"role": "user", "content": results or "And the first one?"})
    return blocks[-1]["text"]


answer = {"openai": openai, "anthropic": anthropic}[sys.argv[1]]()
Path(os.environ["SPECDSL_RESULT"]).write_text(json.dumps({"passed": answer == "It is 5."}))
