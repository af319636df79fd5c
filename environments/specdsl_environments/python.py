"""The `python` environment: the user's own function runs the episode."""

import asyncio
import inspect
from collections.abc import Callable, Coroutine
from typing import Any

from specdsl_environments.episode import Episode, Measures
from specdsl_environments.usercode import call_user, load_entry


async def run(episode: Episode) -> Measures:
    function = load_entry(episode.settings["entry"], episode.folder)
    handed = episode if inspect.iscoroutinefunction(function) else _Blocking(episode)
    measures: Measures = await call_user(function, handed)
    return measures


class _Blocking:
    """The episode as a plain function sees it from its thread: each method runs on the loop, and blocks."""

    def __init__(self, episode: Episode) -> None:
        self._episode = episode
        self._loop = asyncio.get_running_loop()

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._episode, name)
        if not inspect.ismethod(found):
            return found

        def blocking(*arguments: Any, **keywords: Any) -> Any:
            work = _finish(lambda: found(*arguments, **keywords))
            return self._bridge(work)

        return blocking

    def _bridge(self, work: Coroutine[Any, Any, Any]) -> Any:
        try:
            running = asyncio.get_running_loop()
        except RuntimeError:
            return asyncio.run_coroutine_threadsafe(work, self._loop).result()
        # The function made a coroutine after all, and expects to await.
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        return asyncio.wrap_future(future, loop=running)


async def _finish(start: Callable[[], Any]) -> Any:
    result = start()
    return await result if inspect.isawaitable(result) else result
