"""Caveats that follow from the rows that a rule reads, and from those that it does not."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np

from specdsl.analysis.caveats.subject import DecidedRule, GroupCaveat, in_a_sentence, spell_counts
from specdsl.analysis.coverage import Reader, whole_pairs
from specdsl.analysis.doubtful_values import Doubt
from specdsl.analysis.filters import Loss, losses
from specdsl.analysis.implied_filters import in_group, picks_among_results, with_implied_filters
from specdsl.analysis.results import Caveat, Decision, GroupKey
from specdsl.analysis.rules import NOT_TESTABLE, by_criteria, scope_of
from specdsl.analysis.unknown_rows import TOO_MANY_UNKNOWN
from specdsl.analysis.variation import Variation, VariedValue
from specdsl.methods.arrays.values import Floats, Mask
from specdsl.plan.analysis import Selection
from specdsl.plan.expressions import Apply, walk
from specdsl.plan.reads import conditions_of
from specdsl.plan.spelling import spell, spell_figure

_LONGEST_FILTER = 120
_FILTER_CODES = {"known": "unknown-values", "result": "filtered-on-result"}


def filtered_rows(subject: DecidedRule) -> Iterator[GroupCaveat]:
    readers = with_implied_filters(
        subject.estimates, subject.readers, subject.rule, conditions_of(subject.rule)
    )
    for name, reader in readers.items():
        shared = losses(subject.dataset, reader)
        for group, key in enumerate(subject.keys):
            own = in_group(subject.dataset, reader, key)
            found = shared if own is reader else losses(subject.dataset, own)
            for kind, code in _FILTER_CODES.items() if found else ():
                sized = [(int(x.dropped[x.groups_under(key)].sum()), x) for x in found if x.kind == kind]
                count, worst = max(sized, key=lambda both: both[0], default=(0, found[0]))
                if count:
                    yield group, Caveat(code, _dropped(subject, name, worst, worst.groups_under(key)))


def picked_groups(subject: DecidedRule) -> Iterator[GroupCaveat]:
    readers = dict(subject.readers)
    if None not in readers:  # its conditions read only estimates, but may pick among their groups
        scope = scope_of(subject.estimates, subject.rule)
        readers[None] = Reader(Selection(stages=()), (), conditions_of(subject.rule), False, scope)
    for node, key in picks_among_results(subject.dataset, readers, subject.result.by):
        text = f"`{node.function}(...)` rests on one group of `{key.name}`, and a result chose those groups."
        yield from subject.in_every_group(Caveat("filtered-on-result", text))


def _dropped(subject: DecidedRule, name: str | None, loss: Loss, under: Mask) -> str:
    dropped, total = int(loss.dropped[under].sum()), int(loss.total[under].sum())
    arms = {arm: (int(some[under].sum()), int(of[under].sum())) for arm, (some, of) in loss.by_arm.items()}
    arms = {arm: counts for arm, counts in arms.items() if counts[1]}
    block = f"`{name}`" if name else f"this {subject.kind}"
    written = " and ".join(map(spell, loss.conditions))
    what = "A filter on a result" if len(written) > _LONGEST_FILTER else f"The filter `{written}`"
    what = "A `known(...)` filter" if loss.kind == "known" else what
    said = f"{what} dropped {dropped:,} of the {total:,} {loss.unit}{'s' * (total != 1)} of {block}"
    if not any(count for count, _ in arms.values()):
        return f"{said}."
    if loss.unit != "pair":
        return f"{said}: {spell_counts(arms, loss.unit)}."
    return f"{said}, because of {'unknown values in ' * (loss.kind == 'known')}{spell_counts(arms)}."


def few_pairs(subject: DecidedRule) -> Iterator[GroupCaveat]:
    least = subject.rule.min_counted
    for name, reader in subject.readers.items():
        if (pairs := whole_pairs(reader)) is None:
            continue
        for group, key in enumerate(subject.keys):
            under = reader.groups_under(key)
            whole, planned = int(pairs.whole[under].sum()), int(pairs.planned[under].sum())
            if whole < least * planned:
                sides = {side: (int(found[under].sum()), planned) for side, found in pairs.sides.items()}
                block = f"`{name}`" if name else f"this {subject.kind}"
                text = (
                    f"Only {whole:,} of the {planned:,} planned pairs of {block} "
                    f"{'is' if whole == 1 else 'are'} whole, where `min_counted` is {float(least) * 100:g}%; "
                    f"{spell_counts(sides)} count."
                )
                yield group, Caveat("few-pairs", text)


def could_overturn(subject: DecidedRule) -> Iterator[GroupCaveat]:
    """Varies all that is in doubt together, and then finds the causes that would be enough alone."""
    doubts = _Doubts(subject)
    if not doubts.groups:
        return
    nobody = np.zeros(subject.dataset.frame.size, dtype=bool)
    replies = doubts.truncated | doubts.blocked
    nothing = Doubt(nobody, nobody, nobody, books=cache(partial(_books, subject)))
    everything = replace(
        nothing, added=doubts.excluded, results=doubts.scored | replies, unknown=True, defaulted=True
    )
    overturned = doubts.changes(everything)
    opaque = doubts.variation.cannot_vary(everything)
    for group, key in doubts.groups.items():
        if (key in overturned or opaque) and (said := doubts.described(group)):
            effect = _effect(subject, overturned[key]) if key in overturned else _untried(subject, opaque[0])
            yield group, Caveat("missing-could-overturn", f"{said}, and {effect}.")
    for code, marked, what in (
        ("truncated-replies", doubts.truncated, "cut off at `max_tokens`"),
        ("blocked-replies", doubts.blocked, "blocked or refused"),
    ):
        if marked.any() and (overturned or opaque):
            alone = replace(nothing, results=marked)
            for group, effect in doubts.effects(alone, marked, doubts.changes(alone)):
                yield (
                    group,
                    Caveat(code, f"A reply was {what} in {subject.by_arm(group, marked)}, and {effect}."),
                )
    if doubts.unequal_retries:
        alone = replace(nothing, retried=doubts.retried)
        together = doubts.changes(replace(everything, retried=doubts.retried))
        changes = {key: change for key, change in together.items() if key not in overturned} | doubts.changes(
            alone
        )
        for group, effect in doubts.effects(alone, doubts.retried, changes):
            if group in doubts.unequal_retries:
                counts = subject.by_arm(group, doubts.retried)
                yield (
                    group,
                    Caveat("unequal-retries", f"Crashes gave a fresh attempt to {counts}, and {effect}."),
                )


class _Doubts:
    """The episodes that a rule reads whose results are in doubt, by cause."""

    def __init__(self, subject: DecidedRule) -> None:
        self._subject, dataset = subject, subject.dataset
        self.groups = {
            group: decision.key
            for group, decision in enumerate(subject.result.groups)
            if _is_open(subject, decision)
        }
        if not self.groups:
            return
        read = np.logical_or.reduce(subject.episodes_read)
        self.variation = Variation(subject.estimates, subject.rule, partial(by_criteria, gate=subject.gate))
        statuses = set(dataset.statuses)
        scored = (s for s in statuses if dataset.plan.analysis.missing.treatment(s).action == "score")
        self.excluded = read & ~dataset.counted
        self.scored = read & dataset.with_status(*scored)
        self.truncated = read & subject.run.truncated & dataset.counted
        self.blocked = read & subject.run.blocked & dataset.counted
        self.retried = read & subject.run.fresh_attempts.astype(bool) & dataset.counted
        self.unequal_retries = (
            [group for group in self.groups if self._unequal(group)] if self.retried.any() else []
        )

    def _unequal(self, group: int) -> bool:
        subject = self._subject
        extra = subject.run.fresh_attempts * subject.episodes_read[group]
        across = {reader.selection.across for reader in subject.readers.values()}
        for name in across:
            sides = np.array([str(cell) for cell in subject.dataset.frame.cells(name)])
            if (
                len({int(extra[sides == side].sum()) for side in set(sides[subject.episodes_read[group]])})
                > 1
            ):
                return True
        return False

    def changes(self, doubt: Doubt) -> dict[GroupKey, VariedValue]:
        return self.variation.changes(doubt)

    def effects(
        self, doubt: Doubt, marked: Mask, changes: dict[GroupKey, VariedValue]
    ) -> Iterator[tuple[int, str]]:
        subject, opaque = self._subject, self.variation.cannot_vary(doubt)
        for group, key in self.groups.items():
            if (key in changes or opaque) and (marked & subject.episodes_read[group]).any():
                yield (
                    group,
                    _effect(subject, changes[key]) if key in changes else _untried(subject, opaque[0]),
                )

    def described(self, group: int) -> str:
        subject, count = self._subject, self._subject.dataset.frame.size
        unknown, defaulted, others = np.zeros(count, dtype=bool), np.zeros(count, dtype=bool), 0
        exprs = (
            expr for reader in subject.readers.values() for expr in (*reader.exprs, reader.selection.where)
        )
        called = {node.function for expr in exprs if expr for node in walk(expr) if isinstance(node, Apply)}
        for one in self.variation.inputs if called & {"known", "default"} else ():
            rows = subject.dataset.chosen(one.selection.rows)
            unknown |= rows & one.of_episodes(one.unknown, count)
            defaulted |= rows & one.of_episodes(one.defaulted, count)
            if not one.of_rows(np.ones(count, dtype=bool)).any():
                others = max(others, int((one.unknown | one.defaulted).sum()))
        causes = {
            "did not count": self.excluded,
            "scored by `missing`": self.scored,
            "truncated": self.truncated,
            "blocked": self.blocked,
            "defaulted": defaulted,
            "unknown": unknown,
        }
        left, parts = subject.episodes_read[group].copy(), []
        for words, marked in causes.items():
            parts += [f"{found:,} {words}"] if (found := int((marked & left).sum())) else []
            left &= ~marked
        if not parts:
            return (
                f"Values are unknown in {others:,} {'row' if others == 1 else 'rows'} of a source"
                if others
                else ""
            )
        return f"The result is in doubt for {subject.by_arm(group, ~left)} ({in_a_sentence(parts)})"


def _is_open(subject: DecidedRule, decision: Decision) -> bool:
    """Whether the values of its rows settled the outcome, and not their number, a stop or an assumption."""
    if decision.futile or subject.dataset.data.bound_by.keys() & subject.stages_read:
        return False
    return decision.outcome != NOT_TESTABLE or (decision.reason or "").startswith(TOO_MANY_UNKNOWN)


def _effect(subject: DecidedRule, change: VariedValue) -> str:
    moved = ""
    if change.figure is not None:
        name, value = change.figure
        moved = f"put `{name}` at {spell_figure(value, subject.style_of(name))} and "
    return f"counting them differently could {moved}make this {subject.kind} `{change.decision.outcome}`"


def _untried(subject: DecidedRule, name: str | None) -> str:
    block = f"`{name}`" if name else f"this {subject.kind}"
    return f"they could change the outcome, since {block} cannot be tried with other values for them"


def _books(subject: DecidedRule, column: str) -> tuple[Floats, Floats] | None:
    roles = subject.version.plan.design.models
    role = next((role for role in roles if column == f"{role}_cost"), None)
    return subject.run.spent(role) if role or column in ("cost", "spent") else None
