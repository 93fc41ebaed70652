"""Runs all the searches of one kernel: how hard, in what order, and within what time."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from poseidon_lab.candidates.algebra import search as searches
from poseidon_lab.candidates.algebra.cache import cached
from poseidon_lab.candidates.algebra.pieces import Pieces
from poseidon_lab.candidates.algebra.problem import Outcome, Problem, Rewrite
from poseidon_lab.candidates.algebra.search import INTERRUPTED, OUT_OF_TIME, Effort, search
from poseidon_lab.frontends.nesting import deep_recursion
from poseidon_lab.ir.expr import flatten, size, walk
from poseidon_lab.progress import OutOfTime, progress_bar, until

# An expression with more operations is searched in pieces only.
_MAX_WHOLE = 48


@dataclass(frozen=True)
class _Job:
    problem: Problem
    effort: Effort | None
    done: Callable[[Outcome], None]
    seeds: Callable[[], list[Rewrite]] = list


def search_all(
    groups: Sequence[Sequence[Problem]], seed: int, deadline: float, progress: bool
) -> dict[Problem, list[Outcome]]:
    """Each group holds the outputs of one subgraph. A problem may get two answers: whole, and in pieces."""
    outcomes: dict[Problem, list[Outcome]] = {problem: [] for group in groups for problem in group}
    whole = [_Job(p, None, outcomes[p].append) for p in outcomes if size(p.expr) <= _MAX_WHOLE]
    piecewise, assembling = [], []
    for group in groups:
        sizes = [size(problem.expr) for problem in group]
        shared = sum(sizes) - sum(1 for node in walk(*(p.expr for p in group)) if node.args)
        if shared > 1 or max(sizes, default=0) > _MAX_WHOLE:
            try:
                with until(deadline):
                    pieces = Pieces(group)
            except OutOfTime:
                break
            piecewise += [
                _Job(p, searches.PIECE, partial(pieces.record, root)) for root, p in pieces.problems.items()
            ]
            assembling += [
                _Job(p, searches.ASSEMBLY, outcomes[p].append, partial(pieces.assembled, p)) for p in group
            ]
    load = sum(8 + size(job.problem.expr) for job in whole)
    effort = searches.THOROUGH if load <= 72 else searches.BRISK if load <= 360 else searches.LIGHT
    jobs = [*whole, *piecewise, *assembling]
    stopped = OUT_OF_TIME if time.monotonic() > deadline else INTERRUPTED
    with suppress(KeyboardInterrupt), deep_recursion("The search"):
        for number, job in enumerate(progress_bar(jobs, "Searching for rewrites", progress, delay=0.5)):
            if (now := time.monotonic()) > deadline:
                stopped = OUT_OF_TIME
                break
            # Most searches end early, so each may take twice its even share of what is left.
            own = (
                min(deadline, now + 2 * (deadline - now) / (len(jobs) - number))
                if deadline < math.inf
                else deadline
            )
            seeds, used = job.seeds(), job.effort or effort
            options = used, seed, [flatten(rewrite.expr) for rewrite in seeds]
            job.done(
                outcome := cached(job.problem, options, partial(search, job.problem, used, seed, own, seeds))
            )
            if outcome.stopped == INTERRUPTED:
                break
    return {problem: found or [Outcome({}, stopped, complete=False)] for problem, found in outcomes.items()}
