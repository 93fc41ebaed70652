"""Routines for the logarithms, the power and the inverse hyperbolic functions."""

import math
from fractions import Fraction
from typing import NamedTuple

from poseidon_lab.ir.expr import Expr, call, num
from poseidon_lab.ir.full_range import exponential
from poseidon_lab.ir.full_range.steps import (
    Case,
    Cases,
    Pair,
    between,
    constant,
    copysign,
    exact_product,
    fabs,
    fma,
    fused_sum,
    is_odd,
    nan_unless,
    ordered_sum,
    parts,
    polynomial,
    quotient,
    rint,
    scaled,
    select,
)
from poseidon_lab.ir.types import Type

# A power's logarithm has its cubic term in one float while the exponent times the cube stays below this. The
# rounding of that term then costs about a tenth of an ULP.
_PLAIN_CUBIC_TERM = 1 / 8


class _Scaled(NamedTuple):
    """A number as 2**exponent * (1 + offset), where 1 + offset is between the roots of 1/2 and of 2."""

    exponent: Expr
    offset: Expr
    # This is 2**-exponent.
    scale: Expr


def _scaled(x: Expr) -> _Scaled:
    exponent = call("logb", x * math.sqrt(2))
    scale = call("pow2", -exponent)
    return _Scaled(exponent, fma(x, scale, -1), scale)


def _scaled_successor(x: Expr) -> _Scaled:
    """Return 1 + x, without rounding that sum."""
    exponent = call("logb", fma(x, math.sqrt(2), math.sqrt(2)))
    scale = call("pow2", -exponent)
    return _Scaled(exponent, fma(x, scale, scale - 1), scale)


def largest_operand(type_: Type) -> float:
    """Return the greatest number whose scale is still normal."""
    return 2.0 ** (type_.format.emax - 1)


def is_scalable(x: Expr, type_: Type) -> Expr:
    return between(type_.format.smallest_normal, x, largest_operand(type_))


def _exponent_bits(type_: Type) -> int:
    return type_.format.bits - type_.format.precision


def _beyond_linear(x: _Scaled, type_: Type, low: Expr | None = None) -> Expr:
    """Return log(1 + f) - f for the offset f, with a far smaller `low` added to the number before it was scaled.

    With s = f / (2 + f), the logarithm is 2 * atanh(s), which is f - f**2 / 2 + s * (f**2 / 2 + s**2 * p(s**2)).
    """
    f = x.offset
    s = f / (f + 2)
    half = f * 0.5
    cubic = s * fma(s * s, polynomial("log", s * s, type_), half * f)
    if low is not None:
        # The logarithm's slope is 1 / (1 + f), which is nearly 1 - 2 * s.
        cubic = fma(low * x.scale, fma(s, -2, 1), cubic)
    return fma(-half, f, cubic)


def _natural_log(x: _Scaled, type_: Type, low: Expr | None = None) -> Expr:
    log_2_high, log_2_low = parts(constant("log(2)"), type_, spare_bits=_exponent_bits(type_))
    leading = ordered_sum(x.exponent * log_2_high, x.offset)
    return leading.high + (fma(x.exponent, log_2_low, leading.low) + _beyond_linear(x, type_, low))


def _log_to_base(x: _Scaled, log_of_base: Fraction, type_: Type) -> Expr:
    step_high, step_low = parts(constant("log(2)") / log_of_base, type_, spare_bits=_exponent_bits(type_))
    slope_high, slope_low = parts(1 / log_of_base, type_)
    leading = fused_sum(x.exponent * step_high, x.offset, slope_high)
    low = fma(x.offset, slope_low, leading.low)
    if step_low:
        low = fma(x.exponent, step_low, low)
    return leading.high + fma(_beyond_linear(x, type_), slope_high, low)


def _from_a_pole(x: Expr, pole: float) -> list[Case]:
    """Return the cases of a logarithm at its pole, and to the left of that."""
    return [Case(call("eq", x, pole), num(-math.inf)), nan_unless(call("ge", x, pole))]


def log(x: Expr, type_: Type) -> Cases:
    return [Case(is_scalable(x, type_), _natural_log(_scaled(x), type_)), *_from_a_pole(x, 0)]


def log2(x: Expr, type_: Type) -> Cases:
    value = _log_to_base(_scaled(x), constant("log(2)"), type_)
    return [Case(is_scalable(x, type_), value), *_from_a_pole(x, 0)]


def log10(x: Expr, type_: Type) -> Cases:
    value = _log_to_base(_scaled(x), constant("log(10)"), type_)
    return [Case(is_scalable(x, type_), value), *_from_a_pole(x, 0)]


def log1p(x: Expr, type_: Type) -> Cases:
    # Nearer to -1, the scale is too large for 1 to be taken off it exactly.
    is_usual = between(-1 + 2 * type_.format.unit_roundoff, x, largest_operand(type_))
    return [Case(is_usual, copysign(_natural_log(_scaled_successor(x), type_), x)), *_from_a_pole(x, -1)]


def _log1p_of_pair(x: Pair, type_: Type) -> Expr:
    return _natural_log(_scaled_successor(x.high), type_, x.low)


def _largest_squared(type_: Type) -> float:
    return 2.0 ** (type_.format.emax // 2 - 1)


def asinh(x: Expr, type_: Type) -> Cases:
    """asinh(x) is log1p(|x| + sqrt(x**2 + 1) - 1), with the sign of x."""
    root = call("sqrt", fma(x, x, 1))
    square = exact_product(root, root)
    residual = fma(x, x, num(1) - square.high) - square.low
    above_one = ordered_sum(fabs(x), root - 1).plus_small(residual / (root + root))
    value = copysign(_log1p_of_pair(above_one, type_), x)
    return [Case(call("le", fabs(x), _largest_squared(type_)), value), nan_unless(call("eq", x, x))]


def acosh(x: Expr, type_: Type) -> Cases:
    """acosh(x) is log1p(sqrt(x**2 - 1) + x - 1)."""
    root = call("sqrt", fma(x, x, -1))
    square = exact_product(x, x)
    residual = fma(-root, root, square.high - 1) + square.low
    # The least term keeps the divisor from being 0 at x = 1.
    above_one = ordered_sum(root, x - 1).plus_small(residual / fma(root, 2, type_.format.smallest_normal))
    value = _log1p_of_pair(above_one, type_)
    return [Case(between(1, x, _largest_squared(type_)), value), nan_unless(call("ge", x, 1))]


def atanh(x: Expr, type_: Type) -> Cases:
    """atanh(x) is log1p(2 |x| / (1 - |x|)) / 2, with the sign of x."""
    above_one = quotient(fabs(x) * 2, ordered_sum(num(1), -fabs(x)))
    value = _log1p_of_pair(above_one, type_) * copysign(0.5, x)
    return [Case(call("lt", fabs(x), 1), value), nan_unless(call("le", fabs(x), 1))]


class LongLog(NamedTuple):
    """A logarithm to more digits than a float has, and the cube on which its error depends."""

    value: Pair
    cube: Expr


def long_log(x: Expr, type_: Type, *, has_long_cubic_term: bool) -> LongLog:
    """Return log(x) as a normalized pair, from log(1 + f) = 2 * s + 2 * s**3 / 3 + ..., where s = f / (2 + f).

    That gains about 6 bits on a float. With the cubic term as a pair too, it gains about 11.
    """
    exponent, f, _ = _scaled(x)
    s = quotient(f, ordered_sum(num(2), f))
    square = exact_product(s.high, s.high)
    cube = scaled(square, s.high)
    log_2_high, log_2_low = parts(constant("log(2)"), type_, spare_bits=_exponent_bits(type_))
    third_high, third_low = parts(Fraction(2, 3), type_)
    leading = fused_sum(exponent * log_2_high, s.high, 2)
    low = fma(s.low, fma(square.high, 2, 2), fma(exponent, log_2_low, leading.low))
    series = polynomial("long log", square.high, type_)
    if not has_long_cubic_term:
        low = fma(cube.high, fma(square.high, series, third_high), low)
        return LongLog(ordered_sum(leading.high, low), cube.high)
    with_cubic = fused_sum(leading.high, cube.high, third_high)
    low = fma(cube.low, third_high, low + with_cubic.low)
    low = fma(cube.high, fma(square.high, series, third_low), low)
    return LongLog(ordered_sum(with_cubic.high, low), cube.high)


def exp_of_pair(x: Pair, type_: Type) -> Expr:
    """Return the exponential of a pair that is within `normal_limit`."""
    operand = exponential.reduced(x.high, type_, correction=x.low)
    return exponential.exp_of_rest(operand, type_).rounded * call("pow2", operand.doublings)


def power(x: Expr, y: Expr, type_: Type) -> Cases:
    """x**y is exp(y * log |x|), with the sign of x if y is odd."""
    is_whole = call("eq", y, rint(y))
    has_value = call("or", call("gt", x, 0), is_whole)
    is_regular = call("and", is_scalable(fabs(x), type_), has_value)
    sign = select(call("and", is_whole, is_odd(y)), copysign(1, x), 1)

    def with_product(product: Pair, condition: Expr) -> Case:
        is_normal = call("le", fabs(product.high), exponential.normal_limit(type_))
        return Case(call("and", condition, is_normal), exp_of_pair(product, type_) * sign)

    short = long_log(fabs(x), type_, has_long_cubic_term=False)
    is_short_enough = call("le", fabs(y * short.cube), _PLAIN_CUBIC_TERM)
    product = scaled(long_log(fabs(x), type_, has_long_cubic_term=True).value, y)
    cases = [
        with_product(scaled(short.value, y), call("and", is_regular, is_short_enough)),
        Case(call("and", call("eq", x, 0), call("gt", y, 0)), sign * 0),
        nan_unless(call("or", has_value, call("not", is_scalable(-x, type_)))),
        with_product(product, is_regular),
    ]
    for holds, value in exponential.beyond_the_format(product.high, type_):
        assert holds
        cases.append(Case(call("and", is_regular, holds), value * sign))
    return cases
