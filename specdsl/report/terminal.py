"""The short verdict that `execute` prints. It opens with the same summary as RESULTS.md."""

from collections.abc import Iterator

from specdsl.analysis.results import Results
from specdsl.analysis.run_record import RunRecord
from specdsl.plan.model import Plan
from specdsl.report import formatting
from specdsl.report.parts import words
from specdsl.report.run_facts import mask_for
from specdsl.report.scales import estimate_scales
from specdsl.report.sections.denominators import commonest_errors, episodes_sentence
from specdsl.report.sections.notices import notices
from specdsl.report.sections.rules import claim_findings, gate_findings
from specdsl.report.sections.spend import spend_sentence
from specdsl.report.text import clip, plain
from specdsl.report.view import caution_lines

_MOST_GROUPS = 6
_MOST_CHARACTERS = 2_000


def terminal_summary(record: RunRecord) -> str:
    """Plain text without markup or escapes, to be printed as it is."""
    blocks = [
        [f"{record.name}: {record.status}", *(f"{one.title}: {words(one.line)}" for one in notices(record))]
    ]
    plan, results = record.registered.plan, record.registered.results
    if results:
        blocks.append([*_rules(plan, results)])
        blocks.append([f"Warning: {words(line)}" for line in caution_lines(results)[:_MOST_GROUPS]])
    errors = [f"Errors: {words(line)}" for line in commonest_errors(record)]
    blocks.append([f"Episodes: {episodes_sentence(record)}", *errors, spend_sentence(record)])
    if record.amended and record.amended.results:
        blocks.append([*_rules(record.amended.plan, record.amended.results, "Post hoc ")])
    if results and (estimates := [*_estimates(plan, results)]):
        blocks.append(["Registered estimates:" if record.amended else "Estimates:", *estimates])
    mask = mask_for(record)
    return "\n\n".join(
        "\n".join(clip(plain(mask(line)).replace("\n", " "), _MOST_CHARACTERS) for line in block)
        for block in blocks
        if block
    )


def _rules(plan: Plan, results: Results, prefix: str = "") -> Iterator[str]:
    for kind, findings in (("claim", claim_findings(plan, results)), ("gate", gate_findings(results))):
        for finding in findings:
            group = f" ({finding.group})" if finding.group else ""
            yield f"{(prefix + kind).capitalize()} {finding.name}{group}: {finding.label}"
            yield from (f"  Caveat: {words(line)}" for line in finding.caveat_lines)
            if finding.sentence:
                yield f"  {words(finding.sentence)}"
            yield from (f"  {prefix and 'Post hoc: '}{words(line)}" for line in finding.figure_lines)
            yield from (f"  {words(line)}" for line in finding.notes)


def _estimates(plan: Plan, results: Results) -> Iterator[str]:
    scales = estimate_scales(plan)
    rows: list[tuple[str, str]] = []
    for name, result in sorted(results.estimates.items(), key=lambda item: item[1].secondary):
        if len(result.groups) > _MOST_GROUPS:
            rows.append((name, f"{formatting.counted(len(result.groups), 'group')}; see RESULTS.md"))
            continue
        for figures in result.groups:
            shown = [scales[name].show(figures.value)]
            shown += [scales[name].interval(figures)] if figures.lower is not None else []
            shown += [f"p = {scales[name].show(figures.p, 'p')}"] if figures.p is not None else []
            if figures.p_adjusted is not None:
                shown.append(f"adjusted p = {scales[name].show(figures.p_adjusted, 'p_adjusted')}")
            shown += [f"n = {formatting.number(figures.n)}", *filter(None, [figures.reason])]
            label = formatting.titled(name, result.by, figures.key)
            rows.append((label, "  ".join(shown)))
    width = min(max((len(label) for label, _ in rows), default=0), 60)
    return (f"  {label:<{width}}  {figures}" for label, figures in rows)
