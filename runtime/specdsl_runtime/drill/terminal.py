"""A drill's findings, for a terminal. The faults come last, so that they stay on the screen."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from textwrap import indent
from typing import Any

from specdsl.plan.setup import SCRIPTED
from specdsl.report.formatting import counted, money, number, series
from specdsl.report.text import as_text, clip, one_line
from specdsl_runtime.drill.findings import (
    DrillFinding,
    DrillReport,
    FirstRequest,
    LiveDrill,
    ReuseForecast,
    RulePreview,
)

_LONGEST_MESSAGE = 1_500
_LONGEST_VALUE = 200
_SAME = "(as above)"


def describe(found: DrillReport, spec: str) -> str:
    sections = {
        "First requests": _requests(found.requests),
        "Episodes drilled": _episodes(found),
        "Probes and guards": _checks(found),
        f"Rules, on {counted(found.made_up_episodes, 'made-up episode')}": _rules(found),
        "Undefined on made-up data, which is no fault": _undefined(found.undefined),
        "Live drill": _live(found.live) if found.live else (),
        "Reuse": _reuse(found.reuse) if found.reuse else (),
    }
    bodies = {title: "\n".join(lines).rstrip() for title, lines in sections.items()}
    parts = [f"{title}\n{indent(body, '  ')}" for title, body in bodies.items() if body]
    parts += [_finding("warning", finding, spec) for finding in found.warnings]
    parts += [_finding("fault", finding, spec) for finding in found.faults]
    return "\n\n".join([*parts, _ending(found)])


def _columns(rows: Iterable[Sequence[str]]) -> Iterator[str]:
    table = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)


def _requests(requests: Sequence[FirstRequest]) -> Iterator[str]:
    shown: set[str] = set()
    for first in requests:
        yield f"arm {first.arm}, role {first.role}, in {first.episode}"
        address = first.address or "the provider's own address"
        rows = [("model", f"{first.model}, {'by' if first.model == SCRIPTED else 'at'} {address}")]
        rows += [("header", f"{name}: {as_text(value)}") for name, value in first.headers.items()]
        rows += [(name, _parameter(name, value)) for name, value in first.parameters.items()]
        if first.has_brief is not None:
            rows.append(("brief", "present" if first.has_brief else "MISSING, so this would not be sent"))
        yield from (f"  {line}" for line in _columns(rows))
        for message in first.messages:
            text = _message(message)
            long_repeat = text in shown and len(text) > _LONGEST_VALUE
            shown.add(text)
            body = _SAME if long_repeat else clip(text, _LONGEST_MESSAGE)
            yield f"  {one_line(str(message.get('role')))}:\n{indent(body, '    | ', lambda line: True)}"
        yield ""


def _message(message: Mapping[str, Any]) -> str:
    rest = {name: value for name, value in message.items() if name != "role" and value is not None}
    return as_text(rest["content"] if rest.keys() == {"content"} else rest).rstrip() or "(empty)"


def _parameter(name: str, value: Any) -> str:
    if name == "tools" and isinstance(value, list):
        described = (tool.get("function", tool) if isinstance(tool, dict) else tool for tool in value)
        value = ", ".join(str(t.get("name", t) if isinstance(t, dict) else t) for t in described)
    return clip(as_text(value), _LONGEST_VALUE)


def _episodes(found: DrillReport) -> Iterator[str]:
    yield from _columns(
        (
            f"{run.stage}/{run.arm}",
            f"{sum(run.statuses.values())} of {run.planned:,}",
            counted(run.calls, "call"),
            ", ".join(f"{count} {status}" for status, count in run.statuses.items()),
        )
        for run in found.episodes
    )
    if found.imports_results:
        yield "Imported results were made up. No file was opened, so its columns and task ids are unchecked."


def _checks(found: DrillReport) -> Iterator[str]:
    """One line for each different result."""
    moments: dict[tuple[str, str], list[str]] = defaultdict(list)
    for check in found.checks:
        moments[check.place, check.result].append(check.moment)
    return _columns(
        (place, own[0] if len(own) == 1 else f"{len(own)} times", clip(result, _LONGEST_VALUE))
        for (place, result), own in moments.items()
    )


def _rules(found: DrillReport) -> Iterator[str]:
    rules: dict[str, dict[str, list[RulePreview]]] = defaultdict(lambda: defaultdict(list))
    for preview in found.rulings:
        rules[preview.place][preview.data].append(preview)
    for place, kinds in rules.items():
        yield place
        rows = [(f"{kind} data", _outcomes(groups), _said(groups)) for kind, groups in kinds.items()]
        yield from (f"  {line}" for line in _columns(rows))
        for wording in (wording for wording in found.wordings if wording.place == place):
            yield f'  if {wording.outcome}: "{clip(one_line(wording.say), _LONGEST_MESSAGE)}"'


def _outcomes(groups: Sequence[RulePreview]) -> str:
    if len(groups) == 1:
        return groups[0].outcome
    tally = Counter(group.outcome for group in groups)
    return ", ".join(f"{outcome} in {counted(count, 'group')}" for outcome, count in tally.items())


def _said(groups: Sequence[RulePreview]) -> str:
    return next((f'"{clip(group.say, _LONGEST_MESSAGE)}"' for group in groups if group.say), "")


def _undefined(findings: Sequence[DrillFinding]) -> Iterator[str]:
    """One line for each place, with the first reason. The JSON has them all."""
    places: dict[str, list[DrillFinding]] = defaultdict(list)
    for finding in findings:
        places[finding.place].append(finding)
    return _columns(
        (
            place,
            ", ".join(seen for each in own for seen in each.seen_in),
            clip(own[0].message, _LONGEST_VALUE),
        )
        for place, own in places.items()
    )


def _live(live: LiveDrill) -> Iterator[str]:
    rows = [
        (
            f"{arm.stage}/{arm.arm}",
            f"{arm.measured} of {arm.planned:,}",
            ("at least " if arm.at_least else "") + money(arm.cost),
            *(number(round(mean, 1)) for mean in (arm.calls, arm.input_tokens, arm.output_tokens)),
            f"{arm.truncated_share:.0%}",
            money(arm.cost * arm.planned),
        )
        for arm in live.arms
    ]
    if rows:
        heads = ("", "episodes", "cost each", "calls", "tokens in", "tokens out", "truncated", "whole run")
        yield from _columns([heads, *rows])
        yield f"Projected: {'at least' if live.at_least else 'about'} {money(live.projected_cost)} in all."
    for cap in live.caps:
        used, limit = (
            money(size) if cap.measure == "cost" else f"{size:,.0f}" for size in (cap.projected, cap.cap)
        )
        yield f"  budget {cap.budget}, {cap.measure}: {used} of {limit}{'' if cap.fits else ', OVER'}"
    yield f"Its journal: {live.journal}"


def _reuse(reuse: ReuseForecast) -> Iterator[str]:
    rows = [
        (f"{arm.stage}/{arm.arm}", f"{arm.episodes:,} of {arm.planned:,}", f"{arm.calls:,}", money(arm.cost))
        for arm in reuse.arms
    ]
    yield from _columns([("", "episodes", "calls", "worth"), *rows])
    calls = f"{'' if reuse.exact else 'up to '}{counted(reuse.calls, 'call')}"
    yield f"A new run would reuse {calls}, worth {money(reuse.cost)}, from {series(reuse.runs)}."
    if not reuse.exact:
        yield "That supposes each episode asks what it asked before."
    fresh = sum(arm.planned - arm.episodes for arm in reuse.arms)
    yield f"{counted(fresh, 'episode')} would reuse nothing."


def _finding(word: str, finding: DrillFinding, spec: str) -> str:
    lines = [f"{word}: {spec}{f':{finding.line}' if finding.line else ''}: {finding.place}", finding.message]
    lines += [f"seen: {series(finding.seen_in, most=4)}"] if finding.seen_in else []
    lines += [f"hint: {finding.hint}"] if finding.hint else []
    return lines[0] + "\n" + indent("\n".join(lines[1:]), "  ")


def _ending(found: DrillReport) -> str:
    spent = "No request reached a provider."
    if live := found.live:
        lost = f", and up to {money(live.unsettled)} on lost calls" if live.unsettled else ""
        spent = f"It spent {money(live.spent)} of its {money(live.cap)}{lost}."
    if found.faults:
        return f"The drill failed, with {counted(len(found.faults), 'fault')}. {spent}"
    warnings = f", with {counted(len(found.warnings), 'warning')}" if found.warnings else ""
    return f"The drill passed{warnings}. {spent}"
