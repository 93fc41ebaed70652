"""Sums, products, quotients and tests of complex numbers. One operand of a binary operator may be real."""

import numpy as np

from poseidon_lab.frontends.partial.library.complex_functions.parts import (
    Number,
    constant,
    imaginary_part,
    is_idle_zero,
    minus,
    over,
    plus,
    settled,
    times,
)
from poseidon_lab.frontends.partial.library.table import defines_complex_element


@defines_complex_element("numpy.add")
def add(a: Number, b: Number) -> Number:
    return complex(plus(a.real, b.real), plus(imaginary_part(a), imaginary_part(b)))


@defines_complex_element("numpy.subtract")
def subtract(a: Number, b: Number) -> Number:
    return complex(minus(a.real, b.real), minus(imaginary_part(a), imaginary_part(b)))


@defines_complex_element("numpy.multiply")
def multiply(a: Number, b: Number) -> Number:
    real = minus(times(a.real, b.real), times(imaginary_part(a), imaginary_part(b)))
    imag = plus(times(a.real, imaginary_part(b)), times(imaginary_part(a), b.real))
    return complex(real, imag)


@defines_complex_element("numpy.square")
def square(z: Number) -> Number:
    real = minus(times(z.real, z.real), times(z.imag, z.imag))
    return complex(real, times(2.0, times(z.real, z.imag)))


@defines_complex_element("numpy.divide")
def divide(a: Number, b: Number) -> Number:
    """Divide without squaring the divisor, as in Smith, "Algorithm 116: Complex Division" (1962)."""
    x = a.real
    y = imaginary_part(a)
    # The divisor's parts are exchanged below if these names turn out to be wrong.
    larger = settled(b.real)
    smaller = settled(imaginary_part(b))
    if is_idle_zero(smaller):
        return complex(over(x, larger), over(y, larger))
    if is_idle_zero(larger):
        return complex(over(y, smaller), -over(x, smaller))
    if constant(smaller) != 0 and abs(larger) < abs(smaller):
        # Both operands are multiplied by -i.
        x, y = y, -x
        larger, smaller = smaller, -larger
    if larger == 0:
        return complex(x / abs(larger), y / abs(larger))
    ratio = smaller / larger
    divisor = larger + smaller * ratio
    return complex((x + y * ratio) / divisor, (y - x * ratio) / divisor)


@defines_complex_element("numpy.reciprocal")
def reciprocal(z: Number) -> Number:
    if abs(z.imag) <= abs(z.real):
        ratio = z.imag / z.real
        divisor = z.real + z.imag * ratio
        return complex(1 / divisor, -ratio / divisor)
    ratio = z.real / z.imag
    divisor = z.imag + z.real * ratio
    return complex(ratio / divisor, -1 / divisor)


def whole_power(z: Number, exponent: int) -> Number:
    """Return z to a power of 1 or more, by repeated squaring."""
    factor = complex(z.real, z.imag)
    while exponent % 2 == 0:
        factor = square(factor)
        exponent //= 2
    product = factor
    while exponent > 1:
        factor = square(factor)
        exponent //= 2
        if exponent % 2 == 1:
            product = multiply(product, factor)
    return product


@defines_complex_element("numpy.negative")
def negative(z: Number) -> Number:
    return complex(-z.real, -z.imag)


@defines_complex_element("numpy.positive")
def positive(z: Number) -> Number:
    return z


@defines_complex_element("numpy.conjugate")
def conjugate(z: Number) -> Number:
    return complex(z.real, -z.imag)


@defines_complex_element("numpy.absolute")
def absolute(z: Number) -> Number:
    return np.hypot(z.real, z.imag)


@defines_complex_element("numpy.sign")
def sign(z: Number) -> Number:
    modulus = absolute(z)
    if modulus == 0:
        return complex(modulus, modulus)
    return complex(z.real / modulus, z.imag / modulus)


@defines_complex_element("numpy.rint")
def rint(z: Number) -> Number:
    return complex(np.rint(z.real), np.rint(z.imag))


@defines_complex_element("numpy.equal")
def equal(a: Number, b: Number) -> Number:
    return (a.real == b.real) & (a.imag == b.imag)


@defines_complex_element("numpy.not_equal")
def not_equal(a: Number, b: Number) -> Number:
    return (a.real != b.real) | (a.imag != b.imag)


@defines_complex_element("numpy.less")
def less(a: Number, b: Number) -> Number:
    """NumPy orders complex numbers by their real parts, and then by their imaginary parts. A NaN has no place."""
    by_real_parts = (a.real < b.real) & ~np.isnan(a.imag) & ~np.isnan(b.imag)
    return by_real_parts | ((a.real == b.real) & (a.imag < b.imag))


@defines_complex_element("numpy.less_equal")
def less_equal(a: Number, b: Number) -> Number:
    return less(a, b) | equal(a, b)


@defines_complex_element("numpy.greater")
def greater(a: Number, b: Number) -> Number:
    return less(b, a)


@defines_complex_element("numpy.greater_equal")
def greater_equal(a: Number, b: Number) -> Number:
    return less_equal(b, a)


@defines_complex_element("numpy.isnan")
def isnan(z: Number) -> Number:
    return np.isnan(z.real) | np.isnan(z.imag)


@defines_complex_element("numpy.isinf")
def isinf(z: Number) -> Number:
    return np.isinf(z.real) | np.isinf(z.imag)


@defines_complex_element("numpy.isfinite")
def isfinite(z: Number) -> Number:
    return np.isfinite(z.real) & np.isfinite(z.imag)
