"""Room on the call stack for deeply nested source."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from poseidon_lab.errors import LabError

# This is enough for 2,000 levels of nesting, at several calls for each. It is safe because calls between Python
# functions take no C stack.
_RECURSION_LIMIT = 15_000


class _RaisedLimit:
    """A context manager that raises Python's recursion limit.

    The limit is one setting for all threads, so only the last thread to leave restores it.
    """

    def __init__(self) -> None:
        self._users = 0
        self._usual_limit = sys.getrecursionlimit()
        self._lock = threading.Lock()

    def renew_lock(self) -> None:
        """Replace the lock in a forked child, where the thread that held it no longer exists."""
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        with self._lock:
            if self._users == 0:
                self._usual_limit = sys.getrecursionlimit()
            self._users += 1
            sys.setrecursionlimit(max(sys.getrecursionlimit(), _RECURSION_LIMIT))

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                sys.setrecursionlimit(self._usual_limit)


_RAISED_LIMIT = _RaisedLimit()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_RAISED_LIMIT.renew_lock)


@contextmanager
def deep_recursion(what: str) -> Iterator[None]:
    """Run the block with a high recursion limit. If even that is exceeded, raise a LabError that names `what`."""
    try:
        with _RAISED_LIMIT:
            yield
    except RecursionError:
        raise LabError(f"{what} is nested too deeply. Split its longest expression into steps.") from None
