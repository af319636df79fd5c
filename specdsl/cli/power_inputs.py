"""Gathers what a power simulation reads: the plan, its sources and code, and a pilot's rows."""

import json
from collections.abc import Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from specdsl.analysis.data import Row, RunData, SourceRows
from specdsl.analysis.power.judges import used_by_judges
from specdsl.analysis.power.results import Power, Sweep
from specdsl.analysis.power.simulate import simulate
from specdsl.analysis.power.sizes import resized
from specdsl.cli.plans import print_warnings
from specdsl.compiler.pipeline import Compilation
from specdsl.errors import InputError
from specdsl.plan.analysis import FileSource, RunSource, Scenario, Source
from specdsl.plan.expressions import TASK_FIELD
from specdsl.readers.tables import read_table
from specdsl_environments.usercode import load_entry
from specdsl_runtime.workspace import Workspace

PILOT = "--pilot"  # its name among the scenarios, where no scenario's can clash with it


def simulate_spec(
    spec: Path, pilot: Path | None, simulations: int, seed: int, over: str, sizes: Sequence[int]
) -> tuple[dict[str, Power], dict[str, Sweep]]:
    """The power under each scenario and the pilot, and each one's sweep over `sizes` if any are given."""
    workspace = Workspace.at(spec)
    plan, compilation = workspace.compile(workspace.written_plan())
    print_warnings(compilation, spec)
    truths: dict[str, Scenario | Sequence[Row]] = {**plan.analysis.scenarios}
    if pilot is not None:
        truths[PILOT if "pilot" in truths else "pilot"] = _pilot_rows(pilot)
    if not truths:
        raise InputError(
            f"{spec} has no scenario to simulate.",
            "Add one, as in `scenario hoped { draw passed = bernoulli(60%) }`, or give `--pilot RUN`.",
        )
    others = {size: resized(plan, over, size) for size in sizes}
    sources = {
        name: _rows(each, compilation, workspace.folder) for name, each in plan.analysis.sources.items()
    }
    inputs = RunData((), sources, cache(partial(load_entry, folder=workspace.folder)))
    run = partial(simulate, inputs=inputs, simulations=simulations, seed=seed)
    sweeps = {
        name: Sweep(over, {size: run(other, truth) for size, other in others.items()})
        for name, truth in truths.items()
        if others
    }
    return {name: run(plan, truth) for name, truth in truths.items()}, sweeps


def _rows(source: Source, compilation: Compilation, folder: Path) -> SourceRows:
    if isinstance(source, FileSource):
        rows: Sequence[Mapping[str, Any]] = read_table(
            compilation.files[source.path], source.path, source.columns
        ).rows()
        return SourceRows(rows)
    if isinstance(source, RunSource):
        from specdsl_runtime.store.input_hashes import counted_episodes

        return SourceRows(json.loads(counted_episodes(folder, source)))
    return SourceRows(unavailable=f"a `{source.kind}` source is not simulated")


def _pilot_rows(path: Path) -> list[dict[str, Any]]:
    """The episodes that ran to an end of their own, or that an imported file lacked.

    Reading an open run is recorded as a look.
    """
    from specdsl_runtime.commands.query import look
    from specdsl_runtime.control.episode_state import ENDED
    from specdsl_runtime.run import require_started

    if not path.exists():
        hint = "Give the folder or the spec of a run that has been executed, as in `--pilot pilot.run`."
        raise InputError(f"There is no pilot run at {path}.", hint)
    folder = Workspace.at(path).run
    require_started(folder)
    record = look(folder, "power --pilot")
    judged, data = used_by_judges(record.calls), record.data
    imported = {stage.name for stage in record.plan.design.stages if stage.environment.imports_results}
    began = {row.episode.stage for row in data.episodes if row.status in ENDED}
    read_whole = (imported & began) - {*data.bound_by, *data.stopped_at}
    return [
        {
            **row.values,
            **judged.get(row.episode.id, {}),
            **row.episode.levels,
            **{TASK_FIELD + name: cell for name, cell in row.episode.task.fields.items()},
            "arm": row.episode.arm,
            "task": row.episode.task.id,
            "status": row.status,
        }
        for row in data.episodes
        if row.status in ENDED or (row.status == "not_run" and row.episode.stage in read_whole)
    ]
