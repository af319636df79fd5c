"""Pairs for a judge that compares two arms. The episode that ends second asks, and pays, for both."""

from specdsl.plan.analysis import Judge
from specdsl.plan.comparisons import ORDERS, opposite, rival_id
from specdsl.records.episodes import EpisodeGraded
from specdsl_runtime.control.episode_state import ENDED, EpisodeState
from specdsl_runtime.control.state import RunState


def rival_of(state: RunState, progress: EpisodeState, judge: Judge) -> EpisodeState | None:
    return state.known.get(rival_id(progress.episode, judge.compare) or "")


def earlier_rival(state: RunState, progress: EpisodeState, judge: Judge) -> EpisodeState | None:
    """The episode to compare this one with now. None if there is none, or it will do the asking."""
    rival = rival_of(state, progress, judge)
    return rival if rival and rival.status in ENDED and rival.ended_at < progress.ended_at else None


def share_labels(state: RunState, progress: EpisodeState, record: EpisodeGraded) -> None:
    """Takes in a grade's labels, and gives each comparison's opposite to the other side."""
    for mark, label in record.labels.items():
        judge = state.judges.get(mark)
        if judge is None or not judge.compare:
            progress.label(mark, label)
        elif mark + ORDERS not in record.labels:  # it did not ask, and its rival may already have
            progress.label(mark, progress.labels.get(mark))
        else:
            progress.label(mark, label)
            if rival := earlier_rival(state, progress, judge):
                _relabel(state, rival, mark, opposite(label))
                # Neither side of a comparison is the registered design's unless both are.
                rival.off_design |= progress.off_design and label is not None
                progress.off_design |= rival.off_design and label is not None


def withdraw_comparisons(state: RunState, progress: EpisodeState) -> None:
    """An episode that will run again is no longer what its rival was compared with."""
    for mark, judge in state.judges.items():
        if judge.compare and (rival := rival_of(state, progress, judge)) and rival.labels.get(mark):
            _relabel(state, rival, mark, None)


def _relabel(state: RunState, progress: EpisodeState, mark: str, label: str | None) -> None:
    progress.labels = {other: given for other, given in progress.labels.items() if other != mark + ORDERS}
    progress.label(mark, label)
    state.changed.append(progress)
