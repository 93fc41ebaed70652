"""Sums, products, quotients and tests of complex numbers.

An operand of a binary operator may be real. NumPy gives it an imaginary part of +0, which decides the sign of a part
that comes out as zero, and with it the side of a branch cut: sqrt(-1 * (4 + 0j)) is 2j.
"""

from typing import Any, TypeAlias

import numpy as np

from poseidon_lab.frontends.partial.library.table import defines_complex_element

# This is a number of Python's or of NumPy's, in either format.
Number: TypeAlias = Any


def is_complex(number: Number) -> bool:
    return isinstance(number, complex | np.complexfloating)


def imaginary_part(number: Number) -> Number:
    return number.imag if is_complex(number) else 0.0


@defines_complex_element("numpy.add")
def add(a: Number, b: Number) -> Number:
    return complex(a.real + b.real, imaginary_part(a) + imaginary_part(b))


@defines_complex_element("numpy.subtract")
def subtract(a: Number, b: Number) -> Number:
    return complex(a.real - b.real, imaginary_part(a) - imaginary_part(b))


@defines_complex_element("numpy.multiply")
def multiply(a: Number, b: Number) -> Number:
    real = a.real * b.real - imaginary_part(a) * imaginary_part(b)
    imag = a.real * imaginary_part(b) + imaginary_part(a) * b.real
    return complex(real, imag)


@defines_complex_element("numpy.square")
def square(z: Number) -> Number:
    return complex(z.real * z.real - z.imag * z.imag, 2 * (z.real * z.imag))


@defines_complex_element("numpy.divide")
def divide(a: Number, b: Number) -> Number:
    """Divide without squaring the divisor, as in Smith, "Algorithm 116: Complex Division" (1962)."""
    x = a.real
    y = imaginary_part(a)
    larger = b.real
    smaller = imaginary_part(b)
    if is_complex(b) and abs(larger) < abs(smaller):
        # Both operands are multiplied by -i.
        x, y = y, -x
        larger, smaller = smaller, -larger
    if larger == 0:
        return complex(x / abs(larger), y / abs(smaller))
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


@defines_complex_element("numpy.isnan")
def isnan(z: Number) -> Number:
    return np.isnan(z.real) | np.isnan(z.imag)


@defines_complex_element("numpy.isinf")
def isinf(z: Number) -> Number:
    return np.isinf(z.real) | np.isinf(z.imag)


@defines_complex_element("numpy.isfinite")
def isfinite(z: Number) -> Number:
    return np.isfinite(z.real) & np.isfinite(z.imag)
