"""The vectorised bootstrap against plain loops over copied rows."""

import random
import statistics
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest

from specdsl.analysis.engine.bootstrap import _weights
from specdsl.analysis.engine.draws import cluster_draws
from specdsl.analysis.evaluate import analyse
from tests.support.analysing import analysed, data_of, figures, number, planned

mean = statistics.fmean


def loop(strata, statistic, draws, seed):
    """`strata` holds lists of clusters, each a list of rows. A row learns which copy it is in."""
    stream, found = random.Random(seed), []
    for _ in range(draws):
        picked = [stratum[stream.randrange(len(stratum))] for stratum in strata for _ in stratum]
        found.append(statistic([{**row, "copy": copy} for copy, rows in enumerate(picked) for row in rows]))
    return pytest.approx(tuple(np.percentile(found, [2.5, 97.5])), abs=1e-12)


def grouped(rows, *keys):
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[key] for key in keys)].append(row)
    return list(groups.values())


def of(rows, name="x", **only):
    return [row[name] for row in rows if only.items() <= row.items()]


@pytest.mark.parametrize("strata", [[2], [96], [128], [1, 1], [3, 1, 8], [5, 5], [1000, 7]])
def test_the_draws_are_those_of_randrange(strata):
    stream, offsets = random.Random(7), np.cumsum(strata) - strata
    expected = [
        [int(start) + stream.randrange(n) for start, n in zip(offsets, strata, strict=True) for _ in range(n)]
        for _ in range(50)
    ]
    assert np.concatenate(list(cluster_draws(7, strata, 50, chunk=7))).tolist() == expected


def test_many_clusters_are_weighted_as_randrange_picks_them():
    stream, clusters, draws = random.Random(7), 2500, 70
    picks = [[stream.randrange(clusters) for _ in range(clusters)] for _ in range(draws)]
    expected = [np.bincount(drawn, minlength=clusters) for drawn in picks]
    assert np.array_equal(np.concatenate(list(_weights(7, (clusters,), draws))), expected)


def drop(rows):
    means = [mean(of(rows, dd=dd)) for dd in (3, 1, 2)]
    return max(first - later for place, first in enumerate(means) for later in means[place:])


STATISTICS = {
    "sum(a.x) / sum(b.x) - 1": lambda rows: sum(of(rows, arm="a")) / sum(of(rows, arm="b")) - 1,
    "count(x > 0.5) / count()": lambda rows: mean(x > 0.5 for x in of(rows)),
    "median(x)": lambda rows: statistics.median(of(rows)),
    "sd(x)": lambda rows: statistics.stdev(of(rows)),
    "mean(x > mean(x))": lambda rows: mean(np.array(of(rows)) > mean(of(rows))),
    "mean(max(x by task))": lambda rows: mean(max(of(each)) for each in grouped(rows, "copy")),
    "median(sum(x by task))": lambda rows: statistics.median(sum(of(each)) for each in grouped(rows, "copy")),
    "max(mean(max(x by task) by arm))": lambda rows: max(
        mean(max(of(task)) for task in grouped(arm, "copy")) for arm in grouped(rows, "arm")
    ),
    "mean(sd(mean(x by [arm, task]) by task))": lambda rows: mean(
        statistics.stdev(mean(of(arm)) for arm in grouped(task, "arm")) for task in grouped(rows, "copy")
    ),
    "max_drop(mean(x by dd))": drop,
}


@pytest.mark.parametrize("trial", range(3))
@pytest.mark.parametrize(("by", "strata"), [(False, False), (True, False), (False, True)])
def test_the_bootstrap_equals_a_loop_over_copied_rows(trial, by, strata, tmp_path):
    chance = random.Random(trial)
    names = chance.sample(range(100), chance.randint(4, 9))
    tiers = {
        str(name): "zyx"[place % 3 if place < 3 else chance.randrange(3)] for place, name in enumerate(names)
    }
    method = f"bootstrap(cluster = task, draws = 100, seed = {trial}{', strata = task.tier' * strata})"
    spec = 'tasks = file("t.csv") seeds = [9, 4] factor dd = [3, 1, 2] arm a {} arm b {}\n' + "\n".join(
        f"estimate e{place} {{ {'by = seed' * by} value = {value} interval = {method} }}"
        for place, value in enumerate(STATISTICS)
    )
    rows = []

    def result(episode):
        if episode.task.id == str(names[1]) and episode.seed == 4:
            return {"status": "error"}
        keys = {"task": episode.task.id, "seed": episode.seed, "arm": episode.arm, **episode.levels}
        rows.append({**keys, "tier": tiers[episode.task.id], "x": chance.random()})
        return {"x": rows[-1]["x"]}

    results = analysed(
        tmp_path, spec, result, {"t.csv": "id,tier\n" + "".join(f"{k},{v}\n" for k, v in tiers.items())}
    )
    for place, statistic in enumerate(STATISTICS.values()):
        for group in results.estimates[f"e{place}"].groups:
            own = [row for row in rows if not by or (row["seed"],) == group.key]
            layers = [grouped(layer, "task") for layer in (grouped(own, "tier") if strata else [own])]
            assert (group.lower, group.upper) == loop(layers, statistic, 100, trial), place


def test_the_gateway_intervals_equal_a_hand_written_script(tmp_path):
    spec = """
    tasks = 1..96  seeds = [300, 301]  arm direct {}  arm gateway {}
    let over_tasks = bootstrap(cluster = task, draws = 2_000, seed = 1)
    estimate cost { pair = [task, seed], value = sum(gateway.price) / sum(direct.price) - 1
      interval = over_tasks }
    estimate pass { pair = [task, seed], value = mean(mean(gateway.passed - direct.passed by task))
      interval = over_tasks }
    """
    chance, seen = random.Random(0), {}

    def result(episode):
        if episode.arm == "direct" and episode.seed == 301 and number(episode) > 55:
            return {"status": "not_run"}
        reported = {"price": chance.lognormvariate(-3, 1), "passed": chance.random() < 0.2}
        return seen.setdefault((episode.arm, number(episode), episode.seed), reported)

    results = analysed(tmp_path, spec, result)
    tasks = [
        [
            (seen["gateway", task, seed], seen["direct", task, seed])
            for seed in (300, 301)
            if ("direct", task, seed) in seen
        ]
        for task in range(1, 97)
    ]
    stream, costs, passes = random.Random(1), [], []
    for _ in range(2000):
        drawn = [tasks[stream.randrange(96)] for _ in range(96)]
        costs.append(
            sum(g["price"] for t in drawn for g, _ in t) / sum(d["price"] for t in drawn for _, d in t) - 1
        )
        passes.append(sum(sum(g["passed"] - d["passed"] for g, d in t) / len(t) for t in drawn) / 96)
    for name, draws in (("cost", costs), ("pass", passes)):
        found = figures(results, name)
        assert (found.lower, found.upper) == pytest.approx(
            tuple(np.percentile(draws, [2.5, 97.5])), abs=1e-12
        )
        assert (found.n, found.clusters) == (151, 96)


def test_tasks_stand_in_their_own_stages_order(tmp_path):
    spec = """stage one { tasks = [1, 2] }  stage two { tasks = [30, 4, 200, 10] }
    estimate e { from = two, value = mean(x), interval = bootstrap(cluster = task, draws = 100) }"""
    found = figures(analysed(tmp_path, spec, lambda episode: {"x": number(episode)}))
    clusters = [[{"x": x}] for x in (30, 4, 200, 10)]
    assert (found.lower, found.upper) == loop([clusters], lambda rows: mean(of(rows)), 100, 1)


def test_shuffling_a_sources_rows_changes_no_digit(tmp_path):
    chance = random.Random(3)
    lines = [
        f"{arm},i{item},{run},{chance.random() * 10 ** chance.randint(-4, 6):.12f}\n"
        for arm in "ab"
        for item in range(12)
        for run in range(3)
    ]
    spec = """source s = file("s.csv")
    estimate e { from = s, pair = [item, run], value = sum(a.v) / sum(b.v)
      interval = bootstrap(cluster = item, draws = 200) }
    estimate f { from = s, by = arm, value = sd(v) + median(v)
      interval = bootstrap(cluster = item, draws = 200) }
    estimate g { from = s, value = mean(v), interval = t(cluster = item) }"""
    first, second = (
        analysed(tmp_path, spec, lambda episode: {}, {"s.csv": "arm,item,run,v\n" + "".join(order)}).estimates
        for order in (lines, chance.sample(lines, len(lines)))
    )
    assert first == second
    assert first["e"].groups[0].lower is not None


def test_a_python_value_is_resampled_like_any_other(tmp_path):
    method = "interval = bootstrap(cluster = task, draws = 100)"
    spec = f"""tasks = 1..8  seeds = [1, 2]
    estimate e {{ value = python("own.py:f"), {method} }}
    estimate f {{ value = mean(max(x by task)), {method} }}"""
    plan = planned(tmp_path, spec, {"own.py": "def f(rows): ..."})

    def own(rows):
        return mean(rows["x"][rows["cluster"] == copy].max() for copy in set(rows["cluster"]))

    data = data_of(plan, lambda episode: {"x": number(episode) ** episode.seed % 7})
    results = analyse(plan, replace(data, load_python=lambda entry: own))
    assert figures(results, "e") == figures(results, "f")


@pytest.mark.parametrize(
    ("tasks", "value", "reason"),
    [("[1]", "mean(x)", "at least two clusters"), ("1..5", "mean(x where x == 1)", "over 1%")],
)
def test_an_interval_is_undefined_with_too_little_to_resample(tasks, value, reason, tmp_path):
    spec = f"tasks = {tasks} estimate e {{ value = {value}, interval = bootstrap(cluster = task) }}"
    found = figures(analysed(tmp_path, spec, lambda episode: {"x": number(episode)}))
    assert (found.value, found.lower, found.upper) == (1, None, None)
    assert reason in found.reason


def test_a_bootstrap_test_counts_draws_on_the_nulls_side(tmp_path):
    spec = "tasks = 1..20\n" + "\n".join(
        f"estimate {side} {{ value = mean(x), interval = bootstrap(cluster = task, draws = 999), "
        f"test = bootstrap_test(0, alternative = {side}) }}"
        for side in ("greater", "less", "two_sided")
    )
    results = analysed(tmp_path, spec, lambda episode: {"x": number(episode)})
    assert [figures(results, side).p for side in ("greater", "less", "two_sided")] == [0.001, 1, 0.002]
