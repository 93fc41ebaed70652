"""The inverse circular and hyperbolic functions of a complex number.

The formulas follow Kahan, "Branch Cuts for Complex Elementary Functions" (1987). His rely on negating a zero, which
has no effect over the reals. So these work in the upper half plane, and restore the sign at the end.
"""

import numpy as np

from poseidon_lab.frontends.partial.library.complex_functions.elementary import log_of_modulus, sqrt, swapped
from poseidon_lab.frontends.partial.library.complex_functions.parts import Number
from poseidon_lab.frontends.partial.library.table import defines_complex_element


def _roots(z: Number) -> tuple[Number, Number]:
    """Return sqrt(1 - z) and sqrt(1 + z), each mirrored into the upper half plane."""
    return sqrt(complex(1 - z.real, abs(z.imag))), sqrt(complex(1 + z.real, abs(z.imag)))


def _height(below: Number, above: Number) -> Number:
    """Return the size of the imaginary part of arcsin z and arccos z, given the `_roots` of z."""
    return np.arcsinh(below.real * above.imag + below.imag * above.real)


@defines_complex_element("numpy.arcsin")
def arcsin(z: Number) -> Number:
    below, above = _roots(z)
    real = np.arctan2(z.real, below.real * above.real + below.imag * above.imag)
    return complex(real, np.copysign(_height(below, above), z.imag))


@defines_complex_element("numpy.arccos")
def arccos(z: Number) -> Number:
    below, above = _roots(z)
    return complex(2 * np.arctan2(below.real, above.real), -np.copysign(_height(below, above), z.imag))


@defines_complex_element("numpy.arccosh")
def arccosh(z: Number) -> Number:
    below, above = _roots(z)
    return complex(_height(below, above), np.copysign(2 * np.arctan2(below.real, above.real), z.imag))


@defines_complex_element("numpy.arctanh")
def arctanh(z: Number) -> Number:
    x = abs(z.real)
    y = z.imag
    distance = np.hypot(1 - x, y)
    # Near the pole at 1, the two logarithms do not cancel. Elsewhere, dividing by the distance prevents overflow.
    if distance < 0.5:
        real = (log_of_modulus(1 + x, y) - log_of_modulus(1 - x, y)) / 2
        angle = np.arctan2(2 * y, (1 - x) * (1 + x) - y * y)
    else:
        real = np.log1p(4 * (x / distance) / distance) / 4
        sine = y / distance
        angle = np.arctan2(2 * sine, (1 - x) / distance * (1 + x) - sine * y)
    return complex(np.copysign(real, z.real), angle / 2)


@defines_complex_element("numpy.arcsinh")
def arcsinh(z: Number) -> Number:
    return swapped(arcsin(swapped(z)))


@defines_complex_element("numpy.arctan")
def arctan(z: Number) -> Number:
    return swapped(arctanh(swapped(z)))
