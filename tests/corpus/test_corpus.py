"""Public pre-registrations, restated as specs: each compiles, and its rules can be decided.

Each file credits its source and says where it departs from it. The results here are random numbers.
"""

from pathlib import Path

import pytest

from specdsl.analysis.evaluate import analyse
from specdsl.compiler.pipeline import compile_spec
from tests.support.checker import rendered
from tests.support.synthetic import synthetic_data

SPECS = sorted(Path(__file__).parent.glob("*.prereg"))
# Random results give these nothing to measure.
MAY_BE_UNDEFINED = {"switch_point"}


def test_all_twenty_studies_are_here_with_their_sources():
    assert len({path.read_text().split("https://github.com/")[1].split("/")[0] for path in SPECS}) == 20


@pytest.mark.parametrize("path", SPECS, ids=lambda path: path.stem)
def test_it_compiles_and_every_figure_and_criterion_is_defined(path, tmp_path):
    spec = tmp_path / path.name
    spec.write_text(
        path.read_text().replace("bootstrap(cluster = task", "bootstrap(draws = 50, cluster = task")
    )
    compilation = compile_spec(spec)
    assert compilation.plan is not None, rendered(compilation)

    results = analyse(compilation.plan, synthetic_data(compilation, words=("number", "unstable")))

    figures = {
        name: found.groups for name, found in results.estimates.items() if name not in MAY_BE_UNDEFINED
    }
    assert all(figures.values())
    assert [
        (name, group.reason) for name, groups in figures.items() for group in groups if group.reason
    ] == []
    decisions = [decision for rule in (results.claims | results.gates).values() for decision in rule.groups]
    criteria = [criterion for decision in decisions for criterion in decision.criteria]
    assert criteria
    assert [(criterion.name, criterion.reason) for criterion in criteria if criterion.met is None] == []
