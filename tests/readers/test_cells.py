import pytest

from specdsl.errors import InputError
from specdsl.readers.cells import fits, infer_type, parse_cell
from specdsl.readers.names import Fields, find_name, fold, show

READINGS = {
    "bool": {"TRUE": True, "yes": True, "1": True, "1.0": True, "WAHR": True, "No": False, "0": False},
    "number": {
        "-3": -3,
        "\u22122.5": -2.5,
        ".5": 0.5,
        "1e-3": 0.001,
        "1,5": 1.5,
        "0,125": 0.125,
        "1.234": 1.234,
        "1,234.5": 1234.5,
        "1.234,5": 1234.5,
        "1,234,567": 1234567,
        "12,34,567": 1234567,
        "1\u00a0234": 1234,
        "1'234.5": 1234.5,
        "7%": 0.07,
        "12,5 %": 0.125,
        "\uff11\uff0e\uff15": 1.5,
    },
    "money": {"$1.25": 1.25, "$1.250": 1.25, "1,25 $": 1.25, "-$2": -2, "($2.50)": -2.5, "3 USD": 3},
    "duration": {"42.5": 42.5, "250ms": 0.25, "5 min": 300, "2h": 7200, "1:02:03": 3723},
    "text": {"007": "007", "1.10": "1.10", "NA": "NA"},
}


@pytest.mark.parametrize("type", READINGS)
def test_cells_are_read_as_people_write_them(type):
    assert {cell: parse_cell(cell, type) for cell in READINGS[type]} == READINGS[type]


@pytest.mark.parametrize("type", ["bool", "number", "money", "duration"])
def test_an_empty_cell_is_unknown_and_never_zero(type):
    for cell in (None, "", " ", "NA", "n/a", "#N/A", "null", "None", "NaN", "-", float("nan")):
        assert parse_cell(cell, type) is None


@pytest.mark.parametrize(
    ("cell", "type"),
    [
        *((cell, "bool") for cell in ("maybe", "2", "0.5", 0.5, [True])),
        *(
            (cell, "number")
            for cell in ("1,2,3", "1.2.3", "inf", "1e999", "9" * 5000, "#DIV/0!", "5s", "--1")
        ),
        *((cell, "money") for cell in ("€1.25", "5%", "true", float("inf"), 10**400)),
        ("1:30", "duration"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_cell_of_another_type_is_an_error(cell, type):
    with pytest.raises(InputError, match="is not"):
        parse_cell(cell, type)


def test_an_ambiguous_number_gives_both_readings():
    with pytest.raises(InputError, match=r"`1,234` could be 1234 or 1\.234"):
        parse_cell("1,234", "number")


def test_json_values_convert():
    assert [parse_cell(cell, "text") for cell in (4, True, ["é"], "\ud83d")] == ["4", "true", '["é"]', "?"]
    assert parse_cell(1.0, "bool") is True


@pytest.mark.parametrize(
    ("cells", "type"),
    [
        (["TRUE", "no", "1", ""], "bool"),
        ([True, None], "bool"),
        (["0", "1"], "number"),
        (["1.5", "NA", 2], "number"),
        (["$1", "2.5"], "money"),
        (["5s", "2min"], "duration"),
        (["007", "12"], "text"),
        (["12345678901234567890"], "text"),
        (["1", "one"], "text"),
        ([""], "text"),
    ],
)
def test_a_column_shows_its_type(cells, type):
    assert infer_type(cells) == type


def test_zeros_and_ones_also_fit_bool():
    assert fits(["0", "1", ""], "bool")
    assert not fits(["0", "2"], "bool")


def test_names_match_whatever_their_case_and_spacing():
    assert fold(" Cost (USD) ") == "cost_usd"
    assert find_name("Question", ["question"]) == "question"
    assert find_name("task_id", ["taskId"]) == "taskId"
    assert find_name("x_y", ["X_Y", "x y"]) is None
    fields = Fields({"gold_answer": "4"})
    assert (fields["Gold Answer"], fields.get("GOLD_ANSWER"), fields.get("other")) == ("4", "4", None)


def test_a_shown_value_cannot_drive_the_terminal():
    assert show("\x1b[31mred\n") == r"`\x1b[31mred\n`"
