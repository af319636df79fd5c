"""The same calls as an Inspect AI task, scored and logged, with its display off."""

import sys

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.scorer import match
from inspect_ai.solver import generate

url, calls, concurrency = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
samples = [Sample(input=f"Question {number}", target="ok") for number in range(calls)]
[log] = inspect_ai.eval(
    inspect_ai.Task(dataset=samples, solver=generate(), scorer=match()),
    model="openai-api/loopback/stand-in",
    model_base_url=url,
    model_args={"api_key": "none"},
    max_connections=concurrency,
    max_tokens=100,
    display="none",
)
assert log.status == "success" and log.results.completed_samples == calls, log.error
