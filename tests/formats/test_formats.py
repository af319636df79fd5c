"""A stored run of each format version must open, whole, in every release. Never regenerate these folders."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest

from specdsl.compiler.pipeline import compile_spec
from specdsl.plan.canonical import plan_hash
from specdsl_runtime.execution.owner import renderer
from tests.support.checker import rendered

STORED = sorted(Path(__file__).parent.glob("v*/"))
HASHES = {
    folder / "specs" / name: kept
    for folder in STORED
    for name, kept in json.loads((folder / "hashes.json").read_text()).items()
}
CLOSED = sorted(Path(__file__).parent.glob("v*/closed/*.prereg"))
ARCHIVES = sorted(Path(__file__).parent.glob("v*/archives/*"))
# `verify` compares documents word for word when the version is the same, so new wording needs a new version.
# Only a development version may change its wording.
WORDING = {"0.1.0": "5d835e4690ced713", "0.2.0": "773866acded45605"}


@pytest.fixture(params=STORED, ids=lambda path: path.name)
def spec(request, tmp_path):
    others = shutil.ignore_patterns("archives", "closed", "paused", "specs")
    return shutil.copytree(request.param, tmp_path / "study", ignore=others) / "study.prereg"


def figures(value):
    if isinstance(value, dict):
        return {key: figures(item) for key, item in value.items() if key not in ("reason", "say", "caveats")}
    if isinstance(value, list):
        return [figures(item) for item in value]
    return pytest.approx(value) if isinstance(value, float) else value


def test_a_stored_run_verifies_and_its_spec_keeps_its_hash(cli, spec):
    written = json.loads(spec.with_suffix(".plan.json").read_text())
    assert cli.ok("compile", spec, "--check", "--json").json["plan_hash"] == written["plan_hash"]
    cli.ok("verify", spec)


@pytest.mark.parametrize("stored", CLOSED, ids=lambda path: f"{path.parts[-3]}-{path.stem}")
def test_a_closed_run_of_each_later_construct_verifies(cli, tmp_path, stored):
    cli.ok("verify", shutil.copytree(stored.parent, tmp_path / "study") / stored.name)


@pytest.mark.parametrize("path", HASHES, ids=lambda path: f"{path.parts[-4]}-{path.parent.name}-{path.stem}")
def test_a_released_spec_keeps_its_hash(path):
    """A model with no `price` takes LiteLLM's, so a new price table can fail this too."""
    compilation = compile_spec(path)
    assert compilation.plan is not None, rendered(compilation)
    assert plan_hash(compilation.plan) == HASHES[path]


def test_every_kept_spec_has_a_hash():
    assert set(HASHES) == set(Path(__file__).parent.glob("v*/specs/*/*.prereg"))


@pytest.mark.parametrize("path", ARCHIVES, ids=lambda path: f"{path.parts[-3]}-{path.name}")
def test_an_exported_archive_verifies(cli, tmp_path, path):
    cli.ok("verify", shutil.copy(path, tmp_path))


def test_a_stored_run_gives_its_verdict_and_its_tables_again(cli, spec):
    run = spec.with_suffix(".run")
    stored = json.loads((run / "analysis.json").read_text())
    again = cli.ok("verdict", run, "--json").json
    again["spend"] = {key: again["spend"][key] for key in stored["spend"]}  # a release may add keys
    assert figures({key: again[key] for key in stored}) == figures(stored)
    [found] = cli.rows(
        run, "SELECT (FROM calls SELECT count(*)) AS calls, count(tone) AS graded FROM episodes"
    )
    assert found == {"calls": stored["spend"]["calls"], "graded": stored["episodes"]["finished"]}


def test_the_documents_wording_changes_only_with_the_version(cli, tmp_path):
    run = shutil.copytree(STORED[0] / "study.run", tmp_path / "study.run")
    cli.ok("verdict", run)
    page = (run / "RESULTS.html").read_bytes().split(b"data:image/svg+xml;base64,")
    text = (
        (run / "RESULTS.md").read_bytes() + page[0] + b"".join(part.partition(b'"')[2] for part in page[1:])
    )
    version = renderer()["version"]
    assert b"Denominators" in text
    assert ".dev" in version or WORDING.get(version) == hashlib.sha256(text).hexdigest()[:16]
