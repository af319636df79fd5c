"""Which environment variables are secret, and the only places where their values go."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from specdsl.errors import InputError
from specdsl.plan.design import SECRET
from specdsl.plan.model import Plan
from specdsl_runtime.journal.scrub import Scrubber

_URL_USER = re.compile(r"(?<=://)[^/\s]*@")
_URL_QUERY = re.compile(r"(://[^\s?#]*)[?#][^\s'\"]*")
_PROVIDER_KEY = re.compile(
    r"API_?KEY|^AWS_(ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN|BEARER_TOKEN\w*)$|^ANTHROPIC_AUTH_TOKEN$"
    r"|^AZURE_\w*(KEY|TOKEN|SECRET)$|^(GOOGLE_APPLICATION|VERTEXAI)_CREDENTIALS$|^OPENAI_\w*KEY$",
    re.IGNORECASE,
)
_CREDENTIAL = re.compile(r"(^|_)(KEY|TOKEN|SECRET|PASSWORD)$", re.IGNORECASE)
# Below this length a value that the spec does not call secret is a placeholder, such as "none" or "dummy".
_SHORTEST_KEY = 8
_SEEN: set[str] = set()  # every name that a plan in this process has called secret


def _named_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        if SECRET in value:
            yield value[SECRET]
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from _named_in(item)


def declared_secrets(plan: Plan) -> set[str]:
    """The variables that the spec names in `secret(...)`. They are remembered for `scrubbed`."""
    design = plan.design
    settings: list[Any] = [design.models, *(arm.overrides for arm in design.arms)]
    settings += [probe.argv for probe in plan.probes.values()]
    for stage in design.stages:
        settings += [stage.overrides, stage.environment.settings]
        settings += [factor.overrides for factor in stage.factors.values()]
    names = set(_named_in(settings))
    _SEEN.update(names)
    return names


def secret_values(declared: set[str]) -> dict[str, str]:
    """Everything to scrub: the spec's secrets, and whatever else looks like a credential."""
    return {
        name: value
        for name, value in os.environ.items()
        if name in declared
        or (len(value) >= _SHORTEST_KEY and (_PROVIDER_KEY.search(name) or _CREDENTIAL.search(name)))
    }


def secrets_in(settings: str) -> dict[str, str]:
    """What a provider may have been sent: any provider's key, and the secrets in a model's settings."""
    return {
        name: value
        for name, value in secret_values(_SEEN).items()
        if len(value) >= _SHORTEST_KEY
        and (_PROVIDER_KEY.search(name) or json.dumps(value.strip())[1:-1] in settings)
    }


def require_secrets(plan: Plan) -> None:
    if unset := sorted(name for name in declared_secrets(plan) if not os.environ.get(name, "").strip()):
        raise InputError(
            f"The spec reads {', '.join(unset)} from the environment, where no value is set.",
            f"Run `export {unset[0]}=...` and try again. Nothing was spent.",
        )


def with_secrets(value: Any, text_for: Callable[[str], str]) -> Any:
    """A setting with each secret in it replaced, given its variable's name."""
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        return [with_secrets(item, text_for) for item in value]
    if not isinstance(value, Mapping):
        return value
    if SECRET in value:
        return text_for(value[SECRET])
    return {name: with_secrets(item, text_for) for name, item in value.items()}


def reveal(value: Any) -> Any:
    """A setting with each `secret(...)` replaced by its value from the environment."""
    return with_secrets(value, lambda name: os.environ.get(name, "").strip())


def fingerprints(plan: Plan, salt: str) -> dict[str, str]:
    """Enough to tell that a secret changed, and too slow and short to guess it from."""
    providers = {name.split("/")[0].upper() for name in _model_names(plan)}
    names = declared_secrets(plan) | {f"{provider}_API_KEY" for provider in providers}
    return {
        name: hashlib.pbkdf2_hmac("sha256", os.fsencode(os.environ[name]), salt.encode(), 20_000, 6).hex()
        for name in sorted(names & os.environ.keys())
    }


def _model_names(plan: Plan) -> set[str]:
    return {*plan.prices, *(str(settings.get("name")) for settings in plan.design.models.values())}


def hidden_names(declared: set[str]) -> set[str]:
    return {name for name in os.environ if name in declared or _PROVIDER_KEY.search(name)}


def without_keys(declared: set[str]) -> dict[str, str]:
    """Our environment, less every key and every variable that holds a copy of one."""
    hidden = hidden_names(declared)
    values = [os.environ[name] for name in hidden if len(os.environ[name]) >= _SHORTEST_KEY]
    return {
        name: value
        for name, value in os.environ.items()
        if name not in hidden and not any(key in value for key in values)
    }


def scrubbed(value: Any) -> Any:
    """For the terminal, where a path is more use than a placeholder."""
    return Scrubber(secret_values(_SEEN), home=False).scrub(value)


def without_credentials(text: str) -> str:
    """Every URL in the text loses its user, password, query and fragment."""
    return _URL_QUERY.sub(r"\1", _URL_USER.sub("", text))
