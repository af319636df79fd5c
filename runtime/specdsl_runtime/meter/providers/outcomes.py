"""Whether what a provider sent back is an answer, and if not, which fault it is."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from specdsl_environments.episode import Usage
from specdsl_runtime.formats import chat, messages, responses
from specdsl_runtime.formats.endings import ERROR, finish_reason
from specdsl_runtime.formats.events import read_object
from specdsl_runtime.formats.interface import Json, object_or_empty, objects_in
from specdsl_runtime.meter.faults import COST_HEADER, FaultKind, ProviderFault, cause_of, kind_of, retry_after
from specdsl_runtime.meter.prepare import OUTPUT_LIMITS
from specdsl_runtime.meter.providers.interface import Sent
from specdsl_runtime.meter.providers.transport import Received
from specdsl_runtime.meter.usage import as_floor, read_usage

NO_STATED_ENDING = "accepted replies with no finish reason"
NO_OUTPUT = "accepted empty replies with no output tokens"

_CONVERSATION = frozenset(
    {"messages", "system", "contents", "system_instruction", "input", "instructions", "prompt"}
)
_TOOL_LISTS = ("tools", "functions")
_BUSY = re.compile(r"overloaded|rate_limit|slow_down", re.IGNORECASE)
_FAILED = re.compile(
    r"error(?!_toxic)|fail|abort|cancel|timeout|malformed|unexpected|insufficient", re.IGNORECASE
)
_MESSAGE_LENGTH = 1000
_SHORTEST_KEY = 8


def usage_of(received: Received, translated: Json | None = None) -> Usage | None:
    """As `read_usage`, in the light of the reply's headers and text."""
    usage = read_usage(received.answer, translated, received.headers.get(COST_HEADER))
    if usage and not (usage.input_tokens and usage.output_tokens) and _has_output(received.answer):
        return as_floor(usage)  # some gateways write 0 for a count that they never had
    return usage


def _has_output(answer: Mapping[str, Any]) -> bool:
    if any(object_or_empty(c.get("content")).get("parts") for c in objects_in(answer.get("candidates"))):
        return True
    said = (choice["message"] for wire in (chat, messages, responses) for choice in wire.read_choices(answer))
    return any(any(map(message.get, ("content", "reasoning_content", "tool_calls"))) for message in said)


def stop_reasons(answer: Mapping[str, Any]) -> list[str]:
    """The provider's own words for why its reply ended, in any format that we know."""
    found: list[object] = [choice.get("finish_reason") for choice in objects_in(answer.get("choices"))]
    if "candidates" in answer:
        found += [candidate.get("finishReason") for candidate in objects_in(answer["candidates"])]
    found += map(answer.get, ("stop_reason", "stopReason", "finish_reason", "done_reason"))
    if isinstance(answer.get("output"), list):
        status, why = answer.get("status"), object_or_empty(answer.get("incomplete_details")).get("reason")
        found.append(status if status in ("failed", "cancelled") else why or status)
    return [str(reason)[:80] for reason in found if reason]


def stop_reason(answer: Mapping[str, Any]) -> str | None:
    """Of several choices, a truncated one speaks for the call."""
    if len(reasons := stop_reasons(answer)) > 1:
        reasons.sort(key=lambda reason: finish_reason(reason) != "length")
    return reasons[0] if reasons else object_or_empty(answer.get("promptFeedback")).get("blockReason")


def with_doubts(sent: Sent, answer: Mapping[str, Any], body: Mapping[str, Any]) -> Sent:
    """Notes, for the verdict, a reply that we take as an answer but that may be the provider's failure."""
    usage, stopped = sent.reply.usage, all(c.get("finish_reason") == "stop" for c in sent.reply.choices)
    converses = not answer.keys().isdisjoint(("choices", "content", "output", "candidates"))
    if converses and stopped and not (usage and usage.output_tokens) and not _has_output(answer):
        sent = replace(sent, altered=(*sent.altered, NO_OUTPUT))
    return _with_unstated_endings(sent, answer, body)


def _with_unstated_endings(sent: Sent, answer: Mapping[str, Any], body: Mapping[str, Any]) -> Sent:
    """A choice with no word on why it ended is no `stop`. It is a `length` if it used up the limit."""
    if sent.stop_reason and len(sent.reply.choices) == 1:
        return sent
    given = next(filter(None, (wire.read_choices(answer) for wire in (chat, messages, responses))), None)
    given = given or [{"finish_reason": c.get("finishReason")} for c in objects_in(answer.get("candidates"))]
    unstated = {index for index, choice in enumerate(given) if not choice.get("finish_reason")}
    if not unstated or len(stop_reasons(answer)) >= len(given):
        return sent
    usage, limits = sent.reply.usage, [n for n in map(body.get, OUTPUT_LIMITS) if type(n) is int]
    finish = "length" if usage and limits and usage.output_tokens >= min(limits) else None
    choices = [
        {**choice, "finish_reason": finish} if index in unstated else choice
        for index, choice in enumerate(sent.reply.choices)
    ]
    reply = replace(sent.reply, choices=choices)
    return replace(sent, reply=reply, altered=(*sent.altered, NO_STATED_ENDING))


def ended_in_error(received: Received, usage: Usage | None) -> ProviderFault | None:
    """The fault of a 200 that says that it failed, or that ended for a reason which we do not know."""
    answer = received.answer
    choices = objects_in(answer.get("choices"))
    said = (object_or_empty(choice.get("message")) for choice in choices)
    problems = [holder.get("error") for holder in (answer, *choices, *said)]
    problem = next(filter(None, problems), None)
    if (status := object_or_empty(answer.get("base_resp"))).get("status_code"):  # as MiniMax reports one
        problem = problem or {"message": status.get("status_msg"), "code": status["status_code"]}
    unknown = next((reason for reason in stop_reasons(answer) if finish_reason(reason) == ERROR), None)
    unknown = unknown or _upstream_failure(choices)
    if not problem and not unknown:
        return None
    began = received.first_token is not None or any(map(answer.get, ("choices", "content", "output")))
    if problem and not began and usage is None:
        # A stream has sent its status before the provider turns the request down.
        text = json.dumps(problem)
        if kind_of(400, text) == "account" or cause_of(400, text):
            return refusal(Received(400, received.headers, text, {**_error_type(received), "error": problem}))
        if received.events is not None and _BUSY.search(text):
            return refusal(Received(429, received.headers, text, {"error": problem}))
        if received.events is None and not unknown:
            return refusal(received)
    why = f"an error ({unknown})" if unknown else "an error"
    message = f"the provider's reply ended in {why}" + (f": {_said(problem)}" if problem else "")
    return ProviderFault(
        "empty", message, None, received.status, usage, headers=received.headers, stop_reason=unknown or ERROR
    )


def _upstream_failure(choices: list[Json]) -> str | None:
    """A gateway may write `stop` for an ending that it has no word for, and keep the provider's beside it."""
    for choice in choices:
        for holder in (choice, choice.get("provider_specific_fields")):
            word = object_or_empty(holder).get("native_finish_reason")
            if isinstance(word, str) and _FAILED.search(word):
                return word[:80]
    return None


def _error_type(received: Received) -> Json:
    return {"type": "error"} if "content" in received.answer else {}


def refusal(received: Received) -> ProviderFault:
    """The fault of a reply that holds no completion."""
    status, text, said = received.status, received.text, _said(received.answer.get("error"))
    kind: FaultKind = kind_of(status, text)
    message = f"the provider answered {status}: {said or text}"
    if status < 300 and not said:
        kind, message = "lost", f"the provider's reply could not be read: {text}"
    elif 300 <= status < 400:
        message = f"the provider answered {status}, a redirect; set `api_base` to the address that it means"
    cause = cause_of(status, text) if kind == "rejected" else None
    body = received.answer if cause else None
    wait = retry_after(received.headers)
    # An error reply is free unless it says otherwise. An overflow, a filter or a bad key ran nothing.
    usage = None if cause or kind == "account" else usage_of(received)
    return ProviderFault(kind, message, wait, status, usage, headers=received.headers, cause=cause, body=body)


def _said(problem: object) -> str:
    return str((problem.get("message") or problem) if isinstance(problem, Mapping) else problem or "")


def without_keys(
    fault: ProviderFault, headers: Mapping[str, str], settings: Mapping[str, Any]
) -> ProviderFault:
    """Credentials are hidden before a message is shortened: half a key cannot be scrubbed by value."""
    message, body = fault.message, json.dumps(fault.body)
    for key in sorted(_keys(headers, settings), key=len, reverse=True):
        message, body = message.replace(key, "[key]"), body.replace(json.dumps(key)[1:-1], "[key]")
    fields: Json = vars(fault) | {"message": _shortened(message), "body": read_object(body)}
    return ProviderFault(**fields)


def _keys(headers: Mapping[str, str], settings: Mapping[str, Any]) -> Iterator[str]:
    named = {**os.environ, **headers, "api_key": settings.get("api_key") or ""}
    marks = ("key", "token", "secret", "authorization")
    values = [value for name, value in named.items() if any(mark in name.lower() for mark in marks)]
    for value in (*values, *(settings.get("extra_headers") or {}).values()):
        if len(key := str(value).removeprefix("Bearer ")) >= _SHORTEST_KEY:
            yield key


def _shortened(message: str) -> str:
    """Cut between words, so that a secret that we do not know of stays whole for the scrubber."""
    if len(message) <= _MESSAGE_LENGTH:
        return message
    return message[:_MESSAGE_LENGTH].rpartition(" ")[0] + " ..."


def answered_nothing(answer: Mapping[str, Any], request: Mapping[str, Any]) -> bool:
    """Claude gives no content on purpose when it refuses, runs out, or has nothing to add to a result."""
    if answer.get("content") != []:
        return answer.get("choices") == []
    reason = answer.get("stop_reason")
    return not reason or (reason == "end_turn" and request["messages"][-1].get("role") != "tool")


def parameters_of(body: Mapping[str, Any]) -> Json:
    """The body as sent, less the conversation. Tools go by name: the journal holds them whole already."""
    sent = {name: value for name, value in body.items() if name not in _CONVERSATION}
    lists = [name for name in _TOOL_LISTS if isinstance(sent.get(name), list)]
    return sent | {name: list(map(_tool_name, sent[name])) for name in lists}


def _tool_name(tool: Any) -> Any:
    described = tool.get("function", tool) if isinstance(tool, Mapping) else None
    return described.get("name", tool) if isinstance(described, Mapping) else tool
