"""Runs a workbench's jobs on background threads, so that the notebook still receives clicks while they run."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from poseidon_lab.progress import Cancelled, Provisional, watched

_log = logging.getLogger(__name__)


@dataclass(eq=False)
class Job:
    """The work that one message from the browser asks for."""

    # The browser's name for the message.
    id: str
    work: Callable[[], object]
    # The name of the message's action.
    kind: str
    # Slow jobs wait for each other on a thread of their own.
    is_slow: bool = False
    # Whether it uses the results of earlier quick jobs. A later job then may not supersede those.
    needs_earlier: bool = False
    # The title of its progress bar, and the fraction that is done. None until there is something to show.
    stage: tuple[str, float] | None = None
    # While it explores, this is the frontier so far.
    provisional: Provisional | None = None
    is_cancelled: bool = False


class Worker:
    """Runs jobs on two threads, one for quick jobs and one for slow jobs. Each thread takes its jobs in order."""

    def __init__(self, show_jobs: Callable[[list[Job]], None], answer: Callable[[str], None]) -> None:
        """Make an idle worker.

        It calls `show_jobs` with the waiting and running jobs whenever they change, and `answer` with the id of
        each job that ends.
        """
        self._show_jobs = show_jobs
        self._answer = answer
        self._quick_thread = ThreadPoolExecutor(1)
        self._slow_thread = ThreadPoolExecutor(1)
        self._jobs: list[Job] = []
        self._changed = threading.Condition()

    def submit(self, job: Job, supersedes: tuple[str, ...] = ()) -> None:
        """Queue the job, and cancel the older jobs of the kinds in `supersedes`, whether they wait or run.

        A quick job cancels nothing that was queued before a job with `needs_earlier`.
        """
        with self._changed:
            for older in reversed(self._jobs):
                # `older`, such as a save, uses the choice that the quick jobs before it produce.
                if older.needs_earlier and not job.is_slow:
                    break
                if older.kind in supersedes:
                    older.is_cancelled = True
            self._jobs.append(job)
            self._show()
            thread = self._slow_thread if job.is_slow else self._quick_thread
            thread.submit(self._run, job)

    def cancel(self, should_cancel: Callable[[Job], bool]) -> None:
        """Mark each job for which `should_cancel` is true as cancelled. It ends when it next reports progress."""
        with self._changed:
            for job in self._jobs:
                if should_cancel(job):
                    job.is_cancelled = True
            self._show()

    def wait(self) -> None:
        """Return when no job waits or runs."""
        with self._changed:
            self._changed.wait_for(lambda: not self._jobs)

    def _run(self, job: Job) -> None:
        """Do the work of a job and show its progress. However the job ends, answer its message and remove it."""

        def watch(stage: tuple[str, float] | None) -> None:
            if job.is_cancelled:
                raise Cancelled
            if stage:
                job.stage = stage
                self._show()

        def view(result: Provisional | None) -> None:
            job.provisional = result
            self._show()

        try:
            with suppress(Cancelled), watched(watch, view):
                watch(job.stage or ("Working", 0))
                job.work()
        except Exception:
            # A job shows its own errors on the page, so this one came from drawing that page.
            _log.exception("The workbench cannot show what went wrong.")
        finally:
            self._answer(job.id)
            with self._changed:
                self._jobs.remove(job)
                self._show()
                self._changed.notify_all()

    def _show(self) -> None:
        with self._changed:
            self._show_jobs(list(self._jobs))
