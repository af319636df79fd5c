"""What a drill found. These fields are the keys of its JSON."""

import re
from dataclasses import dataclass, field
from typing import Any


@dataclass
class DrillFinding:
    place: str  # a block as the spec opens it, such as "probe deploy"
    line: int | None
    message: str
    hint: str
    seen_in: list[str] = field(default_factory=list)  # episodes, moments or kinds of data


@dataclass(frozen=True)
class ArmRun:
    stage: str
    arm: str
    planned: int
    statuses: dict[str, int]
    calls: int


@dataclass(frozen=True)
class FirstRequest:
    episode: str
    arm: str
    role: str
    model: str
    address: str | None  # None for the provider's own
    headers: dict[str, Any]
    parameters: dict[str, Any]
    messages: list[Any]
    has_brief: bool | None  # None if the role has no brief


@dataclass(frozen=True)
class CheckRun:
    place: str
    moment: str
    result: str


@dataclass(frozen=True)
class RulePreview:
    """What a claim or gate, or one group of it, comes to on one kind of made-up data."""

    place: str
    data: str
    group: str
    outcome: str
    say: str


@dataclass(frozen=True)
class SayPreview:
    """A `say`, filled from made-up data whether or not that data reaches its outcome."""

    place: str
    outcome: str
    say: str


@dataclass(frozen=True)
class ArmCost:
    stage: str
    arm: str
    measured: int
    planned: int
    cost: float  # this and the next three are means for one episode
    input_tokens: float
    output_tokens: float
    calls: float
    truncated_share: float  # of its replies
    at_least: bool  # the drill cut an episode short, so the means are too low


@dataclass(frozen=True)
class CapProjection:
    budget: str
    measure: str
    cap: float
    projected: float
    fits: bool


@dataclass(frozen=True)
class LiveDrill:
    cap: float
    spent: float
    unsettled: float
    journal: str
    arms: list[ArmCost]
    projected_cost: float
    at_least: bool
    caps: list[CapProjection]


@dataclass(frozen=True)
class ArmReuse:
    stage: str
    arm: str
    planned: int
    episodes: int  # those that would reuse any reply
    calls: int
    cost: float


@dataclass(frozen=True)
class ReuseForecast:
    runs: list[str]
    calls: int
    cost: float
    exact: bool  # otherwise, it supposes that each episode asks what it asked before
    arms: list[ArmReuse]


@dataclass
class DrillReport:
    plan_hash: str
    spec_text: str
    faults: list[DrillFinding] = field(default_factory=list)
    warnings: list[DrillFinding] = field(default_factory=list)
    episodes: list[ArmRun] = field(default_factory=list)
    requests: list[FirstRequest] = field(default_factory=list)
    checks: list[CheckRun] = field(default_factory=list)
    imports_results: bool = False  # then made-up rows stood in for its files
    made_up_episodes: int = 0
    rulings: list[RulePreview] = field(default_factory=list)
    wordings: list[SayPreview] = field(default_factory=list)
    undefined: list[DrillFinding] = field(default_factory=list)  # estimates and exhibits, on made-up data
    live: LiveDrill | None = None
    reuse: ReuseForecast | None = None

    @property
    def passed(self) -> bool:
        return not self.faults

    def fail(self, place: str, message: str, hint: str, seen_in: str = "") -> None:
        self._add(self.faults, place, message, hint, seen_in)

    def warn(self, place: str, message: str, hint: str, seen_in: str = "") -> None:
        self._add(self.warnings, place, message, hint, seen_in)

    def note_undefined(self, place: str, reason: str, seen_in: str) -> None:
        self._add(self.undefined, place, reason, "", seen_in)

    def _add(self, found: list[DrillFinding], place: str, message: str, hint: str, seen_in: str) -> None:
        """One fault is one finding, however often it is seen."""
        finding = next((f for f in found if (f.place, f.message) == (place, message)), None)
        if finding is None:
            found.append(finding := DrillFinding(place, self._line(place), message, hint))
        if seen_in and seen_in not in finding.seen_in:
            finding.seen_in.append(seen_in)

    def _line(self, place: str) -> int | None:
        opening = r"[ \t]+".join(map(re.escape, place.split()))
        lines = [
            self.spec_text.count("\n", 0, found.start()) + 1
            for found in re.finditer(rf"^[ \t]*{opening}\s*[{{=]", self.spec_text, re.MULTILINE)
        ]
        return lines[0] if len(lines) == 1 else None
