"""specs/gateway: the real spec compiles, the offline one runs, and the full design holds on stand-ins."""

import json
import os
import random
import re
import shutil
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest

from tests.support.provider import Provider, Say, Tokens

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
        self.answer({"used": 7, "used_paused": 0, "dedup": body["tenant"] in self.server.enabled})

    def answer(self, body):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def admin():
    with HTTPServer(("127.0.0.1", 0), Admin) as server:
        server.enabled = set()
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

    verdict = (folder / "gateway.run" / "RESULTS.md").read_text()
    for part in (*estimates, "beyond_37", "usage", "discordant", "tenant_state", "lab_quota", "Deviations"):
        assert part in verdict.replace("\\_", "_")
    assert "bench_1" not in verdict.replace("\\_", "_")
    assert cli("verify", spec).code == 0
