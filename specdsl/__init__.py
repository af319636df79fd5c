"""Pre-registration as a program. The names in `__all__` are the whole public Python surface."""

from importlib import import_module
from typing import TYPE_CHECKING

from specdsl.errors import InputError, IntegrityError, SpecdslError

if TYPE_CHECKING:
    from specdsl.cli.api import Compiled, Executed, compile, execute, query

__all__ = [
    "Compiled",
    "Executed",
    "InputError",
    "IntegrityError",
    "SpecdslError",
    "compile",
    "execute",
    "query",
]


def __getattr__(name: str) -> object:
    # Loaded on first use, so that importing one layer never imports them all.
    if name in __all__:
        return getattr(import_module("specdsl.cli.api"), name)
    raise AttributeError(f"module 'specdsl' has no attribute {name!r}")
