"""Turns a comparison of sqrt(x) with a constant into a comparison of x that always has the same outcome.

Cut-offs on a distance are common. A guard computes the distance a second time, as written, for the comparison
to read, and this saves the square root in that second computation. It is exact because a correctly rounded root
never falls as its operand grows, so there is one least operand whose root passes the limit.
"""

from collections.abc import Container

import numpy as np

from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Comparison, Instr, Logic
from poseidon_lab.ir.types import BOOL
from poseidon_lab.ir.values import Const, Value

# This gives the comparison that decides alike when the operands are swapped.
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
# A limit stays this factor away from the roots of the format's extremes, so that the floats near its square
# are all normal.
_MARGIN = 4


def without_roots(function: Function, decisions: Container[Value]) -> Function:
    """Return the function with each comparison of a square root with a constant made on the root's operand.

    Only comparisons whose results are among the `decisions` are rewritten. The root may be left as dead code.
    """
    builder = Builder.extending(function)

    def rewritten(instr: Instr) -> list[Instr]:
        if isinstance(instr, Comparison) and instr.result in decisions and instr.op in _MIRRORED:
            return _comparing_squares(instr, function, builder)
        return [instr]

    return function.map_instructions(rewritten)


def _comparing_squares(comparison: Comparison, function: Function, builder: Builder) -> list[Instr]:
    """Return instructions with the comparison's outcome that do not read the square root.

    The comparison itself is returned unless it compares a square root with a constant that is safe to square.
    """
    op = comparison.op
    root, limit = comparison.args
    if isinstance(root, Const):
        op = _MIRRORED[op]
        root, limit = limit, root
    source = function.definition_of(root)
    if not (source and source.op == "sqrt" and isinstance(limit, Const) and _can_be_squared(limit)):
        return [comparison]

    (square,) = source.args
    threshold = _least_square(limit, must_exceed=op in ("le", "gt"))
    location = comparison.location
    if op in ("gt", "ge"):
        return [
            Comparison(
                "ge", (square, threshold), comparison.result, location=location, flags=comparison.flags
            )
        ]
    # The root of a negative number is NaN, which is below nothing.
    is_below = Comparison("lt", (square, threshold), builder.value(BOOL), location=location)
    has_root = Comparison("ge", (square, Const(0.0, square.type)), builder.value(BOOL), location=location)
    both = Logic(
        "and", (is_below.value, has_root.value), comparison.result, location=location, flags=comparison.flags
    )
    return [is_below, has_root, both]


def _can_be_squared(limit: Const) -> bool:
    """Whether the limit is positive, and its square is safe from overflow and underflow."""
    format_ = limit.type.format
    return _MARGIN * format_.smallest_normal**0.5 < limit.value < format_.largest**0.5 / _MARGIN


def _least_square(limit: Const, *, must_exceed: bool) -> Const:
    """Return the least float whose rounded root reaches the limit, or with `must_exceed`, is above it."""
    real = limit.type.dtype.type
    root = real(limit.value)
    if must_exceed:
        root = np.nextafter(root, real(np.inf))
    # Neighbouring floats may share a root, so step down past all of them, and then up to the first.
    square = root * root
    while np.sqrt(square) >= root:
        square = np.nextafter(square, real(0))
    while np.sqrt(square) < root:
        square = np.nextafter(square, real(np.inf))
    return Const(float(square), limit.type)
