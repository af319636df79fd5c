"""What a kind of environment declares, as plain data, so that the compiler can check and pin it."""

from typing import Literal

from pydantic import JsonValue

from specdsl.plan.base import Frozen, Type

ENTRY_POINT_GROUP = "specdsl.environments"

SettingKind = Literal[
    "text",
    "integer",
    "number",
    "bool",
    "duration",  # reaches the environment as seconds
    "map",
    "list",
    "template",  # sandboxed Jinja over `task`, the factors, `arm` and `seed`
    "entry",  # "file.py:function"; pinned with the local modules it imports
    "argv",  # a command; the files it names in the spec's folder are pinned
    "role",  # the name of a model block
]


class SettingDeclaration(Frozen):
    kind: SettingKind
    required: bool = False
    default: JsonValue = None
    choices: tuple[str, ...] = ()
    minimum: float | None = None


class Declaration(Frozen):
    """Registered under the entry-point group, by the kind's name."""

    revision: int  # raise it when the same settings would give other episodes
    runner: str  # "module:function", an async function of one episode; empty if nothing runs
    settings: dict[str, SettingDeclaration]
    open_settings: bool = False  # whether undeclared settings pass through as `params`
    measures: dict[str, Type] = {}
    step_columns: dict[str, Type] = {}
    open_steps: bool = False  # whether steps may hold undeclared columns
    # Each entry lists the roles that can fill one need, best first.
    roles: tuple[tuple[str, ...], ...] = ()
    needs_model: bool = False
    calendar_time: bool = False  # whether `time` caps count pauses too
