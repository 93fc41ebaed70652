"""A kernel in double-double arithmetic: nearly exact values for millions of points, each with its uncertainty.

Functions keep the library's error, and enough cancellation defeats any format. So the program runs twice, the
second time with errors of that size put in on purpose, and the difference is the uncertainty.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from poseidon_lab.ir import passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.expr import num
from poseidon_lab.ir.function import Const, Function, Instr, Operand, Value
from poseidon_lab.ir.instructions import Alloca
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.primitives import spelled_out
from poseidon_lab.ir.types import DOUBLE_DOUBLE, F64, Array, convert
from poseidon_lab.reference.exact import exact_values
from poseidon_lab.reference.metrics import Metric
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import Points, execute_where_possible

# Names in parentheses cannot be a user's.
_NOISE = "(noise)"
# A few roundings of double-double arithmetic, relative to a term of a sum.
_SUM_ERROR = 2.0**-102
# A power up to this is multiplied out, which leaves no library error in the common x**2.
_MAX_MULTIPLIED_POWER = 16
# Beyond this many instructions, optimizing the double-double code takes longer than it saves.
_MAX_OPTIMIZED = 400
# A loop that ends only thanks to rounding runs on in double-double, and each such point takes all of its steps.
_MOST_UNANSWERED = 16
# Multiples of this never repeat modulo 1, so no two operations get errors that would cancel.
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


@dataclass(frozen=True, eq=False)
class Approximate:
    # A row per point, as in `Exact`. NaN where the program gave no answer.
    values: Array
    # For each point, as a relative error. Infinite where a value is not finite.
    uncertainty: Array


class CompiledReference:
    def __init__(self, function: Function, metric: Metric, steps: int) -> None:
        self.metric, self.steps = metric, steps
        self._unanswered = 0
        is_small = sum(1 for _ in function.instructions()) <= _MAX_OPTIMIZED
        self._program = CpuProgram(
            _Widener(spelled_out(function)).widened(), optimize=is_small, obeys_steps=True
        )

    def __call__(self, points: Points) -> Approximate:
        values, disturbed = self._run(points, 0.0), self._run(points, 1.0)
        with np.errstate(all="ignore"):
            moves = np.abs(disturbed - values) / np.maximum(np.abs(values), self.metric.atol)
            uncertainty = self.metric.per_point(moves)
        is_finite = np.isfinite(values).all(axis=1) & np.isfinite(uncertainty)
        return Approximate(values, np.where(is_finite, uncertainty, np.inf))

    def _run(self, points: Points, noise: float) -> Array:
        values = np.full((points.count, len(self.metric.labels)), np.nan)
        if self._unanswered > _MOST_UNANSWERED:
            return values
        arguments = Points(points.count, {**points.arrays, _NOISE: np.array([noise])})
        rows, outputs = execute_where_possible(self._program, arguments, self.steps)
        self._unanswered += points.count - len(rows)
        # An exact value is rounded to its result's own format.
        values[rows] = np.hstack([convert(output, t) for output, t in zip(outputs, self.metric.types)])
        return values


class _Widener:
    def __init__(self, function: Function) -> None:
        self.function = function
        self.builder = builder = Builder.extending(function)
        self.noise = builder.param(_NOISE, F64).value
        floats = [value for value in function.definition if value.type.is_float]
        self.scalars = [p.value for p in function.params if not p.rank and p.type.is_float]
        # A phi may name a value that is defined further on, so every float has its new name from the start.
        self.wide: dict[Operand, Value] = {v: builder.value(DOUBLE_DOUBLE) for v in [*self.scalars, *floats]}
        self.results: dict[Value, Operand] = {}
        self.disturbed = 0

    def widened(self) -> Function:
        self.builder.copy(self.function, self._visit)
        function = self.builder.finish(self.function.name, self.function.results)
        return passes.tidy(passes.replace_values(function, self.results))

    def _visit(self, instr: Instr) -> None:
        builder = self.builder
        while self.scalars:
            scalar = self.scalars.pop()
            self.results[self.wide[scalar]] = builder.cast(scalar, DOUBLE_DOUBLE)
        args = list(map(self._operand, instr.args))
        if isinstance(instr, Alloca) and instr.element_type.is_float:
            builder.append(replace(instr, element_type=DOUBLE_DOUBLE))
        elif instr.op == "store" and self._is_local(args[0]):
            builder.append(instr.with_args(args))
        elif instr.result not in self.wide:
            # Comparisons, conversions to integers and results take the nearest float.
            nearest = (builder.cast(new, old.type) for new, old in zip(args, instr.args))
            builder.append(instr.with_args(nearest))
        elif instr.op in ("phi", "select") or (instr.op == "load" and self._is_local(args[0])):
            builder.append(replace(instr, args=tuple(args), result=self.wide[instr.value]))
        else:
            self.results[self.wide[instr.value]] = self._computed(instr, args)

    def _computed(self, instr: Instr, args: Sequence[Operand]) -> Operand:
        builder = self.builder
        if instr.op == "load":
            builder.append(instr)
            loaded = builder.cast(instr.value, DOUBLE_DOUBLE)
            was_rounded = any(buffer.value == args[0] for buffer in self.function.buffers)
            return self._disturbed(loaded, instr.value.type.format.unit_roundoff) if was_rounded else loaded
        if instr.op == "cast":
            source = args[0] if args[0].type.is_float else builder.cast(args[0], F64)
            return builder.cast(source, DOUBLE_DOUBLE)
        if instr.op == "pow" and (product := self._multiplied_out(*args)):
            return product
        if instr.op in ("add", "sub", "fma"):
            args = [*args[:-1], self._disturbed(args[-1], _SUM_ERROR)]
        result = builder.operation(instr.op, *args)
        if OPERATORS[instr.op].is_libm_call and not OPERATORS[instr.op].is_exact:
            return self._disturbed(result, F64.format.unit_roundoff)
        return result

    def _multiplied_out(self, base: Operand, exponent: Operand) -> Operand | None:
        if not isinstance(exponent, Const) or exponent.meaning is not exponent.literal():
            return None
        if exponent.value not in range(1, _MAX_MULTIPLIED_POWER + 1):
            return None
        product = base
        for _ in range(int(exponent.value) - 1):
            product = self.builder.operation("mul", product, base)
        return product

    def _disturbed(self, value: Operand, error: float) -> Operand:
        builder = self.builder
        self.disturbed += 1
        weight = (-1) ** self.disturbed * (1 + self.disturbed * _GOLDEN_RATIO % 1)
        share = builder.operation("mul", self.noise, Const(weight * error, F64))
        change = builder.operation("mul", builder.cast(value, F64), share)
        return builder.operation("add", value, builder.cast(change, DOUBLE_DOUBLE))

    def _operand(self, operand: Operand) -> Operand:
        if isinstance(operand, Value) or not operand.type.is_float:
            return self.wide.get(operand, operand)
        meaning = None
        if operand.exact and math.isfinite(operand.value):
            (rest,) = exact_values(operand.exact - operand.value, {}, F64)
            meaning = num(Fraction(operand.value) + Fraction(rest)) if math.isfinite(rest) else None
        return Const(operand.value, DOUBLE_DOUBLE, meaning)

    def _is_local(self, array: Operand) -> bool:
        source = self.function.definition.get(array) if isinstance(array, Value) else None
        return source is not None and source.op == "alloca"
