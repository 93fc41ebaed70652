"""Light kernels beside a device copy, and heavy ones beside a binary64 cupy.ElementwiseKernel.

python benchmarks/gpu.py [POINTS]

Without a GPU it explores the kernels with this CPU's prices, and only compiles the picks.
"""

import statistics
import sys

import numpy as np
import pandas as pd

import poseidon_lab as lab
from poseidon_lab.emit.cuda import launch_source, pack_size
from poseidon_lab.emit.halves import with_native_halves
from poseidon_lab.products.cuda.device import median_seconds
from poseidon_lab.targets.cuda import runtime

TAU = 1e-6
REPEATS = 15
# Errors are measured on this many of the points, since exact values are slow to compute.
SCORED = 4096
# A kernel counts as bound by arithmetic if CuPy takes this many times as long as copying its arrays would.
ARITHMETIC_BOUND = 1.5
PRECISIONS = ("binary64", "binary32")
LIGHT = ["2 * x + 1", "x * x - x / 4", "x if x > 1.5 else x / 8"]
HEAVY = "black_scholes gelu haversine planck kepler quaternion_derivative eigenvalues damped_wave softplus".split()
HEAVY += ["srgb_to_linear", "box_muller", "lennard_jones"]


def light_baseline(formula, precision, target):
    kernel = lab.kernel(f"def light(x):\n    return {formula}", precision=precision)
    return lab.explore(kernel, {"x": (1, 2)}, target=target, enable_rewrites=False, progress=False).baseline


def bandwidth(xp, formula, precision, points):
    """Return a light kernel's bandwidth as a share of that of a copy, which moves the same bytes."""
    x = xp.asarray(np.linspace(1, 2, points, dtype=precision.replace("binary", "float")))
    out = xp.empty_like(x)
    run = light_baseline(formula, precision, "cuda").jit()
    copy = median_seconds(xp, lambda: out.data.copy_from_device_async(x.data, x.nbytes), REPEATS)
    return copy / median_seconds(xp, lambda: run(x, out=out), REPEATS)


def elementwise_kernel(xp, study, result_count):
    """Return the study's baseline as a cupy.ElementwiseKernel, which is how a CuPy user would write it."""
    inputs = [f"in{i}" for i in range(len(study.kernel.arguments))]
    results = [f"out{i}" for i in range(result_count)]
    if result_count == 1:
        body = f"out0 = {study.kernel.name}({', '.join(inputs)})"
    else:
        pointers = [f"&{result}" for result in results]
        body = f"{study.kernel.name}({', '.join(inputs + pointers)})"
    in_params = ", ".join(f"float64 {name}" for name in inputs)
    out_params = ", ".join(f"float64 {name}" for name in results)
    return xp.ElementwiseKernel(in_params, out_params, body, "peer", preamble=study.baseline.source("cuda"))


def heavy_row(xp, name, points):
    """Return the time and the error of a gallery kernel's pick and of CuPy, and the time to copy its arrays."""
    kernel, ranges = lab.gallery.example(name)
    study = lab.explore(kernel, ranges, target="cuda", progress=False)
    rng = np.random.default_rng(1)
    columns = {argument: rng.uniform(*ends, points) for argument, ends in ranges.items()}
    scored = study.baseline.compare({argument: column[:SCORED] for argument, column in columns.items()})
    exact = scored.to_frame()["exact"].to_numpy().reshape(SCORED, -1).T
    inputs = [xp.asarray(column) for column in columns.values()]
    out = tuple(xp.empty(points) for _ in exact)
    pick = study.pick(tau=TAU).jit()
    peer = elementwise_kernel(xp, study, len(exact))
    row = {}
    for label, run in {"lab": lambda: pick(*inputs, out=out), "cupy": lambda: peer(*inputs, *out)}.items():
        row[f"{label}_ns"] = 1e9 * median_seconds(xp, run, REPEATS) / points
        computed = np.array([xp.asnumpy(result[:SCORED]) for result in out])
        row[f"{label}_error"] = np.fmin(1, np.abs(computed - exact) / np.abs(exact)).mean()
    # A copy moves two arrays.
    copy = median_seconds(xp, lambda: xp.copyto(out[0], inputs[0]), REPEATS)
    row["traffic_ns"] = 1e9 * copy / points * (len(inputs) + len(out)) / 2
    return row


def compile_only():
    """Have NVRTC compile what would be timed, which needs no GPU."""
    choices = [light_baseline(formula, precision, "cpu") for formula in LIGHT for precision in PRECISIONS]
    choices += [lab.explore(*lab.gallery.example(name), progress=False).pick(tau=TAU) for name in HEAVY]
    for choice in choices:
        function = with_native_halves(choice.jit()._program.function)
        runtime.compile_cuda(launch_source(function, frozenset(), pack_size(function)), "sm_90")
    print(f"Not run on a GPU. NVRTC compiled {len(choices)} kernels for sm_90.")


def main(points=2**26):
    if not runtime.has_device():
        compile_only()
        return
    xp = runtime.load_cupy()
    print(runtime.device_name(xp))
    for precision in PRECISIONS:
        shares = [bandwidth(xp, formula, precision, points) for formula in LIGHT]
        print(f"light kernels in {precision}: {statistics.geometric_mean(shares):.0%} of a copy's bandwidth")
    table = pd.DataFrame({name: heavy_row(xp, name, points // 2) for name in HEAVY}).T
    table["speedup"] = table.cupy_ns / table.lab_ns
    print(table.to_string(float_format="{:.3g}".format))
    speedups = table.speedup[table.cupy_ns > ARITHMETIC_BOUND * table.traffic_ns]
    mean = np.exp(np.log(speedups).mean())
    print(f"{len(speedups)} kernels take CuPy over {ARITHMETIC_BOUND} times their traffic: {mean:.2f}x")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
