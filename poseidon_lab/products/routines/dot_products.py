"""Estimates what the operations of a large product's nest would have seen, from some of its dot products.

The nest's floating-point instructions are evaluated in NumPy, on arrays with a row for each sampled element of C
and a column for each k. The counts of executions and the ranges of A and B are exact. The rest is an estimate.

`sweep` is the profiler's reverse pass, which names the columns of an operation's totals: its ranges and sums.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from poseidon_lab.ir.instructions import Instr, Load, Operation
from poseidon_lab.ir.nests import LoopNest
from poseidon_lab.ir.types import Array
from poseidon_lab.ir.values import Const, Operand, Value
from poseidon_lab.products.recognition.nests import Plan
from poseidon_lab.products.routines.execution import Execution
from poseidon_lab.profiling import sweep

# About this many multiply-adds are sampled from each product. More give a closer estimate, and take longer.
_SAMPLED_TERMS = 2**15
# However long the dot products are, a few are taken, so that no single one decides the estimate.
_FEWEST_DOT_PRODUCTS = 8
# A product's nest computes with these operations only.
_ARITHMETIC: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "neg": np.negative,
    "fma": lambda a, b, c: a * b + c,
    "cast": np.asarray,
}


class Operands(NamedTuple):
    """Copies of a product's matrices, in binary64, from before C was overwritten."""

    a: Array
    b: Array
    old_c: Array


class DotProductSample:
    """A `SampledCall`: the nest's arithmetic for some elements of C, chosen at random."""

    def __init__(
        self,
        execution: Execution,
        plan: Plan,
        operands: Operands,
        result_adjoints: Array,
        rng: np.random.Generator,
    ) -> None:
        """Choose elements of C at random, and work out the nest's values and derivatives for their dot products.

        `result_adjoints` has the two adjoints of each element of C, row after row.
        """
        self.nest = execution.nest
        self._plan = plan
        self._operands = operands
        self._instrs = [instr for instr in self.nest.instrs if instr.result and instr.result.type.is_float]
        # If the sum is unrolled completely, it has no loop, and the whole nest counts as lying along k.
        loops = [LoopNest(self.nest.function, header) for header in plan.summing_loops] or [self.nest]
        self._along_k: set[Operand | None] = {value for loop in loops for value in loop.values}

        count = max(_FEWEST_DOT_PRODUCTS, _SAMPLED_TERMS // plan.gemm.shape.k)
        chosen = rng.permutation(operands.old_c.size)[:count]
        i, j = np.unravel_index(chosen, operands.old_c.shape)
        self._rows_of_a = operands.a[i]
        self._columns_of_b = operands.b.T[j]
        self._result_adjoints = result_adjoints[chosen]
        self.shape: tuple[int, ...] = self._rows_of_a.shape

        self._values = {
            value: np.array([held]) for value, held in execution.inputs.items() if value.type.is_float
        }
        # Column k holds the running sum after step k. The sums start as zeros, which `_increments` relies on.
        self._running_sums = np.zeros(self.shape)
        increments = self._increments()
        self._running_sums = np.cumsum(increments, axis=1)
        share_of_old_c = 0.0 if plan.gemm.beta is None else 1.0
        self._evaluate(increments, initial_c=operands.old_c[i, j, None] * share_of_old_c)
        self._derivatives = self._differentiate(increments, alpha=execution.number(plan.gemm.alpha))

    def operand(self, instr: Instr, arg: Operand) -> Array:
        """Return what `arg` holds when `instr` uses it, or NaN if its value is not known."""
        is_used_after_its_loop = arg in self._along_k and instr.result not in self._along_k
        if is_used_after_its_loop:
            return self._finished_sums
        if isinstance(arg, Const):
            return np.array([arg.value])
        return self._values.get(arg, np.array([np.nan]))

    def adjoint(self, value: Value, column: int) -> Array:
        """Return a value's adjoints in the sample. `column` is `sweep.PLAIN` or `sweep.RELATIVE`."""
        return self._derivatives[value] * self._result_adjoints[:, column, None]

    @property
    def _finished_sums(self) -> Array:
        """The complete dot products, which are what the code after the loops along k receives."""
        return self._running_sums[:, -1:]

    def _increments(self) -> Array:
        """Return what each step along k adds to the running sum.

        This evaluates the nest with all running sums at 0, which overwrites `_values`, and reads its first
        addition.
        """
        zeros = np.zeros(self.shape)
        self._evaluate(increments=zeros, initial_c=zeros)
        additions = [instr.value for instr in self._instrs if instr.op in ("add", "sub", "fma")]
        first_along_k = next((value for value in additions if value in self._along_k), additions[0])
        return self._values[first_along_k]

    def _evaluate(self, increments: Array, initial_c: Array) -> None:
        """Give each of the nest's floats its values, for all the sampled elements and every k at once."""
        sums_so_far = self._running_sums - increments
        alternating = itertools.cycle([self._rows_of_a, self._columns_of_b])
        for instr in self._instrs:
            if instr.op in _ARITHMETIC:
                values = _ARITHMETIC[instr.op](*(self.operand(instr, arg) for arg in instr.args))
            elif isinstance(instr, Load):
                values = self._loaded(instr, alternating, initial_c, sums_so_far)
            elif instr.value in self._along_k:
                # This is a phi, which carries the running sum.
                values = sums_so_far
            else:
                # This is a phi outside the loops along k, which hands on the complete sum.
                values = self._finished_sums
            self._values[instr.value] = np.broadcast_to(values, self.shape)

    def _loaded(
        self, load: Load, alternating: Iterator[Array], initial_c: Array, sums_so_far: Array
    ) -> Array:
        """Return the values that a load of A, B or C reads in the sample.

        If A and B are the same array, its loads are taken to read A and B in turn, which `alternating` supplies.
        """
        reads_a = load.pointer == self._plan.gemm.a.pointer
        reads_b = load.pointer == self._plan.gemm.b.pointer
        if reads_a and reads_b:
            return next(alternating)
        if reads_a:
            return self._rows_of_a
        if reads_b:
            return self._columns_of_b
        # The load reads C. Within the loops along k, C holds the running sum on top of its initial value.
        share_of_sum = 1.0 if load.value in self._along_k else 0.0
        return initial_c + sums_so_far * share_of_sum

    def _differentiate(self, increments: Array, alpha: float) -> dict[Operand, Array]:
        """Return the derivative of the element of C with respect to each of the nest's floats.

        If a float has several uses, only the last one counts.
        """
        # Alpha may be applied to each term or to the complete sum. A least-squares fit of the increments to the
        # fully scaled terms finds the factor that is applied after the sum.
        terms = alpha * self._rows_of_a * self._columns_of_b
        applied_after_sum = np.vdot(terms, increments) / (np.vdot(increments, increments) or 1)
        derivatives: dict[Operand, Array] = {}
        for instr in reversed(self._instrs):
            seed = applied_after_sum if instr.value in self._along_k else 1.0
            of_result = derivatives.setdefault(instr.value, np.array([seed]))
            if instr.op in _ARITHMETIC:
                for position, arg in enumerate(instr.args):
                    derivatives.setdefault(arg, self._chained(instr, position, of_result))
        return derivatives

    def _chained(self, instr: Instr, position: int, of_result: Array) -> Array:
        """Return the derivative by the operand at `position`, given the derivative by the instruction's result."""
        match instr.op, position:
            case ("mul" | "fma", 0):
                return of_result * self.operand(instr, instr.args[1])
            case ("mul" | "fma", 1):
                return of_result * self.operand(instr, instr.args[0])
            case ("neg", 0) | ("sub", 1):
                return -of_result
        return of_result

    def add_to_totals(self, totals: Mapping[Value, Array]) -> None:
        """Add to the totals of each of the nest's operations an estimate of what the whole product would add."""
        for instr in self._instrs:
            executions = self._plan.block_visits.get(self.nest.function.home[instr.value], 0)
            if not isinstance(instr, Operation) or not executions:
                continue
            self._add_result(totals[instr.value], instr.value, executions)
            for position, arg in enumerate(instr.args):
                _widen_operand_range(totals[instr.value], position, self._best_known(instr, arg))

    def _add_result(self, totals: Array, value: Value, executions: int) -> None:
        """Add an operation's results to its totals: their range, their count, and sums scaled up from the sample."""
        results = self._values[value]
        adjoints = self.adjoint(value, sweep.PLAIN)
        totals[sweep.MIN] = min(totals[sweep.MIN], results.min())
        totals[sweep.MAX] = max(totals[sweep.MAX], results.max())
        totals[sweep.EXEC] += executions
        summands = {
            sweep.SUM_VALUE: results,
            sweep.SUM_SENS: np.abs(adjoints * results),
            sweep.SUM_GRAD: adjoints,
            sweep.SUM_ABS_GRAD: np.abs(adjoints),
        }
        for column, sampled in summands.items():
            totals[column] += executions * np.nan_to_num(np.mean(sampled))

    def _best_known(self, instr: Instr, arg: Operand) -> Array:
        """Return all of A or B for an operand that is loaded from it, and the sample's values for any other."""
        source = self.nest.function.definition_of(arg)
        if isinstance(source, Load) and source.pointer == self._plan.gemm.a.pointer:
            return self._operands.a
        if isinstance(source, Load) and source.pointer == self._plan.gemm.b.pointer:
            return self._operands.b
        return self.operand(instr, arg)


def _widen_operand_range(totals: Array, position: int, values: Array) -> None:
    """Widen the range that an operation's totals hold for one operand, so that it includes these values."""
    lowest = sweep.OPERAND_MIN + position
    highest = sweep.OPERAND_MAX + position
    least = sweep.OPERAND_LEAST + position
    totals[lowest] = min(totals[lowest], values.min())
    totals[highest] = max(totals[highest], values.max())
    if values.any():
        # A least magnitude of 0 means that none has been recorded yet.
        totals[least] = min(totals[least] or np.inf, np.abs(values[values != 0]).min())
