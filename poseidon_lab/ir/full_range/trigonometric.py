"""Routines for the trigonometric functions and their inverses."""

from typing import NamedTuple

from poseidon_lab.ir.expr import Expr, call, num
from poseidon_lab.ir.full_range.steps import (
    Case,
    Cases,
    Pair,
    at_most,
    between,
    constant,
    copysign,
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
    select,
    select_pair,
)
from poseidon_lab.ir.types import Type

# An angle stays this many bits below the format's precision, so that three parts of pi reduce it accurately, and
# its rest is hardly more than an eighth of a turn.
_SPARE_ANGLE_BITS = 8
# An inverse function adds up to four eighths of a turn, which is a number of this many bits.
_EIGHTHS_BITS = 3


class _Quadrant(NamedTuple):
    """The size of an angle as a number of quarter turns, with the sine and the cosine of the rest."""

    sine: Pair
    cosine: Pair
    is_odd: Expr
    # This is the middle of the next quarter turn, as a part of a turn: 1/8, 3/8, -3/8 or -1/8.
    phase: Expr


def _quadrant(x: Expr, type_: Type) -> _Quadrant:
    """Reduce an angle by quarter turns (Cody and Waite, 1980). A sine and a cosine of one angle share all of this."""
    quarter_turn = constant("pi") / 2
    first, second, third = parts(quarter_turn, type_, count=3)
    count = rint(fabs(x) * (1 / quarter_turn))
    rest, low = fused_sum(fma(count, -first, fabs(x)), count, -second)
    low = fma(count, -third, low)
    square = rest * rest
    sine = Pair(rest, fma(square, fma(rest, polynomial("sin", square, type_), low * -0.5), low))
    parabola = fused_sum(num(1), rest * -0.5, rest)
    cosine_low = fma(square * square, polynomial("cos", square, type_), fma(-rest, low, parabola.low))
    turns = fma(count, 0.25, 0.125)
    return _Quadrant(sine, Pair(parabola.high, cosine_low), is_odd(count), turns - rint(turns))


def _of_an_angle(x: Expr, value: Expr, type_: Type) -> Cases:
    """Return the cases of a function of an angle. A huge one is left to the library, which has all the digits of pi."""
    limit = 2.0 ** (type_.format.precision - _SPARE_ANGLE_BITS)
    return [Case(call("le", fabs(x), limit), value), nan_unless(call("le", fabs(x), type_.format.largest))]


def sin(x: Expr, type_: Type) -> Cases:
    quadrant = _quadrant(x, type_)
    size = select(quadrant.is_odd, quadrant.cosine.rounded, quadrant.sine.rounded)
    return _of_an_angle(x, size * copysign(1, quadrant.phase * x), type_)


def cos(x: Expr, type_: Type) -> Cases:
    quadrant = _quadrant(x, type_)
    size = select(quadrant.is_odd, quadrant.sine.rounded, quadrant.cosine.rounded)
    return _of_an_angle(x, size * copysign(1, num(0.25) - fabs(quadrant.phase)), type_)


def tan(x: Expr, type_: Type) -> Cases:
    """tan(x) is sin / cos of the rest, or after an odd number of quarter turns -cos / sin."""
    quadrant = _quadrant(x, type_)
    sine = quadrant.sine.normalized
    cosine = quadrant.cosine.normalized
    ratio = quotient(select_pair(quadrant.is_odd, cosine, sine), select_pair(quadrant.is_odd, sine, cosine))
    return _of_an_angle(x, ratio.rounded * copysign(1, select(quadrant.is_odd, -x, x)), type_)


def _plus_eighths(eighths: Expr, angle: Pair, type_: Type) -> Expr:
    """Return a whole number of eighths of a turn plus an angle that is smaller, unless that number is 0."""
    high, low = parts(constant("pi") / 4, type_, spare_bits=_EIGHTHS_BITS)
    leading = ordered_sum(eighths * high, angle.high)
    return leading.high + (fma(eighths, low, leading.low) + angle.low)


def _angle_of_point(rise: Expr, run: Expr, type_: Type, is_left: Expr | None = None) -> Expr:
    """Return the angle of a point in the first quadrant, or where `is_left` holds, of its mirror image.

    It is measured from the nearest of the axes and the diagonal, which leaves a slope of at most 1/2.
    """
    is_steep = call("gt", rise, run)
    small = select(is_steep, run, rise)
    large = select(is_steep, rise, run)
    diagonal = select(call("gt", small + small, large), 1, 0)
    # The two are within a factor of 2 where they are subtracted, so the difference is exact.
    dividend = fma(-diagonal, large, small)
    dividend = select(is_steep, -dividend, dividend)
    eighths = select(is_steep, num(2) - diagonal, diagonal)
    if is_left is not None:
        dividend = select(is_left, -dividend, dividend)
        eighths = select(is_left, num(4) - eighths, eighths)
    slope, low = quotient(dividend, fused_sum(large, diagonal, small))
    square = slope * slope
    beyond_linear = fma(square, fma(slope, polynomial("atan", square, type_), -low), low)
    return _plus_eighths(eighths, Pair(slope, beyond_linear), type_)


def atan(x: Expr, type_: Type) -> Cases:
    # From here on, the result rounds to a quarter turn.
    saturation = 2.0 ** (type_.format.precision + _SPARE_ANGLE_BITS)
    return [Case(None, copysign(_angle_of_point(at_most(fabs(x), saturation), num(1), type_), x))]


def atan2(y: Expr, x: Expr, type_: Type) -> Cases:
    angle = _angle_of_point(fabs(y), fabs(x), type_, is_left=call("lt", x, 0))
    # Within these limits, neither a reciprocal nor the remainder of a division leaves the normal numbers.
    limit = 2.0 ** (type_.format.emax - type_.format.precision - 2)
    size = fabs(x) + fabs(y)
    at_origin = copysign(select(call("lt", copysign(1, x), 0), constant("pi"), 0), y)
    return [
        Case(between(1 / limit, size, limit), copysign(angle, y)),
        Case(call("eq", size, 0), at_origin),
        nan_unless(call("eq", size, size)),
    ]


def _reduced_arcsine(x: Expr, type_: Type) -> tuple[Expr, Pair]:
    """Return the test |x| > 1/2, and an angle: acos(|x|) / 2 if the test holds, and otherwise asin(|x|).

    The arcsine has no good fit near 1, so there it uses acos(x) = 2 * asin(sqrt((1 - x) / 2)).
    """
    is_outer = call("gt", fabs(x), 0.5)
    square = select(is_outer, fma(fabs(x), -0.5, 0.5), x * x)
    root = call("sqrt", square)
    # The least term keeps the divisor from being 0 at |x| = 1.
    root_low = fma(-root, root, square) / fma(root, 2, type_.format.smallest_normal)
    sine = select(is_outer, root, fabs(x))
    low = fma(sine * square, polynomial("asin", square, type_), select(is_outer, root_low, 0))
    return is_outer, Pair(sine, low)


def asin(x: Expr, type_: Type) -> Cases:
    is_outer, angle = _reduced_arcsine(x, type_)
    factor = select(is_outer, -2, 1)
    size = _plus_eighths(select(is_outer, 2, 0), Pair(angle.high * factor, angle.low * factor), type_)
    return [Case(None, copysign(size, x))]


def acos(x: Expr, type_: Type) -> Cases:
    is_outer, angle = _reduced_arcsine(x, type_)
    factor = select(is_outer, 2, -1) * copysign(1, x)
    eighths = select(is_outer, num(2) - copysign(2, x), 2)
    return [Case(None, _plus_eighths(eighths, Pair(angle.high * factor, angle.low * factor), type_))]
