"""Exact values: a kernel over the reals, rounded once, with a proof that the precision was enough.

Each point is run on balls. If a branch or the final rounding is left open by a ball's radius, the point is run
again at a higher precision. This is the strategy of Ziv, "Fast Evaluation of Elementary Mathematical Functions
with Correctly Rounded Last Bit" (1991). Exact ties, which no precision settles, are left to `ties.Rationals`.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.expr import Expr
from poseidon_lab.ir.function import Function, Param
from poseidon_lab.ir.lowering import lower
from poseidon_lab.ir.types import F64, Array, Type
from poseidon_lab.progress import pulse
from poseidon_lab.reference.arithmetic import UNDEFINED, Invalid, Undecided
from poseidon_lab.reference.evaluator import ArrayArgument, Evaluator
from poseidon_lab.reference.multiprecision import Mpmath
from poseidon_lab.reference.reals import Balls, Real, Reals
from poseidon_lab.reference.ties import Rationals
from poseidon_lab.reference.translation import CheckFailed, TooLong
from poseidon_lab.targets.points import MAX_STEPS, Points

# "Work" is a count of executed instructions. Each counts once more for every `_BITS_PER_WORK_UNIT` bits of precision,
# and several times as much on rationals. These weights are rough, but do not depend on the machine's speed.
_BITS_PER_WORK_UNIT = 1024
_WORK_FACTOR_OF_RATIONALS = 4
# At most so many points are certified between two looks at the work that is spent.
_LARGEST_BATCH = 64
# A batch is sized to spend about one part in so many of the work, so that the limit is not overrun by much.
_BATCHES_PER_BUDGET = 16
# mpmath's algorithms may lose more bits than Arb's, so it gets a second try at this multiple of the precision.
_MPMATH_RETRY_FACTOR = 4


class _Attempt(NamedTuple):
    """A precision, and an arithmetic, at which to run the points that are still unsettled."""

    bits: int
    on_rationals: bool = False

    @property
    def work_per_instruction(self) -> int:
        work = 1 + self.bits // _BITS_PER_WORK_UNIT
        return work * _WORK_FACTOR_OF_RATIONALS if self.on_rationals else work


# 1,280 bits cover a sum across binary64's normal range, and 2,560 one of squares. A point that is still open
# then is likely to hold a tie, so rationals are tried before more bits are, and again at the end.
_ATTEMPTS = (
    _Attempt(128),
    _Attempt(384),
    _Attempt(1280),
    _Attempt(2560),
    _Attempt(2560, on_rationals=True),
    _Attempt(5120),
    _Attempt(10240),
    _Attempt(10240, on_rationals=True),
)


class Status(IntEnum):
    VALID = 0
    # The exact value does not exist, or is too large for the result's format.
    INVALID = 1
    # No precision settled the point, or its loops did not end.
    UNDECIDABLE = 2


@dataclass(frozen=True, eq=False)
class Exact:
    """The exact results at some points. Each array has an entry or a row per point."""

    # The return values, then each buffer's elements. They are NaN unless the point is valid.
    values: Array
    status: Array
    # The precision that settled each valid point.
    bits: Array

    @property
    def valid(self) -> Array:
        return self.status == Status.VALID

    @staticmethod
    def joined(parts: Sequence["Exact"]) -> "Exact":
        return Exact(
            values=np.concatenate([part.values for part in parts]),
            status=np.concatenate([part.status for part in parts]),
            bits=np.concatenate([part.bits for part in parts]),
        )


class Reference:
    """Computes the exact values of one function, and counts the work that this takes."""

    def __init__(self, function: Function) -> None:
        self.function = function
        # The instructions that have run so far, weighted by their precision. Sample sizes depend on it.
        self.work = 0
        self._on_balls = RealFunction(function, _shared_balls())

    @functools.cached_property
    def _on_rationals(self) -> "RealFunction":
        return RealFunction(self.function, Rationals())

    def certify(self, points: Points, steps: int = MAX_STEPS) -> Exact:
        """Return the correctly rounded results and the status of each point, whose loops may spend `steps`.

        Each attempt runs the points that the earlier attempts left unsettled, and adds to `self.work`.
        """
        types = column_types(self.function, points)
        exact = Exact(
            values=np.full((points.count, len(types)), np.nan),
            status=np.full(points.count, Status.UNDECIDABLE),
            bits=np.zeros(points.count, int),
        )
        on_balls = _PointRunner(self._on_balls, points, types, steps)
        pending = list(range(points.count))
        for attempt in _ATTEMPTS:
            if not pending:
                break
            runner = (
                _PointRunner(self._on_rationals, points, types, steps) if attempt.on_rationals else on_balls
            )
            executed_before = runner.function.executed
            pending = _settle(runner, pending, attempt.bits, exact)
            self.work += (runner.function.executed - executed_before) * attempt.work_per_instruction
        return exact

    def certify_within(self, points: Points, steps: int, work: int) -> Exact:
        """Certify points from the first on, until about `work` is spent. The result covers only those points.

        A tie may take a thousand times the usual work, so batches start at one point and grow while they are cheap.
        """
        limit = self.work + work
        # The empty first part gives the result its columns even if no point is certified.
        parts = [self.certify(points.take(slice(0)), steps)]
        start = 0
        size = 1
        while start < points.count and self.work < limit:
            work_before = self.work
            parts.append(self.certify(points.take(slice(start, start + size)), steps))
            start += size
            spent = max(1, self.work - work_before)
            affordable = size * work // _BATCHES_PER_BUDGET // spent
            size = max(1, min(2 * size, _LARGEST_BATCH, affordable))
        return Exact.joined(parts)

    def confirmed_by_mpmath(self, points: Points, exact: Exact, steps: int = MAX_STEPS) -> Array:
        """Tell for each point whether it is valid and mpmath gives the same values.

        mpmath may not confirm a point where a branch hangs on an exact tie, or an intermediate value is huge.
        """
        on_mpmath = RealFunction(self.function, Mpmath())
        runner = _PointRunner(on_mpmath, points, column_types(self.function, points), steps)
        confirmed = np.zeros(points.count, bool)
        for index in np.flatnonzero(exact.valid).tolist():
            bits = int(exact.bits[index])
            expected = exact.values[index].tolist()
            precisions = (bits, _MPMATH_RETRY_FACTOR * bits)
            confirmed[index] = any(runner.reproduces(expected, index, precision) for precision in precisions)
        return confirmed


@functools.cache
def _shared_balls() -> Balls:
    """Return the `Balls` that all references share. It has no state, and a search makes thousands of references."""
    return Balls()


def _settle(runner: "_PointRunner", indices: Sequence[int], bits: int, exact: Exact) -> list[int]:
    """Run the points at `indices` at one precision, and return the indices that need a higher one.

    The values, the status and the precision of each settled point are written into `exact`.
    """
    unsettled = []
    valid = []
    with runner.function.reals.precision(bits):
        for index in indices:
            pulse()
            try:
                exact.values[index] = runner.rounded_results(index, bits)
            except Invalid:
                exact.status[index] = Status.INVALID
            except Undecided:
                unsettled.append(index)
            except TooLong:
                # More bits would not end the loop, so the point stays undecidable.
                pass
            else:
                valid.append(index)
    exact.status[valid] = Status.VALID
    exact.bits[valid] = bits
    return unsettled


class RealFunction:
    """A function over the reals, whose constants are computed once for each precision."""

    def __init__(self, function: Function, reals: Reals) -> None:
        self.reals = reals
        self.evaluator = Evaluator(function, reals)
        self._constants_by_precision: dict[int, list[Real]] = {}

    @property
    def executed(self) -> int:
        return self.evaluator.executed

    def results(self, arguments: Sequence[Any], steps: int, bits: int) -> list[Real]:
        """Run the evaluator, and raise Invalid unless every result exists. Call it within `reals.precision(bits)`."""
        if bits not in self._constants_by_precision:
            self._constants_by_precision[bits] = self._constants()
        try:
            results = self.evaluator(arguments, steps, self._constants_by_precision[bits])
        except CheckFailed:
            raise Invalid from None
        for result in results:
            if result is UNDEFINED:
                raise Invalid
        return results

    def _constants(self) -> list[Real]:
        """Compute the function's constants at the working precision.

        Constants that mean the same number, in whatever format, get the same object, so that they compare as equal.
        """
        meanings = [constant.meaning for constant in self.evaluator.constants]
        values = {meaning: self.reals.constant(meaning) for meaning in dict.fromkeys(meanings)}
        return [values[meaning] for meaning in meanings]


class _PointRunner:
    """Runs a function over the reals at any one of a set of points, and rounds the results to their `types`."""

    def __init__(self, function: RealFunction, points: Points, types: Sequence[Type], steps: int) -> None:
        self.function = function
        self._types = types
        self._steps = steps
        self._columns = [(param, points.arrays[param.name]) for param in function.evaluator.function.params]
        self._shared_arrays: dict[str, ArrayArgument] = {}

    def rounded_results(self, index: int, bits: int) -> list[float]:
        """Return a point's results, or raise Invalid, Undecided or TooLong. The caller sets the precision."""
        rounded = self.function.reals.rounded
        results = self.function.results(self._arguments(index), self._steps, bits)
        floats = [
            float(result) if type(result) is int else rounded(result, type_)
            for result, type_ in zip(results, self._types)
        ]
        if not all(map(math.isfinite, floats)):
            raise Invalid
        return floats

    def reproduces(self, expected: list[float], index: int, bits: int) -> bool:
        """Tell whether a point has the `expected` results at this precision."""
        try:
            with self.function.reals.precision(bits):
                return self.rounded_results(index, bits) == expected
        except (Invalid, Undecided, TooLong):
            return False

    def _arguments(self, index: int) -> list[Any]:
        """Return one point's arguments as the evaluator takes them. A column of one row serves every point."""
        number = self.function.reals.number
        arguments = []
        for param, column in self._columns:
            row = index if len(column) > 1 else 0
            if param.shape:
                arguments.append(self._array_argument(param, column, row))
            else:
                value = column.item(row)
                arguments.append(number(value) if isinstance(value, float) else value)
        return arguments

    def _array_argument(self, param: Param, column: Array, row: int) -> ArrayArgument:
        """Convert one point's array for the evaluator. A read-only array that all points share is converted once."""
        if param.name in self._shared_arrays:
            return self._shared_arrays[param.name]
        argument = ArrayArgument(self.function.evaluator.elements_of(param, column[row]), column.shape[1:])
        is_shared_by_all_points = len(column) == 1
        if is_shared_by_all_points and not param.written:
            self._shared_arrays[param.name] = argument
        return argument


def column_types(function: Function, points: Points) -> list[Type]:
    """Return the type of each column of `Exact.values`: the return values, then each buffer's elements."""
    types = list(function.results)
    for param in function.buffers:
        size = math.prod(points.arrays[param.name].shape[1:])
        types += [param.type] * size
    return types


def exact_values(expr: Expr, columns: Mapping[str, Array], type_: Type) -> Array:
    """Return the real value of `expr` at each row of `columns`, rounded to `type_`, or NaN where it has none.

    Without columns there is one row.
    """
    builder = Builder()
    variables = {name: builder.param(name, F64).value for name in columns}
    builder.ret(builder.cast(lower(builder, expr, variables, F64), type_))
    reference = Reference(builder.finish("expression", [type_]))
    count = len(next(iter(columns.values()))) if columns else 1
    return reference.certify(Points(count, columns)).values[:, 0].astype(type_.dtype)
