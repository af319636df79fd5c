"""Seeded random results for any plan, to show that whatever compiles can be analysed."""

import random

from specdsl.analysis.data import EpisodeRow, RunData, SourceRows
from specdsl.analysis.layout import planned_episodes
from specdsl.plan.episodes import CALL_COLUMNS, metered_columns
from specdsl.readers.tables import read_table


def synthetic_data(compilation, *, words=("yes", "no"), failing=0.0):
    """`failing` is the share of episodes that end in an error, and of the others' values that are unknown."""
    plan, chance = compilation.plan, random.Random(1)
    labels = {name: judge.labels for name, judge in plan.analysis.judges.items()}

    def cell(name, type):
        if chance.random() < failing:
            return None
        if type == "text":
            return chance.choice(labels.get(name, words))
        return chance.random() < 0.5 if type == "bool" else chance.uniform(0.01, 1)

    def cells(columns):
        return {name: cell(name, type) for name, type in columns.items()}

    columns = metered_columns(plan.design.models) | plan.design.measures | dict.fromkeys(labels, "text")
    rows = []
    for episode in planned_episodes(plan.design):
        values = cells(columns) | dict.fromkeys(_arm_witnesses(plan), episode.arm)
        steps = [cells(plan.design.stage(episode.stage).environment.step_columns)]
        status = "error" if chance.random() < failing else "finished"
        rows.append(EpisodeRow(episode, status, values, [cells(CALL_COLUMNS)], steps))
    sources = {
        name: _source(compilation, source, rows, labels) for name, source in plan.analysis.sources.items()
    }
    return RunData(rows, sources)


def _arm_witnesses(plan):
    """The measure in `valid = loaded == arm`."""
    valid = plan.analysis.missing.valid
    return [] if valid is None else [valid.arguments[0].name]


def _source(compilation, source, rows, labels):
    if source.kind == "file":
        return SourceRows(read_table(compilation.files[source.path], source.path).rows())
    judge = next(iter(labels))
    return SourceRows(
        [{name: row.episode.key(name) for name in source.key} | {"label": row.values[judge]} for row in rows]
    )
