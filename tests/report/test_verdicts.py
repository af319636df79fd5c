"""The documents of real runs, through the command line."""

import json

from tests.support.study import edit, run_folder, two_arms, verdict_text

RULES = """
estimate rate { value = mean(passed)  interval = wilson()  where = arm == b }
guard dear { every = 4  when = mean(calls) > 0.35  then = pause }
claim works { require high = rate.lower > 95%  say = "It passes {{ rate.value }} of tasks." }
"""
MODEL = """
def reply(messages):
    return "<script>x</script> | =1+1 | {{ 7 * 191 }} \\x1b[2J" if " 2 " in messages[0]["content"] else "ok"
"""


def test_a_run_that_pauses_and_is_amended_twice_tells_its_whole_story(cli, tmp_path):
    rest = RULES + "table replies { columns = [episode, said] }\nmeasure said = text"
    spec = two_arms(tmp_path / "study", tasks=10, rest=rest, model=MODEL)
    edit(spec.with_name("env.py"), '{"passed"', '{"said": reply.text, "passed"')

    assert cli("execute", spec).code == 4
    paused = verdict_text(spec)
    assert "`mean(calls)` is 1" in paused
    assert "## Estimates" not in paused

    edit(spec, "0.35", "1.6")
    cli.ok("amend", spec, "--reason", "one call each is normal", "--by", "the maintainer")
    closed = cli.ok("execute", spec)
    assert "Claim works: not supported" in closed.out
    assert cli.rows(spec, "SELECT outcome FROM claims") == [{"outcome": "not_supported"}]

    edit(spec, "95%", "50%")
    cli.ok("amend", spec, "--reason", "the bar was too high")
    found = cli.ok("verdict", spec, "--json").json
    assert found == json.loads((run_folder(spec) / "analysis.json").read_text())
    page = verdict_text(spec)
    told = [
        "`works`: not supported",
        "paused the run",
        "one call each is normal",
        "the maintainer",
        "4 episodes",
        "| `mean(calls) > 0.35` | `mean(calls) > 1.6` |",
        "| `rate.lower > 95%` | `rate.lower > 50%` |",
        "`works`: supported (post hoc)",
        "It passes 90.0% of tasks.",
        "&lt;script>x&lt;/script> \\| =1+1 \\| {{ 7 \\* 191 }} \\\\x1b[2J",
    ]
    places = [page.index(part, page.index("## Claims")) for part in told]
    assert page.count("after the run had closed") == 1
    assert places[0] == min(places)
    assert places[-5:-1] == sorted(places[-5:-1])
    cli.ok("verify", spec)


def test_an_aborted_run_and_its_successor_name_each_other(cli, tmp_path):
    first = two_arms(tmp_path / "first", rest=RULES)
    assert cli("execute", first).code == 4
    cli("abort", first, "--reason", "our tooling lost the brief")
    assert "our tooling lost the brief. This run supports no claim" in verdict_text(first)

    follows = 'study second { follows = run("../first/study.run") }'
    second = two_arms(tmp_path / "second", rest=RULES.replace("0.35", "1.6") + follows)
    cli.ok("execute", second)
    assert "(aborted). The design hash is the same" in verdict_text(second).split("## Claims")[0]
