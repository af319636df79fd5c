"""specs/gateway: the real spec compiles, the offline one runs, and the full design holds on stand-ins."""

import gzip
import json
import os
import random
import re
import shutil
import sys
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binomtest

from tests.support.provider import Provider, Say, Tokens
from tests.support.verdicts import results_text, table_in

FOLDER = Path(__file__).parents[2] / "specs" / "gateway"
TASKS = (FOLDER / "tasks96.ids").read_text().split()
GATEWAY_KEY = "gateway-key-0123456789"
PRICES = {"input": 10, "output": 50}

STAND_IN = """
import json, os
from http.client import HTTPConnection

def opening(task, seed):
    return [{"role": "system", "content": "Help."}, {"role": "user", "content": f"{task} {seed}"}]

async def run(episode):
    messages = opening(episode.task["id"], episode.seed)
    await episode.call("user", messages)
    return {"passed": (await episode.call("agent", messages)).text == "solved"}

if __name__ == "__main__":
    episode = json.load(open(os.environ["SPECDSL_EPISODE"]))
    connection = HTTPConnection(os.environ["OPENAI_BASE_URL"].split("/")[2])
    for role in ("user", "agent"):
        body = json.dumps({"model": role, "messages": opening(episode["task"]["id"], episode["seed"])})
        connection.request("POST", "/v1/chat/completions", body, {"x-api-key": os.environ["OPENAI_API_KEY"]})
        said = json.load(connection.getresponse())["choices"][0]["message"]["content"]
    with open(os.environ["SPECDSL_RESULT"], "w") as result:
        json.dump({"passed": said == "solved"}, result)
"""
ENVIRONMENTS = {
    "python": 'environment python { entry = "stand_in.py:run" }',
    "command": f'environment command {{ argv = [{json.dumps(sys.executable)}, "-S", "stand_in.py"] }}',
}


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(
        FOLDER, tmp_path / "gateway", ignore=shutil.ignore_patterns("*.run", "*.plan.json")
    )


class Admin(BaseHTTPRequestHandler):
    """The admin API that gateway.py asks."""

    def do_GET(self):
        self.answer({"version": "stand-in-s214"})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if body.get("dedup"):
            self.server.enabled.add(body["tenant"])
        self.answer({**self.server.state, "dedup": body["tenant"] in self.server.enabled})

    def answer(self, body):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def admin():
    with HTTPServer(("127.0.0.1", 0), Admin) as server:
        server.enabled, server.state = set(), {"used": 0, "used_paused": 0, "remaining": 2000, "folds": 0}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def outcome(arm, task, seed):
    """Whether a stand-in agent passes, and output tokens that bring a batch to about $5.80 or $3.50."""
    chance = random.Random(f"{arm} {task} {seed}")
    size = random.Random(task).uniform(0.4, 1.6) * chance.uniform(0.8, 1.2)
    return chance.random() < {"direct": 0.2, "gateway": 0.1}[arm], round(
        size * {"direct": 1120, "gateway": 640}[arm]
    )


def stand_in(arm):
    def reply(request):
        if request.max_tokens != 4096:  # the simulator, or a ping
            return Say("Hello", tokens=Tokens(20, min(80, request.max_tokens)))
        task, seed = request.text.split()
        passed, output = outcome(arm, task, int(seed))
        return Say("solved" if passed else "stuck", tokens=Tokens(20, output))

    return Provider(reply, prices=PRICES)


def on_loopback(text, environment, direct, gateway):
    text = re.sub(r"pin harness.*|  registration = pushed", "", text)
    text = re.sub(
        r"environment tau2 \{.*?\}", lambda _: environment + "\nmeasure passed = bool", text, flags=re.S
    )
    here = f'api_base = "{direct.url}"  price = {{ input = $10, output = $50 }}'
    text = text.replace("drop_params = true", f"drop_params = true  {here}")
    return text.replace("https://gateway.example.com", gateway.url).replace(
        '["python",', f"[{json.dumps(sys.executable)},"
    )


def by_hand(pairs):
    """The registered analysis, written straight from the study's words."""
    costs = {}
    for task, seed in pairs:
        for arm in ("gateway", "direct"):
            costs.setdefault(task, {"gateway": 0, "direct": 0})[arm] += (
                20 * 10 + outcome(arm, task, seed)[1] * 50
            )
    tasks = [costs[task] for task in TASKS if task in costs]

    def change(sample):
        return sum(task["gateway"] for task in sample) / sum(task["direct"] for task in sample) - 1

    stream = random.Random(1)
    draws = [change([tasks[stream.randrange(len(tasks))] for _ in tasks]) for _ in range(10_000)]
    return [change(tasks), *np.percentile(draws, [2.5, 97.5])]


def test_the_real_spec_compiles_as_it_stands(cli, folder):
    done = cli("compile", folder / "gateway.prereg", "--json")
    assert (done.code, done.json["episodes"]) == (0, 384)


def test_the_offline_study_is_cut_in_its_last_batch_and_reaches_a_verdict(cli, folder):
    spec = folder / "offline.prereg"
    analysis = cli.ok("execute", spec, "--json").json
    short = cli.rows(spec, "select distinct arm, seed from episodes where status != 'finished'")
    assert short == [{"arm": "direct", "seed": 301}]
    assert analysis["claims"]["beyond_37"]["outcome"] == "supported"


@pytest.mark.parametrize("kind", ENVIRONMENTS)
def test_the_full_study_under_a_cap_that_binds(cli, folder, admin, kind):
    if kind == "command" and not os.environ.get("SPECDSL_SLOW"):
        pytest.skip("it starts 350 processes; set SPECDSL_SLOW=1")
    spec = folder / "gateway.prereg"
    (folder / "stand_in.py").write_text(STAND_IN)
    with stand_in("direct") as direct, stand_in("gateway") as gateway:
        spec.write_text(on_loopback(spec.read_text(), ENVIRONMENTS[kind], direct, gateway))
        analysis = cli.ok(
            "execute", spec, "--json", env={"GATEWAY_KEY": GATEWAY_KEY, "GATEWAY_URL": admin}
        ).json
    assert 15.5 < analysis["spend"]["cost"] == float(direct.bill + gateway.bill) <= 16
    headers = {(request.headers["x-key"], request.headers["x-tenant"]) for request in gateway.requests}
    assert headers == {(GATEWAY_KEY, "bench_1"), (GATEWAY_KEY, "bench_2")}

    finished = cli.rows(spec, "select task, seed from episodes where status = 'finished' and arm = 'direct'")
    pairs = [(row["task"], row["seed"]) for row in finished]
    last_batch = [task for task, seed in pairs if seed == 301]
    assert 40 < len(last_batch) < 70 and set(last_batch) <= set(TASKS[: len(last_batch) + 3])
    assert analysis["episodes"]["finished"] == 3 * 96 + len(last_batch)
    estimates = analysis["estimates"]
    assert [group["n"] for group in estimates["cost_by_seed"]["groups"]] == [96, len(last_batch)]
    primary = [estimates["cost_change"][name] for name in ("value", "lower", "upper")]
    assert primary == pytest.approx(by_hand(pairs), abs=1e-9)

    check_what_the_authors_report(cli, spec, analysis, pairs)


def check_what_the_authors_report(cli, spec, analysis, pairs):
    """Each figure and table that their pre-registration promises."""
    lines = "".join(f"gateway,{task},{seed},3,2,{seed}\n" for task in TASKS for seed in (300, 301))
    (spec.parent / "replay.csv").write_text("arm,task,seed,pointers,rewritten,bytes_cut\n" + lines)
    cli.ok("verdict", spec)
    verdict, estimates = results_text(spec), analysis["estimates"]
    passed = {pair: [outcome(arm, *pair)[0] for arm in ("gateway", "direct")] for pair in pairs}
    for row, tested in zip(table_in(spec, "passes"), estimates["pass_by_seed"]["groups"], strict=True):
        own = [both for (_, seed), both in passed.items() if seed == int(row["seed"])]
        assert [int(row[f"{arm}_passes"]) for arm in ("gateway", "direct")] == list(np.sum(own, axis=0))
        b, c = own.count([True, False]), own.count([False, True])
        assert (int(row["only_gateway"]), int(row["only_direct"])) == (b, c)
        assert tested["p"] == pytest.approx(binomtest(b, b + c).pvalue)
    discordant = {pair for pair, (gateway, direct) in passed.items() if gateway != direct}
    for name in ("discordant", "changes"):
        assert {(row["task"], int(row["seed"])) for row in table_in(spec, name)} == discordant
    assert all(row["gateway.bytes_cut"] == row["seed"] for row in table_in(spec, "changes"))
    assert [set(row) for row in table_in(spec, "usage")] == [
        {"arm", "seed", "agent", "simulator", "model_calls"}
    ] * 4
    assert estimates["pass_change"]["lower"] < estimates["pass_change"]["upper"]
    assert all(group["lower"] < group["upper"] for group in estimates["cost_by_seed"]["groups"])
    for part in (*estimates, "beyond_37", "stand-in-s214", "used_paused", "remaining", "folds", "Deviations"):
        assert part in verdict, part
    assert "bench_1" not in verdict
    assert cli("verify", spec).code == 0


@pytest.mark.parametrize(
    ("old", "new", "guard"),
    [('"used": 0', '"used": 3', "tenant_not_fresh"), ('"remaining": 2000', '"remaining": 499', "lab_short")],
)
def test_a_used_tenant_or_short_quota_pauses_before_the_gateway_is_called(cli, folder, old, new, guard):
    spec, probes = folder / "offline.prereg", folder / "scripted_gateway.py"
    probes.write_text(probes.read_text().replace(old, new))
    spec.write_text(spec.read_text().replace('tasks96.ids"), 10', 'tasks96.ids"), 2'))
    paused = cli("execute", spec)
    assert paused.code == 4 and guard in paused.out + paused.err
    assert not cli.rows(spec, "from episodes where arm = 'gateway' and status != 'not_run'")


def test_a_redacted_archive_holds_no_tenants_name_and_says_what_that_costs(cli, folder):
    spec = folder / "offline.prereg"
    text = spec.read_text().replace('tasks96.ids"), 10', 'tasks96.ids"), 2')
    spec.write_text(text.replace('let tenant = "bench_2"', 'let tenant = "T_Bench_2b"') + "# /bench%5F2\n")
    analysis = cli.ok("execute", spec, "--json").json
    done = cli.ok("export", spec, "--redact", "--json").json
    assert "cannot verify" in done["notes"][0]
    with tarfile.open(done["archive"]) as archive:
        files = {member.name: archive.extractfile(member).read() for member in archive if member.isfile()}
    for name, data in files.items():
        assert not re.search(
            rb"(?i)bench(_|%5F)[12]", gzip.decompress(data) if name.endswith(".gz") else data
        ), name
    assert b"claim beyond_37" in files["redacted/study/offline.prereg"]
    assert json.loads(files["redacted/analysis.json"])["estimates"] == analysis["estimates"]
    assert analysis["journal_head"].encode() in files["redacted/REDACTED.txt"]
    for command in (["verify", done["archive"]], ["sql", done["archive"], "from episodes"]):
        refused = cli(*command)
        assert refused.code == 3 and "redacted copy" in refused.out + refused.err


def test_a_redacted_archive_keeps_files_that_are_named_after_withheld_words(cli, tmp_path):
    for name in ("acme", "zeta"):
        (tmp_path / f"{name}.csv").write_text("task,passed\n1,true\n")
    (spec := tmp_path / "named.prereg").write_text("""tasks = [1]
    environment imported { file = "acme.csv" }
    measure passed = bool
    pin data = files("*.csv")
    report { withhold = ["acme", "zeta"] }""")
    cli.ok("execute", spec)
    with tarfile.open(cli.ok("export", spec, "--redact", "--json").json["archive"]) as archive:
        names = [name for name in archive.getnames() if "/study/" in name and ".csv" in name]
    assert len(set(names)) == 2 and not re.search(r"acme|zeta|\*", " ".join(names))
