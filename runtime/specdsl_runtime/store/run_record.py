"""Reads a run's state out as the record that the documents and the database are made from."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from specdsl.analysis.data import RunData
from specdsl.analysis.run_record import CallRecord, CapUse, Exchange, RunRecord, Spend, Version
from specdsl_runtime.control.compact_rows import ListView
from specdsl_runtime.control.episode_state import CallState, EpisodeState
from specdsl_runtime.control.later_columns import CALL_VALUES
from specdsl_runtime.control.ledger import NANO
from specdsl_runtime.control.looks import aborted_on_outcomes, looks_by_guards
from specdsl_runtime.control.rows import call_row
from specdsl_runtime.control.state import RunState
from specdsl_runtime.formats.translation import readable_messages, readable_options
from specdsl_runtime.memory import LARGE
from specdsl_runtime.meter.requests import expand
from specdsl_runtime.run import Run


def spend(state: RunState) -> Spend:
    reused = [call.worth.cost for call in state.calls.values() if call.reused]
    answered = sum(call.reply_at is not None or call.state == "settled" for call in state.calls.values())
    return Spend(
        state.settled.cost / NANO,
        state.unsettled.cost / NANO,
        answered - len(reused),
        state.settled.tokens,
        sum(reused) / NANO,
        len(reused),
    )


def cap_uses(state: RunState) -> Iterator[CapUse]:
    for account in state.accounts.values():
        budget, spent = account.budget, account.spent
        if budget.per != "episode":
            used = {
                "cost": spent.cost / NANO,
                "tokens": spent.tokens,
                "calls": spent.calls,
                "time": account.seconds,
            }
            for measure in ("cost", "tokens", "calls", "time"):
                if (cap := getattr(budget, measure)) is not None:
                    yield CapUse(
                        account.name, measure, float(cap), used[measure], account.stopped_by == measure
                    )


def _calls(state: RunState) -> Sequence[CallRecord]:
    row = call_row(frozenset(CALL_VALUES))
    unused = {
        call.id for p in state.known.values() if p.used is not p.calls for call in {*p.calls} - {*p.used}
    }

    def record(call: CallState) -> CallRecord:
        return CallRecord(
            id=call.id,
            episode=None if call.purpose == "ping" else call.progress.episode.id,
            attempt=call.attempt if call.purpose == "episode" else None,
            purpose=call.purpose,
            role=call.role,
            state=call.state,
            time=call.time,
            reserved=call.reserved.cost / NANO,
            used=call.id not in unused,
            columns=row(call),
            error=call.error,
            steps_before=call.steps_before,
            altered=call.altered,
            bought_under=call.reused.plan if call.reused else None,
            blocked=call.blocked,
            unsettled=call.charged.cost / NANO if call.state == "unsettled" else 0.0,
        )

    calls = ListView(list(state.calls.values()), record)
    return calls if len(calls) > LARGE else list(calls)


def transcript(run: Run, episode: str) -> Sequence[Exchange]:
    progress: EpisodeState | None = run.state.known.get(episode)
    if progress is None:
        return []
    failed = [call for call in progress.calls if call.purpose == "episode" and call.reply_at is None]
    calls = [*progress.used, *(failed[-1:] if progress.status == "error" else ())]
    calls += [call for call in progress.calls if call.purpose == "judge" and call.reply_at is not None]
    requests, exchanges = expand([call.id for call in calls], run.fetch), []
    for call in calls:
        if request := requests.get(call.id):
            stored = run.fetch(call.reply_at) if call.reply_at else None
            reply = stored.reply[0]["message"] if stored and stored.reply else None
            exchanges.append(
                Exchange(call.id, call.role, readable_messages(request), readable_options(request), reply)
            )
    return exchanges


def record_of(run: Run, registered: Version, amended: Version | None, data: RunData) -> RunRecord:
    state = run.state
    return RunRecord(
        name=state.registered.study.name or state.start.study,
        spec_file=state.start.spec_file,
        plan_hash=state.registration.plan_hash,
        design_hash=state.registration.design_hash,
        journal_head=run.chain.head,
        status=state.status,
        reason=state.reason,
        started=state.start.t,
        ended=state.closing.t if state.closing else None,
        registered=registered,
        amended=amended,
        plan=state.plan,
        data=data,
        spend=spend(state),
        caps=list(cap_uses(state)),
        deviations=state.deviations,
        events=state.events,
        attempts=[
            attempt for p in state.known.values() for attempt in p.history if attempt.status != "not_run"
        ],
        calls=_calls(state),
        looks_by_guards=looks_by_guards(state),
        aborted_on_outcomes=aborted_on_outcomes(state),
        transcript=partial(transcript, run),
        blob=run.folder.blob,
    )


def narrowed(record: RunRecord) -> RunRecord:
    """Without the calls and attempts of episodes that its data does not hold."""
    ran = {row.episode.id for row in record.data.episodes if row.status != "not_run"} | {None}
    return replace(
        record,
        calls=[call for call in record.calls if call.episode in ran],
        attempts=[attempt for attempt in record.attempts if attempt.episode in ran],
    )
