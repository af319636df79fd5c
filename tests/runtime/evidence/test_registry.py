import shutil

import pytest

from tests.support.study import journal, run_folder, two_arms

CLAIM = 'estimate own { value = python("stats.py:share") }  claim good { require high = own.value > 50% }'
STATS = "import os\nassert not os.environ.get('NO_CODE')\ndef share(rows): return rows['passed'].mean()"
HOLD = "guard hold { every = 2, when = count() == 2, then = pause }"


@pytest.fixture(scope="module")
def lab(module_cli, tmp_path_factory):
    root = tmp_path_factory.mktemp("lab")

    def study(name, rest, more=""):
        return two_arms(root / name, rest=f'study {name} {{ series = "S" {more} }}\n{rest}', stats=STATS)

    first = study("first", HOLD + "  let kind = 1 + calls")
    assert (paused := module_cli("execute", first)).code == 4, paused
    module_cli("abort", first, "--reason", "The prompt was wrong.")
    second = study(
        "second", CLAIM + '  let kind = if(passed, "x", "y")', 'follows = run("../first/study.run")'
    )
    module_cli.ok("execute", second)
    module_cli("execute", study("open", HOLD))
    module_cli.ok("compile", study("draft", CLAIM))
    shutil.copytree(run_folder(second), root / "z-copy")
    broken = shutil.copytree(run_folder(second), root / "broken.run")
    (broken / "journal.jsonl").write_text("{}\n")
    return root


def test_the_index_lists_every_study_once_with_no_look_and_no_code(cli, lab):
    studies = cli.ok("registry", lab, "--json", env={"NO_CODE": 1}).json["studies"]
    assert sorted((study["name"], study["status"], study["outcomes"]) for study in studies) == [
        ("broken", "unreadable", {}),
        ("draft", "registered", {}),
        ("first", "aborted", {}),
        ("open", "paused", {}),
        ("second", "complete", {"good": "supported"}),
    ]
    for name in ("REGISTRY.md", "REGISTRY.html"):
        index = (lab / name).read_text()
        assert all(words in index for words in ("1 aborted run is excluded", "Followed by", "never closed"))
    assert journal(lab / "open" / "study.prereg", "look") == []


def test_sql_reads_across_the_closed_studies(cli, lab):
    query = """SELECT study, s.status, count(e.episode) AS n, max(e.kind) = 'x' AS text,
        (SELECT outcome FROM claims c WHERE c.study = s.study) AS outcome
        FROM studies s LEFT JOIN episodes e USING (study) WHERE series = 'S'
        GROUP BY study, s.status ORDER BY 1"""
    result = cli.ok("sql", lab, query, "--format", "json", env={"NO_CODE": 1})
    assert [tuple(row.values()) for row in result.json] == [
        ("draft", "registered", 0, None, None),
        ("first", "aborted", 6, False, None),
        ("open", "paused", 0, None, None),
        ("second", "complete", 6, True, "supported"),
    ]
    assert "open/study.run is paused" in result.err
    assert journal(lab / "open" / "study.prereg", "look") == []
    assert cli("sql", lab, f"FROM read_text('{lab}/open/study.run/journal.jsonl')").code == 2
