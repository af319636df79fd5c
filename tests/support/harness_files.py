"""Small result files in the shapes that other harnesses write."""

import io
import json

from specdsl.readers.archives import zipfile


def tau2_simulation(task, reward=1.0, *, trial=0, ending="user_stop", price=0.25, **fields):
    usage = {"prompt_tokens": 100, "completion_tokens": 10}
    cached = {"usage": usage | {"prompt_tokens_details": {"cached_tokens": 40}}}
    return {
        "id": f"sim-{task}-{trial}",
        "task_id": task,
        "trial": trial,
        "seed": [626729, 373753, 361454][trial],
        "duration": 2.5,
        "termination_reason": ending,
        "agent_cost": price,
        "user_cost": 0.5,
        "reward_info": None if reward is None else {"reward": reward},
        "messages": [
            {"role": "assistant", "content": "Hi!", "cost": 0.0, "usage": None},
            {"role": "user", "content": "Help.", "cost": 0.5, "usage": usage},
            {"role": "assistant", "content": "Done.", "cost": price, "usage": usage, "raw_data": cached},
        ],
    } | fields


def tau2_results(simulations, model="openai/mini", **fields):
    info = {"agent_info": {"llm": model}, "environment_info": {"domain_name": "mock"}}
    return json.dumps({"info": info, "tasks": [], "simulations": simulations} | fields).encode()


def inspect_sample(id, value="C", *, epoch=1, **fields):
    usage = {"input_tokens": 10, "input_tokens_cache_read": 5, "output_tokens": 2, "total_tokens": 17}
    content = [{"type": "reasoning", "reasoning": "Hmm."}, {"type": "text", "text": "attachment://k"}]
    return {
        "id": id,
        "epoch": epoch,
        "output": {"choices": [{"message": {"role": "assistant", "content": content}}]},
        "attachments": {"k": "Paris"},
        "scores": {"match": {"value": value}},
        "model_usage": {"openai/mini": usage, "openai/grader": usage},
        "total_time": 1.5,
    } | fields


def inspect_json(samples, model="openai/mini"):
    return json.dumps(
        {"version": 2, "status": "success", "eval": {"model": model}, "samples": samples}
    ).encode()


def inspect_eval(samples, compression=zipfile.ZIP_ZSTANDARD, header="header.json"):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", compression) as archive:
        archive.writestr(header, inspect_json(None))
        for sample in samples:
            archive.writestr(f"samples/{sample['id']}_epoch_{sample['epoch']}.json", json.dumps(sample))
    return packed.getvalue()


def lm_eval_sample(doc, filter="none", **metrics):
    answers = {"resps": [["4"]], "filtered_resps": ["4"], "filter": filter, "metrics": list(metrics)}
    return {"doc_id": doc, "doc": {"level": 3}, "target": "4", "doc_hash": "0"} | answers | metrics


def promptfoo_result(test, success=True, *, prompt="short", provider="openai:mini", about=None, **fields):
    return {
        "testIdx": test,
        "promptIdx": ["short", "long"].index(prompt),
        "provider": {"id": provider, "label": ""},
        "prompt": {"raw": "...", "label": prompt},
        "vars": {"topic": about or f"topic {test}"},
        "response": {"output": "Paris", "tokenUsage": {"prompt": 7, "completion": 2}},
        "success": success,
        "score": float(success),
        "namedScores": {"Tone": 0.5},
        "gradingResult": {"pass": success},
        "latencyMs": 250,
        "cost": 0.01,
    } | fields


def promptfoo_output(results):
    return json.dumps({"evalId": "eval-1", "results": {"version": 3, "results": results}}).encode()


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()
