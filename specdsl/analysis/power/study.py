"""One simulated run: stages open on their gates, caps cut them, and rules stop them early."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from specdsl.analysis import live
from specdsl.analysis.data import EpisodeRow, InterimAnalysis, RunData
from specdsl.analysis.engine.dataset import Dataset
from specdsl.analysis.estimates import Estimates
from specdsl.analysis.interim.analyses import as_analysed
from specdsl.analysis.layout import sized_by_estimates
from specdsl.analysis.power.generators import Columns, EpisodeGenerator
from specdsl.analysis.power.judges import SimulatedJudges
from specdsl.analysis.power.parts import borrowing
from specdsl.analysis.power.spending import Queue, SimulatedUsage, caps_of, run_under_caps
from specdsl.analysis.power.stopping import SimulatedAnalyses
from specdsl.methods.arrays.values import Floats, Ints
from specdsl.plan.design import Stage
from specdsl.plan.episodes import PlannedEpisode
from specdsl.plan.model import Plan


@dataclass
class Trial:
    ended: list[EpisodeRow]  # as each would end if it ran
    wanted: dict[str, Floats]
    shares: Floats  # how much of each has run
    omitted: set[str] = field(default_factory=set)
    bound_by: dict[str, str] = field(default_factory=dict)
    stopped_at: dict[str, int] = field(default_factory=dict)
    capped: bool = False
    fixed: "Trial | None" = None  # the same draws with no interim analyses, if the plan has any
    analysed: Estimates | None = None  # kept from an interim analysis after which nothing ran

    @property
    def spent(self) -> dict[str, Floats]:
        return {measure: amounts * self.shares for measure, amounts in self.wanted.items()}


class SimulatedStudy:
    def __init__(
        self, plan: Plan, episodes: Sequence[PlannedEpisode], generator: EpisodeGenerator, inputs: RunData
    ) -> None:
        self.plan, self.episodes, self.generator, self._inputs = plan, episodes, generator, inputs
        # Caps count only the meter's calls, and not a `cost` that is imported or reported.
        self.caps = list(caps_of(plan.design, episodes)) if plan.design.models else []
        # An agent box never finishes by itself.
        endless = {stage.name for stage in plan.design.stages if stage.environment.calendar_time}
        self._statuses = ["limit" if episode.stage in endless else "finished" for episode in episodes]
        self._usage = SimulatedUsage(plan.design, episodes, generator.means)
        self._judges = SimulatedJudges(plan.analysis.judges, episodes)
        self._queues = {stage.name: Queue(stage, episodes) for stage in plan.design.stages}
        stages = tuple(stage.model_copy(update={"interim": None}) for stage in plan.design.stages)
        self._fixed_plan = plan.model_copy(
            update={"design": plan.design.model_copy(update={"stages": stages})}
        )
        self._keys = Dataset(plan, RunData([EpisodeRow(episode, "not_run", {}) for episode in episodes]))
        self._analyses: dict[object, SimulatedAnalyses] = {}
        self._last: tuple[list[EpisodeRow], object, Dataset] | None = None

    def run(self, rng: np.random.Generator) -> Trial:
        trial = self._draw(rng)
        queues = [self._queues[stage.name].draw(rng) for stage in self.plan.design.stages]
        if any(stage.interim for stage in self.plan.design.stages):
            trial.fixed = Trial(trial.ended, trial.wanted, trial.shares.copy())
            self._run_stages(trial.fixed, queues, fixed=True)
            trial.fixed.analysed = Estimates(self._dataset(trial.fixed))
        self._run_stages(trial, queues, fixed=False)
        return trial

    def _run_stages(self, trial: Trial, queues: Sequence[Ints], *, fixed: bool) -> None:
        for stage, queue in zip(self.plan.design.stages, queues, strict=True):
            if self._opens(stage, trial, fixed=fixed):
                if trial.omitted:
                    queue = queue[[self.episodes[place].id not in trial.omitted for place in queue.tolist()]]
                trial.analysed = None
                trial.shares[queue] = run_under_caps(queue, trial.wanted, trial.spent, self.caps)
                self._stop_on_binding_rules(stage, queue, trial)
                if stage.interim and not fixed:
                    self._stop_on_interim(stage, queue, trial)
                stopped = stage.name in trial.bound_by or stage.name in trial.stopped_at
                trial.capped |= not stopped and bool((trial.shares[queue] < 1).any())

    def estimates(self, trial: Trial) -> Estimates:
        if trial.analysed is not None:
            return trial.analysed
        if trial.fixed is None or trial.stopped_at or trial.omitted or (trial.shares < 1).any():
            whole = self._dataset(trial)
            cut = as_analysed(self.plan, whole.data)
            return Estimates(whole if cut is whole.data else Dataset(self.plan, cut))
        whole = self._dataset(trial)
        data = replace(whole.data, analyses=self._at_full_size)
        return Estimates(borrowing(whole, data, np.arange(len(self.episodes))))

    @cached_property
    def _at_full_size(self) -> Mapping[str, InterimAnalysis]:
        rows = [EpisodeRow(episode, "finished", {}) for episode in self.episodes]
        return as_analysed(self.plan, RunData(rows)).analyses

    def _dataset(self, trial: Trial) -> Dataset:
        """Uncut. The last one is kept, since the fixed design and the interim analyses often share it."""
        state = (trial.shares.tobytes(), set(trial.omitted), dict(trial.bound_by), dict(trial.stopped_at))
        if self._last is None or self._last[0] is not trial.ended or self._last[1] != state:
            data = self.data(trial)
            dataset = Dataset(self.plan, data) if trial.omitted else borrowing(self._keys, data)
            self._last = (trial.ended, state, dataset)
        return self._last[2]

    def _stop_on_interim(self, stage: Stage, queue: Ints, trial: Trial) -> None:
        bound = trial.bound_by.pop(stage.name, None)  # an analysis may come before that moment
        whole = self._dataset(trial)
        if (cut := as_analysed(self.plan, whole.data, but=stage.name)) is not whole.data:
            whole = Dataset(self.plan, cut)
        key = (stage.name, frozenset(trial.omitted), *trial.stopped_at.items())
        if key not in self._analyses:
            self._analyses[key] = SimulatedAnalyses(stage, whole)
        analyses = self._analyses[key]
        tasks, places = analyses.tasks, self._queues[stage.name].task_places(queue)
        ended = int(places[trial.shares[queue] < 1].min(initial=tasks.total))
        if (found := analyses.stop(whole, ended)) is not None:
            trial.stopped_at[stage.name] = found.dataset.data.analyses[stage.name].tasks
            trial.analysed = found
        elif bound is not None:
            trial.bound_by[stage.name] = bound
        # Nothing runs past a stop, nor past an analysis that a cap keeps from taking place.
        held = min((size for size in tasks.early if size > ended), default=tasks.total)
        trial.shares[queue[places >= trial.stopped_at.get(stage.name, held)]] = 0

    def data(self, trial: Trial) -> RunData:
        rows = [
            row if share == 1 else EpisodeRow(row.episode, "cut" if share else "not_run", {})
            for row, share in zip(trial.ended, trial.shares.tolist(), strict=True)
            if row.episode.id not in trial.omitted
        ]
        return replace(
            self._inputs, episodes=rows, bound_by=dict(trial.bound_by), stopped_at=dict(trial.stopped_at)
        )

    def _draw(self, rng: np.random.Generator) -> Trial:
        """How each episode would end if it ran, with its own limits applied."""
        columns = self.generator.draw(rng)
        statuses = columns.pop("status", self._statuses)
        wanted = self._usage.of(columns)
        for cap in self.caps:
            if cap.per_episode and cap.measure in wanted:
                over = cap.covers & (wanted[cap.measure] > cap.amount)
                wanted[cap.measure] = np.where(over, cap.amount, wanted[cap.measure])
                statuses = [
                    "limit" if stop else status for stop, status in zip(over.tolist(), statuses, strict=True)
                ]
        self._total_cost(columns, wanted)
        self._judges.label(columns)
        self._judges.charge(columns, wanted)
        rows = [
            EpisodeRow(episode, status, dict(zip(columns, cells, strict=True)))
            for episode, status, *cells in zip(self.episodes, statuses, *columns.values(), strict=True)
        ]
        return Trial(rows, wanted, np.zeros(len(rows)))

    def _total_cost(self, columns: Columns, wanted: Mapping[str, Floats]) -> None:
        """Rules may read `cost` when it is drawn, or every role's is. It stops at the episode's limit."""
        parts = ["cost"] if "cost" in columns else [f"{role}_cost" for role in self.plan.design.models]
        if parts and all(part in columns for part in parts):
            drawn = zip(wanted["cost"].tolist(), *(columns[part] for part in parts), strict=True)
            columns["cost"] = [None if None in cells else total for total, *cells in drawn]

    def _opens(self, stage: Stage, trial: Trial, *, fixed: bool) -> bool:
        """Whether the stage's gate passes and its size can be decided. Records what it omits."""
        plan = self._fixed_plan if fixed else self.plan
        if stage.after is not None:
            gate = live.decide_gate(plan, stage.after, self.data(trial))
            if any(group.outcome != "pass" for group in gate.groups):
                return False
        omitted = live.omitted(plan, stage.name, self.data(trial)) if sized_by_estimates(stage) else []
        trial.omitted.update(omitted or ())
        return omitted is not None

    def _stop_on_binding_rules(self, stage: Stage, queue: Ints, trial: Trial) -> None:
        binding = live.binding_rules(self.plan, stage.name)
        started = queue[trial.shares[queue] > 0]

        def hopeless_after(count: int) -> str | None:
            shares = trial.shares.copy()
            shares[started[count:]] = 0
            data = self.data(replace(trial, shares=shares))
            return next((name for name in binding if live.out_of_reach(self.plan, name, data)), None)

        # A box reports as it goes, so even the last one can stop the stage.
        as_it_goes = stage.environment.calendar_time and live.binds_on_reports(self.plan)
        # A rule that is out of reach stays so, which lets a bisection find the moment.
        if binding and len(started) and hopeless_after(len(started) - (not as_it_goes)):
            count = bisect_left(
                range(len(started)), True, key=lambda count: hopeless_after(count) is not None
            )
            trial.bound_by[stage.name] = hopeless_after(count) or ""
            trial.shares[started[count:]] = 0
