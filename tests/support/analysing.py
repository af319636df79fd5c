"""Analyses a real spec over episodes whose results a test makes up."""

from specdsl.analysis.data import EpisodeRow, RunData, SourceRows
from specdsl.analysis.evaluate import analyse
from specdsl.analysis.layout import planned_episodes
from specdsl.readers.tables import read_table
from tests.support.compiling import plan_of

HEAD = """
environment python { entry = "env.py:run" }
measure passed = bool
measure other = bool
measure x = number
measure y = number
measure price = money
measure reply = text
"""


def planned(folder, spec, files=None):
    return plan_of(folder, HEAD + spec, files)


def data_of(plan, result, **more):
    """`result(episode)` gives its measures, with a `status` unless it finished."""
    rows = []
    for episode in planned_episodes(plan.design):
        values = dict(result(episode))
        status, steps = values.pop("status", "finished"), values.pop("steps", ())
        rows.append(EpisodeRow(episode, status, values, steps=steps))
    return RunData(rows, **more)


def analysed(folder, spec, result, files=None, **more):
    plan = planned(folder, spec, files)
    sources = {
        name: SourceRows(read_table(files[source.path].encode(), source.path).rows())
        for name, source in plan.analysis.sources.items()
        if getattr(source, "path", None) in (files or {})
    }
    return analyse(plan, data_of(plan, result, sources=sources, **more))


def number(episode):
    return int(episode.task.id)


def figures(results, name="e"):
    [only] = results.estimates[name].groups
    return only


def values(results, name="e"):
    return {group.key: group.value for group in results.estimates[name].groups}


def decision(results, name="c"):
    [only] = {**results.claims, **results.gates}[name].groups
    return only
