"""An estimate's rows, interval and test in words, for the verdict and the pre-registration alike."""

import json

from specdsl.methods.adjustments import ADJUSTMENTS
from specdsl.methods.hypothesis_tests import variant_of
from specdsl.methods.intervals import INTERVALS
from specdsl.plan.analysis import Interval, Missing, PythonValue, Selection, Test, Treatment
from specdsl.plan.expressions import Column, Expr, walk
from specdsl.plan.interim import stages_sampled
from specdsl.plan.model import Plan
from specdsl.plan.spelling import spell, spell_keys
from specdsl.report import formatting
from specdsl.report.lets import folded
from specdsl.report.parts import Code, Line, Span, joined, spans

_SIDES = {"two_sided": "two-sided", "less": "one-sided (less)", "greater": "one-sided (greater)"}


def percent(share: float) -> str:
    return f"{formatting.key(share * 100)}%"


def describe_estimate(plan: Plan, name: str) -> tuple[Span, ...]:
    estimate, lets = plan.analysis.estimates[name], plan.analysis.columns
    value = estimate.value if isinstance(estimate.value, PythonValue) else folded(estimate.value, lets)
    tested = [folded(argument, lets) for argument in estimate.test.arguments] if estimate.test else []
    sentences: list[Line] = [(_value(value), " over ", *describe_rows(plan, estimate.selection))]
    if estimate.by:
        sentences[0] = (*spans(sentences[0]), ", for each ", Code(spell_keys(estimate.by)))
    if estimate.interval:
        sentences.append(_interval(estimate.interval))
    if estimate.test:
        sentences.append(_test(estimate.test, tested))
    stopping = {stage.name for stage in plan.design.stages if stage.interim} & stages_sampled(plan, name)
    if stopping and (estimate.interval or estimate.test):
        sentences.append("Its bounds and p-values are repeated ones, which allow for early stopping")
    for family_name, family in plan.analysis.families.items():
        if name in family.members:
            title = ADJUSTMENTS[family.adjust].title
            sentences.append((f"{title} adjustment in the family ", Code(family_name)))
    if estimate.independent:
        sentences.append("The author declares the repeats of a task to be independent")
    shown = tested if isinstance(value, PythonValue) else [value, *tested]
    named = {node.name for expr in shown for node in walk(expr) if isinstance(node, Column)}
    sentences += [(Code(let), " is ", Code(spell(expr))) for let, expr in lets.items() if let in named]
    return (*joined(sentences, ". "), ".")


def describe_rows(plan: Plan, selection: Selection) -> tuple[Span, ...]:
    described: list[Span]
    if selection.source is not None:
        described = ["the rows of the source ", Code(selection.source)]
    else:
        prefix = "" if selection.table == "episodes" else f"the {selection.table} of "
        described = [f"{prefix}{selection.rows} episodes"]
        if len(plan.design.stages) > 1:
            described += [" in ", *joined(Code(stage) for stage in selection.stages)]
    if selection.pair:
        described += [", paired by ", Code(spell_keys(selection.pair))]
    if selection.where is not None:
        described += [", where ", Code(spell(selection.where))]
    return tuple(described)


def describe_missing(missing: Missing) -> list[Line]:
    lines: list[Line] = [
        ("An episode that ends in ", Code("error"), *_treatment(missing.error)),
        ("One that reaches its own budget (", Code("limit"), ")", *_treatment(missing.limit)),
    ]
    if missing.valid is not None:
        lines.append(("An episode is ", Code("invalid"), " unless ", Code(spell(missing.valid)), "."))
    never = joined((Code("cut"), Code("invalid")))
    lines.append(
        ("Episodes that are ", *never, " or ", Code("not_run"), " never count, and are not filled in.")
    )
    return lines


def _treatment(treatment: Treatment) -> tuple[Span, ...]:
    if treatment.action == "score":
        scores = (Code(f"{name} = {formatting.key(value)}") for name, value in treatment.scores.items())
        return (" counts, scored as ", *joined(scores), ".")
    return (" is left out." if treatment.action == "exclude" else " counts, with what it had reported.",)


def _value(value: Expr | PythonValue) -> Code:
    if not isinstance(value, PythonValue):
        return Code(spell(value))
    named = {name: json.dumps(constant, ensure_ascii=False) for name, constant in value.constants.items()}
    named |= {name: spell(expr) for name, expr in value.calibrated.items()}
    return Code(
        f'python("{value.entry}"' + "".join(f", {name} = {text}" for name, text in named.items()) + ")"
    )


def _interval(interval: Interval) -> Line:
    title = INTERVALS[interval.method].title
    described: list[Span] = [f"Interval: {percent(float(interval.level))} {title}"]
    if interval.cluster:
        described += [", clustered by ", Code(spell_keys(interval.cluster))]
    if interval.strata:
        described += [" within ", Code(spell_keys(interval.strata))]
    if interval.draws is not None:
        described.append(f", {interval.draws:,} draws, seed {interval.seed}")
    return tuple(described)


def _test(test: Test, tested: list[Expr]) -> Line:
    named = f"Test: {_SIDES[test.alternative]} {variant_of(test).title}"
    arguments = joined(Code(spell(argument)) for argument in tested)
    return (named, " of ", *arguments) if arguments else named
