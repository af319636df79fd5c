"""Settings, probe output and other JSON values, spelt as a spec would write them."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import TypeAdapter, ValidationError

from specdsl.plan.design import DEFERRED, SECRET
from specdsl.plan.expressions import Expr
from specdsl.plan.spelling import spell
from specdsl.report import formatting

_EXPRESSION: TypeAdapter[Expr] = TypeAdapter(Expr)


def spell_value(value: Any, *, quoted: bool = False) -> str:
    """Text is never backslash-escaped, which would hide a withheld word's edges from the mask."""
    if isinstance(value, str):
        return f'"{value}"' if quoted else value
    if isinstance(value, Mapping):
        return _mapping(value)
    if isinstance(value, Sequence):
        return f"[{', '.join(spell_value(item, quoted=True) for item in value)}]"
    return "null" if value is None else formatting.key(value)


def _mapping(value: Mapping[str, Any]) -> str:
    if set(value) == {SECRET}:
        return f'secret("{value[SECRET]}")'
    if set(value) == {DEFERRED} or "node" in value:
        try:
            return spell(_EXPRESSION.validate_python(value.get(DEFERRED, value)))
        except ValidationError:
            pass  # only data that looks like an expression
    items = (f"{name} = {spell_value(item, quoted=True)}" for name, item in value.items())
    return f"{{ {', '.join(items)} }}" if value else "{}"
