"""What a call on fixed values reads or writes beside its arguments: the environment, context variables and files.

Python makes such a call once, when the kernel is made. So what it reads is watched, as a global variable is.
"""

import contextvars
import functools
import os
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from poseidon_lab.frontends.partial.interpreter.state import Interpreter
from poseidon_lab.frontends.partial.obstacles import Raised, SideEffect

# A call of a function with one of these names depends on a path even where no file has it.
_TESTS_OF_A_PATH = ("exists", "isfile", "is_file", "isdir", "is_dir")
# A file that is opened in a mode with one of these letters may be written.
_WRITING_MODES = frozenset("wax+")
_MISSING = "missing"
_NO_PLAIN_FILE = "no plain file"


@contextmanager
def watched(
    context: Interpreter, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Iterator[None]:
    """Watch what the call in the block reads, and refuse it if it writes a file."""
    values = [*args, *kwargs.values()]
    if function is os.getenv:
        watch_environment(context, values[:1])
    elif any(value is os.environ for value in values):
        watch_environment(context, values[1:2])
    elif args and isinstance(args[0], contextvars.ContextVar):
        _watch(context, f"the context variable {args[0].name}", functools.partial(args[0].get, None))
    if _opens_for_writing(function, args, kwargs):
        raise _writes_a_file(context)

    paths = [os.fspath(value) for value in values if isinstance(value, str | Path)]
    before = {path: _state_of(path) for path in paths}
    missing_counts = getattr(function, "__name__", "") in _TESTS_OF_A_PATH
    try:
        yield
    except Raised as raised:
        missing_counts = isinstance(raised.exception, OSError)
        raise
    finally:
        for path, state in before.items():
            if missing_counts or state not in (_MISSING, _NO_PLAIN_FILE):
                _watch(context, f"the file {Path(path).name}", functools.partial(_state_of, path), owner=path)
    if any(state != _state_of(path) for path, state in before.items()):
        raise _writes_a_file(context)


def watch_environment(context: Interpreter, names: Sequence[Any]) -> None:
    """Watch the variable that is named first, or else the whole environment."""
    if names and isinstance(names[0], str):
        _watch(context, f"the environment variable {names[0]}", functools.partial(_variable, names[0]))
    else:
        _watch(context, "the environment", _environment)


# These two give sets, which a package's page does not spell out. The environment may hold secrets.
def _variable(name: str) -> set[str | None]:
    return {os.getenv(name)}


def _environment() -> set[tuple[str, str]]:
    return set(os.environ.items())


def _watch(context: Interpreter, name: str, read: Callable[[], Any], owner: Any = None) -> None:
    context.outside.watch(owner, name, read, is_installed=False)


def _state_of(path: str) -> str:
    """Return text that changes when a file of this path is made, written or removed."""
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return _MISSING
    if not stat.S_ISREG(found.st_mode):
        return _NO_PLAIN_FILE
    return f"{found.st_size} bytes, written at {found.st_mtime_ns} ns"


def _opens_for_writing(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    if function is not open and function is not Path.open:
        return False
    mode = args[1] if len(args) > 1 else kwargs.get("mode", "r")
    return isinstance(mode, str) and not _WRITING_MODES.isdisjoint(mode)


def _writes_a_file(context: Interpreter) -> SideEffect:
    return SideEffect("this writes a file, which a kernel cannot do", context.calls)
