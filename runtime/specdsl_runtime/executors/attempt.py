"""Runs one attempt at an episode, in whichever process it was sent to."""

import copy
import json
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager, ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from specdsl.errors import SpecdslError
from specdsl.readers.names import Fields
from specdsl.records.codec import encode_json
from specdsl.scratch import scratch_folder
from specdsl_environments.episode import EpisodeFailed, EpisodeOver, Message, Reply, RunAborted
from specdsl_environments.usercode import describe_crash
from specdsl_runtime.control.decisions import Ending
from specdsl_runtime.control.endings import INTERRUPTED
from specdsl_runtime.endpoint.server import Endpoint
from specdsl_runtime.executors.attempt_spec import AttemptSpec, declaration, runner
from specdsl_runtime.executors.result_checks import checked_measures, checked_step
from specdsl_runtime.executors.supervision import supervise
from specdsl_runtime.formats import FORMAT, body_of, embeddings
from specdsl_runtime.meter.caller import Caller
from specdsl_runtime.meter.client import MeterClient
from specdsl_runtime.meter.providers.interface import Send
from specdsl_runtime.meter.providers.routing import as_format_1
from specdsl_runtime.secrets import reveal, without_keys


class Attempt:
    """The `Episode` that an environment is handed."""

    def __init__(self, spec: AttemptSpec, meter: MeterClient, caller: Caller, endpoint: Endpoint) -> None:
        self._spec, self._meter, self._caller, self._endpoint = spec, meter, caller, endpoint
        self._scratch, episode = ExitStack(), spec.episode
        self.id, self.stage, self.arm, self.seed = episode.id, episode.stage, episode.arm, episode.seed
        self.task = Fields({"id": episode.task.id, **copy.deepcopy(episode.task.fields)})
        self.factors, self.measures = dict(episode.levels), spec.measures
        self._declaration, self._planned = declaration(spec.setup.kind), reveal(spec.setup.settings)
        self.settings: Mapping[str, Any] = self._declaration.with_later_defaults(self._planned)
        self.roles, self.folder, self.saved = spec.roles, spec.folder, spec.saved

    @cached_property
    def params(self) -> Mapping[str, Any]:
        # A spec may have passed a parameter through under the name of a setting that came later.
        own = {"replay", *(name for name, one in self._declaration.settings.items() if not one.added_later)}
        return {**self.factors, **{name: value for name, value in self._planned.items() if name not in own}}

    @cached_property
    def workdir(self) -> Path:
        return self._scratch.enter_context(scratch_folder())

    @property
    def statedir(self) -> Path:
        self._spec.statedir.mkdir(parents=True, exist_ok=True)
        return self._spec.statedir

    async def call(self, role: str, messages: Sequence[Message], **options: Any) -> Reply:
        return await self._caller.call(role, {**body_of(options), "messages": messages})

    async def embed(self, role: str, texts: Sequence[str], **options: Any) -> list[list[float]]:
        if isinstance(texts, str) or not all(isinstance(text, str) for text in texts):
            raise EpisodeFailed('`embed` takes a list of texts, such as ["a", "b"].', retry=False)
        if not len(texts):
            return []
        request = {**body_of(options), "input": list(texts), FORMAT: embeddings.NAME}
        vectors = embeddings.vectors((await self._caller.call(role, request)).body or {})
        if len(vectors) != len(texts):
            raise EpisodeFailed(f"{role} gave {len(vectors)} vectors for {len(texts)} texts.", retry=False)
        return vectors

    def step(self, /, **columns: Any) -> None:
        self._meter.note("step", {"columns": checked_step(columns)})

    def report(self, /, **measures: Any) -> None:
        self._meter.note(
            "report", {"measures": checked_measures(measures, self._spec.measures, complete=False)}
        )

    async def save(self, state: Mapping[str, Any]) -> None:
        self.saved = json.loads(encode_json(state))
        await self._meter.save(state)

    def now(self) -> float:
        return self._spec.clock.now()

    async def sleep(self, seconds: float) -> None:
        if not await self._caller.wait(self._spec.clock.begin_sleep(max(0.0, seconds))):
            self._caller.refuse(INTERRUPTED)
            raise EpisodeOver

    def child_environment(self) -> dict[str, str]:
        return without_keys(self._spec.secret_names)

    def endpoint(self) -> AbstractAsyncContextManager[Mapping[str, str]]:
        models = {role: self._spec.setup.models[role] for role in self.roles}
        return self._endpoint.admit(
            models,
            self._caller.call,
            format_1=self._spec.format_version == 1,
            turned_away=lambda reason: self._meter.note("turn_away", {"reason": reason}),
        )

    def clean_up(self) -> None:
        self._scratch.close()


async def run_attempt(spec: AttemptSpec, meter: MeterClient, send: Send, endpoint: Endpoint) -> Ending:
    """Runs the environment once, and turns what it returned or raised into the attempt's ending."""
    send = as_format_1(send) if spec.format_version == 1 else send
    caller = Caller(meter, spec.setup.models, spec.schedule, send)
    attempt = Attempt(spec, meter, caller, endpoint)

    async def work() -> dict[str, Any]:
        result = await runner(spec.setup.kind, spec.folder)(attempt)
        return checked_measures(result, spec.measures, complete=True)

    try:
        outcome, refusal = await supervise(work(), caller, meter)
    finally:
        attempt.clean_up()
    if isinstance(outcome, RunAborted):
        await meter.abort(f"{spec.episode.id}: {outcome}")
        return Ending("cut", str(outcome))
    if refusal := refusal or caller.unrecovered():
        # Whatever it returned after a refused call is no result, though `keep` may use it.
        return refusal if isinstance(outcome, BaseException) else replace(refusal, measures=outcome)
    if not isinstance(outcome, BaseException):
        return caller.gave_up or Ending("finished", measures=outcome)
    if isinstance(outcome, EpisodeFailed):
        return Ending("retried" if outcome.retry else "error", str(outcome), failure=outcome.kind)
    return Ending("retried", str(outcome) if isinstance(outcome, SpecdslError) else describe_crash(outcome))
