"""Pre-registration as a program. The names in `__all__` are the whole public Python surface."""

from importlib import import_module
from typing import TYPE_CHECKING

from specdsl.errors import InputError, IntegrityError, SpecdslError

if TYPE_CHECKING:
    from specdsl.cli.api import Compiled, Executed, compile, execute, query
    from specdsl.plan.environments import Declaration, SettingDeclaration

__all__ = [
    "Compiled",
    "Declaration",
    "Executed",
    "InputError",
    "IntegrityError",
    "SettingDeclaration",
    "SpecdslError",
    "compile",
    "execute",
    "query",
]


def __getattr__(name: str) -> object:
    # Loaded on first use, so that importing one layer never imports them all.
    if name not in __all__:
        raise AttributeError(f"module 'specdsl' has no attribute {name!r}")
    home = "specdsl.plan.environments" if name.endswith("Declaration") else "specdsl.cli.api"
    return getattr(import_module(home), name)
