"""Lets the lab see the user's own code, although `lab.optimize` has put something in its place.

While the lab reads a function or runs it for comparison, a decorated function that it calls must be the original. Its
drop-in would give other digits, and its recording would take the lab's calls for the user's.
"""

import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from poseidon_lab.emit.llvm.writer import Typed
from poseidon_lab.forks import ProcessLock
from poseidon_lab.frontends.partial.structures import StandsForFunction
from poseidon_lab.frontends.python.capture import without_numba
from poseidon_lab.targets.cpu.entries.dispatch import Dispatcher, Route
from poseidon_lab.targets.cpu.entries.writer import EntryWriter

_is_paused: ContextVar[bool] = ContextVar("is_paused", default=False)
# A native entry cannot tell one thread from another, so while any thread pauses, all calls go through Python.
_lock = ProcessLock()
_pauses: list[object] = []
_everyone: "weakref.WeakSet[Pausable]" = weakref.WeakSet()


class Pausable(Dispatcher, StandsForFunction):
    """Stands for the function `__wrapped__`. Its Python method must call that whenever `is_paused()`."""

    __wrapped__: Callable[..., Any]

    def __init__(self, in_python: Callable[..., Any]) -> None:
        super().__init__(in_python)
        self._through_python = Route(in_python)
        # During a pause, this is the route to go back to.
        self._resumed = self._through_python
        with _lock:
            _everyone.add(self)

    @property
    def py_func(self) -> Any:
        """The original. The front ends look for it under this name, which is Numba's."""
        return without_numba(self.__wrapped__)

    def _add_entry(self, kind: Hashable, write: Callable[[EntryWriter], Typed]) -> None:
        if kind in self._kinds:
            return
        with _lock:
            if not _pauses:
                super()._add_entry(kind, write)

    def _send_calls_to(self, function: Callable[..., Any]) -> None:
        """Send all later calls straight to the function, except during a pause."""
        with _lock:
            self._resumed = Route(function)
            if not _pauses:
                self._reroute(self._resumed)


def is_paused() -> bool:
    """Whether this thread is inside `originals_only`."""
    return _is_paused.get()


@contextmanager
def originals_only() -> Iterator[None]:
    """Within the block, this thread's calls of decorated functions go to their originals, and are not recorded."""
    token = _is_paused.set(True)
    with _lock:
        if not _pauses:
            for each in _everyone:
                each._resumed = each._reroute(each._through_python)
        _pauses.append(token)
    try:
        yield
    finally:
        _is_paused.reset(token)
        with _lock:
            _pauses.remove(token)
            if not _pauses:
                for each in _everyone:
                    each._reroute(each._resumed)


def undecorated(function: Any) -> Any:
    """Return the original of a function that `lab.optimize` has decorated, and anything else as it is."""
    return function.__wrapped__ if isinstance(function, Pausable) else function
