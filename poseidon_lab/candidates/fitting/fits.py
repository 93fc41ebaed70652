"""Polynomial and rational fits of a function on an interval, as expressions of more and more terms.

A fit minimises the relative error at Chebyshev points, and is evaluated by Horner's rule with fused operations.
Near 0 it keeps the function's zero and symmetry, as a library's kernels do: the sine is x + x**3 * g(x**2).
"""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from poseidon_lab.candidates.fitting.minimax import ChebyshevFit, lawson, monomial_coefficients
from poseidon_lab.candidates.fitting.spans import Span, magnitude
from poseidon_lab.ir.expr import Expr, call, num, stamped, substitute, var
from poseidon_lab.ir.types import F64, Array, Type, convert, round_to
from poseidon_lab.reference.exact import exact_values
from poseidon_lab.targets.arrays import evaluate

# A function to be fitted is an expression in this variable.
X = var("<x>")
_ZERO = num(0)
_ONE = num(1)

# These bound the time spent on fitting. A longer fit is unlikely to beat a range reduction.
_MAX_DEGREE = 26
_MAX_RATIONAL_DEGREE = 10
# There are several points for each coefficient, so that the error between them is hardly greater. The error
# with rounding is then measured at other points.
_FITTED_POINTS = 128
_MEASURED_POINTS = 256
# A fit with under two digits is of no use, and an error below `_FINEST` is lost in binary64's rounding.
_COARSEST = 1e-2
_FINEST = 2.0**-57
# On a wider interval, or on one narrower than the reciprocal, the coefficients would overflow or underflow.
_MAX_WIDTH = 2.0**60
# A longer fit is offered only if it has this many times less error than all shorter ones.
_MIN_GAIN = 1.2
# Past the first few degrees, whose errors are erratic, fitting ends once `_PATIENCE` degrees have not halved
# the error.
_ERRATIC_DEGREES = 5
_PATIENCE = 4
# A fit's centre has this many bits relative to the interval's width, so that subtracting it is exact or nearly.
_CENTRE_BITS = 4
# This many binades below the interval's size, a function equals its leading term to all of binary64's digits.
_TINY_BINADES = 90
# A function's symmetry is tested at these shares of the interval's size, which are nothing special.
_SYMMETRY_PROBES = np.array([0.3, 0.9])


@dataclass(frozen=True)
class Fit:
    # It is typed, and over `X` in the same format.
    expr: Expr
    # The mean relative error over the interval, rounding included.
    error: float
    # The greatest relative error that is not due to rounding.
    truncation: float
    # Its size in words, such as "5 terms".
    how: str


class _RealFit(NamedTuple):
    """A fit with exact coefficients, which has no format yet."""

    expr: Expr
    truncation: float
    how: str


@dataclass(frozen=True)
class _Decomposition:
    """A way to write a function as `lead + factor * g(argument)`, so that only g need be fitted."""

    argument: Expr
    factor: Expr = _ONE
    lead: Expr = _ZERO

    def around(self, g: Expr) -> Expr:
        """Return the whole function, given an expression for g(argument)."""
        if self.lead is not _ZERO:
            return call("fma", self.factor, g, self.lead)
        return g if self.factor is _ONE else self.factor * g


@functools.lru_cache(maxsize=256)
def fits_of(function: Expr, lo: float, hi: float, type_: Type) -> list[Fit]:
    """Return fits in `type_` of a function of `X` on [lo, hi]: polynomials of rising degree, then rationals.

    There are none if the function is not smooth, or has a zero away from 0, near which no fit has a small
    relative error. Nor are there any if the interval is extremely wide or narrow.
    """
    if not 1 / _MAX_WIDTH < hi - lo < _MAX_WIDTH or round_to(lo, type_) == round_to(hi, type_):
        return []
    with np.errstate(all="ignore"):
        real_fits = _real_fits(function, lo, hi)
        if not real_fits:
            return []
        x = convert(np.random.default_rng(0).uniform(lo, hi, _MEASURED_POINTS), type_)
        exact = _exact(function, x)
        fits = []
        for fit in real_fits:
            (typed,) = stamped([substitute(fit.expr, {X: var(X.value, type_)})], type_)
            error = float(np.mean(np.abs((evaluate(typed, {X.value: x}, type_) - exact) / exact)))
            if error < _COARSEST:
                fits.append(Fit(typed, error, fit.truncation, fit.how))
    return fits


@functools.lru_cache(maxsize=256)
def real_number(constant: Expr) -> Fraction:
    """Return the value of an expression without variables to about 150 bits, as a sum of three floats."""
    total = Fraction(0)
    for _ in range(3):
        total += Fraction(_exact(constant - total, np.zeros(1))[0])
    return total


def _exact(function: Expr, x: Array) -> Array:
    return exact_values(function, {X.value: x}, F64)


def _computed(function: Expr, x: Array) -> Array:
    return evaluate(function, {X.value: x}, F64)


def _chebyshev_points(lo: float, hi: float) -> Array:
    return (lo + hi) / 2 + (hi - lo) / 2 * chebyshev.chebpts1(_FITTED_POINTS)


def _power_of_x(exponent: int) -> Expr:
    if exponent == 0:
        return _ONE
    return functools.reduce(Expr.__mul__, [X] * exponent)


def _decomposition_and_points(function: Expr, lo: float, hi: float) -> tuple[_Decomposition, Array]:
    """Return how to decompose a function for a fit on [lo, hi], and the values of x at which to fit it.

    Near 0 the decomposition keeps the function's zero and symmetry. Elsewhere the fit is in x minus a round centre.
    """
    reach = magnitude((lo, hi))
    half_width = (hi - lo) / 2
    is_near_zero = lo < half_width and -half_width < hi
    decomposition = _decomposition_at_zero(function, reach) if is_near_zero else None
    if decomposition is None:
        quantum = 2.0 ** (math.frexp(hi - lo)[1] - _CENTRE_BITS)
        centre = round((lo + hi) / 2 / quantum) * quantum
        return _Decomposition(X - centre if centre else X), _chebyshev_points(lo, hi)
    if decomposition.argument is X:
        return decomposition, _chebyshev_points(lo, hi)
    # An even or odd function is fitted in x**2, and so on the positive side only.
    nearest = max(0.0, lo, -hi)
    return decomposition, np.sqrt(_chebyshev_points(nearest * nearest, reach * reach))


def _decomposition_at_zero(function: Expr, reach: float) -> _Decomposition | None:
    """Return a decomposition that keeps the function's zero at 0 and its symmetry, if it has either.

    Small arguments then keep their relative accuracy. The result is None unless the function begins like
    c * x**n, with n from 0 to 3. `reach` is the greatest |x| that matters.
    """
    tiny = 2.0 ** (math.frexp(reach)[1] - _TINY_BINADES)
    probes = _SYMMETRY_PROBES * reach
    at_tiny, at_twice_tiny, *at_probes = _exact(function, np.r_[tiny, 2 * tiny, probes, -probes])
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
        return _Decomposition(argument, factor=argument, lead=num(coefficient))
    if coefficient == 1:
        return _Decomposition(argument, factor=_power_of_x(order + step), lead=_power_of_x(order))
    return _Decomposition(argument, factor=_power_of_x(order))


@dataclass(frozen=True)
class _Samples:
    """The function g of a decomposition, at the points where it is fitted."""

    decomposition: _Decomposition
    # The span of the decomposition's argument, and its Chebyshev polynomials at each point.
    span: Span
    basis: Array
    target: Array
    # This turns an error in g into the relative error of the whole function.
    weight: Array


def _sample(function: Expr, lo: float, hi: float) -> _Samples | None:
    """Return the samples of g to fit on [lo, hi].

    The result is None if the function is not finite there, has a zero that its decomposition does not keep, or if
    all the points round to one argument.
    """
    decomposition, x = _decomposition_and_points(function, lo, hi)
    argument = _computed(decomposition.argument, x)
    values = _exact(function, x)
    target = _exact((function - decomposition.lead) / decomposition.factor, x)
    weight = np.abs(_computed(decomposition.factor, x) / values)
    leading_term = decomposition.factor if decomposition.lead is _ZERO else decomposition.lead
    relative_signs = np.sign(values) * np.sign(_computed(leading_term, x))
    changes_sign = np.ptp(relative_signs) != 0
    if not np.isfinite([weight, target]).all() or changes_sign or np.ptp(argument) == 0:
        return None
    least = float(argument.min())
    greatest = float(argument.max())
    basis = chebyshev.chebvander((2 * argument - (least + greatest)) / (greatest - least), _MAX_DEGREE)
    return _Samples(decomposition, (least, greatest), basis, target, weight)


@functools.lru_cache(maxsize=256)
def _real_fits(function: Expr, lo: float, hi: float) -> list[_RealFit]:
    """Return the polynomials and then the rationals that fit on [lo, hi], before rounding to any format."""
    samples = _sample(function, lo, hi)
    if samples is None:
        return []
    return [*_improving_fits(samples, rational=False), *_improving_fits(samples, rational=True)]


def _improving_fits(samples: _Samples, *, rational: bool) -> Iterator[_RealFit]:
    """Yield fits of rising degree, each clearly better than those before, until more terms no longer help."""
    degrees = range(1, _MAX_RATIONAL_DEGREE + 1) if rational else range(_MAX_DEGREE + 1)
    # No fit can be closer than the rounding of the values that it is fitted to.
    noise = max(_FINEST, float(np.abs(samples.target * samples.weight).max()) * math.ulp(1.0))
    errors = [math.inf] * _PATIENCE
    for degree in degrees:
        denominator_degree = degree if rational else 0
        fit = lawson(samples.basis[:, : degree + 1], samples.target, samples.weight, denominator_degree)
        if fit.error < min(_COARSEST, min(errors) / _MIN_GAIN):
            how = f"a rational of degrees {degree} and {degree}" if rational else f"{degree + 1} terms"
            yield _RealFit(_as_expression(fit, samples), fit.error, how)
        has_stalled = degree > _ERRATIC_DEGREES and fit.error > errors[-_PATIENCE] / 2
        if fit.error < noise or has_stalled:
            return
        errors.append(fit.error)


def _as_expression(fit: ChebyshevFit, samples: _Samples) -> Expr:
    """Return the whole function with `fit` for g. A rational is scaled so that its denominator begins with 1."""
    numerator = monomial_coefficients(fit.numerator, *samples.span)
    denominator = monomial_coefficients(fit.denominator, *samples.span)
    scale = denominator[0]
    if scale != 1:
        numerator = [c / scale for c in numerator]
    g = _horner(numerator, samples.decomposition.argument)
    if len(denominator) > 1:
        g = g / _horner([c / scale for c in denominator], samples.decomposition.argument)
    return samples.decomposition.around(g)


def _horner(coefficients: Sequence[Fraction], argument: Expr) -> Expr:
    """Return the polynomial with these coefficients, the constant one first."""
    result = num(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = call("fma", result, argument, coefficient)
    return result
