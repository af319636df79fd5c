"""Every way in which a task's repeats can reach an interval or test, and every way to rule it out."""

import pytest

from tests.support.checker import compile_fragment, errors, plan_of

ONE_SEED = "seeds = [1]\n"
WILSON = "value = mean(a.passed), interval = wilson()"
PAIRED = "value = mean(a.passed - b.passed)"
BY_TASK = "mean(a.score by task), mean(b.score by task)"

REFUSED = {
    "seeds": ("", WILSON),
    "pooled arms": (ONE_SEED, "value = mean(passed), interval = clopper_pearson()"),
    "factor cells": (ONE_SEED + "factor dd = [1, 2]", WILSON),
    "stages": (ONE_SEED + "stage x {}\nstage y {}", f"from = [x, y], {WILSON}"),
    "calls": (ONE_SEED, "from = calls, value = mean(a.cost), interval = t()"),
    "steps": (ONE_SEED, "from = steps, value = mean(a.valid), interval = wilson()"),
    "cluster of episodes": ("", "value = mean(a.score), interval = bootstrap(cluster = episode)"),
    "cluster of seeds": ("", "value = mean(a.score), interval = t(cluster = seed)"),
    "cluster of task and seed": ("", "value = mean(a.score), interval = bootstrap([task, seed])"),
    "cluster of a measure": ("", "value = mean(a.score), interval = bootstrap(note)"),
    "tasks as strata": ("", "value = mean(a.score), interval = bootstrap(episode, strata = task)"),
    "collapsed but resampled by row": (
        "",
        "value = mean(mean(a.score by task)), interval = bootstrap(episode)",
    ),
    "collapsed by seed": ("", "value = mean(mean(a.score by seed)), interval = t()"),
    "series by seed": ("", "value = count(), test = t_test(mean(a.score by seed), mean(b.score by seed))"),
    "an estimate by seed": (
        "estimate f { by = seed, value = mean(score) }",
        "value = mean(f.value), interval = t()",
    ),
    "pairs": ("", f"pair = [task, seed], {PAIRED}, interval = tango()"),
    "paired test": ("", f"pair = [task, seed], {PAIRED}, test = wilcoxon(a.score, b.score)"),
    "test beside a sound interval": (
        "",
        "value = count(), interval = bootstrap(task), test = fisher(a.passed, b.passed)",
    ),
    "binomial": ("", "value = count(), test = binomial(a.passed, 50%)"),
    "trend": ("factor dd = [1, 2]", "value = count(), test = trend(a.passed, dd)"),
    "trend over seeds": ("", "value = count(), test = trend(a.passed, seed)"),
    "a filter on results": ("", f"where = passed, {WILSON}"),
    "a filter that may keep both seeds": ("", f"where = seed == 1 or passed, {WILSON}"),
    "groups of results": ("", f"by = note, {WILSON}"),
    "one task repeated": ("omit = seed == 2 and task != 3", WILSON),
    "python": ("", 'value = python("env.py:statistic"), interval = bootstrap(episode)'),
    "a file": ('source s = file("rows.csv")', "from = s, value = mean(x.pass), interval = wilson()"),
    "late labels": (
        'source s = later("l.csv", key = episode)',
        "from = s, value = mean(a.ok), interval = wilson()",
    ),
}
ALLOWED = {
    "one seed": (ONE_SEED, WILSON),
    "one task": ("tasks = [1]", "value = mean(passed), interval = wilson()"),
    "declared": ("", f"{WILSON}, independent = true"),
    "by seed": ("", f"by = seed, {WILSON}"),
    "by task": ("", f"by = task, {WILSON}"),
    "by a let of keys": ("let odd = seed == 1", f"by = odd, {WILSON}"),
    "a key filter": ("", f"where = seed == 1 and passed, {WILSON}"),
    "a filter inside the aggregate": (
        "",
        "value = mean(passed where seed == 1 and arm == a), interval = wilson()",
    ),
    "a filter to one task": ("", f"where = task.tier == easy, {WILSON}"),
    "omitted seeds": ("omit = seed == 2", WILSON),
    "stages with their own tasks": (
        ONE_SEED + "stage x { tasks = 1..5 }\nstage y { tasks = 6..9 }",
        f"from = [x, y], {WILSON}",
    ),
    "two arms of one seed": (ONE_SEED, "value = mean(a.passed) - mean(b.passed), interval = newcombe()"),
    "pairs of one seed": (ONE_SEED, f"pair = task, {PAIRED}, interval = bootstrap(episode)"),
    "pairs by seed": ("", f"pair = [task, seed], by = seed, {PAIRED}, test = mcnemar(a.passed, b.passed)"),
    "clusters of tasks": ("", "value = mean(score), interval = t(cluster = task)"),
    "clusters coarser than tasks": ("", "value = mean(score), interval = bootstrap(task.tier)"),
    "clustered calls": (
        "",
        "from = calls, value = mean(cost), interval = bootstrap(task), test = bootstrap_test(0)",
    ),
    "collapsed": ("", "value = mean(any(passed by task)), interval = wilson()"),
    "collapsed test": ("", f"value = count(), test = sign_flip({BY_TASK})"),
    "an estimate by task": (
        "estimate f { by = task, value = mean(score) }",
        "value = mean(f.value), interval = t()",
    ),
    "trend with one episode at each level": (
        ONE_SEED + "factor dd = [1, 2]",
        "value = count(), test = trend(a.passed, dd)",
    ),
    "a file by domain": (
        'source s = file("rows.csv")',
        "from = s, by = domain, value = mean(x.pass), interval = wilson()",
    ),
}


@pytest.mark.parametrize(("design", "estimate"), REFUSED.values(), ids=REFUSED)
def test_refused(tmp_path, design, estimate):
    found = errors(compile_fragment(tmp_path, f"{design}\nestimate e {{ {estimate} }}"))
    assert [error.code for error in found] == ["repeats-not-independent"]


@pytest.mark.parametrize(("design", "estimate"), ALLOWED.values(), ids=ALLOWED)
def test_allowed(tmp_path, design, estimate):
    compiled = plan_of(tmp_path, f"{design}\nestimate e {{ {estimate} }}").analysis.estimates["e"]
    assert compiled.interval or compiled.test


@pytest.mark.parametrize(
    ("design", "settings", "pair"),
    [
        ("", "pair = [task, seed]", ["task", "seed"]),
        ("", "pair = task, by = seed", ["task", "seed"]),
        ("", "pair = task, where = seed == 2", ["task", "seed"]),
        (ONE_SEED, "pair = task, by = task.tier", ["task"]),
        (ONE_SEED + "stage x { arms = [a] }\nstage y { arms = [b] }", "from = [x, y], pair = task", ["task"]),
    ],
)
def test_groups_and_key_filters_complete_a_pair_key(tmp_path, design, settings, pair):
    selection = (
        plan_of(tmp_path, f"{design}\nestimate e {{ {settings}, {PAIRED} }}")
        .analysis.estimates["e"]
        .selection
    )
    assert ([key.name for key in selection.pair], selection.qualifiers) == (pair, ("a", "b"))
