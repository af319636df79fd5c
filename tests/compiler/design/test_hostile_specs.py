"""Specs past a limit, and specs damaged at random, get diagnostics and never a traceback."""

import os
import random

import pytest

from specdsl.compiler.pipeline import compile_spec
from specdsl.errors import InputError
from specdsl.plan.canonical import dump_plan, load_plan
from specdsl.syntax.parser import tokenise
from tests.support.compiling import FULL, compiled, error_codes, rendered

PYTHON = 'environment python { entry = "env.py:run" }\n'
STAGED = """
model agent { name = "scripted", script = "env.py:run", price = free, max_tokens = 5, timeout = 3s }
environment prompt { user = "{{ task.question }}" }
tasks = take(shuffle(file("tasks.csv"), seed = 1), 2)
factor llm { level p { agent.top_p = 1 } level q { agent.user = tenant } }
arm a {} arm b { environment.system = "Hi" }
pin code = files("*.py") pin repo = git("x", commit = "abcdef1")
budget some { where = arm in [a, b], tokens = 5k }
schedule { batch { arm = a, let tenant = "t" } batch { arm = b, task = ["007", "b", "c"], let tenant = "u" } }
probe quota { argv = ["python", "env.py", tenant], at = start }
stage one { arms = [a], factor n = 1..2, omit = n == 2 }
gate open { from = one, require some = count() > 0 }
stage two { after = open, seeds = [4], agent.n = 1, tasks = file("tasks.csv"), budget { time = 1h } }
"""
VALUES = [
    *(
        "0",
        "-1",
        "1.5",
        "1e300",
        "$1",
        "5s",
        "true",
        '""',
        '"x"',
        '"\\u0000"',
        "[]",
        "[[1]]",
        "{}",
        "{ a = 1 }",
    ),
    *("arm", "task", "task.answer", "seed", "depth", "llm", "1..3", "1 / 0", 'file("env.py")', 'secret("K")'),
    *("[seed]", "if(seed == 1, 1, 2)", "count()", 'file(".")', "[true, 1]", "[{ id = [] }]", "free", "x[1]"),
]


def doubling(first, double):
    return f"let v0 = {first}\n" + "".join(
        f"let v{n + 1} = {double.replace('@', f'v{n}')}\n" for n in range(60)
    )


@pytest.mark.parametrize(
    ("spec", "codes"),
    [
        ("seeds = 1..10000000000", {"too-many-episodes"}),
        ("seeds = 1..1000000 tasks = 1..1000000", {"too-many-episodes"}),
        ("".join(f"factor f{n} = [1, 2]\n" for n in range(200)), {"too-many-episodes"}),
        ("seeds = " + "[" * 5000 + "]" * 5000, {"nesting-too-deep"}),
        ("a { " * 5000 + "}" * 5000, {"nesting-too-deep"}),
        ("omit = " + "not " * 5000 + "true", {"nesting-too-deep"}),
        ("seeds = [" + "1 + " * 5000 + "1]", {"nesting-too-deep"}),
        ("seeds = [" + "1+" * 400_000 + "1]", {"expression-too-large"}),
        ("omit = " + "0 < (" * 20 + "1" + ") < 2" * 20, {"expression-too-large"}),
        (doubling("1", "@ + @") + "seeds = [v60]", {"nesting-too-deep", "expression-too-large"}),
        (doubling("[1]", "[@, @]") + "seeds = v60", {"nesting-too-deep", "expression-too-large"}),
        (doubling("seed", "@ + @") + "omit = v60 > 1", {"nesting-too-deep", "expression-too-large"}),
        (
            doubling("seed", "@ + @") + "arm a { environment.x = v60 }",
            {"nesting-too-deep", "expression-too-large"},
        ),
        ("seeds = [9 ^ 9 ^ 9 ^ 9]", {"undefined-constant"}),
        ("#" * 2_000_000, {"spec-too-large"}),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_a_spec_past_a_limit_is_refused(tmp_path, spec, codes):
    found = set(error_codes(compiled(tmp_path, PYTHON + spec)))
    assert found
    assert found <= codes


def test_a_pipe_is_not_waited_on(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert error_codes(compiled(tmp_path, PYTHON + 'tasks = file("pipe")')) == ["unreadable-file"]


def test_a_missing_spec_is_an_input_error(tmp_path):
    with pytest.raises(InputError, match=r"none\.prereg"):
        compile_spec(tmp_path / "none.prereg")


def test_escapes_and_keys_stay_out_of_the_terminal(tmp_path):
    shown = rendered(compiled(tmp_path, 'model m { api_key = "sk-0123456789abcdef", x = "\x1b[2J" }'))
    assert "api_key" in shown
    assert "\x1b" not in shown
    assert "0123456789" not in shown


def mutated(spec, chance):
    words = [str(token) for token in tokenise(spec)]
    for _ in range(chance.randint(1, 2)):
        place = chance.randrange(1, len(words) - 1)
        roll = chance.random()
        if roll < 0.6:
            scalars = [n for n in range(1, len(words) - 1) if words[n - 1] == "=" and words[n] not in "[{"]
            words[chance.choice([n for n in scalars if words[n + 1] != "("])] = chance.choice(VALUES)
        elif roll < 0.85:
            names = [n for n, word in enumerate(words) if word.isidentifier()]
            words[chance.choice(names)] = words[chance.choice(names)]
        else:
            words[place] = chance.choice(["", '"', "\0", *words])
    return " ".join(words)


@pytest.mark.parametrize("spec", [FULL, STAGED], ids=["full", "staged"])
def test_a_mutated_spec_compiles_or_is_explained(tmp_path, spec):
    assert not error_codes(compiled(tmp_path, spec))
    outcomes = set()
    for seed in range(int(os.environ.get("MUTATIONS", 60))):
        text = mutated(spec, random.Random(seed))
        compilation = compiled(tmp_path, text)
        assert (compilation.plan is None) == ("error[" in rendered(compilation)), text
        if compilation.plan is not None:
            assert load_plan(dump_plan(compilation.plan)) == compilation.plan, text
        outcomes.add(compilation.plan is None)
    assert outcomes == {True, False}
