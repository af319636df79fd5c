"""Which pairs may start and spend, so that money which runs out has gone into whole pairs.

An episode is expected to cost what the costliest ended one of its arm did or, before that, its arm's
`expected_cost`. A pair goes ahead while each cap over it covers it and all older pairs. While a cost is
unknown, the oldest pair goes ahead to find it out, and the younger ones share a tenth of the cap.
"""

from collections import defaultdict
from itertools import takewhile
from math import inf

from specdsl.analysis.layout import resolve
from specdsl_runtime.control.episode_state import EpisodeState
from specdsl_runtime.control.ledger import NANO, NOTHING, Account, Amount
from specdsl_runtime.control.state import OpenBatch, RunState

# With nothing else to go by, guess that an episode costs this many of the costliest reservation. A roomy
# cap then starts at full concurrency, and a tight one does not spend itself on first calls.
_CALLS_GUESSED = 20
_YOUNGER_SHARE = 0.1
# An older episode may be waiting for a younger one, as for a lock, so no call is held for longer in silence.
STALL_SECONDS = 30.0


def stalled(state: RunState) -> bool:
    silence = state.time - state.last_call_time
    return not state.in_flight and silence >= STALL_SECONDS * state.start.clock_speed


class PairAdmission:
    def __init__(self, state: RunState) -> None:
        self._state = state
        self._written: dict[str, Amount | None] = {}  # `expected_cost`, by episode
        self._youngest: dict[Account, float] = {}
        self._let_through: set[EpisodeState] = set()

    def may_start(self, batch: OpenBatch) -> bool:
        """A new pair waits until each cap over it covers it and all open episodes."""
        state, rank = self._state, batch.queue[0].rank
        if rank <= batch.admitted or not (state.running or state.ungraded) or not state.plan.design.models:
            return True
        pair = list(takewhile(lambda progress: progress.rank == rank, batch.queue))
        accounts = {account for progress in pair for account in progress.accounts}
        return all(self._covers(account, pair) for account in accounts)

    def _covers(self, account: Account, pair: list[EpisodeState]) -> bool:
        """Tries a quick bound first, then one that allows for what running episodes have already spent."""
        if not any(account.limits) or not account.running:
            return True
        state, call = self._state, account.costliest_call or NOTHING
        guess = account.costliest_episode or call.times(_CALLS_GUESSED)
        needed = account.spent.plus(call).plus(guess.times(len(state.ungraded)))
        dearest = guess
        for progress in pair:
            if account in progress.accounts:
                expected = self._expected(account, progress)
                if expected is None and account.costliest_call is account.costliest_episode is None:
                    return False
                needed, dearest = needed.plus(expected or guess), dearest.at_least(expected or guess)
        if not account.exceeded_by(needed.plus(dearest.times(account.running))):
            return True
        for progress in state.running.values():
            if account in progress.accounts:
                needed = needed.plus(_still_to_spend(progress, self._expected(account, progress) or guess))
        return not account.exceeded_by(needed)

    def forget(self) -> None:
        """To be called whenever the state may have changed."""
        self._youngest.clear()

    def may_spend(self, progress: EpisodeState) -> bool:
        """Whether an episode's next call may go, or must leave the money to older pairs."""
        for account in progress.accounts:
            if account not in self._youngest:
                self._youngest[account] = self._youngest_rank(account)
            if progress.rank > self._youngest[account] and progress not in self._let_through:
                if not stalled(self._state):
                    return False
                self._let_through.add(progress)
        return True

    def _youngest_rank(self, account: Account) -> float:
        """The last pair that may spend under this cap."""
        state, stage = self._state, self._state.stage
        # Episodes on calendar time run side by side for days, and cannot take turns.
        if not any(account.limits) or account.running < 2 or stage.environment.calendar_time:
            return inf
        taken = account.spent.plus(account.held)
        if account.costliest_episode and all((stage.name, arm) in state.costliest for arm in stage.arms):
            ample = taken.plus(account.costliest_episode.times(2 * account.running))
        else:
            ample = taken.times(round(1 / _YOUNGER_SHARE))
        if not account.exceeded_by(ample):
            return inf
        running = sorted((p for p in state.running.values() if account in p.accounts), key=lambda p: p.rank)
        expected = self._estimates(account, running)
        needed = account.spent
        for place, progress in enumerate(running):
            if (cost := expected[place]) is None:
                younger = [other for other in running if other.rank > running[0].rank]
                return (
                    inf
                    if _within_share(account, running, younger)
                    else max(running[0].rank, progress.rank - 1)
                )
            needed = needed.plus(_still_to_spend(progress, cost))
            if progress.rank > running[0].rank and account.exceeded_by(needed):
                return progress.rank - 1
        return inf

    def _estimates(self, account: Account, running: list[EpisodeState]) -> list[Amount | None]:
        """What each will cost. An arm that has outgrown its figure may cost twice what it has so far."""
        most: defaultdict[str, Amount] = defaultdict(Amount)
        for progress in running:
            most[progress.episode.arm] = most[progress.episode.arm].at_least(progress.used_total)
        estimates = []
        for progress in running:
            cost, so_far = self._expected(account, progress), most[progress.episode.arm]
            if cost is not None:
                cost = Amount(
                    *(own if own >= used else 2 * used for own, used in zip(cost, so_far, strict=True))
                )
            estimates.append(cost)
        return estimates

    def _expected(self, account: Account, progress: EpisodeState) -> Amount | None:
        episode = progress.episode
        if seen := self._state.costliest.get((episode.stage, episode.arm)):
            # A whole round starts on this figure, and the arm's own may still lack its judges' part.
            doubtful = self._state.judges and self._state.submissions.batches
            return seen.at_least(account.costliest_episode or NOTHING) if doubtful else seen
        if any(account.limits[1:]):
            return None  # `expected_cost` says nothing of tokens or calls
        if episode.id not in self._written:
            dollars = resolve(self._state.plan.design.arm(episode.arm).expected_cost, episode)
            self._written[episode.id] = None if dollars is None else Amount(int(float(dollars) * NANO))
        return self._written[episode.id]


def _within_share(account: Account, running: list[EpisodeState], younger: list[EpisodeState]) -> bool:
    """Whether the younger episodes have spent under their share of what the open ones found left."""
    before, theirs = account.spent, NOTHING
    for progress in running:
        before = before.minus(progress.used_total)
    for progress in younger:
        theirs = theirs.plus(progress.used_total)
    return not account.exceeded_by(before.plus(theirs.times(round(1 / _YOUNGER_SHARE))))


def _still_to_spend(progress: EpisodeState, expected: Amount) -> Amount:
    return expected.minus(progress.used_total).at_least(NOTHING)
