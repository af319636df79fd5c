"""The settings that choose a block's rows: `from`, `rows`, `where`, `across`, `pair` and `by`."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from pydantic import Field as Setting

from specdsl.compiler.blocks.pairs import Pairing, pair_rows
from specdsl.compiler.constants import follow_lets
from specdsl.compiler.context import Context, label
from specdsl.compiler.forms import Form, Raw, Read, missing_setting
from specdsl.compiler.typecheck.catalog import Catalog
from specdsl.compiler.typecheck.checker import items_of
from specdsl.compiler.typecheck.expressions import check, check_condition, check_keys
from specdsl.compiler.typecheck.lookups import keys_of_estimates
from specdsl.compiler.typecheck.planned_rows import Planned, Rows
from specdsl.compiler.typecheck.schemas import Schema
from specdsl.compiler.typecheck.scope import Declared, Scope, attempt, values_in
from specdsl.compiler.typecheck.shapes import row_value, spell_names
from specdsl.compiler.typecheck.typed import (
    Abandoned,
    Dimension,
    Field,
    Typed,
    keys_of,
    names_of,
    own_columns,
)
from specdsl.diagnostics import Problem, did_you_mean, listing
from specdsl.methods.aggregates import AGGREGATES
from specdsl.plan.analysis import RowChoice, Selection
from specdsl.plan.expressions import Aggregate, Column, Expr, Result, walk
from specdsl.syntax import tree
from specdsl.syntax.tree import Block, Node, Span


class SelectionForm(Form):
    from_: Raw = Setting(None, alias="from")
    rows: RowChoice = "counted"
    where: Raw = None
    across: Raw = None
    pair: Raw = None


F = TypeVar("F", bound=SelectionForm)


@dataclass
class Selected:
    """A block's rows while its expressions are being checked. `close` gives their `Selection`."""

    catalog: Catalog
    block: Block
    form: SelectionForm
    selection: Selection
    scope: Scope
    checked: list[Typed] = field(default_factory=list)
    needs_rows: bool = False  # whether it reads rows that no expression shows
    sound: bool = True  # False once a fault leaves its rows in doubt
    planned: Planned | None = None
    rows: Rows = ()  # of `planned`; under `pair`, one for each pair

    def check(self, node: Node) -> Typed:
        typed = check(node, self.scope)
        self.checked.append(typed)
        return typed

    def keys(self, node: Node, place: str) -> tuple[Dimension, ...]:
        keys = check_keys(node, self.scope, place)
        for key in keys:
            self.check_names_no_arm(key.value, place)
        return keys

    def grouping_keys(self, node: Node, place: str) -> tuple[Dimension, ...]:
        """With no `from`, they may be the keys of the estimates that the block reads."""
        scope = self.scope
        if self.form.from_ is None:
            self.scope = replace(
                scope, series_keys=keys_of_estimates(self.catalog.names, values_in(self.block.items))
            )
        try:
            return self.keys(node, place)
        finally:
            self.scope = scope

    def group_by(self, keys: Sequence[Dimension]) -> None:
        self.scope = replace(self.scope, group=tuple(keys))

    def check_names_no_arm(self, typed: Typed, place: str) -> None:
        """Without `pair`, a row belongs to one arm, so what sorts all rows cannot name one."""
        named = next((column for column in own_columns(typed.expr) if column.qualifier), None)
        if named is not None and not self.scope.paired:
            message = f"{place} applies to every row, but `{named.qualifier}.{named.name}` is in some only."
            hint = (
                f"Set `pair`, or write `{self.scope.across} == {named.qualifier}` and a bare `{named.name}`."
            )
            raise Problem("arms-not-paired", message, typed.span, hint)
        self.checked.append(typed)

    @property
    def estimates_read(self) -> list[Declared]:
        nodes = (node for typed in self.checked for node in walk(typed.expr))
        names = sorted({node.estimate for node in nodes if isinstance(node, Result)})
        return [declared for name in names if (declared := self.catalog.names.estimates[name])]

    @property
    def reads_rows(self) -> bool:
        return self._uses_rows or any((self.form.from_, self.form.where, self.form.pair))

    @property
    def _uses_rows(self) -> bool:
        if self.needs_rows:
            return True
        aggregates = (node for typed in self.checked for node in typed.row_aggregates())
        return next(aggregates, None) is not None or bool(self.scope.group and not self.estimates_read)

    def close(self) -> Selection:
        """Runs the checks that need all of the block's expressions: stages, pairs and pooled tasks."""
        if not self.reads_rows:
            return self._rows_of_an_estimate()
        if (unused := self.form.where or self.form.pair) and not self._uses_rows and not self.scope.group:
            message = f"{self.scope.place} reads no rows of its own, so this would have no effect."
            raise Problem(
                "unavailable-here", message, unused.span, "Put it in the estimate that it is meant for."
            )
        self._check_own_keys()
        if self.form.from_ is None and len(self.selection.stages) > 1:
            hint = f"There are several stages. Name {listing(self.selection.stages, 'or')}, or list some."
            raise missing_setting(self.block, "from", hint)
        exprs = [typed.expr for typed in self.checked]
        self.selection = self.selection.model_copy(update={"qualifiers": self._qualifiers(exprs)})
        self.planned = self.catalog.planned(self.selection)
        if self.planned is not None:
            self.rows = self.planned.keeping(range(self.planned.size), self.selection.where, qualified=False)
            self._narrow_stages(self.planned)
        if self.form.pair is not None and self.planned is not None and self.sound:
            pairing = Pairing(self.planned, self.selection, self.scope, self.form.pair.span)
            pair, self.rows = pair_rows(pairing, self.rows, exprs)
            self.selection = self.selection.model_copy(update={"pair": pair})
        for part in (part for typed in self.checked for part in typed.walk()):
            if isinstance(part.expr, Aggregate) and AGGREGATES[part.expr.function].of_one_task:
                self._check_one_task(part, part.expr)
        return self.selection

    def _check_one_task(self, typed: Typed, node: Aggregate) -> None:
        planned = self.planned
        if planned is None or typed.over_series or (task := planned.column("task")) is None:
            return
        rows = planned.keeping(self.rows, node.where, qualified=False)
        keys = [*(key.value.expr for key in self.scope.group), *(key.value for key in node.by)]
        known = [key for key in keys if planned.knows(key, qualified=False)]
        if len(set(planned.labels(rows, [*known, task]))) > len(set(planned.labels(rows, known))):
            message = f"`{node.function}` is about one task's repeats, and here it would pool several tasks."
            raise Problem("pools-tasks", message, typed.span, f"Write `mean({node.function}(b, k by task))`.")

    def _rows_of_an_estimate(self) -> Selection:
        """A block that reads only estimates takes the rows and the groups of one of them."""
        wanted = names_of(self.scope.group)
        for declared in self.estimates_read:
            theirs = {key.name: key for key in declared.by}
            if theirs.keys() >= set(wanted):
                self.group_by([theirs[name] for name in wanted])
                self.selection = declared.estimate.selection
                return self.selection
        if not wanted:
            return self.selection
        keys = spell_names(self.scope.group)
        message = f"{self.scope.place} is grouped by {keys}, but no estimate that it reads is."
        span = self.scope.group[0].value.span
        raise Problem("wrong-shape", message, span, f"Give the estimate `by = {keys}` too.")

    def _check_own_keys(self) -> None:
        schema = self.scope.schema
        for key in self.scope.group:
            if not all(schema.find(c.name) or schema.undeclared(c.name) for c in own_columns(key.value.expr)):
                message = f"`{key.name}` is not a column of {schema.description}."
                raise Problem("unknown-name", message, key.value.span, "Name its table in `from`.")

    def _qualifiers(self, exprs: Sequence[Expr]) -> tuple[str, ...]:
        columns = (node for expr in exprs for node in walk(expr) if isinstance(node, Column))
        named = {column.qualifier for column in columns if column.qualifier is not None}
        if self.scope.qualifiers is None:
            return tuple(sorted(named))
        return tuple(q for q in self.scope.qualifiers if q in named or (self.scope.paired and not named))

    def _narrow_stages(self, planned: Planned) -> None:
        """`from = calls` cannot name a stage too, so its `where` says which stages it reads."""
        if self.selection.table in ("calls", "steps"):
            stages = planned.values(Column(type="text", name="stage"))
            kept = {stages[row] for row in self.rows}
            narrowed = tuple(stage for stage in self.selection.stages if stage in kept)
            self.selection = self.selection.model_copy(update={"stages": narrowed or self.selection.stages})


def select(catalog: Catalog, block: Block, read: Read[F], by: Node | None) -> Selected:
    """Raises if the rows cannot be told. A fault in `where` is reported, and checking goes on."""
    form = read.form
    if form is None or (form.from_ is None and read.contents.unknown and len(catalog.all_stages) > 1):
        raise Abandoned
    selection = _from(catalog, form.from_).model_copy(update={"rows": form.rows})
    if form.rows != "counted" and selection.table != "episodes":
        message = "`rows` chooses among episodes, and this block reads another table."
        hint = "Leave it out: calls, steps and sources hold what counted."
        raise Problem("unavailable-here", message, read.span("rows"), hint)
    schema = catalog.schema(selection)
    across, qualifiers = _across(catalog, selection, schema, form.across)
    scope = Scope(catalog.names, schema, f"`{label(block)}`", across, qualifiers, reads_estimates=True)
    selected = Selected(catalog, block, form, selection.model_copy(update={"across": across}), scope)
    if form.pair is not None:
        _pair(selected, form.pair)
    keys = None
    with attempt(catalog.context):
        keys = () if by is None else selected.grouping_keys(by, "`by`")
        selected.group_by(keys)
    if form.where is not None:
        with attempt(catalog.context):
            _filter(selected, form.where)
        selected.sound = selected.selection.where is not None
    if keys is None:
        raise Abandoned
    return selected


def _filter(selected: Selected, node: Node) -> None:
    where = row_value(check_condition(node, selected.scope, "`where`"), "`where`")
    selected.check_names_no_arm(where, "`where`")
    selected.selection = selected.selection.model_copy(update={"where": where.expr})


def _pair(selected: Selected, node: Node) -> None:
    scope = selected.scope
    if selected.selection.table in ("calls", "steps"):
        message = f"An episode has many {selected.selection.table}, so no key can pair them."
        raise Problem("pair-not-unique", message, node.span, "Pair episodes, and report a measure for each.")
    if scope.qualifiers is not None and len(scope.qualifiers) < 2:
        message = f"`pair` needs two levels of `{scope.across}` to compare, and there are not two here."
        hint = "To pair a factor's named levels instead of arms, set `across = FACTOR`."
        raise Problem("no-pairs", message, node.span, hint)
    keys = check_keys(node, replace(scope, qualifiers=(), reads_estimates=False), "`pair`")
    if not keys:
        raise Problem("pair-not-unique", "`pair` is empty.", node.span, "Write `pair = [task, seed]`.")
    columns = {column.name for column in own_columns(*(key.value.expr for key in keys))}
    selected.scope = replace(scope, pair_columns=columns)
    selected.selection = selected.selection.model_copy(update={"pair": keys_of(keys)})


def _from(catalog: Catalog, node: Node | None) -> Selection:
    if node is None:
        return Selection(stages=catalog.all_stages)
    tables = [*catalog.all_stages, *catalog.sources, "calls", "steps"]
    items = [node] if isinstance(node, tree.Name) and node.name in tables else items_of(catalog.context, node)
    named = [_table_name(catalog.context, item, tables) for item in items]
    if named and set(named) <= set(catalog.all_stages):
        return Selection(stages=tuple(stage for stage in catalog.all_stages if stage in named))
    if len(named) != 1:
        hint = "For the calls or steps of one stage, write `from = steps` and `where = stage == NAME`."
        raise Problem("bad-from", "`from` takes one table, or a list of stages.", node.span, hint)
    if named[0] == "calls" and not catalog.design.models and not catalog.context.broken:
        raise Problem("bad-from", "This study calls no model.", node.span, "Read its episodes instead.")
    if named[0] in ("calls", "steps"):
        return Selection(table="calls" if named[0] == "calls" else "steps", stages=catalog.all_stages)
    if catalog.sources[named[0]] is None:
        raise Abandoned
    return Selection(table="source", source=named[0])


def _table_name(context: Context, written: Node, tables: Sequence[str]) -> str:
    for node in (written, follow_lets(context, written)):
        name = node.name if isinstance(node, tree.Name) else node.value if isinstance(node, tree.Text) else ""
        if name in tables:
            return name
    if name in context.broken:
        raise Abandoned
    message = f"`{context.source(written.span)}` is not a stage, a source, `calls` or `steps`."
    raise Problem("bad-from", message, written.span, did_you_mean(name, tables))


def _across(
    catalog: Catalog, selection: Selection, schema: Schema, node: Node | None
) -> tuple[str, Sequence[str] | None]:
    """The column whose values qualify others, and those values in plan order."""
    written = None if node is None else follow_lets(catalog.context, node)
    name = "arm" if written is None else written.name if isinstance(written, tree.Name) else ""
    column = schema.find(name) or schema.undeclared(name)
    if column is not None and column.type == "any" and name:
        return name, None
    if column is not None and name == "seed" and column.planned and column.levels is not None:
        seeds = (
            seed for stage in catalog.design.stages if stage.name in selection.stages for seed in stage.seeds
        )
        return name, [str(seed) for seed in dict.fromkeys(seeds)]
    if (
        column is None
        or not column.planned
        or not column.listed
        or (column.type != "text" and name != "seed" and not _is_numbered(column))
    ):
        if node is None:
            return name, ()
        raise _bad_across(catalog, schema, name, node.span)
    if column.levels is None:
        return column.name, sorted(column.words)
    stages = [stage for stage in catalog.design.stages if stage.name in selection.stages]
    present = {arm for stage in stages for arm in stage.arms} if stages and name == "arm" else column.levels
    present = selection.stages if stages and name == "stage" else present
    return name, list(dict.fromkeys(str(level) for level in column.levels if level in present))


def _is_numbered(column: Field) -> bool:
    """Whether each level can stand before a dot, as in `3.passed`."""
    return column.levels is not None and all(type(level) is int and level >= 0 for level in column.levels)


def _bad_across(catalog: Catalog, schema: Schema, name: str, span: Span) -> Exception:
    if name in catalog.context.broken:
        return Abandoned()
    usable = [
        n for n, f in schema.fields.items() if f.planned and f.type == "text" and f.listed and n != "task"
    ]
    hint = did_you_mean(name, usable)
    if schema.find(name) is not None:
        side = f"mean(x where {name} == ... by task)"
        hint = f"Name the levels, or pair two of them by task, with no `pair`: `mean({side} - {side})`."
    message = "`across` needs `seed`, or a factor whose levels are names or whole numbers from 0 up."
    return Problem("bad-across", message, span, hint)
