"""Turns a diagnostic's hint into a change of the spec's text, where the hint says exactly what to write."""

import json
import re
from dataclasses import dataclass

from specdsl.diagnostics import Diagnostic, Hint
from specdsl.editor.draft import Draft
from specdsl.syntax.tree import Block, Map, Setting, Span


@dataclass(frozen=True)
class Fix:
    title: str
    span: Span
    text: str


def fixes_for(draft: Draft, diagnostic: Diagnostic) -> list[Fix]:
    if not isinstance(hint := diagnostic.hint, Hint):
        return []
    return [fix for new in hint.new if (fix := _fix(draft, diagnostic.span, hint, new))]


def _fix(draft: Draft, span: Span, hint: Hint, new: str) -> Fix | None:
    match hint.action:
        case "replace":
            return _replace(draft, span, hint.old, new)
        case "add":
            return _add(draft, f"Add `{new.strip()}`", span.start, new)
        case "acknowledge":
            return _acknowledge(draft, new)


def _replace(draft: Draft, within: Span, old: str, new: str) -> Fix | None:
    """The old word must stand once in the place, or the fix could change the wrong one."""
    pattern = re.escape(old)
    if old[:1].isalnum():
        pattern = rf"(?<!\w){pattern}(?!\w)"
    found = list(re.compile(pattern).finditer(draft.text, within.start, within.end))
    if len(found) != 1:
        return None
    return Fix(f"Change `{old}` to `{new}`", Span(*found[0].span()), new)


def _add(draft: Draft, title: str, after: int, item: str) -> Fix | None:
    """Puts an item first inside the next pair of braces, on a line of its own if the others have theirs."""
    brace = next((t for t in draft.tokens if t.type == "LBRACE" and (t.start_pos or 0) >= after), None)
    if brace is None:
        return None
    place = brace.end_pos or 0
    if indent := re.compile(r"[ \t]*(\n[ \t]*)").match(draft.text, place):
        return Fix(title, Span(place, place), indent[1] + item)
    empty = re.compile(r"\s*\}").match(draft.text, place)
    return Fix(title, Span(place, place), f" {item} " if empty else f" {item},")


def _acknowledge(draft: Draft, key: str) -> Fix | None:
    """The reason is left empty, which is an error until its author gives one."""
    title, entry = f"Acknowledge `{key}`, with a reason", f'{json.dumps(key, ensure_ascii=False)} = ""'
    study = next((i for i in draft.parsed.items if isinstance(i, Block) and i.kind.name == "study"), None)
    if study is None:
        end = len(draft.text)
        return Fix(title, Span(end, end), f"\nstudy {{ acknowledge = {{ {entry} }} }}\n")
    for item in study.items:
        if isinstance(item, Setting) and item.name.name == "acknowledge":
            return _add(draft, title, item.value.span.start, entry) if isinstance(item.value, Map) else None
    return _add(draft, title, study.span.start, f"acknowledge = {{ {entry} }}")
