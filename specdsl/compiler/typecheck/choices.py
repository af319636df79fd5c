"""Reads the parts of a call that are chosen by name: a method, or one of its options."""

from collections.abc import Collection

from specdsl.compiler.constants import fold, follow_lets
from specdsl.compiler.context import Context
from specdsl.compiler.forms import unknown_choice
from specdsl.diagnostics import Problem, did_you_mean
from specdsl.methods.parameters import Parameter
from specdsl.syntax import tree
from specdsl.syntax.tree import Node


def method_call(context: Context, written: Node, setting: str, methods: Collection[str]) -> tree.Call:
    node = follow_lets(context, written)
    name = node.function if isinstance(node, tree.Call) else node
    word = name.name if isinstance(name, tree.Name) else ""
    if isinstance(node, tree.Call) and word in methods:
        return node
    hint = f"Write `{word}(...)`." if word in methods else did_you_mean(word, methods)
    message = f"`{context.source(name.span)}` is not a method that `{setting}` takes."
    raise Problem("unknown-method", message, name.span, hint)


def choice(context: Context, node: Node | None, parameter: Parameter) -> str:
    """One of its symbols; the first if none is given."""
    choices = parameter.choices
    if node is None:
        return choices[0]
    value = (
        node.name if isinstance(node, tree.Name) and node.name in choices else fold(context, node, "analysis")
    )
    if not isinstance(value, str) or value not in choices:
        raise unknown_choice(parameter.name, value, choices, node.span, parameter.synonyms)
    return str(value)
