"""One POST to a provider, and its reply as JSON or as events."""

import asyncio
import os
import ssl
import time
import urllib.request
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING
from urllib.parse import urljoin, urlsplit

from specdsl.limits import FILE_BYTES
from specdsl_runtime.formats.events import EventReader, read_object
from specdsl_runtime.formats.interface import Event, Json, WireFormat, object_or_empty, objects_in
from specdsl_runtime.meter.faults import FaultKind, ProviderFault, read_headers
from specdsl_runtime.meter.providers.timeouts import ReplyTimeout

if TYPE_CHECKING:
    import aiohttp

LARGE_OUTPUT = 16_384  # tokens; a longer reply is streamed, or it could outlast its timeout while all is well
_LONGEST_STREAM = 4 * 3600.0  # seconds, so that a server which sends only pings cannot hold a call for ever
_IDLE_SECONDS = 4.0  # many servers close an idle connection after five, and a call sent just then is lost
_REDIRECTS = 3
_SESSIONS: dict[asyncio.AbstractEventLoop, "aiohttp.ClientSession"] = {}


@dataclass(slots=True)
class Received:
    status: int
    headers: dict[str, str]  # those about rate limits and cost
    text: str = ""  # of a reply that was not a stream
    answer: Json = field(default_factory=dict)  # the reply's JSON, or what its events amount to
    events: list[Event] | None = None
    first_token: float | None = None


async def post(
    url: str, headers: Mapping[str, str], data: bytes, wire: WireFormat, seconds: float, *, streamed: bool
) -> Received:
    """`seconds` limits the whole call, or a stream's silences. Raises only ProviderFault."""
    began = time.monotonic()
    if "@" in url.partition("//")[2].partition("/")[0]:  # the address's own login takes the key's place
        headers = {name: value for name, value in headers.items() if name != "authorization"}
    try:
        async with ReplyTimeout(seconds) as limit:
            for _ in range(_REDIRECTS):
                async with _session().post(
                    url, data=data, headers=headers, allow_redirects=False, proxy=_proxy(url), ssl=_tls(url)
                ) as response:
                    moved = (
                        urljoin(url, response.headers.get("location", ""))
                        if response.status in (307, 308)
                        else url
                    )
                    if moved != url and _may_follow(url, moved):
                        url = moved
                        continue
                    received = Received(response.status, read_headers(response.headers))
                    await receive(
                        received, response.content.iter_any(), wire, began, limit, seconds * streamed
                    )
                    return received
    except Exception as error:
        kind, message = fault_without_response(error, seconds)
    else:
        kind, message = "rejected", "the provider redirected the request too often"
    raise ProviderFault(kind, message)  # out here, it has no context that could hold a key


async def request(
    method: str, url: str, headers: Mapping[str, str], data: bytes | None, seconds: float
) -> tuple[Received, bytes, str | None]:
    """For other routes: the reply, its body, and where it redirects. Raises only ProviderFault."""
    if "@" in url.partition("//")[2].partition("/")[0]:
        headers = {name: value for name, value in headers.items() if name != "authorization"}
    try:
        async with (
            ReplyTimeout(seconds),
            _session().request(
                method,
                url,
                data=data,
                headers=headers,
                allow_redirects=False,
                proxy=_proxy(url),
                ssl=_tls(url),
            ) as response,
        ):
            received, body = Received(response.status, read_headers(response.headers)), await response.read()
            if response.status >= 300:
                received.text, received.answer = body.decode(errors="replace"), read_object(body)
            moved = response.headers.get("location")
            return received, body, moved and urljoin(url, moved)
    except Exception as error:
        kind, message = fault_without_response(error, seconds)
    raise ProviderFault(kind, message)


def _may_follow(url: str, moved: str) -> bool:
    """The key goes only to the host that it was meant for, and never from HTTPS to HTTP."""
    here, there = urlsplit(url), urlsplit(moved)
    return here.hostname == there.hostname and there.scheme in (here.scheme, "https")


async def receive(
    received: Received,
    chunks: AsyncIterator[bytes],
    wire: WireFormat,
    began: float,
    limit: ReplyTimeout,
    silence: float,
) -> None:
    """Reads a body into `received`. Its first bytes say whether it is a stream, as a label may lie."""
    whole, size, loop = bytearray(), 0, asyncio.get_running_loop()
    reader: EventReader | None = None
    async for chunk in chunks:
        if (size := size + len(chunk)) > FILE_BYTES:
            raise OverflowError(f"it is larger than {FILE_BYTES:,} bytes")
        if reader is None:
            whole += chunk
            if received.status < 300 and whole[:256].lstrip().startswith((b"data:", b"event:", b":", b"id:")):
                reader, chunk = EventReader(), bytes(whole)
        if reader is not None:
            seen = len(reader.events)
            reader.feed(chunk)
            if received.first_token is None and any(map(_holds_output, reader.events[seen:])):
                received.first_token = round(time.monotonic() - began, 3)
            if silence and time.monotonic() - began < _LONGEST_STREAM:
                limit.reschedule(loop.time() + silence)
    if reader is None:
        received.text = whole.decode(errors="replace")
        received.answer = read_object(received.text.lstrip("\ufeff"))
    else:
        reader.close()
        received.events, received.answer = reader.events, wire.assemble(reader.events)
        if any(map(_is_garbled, reader.events)) and not received.answer.get("error"):
            received.answer["error"] = {"message": "an event of the stream is not valid JSON"}


def _is_garbled(event: Event) -> bool:
    """Skipping it would leave a hole in the answer. Plain words, such as a keep-alive, are no part of one."""
    return (
        isinstance(data := event[1], str) and data.lstrip().startswith("{") and "".join(data.split()) != "{}"
    )


def _holds_output(event: Event) -> bool:
    data = object_or_empty(event[1])
    if "choices" not in data:
        return str(data.get("type")).endswith(("block_delta", ".delta", "output_item.done"))
    deltas = [object_or_empty(choice.get("delta")) for choice in objects_in(data["choices"])]
    return any(value for delta in deltas for name, value in delta.items() if name != "role")


def fault_without_response(error: BaseException, timeout: float) -> tuple[FaultKind, str]:
    import aiohttp

    causes = [error]
    while (cause := causes[-1].__cause__) is not None and cause not in causes:
        causes.append(cause)
    for cause in causes:
        if isinstance(cause, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
            return "retry", f"could not connect to the provider: {cause}"
        if isinstance(cause, aiohttp.InvalidURL | aiohttp.NonHttpUrlClientError):
            return "rejected", f"`api_base` is not an HTTP address: {cause}"
    if isinstance(error, ValueError) and "header" in str(error).lower():
        return "rejected", f"a header cannot be sent: {error}"
    if any(isinstance(cause, TimeoutError) for cause in causes):
        return "lost", f"timeout: the provider did not answer within {timeout:g}s"
    return "lost", f"the connection broke before the reply arrived: {error}"


def _session() -> "aiohttp.ClientSession":
    loop = asyncio.get_running_loop()
    if (session := _SESSIONS.get(loop)) is None:
        import aiohttp

        session = _SESSIONS[loop] = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(sock_connect=60),
        )
    return session


async def close() -> None:
    if session := _SESSIONS.pop(asyncio.get_running_loop(), None):
        await session.close()
    _proxy.cache_clear()


@cache
def _proxy(url: str) -> str | None:
    """aiohttp would read the environment again for every call, in a thread."""
    parts, proxies = urlsplit(url), urllib.request.getproxies()
    found = proxies.get(parts.scheme) or proxies.get("all")
    return found if found and not urllib.request.proxy_bypass(parts.netloc) else None


def _tls(url: str) -> ssl.SSLContext | bool:
    return _certificates(os.environ.get("SSL_CERT_FILE")) if url.startswith("https") else True


@cache
def _certificates(file: str | None) -> ssl.SSLContext:
    """Some builds of Python come with no certificates of their own."""
    import certifi

    context = ssl.create_default_context()
    if not file:
        context.load_verify_locations(certifi.where())
    return context
