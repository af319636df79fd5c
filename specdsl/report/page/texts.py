"""The page's table of texts."""

from specdsl.report.text import Mask, clip, plain

MOST_IN_ONE_TEXT = 20_000
_MOST_WITHOUT_ROOM = 200


class TextTable:
    """Each distinct text once, masked and clipped, since episodes share their prompts."""

    def __init__(self, mask: Mask) -> None:
        self.mask = mask
        self._places: dict[str, int] = {}
        self._unchanged: set[str] = set()  # shown as they were given
        self.shown: list[str] = []
        self.size = 0

    def place(self, text: str, room: int | None = None) -> int:
        """The text's index. Once the table holds `room` characters, a new text keeps only its start."""
        if (known := self._places.get(text)) is not None and text in self._unchanged:
            return known
        masked = self.mask(text)
        shown = plain(clip(masked, MOST_IN_ONE_TEXT))
        if shown not in self._places and room is not None and self.size >= room:
            shown = plain(clip(masked, _MOST_WITHOUT_ROOM))
        if shown not in self._places:
            self._places[shown] = len(self.shown)
            self.shown.append(shown)
            self.size += len(shown)
        if shown == text:
            self._unchanged.add(text)
        return self._places[shown]
