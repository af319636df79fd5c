"""The one type checker: from an expression as written to its typed tree."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from specdsl import limits
from specdsl.compiler.constants import fold, follow_lets, let_cycle
from specdsl.compiler.task_files import tasks_in
from specdsl.compiler.typecheck import lists, names, operators, units
from specdsl.compiler.typecheck.checker import each, items_of, may_be_symbol
from specdsl.compiler.typecheck.function_calls import check_call
from specdsl.compiler.typecheck.paths import (
    check_attribute,
    check_index,
    check_task_field,
    dotted,
    has_fields,
    task_path,
)
from specdsl.compiler.typecheck.scope import Scope
from specdsl.compiler.typecheck.shapes import applied, row_value
from specdsl.compiler.typecheck.typed import Abandoned, Dimension, Typed, names_of
from specdsl.compiler.values import File, Quantity, describe
from specdsl.diagnostics import Problem
from specdsl.plan.design import Task
from specdsl.plan.spelling import spell
from specdsl.syntax import tree
from specdsl.syntax.parser import too_deep, too_large
from specdsl.syntax.tree import Node, Span

_NODES_IN_A_SPEC = 30 * limits.EXPRESSION_NODES


def check(node: Node, scope: Scope) -> Typed:
    """Raises a `Problem`, or `Abandoned` once it has reported some."""
    return _TreeChecker(node.span).check(node, scope)


def check_condition(node: Node, scope: Scope, place: str) -> Typed:
    return units.condition(check(node, scope), place)


def check_keys(node: Node, scope: Scope, place: str) -> tuple[Dimension, ...]:
    """One key, or a list of them."""
    keys = _TreeChecker(node.span).keys(node, scope)
    for key in keys:
        row_value(key.value, place)
    return keys


def key_name(node: Node, typed: Typed) -> str:
    """What a key or column is shown as. Layout must not reach it, since it is hashed."""
    path = dotted(node)
    return spell(typed.expr) if path is None else ".".join(part.name for part in path)


class _TreeChecker:
    def __init__(self, whole: Span) -> None:
        self.whole = whole
        self.expanding: list[str] = []
        self.depth = self.nodes = 0
        self.over_limit = False

    def check(self, node: Node, scope: Scope) -> Typed:
        self._count_nodes(scope, 1)
        self.depth += 1
        try:
            return self._typed(node, scope)
        finally:
            self.depth -= 1

    def _count_nodes(self, scope: Scope, nodes: int) -> None:
        """Lets can make a short spec expand without end, so the size of what is checked has a limit."""
        if self.over_limit:
            raise Abandoned
        self.nodes += nodes
        scope.names.nodes_checked += nodes
        if self.depth > limits.NESTING:
            self.over_limit = True
            raise too_deep(self.whole)
        if self.nodes > limits.EXPRESSION_NODES or scope.names.nodes_checked > _NODES_IN_A_SPEC:
            self.over_limit = True
            raise too_large(self.whole)

    def _all(self, nodes: Iterable[Node], scope: Scope) -> list[Typed]:
        return each(scope.context, (partial(self.check, node, scope) for node in nodes))

    def _typed(self, node: Node, scope: Scope) -> Typed:
        match node:
            case tree.Number():
                return units.constant(Quantity(node.value, node.unit), node.span)
            case tree.Text() | tree.Bool():
                return units.constant(node.value, node.span)
            case tree.Name():
                return self._name(node, scope)
            case tree.Unary():
                return operators.unary(node.operator, self.check(node.operand, scope), node.span, scope.group)
            case tree.Binary(operator="in" | "not in"):
                return self._membership(node, scope)
            case tree.Binary(operator="==" | "!="):
                return operators.binary(node.operator, *self._sides(node, scope), node.span, scope.group)
            case tree.Binary() if node.operator != "..":
                left, right = self._all((node.left, node.right), scope)
                return operators.binary(node.operator, left, right, node.span, scope.group)
            case tree.Call():
                return check_call(self, node, scope)
            case tree.Attribute():
                return check_attribute(self, node, scope)
            case tree.Index(key=tree.Text(value=field)) if has_fields(node.owner, scope):
                return check_attribute(
                    self, tree.Attribute(node.span, node.owner, tree.Name(node.key.span, field)), scope
                )
            case tree.Index(key=tree.Text() | tree.Number()) if task_path(node, scope):
                return check_task_field(self, node, scope)
            case tree.Index():
                series = self.check(node.owner, replace(scope, lines_up=False))
                return check_index(self, series, node.key, node.span, scope)
        found = "a map" if isinstance(node, tree.Map) else "a list"
        hint = "A list belongs after `in` or `by`."
        raise Problem("wrong-type", f"This needs one value, but it is {found}.", node.span, hint)

    def _name(self, node: tree.Name, scope: Scope) -> Typed:
        if (field := scope.schema.find(node.name)) is not None:
            return names.column(scope, field, node.span)
        # A query that names a let selects the column that `episodes` shows for it.
        if node.name not in scope.context.lets or node.name in scope.schema.sql_words:
            return names.undeclared(scope, node)
        if node.name in self.expanding:
            raise let_cycle(scope.context, self.expanding, node.name)
        self.expanding.append(node.name)
        try:
            inner = scope if scope.let else replace(scope, let=node)
            return replace(self.check(scope.context.lets[node.name].value, inner), span=node.span)
        finally:
            self.expanding.pop()

    def _sides(self, node: tree.Binary, scope: Scope) -> tuple[Typed, Typed]:
        """Either side of an equality may be a symbol, which the other side gives its meaning."""
        left, right = (may_be_symbol(side, scope) for side in (node.left, node.right))
        if left and not right and not scope.schema.open:
            known = self.check(node.right, scope)
            return self.beside(node.left, known, scope), known
        if not isinstance(follow_lets(scope.context, node.right), tree.Name):
            first, second = self._all((node.left, node.right), scope)
            return first, second
        known = self.check(node.left, scope)
        return known, self.beside(node.right, known, scope)

    def beside(self, node: Node, other: Typed, scope: Scope) -> Typed:
        for name in (node, follow_lets(scope.context, node)):
            if isinstance(name, tree.Name) and (symbol := names.symbol_beside(scope, name, other)):
                return symbol
        return self.check(node, scope)

    def _membership(self, node: tree.Binary, scope: Scope) -> Typed:
        needle = self.check(node.left, scope)
        listed = follow_lets(scope.context, node.right)
        if isinstance(listed, tree.List):
            steps = (partial(self.beside, item, needle, scope) for item in listed.items)
            candidates = each(scope.context, steps)
        elif (column := self._column_of_lists(listed, scope)) is not None:
            found = applied("in_list", "bool", [needle, column], node.span, scope.group)
            return found if node.operator == "in" else operators.unary("not", found, node.span, scope.group)
        else:
            candidates = self.constants(node.right, scope)
        written = isinstance(listed, tree.List)
        found = operators.membership(needle, candidates, node.span, scope.group, checked=written)
        return found if node.operator == "in" else operators.unary("not", found, node.span, scope.group)

    def _column_of_lists(self, node: Node, scope: Scope) -> Typed | None:
        computed = isinstance(node, tree.Call) and node.function.name in ("json", "python")
        is_column = isinstance(node, tree.Name) and scope.schema.find(node.name) is not None
        if not (computed or is_column or isinstance(node, tree.Attribute | tree.Index)):
            return None
        typed = self.check(node, scope)
        return units.retyped(typed, "text") if lists.may_be_list(typed) else None

    def constants(self, node: Node, scope: Scope) -> list[Typed]:
        hint = "Write `x in [a, b]` or `x in 1..6`. To search text, write `contains(text, part)`."
        if isinstance(follow_lets(scope.context, node), tree.Attribute):
            message = "`in` needs a list that is written in the spec, or a field that holds lists."
            raise Problem("wrong-type", message, node.span, hint)
        value = fold(scope.context, node, "analysis")
        items = tasks_in(scope.context, value, node.span) if isinstance(value, File) else value
        if not isinstance(items, list):
            raise Problem("wrong-type", f"`in` needs a list, not {describe(value)}.", node.span, hint)
        self._count_nodes(scope, len(items))
        return [units.constant(item.id if isinstance(item, Task) else item, node.span) for item in items]

    def keys(self, node: Node, scope: Scope) -> tuple[Dimension, ...]:
        nodes = items_of(scope.context, node)
        keys = each(scope.context, (partial(self._key, item, scope) for item in nodes))
        for place, key in enumerate(keys):
            if key.name in names_of(keys[:place]):
                raise Problem("repeated-key", f"`{key.name}` is listed twice.", key.value.span, "Keep one.")
        return tuple(keys)

    def _key(self, node: Node, scope: Scope) -> Dimension:
        """A planned key means the same in every arm, so a qualifier does not reach it."""
        field = scope.schema.find(node.name) if isinstance(node, tree.Name) else None
        shared = (
            field is not None and field.levels is not None and field.planned and field.name != scope.across
        )
        typed = self.check(node, replace(scope, qualifier=None) if shared else scope)
        if typed.shape == "constant":
            message = f"{units.quoted(typed)} is the same for every row, so it cannot be a key."
            hint = "Name a column with no quotes, such as `task` or `arm`."
            raise Problem("wrong-shape", message, node.span, hint)
        return Dimension(key_name(node, typed), typed)
