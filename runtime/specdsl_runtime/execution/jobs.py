"""The decisions that take time: an attempt, a probe, a ping and a grade. Each ends in a record."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from specdsl.plan.analysis import Judge
from specdsl.plan.comparisons import ORDERS, result_of
from specdsl.plan.setup import LIVE, ModelSetup
from specdsl.records.calls import Purpose
from specdsl.records.episodes import AttemptEnded, AttemptStarted, EpisodeGraded
from specdsl.records.sessions import HaltRequested
from specdsl.records.stages import ModelPinged, ProbeRan
from specdsl_environments.episode import EpisodeFailed, Reply
from specdsl_environments.imported import ImportedOutcome
from specdsl_runtime.control.comparisons import earlier_rival
from specdsl_runtime.control.decisions import Ending, Grade, Ping, RunProbe
from specdsl_runtime.control.endings import imposed_ending
from specdsl_runtime.control.episode_state import EpisodeState
from specdsl_runtime.control.rows import rows_of
from specdsl_runtime.execution import judges
from specdsl_runtime.execution.labels import read_label
from specdsl_runtime.execution.pins import PinWatch
from specdsl_runtime.execution.probes import run_probe
from specdsl_runtime.executors.attempt_spec import AttemptSpecs, declaration
from specdsl_runtime.executors.local import Executor
from specdsl_runtime.executors.supervision import supervise
from specdsl_runtime.formats import FORMAT, embeddings
from specdsl_runtime.meter.caller import Caller
from specdsl_runtime.meter.providers.interface import Send
from specdsl_runtime.meter.providers.routing import as_format_1
from specdsl_runtime.meter.requests import Request
from specdsl_runtime.meter.reuse import EarlierReplies
from specdsl_runtime.meter.session import Meter, MeterSession
from specdsl_runtime.meter.traffic.control import PendingCall

_LEAST_EXCUSE_SECONDS = 0.5
_MOST_EXCUSES = 5  # for attempts that were not still waiting when they failed


@dataclass(frozen=True)
class JobResources:
    """What a run acts with. A drill and a cluster each replace a part."""

    folder: Path  # the spec's
    send: Send
    executor: Executor
    imported: Mapping[str, ImportedOutcome] = field(default_factory=dict)
    notify: Callable[[str], None] = lambda message: None  # tells the user
    earlier: EarlierReplies | None = None
    real_providers: bool = True  # if not, `send` also answers the calls that would be batched


class Jobs:
    def __init__(self, meter: Meter, resources: JobResources) -> None:
        self._meter, self._resources = meter, resources
        meter.earlier = resources.earlier
        self._run, self._state = meter.run, meter.run.state
        self._pins = PinWatch(self._state.plan, resources.folder)
        self._specs = AttemptSpecs(self._run, resources.folder)
        as_typed = self._state.start.format_version > 1
        self._spellings = judges.spellings_for(self._state.plan, resources.folder) if as_typed else None
        self._excused: Counter[EpisodeState] = Counter()
        self._probing: asyncio.Task[dict[str, Any] | str] | None = None
        self.sessions: dict[EpisodeState, MeterSession] = {}  # of attempts
        self._other_sessions: set[MeterSession] = set()

    def start(self, progress: EpisodeState) -> Awaitable[None] | None:
        """Journal the attempt now. Gives what is left to do, if anything is."""
        row = self._resources.imported.get(progress.episode.id)
        if row and row.status == "sealed":
            reason = f"Stage {progress.episode.stage} has passed its gate, and waits for {row.error}."
            self._run.record(HaltRequested("sealed", f"{reason} Put that file in place."))
            return None
        environment = self._state.stage.environment
        starting = environment.calendar_time and declaration(environment.kind).starts_clock
        self._run.record(AttemptStarted(progress.episode.id, starting and progress.saved_at is None))
        if environment.imports_results:
            ending = Ending("not_run")
            if row and row.status != "sealed":
                ending = Ending(row.status, row.error or None, dict(row.measures))
            self._end(progress, ending)
            return None
        spec = self._specs.next_for(progress)
        session = self.sessions[progress] = MeterSession(
            self._meter,
            progress,
            "episode",
            spec.setup.models,
            replay=spec.setup.settings.get("replay", True),
        )

        async def attempt() -> None:
            try:
                ending = await self._resources.executor.run(spec, session)
            finally:
                self.sessions.pop(progress).close()
            self._end(progress, ending if self._pins_hold() else Ending("interrupted"))

        return attempt()

    def _pins_hold(self, *, at_once: bool = False) -> bool:
        if edited := self._pins.changed(at_once=at_once):
            self._run.record(HaltRequested("pin", f"{edited} was edited during the run."))
        return not edited and not (self._state.pause and self._state.pause.cause == "pin")

    def _end(self, progress: EpisodeState, ending: Ending) -> None:
        """An ending that the run imposes wins over the attempt's own, and a last retry becomes an error."""
        imposed = imposed_ending(self._state, progress)
        if imposed and imposed.status != "interrupted" and ending.status != "not_run":
            ending = replace(imposed, measures=ending.measures)
        if self._is_excused(progress, ending):
            self._excused[progress] += 1
            ending = Ending("interrupted", ending.error)
        if ending.status == "retried" and progress.crashes >= self._state.stage.schedule.retries:
            ending = replace(ending, status="error")
        self._run.record(AttemptEnded(progress.episode.id, ending.status, ending.error, ending.measures))

    def _is_excused(self, progress: EpisodeState, ending: Ending) -> bool:
        """Whether a failed attempt was kept waiting for so long that a timeout of its own may be the cause.

        It then runs again on its recorded replies. If the fault was its own, it fails again without waiting.
        """
        if ending.status not in ("error", "retried") or ending.failure == "provider" or ending.killed_process:
            return False
        state = self._state
        if state.stage.environment.calendar_time:
            return False
        now = max(self._run.clock.now(), state.time)
        waited = progress.idle + (0.0 if progress.idle_since is None else now - progress.idle_since)
        if waited < max(_LEAST_EXCUSE_SECONDS * self._run.clock.speed, (now - progress.began) / 10):
            return False
        return progress.idle_since is not None or self._excused[progress] < _MOST_EXCUSES

    def cut_short(self, *, patient: bool) -> None:
        """The run must end. A probe that is cut short writes no record, and so stays owed."""
        if self._probing and not self._probing.cancelling():
            self._probing.cancel()
        for session in self._other_sessions:
            session.impose(Ending("interrupted", patient=patient))

    async def probe(self, decision: RunProbe) -> None:
        probe, episode = self._state.plan.probes[decision.name], decision.progress.episode
        self._probing = probing = asyncio.ensure_future(run_probe(probe, episode, self._resources.folder))
        await asyncio.wait([probing])
        if not probing.cancelled() and self._pins_hold(at_once=True):
            result = probing.result()
            output, error = (None, result) if isinstance(result, str) else (result, None)
            self._run.record(
                ProbeRan(decision.name, decision.moment, decision.stage, decision.batch, output, error)
            )

    async def ping(self, decision: Ping) -> None:
        model = self._models(decision.progress)[decision.role]
        answer = await self._ask(decision.progress, "ping", model, lambda: [_ping_request(model)])
        if isinstance(answer, list) or answer.status != "interrupted":
            error = answer.error if isinstance(answer, Ending) and answer.status == "error" else None
            self._run.record(ModelPinged(decision.role, decision.setup, error))

    async def ping_for(self, waiting: PendingCall) -> None:
        """Finds out whether a waiting call's model is up."""
        model = waiting.model_to_ping()
        answer = await self._ask(waiting.progress, "ping", model, lambda: [_ping_request(model)])
        waiting.ping_ended(answer if isinstance(answer, Ending) else None)

    async def grade(self, decision: Grade) -> None:
        """Asks each judge that has not yet labelled the episode, and records their labels together."""
        progress, attempt = decision.progress, decision.progress.attempt
        name = progress.episode.id
        labels: dict[str, str | None] = {}
        failed: list[str] = []
        error, cut = None, None
        for mark in self._judges_owed(progress):
            judge = self._state.judges[mark]
            answer = await self._ask_judge(judge, progress) if name in self._state.ungraded else None
            if isinstance(answer, Ending) and answer.status == "interrupted":
                return  # left for the next session
            if isinstance(answer, Ending) and answer.status == "cut":
                # Left counted but ungraded, it would make every estimate of its grade undefined.
                cut = not progress.labels
                break
            if isinstance(answer, Ending):
                failed.append(mark)
                error = answer.error
            read = (
                [read_label(each, judges.answers_of(judge)) for each in answer]
                if isinstance(answer, list)
                else []
            )
            if judge.compare and read:
                labels[mark] = result_of(*read)
                labels[mark + ORDERS] = labels[mark] and " ".join(map(str, read))
            else:
                labels[mark] = next(iter(read), None)
        # It may have been invalidated or put back meanwhile.
        if name in self._state.ungraded and progress.attempt == attempt:
            self._run.record(EpisodeGraded(name, labels, tuple(failed), error, cut))

    def _judges_owed(self, progress: EpisodeState) -> list[str]:
        """Live ones first, or a batch's end would release all their calls at once, past `concurrency`."""
        state = self._state
        marks = sorted(state.judges.keys() - progress.labels.keys())
        if len(marks) < 2 or progress.episode.id not in state.episodes:
            return marks
        batched = {role for role, m in self._models(progress).items() if m.batched}
        return sorted(marks, key=lambda mark: state.judges[mark].model in batched)

    async def _ask_judge(self, judge: Judge, progress: EpisodeState) -> list[Reply] | Ending | None:
        """A judge that compares is asked with this episode first, and then with it second."""
        state, plan = self._state, self._state.plan
        rival = earlier_rival(state, progress, judge)
        if (judge.compare and rival is None) or progress.episode.id not in state.episodes:
            return None
        rows = rows_of(state, [progress, rival] if rival else [progress])
        graded = (
            all(judges.is_graded(each, judge, row) for row in rows) for each in (plan, state.registered)
        )
        if judge.model not in plan.design.models or not any(graded):
            return None
        orders = [rows, rows[::-1]] if rival else [rows]

        def requests() -> list[Request]:
            return [{"messages": judges.question(plan, judge, order, self._spellings)} for order in orders]

        return await self._ask(progress, "judge", self._models(progress)[judge.model], requests)

    def _models(self, progress: EpisodeState) -> Mapping[str, ModelSetup]:
        return self._specs.setups.of(progress.episode).models

    async def _ask(
        self,
        progress: EpisodeState,
        purpose: Purpose,
        model: ModelSetup,
        requests: Callable[[], list[Request]],
    ) -> list[Reply] | Ending:
        if model.handles:  # no harness is there to handle an error
            model = replace(model, handles=())
        model = replace(model, delivery=LIVE) if purpose == "ping" else model
        session = MeterSession(self._meter, progress, purpose, {model.role: model}, replay=purpose == "judge")
        self._other_sessions.add(session)
        schedule = self._state.plan.design.stage(progress.episode.stage).schedule
        send = self._resources.send
        send = as_format_1(send) if self._state.start.format_version == 1 else send
        caller = Caller(session, {model.role: model}, schedule, send)

        async def work() -> list[Reply]:
            return [await caller.call(model.role, request) for request in requests()]

        try:
            outcome, refusal = await supervise(work(), caller, session)
        finally:
            self._other_sessions.remove(session)
            session.close()
        if isinstance(outcome, list):
            return outcome
        if refusal or isinstance(outcome, EpisodeFailed):
            return refusal or Ending("error", str(outcome))
        raise outcome


def _ping_request(model: ModelSetup) -> Request:
    if model.embeds:
        return {"input": ["ping"], FORMAT: embeddings.NAME}
    return {"messages": [{"role": "user", "content": model.brief or "ping"}], "max_tokens": 1}
