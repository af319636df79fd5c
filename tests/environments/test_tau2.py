"""The tau2 adapter. Set SPECDSL_TAU2_PYTHON to an interpreter with tau2-bench 1.0.1 to run the real thing."""

import json
import os
import sys

import pytest

from specdsl_environments.tau2.adapter import trial_seed
from tests.support.provider import Fault, Provider, Say

TAU2 = os.environ.get("SPECDSL_TAU2_PYTHON")
real_tau2 = pytest.mark.skipif(not TAU2, reason="SPECDSL_TAU2_PYTHON names no interpreter with tau2-bench")


def write(folder, provider, settings, items, python=TAU2):
    spec = folder / "tau2.prereg"
    spec.write_text(f"""
        seeds = [300]
        environment tau2 {{ python = {json.dumps(python)}  {settings} }}
        model agent {{ {provider.settings("anthropic", "helpful")}  max_tokens = 200 }}
        model user {{ {provider.settings("openai", "customer")}  max_tokens = 200 }}
        budget {{ cost = $5 }}
        schedule {{ concurrency = 2  retries = 0 }}
        estimate n {{ value = count() }}
        {items}
    """)
    return spec


def players(tool, arguments):
    """A customer who asks once and leaves, and an agent who uses one tool unless it is the lazy one."""

    def reply(request):
        history = json.dumps(request.messages)
        match request.body["model"]:
            case "customer":
                return "Please help me." if "All done" not in history else "###STOP###"
            case "helpful" if "tool_result" not in history:
                return Say(tools=[(tool, arguments)])
            case "broken":
                return Say(tools=[(tool, arguments)]) if "tool_result" not in history else Fault(status=500)
            case "grader":
                return '{"results": [{"expectedOutcome": "x", "reasoning": "y", "metExpectation": true}]}'
        return "All done."

    return reply


CREATES_THE_TASK = players("create_task", {"user_id": "user_1", "title": "Important Meeting"})


def test_the_trial_seed_is_the_one_that_tau2s_command_line_derives():
    assert trial_seed(300) == 626729


def test_an_interpreter_without_tau2_is_named(cli, tmp_path):
    with Provider() as provider:
        spec = write(tmp_path, provider, 'domain = "mock"', "", python=sys.executable)
        assert cli.ok("execute", spec, "--json").json["episodes"]["error"] == 1
    assert "cannot import tau2" in cli.rows(spec, "select error from attempts")[0]["error"]


@real_tau2
def test_the_mock_domain_runs_in_two_arms_to_a_verdict(cli, tmp_path):
    items = """
        tasks = ["create_task_1", "update_task_1"]
        arm helpful {}
        arm lazy { agent.name = "anthropic/lazy" }
        estimate gain { pair = [task, seed]  value = mean(helpful.passed - lazy.passed) }
        claim better { require ahead = gain.value > 0 }
    """
    with Provider(CREATES_THE_TASK) as provider:
        spec = write(tmp_path, provider, 'domain = "mock"', items)
        analysis = cli.ok("execute", spec, "--json").json
    assert cli.rows(spec, "select distinct arm, reward, termination from episodes order by all") == [
        {"arm": "helpful", "reward": 0, "termination": "user_stop"},
        {"arm": "helpful", "reward": 1, "termination": "user_stop"},
        {"arm": "lazy", "reward": 0, "termination": "user_stop"},
    ]
    assert analysis["claims"]["better"]["outcome"] == "supported"
    assert analysis["spend"]["cost"] == float(provider.bill)
    assert {request.body["seed"] for request in provider.requests if request.wire == "openai"} == {626729}


@real_tau2
def test_an_infrastructure_error_is_an_error_and_its_spend_is_on_the_books(cli, tmp_path):
    items = """
        tasks = ["create_task_1_with_env_assertions"]
        arm ungradable { agent.name = "anthropic/lazy" }  # tau2's own grader raises when no task was made
        arm broken { agent.name = "anthropic/broken" }
        arm brief { environment.max_steps = 2 }
    """
    with Provider(CREATES_THE_TASK) as provider:
        spec = write(tmp_path, provider, 'domain = "mock"', items)
        analysis = cli.ok("execute", spec, "--json").json
    assert cli.rows(spec, "select arm, status, passed, termination from episodes order by arm") == [
        {"arm": "brief", "status": "finished", "passed": False, "termination": "max_steps"},
        {"arm": "broken", "status": "error", "passed": None, "termination": None},
        {"arm": "ungradable", "status": "error", "passed": None, "termination": None},
    ]
    assert analysis["spend"]["cost"] == float(provider.bill)


@real_tau2
def test_banking_knowledge_searches_with_bm25(cli, tmp_path):
    with Provider(players("KB_search", {"query": "credit card cash back"})) as provider:
        settings = 'domain = "banking_knowledge"  retrieval = "bm25"'
        spec = write(tmp_path, provider, settings, 'tasks = ["task_001"]')
        cli.ok("execute", spec)
    assert cli.rows(spec, "select status, error from attempts") == [{"status": "finished", "error": None}]
    [found] = [r.messages[-1] for r in provider.requests if "tool_result" in json.dumps(r.messages[-1])]
    assert "cash back" in json.dumps(found).lower()


@real_tau2
@pytest.mark.parametrize("declared", [False, True])
def test_tau2s_judge_is_metered_as_a_role_or_refused_before_any_spend(cli, tmp_path, declared):
    with Provider(players("list_all_product_types", {})) as provider:
        judge = f"model judge {{ {provider.settings('openai', 'grader')}  max_tokens = 200 }}"
        spec = write(tmp_path, provider, 'domain = "retail"', 'tasks = ["2"]  ' + judge * declared)
        cli.ok("execute", spec)
    [episode] = cli.rows(spec, "select * from episodes join attempts using (episode, status)")
    if declared:
        assert (episode["status"], episode["judge_calls"]) == ("finished", 1)
    else:
        assert "`model judge`" in episode["error"] and not provider.requests
