"""An index of studies by series, which keeps the aborted and the unfinished in view."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from specdsl.analysis.run_record import RunRecord, RunStatus, Spend
from specdsl.plan.canonical import design_hash, plan_hash
from specdsl.plan.design import Predecessor
from specdsl.plan.model import Plan
from specdsl.report import formatting
from specdsl.report.formatting import counted, money
from specdsl.report.parts import (
    Bullets,
    ClaimCards,
    Code,
    Heading,
    Line,
    Link,
    Paragraph,
    Part,
    Section,
    Strong,
    joined,
    known_facts,
    message,
)
from specdsl.report.run_facts import mask_for, scripted_cost
from specdsl.report.sandbox import render
from specdsl.report.sections.earlier_runs import earlier_runs
from specdsl.report.sections.notices import notices
from specdsl.report.sections.rules import ClaimFinding, claim_findings, gate_findings, outcome_label
from specdsl.report.text import Mask

_OPEN = {
    "registered": "registered, no run found",
    "running": "started, never closed",
    "paused": "paused, never closed",
}
_POST_HOC = " (post hoc)"
_ABORTED = {
    True: "none supported; it was aborted on its outcomes, and counts in series results",
    False: "none; excluded from series results",
}


@dataclass(frozen=True)
class Entry:
    name: str
    path: str  # from the index's folder to the run folder, or to the plan if there is no run
    status: RunStatus | Literal["registered", "unreadable"]
    title: str = ""
    series: str = ""
    plan_hash: str = ""
    design_hash: str = ""
    follows: Predecessor | None = None
    started: float | None = None
    spend: Spend | None = None
    outcomes: tuple[tuple[str, str], ...] = ()  # each registered claim or group of one, and its outcome
    flags: tuple[str, ...] = ()  # scripted, imported, amended
    reason: str = ""
    earlier: tuple[str, ...] = ()  # a sentence on each run that it repeats or takes replies from
    aborted_on_outcomes: bool = False  # it counts in its series, as a run that supported nothing
    caveats: tuple[tuple[str, str], ...] = ()  # a claim or group, as in `outcomes`, and a caveat's text
    scripted_cost: float = 0.0  # the part of its spend that nobody paid
    claims: tuple[ClaimFinding, ...] = ()  # and any gate that has a caveat

    @property
    def paid(self) -> float:
        return max(0.0, round(self.spend.cost - self.scripted_cost, 9)) if self.spend else 0.0

    @property
    def spend_text(self) -> str:
        """Real money and scripted dollars are never added up."""
        if self.spend is None:
            return ""
        real = [money(self.paid)] if self.paid or not self.scripted_cost else []
        return " and ".join(
            [*real, *([f"{money(self.scripted_cost)} scripted"] if self.scripted_cost else [])]
        )

    @property
    def outcomes_with_caveats(self) -> list[str]:
        """As in "cheaper: supported, with 2 caveats"."""
        counts = Counter(title for title, _ in self.caveats)
        return [
            f"{title}: {outcome}" + (f", with {count} caveat{'s' * (count > 1)}" if count else "")
            for title, outcome in self.outcomes
            for count in [counts[title.removesuffix(_POST_HOC)]]
        ]

    @property
    def decided(self) -> bool:
        return self.status in ("complete", "stopped")


def entry_for_run(record: RunRecord, path: str) -> Entry:
    mask, study, results = mask_for(record), record.registered.plan.study, record.registered.results
    outcomes = tuple(
        (
            formatting.titled(name, result.by, decision.key) + _POST_HOC * bool(decision.post_hoc),
            decision.outcome,
        )
        for name, result in (results.claims.items() if results else ())
        for decision in result.groups
    )
    caveats = tuple(
        (formatting.titled(name, result.by, decision.key), f"{caveat.text} [{caveat.code}]")
        for name, result in ({**results.claims, **results.gates}.items() if results else ())
        for decision in result.groups
        for caveat in decision.caveats
    )
    return Entry(
        name=mask(record.name),
        path=path,
        status=record.status,
        title=mask(study.title),
        series=mask(study.series),
        plan_hash=record.plan_hash,
        design_hash=record.design_hash,
        follows=study.follows,
        started=record.started,
        spend=record.spend,
        outcomes=mask.deep(outcomes),
        aborted_on_outcomes=record.aborted_on_outcomes,
        caveats=mask.deep(caveats),
        scripted_cost=scripted_cost(record),
        claims=mask.deep(tuple(_findings(record))),
        flags=tuple(notice.flag for notice in notices(record) if notice.flag),
        reason=mask(record.reason),
        earlier=tuple(map(mask, earlier_runs(record))),
    )


def _findings(record: RunRecord) -> list[ClaimFinding]:
    if (results := record.registered.results) is None:
        return []
    gates = [replace(gate, notes=("It is a gate.",)) for gate in gate_findings(results) if gate.caveats]
    return claim_findings(record.registered.plan, results) + gates


def entry_for_plan(name: str, plan: Plan, path: str) -> Entry:
    """A study that has a plan and no run."""
    mask, study = Mask.of(plan), plan.study
    hashes = plan_hash(plan), design_hash(plan)
    return Entry(
        mask(name), path, "registered", mask(study.title), mask(study.series), *hashes, study.follows
    )


def render_registry(entries: Sequence[Entry]) -> dict[str, bytes]:
    ordered = sorted(entries, key=lambda entry: (entry.started is None, entry.started, entry.path))
    return {
        f"REGISTRY.{form}": render(f"registry.{form}.j2", sections=_sections(ordered, form)).encode()
        for form in ("md", "html")
    }


def _sections(entries: Sequence[Entry], form: str) -> list[Section]:
    by_series: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        by_series[entry.series].append(entry)
    unclosed: list[Line] = [
        (_link(entry, form), ": ", _status(entry))
        for entry in entries
        if not entry.decided and entry.status != "aborted"
    ]
    warning = Paragraph("These have no verdict here. Whatever they found is missing from the results below.")
    sections = [
        Section("Overview", [Paragraph(_totals(entries))]),
        Section("Registered but not closed", [warning, Bullets(unclosed)] if unclosed else []),
    ]
    for series in sorted(by_series, key=lambda series: (not series, series)):
        parts = _series_results(by_series[series]) if series else []
        parts += [part for entry in by_series[series] for part in _study(entry, entries, form)]
        sections.append(Section(f"Series: {series}" if series else "In no series", parts))
    return sections


def _totals(entries: Sequence[Entry]) -> str:
    if not entries:
        return "No study was found."
    statuses = [
        f"{count} {status}" for status, count in sorted(Counter(one.status for one in entries).items())
    ]
    spent = money(math.fsum(entry.paid for entry in entries))
    scripted = math.fsum(entry.scripted_cost for entry in entries)
    apart = f" Scripted models used {money(scripted)}, which nobody paid." if scripted else ""
    studies = counted(len(entries), "study", "studies")
    return f"{studies}: {formatting.series(statuses)}. Real money spent: {spent}.{apart}"


def _series_results(entries: Sequence[Entry]) -> list[Part]:
    tally = Counter(outcome for entry in entries if entry.decided for _, outcome in entry.outcomes)
    closed = counted(sum(entry.decided for entry in entries), "closed run")
    found = joined((f"{count} ", outcome_label(outcome)) for outcome, count in sorted(tally.items()))
    if lost := sum(entry.aborted_on_outcomes for entry in entries):
        closed += f" and {counted(lost, 'run')} aborted on {'its' if lost == 1 else 'their'} outcomes"
        found = joined([*filter(None, [found]), (f"{lost} ", Strong("aborted", "bad"))], ", and ")
    aborted = sum(entry.status == "aborted" for entry in entries) - lost
    excluded = f" {counted(aborted, 'aborted run is', 'aborted runs are')} excluded." if aborted else ""
    results = (f"Series results, from {closed}: ", *(found or ("no claim decided",)), f".{excluded}")
    return [Paragraph(_totals(entries)), Paragraph(results)]


def _study(entry: Entry, entries: Sequence[Entry], form: str) -> list[Part]:
    successors = [one for one in entries if _is_followed(entry, one)]
    spend = entry.spend
    unsettled = f", and up to {money(spend.unsettled)} unsettled" if spend and spend.unsettled else ""
    items: list[tuple[str, Line]] = [
        ("Status", (_status(entry), f": {entry.reason}" if entry.reason else "")),
        ("Outcomes", _ABORTED[entry.aborted_on_outcomes] if entry.status == "aborted" else ""),
        ("Note", formatting.series(entry.flags)),
        ("Started", "" if entry.started is None else formatting.moment(entry.started)),
        ("Spend", entry.spend_text + unsettled),
        ("Design hash", entry.design_hash and Code(entry.design_hash)),
        ("Plan hash", entry.plan_hash and Code(entry.plan_hash)),
        ("Earlier runs", message(" ".join(entry.earlier)) if entry.earlier else ""),
        ("Follows", _predecessor(entry, entries, form)),
        ("Followed by", joined(_link(one, form) for one in successors)),
    ]
    title = (_link(entry, form), f": {entry.title}" if entry.title else "")
    return [Heading(title), ClaimCards(entry.claims), known_facts(items)]


def _is_followed(entry: Entry, successor: Entry) -> bool:
    return successor.follows is not None and successor.follows.plan_hash == entry.plan_hash


def _predecessor(entry: Entry, entries: Sequence[Entry], form: str) -> Line:
    if entry.follows is None:
        return ""
    absent = f"{entry.follows.study or entry.follows.path} ({entry.follows.status}, not in this index)"
    named = joined(_link(one, form) for one in entries if _is_followed(one, entry)) or (absent,)
    same = entry.follows.design_hash == entry.design_hash
    return (*named, ", with the same design" if same else ", with a different design")


def _link(entry: Entry, form: str) -> Link:
    has_documents = entry.decided or entry.status in ("aborted", "paused")
    return Link(entry.name, f"{entry.path}/RESULTS.{form}" if has_documents else entry.path)


def _status(entry: Entry) -> Strong:
    if entry.status in _OPEN:
        return Strong(_OPEN[entry.status], "unsure")
    return Strong(entry.status, "neutral" if entry.decided else "bad")
