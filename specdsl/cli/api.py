"""The Python API. `specdsl` exports these names, and only they are public."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from specdsl.cli.plans import compile_workspace
from specdsl.compiler.summary import summarise
from specdsl.diagnostics import render
from specdsl.report.analysis_json import analysis_json
from specdsl_runtime.commands import execute as runtime
from specdsl_runtime.commands.earlier_runs import ReuseOptions
from specdsl_runtime.commands.query import query as run_query
from specdsl_runtime.workspace import Workspace

Location = str | PathLike[str]


@dataclass(frozen=True)
class Compiled:
    plan_hash: str
    design_hash: str
    episodes: int
    plan_file: Path
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class Executed:
    status: str  # "complete", "stopped", "paused" or "aborted"
    run_dir: Path
    analysis: dict[str, Any]  # as in analysis.json


def _workspace(path: Location, run_dir: Location | None) -> Workspace:
    return Workspace.at(Path(path), None if run_dir is None else Path(run_dir))


def compile(spec: Location, *, run_dir: Location | None = None, update_prices: bool = False) -> Compiled:
    """Check a spec and write its plan. Raises InputError with every error in it, or IntegrityError."""
    workspace = _workspace(spec, run_dir)
    plan, compilation = compile_workspace(workspace, check=False, update_prices=update_prices)
    warnings = tuple(render(found, compilation.text, str(spec)) for found in compilation.diagnostics)
    hashes = compilation.hashed.plan_hash, compilation.hashed.design_hash
    return Compiled(*hashes, summarise(plan).episodes, workspace.plan_file, warnings)


def execute(
    spec: Location,
    *,
    run_dir: Location | None = None,
    again: bool = False,
    fresh: bool = False,
    reuse: Location | Sequence[Location] = (),
    reuse_arm: str | Sequence[str] = (),
) -> Executed:
    """Run or resume a study and write its verdict. A pause or an abort is a status, not an exception."""
    workspace = _workspace(spec, run_dir)
    runs = [Path(run) for run in ([reuse] if isinstance(reuse, str | PathLike) else reuse)]
    earlier = ReuseOptions(again, fresh, runs, [reuse_arm] if isinstance(reuse_arm, str) else reuse_arm)
    record = runtime.execute(workspace, runtime.ExecuteOptions(reuse=earlier))
    return Executed(record.status, workspace.run.path, analysis_json(record))


def query(spec_or_run: Location, sql: str, *, run_dir: Location | None = None) -> list[dict[str, Any]]:
    """The rows of one DuckDB query. Before the run's close, this is recorded as a look."""
    return run_query(_workspace(spec_or_run, run_dir).run, sql).dicts()
