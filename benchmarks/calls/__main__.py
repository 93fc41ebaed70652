"""Times a drop-in's call on single numbers, beside numba's and the Python function's.

python -m benchmarks.calls [FUNCTION ...]

The drop-in is the pick at 1e-14, or the most accurate choice if none meets that. Each time is the least of several
turns, and includes the few nanoseconds of the loop that makes the calls. Each error is the mean relative error
against the exact values. `vs numba` is the drop-in's time over numba's, and `vs Python` is Python's over the drop-in's.
"""

import statistics
import sys
import time
import timeit

import numba
import numpy as np
import pandas as pd

import poseidon_lab as lab
from benchmarks.calls import held_out, tuning
from poseidon_lab.calls.call import Call
from poseidon_lab.calls.reading import read_calls
from poseidon_lab.reference.exact import Reference
from poseidon_lab.targets.points import Points

TAU = 1e-14
POINTS = 256
CALLS_PER_TURN = 10_000
TURNS = 15


def exact_values(function, rows):
    """Return a matrix with the exact results of each call."""
    body = read_calls(function, [Call(tuple(rows[0]), {})]).kernel.body
    columns = {param.name: column for param, column in zip(body.params, np.transpose(rows).copy())}
    return Reference(body).certify(Points(len(rows), columns), 2**20).values


def mean_error(contender, rows, exact):
    got = np.reshape([contender(*row) for row in rows], exact.shape)
    return np.mean(np.abs(got - exact) / np.abs(exact))


def nanoseconds(contenders, row):
    """Time the contenders in turns, on one call that is spelled as a program would spell it."""
    arguments = {f"x{position}": value for position, value in enumerate(row)}
    statement = f"f({', '.join(arguments)})"
    timers = [
        timeit.Timer(statement, timer=time.thread_time, globals=arguments | {"f": f}) for f in contenders
    ]
    turns = [[timer.timeit(CALLS_PER_TURN) for timer in timers] for _ in range(TURNS)]
    return np.min(turns, axis=0) * 1e9 / CALLS_PER_TURN


def measure(function, ranges):
    study = lab.explore(function, lab.call(*(lab.uniform(*each) for each in ranges)), progress=False)
    best = study.most_accurate()
    drop_in = (study.pick(tau=TAU) if best.error <= TAU else best).drop_in()
    contenders = {"lab": drop_in, "numba": numba.njit(function), "Python": function}
    rows = np.random.default_rng(1).uniform(*np.transpose(ranges), (POINTS, len(ranges))).tolist()
    exact = exact_values(function, rows)
    errors = {f"{name} error": mean_error(each, rows, exact) for name, each in contenders.items()}
    times = dict(zip(contenders, nanoseconds(contenders.values(), rows[0])))
    assert drop_in.fallbacks == 0
    ratios = {"vs numba": times["lab"] / times["numba"], "vs Python": times["Python"] / times["lab"]}
    return {f"{name} ns": each for name, each in times.items()} | ratios | errors


def report(title, kernels):
    table = pd.DataFrame({function.__name__: measure(function, ranges) for function, ranges in kernels}).T
    print(f"\n{title}\n{table.to_string(float_format='{:.3g}'.format)}")
    for column, worst in (("vs numba", max), ("vs Python", min)):
        ratios = table[column]
        print(f"{column}: geometric mean {statistics.geometric_mean(ratios):.2f}, worst {worst(ratios):.2f}")


def main(names):
    for title, module in (("Tuning", tuning), ("Held out", held_out)):
        if kernels := [each for each in module.KERNELS if not names or each[0].__name__ in names]:
            report(title, kernels)


if __name__ == "__main__":
    main(sys.argv[1:])
