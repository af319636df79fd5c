"""A provider receives the same from `episode.call` whether or not the call goes through LiteLLM."""

import asyncio
import subprocess
import sys

import pytest

from specdsl.compiler.design.providers import target_of
from specdsl.plan.setup import ModelSetup
from specdsl_runtime.meter.prepare import prepare
from specdsl_runtime.meter.providers import own_calls
from specdsl_runtime.meter.providers.routing import as_format_1, close, sender
from tests.support.provider import Provider, Say
from tests.support.study import two_arms

FAMILIES = [
    *(
        f"openai/{name}"
        for name in ("gpt-3.5-turbo", "gpt-4", "gpt-4o-mini", "gpt-4.1", "o1", "o3", "o4-mini")
    ),
    *(
        f"openai/gpt-{name}"
        for name in ("5-mini", "5-chat-latest", "5.1", "5.2-chat-latest", "5.4", "5.6", "6-sol")
    ),
    *("openai/chat-latest", "openai/daybreak-red-latest", "openai/unlisted", "gpt-4.1", "claude-haiku-4-5"),
    *(f"anthropic/claude-{name}" for name in ("sonnet-4-5", "opus-4-6", "haiku-5-5", "fable-5")),
    *("anthropic/unlisted", "hosted_vllm/a/b", "openrouter/a/b", "deepseek/deepseek-chat", "xai/grok-4.5"),
    *("groq/unlisted", "together_ai/a/b"),
]
HELLO = [{"role": "user", "content": "Hello"}]
SCHEMA = {"type": "object", "properties": {"a": {"type": "string"}}, "additionalProperties": False}
CALL = {"id": "c1", "type": "function", "function": {"name": "f", "arguments": '{"a": "b"}'}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
THOUGHT = {"type": "thinking", "thinking": "Hmm.", "signature": "signed"}
WITH_TOOLS = {
    "messages": [
        *HELLO,
        {"role": "assistant", "content": None, "tool_calls": [CALL], "reasoning_content": None},
        {"role": "tool", "tool_call_id": "c1", "content": "1"},
        {"role": "user", "content": [{"type": "text", "text": "And this?"}, IMAGE]},
    ],
    "tools": [{"type": "function", "function": {"name": "f", "description": "Does.", "parameters": SCHEMA}}],
    "tool_choice": "auto",
}
REASONED = {"role": "assistant", "content": "Hi", "reasoning_content": "Hmm."}
# A request, and the model's settings.
CASES = [
    ({"messages": [{"role": "system", "content": "Be brief."}, *HELLO, *HELLO]}, {"extra_body": {"x": 1}}),
    (WITH_TOOLS, {}),
    ({"messages": [*HELLO, REASONED, *HELLO]}, {"temperature": 0, "stop": "END"}),
    ({"messages": [*HELLO, REASONED | {"thinking_blocks": [THOUGHT]}, *HELLO]}, {}),
    ({"messages": HELLO, "top_p": 0.5}, {"temperature": 0, "top_k": 3, "drop_params": True}),
    ({"messages": HELLO, "seed": 1, "n": 2}, {"reasoning_effort": "low", "drop_params": True}),
    ({"messages": HELLO, "response_format": {"type": "json_object"}, "user": "u"}, {"drop_params": True}),
    ({"messages": HELLO}, {"thinking": {"type": "adaptive"}}),
    ({"messages": HELLO}, {"thinking": {"type": "enabled", "budget_tokens": 1024}}),
]
HEADERS = ("authorization", "x-api-key", "anthropic-version", "anthropic-beta", "x-team")


@pytest.mark.parametrize("name", FAMILIES)
def test_the_provider_receives_the_same_and_the_episode_gets_the_same(name):
    target, send, compared = target_of(name), sender(None), []

    async def both_ways(provider):
        for request, settings in CASES:
            address = provider.api_base("anthropic" if target.service.name == "anthropic" else "openai")
            connection = {"api_base": address, "api_key": "key", "extra_headers": {"X-Team": "a"}}
            model = ModelSetup("agent", name, 2000, None, parameters=connection | settings)
            if own_calls.written_for(target, model, prepared := prepare(model, request)):
                sides = []
                for way in (send, as_format_1(send)):
                    provider.requests.clear()
                    reply, [seen] = (await way(model, prepared)).reply, provider.requests
                    headers = [seen.headers.get(header) for header in HEADERS]
                    sides.append((seen.body, headers, reply.choices, reply.usage.output_tokens))
                compared.append(sides)
        await close()

    with Provider(Say("<think>So.</think>Yes", [("f", {"a": "b"})])) as provider:
        asyncio.run(both_ways(provider))
    assert compared
    for direct, through_litellm in compared:
        assert direct == through_litellm


@pytest.mark.parametrize("wire", ["openai", "anthropic"])
def test_a_whole_run_never_imports_litellm(wire, tmp_path):
    program = "import specdsl, sys; specdsl.execute(sys.argv[1]); assert 'litellm' not in sys.modules"
    with Provider() as provider:
        spec = two_arms(tmp_path, f"{provider.settings(wire)} temperature = 0", tasks=1, turns=2)
        subprocess.run([sys.executable, "-c", program, spec], check=True)
    assert len(provider.requests) == 4
