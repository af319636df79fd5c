import asyncio
import csv
import io

import pytest

import specdsl
from tests.support.study import edit, run_folder, two_arms, write


def test_the_quickstart_runs_from_init_with_no_warning(cli, tmp_path):
    cli.ok("init")
    assert cli.ok("compile", "quickstart.prereg", "--json").json["diagnostics"] == []
    result = cli.ok("execute", "quickstart.prereg", "--require", "steps_help")
    assert "supported" in result.out
    cli.ok("fmt", "quickstart.prereg", "--check")
    assert "steps_help" in cli.ok("show", "quickstart.run").out


def test_the_prompts_example_compiles_with_no_warning(cli):
    cli.ok("init", "prompts", "--dir", "mine")
    assert cli.ok("compile", "mine/prompts.prereg", "--json").json["diagnostics"] == []


def test_init_overwrites_nothing(cli, tmp_path):
    (tmp_path / "model.py").write_text("mine")
    assert (cli("init").code, (tmp_path / "model.py").read_text()) == (2, "mine")
    assert "quickstart" in cli("init", "quikstart").err


def test_a_bad_spec_gives_null_hashes_and_every_error(cli, tmp_path):
    result = cli("compile", write(tmp_path, "seeds = [1, 1]\nbudgt { cost = $1 }\n"), "--json")
    assert (result.code, result.json["plan_hash"], result.json["design_hash"]) == (2, None, None)
    assert {1, 2} <= {found["line"] for found in result.json["diagnostics"]}


@pytest.mark.parametrize(
    "arguments",
    [
        ("execute", "absent.prereg"),
        ("execute", "."),
        ("execute", "study.prereg", "--require", "nothing"),
        ("execute", "study.prereg", "--run-dir", "study.prereg/inside"),
        ("status", "study.prereg"),
        ("sql", "study.prereg", "SELECT 1"),
        ("verdict", "study.prereg"),
        ("amend", "study.prereg", "--reason", "Why not."),
        ("abort", "study.prereg", "--reason", "Why not."),
        ("compile",),
    ],
)
def test_a_users_mistake_exits_2_without_a_traceback(cli, tmp_path, arguments):
    spec = two_arms(tmp_path)
    result = cli(*arguments)
    assert (result.code, "Traceback" in result.err, run_folder(spec).exists()) == (2, False, False), result


def test_sql_reads_only_the_run_and_keeps_replies_as_text(cli, tmp_path):
    spec = two_arms(tmp_path)
    cli.ok("execute", spec, "--run-dir", "elsewhere")
    for query in (
        "SELEC 1",
        "DROP TABLE episodes",
        "FROM read_text('study.prereg')",
        "COPY episodes TO 'out.csv'",
    ):
        assert cli("sql", "elsewhere", query).code == 2
    query = "SELECT '=1+1' AS a, chr(27) || '[2J' AS b, -1.5 AS c, NULL AS d"
    printed = cli.ok("sql", spec, query, "--run-dir", "elsewhere", "--format", "csv").out
    [row] = csv.DictReader(io.StringIO(printed))
    assert (row["a"], row["c"], row["d"]) == ("'=1+1", "-1.5", "")
    assert "\x1b" not in printed + cli.ok("sql", "elsewhere", query).out


def test_the_python_api(tmp_path):
    spec = two_arms(tmp_path / "one")
    compiled = specdsl.compile(spec)
    done = specdsl.execute(str(spec))
    assert (done.status, done.analysis["plan_hash"], compiled.episodes) == ("complete", compiled.plan_hash, 6)
    assert specdsl.query(done.run_dir, "SELECT count(*) AS n FROM episodes WHERE passed") == [{"n": 6}]
    edit(spec, "1..3", "1..4")
    with pytest.raises(specdsl.IntegrityError, match="amend"):
        specdsl.execute(spec)

    async def in_a_notebook():
        return specdsl.execute(two_arms(tmp_path / "two", model="def reply(messages): return 'no'"))

    assert asyncio.run(in_a_notebook()).analysis["estimates"]["rate"]["value"] == 0


def test_a_run_in_the_specs_own_folder_leaves_the_users_files_alone(cli, tmp_path):
    mine = write(tmp_path / "plots", "<svg/>", "mine.svg")
    cli.ok("execute", two_arms(tmp_path), "--run-dir", ".")
    assert mine.exists()
