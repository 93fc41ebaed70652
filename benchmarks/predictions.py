"""Holds each pick's predicted and quoted speed-ups against a later timing, made by other code on other points.

python -m benchmarks.predictions [NAME ...]

The kernels are those of `fast_math` at tau=1e-6, and some of `array_programs` at 1e-12 on their large calls. `quoted`
is what `pick` measured, and `predicted` is one over the choice's cost. Both are over the baseline, and `original` is
the quoted speed-up over the Python function, for the array programs. `regret` is the pick's time over that of the
fastest choice on the frontier that also meets tau. The name `eigen3` asks for the whole frontier of data/eigen3.cpp.
"""

import functools
import statistics
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import poseidon_lab as lab
from benchmarks.array_programs import held_out as held_out_programs
from benchmarks.array_programs import tuning as tuning_programs
from benchmarks.comparison import map_leaves
from benchmarks.fast_math import held_out, tuning

TAU = 1e-6
ARRAY_TAU = 1e-12
POINTS = 65536
TURNS = 11
# A figure counts as true if the later timing is within this factor of it.
WITHIN = 1.25
# So many of the frontier's choices that meet tau are timed for the regret, cheapest first.
RIVALS = 5
# Of the array programs, every so many is taken, since each takes seconds to explore.
PROGRAM_STRIDE = 5
EIGEN3 = Path(__file__).parents[1] / "data" / "eigen3.cpp"


def seconds(runs, fresh_arguments):
    """Return the median time of each function. They take turns, and each timed call follows an untimed one."""
    times = [[] for _ in runs]
    for _ in range(TURNS):
        for own, run in zip(times, runs):
            run(*fresh_arguments())
            arguments = fresh_arguments()
            # A long call runs in another thread, whose time must count.
            began = time.process_time()
            run(*arguments)
            own.append(time.process_time() - began)
    return [statistics.median(own) for own in times]


def on_points(choices, inputs):
    """Return the time of each choice on these arrays, with results that are allocated once."""
    results = choices[0].jit()(*inputs)
    runs = [functools.partial(choice.jit(), out=results) for choice in choices]
    return seconds(runs, lambda: inputs)


def contenders(study, tau):
    """Return the baseline, the pick, and the cheapest choices of the frontier that meet tau on the sample."""
    rivals = [choice for choice in study.frontier if choice.error <= tau][:RIVALS]
    pick = study.pick(tau=tau)
    return [study.baseline, pick, *(rival for rival in rivals if rival.cost > pick.cost)]


def row_of(pick, times):
    baseline, picked, *rivals = times
    # A pick that is the baseline is not timed.
    quoted = pick.timing.speedup_over_baseline if pick.timing else 1.0
    regret = picked / min([picked, baseline, *rivals])
    return {"later": baseline / picked, "predicted": 1 / pick.cost, "quoted": quoted, "regret": regret}


def measure_kernel(function, ranges):
    choices = contenders(lab.explore(function, ranges, progress=False), TAU)
    rng = np.random.default_rng(2)
    inputs = [rng.uniform(*ends, POINTS) for ends in ranges.values()]
    return row_of(choices[1], on_points(choices, inputs))


def measure_program(program):
    def fresh_arguments():
        return map_leaves(lambda leaf: leaf.copy() if isinstance(leaf, np.ndarray) else leaf, arguments)

    def widened(leaf):
        return leaf.astype(float) if isinstance(leaf, np.ndarray) and leaf.dtype.kind == "f" else leaf

    arguments = map_leaves(widened, program.inputs("large"))
    choices = contenders(lab.explore(program.function, lab.call(*arguments), progress=False), ARRAY_TAU)
    original, *times = seconds([program.function, *(choice.drop_in() for choice in choices)], fresh_arguments)
    row = row_of(choices[1], times)
    if choices[1].timing and choices[1].timing.speedup_over_original:
        row |= {"original": choices[1].timing.speedup_over_original, "later_original": original / times[1]}
    return row


def off_by(figures, later):
    """Return the factor, of 1 or more, between each figure and its later timing."""
    ratios = (figures / later).dropna()
    return np.maximum(ratios, 1 / ratios)


def report(title, rows):
    table = pd.DataFrame.from_dict(rows, orient="index")
    print(f"\n{title}\n{table.to_string(float_format='{:.3g}'.format, na_rep='')}")
    for column, later in (("predicted", "later"), ("quoted", "later"), ("original", "later_original")):
        if column in table:
            factors = off_by(table[column], table[later])
            print(
                f"{column}: off by {statistics.geometric_mean(factors):.2f}x in the geometric mean, and "
                f"{factors.max():.2f}x at worst ({factors.idxmax()}); "
                f"{(factors <= WITHIN).sum()} of {len(factors)} within {WITHIN - 1:.0%}"
            )
    if "regret" in table:
        mean = statistics.geometric_mean(table.regret)
        print(
            f"regret: {mean:.2f}x in the geometric mean, and {table.regret.max():.2f}x at worst", flush=True
        )


def report_eigen3():
    study = lab.explore(lab.load(EIGEN3), {"m": (-1, 1)}, progress=False)
    matrices = np.random.default_rng(2).uniform(-1, 1, (POINTS // 8, 6))
    baseline, *times = on_points([study.baseline, *study.frontier], [matrices])
    rows = {
        f"point {number}": {"later": baseline / own, "predicted": 1 / choice.cost}
        for number, (choice, own) in enumerate(zip(study.frontier, times))
    }
    report("The frontier of eigen3", rows)


def main(names):
    # A warning from a timing shows in the table, and the others are about accuracy.
    warnings.simplefilter("ignore", lab.LabWarning)
    halves = {"Tuning": (tuning, tuning_programs), "Held out": (held_out, held_out_programs)}
    known = {"eigen3"}
    for kernels, programs in halves.values():
        known |= {function.__name__ for function in kernels.KERNELS} | {
            each.name for each in programs.PROGRAMS
        }
    if unknown := set(names) - known:
        sys.exit(f"There is no kernel {', '.join(sorted(unknown))}. There are {', '.join(sorted(known))}.")
    for title, (kernels, programs) in halves.items():
        rows = {}
        for function, ranges in kernels.KERNELS.items():
            if not names or function.__name__ in names:
                rows[function.__name__] = measure_kernel(function, ranges)
        for program in programs.PROGRAMS if names else programs.PROGRAMS[::PROGRAM_STRIDE]:
            if not names or program.name in names:
                rows[program.name] = measure_program(program)
        if rows:
            report(title, rows)
    if "eigen3" in names:
        report_eigen3()


if __name__ == "__main__":
    main(sys.argv[1:])
