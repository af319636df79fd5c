"""One HTTP request: who sent it, whether it is well formed, and its answer."""

import asyncio
import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress

from aiohttp import web

from specdsl.limits import MIB, NESTING, REQUEST_BYTES
from specdsl_environments.episode import ProviderRefused, Reply
from specdsl_runtime.endpoint.access import AttemptAccess, OpenCall
from specdsl_runtime.formats import (
    COUNT_ONLY,
    FORMAT,
    FORMATS,
    HEADERS,
    body_of,
    chat,
    embeddings,
    messages,
    responses,
    translation,
)
from specdsl_runtime.formats.events import encode_events
from specdsl_runtime.formats.interface import BadRequest, Json, WireFormat
from specdsl_runtime.formats.messages_as_chat import read_request

# A reply is made durable before any of it is sent, and a call may wait for room under a cap. Meanwhile the
# client gets padding this often, so that its read timeout does not fire.
HEARTBEAT_SECONDS = 5.0

_COUNT = f"{messages.PATH}/count_tokens"
_ROUTES: dict[str, WireFormat] = {wire.PATH: wire for wire in FORMATS.values()} | {_COUNT: messages}
_FORMAT_1_ROUTES: dict[str, WireFormat] = {chat.PATH: chat, messages.PATH: messages}
# Served or not. A harness's telemetry and health checks go to other routes.
_MODEL_ROUTE = re.compile(r"/(chat|complet|responses|messages|embeddings|audio|images|moderations|rerank)")
# No other header is passed on: it could carry the harness's own credentials, organization or project.
_FEATURE_HEADERS = {
    "messages": ("anthropic-beta", "anthropic-version"),
    "chat": ("openai-beta", "anthropic-beta", "x-anthropic-beta"),
    "responses": ("openai-beta",),
}
_OVER = "this episode is over, and no further request will be served"  # a model may read this


async def handle(attempts: Mapping[str, AttemptAccess], http: web.BaseRequest) -> web.StreamResponse:
    route = http.path.removeprefix("/v1").removeprefix("/v1").rstrip("/")
    wire: WireFormat = _ROUTES.get(route) or (messages if "x-api-key" in http.headers else chat)
    bearer = http.headers.get("Authorization", "").rpartition(" ")[2]
    access = attempts.get(bearer) or attempts.get(http.headers.get("x-api-key", ""))
    if access is None:
        return _error(
            wire, 401, "the key is not a running attempt's token; use OPENAI_API_KEY as it was given"
        )
    if (http.method, route) == ("GET", "/models"):
        models = [{"id": role, "object": "model", "type": "model"} for role in access.roles]
        return web.json_response({"object": "list", "data": models, "has_more": False})
    if wire is responses and "Upgrade" in http.headers:
        return _error(wire, 426, "WebSockets are not served; POST instead")  # Codex then does so at once
    try:
        routes = _FORMAT_1_ROUTES if access.format_1 else _ROUTES
        if http.method != "POST" or route not in routes:
            served = ", ".join(f"/v1{path}" for path in routes)
            raise BadRequest(f"{http.method} {http.path[:80]} is not served; POST to one of {served}", 404)
        body = await _read_body(http)
        role = access.role_named(body.get("model"), embedding=wire is embeddings)
        request = _request(http, wire, body, access) | ({COUNT_ONLY: True} if route == _COUNT else {})
        call = access.begin(role, request, lambda: _disconnected(http))
    except BadRequest as problem:
        for_a_model = http.method == "POST" and route != _COUNT and bool(_MODEL_ROUTE.match(route))
        access.reject(str(problem), for_a_model=for_a_model)
        return _error(wire, problem.status, str(problem))
    return await _answer(http, wire, body, access, call)


def _request(http: web.BaseRequest, wire: WireFormat, body: Json, access: AttemptAccess) -> Json:
    wire.check(body)
    body = {name: value for name, value in body_of(body).items() if name != "model"}
    if access.format_1:
        return read_request(body) if wire is messages else body
    if wire is responses:
        body = access.history.written_out(body)
    given = (name for name in _FEATURE_HEADERS.get(wire.NAME, ()) if name in http.headers)
    headers = {name: ",".join(http.headers.getall(name)) for name in given}
    return body | {FORMAT: wire.NAME} | ({HEADERS: headers} if headers else {})


async def _read_body(http: web.BaseRequest) -> Json:
    too_large = BadRequest(f"the request is larger than {REQUEST_BYTES // MIB} MiB", 413)
    if (http.content_length or 0) > REQUEST_BYTES:
        raise too_large
    if http.headers.get("Expect", "").lower() == "100-continue" and http.transport is not None:
        http.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    data = bytearray()
    async for chunk in http.content.iter_any():
        data += chunk
        if len(data) > REQUEST_BYTES:
            raise too_large
    try:
        body = json.loads(data, parse_constant=_finite, parse_float=_finite)
    except (ValueError, RecursionError) as error:
        raise BadRequest(f"the request is not valid JSON: {error}") from None
    if not isinstance(body, dict):
        raise BadRequest("the request must be a JSON object")
    if _too_deep(body):
        raise BadRequest(f"the request is nested more than {NESTING} deep")
    return body


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:20]} is not a finite number")
    return number


def _too_deep(body: Json) -> bool:
    level: list[object] = [body]
    for _ in range(NESTING):
        inner = [
            held.values() if isinstance(held, dict) else held
            for held in level
            if isinstance(held, dict | list)
        ]
        level = [item for items in inner for item in items]
    return bool(level)


def _disconnected(http: web.BaseRequest) -> bool:
    return http.transport is None or http.transport.is_closing()


def _error(wire: WireFormat, status: int, message: str) -> web.Response:
    return _refusal(wire.write_error(status, message), status)


def _refusal(body: Mapping[str, object], status: int) -> web.Response:
    return web.json_response(body, status=status, headers={"x-should-retry": "false"})


async def _answer(
    http: web.BaseRequest, wire: WireFormat, body: Json, access: AttemptAccess, call: OpenCall
) -> web.StreamResponse:
    """Waits for the reply, padding the response meanwhile, then sends it whole or as a stream."""
    streamed = body.get("stream") is True and COUNT_ONLY not in call.request
    response = web.StreamResponse()
    response.content_type = "text/event-stream" if streamed else "application/json"
    with suppress(ConnectionError):
        while not (await asyncio.wait([call.reply], timeout=HEARTBEAT_SECONDS))[0]:
            await response.prepare(http)
            await response.write(b": waiting\n\n" if streamed else b" ")
        if http.transport is None or http.transport.is_closing():
            return response
        outcome = None if call.reply.cancelled() else call.reply.result()
        if response.prepared and not isinstance(outcome, Reply):
            # It is too late for another status. The call stays open, so the client's retry gets the real one.
            http.transport.abort()
            return response
        access.delivered(call)
        if not isinstance(outcome, Reply):
            if not isinstance(outcome, ProviderRefused):
                return _error(wire, 400, _OVER)
            # A proxy's own error page is not JSON, so it has no body to pass on.
            return _refusal(outcome.body or wire.write_error(outcome.status, str(outcome)), outcome.status)
        whole = dict(outcome.body or translation.from_chat(outcome, body | {FORMAT: wire.NAME}))
        if wire is responses:
            access.history.remember(call.request, whole)
        if streamed:
            data = encode_events(outcome.events or wire.write_events(whole, body))
        else:
            data = json.dumps(whole).encode()
        if not response.prepared:
            return web.Response(body=data, content_type=response.content_type)
        await response.write_eof(data)
    return response
