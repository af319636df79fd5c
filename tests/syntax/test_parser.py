from decimal import Decimal

import pytest

from specdsl.syntax import tree
from specdsl.syntax.parser import parse


def value(source):
    parsed = parse(f"x = {source}")
    assert not parsed.diagnostics
    return parsed.items[0].value


def shape(node):
    match node:
        case tree.Binary():
            return f"({shape(node.left)} {node.operator} {shape(node.right)})"
        case tree.Unary():
            return f"({node.operator} {shape(node.operand)})"
        case tree.Call():
            parts = [*map(shape, node.arguments), *(f"{key.name}={shape(v)}" for key, v in node.keywords)]
            parts += [f"{word} {shape(v)}" for word in ("where", "by") if (v := getattr(node, word))]
            return f"{node.function.name}({', '.join(parts)})"
        case tree.Attribute():
            return f"{shape(node.owner)}.{node.name.name}"
        case tree.Index():
            return f"{shape(node.owner)}[{shape(node.key)}]"
        case tree.List():
            return f"[{', '.join(map(shape, node.items))}]"
        case tree.Name():
            return node.name
    return str(node.value)


@pytest.mark.parametrize(
    ("source", "amount", "unit"),
    [
        ("0.35", "0.35", "number"),
        (".05", "0.05", "number"),
        ("10_000", "10000", "number"),
        ("1e-3", "0.001", "number"),
        ("100k", "100000", "number"),
        ("200M", "200000000", "number"),
        ("37%", "0.37", "percent"),
        ("5pp", "0.05", "pp"),
        ("$0.10", "0.1", "money"),
        ("$1.5k", "1500", "money"),
        ("180s", "180", "duration"),
        ("30min", "1800", "duration"),
        ("6h", "21600", "duration"),
        ("7d", "604800", "duration"),
    ],
)
def test_numbers(source, amount, unit):
    assert (value(source).value, value(source).unit) == (Decimal(amount), unit)


@pytest.mark.parametrize("source", ["5m", "5K", "1e", "3x", "$5s", "5%%", "0x10", "1e400"])
def test_any_other_letter_on_a_number_is_an_error(source):
    assert [found.code for found in parse(f"x = {source}").diagnostics] == ["bad-number"]


@pytest.mark.parametrize(
    ("source", "text"),
    [
        (r'"a\n\t\"\\"', 'a\n\t"\\'),
        (r'"\d+\b C:\users \ud800"', r"\d+\b C:\users \ud800"),
        (r'"\u00e9 # not a comment"', "é # not a comment"),
        ('""', ""),
        ('"""\n    one "1"\n      two\n\n    three\n  """', 'one "1"\n  two\n\nthree'),
        ('"""one\n     two"""', "one\ntwo"),
    ],
)
def test_text(source, text):
    assert value(source).value == text


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("a or b and not c < d", "(a or (b and (not (c < d))))"),
        ("a <= x <= b", "((a <= x) and (x <= b))"),
        ("x not in 1..n + 1", "(x not in (1 .. (n + 1)))"),
        ("a - b - c * d / e", "((a - b) - ((c * d) / e))"),
        ("-a ^ -b ^ c", "(- (a ^ (- (b ^ c))))"),
        ("e[300].p", "e[300].p"),
        ("e[1, 2]", "e[[1, 2]]"),
        ("mean(x where a == 1 by [b, c])", "mean(x, where (a == 1), by [b, c])"),
        ("count(where x by y)", "count(where x, by y)"),
        ("count(by [a])", "count(by [a])"),
        ("f(by, where = task.by,)", "f(by, where=task.by)"),
        ("android or notable", "(android or notable)"),
    ],
)
def test_operators_bind_as_documented(source, expected):
    assert shape(value(source)) == expected


def test_line_ends_and_commas_between_items_are_optional():
    [block] = parse("estimate e { value = x where = y, by = z a.b = 1 let k = 2 inner {} }").items
    assert [type(item).__name__ for item in block.items] == ["Setting"] * 4 + ["Named", "Block"]
    assert [item.name.name for item in block.items[:5]] == ["value", "where", "by", "a.b", "k"]


def test_a_keyword_is_a_whole_word():
    [block] = parse("arma {}").items
    assert (block.kind.name, block.name) == ("arma", None)


def test_each_top_level_item_reports_its_own_error():
    parsed = parse("a { x = }\nb { x = 1 }\nc {\n  x = [1\n}\nd {\n  x = 1\ne = 5z\nf = 2\n")
    assert [found.line for found in parsed.diagnostics] == [1, 5, 6, 8]
    assert len(parsed.items) == 2
