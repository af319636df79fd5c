"""Runs that a release left in mid-episode resume, and buy no recorded reply again.

Each has an OpenAI arm and an Anthropic arm. The specs name no address, so any port will do.
"""

import json
import shutil
from pathlib import Path

import pytest

from specdsl.records.base import FORMAT_VERSION
from tests.support.batch_provider import Batch, BatchProvider
from tests.support.conversation import reply, turn_of
from tests.support.provider import WIRES, Provider
from tests.support.study import counts, journal, run_folder

PAUSED = sorted(Path(__file__).parent.glob("v*/paused/*.prereg"))
KEY = "sk-stand-in-0123456789"
# One call in each arm, at the prices in the plans.
COST_OF_A_TURN = 0.000138


def pointed_at(provider):
    # Should a change ignore the base URLs, the proxy keeps the call on this machine.
    proxy = dict.fromkeys(("HTTPS_PROXY", "https_proxy"), provider.url)
    return {
        **proxy,
        **dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1"),
        **dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY"), KEY),
        **dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE"), provider.api_base("openai")),
        **dict.fromkeys(("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE"), provider.api_base("anthropic")),
    }


def test_each_kind_of_paused_run_is_kept():
    kinds = ("prompt", "python", "command_openai", "command_anthropic")
    due = {(f"v{version}", kind) for version in range(1, FORMAT_VERSION + 1) for kind in kinds}
    assert {(path.parts[-3], path.stem) for path in PAUSED} >= due


@pytest.mark.parametrize("stored", PAUSED, ids=lambda path: f"{path.parts[-3]}-{path.stem}")
def test_a_paused_run_resumes_on_its_recorded_replies(cli, tmp_path, stored):
    spec = shutil.copytree(stored.parent, tmp_path / "study") / stored.name
    before = (run_folder(spec) / "journal.jsonl").read_bytes()
    ended = {record["episode"] for record in journal(spec, "end") if record["status"] == "finished"}
    unfinished = {record["n"] for record in journal(spec, "reserve") if record["episode"] not in ended}
    recorded = [record["call"] for record in journal(spec, "settle") if record["call"] in unfinished]
    assert recorded

    with Provider(reply) as provider:
        result = cli.ok("execute", spec, "--json", env=pointed_at(provider))

    assert sorted(request.wire for request in provider.requests) == sorted(WIRES)
    if stored.stem == "prompt":
        episodes, turns = 4, 2
        assert [request.text for request in provider.requests] == ["What is 3 + 3?"] * 2
    else:
        episodes, turns = 2, 4
        assert [turn_of(request) for request in provider.requests] == [3, 3]
        # Anthropic refuses a conversation whose thinking has lost its signature.
        [claude] = [request for request in provider.requests if request.wire == "anthropic"]
        assert ('"signature": "signed"' in json.dumps(claude.messages)) == (stored.stem != "command_openai")
    assert sorted(record["call"] for record in journal(spec, "replay")) == sorted(recorded)
    assert not journal(spec, "diverge")
    assert (result.json["status"], counts(result)) == ("complete", {"finished": episodes})
    assert result.json["estimates"]["rate"]["value"] == 1
    spend = result.json["spend"]
    assert (spend["calls"], spend["unsettled"]) == (2 * turns, 0)
    assert spend["cost"] == pytest.approx(turns * COST_OF_A_TURN)
    assert (run_folder(spec) / "journal.jsonl").read_bytes().startswith(before)
    cli.ok("verify", spec)


def test_a_paused_run_collects_its_batches_and_submits_none_again(cli, tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "v2/paused/batch", tmp_path / "study")
    spec = folder / "batch.prereg"
    held = {batch["id"]: Batch(**batch) for batch in json.loads((folder / "held.json").read_text())}
    before = (run_folder(spec) / "journal.jsonl").read_bytes()
    first_task = cli.ok("status", spec, "--json").json["spend"]["cost"]

    with BatchProvider() as provider:
        provider.batches |= held
        result = cli.ok("execute", spec, "--json", env=pointed_at(provider))

    assert (provider.batches.keys(), len(provider.requests)) == (held.keys(), 4)
    assert (result.json["status"], counts(result)) == ("complete", {"finished": 6})
    assert result.json["estimates"]["rate"]["value"] == 1
    spend = result.json["spend"]
    assert (spend["calls"], spend["unsettled"], spend["cost"]) == (6, 0, pytest.approx(3 * first_task))
    assert (run_folder(spec) / "journal.jsonl").read_bytes().startswith(before)
    cli.ok("verify", spec)
