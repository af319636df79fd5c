"""The public tables, column by column. docs/sql.md describes them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any

from specdsl.analysis.evaluate import episode_values, let_values
from specdsl.analysis.run_record import RunRecord
from specdsl.plan import expressions
from specdsl.plan.base import Cell
from specdsl.plan.episodes import CALL_COLUMNS, PlannedEpisode, metered_columns
from specdsl.plan.model import Plan
from specdsl.records.base import Event
from specdsl.records.codec import detail
from specdsl.records.stages import ProbeRan
from specdsl.report import formatting
from specdsl.report.analysis_json import criteria_met
from specdsl.report.run_facts import events, run_statuses, versions
from specdsl.report.say import SayWriter
from specdsl_runtime.store.loading import SqlColumn, inferred

_TYPES = {"bool": "BOOLEAN", "number": "DOUBLE", "money": "DOUBLE", "duration": "DOUBLE", "text": "VARCHAR"}
_COUNT_TYPES = {**_TYPES, "number": "BIGINT"}  # what the meter counts is whole
_GROUP = {"name": "VARCHAR", "amended": "BOOLEAN", "group_label": "VARCHAR", "key": "JSON"}
_FIGURES = {
    **dict.fromkeys(("value", "lower", "upper", "p", "p_adjusted"), "DOUBLE"),
    "n": "BIGINT",
    "reason": "VARCHAR",
}


def tables(record: RunRecord) -> Iterator[tuple[str, list[SqlColumn]]]:
    statuses = _statuses(record)
    missing = record.registered.plan.analysis.missing
    counted = [missing.counts(status) for status in statuses]
    scores = [missing.treatment(status).scores for status in statuses]
    episodes = [row.episode for row in record.data.episodes]
    outcome = [SqlColumn("status", "VARCHAR", statuses), SqlColumn("counted", "BOOLEAN", counted)]
    measured = _measured(record, scores)
    yield "episodes", [*_keys(record.plan, episodes), *outcome, *measured, *_context(record)]
    yield "attempts", _attempts(record)
    yield "calls", _calls(record)
    yield "steps", _steps(record, counted)
    yield "probes", _probes(record)
    yield "events", _events(record)
    yield ("estimates", _from_rows({**_GROUP, **_FIGURES, "secondary": "BOOLEAN"}, _estimates(record)))
    decided = {"outcome": "VARCHAR", "criteria": "JSON", "say": "VARCHAR", "reason": "VARCHAR"}
    yield "claims", _from_rows(_GROUP | decided | {"caveats": "JSON", "post_hoc": "BOOLEAN"}, _claims(record))


def caveats_table(record: RunRecord) -> list[SqlColumn]:
    types = {**_GROUP, "kind": "VARCHAR", "code": "VARCHAR", "text": "VARCHAR", "acknowledged": "VARCHAR"}
    rows = (
        (*_group(name, bool(amended), result.by, decision.key), kind, one.code, one.text, one.acknowledged)
        for amended, version in enumerate(versions(record))
        if version.results
        for kind, rules in (("claim", version.results.claims), ("gate", version.results.gates))
        for name, result in rules.items()
        for decision in result.groups
        for one in decision.caveats
    )
    return _from_rows(types, rows)


def _statuses(record: RunRecord) -> Sequence[Cell]:
    if record.registered.results is not None:
        return run_statuses(record)
    status = expressions.Column(type="text", name="status")
    return episode_values(record.registered.plan, record.data, {"status": status})["status"]


def _from_rows(types: Mapping[str, str], rows: Iterable[Sequence[Any]]) -> list[SqlColumn]:
    held = list(rows)
    return [SqlColumn(name, kind, [row[at] for row in held]) for at, (name, kind) in enumerate(types.items())]


def _attributes(types: Mapping[str, str], things: Sequence[Any]) -> list[SqlColumn]:
    return [SqlColumn(name, kind, map(attrgetter(name), things)) for name, kind in types.items()]


def _entries(name: str, rows: Sequence[Mapping[str, Any]]) -> Iterator[Any]:
    return (row.get(name) for row in rows)


def _keys(plan: Plan, episodes: Sequence[PlannedEpisode | None]) -> list[SqlColumn]:
    def cells(name: str) -> list[Cell]:
        return [episode.key(name) if episode else None for episode in episodes]

    levels: dict[str, list[Cell]] = {}
    for stage in plan.design.stages:
        for name, factor in stage.factors.items():
            levels.setdefault(name, []).extend(factor.levels)
    return [
        *(SqlColumn(name, "VARCHAR", cells(name)) for name in ("episode", "stage", "arm")),
        *(SqlColumn(name, inferred(name, levels[name]).type, cells(name)) for name in sorted(levels)),
        SqlColumn("task", "VARCHAR", cells("task")),
        SqlColumn("seed", "BIGINT", cells("seed")),
    ]


def _measured(record: RunRecord, scores: Sequence[Mapping[str, Cell]]) -> list[SqlColumn]:
    plan = record.plan
    values = [
        {**row.values, **scored} if scored else row.values
        for row, scored in zip(record.data.episodes, scores, strict=True)
    ]
    types = {name: _TYPES[kind] for name, kind in plan.design.measures.items()}
    types |= dict.fromkeys(plan.analysis.judges, "VARCHAR")
    columns = [SqlColumn(name, kind, _entries(name, values)) for name, kind in types.items()]
    for name, cells in let_values(plan, record.data, plan.analysis.columns).items():
        kind = plan.analysis.columns[name].type
        columns.append(inferred(name, cells) if kind == "any" else SqlColumn(name, _TYPES[kind], cells))
    return columns


def _context(record: RunRecord) -> list[SqlColumn]:
    """What the meter, the schedule and the task file add to each episode."""
    design, rows = record.plan.design, record.data.episodes
    values = [row.values for row in rows]
    taken = {*design.measures, *record.plan.analysis.columns}
    metered = {name: kind for name, kind in metered_columns(design.models).items() if name not in taken}
    lets, fields = [row.episode.lets for row in rows], [row.episode.task.fields for row in rows]
    let_names = sorted(
        {name for stage in design.stages for one in stage.schedule.batches for name in one.lets}
    )
    field_names = sorted({name for stage in design.stages for task in stage.tasks for name in task.fields})
    return [
        *(SqlColumn(name, _COUNT_TYPES[kind], _entries(name, values)) for name, kind in metered.items()),
        *(inferred(name, _entries(name, lets)) for name in let_names),
        SqlColumn("batch", "BIGINT", [row.episode.batch for row in rows]),
        *(inferred(f"task.{name}", _entries(name, fields)) for name in field_names),
    ]


def _keys_of(record: RunRecord, ids: Sequence[str | None]) -> list[SqlColumn]:
    """An amendment may have dropped an episode from the plan; its spend still names it."""
    known = {
        row.episode.id: row.episode for data in (record.registered.data, record.data) for row in data.episodes
    }
    _, *keys = _keys(record.plan, [known.get(one or "") for one in ids])
    return [SqlColumn("episode", "VARCHAR", ids), *keys]


def _attempts(record: RunRecord) -> list[SqlColumn]:
    types = {
        "attempt": "BIGINT",
        "status": "VARCHAR",
        "started": "TIMESTAMP",
        "duration": "DOUBLE",
        "error": "VARCHAR",
    }
    return [*_keys_of(record, [one.episode for one in record.attempts]), *_attributes(types, record.attempts)]


def _calls(record: RunRecord) -> list[SqlColumn]:
    calls = list(record.calls)
    types = {
        "attempt": "BIGINT",
        "purpose": "VARCHAR",
        "role": "VARCHAR",
        "state": "VARCHAR",
        "used": "BOOLEAN",
        "time": "TIMESTAMP",
        "reserved": "DOUBLE",
    }
    usage = [call.columns for call in calls]
    return [
        *_attributes({"id": "BIGINT"}, calls),
        *_keys_of(record, [call.episode for call in calls]),
        *_attributes(types, calls),
        *(
            SqlColumn(name, _COUNT_TYPES[kind], _entries(name, usage))
            for name, kind in CALL_COLUMNS.items()
            if name not in types
        ),
        *_attributes({"error": "VARCHAR"}, calls),
    ]


def _steps(record: RunRecord, counted: Sequence[bool]) -> list[SqlColumn]:
    held = list(zip(record.data.episodes, counted, strict=True))
    steps = [step for row, _ in held for step in row.steps]
    declared = {
        name: _TYPES[kind]
        for stage in record.plan.design.stages
        for name, kind in stage.environment.step_columns.items()
    }
    own = [SqlColumn(name, kind, _entries(name, steps)) for name, kind in declared.items()]
    own += [
        inferred(name, _entries(name, steps))
        for name in sorted({name for step in steps for name in step} - set(declared))
    ]
    added = [
        *_keys(record.plan, [row.episode for row, _ in held for _ in row.steps]),
        SqlColumn("counted", "BOOLEAN", [counts for row, counts in held for _ in row.steps]),
        SqlColumn("step", "BIGINT", [place for row, _ in held for place in range(1, len(row.steps) + 1)]),
    ]
    # As in the language, a step's own column hides its episode's.
    hidden = {column.name for column in own} - {"episode"}
    return [*(column for column in added if column.name not in hidden), *own]


def _probes(record: RunRecord) -> list[SqlColumn]:
    readings = events(record, ProbeRan)
    types = {
        "name": "VARCHAR",
        "moment": "VARCHAR",
        "stage": "VARCHAR",
        "batch": "BIGINT",
        "output": "JSON",
        "error": "VARCHAR",
    }
    return [*_numbers_and_times(readings), *_attributes(types, readings)]


def _events(record: RunRecord) -> list[SqlColumn]:
    found = record.events
    return [
        *_numbers_and_times(found),
        *_attributes({"type": "VARCHAR"}, found),
        SqlColumn("detail", "JSON", map(detail, found)),
    ]


def _numbers_and_times(found: Sequence[Event]) -> list[SqlColumn]:
    return [*_attributes({"n": "BIGINT"}, found), SqlColumn("time", "TIMESTAMP", map(attrgetter("t"), found))]


def _group(name: str, amended: bool, by: Sequence[str], key: Sequence[Cell]) -> tuple[Any, ...]:
    return name, amended, formatting.group(by, key) or None, dict(zip(by, key, strict=True)) or None


def _estimates(record: RunRecord) -> Iterator[tuple[Any, ...]]:
    for amended, version in enumerate(versions(record)):
        for name, result in version.results.estimates.items() if version.results else ():
            for figures in result.groups:
                found = (getattr(figures, field) for field in _FIGURES)
                yield *_group(name, bool(amended), result.by, figures.key), *found, result.secondary


def _claims(record: RunRecord) -> Iterator[tuple[Any, ...]]:
    for amended, version in enumerate(versions(record)):
        if version.results is None:
            continue
        writer = SayWriter(version.plan, version.results)
        for name, result in version.results.claims.items():
            for decision in result.groups:
                said = writer.say(result.by, decision).text or None
                group = _group(name, bool(amended), result.by, decision.key)
                caveats = [{"code": caveat.code, "text": caveat.text} for caveat in decision.caveats]
                yield (
                    *group,
                    decision.outcome,
                    criteria_met(decision),
                    said,
                    decision.reason,
                    caveats,
                    bool(amended or decision.post_hoc),
                )
