"""One record for everything that the compiler has to say, and the one place that renders it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Literal

from specdsl.syntax.tree import Span

Severity = Literal["error", "warning"]

_EXCERPT_WIDTH = 110
_CHOICES_SHOWN = 12
_KEY = re.compile(r'((?:key|token|secret|authorization)"?\s*=\s*"|"(?=sk-))([^"]{12,})', re.IGNORECASE)


class Hint(str):
    """A hint that says exactly what to write, so that an editor can write it."""

    action: Literal["replace", "add", "acknowledge"]
    new: tuple[str, ...]  # each choice of the word to write, the item to add, or the key to acknowledge
    old: str

    @classmethod
    def to(
        cls,
        action: Literal["replace", "add", "acknowledge"],
        text: str,
        new: str | list[str],
        old: str = "",
    ) -> "Hint":
        hint = cls(text)
        hint.action, hint.new, hint.old = action, (new,) if isinstance(new, str) else tuple(new), old
        return hint


@dataclass(frozen=True)
class Diagnostic:
    severity: Severity
    code: str  # words joined by hyphens
    message: str
    span: Span
    line: int  # from 1, as is the column
    column: int
    hint: str = ""

    def as_json(self) -> dict[str, str | int]:
        return {name: value for name, value in vars(self).items() if name != "span"}


class Problem(Exception):
    """An error at a place in the spec. Raising it abandons one item; the compiler goes on with the next."""

    def __init__(self, code: str, message: str, span: Span, hint: str = "") -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.span = span
        self.hint = hint


def diagnose(text: str, problem: Problem, severity: Severity = "error") -> Diagnostic:
    start = problem.span.start
    line = text.count("\n", 0, start) + 1
    column = start - text.rfind("\n", 0, start)
    return Diagnostic(severity, problem.code, problem.message, problem.span, line, column, problem.hint)


def render(diagnostic: Diagnostic, text: str, path: str) -> str:
    """The message, then its source line with carets under the place, then the hint."""
    source, carets = _excerpt(diagnostic, text)
    gutter = " " * len(str(diagnostic.line))
    lines = [
        f"{diagnostic.severity}[{diagnostic.code}]: {diagnostic.message}",
        f"{gutter}--> {path}:{diagnostic.line}:{diagnostic.column}",
    ]
    if source.strip():
        lines += [f"{diagnostic.line} | {source}", f"{gutter} | {carets}"]
    if diagnostic.hint:
        lines.append(f"hint: {diagnostic.hint}")
    return "\n".join(_printable(line) for line in lines)


def _excerpt(diagnostic: Diagnostic, text: str) -> tuple[str, str]:
    offset = diagnostic.column - 1
    source = text[diagnostic.span.start - offset :].partition("\n")[0].replace("\t", " ")
    source = _KEY.sub(
        lambda found: found[1] + "*" * len(found[2]), source
    )  # a key pasted in stays out of logs
    if offset > _EXCERPT_WIDTH - 20:
        source, offset = "..." + source[offset - 40 :], 43
    if len(source) > _EXCERPT_WIDTH:
        source = source[:_EXCERPT_WIDTH] + "..."
    width = min(diagnostic.span.end - diagnostic.span.start, len(source) - offset)
    return source, " " * offset + "^" * max(width, 1)


def _printable(line: str) -> str:
    """A spec's control characters must not reach the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else "\ufffd" for char in line)


def listing(names: Iterable[str], conjunction: str = "and") -> str:
    """`a`, `b` and `c`"""
    quoted = [f"`{name}`" for name in names]
    if len(quoted) > _CHOICES_SHOWN:
        quoted[_CHOICES_SHOWN - 1 :] = [f"{len(quoted) - _CHOICES_SHOWN + 1} more"]
    if len(quoted) < 2:
        return "".join(quoted)
    return f"{', '.join(quoted[:-1])} {conjunction} {quoted[-1]}"


def closest(name: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    folded = {choice.lower(): choice for choice in sorted(choices)}
    matches = get_close_matches(name.lower()[:80], folded, n=1, cutoff=cutoff)
    return folded[matches[0]] if matches else None


def nearest_names(name: str, choices: Iterable[str]) -> str:
    """A hint for a name among too many to list."""
    known = sorted(set(choices))
    if (match := closest(name, known, cutoff=0.8)) is not None:
        return did_you_mean(name, [match])
    related = [
        choice
        for choice in known
        if len(name) > 2 and (name.lower() in choice or choice in name.lower().split("_"))
    ]
    nearest = dict.fromkeys([*related, *get_close_matches(name.lower()[:80], known, n=3, cutoff=0)])
    offered = list(nearest)[:3]
    return Hint.to("replace", f"Did you mean {listing(offered, 'or')}?", offered, name)


def did_you_mean(name: str, choices: Iterable[str], otherwise: str | None = None) -> str:
    """A hint with the nearest choice; failing that `otherwise`, or a list of the choices."""
    known = sorted(set(choices))
    if (match := closest(name, known)) is not None:
        return Hint.to("replace", f"Did you mean `{match}`?", match, name)
    if otherwise is not None:
        return otherwise
    return f"Use {listing(known, 'or')}." if known else ""
