"""`--workers` and `--scheduler`, end to end."""

import json
import os
import signal
import subprocess
import sys
import threading
from collections import Counter

import psutil
import pytest

from tests.support.cli import wait_until
from tests.support.clocks import ManualLease
from tests.support.processes import alive
from tests.support.provider import Provider
from tests.support.study import SCRIPTED, counts, edit, every_byte, journal, run_folder, two_arms, write

# Each attempt notes its episode and process in $TRAIL, then does as TROUBLE says between its two calls.
TRACED = """
import asyncio, os, pathlib, signal

async def run(episode):
    trail = pathlib.Path(os.environ["TRAIL"])
    with trail.open("a") as file:
        print(episode.id, os.getpid(), file=file)
    first = trail.read_text().split().count(episode.id) == 1
    said = await episode.call("agent", [{"role": "user", "content": f"{episode.id} 1"}])
    episode.step(turn=1)
    TROUBLE
    await episode.call("agent", [{"role": "user", "content": f"{episode.id} 2"}])
    episode.step(turn=2)
    return {"passed": said.text == "ok" and (int(episode.task["id"]) % 3 > 0 or episode.arm == "b")}
"""
BILLED = """
import os
def reply(messages):
    with open(os.environ["TRAIL"] + ".bill", "a") as file:
        print(messages[0]["content"], file=file)
    return "ok"
"""
TURNED_AWAY = """
import os, urllib.request
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
url = os.environ["OPENAI_BASE_URL"] + "/completions"
try:
    urllib.request.urlopen(urllib.request.Request(url, b"{}", headers))
except OSError:
    open(os.environ["SPECDSL_RESULT"], "w").write('{"passed": false}')
"""
# Loaded by each Python process that a test starts. It stops any use of an address beyond loopback.
LOOPBACK_ONLY = """
import os, sys
def check(event, given):
    if event in ("socket.connect", "socket.bind", "socket.sendto") and isinstance(given[1], tuple):
        if given[1][0] not in ("127.0.0.1", "::1"):
            print(event, given[1], file=open(os.environ["TRAIL"] + ".strays", "a"))
            raise OSError("not loopback")
sys.addaudithook(check)
"""


def study(folder, trouble="pass", settings=SCRIPTED, **options):
    options = {"schedule": "concurrency = 4", "tasks": 4, "model": BILLED, **options}
    return two_arms(folder / "study", settings, env=TRACED.replace("TROUBLE", trouble), **options)


class Trail:
    def __init__(self, folder):
        self.path = folder / "trail"
        (folder / "site").mkdir()
        (folder / "site" / "sitecustomize.py").write_text(LOOPBACK_ONLY)
        self.env = {"TRAIL": str(self.path), "PYTHONPATH": str(folder / "site")}

    def lines(self, suffix=""):
        path = self.path.with_suffix(suffix)
        return path.read_text().splitlines() if path.exists() else []

    @property
    def pids(self):
        return [int(line.split()[1]) for line in self.lines()]


@pytest.fixture
def trail(tmp_path):
    made = Trail(tmp_path)
    yield made
    assert made.lines(".strays") == []


def assert_each_ended_once(spec):
    ended = Counter()
    for record in journal(spec, "attempt", "end"):
        assert not ended[record["episode"]], "it ran again after it had ended"
        ended[record["episode"]] += record["type"] == "end" and record["status"] != "interrupted"


def test_two_workers_give_the_estimates_of_one_process_and_stay_on_loopback(cli, tmp_path, trail):
    spec = study(tmp_path, tasks=12)
    command = [sys.executable, "-m", "specdsl", "execute", spec, "--workers", "2", "--json"]
    spread = subprocess.run(command, env=os.environ | trail.env, capture_output=True, text=True)
    assert spread.returncode == 0, spread.stderr
    assert "Traceback" not in spread.stderr and "distributed" not in spread.stderr
    assert len(set(trail.pids)) == 2 and len(trail.pids) == 24
    assert sorted(Counter(trail.pids[:4]).values()) == [2, 2]
    alone = cli.ok("execute", spec, "--run-dir", tmp_path / "alone", "--json", env=trail.env)
    assert json.loads(spread.stdout)["estimates"] == alone.json["estimates"]
    steps = "select episode, turn from steps order by all"
    assert cli.rows(spec, steps) == cli.rows(tmp_path / "alone", steps)
    cli.ok("verify", spec)


def test_a_request_that_a_worker_turns_away_is_journaled(cli, tmp_path, trail):
    spec = """
    tasks = 1..1
    model agent { name = "scripted", script = "model.py:reply", max_tokens = 50, price = free }
    environment command { argv = ["python", "-S", "harness.py"] }
    budget { cost = $1 }
    measure passed = bool
    estimate rate { value = mean(passed) }
    """
    spec = write(tmp_path / "study", spec, harness=TURNED_AWAY, model=BILLED)
    assert counts(cli.ok("execute", spec, "--workers", 1, "--json", env=trail.env)) == {"finished": 1}
    [record] = journal(spec, "turn_away")
    assert "/v1/completions is not served" in record["reason"]


def test_a_worker_killed_with_calls_in_flight_never_passes_the_cap(cli, tmp_path, trail):
    killed = threading.Event()
    with Provider(
        latency=lambda request: killed if len(provider.requests) in range(9, 13) else 0
    ) as provider:
        spec = study(
            tmp_path, settings=provider.settings(), tasks=60, budget="budget { calls = 60, cost = $1 }"
        )
        process = cli.start("execute", spec, "--workers", 2, "--json", env=trail.env)
        wait_until(lambda: len(provider.requests) >= 12)
        os.kill(doomed := trail.pids[-1], signal.SIGKILL)
        wait_until(lambda: not alive([doomed]))
        killed.set()
        result = process.wait()
    assert result.code == 0 and "was lost" in result.err, result
    assert 50 < len(provider.requests) <= 60
    reserved = {record["n"]: record["cost"] for record in journal(spec, "reserve")}
    lost = [reserved[record["call"]] for record in journal(spec, "fault")]
    charged = sum(lost) + sum(record["cost"] for record in journal(spec, "settle"))
    assert len(reserved) == len(provider.requests) and charged >= provider.bill * 10**9
    repeats = len(provider.requests) - len({request.text for request in provider.requests})
    assert 1 <= repeats == len(lost) <= 2
    assert_each_ended_once(spec)


def test_a_worker_that_was_cut_off_does_nothing_when_it_comes_back(cli, tmp_path, trail):
    freeze = """if episode.id == "main/a/1/0" and first: os.kill(os.getpid(), signal.SIGSTOP)
    while episode.id == "main/a/1/0" and not first and not trail.with_suffix(".go").exists():
        await asyncio.sleep(0.02)"""
    spec = study(tmp_path, freeze, tasks=1, schedule="concurrency = 1")
    lease = ManualLease(tmp_path)
    process = cli.start("execute", spec, "--workers", 1, "--json", env=trail.env, clock=lease)

    def attempts():
        return [int(line.split()[1]) for line in trail.lines() if line.startswith("main/a/1/0")]

    wait_until(lambda: attempts() and psutil.Process(attempts()[0]).status() == psutil.STATUS_STOPPED)
    lease.expire()
    wait_until(lambda: len(attempts()) == 2)
    os.kill(attempts()[0], signal.SIGCONT)
    wait_until(lambda: not alive(attempts()[:1]))
    trail.path.with_suffix(".go").touch()
    assert counts(process.wait())["finished"] == 2
    assert set(Counter(trail.lines(".bill")).values()) == {1}
    assert_each_ended_once(spec)


def test_an_episode_that_always_kills_its_worker_is_the_only_error(cli, tmp_path, trail):
    spec = study(tmp_path, 'os._exit(1) if episode.id == "main/a/1/0" else await asyncio.sleep(0.2)', tasks=2)
    result = cli.ok("execute", spec, "--workers", 1, "--json", env=trail.env)
    assert (counts(result)["finished"], counts(result)["error"]) == (3, 1)
    [failed] = [record for record in journal(spec, "end") if record["status"] == "error"]
    assert failed["episode"] == "main/a/1/0" and "worker died" in failed["error"]
    assert trail.lines(".bill").count("main/a/1/0 1") == 1


def test_heartbeats_go_on_while_an_episode_holds_its_workers_loop(cli, tmp_path, trail):
    lease = ManualLease(tmp_path)
    block = f"""heard = pathlib.Path({str(lease.heartbeats)!r})
    enough = heard.stat().st_size + 10
    while heard.stat().st_size < enough:
        __import__("time").sleep(0.01)"""
    spec = study(tmp_path, block, tasks=1)
    cli.ok("execute", spec, "--workers", 1, env=trail.env, clock=lease)
    assert len(trail.pids) == 2


def test_ctrl_c_pauses_and_workers_die_with_their_owner(cli, tmp_path, trail):
    spec = study(tmp_path, 'os.environ.get("HANG") and await episode.sleep(600)', tasks=1)
    for session, (number, code) in enumerate([(signal.SIGINT, 130), (signal.SIGKILL, -9)], start=1):
        # The lease outlasts the test, so only the owner's end can stop the workers.
        env = trail.env | {"HANG": 1, "SPECDSL_LEASE_SECONDS": 600}
        process = cli.start("execute", spec, "--workers", 1, env=env)
        wait_until(lambda: len(journal(spec, "step")) == 2 * session)  # noqa: B023
        family = [child.pid for child in psutil.Process(process.pid).children(recursive=True)]
        process.kill(number)
        assert process.wait().code == code
        wait_until(lambda: not alive(family))  # noqa: B023
    assert counts(cli.ok("execute", spec, "--json", env=trail.env))["finished"] == 2
    assert len(trail.lines(".bill")) == 4


class Outside:
    def __init__(self, folder, env):
        self._folder, self._env, self._started = folder, os.environ | env, []
        self.log, card = folder / "dask.log", folder / "scheduler.json"
        self._start("scheduler", "--port", "0", "--scheduler-file", card)
        wait_until(lambda: card.exists() and card.read_text().endswith("}"))
        self.address = json.loads(card.read_text())["address"]

    def worker(self, **env):
        return self._start("worker", self.address, "--nthreads", "1", "--no-nanny", **env)

    def _start(self, *arguments, **env):
        private = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        with self.log.open("a") as log:
            command = [sys.executable, "-m", "dask", *arguments, *private]
            env = self._env | env | {"TMPDIR": str(self._folder)}
            self._started.append(subprocess.Popen(command, env=env, cwd=self._folder, stdout=log, stderr=log))
        return self._started[-1]

    def close(self):
        for process in self._started:
            process.kill()
            process.wait()


@pytest.fixture
def outside(tmp_path, trail):
    (tmp_path / "dask").mkdir()
    made = Outside(tmp_path / "dask", trail.env)
    yield made
    made.close()


def test_an_outside_cluster_uses_its_own_secrets_and_survives_a_kill(cli, tmp_path, trail, outside):
    trouble = """episode.step(key=episode.params["key"], other=os.environ["OTHER_TOKEN"])
    assert "workers" in episode.params["key"]
    await asyncio.sleep(600 * bool(os.environ.get("HANG")))"""
    spec = study(tmp_path, trouble, tasks=2)
    edit(spec, "turns = 1", 'key = secret("WORLD")')
    env = {"WORLD": "the-owners-own-key", "SPECDSL_WORKER_WAIT_SECONDS": 60}
    secrets = {"WORLD": "the-workers-own-key", "OTHER_TOKEN": "unknown-to-the-owner"}
    execute = ("execute", spec, "--scheduler", outside.address, "--json")

    keyless = outside.worker()
    refused = cli(*execute, env=env)
    assert refused.code == 2 and "cannot run this study" in refused.err and "WORLD" in refused.err, refused
    keyless.kill()

    doomed = outside.worker(HANG="1", **secrets)
    process = cli.start(*execute, env=env)
    wait_until(lambda: len(journal(spec, "step")) == 8)
    doomed.kill()
    wait_until(lambda: not alive(trail.pids))
    outside.worker(**secrets)
    result = process.wait()
    assert counts(result)["finished"] == 4, result
    assert len(trail.lines(".bill")) == 8
    assert_each_ended_once(spec)
    everything = every_byte(run_folder(spec)) + outside.log.read_bytes() + result.err.encode()
    assert not any(value.encode() in everything for value in (*secrets.values(), env["WORLD"]))


def test_a_worker_runs_its_copy_of_the_code_and_a_lost_cluster_pauses_the_run(
    cli, tmp_path, trail, outside, clock
):
    trouble = "await asyncio.sleep(600)"
    spec = study(tmp_path, trouble, tasks=1)
    env = {"SPECDSL_WORKER_WAIT_SECONDS": 120}
    worker = outside.worker()
    wait_until(lambda: "Registered to" in outside.log.read_text())
    worker.send_signal(signal.SIGSTOP)  # until the owner has read the file that the worker will lack
    process = cli.start("execute", spec, "--scheduler", outside.address, env=env, clock=clock)
    wait_until(lambda: journal(spec, "start"))
    (spec.parent / "env.py").rename(tmp_path / "env.py")
    worker.send_signal(signal.SIGCONT)
    wait_until(lambda: len(journal(spec, "step")) == 2)
    (tmp_path / "env.py").rename(spec.parent / "env.py")
    worker.kill()
    wait_until(lambda: journal(spec, "halt") or clock.advance(0.2))
    result = process.wait()
    assert result.code == 4 and "no worker" in result.out and "Traceback" not in result.err, result


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--workers", "2", "--scheduler", "tcp://127.0.0.1:1"], "Give only one"),
        (["--workers", "0"], "--workers"),
        (["--listen", "127.0.0.1"], "Give --scheduler"),
        (["--scheduler", "inproc://x/1"], "tcp://HOST:PORT"),
        (["--scheduler", "tcp://127.0.0.1:port"], "not an address"),
        (["--scheduler", ""], "not an address"),
    ],
)
def test_bad_options_start_nothing(cli, tmp_path, options, said):
    spec = study(tmp_path)
    result = cli("execute", spec, *options)
    assert result.code == 2 and said in result.err, result
    assert not run_folder(spec).exists()
