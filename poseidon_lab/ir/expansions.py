"""Arithmetic on expansions: unevaluated sums of floats, with the largest part first.

With two parts the steps are upstream's, which are those of double-double arithmetic (Dekker, "A Floating-Point
Technique for Extending the Available Precision", 1971). With more, terms are summed by order of magnitude and then
renormalised, as in Hida, Li and Bailey, "Algorithms for Quad-Double Precision Floating Point Arithmetic", 2001.
The functions build untyped expressions, to which the caller gives the format of the parts.
"""

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import TypeAlias

from poseidon_lab.ir.expr import Expr, call, num

Parts: TypeAlias = Sequence[Expr]
SUPPORTED = frozenset({"neg", "add", "sub", "mul", "div", "sqrt", "fma"})


def two_sum(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """The rounded sum and its exact error, by Knuth's algorithm."""
    total = a + b
    share_of_b = total - a
    share_of_a = total - share_of_b
    return total, (a - share_of_a) + (b - share_of_b)


def fast_two_sum(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """The rounded sum and its error, by Dekker's algorithm. The error is exact if |a| >= |b|."""
    total = a + b
    return total, b - (total - a)


def two_product(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """The rounded product and its exact error."""
    product = a * b
    return product, call("fma", a, b, -product)


def operate(op: str, x: Parts, y: Parts = (), z: Parts = ()) -> Parts:
    """Apply one of the `SUPPORTED` operators to expansions of the same length."""
    match op:
        case "neg":
            return _negate(x)
        case "add":
            return _add(x, y)
        case "sub":
            return _add(x, _negate(y))
        case "mul":
            return _multiply(x, y)
        case "div":
            return _divide(x, y)
        case "fma":
            return _add(_multiply(x, y), z)
        case "sqrt":
            return _square_root(x)
    raise KeyError(op)


def _negate(x: Parts) -> Parts:
    return [-part for part in x]


def _add(x: Parts, y: Parts) -> Parts:
    """The sum of two expansions of the same length."""
    if len(x) > 2:
        return _sum_by_order([list(pair) for pair in zip(x, y)])
    high, high_error = two_sum(x[0], y[0])
    low, low_error = two_sum(x[1], y[1])
    total, carry = fast_two_sum(high, low)
    return fast_two_sum(total, (high_error + low_error) + carry)


def _multiply(x: Parts, y: Parts) -> Parts:
    """The product, with as many parts as `x`. If `x` has more than two parts, `y` may have fewer."""
    if len(x) == 2:
        product, error = two_product(x[0], y[0])
        return fast_two_sum(product, error + (x[0] * y[1] + x[1] * y[0]))
    # The product of the parts i and j is of order i + j, and its error of order i + j + 1.
    # Terms of an order beyond the last part are dropped.
    orders: list[list[Expr]] = [[] for _ in x]
    for i, a in enumerate(x):
        for j, b in enumerate(y[: len(x) - i]):
            product, error = two_product(a, b)
            orders[i + j].append(product)
            if i + j + 1 < len(orders):
                orders[i + j + 1].append(error)
    return _sum_by_order(orders)


def _divide(x: Parts, y: Parts) -> Parts:
    """The quotient x / y, by long division.

    Each "digit" is a whole float: the leading part of the remainder, divided by the leading part of the divisor.
    """
    first = x[0] / y[0]
    if len(x) == 2:
        product, error = two_product(first, y[0])
        return fast_two_sum(first, (x[0] - product - error + x[1] - first * y[1]) / y[0])
    digits = [first]
    remainder = x
    while len(digits) < len(y):
        remainder = _add(remainder, _multiply(y, [-digits[-1]]))
        digits.append(remainder[0] / y[0])
    return renormalised(digits)


def _square_root(x: Parts) -> Parts:
    """The square root of x, by Newton's method, one float ("digit") at a time.

    With s for the sum of the digits so far, the next digit is (x - s * s) / (2 * first digit).
    """
    first = call("sqrt", x[0])
    # At 0 every correction would be 0 / 0.
    twice_first = call("select", call("eq", first, 0), 1, first + first)
    if len(x) == 2:
        square, error = two_product(first, first)
        return fast_two_sum(first, (x[0] - square - error + x[1]) / twice_first)
    digits = [first]
    while len(digits) < len(x):
        padded = digits + [num(0)] * (len(x) - len(digits))
        residual = _add(x, _negate(_multiply(padded, digits)))
        digits.append(residual[0] / twice_first)
    return renormalised(digits)


def _sum_by_order(orders: list[list[Expr]]) -> Parts:
    """Add up terms that are grouped by order of magnitude, the largest first, into a part for each order.

    The terms of one order add up exactly, since their errors join the next order. Only the last order rounds.
    """
    sums = []
    for order, next_order in itertools.pairwise(orders):
        total, *terms = order
        for term in terms:
            total, error = two_sum(total, term)
            next_order.append(error)
        sums.append(total)
    sums.append(functools.reduce(operator.add, orders[-1]))
    return renormalised(sums)


def renormalised(terms: Parts) -> Parts:
    """The same sum, in parts that overlap as little as possible.

    A sweep of two-sums from the smallest term up to the position `head` leaves their rounded sum at `head`.
    """
    parts = list(terms)
    # After a cancellation one sweep may leave the leading part 0, so the first sweep is made twice.
    for head in (0, *range(len(parts) - 1)):
        for i in range(len(parts) - 1, head, -1):
            parts[i - 1], parts[i] = two_sum(parts[i - 1], parts[i])
    return parts
