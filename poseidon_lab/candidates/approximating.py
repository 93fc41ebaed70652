"""Proposes fitted approximations, for one subgraph after another while there is time."""

import time

from poseidon_lab.candidates.algebra.problem import INTERRUPTED
from poseidon_lab.candidates.candidate import INCOMPLETE, Candidate, Remark
from poseidon_lab.candidates.context import Context
from poseidon_lab.candidates.fitting.approximations import approximations
from poseidon_lab.progress import progress_bar

# Fitting that ends sooner than this shows no progress bar.
_SECONDS_BEFORE_A_BAR = 0.5


def fitted_approximations(context: Context) -> list[Candidate | Remark]:
    """Return the approximations of each subgraph. They also start from its rewrites, which must come first."""
    options = context.options
    rewrites = options.rewrites
    if options.follows_upstream or not rewrites.enable_approximations or not rewrites.allows_fma:
        return []
    deadline = context.deadline
    subgraphs = context.partition.outermost_inexact
    title = "Fitting approximations"
    results: list[Candidate | Remark] = []
    try:
        for subgraph in progress_bar(subgraphs, title, options.run.progress, delay=_SECONDS_BEFORE_A_BAR):
            if time.monotonic() <= deadline:
                sites = context.sites[subgraph]
                results += approximations(
                    sites, context.setting, context.earlier, context.unit_names, rewrites.guard, deadline
                )
            if time.monotonic() > deadline:
                results.append(Remark("", INCOMPLETE, "The fitting stopped because its time was up."))
                break
    except KeyboardInterrupt:
        context.interrupt()
        results.append(Remark("", INCOMPLETE, f"The fitting stopped because {INTERRUPTED}."))
    return results
