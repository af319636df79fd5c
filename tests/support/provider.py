"""A model provider on loopback that speaks OpenAI's and Anthropic's formats, and keeps its own bill."""

import asyncio
import json
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal

from aiohttp import web

from tests.support.provider_formats import REPLIES, STREAMS, encoded

WIRES = ("openai", "anthropic")
# Dollars for a million tokens.
PRICES = {"input": "1", "output": "5", "cache_read": "0.10", "cache_write": "1.25", "cache_write_1h": "2"}
PRICE_SETTING = "{ input = $1, output = $5, cache_read = $0.10, cache_write = $1.25 }"


@dataclass(frozen=True)
class Tokens:
    input: int  # the cache counts included
    output: int
    cache_read: int = 0
    cache_write: int = 0  # the one-hour kind included; OpenAI's format has neither
    cache_write_1h: int = 0


@dataclass(frozen=True)
class Say:
    text: str | None = None
    tools: tuple = ()  # (name, arguments) pairs
    thinking: str | None = None
    tokens: Tokens | None = None
    truncated: bool = False
    ending: str | None = None  # the provider's own word for why it ended, in place of the usual one
    extra: dict | None = None  # more fields of the reply
    headers: dict | None = None  # of a reply that is not streamed


@dataclass(frozen=True)
class Fault:
    """`kind` is status, echo_key or no_credit (free), or hang, drop, garbage, no_usage or empty (billed).

    A stream can also be cut (it ends early, but cleanly) or end in a stream_error; both are billed.
    """

    kind: str = "status"
    status: int = 500
    retry_after: object = None
    message: str = "scripted fault"


@dataclass
class Request:
    wire: str
    body: dict
    headers: dict  # names in lower case
    size: int
    tokens: Tokens | None = None  # what was billed, if anything
    cost: Decimal = field(default_factory=Decimal)
    answer: object = None  # the body that it was sent, or the list of events

    @property
    def key(self):
        return self.headers.get("x-api-key") or self.headers.get("authorization", "").removeprefix("Bearer ")

    @property
    def messages(self):
        given = self.body.get("messages") or self.body["input"]
        return [{"role": "user", "content": given}] if isinstance(given, str) else given

    @property
    def text(self):
        """The last message's text, in either format."""
        content = self.messages[-1].get("content") or ""
        return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)

    @property
    def max_tokens(self):
        return (
            self.body.get("max_tokens")
            or self.body.get("max_completion_tokens")
            or self.body.get("max_output_tokens")
        )


class Provider:
    """`reply` is a text, Say or Fault, or a function from a Request to one. `faults` come first, in order.

    `tokens` is a Tokens or a function from a Request to one; by default four bytes make a token. `latency` is
    seconds, a threading.Event that the reply waits for, or a function likewise. All can change while it runs.
    """

    def __init__(self, reply="ok", *, tokens=None, latency=0.0, faults=(), prices=None):
        self.reply, self.tokens, self.latency = reply, tokens, latency
        self.faults = deque(faults)
        self.prices = {name: Decimal(str(rate)) for name, rate in {**PRICES, **(prices or {})}.items()}
        self.requests = []
        self.missing_routes = ()  # such as "responses", which many servers lack
        self.pause = 0.0  # seconds between a stream's events
        self.in_flight = self.most_in_flight = 0

    @property
    def bill(self):
        """Dollars, as a Decimal. A call is billed when it arrives, whether or not its caller stays."""
        return sum((request.cost for request in self.requests), Decimal(0))

    def api_base(self, wire="openai"):
        return f"{self.url}/v1" if wire == "openai" else self.url

    def settings(self, wire="openai", name="stand-in"):
        """The lines of a `model` block that point it here, at the default prices."""
        return f'name = "{wire}/{name}"  api_base = "{self.api_base(wire)}"  price = {PRICE_SETTING}'

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._stop(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self):
        app = web.Application(client_max_size=2**27)
        app.router.add_post("/{path:.*}", self._handle)
        self._closing = asyncio.Event()
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.05)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _stop(self):
        self._closing.set()
        await self._runner.cleanup()

    async def _handle(self, http):
        try:
            raw = await http.read()
        except ConnectionError:
            return web.Response(status=400)
        route = http.path.rpartition("/")[2]
        if route in self.missing_routes:
            return web.json_response({"detail": "Not Found"}, status=404)
        if route == "count_tokens":
            return web.json_response({"input_tokens": 42})
        wire = {"messages": "anthropic", "responses": route, "embeddings": route}.get(route, "openai")
        headers = {name.lower(): value for name, value in http.headers.items()}
        request = Request(wire, json.loads(raw), headers, len(raw))
        self.requests.append(request)
        said = (self.faults.popleft() if self.faults else None) or _given(self.reply, request)
        if isinstance(said, Fault) and said.kind in ("status", "echo_key", "no_credit"):
            return _refusal(said, request)
        fault = said.kind if isinstance(said, Fault) else None
        said = Say("ok") if fault else said if isinstance(said, Say) else Say(said)
        self._charge(request, said)
        body = REPLIES[wire](request, said, len(self.requests)) | (said.extra or {})
        await self._work(_given(self.latency, request), hang=fault == "hang")
        if fault == "drop":
            http.transport.abort()
        if fault == "garbage":
            return web.Response(text="<html>It works!</html>", content_type="text/html")
        if fault == "no_usage":
            del body["usage"]
        if fault == "empty":
            body |= {"choices": []} if wire == "openai" else {"content": [], "stop_reason": None}
        if request.body.get("stream"):
            return await self._stream(http, request, list(STREAMS[wire](request, body)), fault)
        request.answer = body
        return web.json_response(body, headers=said.headers)

    async def _stream(self, http, request, events, fault):
        if fault in ("cut", "stream_error"):
            error = {"type": "error", "error": {"type": "api_error", "message": "The server had an error."}}
            events = events[: 2 if request.wire == "openai" else 4] + [error] * (fault == "stream_error")
        request.answer = events
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        with suppress(ConnectionError):
            await response.prepare(http)
            for event in events:
                await response.write(encoded(event))
                await asyncio.sleep(self.pause)
        return response

    async def _work(self, latency, hang):
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        if hang:
            await self._closing.wait()
        elif isinstance(latency, threading.Event):
            while not (latency.is_set() or self._closing.is_set()):
                await asyncio.sleep(0.005)
        else:
            await asyncio.sleep(latency)
        self.in_flight -= 1

    def _charge(self, request, said):
        length = len(said.text or "") + len(json.dumps(said.tools))
        guess = Tokens(request.size // 4, min(length // 4 + 1, request.max_tokens or length))
        tokens = said.tokens or _given(self.tokens, request) or guess
        if request.wire != "anthropic":
            tokens = Tokens(tokens.input, tokens.output * (request.wire != "embeddings"), tokens.cache_read)
        counts = {
            "input": tokens.input - tokens.cache_read - tokens.cache_write,
            "output": tokens.output,
            "cache_read": tokens.cache_read,
            "cache_write": tokens.cache_write - tokens.cache_write_1h,
            "cache_write_1h": tokens.cache_write_1h,
        }
        request.tokens = tokens
        request.cost = sum(count * self.prices[name] for name, count in counts.items()) / 1_000_000


def _given(setting, request):
    return setting(request) if callable(setting) else setting


def _refusal(fault, request):
    status, kind, message = fault.status, "api_error", fault.message
    if fault.kind == "echo_key":
        message = f"Bad request from {request.key} with {json.dumps(request.headers)}"
    elif fault.kind == "no_credit" and request.wire != "anthropic":
        status, kind, message = 429, "insufficient_quota", "You exceeded your current quota."
    elif fault.kind == "no_credit":
        status, kind, message = (
            400,
            "invalid_request_error",
            "Your credit balance is too low to access the API.",
        )
    headers = {} if fault.retry_after is None else {"Retry-After": str(fault.retry_after)}
    body = {"type": "error", "error": {"type": kind, "code": kind, "message": message}}
    return web.json_response(body, status=status, headers=headers)
