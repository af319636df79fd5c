"""One-call episodes against a loopback provider: specdsl, bare LiteLLM, bare aiohttp and Inspect AI."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from benchmarks.measuring import (
    ROOT,
    Row,
    around,
    at_most,
    duration,
    execute,
    faster,
    mean_cost,
    measure,
    program,
)
from benchmarks.studies import CONCURRENCY, write_study

INSPECT = "0.3.298"


def beside_litellm(_folder, quick):
    episodes = 20 if quick else 5000
    ours, bare = _around(lambda: _peer("bare_litellm", episodes), episodes, quick)
    floor = _peer("bare_aiohttp", episodes)
    work = f"{episodes:,} one-call episodes, CPU"
    yield at_most(work, duration(ours.cpu), f"bare LiteLLM: {duration(bare.cpu)}", ours.cpu / bare.cpu, 0.2)
    yield Row(
        work, duration(ours.cpu), f"bare aiohttp: {duration(floor.cpu)}", f"{ours.cpu / floor.cpu:.1f}x"
    )


def beside_inspect(folder, quick):
    if (python := _inspect_python()) is None:
        return
    episodes = 20 if quick else 5000
    homes = {f"XDG_{kind}_HOME": str(folder) for kind in ("DATA", "CACHE")}
    ours, peer = _around(
        lambda: _peer("inspect_eval", episodes, python, INSPECT_LOG_DIR=str(folder), **homes), episodes, quick
    )
    work, name = f"{episodes:,} one-call episodes", f"Inspect AI {INSPECT}"
    yield faster(f"{work}, time", ours.seconds, name, peer.seconds, 10)
    yield faster(f"{work}, CPU", ours.cpu, name, peer.cpu)


def at_high_concurrency(folder, quick):
    """The steady state is the middle three fifths of the replies, by the provider's clock."""
    episodes, concurrency, seconds = (100, 20, 0.05) if quick else (20_000, 500, 1.5)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*program("slow_provider"), str(seconds)], cwd=ROOT, text=True, **pipes) as process:
        url = process.stdout.readline().strip()
        execute(write_study(folder, episodes, model=_model(url), concurrency=concurrency), episodes)
        times = json.loads(process.communicate()[0])
    first, last = episodes // 5, episodes * 4 // 5
    rate, ideal = (last - first) / (times[last] - times[first]), concurrency / seconds
    yield Row(
        f"{episodes:,} episodes, {concurrency} at once, {seconds:g} s replies",
        f"{rate:.0f} a second",
        f"ideal: {ideal:.0f}",
        f"{rate / ideal:.0%}",
        "at least 90%",
        rate >= 0.9 * ideal,
    )


def _model(url):
    return f'name = "openai/stand-in", api_base = "{url}", price = {{ input = $1, output = $5 }}'


def _around(peer, episodes, quick):
    ours, theirs = around(lambda: _ours(episodes), peer, quick)
    return mean_cost(ours), theirs


def _ours(episodes):
    with tempfile.TemporaryDirectory() as folder, provider(episodes) as url:
        return execute(write_study(Path(folder), episodes, model=_model(url)), episodes)


def _peer(name, calls, python=sys.executable, **variables):
    with provider(calls) as url:
        return measure(*program(name, python), url, str(calls), str(CONCURRENCY), **variables)


@contextmanager
def provider(calls):
    """In a process of its own, so that its CPU is nobody's. It must be called exactly `calls` times."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(program("provider"), cwd=ROOT, text=True, **pipes) as process:
        yield process.stdout.readline().strip()
        if (served := int(process.communicate()[0])) != calls:
            sys.exit(f"The provider was called {served} times, not {calls}.")


def _inspect_python():
    """Inspect AI is no dependency of ours, so it gets a virtual environment in the user's cache."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "specdsl", f"inspect-{INSPECT}")
    python, installed = home / "bin" / "python", home / "installed"
    if installed.exists():
        return python
    print(f"Installing Inspect AI in {home}", file=sys.stderr)
    uv = shutil.which("uv") or shutil.which("uv", path=ROOT / ".tools" / "bin")
    pip = (
        [uv, "pip", "install", "--compile-bytecode", "-p", python] if uv else [python, "-m", "pip", "install"]
    )
    try:
        subprocess.run([sys.executable, "-m", "venv", home, *["--without-pip"] * bool(uv)], check=True)
        subprocess.run([*pip, "--quiet", f"inspect-ai=={INSPECT}", "openai"], check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"Skipping Inspect AI, which could not be installed: {error}", file=sys.stderr)
        return None
    installed.touch()
    return python
