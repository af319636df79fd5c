"""What one call through LiteLLM put on the wire and what came back, and the fault that this amounts to."""

import json
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from specdsl_runtime.formats import chat, messages, responses
from specdsl_runtime.formats.events import read_object
from specdsl_runtime.formats.interface import Json, WireFormat
from specdsl_runtime.meter.faults import FaultKind, ProviderFault, kind_of, read_headers
from specdsl_runtime.meter.providers import outcomes
from specdsl_runtime.meter.providers.direct import as_stream
from specdsl_runtime.meter.providers.timeouts import ReplyTimeout
from specdsl_runtime.meter.providers.transport import Received, fault_without_response, receive

Transmit = Callable[[Any], Awaitable[Any]]

_STREAMABLE: tuple[WireFormat, ...] = (chat, messages, responses)


class WireExchange:
    def __init__(self, timeout: float, *, streamed: bool = False) -> None:
        self._timeout, self._streamed = timeout, streamed
        self.received: Received | None = None
        self._announced = False
        self._request: Any = None
        self._failure: Exception | None = None

    @property
    def answer(self) -> Json:
        """The reply's JSON, in the provider's own format."""
        return self.received.answer if self.received else {}

    def announce(self, _details: object) -> None:
        """LiteLLM calls this as it is about to send, even on a transport that we do not watch."""
        self._announced = True

    async def carry(self, request: Any, transmit: Transmit) -> Any:
        """Pass one POST on. A login or a redirect is followed by another address; a repeat is stopped."""
        if self._request is not None and self._request.url == request.url:
            raise RuntimeError("the meter sends each request once")
        self._request, self.received = request, None
        try:
            response, received = await self._fetch(request, transmit, self._stream_format(request))
        except Exception as error:
            self._failure = error
            raise
        self.received, answer = received, received.answer
        if response.status_code == 200 and "content" in answer and not answer.get("usage"):
            # LiteLLM would throw away this reply, which is paid for. Zeros read as unknown.
            answer = {**answer, "usage": {"input_tokens": 0, "output_tokens": 0}}
        elif received.events is None:
            return response
        return type(response)(200, json=answer, request=request)

    def _stream_format(self, request: Any) -> WireFormat | None:
        """LiteLLM guesses a stream's usage when it has none, so we stream below it and hand it the whole."""
        signed = request.headers.get("authorization", "").startswith("AWS4")
        fitting = (wire for wire in _STREAMABLE if request.url.path.endswith(wire.PATH))
        return next(fitting, None) if self._streamed and not signed else None

    async def _fetch(self, request: Any, transmit: Transmit, wire: WireFormat | None) -> tuple[Any, Received]:
        sent, began = request, time.monotonic()
        if wire is not None:
            headers = {name: value for name, value in request.headers.items() if name != "content-length"}
            content = json.dumps(as_stream(wire, read_object(request.content)))
            sent = type(request)(
                "POST", request.url, headers=headers, content=content, extensions=request.extensions
            )
        # LiteLLM's timeout is for each read, so a reply that trickles would never meet it. It would also
        # give up after a suspend without reading what has arrived, so ours takes its place.
        sent.extensions = {**sent.extensions, "timeout": {**sent.extensions.get("timeout", {}), "read": None}}
        async with ReplyTimeout(self._timeout) as limit:
            response = await transmit(sent)
            received = Received(response.status_code, read_headers(response.headers))
            if wire is None or received.status >= 300:
                received.answer, received.text = read_object(await response.aread()), response.text
            else:
                try:
                    await receive(received, response.aiter_bytes(), wire, began, limit, self._timeout)
                finally:
                    await response.aclose()
                response = type(response)(received.status, json=received.answer, request=request)
        if wire is not None and received.status in (400, 422) and "stream" in received.text:
            return await self._fetch(
                request, transmit, None
            )  # this server does not stream; a refusal is free
        return response, received

    def body(self) -> Json | None:
        """As it was sent, if it went over the transport that we watch."""
        return None if self._request is None else read_object(self._request.content)

    def fault(self, error: Exception, arguments: Mapping[str, Any]) -> ProviderFault:
        """Classifies a failed call by how far it got, since that decides whether it may have been billed."""
        if self.received is not None:
            fault = outcomes.refusal(self.received)
        elif self._request is not None:
            fault = ProviderFault(*fault_without_response(self._failure or error, self._timeout))
        else:
            fault = ProviderFault(*self._fault_without_request(error))
        return self.without_keys(fault, arguments)

    def without_keys(self, fault: ProviderFault, arguments: Mapping[str, Any]) -> ProviderFault:
        return outcomes.without_keys(fault, self._request.headers if self._request else {}, arguments)

    def _fault_without_request(self, error: Exception) -> tuple[FaultKind, str]:
        message = str(error).partition("\nTraceback")[0]
        status = getattr(error, "status_code", None)
        if status == 401 or "api_key" in message.lower() or "credentials" in message.lower():
            return "account", f"the provider's key is missing or was refused: {message}"
        if not self._announced or not isinstance(status, int):
            return "lost" if self._announced else "rejected", f"LiteLLM refused the request: {message}"
        return "lost" if status == 500 else kind_of(status, message), message
