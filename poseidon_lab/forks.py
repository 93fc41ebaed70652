"""What lets a forked process work although another thread was at work when it was forked.

A fork copies every lock as it is, but not the thread that would release it.
"""

import functools
import importlib
import os
import sys
import threading
from contextlib import ExitStack

# The lab imports these when it first needs them, so any thread may be in the middle of one.
_LATE_IMPORTS = ("llvmlite.binding", "flint", "mpmath", "sympy", "tqdm", "egglog", "pandas")
_forking = threading.local()


class ProcessLock:
    """A reentrant lock that is free in a forked process, whoever held it in the parent."""

    def __init__(self) -> None:
        self._by_process: dict[int, threading.RLock] = {}

    def __enter__(self) -> None:
        self._by_process.setdefault(os.getpid(), threading.RLock()).acquire()

    def __exit__(self, *exception: object) -> None:
        self._by_process[os.getpid()].release()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A copy is free too."""
        return ProcessLock, ()


def prepare_for_forks() -> None:
    if sys.platform != "win32":
        os.register_at_fork(before=_wait_for_libraries, after_in_parent=_resume, after_in_child=_resume)
        os.register_at_fork(after_in_child=_renew_property_locks)


def _wait_for_libraries() -> None:
    """Half an import, or half a call into LLVM, could not be finished in the child."""
    _forking.held = ExitStack()
    for name in _LATE_IMPORTS:
        if sys.modules.get(name):
            importlib.import_module(name)
    if llvm := sys.modules.get("llvmlite.binding"):
        _forking.held.enter_context(llvm.ffi.lib._lock)


def _resume() -> None:
    _forking.held.close()


def _renew_property_locks() -> None:
    """In Python 3.11 a cached property holds one lock, for all objects of its class, while it computes."""
    modules = [module for name, module in sys.modules.copy().items() if name.startswith("poseidon_lab.")]
    classes = {value for module in modules for value in vars(module).values() if isinstance(value, type)}
    for class_ in classes:
        for member in vars(class_).values():
            if isinstance(member, functools.cached_property) and hasattr(member, "lock"):
                member.lock = threading.RLock()
