"""Roots, powers, exponentials, logarithms, and the circular and hyperbolic functions of a complex number."""

import math
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial.library.complex_functions.arithmetic import divide, multiply, whole_power
from poseidon_lab.frontends.partial.library.complex_functions.parts import (
    Number,
    constant,
    imaginary_part,
    is_complex,
    settled,
)
from poseidon_lab.frontends.partial.library.table import defines_complex_element

# NumPy and CPython multiply out whole powers below this one. Larger ones lose less in polar form.
_LARGE_POWER = 100
# The square of this lifts every subnormal number of either format into the normal range.
_ROOT_OF_LIFT = 2.0**30


def _limits(part: Number) -> Any:
    return np.finfo(np.float32) if isinstance(part, np.float32) else np.finfo(np.float64)


def _overflows_exp(x: Number) -> Number:
    return x > math.floor(math.log(_limits(x).max))


def swapped(z: Number) -> Number:
    """Exchange the parts. That turns an odd hyperbolic function into its circular twin, and changes no sign."""
    return complex(z.imag, z.real)


def _larger_part_of_root(x: Number, y: Number) -> Number:
    return np.sqrt((abs(x) + np.hypot(x, y)) / 2)


@defines_complex_element("numpy.sqrt")
def sqrt(z: Number) -> Number:
    x = z.real
    y = z.imag
    size = abs(x) + abs(y)
    if size > float(_limits(x).max) / 2:
        if np.isinf(y):
            return complex(abs(y), y)
        larger = 2 * _larger_part_of_root(x / 4, y / 4)
    elif size < 4 * float(_limits(x).smallest_normal):
        if size == 0:
            return complex(size, y)
        larger = _larger_part_of_root(x * _ROOT_OF_LIFT**2, y * _ROOT_OF_LIFT**2) / _ROOT_OF_LIFT
    else:
        larger = _larger_part_of_root(x, y)
    smaller = abs(y) / (2 * larger)
    if x < 0:
        return complex(smaller, np.copysign(larger, y))
    return complex(larger, np.copysign(smaller, y))


def _from_polar(modulus: Number, angle: Number) -> Number:
    return complex(modulus * np.cos(angle), modulus * np.sin(angle))


def _from_huge_polar(factor: Number, other_factor: Number, angle: Number) -> Number:
    """Return the number whose modulus is a product that may overflow, although a part does not."""
    if angle == 0:
        return complex(factor * other_factor, angle)
    return complex(factor * np.cos(angle) * other_factor, factor * np.sin(angle) * other_factor)


@defines_complex_element("numpy.exp")
def exp(z: Number) -> Number:
    if constant(z.real) == 0:
        return complex(np.cos(z.imag), np.sin(z.imag))
    if _overflows_exp(z.real):
        root = np.exp(z.real / 2)
        return _from_huge_polar(root, root, z.imag)
    return _from_polar(np.exp(z.real), z.imag)


@defines_complex_element("numpy.exp2")
def exp2(z: Number) -> Number:
    return exp(complex(z.real * math.log(2), z.imag * math.log(2)))


@defines_complex_element("numpy.expm1")
def expm1(z: Number) -> Number:
    if _overflows_exp(z.real):
        power = exp(z)
        return complex(power.real - 1, power.imag)
    half_sine = np.sin(z.imag / 2)
    real = np.expm1(z.real) * np.cos(z.imag) - 2 * half_sine * half_sine
    return complex(real, np.exp(z.real) * np.sin(z.imag))


def log_of_modulus(x: Number, y: Number) -> Number:
    """Return log(hypot(x, y)) without the modulus, which may overflow, and which rounds to 1 near z = 1."""
    larger = np.maximum(abs(x), abs(y))
    if larger == 0 or larger == np.inf:
        return np.log(larger)
    ratio = np.minimum(abs(x), abs(y)) / larger
    return np.log(larger) + np.log1p(ratio * ratio) / 2


@defines_complex_element("numpy.log")
def log(z: Number) -> Number:
    return complex(log_of_modulus(z.real, z.imag), np.arctan2(z.imag, z.real))


@defines_complex_element("numpy.log2")
def log2(z: Number) -> Number:
    natural = log(z)
    return complex(natural.real / math.log(2), natural.imag / math.log(2))


@defines_complex_element("numpy.log10")
def log10(z: Number) -> Number:
    natural = log(z)
    return complex(natural.real / math.log(10), natural.imag / math.log(10))


@defines_complex_element("numpy.log1p")
def log1p(z: Number) -> Number:
    """Round 1 + z first, as NumPy does. A study then shows the digits that the user's function loses at a small z."""
    return log(complex(1 + z.real, z.imag))


@defines_complex_element("numpy.power", "numpy.float_power")
def power(base: Number, exponent: Number) -> Number:
    z = complex(base.real, imaginary_part(base))
    n = settled(exponent.real)
    is_real = settled(imaginary_part(exponent)) == 0
    if constant(n) == 0.5 and is_real:
        return sqrt(z)
    if is_real and abs(n) < _LARGE_POWER and n == np.rint(n):
        if n == 0:
            return _like(z, 1.0, 0.0)
        product = whole_power(z, int(abs(n)))
        return product if n > 0 else divide(1.0, product)
    if z.real == 0 and z.imag == 0:
        return _like(z, 0.0, 0.0) if n > 0 else _like(z, np.nan, np.nan)
    if is_complex(exponent):
        return exp(multiply(exponent, log(z)))
    return _from_polar(np.power(np.hypot(z.real, z.imag), n), n * np.arctan2(z.imag, z.real))


def _like(z: Number, real: float, imag: float) -> Number:
    """Return a constant in the format of z."""
    if isinstance(z.real, np.float32):
        return np.complex64(complex(real, imag))
    return complex(real, imag)


def _half_of_huge_exp(x: Number, y: Number) -> Number:
    """Return exp(|x| + iy) / 2. Where exp(|x|) overflows, that is all of cosh and sinh but 1e-76 of them."""
    root = np.exp(abs(x) / 2)
    return _from_huge_polar(root / 2, root, y)


@defines_complex_element("numpy.sinh")
def sinh(z: Number) -> Number:
    if _overflows_exp(abs(z.real)):
        half = _half_of_huge_exp(z.real, z.imag)
        return half if z.real > 0 else complex(-half.real, half.imag)
    return complex(np.sinh(z.real) * np.cos(z.imag), np.cosh(z.real) * np.sin(z.imag))


@defines_complex_element("numpy.cosh")
def cosh(z: Number) -> Number:
    if _overflows_exp(abs(z.real)):
        half = _half_of_huge_exp(z.real, z.imag)
        return half if z.real > 0 else complex(half.real, -half.imag)
    return complex(np.cosh(z.real) * np.cos(z.imag), np.sinh(z.real) * np.sin(z.imag))


@defines_complex_element("numpy.tanh")
def tanh(z: Number) -> Number:
    """Return (sinh 2x + i sin 2y) / (cosh 2x + cos 2y), scaled by exp(-2|x|) and written so that nothing cancels."""
    decay = np.exp(-2 * abs(z.real))
    complement = -np.expm1(-2 * abs(z.real))
    cosine = np.cos(z.imag)
    divisor = complement * complement + 4 * decay * cosine * cosine
    real = complement * (1 + decay) / divisor
    return complex(np.copysign(real, z.real), 4 * decay * np.sin(z.imag) * cosine / divisor)


@defines_complex_element("numpy.sin")
def sin(z: Number) -> Number:
    return swapped(sinh(swapped(z)))


@defines_complex_element("numpy.cos")
def cos(z: Number) -> Number:
    return cosh(complex(-z.imag, z.real))


@defines_complex_element("numpy.tan")
def tan(z: Number) -> Number:
    return swapped(tanh(swapped(z)))
