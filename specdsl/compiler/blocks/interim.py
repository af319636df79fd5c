"""`interim { ... }`, at the top or in a stage. It comes after the rules, since it must check them."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import pairwise
from typing import Annotated, Literal

from pydantic import BeforeValidator

from specdsl.compiler import values
from specdsl.compiler.context import Context
from specdsl.compiler.forms import Form, Many, Read, Words, read_block
from specdsl.compiler.values import Mismatch, Quantity, Value
from specdsl.diagnostics import Problem, did_you_mean, listing
from specdsl.plan.analysis import LaterSource, SqlSource
from specdsl.plan.bars import criteria
from specdsl.plan.design import Batch, Interim, Stage
from specdsl.plan.expressions import Apply, Expr, Result, walk
from specdsl.plan.interim import queries_the_run, selections_behind, stages_sampled, stages_selected
from specdsl.plan.model import Plan
from specdsl.plan.rules import Rule
from specdsl.plan.spelling import spell
from specdsl.plan.stopping_conditions import P_FIELDS, RuleConditions, as_comparison, stages_of_rule
from specdsl.syntax.tree import Block

_MOST_ANALYSES = 100
_CLOSEST = Decimal("0.001")
_AT_HINT = "Write a number of equal steps, as in `at = 4`, or shares of the tasks, as in `at = [25%, 50%]`."
_VALID = (
    "A stage can stop on `lower >`, `upper <`, `p <` or `p_adjusted <` a constant, joined by `and`, `or`, "
    "`any` or `all`."
)


def _as_at(value: Value) -> int | tuple[Decimal, ...]:
    if isinstance(value, Quantity) and value.unit == "number" and value.whole:
        return values.as_whole(value)
    if not all(isinstance(item, Quantity) and item.dimension == "number" for item in values.as_list(value)):
        raise Mismatch("a whole number or a list of shares", value, _AT_HINT)
    return tuple(map(values.as_number, values.as_list(value)))


def _as_futility(value: Value) -> Decimal | None:
    if value == "none":
        return None
    if not (isinstance(value, Quantity) and value.dimension == "number"):
        raise Mismatch("a share or `none`", value, "Write `futility = 2%`, or `futility = none`.")
    return value.value


class InterimForm(Form):
    decides: Many[Words]
    at: Annotated[int | tuple[Decimal, ...], BeforeValidator(_as_at)] = 10
    spending: Literal["obrien_fleming", "pocock"] = "obrien_fleming"
    futility: Annotated[Decimal | None, BeforeValidator(_as_futility)] = Decimal("0.02")


def read_interim_blocks(context: Context) -> dict[str | None, Read[InterimForm]]:
    """By stage, and under None for the one at the top. Their settings are checked even if the rest fails."""
    blocks: dict[str | None, Block] = dict(zip([None], context.blocks("interim"), strict=False))
    for stage in context.blocks("stage"):
        inner = [item for item in stage.items if isinstance(item, Block) and item.kind.name == "interim"]
        if stage.name and inner:
            blocks[stage.name.name] = inner[0]
    reads = {place: read_block(context, block, InterimForm) for place, block in blocks.items()}
    for read in reads.values():
        for check in (_check_at, _check_futility, _check_decides) if read.form else ():
            with context.reporting():
                check(context, read)
    return reads


def _check_at(context: Context, read: Read[InterimForm]) -> None:
    assert read.form is not None
    at, problem = read.form.at, None
    shares = [] if isinstance(at, int) else [Decimal(0), *at, *[Decimal(1)] * (1 not in at)]
    count = at if isinstance(at, int) else len(shares) - 1
    if not all(0 < share <= 1 for share in shares[1:]):
        problem = "Each share in `at` must be above 0%, and at most 100%."
    elif any(after <= before for before, after in pairwise(shares)):
        problem = "The shares in `at` must rise."
    elif any(after - before < _CLOSEST for before, after in pairwise(shares)):
        problem = "The shares in `at` must lie at least 0.1 points apart."
    elif not 2 <= count <= _MOST_ANALYSES:
        problem = f"`at` must give from 2 to {_MOST_ANALYSES} analyses, counting the last one at 100%."
    if problem:
        raise Problem("out-of-range", problem, read.span("at"), _AT_HINT)


def _check_futility(context: Context, read: Read[InterimForm]) -> None:
    assert read.form is not None
    if read.form.futility is not None and not 0 <= read.form.futility < 1:
        hint = "The default is 2%. With `futility = none`, the stage never gives up."
        raise Problem("out-of-range", "`futility` must lie between 0% and 100%.", read.span("futility"), hint)


def _check_decides(context: Context, read: Read[InterimForm]) -> None:
    assert read.form is not None
    names, span = read.form.decides, read.span("decides")
    rules = [block.name.name for kind in ("claim", "gate") for block in context.blocks(kind) if block.name]
    if not names:
        raise Problem("empty-list", "`decides` is empty.", span, "Name the claim or gate to stop on.")
    for name in names:
        if name not in rules and name not in context.broken:
            hint = did_you_mean(name, rules, "`decides` names the claims or gates to stop on.")
            raise Problem("unknown-name", f"There is no claim or gate `{name}`.", span, hint)
        if names.count(name) > 1:
            raise Problem("repeated-value", f"`decides` holds {name} twice.", span, "Keep one.")


def with_interim(context: Context, plan: Plan, reads: dict[str | None, Read[InterimForm]]) -> Plan:
    """A block at the top goes, for each rule that it names, to the last stage that the rule reads."""
    if not reads:
        return plan
    rules = plan.analysis.gates | plan.analysis.claims
    deciding: dict[str, tuple[Read[InterimForm], list[str]]] = {}
    for place, read in reads.items():
        assert read.form is not None
        for name in read.form.decides:
            with context.reporting():
                stage = _stage_decided(plan, name, rules[name], place, read)
                if place is None and stage in reads:
                    message = f"`{name}` reads stage `{stage}`, which has an `interim` of its own."
                    hint = "Name it in that block's `decides`."
                    raise Problem("repeated-name", message, read.span("decides"), hint)
                deciding.setdefault(stage, (read, []))[1].append(name)
    stages = []
    for each in plan.design.stages:
        if each.name in deciding:
            read, names = deciding[each.name]
            for problem in _problems(context, plan, each, read, names):
                context.report(problem)
        interim = _interim(*deciding[each.name]) if each.name in deciding else None
        stages.append(each.model_copy(update={"interim": interim}))
    return plan.model_copy(update={"design": plan.design.model_copy(update={"stages": tuple(stages)})})


def _interim(read: Read[InterimForm], names: Sequence[str]) -> Interim:
    form = read.form
    assert form is not None
    at = form.at if isinstance(form.at, int) else tuple(share.normalize() for share in form.at if share < 1)
    return Interim(
        decides=tuple(sorted(names)), at=at, spending=form.spending, futility=form.futility or None
    )


def _stage_decided(plan: Plan, name: str, rule: Rule, place: str | None, read: Read[InterimForm]) -> str:
    stages, span = stages_of_rule(plan, rule), read.span("decides")
    if not stages or (place is not None and place not in stages):
        what = "any stage" if place is None else f"stage `{place}`"
        message = f"No `require` or `when` of `{name}` reads {what}, so more tasks could not decide it."
        raise Problem("cannot-stop", message, span, "Name a claim or gate that reads the stage's estimates.")
    return place or stages[-1]


def _problems(
    context: Context, plan: Plan, stage: Stage, read: Read[InterimForm], names: Sequence[str]
) -> Iterator[Problem]:
    fixed = "`interim` needs the tasks to run in the plan's pseudo-random order"
    if stage.schedule.batches != (Batch(),) or _has_written_batches(context, stage):
        message = f"{fixed}, and stage `{stage.name}` has `schedule` batches."
        yield Problem("interim-order", message, read.heading, "Remove the batches, or `interim`.")
    if stage.schedule.order == "listed":
        message = f"{fixed}, and stage `{stage.name}` has `order = listed`."
        hint = "Remove `order`. The first tasks of a list are seldom a fair sample of it."
        yield Problem("interim-order", message, read.heading, hint)
    yield from _pooling(context, plan, stage)
    for name in names:
        kind = "gate" if name in plan.analysis.gates else "claim"
        rule = (plan.analysis.gates | plan.analysis.claims)[name]
        yield from _reading_ahead(plan, stage, name, rule, read)
        for word, criterion, _, part in RuleConditions(plan, rule, stage.name).invalid():
            message = (
                f"`{spell(part)}` does not keep its error rate if the stage stops early, "
                f"so `interim` cannot decide on `{name}`."
            )
            span = context.span_of(f"{kind} {name}", f"{word} {criterion}")
            yield Problem("cannot-stop", message, span, f"{_advice(plan, part)}\n{_VALID}")


def _has_written_batches(context: Context, stage: Stage) -> bool:
    """One batch that takes everything looks like none in the plan."""
    own = [item for b in context.blocks("stage") if b.name and b.name.name == stage.name for item in b.items]
    schedules = (i for i in (*context.items, *own) if isinstance(i, Block) and i.kind.name == "schedule")
    return any(isinstance(item, Block) for schedule in schedules for item in schedule.items)


def _pooling(context: Context, plan: Plan, stage: Stage) -> Iterator[Problem]:
    for name, estimate in plan.analysis.estimates.items():
        read = stages_sampled(plan, name)
        # What a query reads cannot be known, and no rule on one is decided early.
        known = not any(queries_the_run(plan, rows) for rows in selections_behind(plan, [name]))
        if (estimate.interval or estimate.test) and known and stage.name in read and len(read) > 1:
            word = "interval" if estimate.interval else "test"
            message = (
                f"The {word} of `{name}` pools stage `{stage.name}`, which may stop early, with "
                f"{listing(sorted(read - {stage.name}))}."
            )
            hint = f"No boundary fits pooled stages. Give each its own estimate, as in `from = {stage.name}`."
            yield Problem("interim-pools-stages", message, context.span_of(f"estimate {name}", word), hint)


def _reading_ahead(
    plan: Plan, stage: Stage, name: str, rule: Rule, read: Read[InterimForm]
) -> Iterator[Problem]:
    results = [node for _, _, expr in criteria(rule) for node in walk(expr) if isinstance(node, Result)]
    adjusted = {node.estimate for node in results if node.field == "p_adjusted"}
    fellows = (m for f in plan.analysis.families.values() if adjusted & set(f.members) for m in f.members)
    selections = selections_behind(plan, [*(node.estimate for node in results), *fellows])
    order = [each.name for each in plan.design.stages]
    place = f"`{name}` is decided while `{stage.name}` runs"
    for rows in (*selections, *filter(None, [rule.selection])):
        source = plan.analysis.sources.get(rows.source or "")
        ahead = [each for each in order[order.index(stage.name) + 1 :] if each in stages_selected(plan, rows)]
        if isinstance(source, LaterSource):
            message, hint = (
                f"{place}, but `{rows.source}` arrives after the run.",
                "Read it in another claim.",
            )
        elif ahead:
            seen = f"the query `{rows.source}` can see" if isinstance(source, SqlSource) else "it reads"
            message, hint = f"{place}, but {seen} {listing(ahead)}.", "Read only that stage and earlier ones."
        else:
            continue
        yield Problem("reads-the-future", message, read.span("decides"), hint)


def _advice(plan: Plan, part: Expr) -> str:
    """The nearest valid way to say what a condition seems to mean."""
    elsewhere = (
        "To check it without stopping on it, make it an `assume`, or put it in a rule outside `decides`."
    )
    found = as_comparison(part)
    if found is None:
        if isinstance(part, Apply) and part.function == "not":
            return "Turn the comparison round, and leave out `not`."
        return f"Put the quantity in an `estimate` with an `interval`, and compare one bound. {elsewhere}"
    name, field = found.result.estimate, found.result.field
    estimate, term = plan.analysis.estimates[name], spell(found.term_for("value")).removesuffix(".value")
    if any(queries_the_run(plan, rows) for rows in selections_behind(plan, [name])):
        return f"A query cannot be held to an analysis's tasks. Have `{name}` read the stage itself."
    bound = f"{term}.lower >" if found.is_floor else f"{term}.upper <"
    if field == "n":
        return "A size belongs in an `assume`, which means continue while it is false."
    if field in P_FIELDS and not found.is_floor:
        return f"A p-value from `python(...)` cannot be adjusted for stopping. Give `{name}` a `test`."
    if field in P_FIELDS or field == ("upper" if found.is_floor else "lower"):
        margin = "-MARGIN" if found.is_floor else "MARGIN"
        return (
            "Less data makes this easier to meet, so it would stop on ignorance. "
            f"Test against the worst change that you would accept: `{bound} {margin}`."
        )
    needs = "" if estimate.interval else f", with an `interval` on `{name}`"
    if field == "value":
        better = f"Write `{bound} {spell(found.bar)}`{needs}."
        return f"A value crosses its bar by chance while there is little data. {better}"
    return f"Bounds from `python(...)` cannot be widened for stopping. Give `{name}` an `interval`."
