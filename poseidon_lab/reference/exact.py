"""Exact values: a kernel over the reals, rounded once, with a proof that the precision was enough."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.expr import Expr
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.lowering import lower
from poseidon_lab.ir.types import F64, Array, Type
from poseidon_lab.progress import pulse
from poseidon_lab.reference.arithmetic import UNDEFINED, Balls, Invalid, Mpmath, Undecided
from poseidon_lab.reference.interpreter import Interpreter, TooLong
from poseidon_lab.reference.ties import Rationals
from poseidon_lab.targets.points import MAX_STEPS, Points

# In bits. 1,280 covers a sum across binary64's normal range, and 2,560 one of squares.
PRECISIONS = (128, 384, 1280, 2560, 5120, 10240)
# Rationals are tried once balls have failed at these.
_RATIONALS_AFTER = (2560, 10240)

# How many points are certified between two looks at the work that is spent.
_LARGEST_BATCH = 64


class Status(IntEnum):
    VALID = 0
    # The exact value does not exist, or is too large for the result's format.
    INVALID = 1
    UNDECIDABLE = 2


@dataclass(frozen=True, eq=False)
class Exact:
    # A row per point: the return values, then each buffer's elements. NaN unless the point is valid.
    values: Array
    status: Array
    # The precision that settled each point.
    bits: Array

    @property
    def valid(self) -> Array:
        return self.status == Status.VALID

    @staticmethod
    def joined(parts: Sequence["Exact"]) -> "Exact":
        fields = zip(*((part.values, part.status, part.bits) for part in parts))
        return Exact(*map(np.concatenate, fields))


class Reference:
    def __init__(self, function: Function) -> None:
        self.function = function
        self._balls = Interpreter(function, Balls())
        # Instructions run so far, weighted by their precision.
        self.work = 0

    @functools.cached_property
    def _rationals(self) -> Interpreter:
        return Interpreter(self.function, Rationals())

    def certify(self, points: Points, steps: int = MAX_STEPS) -> Exact:
        types = column_types(self.function, points)
        values = np.full((points.count, len(types)), np.nan)
        status, settled = np.full(points.count, Status.UNDECIDABLE), np.zeros(points.count, int)
        pending, balls = list(range(points.count)), _Run(self._balls, self.function, points, types, steps)
        for bits in PRECISIONS:
            for use_rationals in (False, True)[: 1 + (bits in _RATIONALS_AFTER)]:
                if not pending:
                    break
                run = _Run(self._rationals, self.function, points, types, steps) if use_rationals else balls
                unsettled, before = [], run.interpreter.executed
                with run.interpreter.arithmetic.precision(bits):
                    for index in pending:
                        pulse()
                        try:
                            values[index] = run(index, bits)
                            status[index], settled[index] = Status.VALID, bits
                        except Invalid:
                            status[index] = Status.INVALID
                        except Undecided:
                            unsettled.append(index)
                        except TooLong:
                            pass
                self.work += (
                    (run.interpreter.executed - before) * (1 + bits // 1024) * (1 + 3 * use_rationals)
                )
                pending = unsettled
        return Exact(values, status, settled)

    def certify_within(self, points: Points, steps: int, work: int) -> Exact:
        """The leading points that this much work is enough for. A tie may take a thousand times the usual."""
        limit, size, start = self.work + work, 1, 0
        parts = [self.certify(points.take(slice(0)), steps)]
        while start < points.count and self.work < limit:
            before = self.work
            parts.append(self.certify(points.take(slice(start, start + size)), steps))
            start += size
            size = max(1, min(2 * size, _LARGEST_BATCH, size * work // 16 // max(1, self.work - before)))
        return Exact.joined(parts)

    def confirmed_by_mpmath(self, points: Points, exact: Exact, steps: int = MAX_STEPS) -> Array:
        """Whether mpmath gives each valid point's values too, at the precision that Arb found to be enough.

        It cannot where a branch hangs on an exact tie, or an intermediate value is astronomically large.
        """
        run = _Run(
            Interpreter(self.function, Mpmath()),
            self.function,
            points,
            column_types(self.function, points),
            steps,
        )
        confirmed = np.zeros(points.count, bool)
        for index in np.flatnonzero(exact.valid).tolist():
            for bits in (int(exact.bits[index]), 4 * int(exact.bits[index])):
                try:
                    with run.interpreter.arithmetic.precision(bits):
                        confirmed[index] = run(index, bits) == exact.values[index].tolist()
                except (Invalid, Undecided, TooLong):
                    continue
                if confirmed[index]:
                    break
        return confirmed


def column_types(function: Function, points: Points) -> list[Type]:
    buffers = ([p.type] * math.prod(points.arrays[p.name].shape[1:]) for p in function.buffers)
    return [*function.results, *(type_ for buffer in buffers for type_ in buffer)]


class _Run:
    """One interpreter on one set of points."""

    def __init__(
        self, interpreter: Interpreter, function: Function, points: Points, types: Sequence[Type], steps: int
    ) -> None:
        self.interpreter, self.types, self.steps = interpreter, types, steps
        self.columns = [(param, points.arrays[param.name]) for param in function.params]
        self.shared: dict[str, list[Any]] = {}

    def __call__(self, index: int, bits: int) -> list[float]:
        arithmetic, arguments, buffers = self.interpreter.arithmetic, [], []
        for param, array in self.columns:
            row = index if len(array) > 1 else 0
            if not param.shape:
                arguments.append(
                    arithmetic.number(array.item(row)) if array.dtype.kind == "f" else array.item(row)
                )
                continue
            if (elements := self.shared.get(param.name)) is None:
                elements = array[row].ravel().tolist()
                elements = list(map(arithmetic.number, elements)) if param.type.is_float else elements
                if len(array) == 1 and not param.written:
                    self.shared[param.name] = elements
            arguments += [elements, *array.shape[1:]]
            buffers += [elements] * param.written
        results = [*self.interpreter(bits, self.steps, arguments), *(x for buffer in buffers for x in buffer)]
        if any(result is UNDEFINED for result in results):
            raise Invalid
        rounded = [
            float(x) if type(x) is int else arithmetic.rounded(x, t) for x, t in zip(results, self.types)
        ]
        if not all(map(math.isfinite, rounded)):
            raise Invalid
        return rounded


def expression_function(expr: Expr, names: Sequence[str], type_: Type) -> Function:
    builder = Builder()
    bindings = {name: builder.param(name, F64).value for name in names}
    builder.ret(builder.cast(lower(builder, expr, bindings, F64), type_))
    return builder.finish("expression", [type_])


def exact_values(expr: Expr, columns: Mapping[str, Array], type_: Type) -> Array:
    """The real value of `expr` at each row, rounded to `type_`; NaN where there is none."""
    count = len(next(iter(columns.values()), [0]))
    reference = Reference(expression_function(expr, list(columns), type_))
    return reference.certify(Points(count, columns)).values[:, 0].astype(type_.dtype)
