"""Chooses where to expand an expression, and writes its series as expressions of more and more terms.

A truncated series is a good rewrite only near its centre. The search measures where, and `branching` keeps it
there. The centre None means infinity, a `sign` of 1 or -1 names the side of the centre, and a diagonal is where
two variables are equal.
"""

import itertools
import math
from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from poseidon_lab.candidates.algebra import polynomials
from poseidon_lab.candidates.algebra.constants import fold
from poseidon_lab.candidates.algebra.polynomials import TooLarge
from poseidon_lab.candidates.algebra.problem import Columns, Step
from poseidon_lab.candidates.algebra.regimes import simplest_between
from poseidon_lab.candidates.algebra.series import Expansion, Series
from poseidon_lab.ir.display import number_text, to_infix
from poseidon_lab.ir.expr import Expr, call, num, substitute, var, variables, walk
from poseidon_lab.ir.types import F64, Array
from poseidon_lab.targets.arrays import evaluate

# These are the orders to which series are computed. At 0 and at infinity every other term is often 0, so
# the order is highest there. Coefficients that hold other variables grow quickly, so those series are
# short, though less so on a diagonal, where the other variable is mostly a common factor.
_ORDER_AT_ZERO_OR_INFINITY = 30
_ORDER_ELSEWHERE = 15
_MULTIVARIATE_ORDER = 5
_DIAGONAL_ORDER = 12
# A series is offered with these numbers of terms. The gaps grow, since long series differ little in cost.
_TERM_COUNTS = (1, 2, 3, 4, 5, 6, 8, 10, 13, 16, 20)

# A series in x is no use from |x| = 1 on, and one in 1 / x converges too slowly up to |x| = 2.
_NEAR_ZERO = 1
_NEAR_INFINITY = 2
# Points beyond this magnitude, or below its reciprocal, are left to the series at infinity and at 0.
_INTERIOR = 2.0**30
# The following are relative distances. A centre is a round number this near to a failing point.
_CENTRE_RADIUS = 2.0**-6
# A failing point this near to a centre is served by that series, and gets none of its own.
_SERVED_RADIUS = 1 / 16
# A zero, or another variable, is too far to expand about if it is farther from the failing points than this.
_MAX_RADIUS = 1 / 4
# Newton's method doubles the digits in each step, so this many reach binary64 from any start that converges.
_NEWTON_STEPS = 8
# Each pair of close variables takes an expansion of its own, so only the first few get one.
_MAX_DIAGONALS = 2

# This variable takes the place of the subexpression in which a series is expanded.
_STAND_IN = var("<stand-in>")


class _Truncations(NamedTuple):
    steps: list[Step]
    # Whether they hold only on the side of the centre that they were expanded for.
    one_sided: bool


def expansion_variables(expr: Expr) -> list[Expr]:
    """Return the subexpressions that may serve as the variable of a series of `expr`.

    They are each variable, and the outermost subexpression that holds all its uses. For sin(x * y) / (x * y)
    these are x, y and x * y.
    """
    chosen = [var(name) for name in variables(expr)]
    uncovered = set(chosen)
    proper_subexpressions = walk(expr)[:-1]
    for node in reversed(proper_subexpressions):
        if not node.args or node.op == "neg":
            continue
        used_only_here = uncovered - set(walk(expr, known={node}))
        if used_only_here:
            chosen.append(node)
            uncovered -= used_only_here
    return chosen


def at_zero_and_infinity(expr: Expr, variable: Expr, values: Array) -> list[Step]:
    """Return truncated series at 0 and at infinity, from each side that the variable's `values` come near."""
    near_zero = values[np.abs(values) < _NEAR_ZERO]
    near_infinity = values[np.abs(values) > _NEAR_INFINITY]
    steps = []
    for centre, nearby in ((Fraction(0), near_zero), (None, near_infinity)):
        signs = [sign for sign in (1, -1) if (sign * nearby > 0).any()]
        for sign in signs:
            truncations = _truncations(expr, variable, centre, sign)
            steps += truncations.steps
            if not truncations.one_sided:
                break
    return steps


def near_points(expr: Expr, variable: Expr, failing: Columns) -> list[Step]:
    """Return truncated series at the round numbers, or the zeros of `expr`, that the failing points lie near."""
    function = substitute(expr, {variable: _STAND_IN})
    side_by_centre: dict[float, int] = {}
    for value in evaluate(variable, failing, F64).tolist():
        if not 1 / _INTERIOR < abs(value) < _INTERIOR:
            continue
        if any(abs(value / centre - 1) < _SERVED_RADIUS for centre in side_by_centre):
            continue
        centre = _centre_near(function, value)
        side_by_centre[centre] = 1 if value >= centre else -1
    steps = []
    for centre, sign in side_by_centre.items():
        steps += _truncations(expr, variable, Fraction(centre), sign).steps
    return steps


def on_diagonals(expr: Expr, failing: Columns) -> list[Step]:
    """Return truncated series in the relative gap of two variables that are close at the failing points."""
    pairs = itertools.combinations(variables(expr), 2)
    close_pairs = [(a, b) for a, b in pairs if _are_close(failing[a], failing[b])]
    steps = []
    for first, second in close_pairs[:_MAX_DIAGONALS]:
        a = var(first)
        b = var(second)
        # The gap's name is its formula, since that is how the step describes it.
        gap = var(f"(({first} - {second}) / {second})")
        in_gap = substitute(expr, {a: b * (gap + 1)})
        truncations = _truncations(in_gap, gap, Fraction(0), sign=1, multivariate_order=_DIAGONAL_ORDER)
        steps += [Step(substitute(series, {gap: (a - b) / b}), how) for series, how in truncations.steps]
    return steps


def _are_close(a: Array, b: Array) -> bool:
    """Return whether two variables have nearly the same value at most of the points."""
    with np.errstate(all="ignore"):
        return bool(np.median(np.abs(a / b - 1)) < _MAX_RADIUS)


def _centre_near(function: Expr, value: float) -> float:
    """Return a point near `value` at which to expand a function of `_STAND_IN`.

    It is a whole number if one is near. Otherwise it is a nearby zero, if the function has no other variable and a
    zero is found, or else a number with few digits.
    """
    lo, hi = sorted((value * (1 - _CENTRE_RADIUS), value * (1 + _CENTRE_RADIUS)))
    round_number = simplest_between(lo, hi)
    if round_number == round(round_number) or len(variables(function)) != 1:
        return round_number
    zero = _zero_near(function, value)
    return round_number if zero is None else zero


def _zero_near(function: Expr, start: float) -> float | None:
    """Return an estimate of a zero of a function of `_STAND_IN`, by Newton's method from `start`.

    The result is None if the iteration strays far from `start`. If a step cannot be computed, the result is the
    last point reached.
    """
    point = start
    # A KeyError means that a coefficient is 0 or is not a number.
    with suppress(TooLarge, KeyError, OverflowError):
        for _ in range(_NEWTON_STEPS):
            series = Expansion(_STAND_IN, Fraction(point), sign=1, order=2).of(function)
            if series.lead != 0 or len(series.coefficients) < 2:
                # The point is a zero or a pole itself, or the slope is unknown.
                break
            # The key () is the constant monomial of a coefficient.
            value = series.coefficients[0][()]
            slope = series.coefficients[1][()]
            previous = point
            point = float(Fraction(point) - value / slope)
            if abs(point / start - 1) > _MAX_RADIUS:
                return None
            if point == previous:
                break
    return point


def _truncations(
    expr: Expr,
    variable: Expr,
    centre: Fraction | None,
    sign: int,
    multivariate_order: int = _MULTIVARIATE_ORDER,
) -> _Truncations:
    """Return the series of `expr` in `variable` at `centre`, truncated to several numbers of terms.

    `multivariate_order` is the order to use if `expr` has other variables too. A series that grows too large is
    tried again at half the order, and if that fails too there are no truncations.
    """
    function = substitute(expr, {variable: _STAND_IN})
    if len(variables(function)) > 1:
        order = multivariate_order
    elif centre is None or centre == 0:
        order = _ORDER_AT_ZERO_OR_INFINITY
    else:
        order = _ORDER_ELSEWHERE
    expanded = _expanded(function, centre, sign, order) or _expanded(function, centre, sign, order // 2)
    if expanded is None:
        return _Truncations([], one_sided=False)
    expansion, series = expanded
    subject = f"series of {to_infix(expr)} in {to_infix(variable)} at {_centre_text(centre, sign)}"
    nonzero = [index for index, coefficient in enumerate(series.coefficients) if coefficient]
    steps = []
    for count in sorted({min(count, len(nonzero)) for count in _TERM_COUNTS}):
        truncated = _as_expression(expansion, series, nonzero[:count])
        terms = "1 term" if count == 1 else f"{count} terms"
        steps.append(Step(fold(substitute(truncated, {_STAND_IN: variable})), f"{subject}, {terms}"))
    return _Truncations(steps, expansion.one_sided)


def _expanded(
    function: Expr, centre: Fraction | None, sign: int, order: int
) -> tuple[Expansion, Series] | None:
    """Return an `Expansion` and the series that it gives for a function of `_STAND_IN`, or None if too large."""
    expansion = Expansion(_STAND_IN, centre, sign, order)
    try:
        return expansion, expansion.of(function)
    except TooLarge:
        return None


def _centre_text(centre: Fraction | None, sign: int) -> str:
    if centre is not None:
        return number_text(float(centre))
    return "infinity" if sign > 0 else "-infinity"


def _as_expression(expansion: Expansion, series: Series, indices: Sequence[int]) -> Expr:
    """Return the terms of `series` at `indices`, as a polynomial in Horner form times the leading power."""
    if not indices:
        return num(0)
    exponent = -series.lead if expansion.at_infinity else series.lead
    factors, sign = _power_as_factors(expansion, abs(exponent))
    result = _horner(expansion, series, indices, sign)
    # The factors go in one at a time, since the whole power may overflow or underflow where the product does not.
    for factor in factors:
        if exponent < 0:
            result = result / factor
        elif result is num(1):
            result = factor
        else:
            result = result * factor
    return result


def _power_as_factors(expansion: Expansion, exponent: Fraction) -> tuple[list[Expr], int]:
    """Return factors and a sign whose product is the distance from the centre to the power `exponent` >= 0."""
    whole, fraction = divmod(exponent, 1)
    offset, offset_sign = expansion.distance_power(Fraction(1))
    if not fraction:
        return [offset] * whole, offset_sign**whole
    distance = offset if offset_sign > 0 else -offset
    root, _ = expansion.distance_power(fraction)
    return [distance] * whole + [root], 1


def _horner(expansion: Expansion, series: Series, indices: Sequence[int], sign: int) -> Expr:
    """Return `sign` times the sum of c[i] * t**i over the `indices`, by Horner's rule.

    If all indices are multiples of n, as in an even function, it is a polynomial in t**n.
    """
    stride = math.gcd(*indices) or 1
    argument, argument_sign = expansion.distance_power(Fraction(stride))
    if expansion.at_infinity:
        argument = num(1) / argument
    coefficients = []
    for degree, coefficient in enumerate(series.coefficients[: indices[-1] + 1 : stride]):
        coefficients.append(expansion.ring.expr(polynomials.scale(coefficient, sign * argument_sign**degree)))
    result = coefficients.pop()
    for term in reversed(coefficients):
        result = result * argument if term is num(0) else call("fma", result, argument, term)
    return result
