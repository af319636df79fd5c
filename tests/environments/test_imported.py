import json

import pytest

from specdsl.analysis.layout import planned_episodes
from specdsl.compiler.pipeline import compile_spec
from specdsl.errors import InputError
from specdsl_environments.imported import read_results
from tests.support.harness_files import (
    inspect_eval,
    inspect_json,
    inspect_sample,
    json_lines,
    lm_eval_sample,
    promptfoo_output,
    promptfoo_result,
    tau2_results,
    tau2_simulation,
)

TWO_TASKS = 'tasks = ["x", "y"]\n'
TWO_ARMS = "arm a {}\narm b {}\n"


@pytest.fixture
def imported(tmp_path):
    def read(design, content=None, settings="", **files):
        for name, data in ({"r": content} | files).items():
            if data is not None:
                (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        spec = tmp_path / "s.prereg"
        spec.write_text(f'environment imported {{ file = "r" {settings} }}\nmeasure passed = bool\n{design}')
        compiled = compile_spec(spec)
        assert compiled.plan, compiled.diagnostics
        return read_results(compiled.plan, planned_episodes(compiled.plan.design), tmp_path)

    return read


def passes(result):
    return {id.removeprefix("main/"): outcome.measures["passed"] for id, outcome in result.outcomes.items()}


def test_rows_find_their_episodes_in_plan_order(imported):
    rows = "Arm,Task,Trial,Pass,cost\nB-2,y,1.0,no,\na,x,2,yes,$1.25\n"
    design = TWO_TASKS + 'seeds = [1, 2]\narm a {}\narm b { environment.label = "B-2" }\nmeasure cost = money'
    result = imported(design, rows, 'columns = { passed = "pass", seed = "trial" }')
    assert [(id, outcome.measures) for id, outcome in result.outcomes.items()] == [
        ("main/a/x/2", {"cost": 1.25, "passed": True}),
        ("main/b/y/1", {"cost": None, "passed": False}),
    ]
    [file] = result.files
    assert (file.path, file.format, file.data, file.rows, file.skipped) == ("r", "table", rows.encode(), 2, 0)


def test_a_key_that_the_plan_has_one_of_is_not_read(imported):
    rows = "task,seed,stage,status,passed\nx,626729,late,error,1\ny,0,late,error,0\n"
    result = imported(TWO_TASKS, rows)
    assert passes(result) == {"main/x/0": True, "main/y/0": False}
    assert {outcome.status for outcome in result.outcomes.values()} == {"finished"}


def test_one_seed_or_task_can_be_picked_from_several(imported):
    rows = "task,seed,passed\nx,1,0\nx,2,1\ny,1,0\ny,2,0\n"
    result = imported('tasks = ["x"]\nseeds = [2]', rows, "unplanned = skip")
    assert passes(result) == {"main/x/2": True}
    assert result.files[0].skipped == 3


def test_skipped_rows_are_not_judged(imported):
    result = imported(TWO_TASKS, "task,passed\nx,1\nz,maybe\nz,1\n", "unplanned = skip")
    assert (passes(result), result.files[0].skipped) == ({"main/x/0": True}, 2)


def test_factor_levels_match_by_value(imported):
    design = 'factor t = [0.5, 2]\nfactor cot = [true, false]\nfactor lang = ["en"]'
    rows = "t;cot;lang;passed\n0,50;YES;EN;1\n2;0;EN;0\n2;0;de;1\n"
    assert passes(imported(design, rows, "unplanned = skip")) == {
        "main/cot=True/lang=en/t=0.5/1/0": True,
        "main/cot=False/lang=en/t=2/1/0": False,
    }


def test_each_arm_may_have_its_own_file_or_its_own_column(imported):
    expected = {"a/x/0": True, "b/x/0": False}
    files = TWO_TASKS + 'arm a {}\narm b { environment.file = "b.csv" }'
    assert passes(imported(files, "task,passed\nx,1\n", **{"b.csv": "task,passed\nx,0\n"})) == expected
    wide = TWO_TASKS + 'arm a {}\narm b { environment.columns = { passed = "second" } }'
    assert passes(imported(wide, "task,passed,second\nx,1,0\n")) == expected


def test_stages_share_a_file(imported):
    design = 'tasks = ["x"]\nstage pilot {}\nstage full_run { factor dd = [1, 2] }'
    result = imported(design, "stage,dd,passed\npilot,,1\nfull-run,2,0\n")
    assert passes(result) == {"pilot/main/x/0": True, "full_run/main/dd=2/x/0": False}
    disjoint = 'stage one { tasks = ["x"] }\nstage two { tasks = ["y"] }'
    assert passes(imported(disjoint, "task,passed\ny,0\nx,1\n")) == {
        "one/main/x/0": True,
        "two/main/y/0": False,
    }


def test_a_measure_may_belong_to_one_stage(imported):
    design = 'measure cost = money\nstage one {}\nstage two { environment.file = "two.csv" }'
    result = imported(design, "passed\n1\n", **{"two.csv": "passed,cost\n1,2\n"})
    assert [outcome.measures["cost"] for outcome in result.outcomes.values()] == [None, 2]


def test_a_mapped_status_marks_errors(imported):
    endings = ["ERROR", "infrastructure_error", "timeout", "agent_error", "", "not_run"]
    rows = "task,passed,end\n" + "".join(
        f"{n},{'0' if n else 'crashed'},{end}\n" for n, end in enumerate(endings)
    )
    result = imported("tasks = 0..5", rows, 'columns = { status = "end" }')
    assert [outcome.status for outcome in result.outcomes.values()] == ["error"] * 2 + ["finished"] * 3
    assert result.outcomes["main/main/0/0"].error == "end is `ERROR`"


def test_a_column_of_error_messages_marks_errors(imported):
    result = imported(TWO_TASKS, "task,passed,error\nx,0,timed out\ny,1,\n", 'columns = { status = "error" }')
    assert [outcome.status for outcome in result.outcomes.values()] == ["error", "finished"]


@pytest.mark.parametrize(
    ("design", "rows", "settings", "message"),
    [
        (TWO_TASKS, "task,passed\nx,1\n\nx,1\n", "", "r, line 4: task `x` repeats line 2"),
        (TWO_TASKS, "task,passed\nx,1\nx,1\n", "unplanned = skip", "r, line 3: task `x` repeats line 2"),
        (TWO_TASKS, "task,trial,passed\nx,0,1\nx,1,1\n", "", "These differ in `trial`"),
        (TWO_TASKS, "task,passed\nX,1\n", "", "r, line 2: the task `X` is not planned"),
        ('tasks = ["x"]', "task,passed\ny,1\n", "", "the task `y` is not planned"),
        ("tasks = [7, 8]", "task,passed\n007,1\n", "", "the task `007` is not planned"),
        (TWO_TASKS, "task,passed\n,1\n", "", "r, line 2: the task is empty"),
        (TWO_TASKS, "arm,task,passed\ngpt,x,1\n", "", "r, line 2: the arm `gpt` is not planned"),
        (
            TWO_TASKS + TWO_ARMS + 'omit = arm == b and task == "y"',
            "arm,task,passed\nb,y,1\n",
            "",
            "r, line 2: arm `b`, task `y` is not planned",
        ),
        (TWO_TASKS + TWO_ARMS, "task,passed\nx,1\n", "", "no column for `arm`, which must tell `a` and `b`"),
        (TWO_TASKS + "seeds = [1, 2]", "task,passed\nx,1\n", "", "no column for `seed`"),
        (TWO_TASKS + "stage p {}\nstage q {}", "task,passed\nx,1\n", "", "no column for `stage`"),
        (TWO_TASKS + TWO_ARMS, "arm,task,passed\nq,x,1\n", 'label = "q"', "`a` and `b` have the same name"),
        (TWO_TASKS, "task,pass\nx,1\n", "", 'columns = { passed = "pass" }'),
        (TWO_TASKS, "task,passed\nx,1\n", 'columns = { passed = "ok" }', "r has no column `ok`"),
        (TWO_TASKS, None, "", "r does not exist"),
    ],
)
def test_a_file_that_does_not_fit_the_plan_is_refused(imported, design, rows, settings, message):
    with pytest.raises(InputError) as raised:
        imported(design, rows, settings)
    assert message in str(raised.value)


def test_several_bad_rows_are_reported_at_once(imported):
    rows = "task,passed\nx,maybe\nx,1\n" + "".join(f"z{n},1\n" for n in range(20))
    with pytest.raises(InputError) as raised:
        imported(TWO_TASKS, rows)
    lines = raised.value.message.splitlines()
    assert lines[:3] == [
        "r, line 2, column `passed`: `maybe` is not true or false",
        "r, line 3: task `x` repeats line 2",
        "r, line 4: the task `z0` is not planned",
    ]
    assert lines[-1] == "and 12 more"


@pytest.mark.parametrize(
    "content",
    [
        tau2_results([tau2_simulation("0"), tau2_simulation("1", 0.0)]),
        inspect_eval([inspect_sample(0), inspect_sample(1, "I")]),
        json_lines([lm_eval_sample(0, acc=1.0), lm_eval_sample(1, acc=0.0)]),
        promptfoo_output([promptfoo_result(0), promptfoo_result(1, False)]),
    ],
    ids=["tau2", "inspect", "lm_eval", "promptfoo"],
)
def test_a_native_file_needs_no_settings(imported, content):
    assert passes(imported("tasks = 0..1\narm mine {}", content)) == {"mine/0/0": True, "mine/1/0": False}


@pytest.mark.parametrize(
    ("harness", "seeds"),
    [("tau2", [0, 1]), ("tau2", [626729, 373753]), ("inspect", [0, 1]), ("inspect", [1, 2])],
)
def test_seeds_may_name_seeds_trials_or_epochs(imported, harness, seeds):
    content = {
        "tau2": tau2_results([tau2_simulation("x"), tau2_simulation("x", 0.0, trial=1)]),
        "inspect": inspect_json([inspect_sample("x"), inspect_sample("x", "I", epoch=2)]),
    }[harness]
    result = imported(f"{TWO_TASKS}seeds = {seeds}", content)
    assert passes(result) == {f"main/x/{seeds[0]}": True, f"main/x/{seeds[1]}": False}


def test_a_log_of_nothing_but_errors_needs_no_scores(imported):
    result = imported(TWO_TASKS, inspect_json([inspect_sample("x", scores=None, error={"message": "401"})]))
    assert [(each.status, each.error) for each in result.outcomes.values()] == [("error", "401")]


def test_a_label_catches_the_wrong_native_file(imported):
    content = tau2_results([tau2_simulation("x")])
    assert passes(imported(TWO_TASKS, content, 'label = "mini"')) == {"main/x/0": True}
    with pytest.raises(InputError, match="r, simulation sim-x-0: the arm `openai/mini` is not planned"):
        imported(TWO_TASKS, content, 'label = "big"')


def test_promptfoo_prompts_are_arms_or_a_factor(imported):
    content = promptfoo_output([promptfoo_result(0), promptfoo_result(0, False, prompt="long")])
    assert passes(imported("tasks = [0]\narm short {}\narm long {}", content)) == {
        "short/0/0": True,
        "long/0/0": False,
    }
    levels = imported('tasks = [0]\nfactor prompt = ["short", "long"]', content)
    assert list(passes(levels).values()) == [True, False]
    with pytest.raises(InputError, match="These differ in `prompt`"):
        imported("tasks = 0..1", content)


@pytest.mark.parametrize("path", ["out", "out/results.json"])
def test_tau2_folders_are_read_whole(imported, path):
    failed = tau2_simulation("x", None, ending="infrastructure_error")
    files = {
        "out/results.json": tau2_results(None, simulation_index=[{"id": "sim-x-0"}]),
        "out/simulations/sim-x-0.json": json.dumps(failed),
    }
    result = imported(f'{TWO_TASKS}arm a {{ environment.file = "{path}" }}', **files)
    assert result.outcomes["main/a/x/0"].status == "error"
    assert [file.path for file in result.files] == list(files)
