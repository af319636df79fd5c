"""What judges add to a simulated study: their labels, and what their calls use."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from specdsl.analysis.power.generators import Columns
from specdsl.analysis.run_record import CallRecord
from specdsl.methods.arrays.values import Floats
from specdsl.plan.analysis import Judge
from specdsl.plan.comparisons import RESULTS, opposite, rival_id
from specdsl.plan.episodes import PlannedEpisode

# A pilot's columns for what an episode's judges used, by the measure of a cap. No spec can name them.
_USED = {measure: f"#judges {measure}" for measure in ("cost", "calls", "tokens")}


def used_by_judges(calls: Iterable[CallRecord]) -> dict[str | None, dict[str, float]]:
    """By episode, as columns of a pilot's row. A reused reply counts as if it had been paid for."""
    used: dict[str | None, dict[str, float]] = defaultdict(lambda: dict.fromkeys(_USED.values(), 0.0))
    for call in calls:
        if call.purpose == "judge" and call.state == "settled":
            own, cells = used[call.episode], call.columns
            own[_USED["cost"]] += sum(float(cells.get(name) or 0) for name in ("cost", "reused_cost"))
            own[_USED["tokens"]] += sum(float(cells.get(f"{way}_tokens") or 0) for way in ("input", "output"))
            own[_USED["calls"]] += 1
    return dict(used)


class SimulatedJudges:
    def __init__(self, judges: Mapping[str, Judge], episodes: Sequence[PlannedEpisode]) -> None:
        self._judges = judges
        places = {episode.id: place for place, episode in enumerate(episodes)} if judges else {}
        self._pairs = {
            name: [
                (place, places[rival])
                for place, episode in enumerate(episodes)
                if episode.arm == judge.compare[0] and (rival := rival_id(episode, judge.compare)) in places
            ]
            for name, judge in judges.items()
            if judge.compare
        }

    def label(self, columns: Columns) -> None:
        """True is a judge's first label. A comparison is drawn for its first arm, and mirrored."""
        for name in self._judges.keys() & columns.keys():
            yes, no, *_ = RESULTS if name in self._pairs else (*self._judges[name].labels, None)
            drawn = [(yes if cell else no) if isinstance(cell, bool) else cell for cell in columns[name]]
            columns[name] = [None] * len(drawn) if name in self._pairs else drawn
            for first, second in self._pairs.get(name, ()):
                columns[name][first], columns[name][second] = drawn[first], opposite(drawn[first])

    def charge(self, columns: Columns, wanted: dict[str, Floats]) -> None:
        """Their calls count against the caps, but are in no episode's own columns or limits."""
        for measure, name in _USED.items():
            if (cells := columns.pop(name, None)) is not None and self._judges:
                wanted[measure] = wanted.get(measure, 0.0) + np.nan_to_num(np.array(cells, dtype=np.float64))
