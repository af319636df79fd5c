"""Numbers that stand where names usually do: a judge's labels, and the levels of `across`."""

from tests.support.analysing import HEAD, analysed, figures, number, planned
from tests.support.compiling import compiled, error_codes

JUDGE = """tasks = 1..5  budget {{ cost = $1 }}
model agent {{ name = "openai/x", max_tokens = 9, price = free }}
judge grade {{ model = agent, sees = [reply], prompt = "Rate it.", labels = {} }}
estimate e {{ value = mean(number(grade)) }}
"""


def test_whole_numbers_are_labels(tmp_path):
    spec = JUDGE.format("1..5")
    assert planned(tmp_path, spec) == planned(tmp_path, JUDGE.format('["1", "2", "3", "4", "5"]'))
    spec += "estimate top { value = mean(grade == 5) }"
    results = analysed(tmp_path, spec, lambda episode: {"grade": episode.task.id})
    assert (figures(results).value, figures(results, "top").value) == (3, 0.2)


def test_a_list_of_the_wrong_type_is_one_error(tmp_path):
    assert error_codes(compiled(tmp_path, HEAD + JUDGE.format("[0.5, 1.5, $2]"))) == ["wrong-type"]


def test_across_takes_levels_that_are_whole_numbers(tmp_path):
    spec = """tasks = 1..4  factor k = [1, 3, 10.0]
    estimate e { across = k, pair = task, value = mean(10.x - k_1.x) }
    estimate apart { across = k, value = max(3.x) - min(1.x) }"""
    results = analysed(tmp_path, spec, lambda episode: {"x": episode.levels["k"] * number(episode)})
    assert (figures(results).value, figures(results).n, figures(results, "apart").value) == (22.5, 4, 11)
    assert error_codes(compiled(tmp_path, HEAD + spec.replace("3.x", "4.x"))) == ["unknown-qualifier"]
