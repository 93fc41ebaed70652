"""Proposes fitted approximations, for each subgraph while there is time."""

import itertools
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from poseidon_lab.candidates.algebra.problem import INTERRUPTED
from poseidon_lab.candidates.candidate import INCOMPLETE, Candidate, Remark
from poseidon_lab.candidates.context import Context
from poseidon_lab.candidates.fitting.approximations import approximations
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.workers.tasks import Bar, Task, run_tasks

# Fitting that ends sooner than this shows no progress bar.
_SECONDS_BEFORE_A_BAR = 0.5


class _Fitted(NamedTuple):
    """One subgraph's approximations. Their units are numbered from "0", until those of earlier subgraphs are known."""

    candidates: list[Candidate]
    unit_count: int


def fitted_approximations(context: Context) -> list[Candidate | Remark]:
    """Return the approximations of each subgraph. They also start from its rewrites, which must come first."""
    subgraphs = _subgraphs(context)
    fitted: dict[Subgraph, _Fitted] = {}

    def record(subgraph: Subgraph, result: _Fitted) -> None:
        fitted[subgraph] = result
        if context.preview:
            context.preview(result.candidates)

    tasks = [
        Task(partial(_fit, subgraph, context, context.earlier), partial(record, subgraph))
        for subgraph in sorted(subgraphs, key=lambda subgraph: -len(subgraph.operations))
    ]
    if context.deadline < math.inf:
        # With little time, it is better to finish the small subgraphs than to begin a large one.
        tasks.reverse()
    remarks = []
    try:
        bar = Bar("Fitting approximations", context.options.run.progress, _SECONDS_BEFORE_A_BAR)
        run_tasks(tasks, bar, at_once=len(tasks) > 1, shared=subgraphs)
        if subgraphs and time.monotonic() > context.deadline:
            remarks.append(Remark("", INCOMPLETE, "The fitting stopped because its time was up."))
    except KeyboardInterrupt:
        context.interrupt()
        remarks.append(Remark("", INCOMPLETE, f"The fitting stopped because {INTERRUPTED}."))
    context.begun_fits.clear()
    candidates = []
    for subgraph in subgraphs:
        if subgraph in fitted:
            candidates += _with_units(fitted[subgraph], context.unit_names)
    return [*candidates, *remarks]


def head_start(context: Context) -> Iterator[None]:
    """Fit the code as written, a subgraph at each step. That needs no rewrites, and is half of the fitting's work."""
    for subgraph in _subgraphs(context):
        try:
            fitted = _fit(subgraph, context, rewrites=())
        except KeyboardInterrupt:
            context.interrupt()
            raise
        if context.preview:
            context.preview(fitted.candidates)
        yield


def _subgraphs(context: Context) -> list[Subgraph]:
    """Return the subgraphs to fit, which are none if the options rule fitting out."""
    options = context.options
    rewrites = options.rewrites
    if options.follows_upstream or not rewrites.enable_approximations or not rewrites.allows_fma:
        return []
    return context.partition.outermost_inexact


def _fit(subgraph: Subgraph, context: Context, rewrites: Sequence[Candidate]) -> _Fitted:
    if time.monotonic() > context.deadline:
        return _Fitted([], 0)
    numbers = itertools.count()
    sites = context.sites[subgraph]
    guarded = context.options.rewrites.guard
    found = approximations(
        sites, context.setting, rewrites, map(str, numbers), guarded, context.deadline, context.begun_fits
    )
    candidates = list(found)
    return _Fitted(candidates, unit_count=next(numbers))


def _with_units(fitted: _Fitted, unit_names: Iterator[str]) -> list[Candidate]:
    names = [next(unit_names) for _ in range(fitted.unit_count)]
    return [replace(candidate, unit=names[int(candidate.unit)]) for candidate in fitted.candidates]
