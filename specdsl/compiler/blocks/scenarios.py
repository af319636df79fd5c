"""`scenario NAME { draw COLUMN = ... }`: the assumed results that `specdsl power` simulates."""

from dataclasses import replace
from decimal import Decimal
from functools import partial

from specdsl.compiler.calls import bind
from specdsl.compiler.forms import Form, read_block
from specdsl.compiler.typecheck import units
from specdsl.compiler.typecheck.catalog import Catalog, compile_blocks
from specdsl.compiler.typecheck.checker import each
from specdsl.compiler.typecheck.choices import method_call
from specdsl.compiler.typecheck.expressions import check
from specdsl.compiler.typecheck.names import column
from specdsl.compiler.typecheck.scope import Scope
from specdsl.compiler.typecheck.shapes import row_value
from specdsl.compiler.typecheck.signatures import share
from specdsl.compiler.typecheck.typed import Abandoned, Field, Typed
from specdsl.diagnostics import Problem, did_you_mean
from specdsl.methods.parameters import Parameter, optional
from specdsl.plan.analysis import Draw, Scenario
from specdsl.plan.comparisons import RESULTS
from specdsl.plan.expressions import Apply, Constant
from specdsl.syntax import tree
from specdsl.syntax.tree import Block, Named, Node

DISTRIBUTIONS = {
    "bernoulli": (Parameter("p"), optional("icc")),
    "normal": (Parameter("mean"), Parameter("sd"), optional("icc")),
    "lognormal": (Parameter("mean"), Parameter("sigma"), optional("icc")),
    "resample": (Parameter("source"),),
}


def compile_scenarios(catalog: Catalog) -> dict[str, Scenario]:
    return compile_blocks(catalog, "scenario", _scenario)


def _scenario(catalog: Catalog, block: Block) -> Scenario:
    read = read_block(catalog.context, block, Form, named=("draw",), read_by="analysis")
    items = sorted(read.contents.named, key=lambda item: item.name.name)
    if not items and read.sound:
        hint = "Add `draw passed = bernoulli(50%)` for each column that the rules read."
        raise Problem("missing-setting", "This scenario draws nothing.", read.heading, hint)
    draws = each(catalog.context, (partial(_draw, catalog, item) for item in items))
    return Scenario(draws={item.name.name: draw for item, draw in zip(items, draws, strict=True)})


def _draw(catalog: Catalog, item: Named) -> Draw:
    target = _target(catalog, item.name)
    call = method_call(catalog.context, item.value, "draw", DISTRIBUTIONS)
    distribution = call.function.name
    given = bind(call, DISTRIBUTIONS[distribution])
    settings: dict[str, object] = {"distribution": distribution, "type": target.type}
    if distribution == "resample":
        return Draw.model_validate({**settings, "source": _source(catalog, given["source"], target)})
    fitting = ("bool", "number") if distribution == "bernoulli" else ("number", "money", "duration")
    labels = tuple(target.levels or ()) if target in catalog.judged else ()
    if target.type not in fitting and not (
        distribution == "bernoulli" and (len(labels) == 2 or labels == RESULTS)
    ):
        message = f"`{distribution}` cannot draw `{target.name}`, which is {units.DESCRIPTIONS[target.type]}."
        hint = (
            "`bernoulli` draws true or false, `normal` and `lognormal` draw amounts, and `resample` anything."
        )
        hint += " `bernoulli` also draws a judge that compares, or that has two labels." * bool(labels)
        raise Problem("wrong-type", message, call.function.span, hint)
    scope = Scope(catalog.names, catalog.keys(catalog.all_stages), "A scenario")
    icc = share(check(given.pop("icc"), scope), "icc") if "icc" in given else Decimal(0)
    drawn = column(scope, target, item.name.span)
    steps = (partial(_parameter, scope, name, node, drawn) for name, node in given.items())
    parameters = tuple(typed.expr for typed in each(catalog.context, steps))
    return Draw.model_validate({**settings, "parameters": parameters, "icc": icc})


def _target(catalog: Catalog, name: tree.Name) -> Field:
    schema = catalog.episodes(catalog.all_stages)
    fields = {**{later: Field(later, kind) for later, kind in schema.later.items()}, **schema.fields}
    drawable = {key: field for key, field in fields.items() if not field.planned and key != "status"}
    if name.name in drawable:
        return drawable[name.name]
    if catalog.context.broken & {name.name, "environment"}:
        raise Abandoned
    message = f"`{name.name}` is not a column that an episode reports."
    raise Problem("unknown-name", message, name.span, did_you_mean(name.name, drawable))


def _parameter(scope: Scope, name: str, node: Node, drawn: Typed) -> Typed:
    typed = row_value(check(node, scope), f"`{name}`")
    if name in ("p", "sigma"):
        typed = units.plain_number(typed, f"`{name}`")
    else:
        typed = units.same_unit(replace(drawn, span=typed.span), typed, f"`{name}`")[1]
    for choice in _constant_choices(typed):
        if name == "p":
            share(choice, name)
        elif name != "mean" and isinstance(choice.expr, Constant) and Decimal(choice.expr.value) < 0:
            raise Problem("out-of-range", f"`{name}` cannot be negative.", choice.span, "It is a spread.")
    return typed


def _constant_choices(typed: Typed) -> list[Typed]:
    if isinstance(typed.expr, Apply) and typed.expr.function == "if":
        return [choice for part in typed.parts[1:] for choice in _constant_choices(part)]
    return [typed] if typed.shape == "constant" else []


def _source(catalog: Catalog, node: Node, target: Field) -> str:
    name = node.name if isinstance(node, tree.Name) else ""
    if name not in catalog.sources:
        hint = did_you_mean(name, catalog.sources) or 'Declare one: `source pilot = file("pilot.csv")`.'
        raise Problem("bad-source", "`resample` takes the name of a source.", node.span, hint)
    if (table := catalog.sources[name]) is None:
        raise Abandoned
    if table.source.kind not in ("file", "run"):
        message = f"`{name}` has no rows before this study runs."
        raise Problem("bad-source", message, node.span, "Resample a `file(...)` or a `run(...)`.")
    found = table.schema.find(target.name)
    if found is None or target.type == "any" or not found.reads_as(target.type):
        message = f"`{name}` has no column `{target.name}` that is {units.DESCRIPTIONS[target.type]}."
        raise Problem("bad-source", message, node.span, did_you_mean(target.name, table.schema.fields))
    return name
