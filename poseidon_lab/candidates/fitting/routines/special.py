"""Routines for the error functions and the gamma functions."""

import math

from poseidon_lab.candidates.fitting.routines.builder import RoutineBuilder, clamped
from poseidon_lab.candidates.fitting.routines.exponential import exp, log
from poseidon_lab.candidates.fitting.spans import Span, magnitude
from poseidon_lab.ir.expr import Expr, call, num
from poseidon_lab.ir.full_range.special import ERFC_SLOPE, erfc_rational
from poseidon_lab.ir.full_range.steps import copysign, fabs, fma, select

# From these operands on, erfc underflows to 0 in binary32 and in binary64.
_ERFC_UNDERFLOW_32 = 10.5
_ERFC_UNDERFLOW_64 = 27.5
# From this operand on, erf is 1 to all of binary64's digits.
_ERF_SATURATION = 6
# The map t = x / (x + 3) takes the operands of erfc to [0, 1), with its bend where erfc turns into its tail.
_ERFC_SHIFT = 3
# The ends of erfc's fit are multiples of this, so that similar spans share their fits.
_ERFC_SPAN_STEP = 0.5

# Stirling's form is used from this operand on, where its remainder needs only a short fit.
_GAMMA_SHIFT = 8
# That remainder is fitted in 1 / x down to here. The fit cannot begin at 0, but stays accurate below this.
_LEAST_RECIPROCAL = 2.0**-40


def _erfc_of_positive(builder: RoutineBuilder, x: Expr, max_x: float) -> Expr:
    """Return erfc(x) for 0 <= x <= max_x, as exp(-x**2) times a function that varies slowly."""
    underflow = _ERFC_UNDERFLOW_64 if builder.format.bits == 64 else _ERFC_UNDERFLOW_32
    limit = math.ceil(min(max_x, underflow) / _ERFC_SPAN_STEP) * _ERFC_SPAN_STEP
    x = clamped(x, (0, max_x), 0, limit)
    square = x * x
    exponent_span = (-limit * limit, 0)
    if not builder.careful:
        return exp(builder, -square, exponent_span) * _scaled_erfc(builder, x, limit)
    # The exponential magnifies the rounding of the square, so that rounding error is passed as a correction.
    gaussian = exp(builder, -square, exponent_span, low=fma(-x, x, square))
    # No fit in floats is as accurate as the rational of the full-range routine, and few are shorter.
    builder.fits.append("a rational")
    return gaussian / fma(x, erfc_rational(x, builder.type), fma(x, ERFC_SLOPE, 1))


def _scaled_erfc(builder: RoutineBuilder, x: Expr, limit: float) -> Expr:
    """Return erfc(x) * exp(x**2), from a fit of its product with x + 3 in x / (x + 3).

    That product varies little and smoothly over the whole half line.
    """
    reciprocal = num(1) / (x + _ERFC_SHIFT)
    # The variable of the fit is called x, and this is the operand of erfc in terms of it.
    operand = f"(/ (* {_ERFC_SHIFT} x) (- 1 x))"
    product = f"(* (* (erfc {operand}) (exp (* {operand} {operand}))) (+ {_ERFC_SHIFT} {operand}))"
    return builder.fit(product, (0, limit / (limit + _ERFC_SHIFT)), x * reciprocal) * reciprocal


def erfc(builder: RoutineBuilder, x: Expr, span: Span) -> Expr:
    """Return erfc(x), which for a negative x is 2 - erfc(-x)."""
    tail = _erfc_of_positive(builder, fabs(x), max(magnitude(span), _ERFC_SPAN_STEP))
    if span[0] < 0:
        return select(call("lt", x, 0), num(2) - tail, tail)
    return tail


def erf(builder: RoutineBuilder, x: Expr, span: Span) -> Expr:
    """Return erf(x): by a fit of its own for |x| < 1, where 1 - erfc(x) would cancel, and from erfc beyond."""
    size = clamped(fabs(x), (0, magnitude(span)), 0, _ERF_SATURATION)
    outer = copysign(num(1) - _erfc_of_positive(builder, size, _ERF_SATURATION), x)
    inner = builder.fit("(erf x)", (0, 1), x)
    return select(call("lt", fabs(x), 1), inner, outer)


def _shifted_log_gamma(builder: RoutineBuilder, x: Expr, span: Span) -> tuple[Expr, Expr]:
    """Return log(gamma(z)) and gamma(z) / gamma(x), where z is x + 8 for a small x, and otherwise x.

    By Stirling, log(gamma(z)) is (z - 1/2) * log(z) - z plus a remainder, which is fitted in 1 / z.
    """
    is_small = call("lt", x, _GAMMA_SHIFT)
    rising_product = x
    for step in range(1, _GAMMA_SHIFT):
        rising_product = rising_product * (x + step)
    z = select(is_small, x + _GAMMA_SHIFT, x)
    remainder = builder.fit(
        "(- (+ (lgamma (/ 1 x)) (/ 1 x)) (* (- (/ 1 x) 0.5) (log (/ 1 x))))",
        (_LEAST_RECIPROCAL, 1 / _GAMMA_SHIFT),
        num(1) / z,
    )
    log_z = log(builder, z, (_GAMMA_SHIFT, span[1] + _GAMMA_SHIFT))
    return fma(z - 0.5, log_z, remainder - z), select(is_small, rising_product, 1)


def lgamma(builder: RoutineBuilder, x: Expr, span: Span) -> Expr:
    """Return log(gamma(x)) for a positive x."""
    shifted, ratio = _shifted_log_gamma(builder, x, span)
    return shifted - log(builder, ratio, (0, math.inf))


def tgamma(builder: RoutineBuilder, x: Expr, span: Span) -> Expr:
    """Return gamma(x) for a positive x. It goes through the logarithm, which costs a few bits."""
    shifted, ratio = _shifted_log_gamma(builder, x, span)
    # log(gamma(z)) is less than z * log(z).
    max_z = span[1] + _GAMMA_SHIFT
    return exp(builder, shifted, (0, max_z * math.log(max_z))) / ratio
