import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
from msgspec.structs import replace

from specdsl.errors import IntegrityError
from specdsl.records import codec
from specdsl.records.base import Record, Safe
from specdsl.records.calls import CallSettled, TokenCounts
from specdsl.records.chain import Chain
from specdsl.records.episodes import AttemptEnded, EpisodeGraded
from specdsl_runtime.control.transitions.table import TRANSITIONS
from specdsl_runtime.journal.folder import RunFolder
from specdsl_runtime.run import Run
from tests.support.evidence import rechain
from tests.support.journal import journal_text, started

ROOT = Path(__file__).parents[3]
SCHEMA = ROOT / "docs" / "journal.schema.json"
STORED = ROOT / "tests" / "formats" / "v1"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(STORED / "study.run", tmp_path / "study.run")


def test_every_record_has_a_transition_and_is_documented():
    assert set(TRANSITIONS) == set(codec.RECORD_TYPES)
    listed = (ROOT / "docs" / "trust.md").read_text().partition("## The records")[2]
    assert [kind for kind in codec.RECORD_TYPES if f"`{kind.__struct_config__.tag}`" not in listed] == []


def test_the_published_schema_is_current_and_fits():
    if os.environ.get("UPDATE_SNAPSHOTS"):
        SCHEMA.write_text(codec.journal_schema())
    assert SCHEMA.read_text() == codec.journal_schema(), "run this test with UPDATE_SNAPSHOTS=1"
    validator = jsonschema.Draft202012Validator(json.loads(SCHEMA.read_text()))
    records = map(json.loads, (STORED / "study.run" / "journal.jsonl").read_text().splitlines())
    for record in {record["type"]: record for record in records}.values():
        assert validator.is_valid(record)
        assert not validator.is_valid({**record, "unheard_of": 1})


@pytest.mark.parametrize("journal", sorted(STORED.rglob("journal.jsonl")), ids=lambda path: path.parent.name)
def test_a_stored_record_is_written_again_as_the_same_bytes(journal):
    lines = journal.read_bytes().splitlines(keepends=True)
    for line, record in zip(lines, Chain().read(lines), strict=True):
        links = {name: value for name in codec.CHAIN_FIELDS if (value := getattr(record, name)) is not None}
        unlinked = replace(record, n=-1, prev="", over=None, t=Record().t)
        assert codec.encode_record(unlinked, links).encode() + b"\n" == line


def test_only_a_field_at_its_default_is_left_out():
    assert codec.detail(EpisodeGraded("e", {})) == {"episode": "e", "labels": {}}
    assert codec.detail(EpisodeGraded("e", {}, cut=False))["cut"] is False
    settled = CallSettled(3, 0.5, TokenCounts(0, 0, reasoning_tokens=2), None)
    usage = {"input_tokens": 0, "output_tokens": 0, "reasoning_tokens": 2}
    assert codec.detail(settled) == {"call": 3, "duration": 0.5, "usage": usage, "cost": None}
    assert codec.detail(replace(settled, finish_reason=None))["finish_reason"] is None


@pytest.mark.parametrize("value", ["é", "\x7f", "\ud800", "a\nb\x00", None, 10**30, 0.1, "null"])
def test_a_line_is_the_same_ascii_whichever_encoder_writes_it(value):
    line = codec.encode_record(AttemptEnded("e", "finished", measures={"m": value}), {"n": 1})
    assert line == json.dumps(json.loads(line), separators=(",", ":"))
    assert json.loads(line)["measures"] == {"m": value}


def test_a_number_that_json_lacks_is_never_written_as_unknown():
    with pytest.raises(ValueError, match="Out of range"):
        codec.encode_record(AttemptEnded("e", "finished", measures={"m": float("nan")}), {"n": 1})


def test_values_that_only_the_standard_library_reads_come_back():
    record = AttemptEnded("e", "finished", measures={"\ud800": 10**30, "small": 1e-7})
    assert codec.decode_record(codec.encode_record(record, {}).encode()) == record


def test_text_is_scrubbed_unless_its_field_is_marked_safe():
    class Added(Record, frozen=True):
        name: Safe[str]
        count: int | None
        remark: str | None
        nested: dict[str, list[int]]
        part: TokenCounts

    assert codec.scrubbed_fields(Added) == {"remark", "nested", "part"}


def test_a_later_format_is_named_as_such():
    first = {**json.loads(journal_text(started())), "format_version": 99, "new_field": True}
    with pytest.raises(IntegrityError, match="format version 99"):
        list(Chain().read([json.dumps(first).encode() + b"\n"]))


@pytest.mark.parametrize(
    ("kind", "fields", "said"),
    [
        ("end", {"status": "splendid"}, "is malformed"),
        ("end", {"type": "finish"}, "is malformed"),
        ("settle", {"cost": "3"}, "is malformed"),
        ("settle", {"discount": 3}, "unknown field `discount`"),
        ("settle", {"cost": 10**400}, "impossible cost"),
        ("reserve", {"cost": -1}, "is malformed"),
        ("attempt", {"episode": "nobody"}, "episode nobody is not in the plan"),
        ("end", {"episode": "nobody"}, "episode nobody is not running"),
        ("reserve", {"episode": "nobody"}, "episode nobody is in no plan"),
        ("settle", {"call": 0}, "call 0 is not in flight"),
        ("stage_open", {"stage": "nowhere"}, "the plan has no stage nowhere"),
        ("batch_open", {"batch": 99}, "has no batch 99"),
        ("guard", {"name": "nobody"}, "the plan has no guard nobody"),
    ],
)
def test_a_malformed_or_forbidden_record_is_a_damaged_journal(folder, kind, fields, said):
    rechain(folder, lambda record, head: record.update(fields) if record["type"] == kind else None)
    with pytest.raises(IntegrityError, match=said):
        Run.read(RunFolder(folder))


WITH_A_BUG = """
from specdsl.cli.main import main
from specdsl.records.episodes import AttemptEnded
from specdsl_runtime.control.transitions import TRANSITIONS

TRANSITIONS[AttemptEnded] = lambda state, record: {}["ours"]
main()
"""


def test_a_bug_in_replay_is_never_a_damaged_journal(folder):
    done = subprocess.run(
        [sys.executable, "-c", WITH_A_BUG, "verify", folder], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (1, "")
    assert "KeyError: 'ours'" in done.stderr
    assert "This is a bug in specdsl" in done.stderr
