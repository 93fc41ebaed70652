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
from poseidon_lab.targets.cuda import runtime as cuda

TAU, SCORED, REPEATS = 1e-6, 4096, 15
LIGHT = ["2 * x + 1", "x * x - x / 4", "x if x > 1.5 else x / 8"]
HEAVY = "black_scholes gelu haversine planck kepler quaternion_derivative eigenvalues damped_wave softplus".split()
HEAVY += ["srgb_to_linear", "box_muller", "lennard_jones"]


def light(formula, precision, target):
    kernel = lab.kernel(f"def light(x):\n    return {formula}", precision=precision)
    return lab.explore(kernel, {"x": (1, 2)}, target=target, enable_rewrites=False, progress=False).baseline


def bandwidth(xp, formula, precision, points):
    """As a share of a copy's, which moves the same bytes."""
    x = xp.asarray(np.linspace(1, 2, points, dtype=precision.replace("binary", "float")))
    run, out = light(formula, precision, "cuda").jit(), xp.empty_like(x)
    copy = median_seconds(xp, lambda: out.data.copy_from_device_async(x.data, x.nbytes), REPEATS)
    return copy / median_seconds(xp, lambda: run(x, out=out), REPEATS)


def elementwise(xp, study, count):
    name, inputs = study.kernel.name, [f"in{i}" for i in range(len(study.kernel.arguments))]
    results = [f"out{i}" for i in range(count)]
    call = f"{name}({', '.join(inputs + [f'&{r}' for r in results if count > 1])})"
    params = (", ".join(f"float64 {n}" for n in names) for names in (inputs, results))
    body = f"out0 = {call}" if count == 1 else call
    return xp.ElementwiseKernel(*params, body, "peer", preamble=study.baseline.source("cuda"))


def heavy(xp, name, points):
    kernel, ranges = lab.gallery.example(name)
    study, rng = lab.explore(kernel, ranges, target="cuda", progress=False), np.random.default_rng(1)
    columns = {argument: rng.uniform(*ends, points) for argument, ends in ranges.items()}
    scored = study.baseline.compare({argument: own[:SCORED] for argument, own in columns.items()})
    exact = scored.to_frame()["exact"].to_numpy().reshape(SCORED, -1).T
    inputs, out = list(map(xp.asarray, columns.values())), tuple(xp.empty(points) for _ in exact)
    ours, peer, row = study.pick(tau=TAU).jit(), elementwise(xp, study, len(exact)), {}
    for who, run in {"lab": lambda: ours(*inputs, out=out), "cupy": lambda: peer(*inputs, *out)}.items():
        row[f"{who}_ns"] = 1e9 * median_seconds(xp, run, REPEATS) / points
        got = np.array([xp.asnumpy(own[:SCORED]) for own in out])
        row[f"{who}_error"] = np.fmin(1, np.abs(got - exact) / np.abs(exact)).mean()
    copy = median_seconds(xp, lambda: xp.copyto(out[0], inputs[0]), REPEATS)
    return row | {"traffic_ns": 1e9 * copy / points * (len(inputs) + len(out)) / 2}


def compile_only():
    choices = [
        light(formula, precision, "cpu") for formula in LIGHT for precision in ("binary64", "binary32")
    ]
    choices += [lab.explore(*lab.gallery.example(name), progress=False).pick(tau=TAU) for name in HEAVY]
    for choice in choices:
        function = with_native_halves(choice._bench.function(choice.rows))
        cuda.compile_cuda(launch_source(function, frozenset(), pack_size(function)), "sm_90")
    print(f"Not run on a GPU. NVRTC compiled {len(choices)} kernels for sm_90.")


def main(points=2**26):
    if not cuda.has_device():
        return compile_only()
    xp = cuda.load_cupy()
    print(cuda.device_name(xp))
    for precision in ("binary64", "binary32"):
        shares = [bandwidth(xp, formula, precision, int(points)) for formula in LIGHT]
        print(f"light kernels in {precision}: {statistics.geometric_mean(shares):.0%} of a copy's bandwidth")
    table = pd.DataFrame({name: heavy(xp, name, int(points) // 2) for name in HEAVY}).T
    table["speedup"] = table.cupy_ns / table.lab_ns
    print(table.to_string(float_format="{:.3g}".format))
    bound = table.speedup[table.cupy_ns > 1.5 * table.traffic_ns]
    print(f"{len(bound)} kernels take CuPy over 1.5 times their traffic: {np.exp(np.log(bound).mean()):.2f}x")


if __name__ == "__main__":
    main(*sys.argv[1:])
