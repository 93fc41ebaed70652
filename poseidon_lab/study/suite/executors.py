"""Runs the jobs of `explore_all`, one per kernel, in this process, on local processes or on the user's executor."""

import math
import multiprocessing
import sys
from collections.abc import Generator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor, as_completed
from contextlib import closing
from typing import TypeAlias

from poseidon_lab.errors import LabError
from poseidon_lab.study.suite.jobs import Job
from poseidon_lab.study.suite.worker import Outcome, failure, run_job

_DIED = "Its process died. A script that uses jobs= must call explore_all under `if __name__ == '__main__':`."
# ProcessPoolExecutor refuses more than this on Windows.
_MAX_WINDOWS_PROCESSES = 61

Outcomes: TypeAlias = Generator[tuple[Job, Outcome], None, None]


def run_jobs(jobs: Sequence[Job], executor: Executor | None, process_count: int) -> Outcomes:
    """Yield each job with its outcome as it finishes. Closing the generator cancels the jobs that have not begun."""
    if executor:
        with closing(_as_finished(executor, jobs)) as finished:
            for job, future in finished:
                yield job, _outcome_of(future)
    elif process_count > 1:
        yield from _on_processes(jobs, process_count)
    else:
        for job in jobs:
            yield job, run_job(job)


def _on_processes(jobs: Sequence[Job], process_count: int) -> Outcomes:
    """Run the jobs on a new pool of processes, and yield each job with its outcome.

    A process that dies breaks its pool, which loses every unfinished job. The lost jobs are run again in two halves,
    each on a new pool, until the job that kills its process is alone. Only that job is then reported as failed.
    """
    if sys.platform == "win32":
        process_count = min(process_count, _MAX_WINDOWS_PROCESSES)
    lost = []
    with (
        ProcessPoolExecutor(process_count, multiprocessing.get_context("spawn")) as pool,
        closing(_as_finished(pool, jobs)) as finished,
    ):
        for job, future in finished:
            if isinstance(future.exception(), BrokenExecutor):
                lost.append(job)
            else:
                yield job, _outcome_of(future)
    if not lost:
        return
    if len(jobs) == 1:
        yield jobs[0], failure(LabError(_DIED))
        return
    half = math.ceil(len(lost) / 2)
    yield from _on_processes(lost[:half], min(process_count, half))
    yield from _on_processes(lost[half:], process_count)


def _as_finished(
    executor: Executor, jobs: Sequence[Job]
) -> Generator[tuple[Job, Future[Outcome]], None, None]:
    """Submit all the jobs, and yield each with its future once that is done. On closing, cancel the rest."""
    job_of: dict[Future[Outcome], Job] = {}
    try:
        for job in jobs:
            job_of[_submit(executor, job)] = job
        for future in as_completed(job_of):
            yield job_of[future], future
    finally:
        for future in job_of:
            future.cancel()


def _submit(executor: Executor, job: Job) -> Future[Outcome]:
    """Submit a job. If the executor refuses it, return a future that has failed with the reason."""
    try:
        return executor.submit(run_job, job)
    except Exception as error:
        refused = Future[Outcome]()
        refused.set_exception(error)
        return refused


def _outcome_of(future: Future[Outcome]) -> Outcome:
    if error := future.exception():
        return failure(error)
    return future.result()
