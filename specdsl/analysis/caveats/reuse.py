"""What iterating does to a rule: replies that were seen before, and earlier attempts at it."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache, lru_cache, partial

import numpy as np

from specdsl.analysis import coverage
from specdsl.analysis.caveats.plan_changes import changes, earlier_names
from specdsl.analysis.caveats.subject import DecidedRule, GroupCaveat, in_a_sentence
from specdsl.analysis.doubtful_values import Doubt
from specdsl.analysis.estimates import estimates_in, expressions_of
from specdsl.analysis.filters import result_columns
from specdsl.analysis.interim.rules import is_met
from specdsl.analysis.results import Caveat, GroupKey
from specdsl.analysis.rules import NOT_TESTABLE, by_criteria, scope_of, stage_opened_by
from specdsl.analysis.variation import Variation
from specdsl.methods.arrays.values import Mask
from specdsl.plan.bars import criteria
from specdsl.plan.canonical import design_hash, load_plan
from specdsl.plan.expressions import Apply, Column, Constant, Result, walk
from specdsl.plan.rules import Rule
from specdsl.records.reuse import EarlierRun, ReuseAllowed

_load_plan = lru_cache(maxsize=8)(load_plan)


def reused_replies(subject: DecidedRule) -> Iterator[GroupCaveat]:
    if not _may_reuse(subject):
        return
    reused = _marked(subject, {call.episode for call in subject.record.calls if call.bought_under})
    for group, read in enumerate(subject.episodes_read):
        if (read & reused).any():
            text = f"It rests on replies that an earlier run bought, in {subject.by_arm(group, reused)}."
            yield group, Caveat("reused-replies", text)


def post_hoc(subject: DecidedRule) -> dict[int, str]:
    """The groups whose rule was written, or rewritten, after the replies that decide it had come, and why."""
    if not _may_reuse(subject) or not (seen := _seen_under(subject)):
        return {}
    dataset, scope = subject.dataset, scope_of(subject.estimates, subject.rule)
    old = np.logical_or.reduce(list(seen.values()))
    arms = np.unique([arm for _, arm in dataset.cells], return_inverse=True)[1][dataset.cell_numbers]
    changed = {
        plan: changes(
            _load_plan(subject.record.blob(plan)), subject.version.plan, subject.rule, subject.stages_read
        )
        for plan in seen
    }
    before = stage_opened_by(dataset, subject.name) if subject.gate else None
    found: dict[int, str] = {}
    conditions = _separate_conditions(subject)
    unseen = dataset.counted & ~old
    open_groups = cache(lambda place: _open_to(subject, conditions[place][0], unseen))
    for name, reader in subject.readers.items():
        picked = _arms_picked(subject, name) if name else None
        used = np.array([picked is None or arm in picked for _, arm in dataset.cells])[dataset.cell_numbers]
        for group, every in enumerate(coverage.episodes_read(dataset, [reader], scope, before)):
            read = every & used
            # An arm with nothing that counts is not fresh: it gives the estimate nothing unseen.
            fresh_arms = np.setdiff1d(arms[read & dataset.counted], arms[read & old])
            parts = [part for plan, mask in seen.items() if (read & mask).any() for part in changed[plan]]
            if not parts or group in found:
                continue
            decision, what = subject.result.groups[group], in_a_sentence(list(dict.fromkeys(parts)))
            said = f"its {what} changed after the replies that it reuses were bought, and"
            opened = (open_groups(place) for place, (_, reads) in enumerate(conditions) if name in reads)
            if not fresh_arms.size:
                found[group] = f"{said} it uses no wholly fresh arm of an estimate that it reads"
            elif is_met(subject.rule, decision) and not all({decision.key, ()} & keys for keys in opened):
                found[group] = f"{said} one of its conditions would hold whatever the fresh replies had said"
    return found


def _separate_conditions(subject: DecidedRule) -> list[tuple[Rule, set[str | None]]]:
    """Each `require` as a rule of its own, with the blocks whose results it reads. Sizes are no results."""
    rule = subject.rule
    alone = [rule.model_copy(update={"require": {name: expr}}) for name, expr in rule.require.items()]
    found: list[tuple[Rule, set[str | None]]] = []
    for part in alone or [rule]:
        exprs = [expr for kind, _, expr in criteria(part) if kind != "assume"]
        figures = (n for expr in exprs for n in walk(expr) if isinstance(n, Result) and n.field != "n")
        table = rule.selection and rule.selection.table
        own = table and any(result_columns(subject.dataset, table, expr) for expr in exprs)
        read = subject.estimates.with_dependencies(estimates_in(figures))
        found.append((part, {*read, None} if own else {*read}))
    return found


def _open_to(subject: DecidedRule, rule: Rule, episodes: Mask) -> set[GroupKey]:
    """The groups whose outcome other results of these episodes could change. The empty key is all of them."""
    nobody = np.zeros_like(episodes)
    doubt = Doubt(nobody, episodes, nobody, amounts=True)
    variation = Variation(subject.estimates, rule, partial(by_criteria, gate=subject.gate))
    return {()} if variation.cannot_vary(doubt) else set(variation.changes(doubt))


def _arms_picked(subject: DecidedRule, name: str) -> set[str] | None:
    """The arms of an estimate that a rule picks by name, as in `accuracy[old]`. None if it may use any."""
    estimates = subject.version.plan.analysis.estimates
    keys = [key.value for key in estimates[name].by]
    places = [place for place, key in enumerate(keys) if isinstance(key, Column) and key.name == "arm"]
    if not places:
        return None
    exprs = [expr for _, _, expr in criteria(subject.rule)]
    exprs += [expr for each in subject.estimates_read for expr in expressions_of(estimates[each])]
    uses, picked = 0, []
    for node in (node for expr in exprs for node in walk(expr)):
        series, *at = node.arguments if isinstance(node, Apply) and node.function == "index" else (node,)
        if isinstance(series, Result) and series.estimate == name:
            uses += series is node
            if len(group := at or series.at) == len(keys) and isinstance(arm := group[places[0]], Constant):
                picked.append(str(arm.value))
    return set(picked) if picked and len(picked) == uses else None


def repeated_attempt(subject: DecidedRule) -> Iterator[GroupCaveat]:
    told = []
    for run in subject.record.events:
        if isinstance(run, EarlierRun) and (outcomes := _earlier_outcomes(subject, run)):
            told.append(f"{' and '.join(outcomes)} in `{run.path}`")
    if told:
        earlier = "An earlier run" if len(told) == 1 else f"{len(told)} earlier runs"
        text = f"{earlier} of this study tested it: {in_a_sentence(told, most=len(told))}."
        yield from subject.in_every_group(Caveat("repeated-attempt", text))


def _earlier_outcomes(subject: DecidedRule, run: EarlierRun) -> list[str]:
    """What the rule came to in that run, if this is another attempt at it."""
    old, new = _load_plan(subject.record.blob(run.plan)), subject.version.plan
    names = earlier_names(old, new, subject.name)
    if names and run.repeated and run.seen_and_aborted:
        return ["aborted after a look"]
    found = [one for one in run.outcomes if one.rule in names]
    outcomes = {one.outcome for one in found}
    if not outcomes - {NOT_TESTABLE}:
        return []
    # A source is as a rule another study. With the same design and another outcome, it was a first try.
    same_outcome = outcomes == {decision.outcome for decision in subject.result.groups}
    if not run.repeated and (same_outcome or design_hash(old) != design_hash(new)):
        return []
    return list(
        dict.fromkeys(f"`{one.outcome}`" + f" as `{one.rule}`" * (one.rule != subject.name) for one in found)
    )


def _may_reuse(subject: DecidedRule) -> bool:
    return any(isinstance(event, ReuseAllowed) for event in subject.record.events)


def _seen_under(subject: DecidedRule) -> dict[str, Mask]:
    """For each earlier plan, the episodes with a reply bought under it. An imported one goes by judges."""
    calls = subject.record.calls
    acted = {call.episode for call in calls if call.used}
    episodes: dict[str, set[str | None]] = defaultdict(set)
    for call in calls:
        if call.bought_under and (call.purpose == "episode" or call.episode not in acted):
            episodes[call.bought_under].add(call.episode)
    return {plan: _marked(subject, names) for plan, names in episodes.items()}


def _marked(subject: DecidedRule, episodes: set[str | None]) -> Mask:
    return np.array([episode.id in episodes for episode in subject.dataset.episodes], dtype=bool)
