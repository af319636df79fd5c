"""OpenAI's and Anthropic's batch APIs behind one interface. Each request raises only ProviderFault."""

import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import ClassVar
from urllib.parse import quote, urljoin, urlsplit

from specdsl.compiler.design.providers import Target, target_of
from specdsl.plan.setup import ModelSetup
from specdsl.records.codec import encode_json
from specdsl_runtime.formats import ALTERED, chat, messages
from specdsl_runtime.formats.events import read_object
from specdsl_runtime.formats.interface import Json, WireFormat, object_or_empty, objects_in
from specdsl_runtime.meter.faults import FaultKind, ProviderFault, kind_of
from specdsl_runtime.meter.providers import direct, outcomes, own_calls, services, transport
from specdsl_runtime.meter.providers.interface import Sent
from specdsl_runtime.meter.providers.transport import Received
from specdsl_runtime.meter.requests import Request
from specdsl_runtime.secrets import reveal

_MOST_PAGES = 10
_REDIRECTS = 3
_QUEUE_FULL = re.compile(r"token_limit_exceeded|enqueued", re.IGNORECASE)
_TOO_LARGE = re.compile(r"too[_ ](large|many)|exceed|maximum|at most", re.IGNORECASE)
_ANTHROPIC_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
}

Result = Received | ProviderFault  # of one item


@dataclass(frozen=True)
class RemoteBatch:
    """A batch as its provider describes it."""

    id: str
    ended: bool
    size: int  # 0 if it is not given
    succeeded: object  # how many items, if it is given
    answer: Json
    failure: ProviderFault | None = None  # why none of it ran


def body_for(model: ModelSetup, request: Request) -> Json | None:
    """What a live call would send. None if only LiteLLM could write it."""
    target = target_of(model.name)
    model = replace(model, parameters=reveal(model.parameters))
    if target is None or (written := own_calls.written_for(target, model, request)) is None:
        return None
    return {"model": target.model, **written[1], **(model.parameters.get("extra_body") or {})}


def api_for(model: ModelSetup) -> "BatchApi":
    target = target_of(model.name)
    assert target is not None, "the compiler allows no other provider"
    return (_AnthropicBatches if target.service.name == "anthropic" else _OpenAiBatches)(target, model)


def queue_is_full(fault: ProviderFault) -> bool:
    return bool(_QUEUE_FULL.search(fault.message))


class BatchApi(ABC):
    WIRE: WireFormat
    ROUTE: ClassVar[str]
    CURSOR: ClassVar[str]

    def __init__(self, target: Target, model: ModelSetup) -> None:
        self._target, self._model = target, model

    @abstractmethod
    async def upload(self, bodies: Mapping[str, Json]) -> str | None:
        """The id of a file of these requests, by `custom_id`, if the provider takes one. It is free."""

    async def create(self, bodies: Mapping[str, Json], file: str | None) -> RemoteBatch:
        data = encode_json(self._creation(bodies, file)).encode()
        return self._described(read_object(await self._request("POST", self._url(self.ROUTE), data)))

    async def retrieve(self, batch: str) -> RemoteBatch:
        return self._described(read_object(await self._request("GET", self._batch_url(batch))))

    async def cancel(self, batch: str) -> None:
        await self._request("POST", self._batch_url(batch, "/cancel"))

    async def listed(self) -> AsyncIterator[RemoteBatch]:
        """The account's latest batches, newest first."""
        url, cursor = self._url(self.ROUTE), ""
        for _ in range(_MOST_PAGES):
            page = read_object(
                await self._request("GET", f"{url}{'&' if '?' in url else '?'}limit=100{cursor}")
            )
            if not isinstance(page.get("data"), list):
                raise ProviderFault("lost", "the provider's list of batches could not be read")
            batches = [self._described(answer) for answer in objects_in(page["data"])]
            for batch in batches:
                yield batch
            if not batches or page.get("has_more") is False:
                return
            cursor, before = f"&{self.CURSOR}={quote(batches[-1].id, safe='')}", cursor
            if cursor == before:
                return

    async def results(self, batch: RemoteBatch) -> dict[str, Result]:
        """By `custom_id`. Of two lines for one item, the one that was billed counts."""
        found: dict[str, Result] = {}
        for data in await self._result_files(batch):
            for line in map(read_object, data.removeprefix(b"\xef\xbb\xbf").split(b"\n")):
                custom_id = line.get("custom_id")
                if isinstance(custom_id, str) and not isinstance(found.get(custom_id), Received):
                    found[custom_id] = self._result(line)
        return found

    def outcome(self, result: Result, request: Request, body: Json) -> Sent | ProviderFault:
        """Reads an item as a live reply is read."""
        if isinstance(result, ProviderFault):
            return self._without_keys(result)
        try:
            sent = direct.read_reply(self._target, self.WIRE, result, request, body)
        except ProviderFault as fault:
            return self._without_keys(fault)
        return replace(sent, altered=tuple(request.get(ALTERED, ())))

    @abstractmethod
    def _creation(self, bodies: Mapping[str, Json], file: str | None) -> Json: ...

    @abstractmethod
    def _read_batch(self, answer: Json) -> RemoteBatch: ...

    @abstractmethod
    async def _result_files(self, batch: RemoteBatch) -> list[bytes]: ...

    @abstractmethod
    def _result(self, line: Json) -> Result: ...

    def _described(self, answer: Json) -> RemoteBatch:
        if not answer.get("id") or not isinstance(answer["id"], str):
            raise ProviderFault("lost", "the provider's reply named no batch")
        return self._read_batch(answer)

    @property
    def _settings(self) -> Json:
        return dict(reveal(self._model.parameters))

    def _url(self, path: str) -> str:
        return services.url(self._target.service, self._settings, path)

    def _batch_url(self, batch: str, action: str = "") -> str:
        return self._url(f"{self.ROUTE}/{quote(batch, safe='')}{action}")

    def _without_keys(self, fault: ProviderFault) -> ProviderFault:
        headers: dict[str, str] = {}
        with suppress(ProviderFault):
            headers = services.headers(self._target.service, self._settings, {})
        return outcomes.without_keys(fault, headers, self._settings)

    async def _request(
        self, method: str, url: str, data: bytes | None = None, own: Mapping[str, str] | None = None
    ) -> bytes:
        """The account's headers go only to the model's own address. Only a GET follows a redirect."""
        settings, home = self._settings, _origin(self._url(""))
        seconds = float(settings.get("timeout") or services.DEFAULT_TIMEOUT)
        try:
            for _ in range(_REDIRECTS):
                headers = services.headers(self._target.service, settings, {}) if _origin(url) == home else {}
                received, content, moved = await transport.request(
                    method, url, headers | dict(own or {}), data, seconds
                )
                if received.status < 300:
                    return content
                if method != "GET" or received.status >= 400 or not moved:
                    break
                url = moved
            raise outcomes.refusal(received)
        except ProviderFault as fault:
            failure = self._without_keys(fault)
        raise failure

    async def _download(self, url: str) -> bytes:
        return await self._request("GET", url, own={"accept": "application/binary"})


class _OpenAiBatches(BatchApi):
    WIRE = chat
    ROUTE = "/batches"
    CURSOR = "after"
    _ENDPOINT = "/v1/chat/completions"

    async def upload(self, bodies: Mapping[str, Json]) -> str | None:
        lines = (
            encode_json({"custom_id": custom_id, "method": "POST", "url": self._ENDPOINT, "body": body})
            for custom_id, body in bodies.items()
        )
        boundary = secrets.token_hex(16)
        part = f"--{boundary}\r\nContent-Disposition: form-data; name="
        form = (
            f'{part}"purpose"\r\n\r\nbatch\r\n'
            f'{part}"file"; filename="{next(iter(bodies))}.jsonl"\r\n'
            "Content-Type: application/octet-stream\r\n\r\n" + "\n".join(lines) + f"\n\r\n--{boundary}--\r\n"
        )
        kind = {"content-type": f"multipart/form-data; boundary={boundary}"}
        file = read_object(await self._request("POST", self._url("/files"), form.encode(), kind)).get("id")
        if not file or not isinstance(file, str):
            raise ProviderFault("lost", "the provider's reply named no file")
        return file

    def _creation(self, bodies: Mapping[str, Json], file: str | None) -> Json:
        return {"input_file_id": file, "endpoint": self._ENDPOINT, "completion_window": "24h"}

    def _read_batch(self, answer: Json) -> RemoteBatch:
        status, counts = answer.get("status"), object_or_empty(answer.get("request_counts"))
        ended = status in ("completed", "failed", "expired", "cancelled")
        batch = RemoteBatch(
            answer["id"], ended, _total([counts.get("total")]), counts.get("completed"), answer
        )
        if status != "failed" or counts.get("completed") or any(self._files(batch)):
            return batch
        errors = objects_in(object_or_empty(answer.get("errors")).get("data"))
        said = "; ".join(f"{error.get('code')}: {error.get('message')}" for error in errors[:3])
        kind: FaultKind = "account" if kind_of(400, said) == "account" else "retry"
        message = f"the provider's batch failed: {said or 'it gave no reason'}"
        failure = ProviderFault(kind, message, status=413 if _TOO_LARGE.search(said) else None)
        return replace(batch, failure=self._without_keys(failure))

    def _files(self, batch: RemoteBatch) -> Iterator[str]:
        return map(str, filter(None, map(batch.answer.get, ("output_file_id", "error_file_id"))))

    async def _result_files(self, batch: RemoteBatch) -> list[bytes]:
        paths = (f"/files/{quote(file, safe='')}/content" for file in self._files(batch))
        return [await self._download(self._url(path)) for path in paths]

    def _result(self, line: Json) -> Result:
        response, error = object_or_empty(line.get("response")), object_or_empty(line.get("error"))
        status, body = response.get("status_code"), object_or_empty(response.get("body"))
        if type(status) is int and status >= 400:
            return _failed(status, body or {"error": error})
        if body:
            return Received(200, {}, answer=body)
        if not error:
            return ProviderFault("lost", "its result in the provider's batch could not be read")
        said = f"{error.get('code')}: {error.get('message')}"
        return ProviderFault("account" if kind_of(400, said) == "account" else "retry", said)


class _AnthropicBatches(BatchApi):
    WIRE = messages
    ROUTE = "/messages/batches"
    CURSOR = "after_id"

    async def upload(self, bodies: Mapping[str, Json]) -> str | None:
        return None

    def _creation(self, bodies: Mapping[str, Json], file: str | None) -> Json:
        return {"requests": [{"custom_id": custom_id, "params": body} for custom_id, body in bodies.items()]}

    def _read_batch(self, answer: Json) -> RemoteBatch:
        counts = object_or_empty(answer.get("request_counts"))
        size = _total(list(map(counts.get, ("processing", "succeeded", "errored", "canceled", "expired"))))
        ended = answer.get("processing_status") == "ended"
        return RemoteBatch(answer["id"], ended, size, counts.get("succeeded"), answer)

    async def _result_files(self, batch: RemoteBatch) -> list[bytes]:
        usual, given = self._batch_url(batch.id, "/results"), batch.answer.get("results_url")
        url = usual
        with suppress(ValueError):
            url = urljoin(usual, given) if given and isinstance(given, str) else usual
        try:
            return [await self._download(url)]
        except ProviderFault:
            if _origin(url) == _origin(usual) and not str(given).startswith("/"):
                raise
        # A gateway may pass on Anthropic's own address, which wants a key that is not ours to send there.
        return [await self._download(usual)]

    def _result(self, line: Json) -> Result:
        result = object_or_empty(line.get("result"))
        kind, message = result.get("type"), object_or_empty(result.get("message"))
        if kind == "succeeded" and message:
            return Received(200, {}, answer=message)
        if kind in ("expired", "canceled"):
            return ProviderFault("retry", f"it was {kind} in the provider's batch")
        if kind != "errored":
            return ProviderFault("lost", "its result in the provider's batch could not be read")
        given = object_or_empty(result.get("error"))
        error = object_or_empty(given.get("error")) or given
        return _failed(
            _ANTHROPIC_STATUSES.get(str(error.get("type")), 500), {"type": "error", "error": error}
        )


def _failed(status: int, body: Json) -> ProviderFault:
    """Neither provider bills an item that it reports as failed, even by a timeout."""
    fault = outcomes.refusal(Received(status, {}, encode_json(body), body))
    return ProviderFault("retry", fault.message, status=status) if fault.kind == "lost" else fault


def _total(counts: list[object]) -> int:
    return sum(count for count in counts if type(count) is int)


def _origin(url: str) -> object:
    try:
        parts = urlsplit(url)
        return parts.scheme, parts.hostname, parts.port or {"http": 80, "https": 443}.get(parts.scheme)
    except ValueError:
        return url
