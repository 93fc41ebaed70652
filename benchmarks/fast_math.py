"""The gallery's kernels beside gcc's fast-math with libmvec and numba's fastmath, on one core.

python benchmarks/fast_math.py [POINTS] [KERNEL ...]

Every contender reads and writes the same binary64 arrays, and is scored on the same fresh points.
"""

import ctypes
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numba
import numpy as np
import pandas as pd

import poseidon_lab as lab

TAU, REPEATS, SCORED = 1e-6, 21, 8192
THREADED = (19, 22)  # Powers of two. Waking a thread shows in the shorter calls.
GCC = "gcc -O3 -march=native -ffast-math -shared -fPIC".split()


def with_gcc(study, count, folder):
    """At gcc's own vector width and at the widest. The faster of the two counts."""
    name, arity = study.kernel.name, len(study.kernel.arguments)
    arrays = [f"a{i}" for i in range(arity + count)]
    args = [f"{a}[i]" for a in arrays[:arity]] + [f"&{a}[i]" for a in arrays[arity:] if count > 1]
    call = f"{arrays[-1]}[i] = " * (count == 1) + f"{name}({', '.join(args)});"
    source = study.baseline.source("c").replace(
        "<math.h>\n", "<math.h>\nstatic inline __attribute__((always_inline))"
    )
    source += f"void run(long n, {', '.join(f'double *restrict {a}' for a in arrays)}) {{\n"
    source += f"    for (long i = 0; i < n; i++) {call}\n}}\n"
    (path := Path(folder, f"{name}.c")).write_text(source)
    for index, flags in enumerate([[], ["-mprefer-vector-width=512"]]):
        subprocess.run([*GCC, *flags, path, "-o", f"{path}{index}.so", "-lmvec", "-lm"], check=True)
        run = ctypes.CDLL(f"{path}{index}.so").run
        yield lambda inputs, out, run=run: run(
            ctypes.c_long(len(out[0])), *(a.ctypes for a in (*inputs, *out))
        )


def with_numba(study, count):
    arity, options = len(study.kernel.arguments), {"fastmath": True, "error_model": "numpy"}
    arrays = [f"a{i}" for i in range(arity + count)]
    elements = [f"{a}[i]" for a in arrays]
    scope = {"scalar": numba.njit(study.kernel.python, inline="always", **options)}
    statement = f"{', '.join(elements[arity:])} = scalar({', '.join(elements[:arity])})"
    exec(f"def run({', '.join(arrays)}):\n for i in range(len(a0)): {statement}", scope)
    run = numba.njit(scope["run"], **options)
    return lambda inputs, out: run(*inputs, *out)


def with_lab(choice, **options):
    run = choice.jit()
    return lambda inputs, out: run(*inputs, out=tuple(out), **options)


def draw(ranges, count, seed):
    rng = np.random.default_rng(seed)
    return [rng.uniform(*ends, count) for ends in ranges.values()]


def nanoseconds(contenders, inputs, count):
    """The contenders take turns."""
    out, times = [np.ones_like(inputs[0]) for _ in range(count)], [[] for _ in contenders]
    for _ in range(REPEATS):
        for own, run in zip(times, contenders):
            run(inputs, out)
            began = time.perf_counter_ns()
            run(inputs, out)
            own.append((time.perf_counter_ns() - began) / len(out[0]))
    return list(map(statistics.median, times))


def measure(name, points, folder):
    kernel, ranges = lab.gallery.example(name)
    study, fresh = lab.explore(kernel, ranges, progress=False), draw(ranges, SCORED, 1)
    exact = (
        study.baseline.compare(dict(zip(ranges, fresh))).to_frame()["exact"].to_numpy().reshape(SCORED, -1).T
    )
    count = len(exact)

    def error(run):
        run(fresh, out := list(np.empty_like(exact, order="C")))
        return float(np.mean(np.fmin(1, np.abs(out - exact) / np.abs(exact))))

    peers, quick = [*with_gcc(study, count, folder), with_numba(study, count)], with_lab(study.pick(tau=TAU))
    inputs = draw(ranges, points, 2)
    gcc = peers[np.argmin(nanoseconds(peers[:2], inputs, count))]
    # The cheapest point of the frontier that is no worse than gcc on these points, if there is one.
    matching = next((run for run in map(with_lab, study.frontier) if error(run) <= error(gcc)), None)
    contenders = {
        "gcc": gcc,
        "numba": peers[2],
        "tau": quick,
        "match": matching or with_lab(study.most_accurate()),
    }
    row = dict(zip(contenders, nanoseconds(list(contenders.values()), inputs, count)))
    row |= {f"{key}_error": error(run) for key, run in contenders.items()}
    frame = study.frontier.measure()
    row["spearman"] = frame["predicted_cost"].rank().corr(frame["measured_ns"].rank())
    threaded = [with_lab(study.baseline, threads=threads) for threads in (1, 2)]
    for size in THREADED:
        row[f"threads_{size}"] = np.divide(*nanoseconds(threaded, draw(ranges, 2**size, 3), count))
    return row


def main(points="65536", *names):
    elementwise = [
        n
        for n in lab.gallery.names()
        if all(isinstance(r, tuple) for r in lab.gallery.example(n)[1].values())
    ]
    with tempfile.TemporaryDirectory() as folder:
        table = pd.DataFrame({name: measure(name, int(points), folder) for name in names or elementwise}).T
    ratios = {
        "tau/gcc": table.gcc / table.tau,
        "tau/numba": table.numba / table.tau,
        "match/gcc": table.gcc / table.match,
    }
    print(f"ns per point and mean relative error, on {points} points; tau is the pick at {TAU}")
    print(table.assign(**ratios).to_string(float_format="{:.3g}".format), end="\n\n")
    for title, own in ratios.items():
        print(f"{title:10} geometric mean {statistics.geometric_mean(own):.2f}x, least {own.min():.2f}x")
    print(f"as accurate as gcc: {(table.match_error <= table.gcc_error).sum()} of {len(table)} kernels")
    heavy = table[table.numba > 5]
    for size in THREADED:
        gain = statistics.geometric_mean(heavy[f"threads_{size}"])
        print(f"two threads on 2^{size} points, where numba takes over 5 ns: {gain:.2f}x")
    print(f"Spearman, predicted against measured: median {table.spearman.median():.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
