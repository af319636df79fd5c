"""Decides what starts, pauses and stops.

The owner asks for one decision at a time and carries it out, until there is none. A decision that takes
time (a probe, a ping, a grade) is handed out once, and the owner calls `finished` when it is over.

    launch -> start checks -> for each stage: gates -> open -> for each batch:
        open -> before_batch checks -> pings -> episodes, with `every` checks and interim analyses
        -> after_batch checks -> close
"""

from collections.abc import Mapping
from typing import Any

from specdsl.analysis.layout import settings_for
from specdsl.analysis.live import binds_on_reports
from specdsl.plan.canonical import digest
from specdsl.plan.expressions import Column, Result, walk
from specdsl.plan.setup import SCRIPTED
from specdsl.records.calls import CapReached
from specdsl.records.codec import encode_json
from specdsl.records.episodes import EpisodeWaiting
from specdsl.records.sessions import HaltRequested, RunPaused
from specdsl.records.stages import BatchClosed, BatchOpened, CheckpointClosed, CheckpointOpened, StageClosed
from specdsl_runtime.control.admission import CallQueue
from specdsl_runtime.control.billing import FirstCalls
from specdsl_runtime.control.cap_pauses import nothing_finished, pause_instead
from specdsl_runtime.control.checks import Check, picked
from specdsl_runtime.control.decisions import (
    CloseRun,
    Decision,
    Ending,
    Grade,
    Interrupt,
    Ping,
    RunProbe,
    Start,
    Waiter,
)
from specdsl_runtime.control.endings import imposed_ending, may_impose_ending, refusal
from specdsl_runtime.control.episode_state import EpisodeState
from specdsl_runtime.control.ledger import Account
from specdsl_runtime.control.pairs import PairAdmission, stalled
from specdsl_runtime.control.rule_checker import DataLoader, RuleChecker
from specdsl_runtime.control.state import OpenBatch, RunState


class Machine:
    def __init__(
        self, state: RunState, load_data: DataLoader, lowered: Mapping[str, int] | None = None
    ) -> None:
        """`lowered` gives the concurrency of the stages that this machine cannot run at their own."""
        self._lowered = lowered or {}
        self._pairs = PairAdmission(state)
        self.state = state
        self._rules = RuleChecker(state, load_data)
        self._binds_on_reports = binds_on_reports(state.registered)
        self._calls = CallQueue()
        self._checking: RunProbe | Ping | None = None
        self._grading: set[EpisodeState] = set()
        self._imposed: dict[tuple[EpisodeState, int], Ending] = {}
        self._binding_checked: tuple[int, OpenBatch] | None = None
        self._pings: tuple[OpenBatch, list[Ping]] | None = None
        self.submitting = 0  # submissions that await their provider's answer

    def ask(self, waiter: Waiter) -> None:
        self._calls.add(waiter)

    def withdraw(self, waiter: Waiter) -> None:
        self._calls.waiting.remove(waiter)

    def finished(self, decision: RunProbe | Ping | Grade) -> None:
        if isinstance(decision, Grade):
            self._grading.remove(decision.progress)
        else:
            self._checking = None

    def next(self) -> Decision | None:
        if not self.state.live:
            return None
        return (
            self._time_cap()
            or self._interrupt()
            or self._check()
            or self._grade()
            or self._call()
            or self._schedule()
        )

    @property
    def _idle(self) -> bool:
        return not (self.state.running or self.state.in_flight or self._checking or self._grading)

    @property
    def _may_pause(self) -> bool:
        """Calls in a provider's batch stay there, for the next session to collect."""
        state = self.state
        live_calls = len(state.in_flight) > len(state.submissions.calls)
        return not (state.running or live_calls or self.submitting or self._checking or self._grading)

    def _call(self) -> Decision | None:
        state = self.state
        if not self._calls.waiting:
            return None
        self._pairs.forget()
        first_calls = FirstCalls(state.billing, state.in_flight)
        decision = self._calls.next(
            lambda waiter: refusal(state, waiter) or waiter.given_up(),
            lambda waiter: self._may_go(waiter) and not first_calls.holds(waiter),
        )
        if isinstance(decision, CapReached) and (pause := pause_instead(state, decision)):
            return self._stop_clock() if self._may_yet_finish(state.accounts[decision.budget]) else pause
        return decision or self._stop_clock()

    def _may_go(self, waiter: Waiter) -> bool:
        return waiter.provider_ready() and (
            waiter.purpose != "episode" or waiter.batched or self._pairs.may_spend(waiter.progress)
        )

    def _may_yet_finish(self, account: Account) -> bool:
        """Whether a first episode under a spent cap could still finish, on the replies that it has."""
        state, waiting = self.state, {waiter.progress for waiter in self._calls.waiting}
        busy = any(p.used and p not in waiting and account in p.accounts for p in state.running.values())
        return busy and nothing_finished(state, account) and not stalled(state)

    def _stop_clock(self) -> EpisodeWaiting | None:
        """Waiting for a cap or a provider is no part of an episode's time, unless that is calendar time."""
        while waiter := self._calls.newly_waiting():
            progress = waiter.progress
            counting = (
                waiter.purpose == "episode" and progress.status == "running" and progress.idle_since is None
            )
            served = any(call.state == "in_flight" for call in progress.calls)
            if counting and not served and not self.state.stage.environment.calendar_time:
                return EpisodeWaiting(progress.episode.id)
        return None

    def _time_cap(self) -> CapReached | HaltRequested | None:
        for account in self.state.accounts.values():
            if account.budget.time is None or account.stopped_by:
                continue
            if account.out_of_time(account.seconds) and self._has_work(account):
                reached = CapReached(account.name, "time")
                if not (pause := pause_instead(self.state, reached)):
                    return reached
                if not (self.state.pause or self.state.abort_reason):
                    return pause
        return None

    def _has_work(self, account: Account) -> bool:
        batch = self.state.batch
        upcoming = [batch.queue[0]] if batch and batch.queue else []
        return any(account in progress.accounts for progress in (*upcoming, *self.state.running.values()))

    def _interrupt(self) -> Interrupt | None:
        for progress in self.state.running.values() if may_impose_ending(self.state) else ():
            ending = imposed_ending(self.state, progress)
            if ending and self._imposed.get((progress, progress.attempt)) != ending:
                self._imposed[progress, progress.attempt] = ending
                return Interrupt(progress, ending)
        return None

    def _grade(self) -> Grade | None:
        state = self.state
        if not state.ungraded or state.pause or state.abort_reason or state.submissions.carried:
            return None
        if state.checks.open and not self._waits_for_grades(state.checks.owed()):
            return None
        stage = state.stage if state.stage_name else state.plan.design.stages[-1]
        if len(self._grading) - len(state.submissions.judging) >= stage.schedule.concurrency:
            return None
        for progress in state.ungraded.values():
            if progress not in self._grading:
                self._grading.add(progress)
                return Grade(progress)
        return None

    def _check(self) -> Decision | None:
        """Run what the open checkpoint owes. After one guard pauses, the others are still checked."""
        state, checkpoint = self.state, self.state.checks.open
        if checkpoint is None or self._checking or state.abort_reason:
            return None
        if state.pause and state.pause.cause != "guard":
            return None
        if not (owed := state.checks.owed()):
            return None if checkpoint.holding else CheckpointClosed()
        (kind, name), batch = owed[0], state.batch.number if state.batch else None
        if kind == "guard":
            return None if self._waits_for_grades(owed) else self._rules.guard(name, checkpoint.moment)
        members = state.batch_members() or list(state.episodes.values())
        chosen = picked(state.plan.probes[name].timing, members) or members
        self._checking = RunProbe(name, chosen[0], checkpoint.moment, state.stage_name, batch)
        return self._checking

    def _waits_for_grades(self, owed: list[Check]) -> bool:
        """Checks come before any spending, unless the next one reads what a judge has yet to say."""
        state = self.state
        if not (state.ungraded and owed and owed[0][0] == "guard"):
            return False
        plans = (state.registered, state.plan)
        read = [state.plan.guards[owed[0][1]].when, *filter(None, (p.analysis.missing.valid for p in plans))]
        judged = {name for plan in plans for name in plan.analysis.judges}
        nodes = (node for expr in read for node in walk(expr))
        return any(isinstance(n, Result) or (isinstance(n, Column) and n.name in judged) for n in nodes)

    def _schedule(self) -> Decision | None:
        """Ends the session if it must end, and otherwise takes the next step through stages and batches."""
        state = self.state
        if state.abort_reason:
            return CloseRun("aborted", state.abort_reason) if self._idle else None
        if state.pause:
            return RunPaused(state.pause.cause, state.pause.reason) if self._may_pause else None
        # What an earlier session submitted is collected first, so that its episodes replay it.
        if state.checks.open or self._checking or state.submissions.carried:
            return None
        if not state.start_checked:
            return CheckpointOpened("start", [])
        if state.batch:
            return self._within_batch(state.batch)
        if state.ungraded:
            return None
        return self._between_batches() if state.stage_name else self._between_stages()

    def _between_stages(self) -> Decision:
        state = self.state
        for stage in () if state.stop_reason else state.plan.design.stages:
            if stage.name not in state.stages_done:
                return self._rules.enter(stage)
        reasons = [state.stop_reason] if state.stop_reason else []
        reasons += state.interim.reasons()
        reasons += [
            f"Rule {rule} could no longer be met in stage {name}." for name, rule in state.bound_by.items()
        ]
        reasons += [
            f"Budget {account.name} reached its {account.stopped_by} cap."
            for account in state.accounts.values()
            if account.stopped_by
        ]
        return CloseRun("stopped" if reasons else "complete", " ".join(reasons))

    @property
    def _stage_over(self) -> bool:
        return bool(self.state.stop_reason) or self.state.stage_name in self.state.bound_by

    def _between_batches(self) -> Decision:
        state = self.state
        for number, members in enumerate(() if self._stage_over else state.batches):
            if any(progress.runnable for progress in members):
                return BatchOpened(state.stage.name, number)
        return StageClosed(state.stage.name)

    def _within_batch(self, batch: OpenBatch) -> Decision | None:
        """Periodic checks and binding rules come before any new episode, and the last checks after all."""
        state = self.state
        if batch.phase == "closing":
            return BatchClosed(state.stage.name, batch.number)
        if not self._stage_over:
            if due := state.checks.periodic(state.elapsed):
                return CheckpointOpened("every", due)
            news = state.ended + (state.reports if self._binds_on_reports else 0)
            if news and self._binding_checked != (news, batch) and self._rules.binding_rules():
                if state.ungraded:
                    return None
                self._binding_checked = (news, batch)
                remaining = state.running or any(p.runnable or p.held for p in state.stage_members())
                if remaining and (lost := self._rules.lost_rule()):
                    return lost
        if batch.queue and not self._stage_over:
            return self._ping(batch) or self._start(batch)
        if self._idle and not state.ungraded:
            if state.interim.due and not (self._stage_over or batch.invalidated):
                return self._rules.interim()
            return CheckpointOpened("after_batch", [])
        return None

    def _ping(self, batch: OpenBatch) -> Ping | None:
        if self._pings is None or self._pings[0] is not batch:
            self._pings = (batch, _pings_for(self.state, batch))
        for ping in self._pings[1]:
            if ping.setup not in batch.pinged:
                self._checking = ping
                return ping
        return None

    def _start(self, batch: OpenBatch) -> Start | None:
        state = self.state
        stage = state.stage
        concurrency = self._lowered.get(stage.name) or stage.schedule.concurrency
        # Batched calls take no room, once a grade has shown what a whole episode costs.
        costed = not state.judges or state.ended > len(state.ungraded)
        batched = len(state.submissions.calls) if costed else 0
        room = len(state.running) + len(state.ungraded) - batched < concurrency
        if state.billing.alone and batch.queue[0].rank > batch.admitted:
            return None  # a new pair would only wait for that call
        return Start(batch.queue[0]) if room and self._pairs.may_start(batch) else None


def _pings_for(state: RunState, batch: OpenBatch) -> list[Ping]:
    """One for each different way in which the batch reaches a model that asks for it."""
    pings: dict[str, Ping] = {}
    cells: dict[Any, EpisodeState] = {}
    for progress in batch.queue:
        cells.setdefault((progress.episode.arm, *progress.episode.levels.values()), progress)
    for progress in cells.values():
        settings = settings_for(state.plan.design, progress.episode)
        for role in state.plan.design.models:
            if settings[role].get("ping") and settings[role]["name"] != SCRIPTED:
                setup = digest(encode_json([role, settings[role]]).encode())[7:23]
                pings.setdefault(setup, Ping(progress, role, setup))
    return list(pings.values())
