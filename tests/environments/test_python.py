import pytest

from tests.support.provider import Provider, Say
from tests.support.study import counts, journal, run_folder, two_arms, write


def test_a_plain_function_gets_the_whole_episode(cli, tmp_path):
    env = """
    def run(episode):
        print("noise on standard output")
        assert episode.workdir.is_dir() and not list(episode.workdir.iterdir())
        assert (episode.params, episode.seed, episode.task["id"]) == ({"turns": 1, "size": 2}, 0, "1")
        reply = episode.call("agent", [{"role": "user", "content": "hi"}])
        episode.step(action="look", valid=episode.arm == "a")
        return {"passed": reply.text == "ok" and reply.usage.output_tokens == 1, "extra": object()}
    """
    spec = two_arms(tmp_path, tasks=1, env=env, rest="factor size = [2]")
    assert counts(cli.ok("execute", spec, "--json")) == {"finished": 2}
    assert cli.rows(spec, "SELECT arm, action, valid FROM steps ORDER BY arm") == [
        {"arm": "a", "action": "look", "valid": True},
        {"arm": "b", "action": "look", "valid": False},
    ]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("return {}", "lacks measure passed"),
        ("return {'passed': 'yes'}", "measure passed"),
        ("return None", "passed"),
        ("raise ValueError('boom')", "ValueError: boom (env.py, line 3)"),
        ("sys.exit(3)", "SystemExit"),
        ("await episode.call('agnet', [{}])", "agnet"),
        ("await episode.call('agent', 'hi')", "`messages` must be a list"),
    ],
)
def test_a_bad_result_is_an_error_that_names_its_cause(cli, tmp_path, body, cause):
    spec = two_arms(tmp_path, tasks=1, env=f"import sys\nasync def run(episode):\n    {body}")
    assert counts(cli.ok("execute", spec, "--json")) == {"error": 2}
    assert cause in journal(spec, "end")[-1]["error"]


def test_none_is_unknown_and_not_a_wrong_answer(cli, tmp_path):
    spec = two_arms(tmp_path, env="def run(episode): return {'passed': None if episode.arm == 'a' else True}")
    rate = cli.ok("execute", spec, "--json").json["estimates"]["rate"]
    assert (rate["value"], "passed" in rate["reason"]) == (None, True)


def test_code_that_cannot_be_loaded_is_refused_before_the_plan_locks(cli, tmp_path):
    spec = two_arms(tmp_path, env="import not_installed\ndef run(episode): pass")
    result = cli("execute", spec)
    assert (result.code, "not_installed" in result.err, run_folder(spec).exists()) == (2, True, False)


def test_task_text_is_never_read_as_a_template_and_a_truncated_reply_finishes(cli, tmp_path):
    (tmp_path / "tasks.csv").write_text("id,Items\n007,{{ 7 * 7 }}\n")
    with Provider(Say("cut sh", truncated=True)) as provider:
        spec = f"""
        tasks = file("tasks.csv")
        factor tone = ["dry"]
        model agent {{ {provider.settings()}  max_tokens = 9 }}
        environment prompt {{ system = "Be {{{{ tone }}}}."
          user = "{{{{ task.id }}}}: {{{{ task.items }}}}" }}
        budget {{ cost = $1 }}
        """
        cli.ok("execute", path := write(tmp_path, spec))
    assert [message["content"] for message in provider.requests[0].messages] == [
        "Be dry.",
        "007: {{ 7 * 7 }}",
    ]
    assert cli.rows(path, "SELECT status, reply, truncated_calls FROM episodes") == [
        {"status": "finished", "reply": "cut sh", "truncated_calls": 1}
    ]


def test_an_environment_may_change_the_working_folder(cli, tmp_path):
    two_arms(
        tmp_path, env="import os\ndef run(episode): return os.chdir(episode.workdir) or {'passed': True}"
    )
    assert counts(cli.ok("execute", "study.prereg", "--json")) == {"finished": 6}
    assert (tmp_path / "study.run" / "RESULTS.md").exists()
