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
from poseidon_lab.targets.cuda import runtime
from poseidon_lab.targets.cuda.first_use import checked_cupy

# A scheme with an oblong tile runs the same kernel as the one with a square tile.
SCHEMES = [scheme for scheme in GPU_SCHEMES if not scheme.is_oblong]
HALF = scheme_named("wmma m16n16k16 f16/f32")
NATIVE = scheme_named("native-dgemm cublas f64/f64")
DEFAULT_SIZES = (4096, 8192)
# Errors are taken on this many rows and columns, since emulating the whole product would take too long.
LINES = 32


def scheme_table(xp, a, b):
    """Return each scheme's measured and emulated error, its time, and its speed-up over cuBLAS in FP64."""
    last_rows = xp.asnumpy(a[-LINES:])
    last_columns = xp.asnumpy(b[:, -LINES:])
    exact = exact_product(last_rows, last_columns)
    rows = {}
    for scheme in SCHEMES:
        if not runs_on(xp, scheme):
            continue
        run = functools.partial(multiply, scheme, a, b, xp)
        rows[scheme.label] = {
            "error": normwise_error(xp.asnumpy(run()[-LINES:, -LINES:]), exact),
            "emulated": normwise_error(emulate(scheme, last_rows, last_columns), exact),
            "ms": 1e3 * device.median_seconds(xp, run),
        }
    table = pd.DataFrame(rows).T
    return table.assign(speedup=table.ms[NATIVE.label] / table.ms, of_emulated=table.error / table.emulated)


def generated_kernel_summary(xp, a, b):
    """Compare the generated FP16 kernel, without conversions, with itself unpipelined and with cuBLAS."""
    size = len(a)
    left = device.pack(xp, HALF, a)
    right = device.pack(xp, HALF, b.T)
    c = xp.empty(a.shape, np.float32)

    def seconds(variant):
        return device.median_seconds(xp, lambda: device.run_variant(xp, HALF, variant, left, right, c))

    best = tuned_variant(xp, HALF, Shape(size, size, size), np.float32)
    unpipelined = min(seconds(Variant(tiling, UNPIPELINED)) for tiling in tilings(HALF))
    operands = left.words[0, :size], right.words[0, :size].T
    library = device.median_seconds(xp, lambda: gemm(xp, "f16", *operands, c))
    tuned = seconds(best)
    return f"generated FP16 kernel, {best}: {unpipelined / tuned:.2f}x unpipelined, {library / tuned:.0%} of cuBLAS"


def report(xp, size):
    """Print the table for random square matrices of this size, and the best speed-up at each of three accuracies."""
    a, b = (xp.asarray(x) for x in np.random.default_rng(0).uniform(-1, 1, (2, size, size)))
    table = scheme_table(xp, a, b)
    print(f"\nn = {size} on {runtime.device_name(xp)}\n{table.to_string(float_format='{:.3g}'.format)}")
    selections = {
        "error under 1e-3": table[table.error < 1e-3],
        "error under 1e-6": table[table.error < 1e-6],
        "Ozaki-II under 1e-12": table[(table.error < 1e-12) & table.index.str.startswith("ozaki")],
    }
    for title, rows in selections.items():
        print(f"{title}: {rows.speedup.max():.2f}x FP64 cuBLAS")
    print(f"measured over emulated error: {table.of_emulated.min():.2f} to {table.of_emulated.max():.2f}")
    print(generated_kernel_summary(xp, a, b))


def main(*sizes):
    if runtime.has_device():
        for size in sizes or DEFAULT_SIZES:
            report(checked_cupy(), int(size))
        return
    sources = [source for source in map(cuda_source, SCHEMES) if source]
    for source in sources:
        runtime.compile_cuda(source, "sm_90")
    print(f"Not run on a GPU. NVRTC compiled the kernels of {len(sources)} schemes for sm_90.")


if __name__ == "__main__":
    main(*sys.argv[1:])
