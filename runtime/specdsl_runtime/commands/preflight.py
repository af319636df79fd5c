"""Everything that can be checked for free, before a plan is locked or a call is paid for."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from specdsl.analysis.layout import planned_episodes, setup_for
from specdsl.errors import InputError
from specdsl.plan.model import Plan
from specdsl.plan.setup import Setup
from specdsl_environments.usercode import load_entry
from specdsl_runtime.execution.pins import check_git_pins
from specdsl_runtime.executors.attempt_spec import declaration, runner
from specdsl_runtime.meter.batches.apis import body_for
from specdsl_runtime.meter.providers.routing import needs_litellm
from specdsl_runtime.secrets import declared_secrets, hidden_names, require_secrets

if TYPE_CHECKING:  # a worker imports this module, and has no use for the compiler
    from specdsl.compiler.pipeline import Compilation


def distinct_setups(plan: Plan) -> Iterator[Setup]:
    """One for each stage, arm, cell and batch that runs."""
    firsts: dict[tuple[Any, ...], Any] = {}
    for episode in planned_episodes(plan.design):
        firsts.setdefault((episode.stage, episode.arm, episode.batch, *episode.levels.values()), episode)
    for episode in firsts.values():
        if not plan.design.stage(episode.stage).environment.imports_results:
            yield setup_for(plan, episode)


def preflight(plan: Plan, compilation: Compilation, folder: Path) -> bool:
    """Gives whether LiteLLM is sure to be needed, and so is worth loading first."""
    refuse_embedded_secrets(plan, compilation)
    check_batched_models(plan)
    return check_machine(plan, folder)


def check_batched_models(plan: Plan) -> None:
    """A batch holds requests in the provider's own format, so no setting may need LiteLLM to write it."""
    models = (model for setup in distinct_setups(plan) for model in setup.models.values() if model.batched)
    for model in models:
        plainest = {"messages": [{"role": "user", "content": "?"}], "max_tokens": model.max_tokens}
        if body_for(model, plainest) is None:
            alone = {name: replace(model, parameters={name: v}) for name, v in model.parameters.items()}
            names = [f"`{name}`" for name, one in alone.items() if body_for(one, plainest) is None]
            raise InputError(
                f"`delivery = batch` cannot send {' or '.join(names) or 'these settings'} to {model.name}.",
                f"In model {model.role}, write the provider's own fields in `extra_body`, or remove them.",
            )


def check_machine(plan: Plan, folder: Path) -> bool:
    """The part that each worker repeats for itself."""
    require_secrets(plan)
    check_git_pins(plan, folder)
    needed = False
    for setup in distinct_setups(plan):
        runner(setup.kind, folder)
        entries = [
            setup.settings.get(n) for n, s in declaration(setup.kind).settings.items() if s.kind == "entry"
        ]
        for entry in filter(None, (*entries, *(model.script for model in setup.models.values()))):
            load_entry(entry, folder)
        needed = needed or any(map(needs_litellm, setup.models.values()))
    return needed


def refuse_embedded_secrets(plan: Plan, compilation: Compilation) -> None:
    """The spec and its pins are stored as they are, so they cannot be scrubbed."""
    for name in sorted(hidden_names(declared_secrets(plan))):
        value = os.fsencode(os.environ[name].strip())
        for path, data in {"The spec": compilation.text.encode(), **compilation.files}.items():
            if len(value) >= 12 and value in data:
                raise InputError(
                    f"{path} holds the value of {name}, and would be copied into the run.",
                    f'Take it out, and read it with `secret("{name}")` or from the environment.',
                )
