"""Compile time and run time beside numba, the time of a search, and how profiling scales.

python benchmarks/speed.py
"""

import math
import os
import statistics
import tempfile
import time
import tracemalloc

import numba
import numpy as np

import poseidon_lab as lab
from poseidon_lab.products.calibration import product_rows
from poseidon_lab.targets.host_costs import host_cost_model
from poseidon_lab.targets.registry import CPU

POINTS = 4_000_000


def root(x, y):
    return -x / 2 + math.sqrt(x * x - 4 * y) / 2


def wave(x, y):
    return math.exp(-0.5 * x * y) * math.cos(4 * x) + math.log(1 + y) / x


def piecewise(x, y):
    if x * y < 30:
        return (x - y) / (x + y)
    return x * 0.25 + y * y


def newton(x, y):
    guess = x
    for _ in range(12):
        guess = 0.5 * (guess + x * y / guess)
    return guess


KERNELS, INPUTS = (root, wave, piecewise, newton), {"x": (10, 20), "y": (1, 3)}


def seconds(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def with_numba(function):
    """The same loop over points as the lab's, with IEEE division so that numba may vectorise too."""
    scalar = numba.njit(function, error_model="numpy")

    @numba.njit(error_model="numpy")
    def loop(x, y, out):
        for i in range(len(x)):
            out[i] = scalar(x[i], y[i])

    return loop


def beside_numba(function, costs):
    x, y = (np.random.default_rng(0).uniform(*ends, POINTS) for ends in INPUTS.values())
    out, compiles = np.zeros(POINTS), []
    for _ in range(5):
        study, theirs = lab.explore(function, INPUTS, cost_model=costs, progress=False), with_numba(function)
        choice = study.pick(tau=1e-7)
        compiles.append(
            (seconds(lambda c=choice: c.jit()(x[:2], y[:2])), seconds(lambda f=theirs: f(x[:2], y[:2], out)))
        )
    ours = study.baseline.jit()
    runs = [(seconds(lambda: ours(x, y, out=out)), seconds(lambda: theirs(x, y, out))) for _ in range(31)]
    few = x[:1], y[:1], out[:1]
    calls = [(seconds(lambda: ours(*few[:2], out=few[2])), seconds(lambda: theirs(*few))) for _ in range(99)]
    (a, b), (c, d), (e, f) = (map(statistics.median, zip(*pairs)) for pairs in (compiles, runs, calls))
    rows = [(a * 1e3, b * 1e3), (c * 1e9 / POINTS, d * 1e9 / POINTS), (e * 1e6, f * 1e6)]
    print(f"{function.__name__:10}", *(f"{own:8.2f} {peer:7.2f} {own / peer:6.2f} " for own, peer in rows))


def profiling(costs):
    def run(count):
        return lab.explore(
            wave, INPUTS, cost_model=costs, num_samples=count, enable_rewrites=False, enable_pt=False
        )

    fixed, times = min(seconds(lambda: run(1)) for _ in range(3)), []
    for count in (10**6, 10**7):
        times.append(min(seconds(lambda n=count: run(n)) for _ in range(2)) - fixed)
        tracemalloc.start()
        run(count)
        print(
            f"{count:>11,} points: {times[-1]:5.2f} s, {tracemalloc.get_traced_memory()[1] >> 20} MiB at most"
        )
        tracemalloc.stop()
    print(f"10 times the points take {times[1] / times[0]:.1f} times as long")


def main():
    costs = host_cost_model(CPU, product_rows)
    with tempfile.TemporaryDirectory() as os.environ["POSEIDON_LAB_CACHE"]:
        print("Exploring, with an empty cache")
        for function in KERNELS:
            took = seconds(lambda f=function: lab.explore(f, INPUTS, cost_model=costs, progress=False))
            print(f"{lab.kernel(function)!r:48} {took:4.1f} s")
        print("\n              compiling a pick, ms   baseline, ns per point    a call on 1 point, us")
        print(" " * 10, *["     lab   numba  ratio "] * 3)
        for function in KERNELS:
            beside_numba(function, costs)
        print("\nProfiling")
        profiling(costs)


if __name__ == "__main__":
    main()
