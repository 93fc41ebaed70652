"""Runs the baseline as it would go if other rounding errors had pushed it over a brink.

A brink is a place at which the last bits decide between results of different kinds. There are four:

- A sum cancels all its digits, so it might as well be zero, or have the other sign.
- An operand is at the end of its function's domain, as 1 is for acos.
- A sum is near overflow, and would get there in another order or in the format of its terms.
- A comparison's operands are equal but for their last bits.

Random errors cross a brink only by chance, and hardly ever give an exact zero or a tie. These runs do.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from poseidon_lab.candidates.guards.decisions import affected
from poseidon_lab.ir.expr import template
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Comparison, Instr, Operation
from poseidon_lab.ir.lowering import lower
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.rewriting import Rewriter
from poseidon_lab.ir.types import F32, F64, Array, Format
from poseidon_lab.ir.values import Const, Operand, Value
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import KernelStopped, Points, execute, execute_where_possible

# A value is on a brink within this many unit roundoffs of it. Long sums in two orders differ by about so much.
_REACH = 256
# A value on a brink is put this many unit roundoffs from it. Two are the least that survive rounding.
_OFFSETS = (0, 2, -2, 64, -64)
# A sum is near overflow within this factor of the largest number, since partial sums may exceed their total.
_HEADROOM = 4
# The domains of these functions end at 1 or at -1.
_BOUNDED = ("acos", "asin", "acosh", "atanh", "log1p")
_NOT_FINITE = "an operation gives an infinity or a NaN"

# `r` is the sum, and `a` one of its terms.
_MOVED_SUM = template("(if (< (fabs r) (* reach (fabs a))) (* offset (fabs a)) r)")
_OVERFLOWED_SUM = template("(if (> (fabs r) limit) (* r INFINITY) r)")
# This moves `a` if it is near `b`.
_MOVED_OPERAND = template("(if (< (fabs (- a b)) (* reach (fabs b))) (+ b (* offset (fabs b))) a)")


class _Push(NamedTuple):
    """The further arguments of the rewritten function. With these defaults it is the baseline."""

    # These are relative distances. The first is for sums and domains, and the second for comparisons.
    reach: float = 0.0
    reach_of_ties: float = 0.0
    offset: float = 0.0
    # A sum overflows beyond this.
    limit: float = np.inf


def narrowest_format(function: Function) -> Format:
    """Return the format whose rounding errors bound those of all the function's operations."""
    types = {value.type for value in function.home} | {param.type for param in function.params}
    return F32.format if F32 in types else F64.format


def rounded_values(function: Function) -> set[Value]:
    """Return the results of the operations that round."""
    operations = [instr for instr in function.instructions() if isinstance(instr, Operation)]
    return {operation.value for operation in operations if not OPERATORS[operation.op].is_exact}


class Brinks:
    """Compiles one function once, and runs it across its brinks.

    With `stops_unless_finite`, a run stops at the first operation that gives an infinity or a NaN.
    """

    def __init__(self, function: Function, *, stops_unless_finite: bool = False) -> None:
        pushed = _Pushing(function, stops_unless_finite).run()
        self._program = CpuProgram(pushed, optimize=False)
        format_ = narrowest_format(function)
        reach = _REACH * format_.unit_roundoff
        offsets = [offset * format_.unit_roundoff for offset in _OFFSETS]
        self._of_values = [_Push(reach=reach, offset=offset) for offset in offsets]
        self._of_values.append(_Push(limit=2.0**format_.emax / _HEADROOM))
        self._of_ties = [_Push(reach_of_ties=reach, offset=offset) for offset in offsets]

    def results(self, points: Points, steps: int, *, at_ties: bool) -> Iterator[tuple[Array, Array]]:
        """Yield, for each run, the indices of the points that end and a row of results for each.

        With `at_ties` the comparisons are pushed, and otherwise the three other kinds of brink.
        """
        for push in self._of_ties if at_ties else self._of_values:
            rows, outputs = execute_where_possible(self._program, _with_push(points, push), steps)
            yield rows, np.hstack([output.astype(np.float64) for output in outputs])

    def first_not_finite(self, points: Points, steps: int) -> int | None:
        """Return the index of a point at which the baseline, or a run across a brink, meets an infinity or a NaN."""
        for push in (_Push(), *self._of_values, *self._of_ties):
            try:
                execute(self._program, _with_push(points, push), steps)
            except KernelStopped as stop:
                if getattr(stop.instr, "message", "") == _NOT_FINITE:
                    return stop.point
        return None


def _argument(field: str) -> str:
    # Names in parentheses cannot be a user's.
    return f"({field})"


def _with_push(points: Points, push: _Push) -> Points:
    arguments = {_argument(field): np.array([value]) for field, value in push._asdict().items()}
    return Points(points.count, {**points.arrays, **arguments})


class _Pushing(Rewriter):
    """Gives a function the arguments of a `_Push`, and moves each value that is on a brink as they say.

    A value that no rounding has touched is the same in the original, and stays as it is.
    """

    def __init__(self, function: Function, stops_unless_finite: bool) -> None:
        super().__init__(function)
        self._stops_unless_finite = stops_unless_finite
        self._inexact = affected(function, rounded_values(function))
        self._push = {field: self.builder.param(_argument(field), F64).value for field in _Push._fields}

    def visit(self, instr: Instr) -> None:
        is_inexact = not self._inexact.isdisjoint(instr.args)
        if isinstance(instr, Comparison) and is_inexact:
            left, right = instr.args
            self.builder.append(instr.with_args([self._moved(left, right, "reach_of_ties"), right]))
        elif isinstance(instr, Operation):
            self._emit_operation(instr, is_inexact=is_inexact or instr.op == "fma")
        else:
            self.builder.append(instr)

    def _emit_operation(self, instr: Operation, *, is_inexact: bool) -> None:
        builder = self.builder
        type_ = instr.value.type
        args = list(instr.args)
        if instr.op in _BOUNDED and is_inexact:
            end = builder.operation("copysign", Const(1.0, type_), args[0])
            args[0] = self._moved(args[0], end, "reach")
        result: Operand = builder.operation(instr.op, *args)
        if instr.op in ("add", "sub", "fma") and is_inexact:
            result = lower(builder, _MOVED_SUM, {**self._push, "r": result, "a": args[-1]}, type_)
            result = lower(builder, _OVERFLOWED_SUM, {**self._push, "r": result}, type_)
        if self._stops_unless_finite:
            size = builder.operation("fabs", result)
            builder.check(builder.operation("lt", size, Const(np.inf, type_)), _NOT_FINITE)
        self.replacements[instr.value] = result

    def _moved(self, operand: Operand, brink: Operand, reach: str) -> Operand:
        bindings = {**self._push, "reach": self._push[reach], "a": operand, "b": brink}
        return lower(self.builder, _MOVED_OPERAND, bindings, operand.type)
