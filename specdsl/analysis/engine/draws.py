"""The values of `random.Random(seed).randrange(n)`, many at a time.

randrange keeps the top `n.bit_length()` bits of a 32-bit word of the Mersenne Twister, and takes another word
while that is n or more. numpy's twister gives the same words from the same state.
"""

import random
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

import numpy as np
from numpy.typing import NDArray

from specdsl.methods.arrays.values import Ints

Words = NDArray[np.uint32]

_BLOCK = 1 << 17  # the most words
_AHEAD = 2  # blocks


def _blocks(seed: int, expected: int) -> Iterator[Words]:
    """The twister's words. Making them is half the work, so a thread makes the expected ones ahead."""
    *key, position = random.Random(seed).getstate()[1]
    twister = np.random.MT19937(0)
    twister.state = {
        "bit_generator": "MT19937",
        "state": {"key": np.array(key, dtype=np.uint32), "pos": position},
    }
    generator = np.random.Generator(twister)

    def make(size: int) -> Words:
        # Two at a time is quicker. The earlier of each two is its high half.
        twos = generator.integers(2**64, size=(size + 1) // 2, dtype=np.uint64)
        swapped = twos >> np.uint64(32)
        swapped |= np.left_shift(twos, np.uint64(32), out=twos)
        return swapped.astype("<u8", copy=False).view("<u4")

    if expected > 2 * _BLOCK:
        size = min(_BLOCK, expected // 20)
        # glibc keeps twice the largest block that it has freed. With less, each block's pages come anew.
        np.empty(8 * size, dtype=np.uint32)
        with ThreadPoolExecutor(1) as thread:
            coming: deque[Future[Words]] = deque()
            for _ in range(expected // size):
                coming.append(thread.submit(make, size))
                if len(coming) > _AHEAD:
                    yield coming.popleft().result()
            yield from (block.result() for block in coming)
    while True:
        yield make(min(expected, _BLOCK // 4) + 64)


def _words_for(sizes: Sequence[int], draws: int) -> int:
    """How many words these draws take, on average."""
    return draws * sum(1 << n.bit_length() for n in sizes)


class _Stream:
    def __init__(self, blocks: Iterator[Words]) -> None:
        self._blocks = blocks
        self.words: Words = np.zeros(0, dtype=np.uint32)  # drawn from the twister, and not yet used

    def extend(self, size: int) -> None:
        parts = [self.words]
        while sum(map(len, parts)) < size:
            parts.append(next(self._blocks))
        self.words = np.concatenate(parts) if len(parts) > 1 else self.words

    def take(self, sizes: Sequence[int], draws: int) -> Ints:
        wanted = int(1.02 * _words_for(sizes, draws))
        self.extend(wanted)
        while (places := self._places(self.words[:wanted], sizes, draws)) is None:
            self.extend(wanted := wanted + wanted // 4 + 1)
        values = self.words.take(places, mode="wrap")  # they are in range, and "wrap" checks least
        values >>= np.repeat(np.array([_shift(n) for n in sizes], dtype=np.uint32), sizes)
        self.words = self.words[places[-1, -1] + 1 :]
        return values.astype(np.intp)

    @staticmethod
    def _places(words: Words, sizes: Sequence[int], draws: int) -> Ints | None:
        """Which words each draw keeps; None if the words run out."""
        accepted = {n: np.flatnonzero(words < np.uint32(n << _shift(n))) for n in set(sizes)}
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


def _below(n: int, blocks: Iterator[Words], counts: Iterable[int]) -> Iterator[Ints]:
    """So many values at a time. With one `n` for all, a block's rejected words can be dropped at once."""
    kept: Words = np.zeros(0, dtype=np.uint32)
    for count in counts:
        values, filled = np.empty(count, dtype=np.intp), 0
        while filled < count:
            if not len(kept):
                words = next(blocks)
                kept = words.take(np.flatnonzero(words < np.uint32(n << _shift(n))), mode="wrap")
                kept >>= np.uint32(_shift(n))
            part, kept = kept[: count - filled], kept[count - filled :]
            values[filled : filled + len(part)] = part
            filled += len(part)
        yield values


def cluster_draws(seed: int, strata: Sequence[int], draws: int, chunk: int) -> Iterator[Ints]:
    """Up to `chunk` draws at a time, one in each row. Clusters are numbered stratum after stratum."""
    blocks, width = _blocks(seed, _words_for(strata, draws)), sum(strata)
    rows = [min(chunk, draws - done) for done in range(0, draws, chunk)]
    if len(set(strata)) == 1:
        parts = _below(strata[0], blocks, (count * width for count in rows))
    else:
        parts = map(partial(_Stream(blocks).take, strata), rows)
    offsets = np.repeat(np.cumsum(strata) - strata, strata)
    for part in parts:
        drawn = part.reshape(-1, width)
        yield drawn + offsets if len(strata) > 1 else drawn
