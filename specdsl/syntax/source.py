"""Reads a spec file, however an editor saved it."""

from pathlib import Path

from specdsl import limits
from specdsl.diagnostics import Diagnostic, Problem, diagnose
from specdsl.errors import InputError
from specdsl.syntax.encoding import decode
from specdsl.syntax.parser import spec_too_large
from specdsl.syntax.tree import Span


def read_spec(path: Path) -> tuple[str, Diagnostic | None]:
    """The spec's text, and the reason if it cannot be used. Raises InputError if it cannot be opened."""
    try:
        with path.open("rb") as file:
            data = file.read(limits.SPEC_BYTES + 1)
    except OSError as error:
        hint = "Give the path of a .prereg file. `specdsl init` makes one."
        raise InputError(f"Cannot read the spec {path}: {error.strerror}.", hint) from None
    if len(data) > limits.SPEC_BYTES:
        return "", diagnose("", spec_too_large())
    if data.startswith((b"PK\x03\x04", b"{\\rtf", b"%PDF")):
        message = "This is a word processor's document, not plain text."
        return "", diagnose("", Problem("bad-encoding", message, Span(0, 0), "Save it as plain UTF-8 text."))
    try:
        return decode(data), None
    except UnicodeError:
        text = decode(data, errors="replace")
        place = text.index("\ufffd")
        message = "The spec is not UTF-8 text here; it may be saved as Windows-1252 or Latin-1."
        return text, diagnose(
            text, Problem("bad-encoding", message, Span(place, place + 1), "Save it as UTF-8.")
        )
