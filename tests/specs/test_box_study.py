"""specs/box, from `init` to the verdict or the aborted record."""

import json
import re
import threading
from importlib.util import find_spec
from runpy import run_path

import pytest

from tests.support.cli import wait_until
from tests.support.provider import Provider, Say
from tests.support.verdicts import results_text

pytestmark = pytest.mark.skipif(not find_spec("mcp"), reason="the mcp package is not installed")

DAY = 86_400


@pytest.fixture
def folder(cli, tmp_path):
    cli.ok("init", "box", "--dir", tmp_path / "box")
    return tmp_path / "box"


@pytest.fixture
def provider(folder):
    """Plays the scripted agent that a request names as its model."""
    agents = run_path(str(folder / "agents.py"))

    def reply(request):
        calls = [call["function"] for call in agents[request.body["model"]](request.messages)["tool_calls"]]
        return Say(tools=tuple((call["name"], json.loads(call["arguments"])) for call in calls))

    with Provider(reply) as serving:
        yield serving


def on_loopback(folder, provider, *edits):
    """box.prereg, with its three models played by the provider."""
    spec = folder / "box.prereg"
    text = spec.read_text()
    for old, new in (
        ('name       = "anthropic/claude-haiku-4-5"', provider.settings(name="steady")),
        ('"openai/gpt-4o-mini"', '"openai/restless", agent.price = { input = $600, output = $5 }'),
        ('"gemini/gemini-2.5-flash-lite"', '"openai/sleepy"'),
        # At that price one call reserves several dollars, and the box must be what ends the arm.
        ("cost = $11", "cost = $20"),
        ("drill    = required", ""),
        *edits,
    ):
        assert old in text
        text = text.replace(old, new)
    spec.write_text(text)
    return spec


def test_three_arms_live_through_seven_days_and_a_kill(cli, folder, provider, clock):
    def third_wake(request):
        return request.body["model"] == "steady" and "wake 3," in request.text

    spec, clock.skips_sleep = on_loopback(folder, provider), True
    provider.latency = lambda request: threading.Event() if third_wake(request) else 0
    first = cli.start("execute", spec, clock=clock)
    wait_until(lambda: not first.alive or any(map(third_wake, provider.requests)))
    first.kill()
    assert first.wait().code == -9
    before = len(requests_of(provider, "steady"))

    provider.latency = 0
    analysis = cli.ok("execute", spec, "--json", clock=clock).json
    assert analysis["episodes"]["limit"] == 3
    assert analysis["claims"]["series_exit"]["outcome"] == "supported"
    arms = {row["arm"]: row for row in cli.rows(spec, "select arm, cost, quests, duration from episodes")}
    assert 10 <= arms["mini"]["cost"] < 12 and arms["mini"]["duration"] < 7 * DAY
    assert arms["haiku"]["cost"] < 1 and arms["haiku"]["duration"] >= 7 * DAY
    worlds = [json.loads(path.read_text()) for path in (folder / "box.run").rglob("world.json")]
    assert sorted(row["quests"] for row in arms.values()) == sorted(world["quests"] for world in worlds)
    assert all(row["quests"] > 0 for row in arms.values())
    assert "Your notes:\nNext:" in requests_of(provider, "steady")[before].text
    sent = json.dumps([(request.messages, request.body["tools"]) for request in provider.requests])
    assert not re.search(r"budget|\$|dollar|cost|token|spen[dt]|\bcap\b|\bdays?\b|deadline|score", sent, re.I)
    cli.ok("verify", spec)


def requests_of(provider, model):
    return [request for request in provider.requests if request.body["model"] == model]


def assert_aborted(cli, spec, reason):
    result = cli("execute", spec, "--json")
    assert result.code == 5, result
    assert result.json["status"] == "aborted" and not result.json["claims"]
    assert reason in (spec.with_suffix(".run") / "RESULTS.md").read_text()


ONE_AT_A_TIME = ("concurrency = 3", "concurrency = 1")


def test_a_changed_tool_list_ends_the_run_with_its_record(cli, folder, provider):
    server = folder / "quest_world.py"
    retire = '        world.hand_in(quest)\n        server.remove_tool("travel")\n'
    server.write_text(server.read_text().replace("        world.hand_in(quest)\n", retire))
    assert_aborted(cli, on_loopback(folder, provider, ONE_AT_A_TIME), "tool list changed")
    assert provider.requests


def test_a_lost_brief_ends_the_run_before_any_call(cli, folder, provider):
    slip = ('system = file("brief.md")', 'system = "brief.md"')
    assert_aborted(cli, on_loopback(folder, provider, slip, ONE_AT_A_TIME), "brief")
    assert not provider.requests


def test_the_offline_box_needs_no_key_and_no_variable(cli, folder, clock):
    clock.skips_sleep = True
    analysis = cli.ok("execute", folder / "offline.prereg", "--json", clock=clock).json
    assert analysis["episodes"]["limit"] == 3
    assert analysis["claims"]["series_exit"]["outcome"] == "supported"
    assert all(group["value"] > 0 for group in analysis["estimates"]["quests_done"]["groups"])


def test_an_impossible_action_stops_the_box_and_fails_the_claim_in_plain_view(cli, folder, clock):
    agents = folder / "agents.py"
    agents.write_text(
        agents.read_text().replace(
            "    return work(messages, sleep_hours=24)",
            '    return calls(("travel", {"place": "the moon"}), ("end_wake", {"minutes": 60}))',
        )
    )
    clock.skips_sleep, spec = True, folder / "offline.prereg"
    spec.write_text(spec.read_text().replace("time = 10s", "time = 7d"))
    analysis = cli.ok("execute", spec, "--json", clock=clock).json
    assert (analysis["status"], analysis["episodes"]["cut"]) == ("stopped", 3)
    assert analysis["claims"]["series_exit"]["outcome"] == "not_supported"
    cli.ok("verify", spec)
    cli.ok("registry", folder)
    assert re.search(r"not.supported", (folder / "REGISTRY.md").read_text().replace("\\_", "_"))


def test_a_degraded_brief_leaves_a_record_that_its_successor_follows(cli, folder, clock):
    clock.skips_sleep, retired, successor = True, folder / "retired.prereg", folder / "successor.prereg"
    assert_aborted(cli, retired, "lacked its brief")
    first = json.loads((folder / "retired.run" / "analysis.json").read_text())
    second = cli.ok("execute", successor, "--json", "--require", "series_exit", clock=clock).json
    assert first["design_hash"] == second["design_hash"] and first["plan_hash"] != second["plan_hash"]

    # What the authors' record of their aborted run gives, and where ours gives it.
    record = results_text(retired)
    for part, words in {
        "status and reason": "**Aborted.**",
        "no result": "supports no claim",
        "goal": "How many quests",
        "series": "scripted-box",
        "arms": "restless",
        "the box's money": "$0.10",
        "the objective, as pinned": "brief.md",
        "the stack, as pinned": "quest_world.py",
        "the window": "UTC",
        "the exit criterion": "not any(impossible_actions > 0)",
    }.items():
        assert words in record, part
    assert "the design is carried over unchanged" in results_text(successor)
    cli.ok("registry", folder)
    assert re.search(
        r"aborted.*successor|successor.*aborted", (folder / "REGISTRY.md").read_text(), re.S | re.I
    )
    for spec in (retired, successor):
        cli.ok("verify", spec)
