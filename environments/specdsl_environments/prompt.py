"""The `prompt` environment: one call, made from two templates."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from jinja2 import StrictUndefined, Template
from jinja2.sandbox import ImmutableSandboxedEnvironment

from specdsl_environments.episode import Episode, EpisodeFailed, Measures

_SANDBOX = ImmutableSandboxedEnvironment(
    undefined=StrictUndefined,
    keep_trailing_newline=True,
    finalize=lambda value: "" if value is None else value,
)


class _Task:
    """Fields as attributes, so that `task.items` or `task.values` is the field and never a dict's method."""

    def __init__(self, fields: Mapping[str, Any]) -> None:
        self._fields = fields

    def __getitem__(self, name: str) -> Any:
        return self._fields[name]

    def __str__(self) -> str:
        return str(self._fields["id"])


@lru_cache(maxsize=256)
def _template(source: str) -> Template:
    return _SANDBOX.from_string(source)


def fill(source: str, task: Mapping[str, Any], names: Mapping[str, Any]) -> str:
    try:
        return _template(source).render({**names, "task": _Task(task)})
    except Exception as fault:  # a template can raise anything
        raise EpisodeFailed(f"The template could not be filled: {fault}", retry=False) from None


async def run(episode: Episode) -> Measures:
    names = {**episode.factors, "arm": episode.arm, "seed": episode.seed}
    messages = [
        {"role": role, "content": fill(source, episode.task, names)}
        for role in ("system", "user")
        if (source := episode.settings.get(role))
    ]
    reply = await episode.call(episode.settings.get("model") or episode.roles[0], messages)
    return {"reply": reply.text}
