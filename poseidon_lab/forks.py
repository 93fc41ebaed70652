"""Keeps a forked process working, although another thread may have been busy at the moment of the fork.

A fork copies every lock as it is, but not the thread that would release it.
"""

import functools
import importlib
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

# The lab imports these when it first needs them, so any thread may be in the middle of importing one.
_LATE_IMPORTS = ("llvmlite.binding", "flint", "mpmath", "sympy", "tqdm", "egglog", "pandas")
# For the thread that is forking, `_forking.held` has the locks that it took beforehand, and
# `_forking.is_alone` says that there was no other thread.
_forking = threading.local()


class ProcessLock:
    """A reentrant lock that is free in a forked process, whoever held it in the parent."""

    def __init__(self) -> None:
        self._by_process: dict[int, threading.RLock] = {}

    def __enter__(self) -> None:
        self._by_process.setdefault(os.getpid(), threading.RLock()).acquire()

    def __exit__(self, *exception: object) -> None:
        self._by_process[os.getpid()].release()

    @contextmanager
    def if_free(self) -> Iterator[bool]:
        """Hold the lock for a block unless another thread has it, and yield whether it is held."""
        lock = self._by_process.setdefault(os.getpid(), threading.RLock())
        is_held = lock.acquire(blocking=False)
        try:
            yield is_held
        finally:
            if is_held:
                lock.release()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Pickle or copy it as a new lock, which nobody holds."""
        return ProcessLock, ()


def prepare_for_forks() -> None:
    """Register the handlers that run round every fork of this process. Windows has no forks."""
    if sys.platform != "win32":
        os.register_at_fork(
            before=_wait_for_libraries, after_in_parent=_release_libraries, after_in_child=_release_libraries
        )
        os.register_at_fork(after_in_child=_renew_property_locks)


def _wait_for_libraries() -> None:
    """Wait for other threads to finish their imports and calls into LLVM, and take llvmlite's lock.

    The child has none of those threads, so work that is unfinished at the fork would never finish in it.
    """
    _forking.held = ExitStack()
    _forking.is_alone = len(sys._current_frames()) == 1
    for name in _LATE_IMPORTS:
        if sys.modules.get(name):
            # This blocks for as long as another thread is importing the module.
            importlib.import_module(name)
    if llvm := sys.modules.get("llvmlite.binding"):
        _forking.held.enter_context(llvm.ffi.lib._lock)


def _release_libraries() -> None:
    """Release the locks that `_wait_for_libraries` took before the fork."""
    _forking.held.close()


def _renew_property_locks() -> None:
    """Give each of the lab's cached properties a new lock, since another thread may have held the old one.

    In Python 3.11, a cached property holds one lock for all the objects of its class while it computes.
    """
    if _forking.is_alone:
        return
    for class_ in _loaded_classes():
        for member in vars(class_).values():
            if isinstance(member, functools.cached_property) and hasattr(member, "lock"):
                member.lock = threading.RLock()


def _loaded_classes() -> set[type]:
    """Return the classes that the lab's loaded modules define or import."""
    classes: set[type] = set()
    for name, module in sys.modules.copy().items():
        if name.startswith("poseidon_lab."):
            classes |= {value for value in vars(module).values() if isinstance(value, type)}
    return classes
