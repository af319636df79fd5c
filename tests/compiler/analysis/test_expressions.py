"""The typed trees that expressions become."""

import pytest

from specdsl.compiler.pipeline import compile_spec
from specdsl.plan.canonical import plan_hash
from specdsl.plan.expressions import Column, Reading, walk
from specdsl.plan.spelling import spell
from tests.support.checker import compile_fragment, errors, plan_of


def value_of(folder, value, before="", settings=""):
    return (
        plan_of(folder, f"{before}\nestimate e {{ {settings} value = {value} }}")
        .analysis.estimates["e"]
        .value
    )


def column_types(expr):
    return {node.name: node.type for node in walk(expr) if isinstance(node, Column)}


@pytest.mark.parametrize(
    "written",
    [
        "mean(score - (score - 1)) / (count() * 2)",
        "mean((score + 1) * -score ^ 2 + (-score) ^ (score ^ 2) ^ 2)",
        "count(not (passed or score > 37%) and (score < 5pp) == passed)",
        "count(cost < $0.10 or cost > -$16 or duration in [90s, 30min, 6h, 7d])",
        'count(arm not in ["a"] where note != "say \\"hi\\"" and known(score))',
        "max(mean(score where passed by [arm, seed]))",
        'mean(score by arm)["a"] - mean(score by [arm, seed])[["b", 2]]',
    ],
)
def test_a_tree_is_spelt_as_it_was_written(tmp_path, written):
    tree = value_of(tmp_path, written)
    assert spell(tree) == written


@pytest.mark.parametrize(
    ("written", "folded"),
    [
        ("mean(cost < $5.80 / 2 + $0.10)", "mean(cost < $3)"),
        ("mean(score > -(30% + 7%))", "mean(score > -37%)"),
        ("mean(score > if(1 < 2, 3, 4))", "mean(score > 3)"),
        ("mean(1 <= seed <= 2)", "mean(1 <= seed and seed <= 2)"),
        ("mean(seed in 1..3)", "mean(seed in [1, 2, 3])"),
        (
            "mean(arm == a or b == arm or status != error)",
            'mean(arm == "a" or "b" == arm or status != "error")',
        ),
        ("mean(note == gave_up and task.tier == hard)", 'mean(note == "gave_up" and task.tier == "hard")'),
        ("mean(task == 2 or task.id in [1, 3])", 'mean(task == "2" or task in ["1", "3"])'),
        ('mean(task in take(file("tasks.csv"), 2))', 'mean(task in ["1", "2"])'),
        ("kappa(passed, score > 0)", 'kappa(passed, score > 0, "none")'),
        ("quantile(q = 90%, x = score)", "quantile(score, 90%)"),
    ],
)
def test_constants_are_folded_and_symbols_become_text(tmp_path, written, folded):
    assert spell(value_of(tmp_path, written)) == folded


@pytest.mark.parametrize(
    ("written", "type"),
    [
        ("sum(cost) / count(passed)", "money"),
        ("sum(a.cost) / sum(b.cost) - 1", "number"),
        ("mean(passed * cost - 0)", "money"),
        ("sd(default(duration, 0))", "duration"),
        ("sum(output_tokens) / (sum(duration) / 1s)", "number"),
        ("max(passed)", "number"),
        ("all(passed)", "bool"),
        ("mean(task.fee)", "money"),
        ("crossing(mean(cost by seed), $1)", "number"),
    ],
)
def test_units(tmp_path, written, type):
    assert value_of(tmp_path, written).type == type


def test_a_factor_keeps_the_unit_of_its_levels(tmp_path):
    assert value_of(tmp_path, "mean(cap - cost)", "factor cap = [$1, $2]").type == "money"


@pytest.mark.parametrize(
    ("written", "types"),
    [
        ("mean(task.size > 3)", {"task.size": "number"}),
        ("mean(contains(note, task.size))", {"note": "text", "task.size": "text"}),
        ("mean(task.size == note)", {"task.size": "text", "note": "text"}),
        ("mean(task.size > cost)", {"task.size": "money", "cost": "money"}),
        ("mean(task.solved)", {"task.solved": "bool"}),
        ('mean(task.solved == "yes")', {"task.solved": "text"}),
        ("mean(task.code == 7)", {"task.code": "number"}),
        ('mean(task.Code == "007")', {"task.code": "text"}),
        ("mean(task < 3)", {"task": "number"}),
    ],
)
def test_a_task_field_takes_the_type_that_its_use_needs(tmp_path, written, types):
    assert column_types(value_of(tmp_path, written)) == types


def test_keys_from_task_fields_sort_as_numbers_but_codes_stay_as_typed(tmp_path):
    plan = plan_of(tmp_path, "estimate e { by = [task.size, task.code, task.solved], value = count() }")
    assert [key.value.type for key in plan.analysis.estimates["e"].by] == ["number", "text", "text"]


def test_a_file_column_of_ones_and_zeros_is_a_bool_for_wilson(tmp_path):
    settings = "from = s, by = [arm, domain], interval = wilson(),"
    assert column_types(value_of(tmp_path, "mean(pass)", 'source s = file("rows.csv")', settings)) == {
        "pass": "bool"
    }


def test_a_number_that_no_unit_is_declared_for_meets_any_bar(tmp_path):
    plan = plan_of(
        tmp_path,
        """source s = file("rows.csv")
        source q = sql("select arm, cost from episodes")
        estimate e { from = s, value = sum(cost_usd) / count() }
        estimate f { from = q, value = sum(cost where arm == a) }
        claim c { require cheap = e.value < $1 and f.value < $1 }""",
    )
    assert spell(plan.analysis.estimates["f"].value) == 'sum(cost where arm == "a")'


def test_probe_readings_are_typed_by_use(tmp_path):
    plan = plan_of(
        tmp_path,
        """probe p { argv = ["true"], at = [after_batch, before_batch] }
        guard g { at = after_batch, then = pause
          when = p.after.on or p.after.bill.total > $2 or p.after.id != p.before.id or p.last.v == "2" }""",
    )
    readings = [(spell(node), node.type) for node in walk(plan.guards["g"].when) if isinstance(node, Reading)]
    assert readings == [
        ("p.after.on", "bool"),
        ("p.after.bill.total", "money"),
        ("p.after.id", "any"),
        ("p.before.id", "any"),
        ("p.last.v", "text"),
    ]
    assert (plan.probes["p"].timing.at, plan.probes["p"].timeout) == (("before_batch", "after_batch"), 60)


def test_a_qualifier_goes_through_lets_onto_columns(tmp_path):
    lets = "let right = exact(note, task.answer)\nlet rate = mean(mean(right by task))\nlet n = count()"
    assert spell(value_of(tmp_path, "a.rate / b.n", lets)) == (
        "mean(mean(exact(a.note, a.task.answer) by task)) / count(where known(b.arm))"
    )


def test_row_clauses_of_an_outer_aggregate_go_to_the_inner_one(tmp_path):
    value = value_of(tmp_path, "max(mean(pass_hat_k(passed, 2 by task) where score > 0 by arm))")
    assert spell(value) == "max(mean(pass_hat_k(passed, 2 where score > 0 by [arm, task]) by arm))"


def test_a_key_beside_a_series_is_read_by_its_name(tmp_path):
    before = "factor sc = [1, 2]\nfactor dd = [1, 2]\nlet esl = sc * dd"
    value = value_of(tmp_path, "max(esl where mean(passed by esl) > 50%)", before)
    assert value.arguments == (Column(type="number", name="esl"),)


def test_a_stage_may_share_its_name_with_a_measure(tmp_path):
    value = value_of(
        tmp_path, "mean(score where stage == score)", "stage score {}\nstage b {}", "from = [b, score],"
    )
    assert spell(value) == 'mean(score where stage == "score")'


@pytest.mark.parametrize(
    ("written", "format"),
    [
        ("mean(a.passed)", "percent"),
        ("mean(pass_at_k(a.passed, 2 by task))", "percent"),
        ("mean(a.passed - b.passed)", "pp"),
        ("mean(mean(a.passed - b.passed by task))", "pp"),
        ("mean(a.passed) - mean(b.passed)", "pp"),
        ("max_drop(mean(a.passed by seed))", "pp"),
        ("mean(a.score)", "plain"),
        ("count(a.passed)", "plain"),
        ("mean(a.passed) / mean(b.passed) - 1", "plain"),
    ],
)
def test_a_format_is_inferred_only_where_it_is_evident(tmp_path, written, format):
    plan = plan_of(tmp_path, f"estimate e {{ pair = [task, seed], value = {written} }}")
    assert plan.analysis.estimates["e"].format == format


def test_only_lets_of_one_episode_are_columns(tmp_path):
    lets = "let twice = 2 * score\nlet bar = 3\nlet rate = mean(passed)\nlet gap = a.score - b.score"
    columns = plan_of(tmp_path, lets).analysis.columns
    assert {name: spell(expr) for name, expr in columns.items()} == {"twice": "2 * score"}


def test_layout_and_the_order_of_items_do_not_reach_the_hash(tmp_path):
    items = [
        "estimate e { value = mean(passed) }",
        "estimate d { by = score>1, value = count() }",
        "claim c { require x = e.value > 0.50  require y = any(passed) }",
        "table t { by = arm, columns = [sum(cost)/2] }",
    ]
    first = plan_of(tmp_path, "\n".join(items))
    items[1:] = [
        "estimate d { value = count( ), by = (score > 1) }",
        "claim c { require y = any(passed), require x = e.value > .5 }",
        "table t { columns = [sum( cost ) / 2.0], by = [arm] }",
    ]
    assert plan_hash(plan_of(tmp_path, "\n".join(reversed(items)))) == plan_hash(first)


@pytest.mark.parametrize("first", ["score", "1"])
@pytest.mark.parametrize("use", ["", "estimate e { value = mean(x60) }"])
def test_lets_that_double_sixty_times_are_refused_once(tmp_path, first, use):
    lets = [f"let x0 = {first}", *(f"let x{n + 1} = x{n} + x{n}" for n in range(60)), use]
    [error] = errors(compile_fragment(tmp_path, "\n".join(lets)))
    assert error.code in ("expression-too-large", "nesting-too-deep")


def test_a_wide_expansion_is_refused(tmp_path):
    lets = ["let x0 = score", *(f"let x{n + 1} = x{n} + x{n}" for n in range(20))]
    assert [error.code for error in errors(compile_fragment(tmp_path, "\n".join(lets)))] == [
        "expression-too-large"
    ]


def test_a_fault_is_not_reported_again_by_what_reads_it(tmp_path):
    found = errors(
        compile_fragment(
            tmp_path,
            """source s = file("absent.csv")
            estimate e { from = s, value = mean(x) }
            estimate f { value = mean(pased), intreval = wilson() }
            estimate g { value = e.value + f.lower }
            family all { members = [e, f], adjust = holm }
            claim c { require r = g.value > 0 and f.p_adjusted < 0.05  say = "{{ f.upper }}" }
            table t { when = e.value > 0, columns = [task] }""",
        )
    )
    assert [error.code for error in found] == ["missing-file", "unknown-name", "unknown-setting"]


def test_with_no_model_the_names_of_metered_columns_are_free(tmp_path):
    design = "factor attempts = [1, 2]\nlet duration = 2 * attempts"
    spec = tmp_path / "free.prereg"
    spec.write_text(f'environment imported {{ file = "x.csv" }}\nmeasure ok = bool\n{design}')
    assert spell(compile_spec(spec).plan.analysis.columns["duration"]) == "2 * attempts"
