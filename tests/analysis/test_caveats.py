"""Caveats that follow from rows, and the rules on unknown rows, on made-up episodes."""

import itertools
import random

import pytest

from benchmarks import caveats as simulations
from specdsl.analysis.evaluate import analyse
from tests.support.analysing import data_of, decision, figures, number, planned
from tests.support.doubting import doubted

ERROR = {"status": "error"}
ARMS = "arm a {}  arm b {}\n"
GAIN = "estimate e { pair = task, value = mean(b.passed - a.passed), interval = tango() }\n"
METERED = """model agent { name = "scripted", script = "env.py:run", max_tokens = 1, price = free }
budget { calls = 999 }"""


@pytest.fixture
def study(tmp_path):
    return lambda spec, result, **more: doubted(planned(tmp_path, spec), result, **more)


def caveats(results, name="c"):
    return {caveat.code: caveat.text for caveat in decision(results, name).caveats}


def test_exclusions_are_tried_with_each_arm_against_the_other(study):
    spec = f"""tasks = 1..40  {ARMS} let right = reply == "yes"
    claim c {{ pair = task, require ahead = mean(a.right - b.right) >= 20pp }}
    claim d {{ pair = task, require ahead = mean(a.right - b.right) >= 5pp }}"""

    def result(episode):
        if number(episode) == {"a": 1, "b": 40}[episode.arm]:
            return ERROR
        return {"reply": "yes" if number(episode) <= {"a": 28, "b": 20}[episode.arm] else "no"}

    results = study(spec, result)
    assert caveats(results) == {
        "missing-could-overturn": "The result is in doubt for 1 of 40 episodes in `a` and 1 of 40 in `b` "
        "(2 did not count), and counting them differently could make this claim `not_supported`."
    }
    assert caveats(results, "d") == {}


def test_excluded_episodes_bring_their_costs_from_the_books(study):
    spec = f"""tasks = 1..100  {ARMS} {METERED}
    estimate e {{ pair = task, value = sum(b.cost) / sum(a.cost) - 1, interval = bootstrap(cluster = task) }}
    claim c {{ require saves = e.upper < -37% }}"""

    def costing(runaway):
        def result(episode):
            if episode.arm == "b" and number(episode) % 25 == 0:
                return {"status": "error", "cost": runaway}
            return {"cost": 0.02 if episode.arm == "b" else 0.03 + 0.01 * (number(episode) % 3)}

        return study(spec, result)

    assert decision(costing(1)).outcome == "supported"
    assert (
        "put `e` at 48% and make this claim `not_supported`" in caveats(costing(1))["missing-could-overturn"]
    )
    assert caveats(costing(0.03)) == {}


def test_causes_that_are_harmless_alone_are_varied_together(study):
    spec = f"""tasks = 1..100  {ARMS} missing {{ limit = score(passed = false) }}
    claim c {{ pair = task, require ahead = mean(b.passed) - mean(default(a.passed, false)) > 6pp }}"""
    faults = {96: {"passed": False, "truncated": True}, 97: {"passed": False, "blocked": True}, 98: {}}
    faults |= {99: {"status": "limit"}, 100: ERROR}

    def with_faults(tasks):
        def result(episode):
            if episode.arm == "a" and number(episode) in tasks:
                return faults[number(episode)]
            return {"passed": number(episode) <= (60 if episode.arm == "b" else 49)}

        return caveats(study(spec, result))

    [(code, text)] = with_faults(faults).items()
    assert code == "missing-could-overturn"
    assert "(1 did not count, 1 scored by `missing`, 1 truncated, 1 blocked and 1 defaulted)" in text
    assert all(with_faults(four) == {} for four in itertools.combinations(faults, 4))


@pytest.mark.parametrize("cause", ["truncated", "blocked"])
@pytest.mark.parametrize(
    "rule",
    [
        GAIN + "claim c { require up = e.lower > 0pp }",
        "estimate e { pair = task, value = mean(b.passed - a.passed), test = mcnemar(b.passed, a.passed) }"
        "claim c { require up = e.p < 0.05 }",
        "estimate e { by = arm, value = mean(passed), interval = wilson() }"
        ' claim c { require up = e.lower["b"] > e.upper["a"] }',
        "claim c { require up = count(b.passed) > count(a.passed) + 5 }",
    ],
)
def test_an_arm_that_lost_by_its_replies_being_cut_is_flagged(study, cause, rule):
    def losing(tasks):
        def result(episode):
            cut = episode.arm == "a" and number(episode) <= tasks
            return {"passed": episode.arm == "b" and number(episode) > 8, cause: cut}

        return study(f"tasks = 1..40 {ARMS} {rule}", result)

    assert decision(losing(40)).outcome == "supported"
    assert "40 of 40 episodes in `a` and 0 of 40 in `b`" in caveats(losing(40))[f"{cause}-replies"]
    assert caveats(losing(2)) == {}


def test_levels_of_a_factor_and_kinds_of_task_are_tried_against_each_other(study):
    spec = """tasks = 1..100  missing { min_counted = 80% }
    estimate e { where = task <= 50, value = mean(passed) }
    estimate f { where = task > 50, value = mean(passed) }
    claim c { require gap = e.value - f.value > 10pp }"""

    def result(episode):
        return (
            ERROR
            if number(episode) % 10 == 0
            else {"passed": number(episode) % 50 < (30 if number(episode) <= 50 else 22)}
        )

    assert decision(results := study(spec, result)).outcome == "supported"
    assert "missing-could-overturn" in caveats(results)


def test_no_filling_of_missing_passes_changes_an_outcome_that_has_no_caveat(tmp_path):
    spec = f"""tasks = 1..24  {ARMS} missing {{ min_counted = 50% }} {GAIN}
    estimate f {{ value = mean(b.passed), interval = wilson() }}
    claim c {{ require up = e.lower > -10pp or f.lower > 60% }}
    claim d {{ require up = e.value > 10pp, require high = f.value > 70% }}"""
    plan, seen = planned(tmp_path, spec), set()
    for seed in range(12):
        dice = random.Random(seed)
        rows = {
            (arm, task): dice.random() < rate
            for arm, rate in (("a", 0.6), ("b", 0.75))
            for task in range(1, 25)
        }
        lost = dice.sample(sorted(rows), 3)

        def given(values):
            return lambda e: ERROR if (passed := values[e.arm, number(e)]) is None else {"passed": passed}

        results = doubted(plan, given(rows | dict.fromkeys(lost)))
        fillings = itertools.product([False, True], repeat=3)
        others = [
            analyse(plan, data_of(plan, given(rows | dict(zip(lost, f, strict=True))))) for f in fillings
        ]
        for name in "cd":
            could = {decision(other, name).outcome for other in others} != {decision(results, name).outcome}
            assert ("missing-could-overturn" in caveats(results, name)) == could
            seen.add(could)
    assert seen == {True, False}


def test_a_missing_amount_with_no_bounds_could_overturn_a_mean_but_not_a_median(study):
    spec = "tasks = 1..100 claim c { require high = mean(x) > 1 } claim d { require high = median(x) > 1 }"
    results = study(spec, lambda episode: ERROR if number(episode) == 1 else {"x": number(episode)})
    assert list(caveats(results)) == ["missing-could-overturn"]
    assert caveats(results, "d") == {}


def test_what_cannot_be_varied_is_never_called_harmless(study):
    spec = (
        "tasks = 1..100 estimate e { value = kappa(passed, other) } claim c { require agree = e.value > 0.2 }"
    )

    def result(episode):
        return ERROR if number(episode) == 1 else dict.fromkeys(("passed", "other"), number(episode) % 2 == 0)

    assert "`e` cannot be tried with other values" in caveats(study(spec, result))["missing-could-overturn"]
    inline = "tasks = 1..100 claim c { require agree = kappa(passed, other) > 0.2 }"
    assert "this claim cannot be tried" in caveats(study(inline, result))["missing-could-overturn"]


def hiding(tasks, value=lambda episode: episode.arm == "b" or number(episode) % 2 == 0):
    """The arm `b` has no result for its first tasks."""

    def result(episode):
        hidden = episode.arm == "b" and number(episode) <= tasks
        return (
            {} if hidden else {"passed": bool(value(episode)), "x": value(episode) + number(episode) / 1000}
        )

    return result


@pytest.mark.parametrize(
    "estimate",
    [
        "pair = task, value = mean(b.passed - a.passed where known(b.passed) and known(a.passed))",
        "pair = task, where = known(b.passed - a.passed), value = mean(b.passed - a.passed)",
        "where = known(passed), value = mean(b.passed) - mean(a.passed)",
        "value = mean(b.passed where known(b.passed)) - mean(a.passed)",
        "value = mean(mean(b.passed by task) where known(mean(b.passed by task))) - mean(a.passed)",
    ],
)
def test_rows_that_known_drops_are_missing(study, estimate):
    spec = f"tasks = 1..100 {ARMS} estimate e {{ {estimate} }} claim c {{ require up = e.value > 20pp }}"
    many = study(spec, hiding(50))
    assert decision(many).outcome == "not_testable"
    assert "only 50 of its 100" in decision(many).reason
    assert "unknown-values" in caveats(many)
    harmless = study(spec, hiding(10))
    assert (decision(harmless).outcome, list(caveats(harmless))) == ("supported", ["unknown-values"])
    assert decision(study(spec, hiding(50), rules_version=1)).outcome == "supported"


def test_unknown_amounts_and_audits_stand_with_a_caveat(study):
    spec = f"""tasks = 1..100 {ARMS}
    estimate e {{ pair = task, where = known(b.x), value = mean(b.x - a.x) }}
    estimate audit {{ value = mean(b.passed where known(b.passed)) }}
    claim c {{ require up = e.value > 0.2 }}
    claim d {{ assume sound = audit.value > 90%, require half = mean(a.passed) >= 50% }}"""
    results = study(spec, hiding(50))
    assert [decision(results, name).outcome for name in "cd"] == ["supported"] * 2
    assert set(caveats(results)) == {"unknown-values", "missing-could-overturn"}
    assert set(caveats(results, "d")) == {"unknown-values"}


def test_each_group_has_its_own_caveats(study):
    spec = f"""tasks = 1..100 {ARMS} estimate e {{ by = arm, value = mean(passed where known(passed)) }}
    claim c {{ by = arm, require high = e.value > 45% }}"""
    first, second = study(spec, hiding(60)).claims["c"].groups
    assert (first.outcome, first.caveats) == ("supported", ())
    assert second.outcome == "not_testable"
    assert "60 of 100 episodes in `b`" in second.caveats[-1].text


def test_a_filter_on_a_result_is_flagged_and_one_on_a_key_is_not(study):
    spec = f"""tasks = 1..40 {ARMS}
    estimate e {{ value = mean(x where passed) }}
    estimate f {{ value = mean(x where task <= 3) }}
    claim c {{ require high = e.value > 0 }}
    claim d {{ assume enough = f.n >= 30, require high = f.value > 0 }}
    claim g {{ require most = count(where passed) / count() > 50% }}"""
    results = study(spec, hiding(0))
    assert caveats(results) == {
        "filtered-on-result": "The filter `passed` dropped 20 of the 80 episodes of `e`: "
        "20 of 40 episodes in `a` and 0 of 40 in `b`."
    }
    assert (figures(results).n, figures(results, "f").n) == (60, 6)
    assert decision(results, "d").outcome == "not_testable"
    assert caveats(results, "d") == caveats(results, "g") == {}


@pytest.mark.parametrize("key", ["passed", "reply", "size"])
def test_a_group_that_a_result_chose_is_a_filter(study, key):
    spec = f"""tasks = 1..40  let size = round(x)  let half = task <= 20
    estimate e {{ by = {key}, value = mean(x) }}
    estimate planned {{ by = half, value = mean(x) }}
    claim c {{ by = {key}, require high = e.value > 0 }}
    claim own {{ by = {key}, require high = mean(x) > 0 }}
    claim some {{ require high = any(e.value > 0) }}
    claim best {{ require high = max(mean(x by {key})) > 0 }}
    claim fair {{ by = half, require high = planned.value > 0 }}
    claim fair_too {{ require high = any(planned.value > 0) }}"""
    results = study(spec, lambda e: {"passed": (few := number(e) <= 10), "reply": str(few), "x": 1 + few})
    for name in ("c", "own"):
        [[many], [few]] = (group.caveats for group in results.claims[name].groups)
        assert many.code == few.code == "filtered-on-result"
        assert ("dropped 10 of the 40" in many.text, "dropped 30 of the 40" in few.text) == (True, True)
    assert f"one group of `{key}`" in caveats(results, "some")["filtered-on-result"]
    assert set(caveats(results, "best")) == {"filtered-on-result"}
    assert not any(group.caveats for name in ("fair", "fair_too") for group in results.claims[name].groups)


@pytest.mark.parametrize(
    ("arms", "value", "flagged"),
    [
        ("", "mean(x >= tau.value where passed)", False),
        ("", "mean(tau.value <= x where not passed)", False),
        ("", "mean(x >= tau.value where passed and x > 12)", True),
        ("", "mean(x >= 3 where passed)", True),
        (ARMS, "mean(x >= tau.value where passed)", True),
    ],
)
def test_the_recall_of_a_fitted_threshold_is_no_filter(study, arms, value, flagged):
    spec = f"""{arms} stage fit {{ tasks = 1..10 }} stage test {{ tasks = 11..30 }}
    estimate tau {{ from = fit, value = cutoff(passed, x) }}
    estimate e {{ from = test, value = {value} }}
    claim c {{ require high = e.value > 50% }}"""
    results = study(spec, lambda episode: {"passed": number(episode) % 2 == 0, "x": number(episode)})
    assert ("filtered-on-result" in caveats(results)) == flagged


@pytest.mark.parametrize(
    ("value", "sizes"),
    [
        ("mean(mean(x by task) where mean(x by task) > 7)", [6, 6]),
        ("mean(mean(x where seed == 1 by task) where any(x > 7 by task))", [3, 3]),
        ("max(mean(mean(x by [task, seed]) where mean(x by [task, seed]) > 8 by seed))", [4, 4]),
        ("mean(mean(x by task) where mean(x by task) > 7) - mean(x)", [20, 20]),
    ],
)
def test_n_follows_a_filter_on_a_series(study, value, sizes):
    spec = f"tasks = 1..10 seeds = [1, 2] {ARMS} estimate e {{ by = arm, value = {value} }}"
    results = study(spec, lambda episode: {"x": number(episode)})
    assert [group.n for group in results.estimates["e"].groups] == sizes


def test_arms_that_each_have_enough_episodes_may_still_have_few_pairs(study):
    spec = f"""tasks = 1..20 {ARMS} missing {{ min_counted = 50% }} {GAIN}
    claim c {{ require up = e.value > 0pp }}"""

    def result(episode):
        kept = number(episode) <= 12 if episode.arm == "a" else number(episode) >= 10
        return {"passed": episode.arm == "b"} if kept else ERROR

    assert caveats(study(spec, result))["few-pairs"] == (
        "Only 3 of the 20 planned pairs of `e` are whole, where `min_counted` is 50%; "
        "12 of 20 episodes in `a` and 11 of 20 in `b` count."
    )


@pytest.mark.parametrize(
    ("condition", "outcome"),
    [
        ("early.value > 70% or both.value > 70%", "supported"),
        ("both.value > 70% or (early.value > 70% and early.n > 5)", "supported"),
        ("early.value > 95% or both.value > 70%", "not_testable"),
        ("early.value > 70% and both.value > 70%", "not_testable"),
    ],
)
def test_an_or_is_decided_by_the_side_whose_stage_ran(study, condition, outcome):
    spec = f"""stage first {{ tasks = 1..40 }}  stage rest {{ after = unclear, tasks = 41..100 }}
    estimate early {{ from = first, value = mean(passed) }}
    estimate both {{ from = [first, rest], value = mean(passed) }}
    gate unclear {{ require low = early.value <= 70% }}  claim c {{ require high = {condition} }}"""
    results = study(
        spec, lambda e: {"passed": number(e) % 10 > 0} if e.stage == "first" else {"status": "not_run"}
    )
    assert (decision(results).outcome, caveats(results)) == (outcome, {})


def test_a_scored_episode_keeps_the_other_measures_that_it_reported(study):
    spec = "tasks = 1..3 missing { error = score(passed = false) } estimate e { value = sum(price) }"

    def result(episode):
        return {"status": "error", "price": 5} if number(episode) == 3 else {"passed": True, "price": 1}

    assert figures(study(spec, result)).value == 7


def test_a_model_that_changed_and_a_request_that_was_altered_are_flagged(study):
    def result(episode):
        late = episode.arm == "b"
        return {
            "passed": late,
            "agent_model": "m-12" if late else "m-06",
            "altered": ("dropped `seed`",) * late,
        }

    spec = f"""tasks = 1..10 {METERED} {GAIN} claim c {{ require up = e.lower > 0pp }}
    claim d {{ require low = mean(a.passed) < 50% }}"""
    results = study(ARMS + spec, result)
    assert caveats(results) == {
        "model-changed": "The model `scripted` answered as `m-06` in 10 of 10 episodes in `a` and 0 of 10 in "
        "`b`; as `m-12` in 10 of 10 episodes in `b` and 0 of 10 in `a`.",
        "request-altered": "The meter dropped `seed` in requests to `agent`, in 10 of 10 episodes in `b` and "
        "0 of 10 in `a`.",
    }
    assert caveats(results, "d") == {}
    two_models = 'arm a {} arm b { agent.api_base = "http://127.0.0.1:1" }'
    assert "model-changed" not in caveats(study(two_models + spec, result))


def test_sound_studies_seldom_have_a_caveat():
    assert simulations.sound(5, 100, errors=0) == {"better": 0, "cheaper": 0}
    assert max(simulations.sound(20, 200, errors=0.01).values()) <= 0.05


@pytest.mark.parametrize(
    ("condition", "outcome", "code"),
    [
        ('mean(passed by reply)["sure"] > 70%', "supported", "filtered-on-result"),
        ('by_reply["sure"].value > 70%', "supported", "filtered-on-result"),
        ('count(passed) / count(reply == "sure") > 70%', "supported", "filtered-on-result"),
        ("count(known(said) and said) / count(known(said)) > 70%", "not_testable", "unknown-values"),
        ("count(passed by arm)[main] / count(heard by arm)[main] > 70%", "not_testable", "unknown-values"),
        ("mean(said by heard)[true] > 70%", "not_testable", "unknown-values"),
        ('by_reply["sure"].value > by_reply["unsure"].value', "supported", None),
        ("count(passed) / count(not passed) > 0.5", "supported", None),
        ("count() / count(passed) < 3", "supported", None),
    ],
)
def test_a_filter_needs_no_where(study, condition, outcome, code):
    spec = f"""tasks = 1..40  measure said = bool  let heard = known(said)
    estimate by_reply {{ by = reply, value = mean(passed) }}
    claim c {{ require high = {condition} }}"""

    def result(episode):
        if number(episode) > 20:
            return {"passed": False, "reply": "unsure"}
        return {"passed": number(episode) <= 16, "said": number(episode) <= 16, "reply": "sure"}

    results = study(spec, result)
    assert decision(results).outcome == outcome
    assert "dropped 20 of the 40 episodes" in caveats(results)[code] if code else not caveats(results)
