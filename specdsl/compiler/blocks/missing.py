"""`missing { ... }`: which episodes count."""

from decimal import Decimal

from specdsl.compiler import values
from specdsl.compiler.constants import follow_lets
from specdsl.compiler.forms import Form, Raw, Share, read_block, read_value
from specdsl.compiler.typecheck.catalog import Catalog
from specdsl.compiler.typecheck.expressions import check_condition
from specdsl.compiler.typecheck.operators import unknown_level
from specdsl.compiler.typecheck.scope import Scope, attempt
from specdsl.compiler.typecheck.shapes import row_value
from specdsl.diagnostics import Problem, did_you_mean
from specdsl.plan.additions import later_measures
from specdsl.plan.analysis import Missing, Treatment
from specdsl.plan.base import Level, Type
from specdsl.syntax import tree
from specdsl.syntax.tree import Node

_READERS = {"number": values.as_number, "money": values.as_money, "duration": values.as_duration}
_CHOICES = "Write `exclude`, `keep`, or `score(passed = false)`."


class MissingForm(Form):
    error: Raw = None
    limit: Raw = None
    valid: Raw = None
    min_counted: Share = Decimal("0.95")


def compile_missing(catalog: Catalog) -> Missing:
    context = catalog.context
    block = next(iter(context.blocks("missing")), None)
    read = None if block is None else read_block(context, block, MissingForm, read_by="analysis")
    form = read.form if read is not None and read.form is not None else MissingForm()
    if form.limit is None and (read is None or not read.contents.unknown):
        _check_limit_is_unreachable(catalog)
    treatments, valid = {}, None
    for status, node in {"error": form.error, "limit": form.limit}.items():
        with attempt(context):
            treatments[status] = Treatment() if node is None else _treatment(catalog, status, node)
    with attempt(context):
        if form.valid is not None:
            scope = Scope(catalog.names, catalog.episodes(catalog.all_stages), "`valid`", runs_code=False)
            valid = row_value(check_condition(form.valid, scope, "`valid`"), "`valid`").expr
    return Missing(**treatments, valid=valid, min_counted=form.min_counted)


def _check_limit_is_unreachable(catalog: Catalog) -> None:
    budget = next((budget for budget in catalog.design.budgets.values() if budget.per == "episode"), None)
    if budget is not None:
        stage = () if budget.stage is None else (f"stage {budget.stage}",)
        message = "An episode can run out of its own budget, and the spec does not say what that means."
        hint = "Add `missing { limit = score(passed = false) }`, or `limit = keep`, or `limit = exclude`."
        catalog.context.error(
            "limit-unspecified", message, catalog.context.span_of(*stage, "budget per_episode"), hint
        )


def _treatment(catalog: Catalog, status: str, written: Node) -> Treatment:
    node = follow_lets(catalog.context, written)
    word = node.name if isinstance(node, tree.Name) else node.value if isinstance(node, tree.Text) else ""
    if word in ("exclude", "keep"):
        return Treatment(action="keep" if word == "keep" else "exclude")
    if not isinstance(node, tree.Call) or node.function.name != "score":
        message = f"`{status}` cannot be `{catalog.context.source(written.span)}`."
        raise Problem("unknown-choice", message, written.span, _CHOICES)
    if node.arguments or node.where or node.by or not node.keywords:
        message = "`score` takes measures by name, each with its value."
        raise Problem("bad-arguments", message, node.span, "Write `score(passed = false)`.")
    scores: dict[str, Level] = {}
    for name, value in node.keywords:
        with attempt(catalog.context):
            if name.name in scores:
                raise Problem("bad-arguments", f"`{name.name}` is given twice.", name.span, "Keep one.")
            if (type := _scored_type(catalog, name)) is not None:
                scores[name.name] = _score(catalog, name.name, value, type)
    return Treatment(action="score", scores=dict(sorted(scores.items())))


def _scored_type(catalog: Catalog, name: tree.Name) -> Type | None:
    scorable: dict[str, Type] = {
        **catalog.design.measures,
        **{field.name: "text" for field in catalog.judged},
    }
    if name.name in scorable or catalog.context.broken & {name.name, "environment"}:
        return scorable.get(name.name)
    hint = did_you_mean(name.name, scorable) or f"Declare it: `measure {name.name} = bool`."
    if unit := later_measures(catalog.design).get(name.name):
        hint = f"To score it, declare it: `measure {name.name} = {unit}`."
    if name.name in catalog.context.lets:
        hint = f"`{name.name}` is a let. Score the measures that it reads, or test `status` inside it."
    raise Problem("unknown-name", f"`{name.name}` is not a measure.", name.span, hint)


def _score(catalog: Catalog, name: str, node: Node, type: Type) -> Level:
    if type == "bool":
        return read_value(catalog.context, name, node, values.as_bool, "analysis")
    if type == "text":
        text = read_value(catalog.context, name, node, values.as_text, "analysis")
        judge = next((field for field in catalog.judged if field.name == name and field.listed), None)
        if judge is not None and text not in judge.words:
            raise unknown_level(text, judge, node.span)
        return text
    number = read_value(catalog.context, name, node, _READERS[type], "analysis")
    return int(number) if number == int(number) and abs(number) <= values.LARGEST_WHOLE else float(number)
