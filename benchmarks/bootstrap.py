"""Times the bootstrap of a ratio of sums beside a plain loop and scipy, then a large analysis and power.

Times are CPU seconds. The plain loop is timed on fewer draws and scaled up.
"""

import random
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from scipy import stats

from specdsl.analysis.data import EpisodeRow, RunData
from specdsl.analysis.evaluate import analyse
from specdsl.analysis.layout import planned_episodes
from specdsl.analysis.power.simulate import simulate
from specdsl.compiler.pipeline import compile_spec
from specdsl.plan.model import Plan

DRAWS = 10_000
HEAD = 'environment imported { file = "none.csv" } measure x = number  arm a {}  arm b {}\n'
RATIO = (
    "estimate e { pair = task, value = sum(a.x) / sum(b.x), interval = bootstrap(cluster = task, seed = %d) }"
)
LARGE = """seeds = 1..100
estimate ratio { pair = [task, seed], value = sum(a.x) / sum(b.x), interval = bootstrap(cluster = task) }
estimate gap { pair = [task, seed], value = mean(mean(a.x - b.x by task)), interval = t() }
estimate middle { by = [arm, seed], value = median(x) }
claim c { require up = ratio.lower > 1 and gap.lower > 0 }"""


def study(tasks: int, spec: str) -> tuple[Plan, RunData]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "study.prereg")
        path.write_text(f"tasks = 1..{tasks} {HEAD}{spec}")
        plan = compile_spec(path).plan
    assert plan is not None
    draw = random.Random(0).lognormvariate
    return plan, RunData(
        [EpisodeRow(e, "finished", {"x": draw(0, 1)}) for e in planned_episodes(plan.design)]
    )


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def plain_loop(a: list[float], b: list[float], draws: int) -> None:
    stream, n = random.Random(1), len(a)
    for _ in range(draws):
        drawn = [stream.randrange(n) for _ in range(n)]
        _ = sum(a[i] for i in drawn) / sum(b[i] for i in drawn)


def with_scipy(a: list[float], b: list[float]) -> None:
    def ratio(x: np.ndarray, y: np.ndarray, axis: int) -> np.ndarray:
        return np.asarray(x.sum(axis) / y.sum(axis))

    stats.bootstrap(
        (a, b), ratio, paired=True, n_resamples=DRAWS, method="percentile", batch=1_000_000 // len(a)
    )


def compare(clusters: int, repeats: int) -> None:
    # Each repeat has its own seed, so that none reuses the draws of the last.
    runs = [partial(analyse, *study(clusters, RATIO % seed)) for seed in range(repeats + 1)]
    a, b = np.random.default_rng(0).lognormal(size=(2, clusters)).tolist()
    ours = min(map(seconds, runs[1:]))
    scipy = min(seconds(partial(with_scipy, a, b)) for _ in range(repeats))
    sampled = 1_000_000 // clusters
    loop = seconds(partial(plain_loop, a, b, sampled)) * DRAWS / sampled
    tracemalloc.start()
    runs[0]()
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    print(
        f"{clusters:>6,} clusters: {ours:.3f} s and {peak:.0f} MB; "
        f"plain loop {loop:.2f} s ({loop / ours:.1f}x); scipy {scipy:.3f} s ({scipy / ours:.2f}x)"
    )


def main() -> None:
    compare(96, repeats=5)
    compare(10_000, repeats=2)
    print(f"100,000 episodes and three estimates: {seconds(partial(analyse, *study(500, LARGE))):.1f} s")
    plan = compile_spec(Path(__file__).parents[1] / "specs/gateway/gateway.prereg").plan
    assert plan is not None
    work = partial(simulate, plan, plan.analysis.scenarios["cheaper_but_worse"], RunData(()), 1000, 1)
    print(f"1,000 simulations of the gateway study: {seconds(work):.1f} s")


if __name__ == "__main__":
    main()
