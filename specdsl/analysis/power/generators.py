"""What each episode reports in one simulated study: drawn from a scenario, or resampled from real rows."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, Protocol

import numpy as np
from pydantic import BaseModel

from specdsl.analysis.data import Row, SourceRows
from specdsl.analysis.engine.frames import RESAMPLED, EpisodeFrame, SourceFrame
from specdsl.errors import InputError
from specdsl.methods.arrays.values import Floats, Ints, as_text
from specdsl.plan.analysis import Draw, Scenario
from specdsl.plan.episodes import PlannedEpisode
from specdsl.plan.expressions import TASK_FIELD, Aggregate, Apply, Column, walk
from specdsl.plan.model import Analysis
from specdsl.plan.spelling import spell
from specdsl.plan.task_fields import field_at

Columns = dict[str, list[Any]]
ScoredAgainst = Mapping[str, set[str]]  # for each column, the task fields that are read with it


class EpisodeGenerator(Protocol):
    means: dict[str, Floats]  # what each drawn amount averages, for each episode
    notes: list[str]

    def draw(self, rng: np.random.Generator) -> Columns: ...


def _task_numbers(episodes: Sequence[PlannedEpisode]) -> Ints:
    numbers: dict[str, int] = {}
    return np.array(
        [numbers.setdefault(episode.task.id, len(numbers)) for episode in episodes], dtype=np.intp
    )


@dataclass(frozen=True)
class _Distribution:
    draw: Draw
    centre: Floats  # for a bernoulli, the latent value below which it is true
    spread: Floats

    def sample(self, rng: np.random.Generator, tasks: Ints) -> list[Any]:
        """A task's episodes share part of a latent normal value, which gives them the correlation `icc`."""
        icc = float(self.draw.icc)
        shared, own = rng.standard_normal((2, len(tasks)))
        latent = math.sqrt(icc) * shared[tasks] + math.sqrt(1 - icc) * own
        if self.draw.distribution == "bernoulli":
            return list((latent < self.centre).tolist())
        if self.draw.distribution == "normal":
            return list((self.centre + self.spread * latent).tolist())
        return list((self.centre * np.exp(self.spread * latent - self.spread**2 / 2)).tolist())


def _distribution(name: str, draw: Draw, frame: EpisodeFrame) -> _Distribution:
    """Evaluates a draw's parameters for each episode, and refuses any that is out of range."""
    limits: dict[str, list[tuple[float, float]]] = {
        "bernoulli": [(0, 1)],
        "normal": [(-math.inf, math.inf), (0, math.inf)],
    }
    ranges = limits.get(draw.distribution, [(0, math.inf)] * 2)
    parameters = []
    for expr, (low, high) in zip(draw.parameters, ranges, strict=True):
        values = frame.evaluate(expr)
        if (bad := np.flatnonzero(~((low <= values.data) & (values.data <= high)))).size:
            found = (
                values.reason(bad[0])
                or f"it is {values.data[bad[0]]:g} for episode {frame.episodes[bad[0]].id}"
            )
            hint = "A probability lies between 0 and 1. A spread, and a lognormal's mean, cannot be negative."
            raise InputError(f"`draw {name}` cannot use `{spell(expr)}`: {found}.", hint)
        parameters.append(values.data)
    if draw.distribution != "bernoulli":
        return _Distribution(draw, *parameters)
    edges = {0.0: -math.inf, 1.0: math.inf}
    thresholds = [edges[p] if p in edges else NormalDist().inv_cdf(p) for p in parameters[0].tolist()]
    return _Distribution(draw, np.array(thresholds), parameters[0])


def scored_against(analysis: Analysis) -> ScoredAgainst:
    """`says(reply, task.answer)` gives {"reply": {"task.answer"}}."""
    found: dict[str, set[str]] = {}
    for names in _read_together(analysis):
        fields = {name for name in names if name.startswith(TASK_FIELD)}
        for name in names - fields:
            found.setdefault(name, set()).update(fields)
    return found


def _read_together(part: object) -> Iterator[set[str]]:
    """The columns of each expression over one row, and of each aggregate's arguments, in a part of a plan."""
    if isinstance(part, Apply | Aggregate):
        nodes = [node for argument in part.arguments for node in walk(argument)]
        if not any(isinstance(node, Aggregate) for node in nodes):
            yield {node.name for node in nodes if isinstance(node, Column)}
    if isinstance(part, BaseModel):
        part = vars(part)
    for inner in part.values() if isinstance(part, Mapping) else part if isinstance(part, tuple) else ():
        yield from _read_together(inner)


def _fields_of(rows: Sequence[Row], names: set[str], episodes: Sequence[PlannedEpisode]) -> Columns:
    """Each row's task fields: those that it holds, or else those of the planned task with its id."""
    if not names:
        return {}
    planned = {episode.task.id: episode.task.fields for episode in episodes}
    tasks = [
        {
            **planned.get(as_text(row.get("task")), {}),
            **{key.removeprefix(TASK_FIELD): cell for key, cell in row.items() if key.startswith(TASK_FIELD)},
        }
        for row in rows
    ]
    return {
        RESAMPLED + name: [field_at(task, name.removeprefix(TASK_FIELD)) for task in tasks] for name in names
    }


class PilotGenerator:
    """Matches each task to a random pilot task, and gives each episode one of its rows in the same cell.

    A reply is right only for its own question, so the fields that it is scored against come with it.
    """

    def __init__(
        self,
        what: str,
        rows: Sequence[Row],
        columns: Columns,
        episodes: Sequence[PlannedEpisode],
        scored: ScoredAgainst,
    ) -> None:
        if not rows:
            raise InputError(f"{what} has no rows to resample.")
        fields = _fields_of(rows, {field for name in columns for field in scored.get(name, ())}, episodes)
        self.columns, self.notes = columns | fields, []
        keys = []
        for name in ["arm", *sorted({name for episode in episodes for name in episode.levels})]:
            wanted = {as_text(level) for episode in episodes if (level := episode.key(name)) is not None}
            if not (absent := wanted - {as_text(row.get(name)) for row in rows}):
                keys.append(name)
            elif len(wanted) > 1:
                self.notes.append(
                    f"{what} has no rows for {name} = {min(absent)}, so `{name}` has no effect on its draws."
                )
        self._cells = [tuple(as_text(episode.key(name)) for name in keys) for episode in episodes]
        self._tasks = _task_numbers(episodes).tolist()
        self._pools: dict[tuple[str | None, tuple[str, ...]], list[int]] = {}
        for number, row in enumerate(rows):
            cell = tuple(as_text(row.get(name)) for name in keys)
            for task in (as_text(row.get("task")), None):
                self._pools.setdefault((task, cell), []).append(number)
        self._pilot_tasks = sorted({task for task, _ in self._pools if task is not None})
        if fields:  # a pair is scored against one task's fields, so it must not mix two tasks' rows
            cells = set(self._cells)
            whole = [task for task in self._pilot_tasks if all((task, cell) in self._pools for cell in cells)]
            self._pilot_tasks = whole or self._pilot_tasks
        for episode, cell in zip(episodes, self._cells, strict=True):
            if (None, cell) not in self._pools:
                raise InputError(
                    f"{what} has no row like episode {episode.id}.", f"Rows are matched on {', '.join(keys)}."
                )
        self.means = {name: self._averages(cells) for name, cells in columns.items() if name.endswith("cost")}

    def _averages(self, cells: Sequence[Any]) -> Floats:
        amounts = {cell: [cells[row] or 0.0 for row in self._pools[None, cell]] for cell in set(self._cells)}
        averages = {cell: math.fsum(found) / len(found) for cell, found in amounts.items()}
        return np.array([averages[cell] for cell in self._cells])

    def draw(self, rng: np.random.Generator) -> Columns:
        matched = rng.integers(len(self._pilot_tasks), size=len(self._tasks)).tolist()
        picked = []
        for task, cell, chance in zip(
            self._tasks, self._cells, rng.random(len(self._tasks)).tolist(), strict=True
        ):
            pool = self._pools.get((self._pilot_tasks[matched[task]], cell)) or self._pools[None, cell]
            picked.append(pool[int(chance * len(pool))])
        return {name: [cells[row] for row in picked] for name, cells in self.columns.items()}


def pilot_generator(
    rows: Sequence[Row], episodes: Sequence[PlannedEpisode], scored: ScoredAgainst
) -> EpisodeGenerator:
    """Each row holds an episode's keys, its task's fields, its `status` and what it reported.

    A row that is `not_run` was missing from an imported file. It is drawn too, unless its whole task or arm
    is missing, since that is also how a small pilot looks.
    """
    present = {(key, row[key]) for row in rows if row.get("status") != "not_run" for key in ("arm", "task")}
    listed, rows = rows, [row for row in rows if {("arm", row["arm"]), ("task", row["task"])} <= present]
    keys = {"arm", "task", *(name for episode in episodes for name in episode.levels)}
    names = sorted({name for row in rows for name in row if not name.startswith(TASK_FIELD)} - keys)
    generator = PilotGenerator(
        "The pilot", rows, {name: [row.get(name) for row in rows] for name in names}, episodes, scored
    )
    if len(rows) < len(listed):
        generator.notes.append(
            f"The pilot's files lack whole tasks or arms, {len(listed) - len(rows):,} of {len(listed):,} "
            "episodes. The simulation supposes that the study's files will not."
        )
    return generator


class ScenarioGenerator:
    def __init__(
        self,
        scenario: Scenario,
        sources: Mapping[str, SourceRows],
        episodes: Sequence[PlannedEpisode],
        scored: ScoredAgainst,
    ) -> None:
        frame, draws = EpisodeFrame(episodes), scenario.draws.items()
        self._tasks = _task_numbers(episodes)
        self._drawn = {name: _distribution(name, draw, frame) for name, draw in draws if draw.source is None}
        self._resampled = []
        for source in sorted({draw.source for _, draw in draws if draw.source is not None}):
            if sources[source].unavailable:
                raise InputError(f"Source `{source}` cannot be resampled: {sources[source].unavailable}")
            rows = SourceFrame(source, sources[source].rows)
            columns = {
                name: rows.column(Column(type=draw.type, name=name)).cells(draw.type)
                for name, draw in draws
                if draw.source == source
            }
            self._resampled.append(PilotGenerator(f"Source `{source}`", rows.rows, columns, episodes, scored))
        self.means = {name: drawn.centre for name, drawn in self._drawn.items()}
        self.means |= {name: mean for part in self._resampled for name, mean in part.means.items()}
        self.notes = [note for part in self._resampled for note in part.notes]

    def draw(self, rng: np.random.Generator) -> Columns:
        columns = {name: drawn.sample(rng, self._tasks) for name, drawn in self._drawn.items()}
        for part in self._resampled:
            columns |= part.draw(rng)
        return columns
