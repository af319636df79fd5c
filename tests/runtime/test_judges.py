import json

import pytest

from specdsl_environments.episode import Reply
from specdsl_runtime.judges import read_label
from tests.support.provider import Provider
from tests.support.study import SCRIPTED, counts, write

SPEC = """
tasks = file("tasks.csv")
model agent {{ {agent}  max_tokens = 20 }}
model grader {{ {grader}  max_tokens = 5 }}
environment prompt {{ model = agent, user = "{{{{ task.question }}}}" }}
budget {{ {cap} }}
schedule {{ concurrency = 1 }}
judge grade {{ model = grader, sees = [task.question, reply], prompt = "Is it right?"
  labels = ["good", "bad"] }}
estimate all_rows {{ value = mean(grade == "good") }}
estimate readable {{ where = known(grade), value = mean(grade == "good") }}
estimate spent {{ value = sum(cost) }}
"""


def study(folder, provider, cap="cost = $1"):
    (folder / "tasks.csv").write_text("question,answer\n" + "".join(f"q{n},hidden-{n}\n" for n in range(4)))
    text = SPEC.format(agent=SCRIPTED, grader=provider.settings(), cap=cap)
    return write(folder, text, model="def reply(messages): return 'an answer'")


def test_a_judge_sees_only_what_is_listed_and_an_unreadable_grade_is_unknown(cli, tmp_path):
    replies = {"q0": "Good.", "q1": "bad", "q2": "I would say not good", "q3": "good"}
    with Provider(lambda request: next(said for q, said in replies.items() if q in request.text)) as provider:
        result = cli.ok("execute", study(tmp_path, provider), "--json").json
    estimates = result["estimates"]
    assert (estimates["all_rows"]["value"], estimates["readable"]["n"]) == (None, 3)
    assert estimates["readable"]["value"] == pytest.approx(2 / 3)
    assert all("an answer" in r.text and "hidden" not in json.dumps(r.body) for r in provider.requests)
    assert result["spend"]["cost"] == pytest.approx(estimates["spent"]["value"] + float(provider.bill))


def test_an_episode_whose_grade_the_cap_refuses_is_cut(cli, tmp_path):
    with Provider("good") as provider:
        result = cli.ok("execute", study(tmp_path, provider, "calls = 5"), "--json")
    assert counts(result) == {"finished": 2, "cut": 1, "not_run": 1}
    assert result.json["estimates"]["all_rows"]["value"] == 1


@pytest.mark.parametrize(
    ("text", "finish", "label"),
    [
        (" **Good** ", "stop", "good"),
        ("It adds up.\nLabel: bad", "stop", "bad"),
        ('```json\n{"label": "good"}\n```', "stop", "good"),
        ("not good", "stop", None),
        ("good or bad", "stop", None),
        ("", "stop", None),
        ("The options are:\ngood", "length", None),
    ],
)
def test_reading_a_label(text, finish, label):
    reply = Reply([{"message": {"content": text}, "finish_reason": finish}], "judge", None)
    assert read_label(reply, ["good", "bad"]) == label
