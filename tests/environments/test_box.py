"""The box against real MCP servers over stdio, without the runtime."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from runpy import run_path

import pytest

from specdsl_environments.box.declaration import AGENT_BOX
from specdsl_environments.episode import EpisodeFailed, EpisodeOver, RunAborted
from tests.support.cli import wait_until
from tests.support.memory_episode import MemoryEpisode

pytestmark = pytest.mark.skipif(not find_spec("mcp"), reason="the mcp package is not installed")

EXAMPLE = Path(__file__).parents[2] / "specs" / "box"
AGENTS = run_path(str(EXAMPLE / "agents.py"))
calls = AGENTS["calls"]
HOUR = 3600

# A handshake-era server with no SDK: it starts at once, pages its tools, and misbehaves on request.
BARE_SERVER = """
import json, os, sys
print("a stray line", flush=True)
tools, count = ["add", "crash", "grow", "hang", "picture", "score", *sys.argv[1:]], 0
for line in sys.stdin:
    request = json.loads(line)
    params, reply = request.get("params") or {}, {"error": {"code": -32601, "message": "refused"}}
    name = params.get("name")
    if name == "hang":
        open("hanging", "w").close()
    if "id" not in request or name == "hang":
        continue
    if request["method"] == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "bare", "version": "1"}}
        reply = {"result": {"protocolVersion": "2025-06-18", **about}}
    if request["method"] == "tools/list":
        page, more = (tools[2:], {}) if params.get("cursor") else (tools[:2], {"nextCursor": "2"})
        reply = {"result": {"tools": [{"name": n, "inputSchema": {"type": "object"}} for n in page], **more}}
    if name == "crash":
        sys.exit("the world is on fire")
    if name == "grow":
        tools.append("new")
    if name in ("add", "grow", "score"):
        count += name == "add"
        reply = {"result": {"content": [{"type": "text", "text": json.dumps({"count": count})}]}}
    if name == "picture":
        reply = {"result": {"content": [{"type": "image", "data": "", "mimeType": "image/png"}]}}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""


def box(folder, model, *, hours=0.5, **settings):
    (folder / "bare.py").write_text(BARE_SERVER)
    settings = {"system": "Count.", "server": ["python", "bare.py"], "score": "score", **settings}
    episode = MemoryEpisode(AGENT_BOX, model, folder=folder, **settings)
    episode.time_cap = hours * HOUR
    return episode


def live(episode):
    with pytest.raises(EpisodeOver):
        episode.run()
    return episode


def in_turn(*replies):
    queue = list(replies)
    return lambda _: queue.pop(0) if queue else "That is all."


def tool_results(episode):
    return [message["content"] for message in episode.requests[-1]["messages"] if message["role"] == "tool"]


def test_a_week_in_the_quest_world_survives_a_restart(tmp_path):
    server = ["python", str(EXAMPLE / "quest_world.py")]
    episode = box(tmp_path, AGENTS["steady"], hours=80, server=server, score="scoreboard")
    before, notes, asked = dict(live(episode).reported), episode.saved["notes"], len(episode.requests)
    episode.time_cap = 7 * 24 * HOUR
    live(episode)
    assert [step["woke_after"] for step in episode.steps] == [12 * HOUR * n for n in range(14)]
    assert [step["wake"] for step in episode.steps] == list(range(1, 15))
    # 14 wakes of about 12 energy, at two to four for each quest.
    assert 0 < before["quests"] < 35 < episode.reported["quests"] < 84
    assert episode.reported["impossible_actions"] == 0
    opening = episode.requests[asked]["messages"]
    assert len(opening) == 2 and notes.startswith("Next:") and notes in opening[1]["content"]
    assert "score" not in json.dumps(episode.requests)


def test_the_score_tool_is_hidden_and_cannot_be_called(tmp_path):
    episode = live(box(tmp_path, in_turn(calls(("score", {}), ("nonsense", {})))))
    shown = [tool["function"]["name"] for tool in episode.requests[0]["tools"]]
    assert shown == ["add", "crash", "grow", "hang", "picture", "write_notes", "end_wake"]
    assert tool_results(episode) == ["Error: There is no such tool."] * 2


@pytest.mark.parametrize(
    ("ended_by", "tool", "vary", "settings", "made"),
    [
        ("tool_calls", "add", True, {"wake_tool_calls": 7}, 7),
        ("tokens", "add", True, {"wake_tokens": 300}, 6),
        ("repeats", "add", False, {"wake_repeats": 3}, 3),
        ("errors", "nonsense", True, {}, 5),
    ],
)
def test_each_limit_ends_a_wake(tmp_path, ended_by, tool, vary, settings, made):
    def model(messages):
        return calls(*((tool, {"n": vary * (len(messages) + n)}) for n in range(2)))

    episode = live(box(tmp_path, model, hours=1.5, **settings))
    assert [(s["woke_after"], s["ended_by"], s["tool_calls"]) for s in episode.steps] == [
        (0, ended_by, made),
        (HOUR, ended_by, made),
    ]
    assert episode.reported == {"count": 2 * made if tool == "add" else 0}


def test_sleep_is_the_agents_choice_within_bounds(tmp_path):
    wishes = [calls(("end_wake", {"minutes": minutes})) for minutes in (0, 90, 10**400)]
    episode = live(box(tmp_path, in_turn(*wishes), hours=26))
    assert [step["woke_after"] / 60 for step in episode.steps] == [0, 1, 91, 91 + 24 * 60]
    assert [step["ended_by"] for step in episode.steps] == ["agent"] * 3 + ["no_tool_call"]


def test_a_cap_inside_a_wake_keeps_what_the_wake_had_scored(tmp_path):
    episode = box(tmp_path, lambda messages: calls(("add", {"n": len(messages)})))
    episode.call_cap = 3
    assert live(episode).reported == {"count": 3}
    assert episode.steps[0]["ended_by"] == "interrupted"


def test_bad_tool_calls_are_errors_that_the_agent_sees(tmp_path, clock, monkeypatch):
    written = ["{", "[1]", '{"a": NaN}', '{"a": "\\ud800"}', '{"a":' * 300 + "1" + "}" * 300, "[" * 100_000]
    garbage = [{"function": {"name": "add", "arguments": text}} for text in written]
    own = calls(("write_notes", {"notes": "x" * 8001}), ("end_wake", {"minutes": "soon"}), ("hang", {}))
    reply = {"role": "assistant", "tool_calls": [*garbage, None, {"function": 3}, *own["tool_calls"]]}
    model = in_turn(reply, calls(("picture", {})))
    clock.install(monkeypatch.setattr)
    with ThreadPoolExecutor() as pool:
        pool.submit(lambda: wait_until((tmp_path / "hanging").exists) or clock.advance(301))
        episode = live(box(tmp_path, model, wake_errors=99, wake_repeats=99, tool_timeout=300))
    *errors, picture = tool_results(episode)
    assert len(errors) == 11 and all(error.startswith("Error: ") for error in errors)
    assert picture == "[image content is not shown]"
    assert episode.reported == {"count": 0} and episode.saved["notes"] == ""
    sent_back = episode.requests[-1]["messages"][2]["tool_calls"]
    assert all(
        call["id"] and isinstance(json.loads(call["function"]["arguments"]), dict) for call in sent_back
    )


def test_a_tool_list_that_changes_in_a_wake_aborts(tmp_path):
    with pytest.raises(RunAborted, match="tool list changed"):
        box(tmp_path, in_turn(calls(("grow", {})))).run()


def test_a_tool_list_that_changes_across_a_restart_aborts_before_any_call(tmp_path):
    episode = live(box(tmp_path, in_turn()))
    episode.settings["server"].append("extra")
    episode.time_cap, episode.requests = 9 * HOUR, []
    with pytest.raises(RunAborted, match=episode.steps[0]["tools_hash"]):
        episode.run()
    assert not episode.requests


@pytest.mark.parametrize(
    ("settings", "cause", "retried"),
    [
        ({}, "(?s)failed during `crash`.*the world is on fire", True),
        ({"server": ["no-such-program"]}, "(?s)did not start.*no-such-program", True),
        ({"score": "scores"}, "has only: add, crash", False),
        ({"score": "picture"}, "must return a JSON object", False),
        ({"server": ["python", "bare.py", "end_wake"]}, "rename the server's", False),
    ],
)
def test_a_faulty_server_is_an_error_with_its_cause(tmp_path, settings, cause, retried):
    with pytest.raises(EpisodeFailed, match=cause) as caught:
        box(tmp_path, in_turn(calls(("crash", {}))), **settings).run()
    assert caught.value.retry == retried


def test_a_score_that_lacks_a_measure_is_an_error_before_any_call(tmp_path):
    episode = box(tmp_path, in_turn())
    episode.measures = {"count": "number", "quests": "number"}
    with pytest.raises(EpisodeFailed, match="lacks measure quests;"):
        episode.run()
    assert not episode.requests


def test_a_missing_sdk_names_the_extra_before_a_run_starts(cli, tmp_path):
    cli("init", "box")
    script = "import sys; sys.modules['mcp'] = None; from specdsl.cli.main import main; main()"
    command = [sys.executable, "-c", script, "execute", "offline.prereg"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2
    assert '-m pip install "specdsl[mcp]"' in done.stderr
    assert not (tmp_path / "offline.run" / "journal.jsonl").exists()
