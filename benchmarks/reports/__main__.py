"""Try the lab's default options on the reports: `python -m benchmarks.reports [name ...]`.

A case is cured if the most accurate choice has under 1 bit of mean error on fresh points, and each of its results
at the reported point is within 4 ULPs. A refusal, a crash or a run past the time limit is a miss.
"""

import argparse
import ctypes
import multiprocessing
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import poseidon_lab as lab
from benchmarks.reports.cases import CASES, Case
from benchmarks.reports.errors import mean_bits, reference, ulps

CURED_BITS = 1
CURED_ULPS = 4
SECONDS_PER_CASE = 240
# These are few enough that each case's references take seconds.
EXPLORED_CALLS = 64
FRESH_POINTS = 40

C_FILE = Path(__file__).with_name("kernels.c")
# These are the distributions that the cases in C draw from.
C_INPUTS = {
    "clock_skew": {
        "when": lab.uniform(1.79e9, 1.79e9 + 8, shape=8),
        "offset": lab.uniform(0, 1e-4, shape=8),
        "n": 8,
    },
    "cosine": {
        "u": lab.log_uniform(1e17, 1e21, shape=64),
        "v": lab.log_uniform(1e17, 1e21, shape=64),
        "n": 64,
    },
}


def original(case: Case) -> Callable[..., Any]:
    """Return the kernel as Python runs it, or as the system's C compiler builds it."""
    if callable(case.kernel):
        return case.kernel
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/kernels.so"
        command = ["cc", "-O2", "-ffp-contract=off", "-shared", "-fPIC", str(C_FILE), "-o", library, "-lm"]
        subprocess.run(command, check=True)
        function = ctypes.CDLL(library)[case.kernel]
    array = np.ctypeslib.ndpointer(case.dtype)
    function.argtypes = [array, array, ctypes.c_int]
    function.restype = np.ctypeslib.as_ctypes_type(case.dtype)
    return function


def cure(case: Case) -> tuple[lab.Choice, Callable[..., Any]]:
    if isinstance(case.kernel, str):
        study = lab.explore(lab.load(C_FILE, case.kernel), C_INPUTS[case.kernel], progress=False)
        choice = study.most_accurate()
        return choice, choice.jit()
    rng = np.random.default_rng(0)
    calls = [lab.call(*case.draw(rng).values()) for _ in range(EXPLORED_CALLS)]
    choice = lab.explore(case.kernel, calls, progress=False).most_accurate()
    return choice, choice.drop_in()


def judge(case: Case) -> None:
    """Print the case's figures, and exit with 0 only if it is cured."""
    rng = np.random.default_rng(1)
    points = [case.draw(rng) for _ in range(FRESH_POINTS)]
    references = [reference(case, point) for point in points]
    reported = reference(case, case.point)

    def measure(title: str, function: Callable[..., Any]) -> bool:
        bits = mean_bits(function, points, references)
        worst = max(ulps(function, case.point, reported))
        print(f"  {title}: {bits:.2f} mean bits, {worst:.3g} ULPs at the point", flush=True)
        return bits < CURED_BITS and worst <= CURED_ULPS

    measure("original", original(case))
    start = time.perf_counter()
    try:
        choice, better = cure(case)
    except lab.LabError as error:
        sys.exit(f"  refused after {time.perf_counter() - start:.0f} s: {error}")
    seconds = time.perf_counter() - start
    names = "; ".join(choice.candidates["name"])
    print(
        f"  choice: {names or 'the baseline'}, at a predicted cost of {choice.cost:.2f}, in {seconds:.0f} s"
    )
    is_cured = measure("cure", better)
    if getattr(better, "fallbacks", 0):
        print(f"  calls handed to the original: {better.fallbacks}")
    sys.exit(0 if is_cured else 1)


def run(case: Case) -> bool:
    """Judge a case in a process of its own, so that a crash or a hang loses only that case."""
    print(f"{case.name} ({case.source}, {case.dtype}): {case.summary}", flush=True)
    process = multiprocessing.get_context("fork").Process(target=judge, args=(case,))
    process.start()
    process.join(SECONDS_PER_CASE)
    if process.exitcode is None:
        process.kill()
        process.join()
        print(f"  stopped after {SECONDS_PER_CASE} s")
    elif process.exitcode < 0:
        print(f"  crashed with signal {-process.exitcode}")
    is_cured = process.exitcode == 0
    print("  cured" if is_cured else "  NOT CURED", flush=True)
    return is_cured


def main() -> None:
    cases = {case.name: case for case in CASES}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.reports", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="name", help=", ".join(cases))
    names = parser.parse_args().names or list(cases)
    for name in names:
        if name not in cases:
            parser.error(f"there is no case named {name}; choose from {', '.join(cases)}")
    cured = sum(run(cases[name]) for name in names)
    print(f"{cured} of {len(names)} cured")


if __name__ == "__main__":
    main()
