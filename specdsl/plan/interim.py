"""When a stage with `interim` is analysed, and the order in which its tasks run."""

import hashlib
import math
import re
from collections.abc import Iterable
from fractions import Fraction

from specdsl.plan.analysis import Estimate, LaterSource, PythonValue, Selection, SqlSource
from specdsl.plan.design import Interim, Stage
from specdsl.plan.expressions import Column, Expr, Result, walk
from specdsl.plan.model import Plan

FEWEST_TASKS = 30  # an early analysis of fewer is skipped
FEWEST_DRAWS_BEYOND = 10  # a bootstrap's bound is undefined if fewer draws are expected beyond it

_RUN_TABLES = {"episodes", "attempts", "calls", "steps"}


def shares(interim: Interim) -> list[Fraction]:
    """Of the tasks, at each analysis. The last is 1."""
    if isinstance(interim.at, int):
        return [Fraction(step, interim.at) for step in range(1, interim.at + 1)]
    return [*map(Fraction, interim.at), Fraction(1)]


def early_analyses(interim: Interim, tasks: int) -> dict[int, int]:
    """Those that take place before the last: how many tasks each uses, and its place among the shares."""
    sizes = (math.ceil(share * tasks) for share in shares(interim))
    return {size: place for place, size in enumerate(sizes) if FEWEST_TASKS <= size < tasks}


def shuffle_key(*parts: object) -> bytes:
    # A hash, not a shuffle: an amendment that adds or drops a task moves no other.
    return hashlib.sha256("/".join(map(str, parts)).encode("utf-8", "surrogatepass")).digest()


def task_places(stage: Stage, tasks: Iterable[str]) -> dict[str, int]:
    """Each of these tasks' place in the order in which they run."""
    ordered = sorted(set(tasks), key=lambda task: shuffle_key(stage.seeds[0], task))
    return {task: place for place, task in enumerate(ordered)}


def queries_the_run(plan: Plan, selection: Selection) -> bool:
    source = plan.analysis.sources.get(selection.source or "")
    return isinstance(source, SqlSource) and bool(stages_selected(plan, selection))


def stages_selected(plan: Plan, selection: Selection) -> set[str]:
    """For a query, every stage that it might read."""
    source, every = plan.analysis.sources.get(selection.source or ""), {s.name for s in plan.design.stages}
    if selection.stages or not isinstance(source, SqlSource | LaterSource):
        return set(selection.stages)
    if isinstance(source, LaterSource):
        return every
    words = set(re.findall(r"\w+", source.query.lower()))
    return every if words & _RUN_TABLES else {name for name in every if name.lower() in words}


def expressions_in(estimate: Estimate) -> list[Expr]:
    tested = estimate.test.arguments if estimate.test else ()
    parts = [estimate.value, *tested, estimate.selection.where, *(key.value for key in estimate.by)]
    return [part for part in parts if part is not None and not isinstance(part, PythonValue)]


def selections_behind(plan: Plan, names: Iterable[str]) -> list[Selection]:
    """The rows that these estimates read, themselves or through others."""
    found, selections = list(dict.fromkeys(names)), []
    for name in found:
        estimate = plan.analysis.estimates[name]
        nodes = [node for expr in expressions_in(estimate) for node in walk(expr)]
        read = [node.estimate for node in nodes if isinstance(node, Result)]
        if not read or any(isinstance(node, Column) for node in nodes):
            selections.append(estimate.selection)
        found += [other for other in dict.fromkeys(read) if other not in found]
    return selections


def stages_behind(plan: Plan, names: Iterable[str]) -> set[str]:
    return {stage for rows in selections_behind(plan, names) for stage in stages_selected(plan, rows)}


def stages_sampled(plan: Plan, name: str) -> set[str]:
    """Those behind an estimate's interval and test, which hold the results of earlier stages fixed."""
    estimate, order = plan.analysis.estimates[name], [stage.name for stage in plan.design.stages]
    read = stages_behind(plan, [name])
    first = min((order.index(stage) for stage in estimate.selection.stages if stage in read), default=0)
    return read - set(order[:first])


def may_be_futile(plan: Plan, rule: str) -> bool:
    blocks = (stage.interim for stage in plan.design.stages)
    return any(interim and interim.futility and rule in interim.decides for interim in blocks)
