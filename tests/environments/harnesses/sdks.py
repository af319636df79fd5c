"""Holds a tool-calling conversation through the SDK that the task names, streamed and not, in two roles."""

import gc
import json
import os
from pathlib import Path

gc.disable()  # collections only slow an SDK's import

SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}}
FUNCTIONS = [{"type": "function", "function": {"name": "add", "parameters": SCHEMA}}]
OPENING = [{"role": "system", "content": "Use the tool."}, {"role": "user", "content": "What is 2 + 3?"}]


def chat_completions(complete):
    turn = complete(OPENING).choices[0].message
    [call] = turn.tool_calls
    total = sum(json.loads(call.function.arguments).values())
    result = {"role": "tool", "tool_call_id": call.id, "content": str(total)}
    return complete([*OPENING, turn.model_dump(exclude_none=True), result]).choices[0].message.content


def with_openai(role, streamed):
    import openai

    def complete(messages):
        completions = openai.OpenAI().chat.completions
        if not streamed:
            return completions.create(model=role, messages=messages, tools=FUNCTIONS)
        with completions.stream(model=role, messages=messages, tools=FUNCTIONS) as stream:
            return stream.get_final_completion()

    return chat_completions(complete)


def with_litellm(role, streamed):
    import litellm

    def complete(messages):
        model = {"agent": "openai/agent", "user": "anthropic/user"}[role]
        reply = litellm.completion(model=model, messages=messages, tools=FUNCTIONS, stream=streamed)
        return litellm.stream_chunk_builder(list(reply)) if streamed else reply

    return chat_completions(complete)


def with_anthropic(role, streamed):
    import anthropic

    def complete(messages):
        client = anthropic.Anthropic()
        request = {"model": role, "max_tokens": 100, "system": OPENING[0]["content"], "messages": messages}
        request["tools"] = [{"name": "add", "input_schema": SCHEMA}]
        if not streamed:
            return client.messages.create(**request)
        with client.messages.stream(**request) as stream:
            return stream.get_final_message()

    [use] = turn = complete(OPENING[1:]).content
    result = {"type": "tool_result", "tool_use_id": use.id, "content": str(sum(use.input.values()))}
    turns = [{"role": "assistant", "content": turn}, {"role": "user", "content": [result]}]
    return complete(OPENING[1:] + turns).content[0].text


episode = json.loads(Path(os.environ["SPECDSL_EPISODE"]).read_text())
converse = {"openai": with_openai, "anthropic": with_anthropic, "litellm": with_litellm}[
    episode["task"]["id"]
]
answers = {converse(role, streamed) for role in ("agent", "user") for streamed in (False, True)}
Path(os.environ["SPECDSL_RESULT"]).write_text(json.dumps({"passed": answers == {"It is 5."}}))
gc.freeze()  # spares the one at exit too
