"""Decisions that follow wide values where that is certain, and the code as written elsewhere.

A decision is certain if its threshold is further from the wide value than that value's error bound. It is then the
decision that exact arithmetic takes. A tie over the reals is never certain, unless no operand has any error.
An operand whose bound is None is exact.
"""

from collections.abc import Sequence
from typing import NamedTuple

from poseidon_lab.candidates.wide.numbers import Wide, is_finite, select
from poseidon_lab.ir.expr import Expr, call, num

# The error bounds are only of first order, so a distance must be this many times as large.
_MARGIN = 4
# A division, and the subtraction that undoes it, may lose this many bits.
_BITS_LOST_BY_A_QUOTIENT = 6


class Outcome(NamedTuple):
    is_certain: Expr
    value: Expr


def comparison(op: str, operands: Sequence[Wide], bounds: Sequence[Expr | None]) -> Outcome:
    x, y = operands
    x_bound, y_bound = (bound or num(0) for bound in bounds)
    difference = (x - y).high
    return Outcome(_is_beyond(difference, x_bound + y_bound), call(op, difference, 0))


def whole_number(op: str, x: Wide, bound: Expr | None) -> Outcome:
    """Round a number as `floor`, `ceil`, `trunc`, `rint` or `round` does."""
    if op in ("rint", "round"):
        # The two differ only at a tie, which a bound above 0 leaves uncertain.
        tiny = x.width.carrier.format.smallest_normal
        return whole_number("floor", x + 0.5, (bound or num(0)) + tiny)
    nearest = call("rint", x.high)
    excess = (x - nearest).high
    floor = call("select", call("lt", excess, 0), nearest - 1, nearest)
    ceil = call("select", call("gt", excess, 0), nearest + 1, nearest)
    trunc = call("select", call("lt", x.high, 0), ceil, floor)
    # Beyond this size, one word cannot hold both a whole number and its neighbours.
    fits = call("lt", call("fabs", x.high), 2.0 ** (x.width.carrier.format.precision - 1))
    is_certain = call("and", fits, _is_beyond(excess, bound or num(0)))
    return Outcome(is_certain, {"floor": floor, "ceil": ceil, "trunc": trunc}[op])


def piecewise(
    op: str,
    operands: Sequence[Wide],
    bounds: Sequence[Expr | None],
    as_written: Sequence[Wide],
    *,
    follows: bool,
) -> tuple[Wide, Expr]:
    """Return the wide result of a rounding such as `floor`, or of `copysign`, and a bound on its error.

    `as_written` has the result and the operands as written. They decide where it jumps, unless it `follows`.
    """
    x = operands[0]
    written_result, *written_operands = as_written
    if op in ("fmod", "remainder"):
        return _remainder(op, operands, bounds, as_written, follows=follows)
    if op == "copysign":
        sign = written_operands[1].high
        if follows:
            is_certain = call("gt", call("fabs", operands[1].high), (bounds[1] or num(0)) * _MARGIN)
            sign = call("select", is_certain, operands[1].high, sign)
        return abs(x).scaled(call("copysign", 1, sign)), bounds[0] or num(0)
    if not follows:
        return written_result, num(0)
    is_certain, whole = whole_number(op, x, bounds[0])
    # A zero takes the sign of the operand.
    return select(is_certain, x.width.number(call("copysign", whole, x.high)), written_result), num(0)


def _remainder(
    op: str,
    operands: Sequence[Wide],
    bounds: Sequence[Expr | None],
    as_written: Sequence[Wide],
    *,
    follows: bool,
) -> tuple[Wide, Expr]:
    """Take y from x a whole number of times. Where the floats as written cannot give that count, their result stays."""
    x, y = operands
    x_bound, y_bound = (bound or num(0) for bound in bounds)
    written_rest, written_x, written_y = as_written
    times = call("rint", (written_x.high - written_rest.high) / written_y.high)
    own_error = call("fabs", x.high) * 2.0 ** (_BITS_LOST_BY_A_QUOTIENT - x.width.bits)
    bound = call("fma", call("fabs", times) + 1, y_bound, x_bound + own_error)
    if follows:
        outcome = whole_number("trunc" if op == "fmod" else "rint", x / y, bound / call("fabs", y.high))
        times = call("select", *outcome, times)
    rest = y.fma(-times, x)
    most_times = 2.0 ** (x.width.carrier.format.precision - _BITS_LOST_BY_A_QUOTIENT)
    is_usable = call("and", is_finite(rest.high), call("lt", call("fabs", times), most_times))
    return select(is_usable, rest, written_rest), call("select", is_usable, bound, call("fabs", y.high))


def _is_beyond(distance: Expr, bound: Expr) -> Expr:
    is_far = call("and", is_finite(distance), call("gt", call("fabs", distance), bound * _MARGIN))
    is_exact_tie = call("and", call("eq", distance, 0), call("eq", bound, 0))
    return call("or", is_far, is_exact_tie)
