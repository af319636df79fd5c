"""The summary that the documents and the terminal open with, and the counts and reasons behind it."""

from dataclasses import replace

from specdsl.analysis.run_record import CapUse
from specdsl.compiler.pipeline import compile_spec
from specdsl.records.calls import CapReached
from specdsl.report.documents import render_documents
from specdsl.report.plots.heatmap import colour_scales
from specdsl.report.sections.rules import claim_findings
from specdsl.report.terminal import terminal_summary
from tests.support.records import STUDY, compile_plan, hinted_is_better, make_record

COMPARED = """
estimate low  { where = arm == plain   value = mean(passed)  interval = wilson() }
estimate high { where = arm == hinted  value = mean(passed)  interval = wilson() }
claim apart { require clear = high.lower > low.upper }
plot both { kind = forest  estimates = [low, high] }
"""


def markdown(record):
    return render_documents(record)["RESULTS.md"].decode()


def test_the_terminal_and_the_markdown_open_alike_and_use_the_labels(tmp_path):
    record = make_record(tmp_path, STUDY + 'report { labels = { gain = "Gain", passed = "Right" } }')
    figure = "Gain (gain): 25.0pp, 95% interval [14.0pp, 40.2pp], n = 40 pairs. Bar: lower bound > 5pp: met."
    page = markdown(record)
    assert figure in terminal_summary(record)
    assert figure in page.partition("## The run")[0].replace("`", "").replace("*", "")
    assert (
        "| Right in plain | Right in hinted | Only in plain | Only in hinted | In both | In neither |" in page
    )
    assert "| 20 | 30 | 0 | 10 | 20 | 10 |" in page


def test_a_label_must_name_something(tmp_path):
    compile_plan(tmp_path)
    (tmp_path / "hints.prereg").write_text(STUDY + 'report { labels = { pased = "Right" } }')
    compilation = compile_spec(tmp_path / "hints.prereg")
    assert compilation.plan is None
    assert "Did you mean `passed`?" in [one.hint for one in compilation.diagnostics]


def test_estimates_that_a_claim_compares_share_an_axis(tmp_path):
    record = make_record(tmp_path, STUDY + COMPARED)
    [panel] = claim_findings(record.plan, record.registered.results)[0].panels
    high, low = panel.rows
    assert low.low < low.point < high.low < low.high < high.point < high.high  # 50% and 75% of 40 overlap
    assert b"Compared on one axis" in render_documents(record)["plots/both.svg"]


def test_heatmaps_share_a_palette_only_with_their_scale(tmp_path):
    values = {"a": "mean(passed)", "b": "mean(missed)", "c": "sum(cost)"}
    plots = (f"plot {n} {{ kind = heatmap  x = arm  y = seed  value = {v} }}\n" for n, v in values.items())
    record = make_record(tmp_path, STUDY + "".join(plots))
    scales = colour_scales(record.plan.analysis.plots, record.registered.results.plots)
    assert scales["a"] == scales["b"]
    assert scales["a"].palette != scales["c"].palette


def test_a_cap_explains_its_stop_and_the_partners_that_it_cost(tmp_path):
    def measure(episode):
        late = episode.arm == "hinted" and int(episode.task.id) > 38
        return {"status": "not_run"} if late else hinted_is_better(episode)

    record = make_record(tmp_path, measure=measure, status="stopped", events=[CapReached("study", "cost")])
    page = markdown(replace(record, caps=[CapUse("study", "cost", 2.0, 1.982, True)]))
    assert "stopped at 99.1%, because the $0.018 left could not cover the next call's worst case" in page
    assert "| plain and hinted | 40 | 38 | 2 | 0 | 10 passed only in hinted |" in page
    assert "2 counted episodes in plain lost the partner in hinted, which is `not_run`: Budget study" in page


def test_a_missed_bar_names_the_outcome_that_it_was_for(tmp_path):
    graded = """claim graded {
      outcome strong { when = high.value > low.value and gain.value > 90pp }
      outcome fair { when = high.value > low.value and gain.value > 0 }
      outcome poor {}
    }"""
    summary = terminal_summary(make_record(tmp_path, STUDY + COMPARED + graded))
    assert "Claim graded: fair" in summary
    assert "Bar: for strong, value > 90pp: not met; for fair, value > 0: met." in summary
    assert "Bar: high.value > low.value: met." in summary


def test_errors_are_counted_by_arm(tmp_path):
    record = make_record(tmp_path, measure=lambda _: {"status": "error", "error": "Timeout"})
    assert "Errors: 40 in arm hinted and 40 in arm plain: Timeout" in terminal_summary(record)


def test_a_claim_over_some_rows_does_not_give_all_episodes_as_its_n(tmp_path):
    claims = """claim every { require most = mean(passed) > 10% }
    claim some { where = arm == plain  require most = mean(passed) > 10% }"""
    summary = terminal_summary(make_record(tmp_path, STUDY + claims))
    assert "mean(passed): 62.5%, n = 80 episodes." in summary
    assert "mean(passed): 50.0%." in summary
