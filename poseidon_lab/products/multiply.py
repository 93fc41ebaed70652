"""Multiplies two matrices by any scheme, on the processor or on a GPU.

Here and in `cuda`, `xp` is the array module: NumPy or CuPy.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from poseidon_lab.errors import LabError
from poseidon_lab.products.cuda import device
from poseidon_lab.products.cuda.cublas import gemm
from poseidon_lab.products.cuda.tensor_kernel import tensor_kernel
from poseidon_lab.products.cuda.tuning import shared_limit, tuned_variant
from poseidon_lab.products.cuda.variants import Variant, default_variant
from poseidon_lab.products.emulation import multiply_on_host
from poseidon_lab.products.emulation.ozaki import MAX_DEPTH
from poseidon_lab.products.emulation.tensor_cores import CORRECTED_DEPTH
from poseidon_lab.products.operands import NATIVE_DTYPES, check_operands, slices
from poseidon_lab.products.schemes import FLOATS, Scheme, Shape
from poseidon_lab.targets.cuda import runtime
from poseidon_lab.targets.cuda.arithmetic import converted


def multiply(scheme: Scheme, a: Any, b: Any, xp: Any = np, variant: Variant | None = None) -> Any:
    """Return `a @ b`, computed by the scheme, as a new array of the operands' dtype.

    With NumPy, a GPU's scheme is emulated. With CuPy it runs on the current stream, and a generated kernel is tuned
    for the shape unless a `variant` is given. Raise a `LabError` if the operands or the GPU do not suit the scheme.
    """
    check_operands(a, b)
    if not isinstance(a, xp.ndarray) or not isinstance(b, xp.ndarray):
        raise LabError(f"With xp={xp.__name__}, both matrices must be its arrays. Convert them with asarray.")
    if not a.size or not b.size:
        return xp.zeros((a.shape[0], b.shape[1]), a.dtype)
    if xp is np:
        return multiply_on_host(scheme, a, b)
    if _is_native(scheme):
        return _native_product(xp, scheme, a, b)
    if not runs_on(xp, scheme):
        raise LabError(f"{scheme} needs a GPU of compute capability 8.0 or later. Pick another product.")
    if scheme.family == "ozaki-ii":
        return _ozaki_product(xp, scheme, a, b)
    if scheme.in_kernel:
        return _generated_product(xp, scheme, a, b, variant)
    return _narrowed_product(xp, scheme, a, b)


def cuda_source(scheme: Scheme, dtype: DTypeLike = np.float64, variant: Variant | None = None) -> str:
    """Return the CUDA text that the scheme launches for matrices of this dtype, or "" if cuBLAS does it all."""
    if _is_native(scheme):
        return ""
    source = device.module_source(scheme, np.dtype(dtype))
    if not scheme.in_kernel:
        return source
    variant = variant or default_variant(scheme)
    return f"{source}\n{tensor_kernel(scheme, variant.tiling, variant.schedule)}"


def runs_on(xp: Any, scheme: Scheme) -> bool:
    """Say whether the current GPU has the instructions that the scheme needs."""
    needs_ampere = scheme.in_kernel or scheme.operand in ("bf16", "tf32")
    return not needs_ampere or runtime.is_ampere_or_later(xp)


def _is_native(scheme: Scheme) -> bool:
    """Say whether a library multiplies plain binary32 or binary64 matrices for the scheme."""
    return scheme.operand in NATIVE_DTYPES and not scheme.in_kernel


def _native_product(xp: Any, scheme: Scheme, a: Any, b: Any) -> Any:
    """Multiply by cuBLAS in binary32 or binary64."""
    c = xp.empty((a.shape[0], b.shape[1]), NATIVE_DTYPES[scheme.operand])
    gemm(xp, scheme.operand, converted(xp, a, c.dtype), converted(xp, b, c.dtype), c)
    return converted(xp, c, a.dtype)


def _generated_product(xp: Any, scheme: Scheme, a: Any, b: Any, variant: Variant | None) -> Any:
    """Multiply by the generated tensor-core kernel, in `variant` or else in the fastest variant for the shape."""
    shape = Shape(m=a.shape[0], n=b.shape[1], k=a.shape[1])
    variant = variant or tuned_variant(xp, scheme, shape, a.dtype)
    needed = variant.shared_bytes(scheme)
    limit = shared_limit(xp)
    if needed > limit:
        raise LabError(f"{variant} needs {needed} bytes of shared memory, and has {limit}. Lower in_flight.")
    c = xp.empty((shape.m, shape.n), a.dtype)
    device.run_variant(xp, scheme, variant, device.pack(xp, scheme, a), device.pack(xp, scheme, b.T), c)
    return c


def _narrowed_product(xp: Any, scheme: Scheme, a: Any, b: Any) -> Any:
    """Multiply by cuBLAS in a narrow format.

    If each entry is split into a leading and a second part, the two products of a leading with a second part are
    summed first. The product of the leading parts is then added in slices of k, which limits a tensor core's bias.
    """
    a_parts = device.pack(xp, scheme, a).words
    b_parts = device.pack(xp, scheme, b.T).words
    padded = xp.empty((a_parts.shape[1], b_parts.shape[1]), np.float32)
    if scheme.parts == 1:
        gemm(xp, scheme.operand, a_parts[0], b_parts[0].T, padded)
    else:
        # Packing scaled the second parts up to the size of the first, and this factor undoes that.
        scale = FLOATS[scheme.operand].unit_roundoff
        gemm(xp, scheme.operand, a_parts[0], b_parts[1].T, padded, alpha=scale)
        gemm(xp, scheme.operand, a_parts[1], b_parts[0].T, padded, alpha=scale, beta=1)
        for ks in slices(a_parts.shape[2], CORRECTED_DEPTH):
            gemm(xp, scheme.operand, a_parts[0, :, ks], b_parts[0, :, ks].T, padded, beta=1)
    c = xp.ascontiguousarray(padded[: a.shape[0], : b.shape[1]])
    return converted(xp, c, a.dtype)


def _ozaki_product(xp: Any, scheme: Scheme, a: Any, b: Any) -> Any:
    """Multiply by Ozaki-II. Sums that could overflow its integers are taken in slices and added in binary64."""
    depth = a.shape[1]
    if depth <= MAX_DEPTH:
        return _short_ozaki_product(xp, scheme, a, b)
    wide_a = converted(xp, a, np.float64)
    wide_b = converted(xp, b, np.float64)
    total = sum(
        _short_ozaki_product(xp, scheme, wide_a[:, ks], wide_b[ks]) for ks in slices(depth, MAX_DEPTH)
    )
    return converted(xp, total, a.dtype)


def _short_ozaki_product(xp: Any, scheme: Scheme, a: Any, b: Any) -> Any:
    """Multiply the residues by cuBLAS, once for each modulus, and reconstruct the product from the results."""
    rows = device.pack(xp, scheme, a)
    columns = device.pack(xp, scheme, b.T)
    products = xp.empty((scheme.parts, rows.words.shape[1], columns.words.shape[1]), np.int32)
    for part in range(scheme.parts):
        gemm(xp, "s8", rows.words[part], columns.words[part].T, products[part])
    c = xp.empty((rows.rows, columns.rows), a.dtype)
    device.reconstruct(xp, scheme, products, rows, columns, c)
    return c
