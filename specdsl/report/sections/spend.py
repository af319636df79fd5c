"""The Spend section: each cap and its use, and the calls that were paid for."""

import math
from collections import defaultdict
from collections.abc import Sequence

from specdsl.analysis.data import Row
from specdsl.analysis.run_record import RunRecord
from specdsl.report import formatting
from specdsl.report.formatting import counted, money, number
from specdsl.report.parts import Code, Figure, Heading, Line, Paragraph, Part, grid, joined
from specdsl.report.plots.spend import spend_plot
from specdsl.report.sections.budgets import budget_table

_TOKEN_COLUMNS = ("input_tokens", "cached_tokens", "output_tokens")


def spend(record: RunRecord) -> list[Part]:
    parts: list[Part] = [Paragraph(spend_sentence(record))]
    if budgets := budget_table(record):
        parts.append(budgets)
    if svg := spend_plot(record):
        parts.append(Figure("Spend over time", svg))
    settled = any(call.state == "settled" and not call.bought_under for call in record.calls)
    return parts + ([Heading("Calls"), _usage(record)] if settled else [])


def spend_sentence(record: RunRecord) -> str:
    spent = record.spend
    replies = counted(spent.reused_calls, "reply", "replies")
    worth = money(spent.reused)
    reused = f" It reused {replies} from earlier runs, worth {worth}." if spent.reused_calls else ""
    if not (spent.calls or spent.unsettled):
        return "No model was called, and nothing was spent." + reused
    caps = [cap.cap for cap in record.caps if cap.measure == "cost" and cap.budget == "study"]
    sentence = f"Spent {money(spent.cost, caps)}" + (f" of a {money(caps[0])} cap" if caps else "")
    sentence += f", on {counted(spent.calls, 'call')} and {counted(spent.tokens, 'token')}."
    if spent.unsettled:
        sentence += f" Up to {money(spent.unsettled)} more is unsettled: calls whose fate is unknown."
    return sentence + reused


def _usage(record: RunRecord) -> Part:
    """Settled calls, tokens and cost, by arm and role."""
    staged = len(record.plan.design.stages) > 1
    # Cost by arm is often the very outcome, so arms are pooled until there is a verdict.
    episodes = [row.episode for row in record.data.episodes] if record.registered.results else []
    scopes = {one.id: f"{one.stage} / {one.arm}" if staged else one.arm for one in episodes}
    order = {scope: place for place, scope in enumerate(dict.fromkeys(scopes.values()))}
    groups: dict[tuple[str, str], list[Row]] = defaultdict(list)
    for call in record.calls:
        if call.state == "settled" and not call.bought_under:
            own = scopes.get(call.episode or "") if call.purpose == "episode" else None
            groups[own or f"({call.purpose}s)", call.role].append(call.columns)
    keys = sorted(groups, key=lambda key: (order.get(key[0], len(order)), key))
    columns = ["For", "Role", "Cost", "Calls", "Input tokens", "Of those, cached", "Output tokens"]
    rows = [[*key, *_usage_figures(groups[key])] for key in keys]
    return grid([*columns, "Model returned"], rows)


def _usage_figures(calls: Sequence[Row]) -> list[Line]:
    models = sorted({formatting.key(call.get("model")) for call in calls})
    tokens = (number(_total(calls, column)) for column in _TOKEN_COLUMNS)
    return [money(_total(calls, "cost")), number(len(calls)), *tokens, joined(map(Code, models))]


def _total(calls: Sequence[Row], column: str) -> float:
    return math.fsum(float(call.get(column) or 0) for call in calls)
