"""The one `send` that the meter calls, which chooses how each model is reached."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from specdsl.compiler.design.providers import Target, target_of
from specdsl.plan.setup import SCRIPTED, ModelSetup
from specdsl.records.codec import encode_json
from specdsl_environments.episode import Reply
from specdsl_runtime.formats import (
    ALTERED,
    COUNT_ONLY,
    FORMAT,
    FORMAT_1,
    FORMATS,
    body_of,
    chat,
    embeddings,
    format_of,
    responses,
    translation,
)
from specdsl_runtime.formats.endings import ERROR
from specdsl_runtime.formats.interface import BadRequest, object_or_empty, present
from specdsl_runtime.journal.scrub import Scrubber
from specdsl_runtime.meter import prepare
from specdsl_runtime.meter.faults import NO_SUCH_ROUTE, ProviderFault
from specdsl_runtime.meter.providers import (
    direct,
    litellm,
    outcomes,
    own_calls,
    scripted,
    services,
    transport,
)
from specdsl_runtime.meter.providers.interface import Send, Sent
from specdsl_runtime.meter.requests import Request
from specdsl_runtime.secrets import secrets_in

_BYTES_A_TOKEN = 4


def sender(folder: Path, stand_in: Send | None = None) -> Send:
    """A scripted model runs its script, from the spec's `folder`.

    With a `stand_in`, as in a free drill, that answers in place of every real model. Like a script, it is
    given only chat and embedding requests.
    """
    return _Router(folder, stand_in).send


def needs_litellm(model: ModelSetup) -> bool:
    """Whether even the plainest call to this model goes through LiteLLM."""
    if model.name == SCRIPTED:
        return False
    target = _direct_target(model)
    if target is None or model.embeds:
        return target is None or embeddings.NAME not in target.formats
    plainest = {"messages": [{"role": "user", "content": "?"}], "max_tokens": model.max_tokens}
    return own_calls.written_for(target, model, plainest) is None


async def close() -> None:
    """Close the connections that calls on this event loop left open."""
    await transport.close()
    await litellm.close()


def as_format_1(send: Send) -> Send:
    """A run that began under format 1 keeps to LiteLLM, so that its later calls are like its earlier ones."""
    return lambda model, request: send(model, request | {FORMAT_1: True})


def _direct_target(model: ModelSetup) -> Target | None:
    return None if services.needs_litellm_to_connect() else target_of(model.name)


def _refused_options(model: ModelSetup) -> set[str]:
    """Those of Anthropic's options that LiteLLM would pass on to a provider which refuses unknown ones."""
    target = target_of(model.name)
    if target and target.service.name == "openai":
        strict = bool(target.row) or services.is_openais_own(target, model.parameters)
    else:
        strict = model.name.startswith(("azure/", "groq/"))
    return {"top_k", "cache_control"} if strict else set()


class _Router:
    def __init__(self, folder: Path, stand_in: Send | None) -> None:
        self._folder, self._stand_in = folder, stand_in
        self._without_responses: set[tuple[str, str]] = set()  # servers that turned out to lack that route
        self._give_reasons: set[tuple[str, str]] = set()  # models that have said why a reply ended
        self._scrubbers: dict[str, Scrubber] = {}
        self._targets: dict[str, Target | None] = {}

    async def send(self, model: ModelSetup, request: Request) -> Sent:
        if request.get(COUNT_ONLY):
            return await self._count(model, request)
        if FORMAT not in request:
            sent = await self._chat(model, request)
        else:
            sent = self._scrubbed(model, await self._for_harness(model, request))
        self._check_ending(model, sent)
        altered = tuple(dict.fromkeys((*request.get(ALTERED, ()), *sent.altered)))
        return sent if altered == sent.altered else replace(sent, altered=altered)

    def _check_ending(self, model: ModelSetup, sent: Sent) -> None:
        """A missing finish reason is a fault, except from a server that never gives one."""
        served = model.name, str(model.parameters.get("api_base") or model.parameters.get("base_url"))
        if sent.stop_reason:
            self._give_reasons.add(served)
        if outcomes.NO_STATED_ENDING in sent.altered and served in self._give_reasons:
            message = "the provider's reply did not say why it ended, so it may have been cut short"
            raise ProviderFault(
                "empty", message, None, 200, sent.reply.usage, headers=sent.headers, stop_reason=ERROR
            )

    def _target(self, model: ModelSetup) -> Target | None:
        if model.name not in self._targets:
            real = model.name != SCRIPTED and not self._stand_in
            self._targets[model.name] = _direct_target(model) if real else None
        return self._targets[model.name]

    async def _chat(self, model: ModelSetup, request: Request) -> Sent:
        """A request in LiteLLM's dialect, or for embeddings."""
        if model.name == SCRIPTED:
            return await scripted.send(model, request, self._folder)
        if self._stand_in:
            return await self._stand_in(model, request)
        target = None if request.get(FORMAT_1) or FORMAT in request else self._target(model)
        if target and (written := own_calls.written_for(target, model, request)):
            body = {name: value for name, value in written[1].items() if name != "stream"}
            return await direct.send(target, model, FORMATS[written[0]], body, request)
        return await litellm.send(model, request)

    async def _for_harness(self, model: ModelSetup, request: Request) -> Sent:
        wire, target = format_of(request), self._target(model)
        if not (target and wire.NAME in target.formats and prepare.takes_settings(model, wire.NAME)):
            return await self._translated(model, request)
        server = (model.name, services.base_address(target.service, model.parameters))
        if wire is responses and server in self._without_responses:
            return await self._translated(model, request)
        if wire is chat and own_calls.needs_responses(target, model, request):
            return await self._translated(model, request)
        body = body_of(request)
        body.pop("drop_params", None)  # LiteLLM's, which a provider would refuse
        # The settings again, now that their secrets are revealed. The thinking budget stays as it was fitted.
        body = prepare.with_settings(body, model, wire.NAME) | present(body, "thinking")
        try:
            return await direct.send(target, model, wire, body, request)
        except ProviderFault as fault:
            lacks_route = wire is responses and fault.status in NO_SUCH_ROUTE and "chat" in target.formats
            own = services.is_openais_own(target, model.parameters)
            if not lacks_route or request.get("previous_response_id") or own:
                raise
        sent = await self._translated(model, request)
        self._without_responses.add(server)
        return sent

    async def _translated(self, model: ModelSetup, request: Request) -> Sent:
        if format_of(request) is embeddings:
            return await self._chat(model, request)
        altered: list[str] = []
        try:
            unplanned = {name: value for name, value in request.items() if name not in model.parameters}
            asked = prepare.prepare_chat(model, translation.to_chat(unplanned, altered))
        except BadRequest as problem:
            raise ProviderFault("rejected", f"the request cannot be translated: {problem}") from None
        altered += asked.pop(ALTERED, ())
        altered += prepare.fit_effort(model, asked)
        effort = object_or_empty(asked.get("output_config")).get("effort")
        if effort and "claude" not in model.name and "output_config" not in model.parameters:
            asked = {"reasoning_effort": effort} | asked  # other providers' name for it
            if asked["output_config"].keys() == {"effort"}:
                del asked["output_config"]
        if format_of(request) is not chat:
            asked["drop_params"] = True  # the harness cannot know which options this provider lacks
            for name in sorted(asked.keys() & _refused_options(model) - model.parameters.keys()):
                del asked[name]
                altered.append(prepare.dropped(name))
        sent = await self._chat(model, asked | ({"stream": True} if request.get("stream") is True else {}))
        reply = replace(sent.reply, body=translation.from_chat(sent.reply, request))
        return replace(sent, reply=reply, altered=(*altered, *sent.altered))

    async def _count(self, model: ModelSetup, request: Request) -> Sent:
        """The provider's count if it has one, and otherwise an estimate."""
        body, target, count = body_of(request), self._target(model), dict[str, Any]()
        if target and "messages" in target.formats:
            count = await direct.count_tokens(target, model, body, request)
        count = count or {"input_tokens": len(encode_json(body)) // _BYTES_A_TOKEN}
        return self._scrubbed(model, Sent(Reply([], model.name, None, count), {}))

    def _scrubbed(self, model: ModelSetup, sent: Sent) -> Sent:
        """A harness never holds the model's credentials, even if the provider repeats them."""
        scrubber, reply = self._scrubber(model.parameters), sent.reply
        if not scrubber.suspects(encode_json([reply.body, reply.events])):
            return sent
        choices, body, events = scrubber.scrub([reply.choices, reply.body, reply.events])
        # A key may lie across two events, so then they are made anew from the body.
        events = [tuple(event) for event in events] if events and body == reply.body else None
        return replace(sent, reply=replace(reply, choices=choices, body=body, events=events))

    def _scrubber(self, settings: Mapping[str, Any]) -> Scrubber:
        if (text := encode_json(settings)) not in self._scrubbers:
            self._scrubbers[text] = Scrubber(secrets_in(text), home=False)
        return self._scrubbers[text]
