import hashlib
import json
import os
from pathlib import Path

import jsonschema
import pytest

from specdsl.errors import InputError, IntegrityError
from specdsl.plan.canonical import design_hash, dump_plan, load_plan, plan_hash, plan_schema
from tests.support.compiling import FILES, FULL, edited, plan_of

SCHEMA = Path(__file__).parents[2] / "docs" / "plan.schema.json"


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    return plan_of(tmp_path_factory.mktemp("first"), FULL)


def test_an_unchanged_spec_keeps_its_hashes_in_every_release(plan):
    """If this fails, published hashes no longer verify. `canonical.py` says how to add a field."""
    assert plan_hash(plan) == "sha256:3a2705ec6136642b358d50ba621217cf15796e592f3e5e3320c02a9ad5c9d08a"
    assert design_hash(plan) == "sha256:c867513d77b05a3ada4d0001e3c77fbcd5d0b13170e99ab62bee3c836d88c3d7"


def test_the_standard_library_gets_the_same_hash(plan):
    file = json.loads(dump_plan(plan))
    text = json.dumps(file["plan"], sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    assert file["plan_hash"] == "sha256:" + hashlib.sha256(text.encode()).hexdigest()


def reordered(spec):
    lines = spec.replace("\n  ", " ").replace("\n}", " }").splitlines()
    arms = [line for line in lines if line.startswith("arm")]
    return "\n".join([*reversed([line for line in lines if line not in arms]), *arms])


@pytest.mark.parametrize(
    "spec",
    [
        pytest.param(FULL, id="another folder"),
        pytest.param("# note\n\n" + FULL.replace("\n", "  # note\n\n"), id="comments"),
        pytest.param(FULL.replace(" = ", "\u00a0=\t"), id="no-break spaces"),
        pytest.param(FULL.replace("\n", "\r\n").encode("utf-8-sig"), id="CRLF and BOM"),
        pytest.param(FULL.encode("utf-16"), id="UTF-16"),
        pytest.param(FULL.encode("utf-16-be"), id="UTF-16 without a mark"),
        pytest.param(reordered(FULL), id="order of items"),
        edited(FULL, "cost = $16, calls = 1k", "calls = 1_000.0 cost = $32 / 2.00"),
        edited(FULL, "depth = [1, 2]", "depth = [1.0, 2e0]"),
        edited(FULL, "seeds = [1, 2]", "seeds = 1..2"),
        edited(
            FULL, '"x-key" = secret("KEY"), "x-depth" = depth', '"x-depth" = depth, "x-key" = secret("KEY")'
        ),
        edited(FULL, "retries = 8", "retries = 8, order = interleaved"),
        edited(FULL, '"tasks.csv"', '"./data/../tasks.csv"'),
        edited(FULL, "max_tokens = 100", "max_tokens = room") + "let room = 100\n",
    ],
    ids=lambda spec: "spelling",
)
def test_what_has_no_meaning_keeps_the_plan_to_the_byte(tmp_path, plan, spec):
    assert dump_plan(plan_of(tmp_path, spec)) == dump_plan(plan)


@pytest.mark.parametrize(
    ("spec", "files"),
    [
        (edited(FULL, "127.0.0.1:2", "127.0.0.1:3"), {}),
        (edited(FULL, "seeds = [1, 2]", "seeds = [2, 1]"), {}),
        (edited(FULL, "5pp", "4pp"), {}),
        (edited(FULL, "$9", "$8"), {}),
        (edited(FULL, "then = pause", "then = abort"), {}),
        (edited(FULL, "calls = 1k", "calls = 1k, final = true"), {}),
        (FULL, {"tasks.csv": FILES["tasks.csv"].replace("Peru", "Chile")}),
        (FULL, {"helper.py": "BONUS = 2\n"}),
    ],
    ids=["url", "seed order", "bar", "arm cap", "abort guard", "final", "task text", "helper module"],
)
def test_a_change_of_design_moves_both_hashes(tmp_path, plan, spec, files):
    other = plan_of(tmp_path, spec, files)
    assert plan_hash(other) != plan_hash(plan)
    assert design_hash(other) != design_hash(plan)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("study full {", 'study next { notes = file("notes.md"), drill = required,'),
        ("concurrency = 3, retries = 8", "retry_delay = 5s"),
        ("$16", "$20"),
        ("> 35, then = pause", "> 60, then = warn"),
    ],
)
def test_the_design_hash_leaves_out_the_study_and_operations(tmp_path, plan, old, new):
    other = plan_of(tmp_path, edited(FULL, old, new), {"notes.md": "Second try."})
    assert plan_hash(other) != plan_hash(plan)
    assert design_hash(other) == design_hash(plan)


def test_a_plan_survives_its_file(tmp_path):
    odd = 'odd = { a = [1, 1.5, 1e-7, true, "é\\u0000😀"], "😀" = {} }, depth = depth * 2'
    tasks = '{"id": 1, "n": 123456789012345678901, "x": 2.0, "m": {"b": null, "a": 0.1}}\n'
    spec = edited(edited(FULL, "depth = depth * 2", odd), "tasks.csv", "tasks.jsonl")
    plan = plan_of(tmp_path, spec, {"tasks.jsonl": tasks})
    assert load_plan(dump_plan(plan)) == plan
    assert dump_plan(load_plan(dump_plan(plan))) == dump_plan(plan)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"16"', b'"17"'),
        (b'"design_hash": "sha256:', b'"design_hash": "sha256:0'),
        (b"{", b"["),
        (b'"arms"', b'"arm"'),
    ],
)
def test_an_edited_plan_file_is_refused(plan, old, new):
    with pytest.raises(IntegrityError):
        load_plan(edited(dump_plan(plan), old, new))


def test_a_later_format_asks_for_an_upgrade():
    with pytest.raises(InputError, match="Upgrade"):
        load_plan(b'{"format_version": 2}')


def test_the_published_schema_is_current_and_fits(plan):
    if os.environ.get("UPDATE_SNAPSHOTS"):
        SCHEMA.write_text(plan_schema())
    assert SCHEMA.read_text() == plan_schema(), "run this test with UPDATE_SNAPSHOTS=1"
    jsonschema.validate(json.loads(dump_plan(plan)), json.loads(plan_schema()))
