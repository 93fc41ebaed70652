"""Clocks that leave out the time for which a busy machine runs other programs."""

import functools
import itertools
import time
from collections.abc import Callable

# A clock that counts in ticks of the scheduler, as Windows' and some sandboxes' do, stands still for this long.
_COARSE_SECONDS = 1e-4
# A fine clock moves between nearly all readings, and a coarse one between hardly any.
_READINGS = 8


@functools.cache
def work_clock() -> Callable[[], float]:
    """Return a clock that runs only while this thread does, or the wall clock where that one is too coarse.

    On a busy machine a long run is interrupted more often than a short one, so the wall clock inflates speed-ups.
    """
    readings = [time.thread_time() for _ in range(_READINGS)]
    steps = [later - earlier for earlier, later in itertools.pairwise(readings)]
    fine_steps = [step for step in steps if 0 < step < _COARSE_SECONDS]
    return time.thread_time if len(fine_steps) > len(steps) / 2 else time.perf_counter


class Stopwatch:
    """Times code that may use several threads, from the moment that it is made.

    `on_cpu` says that the code waits for no device. If the process then used less time than went by, other
    programs had the core.
    """

    def __init__(self, *, on_cpu: bool) -> None:
        self._trusts_work = on_cpu and work_clock() is time.thread_time
        self._work = time.process_time()
        self._wall = time.perf_counter()

    def seconds(self) -> float:
        wall = time.perf_counter() - self._wall
        work = time.process_time() - self._work
        return min(wall, work) if self._trusts_work and work > 0 else wall
