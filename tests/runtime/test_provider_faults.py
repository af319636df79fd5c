import time

import pytest

from tests.support.cli import wait_until
from tests.support.provider import WIRES, Fault, Provider, Say
from tests.support.study import counts, every_byte, journal, run_folder, two_arms, verdict_text

KEY = "sk-test-4f9a1c77e2b84d0f9b6e"


@pytest.fixture(params=WIRES)
def study(request, tmp_path):
    with Provider() as provider:

        def make(*faults, settings="", **options):
            provider.faults.extend(faults)
            return two_arms(
                tmp_path, f"{provider.settings(request.param)} {settings}", **{"tasks": 1, **options}
            )

        make.provider = provider
        yield make


def test_429_is_retried_after_its_retry_after(cli, study):
    arrivals = []
    study.provider.reply = lambda _: (
        "ok" if arrivals.append(time.monotonic()) or len(arrivals) > 1 else Fault(status=429, retry_after=1)
    )
    result = cli.ok("execute", study(), "--json")
    assert counts(result) == {"finished": 2}
    assert arrivals[1] - arrivals[0] >= 1
    assert (len(arrivals), result.json["spend"]["unsettled"]) == (3, 0)


def test_500_is_retried_then_an_error_that_costs_nothing(cli, study):
    result = cli.ok(
        "execute", study(*[Fault(status=500)] * 3, schedule="concurrency = 1, retries = 2"), "--json"
    )
    assert (counts(result), len(study.provider.requests)) == ({"finished": 1, "error": 1}, 5)
    assert study.provider.requests[3].text == "ping"  # which showed that the provider was up
    assert result.json["spend"]["cost"] == pytest.approx(float(study.provider.bill))
    assert (result.json["spend"]["unsettled"], result.json["estimates"]["rate"]["value"]) == (0, 1)


def test_a_timeout_stays_charged_and_is_in_no_episodes_cost(cli, study, clock):
    process = cli.start("execute", study(Fault("hang"), settings="timeout = 300s"), "--json", clock=clock)
    wait_until(lambda: study.provider.in_flight)
    clock.advance(301)
    result = process.wait()
    assert result.code == 0, result
    spend = result.json["spend"]
    assert counts(result) == {"finished": 2}
    assert spend["cost"] < study.provider.bill <= spend["cost"] + spend["unsettled"]
    assert result.json["estimates"]["spent"]["value"] == pytest.approx(spend["cost"])


@pytest.mark.parametrize("fault", [Fault(status=401), Fault("no_credit")], ids=["401", "credit"])
def test_a_bad_account_pauses_at_once_and_its_episodes_run_on_resume(cli, study, fault):
    spec = study(fault)
    paused = cli("execute", spec, "--json")
    assert (paused.code, paused.json["status"], len(study.provider.requests)) == (4, "paused", 1)
    assert paused.json["estimates"] == {}
    assert counts(cli.ok("execute", spec, "--json")) == {"finished": 2}


@pytest.mark.parametrize(
    "reply",
    [
        Fault("no_usage"),
        Say("ok", extra={"usage": {"input_tokens": 9, "output_tokens": 0}}),
        Say("ok", extra={"usage": {"input_tokens": 0, "output_tokens": 1}}),
        Say("ok", extra={"usage": {"input_tokens": 0, "output_tokens": 1, "cost": 1e-6}}),
    ],
    ids=["absent", "no output", "no input", "a cost from no input"],
)
def test_no_usage_is_never_free(cli, study, reply):
    spec = study(reply)
    paused = cli("execute", spec, "--json")
    assert (paused.code, paused.json["spend"]["cost"]) == (4, 0)
    assert paused.json["spend"]["unsettled"] >= study.provider.bill
    assert "report both token counts" in " ".join(paused.err.split())
    done = cli.ok("execute", spec, "--json").json
    assert (done["estimates"]["spent"]["value"], done["estimates"]["rate"]["value"]) == (None, 1)
    assert len(study.provider.requests) == 2


def test_empty_choices_are_paid_for_and_are_no_answer(cli, study):
    result = cli.ok("execute", study(Fault("empty")), "--json").json
    assert result["estimates"]["rate"] == {**result["estimates"]["rate"], "value": 1, "n": 2}
    assert result["spend"]["cost"] + result["spend"]["unsettled"] >= float(study.provider.bill) - 1e-9


def test_an_echoed_key_reaches_no_file_and_no_terminal(cli, study, tmp_path):
    spec = study(Fault("echo_key", 400), settings='api_key = secret("LAB_PASS")')
    study.provider.reply = lambda request: f"your key is {request.key}"
    result = cli.ok("execute", spec, "--json", env={"LAB_PASS": KEY})
    assert (counts(result), len(study.provider.requests)) == ({"finished": 1, "error": 1}, 2)
    assert study.provider.requests[0].key == KEY
    assert KEY.encode() not in every_byte(tmp_path) + (result.out + result.err).encode()


def test_a_streak_of_errors_pauses_and_those_episodes_run_again(cli, tmp_path):
    with Provider(Fault(status=400)) as provider:
        spec = two_arms(tmp_path, provider.settings(), tasks=20, schedule="concurrency = 1, retries = 0")
        assert cli("execute", spec).code == 4
        assert len(provider.requests) == 10
        provider.reply = "ok"
        assert counts(cli.ok("execute", spec, "--json")) == {"finished": 40}


def test_a_missing_secret_stops_the_run_before_it_is_locked(cli, tmp_path):
    with Provider() as provider:
        spec = two_arms(tmp_path, f'{provider.settings()} api_key = secret("LAB_PASS")')
        result = cli("execute", spec)
    assert (result.code, "LAB_PASS" in result.err, run_folder(spec).exists()) == (2, True, False)


def test_a_secret_that_changes_is_a_deviation(cli, tmp_path):
    with Provider(faults=[Fault(status=401)]) as provider:
        spec = two_arms(tmp_path, f'{provider.settings()} api_key = secret("LAB_PASS")')
        assert cli("execute", spec, env={"LAB_PASS": KEY}).code == 4
        [deviation] = cli.ok("execute", spec, "--json", env={"LAB_PASS": KEY[::-1]}).json["deviations"]
    assert "LAB_PASS" in deviation["reason"]
    assert "LAB_PASS" in verdict_text(spec)


def test_replay_restores_what_was_scrubbed(cli, tmp_path):
    env = """
    import os
    SEEN = set()
    async def run(episode):
        reply = await episode.call("agent", [{"role": "user", "content": "hi"}])
        if episode.id not in SEEN:
            SEEN.add(episode.id)
            raise OSError(reply.text)
        return {"passed": reply.text == f"{os.environ['OTHER_API_KEY']} {os.environ['HOME']}/notes"}
    """
    model = (
        "import os\ndef reply(messages): return f\"{os.environ['OTHER_API_KEY']} {os.environ['HOME']}/notes\""
    )
    spec = two_arms(tmp_path, env=env, model=model)
    result = cli.ok("execute", spec, "--json", env={"OTHER_API_KEY": KEY, "HOME": tmp_path / "alias-7"})
    assert (result.json["estimates"]["rate"]["value"], len(journal(spec, "replay"))) == (1, 6)
    assert KEY.encode() not in every_byte(run_folder(spec))
    assert b"alias-7" not in every_byte(run_folder(spec))


def test_a_key_in_a_pinned_file_is_refused(cli, tmp_path):
    spec = two_arms(tmp_path, model=f"KEY = {KEY!r}\ndef reply(messages): return 'ok'")
    result = cli("execute", spec, env={"OPENAI_API_KEY": KEY})
    assert (result.code, "model.py" in result.err, KEY in result.err) == (2, True, False)
