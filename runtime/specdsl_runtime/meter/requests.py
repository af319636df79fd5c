"""Requests in the journal: each is written as its differences from an earlier one."""

import hashlib
import json
import re
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from specdsl.plan.setup import ModelSetup
from specdsl.records.calls import TextStored
from specdsl.records.codec import encode_json
from specdsl_runtime.formats import ALTERED, FORMAT, format_of, responses
from specdsl_runtime.journal.scrub import Scrubber
from specdsl_runtime.meter.deltas import applied, delta

Request = dict[str, Any]  # described in `specdsl_runtime.formats`

_CANONICAL_JSON = json.JSONEncoder(sort_keys=True, separators=(",", ":"), allow_nan=False)
# A harness fills these with a new session id each time that it starts, and the model never sees them.
_SESSION_FIELDS = ("metadata", "client_metadata", "prompt_cache_key", "safety_identifier", "user")
_COMMAND_MARKS = re.compile(r"Chunk ID: \w+\\n|Wall time:? [\d.]+ seconds\\n")
_RECENT = 8
_OPENINGS = 128
_SHORTEST_SHARED = 400  # characters; a shorter request is written whole
_LONGEST_OPENING = 1_000_000


def options_of(request: Request) -> Request:
    """Those that must match for a recorded reply to be used again."""
    left_out = (format_of(request).CONVERSATION, ALTERED, *(_SESSION_FIELDS if FORMAT in request else ()))
    return {name: value for name, value in request.items() if name not in left_out}


def _without_session_marks(item: Request) -> Request:
    """Codex gives each item a new id, and heads a command's output with another and with its time."""
    if "role" not in item and "output" not in item:
        return item
    kept = {name: value for name, value in item.items() if name != "id"}
    return kept | (
        {"output": _COMMAND_MARKS.sub("", encode_json(item["output"]))} if "output" in item else {}
    )


def _digest(value: Any) -> bytes:
    return hashlib.sha256(_CANONICAL_JSON.encode(value).encode()).digest()


@dataclass(slots=True, eq=False)
class Outline:
    """A request as hashes: enough to match it, and to find what it shares with another."""

    options: bytes  # with the model that it goes to
    messages: list[bytes]
    hash: str
    role: str
    call: int = -1
    text: Request | None = None  # as the journal holds it, while a later request may be written against it

    @classmethod
    def of(cls, model: ModelSetup, request: Request) -> "Outline":
        target = [model.role, model.name, model.script, model.parameters]
        turns = (wire := format_of(request)).turns(request)
        if wire is responses:
            turns = list(map(_without_session_marks, turns))
        options, messages = _digest([target, options_of(request)]), list(map(_digest, turns))
        whole = hashlib.sha256(b"".join([options, *messages])).hexdigest()[:32]
        return cls(options, messages, whole, model.role)

    def shared_with(self, other: "Outline") -> int:
        pairs = zip(self.messages, other.messages, strict=False)
        return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


class Prefixes:
    """The earlier requests that one attempt's next request might resemble."""

    def __init__(self, openings: dict[bytes, Outline]) -> None:
        self._openings = openings  # shared by all episodes, for their common system prompts and tools
        self.recent: deque[Outline] = deque(maxlen=_RECENT)

    def remember(self, outline: Outline) -> None:
        self.recent.appendleft(outline)

    def shorten(self, outline: Outline, request: Request, scrubber: Scrubber) -> Request:
        """The request as the journal stores it. It is scrubbed first, since that moves its text about."""
        encoded = encode_json(request)
        if len(encoded) < _SHORTEST_SHARED:
            return _whole(request)
        outline.text = scrubber.scrub(request) if scrubber.suspects(encoded) else request
        turns, keys = set(outline.messages), [*outline.messages[:1], outline.options, outline.role.encode()]
        candidates = [c for c in (*self.recent, *map(self._openings.get, keys)) if c and c.text]
        base = max(
            candidates,
            key=lambda c: (len(turns.intersection(c.messages)), c.options == outline.options),
            default=None,
        )
        stored = {"base": base.call, "delta": delta(base.text, outline.text)} if base else _whole(request)
        if base and base not in self._openings.values() and turns.issuperset(base.messages):
            base.text = None  # this request holds all of it
        if not self.recent and len(encoded) < _LONGEST_OPENING:
            self._keep_opening(outline, keys)
        return stored

    def _keep_opening(self, outline: Outline, keys: list[bytes]) -> None:
        for key in keys:
            self._openings[key] = self._openings.pop(key, outline)
        while len(self._openings) > _OPENINGS:
            del self._openings[next(iter(self._openings))]


def _whole(request: Request) -> Request:
    if FORMAT in request or ALTERED in request:
        return {"whole": request}
    return {"options": options_of(request), "messages": request["messages"]}


def expand(calls: Iterable[int], fetch: Callable[[int], TextStored | None]) -> dict[int, Request]:
    """Whole requests by call id. One whose text this journal leaves out is absent."""
    stored: dict[int, Request] = {}
    wanted = list(calls)
    while wanted:
        call = wanted.pop()
        if call not in stored and (record := fetch(call - 1)) and record.request:
            stored[call] = record.request
            wanted += [stored[call]["base"]] if "base" in stored[call] else []
    whole: dict[int, Request] = {}
    for call, part in sorted(stored.items()):
        if "whole" in part:
            whole[call] = part["whole"]
        elif "delta" not in part:  # format 1 also wrote these against a base, sharing a prefix
            base = whole.get(part.get("base", -1), {"messages": []})
            messages = base["messages"][: part.get("shared", 0)] + part["messages"]
            whole[call] = {**part.get("options", base), "messages": messages}
        elif part["base"] in whole:
            whole[call] = applied(whole[part["base"]], part["delta"])
    return whole
