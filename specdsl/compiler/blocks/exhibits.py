"""`table`, `plot` and `report`: what the verdict shows beside its claims."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Annotated, Literal

from pydantic import BeforeValidator

from specdsl.compiler import values
from specdsl.compiler.blocks.labels import check_labels
from specdsl.compiler.blocks.selections import Selected, SelectionForm, select
from specdsl.compiler.blocks.templates import check_syntax
from specdsl.compiler.constants import fold, follow_lets
from specdsl.compiler.forms import Form, Many, Raw, Read, Words, missing_setting, read_block, read_value
from specdsl.compiler.typecheck import units
from specdsl.compiler.typecheck.catalog import Catalog, compile_blocks
from specdsl.compiler.typecheck.checker import each, items_of
from specdsl.compiler.typecheck.expressions import check_condition, key_name
from specdsl.compiler.typecheck.names import unknown_estimate
from specdsl.compiler.typecheck.scope import attempt
from specdsl.compiler.typecheck.shapes import one_value, row_value
from specdsl.compiler.typecheck.typed import Abandoned, Dimension, Typed, keys_of
from specdsl.diagnostics import Problem, did_you_mean
from specdsl.plan.analysis import Plot, Report, Table
from specdsl.plan.expressions import Expr, Key
from specdsl.plan.model import Analysis
from specdsl.syntax import tree
from specdsl.syntax.tree import Block, Node


class TableForm(SelectionForm):
    columns: Raw
    by: Raw = None
    when: Raw = None


class PlotForm(SelectionForm):
    kind: Literal["heatmap", "line", "bar", "forest"]
    title: Words = ""
    x: Raw = None
    y: Raw = None
    value: Raw = None
    contour: Raw = None
    estimates: Many[Words] | None = None


class ReportForm(Form):
    template: Raw = None
    withhold: Many[Words] = ()
    labels: Annotated[Mapping[str, Words], BeforeValidator(values.as_map)] = {}


_ROW_SETTINGS = ("from", "rows", "where", "across", "pair", "x", "y", "value")
_PLOT_SETTINGS = {
    "heatmap": (("x", "y", "value"), (*_ROW_SETTINGS, "contour")),
    "line": (("x", "value"), _ROW_SETTINGS),
    "bar": (("x", "value"), _ROW_SETTINGS),
    "forest": ((), ("estimates",)),
}


def compile_tables(catalog: Catalog) -> dict[str, Table]:
    return compile_blocks(catalog, "table", _table)


def compile_plots(catalog: Catalog) -> dict[str, Plot]:
    return compile_blocks(catalog, "plot", _plot)


def _table(catalog: Catalog, block: Block) -> Table:
    read = read_block(catalog.context, block, TableForm, read_by="analysis")
    if read.form is None or read.form.columns is None:
        raise Abandoned
    selected = select(catalog, block, read, read.form.by)
    when = None
    with attempt(catalog.context):
        when = None if read.form.when is None else _when(selected, read.form.when)
    columns = _columns(selected, read.form.columns)
    selection = selected.close()
    return Table(selection=selection, by=keys_of(selected.scope.group), columns=columns, when=when)


def _when(selected: Selected, node: Node) -> Expr:
    when = one_value(
        check_condition(node, replace(selected.scope, group=()), "`when`"), "`when`", (), reduce_with="any"
    )
    selected.checked.append(when)
    return when.expr


def _columns(selected: Selected, written: Node) -> tuple[Key, ...]:
    context = selected.catalog.context
    listed = follow_lets(context, written)
    nodes = (
        [node for _, node in listed.entries] if isinstance(listed, tree.Map) else items_of(context, written)
    )
    if not nodes:
        raise Problem("wrong-type", "`columns` is empty.", written.span, "List what the table shows.")
    checked = each(context, (partial(selected.check, node) for node in nodes))
    names = (
        [name.name for name, _ in listed.entries]
        if isinstance(listed, tree.Map)
        else map(key_name, nodes, checked)
    )
    of_rows = not selected.scope.group and any(typed.shape == "row" for typed in checked)
    shaped = each(context, (partial(_cell, selected, typed, of_rows) for typed in checked))
    columns: dict[str, Key] = {}
    for name, typed in zip(names, shaped, strict=True):
        if name in columns:
            raise Problem("repeated-key", f"`{name}` is listed twice.", typed.span, "Keep one.")
        columns[name] = Key(name=name, value=typed.expr)
    return tuple(columns.values())


def _cell(selected: Selected, typed: Typed, of_rows: bool) -> Typed:
    if not of_rows:
        return one_value(typed, "Under `by`, a column", selected.scope.group)
    selected.needs_rows = True
    selected.check_names_no_arm(typed, "A column")
    return row_value(typed, "Beside columns of rows, a column", "To aggregate, give the table `by`.")


def _plot(catalog: Catalog, block: Block) -> Plot:
    context = catalog.context
    read = read_block(context, block, PlotForm, read_by="analysis")
    if read.form is None:
        raise Abandoned
    form = read.form
    required, allowed = _PLOT_SETTINGS[form.kind]
    for name, setting in read.contents.settings.items():
        if name not in (*allowed, "kind", "title"):
            message = f"A {form.kind} plot has no `{name}`."
            context.error("unknown-setting", message, setting.name.span, did_you_mean("", allowed))
    if absent := [name for name in required if name not in read.contents.settings]:
        raise Abandoned if read.contents.unknown else missing_setting(block, absent[0])
    if form.kind == "forest":
        return Plot(kind=form.kind, title=form.title, estimates=_forest_rows(catalog, block, read))
    return _plot_of_rows(select(catalog, block, read, None), form)


def _forest_rows(catalog: Catalog, block: Block, read: Read[PlotForm]) -> tuple[str, ...]:
    known = catalog.names.estimates
    assert read.form is not None
    if not read.form.estimates:
        bounded = [name for name, declared in known.items() if declared is None or "lower" in declared.fields]
        if not known:
            hint = "A forest plot draws estimates, and this spec has none."
            raise missing_setting(block, "estimates", hint) if read.sound else Abandoned
        return tuple(sorted(bounded or known))
    for name in read.form.estimates:
        if name not in known:
            catalog.context.report(unknown_estimate(catalog.names, name, read.span("estimates")))
    return tuple(dict.fromkeys(read.form.estimates))


def _plot_of_rows(selected: Selected, form: PlotForm) -> Plot:
    context = selected.catalog.context
    written = {name: node for name, node in {"x": form.x, "y": form.y}.items() if node is not None}
    axes = each(context, (partial(_axis, selected, name, node) for name, node in written.items()))
    if len({axis.name for axis in axes}) < len(axes):
        raise Problem(
            "repeated-key", "`x` and `y` are the same.", written["y"].span, "Plot two different keys."
        )
    selected.group_by(axes)
    drawn = {
        name: node
        for name, node in {"value": form.value, "contour": form.contour}.items()
        if node is not None
    }
    heights = each(context, (partial(_height, selected, name, node) for name, node in drawn.items()))
    selection = selected.close()
    keys = dict(zip((*written, *drawn), (*keys_of(selected.scope.group), *heights), strict=True))
    return Plot.model_validate({"kind": form.kind, "title": form.title, "selection": selection, **keys})


def _axis(selected: Selected, name: str, node: Node) -> Dimension:
    keys = selected.grouping_keys(node, f"`{name}`")
    if len(keys) != 1:
        raise Problem("wrong-shape", f"`{name}` takes one key.", node.span, "Put a second key on `y`.")
    return keys[0]


def _height(selected: Selected, name: str, node: Node) -> Key:
    typed = selected.check(node)
    shown = key_name(node, typed)
    return Key(
        name=shown, value=units.amount(one_value(typed, f"`{name}`", selected.scope.group), f"`{name}`").expr
    )


def compile_report(catalog: Catalog, analysis: Analysis) -> Report:
    context, template = catalog.context, None
    block = next(iter(context.blocks("report")), None)
    read = None if block is None else read_block(context, block, ReportForm, read_by="analysis")
    if read is None or read.form is None:
        return Report()
    with attempt(context):
        template = None if read.form.template is None else _template(catalog, read.form.template)
    if not all(word.strip() for word in read.form.withhold):
        context.error("wrong-type", "`withhold` lists an empty word.", read.span("withhold"), "Leave it out.")
    withhold, labels = tuple(sorted(set(read.form.withhold))), dict(sorted(read.form.labels.items()))
    if labels and not context.failed:  # a block with errors is missing from the analysis
        check_labels(catalog, analysis, labels, read.span("labels"))
    return Report(template=template, withhold=withhold, labels=labels)


def _template(catalog: Catalog, node: Node) -> str:
    file = fold(catalog.context, node, "analysis")
    if not isinstance(file, values.File):
        message = f"`template` must be a file, but this is {values.describe(file)}."
        raise Problem("wrong-type", message, node.span, 'Write `template = file("mine.md.j2")`.')
    check_syntax(
        read_value(catalog.context, "template", node, values.as_text, "analysis"), file.path, node.span
    )
    return file.path
