"""The `imported` environment: results that were made elsewhere, matched to the planned episodes."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PurePath
from typing import Any, Literal

from specdsl.analysis.layout import settings_for
from specdsl.errors import InputError
from specdsl.plan.base import Cell, Type
from specdsl.plan.episodes import PlannedEpisode
from specdsl.plan.model import Plan
from specdsl.readers import harbor, row_order
from specdsl.readers.cells import UNKNOWN, as_text, parse_cell
from specdsl.readers.harness import ResultRows
from specdsl.readers.matching import KEYS, Matcher, Wanted, column_for, no_column
from specdsl.readers.names import fold, nearest, show
from specdsl.readers.result_files import read_result_file
from specdsl.readers.tables import from_rows
from specdsl.readers.text import check_size, load

_MOST_FAULTS = 10


@dataclass(frozen=True, slots=True)
class ImportedOutcome:
    status: Literal["finished", "error", "sealed"]  # if sealed, `error` names the file that is awaited
    measures: dict[str, Cell]
    error: str = ""


@dataclass(frozen=True)
class ImportedFile:
    path: str
    format: str
    data: bytes
    rows: int
    skipped: int


@dataclass(frozen=True)
class Imported:
    outcomes: dict[str, ImportedOutcome]  # by episode id, in plan order; an episode with no row is absent
    files: list[ImportedFile]


@dataclass
class _ResultFile:
    """A result file, and the episodes that read it under each `columns` map."""

    path: str
    data: bytes
    results: ResultRows
    readings: dict[tuple[tuple[str, str], ...], Wanted] = field(default_factory=dict)
    skips_unplanned: bool = True
    in_order: bool = False


@dataclass
class _Faults:
    """Bad rows, gathered so that one message can show several."""

    first: list[InputError] = field(default_factory=list)
    count: int = 0

    @property
    def full(self) -> bool:
        return len(self.first) >= _MOST_FAULTS

    def add(self, fault: InputError | None) -> None:
        self.count += 1
        if fault is not None and not self.full:
            self.first.append(fault)

    def check(self) -> None:
        if not self.first:
            return
        lines = [fault.message for fault in self.first]
        if self.count > len(lines):
            lines.append(f"and {self.count - len(lines):,} more")
        hints = dict.fromkeys(line for fault in self.first for line in fault.hint.splitlines())
        raise InputError("\n".join(lines), "\n".join(hints))


def read_results(plan: Plan, episodes: Sequence[PlannedEpisode], folder: Path) -> Imported:
    """Reads every file that these episodes name. Any bad row is an InputError, and then nothing is given."""
    files, sealed = _open_files(plan, episodes, folder)
    optional = _optional_measures(plan, files, all_read=not sealed)
    faults = _Faults()
    outcomes = {episode: ImportedOutcome("sealed", {}, path) for episode, path in sealed.items()}
    read = []
    for file in files:
        table, format = file.results.table, file.results.format
        skipped = _import(plan, file, optional, outcomes, faults)
        read.append(ImportedFile(file.path, format, file.data, len(table), skipped))
        read += [ImportedFile(path, format, data, 0, 0) for path, data in file.results.parts.items()]
    faults.check()
    return Imported({each.id: outcomes[each.id] for each in episodes if each.id in outcomes}, read)


def check_settings(plan: Plan, episodes: Sequence[PlannedEpisode]) -> None:
    """Raises an InputError for what is wrong whatever the files hold. It opens none."""
    for episode in episodes:
        _columns(plan, settings_for(plan.design, episode)["environment"].get("columns") or {})


def _open_files(
    plan: Plan, episodes: Sequence[PlannedEpisode], folder: Path
) -> tuple[list[_ResultFile], dict[str, str]]:
    """Opens each file once, and notes which episodes read it under which `columns` and `label`.

    A gated stage's file need not exist yet. Also gives each episode that waits for one, with its path.
    """
    sealed: dict[str, str] = {}
    alike: dict[tuple[Any, ...], list[PlannedEpisode]] = defaultdict(list)
    for episode in episodes:  # a setting cannot depend on the task, except through its batch
        alike[episode.stage, episode.arm, episode.seed, episode.batch, *episode.levels.values()].append(
            episode
        )
    files: dict[tuple[object, ...], _ResultFile] = {}
    for group in alike.values():
        settings = settings_for(plan.design, group[0])["environment"]
        path, format = as_text(settings["file"]), settings.get("format", "detect")
        if plan.design.stage(group[0].stage).after and not os.path.lexists(folder / path):
            sealed |= dict.fromkeys((episode.id for episode in group), path)
            continue
        header = [as_text(name) for name in settings.get("header") or ()]
        in_order = settings.get("match") == "row_order"
        if (key := (PurePath(path), format, in_order, *header)) not in files:
            files[key] = replace(_open(folder, path, format, header), in_order=in_order)
        file = files[key]
        columns = _columns(plan, settings.get("columns") or {})
        wanted = file.readings.setdefault(tuple(sorted(columns.items())), Wanted(columns))
        wanted.add(group, as_text(settings.get("label")).strip())
        file.skips_unplanned &= settings.get("unplanned") == "skip"
    return [_with_unlisted_tasks(file) for file in files.values()], sealed


def _with_unlisted_tasks(file: _ResultFile) -> _ResultFile:
    table, unlisted = file.results.table, file.results.unlisted
    if unlisted is None:
        return file
    planned = {str(task) for wanted in file.readings.values() for task in wanted.values("task")}
    absent = sorted(planned - set(map(str, table.columns.get("task", ()))))
    rows = [*table.rows(), *({**unlisted, "task": task} for task in absent)]
    table = from_rows(rows, [*table.lines, *absent], table.name, table.origin)
    return replace(file, results=replace(file.results, table=table))


def _open(folder: Path, path: str, format: str, header: Sequence[str]) -> _ResultFile:
    """A folder stands for its main file: tau2's `results.json`, or a Harbor job's `result.json`."""
    main = next(
        (name for name in ("results.json", harbor.RESULT_FILE) if _exists(folder / path / name)), None
    )
    if main is not None:
        path = PurePath(path, main).as_posix()

    def within(home: PurePath, pattern: str) -> dict[str, bytes]:
        found = (home / file.relative_to(folder / home) for file in (folder / home).glob(pattern))
        parts, size = {}, 0
        for name in sorted(file.as_posix() for file in found):
            parts[name] = load(folder / name, name)
            size += len(parts[name])
            check_size(size, (home / pattern).parent.as_posix())
        return parts

    if main is None and os.path.isdir(folder / path):  # noqa: PTH112 (never raises)
        trials = within(PurePath(path), f"[!.]*/{harbor.RESULT_FILE}")
        if trials and format in ("detect", "harbor"):  # a job that was stopped before it wrote its own
            return _ResultFile(path, b"", harbor.read(trials, path))
    data = load(folder / path, path)
    beside = partial(within, PurePath(path).parent)
    return _ResultFile(path, data, read_result_file(data, path, format, beside, header))


def _exists(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:
        return False


def _columns(plan: Plan, written: Mapping[str, Any]) -> dict[str, str]:
    factors = [name for stage in plan.design.stages for name in stage.factors]
    known = [*plan.design.measures, *KEYS, *factors, "status"]
    for name, column in written.items():
        if name not in known:
            turned = isinstance(column, str) and column in known
            meant = f'{column} = "{name}"' if turned else nearest(name, known)
            raise InputError(
                f"`columns` maps {show(name)}, which is not a measure, a key, a factor or `status`",
                "Put the spec's name on the left, and the file's on the right."
                + (f" Did you mean {show(meant)}?" if meant else ""),
            )
    return {name: as_text(column) for name, column in written.items()}


def _optional_measures(plan: Plan, files: Sequence[_ResultFile], *, all_read: bool) -> dict[str, set[str]]:
    """For each stage, the measures that none of its files holds and another stage may report."""
    held: dict[str, set[str]] = defaultdict(set)
    for file in files:
        for wanted in file.readings.values():
            found = {name for name in plan.design.measures if column_for(name, wanted, file.results.table)}
            for stage in wanted.stages:
                held[stage] |= found
    all_imported = all_read and all(stage.environment.imports_results for stage in plan.design.stages)
    somewhere = set[str]().union(*held.values()) if all_imported else set(plan.design.measures)
    return {stage: somewhere - own for stage, own in held.items()}


def _import(
    plan: Plan,
    file: _ResultFile,
    optional: Mapping[str, set[str]],
    outcomes: dict[str, ImportedOutcome],
    faults: _Faults,
) -> int:
    """Adds the file's rows to `outcomes`, and gives the number that no episode asks for."""
    table = file.results.table
    unplanned = set(range(len(table)))
    matchers = [
        Matcher(
            plan.design,
            row_order.numbered(plan.design, file.results, w) if file.in_order else file.results,
            w,
        )
        for w in file.readings.values()
    ]
    for matcher, wanted in zip(matchers, file.readings.values(), strict=True):
        rows = _Rows(plan.design.measures, file.results, wanted, optional)
        taken: dict[str, int] = {}
        for index, episode in matcher.matches():
            unplanned.discard(index)
            first = taken.setdefault(episode.id, index)
            if first != index:
                faults.add(None if faults.full else matcher.duplicate(index, first))
            elif outcome := rows.outcome(index, faults):
                outcomes[episode.id] = outcome
    for index in () if file.skips_unplanned else sorted(unplanned):
        faults.add(None if faults.full else matchers[0].unplanned(index, file.readings.values()))
    return len(unplanned)


class _Rows:
    """Reads the status and the measures of a row."""

    def __init__(
        self,
        measures: Mapping[str, Type],
        results: ResultRows,
        wanted: Wanted,
        optional: Mapping[str, set[str]],
    ) -> None:
        self.table = table = results.table
        self.measures = measures
        self.columns = {name: column_for(name, wanted, table) for name in measures}
        self.errors = table.columns.get("error") if results.format != "table" else None
        scored = len(table) > 0 and not (self.errors and all(self.errors))
        for name, column in self.columns.items():
            if column is None and scored and not all(name in optional[stage] for stage in wanted.stages):
                raise no_column(table, name, f"the measure {show(name)}")
        self.status = column_for("status", wanted, table) if "status" in wanted.columns else None

    def outcome(self, index: int, faults: _Faults) -> ImportedOutcome | None:
        """None if the row says that its episode was not run."""
        status = as_text(self.table.columns[self.status][index]).strip() if self.status else ""
        if status and fold(status) == "not_run":
            return None
        error = as_text(self.errors[index]) if self.errors else ""
        if not error and self.status and _marks_error(status, self.status):
            error = f"{self.status} is {show(status)}"
        # A row that failed often holds its message where a value would be.
        measures = dict(self._values(index, _Faults() if error else faults))
        if error:
            return ImportedOutcome("error", measures, str(parse_cell(error, "text")))
        return ImportedOutcome("finished", measures)

    def _values(self, index: int, faults: _Faults) -> Iterator[tuple[str, Cell]]:
        for name, type in self.measures.items():
            column = self.columns[name]
            try:
                value = parse_cell(self.table.cells(column, type)[index], type) if column else None
            except InputError as fault:
                place = f"{self.table.place(index)}, column {show(column)}"
                faults.add(InputError(f"{place}: {fault.message}", fault.hint))
                value = None
            yield name, value


def _marks_error(status: str, column: str) -> bool:
    """tau2's other endings, such as `agent_error`, are the agent's own failures, and count."""
    word = fold(status)
    if fold(column) in ("error", "errored", "is_error", "error_message", "exception"):
        return status.lower() not in UNKNOWN and word not in ("false", "no", "0", "0_0", "ok")
    return word in ("error", "errored", "infrastructure_error") or word.startswith("error_")
