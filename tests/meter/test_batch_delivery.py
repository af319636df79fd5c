"""`delivery = batch`, end to end, against a provider that keeps its own bill."""

import json
import signal
from decimal import Decimal

import pytest

from tests.support.batch_provider import EXPIRED, MISSING, BatchProvider
from tests.support.cli import wait_until
from tests.support.compiling import compiled, error_codes
from tests.support.provider import WIRES, Fault, Tokens
from tests.support.study import counts, edit, journal, write

PRICE = "price = { input = $1, output = $5, multipliers = { batch = 0.5 } }"
FAST = {"SPECDSL_CLOCK_SPEED": "20"}


def study(folder, provider, wire="openai", *, tasks=6, cap="$1", name="stand-in", price=PRICE, rest=""):
    model = f'name = "{wire}/{name}"  api_base = "{provider.api_base(wire)}"  {price}  max_tokens = 20'
    spec = f"""
tasks = 1..{tasks}
model agent {{ {model}  api_key = "placeholder"  delivery = batch }}
environment prompt {{ user = "{{{{ arm }}}} {{{{ task }}}}" }}
arm a {{}}
arm b {{}}
budget {{ cost = {cap} }}
schedule {{ concurrency = 2  retry_delay = 0s }}
estimate echoed {{ value = mean(reply == "ok") }}
{rest.replace("MODEL", model)}
"""
    return write(folder, spec)


def booked(spec):
    return Decimal(sum(record["cost"] for record in journal(spec, "settle"))) / 10**9


def bought_once(provider):
    return len({request.text for request in provider.requests}) == len(provider.requests)


def large(batch):
    return len(batch.items) > 1


@pytest.mark.parametrize("wire", WIRES)
def test_calls_go_outside_concurrency_and_failed_items_are_retried(cli, tmp_path, wire):
    faults = [None, EXPIRED, Fault(status=500), None, EXPIRED, Fault(status=400), MISSING]
    with BatchProvider(lambda request: request.text, faults=faults) as provider:
        spec = study(tmp_path, provider, wire)
        result = cli.ok("execute", spec, "--json")
    assert counts(result) == {"finished": 10, "error": 2}
    assert provider.sizes == [1, 11, 3]
    assert bought_once(provider)
    assert booked(spec) == provider.bill - provider.requests[2].cost
    assert result.json["spend"]["unsettled"] > provider.requests[2].cost
    rows = cli.rows(spec, "select arm, task, reply, duration from episodes where status = 'finished'")
    assert all(row["reply"] == f"{row['arm']} {row['task']}" for row in rows)


@pytest.mark.parametrize(("wire", "name"), [("openai", "gpt-4o-mini"), ("anthropic", "claude-haiku-4-5")])
def test_a_kill_and_a_pause_buy_nothing_twice_at_listed_rates(cli, tmp_path, wire, name):
    prices = {"input": "0.15", "output": "0.6"} if wire == "openai" else None
    with BatchProvider(hold=large, prices=prices) as provider:
        spec = study(tmp_path, provider, wire, name=name, price="")
        running = cli.start("execute", spec)
        wait_until(lambda: len(journal(spec, "submit_accepted")) == 2)
        running.kill()
        running.wait()
        [waiting] = cli.ok("status", spec, "--json").json["submissions"]
        assert (waiting["batch"], waiting["calls"]) == ("batch_1", 11)
        running = cli.start("execute", spec)
        wait_until(lambda: journal(spec, "resume"))
        running.kill(signal.SIGINT)
        assert "goes on with 11 batched calls" in running.wait().err
        provider.hold = lambda batch: False
        assert counts(cli.ok("execute", spec, "--json")) == {"finished": 12}
    assert provider.sizes == [1, 11]
    assert booked(spec) == provider.bill
    cli.ok("verify", spec)


@pytest.mark.parametrize("wire", WIRES)
def test_a_submission_of_unknown_fate_is_matched_or_never_sent_again(cli, tmp_path, wire):
    with BatchProvider(creations=["vanish", 429, 503, "error", "drop"]) as provider:
        spec = study(tmp_path, provider, wire)
        result = cli.ok("execute", spec, "--json", env=FAST)
    assert counts(result) == {"finished": 11, "error": 1}
    assert provider.sizes == [1, 10]
    assert bought_once(provider)
    assert booked(spec) == provider.bill
    assert result.json["spend"]["unsettled"] == journal(spec, "reserve")[0]["cost"] / 1e9


@pytest.mark.parametrize(("wire", "paused"), [("openai", True), ("anthropic", False)])
def test_an_abort_cancels_and_books_what_had_finished(cli, tmp_path, wire, paused):
    with BatchProvider(hold=large) as provider:
        spec = study(tmp_path, provider, wire)
        running = cli.start("execute", spec)
        wait_until(lambda: len(journal(spec, "submit_accepted")) == 2)
        if paused:
            running.kill(signal.SIGINT)
            assert running.wait().code == 130
        cli("abort", spec, "--reason", "Wrong prompt.")
    assert provider.batches["batch_1"].cancelled
    assert len(provider.requests) == 2
    assert booked(spec) == provider.bill
    assert [record["released"] for record in journal(spec, "fault")] == [True] * 10
    assert journal(spec, "close")[0]["status"] == "aborted"


@pytest.mark.parametrize("wire", WIRES)
def test_a_batch_over_a_limit_is_split_and_no_key_goes_to_another_address(cli, tmp_path, wire):
    with BatchProvider(most_items=4) as provider:
        provider.results_host = provider.other_url
        spec = study(tmp_path, provider, wire, tasks=4)
        assert counts(cli.ok("execute", spec, "--json")) == {"finished": 8}
    assert sorted(provider.sizes) == [1, 3, 4]
    assert provider.keys == [None] * 3 * (wire == "anthropic")


def test_a_cap_holds_and_leaves_whole_pairs(cli, tmp_path):
    with BatchProvider(tokens=Tokens(20, 20)) as provider:
        spec = study(tmp_path, provider, tasks=60, cap="$0.003")
        assert cli.ok("execute", spec, "--json").json["status"] == "stopped"
    assert Decimal("0.0025") < provider.bill <= Decimal("0.003")
    tasks = [request.text.split()[1] for request in provider.requests]
    assert sum(tasks.count(task) == 1 for task in tasks) <= 1


def test_a_round_leaves_money_for_its_judges(cli, tmp_path):
    rest = """
model grader { MODEL  delivery = batch }
judge grade { model = grader, sees = [reply], prompt = "Grade it.", labels = [ok, bad] }
estimate good { value = mean(grade == ok) }
"""
    with BatchProvider(tokens=lambda r: Tokens(150, 20) if "Grade" in r.text else Tokens(5, 1)) as provider:
        spec = study(tmp_path, provider, tasks=60, cap="$0.004", rest=rest)
        found = counts(cli.ok("execute", spec, "--json"))
    assert provider.bill <= Decimal("0.004")
    assert found["finished"] >= 26
    assert found.get("cut", 0) <= 4


def test_judges_interim_drill_and_reuse(cli, tmp_path):
    rest = """
model grader { MODEL  delivery = batch }
judge grade { model = grader, sees = [reply], prompt = "Grade it.", labels = [good, bad] }
estimate gain { pair = task, value = mean((b.grade == good) - (a.grade == good)), interval = tango() }
claim better { require ahead = gain.lower > 0 }
interim { decides = better, at = [50%] }
"""

    def reply(request):
        return "good" if "<reply>\nb" in request.text else "bad" if "Grade" in request.text else request.text

    with BatchProvider(reply) as provider:
        spec = study(tmp_path, provider, tasks=60, rest=rest)
        cli.ok("drill", spec)
        assert not provider.batches
        first = cli.ok("execute", spec, "--json")
        assert counts(first) == {"finished": 60, "not_run": 60}
        assert len(provider.requests) == 120
        assert len(provider.sizes) <= 6
        assert booked(spec) == provider.bill
        edit(spec, '"placeholder"  delivery = batch', '"placeholder"')
        again = cli.ok("execute", spec, "--again", "--json")
    assert len(provider.requests) == 120
    answers = sum(request.cost for request in provider.requests if "Grade" not in request.text)
    assert again.json["spend"]["reused"] == pytest.approx(float(provider.bill + answers))
    cli.ok("verify", spec)


@pytest.mark.parametrize(
    ("settings", "environment", "code"),
    [
        ('name = "groq/x"  price = free  delivery = batch', 'prompt { user = "?" }', "unavailable-here"),
        ('name = "gpt-4o"  delivery = batch', 'command { argv = ["true"] }', "unavailable-here"),
        ('name = "gpt-4o"  delivery = bach', 'prompt { user = "?" }', "wrong-type"),
        ('name = "claude-mythos-preview"  delivery = batch', 'prompt { user = "?" }', "unpriced-model"),
    ],
)
def test_what_cannot_be_batched_does_not_compile(tmp_path, settings, environment, code):
    spec = f"tasks = 1..2\nmodel agent {{ {settings}  max_tokens = 5 }}\nenvironment {environment}\n"
    assert error_codes(compiled(tmp_path, spec + "budget { cost = $1 }")) == [code]


def test_the_official_sdks_can_use_the_stand_in():
    import anthropic
    import openai

    body = {"model": "m", "max_tokens": 5, "messages": [{"role": "user", "content": "?"}]}
    line = {"custom_id": "one", "method": "POST", "url": "/v1/chat/completions", "body": body}
    strict = {"api_key": "placeholder", "_strict_response_validation": True}
    with BatchProvider() as provider:
        with openai.OpenAI(base_url=provider.api_base(), **strict) as client:
            file = client.files.create(file=("in.jsonl", json.dumps(line).encode()), purpose="batch")
            client.batches.create(input_file_id=file.id, endpoint=line["url"], completion_window="24h")
            [batch] = client.batches.list()
            assert client.files.content(batch.output_file_id).json()["custom_id"] == "one"
        with anthropic.Anthropic(base_url=provider.url, **strict) as client:
            made = client.messages.batches.create(requests=[{"custom_id": "one", "params": body}])
            [item] = client.messages.batches.results(made.id)
            assert item.result.message.content[0].text == "ok"
