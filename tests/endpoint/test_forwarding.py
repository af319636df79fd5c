"""What a provider receives is what the harness sent, and the reverse, apart from the named changes."""

import asyncio
import json
from contextlib import asynccontextmanager

import aiohttp
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from specdsl.plan.setup import ModelSetup
from specdsl_environments.episode import EpisodeOver, ProviderRefused
from specdsl_runtime.endpoint import handler
from specdsl_runtime.endpoint.server import Endpoint
from specdsl_runtime.meter.faults import ProviderFault
from specdsl_runtime.meter.prepare import prepare
from specdsl_runtime.meter.providers import transport
from specdsl_runtime.meter.providers.routing import sender
from tests.support.provider import Fault, Provider, Say

KEY = "sk-test-0123456789abcdefghij"
HELLO = [{"role": "user", "content": "Hello"}]
# By route: the provider that speaks it, the smallest request, and the name of its output limit.
ROUTES = {
    "chat/completions": ("openai", {"messages": HELLO}, "max_tokens"),
    "responses": ("openai", {"input": HELLO}, "max_output_tokens"),
    "messages": ("anthropic", {"messages": HELLO}, "max_tokens"),
    "embeddings": ("openai", {"input": ["a", "b"]}, None),
}
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | st.floats(-9, 9) | st.text(max_size=9),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=6,
)
UNKNOWN = st.dictionaries(st.text("abc", min_size=1, max_size=4).map("x_{}".format), JSON, max_size=3)
streaming_routes = pytest.mark.parametrize("route", list(ROUTES)[:3])


@pytest.fixture(scope="module")
def shared_provider():
    with Provider() as running:
        yield running


@pytest.fixture
def provider():
    with Provider() as running:
        yield running


@asynccontextmanager
async def harness(call):
    endpoint = Endpoint()
    try:
        async with (
            aiohttp.ClientSession() as session,
            endpoint.admit({"agent": ModelSetup("agent", "m", 9, None)}, call) as variables,
        ):

            async def post(route, body, headers=()):
                headers = {"Authorization": f"Bearer {variables['OPENAI_API_KEY']}", **dict(headers)}
                url = f"{variables['OPENAI_BASE_URL']}/{route}"
                async with session.post(url, json={"model": "agent", **body}, headers=headers) as reply:
                    text = await reply.text()
                if reply.content_type == "application/json":
                    return reply.status, json.loads(text)
                data = [line[6:] for line in text.split("\n") if line.startswith("data: ")]
                return reply.status, [line if line == "[DONE]" else json.loads(line) for line in data]

            yield post
    finally:
        await endpoint.close()
        await transport.close()


def exchange(provider, route, *bodies, headers=(), name=None, max_tokens=2000, **parameters):
    """Posts each body, or what a function makes of the last answer. Gives the last answer and outcome."""
    service, smallest, _ = ROUTES[route]
    parameters = {"api_base": provider.api_base(service), "api_key": KEY, **parameters}
    model = ModelSetup("agent", name or f"{service}/m", max_tokens, None, parameters=parameters)
    send, outcomes = sender(None), []

    async def call(role, request):
        try:
            outcomes.append(await send(model, prepare(model, request)))
        except ProviderFault as fault:
            outcomes.append(fault)
            raise ProviderRefused("", "", 500, {}) from None
        return outcomes[-1].reply

    async def converse():
        answer = None
        async with harness(call) as post:
            for body in bodies or ({},):
                _, answer = await post(route, smallest | (body(answer) if callable(body) else body), headers)
        return answer

    return asyncio.run(converse()), outcomes[-1]


@pytest.mark.parametrize("route", ROUTES)
@settings(max_examples=20, deadline=None, derandomize=True)
@given(fields=UNKNOWN, in_turn=UNKNOWN, in_reply=UNKNOWN, text=st.text(min_size=1), streamed=st.booleans())
def test_both_sides_get_what_the_other_sent(
    shared_provider, route, fields, in_turn, in_reply, text, streamed
):
    _, smallest, limit = ROUTES[route]
    [name] = smallest
    body = {name: [HELLO[0] | in_turn] if limit else [text], **fields}
    if streamed and limit:
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    shared_provider.reply = Say(text, [("f", in_reply)], text, extra=in_reply)
    answer, sent = exchange(shared_provider, route, body)
    received = shared_provider.requests[-1]
    assert received.body == {"model": "m", **body, **({limit: 2000} if limit else {})}
    assert (answer, sent.altered) == (received.answer, ())
    if limit:
        assert (sent.reply.message["content"], sent.first_token is not None) == (text, streamed)
        assert json.loads(sent.reply.tool_calls[0]["function"]["arguments"]) == in_reply
        assert sent.reply.usage.output_tokens == received.tokens.output


@streaming_routes
def test_nothing_that_a_harness_sends_reopens_the_cap(provider, route):
    limit = ROUTES[route][2]
    escapes = {
        "models": ["dear"],
        "background": True,
        "service_tier": "priority",
        "speed": "fast",
        "best_of": 9,
    }
    limits = {limit: 10**6, "n_predict": -1, "max_new_tokens": 10**6, "options": {"num_predict": 0}}
    own = {"OpenAI-Organization": "org-mine", "OpenAI-Project": "mine", "x-api-key": "mine", "Cookie": "mine"}
    _, sent = exchange(provider, route, escapes | limits, headers=own)
    [received] = provider.requests
    clamped = dict.fromkeys(limits, 2000) | {"options": {"num_predict": 2000}}
    assert received.body == {"model": "m", **ROUTES[route][1], **clamped}
    assert received.key == KEY
    assert "mine" not in str(received.headers)
    assert sent.altered == tuple(f"dropped `{name}`" for name in escapes)


def test_feature_headers_and_the_plans_settings_reach_the_provider(provider):
    body = {"max_tokens": 32000, "temperature": 1, "thinking": {"type": "enabled", "budget_tokens": 31999}}
    plan = {"temperature": 0, "stop": "END", "extra_headers": {"Anthropic-Beta": "b"}}
    _, sent = exchange(provider, "messages", body, headers={"anthropic-beta": "a"}, **plan)
    [received] = provider.requests
    assert received.headers["anthropic-beta"] == "a,b"
    assert [received.body[name] for name in ("max_tokens", "temperature", "stop_sequences")] == [
        2000,
        0,
        ["END"],
    ]
    assert received.body["thinking"] == {"type": "enabled", "budget_tokens": 1999}
    assert sent.altered == ("lowered `thinking.budget_tokens` to fit under `max_tokens`",)


@streaming_routes
@pytest.mark.parametrize("streamed", [False, True])
def test_a_key_that_the_provider_repeats_never_reaches_the_harness(provider, route, streamed, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    provider.reply = f"Your key is {KEY}."
    answer, sent = exchange(provider, route, {"stream": streamed})
    assert "Your key is [" in json.dumps(answer)
    assert KEY[8:14] not in json.dumps([answer, sent.reply.choices])


@streaming_routes
@pytest.mark.parametrize(
    "said", [Say("half", ending="failed"), Say("half", ending="abort"), Fault("cut"), Fault("stream_error")]
)
def test_a_reply_that_does_not_end_well_is_a_fault(provider, route, said):
    provider.reply = said
    _, fault = exchange(provider, route, {"stream": isinstance(said, Fault)})
    assert (fault.kind, fault.stop_reason) == ("empty", getattr(said, "ending", "error"))
    assert (fault.usage is None) == isinstance(said, Fault)  # then it stays charged at its reservation


@streaming_routes
def test_a_large_limit_is_streamed_so_that_the_timeout_measures_silence(provider, route):
    provider.reply, provider.pause = "word " * 70, 0.03
    answer, sent = exchange(provider, route, max_tokens=30_000, timeout=1.2)
    assert provider.requests[0].body["stream"] is True
    assert sent.reply.message["content"] == provider.reply
    assert provider.reply in json.dumps(answer)


@pytest.mark.parametrize("name", ["hosted_vllm/m", "openai/m"])
def test_responses_work_on_a_server_that_has_only_chat(provider, name):
    provider.missing_routes = ("responses",)
    provider.reply = Say("Adding.")
    _, sent = exchange(
        provider,
        "responses",
        {"instructions": "Be brief.", "truncation": "auto"},
        lambda first: {"input": "More", "previous_response_id": first["id"], "truncation": "auto"},
        name=name,
    )
    assert [message["content"] for message in provider.requests[1].messages] == ["Hello", "Adding.", "More"]
    assert sent.altered == ("dropped `truncation`",)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("refusal", [EpisodeOver(), ProviderRefused("", "overflow", 413, {"error": "long"})])
def test_a_late_refusal_cuts_the_connection_and_the_retry_gets_its_status(refusal, streamed, monkeypatch):
    monkeypatch.setattr(handler, "HEARTBEAT_SECONDS", 0.01)
    monkeypatch.setattr("specdsl_runtime.endpoint.access.GRACE_SECONDS", 60)
    calls, statuses = [], []

    async def late(role, request):
        calls.append(request)
        await asyncio.sleep(0.2)
        raise refusal

    async def retrying():
        async with harness(late) as post:
            body = {"messages": HELLO, "stream": streamed}
            with pytest.raises(aiohttp.ClientPayloadError):
                await post("chat/completions", body)
            statuses.append((await post("chat/completions", body))[0])
            raise EpisodeOver

    with pytest.raises(EpisodeOver):
        asyncio.run(retrying())
    assert (statuses, len(calls)) == ([getattr(refusal, "status", 400)], 1)


def test_claudes_effort_becomes_another_providers(provider):
    body = {"output_config": {"effort": "high"}, "context_management": {"edits": []}}
    _, sent = exchange(provider, "messages", body, name="openai/gpt-5.4", api_base=provider.api_base())
    assert provider.requests[0].body["reasoning_effort"] == "high"
    assert sent.altered == ("dropped `context_management`",)


@pytest.mark.parametrize(
    ("effort", "limit", "thinking"),
    [
        ("high", 8000, {"type": "enabled", "budget_tokens": 4096}),
        ("high", 2000, {"type": "enabled", "budget_tokens": 1999}),
        ("low", 1000, {"type": "disabled"}),
    ],
)
def test_an_effort_becomes_a_budget_that_fits(provider, effort, limit, thinking):
    claude = {"name": "anthropic/claude-sonnet-4-5", "api_base": provider.api_base("anthropic")}
    _, sent = exchange(provider, "responses", {"reasoning": {"effort": effort}}, max_tokens=limit, **claude)
    assert (provider.requests[0].body["thinking"], provider.requests[0].max_tokens) == (thinking, limit)
    assert any("`max_tokens`" in change for change in sent.altered) == (limit < 8000)


@pytest.mark.parametrize("route", ["chat/completions", "messages"])  # forwarded, and through LiteLLM
@pytest.mark.parametrize(("header", "cost"), [("0.5", 500_000_000), ("1.5e-05", 15_000), ("None", None)])
def test_a_cost_in_a_gateways_header_is_read(provider, route, header, cost):
    provider.reply = Say("ok", headers={"X-LiteLLM-Response-Cost": header})
    _, sent = exchange(provider, route, name="openai/m", api_base=provider.api_base())
    assert getattr(sent.reply.usage, "cost", None) == cost


@pytest.mark.parametrize(("body", "header"), [(0.5, "0.25"), ({"usd": 0.25}, "0.5")])
def test_the_higher_of_a_bodys_cost_and_a_headers_is_read(provider, body, header):
    provider.reply = Say("ok", extra={"cost": body}, headers={"X-LiteLLM-Response-Cost": header})
    assert exchange(provider, "chat/completions")[1].reply.usage.cost == 500_000_000


@streaming_routes
@pytest.mark.parametrize(
    ("text", "cost", "partial"), [("A", {}, True), ("", {}, False), ("A", {"cost": 1}, True)]
)
def test_no_output_tokens_beside_a_text_is_no_count(provider, route, text, cost, partial):
    provider.reply = Say(
        text, extra={"usage": {"input_tokens": 9, "output_tokens": 0, **cost}}, truncated=True
    )
    assert getattr(exchange(provider, route)[1].reply.usage, "partial", False) == partial


def stopped(**more):
    return {"choices": [{"message": {"role": "assistant", "content": "A"}, "finish_reason": "stop", **more}]}


@pytest.mark.parametrize(
    ("extra", "fails"),
    [
        (stopped(native_finish_reason="MALFORMED_FUNCTION_CALL"), True),
        (stopped(provider_specific_fields={"native_finish_reason": "network_error"}), True),
        ({"base_resp": {"status_code": 1013, "status_msg": "internal error"}}, True),
        (stopped(message={"role": "assistant", "content": "", "error": {"message": "upstream"}}), True),
        (stopped(native_finish_reason="normal"), False),
        (stopped(native_finish_reason=None, provider_specific_fields=None), False),
        ({"base_resp": {"status_code": 0, "status_msg": ""}}, False),
    ],
)
def test_a_stop_does_not_hide_a_failure_that_is_named_beside_it(provider, extra, fails):
    provider.reply = Say("A", extra=extra)
    assert isinstance(exchange(provider, "chat/completions")[1], ProviderFault) == fails
