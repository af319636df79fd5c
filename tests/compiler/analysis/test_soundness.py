"""Generated blocks either get a diagnostic, or compile to something that the engine can work out."""

import random

from specdsl.analysis.evaluate import analyse
from tests.support.checker import compile_fragment, errors
from tests.support.synthetic import synthetic_data

PRELUDE = """
factor dd = [1, 2]
let load = dd * seed
let good = passed and score > 0.2
let rate = mean(passed)
let per_task = mean(score by task)
let n = count()
estimate whole { value = mean(score) }
estimate grouped { by = dd, value = mean(score), test = sign_flip(per_task, 0) }
estimate twice { by = [arm, dd], value = mean(score) }
"""
GRAMMAR = {
    "SIDE": ["", "", "a.", "b."],
    "KEY": ["task", "task", "seed", "dd", "arm", "load", "task.tier", "[dd, task]", "[seed, dd]", "SIDEnote"],
    "BOOL": [
        *[
            "SIDEpassed",
            "SIDEgood",
            "task.solved",
            "seed == 1",
            "arm == a",
            "task in [1, 2]",
            "task.tier == hard",
        ],
        *["NUMBER > NUMBER", "not (BOOL)", "(BOOL or BOOL)", "known(NUMBER)", "exact(SIDEnote, task.answer)"],
    ],
    "NUMBER": [
        *["SIDEscore", "SIDEscore", "SIDEpassed", "dd", "load", "task.fee / $1", "2", "(NUMBER - NUMBER)"],
        *["if(BOOL, NUMBER, NUMBER)", "default(task.size, 0)", "SCALAR"],
    ],
    "FILTER": ["", "", " where BOOL"],
    "SERIES": [
        *[
            "mean(NUMBERFILTER by KEY)",
            "count(BOOLFILTER by KEY)",
            "SIDEper_task",
            "grouped.value",
            "twice.value",
        ],
        *["(SERIES - SERIES)", "(SERIES * NUMBER)", "max(SERIESFILTER by KEY)"],
    ],
    "SCALAR": [
        *[
            "mean(NUMBERFILTER)",
            "mean(BOOLFILTER)",
            "mean(SERIESFILTER)",
            "median(NUMBER)",
            "SIDErate",
            "SIDEn",
        ],
        *[
            "whole.value",
            "grouped[2].p",
            "SERIES[1]",
            "max_drop(SERIES)",
            "crossing(SERIES, 0.5)",
            "(SCALAR - SCALAR)",
        ],
        *[
            "spearman(SERIES, SERIES)",
            "count(SERIES > 0.5)",
            "kappa(BOOL, BOOL)",
            "max(NUMBER where SERIES > 0)",
        ],
    ],
    "ROWS": [
        "",
        "",
        "pair = [task, seed, dd],",
        "where = BOOL,",
        "pair = [task, dd], where = seed == 1,",
        "rows = planned,",
    ],
    "GROUP": ["", "by = KEY,"],
    "METHOD": [
        *[
            "",
            "interval = bootstrap(KEY, draws = 8)",
            "interval = bootstrap(episode, draws = 8, strata = KEY)",
        ],
        *[
            "interval = t()",
            "interval = t(KEY)",
            "interval = wilson()",
            "interval = tango()",
            "interval = newcombe()",
        ],
        *["test = t_test(NUMBER, NUMBER)", "test = wilcoxon(SERIES, SERIES)", "test = mcnemar(BOOL, BOOL)"],
        *["test = trend(BOOL, NUMBER)", "test = fisher(BOOL, BOOL)", "test = binomial(SERIES > 0.5, 50%)"],
    ],
    "BLOCK": [
        *["estimate e { ROWS GROUP independent = true, value = SCALAR  METHOD }"] * 4,
        "claim c { ROWS GROUP require r = SCALAR > NUMBER }",
        "table t { ROWS GROUP columns = { x = NUMBER, y = SCALAR } }",
        "plot p { kind = line, ROWS x = KEY, value = SCALAR }",
    ],
}
# Reasons that only a tree of the wrong shape can give.
ILL_FORMED = ("has no single value", "has no value outside", "has several rows")


def generate(chance, text="BLOCK", steps=40):
    for _ in range(steps):
        found = [(text.index(symbol), symbol) for symbol in GRAMMAR if symbol in text]
        if not found:
            return text
        symbol = min(found)[1]
        text = text.replace(symbol, chance.choice(GRAMMAR[symbol]), 1)
    return generate(chance)


def is_accepted(folder, block):
    compilation = compile_fragment(folder, PRELUDE + block)
    if compilation.plan is None:
        assert errors(compilation)
        return False
    for failing in (0, 0.3, 1):
        results = repr(analyse(compilation.plan, synthetic_data(compilation, failing=failing)))
        assert [reason for reason in ILL_FORMED if reason in results] == []
    return True


def test_what_compiles_can_be_analysed(tmp_path):
    chance = random.Random(1)
    assert sum(is_accepted(tmp_path, generate(chance)) for _ in range(80)) >= 10
