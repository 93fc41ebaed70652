"""Runs all the searches of one kernel: how hard, in what order, and within what time.

A job is one call of `search`: on a whole output, on one of its pieces, or on an output that is assembled from the
rewrites of its pieces.
"""

import itertools
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from poseidon_lab.candidates.algebra.cache import cached
from poseidon_lab.candidates.algebra.engines import is_egglog_loaded, keeping_engines
from poseidon_lab.candidates.algebra.pieces import Pieces
from poseidon_lab.candidates.algebra.problem import INTERRUPTED, OUT_OF_TIME, Outcome, Problem, Rewrite
from poseidon_lab.candidates.algebra.rules import rule_table
from poseidon_lab.candidates.algebra.search import Effort, search
from poseidon_lab.files import code_digest
from poseidon_lab.frontends.nesting import deep_recursion
from poseidon_lab.ir.expr import flatten, size, walk
from poseidon_lab.progress import OutOfTime, until
from poseidon_lab.reference import metrics
from poseidon_lab.workers.count import worker_count
from poseidon_lab.workers.tasks import Bar, Task, run_tasks

# An expression with more operations would fill its e-graph at once, so it is searched in pieces only.
_MAX_WHOLE_SIZE = 48

# The more there is to search, the less effort each expression gets, which keeps a kernel's search to seconds.
# The load is the number of operations, plus a few for the fixed costs of each search.
_LOAD_PER_SEARCH = 8
_MAX_THOROUGH_LOAD = 72
_MAX_MODERATE_LOAD = 360
# Outputs that are searched in pieces anyway are searched whole too only up to this load. Where there are more, they
# share most of their operations, and each search would go over the same terms again.
_MAX_LOAD_SEARCHED_TWICE = 240
_THOROUGH = Effort(rounds=4, parents=3, egraph_nodes=5000, repairs=24, probes=384)
_MODERATE = Effort(rounds=2, parents=2, egraph_nodes=3000, repairs=12, probes=128)
_LIGHT = Effort(rounds=1, parents=1, egraph_nodes=2000, repairs=6, probes=48)
# Pieces are many, and what is put together from them is too large for an e-graph.
_PIECE = Effort(rounds=1, parents=1, egraph_nodes=1500, repairs=4, probes=0, is_piece=True)
_ASSEMBLY = Effort(rounds=1, parents=1, egraph_nodes=0, repairs=3, probes=16)
# Searches that end sooner than this show no progress bar.
_SECONDS_BEFORE_A_BAR = 0.5

# It is called with each outcome of a whole output.
_Recorder: TypeAlias = Callable[[Problem, Outcome], None]


@dataclass(frozen=True)
class _Job:
    problem: Problem
    effort: Effort
    # This is called with the job's outcome.
    deliver: Callable[[Outcome], None]
    # This returns rewrites to start from, by default none. It is called only when the job's turn comes, since
    # those rewrites depend on the jobs of the round before.
    given: Callable[[], list[Rewrite]] = list


def search_all(
    groups: Sequence[Sequence[Problem]],
    seed: int,
    deadline: float,
    progress: bool,
    *,
    on_outcome: Callable[[Problem, Outcome], None] | None = None,
    meanwhile: Iterator[object] | None = None,
) -> dict[Problem, list[Outcome]]:
    """Search every problem, and return its outcomes: one as a whole, one in pieces, or both.

    Each group holds the outputs of one subgraph. `deadline` is on the monotonic clock. A problem whose turn
    did not come before the deadline or an interrupt gets an empty outcome that says so. `on_outcome` is told of each
    outcome as it comes. While workers search, this process takes the steps of `meanwhile`.
    """
    outcomes: dict[Problem, list[Outcome]] = {problem: [] for group in groups for problem in group}

    def record(problem: Problem, outcome: Outcome) -> None:
        outcomes[problem].append(outcome)
        if on_outcome:
            on_outcome(problem, outcome)

    whole_jobs = _whole_jobs(groups, record)
    piece_jobs, assembly_jobs = _piecewise_jobs(groups, record, deadline)
    runner = _Runner(seed, deadline, progress, meanwhile)
    reason = OUT_OF_TIME
    try:
        with deep_recursion("The search"), keeping_engines():
            runner.run(whole_jobs + piece_jobs, "Searching for rewrites", later_jobs=len(assembly_jobs))
            runner.run(assembly_jobs, "Putting rewrites together", later_jobs=0)
    except KeyboardInterrupt:
        reason = INTERRUPTED
    due = Counter(job.problem for job in whole_jobs + assembly_jobs)
    for problem, problem_outcomes in outcomes.items():
        if len(problem_outcomes) < max(1, due[problem]):
            problem_outcomes.append(Outcome({}, reason, complete=False))
    return outcomes


def _whole_jobs(groups: Sequence[Sequence[Problem]], record: _Recorder) -> list[_Job]:
    """Return a job for each problem that is small enough to be searched whole, with an effort to suit the load."""
    problems = [problem for group in groups for problem in group if size(problem.expr) <= _MAX_WHOLE_SIZE]
    load = sum(map(_load, problems))
    if load <= _MAX_THOROUGH_LOAD:
        effort = _THOROUGH
    elif load <= _MAX_MODERATE_LOAD:
        effort = _MODERATE
    else:
        effort = _LIGHT
        in_pieces = {problem for group in filter(_needs_pieces, groups) for problem in group}
        left_out = _beyond_the_load([problem for problem in problems if problem in in_pieces])
        problems = [problem for problem in problems if problem not in left_out]
    return [_Job(problem, effort, deliver=partial(record, problem)) for problem in problems]


def _load(problem: Problem) -> int:
    return _LOAD_PER_SEARCH + size(problem.expr)


def _beyond_the_load(problems: Sequence[Problem]) -> set[Problem]:
    """Return the problems that are left once those that lose the most bits have made up `_MAX_LOAD_SEARCHED_TWICE`."""
    worst_first = sorted(problems, key=_bits_as_written, reverse=True)
    loads = itertools.accumulate(map(_load, worst_first))
    return {problem for problem, load in zip(worst_first, loads) if load > _MAX_LOAD_SEARCHED_TWICE}


def _bits_as_written(problem: Problem) -> float:
    return float(metrics.bits(problem.as_written(problem.columns), problem.exact).mean())


def _needs_pieces(group: Sequence[Problem]) -> bool:
    """Return whether an output is too large to be searched whole, or the outputs share several operations."""
    sizes = [size(problem.expr) for problem in group]
    distinct_operations = [node for node in walk(*(problem.expr for problem in group)) if node.args]
    repeated_operations = sum(sizes) - len(distinct_operations)
    return repeated_operations > 1 or max(sizes, default=0) > _MAX_WHOLE_SIZE


def _piecewise_jobs(
    groups: Sequence[Sequence[Problem]], record: _Recorder, deadline: float
) -> tuple[list[_Job], list[_Job]]:
    """Return the jobs that search pieces, and the jobs that assemble the pieces into outputs.

    Groups that are not cut by the `deadline` get no jobs.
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
            assembly_jobs.append(_Job(problem, _ASSEMBLY, deliver=partial(record, problem), given=assembled))
    return piece_jobs, assembly_jobs


@dataclass(frozen=True)
class _Runner:
    seed: int
    deadline: float
    progress: bool
    meanwhile: Iterator[object] | None

    def run(self, jobs: Sequence[_Job], title: str, later_jobs: int) -> None:
        """Run jobs that do not depend on each other. `later_jobs` more will want a share of the time after them."""
        if not jobs:
            return
        # Each worker would compute these again.
        code_digest()
        rule_table()
        tasks = []
        for number, job in enumerate(jobs):
            turns_left = math.ceil((len(jobs) - number + later_jobs) / worker_count())
            tasks.append(Task(partial(self._outcome, job, turns_left), partial(_deliver, job)))
        # Even one job goes to a worker. This process is then free for other work, and never loads egglog, which
        # would no longer run in the workers that it forks later.
        bar = Bar(title, self.progress, _SECONDS_BEFORE_A_BAR)
        run_tasks(tasks, bar, at_once=not is_egglog_loaded(), meanwhile=self.meanwhile)

    def _outcome(self, job: _Job, turns_left: int) -> Outcome | None:
        """Return the job's outcome, or None if the time is up."""
        now = time.monotonic()
        if now > self.deadline:
            return None
        # Most jobs end early, so each may take twice its share of the time left.
        return _run_job(job, self.seed, min(self.deadline, now + 2 * (self.deadline - now) / turns_left))


def _deliver(job: _Job, outcome: Outcome | None) -> None:
    """Hand on the job's outcome. If its search caught an interrupt, raise that again to end the other jobs."""
    if outcome:
        job.deliver(outcome)
        if outcome.was_interrupted:
            raise KeyboardInterrupt


def _run_job(job: _Job, seed: int, deadline: float) -> Outcome:
    """Return the job's outcome, from the cache if it is there."""
    given = job.given()
    options = (job.effort, seed, [flatten(rewrite.expr) for rewrite in given])
    return cached(job.problem, options, partial(search, job.problem, job.effort, seed, deadline, given))
