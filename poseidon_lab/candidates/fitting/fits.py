"""Polynomial and rational fits of a function on an interval, as expressions of more and more terms.

A fit minimises the relative error at Chebyshev points, and is evaluated by Horner's rule with fused operations.
It is written about the origin at which its terms cancel least.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from poseidon_lab.candidates.fitting.decompositions import Decomposition, X, computed, decomposed, exact
from poseidon_lab.candidates.fitting.minimax import ChebyshevFit, lawson, monomial_coefficients
from poseidon_lab.candidates.fitting.spans import Span
from poseidon_lab.ir.expr import Expr, call, num, stamped, substitute, var
from poseidon_lab.ir.types import F32, F64, Array, Type, convert, round_to
from poseidon_lab.targets.arrays import evaluate

__all__ = ["Fit", "X", "fits_of", "real_number"]

# These bound the time spent on fitting. A longer fit is unlikely to beat a range reduction.
_MAX_DEGREE = 26
_MAX_RATIONAL_DEGREE = 10
# The error with rounding is measured at this many points, other than those of the fit.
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
# A fit's origin has this many bits relative to the interval's width, so that subtracting it is exact or nearly.
_ORIGIN_BITS = 4
# An origin other than 0 costs a subtraction, so it must make the terms cancel this many times less.
_WORTH_A_SHIFT = 1.5
# From this many terms on, waiting for each step of Horner's rule costs more than the square that a split needs.
_SPLIT_FROM = 13
_UNSPLIT_TERMS = 3
# A function that binary64 computes to this relative error can stand in for its exact values, for a fit in binary32.
_AS_GOOD_AS_EXACT = 1e-11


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


@functools.lru_cache(maxsize=256)
def fits_of(function: Expr, lo: float, hi: float, type_: Type) -> list[Fit]:
    """Return fits in `type_` of a function of `X` on [lo, hi]: polynomials of rising degree, then rationals.

    There are none if the function is not smooth, or has many zeros. Nor are there any if the interval is extremely
    wide or narrow.
    """
    if not 1 / _MAX_WIDTH < hi - lo < _MAX_WIDTH or round_to(lo, type_) == round_to(hi, type_):
        return []
    with np.errstate(all="ignore"):
        real_fits = _real_fits(function, lo, hi)
        if not real_fits:
            return []
        x, values = _measuring_points(function, lo, hi, type_)
        fits = []
        for fit in real_fits:
            (typed,) = stamped([substitute(fit.expr, {X: var(X.value, type_)})], type_)
            error = float(np.mean(np.abs((evaluate(typed, {X.value: x}, type_) - values) / values)))
            if error < _COARSEST:
                fits.append(Fit(typed, error, fit.truncation, fit.how))
    return fits


@functools.lru_cache(maxsize=256)
def _measuring_points(function: Expr, lo: float, hi: float, type_: Type) -> tuple[Array, Array]:
    """Return random points in a format, and the function's values there, to many more digits than a fit has."""
    x = convert(np.random.default_rng(0).uniform(lo, hi, _MEASURED_POINTS), type_)
    if type_ is F32:
        wide, values = _measuring_points(function, lo, hi, F64)
        if np.abs(computed(function, wide) / values - 1).max() < _AS_GOOD_AS_EXACT:
            return x, computed(function, x)
    return x, exact(function, x)


@functools.lru_cache(maxsize=256)
def real_number(constant: Expr) -> Fraction:
    """Return the value of an expression without variables to about 150 bits, as a sum of three floats."""
    total = Fraction(0)
    for _ in range(3):
        total += Fraction(exact(constant - total, np.zeros(1))[0])
    return total


class _Origin(NamedTuple):
    """A value of the argument about which a fit may be written, with what it takes to judge that."""

    value: float
    # This turns Chebyshev coefficients into those of the powers of the distance from the origin, in half widths.
    to_powers: Array
    # These are the sizes of those powers at each point.
    powers: Array


@dataclass(frozen=True)
class _Samples:
    """The function g of a decomposition, at the points where it is fitted."""

    decomposition: Decomposition
    # The span of the decomposition's argument, and its Chebyshev polynomials at each point.
    span: Span
    basis: Array
    target: Array
    # This turns an error in g into the relative error of the whole function.
    weight: Array
    # The first of these is 0.
    origins: Sequence[_Origin]


def _sample(function: Expr, lo: float, hi: float) -> _Samples | None:
    """Return the samples of g to fit on [lo, hi], or None if there is no such g, or the points round to one."""
    found = decomposed(function, lo, hi)
    if found is None:
        return None
    decomposition, x, values = found
    argument = computed(decomposition.argument, x)
    if decomposition.around(X) is X:
        target = values
    else:
        target = exact((function - decomposition.lead) / decomposition.factor, x)
    weight = np.abs(computed(decomposition.factor, x) / values)
    if not np.isfinite([weight, target]).all() or np.ptp(argument) == 0:
        return None
    least = float(argument.min())
    greatest = float(argument.max())
    basis = chebyshev.chebvander((2 * argument - (least + greatest)) / (greatest - least), _MAX_DEGREE)
    return _Samples(
        decomposition, (least, greatest), basis, target, weight, _origins(argument, least, greatest)
    )


def _origins(argument: Array, least: float, greatest: float) -> list[_Origin]:
    """Return 0, and round numbers at the middle and at the ends of the argument's span."""
    middle = (least + greatest) / 2
    half_width = (greatest - least) / 2
    quantum = 2.0 ** (math.frexp(2 * half_width)[1] - _ORIGIN_BITS)
    steps = (0, round(middle / quantum), math.floor(least / quantum), math.ceil(greatest / quantum))
    origins = []
    for value in dict.fromkeys(step * quantum for step in steps):
        # Column k has the coefficients of T[k](offset + t), by the recurrence T[k + 1] = 2 * u * T[k] - T[k - 1].
        offset = (value - middle) / half_width
        to_powers = np.eye(_MAX_DEGREE + 1)
        to_powers[0, 1] = offset
        for k in range(1, _MAX_DEGREE):
            to_powers[:, k + 1] = (
                2 * (offset * to_powers[:, k] + np.roll(to_powers[:, k], 1)) - to_powers[:, k - 1]
            )
        powers = np.vander(np.abs(argument - value) / half_width, _MAX_DEGREE + 1, increasing=True)
        origins.append(_Origin(value, to_powers, powers))
    return origins


def _best_origin(fit: ChebyshevFit, samples: _Samples) -> float:
    """Return the origin about which the fit's terms cancel least, or 0 if that does about as well.

    Near a singularity, the best is often the nearer end, about which all the terms have one sign.
    """

    def amplification(origin: _Origin) -> float:
        """Return the mean factor by which the relative errors of the terms grow."""
        growth = np.zeros(len(samples.target))
        for series in (fit.numerator, fit.denominator):
            count = len(series)
            if count > 1:
                terms = origin.powers[:, :count] @ np.abs(origin.to_powers[:count, :count] @ series)
                growth += terms / np.abs(samples.basis[:, :count] @ series)
        mean = float(np.mean(growth * np.abs(samples.target) * samples.weight))
        return mean if math.isfinite(mean) else math.inf

    at_zero = amplification(samples.origins[0])
    # Below the fit's own error, rounding does not matter in either format.
    if at_zero * F32.format.unit_roundoff < fit.error / _MIN_GAIN:
        return 0.0
    least, best = min((amplification(origin), origin.value) for origin in samples.origins)
    # The whole function is rounded in any case, which counts like a factor of 1.
    return best if (1 + least) * _WORTH_A_SHIFT < 1 + at_zero else 0.0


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
    origin = _best_origin(fit, samples)
    argument = samples.decomposition.argument
    if origin:
        argument = argument - origin
    span = [Fraction(end) - Fraction(origin) for end in samples.span]
    numerator = monomial_coefficients(fit.numerator, *span)
    denominator = monomial_coefficients(fit.denominator, *span)
    scale = denominator[0]
    if scale != 1:
        numerator = [c / scale for c in numerator]
    if len(denominator) == 1:
        g = _polynomial(numerator, argument)
    else:
        g = _horner(numerator, argument) / _horner([c / scale for c in denominator], argument)
    return samples.decomposition.around(g)


def _polynomial(coefficients: Sequence[Fraction], argument: Expr) -> Expr:
    """Return a polynomial by Horner's rule, or a long one as two chains that run side by side (Dorn, 1962).

    Its first terms, whose roundings count most, are always added last and one at a time.
    """
    if len(coefficients) < _SPLIT_FROM:
        return _horner(coefficients, argument)
    first, rest = coefficients[:_UNSPLIT_TERMS], coefficients[_UNSPLIT_TERMS:]
    square = argument * argument
    result = call("fma", _horner(rest[1::2], square), argument, _horner(rest[::2], square))
    for coefficient in reversed(first):
        result = call("fma", result, argument, coefficient)
    return result


def _horner(coefficients: Sequence[Fraction], argument: Expr) -> Expr:
    """Return the polynomial with these coefficients, the constant one first."""
    result = num(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = call("fma", result, argument, coefficient)
    return result
