"""Routines for the exponentials and the hyperbolic functions."""

import math
from typing import NamedTuple

from poseidon_lab.ir.expr import Expr, call, num
from poseidon_lab.ir.full_range.steps import (
    Case,
    Cases,
    Pair,
    at_most,
    constant,
    copysign,
    fabs,
    fma,
    fused_sum,
    nan_unless,
    ordered_sum,
    parts,
    polynomial,
    quotient,
    rint,
)
from poseidon_lab.ir.types import Type


class Reduced(NamedTuple):
    """An operand as doublings * log(2) + high + low. `high` is exact, and `rest` is high + low, rounded."""

    doublings: Expr
    high: Expr
    low: Expr
    rest: Expr


def reduced(x: Expr, type_: Type, correction: Expr | None = None) -> Reduced:
    """Take the nearest multiple of log(2) off x, to which a far smaller `correction` is added."""
    log_2_high, log_2_low = parts(constant("log(2)"), type_)
    count = rint(x * (1 / constant("log(2)")))
    high = fma(count, -log_2_high, x)
    low = count * -log_2_low if correction is None else fma(count, -log_2_low, correction)
    return Reduced(count, high, low, high + low)


def _beyond_linear(operand: Reduced, type_: Type) -> Expr:
    """Return exp(high + low) - 1 - high."""
    rest = operand.rest
    return fma(rest * rest, polynomial("exp", rest, type_), operand.low)


def exp_of_rest(operand: Reduced, type_: Type) -> Pair:
    """Return the exponential without its power of two."""
    return ordered_sum(num(1), operand.high).plus_small(_beyond_linear(operand, type_))


def normal_limit(type_: Type) -> float:
    """Return the size of an operand up to which its exponential, and the reciprocal of that, are normal numbers."""
    return math.floor((type_.format.emax - 2) * math.log(2))


def beyond_the_format(x: Expr, type_: Type, unit: float = math.log(2)) -> list[Case]:
    """Return the cases in which 2**(x / unit) is 0 or infinite."""
    fmt = type_.format
    return [
        Case(call("lt", x, (fmt.emin - fmt.precision - 1) * unit), num(0)),
        Case(call("gt", x, (fmt.emax + 2) * unit), num(math.inf)),
    ]


def exp(x: Expr, type_: Type) -> Cases:
    """exp(x) is 2**n * exp(x - n * log(2))."""
    operand = reduced(x, type_)
    value = (operand.high + _beyond_linear(operand, type_) + 1) * call("pow2", operand.doublings)
    is_usual = call("le", fabs(x), normal_limit(type_))
    return [Case(is_usual, value), *beyond_the_format(x, type_), nan_unless(call("eq", x, x))]


def exp2(x: Expr, type_: Type) -> Cases:
    """2**x is 2**n * 2**(x - n), where the difference is exact."""
    count = rint(x)
    rest = x - count
    log_2_high, log_2_low = parts(constant("log(2)"), type_)
    beyond_linear = rest * fma(rest, polynomial("exp2", rest, type_), log_2_low)
    value = (fma(rest, log_2_high, beyond_linear) + 1) * call("pow2", count)
    is_usual = call("le", fabs(x), type_.format.emax - 2)
    return [Case(is_usual, value), *beyond_the_format(x, type_, unit=1), nan_unless(call("eq", x, x))]


def _expm1(x: Expr, type_: Type) -> Pair:
    """Return exp(x) - 1 as (2**n - 1) + 2**n * expm1(x - n * log(2)), which for a small x is the last term alone."""
    operand = reduced(x, type_)
    scale = call("pow2", operand.doublings)
    leading = fused_sum(scale - 1, scale, operand.high)
    return Pair(leading.high, fma(scale, _beyond_linear(operand, type_), leading.low))


def expm1(x: Expr, type_: Type) -> Cases:
    limit = normal_limit(type_)
    _, overflow = beyond_the_format(x, type_)
    return [
        Case(call("le", fabs(x), limit), copysign(_expm1(x, type_).rounded, x)),
        Case(call("lt", x, 0), num(-1)),
        overflow,
        nan_unless(call("eq", x, x)),
    ]


def _hyperbolic(size: Expr, type_: Type, *, is_sine: bool) -> Expr:
    """Return sinh or cosh of n * log(2) + r by the addition theorem, which needs no division."""
    operand = reduced(size, type_)
    square = operand.rest * operand.rest
    cosh_less_one = square * polynomial("cosh", square, type_)
    sinh_less_high = fma(square * operand.rest, polynomial("sinh", square, type_), operand.low)
    rising = call("pow2", operand.doublings - 1)
    # Once it is negligible, the falling power is held, so that no product with it is subnormal.
    falling = call("pow2", num(-1) - at_most(operand.doublings, type_.format.precision))
    if is_sine:
        falling = -falling
    same = ordered_sum(rising, falling)
    other = rising - falling
    leading = fused_sum(same.high, other, operand.high).plus_small(same.low)
    return leading.high + fma(same.high, cosh_less_one, fma(other, sinh_less_high, leading.low))


def sinh(x: Expr, type_: Type) -> Cases:
    return [
        Case(
            call("le", fabs(x), normal_limit(type_)), copysign(_hyperbolic(fabs(x), type_, is_sine=True), x)
        ),
        Case(call("gt", fabs(x), _hyperbolic_overflow(type_)), copysign(math.inf, x)),
        nan_unless(call("eq", x, x)),
    ]


def cosh(x: Expr, type_: Type) -> Cases:
    return [
        Case(call("le", fabs(x), normal_limit(type_)), _hyperbolic(fabs(x), type_, is_sine=False)),
        Case(call("gt", fabs(x), _hyperbolic_overflow(type_)), num(math.inf)),
        nan_unless(call("eq", x, x)),
    ]


def _hyperbolic_overflow(type_: Type) -> float:
    return (type_.format.emax + 3) * math.log(2)


def tanh(x: Expr, type_: Type) -> Cases:
    """tanh(x) is t / (t + 2), where t = expm1(2 |x|)."""
    # From here on, the result rounds to 1.
    saturation = (type_.format.precision + 3) * math.log(2)
    t = _expm1(at_most(fabs(x) * 2, saturation), type_).normalized
    # This sum's error is exact even where t is the larger term, since 2 is then a multiple of its last place.
    divisor = ordered_sum(num(2), t.high).plus_small(t.low)
    return [Case(None, copysign(quotient(t, divisor).rounded, x))]
