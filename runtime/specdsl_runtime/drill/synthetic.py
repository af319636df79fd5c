"""Made-up results for a whole study. They copy calls, steps and text from the drilled episodes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from random import Random

from specdsl.analysis.data import EpisodeRow
from specdsl.analysis.layout import planned_episodes
from specdsl.plan.additions import later_columns
from specdsl.plan.base import Cell, Type
from specdsl.plan.episodes import PlannedEpisode, Status, metered_columns
from specdsl.plan.model import Plan
from specdsl_environments.imported import ImportedOutcome

_VALUES: dict[Type, tuple[Cell, ...]] = {
    "bool": (True, False),
    "number": (1, 2, 3),
    "money": (0.01, 0.02, 0.03),
    "duration": (1.0, 2.0, 3.0),
    "text": ("1", "0"),
}
# Half of a partial run finishes, and the rest ends in every other way.
_PARTIAL: tuple[Status, ...] = (*("finished",) * 5, "error", "limit", "cut", "invalid", "not_run")
_MOST_COPIED = 5  # calls and steps of one episode


def imported_outcomes(plan: Plan, episodes: Sequence[PlannedEpisode]) -> dict[str, ImportedOutcome]:
    generator, measures = Random(0), plan.design.measures
    return {
        episode.id: ImportedOutcome(
            "finished", {name: generator.choice(_VALUES[kind]) for name, kind in measures.items()}
        )
        for episode in episodes
    }


def made_up_rows(plan: Plan, drilled: Sequence[EpisodeRow]) -> dict[str, list[EpisodeRow]]:
    """Each kind of data, by its name."""
    generator, episodes = Random(0), planned_episodes(plan.design)
    examples: dict[str, list[EpisodeRow]] = defaultdict(list)
    for row in sorted(drilled, key=lambda row: row.status != "finished"):
        examples[row.episode.stage].append(row)
    choices = {stage: _choices(plan, stage, rows) for stage, rows in examples.items()}

    def row_for(episode: PlannedEpisode, *, constant: bool) -> EpisodeRow:
        example = examples[episode.stage][0]
        values = {
            n: own[0] if constant else generator.choice(own) for n, own in choices[episode.stage].items()
        }
        calls, steps = example.calls[:_MOST_COPIED], example.steps[:_MOST_COPIED]
        endless = plan.design.stage(episode.stage).environment.calendar_time
        return EpisodeRow(episode, "limit" if endless else "finished", values, calls, steps)

    random = [row_for(episode, constant=False) for episode in episodes]
    return {
        "random": random,
        "constant": [row_for(episode, constant=True) for episode in episodes],
        "partial": [_ended_as(plan, row, generator.choice(_PARTIAL)) for row in random],
        "empty": [EpisodeRow(episode, "not_run", {}) for episode in episodes],
    }


def with_unknowns_of(
    plan: Plan, drilled: Sequence[EpisodeRow], made_up: Sequence[EpisodeRow]
) -> list[EpisodeRow]:
    """The made-up rows, less each column that a drilled episode of the same arm left unknown."""
    columns = {name for row in made_up for name in row.values} - plan.analysis.judges.keys()
    unknown: dict[tuple[str, str], set[str]] = defaultdict(set)
    for row in drilled:
        if plan.analysis.missing.treatment(row.status).action == "keep":
            unknown[row.episode.stage, row.episode.arm] |= {n for n in columns if row.values.get(n) is None}
    return [
        replace(row, values={**row.values, **dict.fromkeys(unknown[row.episode.stage, row.episode.arm])})
        for row in made_up
    ]


def _choices(plan: Plan, stage: str, drilled: Sequence[EpisodeRow]) -> dict[str, tuple[Cell, ...]]:
    imported = plan.design.stage(stage).environment.imports_results
    metered = {} if imported else metered_columns(plan.design.models) | later_columns(plan, "episodes")
    columns = metered | plan.design.measures
    choices = {name: _VALUES[kind] for name, kind in columns.items()}
    for name in (name for name, kind in columns.items() if kind == "text"):
        seen = [row.values[name] for row in drilled if row.values.get(name) is not None]
        choices[name] = tuple(dict.fromkeys(seen)) or choices[name]
    return choices | {name: judge.labels for name, judge in plan.analysis.judges.items()}


def _ended_as(plan: Plan, row: EpisodeRow, status: Status) -> EpisodeRow:
    if status == "not_run":
        return EpisodeRow(row.episode, status, {})
    status = row.status if status == "finished" else status
    lost = plan.design.measures if status in ("error", "cut") else ()
    return replace(row, status=status, values={n: value for n, value in row.values.items() if n not in lost})
