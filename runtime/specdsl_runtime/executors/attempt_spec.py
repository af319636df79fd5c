"""Everything that one attempt needs, as data that can travel to a worker."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING, Any

from specdsl.analysis.layout import PlanSetups, acting_roles
from specdsl.errors import InputError
from specdsl.plan.additions import unhidden_columns
from specdsl.plan.base import Type
from specdsl.plan.design import Schedule
from specdsl.plan.environments import ENTRY_POINT_GROUP, Declaration
from specdsl.plan.episodes import PlannedEpisode
from specdsl.plan.model import Plan
from specdsl.plan.setup import Setup
from specdsl_environments.episode import EpisodeFailed
from specdsl_environments.usercode import load_entry
from specdsl_runtime.clock import Clock
from specdsl_runtime.control.episode_state import EpisodeState

if TYPE_CHECKING:
    from specdsl_runtime.run import Run


@dataclass(frozen=True)
class AttemptSpec:
    episode: PlannedEpisode
    setup: Setup
    schedule: Schedule
    measures: Mapping[str, Type]
    roles: tuple[str, ...]
    saved: Mapping[str, Any] | None
    folder: Path  # the spec's
    run_folder: Path | None  # None on a worker that cannot see it
    clock: Clock
    secret_names: set[str]
    format_version: int

    @property
    def statedir(self) -> Path:
        if self.run_folder is None:
            raise EpisodeFailed(
                "`statedir` is in the run's folder, which this worker cannot see. Share it at the same path.",
                retry=False,
            )
        return self.run_folder / "state" / hashlib.sha256(self.episode.id.encode()).hexdigest()[:16]


@cache
def declaration(kind: str) -> Declaration:
    for entry in entry_points(group=ENTRY_POINT_GROUP, name=kind):
        found: Declaration = entry.load()
        return found
    raise InputError(f"No environment `{kind}` is installed.", "Install the package that provides it.")


def runner(kind: str, folder: Path) -> Callable[..., Any]:
    return load_entry(declaration(kind).runner, folder)


class AttemptSpecs:
    """For one session, in which the plan does not change."""

    def __init__(self, run: "Run", folder: Path) -> None:
        self._run, self._plan, self._folder = run, run.state.plan, folder
        self._roles = acting_roles(self._plan)
        self._run_folder = run.folder.path.absolute()
        self.setups = PlanSetups(self._plan)
        self._measures = cache(partial(_required_measures, self._plan))

    def next_for(self, progress: EpisodeState) -> AttemptSpec:
        """With the state that an earlier attempt saved, if any."""
        run, episode = self._run, progress.episode
        setup = self.setups.of(episode)
        stored = None if progress.saved_at is None else run.fetch(progress.saved_at - 1)
        return AttemptSpec(
            # `setup` holds its own frozen values, and the whole table may be large.
            episode=episode if episode.frozen is None else replace(episode, frozen=None),
            setup=setup,
            schedule=self._plan.design.stage(episode.stage).schedule,
            measures=dict(self._measures(setup.kind)),
            roles=self._roles,
            saved=run.scrubber.restore(stored.saved) if stored else None,
            folder=self._folder,
            run_folder=self._run_folder,
            clock=run.clock,
            secret_names=run.secret_names,
            format_version=run.state.start.format_version,
        )


def _required_measures(plan: Plan, kind: str) -> dict[str, Type]:
    """A kind's own measures; if it has none, those that the spec declares."""
    unhidden = unhidden_columns(plan.design, "episodes", ())
    later = {name: unit for name, unit in declaration(kind).later_measures.items() if name in unhidden}
    if declaration(kind).measures:
        return declaration(kind).measures | later
    others = {name for stage in plan.design.stages for name in declaration(stage.environment.kind).measures}
    return {name: unit for name, unit in plan.design.measures.items() if name not in others} | later
