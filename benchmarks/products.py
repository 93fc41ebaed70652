"""Matrix products on a GPU, with FP64 in and out and conversions included, beside cuBLAS in the same run.

python benchmarks/products.py [SIZE ...]

Without a GPU it only compiles the kernels.
"""

import functools
import sys

import numpy as np
import pandas as pd

from poseidon_lab.products.cuda import device
from poseidon_lab.products.cuda.cublas import gemm
from poseidon_lab.products.cuda.schedule import UNPIPELINED
from poseidon_lab.products.cuda.tuning import tuned_variant
from poseidon_lab.products.cuda.variants import Variant, tilings
from poseidon_lab.products.emulation import emulate, exact_product, normwise_error
from poseidon_lab.products.multiply import cuda_source, multiply, runs_on
from poseidon_lab.products.schemes import GPU_SCHEMES, Shape, scheme_named
from poseidon_lab.targets.cuda import runtime as cuda
from poseidon_lab.targets.cuda.first_use import checked_cupy

SCHEMES = list({scheme.row: scheme for scheme in GPU_SCHEMES[::-1]}.values())[::-1]
HALF, NATIVE = scheme_named("wmma m16n16k16 f16/f32"), "native-dgemm cublas f64/f64"
# Errors are taken on this many rows and columns.
LINES = 32


def schemes(xp, a, b):
    left, right = xp.asnumpy(a[-LINES:]), xp.asnumpy(b[:, -LINES:])
    exact, rows = exact_product(left, right), {}
    for scheme in (scheme for scheme in SCHEMES if runs_on(xp, scheme)):
        run = functools.partial(multiply, scheme, a, b, xp)
        rows[scheme.label] = {
            "error": normwise_error(xp.asnumpy(run()[-LINES:, -LINES:]), exact),
            "emulated": normwise_error(emulate(scheme, left, right), exact),
            "ms": 1e3 * device.median_seconds(xp, run),
        }
    table = pd.DataFrame(rows).T
    return table.assign(speedup=table.ms[NATIVE] / table.ms, of_emulated=table.error / table.emulated)


def multiply_alone(xp, a, b):
    """The generated FP16 kernel's speed over that of itself without prefetching, and over cuBLAS's."""
    left, right, c = device.pack(xp, HALF, a), device.pack(xp, HALF, b.T), xp.empty(a.shape, np.float32)

    def seconds(variant):
        return device.median_seconds(xp, lambda: device.run_variant(xp, HALF, variant, left, right, c))

    best = tuned_variant(xp, HALF, Shape(len(a), len(a), len(a)), np.float32)
    plain = min(seconds(Variant(tiling, UNPIPELINED)) for tiling in tilings(HALF))
    operands = left.words[0, : len(a)], right.words[0, : len(a)].T
    library = device.median_seconds(xp, lambda: gemm(xp, "f16", *operands, c))
    return best, plain / (own := seconds(best)), library / own


def report(xp, size):
    a, b = (xp.asarray(x) for x in np.random.default_rng(0).uniform(-1, 1, (2, size, size)))
    table = schemes(xp, a, b)
    print(f"\nn = {size} on {cuda.device_name(xp)}\n{table.to_string(float_format='{:.3g}'.format)}")
    for title, rows in {
        "error under 1e-3": table[table.error < 1e-3],
        "error under 1e-6": table[table.error < 1e-6],
        "Ozaki-II under 1e-12": table[(table.error < 1e-12) & table.index.str.startswith("ozaki")],
    }.items():
        print(f"{title}: {rows.speedup.max():.2f}x FP64 cuBLAS")
    print(f"measured over emulated error: {table.of_emulated.min():.2f} to {table.of_emulated.max():.2f}")
    print(
        "generated FP16 kernel, {}: {:.2f}x unpipelined, {:.0%} of cuBLAS".format(*multiply_alone(xp, a, b))
    )


def main(*sizes):
    if not cuda.has_device():
        compiled = [cuda.compile_cuda(text, "sm_90") for text in map(cuda_source, SCHEMES) if text]
        return print(f"Not run on a GPU. NVRTC compiled the kernels of {len(compiled)} schemes for sm_90.")
    for size in map(int, sizes or (4096, 8192)):
        report(checked_cupy(), size)


if __name__ == "__main__":
    main(*sys.argv[1:])
