"""Server-sent events, to and from bytes."""

import json
import re
from collections.abc import Iterable
from typing import Any, NoReturn

from specdsl_runtime.formats.interface import Event

_LINE_END = re.compile(rb"\r\n|\n|\r(?!\Z)")


def encode_events(events: Iterable[Event]) -> bytes:
    return "".join(
        (f"event: {name}\n" if name else "")
        + "".join(f"data: {line}\n" for line in _text(data).split("\n"))
        + "\n"
        for name, data in events
    ).encode(errors="replace")


def _text(data: Any) -> str:
    return data if isinstance(data, str) else json.dumps(data, separators=(",", ":"))


class EventReader:
    """Takes a stream in whatever pieces it arrives. Comments are left out."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self._unfinished = b""
        self._name: str | None = None
        self._data: list[str] = []

    def feed(self, chunk: bytes) -> None:
        *lines, self._unfinished = _LINE_END.split(self._unfinished + chunk)
        for line in lines:
            field, _, value = line.decode(errors="replace").lstrip("\ufeff").partition(":")
            if field == "data":
                self._data.append(value.removeprefix(" "))
            elif field == "event":
                self._name = value.strip()
            elif not line:
                self._end_event()
            elif field == "error":  # older llama.cpp servers; to skip it would hide the failure
                self._name = field
                self._data.append(value.removeprefix(" "))

    def close(self) -> None:
        """Some servers leave out the last blank line."""
        self.feed(b"\n\n")

    def _end_event(self) -> None:
        if self._data:
            text = "\n".join(self._data)
            self.events.append((self._name, read_object(text) or text))
        self._name, self._data = None, []


def read_object(text: str | bytes) -> dict[str, Any]:
    """Empty unless it is a JSON object. A log probability of -Infinity, which JSON lacks, becomes -9999."""
    try:
        found = _DECODER.decode(text if isinstance(text, str) else text.decode("utf-8-sig", "replace"))
    except (ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}


def _constant(name: str) -> float | None:
    return -9999.0 if name == "-Infinity" else None


def _finite(text: str) -> float:
    return number if abs(number := float(text)) != float("inf") else _refuse(text)


def _refuse(text: str) -> NoReturn:
    raise ValueError(text)


_DECODER = json.JSONDecoder(parse_constant=_constant, parse_float=_finite)
