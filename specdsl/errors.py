"""Failures that are not bugs. Each carries its exit code and is shown without a traceback."""

import shlex
import sys


class SpecdslError(Exception):
    """Something the user can act on: what is wrong, where, and a hint."""

    exit_code = 2

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\nhint: {self.hint}" if self.hint else self.message


class InputError(SpecdslError):
    """A bad spec, input file or command line."""


class MissingExtra(InputError):
    """Its command names this interpreter, where pip keeps the installed specdsl and adds only the extra."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(
            f"{feature} needs the `{extra}` extra, which is not installed.",
            f'Run `{shlex.quote(sys.executable)} -m pip install "specdsl[{extra}]"`.',
        )


class IntegrityError(SpecdslError):
    """Something differs from what was locked, or the run is in use."""

    exit_code = 3
