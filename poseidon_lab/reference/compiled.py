"""A kernel in double-double arithmetic: nearly exact values for millions of points, each with its uncertainty.

Calls of libm keep their binary64 error, and enough cancellation defeats any format. So the program runs twice, the
second time with "noise": errors of the same sizes, put in on purpose. The difference is the uncertainty. It is an
estimate, not a bound, like that of Vignes, "A Stochastic Arithmetic for Reliable Scientific Computation" (1993).

The kernel is rewritten in the IR and run by the JIT, since the evaluator is far too slow for so many points.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from poseidon_lab.ir import passes
from poseidon_lab.ir.expr import Expr, num
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Alloca, Cast, Instr, Load, Phi, Select, Store
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.primitives import spelled_out
from poseidon_lab.ir.rewriting import Rewriter
from poseidon_lab.ir.types import DOUBLE_DOUBLE, F64, Array, convert
from poseidon_lab.ir.values import Const, Operand, Value
from poseidon_lab.reference.exact import exact_values
from poseidon_lab.reference.metrics import Metric
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import Points, execute_where_possible

# This argument scales the errors that are put in. Names in parentheses cannot be a user's.
NOISE = "(noise)"
# This is a few roundings of double-double arithmetic, relative to a term of a sum.
_SUM_ERROR = 2.0**-102
# A power up to this is multiplied out, which leaves no library error in the common x**2.
_MAX_MULTIPLIED_POWER = 16
# Beyond this many instructions, optimizing the double-double code takes longer than it saves.
_MAX_OPTIMIZED = 400
# A loop that ends only thanks to rounding runs on in double-double, and each such point takes all of its steps.
# So the program is given up once it has stopped at more points than this.
_MOST_UNANSWERED = 16
# Multiples of this never repeat modulo 1, so no two operations get errors that would cancel.
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


@dataclass(frozen=True, eq=False)
class Approximate:
    """Nearly exact results at some points."""

    # There is a row per point, as in `Exact`. It is NaN where the program gave no answer.
    values: Array
    # Each point's uncertainty, as a relative error. It is infinite where a value is not finite.
    uncertainty: Array


class CompiledReference:
    """Approximates the exact values of one function, whose loops may spend `steps` at each point."""

    def __init__(self, function: Function, metric: Metric, steps: int) -> None:
        self.metric = metric
        self.steps = steps
        self._unanswered = 0
        size = sum(len(block.instrs) for block in function.blocks)
        widened = in_double_double(function)
        self._program = CpuProgram(widened, optimize=size <= _MAX_OPTIMIZED, obeys_steps=True)

    def __call__(self, points: Points) -> Approximate:
        """Run the points without noise for their values, and with it to see how far those move."""
        values = self._run(points, noise=0.0)
        disturbed = self._run(points, noise=1.0)
        with np.errstate(all="ignore"):
            changes = np.abs(disturbed - values) / self.metric.sizes(values)
            uncertainty = self.metric.per_point(changes, values)
        is_finite = np.isfinite(values).all(axis=1) & np.isfinite(uncertainty)
        return Approximate(values, np.where(is_finite, uncertainty, np.inf))

    def _run(self, points: Points, noise: float) -> Array:
        """Return a row of results per point, which is NaN where the program stops.

        The points at which it stops are counted. Once there have been too many, nothing is run and every row is NaN.
        """
        values = np.full((points.count, len(self.metric.labels)), np.nan)
        if self._unanswered > _MOST_UNANSWERED:
            return values
        arguments = Points(points.count, {**points.arrays, NOISE: np.array([noise])})
        rows, outputs = execute_where_possible(self._program, arguments, self.steps)
        self._unanswered += points.count - len(rows)
        # An exact value is rounded to its result's own format.
        values[rows] = np.hstack(
            [convert(output, type_) for output, type_ in zip(outputs, self.metric.types)]
        )
        return values


def in_double_double(function: Function) -> Function:
    """Return the function with wide floats, and with the further argument `NOISE`."""
    return passes.tidy(_Widener(spelled_out(function)).run())


class _Widener(Rewriter):
    """Rewrites a function so that every float is a double-double, and adds the argument that scales its noise.

    Local arrays become wide too. Arguments, buffers and results keep their formats.
    """

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self._noise = self.builder.param(NOISE, F64).value
        scalars = [param.value for param in function.params if not param.rank and param.type.is_float]
        floats = [value for value in function.definition if value.type.is_float]
        self._unconverted_arguments = scalars
        # A phi may name a value that is defined further on, so every float has its wide name from the start.
        self._wide: dict[Operand, Value] = {
            value: self.builder.value(DOUBLE_DOUBLE) for value in [*scalars, *floats]
        }
        self._disturbances = 0

    def visit(self, instr: Instr) -> None:
        """Append the wide counterpart of one instruction."""
        builder = self.builder
        self._convert_arguments()
        args = [self._wide_operand(arg) for arg in instr.args]
        is_local_access = isinstance(instr, Load | Store) and self._is_local(instr.pointer)
        if isinstance(instr, Alloca) and instr.element_type.is_float:
            builder.append(replace(instr, element_type=DOUBLE_DOUBLE))
        elif isinstance(instr, Store) and is_local_access:
            builder.append(instr.with_args(args))
        elif instr.result not in self._wide:
            # Comparisons, conversions to integers, stores to buffers and results take the nearest float.
            nearest = [builder.cast(wide, narrow.type) for wide, narrow in zip(args, instr.args)]
            builder.append(instr.with_args(nearest))
        elif isinstance(instr, Phi | Select) or is_local_access:
            builder.append(replace(instr, args=tuple(args), result=self._wide[instr.value]))
        else:
            self.replacements[self._wide[instr.value]] = self._compute(instr, args)

    def _convert_arguments(self) -> None:
        """Emit the casts that widen the scalar arguments. Only the first call, at the top of the entry, emits any."""
        while self._unconverted_arguments:
            argument = self._unconverted_arguments.pop()
            self.replacements[self._wide[argument]] = self.builder.cast(argument, DOUBLE_DOUBLE)

    def _compute(self, instr: Instr, args: Sequence[Operand]) -> Operand:
        """Append a load, a cast or an operation that gives a float, and return its wide result."""
        if isinstance(instr, Load):
            return self._load(instr)
        if isinstance(instr, Cast):
            # An integer or a truth value is converted by way of binary64.
            source = args[0] if args[0].type.is_float else self.builder.cast(args[0], F64)
            return self.builder.cast(source, DOUBLE_DOUBLE)
        return self._operation(instr.op, args)

    def _load(self, load: Load) -> Operand:
        """Append a load from an argument or a table, and return the widened element.

        An element of an array that the kernel writes gets noise, since it may have been rounded when it was stored.
        """
        self.builder.append(load)
        loaded = self.builder.cast(load.value, DOUBLE_DOUBLE)
        if any(buffer.value == load.pointer for buffer in self.function.buffers):
            return self._disturb(loaded, load.value.type.format.unit_roundoff)
        return loaded

    def _operation(self, op: str, args: Sequence[Operand]) -> Operand:
        """Append an operation in double-double, and return its result. A small whole power is multiplied out.

        Noise is added where the operation is less accurate than its format: to a sum's last term, and to libm's
        result.
        """
        if op == "pow" and (product := self._multiply_out(*args)):
            return product
        if op in ("add", "sub", "fma"):
            args = [*args[:-1], self._disturb(args[-1], _SUM_ERROR)]
        result = self.builder.operation(op, *args)
        if OPERATORS[op].is_libm_call and not OPERATORS[op].is_exact:
            return self._disturb(result, F64.format.unit_roundoff)
        return result

    def _multiply_out(self, base: Operand, exponent: Operand) -> Operand | None:
        """Compute a power by products if its exponent is a small whole constant. Otherwise return None."""
        if not isinstance(exponent, Const):
            return None
        # Equal expressions are one object.
        is_unrounded = exponent.meaning is exponent.literal()
        if not is_unrounded or exponent.value not in range(1, _MAX_MULTIPLIED_POWER + 1):
            return None
        product = base
        for _ in range(int(exponent.value) - 1):
            product = self.builder.operation("mul", product, base)
        return product

    def _disturb(self, value: Operand, relative_error: float) -> Operand:
        """Emit `value * (1 + noise * weight * relative_error)`, and return the result.

        The weight is between 1 and 2 in size, differs from call to call, and alternates in sign.
        """
        builder = self.builder
        self._disturbances += 1
        sign = -1 if self._disturbances % 2 else 1
        weight = sign * (1 + (self._disturbances * _GOLDEN_RATIO) % 1)
        share = builder.operation("mul", self._noise, Const(weight * relative_error, F64))
        change = builder.operation("mul", builder.cast(value, F64), share)
        return builder.operation("add", value, builder.cast(change, DOUBLE_DOUBLE))

    def _wide_operand(self, operand: Operand) -> Operand:
        """Return the double-double counterpart of a float, and any other operand as it is."""
        if isinstance(operand, Const) and operand.type.is_float:
            return Const(operand.value, DOUBLE_DOUBLE, _double_double_meaning(operand))
        return self._wide.get(operand, operand)

    def _is_local(self, pointer: Operand) -> bool:
        return isinstance(self.function.definition_of(pointer), Alloca)


def _double_double_meaning(constant: Const) -> Expr | None:
    """Return the number that a constant stands for, to the precision of two floats.

    It is None if the constant's own float is that number, or if the float or its error is not finite.
    """
    if not constant.exact or not math.isfinite(constant.value):
        return None
    (remainder,) = exact_values(constant.exact - constant.value, {}, F64)
    if not math.isfinite(remainder):
        return None
    return num(Fraction(constant.value) + Fraction(remainder))
