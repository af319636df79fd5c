"""What the parts of the type checker share."""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, TypeVar

from specdsl.compiler.constants import follow_lets
from specdsl.compiler.context import Context
from specdsl.compiler.typecheck import names
from specdsl.compiler.typecheck.scope import Scope, attempt
from specdsl.compiler.typecheck.typed import Abandoned, Dimension, Typed
from specdsl.syntax import tree
from specdsl.syntax.tree import Node

T = TypeVar("T")


class Checker(Protocol):
    """How `paths` and `function_calls` check the expressions inside theirs. `expressions` implements it."""

    def check(self, node: Node, scope: Scope) -> Typed: ...

    def keys(self, node: Node, scope: Scope) -> tuple[Dimension, ...]: ...

    def beside(self, node: Node, other: Typed, scope: Scope) -> Typed:
        """A name may be a symbol, which `other` gives its meaning."""

    def constants(self, node: Node, scope: Scope) -> list[Typed]:
        """The members of a range, a file of ids or a sample of tasks."""


def items_of(context: Context, node: Node) -> Sequence[Node]:
    listed = follow_lets(context, node)
    return listed.items if isinstance(listed, tree.List) else [node]


def each(context: Context, steps: Iterable[Callable[[], T]]) -> list[T]:
    """Runs every step, so that a fault in one does not hide those in the others."""
    results: list[T] = []
    wanted = 0
    for step in steps:
        wanted += 1
        with attempt(context):
            results.append(step())
    if len(results) < wanted:
        raise Abandoned
    return results


def may_be_symbol(node: Node, scope: Scope) -> bool:
    return (
        isinstance(node, tree.Name)
        and not names.is_readable(scope, node.name)
        and node.name not in scope.schema.sql_words
    )
