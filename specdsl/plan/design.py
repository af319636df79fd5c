"""What runs: the study, its models, environment, grid, budgets and schedule.

A setting's value is JSON, with money in dollars and durations in seconds. Two objects stand for what is
known only later: `{"$secret": "VAR"}`, and `{"$expr": tree}` over factors, `seed` and a batch's lets.
One that reads an earlier stage's estimate also has `stand_ins`, the values that checks try in its place,
and may have a `minimum` and be `whole`. A `price` setting is a dumped `Price`.
"""

from decimal import Decimal
from typing import Literal

from pydantic import JsonValue

from specdsl.plan.base import Digest, Exact, Frozen, Level, Type, added_later
from specdsl.plan.environments import built_in_declaration
from specdsl.plan.expressions import Expr

SECRET = "$secret"
DEFERRED = "$expr"
STAND_INS = "stand_ins"

Settings = dict[str, JsonValue]
Overrides = dict[str, JsonValue]  # keyed "agent.api_base" or "environment.mode"


class Predecessor(Frozen):
    """The run that `follows` names, as it stood at compile time."""

    path: str
    study: str
    status: str
    plan_hash: Digest
    design_hash: Digest


class Study(Frozen):
    name: str = ""
    title: str = ""
    question: str = ""
    authors: tuple[str, ...] = ()
    series: str = ""
    follows: Predecessor | None = None
    registration: Literal["local", "committed", "pushed", "timestamped"] = "local"
    authority: str = ""  # the RFC 3161 service that `timestamped` asks
    drill: Literal["optional", "required"] = "optional"
    notes: str = ""
    acknowledge: dict[str, str] = {}  # a review warning's code, and the author's reason


_TASK_FIELDS = {"id", "fields"}


class Task(Frozen):
    id: str
    fields: dict[str, JsonValue] = {}

    def model_post_init(self, context: object) -> None:
        # Pydantic's own set of the names that were given would be a third of a bare task's memory.
        object.__setattr__(self, "__pydantic_fields_set__", _TASK_FIELDS)


class Factor(Frozen):
    levels: tuple[Level, ...]
    overrides: dict[str, Overrides] = {}  # by level, for levels written as blocks


class Arm(Frozen):
    name: str
    expected_cost: JsonValue = None  # dollars for one episode; may be deferred
    overrides: Overrides = {}


class Environment(Frozen):
    kind: str
    revision: int
    settings: Settings  # defaults written out, `replay` among them
    step_columns: dict[str, Type] = {}
    calendar_time: bool = False

    @property
    def imports_results(self) -> bool:
        """Whether its episodes are read from files, so that nothing runs and nothing is metered."""
        declaration = built_in_declaration(self.kind)
        return declaration is not None and declaration.imports_results


class Batch(Frozen):
    select: dict[str, tuple[Level, ...]] = {}  # by `arm`, `seed`, `task` or a factor; empty takes all
    lets: dict[str, Level] = {}


class Schedule(Frozen):
    concurrency: int = 4
    retries: int = 3
    retry_delay: Exact = Decimal(1)
    error_streak: int = 10  # this many errors in a row pause the run
    patience: Exact = added_later(Decimal(900))  # this long without a call that succeeds pauses the run
    order: Literal["interleaved", "listed"] = "interleaved"  # written batches keep tasks in listed order
    batches: tuple[Batch, ...] = (Batch(),)


class Interim(Frozen):
    """Analyses before a stage's end, each of which may stop it."""

    decides: tuple[str, ...]  # claims and gates
    at: int | tuple[Exact, ...]  # a number of equal steps, or the shares of the tasks below 100%
    spending: Literal["obrien_fleming", "pocock"]
    futility: Exact | None


class Stage(Frozen):
    """A stage, with everything that it inherits written out."""

    name: str
    after: str | None = None
    tasks: tuple[Task, ...]
    seeds: tuple[int, ...]
    arms: tuple[str, ...]
    factors: dict[str, Factor] = {}  # the grid takes them in order of name
    omit: Expr | None = None
    environment: Environment
    schedule: Schedule
    overrides: Overrides = {}
    interim: Interim | None = added_later(None)


class Budget(Frozen):
    """Caps on the calls of some episodes: those in `stage` and `where`, together or split by `per`."""

    stage: str | None = None
    per: Literal["arm", "episode"] | None = None
    where: Expr | None = None
    cost: Exact | None = None
    tokens: int | None = None
    calls: int | None = None
    time: Exact | None = None
    final: bool = False
    # In place of a cap above: one that reads keys or an earlier stage's estimates.
    computed: dict[str, Expr] = added_later({})


class FilePin(Frozen):
    digest: Digest
    read_by: Literal["design", "analysis", "study"]  # the first of these that reads it


class GitPin(Frozen):
    path: str
    commit: str


class Design(Frozen):
    models: dict[str, Settings] = {}  # by role
    arms: tuple[Arm, ...]
    stages: tuple[Stage, ...]
    measures: dict[str, Type] = {}  # the spec's own and its environments'
    # Named "study", "per_arm", "per_episode" or by the author; a stage's are "STAGE.stage", "STAGE.NAME".
    budgets: dict[str, Budget] = {}
    git_pins: dict[str, GitPin] = {}

    def stage(self, name: str) -> Stage:
        for stage in self.stages:  # a run asks this twenty times for each episode
            if stage.name == name:
                return stage
        raise KeyError(name)

    def arm(self, name: str) -> Arm:
        return next(arm for arm in self.arms if arm.name == name)
