"""One call to a provider that speaks the request's format, without LiteLLM."""

from collections.abc import Mapping
from typing import Any

from specdsl.compiler.design.providers import Target
from specdsl.plan.setup import ModelSetup
from specdsl.records.codec import encode_json
from specdsl_environments.episode import Reply
from specdsl_runtime.formats import FORMAT, HEADERS, chat, embeddings, messages, responses
from specdsl_runtime.formats.endings import finish_reason
from specdsl_runtime.formats.interface import Event, Json, WireFormat, object_or_empty
from specdsl_runtime.meter.faults import ProviderFault
from specdsl_runtime.meter.prepare import OUTPUT_LIMITS
from specdsl_runtime.meter.providers import outcomes, services, transport
from specdsl_runtime.meter.providers.interface import Sent
from specdsl_runtime.meter.providers.replies import plain_choice
from specdsl_runtime.meter.providers.transport import LARGE_OUTPUT, Received


async def send(
    target: Target, model: ModelSetup, wire: WireFormat, body: Json, request: Mapping[str, Any]
) -> Sent:
    """Sends `body`, which was made from `request`, once. Raises only ProviderFault."""
    headers = services.headers(target.service, model.parameters, request.get(HEADERS, {}))
    body = {"model": target.model, **body, **(model.parameters.get("extra_body") or {})}
    try:
        sent_body = as_stream(wire, body) if wants_stream(body) or request.get("stream") is True else body
        received = await _post(target, model, wire, wire.PATH, headers, sent_body)
        if received.status in (400, 422) and sent_body != body and "stream" in received.text:
            # The stream was our idea, and this server or account does not allow it. A refusal is free.
            received = await _post(target, model, wire, wire.PATH, headers, sent_body := body)
        return read_reply(target, wire, received, request, sent_body)
    except ProviderFault as fault:
        failure = outcomes.without_keys(fault, headers, model.parameters)
    raise failure


async def count_tokens(target: Target, model: ModelSetup, body: Json, request: Mapping[str, Any]) -> Json:
    """Empty if the provider gives no count."""
    try:
        headers = services.headers(target.service, model.parameters, request.get(HEADERS, {}))
        path, body = f"{messages.PATH}/count_tokens", {"model": target.model, **body}
        received = await _post(target, model, messages, path, headers, body)
    except ProviderFault:
        return {}
    return received.answer if type(received.answer.get("input_tokens")) is int else {}


def wants_stream(body: Mapping[str, Any]) -> bool:
    return any(type(body[name]) is int and body[name] > LARGE_OUTPUT for name in body.keys() & OUTPUT_LIMITS)


def as_stream(wire: WireFormat, body: Json) -> Json:
    if wire is not chat:
        return body | {"stream": True}
    options = object_or_empty(body.get("stream_options")) | {"include_usage": True}
    return body | {"stream": True, "stream_options": options}


async def _post(
    target: Target,
    model: ModelSetup,
    wire: WireFormat,
    path: str,
    headers: dict[str, str],
    body: Json,
) -> Received:
    url = services.url(target.service, model.parameters, path)
    seconds = float(model.parameters.get("timeout") or services.DEFAULT_TIMEOUT)
    data = encode_json(body).encode()
    return await transport.post(url, headers, data, wire, seconds, streamed=bool(body.get("stream")))


def read_reply(
    target: Target, wire: WireFormat, received: Received, request: Mapping[str, Any], body: Json
) -> Sent:
    answer, forwarded = received.answer, FORMAT in request
    if received.status >= 300 or not answer:
        raise outcomes.refusal(received)
    usage = outcomes.usage_of(received)
    if fault := outcomes.ended_in_error(received, usage):
        raise fault
    choices = [_finished(choice, wire) for choice in wire.read_choices(answer)]
    stop_reason = outcomes.stop_reason(answer)
    if not choices and usage is None and answer.get("choices") != []:
        raise outcomes.refusal(received)
    # With no word on why it ended, only a reply that says something counts as one.
    silent = not stop_reason and not any(
        value for c in choices for n, value in c["message"].items() if n != "role"
    )
    if not choices or silent or (not forwarded and outcomes.answered_nothing(answer, request)):
        message = "the provider's reply had no choices"
        raise ProviderFault("empty", message, None, received.status, usage, headers=received.headers)
    name = answer["model"] if isinstance(answer.get("model"), str) else target.model
    if forwarded:
        reply = Reply(choices, name, usage, answer, _events(wire, received, request))
    else:
        tags = wire is chat and target.service.name != "groq"  # LiteLLM leaves Groq's in the text
        reply = Reply([plain_choice(choice, think_tags=tags) for choice in choices], name, usage)
    stop_reason = "completed" if wire is embeddings else stop_reason
    parameters = outcomes.parameters_of(body)
    sent = Sent(reply, parameters, stop_reason, received.first_token, headers=received.headers)
    return outcomes.with_doubts(sent, answer, body)


def _finished(choice: Json, wire: WireFormat) -> Json:
    finish = finish_reason(choice.get("finish_reason") or "stop")
    if finish == "stop" and choice["message"].get("tool_calls") and wire in (chat, responses):
        finish = "tool_calls"
    return choice | {"finish_reason": finish}


def _events(wire: WireFormat, received: Received, request: Mapping[str, Any]) -> list[Event] | None:
    """Those for the harness, which lack a chunk of usage that only we asked for."""
    if received.events is None or request.get("stream") is not True:
        return None
    if wire is not chat or chat.wants_usage(request):
        return received.events
    return [
        (name, data)
        for name, data in received.events
        if not (isinstance(data, dict) and data.get("usage") and not data.get("choices"))
    ]
