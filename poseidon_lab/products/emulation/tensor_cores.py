"""Emulates the GPU's floating-point schemes, in which entries are narrowed and tensor cores sum them.

A tensor core multiplies exactly, but truncates as it sums: see Fasi, Higham, Mikaitis and Pranesh, "Numerical
behavior of NVIDIA tensor cores" (2021). The schemes with error correction split each entry into narrow parts,
add the products of the lower parts as corrections, and keep the long sum outside the tensor core, where it is
rounded to nearest. See Ootomo and Yokota, "Recovering single precision accuracy from Tensor Cores while
surpassing the FP32 theoretical peak performance" (2022).

Below `narrowed_product`, both operands have k as their leading matrix axis, so a product is `a.T @ b`. A split
operand has the part as a further axis in front.
"""

import numpy as np

from poseidon_lab.ir.types import Array
from poseidon_lab.products.emulation.formats import narrow, split
from poseidon_lab.products.operands import NATIVE_DTYPES, slices
from poseidon_lab.products.schemes import FLOATS, Scheme

# A tensor core's truncation is a bias that grows with the length of the sum. So tcec-dispatch hands cuBLAS
# its leading product in slices of this depth, which are added with rounding to nearest.
CORRECTED_DEPTH = 512
# A tensor core keeps this many bits below the largest term's leading one. The figure is Hopper's.
_ALIGNED_BITS = 25
# One tensor-core instruction takes this many bits of each row along k, whatever the format.
_INSTRUCTION_BITS = 256
# The result is computed about this many entries at a time, so that their terms stay in the processor's cache.
_SLAB_ELEMENTS = 4096
# These select the exponent field of a binary64 number, and all but the 29 bits that binary32 has no room for.
_EXPONENT_MASK = 0x7FF << 52
_BINARY32_MASK = -(1 << 29)


def narrowed_product(scheme: Scheme, a: Array, b: Array) -> Array:
    """Return `a @ b` as a GPU computes it by a floating-point scheme. All three matrices are float64."""
    a_parts = split(np.ascontiguousarray(a.T), scheme.operand, scheme.parts)
    b_parts = split(np.ascontiguousarray(b), scheme.operand, scheme.parts)
    slabs = slices(len(a), max(1, _SLAB_ELEMENTS // b.shape[1]))
    return np.vstack([_product_of_parts(scheme, a_parts[:, :, rows], b_parts) for rows in slabs])


def _product_of_parts(scheme: Scheme, a_parts: Array, b_parts: Array) -> Array:
    """Multiply two split operands, summing in the way that the scheme's hardware or kernel does."""
    if scheme.operand in NATIVE_DTYPES:
        return _rounded_product(scheme, a_parts[0], b_parts[0])
    if scheme.family == "tcec":
        return _product_summed_outside(scheme, a_parts, b_parts)
    return _product_summed_inside(scheme, a_parts, b_parts)


def _rounded_product(scheme: Scheme, a: Array, b: Array) -> Array:
    """Return `a.T @ b`, adding one term at a time and rounding each sum to the scheme's accumulator."""
    total = np.zeros((a.shape[1], b.shape[1]))
    for column, row in zip(a, b):
        total = narrow(total + column[:, None] * row, scheme.accumulator)
    return total


def _product_summed_outside(scheme: Scheme, a_parts: Array, b_parts: Array) -> Array:
    """Sum as the generated kernel with error correction does: each instruction's result is added in binary32."""
    total = np.zeros((a_parts.shape[2], b_parts.shape[2]))
    for ks in slices(a_parts.shape[1], _instruction_depth(scheme)):
        corrections = narrow(_corrections(a_parts[:, ks], b_parts[:, ks]), "f32")
        partial = _tensor_core_step(corrections, a_parts[0, ks], b_parts[0, ks], "f32")
        total = narrow(total + partial, "f32")
    return total


def _product_summed_inside(scheme: Scheme, a_parts: Array, b_parts: Array) -> Array:
    """Sum as cuBLAS and the plain generated kernel do: the running sum passes through the tensor core."""
    total = np.zeros((a_parts.shape[2], b_parts.shape[2]))
    depth = a_parts.shape[1]
    slice_depth = depth
    if scheme.parts > 1:
        total = narrow(total + _corrections(a_parts, b_parts), "f32")
        slice_depth = CORRECTED_DEPTH
    for ks in slices(depth, slice_depth):
        partial = _tensor_core_product(scheme, a_parts[0, ks], b_parts[0, ks])
        total = narrow(total + partial, "f32")
    return total


def _tensor_core_product(scheme: Scheme, a: Array, b: Array) -> Array:
    """Return `a.T @ b` as a chain of instructions computes it, each of which adds to the last one's result."""
    total = np.zeros((a.shape[1], b.shape[1]))
    for ks in slices(len(a), _instruction_depth(scheme)):
        total = _tensor_core_step(total, a[ks], b[ks], scheme.accumulator)
    return total


def _instruction_depth(scheme: Scheme) -> int:
    """Return how many terms along k one tensor-core instruction takes."""
    return _INSTRUCTION_BITS // FLOATS[scheme.operand].bits


def _corrections(a_parts: Array, b_parts: Array) -> Array:
    """Sum the products of parts i and j for which 0 < i + j < the number of parts.

    They are at most about 2^-11 of the result, so the errors in summing them are not modelled.
    """
    count = len(a_parts)
    total = np.zeros((a_parts.shape[2], b_parts.shape[2]))
    for i, a_part in enumerate(a_parts):
        first_j = 1 if i == 0 else 0
        total += a_part.T @ b_parts[first_j : count - i].sum(0)
    return total


def _tensor_core_step(total: Array, a: Array, b: Array, accumulator: str) -> Array:
    """Return `total + a.T @ b` as one tensor-core instruction computes it.

    The products are exact. They and the total are aligned to the largest exponent among them, and lose their
    bits beyond a fixed width. The sum is then truncated to binary32, or rounded to binary16.
    """
    term_binades = _binade(a)[:, :, None] * _binade(b)[:, None, :]
    largest = np.maximum(term_binades.max(0), _binade(total))
    scale = 2.0**_ALIGNED_BITS / np.where(largest > 0, largest, 1.0)
    # There is an entry for every term, so the one array is reused in place.
    terms = np.multiply(a[:, :, None], b[:, None, :], out=term_binades)
    terms *= scale
    np.trunc(terms, out=terms)
    result = (terms.sum(0) + np.trunc(total * scale)) / scale
    if not np.isfinite(largest).all():
        # An infinity or NaN cannot be aligned, so ordinary arithmetic decides those entries.
        result = np.where(np.isfinite(largest), result, total + a.T @ b)
    if accumulator == "f16":
        return result.astype(np.float16).astype(np.float64)
    truncated = (result.view(np.int64) & _BINARY32_MASK).view(np.float64)
    return narrow(truncated, "f32")


def _binade(x: Array) -> Array:
    """Return the largest power of two that is not above each |x|, by clearing the sign and the fraction."""
    return (x.view(np.int64) & _EXPONENT_MASK).view(np.float64)
