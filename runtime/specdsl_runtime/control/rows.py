"""Turns the state's episodes into the rows that the analysis reads."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from operator import attrgetter

from specdsl.analysis.data import EpisodeRow, Row
from specdsl.analysis.layout import acting_roles, planned_episodes
from specdsl.plan.base import Cell
from specdsl.plan.comparisons import ORDERS
from specdsl.plan.episodes import CALL_COLUMNS, USAGE_COLUMNS, PlannedEpisode
from specdsl.plan.model import Plan
from specdsl_runtime.control.compact_rows import ListView, PackedRow, RowView
from specdsl_runtime.control.episode_state import CallState, EpisodeState
from specdsl_runtime.control.later_columns import CALL_VALUES, EPISODE_VALUES, USAGE_VALUES, LaterColumns
from specdsl_runtime.control.ledger import NANO
from specdsl_runtime.control.state import RunState, fingerprint

_EpisodeValue = Callable[[EpisodeState], Cell]

_TOKENS = [name for name in CALL_COLUMNS if name.endswith("_tokens")]


def _tokens(name: str, call: CallState) -> Cell:
    return getattr(call.usage, name) if call.usage else None


_CALL_VALUES: dict[str, Callable[[CallState], Cell]] = {
    "role": lambda call: call.role,
    "model": lambda call: call.model,
    "cost": lambda call: call.charged.cost / NANO if call.state == "settled" else None,
    **{name: partial(_tokens, name) for name in _TOKENS},
    "truncated": lambda call: None if call.reply_at is None else call.finish_reason == "length",
    "finish_reason": lambda call: call.finish_reason,
    "duration": lambda call: call.duration,
}


@cache
def call_row(later: frozenset[str]) -> Callable[[CallState], Row]:
    """Makes a call's row, with the later columns of these names."""
    columns = _CALL_VALUES | {name: value for name, value in CALL_VALUES.items() if name in later}
    return lambda call: RowView(call, columns)


def _token_total(name: str, calls: Sequence[CallState]) -> Cell:
    total = 0
    for call in calls:
        if not call.usage:
            return None
        total += getattr(call.usage, name)
    return total


def _cost(calls: Sequence[CallState]) -> Cell:
    total = 0
    for call in calls:
        if call.state != "settled":
            return None
        total += call.worth.cost
    return total / NANO


# USAGE_COLUMNS. One unknown part makes a total unknown.
_USAGE_VALUES: dict[str, Callable[[Sequence[CallState]], Cell]] = {
    "cost": _cost,
    "calls": len,
    "truncated_calls": lambda calls: sum(call.finish_reason == "length" for call in calls),
    **{name: partial(_token_total, name) for name in _TOKENS if name in USAGE_COLUMNS},
}


def _models(calls: Sequence[CallState]) -> Cell:
    return ", ".join(sorted({call.model or "" for call in calls})) or None


def _over_used(total: Callable[[Sequence[CallState]], Cell], role: str | None = None) -> _EpisodeValue:
    if role is None:
        return lambda progress: total(progress.used)

    def of_role(progress: EpisodeState) -> Cell:
        for call in (used := progress.used):
            if call.role != role:
                return total([call for call in used if call.role == role])
        return total(used)

    return of_role


def _measure(name: str, progress: EpisodeState) -> Cell:
    return progress.measures[name]


@lru_cache(maxsize=1024)
def _episode_values(
    roles: tuple[str, ...], later: frozenset[str], measures: tuple[str, ...]
) -> dict[str, _EpisodeValue]:
    """An episode's own measures hide the metered columns, and those hide the later ones."""
    values = dict(EPISODE_VALUES)
    for name, total in USAGE_VALUES.items():
        values |= {name: _over_used(total), **{f"{role}_{name}": _over_used(total, role) for role in roles}}
    values = {name: value for name, value in values.items() if name in later}
    values |= {"duration": attrgetter("seconds"), "attempts": attrgetter("attempt")}
    values |= {name: _over_used(total) for name, total in _USAGE_VALUES.items() if roles}
    for role in roles:
        totals = {**_USAGE_VALUES, "model": _models}
        values |= {f"{role}_{name}": _over_used(total, role) for name, total in totals.items()}
    return values | {name: partial(_measure, name) for name in measures}


def _row(
    progress: EpisodeState, roles: tuple[str, ...], imported: set[str], later: LaterColumns
) -> EpisodeRow:
    """It reads the episode's state, so it holds only until that changes."""
    if progress.row is None:
        values = progress.measures
        if progress.attempt > 0 and progress.episode.stage not in imported:
            values = RowView(progress, _episode_values(roles, later.episodes, tuple(values)))
        calls = ListView(progress.used, call_row(later.calls))
        progress.row = EpisodeRow(progress.episode, progress.status, values, calls, later.steps(progress))
    return progress.row


def _roles(state: RunState) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*acting_roles(state.registered), *acting_roles(state.plan)]))


def _imported_stages(state: RunState) -> set[str]:
    stages = (*state.registered.design.stages, *state.plan.design.stages)
    return {stage.name for stage in stages if stage.environment.imports_results}


def _labelled(plan: Plan, rows: list[EpisodeRow], state: RunState) -> list[EpisodeRow]:
    marks = {name: fingerprint(judge) for name, judge in plan.analysis.judges.items()}
    marks |= {n + ORDERS: marks[n] + ORDERS for n, judge in plan.analysis.judges.items() if judge.compare}
    if not marks:
        return rows
    graded = []
    for row in rows:
        labels = state.known[row.episode.id].labels if row.values else {}
        graded.append(
            replace(row, values=PackedRow({**row.values, **{n: labels.get(m) for n, m in marks.items()}}))
        )
    return graded


def rows_of(state: RunState, episodes: Sequence[EpisodeState]) -> list[EpisodeRow]:
    roles, imported = _roles(state), _imported_stages(state)
    later = LaterColumns.of(state.registered, state.plan)
    return _labelled(state.plan, [_row(progress, roles, imported, later) for progress in episodes], state)


def rows_in_force(state: RunState) -> list[EpisodeRow]:
    return rows_of(state, list(state.episodes.values()))


def registered_rows(state: RunState, planned: Sequence[PlannedEpisode] | None = None) -> list[EpisodeRow]:
    """The registered plan's episodes, of which only those run under its design have results."""
    omitted = state.registered_omitted
    if (
        planned is None
        and state.registered.design is state.plan.design
        and len(omitted) == len(state.omitted)
    ):
        planned = [progress.episode for progress in state.episodes.values()]
    elif planned is None:
        planned = [e for e in planned_episodes(state.registered.design) if e.id not in omitted]
    rows, roles, imported = [], _roles(state), _imported_stages(state)
    later = LaterColumns.of(state.registered, state.plan)
    for episode in planned:
        progress = state.known[episode.id]
        row = (
            EpisodeRow(episode, "not_run", {})
            if progress.off_design
            else _row(progress, roles, imported, later)
        )
        if row.episode is not episode or (progress.registered_status and not progress.off_design):
            row = replace(row, episode=episode, status=progress.registered_status or row.status)
        rows.append(row)
    return _labelled(state.registered, rows, state)
