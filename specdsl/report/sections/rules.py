"""Claims and gates: the outcome reached, and each criterion beside its bar."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from specdsl.analysis.results import Caveat, Coverage, Criterion, Decision, Observation, Results, RuleResult
from specdsl.plan.base import Cell
from specdsl.plan.expressions import Constant
from specdsl.plan.model import Plan
from specdsl.plan.rules import Rule
from specdsl.plan.spelling import spell
from specdsl.plan.stopping_conditions import P_FIELDS
from specdsl.report import formatting
from specdsl.report.claim_figures import ClaimFigures, FigurePanel
from specdsl.report.formatting import Style
from specdsl.report.parts import (
    Bullets,
    Code,
    Heading,
    Line,
    Paragraph,
    Part,
    Span,
    Strong,
    Tone,
    grid,
    joined,
    message,
)
from specdsl.report.say import SayWriter
from specdsl.report.scales import Scale, comparisons, constant_number, result_in, unit_style
from specdsl.report.statements import statement

MOST_GROUPS = 100
_MOST_LISTED = 12
_TONES: dict[str, Tone] = {
    "supported": "good",
    "pass": "good",
    "not_supported": "bad",
    "fail": "bad",
    "not_testable": "unsure",
}
_MET = {True: Strong("yes", "good"), False: Strong("no", "bad"), None: Strong("undefined", "unsure")}


@dataclass(frozen=True)
class ClaimFinding:
    """What a reader may take from one claim or gate, or from one group of it."""

    name: str
    group: str
    label: str
    wording: str  # the author's `say`
    notes: tuple[Line, ...]
    tone: Tone = field(compare=False)
    caveats: tuple[Caveat, ...] = ()
    statement: Line = ""  # ours, for an outcome that has none
    panels: Sequence[FigurePanel] = field(default_factory=list)

    @property
    def heading(self) -> Line:
        return (Code(self.name), f" ({self.group}): " if self.group else ": ", self.label)

    @property
    def sentence(self) -> Line:
        return self.wording or self.statement

    @property
    def caveat_lines(self) -> list[Line]:
        return [_caveat(one) for one in self.caveats]

    @property
    def figure_lines(self) -> list[Line]:
        return [line for panel in self.panels for line in panel.lines]


def _caveat(caveat: Caveat) -> tuple[Span, ...]:
    accepted = "" if caveat.acknowledged is None else f" The plan acknowledges this: {caveat.acknowledged}"
    return (*message(caveat.text), f"{accepted} [{caveat.code}]")


def outcome_label(outcome: str) -> Strong:
    if outcome in _TONES:
        return Strong(outcome.replace("_", " "), _TONES[outcome])
    return Strong(outcome)


def claim_findings(plan: Plan, results: Results) -> list[ClaimFinding]:
    """One finding for each claim, or for each group of a grouped one, up to `MOST_GROUPS`."""
    writer, figures, found = SayWriter(plan, results), ClaimFigures(plan, results), []
    for name, result in results.claims.items():
        rule = plan.analysis.claims[name]
        for decision in result.groups[:MOST_GROUPS]:
            wording = writer.say(result.by, decision)
            explained = decision.reason or decision.outcome in ("not_supported", "not_testable")
            notes = [*([_explanation(decision)] if explained else []), *waivers(rule)]
            if decision.post_hoc:
                notes.append(f"It is post hoc, and does not answer --require: {decision.post_hoc}.")
            if wording.fault:
                notes.append(f"The wording could not be filled in ({wording.fault}).")
            found.append(
                replace(
                    _finding(name, result, decision),
                    wording=wording.text,
                    notes=tuple(notes),
                    statement=statement(plan, rule, decision),
                    panels=figures.panels(rule, result.by, decision),
                )
            )
        found += _more_groups(name, result)
    return found


def gate_findings(results: Results) -> list[ClaimFinding]:
    """Only outcomes and caveats. The Gates section has the rest."""
    found = []
    for name, result in results.gates.items():
        found += [_finding(name, result, decision) for decision in result.groups[:MOST_GROUPS]]
        found += _more_groups(name, result)
    return found


def _finding(name: str, result: RuleResult, decision: Decision) -> ClaimFinding:
    outcome = outcome_label(decision.outcome)
    if decision.post_hoc:
        outcome = Strong(f"{outcome.text} (post hoc)", "unsure")
    group = formatting.group(result.by, decision.key)
    return ClaimFinding(name, group, outcome.text, "", (), outcome.tone, decision.caveats)


def _more_groups(name: str, result: RuleResult) -> list[ClaimFinding]:
    if len(result.groups) <= MOST_GROUPS:
        return []
    rest = formatting.counted(len(result.groups) - MOST_GROUPS, "more group")
    return [ClaimFinding(name, rest, "see analysis.json", "", (), "neutral")]


def criteria(
    rules: Mapping[str, Rule], results: Mapping[str, RuleResult], scales: Mapping[str, Scale]
) -> list[Part]:
    parts: list[Part] = []
    for name, result in results.items():
        parts += [_heading(name, result), _criteria_grid(rules[name], result, scales)]
    return parts


def gates(
    rules: Mapping[str, Rule],
    results: Mapping[str, RuleResult],
    scales: Mapping[str, Scale],
    writer: SayWriter,
) -> list[Part]:
    parts: list[Part] = []
    for name, result in results.items():
        notes: list[Line] = []
        for decision in result.groups[:MOST_GROUPS]:
            notes += filter(
                None,
                (_sentence(decision.reason) if decision.reason else "", writer.say(result.by, decision).text),
            )
        notes += waivers(rules[name])
        caveats: list[Line] = [
            (Strong(formatting.titled("Caveat", result.by, decision.key), "unsure"), ": ", *_caveat(one))
            for decision in result.groups[:MOST_GROUPS]
            for one in decision.caveats
        ]
        parts += [_heading(name, result), *([Bullets(caveats)] if caveats else [])]
        parts.append(_criteria_grid(rules[name], result, scales))
        parts += [Bullets(notes)] if notes else []
    return parts


def registered_rules(rules: Mapping[str, Rule], kind: str) -> list[Part]:
    """The rules alone, for a run that has no outcomes."""
    parts: list[Part] = []
    for name, rule in rules.items():
        rows: list[list[Line]] = [
            [Code(one), "assume", Code(spell(expr))] for one, expr in rule.assume.items()
        ]
        rows += [[Code(one), "require", Code(spell(expr))] for one, expr in rule.require.items()]
        rows += [
            [Code(outcome.name), "outcome", Code(spell(outcome.when)) if outcome.when else "otherwise"]
            for outcome in rule.outcomes
        ]
        parts += [Heading((f"{kind} ", Code(name))), grid(["Criterion", "Kind", "Bar"], rows)]
        parts += [Paragraph(waiver) for waiver in waivers(rule)]
    return parts


def _heading(name: str, result: RuleResult) -> Heading:
    if result.by:
        return Heading((Code(name), f", for each {formatting.series(result.by)}"))
    return Heading((Code(name), ": ", outcome_label(result.groups[0].outcome)))


def waivers(rule: Rule) -> list[Line]:
    return [
        ("Waived in the plan, so not checked: ", Code(name), f". {why}") for name, why in rule.waive.items()
    ]


def _explanation(decision: Decision) -> Line:
    """Why a rule reached its outcome, in one sentence."""
    reached = ("The outcome is ", Code(decision.outcome))
    required = [one for one in decision.criteria if one.kind == "require"]
    failed = [Code(one.name) for one in required if one.met is False]
    if decision.outcome == "not_supported" and failed:
        tail = f" {'was' if len(failed) == 1 else 'were'} not met. That alone does not show the opposite."
        cause = (" ", *_sentence(decision.reason)) if decision.reason else ()
        return (*reached, ": ", *joined(failed), tail, *cause)
    if decision.reason:
        return (*reached, ": ", *message(decision.reason.rstrip(".") + "."))
    why = next((one.reason for one in decision.criteria if one.met is None and one.reason), None)
    return (*reached, ": ", *message((why or "the data cannot decide it either way").rstrip(".") + "."))


def _sentence(text: str) -> tuple[Span, ...]:
    return message(f"{text[:1].upper()}{text[1:].rstrip('.')}.")


def _criteria_grid(rule: Rule, result: RuleResult, scales: Mapping[str, Scale]) -> Part:
    rows: list[list[Line]] = []
    for decision in result.groups[:MOST_GROUPS]:
        group: Line = ""
        if result.by:
            group = (formatting.group(result.by, decision.key), ": ", outcome_label(decision.outcome))
        own = [_criterion(one, scales) for one in decision.criteria]
        own += [_coverage(rule, decision.coverage)] if decision.coverage else []
        rows += [[group if place == 0 else "", *row] for place, row in enumerate(own)]
    return grid(["Group", "Criterion", "Bar", "Observed", "Met"], rows, rest="analysis.json has them all.")


def _criterion(criterion: Criterion, scales: Mapping[str, Scale]) -> list[Line]:
    """One row of the table: the criterion's name, its bar, the values observed, and whether it was met."""
    known = [one for one in criterion.observed if one.value is not None or not criterion.reason]
    observed = [one for one in known if one.expr != criterion.expr] or known
    seen: list[Line] = [
        _observed(one, criterion, scales)
        if len(criterion.observed) == 1 and _is_side(one, criterion)
        else (Code(spell(one.expr)), " is ", _observed(one, criterion, scales))
        for one in observed
    ]
    seen += [message(criterion.reason)] if criterion.reason else []
    name = (f"{criterion.kind} ", Code(criterion.name))
    return [name, Code(spell(criterion.expr)), joined(seen, "; "), _MET[criterion.met]]


def _is_side(observation: Observation, criterion: Criterion) -> bool:
    """Whether the observed expression is the whole criterion, or one side of a comparison in it."""
    return observation.expr == criterion.expr or any(
        side == observation.expr for side, _ in comparisons(criterion.expr)
    )


def _observed(observation: Observation, criterion: Criterion, scales: Mapping[str, Scale]) -> str:
    """An observed value, with enough digits that rounding never moves it across its bar."""
    others = [other for side, other in comparisons(criterion.expr) if side == observation.expr]
    bars = [bar for other in others if (bar := constant_number(other)) is not None]
    # Where two observed values are compared, each keeps to its own side of their midpoint.
    for other in criterion.observed:
        if other.expr in others and isinstance(other.value, float) and isinstance(observation.value, float):
            bars.append((other.value + observation.value) / 2)
    written = (other.style for other in others if isinstance(other, Constant) and other.style)
    style: Style = next(written, unit_style(observation.expr))
    if (result := result_in(observation.expr)) and result.field != "n":
        scale = scales[result.estimate]
        is_p = result.field in P_FIELDS
        style, bars = ("p", [*bars, *scale.p_bars]) if is_p else (scale.style, [*bars, *scale.bars])
    return _values(observation.value, style, bars)


def _values(value: Cell | Mapping[tuple[Cell, ...], Cell], style: Style, bars: list[float]) -> str:
    if not isinstance(value, Mapping):
        return formatting.cell(value, style, bars)
    return formatting.series(
        [
            f"{formatting.cell(cell, style, bars)} ({', '.join(map(formatting.key, key))})"
            for key, cell in value.items()
        ],
        _MOST_LISTED,
    )


def _coverage(rule: Rule, coverage: tuple[Coverage, ...]) -> list[Line]:
    """The row for `min_counted`, with the arms that fall short listed first."""
    least = float(rule.min_counted)
    several_stages = len({one.stage for one in coverage}) > 1
    shares = [
        (f"{one.stage} " if several_stages else "")
        + f"{one.arm} {formatting.number(one.counted)} of {formatting.number(one.planned)}"
        for one in sorted(coverage, key=lambda one: one.enough)
    ]
    bar = f"{formatting.key(least * 100)}% of planned episodes count in each arm"
    met = _MET[all(one.enough for one in coverage)]
    return [("assume ", Code("min_counted")), bar, formatting.series(shares, _MOST_LISTED), met]
