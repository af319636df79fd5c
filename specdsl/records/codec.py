"""The union of all records, and how one is written to a line and read from it."""

import json
import operator
from collections.abc import Iterator
from functools import cache, reduce
from typing import Annotated, Any, Literal, NoReturn, get_args, get_origin, get_type_hints

import msgspec

from specdsl.records import billing, calls, episodes, provenance, reuse, sessions, stages, submissions
from specdsl.records.base import SAFE, Event, Record, RecordPart

CHAIN_FIELDS = ("n", "prev", "over", "t")


def _defined_in_subjects() -> Iterator[type[Record]]:
    for subject in (sessions, calls, billing, episodes, stages, provenance, reuse, submissions):
        for kind in vars(subject).values():
            if isinstance(kind, type) and issubclass(kind, Record) and not kind.__subclasses__():
                yield kind


RECORD_TYPES = tuple(dict.fromkeys(_defined_in_subjects()))
_ANY_RECORD: Any = reduce(operator.or_, RECORD_TYPES)


class NotARecord(Exception):
    """A line that is not a JSON object, as a torn one is not."""


class MalformedRecord(Exception):
    """A JSON object that fits no type of record."""

    def __init__(self, problem: str, fields: dict[str, Any]) -> None:
        super().__init__(problem)
        self.fields = fields


@cache
def _left_out(kind: type[RecordPart]) -> tuple[tuple[str, ...], tuple[tuple[str, Any], ...]]:
    """The chain's fields, which are written apart, and the fields that are left out at their default."""
    never = CHAIN_FIELDS if issubclass(kind, Record) else ()
    defaults = tuple(
        (field.name, field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory())
        for field in msgspec.structs.fields(kind)
        if not field.required and field.name not in never
    )
    return never, defaults


def _written_fields(part: object) -> dict[str, Any]:
    if not isinstance(part, RecordPart):
        raise TypeError(f"Object of type {type(part).__name__} is not JSON serializable")
    fields, (never, defaults) = msgspec.structs.asdict(part), _left_out(type(part))
    for name in never:
        del fields[name]
    for name, default in defaults:
        if fields[name] == default:
            del fields[name]
    return fields


# A journal is ASCII and holds no NaN. Only the standard library escapes the one and refuses the other.
_ENCODER = json.JSONEncoder(separators=(",", ":"), allow_nan=False, default=_written_fields)
_QUICK_ENCODER = msgspec.json.Encoder()


def encode_json(value: Any) -> str:
    """Compact ASCII JSON, as the journal writes it."""
    return _ENCODER.encode(value)


def encode_record(record: Record, links: dict[str, Any]) -> str:
    """A record's line, without its line feed. `links` holds the chain's fields."""
    if links and record.n < 0 and not isinstance(record, Event):
        try:
            text = (_QUICK_ENCODER.encode(links)[:-1] + b"," + _QUICK_ENCODER.encode(record)[1:]).decode()
            if text.isascii() and "null" not in text and "\x7f" not in text:  # msgspec writes NaN as null
                return text
        except (TypeError, ValueError, OverflowError):
            pass
    return _ENCODER.encode({**links, "type": record.__struct_config__.tag, **_written_fields(record)})


def detail(part: RecordPart) -> dict[str, Any]:
    """What its line holds beside the chain's fields and the type, as plain JSON values."""
    fields: dict[str, Any] = json.loads(_ENCODER.encode(part))
    return fields


@cache
def _decoder() -> "msgspec.json.Decoder[Record]":
    return msgspec.json.Decoder(_ANY_RECORD)


def decode_record(line: bytes) -> Record:
    """Raises `NotARecord` or `MalformedRecord`."""
    try:
        return _decoder().decode(line)
    except (msgspec.DecodeError, ValueError, RecursionError):
        pass
    # The slow way tells the two faults apart, and reads half of a surrogate pair, which msgspec will not.
    try:
        fields = json.loads(line, parse_constant=_refuse)
    except (ValueError, RecursionError):
        raise NotARecord from None
    if not isinstance(fields, dict):
        raise NotARecord
    try:
        record: Record = msgspec.convert(fields, _ANY_RECORD)
    except (msgspec.ValidationError, ValueError) as error:
        raise MalformedRecord(str(error), fields) from None
    return record


def _refuse(constant: str) -> NoReturn:
    raise ValueError(constant)


@cache
def scrubbed_fields(kind: type[Record]) -> frozenset[str]:
    """The fields that can hold text and are not marked `Safe`."""
    hints = get_type_hints(kind, include_extras=True)
    return frozenset(name for name in kind.__struct_fields__ if _may_hold_secrets(hints[name]))


def _may_hold_secrets(hint: Any) -> bool:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return SAFE not in arguments[1:] and _may_hold_secrets(arguments[0])
    if origin is Literal or hint in (int, float, bool, type(None)):
        return False
    return any(map(_may_hold_secrets, arguments)) if arguments else True


def journal_schema() -> str:
    """The JSON Schema of one line."""
    schema = msgspec.json.schema(_ANY_RECORD)
    for kind in RECORD_TYPES:
        definition = schema["$defs"][kind.__name__]
        definition["required"] = ["n", "prev", "t", *definition["required"]]
        for name in CHAIN_FIELDS:
            del definition["properties"][name]["default"]
    about = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "A line of journal.jsonl"}
    return json.dumps(about | schema, indent=2) + "\n"
