"""Episode code that stops waiting for its calls."""

import asyncio

import pytest

from specdsl.plan.design import Schedule
from specdsl.plan.setup import ModelSetup
from specdsl_environments.episode import EpisodeOver, Reply
from specdsl_runtime.executors.supervision import supervise
from specdsl_runtime.meter import caller as caller_module
from specdsl_runtime.meter.caller import Caller
from specdsl_runtime.meter.faults import ProviderFault
from specdsl_runtime.meter.providers.interface import Sent

ASKED = {"messages": [{"role": "user", "content": "?"}]}
ANSWER = Sent(Reply([{"message": {"content": "ok"}}], "m", None), {})


class Stuck:
    """A meter and its provider. A call goes through `steps`, and at a `None` waits for the work to end."""

    def __init__(self, *steps):
        self.steps, self.settled, self.reached = list(steps), [], asyncio.Event()
        self.caller = Caller(self, {"agent": ModelSetup("agent", "openai/m", 9, None)}, Schedule, self.send)

    async def step(self):
        if self.steps[0] is None:
            self.reached.set()
            await self.caller.stopped.wait()
            self.steps.pop(0)
        return self.steps.pop(0)

    async def reserve(self, role, request):
        return await self.step()

    async def send(self, model, request):
        if isinstance(outcome := await self.step(), ProviderFault):
            raise outcome
        return outcome

    async def settle(self, call, outcome, seconds):
        self.settled.append(outcome)

    async def next_ending(self):
        await asyncio.Future()


BUSY = ProviderFault("retry", "the provider answered 503")


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ((1, None, ANSWER), None),
        ((1, BUSY, 2, None, ANSWER), "answered 503"),
        ((None, 1, ANSWER), "still holding back"),
    ],
)
def test_a_timeout_is_a_result_only_if_the_model_was_slow(steps, cause, monkeypatch):
    monkeypatch.setattr(caller_module, "_LEAST_HOLD_SECONDS", 0)

    async def main():
        meter = Stuck(*steps)

        async def work():
            call = asyncio.create_task(meter.caller.call("agent", ASKED))
            await meter.reached.wait()
            call.cancel()
            return "too slow"

        assert await supervise(work(), meter.caller, meter) == ("too slow", None)
        return meter

    meter = asyncio.run(main())
    assert meter.settled[-1] is ANSWER
    ending = meter.caller.gave_up
    assert ending is None if cause is None else ending.status == "retried" and cause in ending.error


def test_a_call_that_starts_as_the_work_returns_does_not_interrupt_it():
    async def main():
        meter, left = Stuck(), []

        async def work():
            left.append(asyncio.create_task(meter.caller.call("agent", ASKED)))
            return "done"

        assert await supervise(work(), meter.caller, meter) == ("done", None)
        with pytest.raises(EpisodeOver):
            await left[0]
        assert not meter.settled and not meter.caller.gave_up

    asyncio.run(main())
