"""An estimate's repeated interval at each analysis, against its bars."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from specdsl.analysis.results import Figures
from specdsl.report.formatting import short_number
from specdsl.report.plots.canvas import WIDTH, Canvas, as_coordinate, set_number_ticks
from specdsl.report.plots.theme import BLUE, MUTED, VERMILION
from specdsl.report.scales import Scale


def draw_bounds(
    canvas: Canvas, title: str, points: Sequence[tuple[int, Figures]], planned: int, scale: Scale
) -> Figure:
    """`points` holds how many tasks each analysis used, and its figures. With no interval, it draws p."""
    figure = Figure(figsize=(WIDTH, 3.1), layout="constrained")
    axes = figure.add_subplot()
    tasks = [size for size, _ in points]
    of_p = not scale.bars and any(f.p is not None for _, f in points) and bool(scale.p_bars)
    if of_p:
        ps = [as_coordinate(f.p if f.p_adjusted is None else f.p_adjusted) for _, f in points]
        axes.plot(tasks, [max(p, 1e-12) for p in ps], "o-", color=BLUE, label="repeated p")
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
    else:
        lower, upper = ([as_coordinate(getattr(f, side)) for _, f in points] for side in ("lower", "upper"))
        axes.vlines(tasks, lower, upper, color=BLUE, lw=2.5, alpha=0.55, label="repeated interval")
        axes.plot(tasks, [as_coordinate(f.value) for _, f in points], "o", color=BLUE, label="estimate")
        # The first intervals are so wide that they would flatten the one that decided, so they may run off.
        kept = [x for x in (lower[-1], upper[-1], *scale.bars) if x == x]
        if (reach := 1.5 * (upper[-1] - lower[-1])) > 0:
            low, high = axes.get_ylim()
            edge = reach / 20
            axes.set_ylim(
                min(max(low, min(kept) - reach), min(kept) - edge),
                max(min(high, max(kept) + reach), max(kept) + edge),
            )
        set_number_ticks(axes.yaxis, scale.style)
    for bar in sorted(set(scale.p_bars if of_p else scale.bars)):
        label = f"bar {bar:g}" if of_p else f"bar {short_number(bar, scale.style)}"
        axes.axhline(bar, color=VERMILION, ls="--", lw=1.2, label=label)
    if tasks[-1] < planned:
        axes.axvspan(tasks[-1] + planned / 100, planned, color=MUTED, alpha=0.1, lw=0, label="not analysed")
    axes.set_xlim(0, planned * 1.02)
    axes.set_xlabel("tasks analysed")
    axes.set_ylabel(canvas.label(title, 36))
    axes.grid(axis="y")
    set_number_ticks(axes.xaxis, "plain")
    figure.legend(loc="outside upper center", ncols=2, fontsize=9, columnspacing=1, handlelength=1.4)
    return figure
