"""Column names, matched whatever their case, spacing and punctuation."""

import difflib
import re
import unicodedata
from collections.abc import Collection, Iterable
from typing import Any

ID_COLUMNS = ("id", "task", "task_id")  # always text, as typed

_GAPS = re.compile(r"[\W_]+")


def fold(name: str) -> str:
    """`Gold Answer` gives `gold_answer`, and `Cost (USD)` gives `cost_usd`."""
    lowered = unicodedata.normalize("NFKC", name).lower().strip()
    return _GAPS.sub("_", lowered).strip("_") or lowered


def find_name(wanted: str, names: Collection[str]) -> str | None:
    """The one name that `wanted` means: itself, or else the only one that is spelt like it."""
    if wanted in names:
        return wanted
    for spelling in (fold, _letters):
        target = spelling(wanted)
        if found := [name for name in names if spelling(name) == target]:
            return found[0] if len(found) == 1 else None
    return None


def _letters(name: str) -> str:
    return fold(name).replace("_", "")


class Fields(dict[str, Any]):
    """A task's fields, which answer to `Question` as they do to `question`."""

    def __missing__(self, wanted: str) -> Any:
        name = find_name(wanted, self.keys()) if isinstance(wanted, str) else None
        if name is None:
            raise KeyError(wanted)
        return self[name]

    def get(self, wanted: str, default: Any = None, /) -> Any:
        try:
            return self[wanted]
        except KeyError:
            return default


def show(value: object) -> str:
    """A user's value for a message: quoted, short, and with no control characters."""
    text = str(value)
    text = text if len(text) <= 80 else text[:77] + "..."
    return "`" + "".join(char if char.isprintable() else repr(char)[1:-1] for char in text) + "`"


def show_all(values: Iterable[object], most: int = 12) -> str:
    listed = list(values)
    rest = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(map(show, listed[:most])) + rest


def nearest(wanted: str, names: Iterable[str]) -> str | None:
    close = difflib.get_close_matches(fold(wanted), list(names), n=1)
    return close[0] if close else None
