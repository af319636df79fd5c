"""The `command` environment end to end: real child processes, the endpoint and a loopback provider."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.cli import wait_until
from tests.support.processes import SPAWNER, alive, spawned
from tests.support.provider import Fault, Provider, Say, Tokens

KEY = "sk-real-0123456789abcdef"
PRELUDE = """
import json, os, sys, time
from http.client import HTTPConnection
episode = json.load(open(os.environ["SPECDSL_EPISODE"]))
def finish(**measures):
    with open(os.environ["SPECDSL_RESULT"], "w") as result:
        json.dump(measures, result)
def ask(text="Hello", **options):
    connection = HTTPConnection(os.environ["OPENAI_BASE_URL"].split("/")[2])
    body = json.dumps({"model": "agent", "messages": [{"role": "user", "content": text}], **options})
    connection.request("POST", "/v1/chat/completions", body, {"x-api-key": os.environ["ANTHROPIC_API_KEY"]})
    return json.load(connection.getresponse())
"""

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="daemons are found through /proc")


@pytest.fixture
def provider():
    with Provider() as running:
        yield running


@pytest.fixture
def study(tmp_path, provider):
    def write(harness, items="budget { cost = $1 }", *, settings="", model="", retries=0):
        (tmp_path / "harness.py").write_text(PRELUDE + harness)
        spec = tmp_path / "study.prereg"
        spec.write_text(f"""
            environment command {{ argv = [{json.dumps(sys.executable)}, "-S", "harness.py"]  {settings} }}
            measure passed = bool
            model agent {{ {provider.settings()}  max_tokens = 100  {model} }}
            schedule {{ retries = {retries}  retry_delay = 0.01s }}
            estimate n {{ value = count() }}
            {items}
        """)
        return spec

    return write


def test_three_sdks_unmodified_are_metered_by_role(cli, tmp_path):
    def reply(request):
        answered = request.messages[-1]["role"] == "tool" or "tool_result" in json.dumps(request.messages)
        return "It is 5." if answered else Say(tools=[("add", {"a": 2, "b": 3})])

    shutil.copy(Path(__file__).parent / "harnesses" / "sdks.py", tmp_path)
    spec = tmp_path / "sdks.prereg"
    with Provider(reply, tokens=Tokens(200, 20, cache_read=90, cache_write=60)) as provider:
        spec.write_text(f"""
            tasks = ["litellm", "openai", "anthropic"]
            environment command {{ argv = [{json.dumps(sys.executable)}, "sdks.py"] }}
            measure passed = bool
            model agent {{
              {provider.settings("anthropic", "claude-haiku-5-5")}  max_tokens = 100
              cache_control_injection_points = [
                {{ location = "message", role = "system" }}, {{ location = "message", index = -1 }}
              ]
            }}
            model user {{ {provider.settings("openai")}  max_tokens = 100 }}
            arm direct {{}}
            arm gateway {{ agent.extra_headers = {{ "x-key" = secret("GATEWAY_KEY") }} }}
            omit = arm == direct and task != "openai"
            budget {{ cost = $1 }}
            schedule {{ retries = 0 }}
            estimate rate {{ value = mean(passed) }}
        """)
        offline = {"LITELLM_OFFLINE_MODE": "true", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
        analysis = cli.ok("execute", spec, "--json", env={"GATEWAY_KEY": KEY, **offline}).json
    assert analysis["episodes"]["finished"] == 4, cli.rows(spec, "select error from attempts")
    assert analysis["estimates"]["rate"]["value"] == 1
    agent, user = ([r for r in provider.requests if r.wire == wire] for wire in ("anthropic", "openai"))
    [ours] = cli.rows(spec, "select sum(agent_cost) agent, sum(user_cost) simulator from episodes")
    billed = {"agent": float(sum(r.cost for r in agent)), "simulator": float(sum(r.cost for r in user))}
    assert ours == pytest.approx(billed, abs=1e-12)
    assert (analysis["spend"]["cost"], analysis["spend"]["calls"]) == (float(provider.bill), 32)
    assert all(json.dumps(request.body).count('"cache_control"') == 2 for request in agent)
    assert sorted(request.headers.get("x-key", "") for request in agent) == [""] * 4 + [KEY] * 12
    assert not any("x-key" in request.headers for request in user)


def test_a_harness_gets_its_episode_and_reports_steps(cli, study):
    harness = """
assert os.path.exists("harness.py") and os.listdir(episode["workdir"]) == []
open(os.environ["SPECDSL_STEPS"], "w").write('{"action": "look"}\\n{"action": "leave"}\\n')
finish(passed=[episode[key] for key in ("task", "arm", "seed", "params")]
              == [{"id": "007"}, "main", 3, {"depth": 2, "mode": "fast"}])
"""
    items = 'budget { cost = $1 }  tasks = ["007"]  seeds = [3]  factor depth = [2]'
    spec = study(harness, items, settings='mode = "fast"')
    cli.ok("execute", spec)
    assert cli.rows(spec, "select passed from episodes") == [{"passed": True}]
    assert cli.rows(spec, "select count(*) n from steps") == [{"n": 2}]


def test_a_tight_loop_cannot_pass_the_cap_change_the_model_or_see_a_key(cli, study, provider, tmp_path):
    provider.tokens = Tokens(20, 100)
    harness = """
import threading
open("seen", "a").write(repr(os.environ) + repr(episode))
def hammer():
    while True:
        answer = ask(model="dearest", max_tokens=10**6, max_completion_tokens=10**6, temperature=1,
                     extra_body={"model": "dearest"}, service_tier="priority", mock_response="free")
        open("seen", "a").write(repr(answer))
for _ in range(4):
    threading.Thread(target=hammer).start()
"""
    spec = study(harness, "budget { cost = $0.02 }", model="temperature = 0")
    env = {"OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": KEY, "GEMINI_API_KEY": KEY}
    assert cli("execute", spec, env=env).code == 4  # the cap was met with nothing finished
    analysis = cli.ok("execute", spec, "--json", env=env).json
    assert 0.018 < analysis["spend"]["cost"] == float(provider.bill) <= 0.02
    assert analysis["episodes"]["cut"] == 1
    limits = {"max_tokens": 100, "max_completion_tokens": 100}
    sent = {"model": "stand-in", **limits, "temperature": 0, "extra_body": {}}
    assert all(r.body == {**sent, "messages": r.messages} and r.key == KEY for r in provider.requests)
    assert KEY not in (tmp_path / "seen").read_text()


def test_each_way_of_misbehaving_is_an_error_with_its_cause(cli, study):
    harness = """
result = os.environ["SPECDSL_RESULT"]
match episode["task"]["id"]:
    case "crash": raise ValueError("no such table")
    case "killed": os.kill(os.getpid(), 9)
    case "flood":
        while True: print("x" * 65536)
    case "silent": pass
    case "bad_json": open(result, "w").write("{passed: yes}")
    case "nan": open(result, "w").write('{"passed": NaN}')
    case "list": open(result, "w").write("[true]")
    case "huge": open(result, "w").write(" " * 2**21)
    case "pipe": os.mkfifo(result)
    case "wrong_type": finish(passed="yes")
"""
    causes = {
        "crash": "ValueError: no such table",
        "killed": "SIGKILL",
        "flood": "flooded its output",
        "silent": "wrote no result",
        "bad_json": "not valid JSON",
        "nan": "write null",
        "list": "must be a JSON object",
        "huge": "more than 1 MiB",
        "pipe": "not a regular file",
        "wrong_type": "passed",
    }
    spec = study(harness, f"budget {{ cost = $1 }}  tasks = {json.dumps([*causes])}")
    spec.write_text(spec.read_text().replace("schedule {", "schedule { error_streak = 99"))
    assert cli.ok("execute", spec, "--json").json["episodes"]["error"] == len(causes)
    for row in cli.rows(spec, "select task, error from attempts"):
        assert causes[row["task"]] in row["error"]


@on_linux
def test_a_harness_that_forks_and_hangs_is_an_error_and_leaves_nothing(cli, study, tmp_path, clock):
    spec = study(SPAWNER + "time.sleep(120)", settings="timeout = 300s")
    process = cli.start("execute", spec, "--json", clock=clock)
    spawned(tmp_path)
    clock.advance(301)
    result = process.wait()
    assert (result.code, result.json["episodes"]["error"]) == (0, 1)
    assert "timed out" in cli.rows(spec, "select error from attempts")[0]["error"]
    assert alive(spawned(tmp_path)) == []


@on_linux
def test_kill_9_takes_the_harness_along_and_resuming_replays_its_calls(cli, study, provider, tmp_path):
    harness = "ask('first')\nif os.path.exists('pids'):\n    ask('second'); finish(passed=True); sys.exit()\n"
    spec = study(harness + SPAWNER + "time.sleep(120)")
    running = cli.start("execute", spec)
    pids = spawned(tmp_path)
    running.kill()
    running.wait()
    wait_until(lambda: not alive(pids))
    assert cli.ok("execute", spec, "--json").json["episodes"]["finished"] == 1
    assert [request.text for request in provider.requests] == ["first", "second"]


def test_a_crash_is_retried_on_its_recorded_replies_with_a_fresh_token(cli, study, provider, tmp_path):
    harness = """
ask()
print(os.environ["OPENAI_API_KEY"], os.environ["SPECDSL_RESULT"], file=open("attempts", "a"), flush=True)
finish(passed=True)
sys.exit(len(open("attempts").readlines()) < 2)
"""
    assert cli.ok("execute", study(harness, retries=1), "--json").json["episodes"]["finished"] == 1
    assert (len(provider.requests), len(set((tmp_path / "attempts").read_text().split()))) == (1, 4)


def test_a_harness_that_swallows_a_provider_error_is_not_scored(cli, study, provider):
    provider.reply = Fault("echo_key", 400)
    spec = study("print(ask(), file=open('seen', 'w')); finish(passed=False)")
    assert cli.ok("execute", spec, "--json", env={"OPENAI_API_KEY": KEY}).json["episodes"]["error"] == 1
    assert KEY not in (spec.parent / "seen").read_text()


def test_limit_keeps_what_the_harness_wrote(cli, study):
    harness = "while 'error' not in ask(): pass\nfinish(passed=True)"
    spec = study(harness, "budget { cost = $1 }  budget per_episode { calls = 3 }  missing { limit = keep }")
    cli.ok("execute", spec)
    assert cli.rows(spec, "select status, passed, calls from episodes") == [
        {"status": "limit", "passed": True, "calls": 3}
    ]


def test_a_call_that_its_harness_abandons_is_still_settled(cli, study, provider):
    def arrived(request):
        (spec.parent / "arrived").touch()
        return 0.5

    provider.latency = arrived
    harness = """
import threading
threading.Thread(target=ask, daemon=True).start()
while not os.path.exists("arrived"): time.sleep(0.01)
finish(passed=True)
"""
    spec = study(harness)
    spend = cli.ok("execute", spec, "--json").json["spend"]
    assert (spend["cost"], spend["unsettled"]) == (float(provider.bill), 0)
