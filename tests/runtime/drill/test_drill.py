import json

import pytest

from specdsl.errors import MissingExtra
from specdsl_runtime.drill import session
from specdsl_runtime.workspace import Workspace
from tests.support.provider import Provider
from tests.support.study import ANALYSIS, edit, journal, two_arms, write

CLAIM = 'claim better { require up = gain.value > 0, say = "It gains {{ gain.value }}." }'


@pytest.fixture
def provider():
    with Provider() as running:
        yield running
    assert running.requests == []


def faults(result):
    return {(fault["place"], fault["message"]): fault for fault in result.json["faults"]}


def fault_at(result, place, words=""):
    [found] = [f for (at, message), f in faults(result).items() if at == place and words in message]
    assert found["hint"]
    return found


def test_a_sound_study_passes_and_leaves_only_its_receipt(cli, tmp_path, provider):
    settings = provider.settings() + '  temperature = 0.5  extra_headers = { "x-key" = secret("LAB_KEY") }'
    spec = two_arms(tmp_path, settings, tasks=50, rest=ANALYSIS + CLAIM)
    edit(spec, "tasks =", "study s { registration = pushed }\ntasks =")
    before = set(tmp_path.iterdir())
    result = cli("drill", spec, "--json", "--episodes", "3")
    assert result.code == 0, result.err
    assert set(tmp_path.iterdir()) - before == {tmp_path / "study.drill.json"}
    assert [(e["arm"], e["statuses"]) for e in result.json["episodes"]] == [
        ("a", {"finished": 3}),
        ("b", {"finished": 3}),
    ]
    first = result.json["requests"][1]
    assert first["messages"] == [{"role": "user", "content": "b 1 0 0"}]
    assert first["address"] == provider.api_base()
    assert first["headers"] == {"x-key": "secret(LAB_KEY)"}
    assert first["parameters"] == {"temperature": 0.5, "max_tokens": 100}
    assert {r["data"]: r["outcome"] for r in result.json["rulings"]}["empty"] == "not_testable"
    assert result.json["wordings"][0]["say"].startswith("It gains ")
    receipt = json.loads((tmp_path / "study.drill.json").read_text())
    assert receipt["plan_hash"] == cli("compile", spec, "--json").json["plan_hash"]


def test_one_drill_finds_every_fault_and_forgets_the_pass(cli, tmp_path, provider):
    spec = write(
        tmp_path,
        f"""
        tasks = 1..4
        model agent {{ {provider.settings()}  max_tokens = 100  brief = "Be kind." }}
        environment python {{ entry = "env.py:run" }}
        arm slip {{}}
        arm crash {{}}
        arm forgetful {{}}
        arm dear {{ agent.max_tokens = 900_000 }}
        measure passed = bool
        budget {{ cost = $1 }}
        schedule {{ retries = 8, retry_delay = 30s }}
        probe mute {{ argv = ["python", "-c", "print('hello')"], at = start }}
        guard behind_mute {{ at = start, when = mute.last.up == false, then = pause }}
        probe terse {{ argv = ["python", "-c", "print({{}})"], every = 6h }}
        guard misread {{ every = 6h, when = terse.last.version != "2", then = abort }}
        source broken = sql("SELECT nothing FROM episodes")
        estimate rate {{ value = mean(passed) }}
        estimate own {{ value = python("stats.py:spread") }}
        claim good {{ require high = rate.value > 99%, say = "{{{{ rate.value + 'x' }}}}" }}
        report {{ template = file("page.md") }}
        """.replace("        ", ""),
        env="""
        async def run(episode):
            brief = "{{ brief }}" if episode.arm == "slip" else "Be kind."
            reply = await episode.call("agent", [{"role": "user", "content": brief}])
            if episode.arm == "crash":
                return {"passed": reply.txet == "ok"}
            return {} if episode.arm == "forgetful" else {"passed": True}
        """,
        stats="def spread(rows): return 1 / (len(set(rows['passed'].tolist())) - 1)",
    )
    (tmp_path / "page.md").write_text("{{ no_such_name }}")
    (tmp_path / "study.drill.json").write_text("{}")
    result = cli("drill", spec, "--json")
    assert result.code == 2
    assert fault_at(result, "model agent", "brief")["seen_in"][0].startswith("main/slip/")
    assert fault_at(result, "model agent", "cannot fit")["seen_in"][0].startswith("main/dear/")
    assert "env.py, line 6" in fault_at(result, "environment python", "AttributeError")["message"]
    assert len(fault_at(result, "environment python", "lacks measure passed")["seen_in"]) == 2
    assert fault_at(result, "probe mute", "JSON object")["line"] == 12
    assert "constant data" in fault_at(result, "estimate own", "ZeroDivisionError")["seen_in"]
    assert fault_at(result, "guard misread", "version")
    assert fault_at(result, "source broken", "nothing")
    assert fault_at(result, "claim good", "TypeError")
    assert fault_at(result, "report", "'no_such_name' is undefined")
    assert len(faults(result)) == 10
    assert not (tmp_path / "study.drill.json").exists()


def test_a_template_that_slips_on_one_task_in_many_is_found(cli, tmp_path, provider):
    spec = write(
        tmp_path,
        f"""
        tasks = 1..200
        model agent {{ {provider.settings()}  max_tokens = 9  brief = "Be kind." }}
        environment prompt {{ user = "{{% if task.id != '137' %}}Be kind. {{% endif %}}Hello" }}
        budget {{ cost = $1 }}
        """,
    )
    result = cli("drill", spec)
    assert result.code == 2
    assert "seen: main/main/137/0\n" in result.out
    assert "MISSING" in result.out


def test_every_stage_level_and_batch_runs_past_gates_and_fired_guards(cli, tmp_path, provider):
    spec = write(
        tmp_path,
        f"""
        tasks = 1..30
        seeds = [1, 2, 3]
        model agent {{ {provider.settings()}  max_tokens = 9 }}
        environment command {{ argv = ["python", "-S", "harness.py"] }}
        measure passed = bool
        budget {{ cost = $1 }}
        stage pilot {{
          schedule {{ batch {{ seed = 1 }} batch {{ seed = 2 }} batch {{ seed = 3 }} }}
        }}
        estimate rate {{ from = pilot, value = mean(passed) }}
        gate never {{ require high = rate.value > 50% }}
        stage rest {{
          after = never
          factor size = [1, 2, 3]
          omit = size > rate.value
        }}
        probe seen {{ argv = ["python", "-S", "harness.py", "probe"], at = start }}
        guard drilling {{ at = start, when = seen.last.drill == "1", then = abort }}
        guard failing {{ every = 50, when = mean(passed) < 50%, then = stop }}
        guard flat {{ every = 50, when = sum(calls) / sum(passed) > 9, then = pause }}
        """,
        harness="""
        import json, os, sys
        if sys.argv[1:]:
            sys.exit(print(json.dumps({"drill": os.environ["SPECDSL_DRILL"]})))
        with open("ran", "a") as log:
            print(json.load(open(os.environ["SPECDSL_EPISODE"]))["id"], os.environ["SPECDSL_DRILL"], file=log)
        json.dump({"passed": False}, open(os.environ["SPECDSL_RESULT"], "w"))
        """,
    )
    result = cli("drill", spec, "--json", "--episodes", "1")
    assert result.code == 0, result.out + result.err
    assert sorted((tmp_path / "ran").read_text().splitlines()) == [
        *(f"pilot/main/1/{seed} 1" for seed in (1, 2, 3)),
        *(f"rest/main/size={size}/1/1 1" for size in (1, 2, 3)),
    ]
    results = {check["place"]: check["result"] for check in result.json["checks"]}
    assert results["guard drilling"].startswith("fired, and would abort")
    assert results["guard failing"].startswith("fired, and would stop")
    assert "guard flat" in [warning["place"] for warning in result.json["warnings"]]


def test_agents_that_talk_or_sleep_for_ever_are_cut_short(cli, tmp_path, provider):
    env = """
    async def run(episode):
        began = episode.now()
        await episode.sleep(86_400)
        assert 86_399 < episode.now() - began < 87_000
        while episode.arm == "a":
            await episode.sleep(3600)
        while (await episode.call("agent", [{"role": "user", "content": "Done?"}])).text != "yes":
            pass
    """
    result = cli("drill", two_arms(tmp_path, provider.settings(), env=env), "--json")
    assert result.code == 0, result.out
    assert [arm["statuses"] for arm in result.json["episodes"]] == [{"cut short": 2}] * 2
    asleep, talking = result.json["warnings"][:2]
    assert (asleep["seen_in"], talking["seen_in"]) == (["main/a"], ["main/b"])
    assert all("scoring never ran" in warning["message"] for warning in (asleep, talking))
    assert "no request was checked" in asleep["message"]


def test_judges_get_labels_and_identical_arms_a_warning(cli, tmp_path, provider):
    spec = write(
        tmp_path,
        f"""
        tasks = 1..4
        model agent {{ {provider.settings()}  max_tokens = 9 }}
        model grader {{ {provider.settings()}  max_tokens = 1 }}
        environment python {{ entry = "env.py:run", style = "plain" }}
        arm a {{}}
        arm b {{ environment.style = "terse" }}
        measure answer = text
        judge grade {{ model = grader, sees = [answer], prompt = "Good?", labels = ["splendid", "poor"] }}
        budget {{ cost = $1 }}
        estimate good {{ value = mean(grade == "splendid") }}
        source errors = sql("SELECT 0 AS found")
        estimate failures {{ from = errors, value = sum(found) }}
        claim vacuous {{ require none = failures.value == 0 }}
        """,
        env="""
        async def run(episode):
            return {"answer": (await episode.call("agent", [{"role": "user", "content": "Hi"}])).text}
        """,
    )
    result = cli("drill", spec, "--json")
    assert result.code == 0, result.out + result.err
    assert [first["role"] for first in result.json["requests"]] == ["agent", "grader"] * 2
    assert [warning["place"] for warning in result.json["warnings"]] == ["arm b", "claim vacuous"]


def test_an_imported_study_is_drilled_without_its_results(cli, tmp_path):
    spec = write(
        tmp_path,
        f"""
        tasks = 1..20
        environment imported {{ file = "not-there-yet.csv" }}
        arm a {{}}
        arm b {{}}
        measure passed = bool
        estimate gain {{ pair = task, value = mean(b.passed - a.passed) }}
        {CLAIM}
        """,
    )
    result = cli("drill", spec)
    assert result.code == 0, result.out + result.err
    assert "Rules, on 40 made-up episodes" in result.out
    assert "No file was opened" in result.out
    assert "nothing to measure" in cli("drill", spec, "--live").err
    edit(spec, 'yet.csv"', 'yet.csv", columns = { acc = "passed" }')
    assert "Did you mean" in fault_at(cli("drill", spec, "--json"), "environment imported")["hint"]


def test_a_missing_extra_is_one_fault_with_one_hint(tmp_path, monkeypatch):
    def missing(kind, folder):
        raise MissingExtra("`agent_box`", "mcp")

    monkeypatch.setattr(session, "runner", missing)
    found = session.drill(Workspace.at(two_arms(tmp_path)), session.DrillOptions(1))
    [fault] = found.faults
    assert ("hint" not in fault.message, "specdsl[mcp]" in fault.hint, found.episodes) == (True, True, [])


def test_a_secret_is_never_shown(cli, tmp_path, provider):
    key = "lab-key-0123456789abcdefghij"
    env = """
    async def run(episode):
        await episode.call("agent", [{"role": "user", "content": episode.params["key"]}])
        raise ValueError(episode.params["key"])
    """
    spec = two_arms(tmp_path, provider.settings() + '  api_key = secret("LAB")', env=env)
    edit(spec, "turns = 1", 'key = secret("LAB")')
    result = cli("drill", spec, env={"LAB": key})
    assert result.code == 2
    assert "secret(LAB)" in result.out
    assert key not in result.out + result.err


def test_a_required_drill_gates_the_launch_and_each_new_design(cli, tmp_path):
    rest = ANALYSIS + "guard hold { every = 2, when = count() > 0, then = pause }"
    spec = two_arms(tmp_path, tasks=5, rest=rest)
    edit(spec, "tasks =", "study s { drill = required }\ntasks =")
    refused = cli("execute", spec)
    assert (refused.code, journal(spec)) == (3, [])
    assert f"specdsl drill {spec}" in refused.err

    assert cli("drill", spec).code == 0
    edit(spec, "$10", "$9")
    assert cli("compile", spec).code == 0
    assert "another plan" in cli("execute", spec).err
    assert cli("drill", spec).code == 0
    assert cli("execute", spec).code == 4

    edit(spec, "$9", "$8")
    assert cli("amend", spec, "--reason", "less").code == 0
    assert cli("execute", spec).code == 4
    assert [record["passed"] for record in journal(spec, "drill")] == [True]

    edit(spec, "turns = 1", "turns = 2")
    assert cli("amend", spec, "--reason", "longer").code == 0
    assert cli("execute", spec).code == 3
    before = journal(spec)
    assert cli("drill", spec).code == 0
    assert journal(spec) == before
    assert cli("execute", spec).code == 4
    assert len(journal(spec, "drill")) == 2
