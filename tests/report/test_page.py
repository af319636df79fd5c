"""RESULTS.html in a real browser."""

from dataclasses import replace

import duckdb
import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from specdsl.analysis.run_record import Deviation, Exchange
from specdsl.report.documents import render_documents
from specdsl.report.page import explorer
from specdsl.report.page.messages import exchange_pieces
from specdsl.report.registry import entry_for_run, render_registry
from specdsl_runtime.store.database import build_database
from tests.support.browser import CHROMIUM, chromium
from tests.support.records import START, STUDY, hinted_is_better, make_record
from tests.support.study import run_folder, write

REPLY = '</script><img src="http://127.0.0.1:9/x" onerror="console.error(1)"> {{ 7 * 7 }}\n=1+1'
LAPTOP, PHONE = {"width": 1280, "height": 680}, {"width": 360, "height": 700}
SIZED = STUDY.replace("arm plain", "factor sc = [1, 10]\narm plain").replace(
    "pair = task", "pair = [task, sc]"
)
SIZED = (
    SIZED.replace("tango()", "t(cluster = task)").replace("test = mcnemar", "# ").replace("1..40", "1..30")
)


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("no chromium on PATH")
    with chromium() as launched:
        yield launched


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a record's page, and fails the test on any request or console error."""
    page, faults = browser.new_page(viewport=LAPTOP), []
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("request", lambda request: request.is_navigation_request() or faults.append(request.url))

    def visit(source, address=""):
        html = source if isinstance(source, bytes) else render_documents(source)["RESULTS.html"]
        (tmp_path / "page.html").write_bytes(html)
        page.goto((tmp_path / "page.html").as_uri() + address)
        return page

    yield visit
    page.close()
    assert faults == []


def go(page, address):
    script = "to => new Promise(done => { addEventListener('hashchange', () => done()); location.hash = to })"
    page.evaluate(script, address)


def listed(page):
    return int(page.inner_text("#position").split()[0].replace(",", ""))


def assert_readable(page):
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    found = Axe().run(page).response["violations"]
    serious = [one for one in found if one["impact"] in ("serious", "critical")]
    assert [(one["id"], one["nodes"][0]["html"]) for one in serious] == []


def failing(episode):
    task = int(episode.task.id)
    if episode.arm == "plain" and task % 3 == 0:
        return {"status": "error", "error": f"{('Timeout', REPLY)[task % 2]} & more"}
    return {**hinted_is_better(episode), "note": f"{REPLY} {episode.id}"}


def stopped(episode):
    late = episode.arm == "hinted" and int(episode.task.id) > 38
    return {"status": "not_run"} if late else hinted_is_better(episode)


def amended(folder):
    later = make_record(folder, STUDY.replace("not passed", "passed"))
    deviation = Deviation("analysis", "too strict", "", START, 80, 0.08, 2, [], "sha256:0")
    first = STUDY.replace("5pp", "50pp")
    return make_record(folder, first, amended=later.registered, plan=later.plan, deviations=[deviation])


VERDICTS = {
    "supported": (make_record, "A hint raises accuracy by 25.0pp."),
    "not supported": (
        lambda folder: make_record(folder, STUDY.replace("5pp", "50pp")),
        "The data do not show that the lower bound of gain is above 50pp.",
    ),
    "not testable, and full of errors": (
        lambda folder: make_record(folder, measure=failing),
        "The data cannot decide whether",
    ),
    "amended": (amended, "The registered result leads"),
    "paused": (lambda folder: make_record(folder, measure=stopped, status="paused", reason="Quota"), "Quota"),
    "aborted": (lambda folder: make_record(folder, measure=stopped, status="aborted"), "supports no claim"),
    "stopped": (lambda folder: make_record(folder, measure=stopped, status="stopped"), "n = 38 pairs"),
}


@pytest.mark.parametrize("kind", VERDICTS)
def test_each_kind_of_verdict_answers_at_once_and_each_count_opens_its_rows(tmp_path, visit, kind):
    make, says = VERDICTS[kind]
    page = visit(record := make(tmp_path))
    for found in (page.get_by_text(says), page.get_by_text("of a $2.00 cap")):
        box = found.first.bounding_box()
        assert box["y"] + box["height"] < LAPTOP["height"]
    page.set_viewport_size(PHONE)
    page.emulate_media(color_scheme=("light", "dark")[list(VERDICTS).index(kind) % 2])
    assert_readable(page)

    links = page.locator("[id^=denominators] a:is([href^='#episodes'], [href^='#pairs'])")
    counts = dict(links.evaluate_all("all => all.map(link => [link.hash, Number(link.textContent)])"))
    assert len(counts) >= 6
    for address, count in counts.items():
        go(page, address)
        assert listed(page) == count, address
    go(page, "#episode/main/plain/3/0")
    assert ("Solve main/plain/3/0" in page.inner_text("#detail")) == (record.status != "paused")
    page.go_back()
    expect(page.locator("#listing")).to_be_visible()


def test_filters_count_what_the_database_counts(tmp_path, visit):
    record = make_record(tmp_path, SIZED, measure=failing)
    build_database(record, tmp_path / "results.duckdb")
    page = visit(record, "#episodes")
    heads = page.locator("#listing thead th").all_inner_texts()
    assert heads[:5] == ["episode", "passed", "counted", "status", "cost"]
    conditions = {
        "sc=1": "sc = 1",
        "sc=2": "sc = 2",
        "passed=false&arm=plain": "not passed and arm = 'plain'",
        "task=1&task=3&status!=error": "task in ('1', '3') and status != 'error'",
        "sc>=2&passed=(unknown)": "sc >= 2 and passed is null",
        "~search=HINTED/sc%3D10/": "episode like '%hinted/sc=10/%'",
    }
    with duckdb.connect(tmp_path / "results.duckdb", read_only=True) as database:
        for query, condition in conditions.items():
            go(page, f"#episodes?{query}")
            assert listed(page) == len(
                database.sql(f"SELECT 1 FROM episodes WHERE {condition}").fetchall()
            ), query
        by_status = "SELECT status, count(*) FROM episodes WHERE sc = 1 GROUP BY 1 ORDER BY 1"
        expected = [f"{status}\n{count}" for status, count in database.sql(by_status).fetchall()]
    go(page, "#episodes")
    page.fill("#search", "sc=1")
    expect(page.locator("#position")).to_have_text("60 of 120 episodes, of which 10 do not count")
    page.click("[data-key='filter status']")
    expect(page.locator(".menu[open] label")).to_have_text(expected, use_inner_text=True)
    assert_readable(page)
    go(page, "#pairs?difference=passed+only+in+hinted")
    assert page.inner_text("#position") == "12 of 60 pairs"


def test_the_keyboard_reaches_a_pair_which_survives_a_reload_and_back(tmp_path, visit):
    tasks = "id,question,answer\n" + "".join(f'{n},"Add\n{n} and 1",{n + 1}\n' for n in range(1, 41))
    spec = STUDY.replace("1..40", 'file("t.csv")')
    page = visit(make_record(tmp_path, spec, measure=failing, files={"t.csv": tasks}))

    def press_on(selector, key="Enter"):
        expect(page.locator(selector).first).to_be_visible()  # a menu is filled in just after it opens
        for _ in range(60):
            if page.evaluate("selector => document.activeElement.matches(selector)", selector):
                return page.keyboard.press(key)
            page.keyboard.press("Tab")
        raise AssertionError(f"Tab never reached {selector}")

    press_on("[href='#pairs']")
    press_on("[data-key='filter difference']")
    press_on("[data-key*='only in hinted']", "Space")
    expect(page.locator("#position")).to_have_text("7 of 40 pairs")
    page.keyboard.press("Escape")
    press_on("#listing tbody a")
    expect(page.locator(".pane")).to_have_count(2)
    page.reload()
    assert page.locator(".task dd").all_inner_texts() == ["Add\n1 and 1", "2"]
    assert page.locator(".reply pre").all_inner_texts() == [
        f"{REPLY} main/{arm}/1/0" for arm in ("plain", "hinted")
    ]
    page.set_viewport_size(PHONE)
    assert_readable(page)
    page.go_back()
    expect(page.locator("#position")).to_have_text("7 of 40 pairs")
    page.go_back()
    page.go_back()
    expect(page.locator("#claims")).to_be_visible()


def test_columns_are_sorted_and_chosen_and_an_amended_scorer_is_labelled(tmp_path, visit):
    page = visit(amended(tmp_path), "#episodes?~sort=-task")
    assert page.locator("#listing tbody a").first.inner_text() == "main/plain/40/0"
    page.click("[data-key=columns]")
    page.get_by_label("missed (post hoc)").click()
    page.reload()
    heads = page.locator("#listing thead th").all_inner_texts()
    assert {"missed (registered)", "missed (post hoc)"} & set(heads)
    assert "missed" not in heads


AGENT = """
async def run(episode):
    for step in range(1, 41):
        rules = {"role": "system", "content": "Follow the rules. " * 40}
        await episode.call("agent", [rules, {"role": "user", "content": f"Move {step}"}])
        episode.step(valid=step != 27)
    return {"passed": False}
"""
LONG = """
model agent {
  name = "scripted"  script = "model.py:reply"  max_tokens = 9  price = { input = $1, output = $5 }
}
environment python { entry = "env.py:run" }
measure passed = bool
budget { cost = $1 }
budget per_episode { time = 1h }
missing { limit = keep }
plot rate { kind = bar  x = arm  value = mean(passed) }
report { labels = { passed = "Solved", arm = "Agent" } }
"""


def test_a_long_transcript_opens_at_its_failure_and_prints_whole(cli, tmp_path, visit):
    spec = write(tmp_path / "study", LONG, env=AGENT, model="def reply(messages): return 'ok'")
    cli.ok("execute", spec)
    page = visit((run_folder(spec) / "RESULTS.html").read_bytes())
    assert page.get_attribute("#plots img", "alt") == "Solved (mean) by Agent"
    assert "stage main; n = 1 episode" in page.inner_text("figcaption")
    assert "per_episode\ttime, most in one episode\t1h" in page.inner_text("#spend")
    go(page, "#episodes")
    page.click("#listing tbody a")
    expect(page.locator(".step")).to_have_count(40)
    assert page.locator(".step.failed[open] pre").all_inner_texts() == ["Move 27", "ok"]
    assert page.evaluate("document.documentElement.scrollHeight") < 4 * LAPTOP["height"]
    page.click(".jump a[aria-label='Step 39']")
    page.reload()
    expect(page.get_by_text("Move 39")).to_be_in_viewport()
    assert_readable(page)

    page.emulate_media(media="print")
    expect(page.get_by_text("Move 40")).to_be_visible()
    printed = page.inner_text("main")
    assert "it leaves out all others" in printed
    assert "Denominators" in printed
    assert printed.count("Follow the rules. " * 39) == 1


def test_past_the_size_limit_discordant_pairs_keep_their_transcripts(tmp_path, visit, monkeypatch):
    monkeypatch.setattr(explorer, "TRANSCRIPT_CHARACTERS", 1_000)
    page = visit(make_record(tmp_path), "#episodes")
    assert "which leaves out those of" in page.inner_text("#list")
    for episode, expected in (("plain/1", "Solve main/plain/1/0"), ("hinted/40", "did not fit")):
        go(page, f"#episode/main/{episode}/0")
        assert expected in page.inner_text("#detail")


def test_the_registry_is_readable_on_a_phone(tmp_path, visit):
    entry = entry_for_run(make_record(tmp_path), "hints.run")
    page = visit(render_registry([entry, replace(entry, status="paused", claims=())])["REGISTRY.html"])
    page.set_viewport_size(PHONE)
    assert "A hint raises accuracy by 25.0pp." in page.inner_text(".claim")
    assert_readable(page)


def test_a_conversation_shows_each_message_once():
    ask = {"role": "user", "content": [{"type": "text", "text": "Go"}, {"type": "image_url"}]}
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "look", "arguments": "{}"}}]}
    first = Exchange(1, "agent", [ask], {}, call)
    second = Exchange(2, "agent", [ask, call, {"role": "tool", "content": "a door"}], {}, None)
    assert [*exchange_pieces(None, first), *exchange_pieces(first, second)] == [
        ("sent", "user", "Go\n[image_url]"),
        ("tool call", "look", "{}"),
        ("tool result", "tool", "a door"),
        ("reply", "agent", "(no reply)"),
    ]


def test_every_outcome_is_on_the_first_screen_however_many_claims(tmp_path, visit):
    claims = (f"claim over_{n} {{ require up = gain.lower > {n}pp }}\n" for n in (1, 2, 3, 4, 6, 7, 90))
    page = visit(make_record(tmp_path, STUDY + "".join(claims)))
    missed, card = page.locator(".tally li", has_text="not supported"), page.locator("article.claim").last
    assert missed.locator("a").all_inner_texts() == ["over_90"]
    expect(missed).to_be_in_viewport()
    expect(card).not_to_be_in_viewport()
    missed.locator("a").click()
    expect(card).to_be_in_viewport()
    page.set_viewport_size(PHONE)
    assert_readable(page)


def test_an_episode_that_never_ran_does_not_read_as_a_wrong_answer(tmp_path, visit):
    spec = STUDY + "let right = default(passed, false)\nclaim some { require any = mean(right) > 0 }"
    page = visit(make_record(tmp_path, spec, measure=stopped, status="stopped"), "#episodes?right=false")
    assert page.inner_text("#position") == "29 of 80 episodes"
    go(page, "#episodes?status=not_run")
    assert listed(page) == 2
    rows = page.locator("#listing tbody tr").all_inner_texts()
    assert [row.split()[1:3] for row in rows] == [["\u2013", "\u2013"]] * 2
