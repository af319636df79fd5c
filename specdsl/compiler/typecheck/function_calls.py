"""Checks a call of a row function, a series function, an aggregate or the study's own Python."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from specdsl.compiler.calls import bind
from specdsl.compiler.constants import fold, follow_lets
from specdsl.compiler.context import Context
from specdsl.compiler.forms import read_value
from specdsl.compiler.typecheck import lists, lookups, signatures, units
from specdsl.compiler.typecheck.aggregates import Reduction, aggregate, pushed_down
from specdsl.compiler.typecheck.checker import Checker, each, items_of, may_be_symbol
from specdsl.compiler.typecheck.choices import choice
from specdsl.compiler.typecheck.scope import Scope, attempt
from specdsl.compiler.typecheck.shapes import applied
from specdsl.compiler.typecheck.typed import Abandoned, Dimension, Typed
from specdsl.compiler.values import as_text
from specdsl.diagnostics import Problem, nearest_names
from specdsl.methods.aggregates import AGGREGATES, SERIES_FUNCTIONS
from specdsl.methods.entries import LIST_KINDS, ModelFunction
from specdsl.methods.functions import FUNCTIONS
from specdsl.methods.hypothesis_tests import TESTS
from specdsl.methods.intervals import INTERVALS
from specdsl.methods.row_functions import ROW_FUNCTIONS
from specdsl.syntax import tree
from specdsl.syntax.tree import Node


def check_call(checker: Checker, call: tree.Call, scope: Scope) -> Typed:
    name = call.function.name
    if name in AGGREGATES or name in SERIES_FUNCTIONS:
        scope = replace(scope, lines_up=False)
    if name in AGGREGATES:
        return _aggregate(checker, call, scope)
    if name in ROW_FUNCTIONS or name in SERIES_FUNCTIONS:
        given, choices = _arguments(checker, call, scope)
        build = signatures.row_function if name in ROW_FUNCTIONS else signatures.series_function
        return build(name, [*_given(checker, given, scope), *choices], call.span, scope.group)
    if name == "python" and len(call.arguments) > 1:
        return _python(checker, call, scope)
    if name == "file":
        return units.constant(fold(scope.context, call, "analysis"), call.span)
    raise _unknown_function(call.function)


def _arguments(
    checker: Checker, call: tree.Call, scope: Scope
) -> tuple[list[tuple[Node, bool]], list[Typed]]:
    """The expressions, with whether each may be a list. Then the choices, as given or by default."""
    name = call.function.name
    parameters = FUNCTIONS[name].parameters_for(len(call.arguments))
    given = bind(call, parameters, clauses=name in AGGREGATES)
    choices = [
        choice(scope.context, given.pop(each.name, None), each)
        for each in parameters
        if each.takes == "choice"
    ]
    listing = {each.name for each in parameters if each.takes in LIST_KINDS}
    nodes = [(node, parameter in listing) for parameter, node in given.items()]
    return nodes, [units.constant(chosen, call.span) for chosen in choices]


def _given(checker: Checker, given: Iterable[tuple[Node, bool]], scope: Scope) -> list[Typed]:
    steps = (
        partial(partial(_maybe_list, checker) if listed else checker.check, node, scope)
        for node, listed in given
    )
    return each(scope.context, steps)


def _maybe_list(checker: Checker, node: Node, scope: Scope) -> Typed:
    if isinstance(node, tree.Name) and scope.schema.find(node.name) is not None:
        return checker.check(node, scope)
    listed = follow_lets(scope.context, node)
    if isinstance(listed, tree.Binary) and listed.operator == "..":
        return lists.written_list(checker.constants(listed, scope), node.span, scope.group)
    if not isinstance(listed, tree.List):
        return checker.check(node, scope)
    items = each(scope.context, (partial(_item, checker, item, scope) for item in listed.items))
    return lists.written_list(items, node.span, scope.group)


def _item(checker: Checker, node: Node, scope: Scope) -> Typed:
    """In `[A, B, C]`, each letter stands for itchecker."""
    if isinstance(node, tree.Name) and len(node.name) == 1 and node.name.isupper():
        return (
            units.constant(node.name, node.span) if may_be_symbol(node, scope) else checker.check(node, scope)
        )
    return checker.check(node, scope)


def _python(checker: Checker, call: tree.Call, scope: Scope) -> Typed:
    """`python("score.py:f", x, ...)`: the study's own function of one row's values."""
    context, (written, *nodes) = scope.context, call.arguments
    if scope.schema.keys_only or not scope.runs_code:
        message = f"{scope.place} cannot run `python(...)`."
        raise Problem("unavailable-here", message, call.span, "It scores rows for estimates and tables.")
    named = {name.name: value for name, value in sorted(call.keywords, key=lambda pair: pair[0].name)}
    if len(named) < len(call.keywords) or call.where or call.by:
        message = "As a function of one row, `python` takes each value once, and no `where` or `by`."
        raise Problem("bad-arguments", message, call.span, 'Write `python("score.py:f", reply, 2)`.')
    entry = read_value(context, "entry", written, as_text, "analysis")
    pinned = units.constant(context.pins.entry(entry, written.span, "analysis"), written.span)
    given = _given(checker, ((node, True) for node in (*nodes, *named.values())), scope)
    if any(part.shape not in ("row", "constant") for each in given for part in each.walk()):
        message = "`python` takes values of one row, and no aggregate or estimate."
        hint = 'For a function of many rows, write `value = python("stats.py:f")` in an estimate.'
        raise Problem("wrong-shape", message, call.span, hint)
    typed = [lists.as_typed(each) for each in given]
    found = applied("python", "any", [pinned, *typed], call.span, scope.group)
    return replace(found, expr=found.expr.model_copy(update={"keywords": tuple(named)}), shape="row")


def _aggregate(checker: Checker, call: tree.Call, scope: Scope) -> Typed:
    """Checks the arguments a second time if `where` or `by` must pass to an inner aggregate."""
    context, name = scope.context, call.function.name
    is_model = isinstance(AGGREGATES[name], ModelFunction)
    given, choices, keywords = (
        _model_arguments(call, context) if is_model else (*_arguments(checker, call, scope), ())
    )
    # An argument may name a key of an estimate that stands beside it, or in the `where`.
    scope = replace(scope, series_keys=(*scope.series_keys, *lookups.keys_of_estimates(scope.names, [call])))
    arguments: list[Typed] | None = None
    with attempt(context):
        arguments = [*_given(checker, given, scope), *choices]
    if arguments is None and any(isinstance(n, tree.Attribute | tree.Call) for n, _ in given):
        raise Abandoned  # the clauses may name keys of a series that could not be read
    keys = max((argument.keys for argument in arguments or ()), key=len, default=())
    where, by = _clauses(checker, call, replace(scope, series_keys=keys))
    if arguments is None:
        raise Abandoned
    reduction = Reduction(name, call.span, arguments, where, by, keywords)
    if (pushed := pushed_down(scope, reduction)) is not None:
        inner, reduction = pushed
        reduction = replace(reduction, arguments=[*_given(checker, given, inner), *choices])
    return aggregate(scope, reduction)


def _clauses(checker: Checker, call: tree.Call, scope: Scope) -> tuple[Typed | None, tuple[Dimension, ...]]:
    where = by = None
    with attempt(scope.context):
        by = () if call.by is None else checker.keys(call.by, scope)
    if call.where is not None:
        where = units.condition(checker.check(call.where, scope), "`where`")
    if by is None:
        raise Abandoned
    return where, by


def _model_arguments(
    call: tree.Call, context: Context
) -> tuple[list[tuple[Node, bool]], list[Typed], tuple[str, ...]]:
    """As `_arguments`, with each list of terms spread out, and then the name of each optional argument."""
    parameters = FUNCTIONS[call.function.name].parameters
    given = bind(call, parameters, clauses=True)
    lists = [each.name for each in parameters if each.takes == "terms" and each.name in given]
    terms = [(name, node) for name in lists for node in items_of(context, given[name])]
    [option] = (each for each in parameters if each.choices)
    chosen = choice(context, given.get(option.name), option)
    nodes = [*(given[each.name] for each in parameters if each.required), *(node for _, node in terms)]
    keywords = (*(name for name, _ in terms), option.name)
    return [(node, False) for node in nodes], [units.constant(chosen, call.span)], keywords


def _unknown_function(name: tree.Name) -> Problem:
    if name.name == "python":
        message = "`python(...)` with no values cannot be part of an expression."
        hint = (
            'Give it one row\'s values, as in `python("score.py:f", reply)`. '
            "With none, it stands alone in an estimate: `value = python(...)`."
        )
        return Problem("unavailable-here", message, name.span, hint)
    for setting, methods in {"interval": [*INTERVALS], "test": [*TESTS]}.items():
        if name.name in methods:
            message = f"`{name.name}(...)` cannot be part of an expression."
            hint = f"It stands alone in an estimate: `{setting} = {name.name}(...)`."
            return Problem("unavailable-here", message, name.span, hint)
    hint = nearest_names(name.name, FUNCTIONS)
    return Problem("unknown-function", f"There is no function `{name.name}` here.", name.span, hint)
