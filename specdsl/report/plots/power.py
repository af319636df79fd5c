"""Each claim's outcomes against the number of tasks or seeds."""

from collections.abc import Mapping
from itertools import cycle

from matplotlib.figure import Figure

from specdsl.analysis.power.results import Sweep
from specdsl.report.formatting import titled
from specdsl.report.plots.canvas import Canvas, render, set_number_ticks
from specdsl.report.plots.theme import COLOURS, MUTED

_MOST_PANELS = 8


def draw_sweeps(sweeps: Mapping[str, Sweep]) -> bytes:
    return render(_figure, Canvas(mask=str), sweeps)


def _figure(canvas: Canvas, sweeps: Mapping[str, Sweep]) -> Figure:
    """A panel for each scenario and claim, with a curve for each outcome."""
    panels: dict[tuple[str, str], dict[str, list[tuple[int, float, float]]]] = {}
    for scenario, sweep in sweeps.items():
        for size, power in sweep.points.items():
            for rule in power.claims or power.gates:
                curves = panels.setdefault((scenario, titled(rule.name, rule.by, rule.key)), {})
                for outcome, share in rule.outcomes.items():
                    curves.setdefault(outcome, []).append((size, share.value, 2 * share.error))
    shown = list(panels.items())[:_MOST_PANELS]
    figure = Figure(figsize=(6.4, 0.5 + 2.8 * max(len(shown), 1)), layout="constrained")
    for place, ((scenario, rule_title), curves) in enumerate(shown, 1):
        axes = figure.add_subplot(len(shown), 1, place)
        for (outcome, points), colour, marker in zip(curves.items(), cycle(COLOURS), cycle("os^Dv")):
            sizes, shares, errors = zip(*points, strict=True)
            axes.errorbar(sizes, shares, errors, color=colour, marker=marker, label=canvas.label(outcome, 24))
        axes.set_title(
            f"{canvas.label(rule_title, 34)}, under {canvas.label(scenario, 24)}",
            loc="left",
            size=10,
            weight="bold",
        )
        axes.set(xlabel=sweeps[scenario].over, ylabel="chance", ylim=(-0.04, 1.04))
        if len(sweeps[scenario].points) <= 8:
            axes.set_xticks(list(sweeps[scenario].points))
        set_number_ticks(axes.yaxis, "percent")
        axes.grid(axis="y")
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize=9)
    more = f" {len(panels) - len(shown)} more panels are left out." if len(panels) > len(shown) else ""
    figure.supxlabel(
        f"Simulated. Bars show two standard errors.{more}", x=0.015, ha="left", size=9, color=MUTED
    )
    return figure
