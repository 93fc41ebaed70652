"""Explores five large calls with the default search, and picks at tau=1e-6. Each runs in a process of its own.

    python -m benchmarks.large_arrays [NAME ...]

The times include starting Python and making the data, and the memory includes the data.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings

import numpy as np

import poseidon_lab as lab

TAU = 1e-6
# A recorded cost model spares a new machine its calibration, which is no part of exploring.
COST_MODEL = "data/cm_znver5.csv"


def jacobi_sweep(u):
    return 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


def jacobi_in_place(u, sweeps):
    for _ in range(sweeps):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


def softplus(x):
    return np.log(1 + np.exp(x))


def softmax(scores):
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def nbody_step(position, velocity, mass, dt):
    offset = position[None, :, :] - position[:, None, :]
    inverse_cube = (np.sum(offset**2, axis=-1) + 0.01) ** -1.5
    velocity += dt * np.sum(offset * (inverse_cube * mass)[:, :, None], axis=1)
    position += dt * velocity


def _bodies(rng, count):
    return rng.normal(size=(count, 3)), rng.normal(size=(count, 3)), rng.uniform(0.5, 2, count) / count


CASES = {
    "jacobi": lambda rng: (jacobi_sweep, lab.call(rng.random((1000, 1000)))),
    "jacobi-100": lambda rng: (jacobi_in_place, lab.call(rng.random((1000, 1000)), 100)),
    "map": lambda rng: (softplus, lab.call(rng.uniform(-20, 20, 10**7))),
    "softmax": lambda rng: (softmax, lab.call(rng.normal(size=(2000, 1000)))),
    "n-body": lambda rng: (nbody_step, lab.call(*_bodies(rng, 2000), 0.01)),
}


def explore_and_pick(name):
    """Do the work of one case in this process, and return its figures."""
    function, call = CASES[name](np.random.default_rng(0))
    with warnings.catch_warnings(action="ignore", category=lab.LabWarning):
        study = lab.explore(function, call, cost_model=COST_MODEL, progress=False)
        choice = study.pick(tau=TAU)
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return {
        "cpu": usage.ru_utime + usage.ru_stime,
        # Linux counts kibibytes.
        "megabytes": usage.ru_maxrss * 1024 / 1e6,
        "cost": choice.cost,
        "error": choice.error,
        "evidence": choice.evidence,
    }


def measure(name):
    """Run one case in a new process, and return its row of the table."""
    began = time.perf_counter()
    command = [sys.executable, "-m", "benchmarks.large_arrays", "--here", name]
    # With an empty cache, no search is taken from an earlier run.
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "POSEIDON_LAB_CACHE": cache}
        finished = subprocess.run(command, capture_output=True, text=True, env=environment)
    wall = time.perf_counter() - began
    if finished.returncode:
        return f"{name:<12}failed with status {finished.returncode}: {finished.stderr.strip()[-300:]}"
    row = json.loads(finished.stdout)
    return (
        f"{name:<12}{wall:>8.1f}{row['cpu']:>8.1f}{row['megabytes']:>9.0f}"
        f"{row['cost']:>7.2f}{row['error']:>10.1e}  {row['evidence']}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(CASES)}")
    parser.add_argument("--here", choices=CASES, help="run one case in this process, and print JSON")
    options = parser.parse_args()
    if unknown := set(options.names) - CASES.keys():
        parser.error(f"there is no case {min(unknown)}")
    if options.here:
        print(json.dumps(explore_and_pick(options.here)))
        return
    print(f"{'case':<12}{'wall s':>8}{'CPU s':>8}{'peak MB':>9}{'cost':>7}{'error':>10}  evidence")
    for name in options.names or CASES:
        print(measure(name), flush=True)


if __name__ == "__main__":
    main()
