"""Writes a spec and its files into a folder, and compiles it."""

from specdsl.compiler.pipeline import compile_spec
from specdsl.diagnostics import render

FILES = {
    "tasks.csv": "id,question,answer\n007,Two and two?,4\nb,Capital of Peru?,Lima\nc,Three threes?,9\n",
    "env.py": "import helper\n\ndef run(episode):\n    return {}\n",
    "helper.py": "BONUS = 1\n",
}

# Uses most of the design language, and a little of the analysis.
FULL = """\
study full { title = "A title", authors = ["A", "B"] }
tasks = file("tasks.csv")
seeds = [1, 2]
factor depth = [1, 2]
model agent {
  name = "openai/local"
  max_tokens = 100
  price = { input = $1, output = $5 }
  extra_headers = { "x-key" = secret("KEY"), "x-depth" = depth }
}
environment python { entry = "env.py:run", depth = depth * 2 }
measure passed = bool
arm old { agent.api_base = "http://127.0.0.1:1/v1", expected_cost = $0.01 }
arm new { agent.api_base = "http://127.0.0.1:2/v1" }
budget { cost = $16, calls = 1k }
budget per_arm { cost = $9 }
schedule { concurrency = 3, retries = 8 }
missing { min_counted = 90% }
guard slow { every = 10, when = mean(calls) > 35, then = pause }
let gap = new.passed - old.passed
estimate gain { pair = [task, seed, depth], value = mean(gap) }
claim better { require up = gain.value > 5pp, say = "Better." }
"""


def compiled(folder, spec, files=None, **options):
    for name, content in {**FILES, **(files or {}), "study.prereg": spec}.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return compile_spec(folder / "study.prereg", **options)


def rendered(compilation):
    return "\n\n".join(render(found, compilation.text, "study.prereg") for found in compilation.diagnostics)


def plan_of(folder, spec, files=None, **options):
    compilation = compiled(folder, spec, files, **options)
    assert compilation.plan is not None, rendered(compilation)
    return compilation.plan


def error_codes(compilation):
    return [found.code for found in compilation.diagnostics if found.severity == "error"]


def edited(spec, old, new):
    assert old in spec
    return spec.replace(old, new)
