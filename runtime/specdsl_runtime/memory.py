"""Keeps a large run's peak memory down between its phases."""

import gc

LARGE = 10_000  # episodes, or calls


def collect_if_large(count: int) -> None:
    """Compiling and analysing leave reference cycles, and the command line rarely collects by itself."""
    if count > LARGE:
        gc.collect()
