"""Whether ten times the work costs about ten times as much."""

import itertools
import shutil

from benchmarks.measuring import SPECDSL, around, at_most, duration, execute, mean_cost, measure, memory
from benchmarks.studies import journal_of, write_study

_CONVERSATION = """
async def run(episode):
    messages = []
    for turn in range(TURNS):
        messages.append({"role": "user", "content": f"{episode.id}, turn {turn}. " + "Go on. " * 100})
        messages.append((await episode.call("agent", messages)).message)
    return {"passed": True}
"""


def episodes(folder, quick):
    few = 20 if quick else 10_000
    folders = (folder / str(place) for place in itertools.count())
    lives, large = around(lambda: _life(next(folders), few), lambda: _life(next(folders), 10 * few), quick)
    for command, cost in large.items():
        work = f"{command}, {10 * few:,} scripted episodes"
        small = mean_cost([life[command] for life in lives]).seconds
        yield at_most(work, duration(cost.seconds), f"{few:,}: {duration(small)}", cost.seconds / small, 12)
        yield memory(work, cost.megabytes, 400)


def million(folder, quick):
    count = 20 if quick else 1_000_000
    for command, cost in _life(folder, count).items():
        yield memory(f"{command}, {count:,} scripted episodes", cost.megabytes, 3000)


def _life(folder, count):
    spec = write_study(folder, count)
    return {
        "`compile`": measure(*SPECDSL, "compile", spec),
        "`execute`": execute(spec, count),
        "resume at 95%": execute(spec, count, "--run-dir", _as_if_killed(spec, 0.95)),
        "`verify`": measure(*SPECDSL, "verify", spec),
        "`sql`": measure(*SPECDSL, "sql", spec, "select arm, count(*), sum(cost) from episodes group by arm"),
    }


def _as_if_killed(spec, share):
    """A copy of the run as a crash would have left it, torn last line included."""
    journal, copy = journal_of(spec), spec.with_name("killed.run")
    shutil.copytree(journal.parent / "blobs", copy / "blobs")
    with shutil.copy(journal, copy / journal.name).open("r+b") as file:
        file.truncate(int(journal.stat().st_size * share))
    return copy


def turns(folder, quick):
    few, sizes = 2 if quick else 20, []
    for count in (few, 10 * few):
        code = _CONVERSATION.replace("TURNS", str(count))
        spec = write_study(folder / str(count), 4, code, says="As you wish. " * 30)
        execute(spec, 4)
        sizes.append(journal_of(spec).stat().st_size)
    short, long = sizes
    work = f"journal of 4 conversations of {10 * few} turns"
    yield at_most(work, f"{long / 1000:,.0f} kB", f"{few} turns: {short / 1000:,.0f} kB", long / short, 12)
