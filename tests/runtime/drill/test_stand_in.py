import asyncio
import json
from datetime import date
from pathlib import Path
from types import SimpleNamespace
from typing import Literal

from pydantic import BaseModel, Field

from specdsl_runtime.drill.stand_in import TEXT, instance, stand_in


class Step(BaseModel):
    kind: Literal["think", "act"]
    chance: float = Field(gt=0, lt=1)
    count: int = Field(ge=7, multiple_of=5)
    debt: int = Field(lt=-3)
    name: str = Field(min_length=12)
    day: date
    span: tuple[int, bool]
    tags: list[str] = Field(min_length=2)
    after: "Step | None"
    parts: list["Step"]


def ask(**options):
    send = stand_in(SimpleNamespace(analysis=SimpleNamespace(judges={})), Path())
    request = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1, **options}
    return asyncio.run(send(SimpleNamespace(parameters={}, name="openai/some", role="agent"), request)).reply


def test_a_reply_fits_its_schema():
    reply = ask(response_format={"type": "json_schema", "json_schema": {"schema": Step.model_json_schema()}})
    assert Step.model_validate_json(reply.text).count == 10
    assert (reply.truncated, reply.usage.output_tokens) == (False, 1)


def test_only_a_forced_tool_is_called():
    schema = {"properties": {"x": {"type": "boolean"}}}
    tools = [{"type": "function", "function": {"name": name, "parameters": schema}} for name in "ab"]
    assert ask(tools=tools).text == TEXT
    assert ask(tools=tools, tool_choice="required").tool_calls[0]["function"]["name"] == "a"
    [call] = ask(tools=tools, tool_choice={"type": "function", "function": {"name": "b"}}).tool_calls
    assert (call["function"]["name"], json.loads(call["function"]["arguments"])) == ("b", {"x": True})


def test_several_choices_and_a_schema_without_end():
    assert len(ask(n=3).choices) == 3
    assert instance({"$ref": "#"}) == {}
