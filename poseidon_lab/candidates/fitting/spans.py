"""Spans: closed intervals of values, their images under operators, and the tests that keep a value in one."""

import itertools
import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from poseidon_lab.ir.expr import Expr, call, stamped
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import F64
from poseidon_lab.targets.arrays import apply

Span: TypeAlias = tuple[float, float]
EVERYWHERE = (-math.inf, math.inf)

# The tests of a guard. Each key is a test as it is computed, and its value is the form that is shown to the user.
Tests: TypeAlias = dict[Expr, Expr]

# A computed value may stray from its real range by this share of its size, once it is approximated.
_SLACK = 2.0**-9
# The extremes of these lie neither at the ends of a span nor at 0, so nothing is said of their range.
_IRREGULAR = ("tan", "tgamma", "lgamma", "fmod", "remainder")
# On a grid this fine, the extremes of a sine within one period are missed by far less than the slack.
_SINE_GRID_POINTS = 257
# Widening moves an end towards 0 by at most this factor, so that a logarithm or a reciprocal stays tame.
_MAX_SHRINKING = 16


def magnitude(span: Span) -> float:
    """Return the greatest absolute value in the span."""
    lo, hi = span
    return max(-lo, hi)


def intersection(a: Span, b: Span) -> Span:
    return max(a[0], b[0]), min(a[1], b[1])


def hull(a: Span, b: Span) -> Span:
    return min(a[0], b[0]), max(a[1], b[1])


def widened(span: Span, share: float) -> Span:
    """Return a sample's range with `share` of its width added at each end, but without crossing 0."""
    lo, hi = span
    room = (hi - lo) * share
    wider_lo = lo - room
    wider_hi = hi + room
    if lo >= 0:
        wider_lo = max(wider_lo, lo / _MAX_SHRINKING)
    if hi <= 0:
        wider_hi = min(wider_hi, hi / _MAX_SHRINKING)
    return wider_lo, wider_hi


def image(node: Expr, operand_spans: Sequence[Span]) -> Span:
    """Return the span of an operation's results, given those of its operands.

    This is interval arithmetic (Moore, "Interval Analysis", 1966). The operator is applied at every
    combination of the points at which it may have an extreme, and the span is widened by `_SLACK`.
    """
    if node.op == "if":
        return hull(operand_spans[1], operand_spans[2])
    if node.op not in OPERATORS or node.op in _IRREGULAR:
        return EVERYWHERE
    if node.op in ("sin", "cos"):
        lo, hi = operand_spans[0]
        is_within_a_period = hi - lo < 2 * math.pi
        if not is_within_a_period:
            return -1 - _SLACK, 1 + _SLACK
    if node.op == "pow":
        (least_base, _), (least_exponent, greatest_exponent) = operand_spans
        # A negative base changes the power's sign from one whole exponent to the next.
        if least_base < 0 and least_exponent != greatest_exponent:
            return EVERYWHERE
    combinations = itertools.product(*(_critical_points(node.op, span) for span in operand_spans))
    operands = list(np.array(list(combinations)).T)
    # The two factors of a square move together, so that x * x is never negative. Other operands that are equal are
    # taken as independent, since pow(x, x) and fma(x, x, x) have extremes between the critical points.
    if node.op in ("mul", "fma") and node.args[0] == node.args[1]:
        operands[1] = operands[0]
    results = apply(node.op, F64, *operands)
    if np.isnan(results).any():
        # The operands may leave the operator's domain, so only the sign of a square root is known.
        return (0.0, math.inf) if node.op == "sqrt" else EVERYWHERE
    lo = float(results.min())
    hi = float(results.max())
    if lo < math.inf:
        lo -= abs(lo) * _SLACK
    if hi > -math.inf:
        hi += abs(hi) * _SLACK
    return lo, hi


def _critical_points(op: str, span: Span) -> list[float]:
    """Return the operands at which `op` may have an extreme: the ends and 0, or a grid for a sine or cosine."""
    lo, hi = span
    points = np.linspace(lo, hi, _SINE_GRID_POINTS).tolist() if op in ("sin", "cos") else [lo, hi]
    if lo <= 0 <= hi:
        points += [-0.0, 0.0]
    return points


def range_tests(value: Expr, meaning: Expr, required: Span, known: Span) -> Tests:
    """Return the tests that keep the typed `value` within `required`, given that it is within `known`.

    `meaning` is the real expression that `value` computes, in terms of which the tests are shown to the user.
    """
    assert value.type
    lo, hi = required
    largest = value.type.format.largest
    may_be_below = known[0] < lo and lo > -largest
    may_be_above = known[1] > hi and hi < largest

    def comparisons(x: Expr) -> list[Expr]:
        if may_be_below and may_be_above and lo == -hi:
            return [call("le", call("fabs", x), hi)]
        tests = []
        if may_be_below:
            tests.append(call("ge", x, lo))
        if may_be_above:
            tests.append(call("le", x, hi))
        return tests

    return dict(zip(stamped(comparisons(value), value.type), comparisons(meaning)))
