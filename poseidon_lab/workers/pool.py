"""Forked processes that take tasks from one list, and send back their results.

A forked worker has all that its parent had. So it starts in milliseconds, imports nothing, does not run the user's
script again, and its tasks need not pickle. Only the results travel.
"""

import ctypes
import gc
import io
import os
import pickle
import signal
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, NamedTuple, NoReturn

from poseidon_lab.errors import collected_warnings
from poseidon_lab.progress import watched
from poseidon_lab.workers.count import using_workers

# A worker ignores Ctrl-C, which may or may not reach it. Its parent passes an interrupt on as this signal.
_INTERRUPT = signal.SIGTERM
# This option of Linux's prctl names a signal that a process gets when the thread that forked it ends.
_PR_SET_PDEATHSIG = 1
_COUNTER_BYTES = 8


class Answer(NamedTuple):
    """A task's result, with the warnings that were issued on the way."""

    position: int
    result: Any
    lab_warnings: list[str]
    # Each has the arguments of `warnings.warn_explicit`.
    other_warnings: list[tuple[str, type[Warning], str, int]]


class Pool:
    """Workers for one list of tasks. A task that fails, or whose worker dies, just gets no answer.

    Where a result refers to one of the `shared` objects, the parent gets its own object, and not a copy.
    """

    def __init__(self, tasks: Sequence[Callable[[], Any]], shared: Iterable[object]) -> None:
        self._tasks = tasks
        self._shared = {id(each): each for each in shared}
        self._workers: dict[Connection, int] = {}
        self.is_broken = False
        # This pipe holds the position of the next task. A worker takes it out and puts the next one in, so the
        # workers go on while the parent is busy.
        self._counter_out, self._counter_in = os.pipe()
        os.write(self._counter_in, bytes(_COUNTER_BYTES))

    @property
    def size(self) -> int:
        """The number of workers that have not ended."""
        return len(self._workers)

    def add_worker(self) -> None:
        """Fork a worker, unless the system has no room for one."""
        parent = os.getpid()
        with suppress(OSError):
            receiver, sender = Pipe()
            # No interrupt may come before the parent has noted the worker, or before the worker has its handlers.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, _INTERRUPT})
            try:
                with sender, warnings.catch_warnings():
                    # Python and some libraries warn of forks beside other threads, whose locks `forks` sees to.
                    warnings.filterwarnings("ignore", message=".*fork")
                    process = os.fork()
                    if process == 0:
                        self._live_as_worker(sender, parent)
                self._workers[receiver] = process
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def receive(self, seconds: float | None) -> Answer | None:
        """Return an answer, or None if none came within the time or a worker ended."""
        ready = wait(list(self._workers), seconds)
        if not ready:
            return None
        connection = next(each for each in self._workers if each in ready)
        # An interrupt in the middle of a message would leave its rest to be taken for the next one.
        process = self._workers.pop(connection)
        try:
            message = connection.recv_bytes()
        except (EOFError, OSError):
            message = b""
            self.is_broken = True
        except BaseException:
            _end(connection, process)
            raise
        if not message:
            _end(connection, process)
            return None
        self._workers[connection] = process
        answer: Answer = _Unpickler(message, self._shared).load()
        return answer

    def interrupt(self) -> None:
        """Raise KeyboardInterrupt in each running task. No worker starts another."""
        for process in self._workers.values():
            with suppress(ProcessLookupError):
                os.kill(process, _INTERRUPT)

    def close(self) -> None:
        while self._workers:
            _end(*self._workers.popitem())
        os.close(self._counter_out)
        os.close(self._counter_in)

    def _live_as_worker(self, sender: Connection, parent: int) -> NoReturn:
        """Answer tasks, and then end the process without running any of the parent's clean-up."""
        try:
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
            if os.getppid() == parent:
                # The collector would copy the parent's memory by touching it, and might finalize its objects.
                gc.freeze()
                with using_workers(1), watched(lambda stage: None):
                    self._answer_tasks(sender)
                # An empty message tells an orderly end from a crash.
                sender.send_bytes(b"")
        finally:
            os._exit(0)

    def _answer_tasks(self, sender: Connection) -> None:
        interrupts = _Interrupts()
        while not interrupts.has_come and (position := self._take_position()) < len(self._tasks):
            # The parent runs a failed task again, and so gets its exception with the whole traceback.
            with suppress(Exception, KeyboardInterrupt):
                with warnings.catch_warnings(record=True) as caught, collected_warnings() as messages:
                    result = interrupts.run(self._tasks[position])
                others = [(str(each.message), each.category, each.filename, each.lineno) for each in caught]
                sender.send_bytes(_pickled(Answer(position, result, messages, others), self._shared))

    def _take_position(self) -> int:
        position = int.from_bytes(os.read(self._counter_out, _COUNTER_BYTES))
        os.write(self._counter_in, (position + 1).to_bytes(_COUNTER_BYTES))
        return position


class _Interrupts:
    """Handles a worker's signals. An interrupt raises KeyboardInterrupt only inside a task."""

    def __init__(self) -> None:
        self.has_come = False
        self._is_in_task = False
        # An event loop of the parent's would be told of this process's signals.
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(_INTERRUPT, self._handle)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {_INTERRUPT})

    def _handle(self, *signal_and_frame: object) -> None:
        self.has_come = True
        if self._is_in_task:
            raise KeyboardInterrupt

    def run(self, task: Callable[[], Any]) -> Any:
        try:
            self._is_in_task = True
            return task()
        finally:
            self._is_in_task = False


def _end(connection: Connection, process: int) -> None:
    connection.close()
    # A program that ignores SIGCHLD has no children to wait for.
    with suppress(ProcessLookupError, ChildProcessError):
        os.kill(process, signal.SIGKILL)
        os.waitpid(process, 0)


def _pickled(answer: Answer, shared: dict[int, object]) -> bytes:
    """Pickle the answer, with each shared object as its address, which is the same in the parent."""

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: object) -> int | None:
            return id(value) if id(value) in shared else None

    if not shared:
        return pickle.dumps(answer)
    file = io.BytesIO()
    Pickler(file).dump(answer)
    return file.getvalue()


class _Unpickler(pickle.Unpickler):
    def __init__(self, message: bytes, shared: dict[int, object]) -> None:
        super().__init__(io.BytesIO(message))
        self._shared = shared

    def persistent_load(self, address: int) -> object:
        return self._shared[address]
