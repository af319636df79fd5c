"""An episode's attempts, from the first to its grade."""

from functools import reduce

from specdsl.analysis.run_record import AttemptRecord
from specdsl.records.episodes import (
    AttemptEnded,
    AttemptStarted,
    EpisodeGraded,
    EpisodeWaiting,
    MeasuresReported,
    StateSaved,
    StepTaken,
)
from specdsl_runtime.control.compact_rows import packed_measures
from specdsl_runtime.control.comparisons import share_labels, withdraw_comparisons
from specdsl_runtime.control.episode_state import ENDED, EpisodeState
from specdsl_runtime.control.ledger import NOTHING, Amount
from specdsl_runtime.control.state import RunState, fingerprint, look_up, require
from specdsl_runtime.control.transitions.table import transition

# An episode that keeps failing is let through in the end, or it would hold the run for ever.
_MOST_PUT_BACKS = 2


@transition(AttemptStarted)
def attempt(state: RunState, record: AttemptStarted) -> None:
    progress = look_up(state.episodes, record.episode, "episode {} is not in the plan")
    batch = state.batch
    require(progress.runnable, f"{progress.episode.id} starts though it is running, done or out of budget")
    in_batch = batch and (state.stage_name, batch.number) == (progress.episode.stage, progress.episode.batch)
    require(in_batch and not state.checks.open, f"{progress.episode.id} starts out of turn")
    assert batch is not None
    resumed_at = progress.began if progress.saved_at is not None else None
    progress.begin_attempt(state.time)
    if record.starting:
        progress.idle_since = state.time
    if resumed_at is not None and state.stage.environment.calendar_time:
        progress.seconds += state.time - resumed_at
    amended = state.left_design is not None or state.stage_name in state.sized_off_design
    progress.off_design = amended or (progress.off_design and resumed_at is not None)
    withdraw_comparisons(state, progress)
    state.running[progress.episode.id] = progress
    batch.admitted = max(batch.admitted, progress.rank)
    for account in progress.accounts:
        account.running += 1
    state.prune_queue()


def _running(state: RunState, episode: str) -> EpisodeState:
    return look_up(state.running, episode, "episode {} is not running")


@transition(EpisodeWaiting)
def wait(state: RunState, record: EpisodeWaiting) -> None:
    progress = _running(state, record.episode)
    if progress.idle_since is None:
        progress.idle_since = state.time


def leave(state: RunState, progress: EpisodeState, status: str, error: str | None) -> None:
    del state.running[progress.episode.id]
    for account in progress.accounts:
        account.running -= 1
    duration = state.time - progress.began
    progress.history += (
        AttemptRecord(progress.episode.id, progress.attempt, status, progress.began, duration, error),
    )
    seconds = progress.seconds_at(state.time)
    progress.seconds = duration if seconds == duration else seconds  # one float for both
    progress.began = state.time
    state.changed.append(progress)


@transition(AttemptEnded)
def end(state: RunState, record: AttemptEnded) -> None:
    progress, status = _running(state, record.episode), record.status
    leave(state, progress, status, record.error)
    if status == "retried" or status == "interrupted":
        progress.crashes += status == "retried"
        progress.set_status("not_run")
        if state.batch:
            state.batch.queue.appendleft(progress)
            state.prune_queue()
        return
    progress.measures = progress.measures if record.measures is None else packed_measures(record.measures)
    progress.set_status(status, done=True)
    progress.ended_at = record.n
    if status in ENDED:
        _count_ending(state, progress)


def _count_ending(state: RunState, progress: EpisodeState) -> None:
    state.ended += 1
    state.checks.count(progress, 1)
    if state.judges:
        state.ungraded[progress.episode.id] = progress
    if progress.status != "error":
        state.streak = []
        _note_cost(state, progress, progress.used_total)
    elif any(call.lost_in_batch for call in progress.calls):
        return  # running it again would not send it again
    elif not state.stage.environment.imports_results and progress.times_put_back < _MOST_PUT_BACKS:
        _extend_streak(state, progress)


def _note_cost(state: RunState, progress: EpisodeState, spent: Amount) -> None:
    arm = progress.episode.stage, progress.episode.arm
    state.costliest[arm] = spent.at_least(state.costliest.get(arm, NOTHING))
    for account in progress.accounts:
        account.costliest_episode = spent.at_least(account.costliest_episode or NOTHING)


def _extend_streak(state: RunState, progress: EpisodeState) -> None:
    """Errors in a row point to a fault outside the episodes, so the run pauses and they run again."""
    state.streak.append(progress)
    longest = state.stage.schedule.error_streak
    if len(state.streak) >= longest:
        state.hold(
            "errors", f"{longest} episodes in a row ended in an error. The last: {progress.history[-1].error}"
        )
    if state.pause and state.pause.cause in ("errors", "account"):
        for failed in state.streak:
            failed.times_put_back += 1
        state.put_back(state.streak)
        state.streak = []


@transition(StepTaken)
def step(state: RunState, record: StepTaken) -> None:
    _running(state, record.episode).add_step(record.columns)


@transition(MeasuresReported)
def report(state: RunState, record: MeasuresReported) -> None:
    progress = _running(state, record.episode)
    progress.start_clock(state.time)
    progress.measures, progress.row = {**progress.measures, **record.measures}, None
    state.reports += 1


@transition(StateSaved)
def save(state: RunState, record: StateSaved) -> None:
    progress = _running(state, record.episode)
    progress.start_clock(state.time)
    progress.saved_at, progress.saved_steps = record.n, len(progress.steps)


@transition(EpisodeGraded)
def grade(state: RunState, record: EpisodeGraded) -> None:
    progress = look_up(state.ungraded, record.episode, "episode {} is not waiting for a grade")
    del state.ungraded[record.episode]
    state.changed.append(progress)
    progress.row = None
    registered = map(fingerprint, state.registered.analysis.judges.values())
    if state.left_design and any(record.labels.get(mark) is not None for mark in registered):
        progress.off_design = True
    share_labels(state, progress, record)
    _note_judge(state, progress, record)
    if record.cut:
        progress.set_status("cut", done=True)
    elif progress.status != "error":
        judged = [call.charged for call in progress.calls if call.purpose == "judge"]
        _note_cost(state, progress, reduce(Amount.plus, judged, progress.used_total))


def _note_judge(state: RunState, progress: EpisodeState, record: EpisodeGraded) -> None:
    """A judge that is down must not leave a paid study ungraded for good."""
    if not record.failed:
        state.judge_streak = state.judge_streak if progress.status == "error" else []
        return
    if progress.times_regraded < _MOST_PUT_BACKS:
        state.judge_streak.append((progress, record.failed))
    longest = state.stage_named(progress.episode.stage).schedule.error_streak
    if len(state.judge_streak) >= longest:
        state.hold("judge", f"A judge's call failed {longest} times in a row. The last: {record.error}")
    if state.pause and state.pause.cause == "judge":
        for ungraded, judges in state.judge_streak:
            ungraded.times_regraded += 1
            state.changed.append(ungraded)
            ungraded.labels = {mark: label for mark, label in ungraded.labels.items() if mark not in judges}
            if ungraded.status in ENDED:
                state.ungraded[ungraded.episode.id] = ungraded
        state.judge_streak = []
