"""`--again`, `--fresh`, `--reuse` and `--reuse-arm`: what is bought, booked and claimed."""

import shutil
import threading

import pytest

from tests.conftest import ROOT
from tests.formats import test_paused_runs as paused_runs
from tests.support.cli import wait_until
from tests.support.provider import Provider
from tests.support.study import edit, journal, run_folder, two_arms, verdict_text, write

STUDY = """
tasks = 1..{tasks}
model agent {{ {model}  max_tokens = 20 }}
environment prompt {{ user = "Question {{{{ task }}}}" }}
arm old {{}}
arm new {{ environment.system = "Be brief." }}
budget {{ cost = $1 }}
let right = contains(reply, "yes")
estimate gain {{ pair = task, value = mean(new.right - old.right) }}
estimate spent {{ value = sum(cost) }}
claim better {{ require up = gain.value > 0 }}
"""
THIRD_ARM = """
arm third { environment.system = "Be brief, please." }
estimate third_gain { pair = task, value = mean(third.right - old.right) }
claim third_better { require up = third_gain.value > 0 }
"""


@pytest.fixture
def provider():
    with Provider(lambda request: "Sure" if len(request.messages) > 1 else "no") as running:
        yield running


def study(folder, provider, tasks=3):
    return write(folder, STUDY.format(tasks=tasks, model=provider.settings()))


def codes(result, claim="better"):
    return {c["code"] for c in result["claims"][claim]["caveats"]} & {"reused-replies", "repeated-attempt"}


def test_adding_an_arm_and_twenty_tasks_buys_exactly_the_new_calls(cli, tmp_path, provider):
    spec = study(tmp_path, provider, tasks=60)
    first = cli.ok("execute", spec, "--json").json
    edit(spec, "1..60", "1..80")
    edit(spec, "budget", THIRD_ARM + "budget")
    refused = cli("execute", spec)
    assert refused.code == 3
    assert "specdsl amend" in refused.err
    assert "--again" in refused.err
    forecast = cli.ok("drill", spec, "--json").json["reuse"]
    assert (forecast["calls"], forecast["cost"], forecast["exact"]) == (120, first["spend"]["cost"], True)

    second = cli.ok("execute", spec, "--again", "--json").json
    assert len(provider.requests) - 120 == second["spend"]["calls"] == 120
    assert second["spend"]["reused"] == first["spend"]["cost"]
    assert first["spend"]["cost"] + second["spend"]["cost"] == pytest.approx(float(provider.bill))
    assert second["estimates"]["spent"]["value"] == pytest.approx(float(provider.bill))
    [sums] = cli.rows(spec, "SELECT sum(cost) AS cost, sum(reused_cost) AS reused FROM calls")
    assert sums == pytest.approx({name: second["spend"][name] for name in sums})

    assert codes(second) == {"reused-replies", "repeated-attempt"}
    assert codes(second, "third_better") == {"reused-replies"}
    assert second["claims"]["better"]["post_hoc"]  # its tasks changed, and neither arm is fresh
    assert "post_hoc" not in second["claims"]["third_better"]
    assert "`study.1.run` (an earlier attempt" in verdict_text(spec)
    cli.ok("registry", tmp_path)
    assert "`study.1.run` (an earlier attempt" in (tmp_path / "REGISTRY.md").read_text()
    shutil.rmtree(tmp_path / "study.1.run")
    cli.ok("verify", spec)


def test_fixing_a_scorer_buys_nothing_and_stays_post_hoc_until_the_replies_are_fresh(cli, tmp_path, provider):
    spec = study(tmp_path, provider)
    assert cli("execute", spec, "--require", "better").code == 10
    edit(spec, '"yes"', '"Sure"')
    for _ in range(2):
        result = cli("execute", spec, "--again", "--require", "better", "--json")
        assert (result.code, result.json["claims"]["better"]["outcome"]) == (10, "supported"), result
        assert "is post hoc" in result.err
    assert len(provider.requests) == 6
    assert "(post hoc)" in verdict_text(spec)

    shutil.rmtree(tmp_path / "study.1.run")
    edit(spec, "claim better", 'study s { acknowledge = { "reused-replies" = "Known." } }\nclaim renamed')
    fresh = cli.ok("execute", spec, "--again", "--fresh", "--require", "renamed", "--json").json
    assert (len(provider.requests), fresh["spend"]["reused"]) == (12, 0)
    assert [run["path"] for run in fresh["earlier_runs"]] == ["study.1.run", "study.2.run", "study.3.run"]
    [caveat] = [c for c in fresh["claims"]["renamed"]["caveats"] if c["code"] == "repeated-attempt"]
    assert "`not_supported` as `better` in `study.1.run`" in caveat["text"]
    assert cli("execute", spec, "--require", "renamed", "--strict").code == 10


def test_a_fresh_arm_that_decides_nothing_does_not_clear_a_new_claim(cli, tmp_path, provider):
    spec = study(tmp_path, provider)
    cli.ok("execute", spec)
    values = {
        "padded": "mean(new.sure - old.sure + 0 * z.sure) > 0",
        "nearly": "mean(new.sure - old.sure) + mean(z.sure) / 1000 > 0",
        "by_cost": "mean(new.sure - old.sure + 0 * (z.cost / $1)) > 0",
        "beside": "mean(new.sure - old.sure) > 0, require also = mean(z.sure - old.sure) > 0",
        "tested": "mean(z.sure - old.sure) > 0, require enough = count() >= 3",
        "priced": "sum(z.cost) / sum(old.cost) < 5",
    }
    added = "".join(f"claim {name} {{ pair = task, require up = {up} }}\n" for name, up in values.items())
    added += """estimate lift { pair = task, value = mean(new.sure - old.sure + 0 * z.sure) }
    claim through { require up = lift.value > 0 }
    let sure = contains(reply, "Sure")  arm z { environment.system = "Z" }
    """
    edit(spec, "budget", added + "budget")
    claims = cli.ok("execute", spec, "--again", "--json").json["claims"]
    assert {claims[name]["outcome"] for name in (*values, "through")} == {"supported"}
    post_hoc = {name for name, claim in claims.items() if "post_hoc" in claim}
    assert post_hoc == {"padded", "nearly", "by_cost", "beside", "through"}


def test_a_new_name_and_a_lower_bar_do_not_hide_an_earlier_attempt(cli, tmp_path, provider):
    spec = study(tmp_path, provider)
    assert "found no earlier run at study.run" in cli.ok("execute", spec, "--again").err
    spec.write_text(
        spec.read_text().replace("gain", "lift").replace("better", "level").replace("> 0", ">= 0")
    )
    edit(spec, "budget", "claim cheap { require low = spent.value < $1 }\nbudget")
    result = cli("execute", spec, "--again", "--fresh", "--require", "level", "--strict", "--json")
    assert (result.code, codes(result.json, "cheap")) == (10, set())
    assert "`not_supported` as `better` in `study.1.run`" in verdict_text(spec)


def test_buying_one_arm_of_the_same_design_until_it_wins_is_a_repeated_attempt(cli, tmp_path, provider):
    spec = study(tmp_path, provider)
    cli.ok("execute", spec)
    options = ("--reuse", run_folder(spec), "--reuse-arm", "old", "--json", "--run-dir")
    assert codes(cli.ok("execute", spec, *options, tmp_path / "same.run").json) == {"reused-replies"}
    provider.reply = lambda request: "yes"
    assert "repeated-attempt" in codes(cli.ok("execute", spec, *options, tmp_path / "lucky.run").json)


@pytest.mark.parametrize("looked", [False, True])
def test_an_abort_is_an_attempt_only_after_a_look(cli, tmp_path, provider, looked):
    spec = study(tmp_path, provider)
    edit(spec, "budget", "guard halt { every = 2, when = count() > 0, then = pause }\nbudget")
    assert cli("execute", spec).code == 4
    if looked:
        cli.rows(spec, "SELECT reply FROM episodes")
    cli.ok("abort", spec, "--reason", "It is going badly.")
    edit(spec, "guard halt", "# guard halt")
    result = cli.ok("execute", spec, "--again", "--fresh", "--json").json
    assert codes(result) == ({"repeated-attempt"} if looked else set())


def test_a_fresh_arm_clears_only_the_claims_that_use_it(cli, tmp_path, provider):
    spec = study(tmp_path, provider)
    cli.ok("execute", spec)
    rules = """
    estimate rate { by = arm, value = mean(right) }
    claim seen { require low = rate[new].value <= rate[old].value }
    claim unseen { require low = rate[third].value <= rate[old].value }
    claim each { require low = rate[old].value < 1 and all(rate.value < 1) }
    """
    edit(spec, "budget", THIRD_ARM + rules + "budget")
    claims = cli.ok("execute", spec, "--again", "--json").json["claims"]
    assert [name for name, claim in claims.items() if claim.get("post_hoc")] == ["seen"]


def test_a_baseline_comes_from_an_archive_and_a_damaged_source_is_refused(cli, tmp_path, provider):
    base = study(tmp_path / "base", provider)
    cli.ok("execute", base)
    cli.ok("export", base, "--out", tmp_path / "base.tar.gz")
    spec = study(tmp_path / "branch", provider)
    edit(spec, '"yes"', '"Sure"')

    path = run_folder(base) / "journal.jsonl"
    path.write_bytes(path.read_bytes().replace(b'"content":"no"', b'"content":"na"', 1))
    damaged = cli("execute", spec, "--reuse", run_folder(base))
    assert (damaged.code, "does not verify" in damaged.err, run_folder(spec).exists()) == (3, True, False)

    options = ("--reuse", tmp_path / "base.tar.gz", "--reuse-arm", "old", "--require", "better")
    assert codes(cli.ok("execute", spec, *options, "--json").json) == {"reused-replies"}
    assert [len(request.messages) for request in provider.requests[6:]] == [2, 2, 2]


def test_a_killed_run_remembers_its_sources_and_serves_no_reply_twice(cli, tmp_path, provider):
    spec = two_arms(tmp_path, provider.settings(), tasks=3, turns=2)
    cli.ok("execute", spec)
    edit(spec, "turns = 2", "turns = 3")
    provider.latency = threading.Event()
    running = cli.start("execute", spec, "--again")
    wait_until(lambda: provider.in_flight)
    running.kill()
    running.wait()
    provider.latency = 0
    assert cli.ok("execute", spec, "--json", "--workers", 1).json["episodes"]["finished"] == 6
    assert [len(request.messages) for request in provider.requests[12:]] == [5] * 7
    assert len({record["call"] for record in journal(spec, "reuse")}) == len(journal(spec, "reuse")) == 12


REPEATING = """
async def run(episode):
    said = [(await episode.call("agent", [{"role": "user", "content": "Again"}])).text for _ in range(TURNS)]
    return {"passed": len(set(said)) == TURNS}
"""


def test_each_occurrence_gets_its_own_reply_and_an_episodes_limits_and_time_hold(cli, tmp_path, provider):
    provider.reply, provider.latency = lambda request: str(len(provider.requests)), 0.05
    spec = two_arms(tmp_path, provider.settings(), tasks=1, env=REPEATING.replace("TURNS", "2"))
    cli.ok("execute", spec)
    (tmp_path / "env.py").write_text(REPEATING.replace("TURNS", "3"))
    assert cli.ok("execute", spec, "--again", "--json").json["estimates"]["rate"]["value"] == 1
    assert len(provider.requests) == 6
    edit(spec, "$10 }", "$0.000001 }\nbudget per_episode { calls = 2 }\nmissing { limit = keep }")
    cli.ok("execute", spec, "--again")
    rows = cli.rows(spec, "SELECT status, calls, duration >= 0.1 AS slow FROM episodes")
    assert rows == [{"status": "limit", "calls": 2, "slow": True}] * 2
    assert len(provider.requests) == 6


@pytest.mark.parametrize(
    ("name", "old", "new", "bought"),
    [
        ("study.prereg", "max_tokens = 100", "max_tokens = 100  reserve_tokens = 200", 0),
        ("env.py", '"ok"', '"fine"', 0),
        ("study.prereg", "arm b {}", "arm b { agent.temperature = 1 }", 1),
        ("study.prereg", "turns = 1", "turns = 1, replay = false", 2),
        ("study.prereg", "tasks = 1..1", "tasks = 1..1\nstage pilot {}\nstage main {}", 2),
        ("words.py", "ok", "no", 2),
    ],
)
def test_what_is_bought_again(cli, tmp_path, name, old, new, bought):
    script = "from words import WORD\ndef reply(messages): return WORD"
    spec = two_arms(tmp_path, tasks=1, model=script, words="WORD = 'ok'", rest="")
    cli.ok("execute", spec)
    edit(tmp_path / name, old, new)
    assert cli.ok("execute", spec, "--again", "--json").json["spend"]["calls"] == bought


def test_a_reply_that_held_a_secret_is_bought_again(cli, tmp_path, provider):
    provider.reply = lambda request: request.key if request.text.startswith("a") else "ok"
    spec = two_arms(tmp_path, provider.settings() + '  api_key = secret("KEY")', tasks=1)
    for options in ((), ("--again",)):
        cli.ok("execute", spec, *options, env={"KEY": "sk-made-up-0123456789abcdef"})
    assert [request.text[0] for request in provider.requests[2:]] == ["a"]


def test_replies_come_from_a_run_of_format_1(cli, tmp_path):
    stored = ROOT / "tests" / "formats" / "v1"
    shutil.copytree(stored, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("specs", "paused"))
    spend = cli.ok("execute", tmp_path / "study.prereg", "--again", "--json").json["spend"]
    assert (spend["calls"], len(journal(tmp_path / "study.prereg", "reuse"))) == (
        4,
        80,
    )  # its cap was 80 calls
    cli.ok("export", tmp_path / "study.prereg", "--no-transcripts", "--out", tmp_path / "bare.zip")
    cli.ok("verify", tmp_path / "bare.zip")
    assert "holds no replies" in cli("drill", tmp_path / "study.prereg", "--reuse", tmp_path / "bare.zip").err


@pytest.mark.parametrize("kind", ["prompt", "command_openai", "command_anthropic"])
def test_a_providers_replies_come_from_an_aborted_run_of_format_1(cli, tmp_path, kind):
    spec = shutil.copytree(ROOT / "tests/formats/v1/paused", tmp_path / "study") / f"{kind}.prereg"
    paid = len(journal(spec, "settle"))
    cli.ok("abort", spec, "--reason", "To run it again.")
    with Provider(paused_runs.reply) as provider:
        result = cli.ok("execute", spec, "--again", "--json", env=paused_runs.pointed_at(provider)).json
    assert (len(journal(spec, "reuse")), len(provider.requests)) == (paid, 2)
    assert result["estimates"]["rate"]["value"] == 1


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--fresh"], "Add --again"),
        (["--again", "--fresh", "--reuse", "x"], "nothing can be reused"),
        (["--reuse-arm", "a"], "needs a run"),
        (["--again", "--reuse-arm", "c"], "no arm"),
        (["--reuse", "nowhere.run"], "no run at nowhere.run"),
        (["--reuse", "env.py"], "no run at env.py"),
    ],
)
def test_bad_options_are_refused_before_a_run_starts(cli, tmp_path, options, said):
    spec = two_arms(tmp_path)
    result = cli("execute", spec, *options)
    assert (result.code, said in result.err, run_folder(spec).exists()) == (2, True, False), result
