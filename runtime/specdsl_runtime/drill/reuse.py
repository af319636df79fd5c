"""How much of a run would be answered by earlier ones."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pkgutil import resolve_name
from typing import Any

from specdsl.analysis.layout import acting_roles, planned_episodes, setup_for
from specdsl.compiler.pipeline import Compilation
from specdsl.errors import SpecdslError
from specdsl.plan.canonical import digest
from specdsl.plan.episodes import PlannedEpisode
from specdsl.plan.model import Plan
from specdsl.plan.setup import ModelSetup, Setup
from specdsl.records.calls import Purpose
from specdsl_environments.episode import EpisodeFailed
from specdsl_runtime.commands.earlier_runs import NO_REUSE, EarlierRuns, ReuseOptions
from specdsl_runtime.control.ledger import NANO
from specdsl_runtime.drill.findings import ArmReuse, DrillReport, ReuseForecast
from specdsl_runtime.executors.attempt_spec import declaration
from specdsl_runtime.meter.listed_rates import listed_model
from specdsl_runtime.meter.prepare import prepare
from specdsl_runtime.meter.pricing import Tariff
from specdsl_runtime.meter.requests import Outline
from specdsl_runtime.meter.reuse import EarlierReplies, Offer, Origin
from specdsl_runtime.workspace import Workspace


def forecast_reuse(
    found: DrillReport, workspace: Workspace, compilation: Compilation, options: ReuseOptions
) -> None:
    """A closed run's next is by `--again`, so that is forecast even if it is not asked for."""
    plan = compilation.plan
    assert plan is not None
    asked = options != NO_REUSE
    try:
        state = workspace.read_state() if workspace.run.started else None
        options = replace(options, again=bool(state.closing) if state else options.again)
        if (not state or state.closing) and (asked or plan.design.models):
            options.check(plan, None)
            found.reuse = _forecast(workspace, plan, compilation, options)
    except SpecdslError as error:
        if asked:
            raise
        found.warn("reuse", error.message, error.hint)


def _forecast(
    workspace: Workspace, plan: Plan, compilation: Compilation, options: ReuseOptions
) -> ReuseForecast | None:
    """Exact where a request follows from the spec. Otherwise it supposes that each request is as it was."""
    pinned = {digest(data): data for data in compilation.files.values()}
    with ExitStack() as held:
        earlier = EarlierRuns(workspace, options, None, held)
        if (replies := earlier.replies(plan, pinned.__getitem__)) is None:
            return None
        matcher = _Matcher(plan, replies)
        tallies: dict[tuple[str, str], Counter[str]] = {}
        for episode in planned_episodes(plan.design):
            costs = matcher.costs(episode)
            tally = tallies.setdefault((episode.stage, episode.arm), Counter())
            tally.update(planned=1, episodes=bool(costs), calls=len(costs), cost=sum(costs))
    arms = [
        ArmReuse(stage, arm, tally["planned"], tally["episodes"], tally["calls"], tally["cost"] / NANO)
        for (stage, arm), tally in tallies.items()
    ]
    total = sum(tallies.values(), Counter[str]())
    paths = [os.path.relpath(path) for path in earlier.paths]
    return ReuseForecast(paths, total["calls"], total["cost"] / NANO, matcher.exact, arms)


class _Matcher:
    def __init__(self, plan: Plan, replies: EarlierReplies) -> None:
        self._plan, self._replies = plan, replies
        self._served: set[Origin] = set()
        self.exact = True

    def costs(self, episode: PlannedEpisode) -> list[int]:
        """What each reply that it would reuse is worth."""
        setup = setup_for(self._plan, episode)
        costs = self._take(self._of_episode(episode, setup), setup)
        imported = self._plan.design.stage(episode.stage).environment.imports_results
        if judges := (costs or imported) and {judge.model for judge in self._plan.analysis.judges.values()}:
            graded = self._take(self._as_before(episode, "judge", setup, judges), setup)
            self.exact = self.exact and not graded
            costs += graded
        return costs

    def _of_episode(self, episode: PlannedEpisode, setup: Setup) -> list[Offer]:
        kind = declaration(setup.kind)
        if not kind.first_request:
            offers = self._as_before(episode, "episode", setup, set(setup.models))
            self.exact = self.exact and not offers
            return offers
        task = {"id": episode.task.id, **episode.task.fields}
        names = {**episode.levels, "arm": episode.arm, "seed": episode.seed}
        try:
            role, messages = resolve_name(kind.first_request)(
                kind.with_later_defaults(setup.settings), task, names
            )
        except EpisodeFailed:
            return []
        model = setup.models[role or acting_roles(self._plan)[0]]
        request_hash = Outline.of(model, prepare(model, {"messages": messages})).hash
        offers = [*self._replies.offers(episode, "episode", model, {request_hash}, 0)]
        return [offer for offer in offers if offer.origin not in self._served][:1]

    def _as_before(
        self, episode: PlannedEpisode, purpose: Purpose, setup: Setup, roles: set[str]
    ) -> list[Offer]:
        """The longest run of an earlier episode's replies whose models have the same settings."""

        def unchanged(history: list[Offer]) -> Iterator[Offer]:
            for offer in history:
                call = offer.call
                if call.role not in roles or offer.origin in self._served:
                    return
                was = setup_for(offer.source.plan_of(call), call.progress.episode).models[call.role]
                if _sent_with(was) != _sent_with(model := setup.models[call.role]) or not self._replies.fits(
                    offer, model
                ):
                    return
                yield offer

        histories = self._replies.histories(episode, purpose)
        return max((list(unchanged(history)) for history in histories), key=len, default=[])

    def _take(self, offers: list[Offer], setup: Setup) -> list[int]:
        costs = []
        for offer in offers:
            cost = offer.cost(self._tariff(setup.models[offer.call.role]))
            if cost is None or offer.reply() is None:
                break
            self._served.add(offer.origin)
            costs.append(cost)
        return costs

    def _tariff(self, model: ModelSetup) -> Tariff:
        return Tariff(
            model, listed_model(model.name), written=model.price != self._plan.prices.get(model.name)
        )


def _sent_with(model: ModelSetup) -> tuple[Any, ...]:
    return model.name, model.script, model.max_tokens, model.parameters
