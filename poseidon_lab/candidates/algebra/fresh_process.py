"""Makes calls into egglog, in a fresh process if the current process was forked and so cannot make them.

Importing egglog starts a rayon worker thread, and freeing an e-graph waits for that thread. A forked process
lacks the thread, and rayon cannot restart it. So such a process hands its e-graphs to a new interpreter.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, TypeVar

from poseidon_lab.candidates.algebra.engines import is_egglog_loaded, keeping_engines
from poseidon_lab.errors import LabError

T = TypeVar("T")
# The new interpreter runs this, with the connection's descriptor and then the module path as its arguments. It needs
# few of the lab's modules, so it does not run the package's `__init__`, which imports them all.
_SERVE = f"""
import importlib.util, sys
sys.path[:] = sys.argv[2:]
sys.modules["poseidon_lab"] = importlib.util.module_from_spec(importlib.util.find_spec("poseidon_lab"))
from {__name__} import serve
serve(int(sys.argv[1]))
"""


class _Server:
    """A new interpreter that makes calls for this process.

    It starts at the first call, and ends when this process closes the connection or ends.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def call(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        """Make the call in the other process, and return its result or raise its exception."""
        with self._lock:
            process = self._process or self._start()
            try:
                self._connection.send((function, args))
                result, error = self._connection.recv()
            except (EOFError, OSError):
                self._stop(process)
                raise LabError(
                    "The process that searches for this forked one has ended unexpectedly. "
                    "Start workers with multiprocessing's 'spawn' method, which needs none."
                ) from None
            except BaseException:
                # After an interrupt, the answer that is still to come would be taken for the next call's.
                self._stop(process)
                raise
        if error:
            raise error
        return result

    def _start(self) -> "subprocess.Popen[bytes]":
        """Start the interpreter, with one end of a new connection."""
        self._connection, server_end = Pipe()
        with server_end:
            command = [sys.executable, "-c", _SERVE, str(server_end.fileno()), *map(str, sys.path)]
            # In a session of its own, it does not get the terminal's Ctrl-C.
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, pass_fds=[server_end.fileno()], start_new_session=True
            )
        return self._process

    def _stop(self, process: "subprocess.Popen[bytes]") -> None:
        self._process = None
        self._connection.close()
        process.kill()
        process.wait()


# Only a process that was forked after egglog was imported has a server.
_server: _Server | None = None


def call_with_egglog(function: Callable[..., T], *args: Any) -> T:
    """Return `function(*args)`, called where egglog works. The function, arguments and result must pickle."""
    if _server is None:
        return function(*args)
    result: T = _server.call(function, args)
    return result


def serve(descriptor: int) -> None:
    """Answer each call that comes over the connection with its result or its exception, until it is closed."""
    with Connection(descriptor) as connection, suppress(EOFError, ConnectionError), keeping_engines():
        while True:
            function, args = connection.recv()
            try:
                result = function(*args)
            except Exception as error:
                connection.send((None, error))
            else:
                connection.send((result, None))


def _after_fork() -> None:
    """Give a forked child a server of its own, if it has inherited an egglog that cannot run."""
    global _server
    if is_egglog_loaded():
        _server = _Server()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
