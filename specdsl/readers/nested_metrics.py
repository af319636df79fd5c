"""Metrics that a result file nests inside each row, as HELM does, as columns of their own."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from specdsl.readers.harness import ResultRows
from specdsl.readers.matching import KEYS
from specdsl.readers.names import fold
from specdsl.readers.tables import DataTable, from_rows

_HOLDERS = ("stats", "metrics", "scores", "evaluations", "results")
_NAMES, _VALUES = ("name", "metric", "key"), ("mean", "value", "score")


def with_metrics(table: DataTable) -> ResultRows:
    """A column that the file has at its top level always wins over a nested one."""
    holders = [name for name in table.columns if fold(name) in _HOLDERS]
    is_helm = {"instance_id", "stats"} <= table.columns.keys()
    if not any(isinstance(cell, list | dict) for name in holders for cell in table.columns[name]):
        return ResultRows("table", table)
    rows = table.rows()
    found = [[pair for name in holders for pair in _metrics(row[name])] for row in rows]
    # A name that one row holds twice could mean either, so it gets no column.
    unusable = {name for pairs in found for name, count in Counter(n for n, _ in pairs).items() if count > 1}
    unusable |= {
        name for name in {name for pairs in found for name, _ in pairs} if table.find(name) or name in KEYS
    }
    for row, pairs in zip(rows, found, strict=True):
        row |= {name: value for name, value in pairs if name not in unusable}
    if not is_helm:
        return ResultRows("table", from_rows(rows, table.lines, table.name, table.origin))
    keys = {"task": ("task", "instance_id"), "seed": ("seed", "train_trial_index")}
    return ResultRows("table", _with_perturbations_joined(rows, table), keys)


def _metrics(holder: Any) -> Iterator[tuple[str, Any]]:
    """From `{"f1": 1}`, `{"f1": {"value": 1}}` or `[{"name": "f1", "value": 1}]`."""
    if isinstance(holder, dict):
        holder = [{**(v if isinstance(v, dict) else {"value": v}), "name": k} for k, v in holder.items()]
    for item in holder if isinstance(holder, list) else ():
        name = _first(item, _NAMES)
        if isinstance(name, dict):  # HELM's, which may be of a perturbed input
            perturbation = name.get("perturbation")
            parts = (name.get("name"), name.get("sub_split"), *_describe(perturbation))
            name = "_".join(str(part) for part in parts if part)
        if isinstance(name, str) and name and not isinstance(value := _first(item, _VALUES), list | dict):
            yield fold(name), value


def _describe(perturbation: Any) -> tuple[Any, ...]:
    if not isinstance(perturbation, dict):
        return ()
    basis = perturbation.get("computed_on")
    return perturbation.get("name"), None if basis == "perturbed" else basis


def _first(item: Any, keys: tuple[str, ...]) -> Any:
    return next((item[key] for key in keys if key in item), None) if isinstance(item, dict) else None


def _with_perturbations_joined(rows: list[dict[str, Any]], table: DataTable) -> DataTable:
    """HELM gives each perturbed input a row of its own. Its metrics join those of the original."""

    def key(row: Mapping[str, Any]) -> str:
        return f"{row['instance_id']!r} {row.get('train_trial_index')!r}"

    originals = {key(row): row for row in rows if not row.get("perturbation")}
    kept = []
    for row, line in zip(rows, table.lines, strict=True):
        if row.get("perturbation") and (original := originals.get(key(row))) is not None:
            original |= {name: cell for name, cell in row.items() if name not in original}
        else:
            kept.append((row, line))
    return from_rows([row for row, _ in kept], [line for _, line in kept], table.name, table.origin)
