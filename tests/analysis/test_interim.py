"""Early stopping, on made-up rows: boundaries, repeated intervals, p-values, futility and power."""

import json
import math
from dataclasses import replace
from pathlib import Path

import pytest
from scipy import stats

from specdsl.analysis.data import RunData
from specdsl.analysis.evaluate import analyse
from specdsl.analysis.interim.history import stops_at
from specdsl.analysis.power.simulate import simulate
from specdsl.methods.statistics.boundaries import SPENDING, alpha_crossed, boundaries
from specdsl.methods.statistics.proportions import tango
from specdsl.plan.interim import early_analyses, task_places
from specdsl.report.power_text import power_json, power_lines
from tests.support.analysing import analysed, data_of, decision, figures, planned

REFERENCE = json.loads(Path(__file__).with_name("statistics_reference.json").read_text())
CASES = [case for case in REFERENCE if case["method"].startswith("lan_demets")]
QUARTERS = [4.33263364604956, 2.96313159907004, 2.35904428310459, 2.01409014844103]  # from rpact

GAIN = "estimate e { pair = task, value = mean(b.passed - a.passed), interval = tango() %s }"
MCNEMAR = GAIN % ", test = mcnemar(b.passed, a.passed)"
BETTER = "claim c { require up = e.lower > 0 }"


class Study:
    """`result(place, episode)` gives an episode's measures from its task's place in the order."""

    def __init__(self, folder, rest, result, interim="at = 4", tasks="1..200", decides="c"):
        head = f"tasks = {tasks}\narm a {{}}\narm b {{}}\ninterim {{ decides = {decides}, {interim} }}\n"
        self.plan = planned(folder, head + rest)
        stage = self.plan.design.stages[0]
        self.places = task_places(stage, (task.id for task in stage.tasks))
        self.data = data_of(self.plan, lambda episode: result(self.places[episode.task.id], episode))

    def at(self, tasks):
        return analyse(self.plan, replace(self.data, stopped_at={"main": tasks}))

    def stops(self, tasks):
        return stops_at(self.plan, "main", self.data, tasks)

    def first_stop(self):
        sizes = early_analyses(self.plan.design.stages[0].interim, len(self.places))
        return next(filter(self.stops, sizes), None)


def pairs(gained, lost, of=50):
    """In each run of `of` tasks, only b passes the first `gained`, and only a the next `lost`."""

    def result(place, episode):
        place %= of
        passed = place >= gained if episode.arm == "a" else not gained <= place < gained + lost
        return {"passed": passed, "x": (place * 7 % 11) * (episode.arm == "b") - 3.0 * (episode.arm == "b")}

    return result


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_the_boundaries_equal_rpacts(case):
    given, spending = case["input"], case["method"].removeprefix("lan_demets_")
    shares, alpha = tuple(given["information"]), given["alpha"] / given["sides"]
    assert boundaries(shares, spending, alpha) == pytest.approx(case["expected"]["z"], abs=1e-5)
    spent = [given["sides"] * SPENDING[spending](alpha, share) for share in shares]
    assert spent == pytest.approx(case["expected"]["cumulative_alpha"], abs=1e-6)
    for place, z in enumerate(case["expected"]["z"]):
        assert alpha_crossed(shares, spending, place, z) == pytest.approx(alpha, rel=1e-4)


def test_small_analyses_are_skipped_and_the_boundaries_do_not_move(tmp_path):
    study = Study(tmp_path, GAIN % "" + BETTER, pairs(50, 0), tasks="1..101")
    assert (study.stops(26), study.first_stop()) == (None, 51)
    assert figures(study.at(51)).lower == pytest.approx(
        tango(51, 0, 51, 2 * stats.norm.cdf(QUARTERS[1]) - 1).lower
    )


@pytest.mark.parametrize(("tasks", "z"), list(zip((50, 100, 150, 200), QUARTERS, strict=True)))
def test_each_method_gives_its_own_interval_at_the_boundarys_level(tmp_path, tasks, z):
    methods = {
        "paired": "pair = task, value = mean(b.passed - a.passed), interval = tango(%s)",
        "score": "value = mean(b.passed), interval = wilson(%s)",
        "exact": "value = mean(b.passed), interval = clopper_pearson(%s)",
        "apart": "value = mean(b.passed) - mean(a.passed), interval = newcombe(%s)",
        "student": "value = mean(b.x), interval = t(%s)",
        "drawn": "value = mean(b.x), interval = bootstrap(cluster = task, draws = 8000, %s)",
    }

    def estimates(level):
        return "".join(f"estimate {name} {{ {body % level} }}\n" for name, body in methods.items())

    study = Study(tmp_path, estimates("") + "claim c { require up = paired.lower > 0 }", pairs(9, 4))
    fixed = planned(
        tmp_path,
        "tasks = 1..200 arm a {} arm b {}\n" + estimates(f"level = {2 * stats.norm.cdf(z) - 1:.15f}"),
    )
    rows = [row for row in study.data.episodes if study.places[row.episode.task.id] < tasks]
    found, expected = study.at(tasks), analyse(fixed, RunData(rows))
    for name in methods:
        ours, theirs = figures(found, name), figures(expected, name)
        if name == "drawn" and tasks == 50:
            assert (ours.lower, ours.upper) == (None, None)
            assert "under 10 of the 8,000 bootstrap draws" in ours.reason
        else:
            assert (ours.lower, ours.upper) == pytest.approx((theirs.lower, theirs.upper), abs=1e-6)


def test_a_level_too_near_one_for_a_float_still_gives_bounds(tmp_path):
    rest = "estimate e { value = mean(b.passed), interval = wilson() } claim c { require up = e.lower > 0.1 }"
    study = Study(tmp_path, rest, pairs(50, 0), "at = [5%]", "1..600")
    z = stats.norm.isf(2 * stats.norm.sf(stats.norm.isf(0.0125) / math.sqrt(0.05)))
    assert figures(study.at(30)).lower == pytest.approx(30 / (30 + z * z))


def test_p_is_the_smallest_alpha_crossed_and_families_adjust_it(tmp_path):
    rest = """
    estimate e { value = mean(b.x), interval = t(), test = t_test(b.x, 1) }
    estimate one { value = mean(b.x), test = t_test(b.x, 1, alternative = greater) }
    family both { members = [e, one], adjust = bonferroni }
    claim c { require up = e.p_adjusted < 0.05 }
    """
    study = Study(tmp_path, rest, pairs(0, 0))
    found = study.at(100)
    z = stats.norm.isf(stats.ttest_1samp([n % 50 * 7 % 11 - 3 for n in range(100)], 1).pvalue / 2)
    two, one = figures(found), figures(found, "one")
    assert boundaries((0.25, 0.5, 0.75, 1), "obrien_fleming", two.p / 2)[1] == pytest.approx(z, abs=1e-4)
    assert (one.p, two.p_adjusted) == pytest.approx((two.p / 2, 2 * two.p), rel=1e-5)
    assert (two.p < 0.05) == (two.lower > 1)


@pytest.mark.parametrize("bar", [-0.02, 0.03])
def test_futility_follows_the_formula_on_the_side_that_faces_the_bar(tmp_path, bar):
    value, ordinary = 0.01, tango(3, 2, 100)
    error = (value - ordinary.lower if bar < value else ordinary.upper - value) / stats.norm.isf(0.025)
    chance = stats.norm.cdf(((value - bar) / error - QUARTERS[3] * math.sqrt(0.5)) / math.sqrt(0.5))
    rest = GAIN % "" + f"claim c {{ require up = e.lower > {bar} }}"
    for futility, futile in ((chance * 1.001, True), (chance * 0.999, False)):
        study = Study(tmp_path, rest, pairs(3, 2, 100), f"at = 4, futility = {futility:.9f}")
        assert study.stops(100) is futile
        assert decision(study.at(100)).futile is futile


HOPELESS, OPEN, CLEAR = "e.lower > 40pp", "e.lower > 8pp", "e.lower > -30pp"


@pytest.mark.parametrize(
    ("claim", "outcome"),
    [
        (f"require r = {CLEAR}", "supported"),
        (f"require r = {OPEN}", None),
        (f"require r = {HOPELESS}", "not_supported"),
        (f"require r = {HOPELESS} and {OPEN}", "not_supported"),
        (f"require r = {HOPELESS}  require s = {OPEN}", "not_supported"),
        (f"require r = {HOPELESS} or {OPEN}", None),
        (f"require r = {HOPELESS} or e.upper < -20pp", "not_supported"),
        (f"require r = {HOPELESS} or {CLEAR}", "supported"),
        (f"assume n = e.n > 150  require r = {CLEAR}", None),
        (f"assume n = e.n > 150  require r = {HOPELESS}", None),
        (f"assume n = mean(y) > 1  require r = {HOPELESS}", None),
        ("require r = e.p < 0.05 and e.value > 0", None),
        ("require r = e.p < 0.05  require sign = e.value < 0", "not_supported"),
        ("require r = e.p < 0.5 and e.value > 0", "supported"),
        (f"outcome x {{ when = {HOPELESS} }} outcome y {{ when = {CLEAR} }} outcome z {{}}", "y"),
        (f"outcome x {{ when = {HOPELESS} }} outcome y {{ when = {OPEN} }} outcome z {{}}", None),
        (f"outcome x {{ when = {HOPELESS} }} outcome z {{}}", "not_supported"),
        ("require r = all(rate.lower > 65%)", None),
        ("require r = any(rate.lower > 65%)", "supported"),
        ("require r = all(rate.lower > 90%)", "not_supported"),
        ("require r = any(rate.lower > 90%)", None),
        ("require r = rate[a].upper < 50%", "not_supported"),
    ],
)
def test_when_a_rule_stops_its_stage(tmp_path, claim, outcome):
    rest = (
        MCNEMAR
        + f"estimate rate {{ by = arm, value = mean(passed), interval = wilson() }} claim c {{ {claim} }}"
    )
    study = Study(tmp_path, rest, pairs(11, 4))
    assert study.stops(100) is (outcome is not None)
    if outcome:
        found = decision(study.at(100))
        assert (found.outcome, "futile" in (found.reason or "")) == (outcome, outcome == "not_supported")


def test_no_discordant_pair_is_no_evidence_against_a_one_sided_test(tmp_path):
    rest = (
        GAIN % ", test = mcnemar(b.passed, a.passed, alternative = greater)"
        + "claim c { require r = e.p < 5% }"
    )
    assert not Study(tmp_path, rest, pairs(0, 0)).stops(50)
    assert Study(tmp_path, rest, pairs(0, 40)).stops(50)


def test_every_rule_and_group_must_be_settled(tmp_path):
    rest = f"""{MCNEMAR} claim c {{ require r = {CLEAR} }}
    gate g {{ require r = {OPEN} }} gate h {{ require r = {HOPELESS} }}"""
    assert not Study(tmp_path, rest, pairs(11, 4), decides="[c, g]").stops(100)
    study = Study(tmp_path, rest, pairs(11, 4), decides="[c, h]")
    assert study.stops(100)
    assert [decision(study.at(100), name).outcome for name in "cgh"] == ["supported", "fail", "fail"]
    grouped = """estimate e { by = arm, value = mean(passed), interval = wilson() }
    claim c { by = arm, require r = e.lower > if(arm == a, %s, 50%%) }"""
    assert [Study(tmp_path, grouped % bar, pairs(11, 4)).stops(100) for bar in ("50%", "72%")] == [
        True,
        False,
    ]


def test_all_does_not_hold_for_want_of_a_group_that_has_not_run(tmp_path):
    last = max(Study(tmp_path, MCNEMAR + BETTER, pairs(0, 0)).places.items(), key=lambda item: item[1])[0]
    rest = f"""estimate e {{ by = rare, value = mean(b.passed), interval = wilson() }}
    let rare = task == "{last}"
    claim c {{ require r = all(e.lower > 10%) }}"""
    assert Study(tmp_path, rest, pairs(0, 0)).first_stop() is None


def test_other_rules_read_ordinary_intervals_and_are_untestable_after_a_stop(tmp_path):
    rest = (
        MCNEMAR
        + BETTER
        + "claim other { require r = e.upper >= 0.229 } claim plain { require r = e.value > 0 }"
    )
    study = Study(tmp_path, rest, pairs(11, 4))
    for name in ("other", "plain"):
        assert decision(study.at(150), name).outcome == "not_testable"
        assert "stopped early" in decision(study.at(150), name).reason
    whole = study.at(200)
    [seen] = decision(whole, "other").criteria[0].observed
    assert seen.value == pytest.approx(tango(44, 16, 200).upper)
    assert seen.value < figures(whole).upper
    assert decision(whole, "plain").outcome == "supported"


def test_min_counted_is_judged_on_the_episodes_planned_so_far(tmp_path):
    def result(place, episode):
        return {"status": "error"} if place < 4 else pairs(30, 0)(place, episode)

    study = Study(tmp_path, MCNEMAR + BETTER, result)
    assert study.first_stop() == 100
    found = study.at(100)
    assert [(cell.counted, cell.planned) for cell in decision(found).coverage] == [(96, 100)] * 2
    assert (len(found.counted), sum(found.counted)) == (400, 192)


@pytest.mark.parametrize(("least", "outcome"), [("95%", "not_testable"), ("50%", "supported")])
def test_after_a_cap_the_unbroken_prefix_spends_what_remains(tmp_path, least, outcome):
    def result(place, episode):
        cut = place > 130 or (place, episode.arm) == (120, "a")
        return {"status": "cut"} if cut else pairs(11, 2)(place, episode)

    study = Study(tmp_path, MCNEMAR + BETTER + f"missing {{ min_counted = {least} }}", result)
    found = analyse(study.plan, study.data)
    z = boundaries((0.25, 0.5, 0.6), "obrien_fleming", 0.025)[-1]
    assert 1.96 < z < 1.97
    assert (figures(found).n, decision(found).outcome) == (120, outcome)
    assert figures(found).lower == pytest.approx(tango(33, 6, 120, 2 * stats.norm.cdf(z) - 1).lower)
    assert [each.analysis.tasks for each in found.interim["main"]] == [50, 100, 120]
    assert found.statuses.count("finished") == 261


def test_power_gives_the_spend_beside_the_fixed_designs(tmp_path):
    spec = f"""tasks = 1..120  arm a {{ expected_cost = $1 }}  arm b {{ expected_cost = $1 }}
    {MCNEMAR} {BETTER} interim {{ decides = c, at = 4 }}
    scenario sure {{ draw passed = bernoulli(if(arm == b, 100%, 0%)) }}
    scenario null {{ draw passed = bernoulli(50%) }}
    """
    plan = planned(tmp_path, spec)
    sure, null = (
        simulate(plan, plan.analysis.scenarios[n], RunData(()), runs, 1)
        for n, runs in (("sure", 3), ("null", 100))
    )
    found = power_json(sure)
    assert (found["cost"], found["fixed"]["cost"], found["capped"]) == (60, 240, 0)
    assert found["stops"] == {"main": [{"tasks": 30, "chance": 1.0}]}
    assert "$60.00, 25% of the fixed design's $240.00" in "\n".join(power_lines("sure", sure))
    assert null.claims[0].outcomes["supported"].value < 0.08
    assert 0.5 < null.cost / null.fixed.cost < 0.75

    spec += 'model agent { name = "openai/x", max_tokens = 9, price = { input = $1, output = $1 } }\n'
    capped = planned(tmp_path, spec.replace("at = 4", "at = 4, futility = none") + "budget { cost = $150 }")
    found = simulate(capped, plan.analysis.scenarios["null"], RunData(()), 5, 1)
    assert (found.cost, found.capped.value, found.claims[0].outcomes["not_testable"].value) == (150, 1, 1)
    assert simulate(capped, plan.analysis.scenarios["sure"], RunData(()), 2, 1).capped.value == 0


def test_power_carries_a_stopped_stage_to_the_gate_and_the_next_stage(tmp_path):
    plan = planned(
        tmp_path,
        """tasks = 1..120  arm a { expected_cost = $1 }
        stage pilot {}  stage main { after = g }  interim { decides = [g, c], at = 4 }
        estimate first { from = pilot, value = mean(passed), interval = wilson() }
        estimate second { from = main, value = mean(passed), interval = wilson() }
        gate g { require r = first.lower > 30% }  claim c { require r = second.lower > 80% }
        scenario sure { draw passed = bernoulli(100%) }  scenario never { draw passed = bernoulli(0%) }""",
    )
    sure, never = (simulate(plan, plan.analysis.scenarios[n], RunData(()), 2, 1) for n in ("sure", "never"))
    assert (sure.cost, sure.fixed.cost, sure.claims[0].outcomes["supported"].value) == (90, 240, 1)
    assert (never.cost, never.fixed.cost, never.gates[0].outcomes["fail"].value) == (30, 120, 1)


def test_tango_takes_two_bool_columns_of_one_row(tmp_path):
    spec = "tasks = 1..40 estimate e { value = mean(passed - other), interval = tango() }"
    found = analysed(tmp_path, spec, lambda e: {"passed": int(e.task.id) > 3, "other": int(e.task.id) < 31})
    assert (figures(found).lower, figures(found).upper) == (tango(10, 3, 40).lower, tango(10, 3, 40).upper)
