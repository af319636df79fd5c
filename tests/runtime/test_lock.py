import hashlib
import json
import shutil
import subprocess

import duckdb
import pytest

from tests.support.cli import wait_until
from tests.support.evidence import rewrite_manifest
from tests.support.study import ANALYSIS, CONVERSATION, edit, journal, run_folder, two_arms

CLAIM = "claim good { require high = rate.value > 2 - 1.5 }"


@pytest.fixture(scope="module")
def original(module_cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    spec = two_arms(folder, env="import helper\n" + CONVERSATION, helper="X = 1", rest=ANALYSIS + CLAIM)
    module_cli.ok("execute", spec)
    return spec


@pytest.fixture
def spec(original, tmp_path):
    return shutil.copytree(original.parent, tmp_path / "moved") / original.name


def test_a_moved_run_verifies_and_gives_the_same_documents_again(cli, spec):
    folder = run_folder(spec)
    edit(spec, "arm a {}", "# A comment.\narm a {\n}")
    analysis = json.loads((folder / "analysis.json").read_text())
    last = (folder / "journal.jsonl").read_bytes().splitlines()[-1]
    assert analysis["journal_head"] == "sha256:" + hashlib.sha256(last).hexdigest()
    for expected in (analysis["plan_hash"], analysis["journal_head"]):
        assert cli.ok("verify", spec, "--expect", expected, "--json").json["ok"]
    assert cli("verify", folder, "--expect", "sha256:" + "0" * 64).code == 3
    sums = (folder / "SHA256SUMS").read_bytes()
    for name in ("RESULTS.md", "RESULTS.html", "analysis.json", "SHA256SUMS", "results.duckdb"):
        (folder / name).unlink()
    assert cli.ok("verdict", folder, "--json").json == analysis == cli.ok("execute", spec, "--json").json
    assert (folder / "SHA256SUMS").read_bytes() == sums


@pytest.mark.parametrize(
    ("name", "old", "new", "named"),
    [
        ("study.prereg", "2 - 1.5", "0.1", "claim good"),
        ("study.prereg", "1..3", "1..2", "tasks"),
        ("study.prereg", "$10", "$11", "budget"),
        ("helper.py", "1", "2", "helper.py"),
    ],
)
def test_no_edit_is_accepted_silently(cli, spec, name, old, new, named):
    edit(spec.parent / name, old, new)
    for command in ("compile", "execute", "verify"):
        result = cli(command, spec)
        assert (result.code, named in result.err, "amend" in result.err) == (3, True, True), result


def test_a_deleted_pin_is_a_difference(cli, spec):
    (spec.parent / "env.py").unlink()
    assert cli("execute", spec).code == 3


def test_a_draft_may_change_but_execute_wants_its_plan_current(cli, tmp_path):
    spec = two_arms(tmp_path)
    first = cli.ok("compile", spec, "--json").json
    assert (first["episodes"], first["diagnostics"][:0]) == (6, [])
    cli.ok("verify", spec, "--expect", first["plan_hash"])
    edit(spec, "1..3", "1..4")
    assert [cli(*command, spec).code for command in (["execute"], ["compile", "--check"])] == [3, 3]
    assert not run_folder(spec).exists()
    assert cli.ok("compile", spec, "--json").json["plan_hash"] != first["plan_hash"]
    cli.ok("execute", spec)


def swap(lines):
    lines[20], lines[21] = lines[21], lines[20]


def alter(lines):
    place = next(n for n, line in enumerate(lines) if b'"passed":true' in line)
    lines[place] = lines[place].replace(b'"passed":true', b'"passed":false')


def alter_last(lines):
    lines[-1] = lines[-1].replace(b'"reason":""', b'"reason":"x"')


@pytest.mark.parametrize("tamper", [alter, alter_last, swap, lambda ls: ls.pop(20), lambda ls: ls.pop()])
def test_verify_catches_an_edited_dropped_or_reordered_record(cli, spec, tamper):
    path = run_folder(spec) / "journal.jsonl"
    lines = path.read_bytes().splitlines(keepends=True)
    tamper(lines)
    path.write_bytes(b"".join(lines))
    rewrite_manifest(path.parent)
    for command in ("verify", "execute"):
        result = cli(command, spec)
        assert (result.code, "journal.jsonl" in result.err) == (3, True), result


@pytest.mark.parametrize("name", ["RESULTS.md", "RESULTS.html", "analysis.json"])
@pytest.mark.parametrize("careful", [False, True])
def test_verify_catches_an_edited_document(cli, spec, name, careful):
    edit(run_folder(spec) / name, "upported", "upported!")
    if careful:
        rewrite_manifest(run_folder(spec))
    result = cli("verify", run_folder(spec))
    assert (result.code, name in result.err) == (3, True)


def test_verify_catches_an_edited_blob_and_database(cli, spec):
    with duckdb.connect(run_folder(spec) / "results.duckdb") as database:
        database.execute("UPDATE episodes SET passed = false WHERE task = '1'")
    assert "results.duckdb" in cli("verify", spec).err
    name = hashlib.sha256(b"X = 1").hexdigest()
    (run_folder(spec) / "blobs" / name).write_text("X = 2")
    assert name in cli("verify", spec).err


def test_editing_code_under_a_live_run_pauses_it(cli, tmp_path):
    slow = "import asyncio\n" + CONVERSATION.replace(
        "    return", "    await asyncio.sleep(0.05)\n    return"
    )
    spec = two_arms(tmp_path, tasks=200, env=slow)
    process = cli.start("execute", spec)
    wait_until(lambda: journal(spec, "end"))
    edit(tmp_path / "env.py", '"ok"', '"OK"')
    result = process.wait()
    assert (result.code, "env.py" in result.out) == (3, True)


def test_a_git_pin_must_be_at_its_commit_and_clean(cli, tmp_path):
    def git(*arguments):
        command = ["git", "-C", tmp_path / "harness", "-c", "user.name=t", "-c", "user.email=t@example.com"]
        return subprocess.run([*command, *arguments], check=True, capture_output=True, text=True).stdout

    (tmp_path / "harness").mkdir()
    (tmp_path / "harness" / "a.txt").write_text("a")
    git("init"), git("add", "."), git("commit", "-m", "one")
    spec = two_arms(
        tmp_path, rest=f'pin harness = git("harness", commit = "{git("rev-parse", "HEAD").strip()}")'
    )
    (tmp_path / "harness" / "a.txt").write_text("b")
    assert "not clean" in cli("execute", spec).err
    git("commit", "-am", "two")
    assert cli("execute", spec).code == 3
    git("checkout", "HEAD~")
    cli.ok("execute", spec)


def test_a_reading_from_an_edited_probe_is_not_recorded(cli, tmp_path):
    probe = "open(__file__, 'a').write('# edited')\nprint({})\n"
    spec = two_arms(tmp_path, rest='probe p { argv = ["python", "p.py"], at = after_batch }', p=probe)
    assert (cli("execute", spec).code, journal(spec, "probe")) == (3, [])
