"""Stages, gates, probes, guards and aborts, through the command line."""

import json

import pytest

from tests.support.cli import wait_until
from tests.support.provider import Fault, Provider
from tests.support.study import ANALYSIS, SCRIPTED, counts, edit, journal, two_arms, verdict_text, write

SWEEP = f"""
model agent {{ {SCRIPTED}  max_tokens = 10 }}
environment python {{ entry = "env.py:run", wins = WINS }}
measure success = bool
seeds = 1..10
budget {{ cost = $25 }}
schedule {{ retries = 0, error_streak = 100 }}
stage sweep {{ factor dd = 1..6 }}
gate trigger {{
  from = sweep
  assume  whole    = count() == 60
  require monotone = max_rise(mean(success by dd)) <= 5pp
  require cliff    = max_drop(mean(success by dd)) >= 20pp
}}
stage grid {{ after = trigger, factor dd = [1, 2], budget {{ cost = $20 }} }}
"""
SWEEPER = """
async def run(episode):
    await episode.call("agent", [{"role": "user", "content": "go"}])
    return {"success": episode.seed <= episode.params["wins"][episode.params["dd"] - 1] + 0}
"""
MODEL = "def reply(messages): return 'ok'"


@pytest.mark.parametrize(
    ("wins", "outcome", "grid_calls"),
    [
        ("[10, 10, 1, 0, 0, 0]", "pass", 20),
        ("[10, 10, 10, 10, 10, 10]", "fail", 0),
        ("[0, 0, 10, 10, 0, 0]", "fail", 0),
        ('[10, 10, 1, 0, 0, "crash"]', "not_testable", 0),
    ],
)
def test_a_gate_decides_whether_the_grid_may_spend(cli, tmp_path, wins, outcome, grid_calls):
    spec = write(tmp_path, SWEEP.replace("WINS", wins), env=SWEEPER, model=MODEL)
    result = cli.ok("execute", spec, "--json").json
    assert (result["status"], result["gates"]["trigger"]["outcome"]) == ("complete", outcome)
    assert ("Stage grid never opened" in verdict_text(spec)) == (not grid_calls)
    assert cli.rows(spec, "SELECT count(*) AS n FROM calls WHERE stage = 'grid'") == [{"n": grid_calls}]


def test_a_pilot_sizes_the_main_run(cli, tmp_path):
    rest = """
    stage pilot { seeds = [0] }
    estimate needed { from = pilot, value = count(passed) / 2 }
    stage main { seeds = 1..10, omit = seed > needed.value }
    estimate rate { from = main, value = mean(passed) }
    claim good { require high = rate.value > 0.5 }
    """
    result = cli.ok("execute", two_arms(tmp_path, rest=rest), "--json")
    assert (result.json["episodes"]["planned"], counts(result)) == (24, {"finished": 24})
    assert result.json["claims"]["good"]["outcome"] == "supported"


QUOTA = """
import json, pathlib, sys
counter = pathlib.Path("counter.txt")
print(json.dumps({"paused": len(counter.read_text()) if counter.exists() else 0, "tenant": sys.argv[1]}))
"""
METERED = """
async def run(episode):
    if episode.params["tenant"] == "t2":
        with open(episode.folder / "counter.txt", "a") as counter:
            counter.write("x")
    await episode.call("agent", [{"role": "user", "content": "go"}])
    return {"passed": True}
"""


@pytest.mark.parametrize(
    ("budget", "expected"),
    [
        ("budget { calls = 99 }", {"finished": 9, "invalid": 3}),
        ("budget { calls = 4 }", {"finished": 3, "invalid": 2, "not_run": 7}),
    ],
)
def test_a_counter_that_grows_strikes_that_batch_alone(cli, tmp_path, budget, expected):
    batches = """concurrency = 1
      batch { arm = a, seed = 1, let tenant = "t1" }  batch { arm = b, seed = 1, let tenant = "t2" }
      batch { arm = b, seed = 2, let tenant = "t3" }  batch { arm = a, seed = 2, let tenant = "t4" }"""
    rest = """
    seeds = [1, 2]
    probe quota { argv = ["python", "quota.py", tenant], at = [before_batch, after_batch] }
    guard grew { at = after_batch, when = quota.after.paused > quota.before.paused, then = invalidate }
    """
    spec = two_arms(tmp_path, budget=budget, schedule=batches, rest=rest, env=METERED, quota=QUOTA)
    edit(spec, "turns = 1", "tenant = tenant")
    result = cli.ok("execute", spec, "--json")
    assert counts(result) == expected
    assert result.json["spend"]["calls"] == (12 if "not_run" not in expected else 4)
    assert cli.rows(spec, "SELECT DISTINCT arm, seed FROM episodes WHERE status = 'invalid'") == [
        {"arm": "b", "seed": 1}
    ]
    assert [record["episode"] for record in journal(spec, "attempt")[:3]] == [f"main/a/{n}/1" for n in "123"]
    assert [record["output"]["tenant"] for record in journal(spec, "probe")[:4]] == ["t1", "t1", "t2", "t2"]


@pytest.mark.parametrize("printed", ["not json", "{}", '{"ready": false}'])
def test_a_failing_probe_or_an_undefined_guard_pauses_and_runs_again_before_any_spend(cli, tmp_path, printed):
    rest = """
    probe world { argv = ["python", "world.py"], at = start }
    guard unready { at = start, when = not world.last.ready, then = pause }
    """
    spec = two_arms(tmp_path, rest=rest, world="import os\nprint(os.environ['WORLD'])")
    for _ in range(2):
        assert cli("execute", spec, env={"WORLD": printed}).code == 4
    assert (len(journal(spec, "probe")), journal(spec, "reserve")) == (2, [])
    assert counts(cli.ok("execute", spec, "--json", env={"WORLD": '{"ready": true}'})) == {"finished": 6}


@pytest.mark.parametrize(
    ("action", "code", "status", "expected"),
    [
        ("warn", 0, "complete", {"finished": 20}),
        ("pause", 4, "paused", {"finished": 8, "not_run": 12}),
        ("stop", 0, "stopped", {"finished": 8, "not_run": 12}),
        ("invalidate", 0, "complete", {"invalid": 20}),
        ("abort", 5, "aborted", {"finished": 8, "not_run": 12}),
    ],
)
def test_each_action_of_a_guard(cli, tmp_path, action, code, status, expected):
    spec = two_arms(
        tmp_path, tasks=10, rest=f"guard many {{ every = 4, when = sum(calls) > 5, then = {action} }}"
    )
    result = cli("execute", spec, "--json")
    assert (result.code, result.json["status"], counts(result)) == (code, status, expected)
    assert "many" in verdict_text(spec)
    cli.ok("verify", spec)


def test_a_timed_guard_sees_the_interim_measures_of_running_episodes(cli, tmp_path):
    env = "async def run(episode):\n    episode.report(passed=False)\n    await episode.sleep(86400)"
    rest = "guard lost { every = 1h, rows = live, when = any(not passed), then = abort }"
    result = cli(
        "execute", two_arms(tmp_path, env=env, rest=rest), "--json", env={"SPECDSL_CLOCK_SPEED": 3000}
    )
    assert (result.code, counts(result)) == (5, {"cut": 1, "not_run": 5})


def test_a_binding_rule_stops_the_stage_at_the_first_episode_that_loses_it(cli, tmp_path):
    rest = """
    estimate rate { value = mean(passed) }
    claim exit { binding = true, require few = count(not passed) <= 2 }
    claim other { min_counted = 1%, require any_rate = rate.value >= 0 }
    """
    spec = two_arms(tmp_path, tasks=10, rest=rest, model="def reply(messages): return 'no'")
    result = cli.ok("execute", spec, "--json")
    assert (result.json["status"], counts(result)) == ("stopped", {"finished": 3, "not_run": 17})
    outcomes = {name: claim["outcome"] for name, claim in result.json["claims"].items()}
    assert outcomes == {"exit": "not_supported", "other": "not_testable"}


def test_a_ping_goes_before_each_batch_and_a_failed_one_pauses(cli, tmp_path):
    with Provider(faults=[Fault("no_credit")]) as provider:
        batches = "batch { arm = a }  batch { arm = b }"
        spec = two_arms(tmp_path, f"{provider.settings()} ping = true", tasks=1, schedule=batches)
        assert cli("execute", spec).code == 4
        result = cli.ok("execute", spec, "--json").json
    assert [request.max_tokens for request in provider.requests] == [1, 1, 100, 1, 100]
    assert (
        result["estimates"]["spent"]["value"] < result["spend"]["cost"] == pytest.approx(float(provider.bill))
    )


def test_a_request_without_its_brief_aborts_unsent_and_a_successor_carries_the_design(cli, tmp_path):
    env = """
    import os
    async def run(episode):
        brief = "" if os.environ.get("SLIP") == episode.id else "Be kind."
        await episode.call("agent", [{"role": "system", "content": brief}, {"role": "user", "content": "hi"}])
        return {"passed": True}
    """
    with Provider() as provider:
        rest = ANALYSIS + "claim good { require high = rate.value > 0.5 }"
        spec = two_arms(tmp_path, f'{provider.settings()} brief = "Be kind."', env=env, rest=rest)
        aborted = cli("execute", spec, "--json", env={"SLIP": "main/b/2/0"})
        assert (aborted.code, aborted.json["claims"], cli("execute", spec).code) == (5, {}, 5)
        assert all("Be kind." in json.dumps(request.body) for request in provider.requests)
        assert "brief" in verdict_text(spec)
        successor = write(
            tmp_path, 'study two { follows = run("study.run") }' + spec.read_text(), "two.prereg"
        )
        carried = cli.ok("execute", successor, "--json").json
    assert carried["design_hash"] == aborted.json["design_hash"]
    assert carried["plan_hash"] != aborted.json["plan_hash"]
    assert "design hash is the same" in verdict_text(successor).lower()


@pytest.mark.parametrize("live", [True, False])
def test_abort_retires_a_run(cli, tmp_path, live):
    with Provider(latency=0.05) as provider:
        spec = two_arms(tmp_path, provider.settings(), tasks=500)
        process = cli.start("execute", spec)
        wait_until(lambda: len(provider.requests) > 2)
        if not live:
            process.kill()
            process.wait()
        record = cli.ok("abort", spec, "--reason", "The prompt is broken.", "--json").json
        assert process.wait().code == (5 if live else -9)
    assert (record["status"], record["claims"], record["estimates"]) == ("aborted", {}, {})
    assert record["spend"]["cost"] + record["spend"]["unsettled"] >= float(provider.bill) - 1e-9
    assert "The prompt is broken." in verdict_text(spec)
    assert [cli("execute", spec).code, cli("abort", spec, "--reason", "again").code] == [5, 3]
    cli.ok("verify", spec)


def test_a_probe_slower_than_its_period_does_not_starve_the_run(cli, tmp_path):
    env = "async def run(episode):\n    await episode.sleep(0.06)\n    return {'passed': True}"
    rest = 'probe slow { argv = ["sh", "-c", "sleep 0.1; echo {}"], every = 0.05s }'
    assert counts(cli.ok("execute", two_arms(tmp_path, env=env, rest=rest), "--json")) == {"finished": 6}


def test_resuming_takes_a_fresh_reading_of_a_start_probe(cli, tmp_path):
    rest = """probe world { argv = ["sh", "-c", "echo $WORLD"], at = start }
    guard unready { at = before_batch, when = world.last.n > 0, then = pause }"""
    spec = two_arms(tmp_path, rest=rest)
    readings = ['{"n": 1}', '{"n": 1%s}' % ("0" * 400), '{"n": 0}']
    assert [cli("execute", spec, env={"WORLD": reading}).code for reading in readings] == [4, 4, 0]


def test_a_pause_shows_no_outcome_without_a_look(cli, tmp_path):
    guards = """guard peek { every = 3, when = sum(passed) * 1234 > 0, then = pause }
    guard volume { every = 3, when = sum(calls) * 4321 > 0, then = pause }"""
    spec = two_arms(tmp_path, rest=ANALYSIS + guards)
    result = cli("execute", spec)
    shown = (result.out + verdict_text(spec) + cli.ok("status", spec).out).replace(",", "")
    assert (result.code, "3702" in shown, "12963" in shown) == (4, False, True)


def test_a_struck_batch_can_lose_a_binding_rule(cli, tmp_path):
    rest = """guard bad { at = after_batch, where = arm == a, when = true, then = invalidate }
    claim most { binding = true, require five = count(passed) >= 5 }"""
    spec = two_arms(tmp_path, schedule="batch { arm = a }  batch { arm = b }", rest=rest)
    assert cli.ok("execute", spec, "--json").json["spend"]["calls"] == 3


def test_abort_does_not_wait_for_a_slow_probe(cli, tmp_path):
    spec = two_arms(tmp_path, rest='probe slow { argv = ["sleep", "600"], at = start, timeout = 600s }')
    process = cli.start("execute", spec)
    wait_until(lambda: journal(spec, "checkpoint"))
    cli.ok("abort", spec, "--reason", "It hangs.")
    assert process.wait().code == 5


def test_status_and_the_verdict_count_invalid_episodes_alike(cli, tmp_path):
    spec = two_arms(tmp_path, rest='missing { valid = task != "1" }')
    assert counts(cli.ok("execute", spec, "--json")) == {"finished": 4, "invalid": 2}
    assert counts(cli.ok("status", spec, "--json")) == {"finished": 4, "invalid": 2}
