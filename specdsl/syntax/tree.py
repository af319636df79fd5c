"""What a spec says, as written. Nothing here has been resolved or checked."""

from __future__ import annotations

from dataclasses import dataclass
from decimal import Decimal
from typing import Literal


@dataclass(frozen=True)
class Span:
    """Offsets into the spec's text."""

    start: int
    end: int


@dataclass(frozen=True)
class Number:
    span: Span
    value: Decimal  # dollars for money, seconds for a duration, 0.37 for 37%
    unit: Literal["number", "percent", "pp", "money", "duration"]


@dataclass(frozen=True)
class Text:
    span: Span
    value: str


@dataclass(frozen=True)
class Bool:
    span: Span
    value: bool


@dataclass(frozen=True)
class Name:
    span: Span
    name: str


@dataclass(frozen=True)
class List:
    span: Span
    items: tuple[Node, ...]


@dataclass(frozen=True)
class Map:
    span: Span
    entries: tuple[tuple[Name, Node], ...]  # a quoted key is a Name too


@dataclass(frozen=True)
class Unary:
    span: Span
    operator: Literal["-", "not"]
    operand: Node


@dataclass(frozen=True)
class Binary:
    """Any infix operator, `..`, `in` and `not in` included. `a <= x <= b` arrives as an `and` of two."""

    span: Span
    operator: str
    left: Node
    right: Node


@dataclass(frozen=True)
class Call:
    span: Span
    function: Name
    arguments: tuple[Node, ...]
    keywords: tuple[tuple[Name, Node], ...]
    where: Node | None
    by: Node | None


@dataclass(frozen=True)
class Attribute:
    span: Span
    owner: Node
    name: Name


@dataclass(frozen=True)
class Index:
    span: Span
    owner: Node
    key: Node


Node = Number | Text | Bool | Name | List | Map | Unary | Binary | Call | Attribute | Index


@dataclass(frozen=True)
class Setting:
    """`name = expr`. An override's name holds its dots: `agent.api_base`."""

    span: Span
    name: Name
    value: Node


@dataclass(frozen=True)
class Named:
    """`kind name = expr`"""

    span: Span
    kind: Name
    name: Name
    value: Node


@dataclass(frozen=True)
class Block:
    """`kind name { items }`"""

    span: Span
    kind: Name
    name: Name | None
    items: tuple[Item, ...]


Item = Setting | Named | Block
