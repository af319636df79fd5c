"""What a name stands for: a column, a key, a symbol, an estimate's result or a probe's reading."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, get_args

from specdsl.compiler.typecheck import units
from specdsl.compiler.typecheck.operators import unknown_level
from specdsl.compiler.typecheck.scope import Names, Scope
from specdsl.compiler.typecheck.typed import Abandoned, Field, Typed, names_of
from specdsl.diagnostics import Hint, Problem, closest, did_you_mean, listing
from specdsl.plan.episodes import USAGE_COLUMNS
from specdsl.plan.expressions import TASK_FIELD, Column, Reading, Result
from specdsl.readers.names import find_name
from specdsl.syntax import tree
from specdsl.syntax.tree import Span

ResultField = Literal["value", "lower", "upper", "p", "p_adjusted", "n"]
RESULT_FIELDS: tuple[ResultField, ...] = get_args(ResultField)
_MOMENTS = {"before": "before_batch", "after": "after_batch", "last": None}
_SHARED_KEYS = ("task", "seed", "stage")
_HOW_TO_GET = {
    "lower": "Give it an `interval`.",
    "upper": "Give it an `interval`.",
    "p": "Give it a `test`.",
    "p_adjusted": "Give it a `test`, and list it among the `members` of a `family`.",
}


def column(scope: Scope, field: Field, span: Span) -> Typed:
    if scope.pair_columns is not None and scope.qualifier is None:
        shared = field.planned or field.name in (*_SHARED_KEYS, *scope.pair_columns)
        if not shared or field.name in (scope.across, "episode"):
            raise bare_in_pair(scope, field.name, span)
    expr = Column(type=field.type, name=field.name, qualifier=scope.qualifier)
    return Typed(expr, span, "row", field=field, any_unit=field.flexible and field.type == "number")


def bare_in_pair(scope: Scope, name: str, span: Span) -> Problem:
    if name == scope.across:
        message = f"Under `pair`, a row holds several levels of `{name}`, so it has none of its own."
        return Problem("bare-column-in-pair", message, span, f"Leave out `{name}`, or leave out `pair`.")
    if scope.let is not None:
        name, span = scope.let.name, scope.let.span
    message = f"Under `pair`, a row has one `{name}` for each {scope.across}."
    example = next(iter(scope.qualifiers or ()), scope.across.upper())
    hint = f"Say whose you mean, as in `{example}.{name}`. Only keys and task fields may be bare."
    return Problem("bare-column-in-pair", message, span, hint)


def is_readable(scope: Scope, name: str) -> bool:
    keys = names_of((*scope.series_keys, *scope.group))
    return name in scope.context.lets or scope.schema.find(name) is not None or name in keys


def undeclared(scope: Scope, node: tree.Name) -> Typed:
    """A name that is neither a column nor a let."""
    name = node.name
    for key in (*scope.series_keys, *scope.group):
        if key.name == name:
            return replace(key.value, span=node.span)
    if name in scope.names.estimates:
        message = f"`{name}` is an estimate, which has several results."
        raise Problem("wrong-type", message, node.span, f"Write `{name}.value`, or `.lower`, `.p` and so on.")
    if name in scope.names.probes:
        message = f"`{name}` is a probe, which has several readings."
        raise Problem("wrong-type", message, node.span, f"Write `{name}.last.FIELD`, `.before` or `.after`.")
    if (field := scope.schema.undeclared(name)) is not None:
        if name in scope.schema.later and not scope.schema.open:
            scope.names.later_read.add(name)
        return column(scope, field, node.span)
    if name in scope.names.symbols and scope.qualifier is None:
        return units.constant(name, node.span)
    raise unknown_name(scope, node)


def unknown_name(scope: Scope, node: tree.Name) -> Exception:
    name, schema = node.name, scope.schema
    if scope.context.broken & {name, "environment"}:
        return Abandoned()
    if schema.find(TASK_FIELD + name) is not None:
        hint = f"A task's field is written `task.{name}`."
    elif name in USAGE_COLUMNS and "status" in schema.fields:
        hint = f"No model is called here. If the environment reports it, declare `measure {name} = ...`."
    elif schema.keys_only and not closest(name, [*schema.fields, *scope.context.lets], cutoff=0.7):
        hint = f"This is worked out before the episode runs, from {listing(schema.fields)}."
    else:
        columns = [*reversed(list(schema.fields)), *schema.later]  # measures first
        otherwise = f"There are {listing(columns)}." if columns else "Check the columns that it selects."
        hint = did_you_mean(name, [*columns, *scope.context.lets, *schema.sql_words], otherwise)
    return Problem(
        "unknown-name", f"`{name}` is not a `let` or a column of {schema.description}.", node.span, hint
    )


def symbol_beside(scope: Scope, node: tree.Name, other: Typed) -> Typed | None:
    """The name as a symbol, if that is what it is when compared with `other`."""
    name, field = node.name, other.field
    if not units.reads_as(other, "text"):
        return None
    closed = field is not None and field.levels is not None and field.type == "text"
    if field is not None and closed and name in field.words:
        return units.constant(name, node.span)
    if is_readable(scope, name) or name in scope.names.estimates or name in scope.context.broken:
        return None
    if name in scope.names.symbols and not closed:
        return units.constant(name, node.span)
    if scope.schema.open:
        return None
    if name in scope.schema.later:
        if other.shape == "constant":
            return None
        # Beside another column it has always been a word, and an unchanged spec keeps its meaning.
        message = f"Beside another column, `{name}` stands for its own text, and not for the built-in column."
        hint = f'Write "{name}" for the text, or `default({name}, "")` for the column.'
        scope.context.warn("name-read-as-text", message, node.span, hint)
        return units.constant(name, node.span)
    if field is not None and field.listed:
        if name not in field.words:
            raise unknown_level(name, field, node.span)
    elif near := closest(name, [*scope.schema.fields, *scope.context.lets], cutoff=0.85):
        message = f"`{name}` is not a `let` or a column of {scope.schema.description}."
        hint = Hint.to("replace", f'Did you mean `{near}`? For text, write "{name}".', near, name)
        raise Problem("unknown-name", message, node.span, hint)
    return units.constant(name, node.span)


def task_field(scope: Scope, steps: Sequence[tuple[str | int, Span]], span: Span) -> Typed:
    """`task.a`, or a field inside it, such as `task.a.b[0]`."""
    first, place = steps[0]
    name = str(first)
    field = scope.schema.find("task" if name == "id" else TASK_FIELD + name)
    if field is not None:
        for step in steps[1:]:
            field = _inside(scope, field, *step)
        return column(scope, field, span)
    if "tasks" in scope.context.broken:
        raise Abandoned
    if scope.schema.task_field is None:
        message = f"Task fields cannot be read from {scope.schema.description}."
        raise Problem("unknown-name", message, span, f"There are {listing(scope.schema.fields)}.")
    hint = (
        scope.context.header_hint
        or did_you_mean(name, scope.schema.task_fields)
        or 'Fields come from a file: `tasks = file("tasks.csv")`.'
    )
    raise Problem("unknown-field", f"No task has a field `{name}`.", place, hint)


def _inside(scope: Scope, outer: Field, step: str | int, span: Span) -> Field:
    cells, nested = outer.cells or (), scope.schema.task_field
    keys = dict.fromkeys(key for cell in cells if isinstance(cell, dict) for key in cell)
    longest = max((len(cell) for cell in cells if isinstance(cell, list)), default=0)
    name = outer.name.removeprefix(TASK_FIELD)
    if nested and isinstance(step, int) and step < longest:
        return nested(f"{name}[{step}]")
    if nested and isinstance(step, str) and (key := find_name(step, keys)) is not None:
        return nested(f"{name}.{key}")
    spelt = f"[{step}]" if isinstance(step, int) else f".{step}"
    if not keys and not longest:
        raise Problem(
            "wrong-type", f"`{name}` is one value, and has no `{step}`.", span, f"Leave out `{spelt}`."
        )
    hint = did_you_mean(str(step), keys) or f"It is a list, whose items are `[0]` to `[{longest - 1}]`."
    raise Problem("unknown-field", f"No task has a field `{name}{spelt}`.", span, hint)


def qualified(scope: Scope, owner: tree.Name) -> Scope:
    name = owner.name
    if scope.qualifiers is not None and name not in scope.qualifiers:
        raise _unknown_owner(scope, owner)
    if scope.qualifier is not None:
        outer = scope.let or owner
        message = f"`{outer.name}` already says which {scope.across} it reads."
        raise Problem("nested-qualifier", message, outer.span, f"Leave out `{scope.qualifier}.`.")
    return replace(scope, qualifier=name)


def _unknown_owner(scope: Scope, owner: tree.Name) -> Exception:
    name = owner.name
    if name in scope.context.broken:
        return Abandoned()
    choices = [*(scope.qualifiers or ()), *(scope.names.estimates if scope.reads_estimates else ())]
    choices += scope.names.probes if scope.reads_probes else ()
    if (name in scope.names.symbols or name.isdigit()) and scope.qualifiers:
        message = f"`{name}` is not one of the `{scope.across}` levels that {scope.place} reads."
        hint = f"Use {listing(scope.qualifiers, 'or')}. To compare a factor's levels, set `across = FACTOR`."
        return Problem("unknown-qualifier", message, owner.span, hint)
    message = f"`{name}` is not an arm, an estimate or a probe that {scope.place} can read."
    return Problem("unknown-name", message, owner.span, did_you_mean(name, choices, None) or "Name a column.")


def result(scope: Scope, owner: tree.Name, attribute: tree.Name, span: Span) -> Typed:
    """`estimate.field`. It is a series over the estimate's keys that this block does not group by."""
    if not scope.reads_estimates:
        message = f"{scope.place} cannot read the estimate `{owner.name}`."
        raise Problem("unavailable-here", message, span, "It must be worked out from one episode alone.")
    field = next((field for field in RESULT_FIELDS if field == attribute.name), None)
    if field is None:
        message = f"An estimate has no `{attribute.name}`."
        raise Problem("unknown-result", message, attribute.span, did_you_mean(attribute.name, RESULT_FIELDS))
    declared = scope.names.estimates[owner.name]
    if declared is None:
        raise Abandoned
    if field not in declared.fields:
        raise absent_result(owner.name, field, attribute.span)
    value, measured = declared.value, field in ("value", "lower", "upper")
    type = "number" if value is None or not measured else units.unit(value)
    if field == "value" and value is not None and value.type == "bool":
        type = "bool"
    keys = tuple(key for key in declared.by if key.name not in names_of(scope.group))
    expr = Result(type=type, estimate=owner.name, field=field)
    any_unit = measured and (value is None or value.any_unit)
    return Typed(expr, span, "series" if keys else "scalar", keys, any_unit=any_unit)


def unknown_estimate(names: Names, name: str, span: Span) -> Problem:
    hint = did_you_mean(name, names.estimates) or f"Add `estimate {name} {{ value = ... }}`."
    return Problem("unknown-name", f"There is no estimate `{name}`.", span, hint)


def absent_result(estimate: str, field: str, span: Span) -> Problem:
    return Problem("unknown-result", f"`{estimate}` has no `{field}`.", span, _HOW_TO_GET[field])


def reading(scope: Scope, probe: tree.Name, path: Sequence[tree.Name], span: Span) -> Typed:
    """`probe.moment.field`, once the probe is known to run at that moment."""
    if not scope.reads_probes:
        message = f"{scope.place} cannot read the probe `{probe.name}`."
        raise Problem("unavailable-here", message, span, "Only a guard's `when` reads probes.")
    moment, *fields = path
    if moment.name not in _MOMENTS or not fields:
        message = "A probe is read by its moment, and then a field of what it printed."
        raise Problem(
            "bad-reading", message, span, f"Write `{probe.name}.last.FIELD`, `.before` or `.after`."
        )
    timing = scope.names.probes[probe.name]
    if timing is not None and (needed := _MOMENTS[moment.name]) and needed not in timing.at:
        message = f"`{probe.name}` has no `{moment.name}` reading, since it does not run at `{needed}`."
        raise Problem("bad-reading", message, moment.span, f"Add `{needed}` to its `at`, or read `.last`.")
    keys = tuple(field.name for field in fields)
    expr = Reading.model_validate({"type": "any", "probe": probe.name, "moment": moment.name, "path": keys})
    return Typed(expr, span, "scalar", field=Field(".".join(keys), "any"))
