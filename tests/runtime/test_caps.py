import threading
from collections import Counter
from decimal import Decimal

import pytest

from tests.support.cli import wait_until
from tests.support.provider import Provider, Say, Tokens
from tests.support.study import ANALYSIS, counts, journal, two_arms

A_CENT = Tokens(input=10, output=1998)


@pytest.mark.parametrize("concurrency", [1, 16, 64])
def test_the_providers_bill_never_passes_the_cap_and_lies_in_whole_pairs(cli, tmp_path, concurrency):
    with Provider(tokens=A_CENT, latency=0.002) as provider:
        offer = {"tasks": 48, "turns": 5, "max_tokens": 2000}  # 96 episodes of five cents
        spec = two_arms(
            tmp_path,
            provider.settings(),
            **offer,
            budget="budget { cost = $1 }",
            schedule=f"concurrency = {concurrency}",
        )
        result = cli.ok("execute", spec, "--json").json
    assert Decimal("0.95") < provider.bill <= 1
    assert result["spend"]["cost"] == pytest.approx(float(provider.bill), abs=1e-9)
    assert (result["status"], result["spend"]["unsettled"]) == ("stopped", 0)
    assert result["estimates"]["gain"]["n"] * Decimal("0.10") >= Decimal("0.9") * provider.bill
    assert result["estimates"]["rate"]["value"] == 1
    assert result["episodes"]["error"] == 0
    assert result["episodes"]["not_run"] > 70
    cli.ok("verify", spec)


def test_a_roomy_cap_runs_at_full_concurrency(cli, tmp_path):
    full = threading.Event()
    with Provider(latency=lambda _: full if len(provider.requests) > 1 else 0) as provider:
        spec = two_arms(tmp_path, provider.settings(), tasks=6, schedule="concurrency = 6")
        process = cli.start("execute", spec)
        wait_until(lambda: provider.in_flight >= 6)
        full.set()
        assert process.wait().code == 0
    assert provider.most_in_flight == 6


def test_cache_reads_writes_and_tiers_are_priced_as_the_provider_bills_them(cli, tmp_path):
    with Provider(tokens=Tokens(200, 10, cache_read=120, cache_write=50)) as provider:
        spec = two_arms(tmp_path, provider.settings("anthropic"), turns=1)
        result = cli.ok("execute", spec, "--json").json
    assert result["spend"]["cost"] == pytest.approx(float(provider.bill), abs=6e-9)
    assert cli.rows(spec, "SELECT DISTINCT cached_tokens, agent_input_tokens FROM episodes") == [
        {"cached_tokens": 120, "agent_input_tokens": 200}
    ]


def test_a_cap_below_one_call_sends_nothing_pauses_once_and_then_closes(cli, tmp_path):
    with Provider() as provider:
        spec = two_arms(tmp_path, provider.settings(), budget="budget { cost = $0.0001 }")
        paused = cli("execute", spec, "--json")
        result = cli.ok("execute", spec, "--json")
    assert paused.code == 4 and "does not fit" in paused.json["reason"] and "amend" in paused.err
    assert provider.requests == []
    assert result.json["status"] == "stopped"
    assert result.json["estimates"]["rate"]["value"] is None


@pytest.mark.parametrize(
    ("budget", "finished"),
    [
        ("budget { calls = 7 }", {"a", "b"}),
        ("budget { tokens = 230 }", {"a", "b"}),
        ("budget per_arm { calls = 4 }", {"a": 2, "b": 2}),
        ("budget { cost = $1 }  budget only_b { where = arm == b, calls = 2 }", {"a": 10, "b": 1}),
        ("budget { cost = $1 }  stage one { budget { calls = 4 } }", {"a": 1, "b": 1}),
    ],
)
def test_each_kind_of_cap_stops_its_own_scope(cli, tmp_path, budget, finished):
    spec = two_arms(tmp_path, tasks=10, turns=2, budget=budget, schedule="concurrency = 4")
    assert cli.ok("execute", spec, "--json").json["status"] == "stopped"
    found = Counter(
        row["arm"] for row in cli.rows(spec, "SELECT arm FROM episodes WHERE status = 'finished'")
    )
    assert found == finished if isinstance(finished, dict) else set(found) == finished
    caps = cli.ok("status", spec, "--json").json["caps"]
    assert all(cap["used"] <= cap["cap"] for cap in caps)
    assert any(cap["reached"] for cap in caps)


def test_a_time_cap_cuts_what_is_running(cli, tmp_path, clock):
    hang = "import asyncio\nasync def run(episode):\n    await asyncio.sleep(600)"
    spec = two_arms(tmp_path, budget="budget { time = 0.3s }", env=hang)
    process = cli.start("execute", spec, "--json", clock=clock)
    wait_until(lambda: journal(spec, "attempt"))
    clock.advance(0.4)
    assert process.wait().code == 4  # since nothing has finished
    result = cli.ok("execute", spec, "--json", clock=clock)
    assert (result.json["status"], counts(result)) == ("stopped", {"cut": 1, "not_run": 5})


@pytest.mark.parametrize(
    ("treatment", "rate"), [("exclude", None), ("score(passed = false)", 0), ("keep", 1)]
)
def test_an_episodes_own_budget_is_a_limit_that_missing_gives_a_meaning(cli, tmp_path, treatment, rate):
    env = """
    async def run(episode):
        episode.report(passed=True)
        for turn in range(9):
            try:
                await episode.call("agent", [{"role": "user", "content": str(turn)}])
            except Exception:
                pass
        return {"passed": False}
    """
    budget = f"budget {{ calls = 18 }}  budget per_episode {{ calls = 3 }}  missing {{ limit = {treatment} }}"
    result = cli.ok("execute", two_arms(tmp_path, budget=budget, env=env), "--json")
    assert (result.json["status"], counts(result)) == ("complete", {"limit": 6})
    assert result.json["estimates"]["rate"]["value"] == rate


def test_an_episodes_own_time_is_a_limit(cli, tmp_path, clock):
    slow = "import time\ndef run(e):\n    time.sleep(600 * (e.arm == 'b'))\n    return {'passed': True}"
    budget = "budget per_episode { time = 0.5s }  budget { cost = $1 }  missing { limit = exclude }"
    spec = two_arms(tmp_path, budget=budget, env=slow, schedule="concurrency = 6")
    process = cli.start("execute", spec, "--json", clock=clock)
    wait_until(lambda: (len(journal(spec, "attempt")), len(journal(spec, "end"))) == (6, 3))
    clock.advance(0.6)
    result = process.wait()
    assert (result.code, counts(result)) == (0, {"finished": 3, "limit": 3})


def test_an_environment_that_swallows_a_refusal_is_still_cut(cli, tmp_path):
    env = """
    async def run(episode):
        try:
            await episode.call("agent", [{"role": "user", "content": "hi"}])
        except BaseException:
            return {"passed": False}
        return {"passed": True}
    """
    result = cli.ok("execute", two_arms(tmp_path, budget="budget { calls = 2 }", env=env), "--json")
    assert counts(result) == {"finished": 2, "cut": 1, "not_run": 3}
    assert result.json["estimates"]["rate"]["value"] == 1


def test_usage_above_the_reservation_is_charged_in_full_and_pauses(cli, tmp_path):
    with Provider(Say("ok", tokens=Tokens(50_000, 5))) as provider:
        result = cli("execute", two_arms(tmp_path, provider.settings()), "--json")
    assert (result.code, len(provider.requests)) == (4, 1)
    assert result.json["spend"]["cost"] == pytest.approx(float(provider.bill))
    assert "above its reservation" in result.err


def test_a_free_model_that_states_a_cost_pauses_and_asks_for_its_price(cli, tmp_path):
    with Provider(Say("ok", extra={"cost": 0.003})) as provider:
        settings = f'name = "openai/local", api_base = "{provider.api_base()}", price = free'
        result = cli("execute", two_arms(tmp_path, settings), "--json")
    assert (result.code, result.json["spend"]["cost"]) == (4, 0.003)
    assert "real price" in " ".join(result.err.split())


def test_media_by_url_is_refused_unless_the_model_bounds_it(cli, tmp_path):
    env = """
    async def run(episode):
        part = {"type": "image_url", "image_url": {"url": "http://127.0.0.1:9/cat.png"}}
        await episode.call("agent", [{"role": "user", "content": [part]}])
    """
    spec = two_arms(tmp_path, tasks=1, env=env, rest=ANALYSIS)
    assert counts(cli.ok("execute", spec, "--json")) == {"error": 2}
    assert not journal(spec, "reserve")
    assert "max_input_tokens" in journal(spec, "end")[0]["error"]
