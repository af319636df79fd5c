"""The values of the columns that `specdsl.plan.additions` declares."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from specdsl.analysis.data import Row
from specdsl.plan.additions import RowTable, offered_columns, unhidden_columns
from specdsl.plan.base import Cell
from specdsl.plan.model import Plan
from specdsl_runtime.control.episode_state import CallState, EpisodeState
from specdsl_runtime.control.ledger import NANO


def _recoveries(state: EpisodeState) -> int:
    """The errors that the harness was given, and that a later call of the same role got past."""
    return sum(
        any(c.role == failed.role and c.id > failed.id for c in state.used) for failed in state.handled
    )


def _spent(state: EpisodeState) -> float:
    """What all of its attempts cost, with each call of unknown fate at its reservation."""
    return sum(call.worth.cost for call in state.calls if call.purpose == "episode") / NANO


EPISODE_VALUES: dict[str, Callable[[EpisodeState], Cell]] = {
    "recoveries": _recoveries,
    "spent": _spent,
}
USAGE_VALUES: dict[str, Callable[[Sequence[CallState]], Cell]] = {
    "blocked_calls": lambda calls: sum(call.blocked for call in calls),
}
CALL_VALUES: dict[str, Callable[[CallState], Cell]] = {
    "reused_cost": lambda call: call.reused.worth.cost / NANO if call.reused else 0.0,
    "stop_reason": lambda call: call.stop_reason,
    "first_token": lambda call: call.first_token,
    "altered": lambda call: "; ".join(call.altered) or None,
}


@dataclass(frozen=True)
class LaterColumns:
    """The later columns of one run. A row serves the registered plan and the amended one, so either hides."""

    episodes: frozenset[str]
    calls: frozenset[str]
    hidden_steps: frozenset[str]

    @classmethod
    def of(cls, *plans: Plan) -> "LaterColumns":
        def offered(table: RowTable) -> frozenset[str]:
            return frozenset(name for plan in plans for name in offered_columns(plan.design, table))

        def hidden(table: RowTable) -> frozenset[str]:
            # A let or a judge needs no hiding here: each is worked out over the row, and wins there.
            designs = {id(plan.design): plan.design for plan in plans}.values()
            return frozenset(
                name
                for design in designs
                for name in offered_columns(design, table).keys() - unhidden_columns(design, table, ()).keys()
            )

        return cls(
            offered("episodes") - hidden("episodes"), offered("calls") - hidden("calls"), hidden("steps")
        )

    def steps(self, state: EpisodeState) -> Sequence[Row]:
        if not self.hidden_steps:
            return tuple(state.steps)
        return [{n: v for n, v in step.items() if n not in self.hidden_steps} for step in state.steps]
