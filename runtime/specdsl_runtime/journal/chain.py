"""The journal's lines: how one is spelt and hashed, and how a file of them is checked.

A `text` record holds a request or a reply and nothing that the books need. The record after it carries
`over`, the hash of the last record that was not text, so a copy without transcripts is still one chain.
"""

import json
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from specdsl.errors import IntegrityError
from specdsl.plan.canonical import digest

Record = dict[str, Any]

TEXT = "text"
FORMAT_VERSION = 1

_ENCODER = json.JSONEncoder(separators=(",", ":"), allow_nan=False)
_RESTORE = "Restore journal.jsonl from a copy. Nothing may edit it, and git must not convert its line ends."


def spell(value: Any) -> str:
    return _ENCODER.encode(value)


@dataclass
class Chain:
    """Where a journal ends, and where each of its records lies."""

    head: str = ""
    books_head: str = ""  # the hash of the last record that is not text
    size: int = 0
    offsets: "array[int]" = field(default_factory=lambda: array("q"))  # by number; -1 if left out
    torn: bool = False  # bytes follow the last whole record
    unterminated: bool = False  # the last record is whole but for its line end
    without_text: bool = False

    def links(self) -> Record:
        links: Record = {"n": len(self.offsets), "prev": self.head}
        if self.books_head != self.head:
            links["over"] = self.books_head
        return links

    def extend(self, kind: str, line: bytes) -> None:
        self.offsets.append(self.size)
        self.size += len(line) + 1
        self.head = digest(line)
        if kind != TEXT:
            self.books_head = self.head

    def read(self, file: BinaryIO, *, text_optional: bool = False) -> Iterator[Record]:
        """Each record of a file, checked against the ones before it."""
        for number, raw in enumerate(file, 1):
            whole = raw.endswith(b"\n")
            line = raw[:-1] if whole else raw
            record = _parse(line)
            if record is None and not whole:
                self.torn = True
                return
            if record is None or line.endswith(b"\r"):
                cause = (
                    "is not a record" if record is None else "ends in CRLF, so its line ends were converted"
                )
                raise IntegrityError(f"journal.jsonl line {number} {cause}.", _RESTORE)
            self._check(record, number, text_optional)
            self.extend(record["type"], line)
            self.unterminated = not whole
            yield record

    def _check(self, record: Record, number: int, text_optional: bool) -> None:
        if number == 1:
            self.head = self.books_head = _root(record)
        skipped = record["n"] - len(self.offsets)
        if text_optional and 0 < skipped < 1000 and record.get("over") == self.books_head:
            self.offsets.extend([-1] * skipped)
            self.without_text = True
        elif skipped:
            raise IntegrityError(
                f"journal.jsonl line {number} holds record {record['n']}, where record {len(self.offsets)} "
                "belongs: a record was dropped, added or moved.",
                _RESTORE,
            )
        elif record["prev"] != self.head or record.get("over", self.head) != self.books_head:
            raise IntegrityError(
                f"journal.jsonl breaks at line {number}: it follows {record['prev']}, but the line before it "
                f"hashes to {self.head}. One of the two was edited.",
                _RESTORE,
            )


def _parse(line: bytes) -> Record | None:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return None
    shape = {"n": int, "prev": str, "type": str, "t": int | float}
    whole = isinstance(record, dict) and all(isinstance(record.get(key), kind) for key, kind in shape.items())
    return record if whole else None


def _root(first: Record) -> str:
    if first["type"] != "start":
        raise IntegrityError("journal.jsonl does not begin with its start record.", _RESTORE)
    if first.get("format_version") != FORMAT_VERSION:
        raise IntegrityError(
            f"The run has format version {first.get('format_version')}, and specdsl reads {FORMAT_VERSION}.",
            "Upgrade specdsl.",
        )
    return str(first.get("plan_hash"))
