"""The tables of aggregates: those that reduce rows or a series, and those that read a series' shape."""

from typing import Literal

from specdsl.methods import ranges
from specdsl.methods.entries import (
    AggregateFunction,
    Argument,
    ModelFunction,
    Relation,
    SeriesFunction,
    argument,
    lazy,
)
from specdsl.methods.ranges import ANYTHING, NOT_NEGATIVE, SIGNED_UNIT, UNIT, Range, fixed, from_arguments
from specdsl.methods.table import EntryTable

_X, _B = argument("x", "amount"), argument("b", "condition")
FAMILIES = ("linear", "logistic", "poisson", "negative_binomial")
# `binomial` is spelt most like `negative_binomial`, which is another model.
_FAMILIES_IN_R = (("binomial", "logistic"), ("logit", "logistic"), ("gaussian", "linear"))
_SERIES = argument("s", "series")


def _within_the_data(reducer: str, relation: Relation, summary: str, *options: Argument) -> AggregateFunction:
    return AggregateFunction(
        parameters=(_X, *options),
        gives="argument",
        reduce=lazy(reducer),
        range=ranges.as_first,
        relation=relation,
        summary=summary,
    )


def _quantifier(name: Literal["any", "all"], reducer: str, summary: str) -> AggregateFunction:
    return AggregateFunction(
        parameters=(_B,),
        gives="bool",
        reduce=lazy(reducer),
        range=ranges.as_first,
        relation="unrelated",
        decided_by=name == "any",
        tally=name,
        summary=summary,
    )


def _correlation(reducer: str, summary: str) -> AggregateFunction:
    return AggregateFunction(
        parameters=(_X, argument("y", "amount")),
        gives="number",
        reduce=lazy(reducer),
        needs="both arguments to vary",
        range=fixed(SIGNED_UNIT),
        relation="unrelated",
        summary=summary,
    )


def _of_repeats(reducer: str, summary: str) -> AggregateFunction:
    return AggregateFunction(
        parameters=(_B, argument("k", "count")),
        gives="number",
        reduce=lazy(reducer),
        needs="at least k repeats",
        range=fixed(UNIT),
        relation="probability",
        of_one_task=True,
        summary=summary,
    )


_AGGREGATES: dict[str, AggregateFunction] = {
    "count": AggregateFunction(
        parameters=(Argument("b", required=False, takes="condition"),),
        gives="number",
        reduce=lazy("reducers.count"),
        range=ranges.total,
        relation="unrelated",
        defined_when_empty=True,
        from_totals=lambda total, _: total,
        tally="count",
        summary="The number of rows for which `b` is true. `count()` is the number of rows",
    ),
    "distinct": AggregateFunction(
        parameters=(argument("x", "anything"),),
        gives="number",
        reduce=lazy("reducers.count_distinct"),
        range=lambda operands: Range(0, operands.most_terms()),
        relation="unrelated",
        defined_when_empty=True,
        summary="The number of different values of `x`, which may be text",
    ),
    "sum": AggregateFunction(
        parameters=(_X,),
        gives="argument",
        reduce=lazy("reducers.total"),
        range=ranges.total,
        relation="unrelated",
        from_totals=lambda total, _: total,
        summary="The total, in the unit of `x`",
    ),
    "mean": AggregateFunction(
        parameters=(_X,),
        gives="argument",
        reduce=lazy("reducers.mean"),
        range=ranges.as_first,
        relation="mean",
        from_totals=lambda total, size: total / size.clip(min=1),
        tally="share",
        summary="The mean, in the unit of `x`. Of a bool, the share that is true",
    ),
    "median": _within_the_data("reducers.quantile", "same_scale", "The median, in the unit of `x`"),
    "sd": AggregateFunction(
        parameters=(_X,),
        gives="argument",
        reduce=lazy("reducers.sd"),
        needs="at least two values",
        range=fixed(NOT_NEGATIVE),
        relation="unrelated",
        summary="The sample standard deviation, in the unit of `x`",
    ),
    "min": _within_the_data("reducers.minimum", "picked", "The smallest `x` of any row"),
    "max": _within_the_data("reducers.maximum", "picked", "The largest `x` of any row"),
    "all": _quantifier("all", "reducers.minimum", "Whether `b` is true of every row"),
    "any": _quantifier("any", "reducers.maximum", "Whether `b` is true of some row"),
    "quantile": _within_the_data(
        "reducers.quantile",
        "same_scale",
        "The value below which a share `q` of the rows lie, interpolated",
        argument("q", "share"),
    ),
    "spearman": _correlation("reducers.spearman", "Spearman's rank correlation"),
    "kendall": _correlation("reducers.kendall", "Kendall's rank correlation, tau-b"),
    "auroc": AggregateFunction(
        parameters=(argument("label", "condition"), argument("score", "amount")),
        gives="number",
        reduce=lazy("reducers.auroc"),
        needs="both a true and a false label",
        range=fixed(UNIT),
        relation="unrelated",
        summary="The chance that a row with `label` true outscores one with it false",
    ),
    "cutoff": AggregateFunction(
        parameters=(
            argument("label", "condition"),
            argument("score", "amount"),
            Argument("max_false_positive", required=False, takes="share"),
        ),
        gives="argument",
        reduce=lazy("reducers.cutoff"),
        needs="rows of both labels, and a score that keeps within any limit",
        range=from_arguments(lambda _, score, *__: score),
        relation="unrelated",
        summary="A threshold `t` for `score >= t`, among the scores seen: the lowest that flags at most the "
        "share `max_false_positive` of the rows with `label` false. Without that limit, the highest that "
        "maximises Youden's J, the true-positive rate less the false-positive rate",
    ),
    "coefficient": ModelFunction(
        parameters=(
            argument("y", "amount"),
            argument("x", "number"),
            Argument("given", False, "[]", takes="terms"),
            Argument("family", False, FAMILIES[0], FAMILIES, _FAMILIES_IN_R, takes="choice"),
            Argument("random", False, takes="terms"),
        ),
        gives="argument",
        range=fixed(ANYTHING),
        relation="unrelated",
        summary="The coefficient of `x` in a [regression](regression.md) of `y`",
    ),
    "kappa": AggregateFunction(
        parameters=(
            argument("a", "same_type"),
            argument("b", "same_type"),
            Argument("weights", False, "none", ("none", "linear", "quadratic"), takes="choice"),
        ),
        gives="number",
        reduce=lazy("reducers.kappa"),
        needs="at least two different labels",
        range=fixed(SIGNED_UNIT),
        relation="unrelated",
        ranks_labels=lambda weights: weights != "none",
        summary="Cohen's kappa. `weights` may be `linear` or `quadratic`, which need numbers, or a judge's "
        "labels, which rank as listed",
    ),
    "pass_at_k": _of_repeats(
        "reducers.pass_at_k",
        "For one task's repeats, the chance that any of `k` pass. "
        "Write `mean(pass_at_k(passed, 2 by task))`; pooling tasks is an error",
    ),
    "pass_hat_k": _of_repeats("reducers.pass_hat_k", "As `pass_at_k`, the chance that all of `k` pass"),
}
AGGREGATES = EntryTable("aggregate", _AGGREGATES)


def _largest_change(function: str, summary: str) -> SeriesFunction:
    return SeriesFunction(
        parameters=(_SERIES,),
        gives="argument",
        compute=lazy(function),
        undefined="`{0}` has no finite change",
        range=from_arguments(lambda series: Range(0, series.high - series.low)),
        relation="difference",
        summary=summary,
    )


def _key_of(function: str, extreme: str) -> SeriesFunction:
    return SeriesFunction(
        parameters=(_SERIES,),
        gives="key",
        compute=lazy(function),
        picks_key=True,
        undefined="`{0}` has no value",
        range=fixed(ANYTHING),
        relation="unrelated",
        summary=f"The key of the {extreme} value, which may be text. Of several that tie, the first",
    )


SERIES_FUNCTIONS: dict[str, SeriesFunction] = {
    "argmax": _key_of("reducers.argmax", "largest"),
    "argmin": _key_of("reducers.argmin", "smallest"),
    "max_rise": _largest_change("reducers.max_rise", "The largest increase from one level to the next, or 0"),
    "max_drop": _largest_change("reducers.max_drop", "The largest fall from any level to a later one, or 0"),
    "crossing": SeriesFunction(
        parameters=(_SERIES, argument("y", "threshold")),
        gives="key",
        compute=lazy("reducers.crossing"),
        undefined="`{0}` never crosses {1}",
        range=fixed(ANYTHING),
        relation="unrelated",
        summary="The key at which `s` first crosses `y`, interpolated",
    ),
}
