"""What the spelling of a number or a text means."""

import re
from decimal import Context, Decimal, DecimalException
from textwrap import dedent
from typing import Literal

from specdsl.diagnostics import Problem
from specdsl.syntax.tree import Number, Span

Unit = Literal["number", "percent", "pp", "money", "duration"]

# Ours alone: the thread's own context could be changed by a program that imports us.
ARITHMETIC = Context(prec=34, Emax=307, Emin=-307)

_SUFFIXES: dict[str, tuple[Decimal, Unit]] = {
    "": (Decimal(1), "number"),
    "k": (Decimal(1_000), "number"),
    "M": (Decimal(1_000_000), "number"),
    "%": (Decimal("0.01"), "percent"),
    "pp": (Decimal("0.01"), "pp"),
    "s": (Decimal(1), "duration"),
    "min": (Decimal(60), "duration"),
    "h": (Decimal(3_600), "duration"),
    "d": (Decimal(86_400), "duration"),
}
_NUMBER = re.compile(r"(\$?)([0-9_.]+(?:[eE][+-]?[0-9]+)?)(.*)")
_ESCAPE = re.compile(r"""\\(u(?![dD][89a-fA-F])[0-9a-fA-F]{4}|[ntr"\\])""")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", '"': '"', "\\": "\\"}


def read_number(spelling: str, span: Span) -> Number:
    [(dollar, digits, suffix)] = _NUMBER.findall(spelling)
    if suffix not in _SUFFIXES or (dollar and _SUFFIXES[suffix][1] != "number"):
        raise Problem(
            "bad-number",
            f"`{spelling[:40]}` is not a number: `{suffix[:20]}` cannot follow `{dollar}{digits[:20]}`.",
            span,
            "A number may end in k, M, % or pp, and a duration in s, min, h or d. Put text in quotes.",
        )
    scale, unit = _SUFFIXES[suffix]
    try:
        value = ARITHMETIC.multiply(Decimal(digits.replace("_", "")), scale)
    except DecimalException:
        raise Problem("bad-number", "This number is too large.", span, "Stay under 1e308.") from None
    return Number(span, value, "money" if dollar else unit)


def read_text(spelling: str) -> str:
    body = _dedented(spelling[3:-3]) if spelling.startswith('"""') else spelling[1:-1]
    return _ESCAPE.sub(lambda found: _ESCAPES.get(found[1]) or chr(int(found[1][1:], 16)), body)


def _dedented(body: str) -> str:
    """Drops the shared indent, and the line of either quote mark if it holds nothing else."""
    first, *rest = body.split("\n")
    if not rest:
        return first
    if not rest[-1].strip():
        rest.pop()
    lines = [first] if first.strip() else []
    return "\n".join([*lines, dedent("\n".join(rest))] if rest else lines)
