"""The full-range routines beside glibc's libmvec, and calls whose points all miss a guard beside NumPy.

python -m benchmarks.routines [OPERATOR ... | misses]

Times are nanoseconds of one thread for each point. Errors are ULPs from the correctly rounded result, so the mean is
about the share of results that are not that one. Where libmvec lacks a function, gcc calls the scalar library.
"""

import ctypes
import functools
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import poseidon_lab as lab
from poseidon_lab.ir import libm
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.expr import call, var
from poseidon_lab.ir.instructions import FULL_RANGE
from poseidon_lab.ir.types import F32, F64, to_ordinals
from poseidon_lab.reference.exact import exact_values
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import MAX_STEPS

POINTS = 8192
TURNS = 25
GCC = "gcc -O3 -march=native -mprefer-vector-width=512 -ffast-math -shared -fPIC".split()
RANGES = {
    **{op: [(-20, 20)] for op in ("exp", "exp2", "sin", "cos", "tan", "cbrt")},
    **{op: [(-4, 4)] for op in ("expm1", "sinh", "cosh", "tanh", "asinh", "atan", "erf")},
    **{op: [(0, 10)] for op in ("log", "log2", "log10", "log1p", "lgamma", "tgamma")},
    **{op: [(-1, 1)] for op in ("asin", "acos", "atanh")},
    **{op: [(-50, 50), (-5, 5)] for op in ("atan2", "hypot", "fdim", "fmod", "remainder")},
    "acosh": [(1, 10)],
    "erfc": [(-2, 6)],
    "pow": [(0, 10), (-5, 5)],
}


def least_times(contenders, count):
    """The contenders take turns."""
    times = [[] for _ in contenders]
    for _ in range(TURNS):
        for own, run in zip(times, contenders):
            began = time.thread_time_ns()
            for _ in range(4):
                run()
            own.append((time.thread_time_ns() - began) / 4 / count)
    return [min(own) for own in times]


def with_lab(op, type_, addresses):
    builder = Builder()
    operands = [builder.param(name, type_).value for name in "xy"[: len(addresses) - 1]]
    builder.ret(builder.emit(op, type_, *operands, flags=[FULL_RANGE]))
    program = CpuProgram(builder.finish(op, [type_]))
    return functools.partial(program.run_words, frozenset(), 0, POINTS, MAX_STEPS, addresses)


def with_gcc(op, type_, addresses, folder):
    names = "xy"[: len(addresses) - 1]
    arrays = ", ".join(f"{type_} *restrict {name}" for name in (*names, "out"))
    operands = ", ".join(f"{name}[i]" for name in names)
    # Under fast-math gcc would compute a remainder in line, and wrongly.
    flags = ["-fno-builtin"] if op in ("fmod", "remainder") else []
    symbol = libm.symbol(op, type_)
    loop = f"for (int i = 0; i < {POINTS}; i++) out[i] = {symbol}({operands});"
    path = Path(folder, f"{symbol}.so")
    source = f"#include <math.h>\nvoid run({arrays}) {{ {loop} }}"
    subprocess.run(
        [*GCC, *flags, "-xc", "-", "-o", path, "-lmvec", "-lm"], input=source, text=True, check=True
    )
    return functools.partial(ctypes.CDLL(str(path)).run, *map(ctypes.c_void_p, addresses))


def measure_routine(op, type_, folder):
    rng = np.random.default_rng(0)
    columns = {name: rng.uniform(*ends, POINTS).astype(type_.dtype) for name, ends in zip("xy", RANGES[op])}
    exact = exact_values(call(op, *map(var, columns)), columns, type_).astype(type_.dtype)
    out = np.empty(POINTS, type_.dtype)
    addresses = [array.ctypes.data for array in (*columns.values(), out)]
    contenders = {"lab": with_lab(op, type_, addresses), "gcc": with_gcc(op, type_, addresses, folder)}
    row = {}
    for name, run in contenders.items():
        run()
        ulps = np.abs(to_ordinals(out) - to_ordinals(exact))
        row |= {f"{name}_mean_ulp": ulps.mean(), f"{name}_max_ulp": ulps.max()}
    row["lab_ns"], row["gcc_ns"] = least_times(contenders.values(), POINTS)
    return row | {"ratio": row["gcc_ns"] / row["lab_ns"]}


def damped(t, rate):
    return np.exp(-rate * t) * np.cos(3 * t)


def softplus(t, rate):
    return np.log1p(np.exp(rate * t)) / rate


def stretched(t, rate):
    return np.tanh(t**rate) + np.sin(t)


def smoothed(t, rate):
    decay = np.exp(-rate * t)
    return decay[1:] * np.log1p(t[:-1] * rate)


def measure_misses(function):
    """Explore with one value of a parameter, and then call with another."""
    t = np.random.default_rng(0).uniform(0.1, 2, 8 * POINTS)
    with warnings.catch_warnings(action="ignore", category=lab.LabWarning):
        study = lab.explore(function, lab.call(t[:2000], 0.5), progress=False)
    quick = study.pick(tau=1e-6).drop_in()
    rows = study.candidates.index[study.candidates.kind == "full range"]
    full_range = study.apply(list(rows)).drop_in()
    contenders = {
        "hits_ns": lambda: quick(t, 0.5),
        "misses_ns": lambda: quick(t, 20.0),
        "full_range_ns": lambda: full_range(t, 20.0),
        "numpy_ns": lambda: function(t, 20.0),
    }
    with warnings.catch_warnings(action="ignore", category=lab.LabWarning):
        row = dict(zip(contenders, least_times(contenders.values(), len(t))))
    return row | {"ratio": row["numpy_ns"] / row["misses_ns"]}


def show(title, rows):
    table = pd.DataFrame(rows).T
    print(title, table.to_string(float_format="{:.3g}".format), sep="\n")
    print(f"geometric mean {statistics.geometric_mean(table.ratio):.2f}x, least {table.ratio.min():.2f}x\n")


def main(*names):
    ops = [op for op in RANGES if op in names or not names]
    with tempfile.TemporaryDirectory() as folder:
        for type_ in (F64, F32) if ops else ():
            show(type_.format.name, {op: measure_routine(op, type_, folder) for op in ops})
    if "misses" in names or not names:
        show(
            "All points miss",
            {each.__name__: measure_misses(each) for each in (damped, softplus, stretched, smoothed)},
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
