"""Takes out of a function what a fit should keep exactly: its zeros, its leading term at 0, and its symmetry.

What is left is smooth and has one sign, so a fit of it has a small relative error everywhere. The sine near 0 is
x + x**3 * g(x**2), as in a library's kernels, and the logarithm around 1 is (x - 1) * g(x).
"""

import functools
import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.polynomial import chebyshev

from poseidon_lab.candidates.fitting.spans import magnitude
from poseidon_lab.ir.expr import Expr, call, num, substitute, var
from poseidon_lab.ir.types import F32, F64, Array, round_to
from poseidon_lab.reference.exact import exact_values
from poseidon_lab.targets.arrays import evaluate

# A function to be fitted is an expression in this variable.
X = var("<x>")
_ZERO = num(0)
_ONE = num(1)

# There are several points for each coefficient, so that the error between them is hardly greater.
_FITTED_POINTS = 128
# This many binades below the interval's size, a function equals its leading term to all of binary64's digits.
_TINY_BINADES = 90
# A function's symmetry is tested at these shares of the interval's size, which are nothing special.
_SYMMETRY_PROBES = np.array([0.3, 0.9])
# Each zero costs three operations, so a function with more than these is better served by a range reduction.
_MAX_ZEROS = 2
# The secant method gets from neighbouring points to a simple zero's 100 bits in fewer steps than this.
_MAX_SECANT_STEPS = 12
_ZERO_BITS = 100


@dataclass(frozen=True)
class Decomposition:
    """A way to write a function as `lead + factor * g(argument)`, so that only g need be fitted."""

    # This is x, or x**2 for a function that is even or odd.
    argument: Expr
    factor: Expr = _ONE
    lead: Expr = _ZERO

    def around(self, g: Expr) -> Expr:
        """Return the whole function, given an expression for g(argument)."""
        if self.lead is not _ZERO:
            return call("fma", self.factor, g, self.lead)
        return g if self.factor is _ONE else self.factor * g

    @property
    def leading_term(self) -> Expr:
        return self.factor if self.lead is _ZERO else self.lead


def exact(function: Expr, x: Array) -> Array:
    return exact_values(function, {X.value: x}, F64)


def computed(function: Expr, x: Array) -> Array:
    return evaluate(function, {X.value: x}, F64)


def decomposed(function: Expr, lo: float, hi: float) -> tuple[Decomposition, Array, Array] | None:
    """Return a decomposition of a function of `X` on [lo, hi], the points at which to fit, and the function there.

    The result is None if the function is not finite at those points, has a pole between them, or has many zeros.
    """
    half_width = (hi - lo) / 2
    is_near_zero = lo < half_width and -half_width < hi
    at_zero = _at_zero(function, magnitude((lo, hi))) if is_near_zero else None
    decomposition = at_zero or Decomposition(X)
    if decomposition.argument is X:
        x = _chebyshev_points(lo, hi)
    else:
        # An even or odd function is fitted in x**2, and so on the positive side only.
        x = np.sqrt(_chebyshev_points(max(0.0, lo, -hi) ** 2, magnitude((lo, hi)) ** 2))
    values = exact(function, x)
    signs = np.sign(values) * np.sign(computed(decomposition.leading_term, x))
    crossings = np.flatnonzero(np.diff(signs))
    if not np.isfinite(values).all() or len(crossings) > _MAX_ZEROS:
        return None
    for crossing in crossings:
        zero = _zero_between(function, x[crossing : crossing + 2], values[crossing : crossing + 2])
        if zero is None:
            return None
        decomposition = _with_zero(decomposition, zero)
    return decomposition, x, values


def _chebyshev_points(lo: float, hi: float) -> Array:
    return (lo + hi) / 2 + (hi - lo) / 2 * chebyshev.chebpts1(_FITTED_POINTS)


def _power_of_x(exponent: int) -> Expr:
    if exponent == 0:
        return _ONE
    return functools.reduce(Expr.__mul__, [X] * exponent)


def _at_zero(function: Expr, reach: float) -> Decomposition | None:
    """Return a decomposition that keeps the function's zero at 0 and its symmetry, if it has either.

    Small arguments then keep their relative accuracy. The result is None unless the function begins like
    c * x**n, with n from 0 to 3. `reach` is the greatest |x| that matters.
    """
    tiny = 2.0 ** (math.frexp(reach)[1] - _TINY_BINADES)
    probes = _SYMMETRY_PROBES * reach
    at_tiny, at_twice_tiny, *at_probes = exact(function, np.r_[tiny, 2 * tiny, probes, -probes])
    if not at_tiny or not np.isfinite([at_tiny, at_twice_tiny]).all():
        return None
    # Doubling a tiny x multiplies c * x**n by 2**n.
    growth = at_twice_tiny / at_tiny
    if growth not in (1, 2, 4, 8):
        return None
    order = int(math.log2(growth))
    on_the_right, on_the_left = np.split(np.array(at_probes), 2)
    is_even_or_odd = np.array_equal(on_the_left, on_the_right * (-1) ** order)
    step = 2 if is_even_or_odd else 1
    argument = _power_of_x(step)
    # A leading term that is exact is added last, and then the fit's own rounding errors are scaled down.
    coefficient = at_tiny / tiny**order
    is_power_of_two = abs(math.frexp(coefficient)[0]) == 0.5
    if order == 0 and is_power_of_two:
        return Decomposition(argument, factor=argument, lead=num(coefficient))
    if coefficient == 1:
        return Decomposition(argument, factor=_power_of_x(order + step), lead=_power_of_x(order))
    return Decomposition(argument, factor=_power_of_x(order))


def _zero_between(function: Expr, ends: Array, values: Array) -> Fraction | None:
    """Return the simple zero between two points with values of opposite signs, or None if there is none.

    It is found by the secant method, on exact values at points that have twice a float's digits.
    """
    lo, hi = map(Fraction, ends)
    earlier, latest = lo, hi
    at_earlier, at_latest = map(float, values)
    shifted = substitute(function, {X: X + var("<low>")})
    for _ in range(_MAX_SECANT_STEPS):
        if at_latest == at_earlier or not math.isfinite(at_latest):
            return None
        step = (latest - earlier) * Fraction(at_latest) / (Fraction(at_latest) - Fraction(at_earlier))
        high = float(latest - step)
        low = float(latest - step - Fraction(high))
        earlier, latest = latest, Fraction(high) + Fraction(low)
        if not lo <= latest <= hi:
            return None
        if abs(step) <= (hi - lo) / 2**_ZERO_BITS:
            return latest
        at_earlier = at_latest
        (at_latest,) = exact_values(
            shifted, {X.value: np.array([high]), "<low>": np.array([low])}, F64
        ).tolist()
    return None


def _with_zero(decomposition: Decomposition, zero: Fraction) -> Decomposition:
    """Return the decomposition with a factor that vanishes at `zero`, and at its mirror image if there is one.

    The zero is subtracted in two parts. The first suits either format, so near the zero that difference is exact.
    """
    is_symmetric = decomposition.argument is not X
    place = zero * zero if is_symmetric else zero
    high = Fraction(round_to(place, F32))
    factor = call("fma", X, X, -high) if is_symmetric else X - high
    if low := round_to(place - high, F64):
        factor = factor - low
    leading_term = decomposition.leading_term
    if leading_term.args or leading_term is X:
        factor = leading_term * factor
    return Decomposition(decomposition.argument, factor)
