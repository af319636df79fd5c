import json
import re
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt

from specdsl.analysis.run_record import Deviation
from specdsl.records.provenance import ChangedValue, EvidenceAdded
from specdsl.records.stages import GuardChecked, ObservedValue, ProbeRan
from specdsl.report.analysis_json import analysis_json
from specdsl.report.documents import render_documents
from specdsl.report.terminal import terminal_summary
from tests.support.records import FIRST_CALL, START, STUDY, hinted_is_better, make_record

SAID = "A hint raises accuracy by 25.0pp."
HOSTILE = "<script>alert(1)</script> | a | b |\n|---|---|\n# {{ 7 * 191 }} \x1b[2J [x](http://x.test) \ud800"
GUARDED = STUDY + "guard low { every = 10  when = mean(passed) < 0.7  then = pause }\n"


def texts(record):
    return {name: content.decode() for name, content in render_documents(record).items()}


def markdown(record):
    return texts(record)["RESULTS.md"]


def fired(value, action="pause", expr="mean(passed)"):
    return GuardChecked("low", "every", "main", 0, "fired", action, [ObservedValue(expr, value)], None, 10)


def test_the_verdict_leads_with_the_claim_and_then_its_grounds(tmp_path):
    page = markdown(make_record(tmp_path))
    expected = ["**Scripted.**", "`helps`: supported", SAID, "`gain.lower > 5pp`", "Tango", "(secondary)"]
    expected += ["## Denominators", "## Spend", "## Deviations", "No outside evidence", "specdsl verify"]
    places = [page.index(part) for part in expected]
    assert places == sorted(places)
    assert "| hinted | 40 | 40 | 40 | 0 | 0 | 0 | 0 | 0 |" in page


def test_a_method_names_its_lets_and_then_defines_them(tmp_path):
    spec = STUDY + "estimate fewer { pair = task  value = mean(hinted.missed - plain.missed) }"
    page = markdown(make_record(tmp_path, spec))
    assert "`mean(hinted.missed - plain.missed)` over counted episodes" in page
    assert "`missed` is `not passed`." in page


def test_analysis_json(tmp_path):
    found = analysis_json(make_record(tmp_path))
    assert list(found) == [
        *("study", "plan_hash", "design_hash", "journal_head", "status", "episodes", "spend"),
        *("estimates", "gates", "claims", "deviations"),
    ]
    expected = {"outcome": "supported", "criteria": {"better": True}, "say": SAID, "caveats": []}
    assert found["claims"] == {"helps": expected}
    assert found["estimates"]["gain"]["value"] == 0.25
    assert found["estimates"]["spent"]["by"] == ["arm"]
    assert [group["key"] for group in found["estimates"]["spent"]["groups"]] == [["plain"], ["hinted"]]


def test_an_unknown_is_null_with_a_reason_and_the_wording_is_not_printed(tmp_path):
    record = make_record(tmp_path, measure=lambda episode: {"passed": None})
    found = analysis_json(record)
    assert found["estimates"]["gain"]["value"] is None
    assert "passed" in found["estimates"]["gain"]["reason"]
    assert found["claims"]["helps"]["outcome"] == "not_testable"
    assert found["claims"]["helps"]["reason"]
    assert all(
        "raises accuracy by" not in text for text in [*texts(record).values(), terminal_summary(record)]
    )


def test_a_grouped_claim_words_each_group_with_its_own_estimate(tmp_path):
    spec = (
        STUDY
        + """
        estimate rate { by = arm  value = mean(passed)  format = percent }
        claim half { by = arm  require most = rate.value >= 50%  say = "It passes {{ rate.value }}." }"""
    )
    groups = analysis_json(make_record(tmp_path, spec))["claims"]["half"]["groups"]
    assert [(group["key"], group["say"]) for group in groups] == [
        (["plain"], "It passes 50.0%."),
        (["hinted"], "It passes 75.0%."),
    ]


def test_wording_that_fails_leaves_the_outcome(tmp_path):
    page = markdown(make_record(tmp_path, STUDY.replace("gain.value }}", "gain.value / (gain.n - 40) }}")))
    assert "`helps`: supported" in page
    assert "could not be filled in (ZeroDivisionError" in page


def test_a_paused_run_shows_only_the_value_that_paused_it(tmp_path):
    events = [fired(0.123, "warn"), fired(0.69996)]
    record = make_record(tmp_path, GUARDED, status="paused", reason="guard low fired", events=events)
    documents = texts(record)
    assert "`mean(passed)` is 0.69996" in documents["RESULTS.md"]
    for text in (*documents.values(), terminal_summary(record)):
        assert not any(outcome in text for outcome in ("0.123", "25.0pp", "supported", "Solve main/"))
    assert json.loads(documents["analysis.json"])["estimates"] == {}


def test_a_guards_observation_keeps_its_unit_and_its_side_of_the_bar(tmp_path):
    guard = fired(1.0004, "warn", "sum(cost)")
    record = make_record(tmp_path, GUARDED.replace("mean(passed) < 0.7", "sum(cost) > $1"), events=[guard])
    assert "`sum(cost)` is $1.0004" in markdown(record)


def test_an_aborted_run_has_a_record_and_no_claim(tmp_path):
    record = make_record(tmp_path, status="aborted", reason="the brief was lost")
    page = markdown(record)
    assert "**Aborted.** Reason: the brief was lost. This run supports no claim" in page
    assert "`gain.lower > 5pp`" in page
    assert "Spent $0.08 of a $2.00 cap" in page
    assert "supported" not in page
    assert analysis_json(record)["claims"] == {}


def test_the_registered_result_leads_an_amended_one(tmp_path):
    amended = make_record(tmp_path).registered
    change = ChangedValue("analysis.claims.helps", "analysis", "50pp", "5pp")
    deviation = Deviation("analysis", "too strict", "R. Lab", START, 80, 0.08, 2, [change], "sha256:0")
    record = make_record(tmp_path, STUDY.replace("5pp", "50pp"), amended=amended, deviations=[deviation])
    page, found = markdown(record), analysis_json(record)
    assert (
        page.index("`helps`: not supported") < page.index("`helps`: supported (post hoc)") < page.index(SAID)
    )
    for stamp in ("too strict", "R. Lab", "80 episodes, $0.08 and 2 looks", "| `50pp` | `5pp` |"):
        assert stamp in page
    assert found["claims"]["helps"]["outcome"] == "not_supported"
    assert found["amended"]["claims"]["helps"]["outcome"] == "supported"


@pytest.mark.parametrize(
    ("n", "of_this_plan", "first"), [(0, True, True), (FIRST_CALL + 1, True, False), (0, False, False)]
)
def test_evidence_counts_only_if_it_is_of_this_plan_and_precedes_every_call(tmp_path, n, of_this_plan, first):
    record = make_record(tmp_path)
    detail = {"kind": "pushed", "subject": "plan", "hash": record.plan_hash if of_this_plan else "sha256:0"}
    detail |= {"time": "2027-01-15T07:00:00+00:00", "commit": "abc123", "remote": "origin", "branch": "main"}
    page = markdown(replace(record, events=[EvidenceAdded(**detail, path="hints.plan.json", n=n, t=START)]))
    assert "commit `abc123`, dated 2027-01-15T07:00:00+00:00" in page
    assert ("No outside evidence shows that the plan came first" not in page) == first


def test_other_peoples_text_stays_text(tmp_path):
    def measure(episode):
        broken = {"status": "error", "error": HOSTILE} if episode.task.id == "1" else {}
        return {**hinted_is_better(episode), "note": HOSTILE, **broken}

    spec = STUDY + 'table notes { where = task == "2"  columns = [arm, note] }'
    record = make_record(tmp_path, spec, measure=measure, status="stopped", reason=HOSTILE)
    documents = texts(record)
    rendered = MarkdownIt().enable("table").render(documents["RESULTS.md"])
    assert rendered.count("&lt;script&gt;alert(1)&lt;/script&gt; | a | b | |---|---| # {{ 7 * 191 }}") >= 4
    assert "<a " not in rendered
    assert "<script>alert" not in documents["RESULTS.html"] + documents["RESULTS.md"]
    assert not any("\x1b" in text for text in (*documents.values(), terminal_summary(record)))


def test_withheld_words_are_in_no_document_or_drawing(tmp_path):
    spec = (
        STUDY
        + """report { withhold = ["hinted", "acme", "table"] }
        plot rates { kind = bar  x = arm  value = mean(passed)  title = "For acme" }"""
    )
    probe = ProbeRan("quota", "start", None, None, {"acme": "x\nacme", "kept": "acme_2"})
    measure = lambda episode: {**hinted_is_better(episode), "note": "x" * 198 + " acme"}  # noqa: E731
    record = make_record(tmp_path, spec, measure=measure, events=[probe])
    documents = texts(record)
    assert set(documents) == {"RESULTS.md", "RESULTS.html", "analysis.json", "plots/rates.svg"}
    for text in (*documents.values(), terminal_summary(record)):
        assert "hinted" not in text
        assert "acme" not in text.replace("acme_2", "")
    assert "acme_2" in documents["RESULTS.md"]
    assert "<table" in documents["RESULTS.html"]
    assert texts(record) == documents


@pytest.mark.parametrize(
    ("name", "template", "expected"),
    [
        ("t.md.j2", "Ours: {{ gain.value }}", "## From the author's template\n\nOurs: 25.0pp"),
        ("t.md.j2", '{% extends "verdict.md.j2" %}{% block spend %}n={{ gain.n }}{% endblock %}', "n=40"),
        (
            "t.html.j2",
            '{% extends "verdict.html.j2" %}{% block notes %}<i>{{ "<" }}</i>{% endblock %}',
            "<i>&lt;</i>",
        ),
        ("t.md.j2", "{{ nothing }}", "was not used: UndefinedError"),
        ("t.md.j2", "{{ gain.__class__.__mro__ }}", "was not used: SecurityError"),
        ("t.md.j2", '{{ "x" * 10 ** 9 }}', "was not used: SecurityError"),
        ("t.md.j2", '{% include "../pyproject.toml" %}', "was not used: TemplateNotFound"),
        ("t.md.j2", '{% extends "parts.md.j2" %}', "it must extend"),
    ],
)
def test_an_authors_template_never_loses_the_verdict(tmp_path, name, template, expected):
    record = make_record(tmp_path, STUDY + f'report {{ template = file("{name}") }}', files={name: template})
    page = texts(record)["RESULTS.html" if "html" in name else "RESULTS.md"]
    assert expected in page
    assert SAID in page


@pytest.mark.parametrize("form", ["md", "html"])
def test_a_template_replaces_blocks_in_their_places_and_nothing_else(tmp_path, form):
    blocks = ["notes", "estimates", "denominators", "gates", "guards", "probes", "spend"]
    blocks += ["tables", "plots", "design", "history", "appendix"]
    fixed = ["criteria", "deviations", "amended", "registration", "provenance", "verification"]
    template = f'{{% extends "verdict.{form}.j2" %}}'
    template += "".join(f"{{% block {name} %}}@{name}@{{{{ super() }}}}{{% endblock %}}" for name in blocks)
    template += "".join(f"{{% block {name} %}}@{name}@{{% endblock %}}" for name in fixed)
    spec = STUDY + f'report {{ template = file("t.{form}.j2") }}'
    page = texts(make_record(tmp_path, spec, files={f"t.{form}.j2": template}))[f"RESULTS.{form}"]
    assert re.findall(r"@(\w+)@", page) == blocks
    assert "Spend" in page.partition("@spend@")[2].partition("Deviations")[0]


def test_long_tables_are_cut_and_say_so(tmp_path):
    spec = GUARDED.replace("1..40", "1..600") + "table every { columns = [episode, passed] }"
    page = markdown(make_record(tmp_path, spec, events=[fired(0.5, "warn")] * 900))
    assert "The first 500 of 1,200 rows." in page
    assert "These are the first and last 30 of 900." in page
    assert len(page) < 40_000
