import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from specdsl.report import text
from specdsl.report.formatting import number
from specdsl.report.parts import Code, Strong, words
from specdsl.report.sandbox import environment

seeded = settings(derandomize=True, database=None, max_examples=200, deadline=None)


@pytest.mark.parametrize(
    ("value", "style", "bars", "expected"),
    [
        (-0.8812863537, "percent", [], "-88.1%"),
        (-0.37004, "percent", [-0.37], "-37.004%"),
        (-0.36996, "percent", [-0.37], "-36.996%"),
        (3 / 10 - 1 / 10, "pp", [0.2], "20.0pp"),
        (0.99999, "percent", [], "99.999%"),
        (-0.00002, "pp", [], "-0.002pp"),
        (-1e-17, "pp", [], "0.0pp"),
        (0.049996, "p", [], "0.049996"),
        (0.021484375, "p", [], "0.0215"),
        (3.2e-20, "p", [], "3.2e-20"),
        (16, "money", [], "$16.00"),
        (15.9991, "money", [16], "$15.999"),
        (0.000012345, "money", [], "$0.0000123"),
        (-2.5, "money", [], "-$2.50"),
        (90, "duration", [], "1.5min"),
        (604_800, "duration", [], "7d"),
        (1_234_567, "plain", [], "1,234,567"),
        (0.81038, "plain", [], "0.81"),
        (2028, "plain", [], "2,028"),
        (1e300, "plain", [], "1e+300"),
        (float("nan"), "plain", [], "undefined"),
    ],
)
def test_spelling(value, style, bars, expected):
    assert number(value, style, bars) == expected


@seeded
@given(
    st.integers(-999, 999), st.floats(1e-9, 0.01), st.sampled_from([-1, 1]), st.sampled_from(["plain", "pp"])
)
def test_rounding_never_reaches_or_crosses_a_bar(thousandths, gap, side, style):
    bar = thousandths / 1000
    shown = float(number(bar + side * gap, style, [bar]).removesuffix("pp")) / (100 if style == "pp" else 1)
    assert (shown - bar) * side > 1e-12


@seeded
@given(st.text(alphabet="ab1 <>&;#*_`|[]()!\\-+=~.:/\n", min_size=1), st.sampled_from([str, Code, Strong]))
def test_markdown_shows_any_text_as_written(written, kind):
    expected = " ".join(written.split())
    line = environment(html=False).filters["show"](("x ", kind(written)) if kind is Strong else kind(written))
    for document in (line, f"| {line} |\n|---|"):
        tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(document)
        inline = [child for token in tokens for child in token.children or ()]
        assert {token.tag for token in tokens} <= {"", "p", "table", "thead", "tr", "th"}
        assert {child.type for child in inline} <= {"text", "code_inline", "strong_open", "strong_close"}
        assert "".join(child.content for child in inline) == (
            f"x {expected}".strip() if kind is Strong else expected
        )


def test_ordinary_text_is_left_readable():
    assert (
        text.markdown("cost_change is -3.5% [-4, 2] & p < 0.05 ($16)")
        == "cost_change is -3.5% [-4, 2] & p < 0.05 ($16)"
    )


def test_terminal_escapes_are_written_out():
    assert text.plain("\x1b[2Jok\x9b\u202e\ud800\n") == "\\x1b[2Jok\\x9b\\u202e\\ud800\n"


def test_no_mask_can_change_what_an_outcome_seems_to_be():
    assert (
        text.Mask(["Not", "not_supported", " "])("not supported, not_supported")
        == "not supported, not_supported"
    )


def test_mask_takes_whole_words_in_any_case():
    mask = text.Mask(["bench_1", "a/b"])
    assert (
        mask("bench_1, Bench_1; bench_10 x_bench_1 a/b k=a%2Fb/") == "***, ***; bench_10 x_bench_1 *** k=***/"
    )
    assert words(mask.deep(("in ", Code("bench_1")))) == "in ***"
    assert text.Mask(["table"]).markup("<table><td>table</td></table>") == "<table><td>***</td></table>"


@pytest.mark.parametrize(
    "written",
    [
        *("acme%5Fcaf%C3%A9", "%41CME%255fCAF%C3%89", r"acme\u005fcaf\u00E9", r"acme_caf\\u00e9"),
        *("acme&#95;caf&eacute;", "acme&lowbar;caf&amp;#xE9;", r"acme\_café", "acme_cafe\u0301", "big+co"),
    ],
)
def test_mask_finds_a_word_however_it_is_escaped(written):
    withheld = ["acme_café", "big co"]
    assert text.Mask(withheld)(f"?q={written}&n=x{written}") == f"?q=***&n=x{written}"
    assert text.Mask(withheld, anywhere=True)(f"x{written}9") == "x***9"


def test_masking_inside_words_leaves_outcomes_whole():
    mask = text.Mask(["port"], anywhere=True)
    assert mask("not_supported, supported: Portland exports") == "not_supported, supported: ***land ex***s"
