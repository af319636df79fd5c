"""Where `delivery = batch` can be used."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import fields
from itertools import product
from math import prod

from pydantic import JsonValue

from specdsl.compiler.design.environments import EnvironmentKind
from specdsl.compiler.design.prices import bundled_row
from specdsl.compiler.design.providers import CONNECTION, needing_litellm, target_of
from specdsl.diagnostics import Problem
from specdsl.plan.setup import BATCH, ModelSetup
from specdsl.syntax.tree import Setting

_PROVIDERS = ("openai", "anthropic")
_OURS = {field.name for field in fields(ModelSetup)} - {"max_tokens"}
_NOT_SENT = {*_OURS, *CONNECTION, "drop_params", "extra_body"}
_DECIDING = ("max_tokens", "temperature", "reasoning_effort", "thinking")  # their values matter too
_MOST_COMBINATIONS = 10_000


def check_delivery(
    role: str,
    settings: Mapping[str, Setting],
    values: Mapping[str, list[JsonValue]],
    caller: EnvironmentKind | None,
) -> None:
    """For one role's merged settings. `caller` is the environment that may call it, if any."""
    if BATCH not in values.get("delivery", ()):
        return
    span = settings["delivery"].span
    instead = f"Remove it, or write `{role}.delivery = live` in the arm or stage that cannot use it."
    if caller and caller.name != "prompt" and not caller.declaration.imports_results:
        message = f"`delivery = batch` is for `prompt` and judges, but `{caller.name}` can call `{role}`."
        raise Problem("unavailable-here", message, span, instead)
    if "service_tier" in settings:
        message = "`delivery = batch` is a tier of its own, so it cannot have a `service_tier`."
        raise Problem("unavailable-here", message, span, "Remove one of the two.")
    for name in map(str, values.get("name", ())):
        row = bundled_row(name) or {}
        provider = name.partition("/")[0] if "/" in name else row.get("litellm_provider")
        if provider not in _PROVIDERS:
            message = f'`delivery = batch` needs an "openai/" or "anthropic/" model, and not "{name}".'
            raise Problem("unavailable-here", message, span, instead)
        if row.get("mode", "chat") != "chat" or "/responses/" in name:
            message = f'`delivery = batch` sends chat requests, which "{name}" does not take.'
            raise Problem("unavailable-here", message, span, instead)
        if row and "price" not in settings and not row.get("input_cost_per_token_batches"):
            hint = "Give its `price`, with the discount as `multipliers = { batch = 0.5 }`."
            raise Problem("unpriced-model", f'LiteLLM lists no batch price for "{name}".', span, hint)
    _check_sent_as_written(role, settings, values)


def _check_sent_as_written(
    role: str, settings: Mapping[str, Setting], values: Mapping[str, list[JsonValue]]
) -> None:
    """A batch holds requests in the provider's own format, so no setting may need LiteLLM to write it.

    Settings that vary may do so together. So a value is refused here only if it fails beside every value
    of the others, and the combinations that really occur are checked before a launch.
    """
    sent = {name: each for name, each in values.items() if name not in _NOT_SENT and each}
    varied = {name: each if name in _DECIDING else each[:1] for name, each in sent.items()}
    if not values.get("name") or prod(map(len, varied.values())) > _MOST_COMBINATIONS:
        return
    refusals: dict[tuple[str, str], list[str | None]] = defaultdict(list)  # the model, if it refuses
    for model, given in product(map(str, values["name"]), product(*varied.values())):
        options, target = dict(zip(varied, given, strict=True)), target_of(model)
        refused = needing_litellm(target, options) if target else set()
        for name, value in options.items():
            refusals[name, repr(value)].append(model if name in refused else None)
    for (name, _), models in refusals.items():
        if all(models):
            message = f'`delivery = batch` cannot send this `{name}` to "{models[0]}".'
            hint = (
                "A batch holds requests in the provider's own format, and only LiteLLM can translate this. "
                f"Put the provider's own field in `extra_body`, or write `{role}.delivery = live`."
            )
            raise Problem("unavailable-here", message, settings[name].span, hint)
