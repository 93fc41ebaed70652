"""Dividing a range of points among threads."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import pairwise

# A thread that wakes late or is held up then does fewer pieces, and nobody waits for it.
_PIECES_PER_THREAD = 8
_MAX_THREADS = 1024


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Threads start when first needed, and stay. A forked process has none of them, so it gets its own."""
    return ThreadPoolExecutor(_MAX_THREADS, "poseidon-lab")


def in_threads(run: Callable[[int, int], None], start: int, stop: int, threads: int) -> None:
    """Raises what the earliest failing piece raised."""
    if threads == 1:
        return run(start, stop)
    count = min(stop - start, threads * _PIECES_PER_THREAD)
    pieces = iter(list(pairwise(start + (stop - start) * i // count for i in range(count + 1))))
    failures: dict[int, Exception] = {}

    def work() -> None:
        for piece in pieces:
            try:
                run(*piece)
            except Exception as error:
                failures[piece[0]] = error
                return

    others = [_pool(os.getpid()).submit(work) for _ in range(min(threads, count) - 1)]
    try:
        work()
    finally:
        wait(others)
    if failures:
        raise failures[min(failures)]
