"""What a live drill measured, and the whole run at those prices."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal

from specdsl.analysis.layout import planned_episodes
from specdsl.plan.episodes import PlannedEpisode
from specdsl.plan.model import Plan
from specdsl.report.formatting import money, number
from specdsl_runtime.control.episode_state import EpisodeState
from specdsl_runtime.control.ledger import NANO, open_accounts
from specdsl_runtime.drill.drill_run import FastExecutor
from specdsl_runtime.drill.episodes import by_arm
from specdsl_runtime.drill.findings import ArmCost, CapProjection, DrillReport, LiveDrill
from specdsl_runtime.run import Run

_MORE = "Give a larger --spend: each call reserves its worst case, `max_tokens` included."


def project(found: DrillReport, plan: Plan, run: Run, executor: FastExecutor, spend: Decimal) -> LiveDrill:
    """Scales each arm's measured cost to its planned size, and warns of each cap that the total exceeds."""
    state, episodes = run.state, planned_episodes(plan.design)
    planned = Counter((episode.stage, episode.arm) for episode in episodes)
    costs: dict[tuple[str, str], ArmCost] = {}
    explained = not found.passed
    for (stage, arm), members in by_arm(state).items():
        if ran := [p for p in members if p.status == "finished" or (p.used and p.status != "error")]:
            costs[stage, arm] = _measure(ran, planned[stage, arm], executor)
            _warn(found, costs[stage, arm], endless=plan.design.stage(stage).environment.calendar_time)
        elif not explained:
            found.fail(f"arm {arm}", "Not one of its calls fitted the live drill's caps.", _MORE, stage)
    caps = list(_cap_projections(plan, episodes, costs))
    for cap in (cap for cap in caps if not cap.fits):
        sizes = (money(size) if cap.measure == "cost" else number(size) for size in (cap.projected, cap.cap))
        found.warn(
            f"budget {cap.budget}",
            "The run is projected to reach {} against a {measure} cap of {}, and would stop after about "
            "{share:.0%} of these episodes.".format(
                *sizes, measure=cap.measure, share=cap.cap / cap.projected
            ),
            "Raise the cap, or plan fewer or shorter episodes.",
        )
    return LiveDrill(
        cap=float(spend),
        spent=state.settled.cost / NANO,
        unsettled=state.unsettled.cost / NANO,
        journal=str(run.folder.journal),
        arms=list(costs.values()),
        projected_cost=round(sum(arm.cost * arm.planned for arm in costs.values()), 9),
        at_least=costs.keys() != planned.keys() or any(arm.at_least for arm in costs.values()),
        caps=caps,
    )


def _measure(ran: Sequence[EpisodeState], planned: int, executor: FastExecutor) -> ArmCost:
    """Judges count, as they do against the caps. A ping belongs to its batch."""
    calls = [c for drilled in ran for c in drilled.calls if c.purpose != "ping" and c.state == "settled"]
    usages = [call.usage for call in calls if call.usage]
    return ArmCost(
        stage=ran[0].episode.stage,
        arm=ran[0].episode.arm,
        measured=len(ran),
        planned=planned,
        cost=sum(call.charged.cost for call in calls) / NANO / len(ran),
        input_tokens=sum(usage.input_tokens for usage in usages) / len(ran),
        output_tokens=sum(usage.output_tokens for usage in usages) / len(ran),
        calls=len(calls) / len(ran),
        truncated_share=sum(call.finish_reason == "length" for call in calls) / max(1, len(calls)),
        at_least=any(p.status in ("cut", "not_run") or executor.cut_short(p) for p in ran),
    )


def _warn(found: DrillReport, cost: ArmCost, *, endless: bool) -> None:
    if cost.truncated_share:
        message = f"{cost.truncated_share:.0%} of its replies were truncated."
        found.warn(f"arm {cost.arm}", message, "Raise `max_tokens`, or those answers are lost.", cost.stage)
    if cost.at_least:
        message = "The live drill cut some of its episodes short, so its projection is too low."
        hint = (
            "A drill makes only a box's first calls. Expect a real one to use up its `per_episode` budget."
            if endless
            else "Give a larger --spend or fewer --episodes."
        )
        found.warn(f"arm {cost.arm}", message, hint, cost.stage)


def _cap_projections(
    plan: Plan, episodes: Sequence[PlannedEpisode], costs: Mapping[tuple[str, str], ArmCost]
) -> Iterator[CapProjection]:
    accounts, over = open_accounts(plan.design.budgets, episodes)
    covered: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
    for episode, own in zip(episodes, over, strict=True):
        for account in own:
            covered[account.name][episode.stage, episode.arm] += 1
    for name, account in accounts.items():
        arms = [(costs[key], count) for key, count in covered[name].items() if key in costs]
        totals = {
            "cost": sum(arm.cost * count for arm, count in arms),
            "tokens": sum((arm.input_tokens + arm.output_tokens) * count for arm, count in arms),
            "calls": sum(arm.calls * count for arm, count in arms),
        }
        for measure, total in totals.items() if arms and account.budget.per != "episode" else ():
            if (cap := getattr(account.budget, measure)) is not None:
                yield CapProjection(name, measure, float(cap), round(total, 9), round(total, 9) <= float(cap))
