"""Programs that try to outlive their parent, and ways to see whether they did."""

from pathlib import Path

from tests.support.cli import wait_until

# Leaves a plain fork and a double-forked daemon in its own session, and lists all three ids in `pids`.
SPAWNER = """
import os, sys, time
def linger():
    with open("pids", "a") as pids:
        print(os.getpid(), file=pids)
    time.sleep(120)
    os._exit(0)
open("pids", "w").write(f"{os.getpid()}\\n")
if os.fork() == 0:
    linger()
if os.fork() == 0:
    os.setsid()
    os._exit(0) if os.fork() else linger()
while len(open("pids").readlines()) < 3:
    time.sleep(0.01)
"""


def spawned(folder):
    pids = folder / "pids"
    wait_until(lambda: pids.exists() and len(pids.read_text().split()) == 3)
    return [int(pid) for pid in pids.read_text().split()]


def alive(pids):
    return [pid for pid in pids if _state(pid) not in ("gone", "Z")]


def _state(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except OSError:
        return "gone"
