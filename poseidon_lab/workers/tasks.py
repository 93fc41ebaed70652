"""Runs a list of independent tasks, in this process or on workers, and delivers each result as it comes."""

import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from poseidon_lab.errors import warn
from poseidon_lab.progress import progress_bar, pulse
from poseidon_lab.workers.count import worker_count
from poseidon_lab.workers.pool import Answer, Pool

# Forking workers and hearing from them takes some tens of milliseconds, so less work than this stays in the process.
_SECONDS_WORTH_WORKERS = 0.2
# A wait for the workers looks this often at whether the user has cancelled.
_SECONDS_BETWEEN_PULSES = 0.1


class Task(NamedTuple):
    """Work whose only effect is its result, which must pickle, and what this process then does with the result."""

    work: Callable[[], Any]
    deliver: Callable[[Any], None]


@dataclass(frozen=True)
class Bar:
    """How progress is shown, as `progress_bar` takes it."""

    title: str
    show: bool
    delay: float


def run_tasks(
    tasks: Sequence[Task],
    bar: Bar,
    *,
    at_once: bool = False,
    meanwhile: Iterator[object] | None = None,
    shared: Iterable[object] = (),
) -> None:
    """Do each task's work and deliver its result. With several workers, the results come in any order.

    Workers start when the first tasks have shown that the rest are worth it, or with `at_once` from the outset. While
    they run, this process takes the steps of `meanwhile`, and counts as one of them. Without workers it takes none.
    A result may refer to the `shared` objects, which keep their identity.

    A KeyboardInterrupt reaches the running tasks too. What they still return is delivered before it is raised.
    """
    runner = _Runner(tasks, meanwhile, shared)
    try:
        for _ in progress_bar(tasks, bar.title, bar.show, bar.delay):
            runner.finish_one(at_once=at_once)
    except KeyboardInterrupt:
        runner.interrupt()
        raise
    finally:
        runner.close()


class _Runner:
    def __init__(
        self, tasks: Sequence[Task], meanwhile: Iterator[object] | None, shared: Iterable[object]
    ) -> None:
        self._count = len(tasks)
        self._pending = dict(enumerate(tasks))
        self._meanwhile = meanwhile
        self._shared = shared
        self._may_fork = worker_count() > 1
        self._pool: Pool | None = None
        # The pool has the tasks from this position on.
        self._first_in_pool = 0
        # This counts CPU time, so that a busy machine does not make small tasks look worth further processes.
        self._seconds = 0.0

    def finish_one(self, *, at_once: bool) -> None:
        """Deliver the result of one more task."""
        if self._may_fork and (at_once or self._rest_is_worth_workers()):
            self._start_pool()
        if answer := self._next_answer():
            self._deliver(answer)
            return
        task = self._pending.pop(next(iter(self._pending)))
        began = time.thread_time()
        result = task.work()
        self._seconds += time.thread_time() - began
        task.deliver(result)

    def _rest_is_worth_workers(self) -> bool:
        done = self._count - len(self._pending)
        # The first task often fills caches for the others, so it stands for no more than two of them.
        estimated = len(self._pending) if done > 1 else 2
        expected_seconds = self._seconds / max(1, done) * estimated
        return len(self._pending) > 1 and expected_seconds > _SECONDS_WORTH_WORKERS

    def _start_pool(self) -> None:
        self._may_fork = False
        self._first_in_pool = min(self._pending)
        self._pool = Pool([task.work for task in self._pending.values()], self._shared)
        free_cores = worker_count() - 1 if self._meanwhile else worker_count()
        for _ in range(min(free_cores, len(self._pending))):
            self._pool.add_worker()

    def _next_answer(self) -> Answer | None:
        """Wait for a worker's answer. Return None if the remaining tasks are left to this process."""
        pool = self._pool
        while pool and pool.size and not pool.is_broken:
            pulse()
            if answer := pool.receive(0 if self._meanwhile else _SECONDS_BETWEEN_PULSES):
                return answer
            if self._meanwhile and pool.size:
                self._take_step(self._meanwhile, pool)
        self.close()
        return None

    def _take_step(self, steps: Iterator[object], pool: Pool) -> None:
        """Take one step of the work in the meantime. After the last, another worker takes this process's core."""
        try:
            next(steps)
        except StopIteration:
            self._meanwhile = None
            if len(self._pending) > pool.size:
                pool.add_worker()

    def _deliver(self, answer: Answer) -> None:
        for message in answer.lab_warnings:
            warn(message, stacklevel=1)
        for arguments in answer.other_warnings:
            warnings.warn_explicit(*arguments)
        self._pending.pop(self._first_in_pool + answer.position).deliver(answer.result)

    def interrupt(self) -> None:
        """Interrupt the workers, and deliver what they still send."""
        if pool := self._pool:
            pool.interrupt()
            while pool.size and not pool.is_broken:
                if answer := pool.receive(None):
                    # A task may have caught the interrupt, and left it to its `deliver` to raise it again.
                    with suppress(KeyboardInterrupt):
                        self._deliver(answer)

    def close(self) -> None:
        if self._pool:
            self._pool.close()
            self._pool = None
