"""`specdsl lsp`, driven over its standard streams as an editor drives it."""

import json
import os
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from specdsl.methods.intervals import INTERVALS
from specdsl.methods.row_functions import ROW_FUNCTIONS
from tests.conftest import ROOT
from tests.support.editor import CURSOR, Editor, edited, offset_of

SPEC = """tasks = file("tasks.csv")
model agent { name = "openai/gpt-4o-mini", max_tokens = 20 }
environment prompt { user = "{{ task.question }}" }
arm plain {}
arm terse { environment.system = "🙂 One word." }
budget { cost = $2 }
let correct = exact(reply, task.answer)
estimate gain { pair = task, value = mean(terse.correct - plain.correct), interval = tango() }
claim better { require up = gain.lower > 0pp }
"""
UNREACHABLE = SPEC.replace("> 0pp", "> 99pp")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a study é")
    (folder / "tasks.csv").write_text("question,answer\n" + "".join(f"q{n},a{n}\n" for n in range(100)))
    (folder / "env.py").write_text("open(__file__ + '.ran', 'w')\nasync def run(episode): ...\n")
    return folder


@pytest.fixture(scope="module")
def editor(folder):
    before = sorted(folder.iterdir())
    editor = Editor(folder / "study.prereg")
    yield editor
    assert editor.close() == 0
    assert sorted(folder.iterdir()) == before, "it wrote a file, or ran the study's code"


def swap(old, new):
    assert old in SPEC
    return SPEC.replace(old, new, 1)


def covered(text, range):
    return text[offset_of(text, range["start"]) : offset_of(text, range["end"])]


def fixes(editor, text):
    [found, *_] = editor.diagnostics(text)
    asked = {"textDocument": editor.document, "range": found["range"], "context": {"diagnostics": [found]}}
    actions = editor.ask("textDocument/codeAction", **asked)
    return [edited(text, action["edit"]["changes"][editor.document["uri"]][0]) for action in actions]


def test_errors_and_warnings_come_and_go_as_it_is_typed(editor):
    text = swap('word." }', 'word.", agent.temprature = 0 }')
    [error] = editor.diagnostics(text)
    assert (error["code"], error["severity"]) == ("unknown-setting", 1)
    assert covered(text, error["range"]) == "agent.temprature"
    assert error["message"].endswith("Did you mean `temperature`?")
    [warning] = editor.diagnostics(UNREACHABLE)
    assert warning["severity"] == 2
    assert editor.diagnostics(SPEC) == []


def test_it_pins_the_studys_code_without_running_it(editor):
    text = 'environment python { entry = "env.py:run" }\nmeasure passed = bool\n'
    assert editor.diagnostics(text) == []
    assert editor.diagnostics(text.replace("env.py", "gone.py"))[0]["code"] == "missing-file"


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("max_tokens", "max_token"),
        ("task.answer", "task.anser"),
        ("{{ task.question", "{{ question"),
        ("tango", "tanga"),
        ("exact", "exakt"),
        ("mean", "maen"),
        ("gain.lower", "gain.lowr"),
        ("estimate", "estimat"),
        ("gpt-4o-mini", "gpt-4o-mimi"),
        ("cost =", "cost:"),
        ("correct - ", "correct \u2212 "),
    ],
)
def test_a_quick_fix_undoes_a_slip(editor, right, wrong):
    assert SPEC in fixes(editor, swap(right, wrong))


@pytest.mark.parametrize(
    "line",
    [
        'let tone = "dry"\narm third { agent.extra_headers = { x = tone } }',
        "let tone = task.answer\nlet same = reply == tone",
    ],
)
def test_a_quick_fix_mends_a_name_that_would_be_read_as_text(editor, line):
    assert SPEC + line in fixes(editor, SPEC + "tonne".join(line.rsplit("tone", 1)))


def test_a_quick_fix_adds_a_missing_setting(editor):
    [fixed] = fixes(editor, SPEC + "estimate other {\n  by = arm\n}\n")
    assert fixed.endswith("estimate other {\n  value = \n  by = arm\n}\n")


@pytest.mark.parametrize(
    "study",
    ["", "study {}\n", 'study s {\n  title = "t"\n}\n', 'study { acknowledge = { "few-pairs" = "x" } }\n'],
)
def test_a_warning_can_be_acknowledged_but_only_with_a_reason(editor, study):
    [fixed] = fixes(editor, UNREACHABLE + study)
    assert [found["code"] for found in editor.diagnostics(fixed)] == ["missing-reason"]
    assert editor.diagnostics(fixed.replace('= ""', '= "On purpose."')) == []


@pytest.mark.parametrize(
    ("typed", "offered", "not_offered"),
    [
        ("est¦", {"estimate", "let", "seeds"}, {"value", "mean"}),
        ("estimate e {\n  ¦", {"value", "interval", "from"}, {"claim", "mean"}),
        ("estimate e {\n  value = 1\n  ¦\n}", {"interval"}, {"mean"}),
        ("estimate e { value = mean(¦", {"correct", "reply", "cost", "exact"}, {"tango"}),
        ("estimate e { value = mean(task.¦) }", {"question", "answer"}, {"cost"}),
        ("estimate e { value = mean(terse.¦", {"correct", "cost"}, {"mean"}),
        ("estimate e { interval = ¦", set(INTERVALS), {"mean", "mcnemar"}),
        ("estimate e { interval = bootstrap(¦", {"cluster", "draws"}, set()),
        ("estimate e { test = mcnemar(a, b, method = ¦", {"chi_square"}, {"cost"}),
        ("claim c { require r = gain.¦", {"lower", "value"}, {"p", "cost"}),
        ("claim c {\n  req¦", {"require", "say", "outcome"}, {"value"}),
        ('claim c { say = "It is {{ gain.¦ }}" }', {"value"}, {"cost"}),
        ("guard g { then = ¦", {"pause", "abort"}, {"mean"}),
        ("stage s { arms = [plain, ¦", {"terse"}, {"mean"}),
        ("arm third { ¦ }", {"agent", "environment", "expected_cost"}, {"value"}),
        ("arm third { agent.¦ }", {"temperature"}, {"system"}),
        ("arm third { environment.¦ }", {"system"}, {"temperature"}),
        ('arm third { agent.name = "¦', {"openai/gpt-4o", "scripted"}, {"mean"}),
        ('model m { name = "anthropic/¦" }', {"anthropic/claude-haiku-4-5"}, set()),
        ("stage s { environment ¦", {"prompt", "python"}, {"mean"}),
        ("stage s { environment python { ¦", {"entry", "replay"}, {"user"}),
        ("estimate e { value = mean(x\nbudget b { ¦ }", {"cost", "final"}, {"mean"}),
        ("# a ¦", set(), {"estimate"}),
        ('study { title = "¦" }', set(), {"scripted"}),
    ],
)
def test_completion(editor, typed, offered, not_offered):
    labels = {item["label"] for item in editor.at_cursor("completion", SPEC + typed)["items"]}
    assert offered <= labels
    assert not not_offered & labels


def test_a_completion_replaces_what_has_been_typed(editor):
    items = editor.at_cursor("completion", swap('gpt-4o-mini"', 'gp¦"'))["items"]
    [item] = [item for item in items if item["label"] == "openai/gpt-4o-mini"]
    assert edited(editor.text, item["textEdit"]) == SPEC


@pytest.mark.parametrize(
    ("word", "says"),
    [
        ("exa¦ct(", ROW_FUNCTIONS["exact"].summary[1:]),
        ("tan¦go", INTERVALS["tango"].fits),
        ("terse.cor¦rect", "let correct = exact(reply, task.answer)"),
        ("re¦ply", "A text column of the episodes."),
        ("gain.lo¦wer", "lower bound"),
        ("bud¦get", "Hard caps"),
        ("gpt-4o¦-mini", "$0.15 for a million input tokens"),
    ],
)
def test_hover(editor, word, says):
    assert says in editor.at_cursor("hover", swap(word.replace(CURSOR, ""), word))["contents"]["value"]


@pytest.mark.parametrize(
    ("word", "line"),
    [("ga¦in.lower", 7), ("plain.cor¦rect", 6), ("te¦rse.correct", 4), ("envi¦ronment.system", 2)],
)
def test_go_to_definition(editor, word, line):
    found = editor.at_cursor("definition", swap(word.replace(CURSOR, ""), word) + "estimate half {")
    assert (found["uri"], found["range"]["start"]["line"]) == (editor.document["uri"], line)


def test_go_to_a_named_file(editor, folder):
    assert (
        editor.at_cursor("definition", swap("tasks.csv", "tas¦ks.csv"))["uri"]
        == (folder / "tasks.csv").as_uri()
    )


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_formatting_keeps_the_line_ends_and_leaves_a_broken_spec_alone(editor, end):
    asked = {"textDocument": editor.document, "options": {"tabSize": 4, "insertSpaces": True}}
    editor.change(text := f'arm a {{{end}label="🙂"{end}}}{end}')
    [edit] = editor.ask("textDocument/formatting", **asked)
    assert edited(text, edit) == f'arm a {{{end}  label = "🙂"{end}}}{end}'
    editor.change("arm a {")
    assert editor.ask("textDocument/formatting", **asked) == []


def test_a_half_typed_spec_always_gets_an_answer(editor):
    chance = random.Random(1)
    for _ in range(25):
        cut = chance.randrange(len(SPEC))
        text = SPEC[:cut] + CURSOR + SPEC[cut + chance.choice([1, 5, 30, len(SPEC)]) :]
        assert isinstance(editor.at_cursor("completion", text)["items"], list)
        editor.at_cursor("hover", text)
        editor.at_cursor("definition", text)
    assert editor.diagnostics("(" * 5000)[0]["code"] == "nesting-too-deep"


_TRIAL = """
vim.cmd("edit study.prereg")
vim.wait(200000, function() return #vim.diagnostic.get(0) > 0 end)
local document = vim.lsp.util.make_text_document_params()
local asked = { textDocument = document, position = { line = 6, character = 16 } }
local _, hover = next(vim.lsp.buf_request_sync(0, "textDocument/hover", asked, 200000))
io.stdout:write(vim.json.encode({ vim.diagnostic.get(0)[1].code, hover.result.contents.value }))
vim.cmd("qall!")
"""


def test_the_manuals_lines_work_in_neovim(folder, tmp_path):
    if not shutil.which("nvim"):
        pytest.skip("Neovim is not installed")
    [setup] = re.findall(r"```lua\n(.*?)```", (ROOT / "docs/editors.md").read_text(), re.DOTALL)
    (tmp_path / "init.lua").write_text(setup)
    (tmp_path / "trial.lua").write_text(_TRIAL)
    (tmp_path / "study.prereg").write_text(swap("tango", "tanga"))
    shutil.copy(folder / "tasks.csv", tmp_path)
    env = {"HOME": str(tmp_path), "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    command = [
        "nvim",
        "--headless",
        "-n",
        "-i",
        "NONE",
        "-u",
        "init.lua",
        "-c",
        "luafile trial.lua",
        "-c",
        "cquit",
    ]
    done = subprocess.run(
        command, cwd=tmp_path, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    code, hover = json.loads(done.stdout)
    assert code == "unknown-method"
    assert "exact(" in hover


def test_without_the_extra_it_says_how_to_install_it():
    script = "import sys; sys.modules['pygls'] = None; from specdsl.cli.main import main; main()"
    done = subprocess.run([sys.executable, "-c", script, "lsp"], capture_output=True, text=True)
    assert done.returncode == 2
    assert '-m pip install "specdsl[lsp]"' in done.stderr
