"""Measures whole processes. Nothing heavy is imported here, since a child's peak memory starts at ours."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

ROOT = Path(__file__).resolve().parent.parent
SPECDSL = (sys.executable, "-m", "specdsl")

# Without these, importing LiteLLM fetches a price table. specdsl sets the same for itself.
_OFFLINE = {
    "LITELLM_OFFLINE_MODE": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_MODE": "PRODUCTION",
    "NO_PROXY": "127.0.0.1",
    "no_proxy": "127.0.0.1",
}


@dataclass(frozen=True)
class Row:
    work: str
    measured: str
    baseline: str = ""
    ratio: str = ""
    target: str = ""
    met: bool | None = None


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu: float
    megabytes: float
    out: str

    @property
    def json(self):
        return json.loads(self.out)


def measure(*command, **variables):
    env = {name: value for name, value in os.environ.items() if "API_KEY" not in name} | _OFFLINE | variables
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        began = time.perf_counter()
        process = subprocess.Popen(
            command, cwd=ROOT, env=env, stdin=subprocess.DEVNULL, stdout=out, stderr=err
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        process.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        err.seek(0)
        if process.returncode:
            sys.exit(f"{' '.join(map(str, command))} exited with {process.returncode}:\n{err.read()[-3000:]}")
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return Cost(seconds, usage.ru_utime + usage.ru_stime, peak / 1e6, out.read())


def program(name, python=sys.executable):
    return python, "-m", f"benchmarks.programs.{name}"


def execute(spec, episodes, *options):
    cost = measure(*SPECDSL, "execute", spec, "--json", *options)
    if (finished := cost.json["episodes"]["finished"]) != episodes:
        sys.exit(f"{spec.name} finished {finished} episodes, not {episodes}.")
    return cost


def around(short, long, quick):
    """Two short runs before the long one and two after, and the long one.

    A shared machine's speed drifts. A long run averages that out, and one short run would not.
    """
    if quick:
        return [short()], long()
    before, middle = [short(), short()], long()
    return [*before, short(), short()], middle


def mean_cost(costs):
    seconds, cpu = fmean(cost.seconds for cost in costs), fmean(cost.cpu for cost in costs)
    return replace(costs[0], seconds=seconds, cpu=cpu)


def duration(seconds):
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"


def at_most(work, measured, baseline, ratio, bar):
    return Row(work, measured, baseline, f"{ratio:.2f}x", f"at most {bar:g}x", ratio <= bar)


def faster(work, seconds, name, baseline, bar=None):
    ratio = baseline / seconds
    target = (f"at least {bar:g}x", ratio >= bar) if bar else ()
    return Row(work, duration(seconds), f"{name}: {duration(baseline)}", f"{ratio:.2f}x as fast", *target)


def memory(work, megabytes, bar):
    return Row(
        f"{work}, peak memory", f"{megabytes:,.0f} MB", target=f"under {bar:,} MB", met=megabytes < bar
    )
