"""Checks dots and subscripts: an arm's column, an estimate's result, a probe's reading or a task's field."""

import re
from collections.abc import Sequence
from dataclasses import replace

from specdsl import limits
from specdsl.compiler.constants import fold, follow_lets
from specdsl.compiler.typecheck import lookups, names, operators, units
from specdsl.compiler.typecheck.checker import Checker, items_of
from specdsl.compiler.typecheck.scope import Scope, quietly
from specdsl.compiler.typecheck.shapes import one_value, spell_names
from specdsl.compiler.typecheck.typed import Dimension, Typed
from specdsl.diagnostics import Problem
from specdsl.plan.expressions import Apply, Column, Constant, Result, walk
from specdsl.syntax import tree
from specdsl.syntax.tree import Node, Span


def check_attribute(checker: Checker, node: tree.Attribute, scope: Scope) -> Typed:
    """`a.b`: a field of a constant map, an estimate's result, or a longer dotted path."""
    node = _with_number_named(node, scope)
    context, owner = scope.context, node.owner
    if isinstance(owner, tree.Index):
        estimate = follow_lets(context, owner.owner)
        if isinstance(estimate, tree.Name) and estimate.name in scope.names.estimates:
            series = names.result(scope, estimate, node.name, node.span)
            return check_index(checker, series, owner.key, node.span, scope)
    path = dotted(node)
    if path is None and task_path(node, scope):
        return check_task_field(checker, node, scope)
    if path is None:
        message = f"`{context.source(owner.span)}` has no `{node.name.name}`."
        raise Problem("wrong-type", message, node.name.span, "A dot follows an arm, an estimate or `task`.")
    root = follow_lets(context, path[0])
    if isinstance(root, tree.Map):
        return units.constant(fold(context, node, "analysis"), node.span)
    if isinstance(root, tree.Attribute):
        return checker.check(_joined(root, path[1:], node.span), scope)
    return _path(checker, root if isinstance(root, tree.Name) else path[0], path[1:], node, scope)


def _path(
    checker: Checker, root: tree.Name, rest: Sequence[tree.Name], node: tree.Attribute, scope: Scope
) -> Typed:
    """A path that starts at a probe, an estimate, `task` or an arm, which are tried in that order."""
    if root.name in scope.names.probes:
        return names.reading(scope, root, rest, node.span)
    is_result = root.name in scope.names.estimates
    if is_result and (rest[0].name in names.RESULT_FIELDS or root.name not in (scope.qualifiers or ())):
        _refuse_more(rest)
        found = names.result(scope, root, rest[0], node.span)
        return lookups.lined_up(scope, found) if scope.lines_up and found.keys else found
    if root.name == "task":
        return names.task_field(scope, [(part.name, part.span) for part in rest], node.span)
    typed = checker.check(_joined(rest[0], rest[1:], node.span), names.qualified(scope, root))
    if not any(isinstance(part, Column) and part.qualifier for part in walk(typed.expr)):
        message = f"`{rest[0].name}` reads no column, so it is the same in every {scope.across}."
        raise Problem("unknown-qualifier", message, node.span, f"Leave out `{root.name}.`.")
    return replace(typed, span=node.span)


def check_task_field(checker: Checker, node: Node, scope: Scope) -> Typed:
    return names.task_field(scope, task_path(node, scope) or (), node.span)


def check_index(checker: Checker, series: Typed, key: Node, span: Span, scope: Scope) -> Typed:
    if (found := _for_each_row(checker, series, key, span, scope)) is not None:
        return found
    if not series.keys:
        message = f"{units.quoted(series)} is not a series here, so it has no keys to pick from."
        raise Problem("wrong-shape", message, span, "Leave out the `[...]`.")
    nodes = items_of(scope.context, key)
    if len(nodes) != len(series.keys):
        message = f"This series is over {spell_names(series.keys)}, and needs one value for each."
        raise Problem("wrong-shape", message, key.span, "For two keys, write `e[[a, b]].value`.")
    picked = [_picked(checker, node, own, scope) for node, own in zip(nodes, series.keys, strict=True)]
    expr = Apply(type=series.type, function="index", arguments=tuple(p.expr for p in (series, *picked)))
    return Typed(expr, span, "scalar", parts=(series, *picked), any_unit=series.any_unit)


def _for_each_row(checker: Checker, result: Typed, key: Node, span: Span, scope: Scope) -> Typed | None:
    """`spent[task].value`. None unless a subscript of an estimate reads a column."""
    declared = scope.names.estimates[result.expr.estimate] if isinstance(result.expr, Result) else None
    nodes = items_of(scope.context, key)
    if declared is None or len(nodes) != len(declared.by):
        return None
    given: list[Typed] = []
    with quietly(scope.context):
        given = [checker.beside(node, own.value, scope) for node, own in zip(nodes, declared.by, strict=True)]
    if not any(part.shape == "row" for part in given) or any(part.keys for part in given):
        return None
    return lookups.looked_up(scope, replace(result, span=span), declared.by, given)


def _picked(checker: Checker, node: Node, key: Dimension, scope: Scope) -> Typed:
    given = one_value(checker.beside(node, key.value, scope), "`[...]`", ())
    _, given = operators.comparable(key.value, given, "`[...]`")
    field, value = key.value.field, given.expr
    if field is None or field.levels is None or not isinstance(value, Constant) or value.type != "number":
        return given
    if float(value.value) not in field.levels:
        raise operators.unknown_level(str(value.value), field, node.span)
    return given


def dotted(node: Node) -> list[tree.Name] | None:
    path: list[tree.Name] = []
    while isinstance(node, tree.Attribute):
        path.append(node.name)
        node = node.owner
    return [node, *reversed(path)] if isinstance(node, tree.Name) else None


def has_fields(owner: Node, scope: Scope) -> bool:
    """`task["gold answer"]` and `quota.last["used-today"]` name fields that a dot cannot."""
    path = [part.name for part in dotted(owner) or ()]
    return path == ["task"] or (len(path) > 1 and path[0] in scope.names.probes)


def task_path(node: Node, scope: Scope) -> list[tuple[str | int, Span]] | None:
    """The steps of `task.a["b"][0]`. None if it starts anywhere but at a task's field."""
    steps: list[tuple[str | int, Span]] = []
    while True:
        match node := follow_lets(scope.context, node):
            case tree.Name(name="task"):
                return steps[::-1] if len(steps) > 1 and "task" not in scope.names.estimates else None
            case tree.Attribute():
                steps.append((node.name.name, node.name.span))
            case tree.Index(key=tree.Text(value=key)):
                steps.append((key, node.key.span))
            case tree.Index(key=tree.Number(value=index)) if index == index.to_integral_value():
                steps.append((int(index) if index < limits.LIST_ITEMS else limits.LIST_ITEMS, node.key.span))
            case _:
                return None
        if len(steps) > limits.NESTING:
            return None
        node = node.owner


def _with_number_named(node: tree.Attribute, scope: Scope) -> tree.Attribute:
    """Under `across = k`, `2.passed` and `k_2.passed` are `passed` where that factor or seed is 2."""
    owner = node.owner
    if scope.across != "seed" and not _has_numbered_levels(scope):
        return node
    if isinstance(owner, tree.Name) and owner.name in scope.names.estimates:
        return node
    if isinstance(owner, tree.Attribute):
        return replace(node, owner=_with_number_named(owner, scope))
    level = re.fullmatch(rf"(?:{re.escape(scope.across)}_?)?(\d+)", scope.context.source(owner.span))
    return node if level is None else replace(node, owner=tree.Name(owner.span, level[1]))


def _has_numbered_levels(scope: Scope) -> bool:
    levels = scope.qualifiers or ()
    return bool(levels) and all(level.isdigit() for level in levels)


def _joined(owner: Node, path: Sequence[tree.Name], span: Span) -> Node:
    for name in path:
        owner = tree.Attribute(span, owner, name)
    return owner


def _refuse_more(path: Sequence[tree.Name]) -> None:
    if len(path) > 1:
        message = f"`{path[0].name}` is one value, and has no `{path[1].name}`."
        raise Problem("wrong-type", message, path[1].span, f"Leave out `.{path[1].name}`.")
