"""Runs one study again and again, each time under a seeded mix of trouble, and checks how it ends."""

import argparse
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.measuring import ROOT, SPECDSL
from benchmarks.studies import journal_of, write_study
from benchmarks.troubled import TroubledProvider

EPISODES, TURNS, CONCURRENCY, CAP = 16, 4, 6, 0.1
_MOST_SESSIONS = 12
_SESSION_SECONDS = 120
_CONVERSATION = f"""
async def run(episode):
    messages = []
    for turn in range({TURNS}):
        messages.append({{"role": "user", "content": f"{{episode.id}}, turn {{turn}}"}})
        reply = await episode.call("agent", messages)
        messages.append(reply.message)
    return {{"passed": int(reply.text, 16) % 3 > 0}}
"""


def _trouble(chance):
    """The provider's options, and the signal to send at each of some requests."""

    def some_requests(most):
        return chance.sample(range(1, EPISODES * TURNS), chance.randint(0, most))

    options = {
        "limit": chance.choice([None, (20, 8), (40, 20)]),
        "headers": chance.random() < 0.5,
        "outages": {
            n: (chance.choice([500, 502, 503, 429]), chance.uniform(0.1, 3)) for n in some_requests(2)
        },
        "cuts": set(some_requests(5)),
    }
    kinds = [signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT]
    return options, {number: chance.choice(kinds) for number in some_requests(3)}


def _run(folder, options, signals, flags):
    """Executes until the run closes. Gives its analysis, and the promises that it broke."""
    with TroubledProvider(**options) as provider:
        spec = write_study(folder, EPISODES, _CONVERSATION, model=provider.settings, concurrency=CONCURRENCY)
        text = (
            spec.read_text()
            .replace("$1000", f"${CAP}")
            .replace("schedule {", "schedule { retry_delay = 0.1s,")
        )
        spec.write_text(f"{text}estimate paid {{ value = sum(cost) }}\n")
        (scratch := folder / "tmp").mkdir()
        env = {**os.environ, "TMPDIR": str(scratch), "NO_PROXY": "127.0.0.1", "OPENAI_API_KEY": "none"}
        env["PYTHONFAULTHANDLER"] = "1"  # so that aborting a hung session prints where it was
        codes, stops = [], 0
        while len(codes) < _MOST_SESSIONS and 0 not in codes:
            command, sent = (*SPECDSL, "execute", spec, "--json", *flags), []
            process = subprocess.Popen(
                command, cwd=ROOT, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE
            )

            def on_request(number, process=process, sent=sent):
                if number in signals:
                    sent.append(signals[number])
                    process.send_signal(sent[-1])

            provider.on_request = on_request
            try:
                out, err = process.communicate(timeout=_SESSION_SECONDS)
            except subprocess.TimeoutExpired:
                return None, [f"session {len(codes) + 1} hung: {_abort(process)}"]
            codes.append(process.returncode)
            stops += len(sent) > 1 or signal.SIGKILL in sent  # only these may lose calls in flight
            if process.returncode not in (0, 130, *(-number for number in sent)):
                return None, [f"exit {process.returncode}: {err.decode()[-600:]}"]
    if 0 not in codes:
        return None, [f"it never closed: {codes}"]
    analysis = json.loads(out)
    broken = list(_broken_promises(spec, analysis, provider, stops))
    if left := [path.name for path in (*scratch.iterdir(), *folder.rglob(".specdsl-tmp-*"))]:
        broken.append(f"it left {left}")
    return analysis, broken


def _abort(process):
    """Ends a session that has outlasted its time, and gives the end of what it printed."""
    if process.poll() is not None:
        return "a process that it started outlived it"
    process.send_signal(signal.SIGABRT)
    try:
        return process.communicate(timeout=10)[1].decode()[-4000:]
    except subprocess.TimeoutExpired:
        process.kill()
        return "it did not end when aborted"


def _broken_promises(spec, analysis, provider, stops):
    bill, books = provider.microdollars / 1e6, analysis["spend"]["cost"] + analysis["spend"]["unsettled"]
    if analysis["episodes"]["finished"] != EPISODES:
        yield f"its episodes are {analysis['episodes']}"
    if bill > min(CAP, books + 1e-9):
        yield f"the bill of ${bill} passes the cap or the books' ${books}"
    again = sum(provider.billed.values()) - len(provider.billed)
    if again > sum(provider.cut.values()) + stops * CONCURRENCY:
        yield f"{again} calls were paid again, more than were in flight"
    records = [json.loads(line) for line in journal_of(spec).read_bytes().splitlines()]
    asked = {r["n"]: r["hash"] for r in records if r["type"] == "reserve" and r["purpose"] == "episode"}
    answered = Counter(asked[r["call"]] for r in records if r["type"] == "settle" and r["call"] in asked)
    if max(answered.values()) > 1:
        yield "a recorded reply was bought again"


def _try_seed(scratch, estimates, seed):
    """Gives whether the run failed, and a line that says how. A failed run's folder is kept."""
    options, signals = _trouble(random.Random(seed))
    flags, folder = ("--workers", "2") if seed % 2 else (), scratch / str(seed)
    analysis, broken = _run(folder, options, signals, flags)
    if analysis and analysis["estimates"] != estimates:
        broken.append("its estimates differ")
    if not broken:
        shutil.rmtree(folder)
    sent = ", ".join(one.name for _, one in sorted(signals.items())) or "no signal"
    where = "workers" if flags else "one process"
    return bool(broken), f"seed {seed} ({where}; {sent}): {'; '.join(broken) or 'ok'}"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1, help="how many runs go at once")
    parser.add_argument("--quick", action="store_const", const=2, dest="runs", help="two runs")
    given, failed = parser.parse_args(), 0
    # Under nohup or `&` these are ignored, and the sessions would inherit that.
    for one in (signal.SIGHUP, signal.SIGINT):
        if signal.getsignal(one) is signal.SIG_IGN:
            signal.signal(one, lambda *_: None)
    scratch = Path(tempfile.mkdtemp(prefix="specdsl-benchmark-"))
    undisturbed, broken = _run(scratch / "undisturbed", {}, {}, ())
    if broken:
        sys.exit(f"The undisturbed run failed: {broken}. It is in {scratch}.")
    seeds = range(given.first_seed, given.first_seed + given.runs)
    with ThreadPoolExecutor(given.jobs) as jobs:
        for has_failed, line in jobs.map(partial(_try_seed, scratch, undisturbed["estimates"]), seeds):
            failed += has_failed
            print(line, flush=True)
    print(f"{given.runs - failed} of {given.runs} runs ended as the undisturbed one did.")
    if failed:
        sys.exit(f"The others are in {scratch}.")
    shutil.rmtree(scratch)


if __name__ == "__main__":
    main()
