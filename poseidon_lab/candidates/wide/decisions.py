"""Decisions that follow wide values where that is certain, and the code as written elsewhere.

A decision is certain if its threshold is further from the wide value than that value's error bound, or so near that
`ties` proves the two to be equal. It is then the decision that exact arithmetic takes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Decision:
    op: str
    operands: Sequence[Wide]
    # These bound the operands' errors.
    bounds: Sequence[Expr]
    # Over the reals, the distance to the threshold is 0 or at least this. It is None if that is not known.
    gap: Expr | None

    def comparison(self) -> Outcome:
        x, y = self.operands
        is_certain, difference = self._settled((x - y).high, self.bounds[0] + self.bounds[1])
        return Outcome(is_certain, call(self.op, difference, 0))

    def truncation(self) -> Outcome:
        """Return the whole number that a conversion to an integer gives. It is 0 where it is not certain."""
        outcome = self._whole_number("trunc", self.operands[0], self.bounds[0])
        # Converting a NaN has no defined result, even if it is not selected.
        return Outcome(outcome.is_certain, call("select", *outcome, 0))

    def piecewise(self, as_written: Sequence[Wide], *, follows: bool) -> tuple[Wide, Expr]:
        """Return the wide result of a rounding such as `floor`, or of `copysign`, and a bound on its error.

        `as_written` has the result and the operands as written. They decide where it jumps, unless it `follows`.
        """
        if self.op in ("fmod", "remainder"):
            return self._remainder(as_written, follows=follows)
        x = self.operands[0]
        written_result, *written_operands = as_written
        if self.op == "copysign":
            sign = written_operands[1].high
            if follows:
                wide_sign = self.operands[1].high
                sign = call("select", _is_beyond(wide_sign, self.bounds[1]), wide_sign, sign)
            return abs(x).scaled(call("copysign", 1, sign)), self.bounds[0]
        if not follows:
            return written_result, num(0)
        is_certain, whole = self._whole_number(self.op, x, self.bounds[0])
        # A zero takes the sign of the operand.
        return select(is_certain, x.width.number(call("copysign", whole, x.high)), written_result), num(0)

    def _remainder(self, as_written: Sequence[Wide], *, follows: bool) -> tuple[Wide, Expr]:
        """Take y from x a whole number of times. If one word cannot hold that count, the result as written stays."""
        x, y = self.operands
        x_bound, y_bound = self.bounds
        written_rest, written_x, written_y = as_written
        times = call("rint", (written_x.high - written_rest.high) / written_y.high)
        own_error = call("fabs", x.high) * 2.0 ** (_BITS_LOST_BY_A_QUOTIENT - x.width.bits)
        bound = call("fma", call("fabs", times) + 1, y_bound, x_bound + own_error)
        if follows:
            rounding = "trunc" if self.op == "fmod" else "rint"
            times = call("select", *self._whole_number(rounding, x / y, bound / call("fabs", y.high)), times)
        rest = y.fma(-times, x)
        most_times = 2.0 ** (x.width.carrier.format.precision - _BITS_LOST_BY_A_QUOTIENT)
        is_usable = call("and", is_finite(rest.high), call("lt", call("fabs", times), most_times))
        return select(is_usable, rest, written_rest), call("select", is_usable, bound, call("fabs", y.high))

    def _whole_number(self, op: str, x: Wide, bound: Expr) -> Outcome:
        """Round a number as `floor`, `ceil`, `trunc`, `rint` or `round` does. A tie of the last two stays uncertain."""
        nearest = call("rint", x.high)
        excess = (x - nearest).high
        if op in ("rint", "round"):
            side = call("copysign", 1, excess)
            past_half = (x - nearest - side * 0.5).high * side
            is_certain = _is_beyond(past_half, bound)
            whole = call("select", call("gt", past_half, 0), nearest + side, nearest)
        else:
            is_certain, excess = self._settled(excess, bound)
            floor = call("select", call("lt", excess, 0), nearest - 1, nearest)
            ceil = call("select", call("gt", excess, 0), nearest + 1, nearest)
            whole = {
                "floor": floor,
                "ceil": ceil,
                "trunc": call("select", call("lt", x.high, 0), ceil, floor),
            }[op]
        # Beyond this size, one word cannot hold both a whole number and its neighbours.
        fits = call("lt", call("fabs", x.high), 2.0 ** (x.width.carrier.format.precision - 1))
        return Outcome(call("and", fits, is_certain), whole)

    def _settled(self, distance: Expr, bound: Expr) -> Outcome:
        """Return whether the sign of a distance is certain, and the distance, which is 0 at a proven tie."""
        reach = call("fma", bound, _MARGIN, call("fabs", distance))
        is_tie = call("eq", reach, 0)
        if self.gap:
            # The factor allows for the roundings in the gap itself.
            is_tie = call("or", is_tie, call("lt", reach * 2, self.gap))
        return Outcome(call("or", _is_beyond(distance, bound), is_tie), call("select", is_tie, 0, distance))


def _is_beyond(distance: Expr, bound: Expr) -> Expr:
    return call("and", is_finite(distance), call("gt", call("fabs", distance), bound * _MARGIN))
