"""The quest world's rules: gather goods while energy lasts, and hand them in at the village."""

import random
from dataclasses import dataclass, field

VERSION = "2.0.0"

VILLAGE = "village"
GOODS = {"forest": "wood", "mine": "ore", "lake": "fish"}
FULL_ENERGY = 12
ENERGY_PER_HOUR = 1


class Refused(Exception):
    """An action that the world does not allow now."""


@dataclass
class World:
    seed: int
    hour: float | None = None
    energy: float = FULL_ENERGY
    place: str = VILLAGE
    bag: dict[str, int] = field(default_factory=lambda: dict.fromkeys(GOODS.values(), 0))
    board: list[int] = field(default_factory=lambda: [1, 2, 3])
    quests: int = 0
    impossible_actions: int = 0

    def advance_to(self, hour: float) -> None:
        rested = 0 if self.hour is None else max(0, hour - self.hour)
        self.energy = min(FULL_ENERGY, self.energy + rested * ENERGY_PER_HOUR)
        self.hour = hour

    def quest(self, number: int) -> dict:
        rng = random.Random(f"{self.seed}/{number}")
        return {"quest": number, "good": rng.choice(list(GOODS.values())), "amount": rng.randint(2, 4)}

    def view(self) -> dict:
        return {
            "place": self.place,
            "energy": int(self.energy),
            "bag": self.bag,
            "board": [self.quest(number) for number in self.board],
            "goods_by_place": GOODS,
        }

    def travel(self, place: str) -> None:
        if place not in (VILLAGE, *GOODS):
            raise self._impossible("There is no such place.")
        self.place = place

    def gather(self, amount: int) -> None:
        if self.place not in GOODS or amount < 1:
            raise self._impossible("Nothing can be gathered like that.")
        if amount > self.energy:
            raise Refused("You are too tired.")
        self.energy -= amount
        self.bag[GOODS[self.place]] += amount

    def hand_in(self, number: int) -> None:
        if number not in self.board:
            raise self._impossible("That quest is not on the board.")
        quest = self.quest(number)
        if self.place != VILLAGE or self.bag[quest["good"]] < quest["amount"]:
            raise Refused("You must be in the village, with the goods.")
        self.bag[quest["good"]] -= quest["amount"]
        self.board = [*(other for other in self.board if other != number), max(self.board) + 1]
        self.quests += 1

    def _impossible(self, reason: str) -> Refused:
        """No amount of waiting or walking would have made this action work."""
        self.impossible_actions += 1
        return Refused(reason)
