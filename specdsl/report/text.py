"""Keeping other people's text as text, and withheld words out of it."""

import dataclasses
import html
import json
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from html.entities import html5
from itertools import filterfalse
from typing import Any, Self, TypeVar, cast
from unicodedata import normalize

from specdsl.plan.model import Plan

T = TypeVar("T")

MASK = "***"
_VERDICT_WORDS = {"not", "no", "yes", "supported", "testable", "pass", "fail", "post", "hoc", "aborted"}
_LONGEST_OUTCOME = len("not_supported")

# Control characters, the marks that reorder text, and halves of surrogate pairs.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_MARKDOWN_INLINE = re.compile(r"[\\`*|~]|(?<![^\W_])_|_(?![^\W_])|(?<=\])\(|<(?![\s=])|&(?=#?\w+;)")
_MARKDOWN_BLOCK = re.compile(r"^(?:[#>]|[-+=](?=[-+=\s]|$)|\[(?=[^\]]*\]:))")
_MARKDOWN_NUMBERING = re.compile(r"^(\d+)([.)](?:\s|$))")
_ENTITIES = {"<": "&lt;", "&": "&amp;"}
_JSON_ESCAPES = {"\n": "n", "\r": "r", "\t": "t"}
# An escaped separator ends a word too.
_WORD_START = r"(?:(?<!\w)|(?<=\\[nrt])|(?<=%[0-9A-F]{2})|(?<=\\u[0-9A-F]{4}))"
_MARKUP = re.compile(r"(<style.*?</style>|<script.*?</script>|<!--.*?-->|<[^>]*>)", re.DOTALL)


def plain(text: str) -> str:
    """The text with whatever a terminal would act on written out, as in `\\x1b`."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def as_text(value: Any) -> str:
    """A text as it is, and any other JSON value as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, sort_keys=True)


def one_line(text: str) -> str:
    return re.sub(r"\s+", " ", plain(text))


def clip(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}… ({len(text) - most} more characters)"


def markdown(text: str) -> str:
    """One line that Markdown shows as written. Only what could be markup is escaped, so it still reads."""
    return _MARKDOWN_INLINE.sub(lambda found: _ENTITIES.get(found[0], "\\" + found[0]), one_line(text))


def markdown_start(line: str) -> str:
    """Escaped text that may begin a line without opening a heading, list or quotation."""
    return _MARKDOWN_NUMBERING.sub(r"\1\\\2", _MARKDOWN_BLOCK.sub(r"\\\g<0>", line.strip()))


def markdown_code(text: str) -> str:
    line = one_line(text).strip()
    if not line or re.search(r"``|\||<(?![\s=])", line):
        return markdown(line)
    return f"`` {line} ``" if "`" in line else f"`{line}`"


def _states_an_outcome(word: str) -> bool:
    """Withholding "not" would turn "not supported" into "*** supported"."""
    return set(re.findall(r"[^\s_]+", word.lower())) <= _VERDICT_WORDS


def _spellings(character: str) -> str:
    """A pattern for it as written, or escaped for a URL, JSON, HTML or Markdown, even twice over."""
    cases = sorted(case for case in {character, character.lower(), character.upper()} if len(case) == 1)
    percent, backslash, ampersand = "%(?:25){0,2}", r"\\{1,4}", "&(?:amp;){0,2}"
    found = [re.escape(character), *[r"\+"] * (character == " ")]
    if not character.isalnum():
        found.append(backslash + re.escape(_JSON_ESCAPES.get(character, character)))
    for case in cases:
        units = case.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
        found.append("".join(f"{percent}{byte:02x}" for byte in case.encode(errors="surrogatepass")))
        found.append("".join(f"{backslash}u{unit}" for unit in units))
        names = [name for name, meant in html5.items() if meant == case and name.endswith(";")]
        entities = [f"#0{{0,4}}{ord(case)};", f"#x0{{0,4}}{ord(case):x};", *names]
        found.append(f"{ampersand}(?:{'|'.join(entities)})")
    return f"(?:{'|'.join(found)})"


@lru_cache(maxsize=16)
def _pattern_for(words: frozenset[str], anywhere: bool) -> re.Pattern[str] | None:
    forms = {normalize(form, word) for word in words for form in ("NFC", "NFD")} | words
    if not forms:
        return None
    spelt = {character: _spellings(character) for character in set("".join(forms))}
    longest_first = sorted(forms, key=lambda form: (-len(form), form))
    choices = "|".join("".join(map(spelt.__getitem__, form)) for form in longest_first)
    # Looking at the first character alone passes over most places quickly.
    start = "(?=[" + re.escape("".join(sorted({form[0] for form in forms})) + "%\\&+") + "])"
    whole = f"(?:{choices})" if anywhere else rf"{_WORD_START}(?:{choices})(?!\w)"
    return re.compile(start + whole, re.IGNORECASE)


def _masked(found: re.Match[str]) -> str:
    """Withholding "port" must not turn "supported" into "sup***ed"."""
    text, (start, end) = found.string, found.span()
    before = re.split(r"\W", text[max(0, start - _LONGEST_OUTCOME) : start])[-1]
    after = re.split(r"\W", text[end : end + _LONGEST_OUTCOME])[0]
    return found[0] if _states_an_outcome(before + found[0] + after) else MASK


class Mask:
    """Replaces withheld words in any case: whole ones, or with `anywhere` those inside longer words too.

    Apply it before escaping or clipping.
    """

    def __init__(self, words: Iterable[str], *, anywhere: bool = False) -> None:
        self._pattern = _pattern_for(frozenset(filterfalse(_states_an_outcome, words)), anywhere)

    @classmethod
    def of(cls, *plans: Plan, anywhere: bool = False) -> Self:
        return cls((word for plan in plans for word in plan.analysis.report.withhold), anywhere=anywhere)

    def __call__(self, text: str) -> str:
        return text if self._pattern is None else self._pattern.sub(_masked, text)

    def deep(self, value: T) -> T:
        """A copy of nested dataclasses and containers, with every text in them masked."""
        return value if self._pattern is None else cast(T, self._deep(value))

    def names(self, named: Mapping[str, T]) -> dict[str, T]:
        """The same values under masked names, which stay distinct."""
        masked: dict[str, T] = {}
        for place, (name, value) in enumerate(named.items(), 1):
            shown = self(name)
            masked[f"{shown} {place}" if shown in masked else shown] = value
        return masked

    def markup(self, document: str) -> str:
        """HTML or SVG, masked in its text and comments, so that a word such as "table" breaks no tag."""
        if self._pattern is None:
            return document
        pieces = _MARKUP.split(document)
        for place, piece in enumerate(pieces):
            if piece.startswith("<!--"):
                pieces[place] = self(piece)
            elif place % 2 == 0 and self._pattern.search(text := html.unescape(piece)):
                pieces[place] = html.escape(self(text), quote=False)
        return "".join(pieces)

    def _deep(self, value: Any) -> Any:
        if isinstance(value, str):
            return self(value)
        if isinstance(value, list | tuple):
            return type(value)(self._deep(item) for item in value)
        if isinstance(value, Mapping):
            return self.names({str(name): self._deep(item) for name, item in value.items()})
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            shown = (field.name for field in dataclasses.fields(value) if field.compare)
            return dataclasses.replace(value, **{name: self._deep(getattr(value, name)) for name in shown})
        return value
