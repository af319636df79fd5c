"""Runs a plan's own rules on many simulated studies."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean

import numpy as np

from specdsl.analysis.data import Row, RunData
from specdsl.analysis.estimates import Estimates
from specdsl.analysis.interim.analyses import interim_stages
from specdsl.analysis.layout import planned_episodes
from specdsl.analysis.live import binds_on_reports
from specdsl.analysis.power.generators import (
    EpisodeGenerator,
    ScenarioGenerator,
    pilot_generator,
    scored_against,
)
from specdsl.analysis.power.results import DesignPower, Power, Share, StageStops
from specdsl.analysis.power.study import SimulatedStudy, Trial
from specdsl.analysis.power.tallies import IntervalTally, RuleTally
from specdsl.analysis.rules import decide
from specdsl.plan.analysis import Estimate, Scenario
from specdsl.plan.interim import may_be_futile
from specdsl.plan.model import Plan
from specdsl.plan.rules import Rule


def simulate(
    plan: Plan, truth: Scenario | Sequence[Row], inputs: RunData, simulations: int, seed: int
) -> Power:
    """`truth` is a scenario, or a pilot's rows. `inputs` holds the sources and code that estimates read."""
    analysis, episodes = plan.analysis, planned_episodes(plan.design)
    generator: EpisodeGenerator = (
        ScenarioGenerator(truth, inputs.sources, episodes, scored_against(analysis))
        if isinstance(truth, Scenario)
        else pilot_generator(truth, episodes, scored_against(analysis))
    )
    study, rng = SimulatedStudy(plan, episodes, generator, inputs), np.random.default_rng(seed)
    own, fixed = _Tallies(plan, futility=True), _Tallies(plan, futility=False)
    intervals = [
        IntervalTally(name, estimate) for name, estimate in analysis.estimates.items() if estimate.interval
    ]
    capped, stops = 0, Counter[tuple[str, int]]()
    for _ in range(simulations):
        trial = study.run(rng)
        estimates = at_fixed_size = study.estimates(trial)
        own.add(trial, estimates)
        if trial.fixed is not None:
            fixed.add(trial.fixed, at_fixed_size := study.estimates(trial.fixed))
        for interval in intervals:
            interval.add(estimates.computed(interval.name), at_fixed_size.computed(interval.name))
        capped += trial.capped
        stops.update(trial.stopped_at.items())
    priced = "cost" in trial.wanted or not plan.design.models
    found = own.results(priced)
    return Power(
        simulations=simulations,
        cost=found.cost,
        capped=Share(capped, simulations),
        gates=found.gates,
        claims=found.claims,
        intervals=[group for interval in intervals for group in interval.results()],
        notes=[*generator.notes, *dict.fromkeys(_not_simulated(study, trial))],
        episodes=found.episodes,
        fixed=None if trial.fixed is None else fixed.results(priced),
        stops=[
            StageStops(
                stage.name,
                {n: Share(stops[name, n], simulations) for name, n in sorted(stops) if name == stage.name},
            )
            for stage in interim_stages(plan)
        ],
    )


class _Tallies:
    """What one design decides and spends, over all simulations."""

    def __init__(self, plan: Plan, *, futility: bool) -> None:
        self._rules = [
            RuleTally(name, rule, gate=gate, may_be_futile=futility and may_be_futile(plan, name))
            for gate, rules in ((True, plan.analysis.gates), (False, plan.analysis.claims))
            for name, rule in rules.items()
        ]
        self._costs: list[float] = []
        self._episodes: list[int] = []

    def add(self, trial: Trial, estimates: Estimates) -> None:
        for rule in self._rules:
            rule.add(decide(estimates, rule.name, rule.rule, gate=rule.gate))
        self._costs.append(float(trial.spent["cost"].sum()) if "cost" in trial.wanted else 0.0)
        self._episodes.append(int(np.count_nonzero(trial.shares)))

    def results(self, priced: bool) -> DesignPower:
        gates, claims = (
            [group for rule in self._rules if rule.gate == gate for group in rule.results(len(self._costs))]
            for gate in (True, False)
        )
        cost = round(fmean(self._costs), 9) if priced else None
        return DesignPower(cost, fmean(self._episodes), gates, claims)


def _not_simulated(study: SimulatedStudy, trial: Trial) -> Iterator[str]:
    plan = study.plan
    for cap in study.caps:
        if cap.measure not in trial.wanted:
            remedy = "Draw `cost`, or give the arms an `expected_cost`." if cap.measure == "cost" else ""
            what = f"The {cap.measure} cap of budget `{cap.budget}`"
            yield f"{what} is not simulated: nothing says what an episode uses. {remedy}".rstrip()
    if plan.design.budgets and not plan.design.models and trial.wanted:
        yield "No cap limits this spend: caps count only calls to a `model`, and the study has none."
    analysis = plan.analysis
    readers: list[tuple[str, Estimate | Rule]] = [
        *analysis.estimates.items(),
        *analysis.gates.items(),
        *analysis.claims.items(),
    ]
    for name, reader in readers:
        if reader.selection and (table := reader.selection.table) in ("calls", "steps"):
            yield f"`{name}` reads `{table}`, which a simulation leaves empty. Disregard what depends on it."
    if binds_on_reports(plan):
        yield (
            "A binding rule with `rows = live` is checked as if episodes ran one after another. A real run "
            "also stops those under way, so its spend may differ."
        )
    unseen = ["time caps"] * any(budget.time is not None for budget in plan.design.budgets.values())
    unseen += ["computed caps"] * any(budget.computed for budget in plan.design.budgets.values())
    if unseen := unseen + ["guards"] * bool(plan.guards):
        yield f"Not simulated: {' and '.join(unseen)}."
