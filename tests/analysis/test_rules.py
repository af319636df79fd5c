"""Claims and gates, and the ways to a wrong "supported" that they close."""

import pytest

from specdsl.analysis.data import RunData
from specdsl.analysis.evaluate import analyse
from tests.support.analysing import analysed, data_of, decision, figures, number, planned
from tests.support.compiling import compiled, error_codes

ERROR = {"status": "error"}


def cautions(results):
    return {caution.code: caution.message for caution in results.cautions}


def test_thirty_errors_in_a_hundred_do_not_read_as_a_perfect_score(tmp_path):
    spec = "tasks = 1..100 estimate e { value = mean(passed) } claim c { require high = e.value > 90% %s }"

    def result(episode):
        return ERROR if number(episode) <= 30 else {"passed": True}

    found = decision(analysed(tmp_path, spec.replace("%s", ""), result))
    assert found.outcome == "not_testable"
    assert "only 70 of the 100 planned episodes count" in found.reason
    allowed = analysed(tmp_path, spec.replace("%s", "min_counted = 70%"), result)
    assert decision(allowed).outcome == "supported"


def test_a_blank_cost_is_not_free(tmp_path):
    spec = "tasks = 1..3 claim c { require cheap = sum(price) < $1 }"
    found = decision(
        analysed(tmp_path, spec, lambda episode: {"price": None if number(episode) == 2 else 0.1})
    )
    assert found.outcome == "not_testable"
    assert "`price` is unknown in episode main/main/2/0" in found.reason


def test_ten_of_ten_clears_no_bar_on_an_interval_of_zero_width(tmp_path):
    spec = """tasks = 1..10  estimate e { value = mean(passed), interval = bootstrap(cluster = task) }
    estimate f { value = e.lower }
    claim c { require high = e.lower > 95% }  claim d { require high = f.value > 95% }"""
    results = analysed(tmp_path, spec, lambda episode: {"passed": True})
    assert (figures(results).lower, figures(results).upper) == (1, 1)
    assert decision(results).outcome == decision(results, "d").outcome == "not_testable"
    assert "zero-width" in cautions(results)


def test_constant_differences_have_no_p_and_keep_their_place_in_a_family(tmp_path):
    spec = """tasks = 1..8  arm a {}  arm b {}
    estimate e { pair = task, value = mean(a.x - b.x), test = t_test(a.x, b.x) }
    estimate f { pair = task, value = mean(a.passed - b.passed), test = mcnemar(a.passed, b.passed) }
    family all_tests { members = [e, f], adjust = holm }
    claim c { require sure = e.p_adjusted < 0.05 }"""
    results = analysed(
        tmp_path, spec, lambda e: {"x": number(e) / 10 + 0.1 * (e.arm == "a"), "passed": e.arm == "a"}
    )
    assert (figures(results).p, figures(results).p_adjusted) == (None, 1)
    assert figures(results, "f").p_adjusted == pytest.approx(2 * 2 / 256)
    assert decision(results).outcome != "supported"
    assert [estimate.secondary for estimate in results.estimates.values()] == [False, True]


def test_rounding_neither_misses_a_bar_nor_clears_one(tmp_path):
    gap = "mean(a.passed) - mean(b.passed)"
    spec = f"""tasks = 1..10  arm a {{}}  arm b {{}}
    claim c {{ require met = {gap} >= 20pp  require under = {gap} < 20pp }}"""
    found = decision(analysed(tmp_path, spec, lambda e: {"passed": number(e) <= {"a": 3, "b": 1}[e.arm]}))
    assert [criterion.met for criterion in found.criteria] == [True, False]


def test_repeats_are_collapsed_to_tasks_before_they_are_tested(tmp_path):
    spec = "tasks = 1..40 seeds = 1..5 estimate e { value = mean(%s), interval = wilson() }"
    head = 'environment python { entry = "env.py:run" } measure passed = bool\n'
    assert error_codes(compiled(tmp_path, head + spec % "passed")) == ["repeats-not-independent"]
    found = figures(analysed(tmp_path, spec % "all(passed by task)", lambda episode: {"passed": True}))
    assert found.lower == pytest.approx(40 / (40 + 1.959964**2))


@pytest.mark.parametrize(
    ("body", "outcome"),
    [
        ("require a = YES require b = YES", "supported"),
        ("require a = UNKNOWN require b = NO", "not_supported"),
        ("require a = UNKNOWN require b = YES", "not_testable"),
        ("assume a = NO require b = NO", "not_testable"),
        ("assume a = UNKNOWN require b = YES", "not_testable"),
        ("require a = UNKNOWN or YES", "supported"),
        ("require a = not UNKNOWN", "not_testable"),
        ("outcome p { when = NO } outcome q { when = YES } outcome r { when = UNKNOWN } outcome s {}", "q"),
        ("outcome p { when = UNKNOWN } outcome q { when = YES } outcome s {}", "not_testable"),
        ("outcome p { when = NO } outcome p { when = NO } outcome s {}", "s"),
    ],
)
def test_a_claim_reaches_its_outcome(body, outcome, tmp_path):
    spec = f"let YES = sum(x) > 0 let NO = sum(x) < 0 let UNKNOWN = sum(y) > 0 claim c {{ {body} }}"
    assert decision(analysed(tmp_path, spec, lambda episode: {"x": 1})).outcome == outcome


def test_a_claim_needs_only_the_arms_and_stages_that_it_reads(tmp_path):
    spec = """tasks = 1..4  arm a {}  arm b {}  stage one {}  stage two {}
    estimate e { from = one, value = mean(a.x) }      estimate twice { value = 2 * e.value }
    estimate f { from = one, value = mean(x) }        estimate through { value = 2 * f.value }
    claim named { require up = twice.value > 0 }      claim pooled { require up = through.value > 0 }
    claim filtered { from = one, where = arm == a, require up = mean(x) > 0 }
    claim unopened { from = two, min_counted = 0%, require none = count(x > 0) == 0 }"""

    def result(episode):
        if episode.stage == "two":
            return {"status": "not_run"}
        return ERROR if episode.arm == "b" else {"x": 1}

    results = analysed(tmp_path, spec, result)
    supported = {name for name in results.claims if decision(results, name).outcome == "supported"}
    assert supported == {"named", "filtered"}
    assert decision(results, "unopened").reason == "no episode of stage `two` ran"


def test_a_grouped_claim_is_decided_and_counted_for_each_group(tmp_path):
    spec = """tasks = 1..4  factor llm = [mini, big, huge]  estimate e { by = llm, value = mean(x) }
    claim c { by = llm, require up = e.value > if(llm == big, 5, 0) }"""
    results = analysed(
        tmp_path, spec, lambda e: ERROR if (e.levels["llm"], number(e)) == ("huge", 1) else {"x": 1}
    )
    assert [(group.key, group.outcome) for group in results.claims["c"].groups] == [
        (("mini",), "supported"),
        (("big",), "not_supported"),
        (("huge",), "not_testable"),
    ]


@pytest.mark.parametrize(
    "rule",
    [
        "claim c { pair = [task, seed], require up = mean(a.x + b.x) > 0 }",
        "estimate e { pair = [task, seed], value = mean(a.x + b.x) } claim c { require up = e.value > 0 }",
        "estimate e { by = seed, value = mean(a.x) } claim c { require up = all(e.value > 0) }",
        "claim c { require up = min(mean(a.x by seed)) > 0 }",
        "claim c { require up = mean(a.x where seed == 2) > 0 }",
    ],
)
def test_one_survivor_carries_no_claim_however_it_is_hidden(rule, tmp_path):
    spec = "tasks = 1..5 seeds = [1, 2] arm a {} arm b {} missing { min_counted = 10% } " + rule

    def result(episode):
        return (
            {"x": 1}
            if episode.seed == {"a": 1, "b": 2}[episode.arm] or (number(episode), episode.seed) == (1, 2)
            else ERROR
        )

    found = decision(analysed(tmp_path, spec, result))
    assert found.outcome == "not_testable"
    assert "one survivor carries no claim" in found.reason


def test_a_group_that_lost_every_row_holds_the_others_back(tmp_path):
    spec = "tasks = 1..10 let hard = task > 5 claim c { by = hard, require up = mean(x) > 0 }"
    results = analysed(tmp_path, spec, lambda episode: ERROR if number(episode) > 5 else {"x": 1})
    assert decision(results).outcome == "not_testable"


def test_a_stage_sized_to_nothing_supports_nothing(tmp_path):
    plan = planned(
        tmp_path, "stage one {} stage two {} claim c { from = two, require none = count(x > 0) == 0 }"
    )
    pilot_only = RunData(data_of(plan, lambda episode: {"x": 1}).episodes[:1])
    assert decision(analyse(plan, pilot_only)).reason == "stage `two` has no episodes"


def test_a_bound_within_bootstrap_noise_of_its_bar_is_flagged(tmp_path):
    spec = """tasks = 1..30  estimate e { value = mean(x), interval = bootstrap(cluster = task) }
    claim c { require up = e.lower > %s }"""

    def result(episode):
        return {"x": number(episode) ** 0.5}

    clear = analysed(tmp_path, spec % 1, result)
    assert not clear.cautions
    assert "bootstrap-noise" in cautions(analysed(tmp_path, spec % round(figures(clear).lower, 3), result))


def test_a_binding_rule_that_an_error_put_out_of_reach_is_not_testable(tmp_path):
    spec = "tasks = 1..3  claim c { binding = true, rows = live, require clean = all(passed) }"
    results = analysed(
        tmp_path, spec, lambda e: {"status": "error" if number(e) == 1 else "not_run"}, bound_by={"main": "c"}
    )
    assert decision(results).outcome == "not_testable"


def test_a_binding_rule_that_stopped_its_stage_fails_and_others_cannot_be_tested(tmp_path):
    spec = """tasks = 1..10  missing { min_counted = 10% }
    claim c { binding = true, min_counted = 100%, require high = mean(passed) >= 90% }
    claim d { require low = mean(passed) < 50% }"""
    results = analysed(
        tmp_path,
        spec,
        lambda e: {"passed": False} if number(e) < 3 else {"status": "not_run"},
        bound_by={"main": "c"},
    )
    assert (decision(results).outcome, decision(results, "d").outcome) == ("not_supported", "not_testable")
