"""Puts every reason for doubt beside the claim or gate that it bears on.

To add one, write a function of a `DecidedRule`, list it here, and list its code in `plan/caveat_codes.py`.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from specdsl.analysis.caveats import from_rows, from_run, independence, outside_rows, reuse, scoring
from specdsl.analysis.caveats.episode_facts import EpisodeFacts
from specdsl.analysis.caveats.subject import DecidedRule, GroupCaveat
from specdsl.analysis.estimates import Estimates
from specdsl.analysis.results import Caveat, RuleResult
from specdsl.analysis.rules import in_effect
from specdsl.analysis.run_record import RunRecord, Version
from specdsl.plan.caveat_codes import NEVER_ACKNOWLEDGED

SOURCES: list[Callable[[DecidedRule], Iterable[GroupCaveat]]] = [
    from_run.rules_changed,
    from_run.amended_outcome,
    from_run.stopped_on_data,
    from_rows.could_overturn,
    from_rows.filtered_rows,
    from_rows.picked_groups,
    outside_rows.queries,
    outside_rows.functions,
    outside_rows.earlier_runs,
    from_rows.few_pairs,
    independence.declared_independent,
    independence.uneven_clusters,
    from_run.model_changed,
    from_run.code_changed,
    from_run.request_altered,
    from_run.review_warnings,
    scoring.position_bias,
    scoring.failed_scorers,
    reuse.reused_replies,
    reuse.repeated_attempt,
]


def with_caveats(record: RunRecord, version: Version, estimates: Estimates) -> Version:
    if (results := version.results) is None:
        return version

    facts = EpisodeFacts(record, estimates.dataset)

    def doubted(decided: Mapping[str, RuleResult], *, gate: bool) -> dict[str, RuleResult]:
        rules = version.plan.analysis.gates if gate else version.plan.analysis.claims
        subjects = (
            DecidedRule(
                record, version, estimates, name, in_effect(estimates, rules[name]), gate, result, facts
            )
            for name, result in decided.items()
        )
        return {subject.name: _with_own_caveats(subject) for subject in subjects}

    gates, claims = doubted(results.gates, gate=True), doubted(results.claims, gate=False)
    return replace(version, results=replace(results, gates=gates, claims=claims))


def _with_own_caveats(subject: DecidedRule) -> RuleResult:
    found: list[list[Caveat]] = [[] for _ in subject.result.groups]
    for source in SOURCES:
        for group, caveat in source(subject):
            found[group].append(replace(caveat, acknowledged=_acknowledgement(subject, caveat)))
    post_hoc = reuse.post_hoc(subject)
    groups = (
        replace(decision, caveats=tuple(dict.fromkeys(found[group])), post_hoc=post_hoc.get(group))
        for group, decision in enumerate(subject.result.groups)
    )
    return replace(subject.result, groups=tuple(groups))


def _acknowledgement(subject: DecidedRule, caveat: Caveat) -> str | None:
    """Only the registered spec can acknowledge, since a later one has seen the data."""
    if caveat.code in NEVER_ACKNOWLEDGED:
        return None
    reasons = subject.record.registered.plan.study.acknowledge
    keys = [*(f"{caveat.code}:{name}" for name in (subject.name, *caveat.about)), caveat.code]
    return next((reasons[key] for key in keys if key in reasons), None)
