"""Reads what another run's journal says of it, for `follows` and for `run(...)` sources."""

import json
from collections.abc import Iterable
from dataclasses import dataclass

from specdsl.compiler.context import Context
from specdsl.compiler.pins import normal_path
from specdsl.diagnostics import Problem
from specdsl.plan.base import Digest
from specdsl.plan.canonical import digest
from specdsl.syntax.tree import Span


@dataclass(frozen=True)
class ClosedRun:
    path: str  # as the plan spells it
    study: str
    status: str
    plan_hash: Digest
    design_hash: Digest
    journal_head: Digest  # of its `close` record
    plan_blob: str  # its registered plan


def read_closed_run(context: Context, path: str, span: Span) -> ClosedRun:
    """Raises a `Problem` if the run is absent, damaged or still open."""
    name = normal_path(path)
    try:
        with (context.folder / name / "journal.jsonl").open("rb") as journal:
            run = _summarise(name, journal)
    except OSError:
        hint = "Name the run's folder, from the spec's own. It must be there whenever this spec is compiled."
        raise Problem("missing-run", f"There is no run at {name}.", span, hint) from None
    except (ValueError, KeyError, TypeError, RecursionError):
        message = f"The journal of {name} is damaged."
        raise Problem("damaged-run", message, span, f"Run `specdsl verify {name}`.") from None
    if run is None:
        hint = "Finish it with `specdsl execute`, or retire it with `specdsl abort`."
        raise Problem("run-not-closed", f"The run at {name} has not closed.", span, hint)
    return run


def _summarise(name: str, lines: Iterable[bytes]) -> ClosedRun | None:
    study, registered = "", None
    for line in lines:
        if not line.endswith(b"\n"):
            break  # a torn last line
        if registered is not None and b'"amend"' not in line and b'"close"' not in line:
            continue
        record = json.loads(line)
        if registered is None:
            if record["type"] != "start":
                raise ValueError
            study, registered = str(record["study"]), record
        elif record["type"] == "amend" and record.get("registers"):
            registered = record
        elif record["type"] == "close":
            hashes = str(registered["plan_hash"]), str(registered["design_hash"])
            return ClosedRun(
                name, study, str(record["status"]), *hashes, digest(line[:-1]), str(registered.get("plan"))
            )
    return None
