"""`interval = ...`: each method's options, and the shape of value that it fits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import assert_never

from specdsl import limits
from specdsl.compiler import values
from specdsl.compiler.blocks.repeats import IndependentUnits, samples_of
from specdsl.compiler.blocks.selections import Selected
from specdsl.compiler.blocks.wald import model_samples
from specdsl.compiler.calls import bind
from specdsl.compiler.forms import read_value
from specdsl.compiler.typecheck import units
from specdsl.compiler.typecheck.checker import items_of
from specdsl.compiler.typecheck.choices import method_call
from specdsl.compiler.typecheck.dependencies import is_frozen
from specdsl.compiler.typecheck.typed import Typed, keys_of, names_of, own_columns, qualifiers_in
from specdsl.diagnostics import Problem, listing
from specdsl.methods.intervals import BOOTSTRAP, INTERVALS, WALD, ClosedForm, FromModel, Resampling
from specdsl.methods.models import is_model, model_of
from specdsl.plan.analysis import Interval
from specdsl.plan.expressions import Aggregate, Apply, Column, Key, Result, walk
from specdsl.plan.spelling import spell
from specdsl.syntax import tree
from specdsl.syntax.tree import Node, Span

_EPISODE = Key(name="episode", value=Column(type="text", name="episode"))
_FITS_ANY = f"`{BOOTSTRAP.example}` fits any value."


@dataclass(frozen=True)
class CheckedInterval:
    value: Typed | None  # with the columns that are typed by use read as the method needs them
    samples: list[IndependentUnits]
    advice: str  # how to cluster or collapse


def read_interval(selected: Selected, node: Node) -> Interval:
    context = selected.catalog.context
    call = method_call(context, node, "interval", INTERVALS)
    method = INTERVALS[call.function.name]
    needs_cluster = any(each.name == "cluster" and each.required for each in method.parameters)
    if needs_cluster and not call.arguments and all(name.name != "cluster" for name, _ in call.keywords):
        hint = f"Write `{method.example}`. With one task, `cluster = episode` resamples the rows."
        raise Problem("bad-arguments", f"`{method.name}` needs `cluster`.", call.span, hint)
    # The default level is the plan's own, which is the same for every method.
    defaults = {
        each.name: each.default for each in method.parameters if each.default and each.name != "level"
    }
    given = {
        name: OPTION_READERS[name](selected, value, name)
        for name, value in bind(call, method.parameters).items()
    }
    return Interval.model_validate({"method": method.name, **defaults, **given})


def _keys(selected: Selected, node: Node, name: str) -> tuple[Key, ...]:
    items = items_of(selected.catalog.context, node)
    if not items:
        raise Problem("bad-arguments", f"`{name}` is empty.", node.span, f"Write `{name} = task`.")
    if name == "cluster" and any(isinstance(item, tree.Name) and item.name == "episode" for item in items):
        return (_EPISODE,)
    return keys_of(selected.keys(node, f"`{name}`"))


def _level(selected: Selected, node: Node, name: str) -> Decimal:
    level = read_value(selected.catalog.context, name, node, values.as_number, "analysis")
    if not 0 < float(level) < 1:
        raise Problem("out-of-range", "`level` must lie between 0 and 1.", node.span, "Write `level = 95%`.")
    return level


def _whole(selected: Selected, node: Node, name: str) -> int:
    number = read_value(selected.catalog.context, name, node, values.as_whole, "analysis")
    if name == "draws" and not 2 <= number <= limits.DRAWS:
        message = f"`draws` must be from 2 to {limits.DRAWS:,}, which is the limit."
        raise Problem("out-of-range", message, node.span, "The default is 10_000.")
    return number


OPTION_READERS: dict[str, Callable[[Selected, Node, str], object]] = {
    "cluster": _keys,
    "strata": _keys,
    "level": _level,
    "draws": _whole,
    "seed": _whole,
}


def check_interval(
    selected: Selected, interval: Interval, value: Typed | None, span: Span
) -> CheckedInterval:
    """Refuses a value that the method does not fit. `value` is None for `python(...)`."""
    match computation := INTERVALS[interval.method].computation:
        case Resampling():
            return _check_resampled(selected, interval, value, span)
        case FromModel():
            if value is None or not is_model(value.expr):
                raise _misfit(selected, interval, value, span)
            _check_series_clusters(value, interval.cluster, span)
            return CheckedInterval(
                value, *model_samples(selected, value, model_of(value.expr), interval.cluster, span)
            )
        case ClosedForm():
            return _check_closed_form(selected, computation, interval, value, span)
        case _:
            assert_never(computation)


def _check_closed_form(
    selected: Selected, method: ClosedForm, interval: Interval, value: Typed | None, span: Span
) -> CheckedInterval:
    checked = None if value is None else _as_means(selected, method, interval, value)
    if checked is None:
        raise _misfit(selected, interval, value, span)
    if checked.value is not None and interval.cluster:
        _check_series_clusters(checked.value, interval.cluster, span)
    return checked


def _misfit(selected: Selected, interval: Interval, value: Typed | None, span: Span) -> Problem:
    message = f"`{interval.method}` needs a value shaped like {INTERVALS[interval.method].fits}."
    return Problem("interval-shape", message, span, _better_method(selected, value))


def _check_series_clusters(mean: Typed, cluster: Sequence[Key], span: Span) -> None:
    """Each entry of a series must lie in one cluster, so its keys must fix the cluster's."""
    keys = names_of(max((part.keys for part in mean.parts), key=len))
    for key in cluster if keys else ():
        columns = (column.name.partition(".")[0] for column in own_columns(key.value))
        if key.name not in keys and not set(columns) <= set(keys):
            message = f"This is worked out from a series over {listing(keys)}, which has no one `{key.name}`."
            raise Problem("interval-shape", message, span, f"Leave out `cluster`. Otherwise, {_FITS_ANY}")


def _check_resampled(
    selected: Selected, interval: Interval, value: Typed | None, span: Span
) -> CheckedInterval:
    advice = "Write `cluster = task`, which keeps each task's repeats together."
    if value is None:
        return CheckedInterval(None, [IndependentUnits(selected, None, None, interval.cluster)], advice)
    results = (node for node in walk(value.expr) if isinstance(node, Result))
    if other := next(
        (each for each in results if not is_frozen(selected.catalog, each, selected.selection)), None
    ):
        message = (
            f"`{interval.method}` resamples rows, and cannot work out `{spell(other)}` again in each draw."
        )
        hint = (
            "Only an earlier stage's estimate is a constant in each draw. To refit this one on the same "
            "rows, write its value out here, or share it with a `let`."
        )
        raise Problem("interval-shape", message, span, hint)
    if not value.reads_rows:
        message = f"`{interval.method}` resamples rows, and this value reads none."
        raise Problem("interval-shape", message, span, "Leave out the interval.")
    samples = [each for each in samples_of(selected, value, interval.cluster) if each.selected is selected]
    return CheckedInterval(value, samples, advice)


def _as_means(
    selected: Selected, method: ClosedForm, interval: Interval, value: Typed
) -> CheckedInterval | None:
    """Reads the value as the one mean, or the difference of two, that the method needs. None if it is not."""
    paired, of_pairs = selected.scope.paired, method.reads == "paired_bools"
    means = [value] if _is_mean(value) else list(value.parts) if _is_difference(value) else []
    if not means or not all(map(_is_mean, means)):
        return None
    if len(means) == 2:
        if method.two_means is None or paired or interval.cluster or not _separate_samples(*means):
            return None
    elif (method.clustered_mean if interval.cluster else method.one_mean) is None:
        return None
    if method.reads != "amounts":
        read = [_with_data(mean, _as_bools(mean.parts[0], pairs=of_pairs)) for mean in means]
        means = [mean for mean in read if mean is not None]
        if len(means) < len(read):
            return None
        value = means[0] if len(means) == 1 else _with_parts(value, means)
    samples = [sample for mean in means for sample in _samples(selected, mean, interval)]
    return CheckedInterval(value, samples, _advice(interval, means))


def _samples(selected: Selected, mean: Typed, interval: Interval) -> list[IndependentUnits]:
    assert isinstance(mean.expr, Aggregate)
    if mean.over_series:
        series = max(mean.parts, key=lambda part: len(part.keys))
        return samples_of(selected, series, interval.cluster)
    return samples_of(selected, replace(mean.parts[0], shape="row"), interval.cluster, mean.expr.where)


def _advice(interval: Interval, means: list[Typed]) -> str:
    if interval.cluster:
        return "Write `cluster = task`, which keeps each task's repeats together."
    cluster = "Cluster them with `interval = bootstrap(cluster = task)`"
    if len(means) > 1 or means[0].over_series:
        return f"{cluster}, or collapse them with `by task` inside the value."
    collapsed = f"mean(mean({spell(means[0].parts[0].expr)} by task))"
    return f"{cluster} or `t(cluster = task)`, or collapse them: `value = {collapsed}` with `t()`."


def _is_mean(typed: Typed) -> bool:
    return isinstance(typed.expr, Aggregate) and typed.expr.function == "mean" and not typed.keys


def _is_difference(typed: Typed) -> bool:
    return isinstance(typed.expr, Apply) and typed.expr.function == "-"


def _separate_samples(first: Typed, second: Typed) -> bool:
    """Whether two means can be of separate samples: of different arms, or filtered differently."""
    sides = [
        [(qualifiers_in(*node.arguments, node.where), node.where) for node in mean.row_aggregates()]
        for mean in (first, second)
    ]
    if not all(sides) or sides[0] == sides[1]:
        return False
    return all(named or where is not None for side in sides for named, where in side)


def _as_bools(data: Typed, *, pairs: bool) -> Typed | None:
    if not pairs:
        return units.retyped(data, "bool") if units.reads_as(data, "bool") else None
    if not _is_difference(data) or not all(units.reads_as(part, "bool") for part in data.parts):
        return None
    return _with_parts(data, [units.retyped(part, "bool") for part in data.parts])


def _with_data(mean: Typed, data: Typed | None) -> Typed | None:
    if data is None:
        return None
    expr = mean.expr.model_copy(update={"arguments": (data.expr,)})
    return replace(mean, expr=expr, parts=(data, *mean.parts[1:]))


def _with_parts(typed: Typed, parts: list[Typed]) -> Typed:
    expr = typed.expr.model_copy(update={"arguments": tuple(part.expr for part in parts)})
    return replace(typed, expr=expr, parts=tuple(parts))


def _better_method(selected: Selected, value: Typed | None) -> str:
    if value is not None and is_model(value.expr):
        return f"`{WALD.example}` fits this one, and {_FITS_ANY}"
    if value is not None and any(map(is_model, walk(value.expr))):
        return f"Estimate the coefficient alone, and transform its bounds, as in `exp(e.lower)`. {_FITS_ANY}"
    for method in INTERVALS.values():
        form, plain = method.computation, Interval(method=method.name)
        if value is not None and isinstance(form, ClosedForm) and _as_means(selected, form, plain, value):
            return f"`{method.example}` fits this one, and {_FITS_ANY}"
    return _FITS_ANY
