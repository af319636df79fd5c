"""How an entry of any table describes the arguments of its call."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Parameter:
    name: str
    required: bool = True
    default: str | None = None  # as a spec would write it
    choices: tuple[str, ...] = ()  # the symbols that it takes, if it takes symbols
    synonyms: tuple[tuple[str, str], ...] = ()  # other tools' words for its choices, for hints

    def __str__(self) -> str:
        return self.name if self.default is None else f"{self.name} = {self.default}"


def optional(name: str, default: str | None = None) -> Parameter:
    return Parameter(name, required=False, default=default)


def one_of(name: str, *choices: str) -> Parameter:
    """A choice of symbols, whose first is the default."""
    return Parameter(name, required=False, default=choices[0], choices=choices)


def signature(name: str, parameters: Iterable[Parameter]) -> str:
    return f"{name}({', '.join(map(str, parameters))})"
