"""The providers that the meter reaches without LiteLLM: their addresses and keys."""

import json
import os
from collections.abc import Mapping
from typing import Any

from specdsl.compiler.design.providers import Service, Target
from specdsl_runtime.meter.faults import ProviderFault

DEFAULT_TIMEOUT = 600.0
_LITELLM_TLS = ("SSL_VERIFY", "SSL_CERTIFICATE", "SSL_SECURITY_LEVEL", "SSL_ECDH_CURVE")
_OTHER_KEYS = {"together_ai": ("TOGETHER_API_KEY", "TOGETHERAI_API_KEY"), "openrouter": ("OR_API_KEY",)}


def needs_litellm_to_connect() -> bool:
    return any(map(os.environ.get, _LITELLM_TLS))


def _given_address(service: Service, settings: Mapping[str, Any]) -> str | None:
    variables = {"openai": ("OPENAI_BASE_URL", "OPENAI_API_BASE")}.get(service.name) or (
        f"{service.name.upper()}_API_BASE",
        *(["ANTHROPIC_BASE_URL"] if service.name == "anthropic" else []),
    )
    return settings.get("base_url") or settings.get("api_base") or _first_set(*variables)


def base_address(service: Service, settings: Mapping[str, Any]) -> str:
    if not (address := _given_address(service, settings) or service.address):
        raise ProviderFault("rejected", f"a {service.name}/ model needs an `api_base`")
    return address


def is_openais_own(target: Target, settings: Mapping[str, Any]) -> bool:
    """`openai/` also names every server that copies its format, and most of those are less strict."""
    return target.service.name == "openai" and "api.openai.com" in base_address(target.service, settings)


def url(service: Service, settings: Mapping[str, Any], path: str) -> str:
    base, mark, query = base_address(service, settings).partition("?")
    base = base.rstrip("/")
    if service.name == "anthropic":
        base = base.removesuffix("/messages").removesuffix("/v1") + "/v1"
    elif service.name != "openai":
        base = base.removesuffix("/chat/completions")
    return base + path + mark + query


def headers(service: Service, settings: Mapping[str, Any], features: Mapping[str, str]) -> dict[str, str]:
    """In lower case. The plan's own headers win, but its feature flags join the harness's."""
    found = {"content-type": "application/json", **_credentials(service, settings)}
    if service.name == "anthropic":
        found["anthropic-version"] = "2023-06-01"
    if service.name == "openai":
        organization = settings.get("organization") or _first_set("OPENAI_ORGANIZATION", "OPENAI_ORG_ID")
        account = {"openai-organization": organization, "openai-project": _first_set("OPENAI_PROJECT_ID")}
        found |= {name: value for name, value in account.items() if value}
    found |= features
    for name, value in (settings.get("extra_headers") or {}).items():
        text, name = value if isinstance(value, str) else json.dumps(value), name.lower()
        if name.endswith("-beta") and name in found:
            text = ",".join(dict.fromkeys(flag.strip() for flag in f"{found[name]},{text}".split(",")))
        found[name] = text
    return found


def _credentials(service: Service, settings: Mapping[str, Any]) -> dict[str, str]:
    variable = f"{service.name.upper()}_API_KEY"
    key = settings.get("api_key") or _first_set(variable, *_OTHER_KEYS.get(service.name, ()))
    if service.name == "anthropic" and not key and (token := _first_set("ANTHROPIC_AUTH_TOKEN")):
        return {"authorization": f"Bearer {token}"}
    if not key and not _given_address(service, settings):
        raise ProviderFault("account", f"the provider's key is missing: set {variable}, or `api_key`")
    key = key or "no-key"  # a local server wants none
    if service.name != "anthropic":
        return {"authorization": f"Bearer {key}"}
    if key.startswith("sk-ant-oat"):
        return {"authorization": f"Bearer {key}", "anthropic-beta": "oauth-2025-04-20"}
    return {"x-api-key": key}


def _first_set(*variables: str) -> str | None:
    return next((value for name in variables if (value := os.environ.get(name, "").strip())), None)
