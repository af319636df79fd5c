"""Facts about a whole run that several documents need, whichever of its plans they came from."""

import math
from typing import TypeVar

from specdsl.analysis.layout import settings_for
from specdsl.analysis.run_record import RunRecord, Version
from specdsl.plan.episodes import Status
from specdsl.plan.setup import SCRIPTED
from specdsl.records.base import Event
from specdsl.report.text import Mask

_E = TypeVar("_E", bound=Event)


def versions(record: RunRecord) -> list[Version]:
    return [record.registered, *([record.amended] if record.amended else [])]


def mask_for(record: RunRecord) -> Mask:
    return Mask.of(record.plan, *(version.plan for version in versions(record)), anywhere=record.redacted)


def events(record: RunRecord, kind: type[_E]) -> list[_E]:
    return [event for event in record.events if isinstance(event, kind)]


def version_statuses(version: Version) -> list[Status]:
    if version.results is None:
        return [row.status for row in version.data.episodes]
    return list(version.results.statuses)


def run_statuses(record: RunRecord) -> list[Status]:
    """Each episode's status after `missing.valid`: the registered one, if that plan may use the episode."""
    if record.amended is None and record.data is record.registered.data:
        return list(version_statuses(record.registered))
    judged: dict[tuple[str, Status], Status] = {}
    for version in reversed(versions(record)):
        for row, status in zip(version.data.episodes, version_statuses(version), strict=True):
            judged[row.episode.id, row.status] = status
    return [judged.get((row.episode.id, row.status), row.status) for row in record.data.episodes]


def scripted_roles(record: RunRecord) -> list[str]:
    """The roles that a script played in any episode."""
    roles: set[str] = set()
    for plan, data in ((record.plan, record.data), (record.registered.plan, record.registered.data)):
        cells = {
            (row.episode.stage, row.episode.arm, row.episode.batch, *row.episode.levels.values()): row.episode
            for row in data.episodes
        }
        for episode in cells.values():
            settings = settings_for(plan.design, episode)
            roles |= {role for role in plan.design.models if settings[role].get("name") == SCRIPTED}
    return sorted(roles)


def scripted_cost(record: RunRecord) -> float:
    """The settled dollars that nobody paid. A call counts only if its role and its reply both say so."""
    roles = scripted_roles(record)
    calls = (call for call in record.calls if call.role in roles and call.columns.get("model") == SCRIPTED)
    return math.fsum(float(call.columns.get("cost") or 0) for call in calls)
