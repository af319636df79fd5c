"""The look that all plots share, and saving one as the same bytes every time."""

import io
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import ParamSpec

from matplotlib import style
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from specdsl.plan.base import Cell
from specdsl.plan.expressions import Key
from specdsl.report import formatting
from specdsl.report.formatting import short_number
from specdsl.report.plots.theme import INK, MUTED, PAPER, RULE
from specdsl.report.text import one_line

P = ParamSpec("P")

WIDTH = 4.4  # inches; at a phone's width, 10-point text is then about 11 pixels high

_LARGEST = 1e300  # beyond it, an axis's own arithmetic overflows
_STYLE = {
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "font.size": 10,
    "svg.fonttype": "none",  # the reader's fonts then cover every script, and the text can be searched
    "svg.hashsalt": "specdsl",
    "text.parse_math": False,
    "text.color": INK,
    "figure.facecolor": PAPER,
    "axes.facecolor": PAPER,
    "axes.edgecolor": MUTED,
    "axes.labelcolor": INK,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "figure.titlesize": 11,
    "figure.titleweight": "bold",
    "grid.color": RULE,
    "hatch.linewidth": 0.6,
    "legend.frameon": False,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.labelsize": 10,
    "ytick.labelsize": 10,
}


@dataclass(frozen=True)
class Canvas:
    mask: Callable[[str], str]
    key_label: Callable[[Key], str] = attrgetter("name")

    def axis_label(self, key: Key) -> str:
        return self.label(self.key_label(key), 40)

    def label(self, text: Cell, most: int = 60) -> str:
        """A user's text or key as one short line, masked before it is cut."""
        line = one_line(self.mask(formatting.key(text)))
        if len(line) <= most:
            return line
        return f"{line[: most // 2]}…{line[-((most - 1) // 2) :]}"  # similar names tend to differ at an end


def as_coordinate(value: Cell) -> float:
    """A value's place on an axis; NaN if it has none."""
    return float(value) if isinstance(value, int | float) and abs(value) < _LARGEST else math.nan


def set_number_ticks(axis: Axis, number_style: formatting.Style, most: int = 6) -> None:
    def spell(value: float, _: int) -> str:
        ticks = list(axis.get_majorticklocs())
        if number_style == "money" and any(tick % 1 for tick in ticks):
            return formatting.money(value, ticks)
        return short_number(value, number_style, ticks)

    axis.set_major_locator(MaxNLocator(most, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(FuncFormatter(spell))


def render(draw: Callable[P, Figure], *arguments: P.args, **keywords: P.kwargs) -> bytes:
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        svg = io.BytesIO()
        draw(*arguments, **keywords).savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return svg.getvalue()
