"""What the runtime asks while a run is live: gates, guards, binding rules and stages sized by estimates."""

from dataclasses import replace

import numpy as np

from specdsl.analysis.binding import can_be_satisfied, leeway
from specdsl.analysis.data import Readings, RunData
from specdsl.analysis.engine.dataset import Dataset
from specdsl.analysis.engine.evaluator import at, sample_of
from specdsl.analysis.engine.frames import EpisodeFrame
from specdsl.analysis.engine.scope import GroupScope, Rows, one_group
from specdsl.analysis.engine.selection import row_aggregates, select
from specdsl.analysis.estimates import Estimates, estimates_in
from specdsl.analysis.interim.analyses import as_analysed
from specdsl.analysis.results import GuardResult, RuleResult
from specdsl.analysis.rules import decide, observe
from specdsl.methods.aggregates import AGGREGATES
from specdsl.methods.arrays.operators import as_truths
from specdsl.methods.arrays.values import unknowns
from specdsl.plan.analysis import Selection
from specdsl.plan.episodes import grid
from specdsl.plan.expressions import Expr
from specdsl.plan.model import Plan

_NO_ROWS = "it needs rows, and there are none yet"


def decide_gate(plan: Plan, name: str, data: RunData) -> RuleResult:
    return decide(
        Estimates(Dataset(plan, as_analysed(plan, data))), name, plan.analysis.gates[name], gate=True
    )


def check_guard(
    plan: Plan, name: str, data: RunData | Dataset, stage: str, readings: Readings, batch: int | None
) -> GuardResult:
    given = data.data if isinstance(data, Dataset) else data
    analysed = as_analysed(plan, given, but=stage)
    dataset = data if isinstance(data, Dataset) and analysed is given else Dataset(plan, analysed)
    guard, estimates = plan.guards[name], Estimates(dataset, readings)
    if batch is not None and not _picks_batch(guard.timing.where, estimates.dataset, stage, batch):
        return GuardResult("skipped", reason="its `where` leaves this batch out")
    selection = Selection(stages=(stage,), rows=guard.rows, where=guard.timing.where)
    scope = select(estimates.dataset, estimates.context, selection)
    if not scope.rows:  # not even `count()` is read, though a probe's reading may still fire the guard
        scope = replace(scope, groups=replace(scope.groups, membership=unknowns(1, _NO_ROWS)))
    verdict = as_truths(at(guard.when, scope.scalars(), scope))
    [observed] = observe(guard.when, scope)
    if (reason := verdict.reason(0)) is None:
        return GuardResult("fired" if verdict.true[0] else "quiet", observed)
    unread = any(seen.expr.node == "reading" and seen.value is None for seen in observed)
    if not unread and _only_lacks_rows(guard.when, scope, estimates):
        return GuardResult("skipped", reason=_NO_ROWS)
    return GuardResult("undefined", observed, reason)


def _picks_batch(where: Expr | None, dataset: Dataset, stage: str, batch: int) -> bool:
    if where is None:
        return True
    own = dataset.in_stages((stage,)) & (dataset.batches == batch)
    return not dataset.frame.evaluate(where).false[own].all()


def _only_lacks_rows(when: Expr, scope: GroupScope, estimates: Estimates) -> bool:
    """Whether something that it aggregates has no rows, and nothing has an unknown one."""
    nodes = list(row_aggregates([when], scope))
    samples = [sample_of(node, scope) for node in nodes]
    if any(taken.gaps().unknown.any() for taken in samples):
        return False
    if scope.rows:  # then an empty `count` is 0, and lacks nothing
        pairs = zip(nodes, samples, strict=True)
        samples = [taken for node, taken in pairs if not AGGREGATES[node.function].defined_when_empty]
    sizes = [np.bincount(taken.items.group, minlength=len(taken.groups)).tolist() for taken in samples]
    sizes += [[group.n for group in estimates.computed(name).figures] for name in estimates_in([when])]
    return any(min(each, default=0) == 0 for each in sizes)


def binding_rules(plan: Plan, stage_name: str | None) -> list[str]:
    return [
        name
        for name, rule in (plan.analysis.gates | plan.analysis.claims).items()
        if rule.binding and rule.selection and stage_name in rule.selection.stages
    ]


def binds_on_reports(plan: Plan) -> bool:
    """Whether what a running episode reports could put a binding rule out of reach."""
    rules = (*plan.analysis.gates.values(), *plan.analysis.claims.values())
    return any(rule.binding and rule.selection and rule.selection.rows == "live" for rule in rules)


def out_of_reach(plan: Plan, rule_name: str, data: RunData) -> bool:
    """Whether no result of the episodes that have yet to end could satisfy a binding rule."""
    rule = plan.analysis.gates.get(rule_name) or plan.analysis.claims[rule_name]
    return not can_be_satisfied(Estimates(Dataset(plan, data)), rule)


def rule_leeway(dataset: Dataset, rule_name: str) -> float | None:
    """How many more episodes a binding rule can surely bear to end badly; None if it is out of reach."""
    analysis = dataset.plan.analysis
    return leeway(Estimates(dataset), analysis.gates.get(rule_name) or analysis.claims[rule_name])


def omitted(plan: Plan, stage_name: str, data: RunData) -> list[str] | None:
    """The ids of the episodes that a stage's `omit` leaves out; None if it is undefined for any."""
    stage = plan.design.stage(stage_name)
    if stage.omit is None:
        return []
    data = as_analysed(plan, data, but=stage_name)
    estimates, episodes = Estimates(Dataset(plan, data)), list(grid(stage))
    index = np.arange(len(episodes))
    rows = Rows(frame=EpisodeFrame(episodes), index=index, group=np.zeros_like(index))
    omit = at(
        stage.omit, rows, GroupScope(estimates.context, one_group(), estimates.dataset.layout((stage_name,)))
    )
    if omit.unknown.any():
        return None
    return [episode.id for episode, left_out in zip(episodes, omit.true.tolist(), strict=True) if left_out]
