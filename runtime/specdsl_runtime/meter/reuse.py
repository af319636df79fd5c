"""The replies that earlier runs paid for, and which of them answers a request."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from specdsl.analysis.layout import settings_for
from specdsl.compiler.imports import pinned_imports
from specdsl.plan.canonical import digest
from specdsl.plan.episodes import PlannedEpisode
from specdsl.plan.model import Plan
from specdsl.plan.setup import BATCH, ModelSetup
from specdsl.records.billing import MOST_MONEY, UsageDetails
from specdsl.records.calls import Purpose, TokenCounts
from specdsl.records.codec import encode_json
from specdsl.records.reuse import CallReused
from specdsl_environments.episode import Reply
from specdsl_runtime.control.episode_state import CallState, EpisodeState
from specdsl_runtime.control.state import RunState
from specdsl_runtime.formats import ALTERED, FORMAT, HEADERS, body_of, chat, messages
from specdsl_runtime.formats.interface import BadRequest
from specdsl_runtime.formats.messages_as_chat import read_request
from specdsl_runtime.journal.scrub import PART_OF_A_KEY, Scrubber
from specdsl_runtime.meter.prepare import prepare_chat
from specdsl_runtime.meter.pricing import Tariff
from specdsl_runtime.meter.requests import Outline, Request
from specdsl_runtime.meter.stored_replies import read_reply, restored
from specdsl_runtime.run import Run

Origin = tuple[str, int]  # the run that bought a reply, and its call's id there

_TRANSLATED_WHOLE = frozenset(
    {"messages", "system", "tools", "tool_choice", "max_tokens", "stream", "metadata"}
    | {"temperature", "top_p", "top_k", "stop_sequences"}
)


def run_id(state: RunState) -> str:
    return digest(state.start.salt.encode())[7:23]


def replays(plan: Plan, episode: PlannedEpisode) -> bool:
    return bool(settings_for(plan.design, episode)["environment"].get("replay", True))


def script_digests(plan: Plan, model: ModelSetup, read: Callable[[str], bytes]) -> dict[str, str]:
    """Of a model's script, and of the pinned modules that it imports. `read` gives a blob by its digest."""
    if model.script is None:
        return {}
    files = pinned_imports(model.script, plan.files, lambda path: read(plan.files[path].digest))
    return {path: plan.files[path].digest for path in files}


def _as_in_format_1(model: ModelSetup, request: Request) -> Request | None:
    """A harness's request as format 1 journaled it, in the chat format. None if that lost any of it."""
    body = body_of(request)
    if request.get(FORMAT) == messages.NAME:
        if body.keys() - _TRANSLATED_WHOLE or "anthropic-beta" in request.get(HEADERS, ()):
            return None
        try:
            body = read_request(body)
        except BadRequest:
            return None
    elif request.get(FORMAT) != chat.NAME:
        return None
    prepared = prepare_chat(model, body)
    return None if ALTERED in prepared else prepared


def _key(episode: PlannedEpisode) -> tuple[Any, ...]:
    return episode.arm, episode.task.id, episode.seed, repr(sorted(episode.levels.items()))


def _judged(progress: EpisodeState) -> list[CallState]:
    return [call for call in progress.calls if call.purpose == "judge" and call.reply_at]


@dataclass(frozen=True)
class Offer:
    """One earlier call's reply."""

    source: "ReplySource"
    call: CallState

    @property
    def origin(self) -> Origin:
        return self.call.reused.origin if self.call.reused else (self.source.id, self.call.id)

    def reply(self) -> Reply | None:
        """None if a secret was scrubbed from it, since the value that stood there may have changed."""
        run, call = self.source.run, self.call
        reply = read_reply(run.fetch, call.id, call.reply_at or 0, call.model or "", call.usage)
        if reply is None:
            return None
        tag = run.state.start.salt[:6]
        reply = restored(reply, Scrubber({}, tag))
        text = encode_json([reply.choices, reply.body, reply.events])
        return None if f":{tag}]" in text or PART_OF_A_KEY in text else reply

    def cost(self, tariff: Tariff) -> int | None:
        """At this run's prices, so that reused and fresh episodes compare. None if it is unknown."""
        if self.call.usage is None:
            return 0 if tariff.free else None
        charge = tariff.charge(self.call.usage, self._details(tariff))
        return None if charge.unrated or charge.cost > MOST_MONEY else charge.cost

    def _details(self, tariff: Tariff) -> UsageDetails | None:
        details = self.call.details
        return tariff.as_delivered(
            details, was_batched=bool(details and details.options.get("tier") == BATCH)
        )

    def record(self, episode: str, request_hash: str, cost: int, tariff: Tariff) -> CallReused:
        call, usage = self.call, self.call.usage
        return CallReused(
            episode=episode,
            purpose=call.purpose,
            role=call.role,
            hash=request_hash,
            run=self.origin[0],
            call=self.origin[1],
            cost=cost,
            usage=TokenCounts(*(getattr(usage, n) for n in TokenCounts.__struct_fields__)) if usage else None,
            duration=call.duration,
            seconds=round(self._seconds(), 3),
            model=call.model,
            finish_reason=call.finish_reason,
            details=self._details(tariff),
            stop_reason=call.stop_reason,
            blocked=call.blocked,
            first_token=call.first_token,
            altered=call.altered,
        )

    def _seconds(self) -> float:
        """The part of the call's time that no earlier reply of its episode overlaps."""
        call, speed = self.call, self.source.run.state.start.clock_speed
        if call.reused:
            return call.reused.seconds
        if call.batched:
            return 0.0
        covered = call.time
        for other in call.progress.used:
            if other is call:
                break
            if not other.reused:
                covered = max(covered, other.time + (other.duration or 0) * speed)
        return max(0.0, (call.duration or 0) - (covered - call.time) / speed)


class ReplySource:
    """A closed run that has been verified."""

    def __init__(self, run: Run) -> None:
        self.run, self.id = run, run_id(run.state)
        self._scripts: dict[tuple[str, str | None], dict[str, str]] = {}
        self._revisions = run.state.revisions
        self.episodes: dict[tuple[Any, ...], list[EpisodeState]] = defaultdict(list)
        for progress in run.state.known.values():
            # A guard found that an invalid episode was not what it was meant to be.
            if progress.calls and "invalid" not in (progress.status, progress.registered_status):
                self.episodes[_key(progress.episode)].append(progress)

    def plan_of(self, call: CallState) -> Plan:
        return self.run.state.load_plan(self._revision_of(call))

    def _revision_of(self, call: CallState) -> str:
        return next(revision.plan for revision in reversed(self._revisions) if revision.n < call.id)

    def script_digests(self, call: CallState, model: ModelSetup) -> dict[str, str]:
        key = (self._revision_of(call), model.script)
        if key not in self._scripts:
            self._scripts[key] = script_digests(self.plan_of(call), model, self.run.folder.blob)
        return self._scripts[key]


class EarlierReplies:
    """Matches the calls of one plan. `read` gives one of that plan's pinned files by its digest."""

    def __init__(
        self, plan: Plan, read: Callable[[str], bytes], sources: Sequence[ReplySource], arms: Collection[str]
    ) -> None:
        self._plan, self._read, self._sources, self._arms = plan, read, sources, arms
        self._scripts: dict[str | None, dict[str, str]] = {}

    def hashes(self, model: ModelSetup, request: Request, outline: Outline) -> set[str]:
        """Each hash that an earlier run could have given this request."""
        old = any(source.run.state.start.format_version == 1 for source in self._sources)
        before = _as_in_format_1(model, request) if old else None
        return {outline.hash, Outline.of(model, before).hash} if before else {outline.hash}

    def histories(self, episode: PlannedEpisode, purpose: Purpose) -> Iterator[list[Offer]]:
        """For each earlier episode with the same keys, its replies in order. Its own stage's come first."""
        if purpose == "ping" or not self._takes(episode):
            return
        found = [(source, old) for source in self._sources for old in source.episodes.get(_key(episode), ())]
        if found and replays(self._plan, episode):
            for source, old in sorted(found, key=lambda pair: pair[1].episode.stage != episode.stage):
                yield [Offer(source, call) for call in (old.used if purpose == "episode" else _judged(old))]

    def offers(
        self, episode: PlannedEpisode, purpose: Purpose, model: ModelSetup, hashes: Collection[str], nth: int
    ) -> Iterator[Offer]:
        """The replies to the `nth` occurrence, from 0, of a request. Its hash covers its model's settings."""
        histories = self.histories(episode, purpose)
        for history in chain(histories, self._of_rivals(episode) if purpose == "judge" else ()):
            alike = [offer for offer in history if offer.call.request_hash in hashes]
            # Both orders of a comparison are one request if the sides are alike. Each reply serves once.
            wanted = alike if purpose == "judge" else alike[nth : nth + 1]
            yield from (offer for offer in wanted if self.fits(offer, model))

    def _of_rivals(self, episode: PlannedEpisode) -> Iterator[list[Offer]]:
        """The side that ends second asks for a comparison, and last time that may have been the other.

        Each side asks with itself first, so the rival's replies come in the opposite order.
        """
        pairs = (judge.compare for judge in self._plan.analysis.judges.values())
        rivals = {arm for pair in pairs if episode.arm in pair for arm in pair} - {episode.arm}
        for source in self._sources if self._takes(episode) and replays(self._plan, episode) else ():
            for arm in sorted(rivals) if _key(episode) in source.episodes else ():
                for old in source.episodes.get((arm, *_key(episode)[1:]), ()):
                    if self._takes(old.episode):
                        yield [Offer(source, call) for call in reversed(_judged(old))]

    def _takes(self, episode: PlannedEpisode) -> bool:
        return not self._arms or episode.arm in self._arms

    def fits(self, offer: Offer, model: ModelSetup) -> bool:
        """What a request's hash does not show: that its script is the same, and its reply can be replayed."""
        if model.script not in self._scripts:
            self._scripts[model.script] = script_digests(self._plan, model, self._read)
        source, call = offer.source, offer.call
        same_script = source.script_digests(call, model) == self._scripts[model.script]
        return same_script and replays(source.plan_of(call), call.progress.episode)
