"""The columns of the page's list of episodes. Those that claims read come first."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from specdsl.analysis.data import EpisodeRow
from specdsl.analysis.estimates import estimates_in, expressions_of
from specdsl.analysis.evaluate import let_values
from specdsl.analysis.run_record import RunRecord, Version
from specdsl.plan.additions import later_columns
from specdsl.plan.bars import criteria
from specdsl.plan.base import Cell, Type
from specdsl.plan.episodes import metered_columns
from specdsl.plan.expressions import TASK_FIELD, Column, Expr, walk
from specdsl.plan.model import Plan
from specdsl.report.labels import label
from specdsl.report.lets import folded
from specdsl.report.page.columns import ColumnRole, ListColumn
from specdsl.report.reasons import REASON, episode_reasons
from specdsl.report.run_facts import version_statuses
from specdsl.report.text import as_text

POST_HOC = ":post_hoc"  # ends the name of a column that an amendment gives other values
_FEWEST_MEASURES, _MOST_READ = 3, 6  # shown at first
_QUESTION = re.compile(r"question|prompt|problem|query|input|instruction", re.IGNORECASE)
_EXPECTED = re.compile(r"answers?|expected(_\w+)?|target|gold(_\w+)?|reference|solution|label", re.IGNORECASE)


def episode_columns(record: RunRecord, rows: Sequence[EpisodeRow]) -> list[ListColumn]:
    """Until the run ends, only keys and statuses: all else could reveal an outcome."""
    plan, keys = record.plan, _keys(record.plan, rows)
    columns = _judged(record, record.registered, rows)
    if record.amended and record.amended.results:
        columns = _beside(columns, _judged(record, record.amended, rows))
    state = [column for column in columns if column.role == "state"]
    if record.status in ("running", "paused"):
        return [*keys, *state]
    columns = [column for column in columns if column.role != "state"]
    columns += _reported(plan, rows, {column.name for column in columns})
    read = _read_by_rules(record.registered.plan) + (_read_by_rules(plan) if record.amended else [])
    first = sorted(
        (replace(one, role="read") for one in columns if one.name.removesuffix(POST_HOC) in read),
        key=lambda one: read.index(one.name.removesuffix(POST_HOC)),
    )
    rest = [column for column in columns if column.name.removesuffix(POST_HOC) not in read]
    cost = [replace(one, shown=True) for one in rest if one.name == "cost"]
    filling = [one.name for one in rest if one.role == "measure"][: max(0, _FEWEST_MEASURES - len(first))]
    return [
        keys[0],
        *(replace(one, shown=at < _MOST_READ or one.name == "cost") for at, one in enumerate(first)),
        *(one for one in state if not one.name.startswith(REASON)),
        *cost,
        *keys[1:],
        *(replace(one, shown=one.name in filling) for one in rest if one.name != "cost"),
        *(one for one in state if one.name.startswith(REASON)),
        *_task_fields(plan, rows),
    ]


def _keys(plan: Plan, rows: Sequence[EpisodeRow]) -> list[ListColumn]:
    stages = plan.design.stages
    factors = sorted({name for stage in stages for name in stage.factors})
    lets = sorted({name for stage in stages for batch in stage.schedule.batches for name in batch.lets})
    return [
        ListColumn(
            name, label(plan, name), "key", [row.episode.key(name) for row in rows], shown=name == "episode"
        )
        for name in dict.fromkeys(("episode", "stage", "arm", *factors, "task", "seed", *lets))
    ]


def _judged(record: RunRecord, version: Version, rows: Sequence[EpisodeRow]) -> list[ListColumn]:
    """The columns that depend on which plan is asked: statuses, lets and judges' labels."""
    plan, own = version.plan, version.data.episodes
    places = {row.episode.id: place for place, row in enumerate(own)}
    picks = [places.get(row.episode.id) for row in rows]

    def column(name: str, role: ColumnRole, cells: Sequence[Cell], unit: str = "") -> ListColumn:
        picked = [None if place is None else cells[place] for place in picks]
        shown = role == "state" and any(cell is not None for cell in picked)
        return ListColumn(name, label(plan, name), role, picked, unit, shown)

    columns = [column("counted", "state", version.results.counted)] if version.results else []
    columns.append(column("status", "state", version_statuses(version)))
    reasons = [reason or None for reason in episode_reasons(record, version)]
    columns.append(replace(column(REASON, "state", reasons), label="reason"))
    if record.status in ("running", "paused"):
        return columns
    lets = plan.analysis.columns
    columns += [
        column(name, "measure", cells, lets[name].type)
        for name, cells in let_values(plan, version.data, lets).items()
    ]
    columns += [
        column(name, "measure", [row.values.get(name) for row in own]) for name in plan.analysis.judges
    ]
    scores = [plan.analysis.missing.treatment(status).scores for status in version_statuses(version)]
    for name in sorted({name for scored in scores for name in scored} - {one.name for one in columns}):
        cells = [scored.get(name, row.values.get(name)) for row, scored in zip(own, scores, strict=True)]
        columns.append(column(name, "measure", cells, plan.design.measures.get(name, "")))
    return columns


def _beside(registered: list[ListColumn], amended: list[ListColumn]) -> list[ListColumn]:
    """Where the two plans differ, both columns, each with a label that says whose it is."""
    later = {column.name: column for column in amended}
    columns = []
    for column in registered:
        other = later.pop(column.name, None)
        if other is None or other.cells == column.cells:
            columns.append(column)
        else:
            columns += [replace(column, label=f"{column.label} (registered)"), _post_hoc(other)]
    return columns + [_post_hoc(column) for column in later.values()]


def _post_hoc(column: ListColumn) -> ListColumn:
    return replace(column, name=column.name + POST_HOC, label=f"{column.label} (post hoc)")


def _reported(plan: Plan, rows: Sequence[EpisodeRow], taken: set[str]) -> list[ListColumn]:
    usage: dict[str, Type] = {**metered_columns(plan.design.models), **later_columns(plan, "episodes")}
    columns = []
    for name, unit in {**plan.design.measures, **usage, **plan.design.measures}.items():
        cells = [row.values.get(name) for row in rows]
        measured = name in plan.design.measures
        if name not in taken and (measured or any(cell is not None for cell in cells)):
            columns.append(
                ListColumn(name, label(plan, name), "measure" if measured else "usage", cells, unit)
            )
    return columns


def _rule_expressions(plan: Plan) -> Iterator[Expr]:
    """Those of the claims and then the gates, and of every estimate that they reach."""
    analysis, seen = plan.analysis, set()
    rules = [*analysis.claims.values(), *analysis.gates.values()]
    waiting = [expr for rule in rules for _, _, expr in criteria(rule)]
    if not rules:
        waiting = [expr for estimate in analysis.estimates.values() for expr in expressions_of(estimate)]
    while waiting:
        yield (expr := waiting.pop(0))
        reached = [name for name in estimates_in([expr]) if name not in seen]
        seen.update(reached)
        waiting[:0] = [part for name in reached for part in expressions_of(analysis.estimates[name])]


def _read_by_rules(plan: Plan) -> list[str]:
    """Each let by its own name, and then what the lets are made of."""
    exprs = list(_rule_expressions(plan))
    exprs = [*(folded(expr, plan.analysis.columns) for expr in exprs), *exprs]
    return list(dict.fromkeys(node.name for expr in exprs for node in walk(expr) if isinstance(node, Column)))


def _task_fields(plan: Plan, rows: Sequence[EpisodeRow]) -> Iterator[ListColumn]:
    """The expected answer is a field that scoring reads and the prompt does not, or one named like it."""
    names = dict.fromkeys(name for row in rows for name in row.episode.task.fields)
    settings = [stage.environment.settings for stage in plan.design.stages]
    prompts = json.dumps([settings, [arm.overrides for arm in plan.design.arms]], default=str)
    scoring = [*plan.analysis.columns.values()]
    scoring += [key.value for judge in plan.analysis.judges.values() for key in judge.sees]
    scored = {node.name for expr in scoring for node in walk(expr) if isinstance(node, Column)}
    asked = [name for name in names if re.search(rf"task\.{re.escape(name)}\b", prompts)]
    asked = asked or [name for name in names if _QUESTION.fullmatch(name)]
    expected = [name for name in names if _EXPECTED.fullmatch(name) and name not in asked]
    expected = expected or [name for name in names if TASK_FIELD + name in scored and name not in asked]
    for name in names:
        role: ColumnRole = "question" if name in asked else "expected" if name in expected else "task"
        values = (row.episode.task.fields.get(name) for row in rows)
        cells = [as_text(value) if isinstance(value, list | dict) else value for value in values]
        yield ListColumn(TASK_FIELD + name, label(plan, TASK_FIELD + name), role, cells)
