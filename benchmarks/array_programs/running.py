"""Load a program, check the drop-in against it, and time the two."""

import statistics
import time
import warnings

import poseidon_lab as lab
from poseidon_lab.study.calls import baseline_drop_in

from ..comparison import difference

REPEATS = 5


def load(program, target="cpu"):
    """Explore the small call with the search off, and return the baseline's drop-in for the target."""
    call = lab.call(*program.inputs("small"))
    with warnings.catch_warnings():
        # The lab warns of each scalar that the call gives only one value.
        warnings.simplefilter("ignore", lab.LabWarning)
        study = lab.explore(program.function, call, enable_rewrites=False, enable_pt=False, progress=False)
    return study.baseline.drop_in(target)


def load_quickly(program):
    """Return the baseline's drop-in for the small call, without exploring."""
    return baseline_drop_in(program.function, *program.inputs("small"))


def fault(program, drop_in, size):
    """Say what is wrong with the drop-in at this size, or return None."""
    fallbacks = drop_in.fallbacks
    found = difference(program.function, drop_in, program.inputs(size), {})
    if drop_in.fallbacks > fallbacks:
        return f"the {size} call went to the original"
    if found:
        return f"on the {size} call, {found}"
    return None


def median_seconds(program, functions):
    """Time the functions in turns, each time on fresh large inputs."""
    times = [[] for _ in functions]
    for _ in range(REPEATS):
        for function, seconds in zip(functions, times):
            args = program.inputs("large")
            began = time.perf_counter()
            function(*args)
            seconds.append(time.perf_counter() - began)
    return [statistics.median(seconds) for seconds in times]
