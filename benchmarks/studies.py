"""The studies that the benchmarks run. Each has two arms, a cap, an interval and a claim."""

CONCURRENCY = 32
SCRIPTED = 'name = "scripted", script = "model.py:reply", price = { input = $1, output = $5 }'

_SPEC = """
tasks = 1..{tasks}
model agent {{ {model}, max_tokens = 100 }}
environment python {{ entry = "episode.py:run" }}
arm a {{}}
arm b {{}}
measure passed = bool
budget {{ cost = $1000 }}
schedule {{ concurrency = {concurrency} }}
estimate gain {{ pair = task, value = mean(b.passed - a.passed), interval = tango() }}
claim better {{ require up = gain.lower > 0pp }}
"""

ONE_CALL = """
async def run(episode):
    reply = await episode.call("agent", [{"role": "user", "content": f"Question {episode.task['id']}"}])
    return {"passed": reply.text == "ok"}
"""


def write_study(folder, episodes, code=ONE_CALL, *, model=SCRIPTED, says="ok", concurrency=CONCURRENCY):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "episode.py").write_text(code)
    (folder / "model.py").write_text(f"async def reply(messages):\n    return {says!r}\n")
    spec = folder / "study.prereg"
    spec.write_text(_SPEC.format(tasks=episodes // 2, model=model, concurrency=concurrency))
    return spec


def journal_of(spec):
    return spec.with_suffix(".run") / "journal.jsonl"
