"""The text of the functions that printed NumPy code may call, by their names."""

import re
from collections.abc import Iterable

_TEXT = '''
def _two_sum_error(a, b, total):
    """Return exactly what a + b lost when it was rounded to total (Knuth)."""
    share = total - a
    return (a - (total - share)) + (b - share)


def _two_difference_error(a, b, difference):
    """Return exactly what a - b lost when it was rounded to difference (Knuth)."""
    share = difference - a
    return (a - (difference - share)) - (b + share)


def _split(a):
    """Cut each number into two halves, whose products with other halves are exact (Veltkamp)."""
    scaled = 134217729.0 * a
    high = scaled - (scaled - a)
    return high, a - high


def _product_error(a, b):
    """Return what a * b loses to rounding, which is fma(a, b, -(a * b)), by Dekker's method."""
    if np.result_type(a, b) == np.float32:
        a, b = np.asarray(a, np.float32), np.asarray(b, np.float32)
        return (a.astype(np.float64) * b - a * b).astype(np.float32)
    a_high, a_low = _split(a)
    b_high, b_low = _split(b)
    product = np.multiply(a, b)
    error = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    overflowed = ~np.isfinite(error) & np.isfinite(product)
    if overflowed.any():
        # Splitting a huge number overflows, so there the exponents are set aside.
        a, a_exponent = np.frexp(np.where(overflowed, a, 0.0))
        b, b_exponent = np.frexp(np.where(overflowed, b, 0.0))
        error = np.where(overflowed, np.ldexp(_product_error(a, b), a_exponent + b_exponent), error)[()]
    return error


def _fma(a, b, c):
    """Return a * b + c without rounding the product. NumPy has no fused multiply-add."""
    if np.result_type(a, b, c) == np.float32:
        a, b, c = (np.asarray(operand, np.float32) for operand in (a, b, c))
        return (a.astype(np.float64) * b + c).astype(np.float32)
    product = np.multiply(a, b)
    total = product + c
    lost = _two_sum_error(product, c, total) + _product_error(a, b)
    return np.where(np.isfinite(lost) & (lost != 0), total + lost, total)[()]


def _at(mask, values):
    """Return the values at the places where the mask is true, as a vector."""
    return np.broadcast_to(values, mask.shape)[mask]


def _put(values, mask, others):
    """Return a copy of the values, with the others at the places where the mask is true."""
    values = np.array(np.broadcast_to(values, mask.shape))
    values[mask] = others
    return values


def _filled(shape, values):
    """Return the values in a new array of this shape, or as a scalar if the shape is ()."""
    return np.array(np.broadcast_to(values, shape))[()]


def _after(start, terms):
    """Return the terms with the start in front of them, along the last axis."""
    joined = np.empty((*terms.shape[:-1], terms.shape[-1] + 1), terms.dtype)
    joined[..., 0] = start
    joined[..., 1:] = terms
    return joined


def _running(ufunc, start, terms):
    """Return the start and the partial result after each term, along the last axis."""
    partial = _after(start, terms)
    return ufunc.accumulate(partial, axis=-1, out=partial)


def _without_nan(entrants, worst):
    """Let a NaN lose every comparison, unless it is the first along the last axis."""
    is_skipped = np.isnan(entrants)
    is_skipped[..., 0] = False
    return np.where(is_skipped, worst, entrants)


def _compress(array, start, mask, values):
    """Store each value at the next free place from start on, which moves on only where the mask is true."""
    kept = values[mask]
    array[start : start + len(kept)] = kept
    if len(mask) and not mask[-1]:
        array[start + len(kept)] = values[-1]


def _strided(array, start, shape, steps):
    """Return a view that begins at a flat index, and goes on by so many elements along each axis."""
    if 0 in shape:
        return np.empty(shape, array.dtype)
    size = array.itemsize
    return np.ndarray(shape, array.dtype, array, start * size, [step * size for step in steps])


def _elementwise(function, x):
    """Apply a function of the math module to each element, since NumPy has no such function."""
    x = np.asarray(x)
    values = np.fromiter(map(function, x.ravel().tolist()), np.float64, x.size)
    return values.astype(x.dtype, copy=False).reshape(x.shape)[()]


def _erf(x):
    return _elementwise(math.erf, x)


def _erfc(x):
    return _elementwise(math.erfc, x)


def _lgamma(x):
    def one(x):
        try:
            return math.lgamma(x)
        except (OverflowError, ValueError):
            return math.inf

    return _elementwise(one, x)


def _tgamma(x):
    def one(x):
        try:
            return math.gamma(x)
        except (OverflowError, ValueError):
            return math.nan if x <= -1 else math.copysign(math.inf, x)

    return _elementwise(one, x)


def _fdim(a, b):
    return np.where(a <= b, 0, a - b)[()]


def _round(x):
    """Round to a whole number, and a tie away from zero."""
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)[()]


def _remainder(a, b):
    """Return a - n * b for the whole number n that is nearest to a / b, as IEEE 754 defines it."""
    dtype = np.result_type(a, b)
    a, size = np.asarray(a, dtype), np.abs(np.asarray(b, dtype))
    rest = np.fmod(np.abs(a), size)
    is_odd = np.fmod(np.abs(a), 2 * size) >= size
    rounds_up = (rest > size - rest) | ((rest == size - rest) & is_odd)
    rest = np.where(rounds_up, rest - size, rest)
    return np.where(np.signbit(a), -rest, rest)[()]
'''
# A helper stands after those that it calls.
HELPERS = {re.findall(r"^def (\w+)", each)[0]: each for each in _TEXT.strip().split("\n\n\n")}


def with_callees(names: Iterable[str]) -> list[str]:
    """Return these helpers and those that they call, in the order in which they are printed."""
    needed = set(names)
    for name in reversed(HELPERS):
        if name in needed:
            needed.update(re.findall(r"\b(_\w+)\(", HELPERS[name]))
    return [name for name in HELPERS if name in needed]
