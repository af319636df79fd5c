"""A spec's plots, as SVG. matplotlib is imported only when there is something to draw."""

from collections.abc import Callable
from functools import partial

from specdsl.analysis.results import Results
from specdsl.plan.model import Plan
from specdsl.report.labels import key_label, plot_title
from specdsl.report.text import Mask

Masker = Callable[[str], str]


def draw_plots(plan: Plan, results: Results, mask: Masker | None = None) -> dict[str, bytes]:
    """Each `plot` block, by name. `mask` defaults to hiding the plan's own withheld words."""
    if not plan.analysis.plots:
        return {}
    from specdsl.report.plots.canvas import Canvas, render
    from specdsl.report.plots.charts import draw_chart
    from specdsl.report.plots.forest import draw_forest
    from specdsl.report.plots.heatmap import ColourScale, colour_scales

    canvas, drawn = Canvas(mask or Mask.of(plan), partial(key_label, plan)), {}
    scales = colour_scales(plan.analysis.plots, results.plots)
    for name, plot in plan.analysis.plots.items():
        title = plot_title(plan, name)
        if plot.kind == "forest":
            drawn[name] = render(draw_forest, canvas, plan, results, plot.estimates, title)
        else:
            scale = scales.get(name, ColourScale())
            drawn[name] = render(draw_chart, canvas, plot, results.plots[name], title, scale)
    return drawn
