"""Times the drop-in of each array program's pick at tau=1e-12 beside NumPy, and beside loops under numba's fastmath.

python -m benchmarks.array_programs.picks [NAME ...]

Each program is explored on its large call with the default search. Binary32 cannot meet that tau, so all inputs are
made binary64. Every contender has one thread, and its error is the mean relative one against the original in
`np.longdouble`.
"""

import os
import statistics
import sys
import time
import warnings

from .__main__ import THREAD_VARIABLES

# BLAS reads these variables when NumPy is first imported.
os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))

import numpy as np

import poseidon_lab as lab

from ..comparison import is_floating, leaves, map_leaves, outcome
from . import held_out, tuning

TAU = 1e-12
TURNS = 7
PEERS = ("NumPy", "numba")


def in_format(args, dtype):
    """Return a copy of the arguments with all their floats in this format."""

    def converted(value):
        if isinstance(value, np.ndarray):
            return value.astype(dtype) if is_floating(value) else value.copy()
        return dtype(value) if is_floating(value) else value

    return map_leaves(converted, args)


def milliseconds(contenders, args):
    """Return each contender's median time. They take turns, each time on a fresh copy of the arguments."""
    times = {name: [] for name in contenders}
    for _ in range(TURNS):
        for name, run in contenders.items():
            fresh = in_format(args, float)
            # A long call of a drop-in runs in another thread, whose time must count.
            began = time.process_time()
            run(*fresh)
            times[name].append(1e3 * (time.process_time() - began))
    return {name: statistics.median(own) for name, own in times.items()}


def floats_of(function, args):
    """Return all the floats that a call returns or changes in its arguments, by their paths."""
    given = dict(leaves({"args": args}))
    found = {path: value for path, value in leaves(outcome(function, args, {})) if is_floating(value)}
    return {path: value for path, value in found.items() if not is_same(value, given.get(path))}


def is_same(value, given):
    return given is not None and np.array_equal(value, given, equal_nan=True)


def mean_error(function, args, exact):
    got = floats_of(function, args)
    errors = []
    for path, wanted in exact.items():
        relative = np.abs(got[path] - wanted) / np.maximum(np.abs(wanted), sys.float_info.min)
        errors.append(np.mean(np.fmin(1, relative)[np.isfinite(wanted)]))
    return float(np.mean(errors))


def measure(program):
    """Print one program's line, and return each peer's time over the lab's."""
    args = in_format(program.inputs("large"), float)
    began = time.process_time()
    study = lab.explore(program.function, lab.call(*args), progress=False)
    drop_in = study.pick(tau=TAU).drop_in()
    waited = time.process_time() - began

    contenders = {"lab": drop_in, "NumPy": program.function, "numba": program.by_hand}
    exact = floats_of(program.function, in_format(args, np.longdouble))
    errors = {name: mean_error(run, args, exact) for name, run in contenders.items()}
    times = milliseconds(contenders, args)
    if drop_in.fallbacks:
        raise lab.LabError("The drop-in handed the call to the original.")
    ratios = {peer: times[peer] / times["lab"] for peer in PEERS}
    cells = [f"{times[name]:8.2f} ms {errors[name]:7.0e}" for name in contenders]
    print(f"{waited:5.0f} s", *cells, *(f"{ratio:8.2f}x" for ratio in ratios.values()), flush=True)
    return ratios


def report(title, programs):
    """Measure the programs and print their summary. Return whether all of them could be picked and run."""
    print(f"\n{title:20}{'wait':>7}{'lab':>20}{'NumPy':>20}{'numba':>20}{'NumPy/lab':>10}{'numba/lab':>10}")
    ratios = {}
    for program in programs:
        print(f"{program.name:20}", end="", flush=True)
        try:
            ratios[program.name] = measure(program)
        except lab.LabError as error:
            print("FAILS:", error)
    for peer in PEERS if ratios else ():
        against = {name: each[peer] for name, each in ratios.items()}
        worst = min(against, key=against.get)
        mean = statistics.geometric_mean(against.values())
        print(
            f"Against {peer}: geometric mean {mean:.2f}x of {len(against)}, least {against[worst]:.2f}x ({worst})."
        )
    return len(ratios) == len(programs)


def main(names):
    # The lab warns of each scalar that the call gives only one value.
    warnings.simplefilter("ignore", lab.LabWarning)
    has_failure = False
    for title, half in (("Tuning", tuning), ("Held out", held_out)):
        programs = [each for each in half.PROGRAMS if not names or any(part in each.name for part in names)]
        if programs and not report(title, programs):
            has_failure = True
    return has_failure


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
