"""Bounds the input that a request names instead of sending, from the calls that made it."""

from collections.abc import Iterator

from specdsl_runtime.control.episode_state import CallState, EpisodeState
from specdsl_runtime.formats import format_of, responses
from specdsl_runtime.formats.interface import object_or_empty, objects_in
from specdsl_runtime.meter.requests import Request
from specdsl_runtime.meter.stored_replies import Fetch, read_reply


class ServerState:
    """What one episode's calls left with the provider."""

    def __init__(self, progress: EpisodeState, fetch: Fetch) -> None:
        self._progress, self._fetch = progress, fetch
        self._read: set[int] = set()
        self._makers: dict[str, CallState] = {}  # by the id of a response, or of one of its items

    def carried_tokens(self, request: Request) -> int | None:
        """None if the request names something that no call of this episode made."""
        if format_of(request) is not responses:
            previous, items = object_or_empty(request.get("thread")).get("previous_message_id"), []
        elif request.get("conversation") or request.get("prompt"):
            return None
        else:
            previous, items = request.get("previous_response_id"), list(_named_items(request))
        if not previous and not items:
            return 0
        self._read_new_replies()
        tokens: dict[int, int] = {}
        for name in (*items, *([str(previous)] if previous else [])):
            maker = self._makers.get(name)
            if maker is None or maker.usage is None:
                return None
            # A server-side tool's results are in the input of the call that ran it.
            whole = name == previous or not name.startswith(("rs_", "msg_", "fc_"))
            size = maker.usage.output_tokens + whole * maker.usage.input_tokens
            tokens[maker.id] = max(size, tokens.get(maker.id, 0))
        return sum(tokens.values())

    def _read_new_replies(self) -> None:
        for call in self._progress.calls:
            if call.reply_at is not None and call.id not in self._read:
                self._read.add(call.id)
                reply = read_reply(self._fetch, call.id, call.reply_at, "", None)
                body = dict(reply.body or {}) if reply else {}
                for made in (body, *objects_in(body.get("output"))):
                    self._makers[str(made.get("id"))] = call


def _named_items(request: Request) -> Iterator[str]:
    for item in responses.turns(request):
        kind = item.get("type") or ("message" if "role" in item else "item_reference")
        hidden = kind == "reasoning" and not (item.get("encrypted_content") or item.get("content"))
        if item.get("id") and (kind == "item_reference" or hidden):
            yield str(item["id"])
