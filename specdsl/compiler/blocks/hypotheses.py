"""`test = ...`: each test's arguments, and whether it is paired."""

from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial
from typing import assert_never

from specdsl.compiler.blocks.repeats import IndependentUnits, samples_of
from specdsl.compiler.blocks.selections import Selected
from specdsl.compiler.calls import bind
from specdsl.compiler.typecheck import units
from specdsl.compiler.typecheck.aggregates import one_side
from specdsl.compiler.typecheck.checker import each
from specdsl.compiler.typecheck.choices import choice, method_call
from specdsl.compiler.typecheck.shapes import aligned
from specdsl.compiler.typecheck.signatures import share
from specdsl.compiler.typecheck.typed import Typed, names_of, own_columns, qualifiers_in
from specdsl.diagnostics import Problem
from specdsl.methods.hypothesis_tests import (
    ALTERNATIVE,
    TESTS,
    AgainstShare,
    FromDraws,
    FromFit,
    HypothesisTest,
    OverLevels,
    TwoSamples,
)
from specdsl.methods.parameters import one_of
from specdsl.plan.analysis import Test
from specdsl.plan.spelling import spell
from specdsl.syntax.tree import Node, Number, Span


@dataclass(frozen=True)
class CheckedTest:
    method: HypothesisTest
    test: Test
    arguments: list[Typed]
    span: Span

    def samples(self, selected: Selected) -> list[IndependentUnits]:
        """The observations that the test takes to be independent."""
        match takes := self.method.takes:
            case TwoSamples() | AgainstShare():
                observed = (data for data in self.arguments if data.shape != "constant")
                return [found for data in observed for found in samples_of(selected, data)]
            case OverLevels():
                # Each level is a sample of its own, as each arm is in `fisher`; but a seed is only a repeat.
                outcomes, level = self.arguments
                is_seed = any(column.name == "seed" for column in own_columns(level.expr))
                levels = [] if is_seed else [level.expr]
                return [replace(sample, apart=levels) for sample in samples_of(selected, outcomes)]
            case FromDraws() | FromFit():
                return []  # they are the interval's, and are checked there
            case _:
                assert_never(takes)

    @property
    def advice(self) -> str:
        """What to do about repeats."""
        cluster = "cluster them with `bootstrap_test(0)` and `interval = bootstrap(cluster = task)`."
        takes = self.method.takes
        if not isinstance(takes, TwoSamples) or any(data.keys for data in self.arguments):
            return f"Collapse them with `by task`, or {cluster}"
        collapsed = (
            f"mean({spell(data.expr)} by task)" if data.shape == "row" else spell(data.expr)
            for data in self.arguments
        )
        return f"Collapse them with `{takes.collapsed}({', '.join(collapsed)})`, or {cluster}"


def read_test(selected: Selected, node: Node) -> CheckedTest:
    context = selected.catalog.context
    call = method_call(context, node, "test", TESTS)
    method = TESTS[call.function.name]
    given = bind(call, method.parameters)
    if isinstance(method.takes, FromFit):
        given.setdefault(method.arguments[0], Number(call.span, Decimal(0), "number"))
    alternative = choice(context, given.get("alternative"), ALTERNATIVE)
    variant = choice(context, given.get("method"), one_of("method", *(way.name for way in method.variants)))
    arguments = each(context, (partial(selected.check, given[name]) for name in method.arguments))
    selected.needs_rows |= any(argument.shape == "row" for argument in arguments)
    arguments = _check_arguments(selected, method, arguments, node.span)
    exprs = tuple(argument.expr for argument in arguments)
    test = Test.model_validate(
        {"method": method.name, "arguments": exprs, "alternative": alternative, **method.plan_fields(variant)}
    )
    return CheckedTest(method, test, arguments, node.span)


def _check_arguments(
    selected: Selected, method: HypothesisTest, given: list[Typed], span: Span
) -> list[Typed]:
    """Checks their types and then their shapes, and gives them as the test reads them."""
    place, first, last = f"`{method.name}`", given[0], given[-1]
    match takes := method.takes:
        case TwoSamples():
            if takes.reads == "bools":
                first, last = units.condition(first, place), units.condition(last, place)
            else:
                first, last, _ = units.same_unit(first, last, place)
            _check_observed(selected, place, first)
            if takes.reads == "bools" or last.shape != "constant":
                _check_observed(selected, place, last)
                _check_pairing(selected, method, takes.instead, first, last, span)
            return [first, last]
        case AgainstShare():
            share(last, method.arguments[-1])
            first = units.condition(first, place)
            _check_observed(selected, place, first)
            return [first, last]
        case OverLevels():
            first, last = units.condition(first, place), units.amount(last, place)
            _check_observed(selected, place, first)
            _check_observed(selected, place, last)
            one_side(selected.scope, qualifiers_in(first.expr, last.expr), span)
            return list(aligned([first, last], selected.scope.group)[0])
        case FromDraws() | FromFit():
            if first.shape != "constant":
                message = f"{place} takes the value under the null hypothesis, as a constant."
                raise Problem("not-constant", message, first.span, f"Write `{method.name}(0)`.")
            return [units.amount(first, place)]
        case _:
            assert_never(takes)


def _check_observed(selected: Selected, place: str, data: Typed) -> None:
    if data.shape not in ("row", "series"):
        message = f"{place} needs observations, but {units.quoted(data)} is one value."
        hint = "Give it a column such as `gateway.passed`, or a series such as `mean(passed by task)`."
        raise Problem("wrong-shape", message, data.span, hint)
    one_side(selected.scope, qualifiers_in(data.expr), data.span)


def _check_pairing(
    selected: Selected, method: HypothesisTest, instead: str | None, first: Typed, second: Typed, span: Span
) -> None:
    """A paired test needs values that go together, and a test of two samples needs them to share no rows."""
    place, variant = f"`{method.name}`", method.variants[0]
    if set(names_of(first.keys)) != set(names_of(second.keys)):
        message = f"{place} needs two columns, or two series with the same keys."
        raise Problem("series-mismatch", message, span, "Give both the same `by`, such as `by task`.")
    if selected.scope.paired or first.keys:
        if variant.paired is None:
            message = f"{place} compares two separate samples, and these are paired."
            raise Problem("test-pairing", message, span, f"Use `{instead}`.")
        return
    sides = [qualifiers_in(data.expr) for data in (first, second)]
    if variant.separate is None and sides[0] != sides[1]:
        message = f"{place} is a paired test, and nothing pairs these episodes."
        hint = f"Set `pair = task` or `pair = [task, seed]`, or use `{instead}`."
        raise Problem("test-pairing", message, span, hint)
    if (variant.paired is None and sides[0] == sides[1]) or bool(sides[0]) != bool(sides[1]):
        message = f"{place} compares two separate samples, and these share their rows."
        hint = "Name an arm for each, as in `a.passed`. `across = FACTOR` compares a factor's levels."
        raise Problem("test-pairing", message, span, hint)
