"""The whole analysis of a run."""

from collections.abc import Mapping

import numpy as np

from specdsl.analysis import exhibits
from specdsl.analysis.cautions import find_cautions
from specdsl.analysis.data import RunData
from specdsl.analysis.engine.dataset import Dataset
from specdsl.analysis.estimates import Estimates
from specdsl.analysis.filters import is_known_test, result_columns
from specdsl.analysis.interim.analyses import as_analysed
from specdsl.analysis.interim.history import histories
from specdsl.analysis.results import EstimateResult, Results
from specdsl.analysis.rules import decide, estimates_read
from specdsl.plan.analysis import SqlSource
from specdsl.plan.base import Cell
from specdsl.plan.expressions import Apply, Expr, walk
from specdsl.plan.model import Plan


def analyse(plan: Plan, data: RunData) -> Results:
    return results_of(estimates_of(plan, data), data)


def estimates_of(plan: Plan, data: RunData) -> Estimates:
    """On the episodes that the last analysis of each stage uses."""
    return Estimates(Dataset(plan, as_analysed(plan, data)))


def results_of(estimates: Estimates, data: RunData) -> Results:
    """`data` has every planned episode, and the statuses in the results follow it."""
    analysis, dataset = estimates.analysis, estimates.dataset
    statuses, counted = dataset.statuses, dataset.counted.tolist()
    if dataset.data.analyses:
        used = {episode.id for episode, counts in zip(dataset.episodes, counted, strict=True) if counts}
        statuses = Dataset(dataset.plan, data).statuses
        counted = [row.episode.id in used for row in data.episodes]
    rules = (*analysis.gates.values(), *analysis.claims.values())
    primary = {name for rule in rules for name in estimates_read(estimates, rule)}
    claims = {name: decide(estimates, name, rule, gate=False) for name, rule in analysis.claims.items()}
    return Results(
        statuses=tuple(statuses),
        counted=tuple(counted),
        estimates={
            name: EstimateResult(
                tuple(key.name for key in estimate.by), tuple(estimates.figures(name)), name not in primary
            )
            for name, estimate in analysis.estimates.items()
        },
        gates={name: decide(estimates, name, rule, gate=True) for name, rule in analysis.gates.items()},
        claims=claims,
        tables={name: exhibits.table(estimates, block) for name, block in analysis.tables.items()},
        plots={name: exhibits.plot(estimates, block) for name, block in analysis.plots.items()},
        cautions=tuple(find_cautions(estimates)),
        interim=dict(histories(estimates, data)),
    )


def let_values(plan: Plan, data: RunData, lets: Mapping[str, Expr]) -> dict[str, list[Cell]]:
    """As `episode_values`, but nothing is filled in for a result of an episode that does not count.

    It would read as a wrong answer. Release 0.1.0 filled it in, and a registered query may rely on that.
    """
    found = episode_values(plan, data, lets)
    queried = any(isinstance(source, SqlSource) for source in plan.analysis.sources.values())
    filled = {name: parts for name, expr in lets.items() if (parts := _filled_in(expr))}
    if not filled or queried or data.rules_version == 1:
        return found
    dataset = Dataset(plan, data)
    for name, parts in filled.items():
        for part in (part for part in parts if result_columns(dataset, "episodes", part)):
            for place in np.flatnonzero(dataset.frame.evaluate(part).unknown & ~dataset.counted).tolist():
                found[name][place] = None
    return found


def _filled_in(expr: Expr) -> list[Expr]:
    """The parts of a value that it gives something else for, where they are unknown."""
    calls = () if is_known_test(expr) else (node for node in walk(expr) if isinstance(node, Apply))
    return [call.arguments[0] for call in calls if call.function in ("default", "known")]


def episode_values(plan: Plan, data: RunData, exprs: Mapping[str, Expr]) -> dict[str, list[Cell]]:
    """Each expression's value for every episode, with `missing` applied."""
    frame = Dataset(plan, data).frame
    return {name: frame.evaluate(expr).cells(expr.type) for name, expr in exprs.items()}
