"""Turns the state's episodes into the rows that the analysis reads."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cache, partial

from specdsl.analysis.data import EpisodeRow, Row
from specdsl.analysis.layout import acting_roles, planned_episodes
from specdsl.plan.base import Cell
from specdsl.plan.comparisons import ORDERS
from specdsl.plan.episodes import CALL_COLUMNS, USAGE_COLUMNS, PlannedEpisode
from specdsl.plan.model import Plan
from specdsl_runtime.control.compact_rows import PackedRow, RowView
from specdsl_runtime.control.episode_state import CallState, EpisodeState
from specdsl_runtime.control.later_columns import CALL_VALUES, LaterColumns
from specdsl_runtime.control.ledger import NANO
from specdsl_runtime.control.state import RunState, fingerprint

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
def _call_values(later: frozenset[str]) -> dict[str, Callable[[CallState], Cell]]:
    return _CALL_VALUES | {name: value for name, value in CALL_VALUES.items() if name in later}


def call_columns(call: CallState, later: frozenset[str] = frozenset()) -> Row:
    """With the later columns of these names."""
    return RowView(call, _call_values(later))


def _usage(calls: Sequence[CallState]) -> dict[str, Cell]:
    """USAGE_COLUMNS. One unknown part makes a total unknown."""
    usages = [call.usage for call in calls if call.usage]
    priced = all(call.state == "settled" for call in calls)
    tokens = {
        name: sum(getattr(usage, name) for usage in usages) if len(usages) == len(calls) else None
        for name in _TOKENS
        if name in USAGE_COLUMNS
    }
    return {
        "cost": sum(call.worth.cost for call in calls) / NANO if priced else None,
        "calls": len(calls),
        "truncated_calls": sum(call.finish_reason == "length" for call in calls),
        **tokens,
    }


def _metered(roles: Collection[str], progress: EpisodeState) -> dict[str, Cell]:
    values: dict[str, Cell] = {"duration": progress.seconds, "attempts": progress.attempt}
    total = _usage(progress.used) if roles else {}
    values |= total
    for role in roles:
        calls = [call for call in progress.used if call.role == role]
        usage = total if len(calls) == len(progress.used) else _usage(calls)
        values |= {_by_role(role, name): value for name, value in usage.items()}
        values[_by_role(role, "model")] = ", ".join(sorted({call.model or "" for call in calls})) or None
    return values


@cache
def _by_role(role: str, column: str) -> str:
    return f"{role}_{column}"  # one string for all episodes


def _row(
    progress: EpisodeState, roles: Collection[str], imported: set[str], later: LaterColumns
) -> EpisodeRow:
    if progress.row is None:
        ran = progress.attempt > 0 and progress.episode.stage not in imported
        values = {**_metered(roles, progress), **progress.measures} if ran else progress.measures
        calls = tuple(call_columns(call, later.calls) for call in progress.used)
        values = PackedRow({**later.values(progress, roles), **values}) if ran else values
        progress.row = EpisodeRow(progress.episode, progress.status, values, calls, later.steps(progress))
    return progress.row


def _roles(state: RunState) -> list[str]:
    return list(dict.fromkeys([*acting_roles(state.registered), *acting_roles(state.plan)]))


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
