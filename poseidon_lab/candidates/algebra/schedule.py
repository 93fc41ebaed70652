"""Runs all the searches of one kernel: how hard, in what order, and within what time.

A job is one call of `search`: on a whole output, on one of its pieces, or on an output that is assembled from the
rewrites of its pieces.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from poseidon_lab.candidates.algebra.cache import cached
from poseidon_lab.candidates.algebra.pieces import Pieces
from poseidon_lab.candidates.algebra.problem import INTERRUPTED, OUT_OF_TIME, Outcome, Problem, Rewrite
from poseidon_lab.candidates.algebra.search import Effort, search
from poseidon_lab.frontends.nesting import deep_recursion
from poseidon_lab.ir.expr import flatten, size, walk
from poseidon_lab.progress import OutOfTime, progress_bar, until

# An expression with more operations would fill its e-graph at once, so it is searched in pieces only.
_MAX_WHOLE_SIZE = 48

# The more there is to search, the less effort each expression gets, which keeps a kernel's search to seconds.
# The load is the number of operations, plus a few for the fixed costs of each search.
_LOAD_PER_SEARCH = 8
_MAX_THOROUGH_LOAD = 72
_MAX_MODERATE_LOAD = 360
_THOROUGH = Effort(rounds=4, parents=3, egraph_nodes=5000, repairs=24, probes=384)
_MODERATE = Effort(rounds=2, parents=2, egraph_nodes=3000, repairs=12, probes=128)
_LIGHT = Effort(rounds=1, parents=1, egraph_nodes=2000, repairs=6, probes=48)
# Pieces are many, and what is put together from them is too large for an e-graph.
_PIECE = Effort(rounds=1, parents=1, egraph_nodes=1500, repairs=4, probes=0, is_piece=True)
_ASSEMBLY = Effort(rounds=1, parents=1, egraph_nodes=0, repairs=3, probes=16)


@dataclass(frozen=True)
class _Job:
    problem: Problem
    effort: Effort
    # This is called with the job's outcome.
    deliver: Callable[[Outcome], None]
    # This returns rewrites to start from, by default none. It is called only when the job's turn comes, since
    # those rewrites depend on earlier jobs.
    given: Callable[[], list[Rewrite]] = list


def search_all(
    groups: Sequence[Sequence[Problem]], seed: int, deadline: float, progress: bool
) -> dict[Problem, list[Outcome]]:
    """Search every problem, and return its outcomes: one as a whole, one in pieces, or both.

    Each group holds the outputs of one subgraph. `deadline` is on the monotonic clock. A problem whose turn
    did not come before the deadline or an interrupt gets one empty outcome that says so.
    """
    outcomes: dict[Problem, list[Outcome]] = {problem: [] for group in groups for problem in group}
    jobs = _whole_jobs(outcomes) + _piecewise_jobs(groups, outcomes, deadline)
    reason = _run_jobs(jobs, seed, deadline, progress=progress)
    for problem_outcomes in outcomes.values():
        if not problem_outcomes:
            problem_outcomes.append(Outcome({}, reason, complete=False))
    return outcomes


def _whole_jobs(outcomes: dict[Problem, list[Outcome]]) -> list[_Job]:
    """Return a job for each problem that is small enough to be searched whole, with an effort to suit the load.

    The problems are the keys of `outcomes`, and each job appends its outcome to its problem's list.
    """
    problems = [problem for problem in outcomes if size(problem.expr) <= _MAX_WHOLE_SIZE]
    load = sum(_LOAD_PER_SEARCH + size(problem.expr) for problem in problems)
    if load <= _MAX_THOROUGH_LOAD:
        effort = _THOROUGH
    elif load <= _MAX_MODERATE_LOAD:
        effort = _MODERATE
    else:
        effort = _LIGHT
    return [_Job(problem, effort, deliver=outcomes[problem].append) for problem in problems]


def _needs_pieces(group: Sequence[Problem]) -> bool:
    """Return whether an output is too large to be searched whole, or the outputs share several operations."""
    sizes = [size(problem.expr) for problem in group]
    distinct_operations = [node for node in walk(*(problem.expr for problem in group)) if node.args]
    repeated_operations = sum(sizes) - len(distinct_operations)
    return repeated_operations > 1 or max(sizes, default=0) > _MAX_WHOLE_SIZE


def _piecewise_jobs(
    groups: Sequence[Sequence[Problem]], outcomes: dict[Problem, list[Outcome]], deadline: float
) -> list[_Job]:
    """Return the jobs that search pieces, followed by the jobs that assemble the pieces into outputs.

    Each assembling job appends its outcome to `outcomes`. Groups that are not cut by the `deadline` get no jobs.
    """
    piece_jobs = []
    assembly_jobs = []
    for group in filter(_needs_pieces, groups):
        try:
            with until(deadline):
                pieces = Pieces(group)
        except OutOfTime:
            break
        for root, problem in pieces.problems.items():
            piece_jobs.append(_Job(problem, _PIECE, deliver=partial(pieces.record, root)))
        for problem in group:
            assembled = partial(pieces.assembled, problem)
            assembly_jobs.append(_Job(problem, _ASSEMBLY, deliver=outcomes[problem].append, given=assembled))
    return piece_jobs + assembly_jobs


def _run_jobs(jobs: Sequence[_Job], seed: int, deadline: float, *, progress: bool) -> str:
    """Run the jobs in order, and return the reason to give for any problem that is left without an outcome."""
    # If the deadline has passed already, some jobs may never have been made. Otherwise the final return is
    # reached with jobs left over only after an interrupt.
    reason = OUT_OF_TIME if time.monotonic() > deadline else INTERRUPTED
    with suppress(KeyboardInterrupt), deep_recursion("The search"):
        for number, job in enumerate(progress_bar(jobs, "Searching for rewrites", progress, delay=0.5)):
            now = time.monotonic()
            if now > deadline:
                return OUT_OF_TIME
            outcome = _run_job(job, seed, _job_deadline(now, deadline, jobs_left=len(jobs) - number))
            job.deliver(outcome)
            if outcome.was_interrupted:
                break
    return reason


def _job_deadline(now: float, deadline: float, jobs_left: int) -> float:
    """Return when the next job must end. Most jobs end early, so each may take twice its share of the time left."""
    return min(deadline, now + 2 * (deadline - now) / jobs_left)


def _run_job(job: _Job, seed: int, deadline: float) -> Outcome:
    """Return the job's outcome, from the cache if it is there."""
    given = job.given()
    options = (job.effort, seed, [flatten(rewrite.expr) for rewrite in given])
    return cached(job.problem, options, partial(search, job.problem, job.effort, seed, deadline, given))
