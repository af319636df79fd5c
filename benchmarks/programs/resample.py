"""Times one way to bootstrap a ratio of sums, without its imports. The command line is WAY CLUSTERS DRAWS."""

import gc
import json
import random
import sys
import tempfile
import time
from pathlib import Path

_SPEC = """
tasks = 1..{clusters}
environment python {{ entry = "episode.py:run" }}
measure x = number
measure y = number
estimate ratio {{
  value    = sum(x) / sum(y)
  interval = bootstrap(cluster = task, draws = {draws}, seed = {seed})
}}
"""


def specdsl(x, y, draws, seed):
    """The whole analysis of the episodes' rows, not only the resampling."""
    from specdsl.analysis.data import EpisodeRow, RunData
    from specdsl.analysis.evaluate import analyse
    from specdsl.analysis.layout import planned_episodes
    from specdsl.compiler.pipeline import compile_spec

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "episode.py").write_text("def run(episode): ...")
        spec = Path(folder, "ratio.prereg")
        spec.write_text(_SPEC.format(clusters=len(x), draws=draws, seed=seed))
        plan = compile_spec(spec).plan
    results = zip(planned_episodes(plan.design), x, y, strict=True)
    data = RunData([EpisodeRow(episode, "finished", {"x": a, "y": b}) for episode, a, b in results])

    def interval():
        [found] = analyse(plan, data).estimates["ratio"].groups
        return found.lower, found.upper

    return interval


def scipy(x, y, draws, seed):
    from scipy.stats import bootstrap

    def ratio(top, bottom, axis):
        return top.sum(axis) / bottom.sum(axis)

    options = {"paired": True, "method": "percentile", "batch": max(1, 250_000 // len(x)), "rng": seed}
    return lambda: bootstrap((x, y), ratio, n_resamples=draws, **options).confidence_interval


def loop(x, y, draws, seed):
    def interval():
        rng, ratios = random.Random(seed), []
        for _ in range(draws):
            drawn = [rng.randrange(len(x)) for _ in x]
            ratios.append(sum(x[i] for i in drawn) / sum(y[i] for i in drawn))
        ratios.sort()
        return ratios[int(0.025 * draws)], ratios[int(0.975 * draws)]

    return interval


def main():
    way = {"specdsl": specdsl, "scipy": scipy, "loop": loop}[sys.argv[1]]
    clusters, draws = map(int, sys.argv[2:])
    rng = random.Random(0)
    x, y = ([rng.lognormvariate(0, 1) for _ in range(clusters)] for _ in "xy")
    times = []
    # The best of several, each with its own seed so that none is served from a cache.
    for seed in range(3 if clusters > 1000 else 9):
        interval = way(x, y, draws, seed)
        began = time.perf_counter()
        lower, upper = interval()
        times.append(time.perf_counter() - began)
        assert lower < sum(x) / sum(y) < upper
        # Or the peak memory would be that of two studies' rows, which lie in reference cycles.
        del interval
        gc.collect()
    print(json.dumps({"seconds": min(times)}))


main()
