import json
from decimal import Decimal
from pathlib import Path

import pytest

from tests.support.provider import Provider, Say, Tokens
from tests.support.study import ANALYSIS, run_folder, two_arms


def journaled_cost(live):
    records = map(json.loads, Path(live["journal"]).read_text().splitlines())
    return Decimal(sum(record["cost"] for record in records if record["type"] == "settle")) / 10**9


def test_it_measures_each_arm_and_projects_the_run(cli, tmp_path):
    def reply(request):
        wordy = request.text.startswith("b")
        return Say("ok", tokens=Tokens(100, 100 if wordy else 20), truncated=wordy)

    with Provider(reply) as provider:
        rest = ANALYSIS + "guard peek { every = 1, when = mean(passed) > 50%, then = abort }"
        spec = two_arms(tmp_path, provider.settings(), tasks=100, budget="budget { cost = $0.05 }", rest=rest)
        result = cli("drill", spec, "--live", "--json")
    assert result.code == 0, result.out + result.err
    assert "4 episodes live, for at most $0.50" in result.err
    live = result.json["live"]
    assert Decimal(str(live["spent"])) == journaled_cost(live) == provider.bill == Decimal("0.0016")
    assert [(a["cost"], a["output_tokens"], a["truncated_share"]) for a in live["arms"]] == [
        (0.0002, 20, 0),
        (0.0006, 100, 1),
    ]
    assert live["caps"] == [
        {"budget": "study", "measure": "cost", "cap": 0.05, "projected": 0.08, "fits": False}
    ]
    assert [warning["place"] for warning in result.json["warnings"]] == ["arm b", "budget study"]
    assert {check["result"] for check in result.json["checks"]} == {"quiet"}  # from the stand-ins alone
    assert Path(live["journal"]).parent.parent == tmp_path / "study.drills"
    assert not run_folder(spec).exists()


def test_its_cap_is_hard_and_shared_between_the_arms(cli, tmp_path):
    with Provider(tokens=Tokens(50, 100)) as provider:
        spec = two_arms(tmp_path, provider.settings(), turns=20, schedule="concurrency = 4")
        result = cli("drill", spec, "--live", "--spend", "$0.01")
    assert result.code == 0, result.out + result.err
    assert Decimal("0.005") < provider.bill <= Decimal("0.01")
    assert {request.text[0] for request in provider.requests} == {"a", "b"}
    assert "Projected: at least" in result.out


@pytest.mark.parametrize(
    ("options", "changes", "words"),
    [
        (["--live", "--spend", "0.00001"], {}, "larger --spend"),
        (["--live"], {"env": "async def run(episode): return {}"}, "lacks measure"),
        (["--live", "--spend", "nan"], {}, "dollars above 0"),
        (["--spend", "1"], {}, "Add --live"),
        (
            ["--live"],
            {
                "rest": """probe up { argv = ["python", "-S", "up.py"], at = start }
                guard down { at = start, when = up.last.up == false, then = pause }""",
                "up": "print('{\"up\": false}')",
            },
            "Guard down fired",
        ),
    ],
)
def test_a_doomed_live_drill_spends_nothing(cli, tmp_path, options, changes, words):
    with Provider() as provider:
        result = cli("drill", two_arms(tmp_path, provider.settings(), **changes), *options)
    assert (result.code, provider.requests) == (2, [])
    assert words in result.out + result.err
