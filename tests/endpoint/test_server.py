"""The endpoint, driven by the official SDKs, with `send` and a loopback provider behind it."""

import asyncio
import json
from contextlib import asynccontextmanager
from importlib import import_module

import aiohttp
import pytest

from specdsl.limits import REQUEST_BYTES
from specdsl.plan.setup import ModelSetup
from specdsl_environments.episode import EpisodeFailed, EpisodeOver, Reply, Usage
from specdsl_runtime.endpoint import access, handler
from specdsl_runtime.endpoint.server import Endpoint
from specdsl_runtime.meter.prepare import prepare
from specdsl_runtime.meter.providers.routing import close, sender
from tests.support.provider import WIRES, Provider, Say, Tokens

HELLO = [{"role": "user", "content": "Hello"}]
OK = Reply([{"message": {"role": "assistant", "content": "ok"}, "finish_reason": "stop"}], "m", Usage(3, 1))
CACHED = {"cache_control": {"type": "ephemeral"}}
SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}}


class Meter:
    def __init__(self, seconds=0.0, raises=None):
        self.seconds, self.raises, self.calls = seconds, raises, []

    async def __call__(self, role, request):
        self.calls.append((role, request))
        await asyncio.sleep(self.seconds)
        if self.raises:
            raise self.raises
        return OK


@asynccontextmanager
async def serving(call, roles=("agent",)):
    endpoint = Endpoint()
    try:
        async with endpoint.admit(
            {role: ModelSetup(role, "m", 2000, None) for role in roles}, call
        ) as variables:
            yield variables
    finally:
        await endpoint.close()
        await close()


def client(sdk, variables, **options):
    # The SDKs take seconds to import, which every parallel worker would pay for at the top of a file.
    kind = getattr(import_module(sdk), "AsyncOpenAI" if sdk == "openai" else "AsyncAnthropic")
    return kind(base_url=variables[f"{sdk.upper()}_BASE_URL"], api_key=variables["OPENAI_API_KEY"], **options)


async def ask(sdk, variables, streamed, request=None, **options):
    request = {"model": "agent", "max_tokens": 2000, "messages": HELLO, **(request or {})}
    async with client(sdk, variables, **options) as opened:
        resource = opened.chat.completions if sdk == "openai" else opened.messages
        if not streamed:
            return await resource.create(**request)
        usage = {"stream_options": {"include_usage": True}} if sdk == "openai" else {}
        async with resource.stream(**request, **usage) as stream:
            return await (stream.get_final_completion() if sdk == "openai" else stream.get_final_message())


async def post(variables, data, path="/chat/completions", token=None):
    headers = {"Authorization": f"Bearer {token or variables['OPENAI_API_KEY']}"}
    url = variables["OPENAI_BASE_URL"] + path
    async with aiohttp.ClientSession() as session, session.post(url, data=data, headers=headers) as reply:
        return reply.status, await reply.json()


def through(provider, wire):
    model = ModelSetup("agent", f"{wire}/m", 2000, None, parameters={"api_base": provider.api_base(wire)})

    send = sender(None)

    async def call(role, request):
        return (await send(model, prepare(model, request))).reply

    return call


each_sdk = pytest.mark.parametrize("sdk", WIRES)
streamed_or_not = pytest.mark.parametrize("streamed", [False, True])


@streamed_or_not
@pytest.mark.parametrize("wire", WIRES)
def test_anthropics_sdk_holds_a_tool_conversation_with_either_provider(wire, streamed):
    options = {
        "system": [{"type": "text", "text": "Be brief.", **CACHED}],
        "tools": [{"name": "add", "description": "Adds.", "input_schema": SCHEMA, **CACHED}],
        "tool_choice": {"type": "any"},
        "stop_sequences": ["END"],
    }

    async def converse(provider):
        async with serving(through(provider, wire)) as variables:
            first = await ask("anthropic", variables, streamed, options)
            result = {"type": "tool_result", "tool_use_id": first.content[-1].id, "content": "1", **CACHED}
            turns = [{"role": "assistant", "content": first.content}, {"role": "user", "content": [result]}]
            await ask("anthropic", variables, streamed, {**options, "messages": HELLO + turns})
            return first, result

    said = Say("Adding.", [("add", {"a": 1})], "Hmm.", Tokens(100, 9, cache_read=60))
    with Provider(said) as provider:
        first, result = asyncio.run(converse(provider))
    thought, text, use = first.content
    assert (thought.thinking, text.text, use.name, use.input) == ("Hmm.", "Adding.", "add", {"a": 1})
    assert (first.stop_reason, first.usage.input_tokens, first.usage.cache_read_input_tokens) == (
        "tool_use",
        40,
        60,
    )
    sent = provider.requests[1].body
    if wire == "anthropic":
        assert {name: sent[name] for name in options} == options
        assert sent["messages"][1]["content"][0] == {
            "type": "thinking",
            "thinking": "Hmm.",
            "signature": "signed",
        }
        assert sent["messages"][2]["content"] == [result]
    else:
        assert [message["role"] for message in sent["messages"]] == ["system", "user", "assistant", "tool"]
        assert sent["messages"][3]["tool_call_id"] == sent["messages"][2]["tool_calls"][0]["id"] == use.id
        assert (sent["tool_choice"], sent["tools"][0]["function"]["parameters"]) == ("required", SCHEMA)


@streamed_or_not
@pytest.mark.parametrize("wire", WIRES)
def test_openais_sdk_holds_a_tool_conversation_with_either_provider(wire, streamed):
    tools = {
        "tools": [{"type": "function", "function": {"name": "add", "parameters": SCHEMA, "strict": True}}]
    }

    async def converse(provider):
        async with serving(through(provider, wire)) as variables:
            first = await ask("openai", variables, streamed, tools)
            turn = first.choices[0].message
            results = [{"role": "tool", "tool_call_id": call.id, "content": "1"} for call in turn.tool_calls]
            await ask("openai", variables, streamed, {**tools, "messages": [*HELLO, turn, *results]})
            return first

    with Provider(Say(tools=[("add", {"a": 1}), ("add", {"a": 2})], tokens=Tokens(100, 9, 60))) as provider:
        first = asyncio.run(converse(provider))
    calls = first.choices[0].message.tool_calls
    assert [json.loads(call.function.arguments) for call in calls] == [{"a": 1}, {"a": 2}]
    assert (first.usage.prompt_tokens, first.usage.prompt_tokens_details.cached_tokens) == (100, 60)
    assert json.dumps(provider.requests[1].messages).count(calls[1].id) == 2


@each_sdk
@streamed_or_not
def test_a_refusal_is_not_retried_says_nothing_of_caps_and_ends_the_episode(sdk, streamed):
    meter, errors = Meter(raises=EpisodeOver("the $16 cap")), []

    async def refused():
        async with serving(meter) as variables:
            try:
                await ask(sdk, variables, streamed)
            except import_module(sdk).BadRequestError as error:
                errors.append(error)

    with pytest.raises(EpisodeOver):
        asyncio.run(refused())
    [error] = errors
    assert error.response.request.headers["x-stainless-retry-count"] == "0"
    assert not any(word in str(error) for word in ("$", "cap", "budget", "cost"))


def test_a_harness_that_ignores_a_refusal_is_stopped(monkeypatch):
    monkeypatch.setattr(access, "GRACE_SECONDS", 0.1)
    meter = Meter(raises=EpisodeOver())

    async def stubborn():
        async with serving(meter) as variables:
            while True:
                await post(variables, json.dumps({"messages": HELLO}))

    with pytest.raises(EpisodeOver):
        asyncio.run(stubborn())
    assert len(meter.calls) == 1


@each_sdk
@streamed_or_not
def test_a_slow_reply_outlasts_the_clients_read_timeout(sdk, streamed, monkeypatch, clock):
    clock.install(monkeypatch.setattr)
    monkeypatch.setattr(handler, "HEARTBEAT_SECONDS", 2)

    async def slow(role, request):
        for _ in range(90):
            clock.advance(1)
            await asyncio.sleep(0.001)
        return OK

    async def patient():
        async with serving(slow) as variables:
            return await ask(sdk, variables, streamed, timeout=60, max_retries=0)

    assert asyncio.run(patient()).model == "m"


def test_a_client_that_hangs_up_and_asks_again_gets_its_first_call():
    calls, arrived, release = [], asyncio.Event(), asyncio.Event()

    async def held(role, request):
        calls.append(request)
        arrived.set()
        await release.wait()
        return OK

    async def impatient():
        async with serving(held) as variables:
            first = asyncio.create_task(post(variables, json.dumps({"messages": HELLO})))
            await arrived.wait()
            first.cancel()
            await asyncio.sleep(0.1)
            release.set()
            return [await post(variables, json.dumps({"messages": HELLO})) for _ in range(2)]

    assert [status for status, _ in asyncio.run(impatient())] == [200, 200]
    assert len(calls) == 2  # the retry joined the first; asking once more is a new call


def test_only_a_live_attempts_token_is_accepted():
    async def attempts():
        endpoint, body = Endpoint(), json.dumps({"messages": HELLO})
        async with endpoint.admit({"agent": ModelSetup("agent", "m", 2000, None)}, Meter()) as variables:
            statuses = [await post(variables, body), await post(variables, body, token="sk-other")]
        statuses.append(await post(variables, body))
        await endpoint.close()
        return [status for status, _ in statuses]

    assert asyncio.run(attempts()) == [200, 401, 401]


def test_the_model_names_the_role_and_an_unknown_one_reaches_the_episodes_error():
    meter = Meter()

    async def naming():
        async with serving(meter, ("agent", "user")) as variables:
            for model in ("user", "openai/agent", "gpt-4.1"):
                await post(variables, json.dumps({"model": model, "messages": HELLO}))
            raise EpisodeFailed("the command exited with code 1")

    with pytest.raises(
        EpisodeFailed, match=r"a role \(agent, user\), and 'gpt-4.1' does not. Then the command"
    ):
        asyncio.run(naming())
    assert [role for role, _ in meter.calls] == ["user", "agent"]


BAD_REQUESTS = [
    ("/chat/completions", "{", 400),
    ("/chat/completions", b"\xff\xfe\xfd", 400),
    ("/chat/completions", "[]", 400),
    ("/chat/completions", '{"messages": []}', 400),
    ("/chat/completions", '{"messages": ["hi"]}', 400),
    ("/chat/completions", '{"messages": [{"role": "user"}], "top_p": 1e999}', 400),
    ("/chat/completions", '{"messages": [{"role": "user"}], "stop": ' + "[" * 200 + "]" * 200 + "}", 400),
    ("/chat/completions", "[" * 100_000, 400),
    ("/messages", '{"messages": [{"role": "user", "content": ["hi"]}]}', 400),
    ("/messages", '{"messages": [{"role": "user", "content": "hi"}], "tools": 3}', 400),
    ("/responses", "{}", 400),
    ("/responses", '{"input": "hi", "previous_response_id": "resp_specdsl0"}', 400),
    ("/embeddings", "{}", 400),
    ("/embeddings", '{"input": [{}]}', 400),
    ("/completions", "{}", 404),
]


def test_bad_requests_never_reach_the_meter(capfd):
    meter = Meter()

    async def oversized():
        yield b" " * REQUEST_BYTES
        yield b"{}"

    async def all_of_them():
        async with serving(meter) as variables:
            answers = [await post(variables, data, path) for path, data, _ in BAD_REQUESTS]
            return [*answers, await post(variables, oversized())]

    answers = asyncio.run(all_of_them())
    assert [status for status, _ in answers] == [*(status for *_, status in BAD_REQUESTS), 413]
    assert all(body["error"]["message"] for _, body in answers)
    assert (meter.calls, capfd.readouterr().err) == ([], "")
