"""What each scheme computes, in NumPy, and the exact product to hold it against."""

from typing import Any

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.ir.types import Array
from poseidon_lab.products.ozaki import MAX_DEPTH, finite_lines, ozaki_product
from poseidon_lab.products.schemes import FLOATS, Scheme

# A tensor core's truncation is a bias that grows with the length of the sum. So tcec-dispatch hands cuBLAS
# its leading product in slices of this depth, which are added with rounding to nearest.
CORRECTED_DEPTH = 512
# How many bits below the largest term's leading one a tensor core keeps. This is Hopper's.
_ALIGNED_BITS = 25
# A large random matrix has an entry next to zero by chance. Losing a greater share than this is a refusal.
_STRAY_SHARE = 2.0**-16
_SLAB_ELEMENTS = 4096
NATIVE = {"f64": np.float64, "f32": np.float32}


def check_operands(a: Any, b: Any) -> None:
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[0]:
        raise LabError(f"A product needs matrices of shapes (m, k) and (k, n), not {a.shape} and {b.shape}.")
    if a.dtype != b.dtype or a.dtype not in (np.float32, np.float64):
        raise LabError(f"A product needs two float64 or two float32 matrices, not {a.dtype} and {b.dtype}.")


def emulate(scheme: Scheme, a: Array, b: Array) -> Array:
    """`on_host`'s result, given as float64.

    An entry depends only on its row of `a` and column of `b`, so a sample of those scores a large product.
    """
    check_operands(a, b)
    if not a.size or not b.size:
        return np.zeros((len(a), b.shape[1]))
    return on_host(scheme, a, b).astype(np.float64, copy=False)


def on_host(scheme: Scheme, a: Array, b: Array) -> Array:
    """The scheme's result in the operands' dtype, for matrices that are checked and not empty."""
    with np.errstate(all="ignore"):
        if scheme.family == "blas":
            own = NATIVE[scheme.operand]
            result = a.astype(own, copy=False) @ b.astype(own, copy=False)
        else:
            result = _on_device(scheme, a.astype(np.float64), b.astype(np.float64))
        return result.astype(a.dtype, copy=False)


def _on_device(scheme: Scheme, a: Array, b: Array) -> Array:
    if scheme.family == "ozaki-ii":
        depths = slices(len(b), MAX_DEPTH)
        return np.sum([ozaki_product(scheme.parts, a[:, ks], b[ks]) for ks in depths], axis=0)
    left, right = (split(np.ascontiguousarray(x), scheme.operand, scheme.parts) for x in (a.T, b))
    # Slabs of rows keep a block's products in the processor's cache.
    slabs = slices(len(a), max(1, _SLAB_ELEMENTS // b.shape[1]))
    return np.vstack([_float_product(scheme, left[:, :, rows], right) for rows in slabs])


def _float_product(scheme: Scheme, a: Array, b: Array) -> Array:
    """The operands' axes are the part, k, and the row or column."""
    total, depth = np.zeros((a.shape[2], b.shape[2])), a.shape[1]
    block = 256 // FLOATS[scheme.operand].bits
    # The corrections are 2^-11 of the result or less, so the errors in summing them are not modelled.
    if scheme.operand in ("f32", "f64"):
        for x, y in zip(a[0], b[0]):
            total = narrow(total + x[:, None] * y, scheme.accumulator)
    elif scheme.family == "tcec":
        for ks in slices(depth, block):
            start = narrow(_corrections(a[:, ks], b[:, ks]), "f32")
            total = narrow(total + tensor_step(start, a[0, ks], b[0, ks], "f32"), "f32")
    else:
        total = narrow(total + _corrections(a, b), "f32")
        for piece in slices(depth, CORRECTED_DEPTH if scheme.parts > 1 else depth):
            own, x, y = np.zeros_like(total), a[0, piece], b[0, piece]
            for ks in slices(len(x), block):
                own = tensor_step(own, x[ks], y[ks], scheme.accumulator)
            total = narrow(total + own, "f32")
    return total


def _corrections(a: Array, b: Array) -> Any:
    """The products of parts i and j with 0 < i + j < the number of parts."""
    return sum(a[i].T @ b[(i == 0) : len(a) - i].sum(0) for i in range(len(a))) if len(a) > 1 else 0.0


def tensor_step(total: Array, a: Array, b: Array, accumulator: str) -> Array:
    """`total + a.T @ b`, as one instruction adds a block.

    The products are exact. They and the total are aligned to the largest exponent among them, and lose their
    bits beyond a fixed width. The sum is then truncated to binary32, or rounded to binary16.
    """
    terms = _binade(a)[:, :, None] * _binade(b)[:, None, :]
    top = np.maximum(terms.max(0), _binade(total))
    scale = 2.0**_ALIGNED_BITS / np.where(top > 0, top, 1.0)
    np.multiply(a[:, :, None], b[:, None, :], out=terms)
    terms *= scale
    result = (np.trunc(terms, out=terms).sum(0) + np.trunc(total * scale)) / scale
    if not np.isfinite(top).all():
        result = np.where(np.isfinite(top), result, total + a.T @ b)
    if accumulator == "f16":
        return result.astype(np.float16).astype(np.float64)
    return narrow((result.view(np.int64) & -(1 << 29)).view(np.float64), "f32")


def _binade(x: Array) -> Array:
    return (x.view(np.int64) & 0x7FF << 52).view(np.float64)


def slices(length: int, step: int) -> list[slice]:
    return [slice(start, start + step) for start in range(0, length, step)]


def narrow(x: Array, name: str) -> Array:
    """float64 values rounded to a format of `FLOATS`, by way of binary32 as on the device."""
    if name == "f64":
        return x
    single = x.astype(np.float32)
    if name == "f16":
        return single.astype(np.float16).astype(np.float64)
    if dropped := 24 - FLOATS[name].precision:
        bits = single.view(np.uint32)
        bits = (bits + (2 ** (dropped - 1) - 1) + (bits >> dropped & 1)) >> dropped << dropped
        single = np.where(np.isnan(single), single, bits.view(np.float32))
    return single.astype(np.float64)


def split(x: Array, name: str, count: int) -> Array:
    """Terms that sum to about `x`. Each is rounded at the scale of the first, where it does not underflow."""
    parts, rest = [], x
    for index in range(count):
        scale = 2.0 ** (index * FLOATS[name].precision)
        parts.append(narrow(rest * scale, name) / scale)
        rest = rest - parts[-1]
    return np.stack(parts)


def refusal(scheme: Scheme, a: Array, b: Array) -> str | None:
    """Why these matrices do not fit the scheme's formats, if they do not."""
    check_operands(a, b)
    if scheme.operand == "f64" or not a.size or not b.size:
        return None
    if scheme.parts > 1 and not (np.isfinite(a).all() and np.isfinite(b).all()):
        return "an infinity or NaN cannot be split into parts"
    if scheme.family == "ozaki-ii":
        return None
    operand, accumulator = FLOATS[scheme.operand], FLOATS[scheme.accumulator]
    left, right = (np.where(np.isfinite(x), np.abs(x), 0).astype(np.float64) for x in (a, b))
    with np.errstate(all="ignore"):
        for name, line, sizes in (("A", "row", left), ("B", "column", right.T)):
            if np.isinf(narrow(sizes.max(keepdims=True), scheme.operand)).any():
                return f"{name} reaches {sizes.max():.3g}, which overflows {operand.name}"
            tiny = sizes[(sizes > 0) & (sizes < operand.smallest)]
            lost = tiny[narrow(tiny, scheme.operand) == 0]
            if len(lost) > _STRAY_SHARE * np.count_nonzero(sizes):
                return f"{operand.name} flushes {len(lost)} of {name}'s entries to zero, down to {lost.min():.3g}"
            if np.isin(sizes.max(1), lost).any():
                return f"{operand.name} flushes a whole {line} of {name} to zero"
        reach = (left @ right).max()
    if reach > accumulator.largest:
        return f"the sums can reach {reach:.3g}, which overflows the {accumulator.name} accumulator"
    if 0 < reach < accumulator.smallest_normal:
        return f"the sums stay below {reach:.3g}, which underflows the {accumulator.name} accumulator"
    return None


def exact_product(a: Array, b: Array) -> Array:
    """The product over the reals as float64, correctly rounded except next to a tie or among the subnormals.

    Rows and columns are cut into digits so short that BLAS multiplies them without error. The time grows with
    the square of the range of exponents within a row or column.
    """
    check_operands(a, b)
    a, b = a.astype(np.float64), b.astype(np.float64)
    width = (53 - len(b).bit_length()) // 2
    (left, up), (right, across) = _digits(a, width), _digits(b.T, width)
    high, low = np.zeros((2, len(a), b.shape[1]))
    carry, half = np.zeros(high.shape, np.int64), 1 << width - 1
    with np.errstate(all="ignore"):
        # Carrying from the lowest place up does all the cancelling in integers.
        for place in range(max(left, default=0) + max(right, default=0), -2, -1):
            for i in (i for i in left if place - i in right):
                carry += (left[i] @ right[place - i].T).astype(np.int64)
            digit = (carry + half) % (2 * half) - half if place >= 0 else carry
            carry = (carry - digit) >> width
            term = np.ldexp(digit.astype(np.float64), up[:, None] + across - width * place)
            total = high + term
            low += (high - (total - (total - high))) + (term - (total - high))
            high = total
        finite = np.isfinite(high) & finite_lines(a, b)
        return high + low if finite.all() else np.where(finite, high + low, a @ b)


def _digits(rows: Array, width: int) -> tuple[dict[int, Array], Array]:
    """Integer matrices by place, and each row's exponent e: a row is the sum of digit * 2^(e - width * place)."""
    rest = np.where(np.isfinite(rows), rows, 0.0)
    top = np.frexp(np.abs(rest).max(1, initial=0))[1]
    digits, place = {}, 0
    while rest.any():
        place += 1
        shift = width * place - top[:, None]
        if (digit := np.trunc(np.ldexp(rest, shift))).any():
            digits[place], rest = digit, rest - np.ldexp(digit, -shift)
    return digits, top


def normwise_error(got: Array, exact: Array) -> float:
    """The error's Frobenius norm over the exact product's. A result that is not finite is infinitely wrong."""
    scale = np.abs(exact).max(initial=0) or 1.0
    with np.errstate(all="ignore"):
        error = np.linalg.norm((got - exact) / scale) / max(float(np.linalg.norm(exact / scale)), 1.0)
    return float(error) if np.isfinite(error) else np.inf
