"""The values of `random.Random(seed).randrange(n)`, many at a time.

randrange keeps the top `n.bit_length()` bits of a 32-bit word of the Mersenne Twister, and takes another word
while that is n or more. numpy's twister gives the same words from the same state.
"""

import random
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from specdsl.analysis.engine.values import Ints

Words = NDArray[np.uint32]


class _Stream:
    def __init__(self, seed: int) -> None:
        *key, position = random.Random(seed).getstate()[1]
        twister = np.random.MT19937()
        twister.state = {
            "bit_generator": "MT19937",
            "state": {"key": np.array(key, dtype=np.uint32), "pos": position},
        }
        self._generator = np.random.Generator(twister)
        self.words: Words = np.zeros(0, dtype=np.uint32)  # drawn from the twister, and not yet used

    def extend(self, size: int) -> None:
        fresh = self._generator.integers(2**32, size=max(size, 64), dtype=np.uint32)
        self.words = np.concatenate([self.words, fresh])

    def accepted(self, n: int) -> Ints:
        return np.flatnonzero(self.words < np.uint32(n << _shift(n)))

    def take(self, sizes: Sequence[int], draws: int) -> Ints:
        wanted = int(1.02 * draws * sum(2 ** n.bit_length() for n in sizes))
        self.extend(wanted - len(self.words))
        while (places := self._places(sizes, draws)) is None:
            self.extend(len(self.words) // 4)
        shifts = np.repeat(np.array([_shift(n) for n in sizes], dtype=np.uint32), sizes)
        values = (self.words.take(places) >> shifts).astype(np.intp)
        self.words = self.words[places[-1, -1] + 1 :]
        return values

    def _places(self, sizes: Sequence[int], draws: int) -> Ints | None:
        """Which words each draw keeps; None if the words run out."""
        accepted = {n: self.accepted(n) for n in set(sizes)}
        if len(accepted) == 1:
            kept, wanted = accepted[sizes[0]], draws * sum(sizes)
            return kept[:wanted].reshape(draws, -1) if len(kept) >= wanted else None
        runs, position = [], 0
        for n in [*sizes] * draws:
            start = int(accepted[n].searchsorted(position))
            runs.append(accepted[n][start : start + n])
            if len(runs[-1]) < n:
                return None
            position = runs[-1][-1] + 1
        return np.concatenate(runs).reshape(draws, -1)


def _shift(n: int) -> int:
    return 32 - n.bit_length()


def cluster_draws(seed: int, strata: Sequence[int], draws: int, chunk: int) -> Iterator[Ints]:
    """Up to `chunk` draws at a time, one in each row. Clusters are numbered stratum after stratum."""
    stream = _Stream(seed)
    offsets = np.repeat(np.cumsum(strata) - strata, strata)
    for done in range(0, draws, chunk):
        drawn = stream.take(strata, min(chunk, draws - done))
        yield drawn + offsets if len(strata) > 1 else drawn
