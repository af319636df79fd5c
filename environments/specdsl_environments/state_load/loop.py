"""The agent loop that all three worlds share: update the belief, pick an action, predict its validity."""

import random
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from specdsl_environments.episode import Episode, EpisodeFailed, Measures
from specdsl_environments.state_load import replies, requests
from specdsl_environments.state_load.declarations import ROLES
from specdsl_environments.state_load.puzzle_builder import build_puzzle
from specdsl_environments.state_load.requests import Job
from specdsl_environments.state_load.tool_dag import build_tool_dag
from specdsl_environments.state_load.tool_dag_b import build_tool_dag_b
from specdsl_environments.state_load.world import NOOP, Action, Rejected, State, World, overlap, seeded

T = TypeVar("T")

_RETRIES = 3
_ACTIONS_REMEMBERED = 5
_LONGEST_ACTION_SHOWN = 500
# Past these, a state or a layout no longer fits in one reply or request.
_LARGEST_SC = 10_000
_LARGEST_LOAD = 500_000


async def stateful_puzzle(episode: Episode) -> Measures:
    return await _play(episode, build_puzzle)


async def tool_dag(episode: Episode) -> Measures:
    return await _play(episode, build_tool_dag)


async def tool_dag_b(episode: Episode) -> Measures:
    return await _play(episode, partial(build_tool_dag_b, strict=episode.settings["mode"] == "strict"))


async def _play(episode: Episode, build: Callable[[int, int, random.Random], World]) -> Measures:
    sc, dd, horizon = (int(episode.settings[name]) for name in ("sc", "dd", "horizon"))
    if sc > _LARGEST_SC or sc * dd > _LARGEST_LOAD:
        raise EpisodeFailed(
            f"a world with sc = {sc} and dd = {dd} is too large to show to a model; "
            f"keep sc within {_LARGEST_SC:,} and sc * dd within {_LARGEST_LOAD:,}",
            retry=False,
        )
    world = build(sc, dd, seeded(sc, dd, episode.task["id"], episode.seed))
    agent = _Agent(episode, world)
    try:
        while not world.solved and agent.tally.steps < horizon:
            await agent.step()
            episode.report(**agent.measures())
    except BaseException:
        # A cap can end the episode inside a step; `keep` then needs the retries up to that point.
        episode.report(**agent.measures())
        raise
    return agent.measures()


@dataclass
class _Tally:
    steps: int = 0
    total_wsa: float = 0
    total_load: int = 0
    json_retries: int = 0
    fallbacks: int = 0
    invalid_actions: int = 0
    firsts: dict[str, int] = field(default_factory=dict)

    def add_step(self, wsa: float, load: int, valid: bool, settings: Mapping[str, Any]) -> None:
        self.steps += 1
        self.total_wsa += wsa
        self.total_load += load
        self.invalid_actions += not valid
        events = {
            "tau_w": wsa < settings["wsa_threshold"],
            "tau_w_early": wsa < settings["wsa_early_threshold"],
            "tau_a": not valid,
        }
        for name, happened in events.items():
            if happened:
                self.firsts.setdefault(name, self.steps)

    def measures(self) -> dict[str, float | None]:
        return {
            "steps": self.steps,
            "wsa": self.total_wsa / self.steps if self.steps else None,
            "realized_esl": self.total_load / self.steps if self.steps else None,
            **{name: self.firsts.get(name) for name in ("tau_w", "tau_w_early", "tau_a")},
            "json_retries": self.json_retries,
            "fallbacks": self.fallbacks,
            "invalid_actions": self.invalid_actions,
        }


class _Agent:
    def __init__(self, episode: Episode, world: World) -> None:
        self._episode = episode
        self._world = world
        self._roles = {choices[0]: _role(episode, choices) for choices in ROLES}
        self._system = {job: requests.system_message(world, job) for job in requests.JOBS}
        self._belief: State = {}
        self._unread: list[dict[str, Any]] = [{"facts": dict(world.state)}]
        self._history: deque[dict[str, str]] = deque(maxlen=_ACTIONS_REMEMBERED)
        self.tally = _Tally()

    def measures(self) -> Measures:
        return {"success": self._world.solved, **self.tally.measures()}

    async def step(self) -> None:
        world = self._world
        await self._update()
        wsa = overlap(self._belief, world.state)
        load = len(world.state) * world.dependencies(world.next_action())
        known = {requests.BELIEF: self._belief}
        situation = {**known, requests.HISTORY: list(self._history), requests.STEP: self.tally.steps + 1}
        chosen = await self._ask("planner", situation, replies.read_action)
        action = str(NOOP) if chosen is None else chosen
        predicted = await self._ask("checker", {**known, requests.PROPOSAL: action}, replies.read_prediction)
        shown = action[:_LONGEST_ACTION_SHOWN].encode(errors="replace").decode()
        failure = self._act(chosen, shown)
        self.tally.add_step(wsa, load, failure is None, self._episode.settings)
        self._episode.step(
            action=shown, wsa=wsa, valid=failure is None, predicted_valid=predicted, failure_kind=failure
        )

    async def _update(self) -> None:
        data = {requests.BELIEF: self._belief, requests.OBSERVATIONS: self._unread}
        state = await self._ask("updater", data, partial(replies.read_state, world=self._world))
        # After a fallback the observations are shown again, so that bad JSON is not scored as forgetting
        # for the rest of the episode.
        if state is not None:
            self._belief, self._unread = state, []

    def _act(self, chosen: str | None, shown: str) -> str | None:
        """Gives the kind of failure, if the action is invalid."""
        try:
            if chosen is None:
                raise Rejected("parse_error", "no action could be read from your reply")
            changes, result, failure = self._world.act(Action.parse(chosen)), "ok", None
        except Rejected as rejection:
            changes, result, failure = {}, f"invalid: {rejection}", rejection.kind
        self._history.append({"action": shown, "result": result})
        self._unread.append({**self._history[-1], "facts": changes})
        return failure

    async def _ask(
        self, job: Job, data: Mapping[str, object], read: Callable[[dict[str, Any]], T | None]
    ) -> T | None:
        for retry in range(_RETRIES + 1):
            messages = [self._system[job], requests.user_message(data, retry)]
            reply = await self._episode.call(self._roles[job], messages)
            self.tally.json_retries += retry > 0
            if (answer := replies.read_reply(reply.text, read)) is not None:
                return answer
        self.tally.fallbacks += 1
        return None


def _role(episode: Episode, choices: tuple[str, ...]) -> str:
    for role in choices:
        if role in episode.roles:
            return role
    if len(episode.roles) == 1:
        return episode.roles[0]
    raise EpisodeFailed(f"this environment needs a model named {' or '.join(choices)}", retry=False)
