"""Room on the call stack for deeply nested source."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from poseidon_lab.errors import LabError

# Enough for 2,000 levels. Calls between Python functions take no C stack.
_FRAMES = 15_000


class _RaisedLimit:
    """The recursion limit is one setting for all threads, so only the last to leave may restore it."""

    def __init__(self) -> None:
        self._users = 0
        self._usual = sys.getrecursionlimit()
        self.renew_lock()

    def renew_lock(self) -> None:
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._usual = sys.getrecursionlimit()
            self._users += 1
            sys.setrecursionlimit(max(sys.getrecursionlimit(), _FRAMES))

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                sys.setrecursionlimit(self._usual)


_RAISED_LIMIT = _RaisedLimit()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_RAISED_LIMIT.renew_lock)


@contextmanager
def deep_recursion(what: str) -> Iterator[None]:
    try:
        with _RAISED_LIMIT:
            yield
    except RecursionError:
        raise LabError(f"{what} is nested too deeply. Split its longest expression into steps.") from None
