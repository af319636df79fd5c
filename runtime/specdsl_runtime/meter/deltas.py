"""One JSON value written as changes to another, so that the journal grows only with new text.

A delta is the new value itself, unless it is a list. Then its first item says what the rest are:

    "list"    the items of a new list
    "fields"  an object of deltas for the fields that changed, then the names of those that went
    "text"    pieces: new text, or [start, end] of the old text
    "items"   pieces: [start, end] of the old list, {"new": item}, or {"from": index, "delta": delta}
"""

import json
import re
from collections.abc import Iterator
from typing import Any

_SHORTEST_TEXT = 200
_SHORTEST_PIECE = 24
_NEARBY = 4  # how far from its old place a changed item is looked for
_SHORTEST_BLOCK, _SAMPLE, _MOST_SEARCHES = 256, 32, 256
# Text is cut only between words, or far inside one, so that the scrubber sees each piece as in the whole.
_CUT = re.compile(r"(?=[^\w.-])|(?<=\w{64})")
_SENTENCE = re.compile(r".*?(?:[.!?;] |\n|\Z)", re.DOTALL)
_KEY = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def delta(old: Any, new: Any) -> Any:
    if isinstance(old, dict) and isinstance(new, dict):
        changed = {
            name: delta(old.get(name), value)
            for name, value in new.items()
            if name not in old or not _same(old[name], value)
        }
        return ["fields", changed, *(name for name in old if name not in new)]
    if isinstance(old, list) and isinstance(new, list) and old:
        return ["items", *_joined(_item_pieces(old, new))]
    if isinstance(old, str) and isinstance(new, str) and min(len(old), len(new)) >= _SHORTEST_TEXT:
        return ["text", *_joined(_with_blocks(old, _joined(_text_pieces(old, new))))]
    return ["list", *new] if isinstance(new, list) else new


def applied(old: Any, change: Any) -> Any:
    match change:
        case ["list", *items]:
            return items
        case ["fields", changed, *gone]:
            kept = {name: value for name, value in old.items() if name not in gone}
            return kept | {name: applied(old.get(name), value) for name, value in changed.items()}
        case ["text", *pieces]:
            return "".join(piece if isinstance(piece, str) else old[slice(*piece)] for piece in pieces)
        case ["items", *pieces]:
            return [item for piece in pieces for item in _items(old, piece)]
    return change


def _items(old: list[Any], piece: Any) -> list[Any]:
    if isinstance(piece, list):
        return old[slice(*piece)]
    return [piece["new"] if "new" in piece else applied(old[piece["from"]], piece["delta"])]


def _same(old: Any, new: Any) -> bool:
    """Stricter than `==`, which takes 1 for true and ignores the order of fields."""
    return bool(old == new and (isinstance(new, str) or _KEY(old) == _KEY(new)))


def _item_pieces(old: list[Any], new: list[Any]) -> Iterator[Any]:
    places: dict[str, int] = {}
    at = 0  # where the old list would go on
    for item in new:
        if at >= len(old) or old[at] != item:
            places = places or {_KEY(held): place for place, held in reversed(list(enumerate(old)))}
            if (place := places.get(_KEY(item))) is None:
                yield _changed_item(old, at, item)
                at += 1
                continue
            at = place
        yield [at, at + 1]
        at += 1


def _changed_item(old: list[Any], at: int, item: Any) -> dict[str, Any]:
    whole = {"new": item}
    if len(_KEY(item)) < _SHORTEST_TEXT:
        return whole
    # A note that rides at the end of the conversation moves along with it.
    places = sorted({*range(at, min(at + _NEARBY, len(old))), len(old) - 1})
    edits = [{"from": place, "delta": delta(old[place], item)} for place in places]
    return min([whole, *edits], key=lambda piece: len(_KEY(piece)))


def _text_pieces(old: str, new: str) -> Iterator[str | list[int]]:
    """The shared start and end, and between them each sentence or line that the old text holds."""
    start = _shared_length(old, new)
    start = max(new.rfind(" ", 0, start), new.rfind("\n", 0, start)) + 1
    tail = _shared_length(old[start:][::-1], new[start:][::-1])
    space = re.compile(r"\s").search(new, len(new) - tail)
    end = space.start() if space else len(new)
    yield [0, start]
    places = {found[0]: found.start() for found in _SENTENCE.finditer(old)} if end - start > 80 else {}
    at = -1
    for sentence in _SENTENCE.findall(new, start, end):
        if at < 0 or not old.startswith(sentence, at):
            at = places.get(sentence, -1) if len(sentence) >= _SHORTEST_PIECE else -1
        if at < 0:
            yield sentence
        else:
            yield [at, at := at + len(sentence)]
    yield [len(old) - (len(new) - end), len(old)]


def _with_blocks(old: str, pieces: list[Any]) -> Iterator[Any]:
    """Finds what sentences cannot, such as JSON on one line, by seeking samples of new text in the old.

    The searches are counted, since each may read all of the old text.
    """
    searches = _MOST_SEARCHES
    for piece in pieces:
        if isinstance(piece, list):
            yield piece
            continue
        done = at = 0
        while searches and len(piece) - done >= _SHORTEST_BLOCK and at + _SAMPLE <= len(piece):
            searches -= 1
            if (place := old.find(piece[at : at + _SAMPLE])) >= 0:
                before = _shared_length(old[:place][::-1], piece[done:at][::-1])
                block = piece[at - before : at + _shared_length(old[place:], piece[at:])]
                head, tail = _CUT.search(block), _CUT.search(block[::-1])
                if head and tail and (length := len(block) - head.start() - tail.start()) >= _SAMPLE:
                    start = head.start() - before
                    yield piece[done : at + start]
                    yield [place + start, place + start + length]
                    done = at = at + start + length
            at += max(_SAMPLE, min(at - done, len(piece) // 16))
        yield piece[done:]


def _shared_length(a: str, b: str) -> int:
    low, high = 0, min(len(a), len(b))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if a[low:middle] == b[low:middle] else (low, middle - 1)
    return low


def _joined(pieces: Iterator[Any]) -> list[Any]:
    joined: list[Any] = []
    for piece in pieces:
        last = joined[-1] if joined else None
        if isinstance(piece, list) and isinstance(last, list) and last[1] == piece[0]:
            last[1] = piece[1]
        elif isinstance(piece, str) and isinstance(last, str):
            joined[-1] += piece
        elif piece and not (isinstance(piece, list) and piece[0] == piece[1]):
            joined.append(piece)
    return joined
