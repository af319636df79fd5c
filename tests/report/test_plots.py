"""Plots, read back from their SVG."""

from decimal import Decimal
from types import SimpleNamespace
from xml.etree import ElementTree

import matplotlib
import pytest

from specdsl.analysis.results import EstimateResult, Figures, Results, TableResult
from specdsl.analysis.run_record import CallRecord, Spend
from specdsl.plan.analysis import Estimate, Plot, Report, Selection
from specdsl.plan.design import Budget, Design
from specdsl.plan.expressions import Aggregate, Apply, Column, Constant, Key, Result
from specdsl.plan.model import Analysis, Plan
from specdsl.plan.rules import Rule
from specdsl.report.plots.figures import draw_plots
from specdsl.report.plots.spend import spend_plot
from specdsl.report.plots.theme import BLUE, COLOURS

DESIGN = Design(arms=(), stages=(), budgets={"study": Budget(cost=Decimal(16))})
RATE = Aggregate(type="number", function="mean", arguments=(Column(type="bool", name="success"),))
COST = Aggregate(type="money", function="mean", arguments=(Column(type="money", name="cost"),))
LOAD = [
    (dd, sc, float(sc * dd < 70) if (dd, sc) != (6, 5) else None, sc * dd)
    for dd in (1, 2, 4, 6)
    for sc in (5, 10, 20, 40)
]


def texts(svg):
    return [node.text for node in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


def chart(kind, rows, value=RATE, title="", withhold=(), reason=None):
    keys = {
        name: Key(name=shown, value=Column(type="number", name=shown))
        for name, shown in (("x", "dd"), ("y", "sc"), ("contour", "esl"))
    }
    plot = Plot(kind=kind, title=title, value=Key(name="the value", value=value), **keys)
    plan = Plan(design=DESIGN, analysis=Analysis(plots={"surface": plot}, report=Report(withhold=withhold)))
    table = TableResult(("x", "y", "value", "contour"), tuple(rows), reason=reason)
    return draw_plots(plan, Results((), (), plots={"surface": table}))["surface"]


def bar(estimate, field, operator, level, style=None, unit="number"):
    term = Result(type=unit, estimate=estimate, field=field)
    return Apply(
        type="bool", function=operator, arguments=(term, Constant(type=unit, value=level, style=style))
    )


def claimed(require, plots=None, **groups):
    estimates = {
        name: Estimate(selection=Selection(), value=COST if name == "price" else RATE) for name in groups
    }
    claims = {"switch": Rule(require=require, min_counted=Decimal(1))}
    plan = Plan(design=DESIGN, analysis=Analysis(estimates=estimates, claims=claims, plots=plots or {}))
    found = {
        name: EstimateResult(("seed",) if len(each) != 1 else (), tuple(each), False)
        for name, each in groups.items()
    }
    return plan, Results((), (), estimates=found)


def spending(costs, unsettled=0.0):
    calls = [
        CallRecord(
            n,
            None,
            None,
            "episode",
            "agent",
            "settled" if cost else "unsettled",
            100 + 30 * n,
            0.01,
            True,
            {"cost": cost},
            None,
            unsettled=0 if cost else unsettled,
        )
        for n, cost in enumerate(costs)
    ]
    spend = Spend(sum(filter(None, costs)), unsettled * costs.count(None))
    return SimpleNamespace(calls=calls, started=90, spend=spend, plan=Plan(design=DESIGN))


def test_a_heatmap_labels_each_cell_and_its_contours():
    shown = texts(chart("heatmap", LOAD))
    assert (shown.count("100%"), shown.count("0%"), shown.count("n/a")) == (11, 6, 1)  # with the colour bar's
    assert "Lines join equal values of esl. Hatched cells are undefined." in " ".join(shown)
    assert "70" in shown  # between the loads 60 and 80


@pytest.mark.parametrize("kind", ["heatmap", "line", "bar"])
def test_the_bytes_do_not_depend_on_the_users_matplotlib_settings(kind):
    first = chart(kind, LOAD)
    with matplotlib.rc_context({"font.size": 30, "text.usetex": True, "svg.hashsalt": None}):
        assert chart(kind, LOAD) == first


@pytest.mark.parametrize("kind", ["heatmap", "line", "bar"])
def test_text_stays_text_and_withheld_words_stay_out(kind):
    rows = [("$1 or $2_", "_first", 0.5, None), ("<b>&\x00 日本", "bench_1", None, None)]
    svg = chart(kind, rows, title="From $\\frac to $5", withhold=("bench_1",))
    assert {"From $\\frac to $5", "$1 or $2_", "_first", "<b>&\\x00 日本", "***"} <= set(texts(svg))
    assert b"bench_1" not in svg
    assert any("undefined" in text for text in texts(svg))


@pytest.mark.parametrize("kind", ["heatmap", "line", "bar"])
@pytest.mark.parametrize(
    "rows",
    [
        [(1, 1, None, None)],
        [(1, "a", 0.0, 1), (None, "a", 0.0, 2)],
        [(True, 1, 1e308, 5), (False, 2, -3.0, 5)],
        [(n, n, n / 7, n) for n in range(210)],
    ],
    ids=["undefined", "unknown key", "huge", "many"],
)
def test_awkward_data_is_drawn(kind, rows):
    shown = texts(chart(kind, rows, value=COST))
    assert "the value by dd and sc" in shown
    assert any("Left out" in text for text in shown) == (len(rows) > 200)


def test_an_empty_plot_says_why():
    assert (
        texts(chart("line", [], reason="its stage did not open"))[1]
        == "Nothing to draw: its stage did not open."
    )


def test_a_forest_shows_each_estimate_in_its_own_unit_against_its_bar():
    require = {
        "cheaper": bar("change", "upper", "<", "-0.37", "percent"),
        "cheap": bar("price", "value", "<", "0.05", unit="money"),
    }
    plan, results = claimed(
        require,
        {"all": Plot(kind="forest", estimates=("change", "price"))},
        change=[Figures(value=-0.45, lower=-0.5, upper=-0.37004)],
        price=[Figures((300,), 0.04), Figures((301,), reason="no episode counts")],
        unread=[Figures(value=1)],
    )
    shown = texts(draw_plots(plan, results)["all"])
    assert {"-45.0% [-50.0%, -37.004%]", "cheaper: upper < -37%", "$0.04", "cheap: value < $0.05"} <= set(
        shown
    )
    assert {"undefined", "Undefined: no episode counts"} <= set(shown)
    assert "unread" not in shown


def test_a_forest_block_draws_the_estimates_that_it_lists():
    plots = {"all": Plot(kind="forest", estimates=("flat", "none"))}
    plan, results = claimed({}, plots, flat=[Figures(value=1, lower=1, upper=1, zero_width=True)], none=[])
    assert {"flat", "none, by seed", "An interval of zero width meets no bar."} <= set(
        texts(draw_plots(plan, results)["all"])
    )


def test_an_unsettled_call_is_drawn_at_what_the_books_hold():
    paths = ElementTree.fromstring(spend_plot(spending([4, None], 3))).iter(
        "{http://www.w3.org/2000/svg}path"
    )
    heights = {}
    for path in paths:
        ys = [float(point.split(",")[1]) for point in path.get("d").split()]
        heights.setdefault(path.get("style").split("stroke: ")[1][:7], max(ys) - min(ys))
    assert heights[COLOURS[4]] / heights[BLUE] == pytest.approx(7 / 4, abs=0.01)


def test_spend_is_drawn_against_the_cap():
    assert {"spent $12.00", "unsettled $0.50", "cap $16.00"} <= set(
        texts(spend_plot(spending([4, None, 8], 0.5)))
    )
    assert "cap $16.00 (off scale)" in texts(spend_plot(spending([0.001])))
    assert spend_plot(spending([])) is None
