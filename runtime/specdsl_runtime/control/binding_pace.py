"""Decides when binding rules are worth checking, since a check reads every episode.

A check says how many more episodes could end badly before a rule is lost, and the next comes when that many
have ended. An ending that looks like earlier ones which did no harm is not counted. Looks can deceive, so a
check also comes whenever enough time has passed to make it cheap: in a paid study, at nearly every ending.
"""

from collections.abc import Hashable

from specdsl.analysis.live import binds_on_reports
from specdsl_runtime.control.episode_state import EpisodeState
from specdsl_runtime.control.state import RunState

_ALWAYS_UP_TO = 200  # planned episodes
_SECONDS_PER_EPISODE = 50e-6  # between checks; about fifty times what one takes
_FREE_CHECKS, _ENDINGS_PER_CHECK = 200, 50
_SHORT_TEXT, _MOST_REMEMBERED = 40, 1000


def _looks(progress: EpisodeState) -> tuple[Hashable, ...]:
    values = (*progress.measures.values(), *progress.labels.values())
    plain = (
        v is None or isinstance(v, bool) or (isinstance(v, str) and len(v) < _SHORT_TEXT) for v in values
    )
    return (
        progress.status,
        progress.episode.arm,
        *(v if p else ... for v, p in zip(values, plain, strict=True)),
    )


class BindingPace:
    def __init__(self, state: RunState) -> None:
        self._state = state
        self._seen = len(state.changed)
        self._reads_reports = binds_on_reports(state.registered)
        self._reports = state.reports
        self._checks, self._checked_at = 0, 0.0
        self._leeway = -1.0
        self._since: set[Hashable] = set()
        self._doubtful = 0.0  # endings since the last check that may have used up leeway
        self._harmless: set[Hashable] = set()
        self._deceptive: set[Hashable] = set()

    def due(self) -> bool:
        state = self._state
        for progress in state.changed[self._seen :]:
            self._since.add(looks := _looks(progress))
            if looks not in self._harmless:
                # One unknown result can lose a rule, whatever its leeway.
                self._doubtful += float("inf") if None in looks else 1
        if self._reads_reports:
            self._doubtful += state.reports - self._reports
        self._seen, self._reports = len(state.changed), state.reports
        waited = (state.time - self._checked_at) / state.start.clock_speed
        if len(state.episodes) <= _ALWAYS_UP_TO or waited >= len(state.episodes) * _SECONDS_PER_EPISODE:
            return True
        return (
            self._doubtful > self._leeway and self._checks < _FREE_CHECKS + state.ended / _ENDINGS_PER_CHECK
        )

    def checked(self, leeway: float) -> None:
        if leeway >= self._leeway >= 0 and len(self._harmless) < _MOST_REMEMBERED:
            self._harmless |= self._since - self._deceptive
        elif self._leeway - leeway > self._doubtful:
            self._deceptive |= self._since & self._harmless
            self._harmless -= self._since
        self._checks += self._doubtful > self._leeway
        self._leeway, self._doubtful, self._since, self._checked_at = leeway, 0.0, set(), self._state.time
