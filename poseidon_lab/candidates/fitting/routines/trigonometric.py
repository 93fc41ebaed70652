"""Routines for the trigonometric functions and their inverses."""

import math
from typing import NamedTuple

from poseidon_lab.candidates.fitting.routines.builder import REDUCTION_SLACK, RoutineBuilder, constant
from poseidon_lab.candidates.fitting.spans import Span, magnitude
from poseidon_lab.ir.expr import Expr, call, num
from poseidon_lab.ir.full_range.steps import copysign, fabs, fma, rint, select

_PI = "PI"
_HALF_PI = "(/ PI 2)"
# This is what is left of an angle after the nearest multiple of a quarter turn, or of a half turn, is taken off.
_QUARTER_TURN_SPAN = (-REDUCTION_SLACK * math.pi / 4, REDUCTION_SLACK * math.pi / 4)
_HALF_TURN_SPAN = (-REDUCTION_SLACK * math.pi / 2, REDUCTION_SLACK * math.pi / 2)
# Near a zero of the function, a reduction's error is large relative to the result. Pi gets enough parts for
# results that are this many times smaller than 1, and the careful reduction by quarter turns gets more.
_QUARTER_TURN_MARGIN = 256
_HALF_TURN_MARGIN = 64


class _Quadrant(NamedTuple):
    """An angle as a whole number of quarter turns and a rest."""

    sine_of_rest: Expr
    cosine_of_rest: Expr
    # The quarter turns as a part of one turn, between -1/2 and 1/2.
    turn: Expr

    @property
    def is_odd(self) -> Expr:
        return call("eq", fabs(self.turn), 0.25)


def _quadrant(builder: RoutineBuilder, x: Expr, span: Span) -> _Quadrant:
    """Reduce an angle by quarter turns. A sine and a cosine of one angle share all of this."""
    count = rint(x * constant("(/ 2 PI)"))
    rest = builder.reduced(x, count, constant(_HALF_PI), amplification=_QUARTER_TURN_MARGIN * magnitude(span))
    sine = builder.fit("(sin x)", _QUARTER_TURN_SPAN, rest)
    cosine = builder.fit("(cos x)", _QUARTER_TURN_SPAN, rest)
    turns = count * 0.25
    return _Quadrant(sine, cosine, turns - rint(turns))


def _by_quadrant(quadrant: _Quadrant, *, none: Expr, forward: Expr, half: Expr, back: Expr) -> Expr:
    """Return the value for the angle's quarter turns modulo 4: none, one forward, a half turn, or one back."""
    if_even = select(call("eq", quadrant.turn, 0), none, half)
    if_odd = select(call("gt", quadrant.turn, 0), forward, back)
    return select(quadrant.is_odd, if_odd, if_even)


def _sine_by_half_turns(builder: RoutineBuilder, x: Expr, span: Span, half_turns: Expr, count: Expr) -> Expr:
    """Return sin(x - half_turns * pi), negated if `count` is odd.

    This needs one fit where a reduction by quarter turns needs two, though the one fit has more terms.
    """
    rest = builder.reduced(x, half_turns, constant(_PI), amplification=_HALF_TURN_MARGIN * magnitude(span))
    is_even = call("eq", count * 0.5, rint(count * 0.5))
    return builder.fit("(sin x)", _HALF_TURN_SPAN, select(is_even, rest, -rest))


def sin(builder: RoutineBuilder, x: Expr, span: Span) -> Expr:
    """Return sin(x), after a reduction by quarter turns if the builder is careful, and else by half turns."""
    if builder.careful:
        quadrant = _quadrant(builder, x, span)
        sine, cosine, _ = quadrant
        return _by_quadrant(quadrant, none=sine, forward=cosine, half=-sine, back=-cosine)
    count = rint(x * constant("(/ 1 PI)"))
    return _sine_by_half_turns(builder, x, span, half_turns=count, count=count)


def cos(builder: RoutineBuilder, x: Expr, span: Span) -> Expr:
    """Return cos(x), which is the sine of an angle that is a quarter turn ahead."""
    if builder.careful:
        quadrant = _quadrant(builder, x, span)
        sine, cosine, _ = quadrant
        return _by_quadrant(quadrant, none=cosine, forward=-sine, half=-cosine, back=sine)
    count = rint(fma(x, constant("(/ 1 PI)"), 0.5))
    return _sine_by_half_turns(builder, x, span, half_turns=count - 0.5, count=count)


def tan(builder: RoutineBuilder, x: Expr, span: Span) -> Expr:
    """Return sin / cos of the reduced angle, or after an odd number of quarter turns -cos / sin."""
    quadrant = _quadrant(builder, x, span)
    sine, cosine, _ = quadrant
    return select(quadrant.is_odd, -cosine, sine) / select(quadrant.is_odd, sine, cosine)


def _angle_of_slope(builder: RoutineBuilder, rise: Expr, run: Expr) -> Expr:
    """Return atan(rise / run) for operands from 0 up. A slope above 1 is measured from the vertical."""
    is_steep = call("gt", rise, run)
    slope = select(is_steep, run, rise) / select(is_steep, rise, run)
    angle = builder.fit("(atan x)", (0, 1), slope)
    return select(is_steep, builder.subtracted_from(constant(_HALF_PI), angle), angle)


def atan(builder: RoutineBuilder, x: Expr, span: Span) -> Expr:
    return copysign(_angle_of_slope(builder, fabs(x), num(1)), x)


def atan2(builder: RoutineBuilder, y: Expr, y_span: Span, x: Expr, x_span: Span) -> Expr:
    """Return the angle of the point (x, y), mirrored from the first quadrant.

    The formula fails at the origin. If the spans include it, a condition that excludes it is added to the builder.
    """
    if all(lo <= 0 <= hi for lo, hi in (y_span, x_span)):
        builder.conditions.append(call("gt", fabs(x) + fabs(y), 0))
    angle = _angle_of_slope(builder, fabs(y), fabs(x))
    return copysign(select(call("lt", x, 0), builder.subtracted_from(constant(_PI), angle), angle), y)


def _reduced_arcsine(builder: RoutineBuilder, x: Expr) -> tuple[Expr, Expr]:
    """Return the test |x| > 1/2, and an angle: acos(|x|) / 2 if the test holds, and otherwise asin(|x|).

    The arcsine has no good fit near 1, so there it uses acos(x) = 2 * asin(sqrt((1 - x) / 2)).
    """
    is_outer = call("gt", fabs(x), 0.5)
    reduced = select(is_outer, call("sqrt", fma(fabs(x), -0.5, 0.5)), fabs(x))
    return is_outer, builder.fit("(asin x)", (0, 0.5), reduced)


def asin(builder: RoutineBuilder, x: Expr, span: Span) -> Expr:
    """Return asin(x), which for |x| > 1/2 is pi / 2 - acos(|x|) with the sign of x."""
    is_outer, angle = _reduced_arcsine(builder, x)
    outer = builder.subtracted_from(constant(_HALF_PI), angle + angle)
    return copysign(select(is_outer, outer, angle), x)


def acos(builder: RoutineBuilder, x: Expr, span: Span) -> Expr:
    """Return acos(x), which for x < -1/2 is pi - acos(|x|), and for |x| <= 1/2 is pi / 2 - asin(x)."""
    is_outer, angle = _reduced_arcsine(builder, x)
    outer = select(call("lt", x, 0), builder.subtracted_from(constant(_PI), angle + angle), angle + angle)
    inner = builder.subtracted_from(constant(_HALF_PI), copysign(angle, x))
    return select(is_outer, outer, inner)
