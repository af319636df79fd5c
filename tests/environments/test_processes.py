"""Real children: how they end, and that none outlives its owner."""

import asyncio
import os
import signal
import subprocess
import sys

import pytest

from specdsl.limits import RESULT_BYTES
from specdsl_environments.processes import run_process, supervised
from tests.support.cli import wait_until
from tests.support.processes import SPAWNER, alive, spawned

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="daemons are found through /proc")


def python(code, folder, timeout=60):
    return run_process([sys.executable, "-S", "-c", code], cwd=folder, env={}, timeout=timeout)


def test_arguments_reach_the_child_without_a_shell(tmp_path):
    argv = ["python", "-c", "import os, sys; print(sys.argv[1], os.getcwd(), os.environ['A'])", "$A; *"]
    finished = asyncio.run(run_process(argv, cwd=tmp_path, env={"A": "1", "PATH": str(tmp_path)}, timeout=60))
    assert (finished.stdout, finished.failure) == (f"$A; * {tmp_path} 1\n", None)


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("raise SystemExit('no such file')", "exited with code 1; it last printed: no such file"),
        (
            "print(1); print(2); raise SystemExit(3)",
            "exited with code 3; it last printed: 2\nBefore that:\n1",
        ),
        ("import os; os.killpg(0, 9)", "exited with code 137 (SIGKILL)"),
        ("while True: print('x' * 65536)", "flooded its output: it printed more than 16 MiB"),
    ],
)
def test_a_failure_has_its_cause(tmp_path, code, cause):
    finished = asyncio.run(python(code, tmp_path))
    assert finished.failure == cause
    assert len(finished.stdout) <= RESULT_BYTES


@pytest.mark.parametrize("program", ["./absent", "nul\0", ""])
def test_a_program_that_cannot_start_is_named(tmp_path, program):
    finished = asyncio.run(run_process([program], cwd=tmp_path, env={}, timeout=60))
    assert finished.code == 127
    assert f"cannot run {program}" in finished.failure


def test_a_hang_times_out(tmp_path):
    finished = asyncio.run(python("import time; time.sleep(120)", tmp_path, timeout=0.2))
    assert finished.timed_out and finished.failure.startswith("timed out")


@on_linux
def test_forks_and_daemons_end_with_the_child(tmp_path):
    assert asyncio.run(python(SPAWNER, tmp_path)).failure is None
    assert alive(spawned(tmp_path)) == []


@on_linux
def test_cancelling_kills_the_tree(tmp_path):
    async def cancelled():
        task = asyncio.create_task(python(SPAWNER + "time.sleep(120)", tmp_path))
        pids = await asyncio.to_thread(spawned, tmp_path)
        task.cancel()
        await asyncio.wait([task])
        return pids

    assert alive(asyncio.run(cancelled())) == []


@on_linux
def test_the_tree_dies_when_the_owners_whole_group_is_killed(tmp_path):
    owner = "import subprocess, sys; from specdsl_environments.processes import supervised as s; "
    owner += "subprocess.run(s([sys.executable, '-c', sys.argv[1]]))"
    argv = [sys.executable, "-c", owner, SPAWNER + "time.sleep(120)"]
    with subprocess.Popen(argv, cwd=tmp_path, start_new_session=True) as process:
        pids = spawned(tmp_path)
        os.killpg(process.pid, signal.SIGKILL)
    wait_until(lambda: not alive(pids))


def test_supervision_passes_the_streams_and_the_code_through():
    argv = supervised([sys.executable, "-S", "-c", "print(input().upper()); raise SystemExit(3)"])
    done = subprocess.run(argv, input="hello\n", capture_output=True, text=True)
    assert (done.stdout, done.returncode) == ("HELLO\n", 3)
