"""Small studies for tests of the runtime: two arms, and an episode that makes a few calls."""

import json
from textwrap import dedent

CONVERSATION = """
async def run(episode):
    messages = []
    for turn in range(episode.params.get("turns", 1)):
        text = f"{episode.arm} {episode.task['id']} {episode.seed} {turn}"
        messages.append({"role": "user", "content": text})
        reply = await episode.call("agent", messages)
        messages.append(reply.message)
    return {"passed": reply.text == "ok"}
"""

ANALYSIS = """
estimate rate { value = mean(passed) }
estimate gain { pair = task, value = mean(b.passed - a.passed) }
estimate spent { value = sum(cost) }
"""

SCRIPTED = 'name = "scripted"  script = "model.py:reply"  price = { input = $1, output = $5 }'


def write(folder, spec, name="study.prereg", **files):
    """Each keyword is a Python file beside the spec."""
    folder.mkdir(parents=True, exist_ok=True)
    for stem, text in files.items():
        (folder / f"{stem}.py").write_text(dedent(text))
    (folder / name).write_text(dedent(spec))
    return folder / name


def two_arms(
    folder,
    settings=SCRIPTED,
    *,
    tasks=3,
    turns=1,
    max_tokens=100,
    budget="budget { cost = $10 }",
    schedule="concurrency = 1",
    rest=ANALYSIS,
    **files,
):
    spec = f"""
tasks = 1..{tasks}
model agent {{ {settings}  max_tokens = {max_tokens} }}
environment python {{ entry = "env.py:run", turns = {turns} }}
arm a {{}}
arm b {{}}
measure passed = bool
{budget}
schedule {{ retry_delay = 0s  {schedule} }}
{dedent(rest)}
"""
    return write(folder, spec, **{"env": CONVERSATION, "model": "def reply(messages): return 'ok'", **files})


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def run_folder(spec):
    return spec.with_suffix(".run")


def journal(spec, *types):
    path = run_folder(spec) / "journal.jsonl"
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    return [record for record in map(json.loads, lines) if not types or record["type"] in types]


def verdict_text(spec):
    return (run_folder(spec) / "RESULTS.md").read_text()


def counts(result):
    """The episode counts that are not zero."""
    return {name: count for name, count in result.json["episodes"].items() if count and name != "planned"}


def every_byte(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
