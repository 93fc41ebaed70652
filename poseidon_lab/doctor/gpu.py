"""The checks of the GPU's path. Each returns a line that says what it saw, or raises."""

from typing import Any

import numpy as np

import poseidon_lab as lab
from poseidon_lab.doctor.outcomes import NotApplicable, require
from poseidon_lab.emit.cuda import launch_source
from poseidon_lab.ir.types import Array
from poseidon_lab.products.multiply import multiply, runs_on
from poseidon_lab.products.schemes import scheme_named
from poseidon_lab.targets.calling import CompiledKernel
from poseidon_lab.targets.cuda import first_use, runtime
from poseidon_lab.targets.cuda.grids import GridProgram
from poseidon_lab.targets.cuda.program import CudaProgram

# The compiler's check uses this architecture on a machine without a GPU. Every NVRTC 12 and 13 knows it.
_USUAL_ARCHITECTURE = "sm_80"
# These schemes call cuBLAS, one in each format that the lab uses it for.
_LIBRARY_PRODUCTS = (
    "native-dgemm cublas f64/f64",
    "direct-dispatch cublas f32/f32",
    "direct-dispatch cublas f16/f32",
    "ozaki-ii nm=14 wmma m16n16k16 s8/s32",
)
# These schemes run kernels that the lab generates, one in each format of the tensor cores.
_GENERATED_PRODUCTS = (
    "wmma m16n16k16 f16/f32",
    "wmma m16n16k16 bf16/f32",
    "wmma m16n16k8 tf32/f32",
    "wmma m8n8k4 f64/f64",
)
# This relative error is a few roundings of binary64, which is libdevice's documented accuracy for exp and sin.
_ACCURATE = 1e-15


def device() -> str:
    """Check that CuPy finds a GPU, and name it and its driver."""
    xp = runtime.load_cupy()
    card = f"{runtime.device_name(xp)}, {runtime.architecture(xp)}"
    driver_version = runtime.dotted(xp.cuda.runtime.driverGetVersion())
    runtime_version = runtime.dotted(xp.cuda.runtime.runtimeGetVersion())
    return f"{card}, driver for CUDA {driver_version}, runtime {runtime_version}"


def compiler() -> str:
    """Check that NVRTC compiles a kernel without flushing or fusing. This needs no GPU."""
    architecture = runtime.architecture(runtime.load_cupy()) if runtime.has_device() else _USUAL_ARCHITECTURE
    _, ptx = runtime.compile_cuda(launch_source(first_use.probe()), architecture)
    require(".ftz" not in ptx and "fma." not in ptx, "NVRTC flushes or fuses, although it is told not to.")
    return f"NVRTC {runtime.nvrtc_version()} compiles for {architecture}"


def exact_bits() -> str:
    """Check that arithmetic on the GPU has NumPy's bits, and that its library functions are accurate."""
    x = np.linspace(1, 2, 1001)
    got = _compiled("def f(x):\n    return math.sqrt(x) / 3 - x * x")(x)
    require(np.array_equal(got, np.sqrt(x) / 3 - x * x), "Arithmetic on the GPU differs from NumPy's.")
    got = _compiled("def f(x):\n    return math.exp(x) + math.sin(x)")(x)
    require(
        np.allclose(got, np.exp(x) + np.sin(x), rtol=_ACCURATE, atol=0), "exp or sin is wrong on the GPU."
    )
    return "arithmetic has NumPy's bits, and exp and sin agree with it"


def subnormals() -> str:
    """Check that binary32 subnormals survive a cast in either direction, which CuPy's own casts would flush."""
    xp = first_use.checked_cupy()
    wide = np.geomspace(1e-44, 1e-39, 64)
    narrow = wide.astype(np.float32)
    for precision, given in (("binary32", wide), ("binary64", narrow)):
        got = xp.asnumpy(_compiled("def f(x):\n    return x + x", precision)(xp.asarray(given)))
        fault = f"A {precision} kernel loses the binary32 subnormals of a {given.dtype} array."
        require(np.array_equal(got, 2 * narrow), fault)
    return "binary32 subnormals survive casts and arithmetic"


def grids() -> str:
    """Check a kernel whose loops are divided among a grid of threads."""
    a, b = _integer_matrices()
    product = lab.kernel("def f(a, b):\n    return a @ b").body
    got = CompiledKernel(GridProgram(product, source_launch=None), output_shapes={})(a, b)
    require(np.array_equal(got, a @ b), "A product with a thread for each element is wrong.")
    return "a product with a thread for each element is exact"


def cublas() -> str:
    """Check that cuBLAS loads, and multiplies in each format."""
    xp = first_use.checked_cupy()
    library, handle = runtime.load_cublas(xp)
    _require_exact_products(xp, _LIBRARY_PRODUCTS)
    return f"cuBLAS {library.getVersion(handle)} multiplies exactly in FP64, FP32, FP16 and INT8"


def tensor_cores() -> str:
    """Check the lab's own kernels for tensor cores, on a card that is new enough for them."""
    xp = first_use.checked_cupy()
    if not all(runs_on(xp, scheme_named(label)) for label in _GENERATED_PRODUCTS):
        raise NotApplicable(
            f"The generated kernels need sm_80 or later, and this is {runtime.architecture(xp)}."
        )
    _require_exact_products(xp, _GENERATED_PRODUCTS)
    return "the generated kernels multiply exactly in FP16, BF16, TF32 and FP64"


def _compiled(source: str, precision: str = "binary64") -> CompiledKernel:
    return CompiledKernel(CudaProgram(lab.kernel(source, precision=precision).body), output_shapes={})


def _integer_matrices() -> tuple[Array, Array]:
    """Return two matrices of small whole numbers, whose product every scheme computes without rounding.

    No side is a multiple of a tile's, so the code for partial tiles runs too.
    """
    rng = np.random.default_rng(0)
    a = rng.integers(-8, 9, (37, 75))
    b = rng.integers(-8, 9, (75, 41))
    return a.astype(np.float64), b.astype(np.float64)


def _require_exact_products(xp: Any, labels: tuple[str, ...]) -> None:
    """Fail the check unless each named scheme multiplies two matrices of small integers exactly."""
    a, b = _integer_matrices()
    for label in labels:
        got = xp.asnumpy(multiply(scheme_named(label), xp.asarray(a), xp.asarray(b), xp))
        require(np.array_equal(got, a @ b), f"{label} gives a wrong product of small whole numbers.")
