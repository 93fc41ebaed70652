"""Rounds matrices to a scheme's formats, and says when they do not fit those formats."""

import numpy as np

from poseidon_lab.ir.types import Array
from poseidon_lab.products.operands import check_operands
from poseidon_lab.products.schemes import FLOATS, Scheme

# A large random matrix has an entry next to zero by chance. A format may flush this share of the entries.
_FLUSHED_SHARE = 2.0**-16


def narrow(x: Array, format_name: str) -> Array:
    """Round float64 values to a format of `FLOATS`, by way of binary32 as the device does. They stay float64."""
    if format_name == "f64":
        return x
    single = x.astype(np.float32)
    if format_name == "f16":
        return single.astype(np.float16).astype(np.float64)
    if dropped_bits := FLOATS["f32"].precision - FLOATS[format_name].precision:
        single = _without_low_bits(single, dropped_bits)
    return single.astype(np.float64)


def _without_low_bits(single: Array, count: int) -> Array:
    """Round binary32 values to nearest, with ties to even, so that their last `count` bits are zero."""
    bits = single.view(np.uint32)
    just_below_half = 2 ** (count - 1) - 1
    last_kept_bit = (bits >> count) & 1
    rounded = (bits + just_below_half + last_kept_bit) >> count << count
    return np.where(np.isnan(single), single, rounded.view(np.float32))


def split(x: Array, format_name: str, count: int) -> Array:
    """Return a stack of `count` narrow matrices whose sum is about `x`, the leading part first.

    Each remainder is scaled up to the size of the leading part while it is rounded, so that it does not underflow.
    """
    parts = []
    remainder = x
    for index in range(count):
        scale = 2.0 ** (index * FLOATS[format_name].precision)
        part = narrow(remainder * scale, format_name) / scale
        parts.append(part)
        remainder = remainder - part
    return np.stack(parts)


def refusal(scheme: Scheme, a: Array, b: Array) -> str | None:
    """Say why these matrices do not fit the scheme's formats, or return None if they do."""
    check_operands(a, b)
    if scheme.operand == "f64" or not a.size or not b.size:
        return None
    if scheme.parts > 1 and not (np.isfinite(a).all() and np.isfinite(b).all()):
        return "an infinity or NaN cannot be split into parts"
    if scheme.family == "ozaki-ii":
        # It scales each row and column, so finite entries of any size fit.
        return None
    a_sizes = _finite_sizes(a)
    b_sizes = _finite_sizes(b)
    with np.errstate(all="ignore"):
        return (
            _operand_refusal(scheme, a_sizes, matrix="A", line="row")
            or _operand_refusal(scheme, b_sizes.T, matrix="B", line="column")
            or _accumulator_refusal(scheme, largest_sum=(a_sizes @ b_sizes).max())
        )


def _finite_sizes(x: Array) -> Array:
    """Return the absolute values as float64, with 0 in place of an infinity or NaN."""
    return np.where(np.isfinite(x), np.abs(x), 0).astype(np.float64)


def _operand_refusal(scheme: Scheme, sizes: Array, *, matrix: str, line: str) -> str | None:
    """Say why entries of these sizes overflow or underflow the operand format, if they do.

    Each row of `sizes` runs along k. The message calls it a `line` of `matrix`.
    """
    operand = FLOATS[scheme.operand]
    if np.isinf(narrow(sizes.max(keepdims=True), scheme.operand)).any():
        return f"{matrix} reaches {sizes.max():.3g}, which overflows {operand.name}"
    tiny = sizes[(sizes > 0) & (sizes < operand.smallest)]
    flushed = tiny[narrow(tiny, scheme.operand) == 0]
    if len(flushed) > _FLUSHED_SHARE * np.count_nonzero(sizes):
        return f"{operand.name} flushes {len(flushed)} of {matrix}'s entries to zero, down to {flushed.min():.3g}"
    if np.isin(sizes.max(1), flushed).any():
        return f"{operand.name} flushes a whole {line} of {matrix} to zero"
    return None


def _accumulator_refusal(scheme: Scheme, largest_sum: float) -> str | None:
    """Say why sums of up to this size overflow or underflow the accumulator's format, if they do."""
    accumulator = FLOATS[scheme.accumulator]
    if largest_sum > accumulator.largest:
        return f"the sums can reach {largest_sum:.3g}, which overflows the {accumulator.name} accumulator"
    if 0 < largest_sum < accumulator.smallest_normal:
        return f"the sums stay below {largest_sum:.3g}, which underflows the {accumulator.name} accumulator"
    return None
