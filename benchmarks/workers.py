"""CPU-bound episodes on two workers, and on one."""

import json

from benchmarks.measuring import execute, faster
from benchmarks.studies import journal_of, write_study

_THINKING = """
import time

def run(episode):
    began = time.thread_time()
    while time.thread_time() - began < SECONDS:
        sum(number * number for number in range(10_000))
    return {"passed": episode.call("agent", [{"role": "user", "content": "Done."}]).text == "ok"}
"""


def compare(folder, quick):
    count, seconds = (8, 0.2) if quick else (60, 1)
    whole, running = [], []
    for workers in ("1", "2"):
        spec = write_study(folder / workers, count, _THINKING.replace("SECONDS", str(seconds)), concurrency=4)
        whole.append(execute(spec, count, "--workers", workers).seconds)
        records = map(json.loads, journal_of(spec).read_text().splitlines())
        times = [record["t"] for record in records if record["type"] in ("attempt", "end")]
        running.append(times[-1] - times[0])
    work = f"{count} episodes of {seconds} CPU-s on two workers"
    yield faster(f"{work}, whole command", whole[1], "one worker", whole[0], 1.7)
    yield faster(f"{work}, first start to last end", running[1], "one worker", running[0])
