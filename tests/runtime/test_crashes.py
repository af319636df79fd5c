import random
import signal
import threading
import zlib

import pytest
import typer

from specdsl.cli.common import handle_errors
from specdsl_runtime.store.database import in_memory
from tests.support.cli import wait_until
from tests.support.provider import Fault, Provider
from tests.support.study import CONVERSATION, counts, journal, run_folder, two_arms

CONCURRENCY = 4
STUDY = {"tasks": 24, "turns": 4, "schedule": f"concurrency = {CONCURRENCY}"}
CALLS = 24 * 2 * 4


def mixed(request):
    return "ok" if zlib.crc32(request.text.encode()) % 3 else "no"


@pytest.fixture(scope="module")
def unbroken(module_cli, tmp_path_factory):
    with Provider(mixed) as provider:
        spec = two_arms(tmp_path_factory.mktemp("unbroken"), provider.settings(), **STUDY)
        return module_cli.ok("execute", spec, "--json").json["estimates"]


def assert_resumes(cli, spec, provider, unbroken, breaks):
    result = cli.ok("execute", spec, "--json").json
    assert (result["status"], result["estimates"]) == ("complete", unbroken)
    assert len(provider.requests) - CALLS <= breaks * CONCURRENCY
    spend = result["spend"]
    assert spend["cost"] <= float(provider.bill) + 1e-9 <= spend["cost"] + spend["unsettled"] + 2e-9
    [lost] = cli.rows(spec, "SELECT count(*) AS n FROM calls WHERE state = 'unsettled'")
    assert len(provider.requests) - CALLS <= lost["n"]
    cli.ok("verify", spec)


def hold_after(provider, calls, usual=lambda: 0.01):
    """Later replies wait for the event, so the run cannot end before the test has acted."""
    release = threading.Event()
    provider.latency = lambda _: usual() if len(provider.requests) <= calls or release.is_set() else release
    return release


def test_twenty_kills_resume_to_the_same_estimates(cli, tmp_path, unbroken):
    chance = random.Random(1)
    with Provider(mixed) as provider:
        spec = two_arms(tmp_path, provider.settings(), **STUDY)
        file = run_folder(spec) / "journal.jsonl"
        for _ in range(20):
            # Seven answered calls write over 25 records, and twenty times seven leaves the study unfinished.
            release = hold_after(provider, len(provider.requests) + 7, lambda: chance.random() / 50)
            wanted, process = len(journal(spec)) + chance.randint(1, 25), cli.start("execute", spec)
            wait_until(lambda: file.exists() and file.read_bytes().count(b"\n") >= wanted)  # noqa: B023
            process.kill()
            assert process.wait().code == -signal.SIGKILL
            release.set()
        assert_resumes(cli, spec, provider, unbroken, breaks=20)


def test_a_torn_last_line_is_all_that_is_dropped(cli, tmp_path, unbroken):
    with Provider(mixed) as provider:
        spec = two_arms(tmp_path, provider.settings(), **STUDY)
        release, process = hold_after(provider, 40), cli.start("execute", spec)
        wait_until(lambda: len(provider.requests) > 40)
        process.kill()
        process.wait()
        release.set()
        path = run_folder(spec) / "journal.jsonl"
        whole = path.read_bytes().rpartition(b"\n")[0] + b"\n"
        path.write_bytes(whole + b'{"n":999,"prev":"sha2')
        assert cli.ok("status", spec, "--json").json["status"] == "paused"
        assert_resumes(cli, spec, provider, unbroken, breaks=1)
    assert path.read_bytes().startswith(whole)


def test_after_a_failed_write_nothing_more_is_sent(cli, tmp_path, unbroken):
    with Provider(mixed) as provider:
        spec = two_arms(tmp_path, provider.settings(), **STUDY)
        failed = cli("execute", spec, file_limit=60_000)
        assert failed.code == 4, failed
        assert "Traceback" not in failed.err
        assert 0 < len(provider.requests) <= len(journal(spec, "reserve"))
        assert_resumes(cli, spec, provider, unbroken, breaks=1)


def test_an_interrupt_lets_calls_land_and_pays_for_nothing_twice(cli, tmp_path, unbroken):
    with Provider(mixed) as provider:
        spec = two_arms(tmp_path, provider.settings(), **STUDY)
        release, process = hold_after(provider, 20), cli.start("execute", spec)
        wait_until(lambda: len(provider.requests) > 20)
        process.kill(signal.SIGINT)
        wait_until(lambda: journal(spec, "halt"))
        release.set()
        assert process.wait().code == 130
        assert_resumes(cli, spec, provider, unbroken, breaks=0)


def test_ctrl_c_in_a_query_is_an_interrupt_and_no_bug():
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with in_memory() as connection, pytest.raises(typer.Exit) as stopped, handle_errors(as_json=False):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
            connection.execute("SELECT sum(i) FROM range(3_000_000_000) t(i)")
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    assert stopped.value.exit_code == 130


def test_a_live_run_refuses_a_second_owner_but_answers_readers(cli, tmp_path):
    with Provider(faults=[None, None, Fault("hang")]) as provider:
        spec = two_arms(tmp_path, provider.settings())
        process = cli.start("execute", spec)
        wait_until(lambda: len(provider.requests) == 3)
        second = cli("execute", spec)
        assert (second.code, "in use" in second.err) == (3, True)
        status = cli.ok("status", spec, "--json").json
        assert (status["status"], status["episodes"]["finished"], status["running"]) == ("running", 2, 1)
        assert "estimates" not in status
        assert cli.rows(spec, "SELECT count(*) AS n FROM episodes WHERE passed") == [{"n": 2}]
        wait_until(lambda: journal(spec, "look"))
        process.kill()
        assert len(provider.requests) == 3


def test_a_crash_in_the_environment_is_retried_on_its_recorded_replies(cli, tmp_path):
    flaky = CONVERSATION.replace(
        "    return",
        "    if episode.id not in SEEN:\n        raise KeyError(SEEN.add(episode.id))\n    return",
    )
    with Provider() as provider:
        spec = two_arms(tmp_path, provider.settings(), turns=3, env="SEEN = set()\n" + flaky)
        assert counts(cli.ok("execute", spec, "--json")) == {"finished": 6}
    assert len(provider.requests) == 18
    assert cli.rows(spec, "SELECT DISTINCT attempts, calls FROM episodes") == [{"attempts": 2, "calls": 3}]


def test_a_request_that_no_longer_matches_goes_live_and_is_recorded(cli, tmp_path):
    env = """
    TRIES = []
    async def run(episode):
        TRIES.append(episode.id)
        for text in ("same", f"try {TRIES.count(episode.id)}", "last"):
            await episode.call("agent", [{"role": "user", "content": text}])
        assert TRIES.count(episode.id) > 1
        return {"passed": True}
    """
    spec = two_arms(tmp_path, tasks=1, env=env)
    result = cli.ok("execute", spec, "--json").json
    assert (result["spend"]["calls"], len(journal(spec, "diverge"))) == (10, 2)
    assert result["estimates"]["spent"]["value"] < result["spend"]["cost"]


def test_a_long_conversation_is_stored_in_linear_space(cli, tmp_path):
    sizes = {}
    for turns in (20, 200):
        spec = two_arms(tmp_path / str(turns), tasks=1, turns=turns)
        cli.ok("execute", spec)
        sizes[turns] = (run_folder(spec) / "journal.jsonl").stat().st_size
    assert sizes[200] <= 12 * sizes[20]


def test_parallel_branches_of_one_episode_pay_for_nothing_twice(cli, tmp_path):
    env = """
    import asyncio
    async def run(episode):
        async def branch(name, turns):
            for turn in range(turns):
                await episode.call("agent", [{"role": "user", "content": f"{name} {turn}"}])
        await asyncio.gather(branch("fast", 6), branch("slow", 2))
        return {"passed": True}
    """
    interrupted = threading.Event()
    with Provider(latency=lambda request: interrupted if request.text == "slow 0" else 0) as provider:
        spec = two_arms(tmp_path, provider.settings(), tasks=1, env=env)
        process = cli.start("execute", spec)
        wait_until(lambda: len(journal(spec, "settle")) >= 6)
        process.kill(signal.SIGINT)
        wait_until(lambda: journal(spec, "halt"))
        interrupted.set()
        process.wait()
        cli.ok("execute", spec)
    assert len(provider.requests) == 16


def test_a_torn_pause_still_resumes_after_a_look(cli, tmp_path):
    spec = two_arms(tmp_path, rest="guard hold { every = 2, when = true, then = pause }")
    assert cli("execute", spec).code == 4
    path = run_folder(spec) / "journal.jsonl"
    path.write_bytes(path.read_bytes()[:-20])
    cli.rows(spec, "SELECT 1")
    assert cli("execute", spec).code == 4


def test_a_replayed_reply_keeps_its_time(cli, tmp_path):
    flaky = CONVERSATION.replace("    return", "    assert SEEN.append(1) or len(SEEN) % 2 == 0\n    return")
    slow = "import time\ndef reply(messages): return time.sleep(0.1) or 'ok'"
    spec = two_arms(tmp_path, tasks=1, turns=3, env="SEEN = []\n" + flaky, model=slow)
    cli.ok("execute", spec)
    rows = cli.rows(spec, "SELECT attempts, duration FROM episodes")
    assert [(row["attempts"], row["duration"] > 0.29) for row in rows] == [(2, True)] * 2


def test_a_paid_episode_survives_a_kill_after_the_cap_has_stopped_the_run(cli, tmp_path):
    # One pair finishes first, since a cap that is met with nothing finished only pauses the run.
    scoring = (
        "    SEEN.append(1)\n    await asyncio.sleep(int(os.environ.get('SCORING', 0)) * (len(SEEN) == 3))\n"
    )
    env = "import asyncio, os\nSEEN = []\n" + CONVERSATION.replace("    return", scoring + "    return")
    spec = two_arms(tmp_path, tasks=2, env=env, budget="budget { calls = 3 }", schedule="concurrency = 2")
    process = cli.start("execute", spec, env={"SCORING": 600})
    wait_until(lambda: journal(spec, "cap"))
    process.kill()
    process.wait()
    assert counts(cli.ok("execute", spec, "--json")) == {"finished": 3, "cut": 1}
