"""What a request holds that its bytes do not measure: images, media, and tools that the provider runs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

Json = Mapping[str, Any]

# A provider's loop of hosted tools stops about here, unless the request sets a limit.
_HOSTED_TOOL_USES = 10

_DEFINED_BY_PROVIDER = (
    "bash_",
    "computer",
    "memory_",
    "text_editor_",
    "browser_",
    "wait_",
    "local_shell",
    "shell",
    "apply_patch",
    "tool_search",
)
_HOSTED_FIELDS = {
    **dict.fromkeys(("web_search_options", "search_parameters", "plugins", "enable_search"), "web_search"),
    "mcp_servers": "mcp",
}
_STORED_FIELDS = ("cached_content", "cachedContent")
# The name that a tool's uses are reported and priced under, by how its type begins.
_FEES = {
    **dict.fromkeys(("web_search", "googlesearch", "google_search", "enterprisewebsearch"), "web_search"),
    **dict.fromkeys(("googlemaps", "google_maps"), "maps_search"),
    **dict.fromkeys(("code_execution", "shell"), "container"),
}
_IMAGES = ("image", "image_url", "input_image", "computer_screenshot")
_LONG_MEDIA = ("audio", "video", "file", "document", "upload")
_REFERENCES = frozenset({"url", "file_id", "file_url", "source"})
_HOLDERS = ("content", "output", "source")


@dataclass(slots=True)
class Media:
    images: int = 0  # those that are inline
    image_bytes: int = 0
    unbounded_by: str | None = None  # the first thing whose size does not limit its cost
    kinds: set[str] = field(default_factory=set)


def media_in(turns: Any) -> Media:
    media = Media()
    waiting = _objects(turns)
    while waiting:
        part = waiting.pop()
        kind = str(part.get("type", ""))
        if kind in _IMAGES:
            media.kinds.add("image_input")
            if (size := _inline_size(part)) is None:
                media.unbounded_by = "an image by URL"
            else:
                media.images, media.image_bytes = media.images + 1, media.image_bytes + size
        elif part.get("audio") or _is_long_media(kind, part):
            media.kinds.add("audio_input")  # a file or a video may hold sound
            media.unbounded_by = f"media that is billed by its length (`{kind[:60] or 'audio'}`)"
        else:
            for name in _HOLDERS:
                if isinstance(inner := part.get(name), list | dict):
                    waiting += _objects(inner)
    return media


def _is_long_media(kind: str, part: Json) -> bool:
    source = part.get("source")
    if isinstance(source, Mapping):
        return source.get("type") not in ("text", "content")
    if kind.endswith(("_call", "_output", "_result")):
        return False
    return any(word in kind for word in _LONG_MEDIA) or not _REFERENCES.isdisjoint(part)


def _inline_size(image: Json) -> int | None:
    source = image.get("image_url", image.get("source"))
    if isinstance(source, Mapping) and source.get("type") == "base64":
        return len(str(source.get("data", "")))
    address = str(source.get("url") if isinstance(source, Mapping) else source)
    return len(address) if address.startswith("data:image/") else None


def names_stored_input(body: Json) -> bool:
    """Whether it brings in text that the provider holds, and that no call of ours put there."""
    return any(map(body.get, _STORED_FIELDS))


def hosted_tools(body: Json) -> dict[str, tuple[str, int]]:
    """Each tool that the provider runs itself, with the name of its fee and the most times it can run."""
    if "tools" not in body and body.keys().isdisjoint(_HOSTED_FIELDS):
        return {}
    most = _count(body.get("max_tool_calls")) or _HOSTED_TOOL_USES
    given = (name for name in _HOSTED_FIELDS if body.get(name) not in (None, False, []))
    found = {name: (_HOSTED_FIELDS[name], most) for name in given}
    for kind, tool in _tools(body.get("tools")):
        if _is_hosted(kind, tool):
            fee = next((name for start, name in _FEES.items() if kind.lower().startswith(start)), kind)
            found[kind[:60]] = (fee, _count(tool.get("max_uses")) or most)
    return found


def has_cached_search(body: Json) -> bool:
    """Whether it offers OpenAI's web search without access to the live web."""
    tools = _tools(body.get("tools"))
    return any(kind == "web_search" and tool.get("external_web_access") is False for kind, tool in tools)


def provider_defined_tools(body: Json) -> int:
    """How many tools the client runs, but only the provider has the definition of."""
    return sum(kind.startswith(_DEFINED_BY_PROVIDER) for kind, _ in _tools(body.get("tools")))


def deferred_tools(body: Json) -> list[Json]:
    """Those that are billed only once the conversation names them."""
    return [tool for _, tool in _tools(body.get("tools")) if tool.get("defer_loading")]


def _is_hosted(kind: str, tool: Json) -> bool:
    if kind.startswith("tool_search"):
        return tool.get("execution") != "client"
    if kind == "shell":
        return any(place.get("type") != "local" for place in _objects(tool.get("environment")))
    return kind not in ("function", "custom") and not kind.startswith(_DEFINED_BY_PROVIDER)


def _tools(listed: Any) -> Iterator[tuple[str, Json]]:
    waiting = _objects(listed)
    while waiting:
        tool = waiting.pop()
        if tool.get("type") == "namespace":
            waiting += _objects(tool.get("tools"))
        else:
            # Gemini's server-side tools have no type, only a key such as `googleSearch`.
            described = "function" in tool or "name" in tool
            yield str(tool.get("type") or ("function" if described else next(iter(tool), "function"))), tool


def _count(value: object) -> int | None:
    return value if type(value) is int and 0 < value < 2**31 else None


def _objects(value: object) -> list[Json]:
    items = value if isinstance(value, list | tuple) else [value]
    return [item for item in items if isinstance(item, dict)]
