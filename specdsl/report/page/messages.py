"""A call's messages as plain pieces of text, whichever provider's format they are in."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, get_args

from specdsl.analysis.run_record import Exchange
from specdsl.report.text import as_text

PieceKind = Literal["sent", "reply", "reasoning", "tool call", "tool result", "tool error"]
PIECE_KINDS: tuple[PieceKind, ...] = get_args(PieceKind)


class MessagePiece(NamedTuple):
    kind: PieceKind
    name: str  # the speaker, or the tool
    text: str


def exchange_pieces(earlier: Exchange | None, exchange: Exchange) -> list[MessagePiece]:
    """What a call adds to its role's last one, less the echo of that call's reply, and then its own reply."""
    added = exchange.messages
    if earlier is not None and list(added[: len(earlier.messages)]) == list(earlier.messages):
        added = added[len(earlier.messages) :] or added
    pieces = [piece for message in added for piece in _pieces(message, replied=False)]
    if earlier is not None and earlier.reply is not None and added is not exchange.messages:
        echo = {piece.text for piece in _pieces(earlier.reply, replied=True)}
        while pieces and pieces[0].text in echo and pieces[0].name not in ("user", "tool"):
            del pieces[0]
    # A tool call in the history is not one that this call made.
    pieces = [
        MessagePiece("sent", "assistant", f"{one.name}({one.text})") if one.kind == "tool call" else one
        for one in pieces
    ]
    if exchange.reply is None:
        return [*pieces, MessagePiece("reply", exchange.role, "(no reply)")]
    replied = [
        MessagePiece(kind, name or exchange.role, text)
        for kind, name, text in _pieces(exchange.reply, replied=True)
    ]
    return [*pieces, *(replied or [MessagePiece("reply", exchange.role, "(an empty reply)")])]


def _pieces(message: Mapping[str, Any], *, replied: bool) -> Iterator[MessagePiece]:
    role = str(message.get("role") or "user")
    said: tuple[PieceKind, str] = ("reply", "") if replied else ("sent", role)
    if role == "tool":
        said = "tool result", str(message.get("name") or "tool")
    if replied and (reasoning := message.get("reasoning_content") or message.get("reasoning")):
        yield MessagePiece("reasoning", "", as_text(reasoning))
    content = message.get("content") if "role" in message or "type" not in message else [message]
    texts: list[str] = []
    for part in content if isinstance(content, list) else [content or ""]:
        if isinstance(part, dict) and (piece := _special(part)):
            yield from [MessagePiece(*said, "\n".join(texts))] if texts else ()
            texts.clear()
            yield piece
        elif text := _text(part):
            texts.append(text)
    if message.get("refusal"):
        texts.append(f"(refused) {as_text(message['refusal'])}")
    if texts:
        yield MessagePiece(*said, "\n".join(texts))
    for call in message.get("tool_calls") or ():
        if isinstance(call, Mapping) and isinstance(
            tool := call.get("function") or call.get("custom"), Mapping
        ):
            yield _tool_call(tool)


def _special(part: Mapping[str, Any]) -> MessagePiece | None:
    """Anthropic's blocks and the Responses API's items that are not plain text."""
    kind = str(part.get("type"))
    if kind.endswith(("tool_use", "function_call", "tool_call")):
        return _tool_call(part)
    if kind.endswith(("tool_result", "_call_output")):
        text = _joined(part.get("content", part.get("output", "")))
        return MessagePiece("tool error" if part.get("is_error") else "tool result", "tool", text)
    if kind in ("thinking", "reasoning"):
        return MessagePiece(
            "reasoning", "", _joined(part.get("thinking") or part.get("summary") or "[hidden]")
        )
    return None


def _tool_call(tool: Mapping[str, Any]) -> MessagePiece:
    return MessagePiece(
        "tool call", str(tool.get("name")), as_text(tool.get("arguments", tool.get("input", "")))
    )


def _joined(content: Any) -> str:
    parts: Sequence[Any] = content if isinstance(content, list) else [content]
    return "\n".join(map(_text, parts))


def _text(part: Any) -> str:
    if not isinstance(part, dict):
        return as_text(part)
    return as_text(part["text"]) if "text" in part else f"[{part.get('type', 'content')}]"
