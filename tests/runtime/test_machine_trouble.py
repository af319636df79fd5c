"""Signals, suspends, segfaults, swapped folders and file limits."""

import shutil
import signal
import threading
import time

import pytest

from tests.support.cli import wait_until
from tests.support.provider import Provider
from tests.support.study import counts, journal, run_folder, two_arms


@pytest.fixture
def provider():
    """It answers the first call at once, and the others when it is released."""
    with Provider() as started:
        started.release = threading.Event()
        started.latency = lambda request: 0 if request is started.requests[0] else started.release
        yield started


def in_flight(cli, tmp_path, provider, settings="", **options):
    spec = two_arms(tmp_path, f"{provider.settings()} {settings}", tasks=4, schedule="concurrency = 4")
    process = cli.start("execute", spec, "--json", **options)
    wait_until(lambda: provider.in_flight == 4)
    return spec, process


def assert_nothing_is_bought_again(cli, spec, provider):
    result = cli.ok("execute", spec, "--json")
    assert (counts(result), len(provider.requests)) == ({"finished": 8}, 8)
    assert result.json["spend"]["cost"] == pytest.approx(float(provider.bill))


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM])
def test_a_signal_waits_for_calls_in_flight_and_says_so(cli, tmp_path, provider, clock, number):
    spec, process = in_flight(cli, tmp_path, provider, clock=clock)
    process.kill(number)
    wait_until(lambda: "Waiting for 4 calls in flight" in process.said and journal(spec, "halt"))
    for ticks in (1, 2):
        clock.advance(100)
        wait_until(lambda ticks=ticks: len(journal(spec, "tick")) >= ticks)
    provider.release.set()
    assert process.wait().code == 130
    assert_nothing_is_bought_again(cli, spec, provider)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_second_signal_stops_at_once(cli, tmp_path, provider, number):
    spec, process = in_flight(cli, tmp_path, provider)
    process.kill(signal.SIGTERM)
    wait_until(lambda: journal(spec, "halt"))
    process.kill(number)
    assert process.wait().code in (130, -signal.SIGTERM)
    assert len(journal(spec, "settle")) == 1


def test_replies_that_came_during_a_suspend_are_read(cli, tmp_path, provider, clock):
    _, process = in_flight(cli, tmp_path, provider, "timeout = 60s", clock=clock)
    process.kill(signal.SIGSTOP)
    provider.release.set()
    wait_until(lambda: not provider.in_flight)
    clock.advance(100)
    process.kill(signal.SIGCONT)
    assert process.wait().code == 0
    assert len(provider.requests) == 8


def test_suspended_time_is_not_running_time(cli, tmp_path):
    env = """
    import asyncio, pathlib
    async def run(episode):
        while not pathlib.Path("go").exists():
            await asyncio.sleep(0.01)
        return {"passed": True}
    """
    spec = two_arms(tmp_path, tasks=1, env=env, budget="budget { cost = $1, time = 1h }")
    process = cli.start("execute", spec, "--json")
    wait_until(lambda: journal(spec, "attempt"))
    process.kill(signal.SIGSTOP)
    time.sleep(3)  # only the real clock can show a suspend
    (tmp_path / "go").touch()
    process.kill(signal.SIGCONT)
    assert counts(process.wait()) == {"finished": 2}
    span = journal(spec, "close")[0]["t"] - journal(spec, "launch")[0]["t"]
    [used] = [
        cap["used"] for cap in cli.ok("status", spec, "--json").json["caps"] if cap["measure"] == "time"
    ]
    assert used < span - 2.5


def test_a_boxs_clock_starts_when_its_world_is_ready(cli, tmp_path, clock):
    cli.ok("init", "box")
    spec, world = tmp_path / "offline.prereg", tmp_path / "quest_world.py"
    slow = f"import os, time\nwhile not os.path.exists({str(tmp_path / 'go')!r}): time.sleep(0.05)\n"
    world.write_text(slow + world.read_text().replace("from __future__ import annotations", ""))
    cli.start("execute", spec, clock=clock)
    wait_until(lambda: len(journal(spec, "attempt")) == 3)
    probed = len(journal(spec, "probe"))
    clock.advance(30)  # the box lasts ten seconds
    wait_until(lambda: len(journal(spec, "probe")) > probed)
    (tmp_path / "go").touch()
    wait_until(lambda: journal(spec, "settle", "end"))
    assert journal(spec, "settle", "end")[0]["type"] == "settle"


def test_a_folder_that_is_swapped_for_a_copy_loses_nothing(cli, tmp_path, provider):
    spec, process = in_flight(cli, tmp_path, provider)
    process.kill(signal.SIGSTOP)
    shutil.copytree(run_folder(spec), tmp_path / "copy")
    shutil.rmtree(run_folder(spec))
    (tmp_path / "copy").rename(run_folder(spec))
    provider.release.set()
    process.kill(signal.SIGCONT)
    result = process.wait()
    assert (result.code, len(provider.requests)) == (4, 5) and "replaced" in result.json["reason"]
    assert_nothing_is_bought_again(cli, spec, provider)
    cli.ok("verify", spec)


def test_a_folder_that_comes_back_later_loses_nothing(cli, tmp_path, provider, clock):
    spec, process = in_flight(cli, tmp_path, provider, clock=clock)
    shutil.copytree(run_folder(spec), tmp_path / "stash")
    shutil.rmtree(run_folder(spec))
    provider.release.set()
    wait_until(lambda: clock.advance(0.05) or not process.alive)
    assert process.wait().code == 4
    refused = cli("execute", spec)
    assert refused.code == 3 and "Put the folder back" in refused.err
    (tmp_path / "stash").rename(run_folder(spec))
    assert_nothing_is_bought_again(cli, spec, provider)
    assert not list(tmp_path.glob("*rescued*"))


def test_init_keeps_run_folders_from_git(cli, tmp_path):
    (tmp_path / ".gitignore").write_text("mine")
    cli.ok("init"), cli.ok("init")
    lines = (tmp_path / ".gitignore").read_text().splitlines()
    assert (lines[0], lines.count("*.run/")) == ("mine", 1)


def test_an_episode_that_kills_the_process_is_found_and_is_an_error(cli, tmp_path):
    env = """
    import os, signal
    async def run(episode):
        reply = await episode.call("agent", [{"role": "user", "content": episode.id}])
        if episode.id == "main/a/2/0":
            os.kill(os.getpid(), signal.SIGKILL)
        return {"passed": reply.text == "ok"}
    """
    spec = two_arms(tmp_path, env=env, schedule="concurrency = 4")
    assert [cli("execute", spec).code for _ in range(2)] == [-signal.SIGKILL] * 2
    (scratch := tmp_path / "scratch").mkdir()
    result = cli.ok("execute", spec, "--json", env={"TMPDIR": scratch})
    assert counts(result) == {"finished": 5, "error": 1}
    assert "Episode main/a/2/0 crashes its process" in result.err
    assert not any(scratch.iterdir())


@pytest.mark.parametrize("hard", [1024, 100])
def test_a_low_limit_on_open_files_is_raised_or_respected(cli, tmp_path, hard):
    env = f"""
    import asyncio, os, resource
    resource.setrlimit(resource.RLIMIT_NOFILE, (100, {hard}))
    async def run(episode):
        with open(os.devnull), open(os.devnull):
            await asyncio.sleep(0.01)
        return {{"passed": True}}
    """
    result = cli.ok("execute", two_arms(tmp_path, tasks=32, env=env, schedule="concurrency = 64"), "--json")
    assert counts(result) == {"finished": 64}
    assert ("concurrency is lowered" in result.err) == (hard == 100)


def test_the_next_command_removes_what_a_kill_left_but_not_what_is_in_use(cli, tmp_path):
    env = "import asyncio\nasync def run(e):\n    (e.workdir / 'notes').touch()\n    await asyncio.sleep(600)"
    (scratch := tmp_path / "scratch").mkdir()
    spec, variables = two_arms(tmp_path, env=env), {"TMPDIR": scratch}
    process = cli.start("execute", spec, env=variables)
    wait_until(lambda: list(scratch.glob("*/notes")))
    draft = run_folder(spec) / "blobs" / ".specdsl-tmp-0"
    draft.touch()
    assert cli("execute", spec, env=variables).code == 3
    assert list(scratch.glob("*/notes")) and not draft.exists()
    process.kill(), process.wait()
    cli.ok("status", spec, env=variables)
    assert not list(scratch.iterdir())
