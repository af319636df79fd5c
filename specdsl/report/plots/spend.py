"""What a run spent over time, against its cap.

Every paid run has this plot, so it is written as SVG directly: importing matplotlib takes a second.
"""

import math
from collections.abc import Iterator, Sequence

from specdsl.analysis.run_record import RunRecord
from specdsl.report.formatting import money, short_number
from specdsl.report.plots.theme import BLUE, COLOURS, INK, MUTED, PAPER, RULE, VERMILION

_MOST_STEPS = 600
_UNITS = (("days", 86_400), ("hours", 3_600), ("minutes", 60))
_FAR_CAP = 20  # a cap this many times the spend would flatten the curve
_LARGEST = 1e300  # beyond it, the axis's own arithmetic overflows
# In points. At a phone's width, the text is then about 11 pixels high.
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 317, 197, 64, 304, 42, 160
_CURVE = f"fill: none; stroke: {BLUE}; stroke-width: 2"
_BAND = f"fill: {COLOURS[4]}; stroke: {COLOURS[4]}; stroke-width: 0.5"
_CAP = f"fill: none; stroke: {VERMILION}; stroke-width: 1.5; stroke-dasharray: 5.5 2.5"


def spend_plot(record: RunRecord) -> bytes | None:
    """Cumulative settled cost as a step curve, with what is unsettled as a band above it."""
    if not record.spend.cost and not record.spend.unsettled:
        return None
    seconds, settled, charged = _running_totals(record)
    unit, size = next((each for each in _UNITS if seconds[-1] >= 3 * each[1]), ("seconds", 1))
    top, legend = charged[-1] or 1.0, [(_CURVE, f"spent {money(record.spend.cost)}")]
    budget = record.plan.design.budgets.get("study")
    cap = None if budget is None or budget.cost is None else float(budget.cost)
    if cap is not None:
        near = cap <= _FAR_CAP * top
        legend.append((_CAP, f"cap {money(cap)}" + ("" if near else " (off scale)")))
        top, cap = (max(top, cap), cap) if near else (top, None)
    end, top = seconds[-1] * 1.02 or 1.0, top * 1.06
    xs = [_x(time / end) for time in seconds]
    curve = _steps(xs, [_y(cost / top) for cost in settled])
    shapes = list(_axes(end / size, top, f"{unit} since the start"))
    if record.spend.unsettled:
        legend.append((_BAND, f"unsettled {money(record.spend.unsettled)}"))
        shapes.append(_path([*_steps(xs, [_y(cost / top) for cost in charged]), *reversed(curve)], _BAND))
    if cap is not None:
        shapes.append(_path([(_LEFT, _y(cap / top)), (_RIGHT, _y(cap / top))], _CAP))
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}pt" height="{_HEIGHT}pt" '
            f'viewBox="0 0 {_WIDTH} {_HEIGHT}" style="font: 10px DejaVu Sans, Helvetica, Arial, sans-serif">',
            f'<rect width="{_WIDTH}" height="{_HEIGHT}" style="fill: {PAPER}"/>',
            *shapes,
            _path(curve, _CURVE),
            *_legend(legend),
            "</svg>\n",
        ]
    ).encode()


def _running_totals(record: RunRecord) -> tuple[list[float], list[float], list[float]]:
    """At evenly spaced calls: the time, what was settled, and what was charged in all."""
    count = len(record.calls)
    shown = {round(step * count / _MOST_STEPS) for step in range(_MOST_STEPS + 1)}
    seconds, settled, charged, cost, lost = [0.0], [0.0], [0.0], 0.0, 0.0
    for number, call in enumerate(record.calls, 1):
        cost, lost = cost + float(call.columns.get("cost") or 0), lost + call.unsettled
        if number in shown:
            seconds.append(max(seconds[-1], call.time - record.started))
            settled.append(min(cost, _LARGEST))
            charged.append(min(cost + lost, _LARGEST))
    return seconds, settled, charged


def _axes(end: float, top: float, title: str) -> Iterator[str]:
    line = f"fill: none; stroke: {MUTED}; stroke-width: 0.8"
    for tick in (ticks := _ticks(top, 5)):
        label = money(tick, ticks) if any(each % 1 for each in ticks) else short_number(tick, "money", ticks)
        yield _path([(_LEFT, _y(tick / top)), (_RIGHT, _y(tick / top))], f"stroke: {RULE}; stroke-width: 0.8")
        yield _text(_LEFT - 6, _y(tick / top) + 3.5, label, "end", MUTED)
    for tick in (ticks := _ticks(end, 6)):
        yield _path([(_x(tick / end), _BOTTOM), (_x(tick / end), _BOTTOM + 3.5)], line)
        yield _text(_x(tick / end), _BOTTOM + 15, short_number(tick, "plain", ticks), "middle", MUTED)
    yield _path([(_LEFT, _TOP), (_LEFT, _BOTTOM), (_RIGHT, _BOTTOM)], line)
    yield _text(_x(0.5), _BOTTOM + 30, title, "middle", INK)


def _ticks(limit: float, most: int) -> list[float]:
    """Round numbers from 0 to the limit, at most `most` steps apart."""
    power = math.floor(math.log10(limit / most))
    lead = next((lead for lead in (1, 2, 5) if lead * 10.0**power * most >= limit), 10)
    return [tick for count in range(most + 1) if (tick := float(f"{count * lead}e{power}")) <= limit]


def _legend(entries: Sequence[tuple[str, str]]) -> Iterator[str]:
    for place, (style, label) in enumerate(entries):
        x, y = 24 + place % 2 * 124, 14 + place // 2 * 15
        box = [(x, y - 3), (x + 14, y - 3), (x + 14, y + 3), (x, y + 3)]
        yield _path(box if style == _BAND else [(x, y), (x + 14, y)], style)
        yield _text(x + 20, y + 3.5, label, "start", INK)


def _x(share: float) -> float:
    return _LEFT + share * (_RIGHT - _LEFT)


def _y(share: float) -> float:
    return _BOTTOM - share * (_BOTTOM - _TOP)


def _steps(xs: Sequence[float], ys: Sequence[float]) -> list[tuple[float, float]]:
    """Each height holds until the next x."""
    return [
        point for x, before, y in zip(xs, [ys[0], *ys], ys, strict=False) for point in ((x, before), (x, y))
    ]


def _path(points: Sequence[tuple[float, float]], style: str) -> str:
    route = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<path d="M{route}" style="{style}"/>'


def _text(x: float, y: float, text: str, anchor: str, colour: str) -> str:
    """Only numbers and our own words come here, so nothing needs escaping."""
    return f'<text x="{x:.1f}" y="{y:.1f}" style="fill: {colour}; text-anchor: {anchor}">{text}</text>'
