"""Times the array programs in several threads against one, and checks that the bits are the same.

python -m benchmarks.threads [PROGRAM ...]

Each program runs as it is written, at its large size, in as many threads as this process has cores. `serial` is
the calling thread's processor time with threads over that without, which is 1 if no loop is divided.
"""

import os
import statistics
import sys
import time

import numpy as np

from benchmarks.array_programs.catalog import PROGRAMS
from poseidon_lab.calls.call import Call
from poseidon_lab.calls.drop_in import DropIn
from poseidon_lab.calls.finding import Finder
from poseidon_lab.calls.launching import Version
from poseidon_lab.calls.reading import read_calls
from poseidon_lab.targets.cpu.target import CpuTarget

THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
TURNS = 5


def measure(program):
    """Return the least times in one thread and in all, each by the wall clock and by the process's."""
    made = read_calls(program.function, [Call(program.inputs("small"), {})])
    body = made.kernel.body
    finders = [Finder(body, Version(body, CpuTarget(), threads=n), made.interface) for n in (1, THREADS)]
    drop_ins = [DropIn(body.name, program.function, finder) for finder in finders]
    times = np.empty((TURNS, len(drop_ins), 2))
    for turn in times:
        outcomes = []
        for position, drop_in in enumerate(drop_ins):
            args = program.inputs("large")
            began = time.perf_counter(), time.thread_time()
            result = drop_in(*args)
            turn[position] = np.subtract((time.perf_counter(), time.thread_time()), began)
            outcomes.append((result, args))
        np.testing.assert_equal(*outcomes)
    return times.min(axis=0)


def main(names):
    print(f"{'':28}{'1 thread':>12}{f'{THREADS} threads':>12}{'speed-up':>10}{'serial':>8}")
    speedups = []
    for name in names or PROGRAMS:
        (alone, busy_alone), (together, busy_together) = measure(PROGRAMS[name])
        speedups.append(alone / together)
        print(
            f"{name:28}{alone * 1e3:9.2f} ms{together * 1e3:9.2f} ms{speedups[-1]:10.2f}"
            f"{busy_together / busy_alone:8.2f}",
            flush=True,
        )
    print(f"Geometric mean {statistics.geometric_mean(speedups):.2f}, least {min(speedups):.2f}")


if __name__ == "__main__":
    main(sys.argv[1:])
