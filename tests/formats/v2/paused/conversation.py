"""Four turns with tools. Each reply goes back whole, so a changed reply changes the next request."""

import json

SCHEMA = {"type": "object", "properties": {"a": {"type": "number"}, "b": {"type": "number"}}}
TOOLS = [{"type": "function", "function": {"name": "add", "description": "Adds.", "parameters": SCHEMA}}]


async def run(episode):
    messages = [
        {"role": "system", "content": "Use the tool."},
        {"role": "user", "content": [{"type": "text", "text": "What is 2 + 3?"}]},
    ]
    for turn in range(4):
        reply = await episode.call("agent", messages, tools=TOOLS, tool_choice="auto")
        messages.append(reply.message)
        calls = reply.message.get("tool_calls") or []
        for call in calls:
            total = sum(json.loads(call["function"]["arguments"]).values())
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": str(total)})
        if not calls:
            messages.append({"role": "user", "content": "And the first one?"})
        episode.step(turn=turn, tools=len(calls))
    return {"passed": reply.text == "It is 5."}
