"""Routines for the library's functions that are little more than arithmetic: roots and remainders."""

import math
from fractions import Fraction

from poseidon_lab.candidates.fitting.routines.builder import RoutineBuilder
from poseidon_lab.candidates.fitting.spans import Span
from poseidon_lab.ir.expr import Expr, call
from poseidon_lab.ir.full_range.steps import copysign, fabs, fma, rint, select

# A sum of squares must be this far above the subnormal numbers, so that a square that underflows is negligible.
_UNDERFLOW_MARGIN = 2**30


def cbrt(builder: RoutineBuilder, x: Expr, span: Span) -> Expr:
    """Return the cube root of x = 8**n * m as 2**n times a fit on [1, 8], refined by one Newton step.

    If the span reaches below the normal numbers, the condition that x is normal is added to the builder.
    """
    smallest = builder.format.smallest_normal
    if span[0] < smallest and span[1] > -smallest:
        builder.conditions.append(call("ge", fabs(x), smallest))
    # The half keeps the rounded product from falling just short of an integer.
    n = call("floor", (call("logb", fabs(x)) + 0.5) * Fraction(1, 3))
    mantissa = fabs(x) * call("pow2", n * -3)
    # Newton's step squares the error, so the fit needs only half the digits.
    guess = builder.fit("(cbrt x)", (1, 8), mantissa, tolerance=math.sqrt(builder.target_error))
    root = fma(mantissa / (guess * guess) - guess, Fraction(1, 3), guess)
    return copysign(root * call("pow2", n), x)


def hypot(builder: RoutineBuilder, x: Expr, x_span: Span, y: Expr, y_span: Span) -> Expr:
    """Return sqrt(x**2 + y**2) without scaling.

    The operands' spans rule out overflow. A condition against underflow is added to the builder.
    """
    squares = fma(x, x, y * y)
    builder.conditions.append(call("gt", squares, builder.format.smallest_normal * _UNDERFLOW_MARGIN))
    return call("sqrt", squares)


def fdim(builder: RoutineBuilder, x: Expr, x_span: Span, y: Expr, y_span: Span) -> Expr:
    return select(call("le", x, y), 0, x - y)


def fmod(builder: RoutineBuilder, x: Expr, x_span: Span, y: Expr, y_span: Span) -> Expr:
    """Return x - trunc(x / y) * y, in which the fused step is exact.

    The conditions that are added to the builder fail if the quotient rounded to the wrong integer.
    """
    rest = fma(-call("trunc", fabs(x) / fabs(y)), fabs(y), fabs(x))
    builder.conditions += [call("ge", rest, 0), call("lt", rest, fabs(y))]
    return copysign(rest, x)


def remainder(builder: RoutineBuilder, x: Expr, x_span: Span, y: Expr, y_span: Span) -> Expr:
    """Return x - rint(x / y) * y, in which the fused step is exact.

    The condition that is added to the builder fails if the quotient rounded to the wrong integer.
    """
    rest = fma(-rint(x / y), y, x)
    builder.conditions.append(call("lt", fabs(rest + rest), fabs(y)))
    return rest
