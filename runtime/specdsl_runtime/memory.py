"""Keeps a large run's peak memory down between its phases."""

import ctypes
import gc

LARGE = 20_000  # episodes, or calls


def collect_if_large(count: int) -> None:
    """Compiling and analysing leave reference cycles, and the command line rarely collects by itself."""
    if count > LARGE:
        gc.collect()
        # glibc keeps what was freed, where neither Python's small objects nor DuckDB can use it.
        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
            trim(0)
