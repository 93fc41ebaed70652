"""Checks what picks claim, on points that the lab never saw, against gcc's binary128 arithmetic.

python benchmarks/claims.py [POINTS] [KERNEL ...]

A pick passes if its mean error is within 1.2 times tau, or if it warned. The exit status is 1 if one does not.
"""

import ctypes
import math
import statistics
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import poseidon_lab as lab
from poseidon_lab.inputs.distributions import Distribution
from poseidon_lab.ir.types import F64
from poseidon_lab.reference.metrics import ulps

TAUS, SLACK = (1e-6, 1e-9, 1e-12), 1.2
NUMBERS_PER_BATCH = 2**21
# Cancellation can defeat binary128 too, so the worst points that it shows are judged again by Arb.
RECHECKED = 8


def versine(z):
    return (1 - math.cos(math.sqrt(z))) / z


def cosine_from_sine(x):
    return math.sqrt(1 - math.sin(x) * math.sin(x))


def root_gap(x):
    return math.sqrt(x + 1) - math.sqrt(x)


def log_ratio(x, y):
    return math.log(x) - math.log(y)


def triple_zero(x):
    return ((x - 3) * x + 3) * x - 1


def sine_remainder(x):
    return (x - math.sin(x)) / (x * x * x)


def divided_difference(x, y):
    return (math.exp(x) - math.exp(y)) / (x - y)


def cut_off_potential(x, y):
    r = math.sqrt(x * x + y * y)
    return math.exp(-r) / r - math.exp(-2.5) / 2.5 if r < 2.5 else 0.0


def sawtooth(x):
    turns = 3 * math.sin(x) + x
    return (turns - math.floor(turns)) * math.exp(-x)


def real_root(b, c):
    discriminant = b * b - 4 * c
    return (-b + math.sqrt(discriminant)) / 2 if discriminant > 0 else -b / 2


HARD = {
    versine: {"z": (0, 40)},
    cosine_from_sine: {"x": (0, 3)},
    root_gap: {"x": lab.log_uniform(1, 1e15)},
    log_ratio: {"x": (1, 2), "y": (1, 2)},
    triple_zero: {"x": (0, 2)},
    sine_remainder: {"x": (-1, 1)},
    divided_difference: {"x": (0, 1), "y": (0, 1)},
    cut_off_potential: {"x": (0.5, 3), "y": (0.5, 3)},
    sawtooth: {"x": (0, 6)},
    real_root: {"b": (0.1, 10), "c": (-1, 4)},
}


def in_binary128(study, folder):
    """The baseline's C with every double made wider, as a function from columns to a row of results each."""
    body = study.kernel.body
    count, source = len(body.results), study.baseline.source("c")
    source = source.replace("<math.h>", "<tgmath.h>").replace(repr(math.pi), "M_PIf128")
    lines = ["#define _GNU_SOURCE", source.replace("double", "_Float128")]
    lines.append("void run(long n, double **in, long *sizes, double *out) { for (long i = 0; i < n; i++) {")
    args = []
    for k, param in enumerate(body.params):
        lines.append(f"_Float128 a{k}[sizes[{k}]];")
        lines.append(f"for (long j = 0; j < sizes[{k}]; j++) a{k}[j] = in[{k}][i * sizes[{k}] + j];")
        args.append(f"a{k}, sizes[{k}]" if param.rank else f"a{k}[0]")
    lines.append(f"_Float128 r[{count}];")
    if count == 1:
        lines.append(f"r[0] = {body.name}({', '.join(args)});")
    else:
        lines.append(f"{body.name}({', '.join([*args, *(f'r + {k}' for k in range(count))])});")
    lines.append(f"for (int k = 0; k < {count}; k++) out[i * {count} + k] = r[k]; }} }}")
    path = Path(folder, f"{body.name}.c")
    path.write_text("\n".join(lines))
    subprocess.run(["gcc", "-O2", "-shared", "-fPIC", path, "-o", f"{path}.so", "-lm"], check=True)
    run = ctypes.CDLL(f"{path}.so").run

    def exact(columns):
        out = np.empty((len(columns[0]), count))
        addresses = np.array([column.ctypes.data for column in columns])
        sizes = np.array([column[0].size for column in columns])
        run(ctypes.c_long(len(out)), addresses.ctypes, sizes.ctypes, out.ctypes)
        return out

    return exact


def batches(inputs, points):
    rng = np.random.default_rng(12345)
    drawn = [own if isinstance(own, Distribution) else lab.uniform(*own) for own in inputs.values()]
    size = NUMBERS_PER_BATCH // sum(math.prod(own.shape) for own in drawn)
    for start in range(0, points, size):
        yield [own.draw(rng, min(size, points - start), F64) for own in drawn]


def picked(study, tau):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", lab.LabWarning)
        try:
            return study.pick(tau=tau), bool(caught)
        except lab.LabError:
            return None


def measure(kernel, inputs, points, folder):
    study = lab.explore(kernel, inputs, progress=False)
    picks = {tau: found for tau in TAUS if (found := picked(study, tau))}
    compiled = {tau: choice.jit() for tau, (choice, _) in picks.items()}
    exact_at = in_binary128(study, folder)
    sums, suspects = dict.fromkeys(picks, 0.0), {tau: [] for tau in picks}
    for columns in batches(inputs, points):
        exact = exact_at(columns)
        for tau, function in compiled.items():
            got = np.reshape(function(*columns), (exact.shape[1], -1)).T
            with np.errstate(all="ignore"):
                errors = np.fmin(
                    1, np.abs(got - exact) / np.maximum(np.abs(exact), F64.format.smallest_normal)
                )
            sums[tau] += errors.mean(axis=1).sum()
            distances = ulps(np.ascontiguousarray(got), exact).max(axis=1)
            for row in np.argpartition(-distances, RECHECKED)[:RECHECKED]:
                suspects[tau].append((distances[row], [column[row].copy() for column in columns]))
    for tau, (choice, warned) in picks.items():
        worst = sorted(suspects[tau], key=lambda suspect: -suspect[0])[:RECHECKED]
        arguments = dict(zip(inputs, map(np.array, zip(*(point for _, point in worst)))))
        true_ulps = choice.compare(arguments).summary()["worst_seen"]["ulps"]
        yield {
            "kernel": study.kernel.name,
            "tau": tau,
            "cost": choice.cost,
            "points": choice.points,
            "claimed": choice.error,
            "upper": choice.error_interval[1],
            "true": sums[tau] / points,
            "true/tau": sums[tau] / points / tau,
            "warned": warned,
            "worst true/reported": max(true_ulps, 1) / max(choice.max_ulp, 1),
        }


def main(points="10000000", *names):
    kernels = {name: lab.gallery.example(name) for name in lab.gallery.names()}
    kernels |= {function.__name__: (function, inputs) for function, inputs in HARD.items()}
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name in names or kernels:
            rows += measure(*kernels[name], int(points), folder)
    table = pd.DataFrame(rows)
    print(table.to_string(index=False, float_format="{:.2g}".format), end="\n\n")
    silent = table[~table.warned]
    broken = silent[silent["true/tau"] > SLACK]
    ratios = table["worst true/reported"]
    print(f"{len(table)} picks on {int(points):,} points each; {table.warned.sum()} warned")
    print(
        f"silent and beyond {SLACK} times tau: {len(broken)}; largest true/tau {silent['true/tau'].max():.2f}"
    )
    print(f"true mean above the interval: {(table.true > table.upper).sum()}")
    print(f"worst case, true/reported: median {statistics.median(ratios):.2g}, largest {ratios.max():.3g}")
    return int(len(broken) > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
