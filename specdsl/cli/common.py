"""What every command shares: its options, its two streams, and how it fails."""

import errno
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from specdsl.errors import InputError, SpecdslError

Spec = Annotated[Path, typer.Argument(metavar="SPEC", help="The .prereg file.", show_default=False)]
SpecOrRun = Annotated[
    Path,
    typer.Argument(metavar="SPEC_OR_RUN", help="The .prereg file, or a run's folder.", show_default=False),
]
RunDir = Annotated[
    Path | None, typer.Option("--run-dir", help="The run's folder, if not NAME.run beside the spec.")
]
Again = Annotated[
    bool,
    typer.Option("--again", help="Keep the closed run as NAME.1.run, and start one that reuses its replies."),
]
Fresh = Annotated[bool, typer.Option("--fresh", help="With --again, buy every reply anew.")]
Reuse = Annotated[
    list[Path] | None, typer.Option(metavar="RUN", help="Take replies from this closed run or archive.")
]
ReuseArm = Annotated[list[str] | None, typer.Option(metavar="NAME", help="Reuse replies in this arm only.")]
AsJson = Annotated[
    bool, typer.Option("--json", help="Print one JSON object; all else goes to standard error.")
]

INTERRUPTED = 130


def echo(text: str, *, stderr: bool = False) -> None:
    """Print text that may hold a user's or a model's words. Control characters are escaped."""
    from specdsl.report.text import plain

    stream = sys.stderr if stderr else sys.stdout
    try:
        print(plain(text), file=stream, flush=True)
    except OSError as error:
        if error.errno != errno.EIO:
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # its terminal has been closed


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False), flush=True)


@contextmanager
def handle_errors(as_json: bool) -> Iterator[None]:
    """Keeps what users' code prints off standard output. A failure becomes a message and an exit code."""
    try:
        with _stdout_to_stderr():
            yield
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        _fail(InputError(f"{place}{error.strerror or error}."), as_json)
    except SpecdslError as error:
        _fail(error, as_json)
    except (KeyboardInterrupt, RuntimeError, ImportError) as error:
        # DuckDB turns Ctrl-C into other errors, in a query and while it loads.
        interrupted = any(isinstance(one, KeyboardInterrupt) for one in (error, error.__cause__))
        if not (interrupted or str(error) == "Query interrupted"):
            raise
        _fail(_Interrupted("Interrupted.", "Run the same command to go on."), as_json)


class _Interrupted(SpecdslError):
    exit_code = INTERRUPTED


def _fail(error: SpecdslError, as_json: bool) -> None:
    """Prints the error, and with --json an object that also has `compile`'s keys, then exits."""
    from specdsl_runtime.secrets import scrubbed

    diagnostics = getattr(error, "diagnostics", ())
    echo(scrubbed(error.message if diagnostics else f"error: {error}"), stderr=True)
    if as_json:
        message = "The spec does not compile." if diagnostics else error.message
        failure = {"error": message, "hint": error.hint, "exit_code": error.exit_code}
        unplanned = {"plan_hash": None, "design_hash": None, "episodes": None}
        print_json(
            scrubbed({**unplanned, **failure, "diagnostics": [found.as_json() for found in diagnostics]})
        )
    raise typer.Exit(error.exit_code)


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Redirects the file descriptor too, so that child processes cannot spoil the JSON on standard output."""
    sys.stdout.flush()
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(original, 1)
        os.close(original)
