"""What a stage's interim analyses were and what they saved, for the documents and for analysis.json."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Literal

from specdsl.analysis.data import InterimAnalysis
from specdsl.analysis.interim.repeated import boundary, side_alpha
from specdsl.analysis.results import AnalysisResult
from specdsl.analysis.run_record import RunRecord, Version
from specdsl.plan.model import Plan

Ending = Literal["continue", "stop", "last"]


@dataclass(frozen=True)
class Saving:
    episodes: int
    cost: float | None  # dollars; None if nothing was metered


def saving(record: RunRecord, version: Version, stage: str, last: InterimAnalysis) -> Saving:
    """Each episode that never ran is priced at the mean worth of its arm's analysed ones, judges included."""
    later = {episode.id for episode in last.later}
    rows = [row for row in version.data.episodes if row.episode.stage == stage]
    ran = {row.episode.id: row.episode.arm for row in rows if row.episode.id not in later}
    attempted = {attempt.episode for attempt in record.attempts}
    unrun = Counter(episode.arm for episode in last.later if episode.id not in attempted)
    costs: dict[str, list[float]] = defaultdict(list)
    for call in record.calls:
        if call.episode in ran and isinstance(cost := call.columns.get("cost"), float):
            costs[ran[call.episode]].append(cost + float(call.columns.get("reused_cost") or 0))
    sizes = Counter(ran.values())
    total = math.fsum(math.fsum(spent) / sizes[arm] * unrun[arm] for arm, spent in costs.items())
    return Saving(unrun.total(), round(total, 9) if costs else None)


def ending(result: AnalysisResult, last: AnalysisResult) -> Ending:
    return "continue" if result is not last else "stop" if last.analysis.early else "last"


def z_to_pass(plan: Plan, name: str, analysis: InterimAnalysis) -> float | None:
    """The boundary that an estimate's interval matches; None if it has no interval, or no finite one."""
    interval = plan.analysis.estimates[name].interval
    z = math.inf if interval is None else boundary(analysis, side_alpha(interval))
    return z if math.isfinite(z) else None
