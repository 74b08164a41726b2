"""Divides a piece of work among threads."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor


def in_parallel(work: Callable[[int, int], object], parts: int) -> None:
    """Calls `work(part, parts)` for all parts at once."""
    with ThreadPoolExecutor(parts) as pool:
        list(pool.map(work, range(parts), [parts] * parts))
