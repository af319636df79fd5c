import pytest

from tests.support.cli import wait_until
from tests.support.provider import Fault, Provider
from tests.support.study import counts, edit, journal, two_arms


def pings(provider):
    return [request for request in provider.requests if request.text == "ping"]


@pytest.mark.parametrize(("status", "concurrency"), [(502, 8), (409, 1)])
def test_an_outage_holds_all_calls_until_a_ping_is_answered(cli, tmp_path, clock, status, concurrency):
    with Provider() as provider:
        provider.reply = lambda _: Fault(status=status) if len(provider.requests) > 2 else "ok"
        budget = "budget { cost = $10 }  budget per_episode { time = 30s }  missing { limit = exclude }"
        schedule = f"concurrency = {concurrency}, retries = 1"
        spec = two_arms(tmp_path, provider.settings(), tasks=6, turns=2, budget=budget, schedule=schedule)
        process = cli.start("execute", spec, "--json", clock=clock)
        wait_until(lambda: len(pings(provider)) > 1 and "outage" in process.said)
        held, before = len(provider.requests) - len(pings(provider)), len(pings(provider))
        clock.advance(60)
        wait_until(lambda: len(pings(provider)) > before)
        assert len(provider.requests) - len(pings(provider)) == held <= 2 + 2 * concurrency
        provider.reply = "ok"
        assert counts(process.wait()) == {"finished": 12}
    cli.ok("verify", spec)


@pytest.mark.parametrize("status", [503, 429])
def test_patience_pauses_and_no_number_of_resumes_makes_an_error(cli, tmp_path, status):
    with Provider(Fault(status=status)) as provider:
        spec = two_arms(
            tmp_path, provider.settings(), schedule="retries = 0, error_streak = 1, patience = 0.1s"
        )
        for _ in range(4):
            paused = cli("execute", spec, "--json")
            assert paused.code == 4 and "patience" in paused.json["reason"], paused
        assert provider.requests[-1].text == "ping"  # a resume risks nothing more
        provider.reply = "ok"
        assert counts(cli.ok("execute", spec, "--json")) == {"finished": 6}


def test_requests_that_always_fail_are_errors_after_their_retries(cli, tmp_path):
    with Provider(lambda request: Fault() if request.text[2] == "2" else "ok") as provider:
        spec = two_arms(tmp_path, provider.settings(), schedule="concurrency = 6, retries = 2")
        result = cli.ok("execute", spec, "--json")
    assert counts(result) == {"finished": 4, "error": 2}
    assert sum(request.text[2] == "2" for request in provider.requests) == 6
    assert result.json["spend"]["cost"] == pytest.approx(float(provider.bill))


def test_a_request_whose_own_timeouts_outlast_patience_is_an_error(cli, tmp_path):
    with Provider(lambda request: Fault("hang") if request.text[2] == "2" else "ok") as provider:
        schedule = "concurrency = 1, retries = 1, patience = 0.1s"
        spec = two_arms(tmp_path, provider.settings() + ", timeout = 1s", tasks=2, schedule=schedule)
        assert counts(cli.ok("execute", spec, "--json")) == {"finished": 2, "error": 2}


def test_a_model_that_is_always_slower_than_its_timeout_is_no_outage(cli, tmp_path):
    with Provider(latency=0.25) as provider:
        spec = two_arms(tmp_path, provider.settings() + ", timeout = 0.1s", tasks=1, schedule="retries = 0")
        assert counts(cli.ok("execute", spec, "--json")) == {"error": 2}


def test_failed_replies_that_are_billed_are_errors_and_no_outage(cli, tmp_path):
    with Provider(Fault("empty")) as provider:
        spec = two_arms(tmp_path, provider.settings(), tasks=1, schedule="retries = 1, patience = 0.1s")
        assert counts(cli.ok("execute", spec, "--json")) == {"error": 2}
    assert len(provider.requests) == 4


def test_a_ping_that_is_billed_for_an_empty_reply_ends_an_outage(cli, tmp_path):
    with Provider(faults=[Fault(status=503)] * 3) as provider:
        provider.reply = lambda request: Fault("empty") if request.text == "ping" else "ok"
        spec = two_arms(tmp_path, provider.settings(), tasks=1, schedule="retries = 0, patience = 30s")
        assert counts(cli.ok("execute", spec, "--json")) == {"finished": 2}


def test_a_harness_whose_own_timeout_falls_in_an_outage_runs_again(cli, tmp_path, clock):
    env = """
    import asyncio
    async def run(episode):
        async with asyncio.timeout(300):
            reply = await episode.call("agent", [{"role": "user", "content": episode.id}])
        return {"passed": reply.text == "ok"}
    """
    with Provider(Fault(status=503)) as provider:
        spec = two_arms(tmp_path, provider.settings(), tasks=1, env=env, schedule="retries = 0")
        process = cli.start("execute", spec, "--json", clock=clock)
        wait_until(lambda: len(pings(provider)) > 1)
        clock.advance(400)
        wait_until(lambda: journal(spec)[-1]["t"] - journal(spec)[0]["t"] > 399)
        provider.reply = "ok"
        assert counts(process.wait()) == {"finished": 2}


def test_a_cap_that_is_full_of_unsettled_calls_pauses_so_that_it_can_be_raised(cli, tmp_path):
    with Provider(faults=[None, Fault(status=502), Fault(status=502)]) as provider:
        spec = two_arms(tmp_path, provider.settings(), max_tokens=20_000, budget="budget { cost = $0.25 }")
        paused = cli("execute", spec, "--json")
        assert paused.code == 4 and "$0.20 of that is unsettled" in paused.json["reason"]
        edit(spec, "$0.25", "$1")
        cli.ok("amend", spec, "--reason", "An outage.")
        assert counts(cli.ok("execute", spec, "--json")) == {"finished": 6}
