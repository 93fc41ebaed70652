"""Times the lab's choices beside gcc's fast-math.

python -m benchmarks.fast_math [KERNEL ...]

Every contender reads and writes the same binary64 arrays, which fit the cache, and is scored on the same fresh
points. `tau` is the lab's pick at 1e-6. Its peer is the faster of gcc's two loops that meets 1e-6. `match` is the
cheapest choice on the frontier that is no less accurate than gcc's loop in binary64, which is its peer.
"""

import statistics
import sys
import tempfile
import time

import numpy as np
import pandas as pd

import poseidon_lab as lab
from benchmarks.fast_math import held_out, tuning
from benchmarks.fast_math.peers import gcc_loops

TAU = 1e-6
TIMED_POINTS = 65536
SCORED_POINTS = 4096
TURNS = 21


def with_lab(choice):
    run = choice.jit()
    return lambda inputs, out: run(*inputs, out=out)


def draw(ranges, count, seed):
    rng = np.random.default_rng(seed)
    return [rng.uniform(*ends, count) for ends in ranges.values()]


def nanoseconds(contenders, inputs, result_count):
    """Return each contender's median time per point. They take turns, and each timed call follows an untimed one."""
    out = tuple(np.ones_like(inputs[0]) for _ in range(result_count))
    times = [[] for _ in contenders]
    for _ in range(TURNS):
        for own, run in zip(times, contenders):
            run(inputs, out)
            began = time.thread_time_ns()
            run(inputs, out)
            own.append((time.thread_time_ns() - began) / len(out[0]))
    return [statistics.median(own) for own in times]


def exact_results(study, ranges, points):
    """Return an array with a row for each result."""
    frame = study.baseline.compare(dict(zip(ranges, points))).to_frame()
    return frame["exact"].to_numpy().reshape(len(points[0]), -1).T


def mean_error(run, points, exact):
    out = tuple(np.empty_like(exact, order="C"))
    run(points, out)
    sizes = np.maximum(np.abs(exact), sys.float_info.min)
    return float(np.mean(np.fmin(1, np.abs(out - exact) / sizes)))


def measure(function, ranges, folder):
    """Return one kernel's row of the table."""
    study = lab.explore(function, ranges, progress=False)
    fresh = draw(ranges, SCORED_POINTS, seed=1)
    exact = exact_results(study, ranges, fresh)
    inputs = draw(ranges, TIMED_POINTS, seed=2)

    contenders = {}
    for name, inside in (("gcc64", "double"), ("gcc32", "float")):
        loops = gcc_loops(study, len(exact), inside, folder)
        contenders[name] = loops[np.argmin(nanoseconds(loops, inputs, len(exact)))]
    is_vectorised = all(loop.is_vectorised for loop in contenders.values())
    contenders["tau"] = with_lab(study.pick(tau=TAU))
    allowed = mean_error(contenders["gcc64"], fresh, exact)
    # A choice with many times that error on the study's own sample is not worth compiling.
    near = [choice for choice in study.frontier if choice.error <= max(100 * allowed, 1e-14)]
    matching = (run for run in map(with_lab, near) if mean_error(run, fresh, exact) <= allowed)
    contenders["match"] = next(matching, None) or with_lab(study.most_accurate())

    row = {}
    for (name, run), ns in zip(contenders.items(), nanoseconds(contenders.values(), inputs, len(exact))):
        row[name] = ns
        row[f"{name}_error"] = mean_error(run, fresh, exact)
    peer = min(row["gcc64"], row["gcc32"]) if row["gcc32_error"] <= TAU else row["gcc64"]
    row["tau_ratio"] = peer / row["tau"]
    row["match_ratio"] = row["gcc64"] / row["match"]
    row["gcc_simd"] = is_vectorised
    return row


def report(title, table):
    print(f"\n{title}: ns per point and mean relative error, on {TIMED_POINTS} points")
    print(table.to_string(float_format="{:.3g}".format))
    summarize(title, table)


def summarize(title, table):
    for column in ("tau_ratio", "match_ratio"):
        mean = statistics.geometric_mean(table[column])
        print(f"{title}, {column}: geometric mean {mean:.2f}x, least {table[column].min():.2f}x")
    matched = (table.match_error <= table.gcc64_error).sum()
    print(f"{title}, as accurate as gcc in binary64: {matched} of {len(table)} kernels", flush=True)


def main(names):
    halves = {"Tuning": tuning.KERNELS, "Held out": held_out.KERNELS}
    known = {function.__name__ for kernels in halves.values() for function in kernels}
    if unknown := set(names) - known:
        sys.exit(f"There is no kernel {', '.join(sorted(unknown))}. There are {', '.join(sorted(known))}.")
    tables = []
    with tempfile.TemporaryDirectory() as folder:
        for title, kernels in halves.items():
            rows = {
                function.__name__: measure(function, ranges, folder)
                for function, ranges in kernels.items()
                if not names or function.__name__ in names
            }
            if rows:
                tables.append(pd.DataFrame.from_dict(rows, orient="index"))
                report(title, tables[-1])
    if len(tables) > 1:
        summarize("All", pd.concat(tables))


if __name__ == "__main__":
    main(sys.argv[1:])
