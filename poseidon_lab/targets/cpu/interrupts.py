"""Lets Ctrl-C end a long run, although native code cannot be interrupted.

The points are run in short slices. If even a single point may take long, the slices run in a background thread, and
the main thread only waits.
"""

import ctypes
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from poseidon_lab.targets.cpu.threads import in_threads

# Windows does not deliver Ctrl-C to a thread that waits without a limit.
_SECONDS_PER_WAIT = 0.1
# A slice is meant to take this long, which a person does not notice and which dwarfs the cost of a call.
_SECONDS_PER_SLICE = 0.05
# A slice has at most this many times the points of the one before, since those may have been unusually quick.
_MAX_GROWTH = 32
# A coarse clock may show no time at all for a slice.
_LEAST_SECONDS = 1e-9
# A call is expected to last as long as the one before. If that took this long, it runs in another thread, which
# Ctrl-C need not wait for. Starting the thread takes a few thousandths of this time.
LONG_SECONDS = 0.05


class Pace(ctypes.Structure):
    """How long a kernel's last call took. Native entries read and write it too, and keep `largest_size`."""

    _fields_ = (("seconds", ctypes.c_double), ("largest_size", ctypes.c_double))

    def __init__(self) -> None:
        super().__init__(math.inf, 0.0)

    @contextmanager
    def timing(self) -> Iterator[None]:
        """Time a call. One that is interrupted counts as long."""
        self.seconds = math.inf
        began = time.perf_counter()
        yield
        self.seconds = time.perf_counter() - began


def in_slices(run: Callable[[int, int], None], count: int, threads: int, abandoned: threading.Event) -> None:
    """Run `count` points, a slice at a time, until all are done or the run is abandoned.

    The first slice has a point for each thread, and each later one is sized by the time that the last one took.
    """
    start = 0
    size = threads
    while start < count and not abandoned.is_set():
        size = min(size, count - start)
        began = time.perf_counter()
        in_threads(run, start, start + size, threads)
        seconds = max(time.perf_counter() - began, _LEAST_SECONDS)
        start += size
        growth = min(_MAX_GROWTH, _SECONDS_PER_SLICE / seconds)
        size = max(threads, int(size * growth))


def interruptibly(work: Callable[[threading.Event], None]) -> None:
    """Run `work` to its end in a background thread, so that an interrupt can be raised at once in this one.

    After an interrupt, `work` is left running. It is passed an event that is then set, and should return when it
    sees that. An exception from `work` is raised here. Outside the main thread, `work` is simply called.
    """
    abandoned = threading.Event()
    # Only the main thread receives interrupts.
    if threading.current_thread() is not threading.main_thread():
        work(abandoned)
        return
    failures: list[BaseException] = []
    done = threading.Event()

    def run() -> None:
        try:
            work(abandoned)
        except BaseException as error:
            failures.append(error)
        finally:
            done.set()

    try:
        threading.Thread(target=run, name="poseidon-lab kernel", daemon=True).start()
        while not done.wait(_SECONDS_PER_WAIT):
            pass
    finally:
        abandoned.set()
    if failures:
        raise failures[0]
