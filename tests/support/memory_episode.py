"""An `Episode` that lives in memory, for testing an environment without the runtime."""

import asyncio
import os
from importlib import import_module

from specdsl_environments.episode import EpisodeOver, Reply, Usage


class MemoryEpisode:
    """`model` is a scripted model. The clock moves only in `sleep`."""

    def __init__(self, declaration, model, *, seed=0, roles=("agent",), folder=None, **settings):
        self.declaration, self.model = declaration, model
        self.task, self.arm, self.seed, self.roles = {"id": "1"}, "main", seed, roles
        self.settings = {name: setting.default for name, setting in declaration.settings.items()} | settings
        self.measures = dict(declaration.measures)
        self.folder = self.workdir = self.statedir = folder
        self.saved, self.reported, self.steps, self.requests = None, {}, [], []
        self.clock, self.time_cap, self.call_cap = 0.0, float("inf"), float("inf")

    def run(self):
        module, name = self.declaration.runner.split(":")
        return asyncio.run(getattr(import_module(module), name)(self))

    async def call(self, role, messages, **options):
        if len(self.requests) >= self.call_cap:
            raise EpisodeOver
        self.requests.append({"role": role, "messages": messages, **options})
        answer = self.model(messages)
        message = answer if isinstance(answer, dict) else {"role": "assistant", "content": answer}
        return Reply([{"message": message, "finish_reason": "stop"}], "scripted", Usage(100, 10))

    def step(self, **columns):
        assert set(columns) == set(self.declaration.step_columns)
        self.steps.append(columns)

    def report(self, **measures):
        self.reported |= measures

    async def save(self, state):
        self.saved = dict(state)

    def now(self):
        return self.clock

    async def sleep(self, seconds):
        self.clock = min(self.clock + seconds, self.time_cap)
        if self.clock >= self.time_cap:
            raise EpisodeOver

    def child_environment(self):
        return dict(os.environ)
