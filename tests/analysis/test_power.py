"""`specdsl power`: the registered rules on simulated studies."""

import json
import math
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from specdsl.analysis.data import RunData, SourceRows
from specdsl.analysis.layout import planned_episodes
from specdsl.analysis.power.generators import ScenarioGenerator
from specdsl.analysis.power.judges import used_by_judges
from specdsl.analysis.power.simulate import simulate
from specdsl.analysis.power.sizes import resized
from specdsl.errors import InputError
from tests.support.analysing import planned
from tests.support.compiling import plan_of

CASES = json.loads(Path(__file__).with_name("statistics_reference.json").read_text())
GATEWAY = Path(__file__).parents[2] / "specs/gateway/gateway.prereg"
MODEL = 'model agent { name = "openai/local", max_tokens = 10, price = { input = $1, output = $1 } }\n'


def simulated(folder, spec, simulations=20, files=None, sources=None):
    plan = planned(folder, spec, files)
    return simulate(plan, plan.analysis.scenarios["s"], RunData((), sources or {}), simulations, seed=1)


def chances(rule):
    return {outcome: share.value for outcome, share in rule.outcomes.items() if share.times}


@pytest.mark.parametrize("case", [c for c in CASES if c["method"] == "mcnemar_power"], ids=lambda c: c["id"])
def test_simulated_power_matches_the_exact_power_of_mcnemar(case, tmp_path):
    n, only_a, only_b, alpha = case["input"].values()
    # The two independent rates whose pairs disagree this often in each direction.
    a = min(np.roots([1, -(1 + only_a - only_b), only_a]))
    spec = f"""tasks = 1..{n}  arm a {{}}  arm b {{}}
    estimate e {{ pair = task, value = mean(a.passed - b.passed), test = mcnemar(a.passed, b.passed) }}
    claim c {{ require differs = e.p <= {alpha} }}
    scenario s {{ draw passed = bernoulli(if(arm == a, {a:.9f}, {a - only_a + only_b:.9f})) }}"""
    [claim] = simulated(tmp_path, spec, 400).claims
    exact = case["expected"]["power"]
    assert claim.outcomes["supported"].value == pytest.approx(
        exact, abs=3 * math.sqrt(exact * (1 - exact) / 400)
    )


def test_draws_have_the_stated_mean_and_correlation_within_a_task(tmp_path):
    spec = """tasks = 1..5000  seeds = [1, 2]  scenario s {
      draw price = lognormal(mean = $2, sigma = 0.5, icc = 0.8)
      draw x = normal(3, 2)
      draw passed = bernoulli(50%, icc = 0.5) }"""
    plan = planned(tmp_path, spec)
    world = ScenarioGenerator(plan.analysis.scenarios["s"], {}, planned_episodes(plan.design), {})
    drawn = {name: np.reshape(cells, (-1, 2)) for name, cells in world.draw(np.random.default_rng(1)).items()}
    assert (drawn["price"].mean(), drawn["x"].mean(), drawn["x"].std()) == pytest.approx((2, 3, 2), abs=0.06)
    assert np.corrcoef(np.log(drawn["price"]).T)[0, 1] == pytest.approx(0.8, abs=0.02)
    assert np.corrcoef(drawn["x"].T)[0, 1] == pytest.approx(0, abs=0.05)
    # Two normals with correlation 1/2 are both negative a third of the time.
    assert drawn["passed"].all(axis=1).mean() == pytest.approx(1 / 3, abs=0.02)


def test_a_cap_cuts_the_last_batch_and_its_pairs_go_missing(tmp_path):
    spec = """tasks = 1..10  arm a { expected_cost = $1 }  arm b { expected_cost = $2 }
    budget { cost = $17 }  schedule { batch { arm = a }  batch { arm = b } }
    claim c { pair = task, min_counted = 30%, require prefix = count(a.passed and b.passed and task <= 3) == 3
              require only = count(a.passed) == 3 }
    claim d { require all_pass = all(passed) }
    scenario s { draw passed = bernoulli(100%) }"""
    power = simulated(tmp_path, MODEL + spec)
    assert (power.cost, power.capped.value) == (17, 1)
    assert [chances(claim) for claim in power.claims] == [{"supported": 1}, {"not_testable": 1}]


def test_each_arms_cap_and_an_episodes_limit_apply_to_drawn_costs(tmp_path):
    spec = """tasks = 1..10  arm a {}  arm b {}  budget per_arm { cost = $15 }
    budget per_episode { cost = $3 }
    missing { limit = score(passed = false), min_counted = 50% }
    claim c { require limited = count(b.passed) == 0 and count(not b.passed) == 5 and sum(a.cost) == $10 }
    scenario s { draw passed = bernoulli(100%)  draw cost = normal(if(arm == a, $1, $4), $0) }"""
    power = simulated(tmp_path, MODEL + spec)
    assert (power.cost, chances(power.claims[0])) == (25, {"supported": 1})


def test_a_stage_spends_only_when_its_gate_passes(tmp_path):
    spec = """arm a { expected_cost = $1 }  budget { cost = $100 }
    stage pilot {}  gate g { from = pilot, require ok = all(passed) }  stage full { after = g, seeds = 1..10 }
    claim c { from = full, require some = count() == 10 }  scenario s { draw passed = bernoulli(50%) }"""
    power = simulated(tmp_path, MODEL + spec, 60)
    opened = power.gates[0].outcomes["pass"].value
    assert 0.3 < opened < 0.7
    assert power.cost == pytest.approx(1 + 10 * opened)
    assert chances(power.claims[0]) == pytest.approx({"supported": opened, "not_testable": 1 - opened})


def test_a_binding_rule_saves_the_rest_of_its_stage(tmp_path):
    spec = """tasks = 1..20  arm a { expected_cost = $1 }  budget { cost = $100 }
    claim c { binding = true, require high = mean(passed) >= 90% }
    scenario s { draw passed = bernoulli(0%) }"""
    power = simulated(tmp_path, MODEL + spec, 3)
    assert (power.cost, chances(power.claims[0])) == (3, {"not_supported": 1})


def test_coverage_shows_an_interval_that_ignores_repeats(tmp_path):
    spec = """tasks = 1..10  seeds = 1..10
    estimate honest { value = mean(x), interval = t(cluster = task) }
    estimate naive { value = mean(x), interval = t(), independent = true }
    scenario s { draw x = normal(5, 1, icc = 0.8) }"""
    honest, naive = simulated(tmp_path, spec, 200).intervals
    assert honest.truth == pytest.approx(5, abs=0.06)
    assert honest.covered.value > 0.9 > 0.6 > naive.covered.value


def test_resampling_keeps_a_row_together_and_in_its_arm(tmp_path):
    rows = [
        {"arm": arm, "task": str(t), "x": t + 10 * (arm == "b"), "y": -t} for arm in "ab" for t in range(5)
    ]
    files = {"p.csv": "arm,task,x,y\n" + "".join(",".join(map(str, row.values())) + "\n" for row in rows)}
    spec = """tasks = 1..30  arm a {}  arm b {}  source p = file("p.csv")
    claim c { pair = task, require kept = all(b.x - a.x == 10 and a.y == -a.x), require varied = sd(a.x) > 0 }
    scenario s { draw x = resample(p)  draw y = resample(p) }"""
    [claim] = simulated(tmp_path, spec, files=files, sources={"p": SourceRows(rows)}).claims
    assert chances(claim) == {"supported": 1}


def test_a_column_that_is_not_drawn_is_named(tmp_path):
    [claim] = simulated(
        tmp_path, "claim c { require up = mean(x) > 0 } scenario s { draw y = normal(0, 1) }"
    ).claims
    assert chances(claim) == {"not_testable": 1}
    assert "`x` is unknown" in claim.untestable_because


def test_a_probability_out_of_range_names_its_episode(tmp_path):
    with pytest.raises(InputError, match=r"1\.5 for episode main/main/1/3"):
        simulated(tmp_path, "seeds = 1..3 scenario s { draw passed = bernoulli(seed / 2) }")


def test_added_seeds_join_the_batches_of_those_they_copy(tmp_path):
    plan = planned(tmp_path, "tasks = 1..2 seeds = [7, 9] schedule { batch { seed = 9 } batch { seed = 7 } }")
    episodes = planned_episodes(resized(resized(plan, "seeds", 3), "tasks", 5).design)
    assert len({episode.id for episode in episodes}) == 15
    assert {episode.seed: episode.batch for episode in episodes} == {7: 1, 9: 0, 10: 1}


def test_the_gateway_study_often_passes_no_drop_under_a_true_drop(cli):
    result = cli("power", GATEWAY, "--simulations", "30", "--json")
    found = result.json["scenarios"]["cheaper_but_worse"]
    assert (result.code, found["simulations"]) == (0, 30)
    assert 15 < found["cost"] <= 16
    assert sum(found["claims"]["beyond_37"].values()) == pytest.approx(1)
    assert 0.4 < found["criteria"]["beyond_37"]["no_drop"] < 0.95


SMALL = """tasks = 1..6  arm a {}  arm b {}
environment imported { file = "results.csv" }  measure passed = bool
estimate e { pair = task, value = mean(b.passed - a.passed), interval = tango() }
claim c { require better = e.lower > 0 }"""


def test_a_pilot_is_swept_over_tasks_and_plotted(cli, tmp_path):
    (tmp_path / "s.prereg").write_text(SMALL)
    rows = "".join(
        f"{arm},{task},{task <= most}\n" for arm, most in (("a", 2), ("b", 4)) for task in range(1, 7)
    )
    (tmp_path / "results.csv").write_text("arm,task,passed\n" + rows)
    assert "has no scenario" in cli("power", "s.prereg").err
    assert cli("execute", "s.prereg").code == 0
    command = ["power", "s.prereg", "--pilot", "s.run", "--simulations", "20", "--tasks", "60,3"]
    first, second = cli(*command, "--json", "--plot", "p.svg"), cli(*command, "--json")
    assert first.json == second.json
    sweep = first.json["scenarios"]["pilot"]["sweep"]
    assert [(point["tasks"], point["claims"]["c"]["supported"]) for point in sweep] == [(3, 0), (60, 1)]
    assert "c, under pilot" in (tmp_path / "p.svg").read_text()
    assert "List two seeds" in cli(*command[:4], "--seeds", "1,2").err
    for options in (["--tasks", "many"], ["--tasks", "9999999"], ["--plot", "p.svg"], ["--simulations", "0"]):
        assert cli(*command[:4], *options).code == 2


def test_a_resampled_reply_is_scored_against_its_own_question(cli, tmp_path):
    spec = """tasks = file("q.csv")  arm a {}  arm b {}
    environment imported { file = "results.csv" }  measure reply = text
    let correct = last_number(reply) == task.answer
    estimate gain { pair = task, value = mean(b.correct - a.correct), interval = tango() }
    claim c { require better = gain.lower > 0 }
    source earlier = file("results.csv")  scenario s { draw reply = resample(earlier) }"""
    (tmp_path / "s.prereg").write_text(spec)
    (tmp_path / "q.csv").write_text("question,answer\n" + "".join(f"q,{n}\n" for n in range(1, 41)))
    rows = "".join(f"a,{n},It is {n * (n % 2)}\nb,{n},It is {n}\n" for n in range(1, 41))
    (tmp_path / "results.csv").write_text("arm,task,reply\n" + rows)
    assert cli("execute", "s.prereg").code == 0
    found = cli("power", "s.prereg", "--pilot", "s.run", "--simulations", "20", "--json").json["scenarios"]
    for name in ("pilot", "s"):
        assert found[name]["intervals"]["gain"]["truth"] == pytest.approx(0.5, abs=0.08)


JUDGED = f"""tasks = 1..40  arm a {{}}  arm b {{}}  {MODEL} budget {{ cost = $1 }}
judge grade {{ model = agent, sees = [reply], prompt = "?", labels = ["good", "bad"] }}
judge better {{ model = agent, compare = [b, a], sees = [reply], prompt = "?" }}
"""


def test_a_judge_is_drawn_by_its_first_label_and_a_comparison_once_for_both_sides(tmp_path):
    spec = f"""{JUDGED} claim c {{
      require graded = all(b.grade == good) and all(a.grade == bad)
      require mirrored = count(b.better == win) == count(a.better == loss)
      require mostly = 50% < mean(b.better == win)
    }}
    scenario s {{ draw grade = bernoulli(if(arm == b, 100%, 0%))  draw better = bernoulli(80%) }}"""
    assert chances(simulated(tmp_path, spec).claims[0]) == {"supported": 1}


def test_a_pilots_judges_are_paid_for_outside_its_episodes(tmp_path):
    plan = planned(tmp_path, JUDGED + "claim c { require own = max(cost) < $0.002 }")
    columns = {"cost": 0.0, "reused_cost": 0.005}
    call = SimpleNamespace(purpose="judge", state="settled", episode="e", columns=columns)
    row = {"task": "1", "status": "finished", "cost": 0.001, **used_by_judges([call, call])["e"]}
    power = simulate(plan, [row | {"arm": arm} for arm in "ab"], RunData(()), 3, seed=1)
    assert (power.cost, chances(power.claims[0])) == (pytest.approx(80 * 0.011), {"supported": 1})


def test_a_built_in_column_that_needs_no_declaration_can_be_drawn(tmp_path):
    spec = f"""tasks = 1..9 {MODEL} budget {{ cost = $1 }} claim c {{ require no = max(blocked_calls) == 0 }}
    scenario s {{ draw blocked_calls = bernoulli(0%) }}"""
    assert chances(simulated(tmp_path, spec, 2).claims[0]) == {"supported": 1}


BOX = f"""seeds = 1..3 {MODEL} measure slipped = bool  budget per_episode {{ cost = $1 }}
environment agent_box {{ system = "Dig.", server = ["world"], score = "board" }}
"""


def simulated_box(folder, spec):
    plan = plan_of(folder, BOX + spec)
    return simulate(plan, plan.analysis.scenarios["s"], RunData(()), 2, seed=1)


@pytest.mark.parametrize(("treatment", "outcome"), [("keep", "supported"), ("exclude", "not_testable")])
def test_a_simulated_box_ends_at_its_limit(tmp_path, treatment, outcome):
    spec = f"""missing {{ limit = {treatment} }}  claim c {{ require clean = not any(slipped) }}
    estimate wakes {{ from = steps, value = count() }}  scenario s {{ draw slipped = bernoulli(0%) }}"""
    power = simulated_box(tmp_path, spec)
    assert chances(power.claims[0]) == {outcome: 1}
    assert any("`wakes` reads `steps`" in note for note in power.notes)


def test_the_last_box_can_break_a_live_binding_rule_and_stop_the_stage(tmp_path):
    spec = """missing { limit = keep }  schedule { order = listed }
    claim clean { binding = true, rows = live, require none = not any(slipped) }
    claim other { require ran = count() > 0 }
    scenario s { draw slipped = bernoulli(if(seed == 3, 100%, 0%)) }"""
    power = simulated_box(tmp_path, spec)
    assert [chances(claim) for claim in power.claims] == [{"not_supported": 1}, {"not_testable": 1}]
    assert any("`rows = live`" in note for note in power.notes)


def test_an_imported_pilot_loses_the_rows_that_its_file_lacked_and_meets_no_cap(cli, tmp_path):
    rows = [f"{arm},{task},1,1" for arm, tasks in (("a", 20), ("b", 10)) for task in range(1, tasks + 1)]
    (tmp_path / "r.csv").write_text("\n".join(["arm,task,passed,cost", *rows]))
    (tmp_path / "s.prereg").write_text(
        """tasks = 1..30  environment imported { file = "r.csv" }  arm a {}  arm b {}
        measure passed = bool  measure cost = money  budget { cost = $2 }
        claim whole { require x = mean(b.passed) > 0 }
        claim only_a { require x = mean(passed) > 0, where = arm == a }"""
    )
    cli.ok("execute", "s.prereg")
    [pilot] = (
        cli.ok("power", "s.prereg", "--pilot", "s.run", "--simulations", "3", "--json")
        .json["scenarios"]
        .values()
    )
    assert (pilot["claims"]["whole"]["not_testable"], pilot["claims"]["only_a"]["supported"]) == (1, 1)
    assert pilot["capped"] == 0
    assert "20 of 60 episodes" in pilot["notes"][0]
    assert "No cap limits" in pilot["notes"][1]
