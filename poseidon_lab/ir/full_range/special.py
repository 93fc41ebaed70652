"""Routines for the error functions and the gamma functions."""

import math

from poseidon_lab.ir.expr import Expr, call, num
from poseidon_lab.ir.full_range import exponential, logarithmic
from poseidon_lab.ir.full_range.steps import (
    Case,
    Cases,
    Pair,
    at_most,
    between,
    constant,
    copysign,
    exact_product,
    exact_sum,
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
    select_pair,
)
from poseidon_lab.ir.types import F32, F64, Type

# From these operands on, erf rounds to 1.
ERF_SATURATION = {F64: 6.0, F32: 4.0}
# Up to these operands, erfc is a normal number, and from the next ones on it rounds to 0.
ERFC_NORMAL = {F64: 26.5, F32: 9.0}
_ERFC_UNDERFLOW = {F64: 27.5, F32: 10.5}
# The line 1 + ERFC_SLOPE * x is within a sixth of exp(-x**2) / erfc(x), for every x from 0 up.
ERFC_SLOPE = 1.5
# Up to this whole number, the gamma function is reduced by its recurrence. Beyond it, Stirling's series is short.
LAST_REDUCED = 7
# From this size on, the logarithm of the gamma function of a negative operand is within an ULP.
_LEAST_REFLECTED = 0.25


def erf(x: Expr, type_: Type) -> Cases:
    """erf(x) has a polynomial of its own below 1. Beyond, it is 1 - exp(p(x) - x**2), where errors count for little."""
    size = at_most(fabs(x), ERF_SATURATION[type_])
    square = size * size
    slope_high, slope_low = parts(constant("2 / sqrt(pi)"), type_)
    inner = fma(size, slope_high, size * fma(square, polynomial("erf", square, type_), slope_low))
    operand = exponential.reduced(fma(-size, size, polynomial("erf tail", size - 1, type_)), type_)
    rest = operand.rest
    tail = fma(fma(polynomial("exp", rest, type_), rest, 1), rest, 1)
    outer = fma(-tail, call("pow2", operand.doublings), 1)
    return [Case(None, copysign(select(call("lt", size, 1), inner, outer), x))]


def erfc_rational(x: Expr, type_: Type) -> Expr:
    """Return the w for which exp(-x**2) / erfc(x) is 1 + ERFC_SLOPE * x + w * x, for an x from 0 up."""
    return polynomial("erfc", x, type_) / polynomial("erfc denominator", x, type_)


def erfc(x: Expr, type_: Type) -> Cases:
    """erfc(|x|) is exp(-x**2) divided by a line plus a small rational. For a negative x, it is taken from 2."""
    size = at_most(fabs(x), ERFC_NORMAL[type_])
    line = fused_sum(num(1), size, ERFC_SLOPE)
    divisor = fused_sum(line.high, size, erfc_rational(size, type_)).plus_small(line.low)
    square = exact_product(size, size)
    operand = exponential.reduced(-square.high, type_, correction=-square.low)
    tail = quotient(exponential.exp_of_rest(operand, type_).normalized, divisor)
    scale = call("pow2", operand.doublings)
    reflected = fused_sum(num(2), -scale, tail.high)
    value = select(
        call("lt", x, 0), fma(-scale, tail.low, reflected.low) + reflected.high, tail.rounded * scale
    )
    return [
        Case(call("le", x, ERFC_NORMAL[type_]), value),
        Case(call("gt", x, _ERFC_UNDERFLOW[type_]), num(0)),
        nan_unless(call("eq", x, x)),
    ]


def _log_gamma_near_two(t: Expr, type_: Type) -> Pair:
    """Return log(gamma(2 + t)) for |t| <= 1/2. The first two terms are pairs, since a logarithm may cancel them."""
    first_high, first_low = parts(constant("1 - euler"), type_)
    second_high, second_low = parts((constant("pi") ** 2 / 6 - 1) / 2, type_)
    beyond_linear = t * fma(t, polynomial("lgamma", t, type_), second_low)
    slope = fused_sum(num(first_high), t, second_high).plus_small(beyond_linear + first_low)
    return scaled(slope, t)


def _recurrence(x: Expr, whole: Expr) -> Pair:
    """Return gamma(x) / gamma(2 + x - whole), or its reciprocal if the nearest whole number is 0 or 1."""
    product = Pair(select(call("gt", whole, 2), x - 1, select(call("lt", whole, 2), x, 1)), num(0))
    for step in range(2, LAST_REDUCED - 1):
        product = scaled(product, select(call("gt", whole, step + 1), x - step, 1))
    return select_pair(call("eq", whole, 0), fused_sum(x, x, x), product)


def _log_gamma(x: Expr, type_: Type) -> Pair:
    """Return log(gamma(x)) for a positive x, as a term plus a multiple of one logarithm.

    For a small x, the term is log(gamma) near 2, and the logarithm is that of the recurrence's product. For a large
    x, the two are the parts of Stirling's series.
    """
    whole = rint(x)
    is_large = call("gt", whole, LAST_REDUCED)
    argument = select_pair(is_large, Pair(x, num(0)), _recurrence(x, whole))
    log = logarithmic.long_log(argument.high, type_, has_long_cubic_term=True).value
    reciprocal = num(1) / argument.high
    log = Pair(log.high, fma(argument.low, reciprocal, log.low))
    factor = select(is_large, x - 0.5, select(call("lt", whole, 2), -1, 1))
    multiple = scaled(log, factor)

    offset_high, offset_low = parts(constant("log(2 * pi) / 2"), type_)
    remainder = fma(reciprocal, polynomial("stirling", reciprocal * reciprocal, type_), offset_low)
    stirling = ordered_sum(-x, num(offset_high)).plus_small(remainder)
    term = select_pair(is_large, stirling, _log_gamma_near_two(x - whole, type_))
    return exact_sum(multiple.high, term.high).plus_small(multiple.low + term.low)


def _reflected_log_gamma(x: Expr, type_: Type) -> tuple[Expr, Pair]:
    """Return the test that x is negative and no pole, and log |gamma(x)| for such an x.

    By Euler's reflection, that is -log(gamma(-x)) - log |x * t| - log(sin(pi * t) / (pi * t)), where t is what is left
    of x by the nearest whole number.
    """
    t = x - rint(x)
    product = exact_product(fabs(t), -x)
    log = logarithmic.long_log(product.high, type_, has_long_cubic_term=True).value
    log = log.plus_small(product.low / product.high)

    square = exact_product(t, t)
    slope_high, slope_low = parts(-(constant("pi") ** 2) / 6, type_)
    beyond_linear = square.high * fma(square.high, polynomial("log sinc", square.high, type_), slope_low)
    log_sinc = scaled(square, num(slope_high)).plus_small(beyond_linear)

    total = _log_gamma(-x, type_)
    for term in (log, log_sinc):
        total = exact_sum(total.high, term.high).plus_small(total.low + term.low)
    # Above this size, the rounding error of the product is a normal number.
    least = type_.format.smallest_normal / type_.format.unit_roundoff**2
    return call("ge", product.high, least), exact_sum(-total.high, -total.low)


def lgamma(x: Expr, type_: Type) -> Cases:
    # Up to here, the result is finite with room to spare.
    limit = logarithmic.largest_operand(type_) / type_.format.emax
    is_usual = between(type_.format.smallest_normal, x, limit)
    is_reflected, reflected = _reflected_log_gamma(x, type_)
    # The reflection's terms cancel near the zeros that lie between the poles, so those are left to the library.
    is_far_from_zero = call("ge", fabs(reflected.high), _LEAST_REFLECTED)
    return [
        Case(is_usual, _log_gamma(x, type_).rounded),
        Case(call("eq", x, 0), num(math.inf)),
        Case(call("and", is_reflected, is_far_from_zero), reflected.high),
    ]


def tgamma(x: Expr, type_: Type) -> Cases:
    def of_logarithm(condition: Expr, log_gamma: Pair) -> Case:
        is_normal = call("le", fabs(log_gamma.high), exponential.normal_limit(type_))
        return Case(call("and", condition, is_normal), logarithmic.exp_of_pair(log_gamma, type_))

    holds, size = of_logarithm(*_reflected_log_gamma(x, type_))
    return [
        of_logarithm(logarithmic.is_scalable(x, type_), _log_gamma(x, type_).normalized),
        Case(holds, select(is_odd(call("floor", x)), -size, size)),
    ]
