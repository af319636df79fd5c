"""Estimates against the bars that claims set: a panel each, but one for those that a claim compares."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.markers import CARETLEFTBASE, CARETRIGHTBASE
from matplotlib.transforms import Affine2D

from specdsl.analysis.results import EstimateResult, Figures, Results
from specdsl.plan.bars import Bar, bars_in, criteria, unfolded
from specdsl.plan.expressions import Result, walk
from specdsl.plan.model import Plan
from specdsl.plan.spelling import spell
from specdsl.report import formatting
from specdsl.report.claim_figures import compared_together
from specdsl.report.labels import label
from specdsl.report.plots.canvas import Canvas, as_coordinate, set_number_ticks
from specdsl.report.plots.theme import BLUE, COLOURS, MUTED, PAPER
from specdsl.report.scales import VALUE_FIELDS, Scale, estimate_scales

# In inches.
_WIDTH, _MARGIN, _LINE, _ROW, _TICKS, _GAP = 4.2, 0.1, 0.19, 0.26, 0.28, 0.16
_CHARACTER = 0.076  # at 9 points
_MOST_GROUPS = 30
_DASHES = ("--", ":", "-.")
_BAR_COLOURS = (COLOURS[1], COLOURS[2], COLOURS[6], COLOURS[3])


@dataclass(frozen=True)
class _CriterionLine:
    caption: str
    bars: tuple[Bar, ...]  # those that lie on the estimate's axis; a bar on p or n is only a caption
    about: Result


class _TopDownFigure:
    """A figure that is written from the top down, and takes its height when it is finished."""

    def __init__(self) -> None:
        self.figure = Figure(figsize=(_WIDTH, 1))
        self.depth = _MARGIN
        self._panels: list[tuple[Axes, float, float, float, float]] = []
        self._inches = Affine2D().scale(1, -1)
        self._from_top = self._inches + self.figure.dpi_scale_trans

    def write(self, x: float, depth: float, text: str, **style: Any) -> None:
        self.figure.text(x, depth, text, transform=self._from_top, va="center", **{"size": 9, **style})

    def paragraph(self, text: str, width: int, indent: float = 0, **style: Any) -> None:
        for line in textwrap.wrap(text, width):
            self.write(_MARGIN + indent, self.depth + _LINE / 2, line, **style)
            self.depth += _LINE

    def swatch(self, **style: Any) -> None:
        middle = self.depth + _LINE / 2
        self.figure.add_artist(
            Line2D([_MARGIN, _MARGIN + 0.25], [middle] * 2, transform=self._from_top, **style)
        )

    def axes(self, left: float, right: float, height: float) -> Axes:
        axes = self.figure.add_axes((0, 0, 1, 1))
        self._panels.append((axes, left, right, self.depth + height, height))
        self.depth += height + _TICKS
        return axes

    def finish(self) -> Figure:
        total = self.depth
        self.figure.set_size_inches(_WIDTH, total)
        self._inches.translate(0, total)
        for axes, left, right, bottom, height in self._panels:
            axes.set_position((left / _WIDTH, 1 - bottom / total, (right - left) / _WIDTH, height / total))
        return self.figure


def draw_forest(canvas: Canvas, plan: Plan, results: Results, names: Sequence[str], title: str) -> Figure:
    page, scales = _TopDownFigure(), estimate_scales(plan)
    if title:
        page.paragraph(canvas.label(title, 140), 38, size=11, weight="bold")
        page.depth += _GAP / 2
    conditions = [expr for claim in plan.analysis.claims.values() for _, _, expr in criteria(claim)]
    for together in compared_together(names, conditions):
        marks = [mark for name in together for mark in _criterion_lines(plan, name)]
        found = [(label(plan, name), results.estimates[name], scales[name]) for name in together]
        if len(found) > 1:
            _shared_panel(canvas, page, found, marks)
        else:
            _panel(canvas, page, *found[0], marks)
        page.depth += _GAP
    key = "Key: a dot is an estimate, a solid line its interval, and a broken line a bar."
    page.paragraph(key, 56, color=MUTED)
    page.depth += _MARGIN
    return page.finish()


def _criterion_lines(plan: Plan, estimate: str) -> list[_CriterionLine]:
    """The comparisons, in every claim, that read this estimate and no other."""
    marks = []
    for claim_name, claim in plan.analysis.claims.items():
        for _, name, expr in criteria(claim):
            for bar in bars_in(expr):
                read = [node for node in walk(bar.term) if isinstance(node, Result)]
                if {node.estimate for node in read} == {estimate}:
                    owner = name if len(plan.analysis.claims) == 1 else f"{claim_name}, {name}"
                    condition = spell(bar.expr).replace(f"{estimate}.", "")
                    marks.append(_CriterionLine(f"{owner}: {condition}", _on_axis(bar), read[0]))
    return marks


def _on_axis(bar: Bar) -> tuple[Bar, ...]:
    return tuple(
        side
        for side in bars_in(unfolded(bar.expr))
        if side.result and side.result.field in VALUE_FIELDS and not math.isnan(as_coordinate(side.level))
    )


def _panel(
    canvas: Canvas,
    page: _TopDownFigure,
    name: str,
    result: EstimateResult,
    scale: Scale,
    marks: list[_CriterionLine],
) -> None:
    """One estimate: its heading, its intervals, the bars that it must clear, and notes."""
    groups = result.groups[:_MOST_GROUPS]
    fields: set[str] = {mark.about.field for mark in marks}
    summaries = [_summary(figures, scale, fields) for figures in groups]
    heading = canvas.label(f"{name}, by {' and '.join(result.by)}" if result.by else name, 60)
    page.paragraph(heading, 42, size=10, weight="bold")
    if result.by:
        keys = [canvas.label(", ".join(map(formatting.key, figures.key)), 14) for figures in groups]
        axes = _table_of_groups(page, keys, summaries)
    else:
        if (len(heading) * 1.25 + len(summaries[0])) * _CHARACTER < _WIDTH - 4 * _MARGIN:
            page.write(_WIDTH - _MARGIN, page.depth - _LINE / 2, summaries[0], ha="right")
        else:
            page.paragraph(summaries[0], 54)
        page.depth += 0.08
        axes = page.axes(3 * _MARGIN, _WIDTH - 3 * _MARGIN, 1.4 * _ROW)
    _draw_estimates(axes, groups, [bar.level for mark in marks for bar in mark.bars])
    set_number_ticks(axes.xaxis, scale.style, most=3 if result.by else 6)
    _draw_criterion_lines(canvas, page, axes, marks)
    for note in _notes(result):
        page.paragraph(canvas.label(note, 170), 56, color=MUTED)


def _shared_panel(
    canvas: Canvas,
    page: _TopDownFigure,
    found: Sequence[tuple[str, EstimateResult, Scale]],
    marks: list[_CriterionLine],
) -> None:
    """Estimates that a claim compares, each named above its own row of one axis."""
    page.paragraph("Compared on one axis", 42, size=10, weight="bold")
    rows = [
        (formatting.titled(name, result.by, figures.key), figures, scale)
        for name, result, scale in found
        for figures in result.groups[:_MOST_GROUPS]
    ]
    for place, (name, figures, scale) in enumerate(rows):
        top = page.depth + 2 * _ROW * place + _LINE / 2
        page.write(_MARGIN, top, canvas.label(name, 26))
        page.write(_WIDTH - _MARGIN, top, _summary(figures, scale, set()), ha="right")
    page.depth += _LINE / 2
    axes = page.axes(3 * _MARGIN, _WIDTH - 3 * _MARGIN, 2 * _ROW * max(1, len(rows)))
    axes.patch.set_visible(False)
    levels = [bar.level for mark in marks for bar in mark.bars]
    _draw_estimates(axes, [figures for _, figures, _ in rows], levels)
    set_number_ticks(axes.xaxis, found[0][2].style)
    _draw_criterion_lines(canvas, page, axes, marks)


def _summary(figures: Figures, scale: Scale, fields: set[str]) -> str:
    text = scale.show(figures.value)
    if figures.lower is not None or figures.upper is not None:
        text += f" {scale.interval(figures)}"
    for field in sorted(fields - set(VALUE_FIELDS)):
        text += f", {field} {scale.show(getattr(figures, field), field)}"
    return text


def _table_of_groups(page: _TopDownFigure, keys: list[str], summaries: list[str]) -> Axes:
    wrapped = [textwrap.wrap(summary, 26) for summary in summaries]
    row = max(_ROW, 0.16 * max(map(len, wrapped), default=1) + 0.08)
    for place, (key, lines) in enumerate(zip(keys, wrapped, strict=True)):
        middle = page.depth + row * (place + 0.5)
        page.write(_MARGIN, middle, key)
        page.write(_WIDTH - _MARGIN, middle, "\n".join(lines), ha="right")
    left = 3 * _MARGIN + _CHARACTER * max(map(len, keys), default=0)
    right = (
        _WIDTH - 2 * _MARGIN - _CHARACTER * max((len(line) for each in wrapped for line in each), default=1)
    )
    return page.axes(left, right, row * max(1, len(keys)))


def _draw_estimates(axes: Axes, groups: Sequence[Figures], levels: list[float]) -> None:
    """Draws each group's point and interval, on an axis wide enough to hold the bars too."""
    places = [
        as_coordinate(end) for figures in groups for end in (figures.value, figures.lower, figures.upper)
    ]
    for row, figures in enumerate(groups):
        ends = [as_coordinate(figures.lower), as_coordinate(figures.upper)]
        axes.plot(ends, [row, row], color=BLUE, lw=2, marker="|", ms=9, mew=2, zorder=3)
        axes.plot([as_coordinate(figures.value)], [row], "o", color=BLUE, mec=PAPER, ms=8, zorder=4)
    known = [place for place in (*places, *levels) if not math.isnan(place)] or [0, 1]
    low, high = min(known), max(known)
    if math.isclose(low, high, rel_tol=1e-6, abs_tol=1e-12):
        low, high = (min(low, 0), max(high, 0)) if abs(low) > 1e-12 else (-0.1, 0.1)
    axes.axvline(0, color=MUTED, lw=0.6)
    margin = max((high - low) * 0.1, max(high, -low) * 0.03)  # a near miss should look near
    axes.axis((low - margin, high + margin, max(1, len(groups)) - 0.5, -0.5))
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)


def _draw_criterion_lines(
    canvas: Canvas, page: _TopDownFigure, axes: Axes, marks: list[_CriterionLine]
) -> None:
    """Each bar is a line, with an arrow towards the side that meets it."""
    levels = list(dict.fromkeys(mark.bars[0].level for mark in marks if mark.bars))
    for mark in marks:
        if mark.bars:
            place = levels.index(mark.bars[0].level)
            colour, dashes = _BAR_COLOURS[place % len(_BAR_COLOURS)], _DASHES[place % len(_DASHES)]
            page.swatch(color=colour, ls=dashes, lw=1.5)
            for bar in mark.bars:
                axes.axvline(bar.level, color=colour, ls=dashes, lw=1.5)
                if bar.is_floor or bar.is_ceiling:
                    arrow = CARETRIGHTBASE if bar.is_floor else CARETLEFTBASE
                    top = axes.get_xaxis_transform()
                    axes.plot(
                        [bar.level], [1], marker=arrow, ms=7, color=colour, transform=top, clip_on=False
                    )
        page.paragraph(canvas.label(mark.caption, 160), 50, indent=0.33 if mark.bars else 0)


def _notes(result: EstimateResult) -> list[str]:
    reasons = dict.fromkeys(figures.reason for figures in result.groups if figures.reason)
    notes = [f"Undefined: {reason}" for reason in list(reasons)[:2]]
    if any(figures.zero_width for figures in result.groups):
        notes.append("An interval of zero width meets no bar.")
    if len(result.groups) > _MOST_GROUPS:
        notes.append(f"The first {_MOST_GROUPS} of {formatting.counted(len(result.groups), 'group')}.")
    return notes
