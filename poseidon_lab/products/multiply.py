"""A product by any scheme, on the processor or on a GPU."""

from typing import Any

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.products.cuda import device
from poseidon_lab.products.cuda.cublas import gemm
from poseidon_lab.products.cuda.tensor_kernel import Variant, default_variant, tensor_kernel
from poseidon_lab.products.cuda.tuning import shared_limit, tuned_variant
from poseidon_lab.products.emulation import CORRECTED_DEPTH, NATIVE, check_operands, on_host, slices
from poseidon_lab.products.ozaki import MAX_DEPTH
from poseidon_lab.products.schemes import FLOATS, Scheme
from poseidon_lab.targets.cuda import runtime as cuda
from poseidon_lab.targets.cuda.arithmetic import converted


def multiply(scheme: Scheme, a: Any, b: Any, xp: Any = np, variant: Variant | None = None) -> Any:
    """`a @ b` as a new array of the operands' dtype. With NumPy, a GPU's scheme is emulated.

    With CuPy it runs on the current stream. A generated kernel is tuned for the shape unless given a `variant`.
    """
    check_operands(a, b)
    if not isinstance(a, xp.ndarray) or not isinstance(b, xp.ndarray):
        raise LabError(f"With xp={xp.__name__}, both matrices must be its arrays. Convert them with asarray.")
    if not a.size or not b.size:
        return xp.zeros((a.shape[0], b.shape[1]), a.dtype)
    return on_host(scheme, a, b) if xp is np else _on_device(xp, scheme, a, b, variant)


def cuda_source(scheme: Scheme, dtype: Any = np.float64, variant: Variant | None = None) -> str:
    """The kernels that the scheme launches for matrices of this dtype. Empty where cuBLAS does it all."""
    if _is_native(scheme):
        return ""
    source = device.module_source(scheme, np.dtype(dtype))
    if not scheme.in_kernel:
        return source
    variant = variant or default_variant(scheme)
    return f"{source}\n{tensor_kernel(scheme, variant.tiling, variant.schedule)}"


def runs_on(xp: Any, scheme: Scheme) -> bool:
    recent = scheme.in_kernel or scheme.operand in ("bf16", "tf32")
    return not recent or cuda.is_ampere_or_later(xp)


def _is_native(scheme: Scheme) -> bool:
    return scheme.operand in NATIVE and not scheme.in_kernel


def _on_device(xp: Any, scheme: Scheme, a: Any, b: Any, variant: Variant | None) -> Any:
    (m, k), n = a.shape, b.shape[1]
    if _is_native(scheme):
        c = xp.empty((m, n), NATIVE[scheme.operand])
        gemm(xp, scheme.operand, converted(xp, a, c.dtype), converted(xp, b, c.dtype), c)
        return converted(xp, c, a.dtype)
    if not runs_on(xp, scheme):
        raise LabError(f"{scheme} needs a GPU of compute capability 8.0 or later. Pick another product.")
    if scheme.family == "ozaki-ii":
        if k <= MAX_DEPTH:
            return _ozaki(xp, scheme, a, b)
        left, right = converted(xp, a, np.float64), converted(xp, b, np.float64)
        total = sum(_ozaki(xp, scheme, left[:, ks], right[ks]) for ks in slices(k, MAX_DEPTH))
        return converted(xp, total, a.dtype)
    if not scheme.in_kernel:
        return _dispatch(xp, scheme, a, b)
    variant = variant or tuned_variant(xp, scheme, (m, n, k), a.dtype)
    if (needed := variant.shared_bytes(scheme)) > (limit := shared_limit(xp)):
        raise LabError(f"{variant} needs {needed} bytes of shared memory, and has {limit}. Lower in_flight.")
    c = xp.empty((m, n), a.dtype)
    device.run_variant(xp, scheme, variant, device.pack(xp, scheme, a), device.pack(xp, scheme, b.T), c)
    return c


def _dispatch(xp: Any, scheme: Scheme, a: Any, b: Any) -> Any:
    left, right = device.pack(xp, scheme, a).words, device.pack(xp, scheme, b.T).words
    c = xp.empty((left.shape[1], right.shape[1]), np.float32)
    if scheme.parts == 1:
        gemm(xp, scheme.operand, left[0], right[0].T, c)
    else:
        scale = FLOATS[scheme.operand].unit_roundoff
        gemm(xp, scheme.operand, left[0], right[1].T, c, scale)
        gemm(xp, scheme.operand, left[1], right[0].T, c, scale, 1)
        for ks in slices(left.shape[2], CORRECTED_DEPTH):
            gemm(xp, scheme.operand, left[0, :, ks], right[0, :, ks].T, c, 1, 1)
    return converted(xp, xp.ascontiguousarray(c[: a.shape[0], : b.shape[1]]), a.dtype)


def _ozaki(xp: Any, scheme: Scheme, a: Any, b: Any) -> Any:
    left, right = device.pack(xp, scheme, a), device.pack(xp, scheme, b.T)
    products = xp.empty((scheme.parts, left.words.shape[1], right.words.shape[1]), np.int32)
    for part in range(scheme.parts):
        gemm(xp, "s8", left.words[part], right.words[part].T, products[part])
    c = xp.empty((left.rows, right.rows), a.dtype)
    device.reconstruct(xp, scheme, products, left, right, c)
    return c
