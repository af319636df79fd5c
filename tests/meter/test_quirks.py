"""Servers that leave out a finish reason, refuse an option, or answer with a proxy's error page."""

import asyncio

import pytest

from specdsl.plan.setup import ModelSetup
from specdsl_environments.episode import EpisodeOver, ProviderRefused
from specdsl_runtime.formats import FORMAT
from specdsl_runtime.meter.prepare import prepare
from specdsl_runtime.meter.providers.outcomes import NO_OUTPUT, NO_STATED_ENDING, refusal
from specdsl_runtime.meter.providers.transport import Received
from tests.endpoint.test_forwarding import HELLO, exchange, harness
from tests.support.provider import Provider, Say, Tokens
from tests.support.study import counts, two_arms, verdict_text

MESSAGE = {"role": "assistant", "content": "ok"}
NO_REASON = {
    "chat/completions": {"choices": [{"index": 0, "message": MESSAGE, "finish_reason": None}]},
    "messages": {"stop_reason": None},
    "responses": {"status": None},
}
UNEXPLAINED = Say("ok", extra={"choices": [{"index": 0, "message": MESSAGE}]})


@pytest.mark.parametrize("route", NO_REASON)
@pytest.mark.parametrize(("used", "finish"), [(5, None), (50, "length")])
def test_a_reply_with_no_finish_reason_is_never_a_stop(route, used, finish):
    with Provider(Say("ok", tokens=Tokens(9, used), extra=NO_REASON[route])) as provider:
        _, sent = exchange(provider, route, max_tokens=50)
    assert (sent.reply.choices[0]["finish_reason"], sent.altered) == (finish, (NO_STATED_ENDING,))


def test_a_translated_reply_with_no_finish_reason_is_no_stop_either():
    with Provider(Say("ok", extra=NO_REASON["messages"])) as provider:
        base = provider.api_base("anthropic")
        _, sent = exchange(provider, "chat/completions", name="anthropic/m", api_base=base)
    assert (sent.reply.choices[0]["finish_reason"], sent.altered) == (None, (NO_STATED_ENDING,))


def test_a_server_that_never_gives_a_reason_is_asked_once_and_named_in_the_verdict(cli, tmp_path):
    with Provider(UNEXPLAINED) as provider:
        spec = two_arms(tmp_path, provider.settings(), tasks=1)
        spec.write_text(spec.read_text() + "\nclaim same { require close = gain.value > -20pp }\n")
        assert counts(cli.ok("execute", spec, "--json")) == {"finished": 2}
    assert len(provider.requests) == 2
    assert NO_STATED_ENDING in " ".join(verdict_text(spec).split())


@pytest.mark.parametrize("route", NO_REASON)
@pytest.mark.parametrize(("used", "noted"), [(0, (NO_OUTPUT,)), (2, ())])
def test_an_empty_reply_is_noted_if_the_model_wrote_no_token(route, used, noted):
    with Provider(Say("", tokens=Tokens(9, used))) as provider:
        assert exchange(provider, route)[1].altered == noted


def test_a_claim_that_rests_on_one_arms_empty_replies_says_so(cli, tmp_path):
    empty = Say("", tokens=Tokens(9, 0))
    with Provider(lambda request: empty if request.body["model"] == "mute" else "ok") as provider:
        spec = two_arms(tmp_path, provider.settings(), tasks=2)
        text = spec.read_text().replace("arm b {}", 'arm b { agent.name = "openai/mute" }')
        spec.write_text(text + "\nclaim worse { require down = gain.value < 0pp }\n")
        [caveat] = [
            caveat
            for caveat in cli.ok("execute", spec, "--json").json["claims"]["worse"]["caveats"]
            if caveat["code"] == "request-altered"
        ]
    assert NO_OUTPUT in caveat["text"]


def test_one_arms_model_is_not_held_to_the_reasons_that_anothers_gives(cli, tmp_path):
    with Provider(lambda request: UNEXPLAINED if request.body["model"] == "mute" else "ok") as provider:
        spec = two_arms(tmp_path, provider.settings(), tasks=2)
        spec.write_text(spec.read_text().replace("arm b {}", 'arm b { agent.name = "openai/mute" }'))
        assert counts(cli.ok("execute", spec, "--json")) == {"finished": 4}
    assert len(provider.requests) == 4


def test_a_missing_reason_is_a_fault_once_the_model_has_given_one(cli, tmp_path):
    with Provider(UNEXPLAINED, faults=[Say("ok")]) as provider:
        spec = two_arms(tmp_path, provider.settings(), tasks=1, schedule="retries = 1")
        result = cli.ok("execute", spec, "--json")
    assert counts(result) == {"finished": 1, "error": 1}
    assert result.json["spend"]["cost"] == pytest.approx(float(provider.bill))


@pytest.mark.parametrize(
    ("name", "address", "limits"),
    [
        ("openai/gpt-4.1", "http://127.0.0.1:1", {"max_tokens": 50, "max_completion_tokens": 100}),
        ("openai/gpt-4.1", "https://api.openai.com/v1", {"max_completion_tokens": 50}),
        ("openai/gpt-5.4", "http://127.0.0.1:1", {"max_completion_tokens": 50}),
        ("deepseek/deepseek-chat", "http://127.0.0.1:1", {"max_tokens": 50}),
    ],
)
def test_both_limits_are_clamped_and_kept_where_the_provider_takes_both(name, address, limits):
    model = ModelSetup("agent", name, 100, None, parameters={"api_base": address})
    asked = {FORMAT: "chat", "messages": HELLO}
    assert prepare(model, asked | {"max_tokens": 50, "max_completion_tokens": 999}) == asked | limits


@pytest.mark.parametrize(("name", "kept"), [("openai/gpt-4.1", False), ("openai/local", True)])
def test_translation_drops_top_k_for_a_model_that_refuses_it(name, kept):
    with Provider() as provider:
        _, sent = exchange(provider, "messages", {"top_k": 5}, name=name, api_base=provider.api_base())
    assert ("top_k" in provider.requests[0].body) == kept
    assert sent.altered == (() if kept else ("dropped `top_k`",))


@pytest.mark.parametrize(
    ("route", "kind"), [("messages", "request_too_large"), ("chat/completions", "invalid_request_error")]
)
def test_an_error_page_reaches_the_harness_in_its_own_format(route, kind):
    fault, answers = refusal(Received(413, {}, "<h1>Too Large</h1>")), []

    async def refuse(role, request):
        raise ProviderRefused(fault.message, fault.cause, fault.status, fault.body)

    async def ask():
        async with harness(refuse) as post:
            answers.append(await post(route, {"messages": HELLO}))
            raise EpisodeOver

    with pytest.raises(EpisodeOver):
        asyncio.run(ask())
    [(status, body)] = answers
    assert (status, body["error"]["type"]) == (413, kind) and "Too Large" in body["error"]["message"]
