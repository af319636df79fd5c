"""Caveats that follow from how the run went: its guards, models, code, warnings and amendments."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from specdsl.analysis.caveats.subject import DecidedRule, GroupCaveat, in_a_sentence
from specdsl.analysis.engine.dataset import OPEN_STATUSES
from specdsl.analysis.estimates import estimates_in
from specdsl.analysis.layout import settings_for
from specdsl.analysis.results import Caveat, Decision, Figures, Results
from specdsl.plan.bars import criteria
from specdsl.plan.spelling import spell_figure
from specdsl.records.calls import RequestTurnedAway
from specdsl.records.provenance import CodeSeen
from specdsl.records.sessions import SessionBegan
from specdsl.records.stages import GuardChecked

_FORECASTS = ("cost-over-cap", "split-pairs")


def stopped_on_data(subject: DecidedRule) -> Iterator[GroupCaveat]:
    dataset = subject.dataset
    done: dict[tuple[str, str], list[GuardChecked]] = defaultdict(list)
    for event in subject.record.looks_by_guards:
        done[event.name, event.action].append(event)
    for (name, action), events in done.items():
        if action == "stop":
            lost, what = dataset.with_status("cut", *OPEN_STATUSES), "stopped the run"
            touched = lost | dataset.in_stages([event.stage or "" for event in events])
        elif action == "invalidate":
            struck = {(event.stage, event.batch) for event in events}
            touched = lost = np.array(
                [(one.stage, one.batch) in struck for one in dataset.episodes], dtype=bool
            )
            what = "struck a batch" if len(struck) == 1 else f"struck {len(struck):,} batches"
        else:
            continue
        for group, read in enumerate(subject.episodes_read):
            if (read & touched).any():
                counts = subject.by_arm(group, lost)
                text = f"Guard `{name}` {what} on the results so far, which left out {counts}."
                yield group, Caveat("stopped-on-data", text, (name,))


def model_changed(subject: DecidedRule) -> Iterator[GroupCaveat]:
    """One configured model is a name at an address, whichever roles and arms use it."""
    if len({call.columns["model"] for _, call in subject.run.calls()} - {None, ""}) < 2:
        return
    calls = ((place, call) for place, call in subject.run.calls() if call.columns["model"])
    design, episodes = subject.version.plan.design, subject.dataset.episodes
    settings: dict[object, dict[str, dict[str, object]]] = {}
    varies_by_task = '"task' in str(design.models) or "'task" in str(design.models)
    answered: dict[tuple[object, object], dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for place, call in calls:
        one = episodes[place]
        cell = (one.stage, one.arm, one.batch, one.seed, *one.levels.values(), varies_by_task and one.task.id)
        if cell not in settings:
            settings[cell] = settings_for(design, one)
        if (call.used or call.purpose == "judge") and (model := settings[cell].get(call.role)):
            answered[model.get("name"), str(model.get("api_base"))][str(call.columns["model"])].append(place)
    for (name, _), by_id in answered.items():
        marks = {found: subject.run.marked(places) for found, places in by_id.items()}
        for group, read in enumerate(subject.episodes_read):
            seen = [
                f"as `{found}` in {subject.by_arm(group, mask)}"
                for found, mask in marks.items()
                if (mask & read).any()
            ]
            if len(seen) > 1:
                shown = "; ".join(seen[:4]) + (f"; and as {len(seen) - 4:,} more" if len(seen) > 4 else "")
                yield group, Caveat("model-changed", f"The model `{name}` answered {shown}.")


def request_altered(subject: DecidedRule) -> Iterator[GroupCaveat]:
    altered = [
        (p, call)
        for p, call in subject.run.calls()
        if call.altered and (call.used or call.purpose == "judge")
    ]
    for role in dict.fromkeys(call.role for _, call in altered):
        own = [(place, call) for place, call in altered if call.role == role]
        marked = subject.run.marked([place for place, _ in own])
        for group, read in enumerate(subject.episodes_read):
            if changes := Counter(change for place, call in own if read[place] for change in call.altered):
                what = in_a_sentence([change for change, _ in changes.most_common()])
                text = f"The meter {what} in requests to `{role}`, in {subject.by_arm(group, marked)}."
                yield group, Caveat("request-altered", text, (role,))
    yield from _turned_away(subject)


def _turned_away(subject: DecidedRule) -> Iterator[GroupCaveat]:
    places = subject.run.places
    reasons = {
        places[event.episode]: event.reason
        for event in subject.record.events
        if isinstance(event, RequestTurnedAway) and event.episode in places
    }
    for group, read in enumerate(subject.episodes_read if reasons else ()):
        if found := Counter(reason for place, reason in reasons.items() if read[place]):
            where = subject.by_arm(group, subject.run.marked([*reasons]))
            text = f"The meter turned a request away in {where}, and the harness went on without its reply"
            yield group, Caveat("request-altered", f"{text}: {found.most_common(1)[0][0]}.")


def code_changed(subject: DecidedRule) -> Iterator[GroupCaveat]:
    changes, session_began = [], 0.0
    for event in subject.record.events:
        if isinstance(event, SessionBegan):
            session_began = event.t
        elif isinstance(event, CodeSeen) and event.changed:
            changes.append((event, session_began if event.during_session else event.t))
    if not changes:
        return
    began = {attempt.episode: attempt.started for attempt in subject.record.attempts}
    started = np.array([began.get(episode.id, np.nan) for episode in subject.dataset.episodes])
    for group, read in enumerate(subject.episodes_read):
        # A change before the first of these episodes, or after the last, leaves them alike.
        own = [
            (e, t) for e, t in changes if (read & (started <= e.t)).any() and (read & (started >= t)).any()
        ]
        if own:
            files = list(dict.fromkeys(f"`{path}`" for event, _ in own for path in event.changed))
            text = (
                f"{in_a_sentence(files)} {'is' if len(files) == 1 else 'are'} not pinned, and changed "
                f"{'while' if own[0][0].during_session else 'before'} "
                f"{subject.by_arm(group, started >= own[0][1])} ran."
            )
            yield group, Caveat("code-changed", text)


def review_warnings(subject: DecidedRule) -> Iterator[GroupCaveat]:
    for warning in subject.version.warnings:
        for group, read in enumerate(subject.episodes_read if subject.name in warning.rules else ()):
            # A forecast that a cap would cut the run bears only on a rule that lost episodes.
            if warning.code not in _FORECASTS or (read & subject.dataset.with_status("cut", "not_run")).any():
                yield group, Caveat(warning.code, warning.text, warning.names)


def amended_outcome(subject: DecidedRule) -> Iterator[GroupCaveat]:
    amended = subject.record.amended
    if amended is None or amended.results is None or subject.version is amended:
        return
    analysis = amended.plan.analysis
    rule = (analysis.gates if subject.gate else analysis.claims).get(subject.name)
    read = estimates_in(expr for _, _, expr in criteria(rule)) if rule else []
    for group, other in _differing(subject, amended.results):
        figures = [
            f"`{name}` at {_shown(found, subject.style_of(name, amended.plan))}"
            for name in read
            for found in amended.results.estimates[name].groups
            if found.key in ((), other.key) and found.value is not None
        ] or [
            f"{spell_figure(seen.value, 'plain')} for `{criterion.name}`"
            for criterion in other.criteria
            for seen in criterion.observed[:1]
            if isinstance(seen.value, float)
        ]
        text = f"Under the amended plan, which is post hoc, this {subject.kind} is `{other.outcome}`"
        yield (
            group,
            Caveat("amended-outcome-differs", f"{text}{', with ' * bool(figures)}{in_a_sentence(figures)}."),
        )


def rules_changed(subject: DecidedRule) -> Iterator[GroupCaveat]:
    if (today := subject.version.by_current_rules) is None:
        return
    for group, other in _differing(subject, today):
        old = subject.result.groups[group]
        why = ", which correct its figures"
        if other.reason or old.reason:
            why = f": {other.reason}" if other.reason else f", which correct the old reason ({old.reason})"
        text = (
            f"This {subject.kind} is `{old.outcome}` under the rules of specdsl 0.1.0, which closed the run, "
            f"and `{other.outcome}` under today's{why}{_moved(subject, today, other)}."
        )
        yield group, Caveat("rules-changed", text)


def _moved(subject: DecidedRule, today: Results, decision: Decision) -> str:
    assert subject.version.results is not None
    moves = [
        f"`{name}.{field}` is now {'undefined' if new is None else spell_figure(new, 'plain')}"
        for name in subject.estimates_read
        for was, now in zip(
            subject.version.results.estimates[name].groups, today.estimates[name].groups, strict=False
        )
        for field in ("n", "value")
        if was.key in ((), decision.key) and (new := getattr(now, field)) != getattr(was, field)
    ]
    return f" ({in_a_sentence(moves)})" if moves else ""


def _differing(subject: DecidedRule, results: Results) -> Iterator[tuple[int, Decision]]:
    other = (results.gates if subject.gate else results.claims).get(subject.name)
    by_key = {decision.key: decision for decision in other.groups} if other else {}
    for group, decision in enumerate(subject.result.groups):
        if decision.key in by_key and by_key[decision.key].outcome != decision.outcome:
            yield group, by_key[decision.key]


def _shown(figures: Figures, style: str) -> str:
    assert figures.value is not None
    value = spell_figure(figures.value, style)
    if figures.lower is None or figures.upper is None:
        return value
    return f"{value} ({spell_figure(figures.lower, style)} to {spell_figure(figures.upper, style)})"
