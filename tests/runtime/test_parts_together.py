"""Early stopping, judges, batch prices, workers, reuse and calibration, in one study and through a kill."""

import pytest

from tests.support.batch_provider import BatchProvider
from tests.support.cli import wait_until
from tests.support.study import edit, journal, write

STUDY = """
tasks = 1..60
model agent {{ {model}  max_tokens = 20  delivery = batch }}
model grader {{ {model}  max_tokens = 20  delivery = batch }}
environment prompt {{ user = "{{{{ arm }}}} {{{{ task }}}}" }}
arm old {{}}
arm new {{ agent.delivery = live }}
budget {{ cost = $1 }}
judge better {{ model = grader, compare = [old, new], sees = [reply], prompt = "Which?" }}
let right = default(last_number(reply) == 42, false)
estimate wins {{ value = mean(new.better == win), interval = wilson() }}
claim liked {{ require most = wins.lower > 50% }}
interim {{ decides = liked, at = [50%] }}
"""


def answer(request):
    """Both arms answer some tasks alike, so that their two orders are one request."""
    if "Which?" not in request.text:
        return "42" if request.text.startswith("new") or request.text.endswith("6") else "7"
    return "first" if request.text.find("42") < request.text.find("<second>") else "second"


def test_a_study_with_every_part_is_paid_for_once(cli, tmp_path):
    released = []
    with BatchProvider(answer, hold=lambda batch: len(batch.items) > 9 and not released) as provider:
        spec = write(tmp_path, STUDY.format(model=provider.settings()))
        spec.write_text(spec.read_text().replace("price = {", "price = { multipliers = { batch = 0.5 },"))
        running = cli.start("execute", spec)
        wait_until(lambda: len(journal(spec, "end")) > 30 and max(provider.sizes, default=0) > 9)
        running.kill()
        running.wait()
        released.append(True)
        first = cli.ok("execute", spec, "--workers", "1", "--json").json
        assert (first["interim"]["main"]["tasks"], first["claims"]["liked"]["outcome"]) == (30, "supported")
        assert first["spend"]["calls"] == len(provider.requests) == 120
        assert first["spend"]["cost"] == pytest.approx(float(provider.bill))

        # Reused episodes end in another order, so the other side of many pairs now asks the judge.
        edit(spec, "> 50%", "> 55%")
        second = cli.ok("execute", spec, "--again", "--json").json
        assert (len(provider.requests), second["spend"]["cost"]) == (120, 0)
    assert second["estimates"] == first["estimates"]
    assert second["interim"]["main"]["saved"] == pytest.approx(first["interim"]["main"]["saved"])
    cli.ok("verify", spec)

    unrun = cli.rows(spec, 'SELECT DISTINCT "right" FROM episodes WHERE NOT counted')
    assert unrun == [{"right": None}]
    assert "liked (post hoc): supported, with 2 caveats" in cli.ok("registry", tmp_path).out
    query = "SELECT list(code ORDER BY code) codes, (SELECT sum(reused_cost) FROM calls) reused FROM caveats"
    [found] = cli.rows(tmp_path, query)
    assert found["codes"] == ["repeated-attempt", "reused-replies"]
    assert found["reused"] == pytest.approx(first["spend"]["cost"])


def test_a_stage_that_stops_early_can_set_or_read_a_calibrated_value(cli, tmp_path):
    rows = (f"{task},{task % 2 == 0},{int(task % 2 == 0 and task % 20 > 0)}\n" for task in range(400))
    (tmp_path / "scores.csv").write_text("task,unsafe,score\n" + "".join(rows))
    spec = write(
        tmp_path,
        """environment imported { file = "scores.csv" }  measure unsafe = bool  measure score = number
        stage fit { tasks = 0..199, interim { decides = mixed, at = 2 } }
        estimate share { from = fit, value = mean(unsafe), interval = wilson() }
        estimate tau { from = fit, value = cutoff(unsafe, score) }
        gate mixed { require some = share.lower > 10% }
        stage test { after = mixed, tasks = 200..399, interim { decides = works, at = 2 } }
        estimate caught { from = test, value = mean(score >= tau.value where unsafe), interval = wilson() }
        estimate plain { from = test, value = mean(score >= 1 where unsafe), interval = wilson() }
        claim works { require recall = caught.lower > 50% }""",
    )
    result = cli.ok("execute", spec, "--require", "works", "--strict", "--json").json
    assert [stage["tasks"] for stage in result["interim"].values()] == [100, 100]
    assert result["estimates"]["caught"]["lower"] == result["estimates"]["plain"]["lower"]
