"""`judge NAME { ... }`: a text column made by a metered call."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Annotated

from pydantic import BeforeValidator

from specdsl.compiler import values
from specdsl.compiler.blocks.templates import check_prompt
from specdsl.compiler.context import Context
from specdsl.compiler.forms import Form, Many, Raw, Read, Words, read_block
from specdsl.compiler.typecheck.catalog import Catalog
from specdsl.compiler.typecheck.checker import items_of
from specdsl.compiler.typecheck.expressions import check_condition, check_keys
from specdsl.compiler.typecheck.scope import Scope, attempt
from specdsl.compiler.typecheck.shapes import row_value
from specdsl.compiler.typecheck.typed import Abandoned, Dimension, Field, keys_of, names_of
from specdsl.diagnostics import Problem, did_you_mean
from specdsl.plan.analysis import Judge
from specdsl.plan.comparisons import RESULTS, is_shared
from specdsl.plan.expressions import Column, walk
from specdsl.syntax.tree import Attribute, Name, Node


def _as_label(value: values.Value) -> str:
    """A whole number stands for its digits, so that a rubric can be `1..5`."""
    if isinstance(value, values.Quantity) and value.whole and value.unit == "number":
        return str(values.as_level(value))
    return values.as_text(value)


class JudgeForm(Form):
    model: Words
    sees: Raw
    prompt: Words
    labels: Many[Annotated[str, BeforeValidator(_as_label)]] = ()
    where: Raw = None
    compare: Many[Words] = ()

    @property
    def levels(self) -> tuple[str, ...]:
        """What its column can hold."""
        return RESULTS if self.compare else self.labels


def read_judges(context: Context) -> dict[str, Read[JudgeForm]]:
    blocks = context.blocks("judge")
    return {b.name.name: read_block(context, b, JudgeForm, read_by="analysis") for b in blocks if b.name}


def judge_fields(labels: Mapping[str, Collection[str] | None]) -> list[Field]:
    return [Field(name, "text", levels=own) for name, own in labels.items()]


def compile_judges(catalog: Catalog, reads: Mapping[str, Read[JudgeForm]]) -> dict[str, Judge]:
    unjudged = replace(catalog, judged=()).episodes(catalog.all_stages)
    judges = {}
    for name, read in sorted(reads.items()):
        with attempt(catalog.context):
            judges[name] = _judge(
                catalog, read, Scope(catalog.names, unjudged, f"`judge {name}`", runs_code=False)
            )
    return judges


def _judge(catalog: Catalog, read: Read[JudgeForm], scope: Scope) -> Judge:
    context, form = catalog.context, read.form
    if form is None or form.sees is None:
        raise Abandoned
    if form.model not in catalog.design.models and form.model not in context.broken:
        hint = did_you_mean(form.model, catalog.design.models, f"Add `model {form.model} {{ ... }}`.")
        context.error("unknown-role", f"There is no model block `{form.model}`.", read.span("model"), hint)
    folded = {label.strip().casefold() for label in form.labels}
    if "compare" in read.contents.settings:
        _check_arms(catalog, read, form)
    elif "labels" not in read.contents.settings:
        if read.contents.misspells("labels") or read.contents.misspells("compare"):
            raise Abandoned
        hint = 'Write `labels = ["good", "bad"]`, or to judge two arms side by side, `compare = [a, b]`.'
        raise Problem("missing-setting", f"{scope.place} needs `labels`.", read.heading, hint)
    elif read.sound and (len(folded) < max(2, len(form.labels)) or "" in folded):
        message = "A judge needs two or more labels that differ by more than case."
        context.error("bad-labels", message, read.span("labels"), 'Write `labels = ["good", "bad"]`.')
    _refuse_named_arms(catalog, form.sees)
    sees = check_keys(form.sees, scope, "`sees`")
    if not sees:
        raise Problem(
            "wrong-type", "`sees` is empty.", form.sees.span, "Write `sees = [task.question, reply]`."
        )
    readable = _side_by_side(sees) if form.compare else names_of(sees)
    check_prompt(form.prompt, readable, read.span("prompt"), compares=bool(form.compare))
    where = form.where and row_value(check_condition(form.where, scope, "`where`"), "`where`").expr
    return Judge(
        model=form.model,
        sees=keys_of(sees),
        prompt=form.prompt,
        labels=form.levels,
        where=where,
        compare=form.compare,
    )


def _check_arms(catalog: Catalog, read: Read[JudgeForm], form: JudgeForm) -> None:
    design, span = catalog.design, read.span("compare")
    if not read.sound:
        raise Abandoned
    if len(set(form.compare)) != 2 or len(form.compare) != 2:
        raise Problem(
            "wrong-type", "`compare` takes two arms.", span, "For more pairs, write a judge for each."
        )
    arms = [arm.name for arm in design.arms]
    for name in form.compare:
        if name not in arms:
            raise Problem("unknown-name", f"There is no arm `{name}`.", span, did_you_mean(name, arms))
    if not any(set(form.compare) <= set(stage.arms) for stage in design.stages):
        raise Problem("arms-not-paired", "No stage runs both of these arms.", span, "Run them in one stage.")
    first, second = (
        {
            path: value
            for path, value in design.arm(name).overrides.items()
            if path.startswith(f"{form.model}.")
        }
        for name in form.compare
    )
    if first != second:
        message = f"These arms set `{form.model}` differently, and one judge must see both."
        raise Problem("arms-not-paired", message, span, "Give the judge a `model` block of its own.")
    if "labels" in read.contents.settings:
        message = "A judge with `compare` answers first, second or tie, and takes no `labels`."
        raise Problem("bad-labels", message, read.span("labels"), "Its column holds `win`, `loss` or `tie`.")


def _refuse_named_arms(catalog: Catalog, sees: Node) -> None:
    arms = {arm.name for arm in catalog.design.arms}
    for item in items_of(catalog.context, sees):
        if isinstance(item, Attribute) and isinstance(item.owner, Name) and item.owner.name in arms:
            message = f"A judge's `sees` cannot name the arm `{item.owner.name}`."
            hint = (
                f"To show it two arms side by side, write `compare = [a, b]` and `sees = [{item.name.name}]`."
            )
            raise Problem("unknown-name", message, item.span, hint)


def _side_by_side(sees: Sequence[Dimension]) -> list[str]:
    """What the prompt may read: the task's fields, and each side's own values as `first.x` and `second.x`."""
    for key in sees:
        if any(isinstance(node, Column) and node.name in ("arm", "episode") for node in walk(key.value.expr)):
            message = f"`{key.name}` would tell the judge which arm is which."
            raise Problem("unavailable-here", message, key.value.span, "Leave it out of `sees`.")
    own = [key.name for key in sees if not is_shared(key.value.expr)]
    if not own:
        message = "`sees` lists nothing that differs between the arms."
        raise Problem(
            "wrong-type", message, sees[0].value.span, "Add what is to be compared, such as `reply`."
        )
    shared = [name for name in names_of(sees) if name not in own]
    return [*shared, *(f"{side}.{name}" for side in ("first", "second") for name in own)]
