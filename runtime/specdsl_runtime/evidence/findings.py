"""What `verify` found."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from specdsl.errors import IntegrityError


@dataclass
class Check:
    name: str
    says: str = ""  # what holds, if nothing failed
    problems: list[str] = field(default_factory=list)

    def fail(self, problems: Iterable[str]) -> None:
        self.problems += problems


@dataclass
class Findings:
    plan_hash: str | None = None
    journal_head: str | None = None
    checks: list[Check] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what was not checked, or is worth knowing
    not_recomputed: list[str] = field(default_factory=list)  # estimates

    @property
    def ok(self) -> bool:
        return not any(check.problems for check in self.checks)

    def passed(self, name: str) -> bool:
        return not any(check.problems for check in self.checks if check.name == name)

    @contextmanager
    def check(self, name: str) -> Iterator[Check]:
        self.checks.append(check := Check(name))
        try:
            yield check
        except IntegrityError as error:
            check.problems.append(str(error))
