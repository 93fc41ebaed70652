"""Routines for exponentials, logarithms, powers, and the hyperbolic functions that are made of them."""

import math

from poseidon_lab.candidates.fitting.fits import real_number
from poseidon_lab.candidates.fitting.routines.builder import (
    REDUCTION_SLACK,
    RoutineBuilder,
    clamped,
    constant,
)
from poseidon_lab.candidates.fitting.spans import Span, hull, magnitude
from poseidon_lab.ir.expr import Expr, call, num
from poseidon_lab.ir.full_range.steps import copysign, fabs, fma, rint, select

_LOG_2 = "(log 2)"
_LOG2_E = "(/ 1 (log 2))"
_LOG2_E_ROUNDED_UP = 1.443
# This is what is left of an operand after the nearest multiple of log(2), or the nearest integer, is taken off.
_EXP_SPAN = (-REDUCTION_SLACK * math.log(2) / 2, REDUCTION_SLACK * math.log(2) / 2)
_EXP2_SPAN = (-0.51, 0.51)
# Operands of exp and exp2 are clamped to these multiples of the format's greatest exponent. The result there
# is already 0 or infinite, and half of the exponent is still in range.
_EXP_CLAMP = 1.25
_EXP2_CLAMP = 1.75
# Below the negative of this, expm1 is -1 to all of binary64's digits.
_EXPM1_CLAMP = 40
# From here on, tanh is 1 to all of those digits.
_TANH_CLAMP = 20
# expm1's result can be a few times smaller than the power of two in it, which amplifies a reduction's error.
_EXPM1_AMPLIFICATION = 4

# A logarithm is fitted without a reduction if its operand stays within this span.
_DIRECT_LOG_SPAN = (0.5, 2)
# Such a fit covers at least the following span, so that it keeps the zero at 1. Its ends are multiples of
# 1/16, so that similar spans share their fits.
_LEAST_LOG_SPAN = (0.9, 1.1)
_LOG_SPAN_STEPS = 16
# Otherwise the operand is scaled to [sqrt(1/2), sqrt(2)], which is rounded outwards here.
_REDUCED_LOG_SPAN = (0.7, 1.42)


def exp(builder: RoutineBuilder, x: Expr, span: Span, low: Expr | None = None) -> Expr:
    """Return exp(x + low) as 2**n * exp(x - n * log(2) + low). `low` is a correction far smaller than `x`."""
    limit = _EXP_CLAMP * builder.format.emax
    x = clamped(x, span, -limit, limit)
    n = rint(x * constant(_LOG2_E))
    max_n = min(limit, magnitude(span)) * _LOG2_E_ROUNDED_UP
    rest = builder.reduced(x, n, constant(_LOG_2), amplification=max_n)
    if low:
        rest = rest + low
    return builder.times_two_to(builder.fit("(exp x)", _EXP_SPAN, rest), n, max_n)


def exp2(builder: RoutineBuilder, x: Expr, span: Span) -> Expr:
    """Return 2**x as 2**n * 2**(x - n), where n is the nearest integer. That reduction is exact."""
    limit = _EXP2_CLAMP * builder.format.emax
    x = clamped(x, span, -limit, limit)
    n = rint(x)
    return builder.times_two_to(builder.fit("(exp2 x)", _EXP2_SPAN, x - n), n, magnitude(span))


def expm1(builder: RoutineBuilder, x: Expr, span: Span) -> Expr:
    """Return exp(x) - 1 as 2**n * expm1(x - n * log(2)) + (2**n - 1), which for a small x is the fit alone."""
    x = clamped(x, span, -_EXPM1_CLAMP, math.inf)
    n = rint(x * constant(_LOG2_E))
    amplification = _EXPM1_AMPLIFICATION * max(_EXPM1_CLAMP, span[1])
    rest = builder.reduced(x, n, constant(_LOG_2), amplification)
    scale = call("pow2", n)
    return fma(scale, builder.fit("(expm1 x)", _EXP_SPAN, rest), scale - 1)


def _exponent_and_log(builder: RoutineBuilder, x: Expr, span: Span) -> tuple[Expr | None, Expr]:
    """Write x as 2**e * m with m near 1, and return e and log(m). If x is near 1 itself, e is None."""
    if _DIRECT_LOG_SPAN[0] <= span[0] and span[1] <= _DIRECT_LOG_SPAN[1]:
        lo, hi = hull(span, _LEAST_LOG_SPAN)
        lo = math.floor(lo * _LOG_SPAN_STEPS) / _LOG_SPAN_STEPS
        hi = math.ceil(hi * _LOG_SPAN_STEPS) / _LOG_SPAN_STEPS
        return None, _log_near_one(builder, x, (lo, hi))
    exponent = call("logb", x * math.sqrt(2))
    return exponent, _log_near_one(builder, x * call("pow2", -exponent), _REDUCED_LOG_SPAN)


def _log_near_one(builder: RoutineBuilder, x: Expr, span: Span) -> Expr:
    """Return log(x) for an x in [1/2, 2], where f = x - 1 is exact."""
    lo, hi = span
    f = x - 1
    if not builder.careful:
        return builder.fit("(log1p x)", (lo - 1, hi - 1), f)
    # With s = f / (2 + f), the logarithm is 2 atanh(s) = f + s (r - f), where r = 2 (atanh(s) / s - 1).
    s = f / (f + 2)
    max_s = max((hi - 1) / (hi + 1), (1 - lo) / (1 + lo))
    # Only about s**2 / 3 of the result comes from r, so its fit may be that much coarser.
    tolerance = builder.target_error * 4 / max_s**2
    r = builder.fit("(* 2 (- (/ (atanh x) x) 1))", (0, max_s), s, tolerance)
    return fma(s, r - f, f)


def log(builder: RoutineBuilder, x: Expr, span: Span, low: Expr | None = None) -> Expr:
    """Return log(x) + low as e * log(2) + log(m) + low, where x = 2**e * m. The small terms are added first."""
    exponent, result = _exponent_and_log(builder, x, span)
    if low:
        result = result + low
    if exponent:
        for part in reversed(builder.parts(constant(_LOG_2), amplification=1)):
            result = fma(exponent, part, result)
    return result


def log2(builder: RoutineBuilder, x: Expr, span: Span) -> Expr:
    exponent, log_of_mantissa = _exponent_and_log(builder, x, span)
    return fma(log_of_mantissa, constant(_LOG2_E), exponent or num(0))


def log10(builder: RoutineBuilder, x: Expr, span: Span) -> Expr:
    """Return e * log10(2) + log10(m), where x = 2**e * m. The small terms are added first."""
    exponent, log_of_mantissa = _exponent_and_log(builder, x, span)
    result = log_of_mantissa * constant("(/ 1 (log 10))")
    if exponent:
        for part in reversed(builder.parts(constant("(log10 2)"), amplification=1)):
            result = fma(exponent, part, result)
    return result


def log1p(builder: RoutineBuilder, x: Expr, span: Span) -> Expr:
    """Return the logarithm of the rounded 1 + x, corrected to first order for what that rounding lost."""
    rounded = x + 1
    lost = x - (rounded - 1)
    return log(builder, rounded, (1 + span[0], 1 + span[1]), low=lost / rounded)


def power(builder: RoutineBuilder, x: Expr, x_span: Span, y: Expr, y_span: Span) -> Expr:
    """Return x**y for a positive x, as 2**(y * log2(x)). The logarithm is kept as a high and a low part.

    If the result's exponent may be too large to scale by, a condition that bounds it is added to the builder.
    """
    max_exponent = magnitude(y_span) * max(abs(math.log2(end)) for end in x_span) + 1
    if x.op == "num":
        # The logarithm of a constant base is computed here, and not at run time.
        parts = builder.parts(real_number(call("log2", x.value)), amplification=2 * max_exponent)
        high = num(parts[0])
        y_times_low = y * parts[1] if len(parts) > 1 else num(0)
    else:
        exponent, log_of_mantissa = _exponent_and_log(builder, x, x_span)
        high = exponent or num(0)
        y_times_low = log_of_mantissa * (y * constant(_LOG2_E))
    n = rint(fma(y, high, y_times_low))
    limit = _EXP2_CLAMP * builder.format.emax
    if max_exponent > limit:
        builder.conditions.append(call("lt", fabs(n), limit))
    # The large product y * high is never rounded, since a fused operation takes n off it.
    rest = fma(y, high, -n) + y_times_low
    return builder.times_two_to(builder.fit("(exp2 x)", _EXP2_SPAN, rest), n, max_exponent)


def sinh(builder: RoutineBuilder, x: Expr, span: Span) -> Expr:
    """Return sinh(x) from t = expm1(|x|) as (t + t / (t + 1)) / 2, in which nothing cancels."""
    t = expm1(builder, fabs(x), (0, magnitude(span)))
    return (t + t / (t + 1)) * copysign(0.5, x)


def cosh(builder: RoutineBuilder, x: Expr, span: Span) -> Expr:
    t = exp(builder, x, span)
    return fma(t, 0.5, num(0.5) / t)


def tanh(builder: RoutineBuilder, x: Expr, span: Span) -> Expr:
    """Return tanh(x) from t = expm1(-2 |x|) as -t / (t + 2), which neither cancels nor overflows.

    A careful routine has t = expm1(2 |x|), and takes a result above 1/2 as 1 - 2 / (t + 2), which hides most of the
    roundings.
    """
    if builder.careful:
        size = clamped(fabs(x), (0, magnitude(span)), 0, _TANH_CLAMP)
        t = expm1(builder, size * 2, (0, 2 * min(magnitude(span), _TANH_CLAMP)))
        is_near_one = call("gt", t, 2)
        ratio = select(is_near_one, 2, t) / (t + 2)
        return copysign(select(is_near_one, num(1) - ratio, ratio), x)
    t = expm1(builder, fabs(x) * -2, (-2 * magnitude(span), 0))
    return copysign(t / (t + 2), x)


def asinh(builder: RoutineBuilder, x: Expr, span: Span) -> Expr:
    """Return log(|x| + sqrt(x**2 + 1)) with the sign of x. The 1 is taken out of the root, for log1p."""
    above_one = fabs(x) + x * x / (call("sqrt", fma(x, x, 1)) + 1)
    return copysign(log1p(builder, above_one, (0, 2 * magnitude(span))), x)


def acosh(builder: RoutineBuilder, x: Expr, span: Span) -> Expr:
    """Return log(x + sqrt(x**2 - 1)), in terms of x - 1, which is exact where the result is small."""
    above_one = (x - 1) + call("sqrt", (x - 1) * (x + 1))
    return log1p(builder, above_one, (0, 2 * span[1]))


def atanh(builder: RoutineBuilder, x: Expr, span: Span) -> Expr:
    """Return log1p(2 |x| / (1 - |x|)) / 2 with the sign of x."""
    max_x = magnitude(span)
    above_one = fabs(x) * 2 / (num(1) - fabs(x))
    return log1p(builder, above_one, (0, 2 * max_x / (1 - max_x))) * copysign(0.5, x)
