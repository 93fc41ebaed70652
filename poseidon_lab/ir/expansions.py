"""Arithmetic on expansions: unevaluated sums of floats, the largest first.

Two components follow upstream's steps. More are summed by order of magnitude and then renormalised.
"""

import functools
import operator
from collections.abc import Sequence
from typing import TypeAlias

from poseidon_lab.ir.expr import Expr, call, num

Parts: TypeAlias = Sequence[Expr]
SUPPORTED = frozenset({"neg", "add", "sub", "mul", "div", "sqrt", "fma"})


def two_sum(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    total = a + b
    share = total - a
    return total, (a - (total - share)) + (b - share)


def fast_two_sum(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    return a + b, b - ((a + b) - a)


def two_product(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    return a * b, call("fma", a, b, -(a * b))


def operate(op: str, x: Parts, y: Parts = (), z: Parts = ()) -> Parts:
    match op:
        case "neg":
            return [-part for part in x]
        case "sub":
            return _add(x, operate("neg", y))
        case "fma":
            return _add(_multiply(x, y), z)
        case "sqrt":
            return _root(x)
    return {"add": _add, "mul": _multiply, "div": _divide}[op](x, y)


def _add(x: Parts, y: Parts) -> Parts:
    if len(x) > 2:
        return _gathered([list(pair) for pair in zip(x, y)])
    (high, error), (low, rest) = two_sum(x[0], y[0]), two_sum(x[1], y[1])
    total, carry = fast_two_sum(high, low)
    return fast_two_sum(total, (error + rest) + carry)


def _multiply(x: Parts, y: Parts) -> Parts:
    """`y` may have fewer components."""
    if len(x) == 2:
        product, error = two_product(x[0], y[0])
        return fast_two_sum(product, error + (x[0] * y[1] + x[1] * y[0]))
    orders: list[list[Expr]] = [[] for _ in x]
    for i, a in enumerate(x):
        for j, b in enumerate(y[: len(x) - i]):
            for order, term in zip(orders[i + j :], two_product(a, b)):
                order.append(term)
    return _gathered(orders)


def _divide(x: Parts, y: Parts) -> Parts:
    digits = [x[0] / y[0]]
    if len(x) == 2:
        product, error = two_product(digits[0], y[0])
        return fast_two_sum(digits[0], (x[0] - product - error + x[1] - digits[0] * y[1]) / y[0])
    while len(digits) < len(y):
        x = _add(x, _multiply(y, [-digits[-1]]))
        digits.append(x[0] / y[0])
    return _renormalised(digits)


def _root(x: Parts) -> Parts:
    digits = [call("sqrt", x[0])]
    # At 0 every correction is 0 / 0.
    twice = call("select", call("eq", digits[0], 0), 1, digits[0] + digits[0])
    if len(x) == 2:
        square, error = two_product(digits[0], digits[0])
        return fast_two_sum(digits[0], (x[0] - square - error + x[1]) / twice)
    while len(digits) < len(x):
        padded = [*digits, *[num(0)] * (len(x) - len(digits))]
        digits.append(operate("sub", x, _multiply(padded, digits))[0] / twice)
    return _renormalised(digits)


def _gathered(orders: list[list[Expr]]) -> Parts:
    """Terms of one order add up exactly, their errors joining the next. Only the last order rounds."""
    sums = []
    for (total, *terms), following in zip(orders, orders[1:]):  # noqa: RUF007 (the lists grow meanwhile)
        for term in terms:
            total, error = two_sum(total, term)
            following.append(error)
        sums.append(total)
    return _renormalised([*sums, functools.reduce(operator.add, orders[-1])])


def _renormalised(terms: list[Expr]) -> Parts:
    # After a cancellation one sweep may leave the head 0, so the first is repeated.
    for head in (0, *range(len(terms) - 1)):
        for i in range(len(terms) - 1, head, -1):
            terms[i - 1], terms[i] = two_sum(terms[i - 1], terms[i])
    return terms
