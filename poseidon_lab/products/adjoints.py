"""A large product on the tape: a row for each element of its result, and none for its multiply-adds.

Adjoints pass through it as two more products. The records of its own operations come from a sample of its
dot products, except for their counts and the ranges of their factors, which are exact.
"""

import ctypes
import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from poseidon_lab.ir.function import Const, Instr, Operand, Value
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import I64, Array
from poseidon_lab.products.recognition.nests import FEW_MULTIPLY_ADDS, Nest, Plan
from poseidon_lab.products.recognition.sums import Scale
from poseidon_lab.products.running import Visit, at_address
from poseidon_lab.profiling import instrument as tapes
from poseidon_lab.profiling import sweep

_SAMPLED_TERMS = 2**15
_ARITHMETIC: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "neg": np.negative,
    "fma": lambda a, b, c: a * b + c,
    "cast": np.asarray,
}


@dataclass(frozen=True, eq=False)
class Taped:
    """One execution. Its result's elements are the rows from `start`."""

    visit: Visit
    plan: Plan
    start: int
    # A, B and what C held before; and the rows that made their elements, if any did.
    matrices: tuple[Array, ...]
    parents: tuple[Array | None, ...]
    # The rows that made the nest's scalar inputs.
    scalars: Mapping[Operand, int]

    @property
    def rows(self) -> slice:
        return slice(self.start, self.start + self.matrices[2].size)


def tape_product(visit: Visit, rows: Array, taped: list[Taped]) -> int:
    """As the instrumented `product`, whose further operands are each input's shadow, and the cursor."""
    if not (plan := visit.plan) or plan.gemm.multiply_adds <= FEW_MULTIPLY_ADDS:
        return 0
    gemm, shadows = plan.gemm, dict[Operand, int](zip(visit.nest.inputs, visit.extra))
    cursor, parts = ctypes.c_int64.from_address(visit.extra[-1]), (gemm.a, gemm.b, gemm.c)
    links = [at_address(shadows[m.pointer], I64.dtype, m) if shadows[m.pointer] else None for m in parts]
    before = tuple(np.array(visit.view(matrix), float) for matrix in parts)
    own = Taped(
        visit, plan, cursor.value, before, tuple(x if x is None else x.copy() for x in links), shadows
    )
    # Past the tape's end, the check that follows the instruction stops the kernel.
    if own.rows.stop <= len(rows):
        visit.compute(plan, np.matmul)
        rows[own.rows, tapes.OPERATION] = -1
        assert links[2] is not None
        links[2][...] = np.arange(own.rows.start, own.rows.stop).reshape(gemm.c.shape)
        taped.append(own)
    cursor.value = own.rows.stop
    return 1


def pull_back(taped: Taped, adjoints: Array) -> None:
    """From the adjoints of its result to those of what it read."""
    visit, gemm, (a, b, old) = taped.visit, taped.plan.gemm, taped.matrices
    alpha, beta = (visit.number(scale) if scale else 0.0 for scale in (gemm.alpha, gemm.beta))
    for column in (sweep.PLAIN, sweep.RELATIVE):
        own = adjoints[taped.rows, column].reshape(old.shape)
        if taped.parents[0] is not None:
            np.add.at(adjoints[:, column], taped.parents[0], alpha * own @ b.T)
        if taped.parents[1] is not None:
            np.add.at(adjoints[:, column], taped.parents[1], alpha * a.T @ own)
        if taped.parents[2] is not None and gemm.beta:
            np.add.at(adjoints[:, column], taped.parents[2], beta * own)
        for scale in filter(None, (gemm.alpha, gemm.beta)):
            for position, factor in enumerate(scale.factors):
                if row := taped.scalars.get(factor):
                    others = Scale(scale.factors[:position] + scale.factors[position + 1 :], scale.negative)
                    scaled = a @ b if scale is gemm.alpha else old
                    adjoints[row, column] += visit.number(others) * np.vdot(own, scaled)


@dataclass(eq=False)
class Sampled:
    """The nest's own arithmetic on some rows of A and columns of B.

    Arrays have a row for each of those elements of C, and a column for each k.
    """

    nest: Nest
    # The values that are computed in the loops along k.
    inner: set[Operand]
    # The running sums after each k.
    sums: Array
    # The elements' adjoints.
    adjoints: Array
    values: dict[Operand, Array] = field(default_factory=dict)
    # What a unit of change in a value adds to the element.
    gains: dict[Operand, Array] = field(default_factory=dict)

    def operand(self, instr: Instr, arg: Operand) -> Array:
        """Outside the loops along k, what they computed is the finished sum."""
        if arg in self.inner and instr.result not in self.inner:
            return self.sums[:, -1:]
        return np.array([arg.value]) if isinstance(arg, Const) else self.values.get(arg, np.array([np.nan]))

    def adjoint(self, value: Value, column: int) -> Array:
        return self.gains[value] * self.adjoints[:, column, None]


def sample(taped: Taped, adjoints: Array, rng: np.random.Generator) -> Sampled:
    (a, b, old), visit, gemm = taped.matrices, taped.visit, taped.plan.gemm
    chosen = rng.permutation(old.size)[: max(8, _SAMPLED_TERMS // len(b))]
    i, j = np.unravel_index(chosen, old.shape)
    factors, nest = (a[i], b.T[j]), visit.nest
    floats = [instr for instr in nest.instrs if instr.result and instr.result.type.is_float]
    loops = [Nest(nest.function, header) for header in taped.plan.summing] or [nest]
    inner: set[Operand] = {value for loop in loops for value in loop.values}
    own = Sampled(nest, inner, np.zeros(factors[0].shape), adjoints[taped.rows][chosen])
    own.values |= {value: np.array([x]) for value, x in visit.inputs.items() if value.type.is_float}

    def evaluate(step: Array, held: Array) -> None:
        # Where A and B are one array, its loads are taken to be of each in turn.
        sides, turns = [gemm.a.pointer, gemm.b.pointer], itertools.cycle(factors)
        for instr in floats:
            if instr.op in _ARITHMETIC:
                value = _ARITHMETIC[instr.op](*(own.operand(instr, arg) for arg in instr.args))
            elif instr.op == "load" and instr.args[0] in sides:
                value = next(turns) if sides[0] == sides[1] else factors[sides[1] == instr.args[0]]
            elif instr.op == "load":
                value = held + (own.sums - step) * (instr.value in inner)
            else:
                value = own.sums - step if instr.value in inner else own.sums[:, -1:]
            own.values[instr.value] = np.broadcast_to(value, own.sums.shape)

    # With every running sum at 0, a first pass shows what one step adds.
    evaluate(own.sums, own.sums)
    adding = [instr.value for instr in floats if instr.op in ("add", "sub", "fma")]
    step = own.values[next((value for value in adding if value in inner), adding[0])]
    own.sums = np.cumsum(step, axis=1)
    evaluate(step, old[i, j, None] * (gemm.beta is not None))
    terms = visit.number(gemm.alpha) * factors[0] * factors[1]
    outside = np.vdot(terms, step) / (np.vdot(step, step) or 1)
    for instr in reversed(floats):
        gain = own.gains.setdefault(instr.value, np.array([outside if instr.value in inner else 1.0]))
        for position, arg in enumerate(instr.args if instr.op in _ARITHMETIC else ()):
            if instr.op in ("mul", "fma") and position < 2:
                own.gains.setdefault(arg, gain * own.operand(instr, instr.args[1 - position]))
            else:
                own.gains.setdefault(arg, -gain if (instr.op, position) in (("neg", 0), ("sub", 1)) else gain)
    return own


def add_records(taped: Taped, sampled: Sampled, totals: Mapping[Value, Array]) -> None:
    nest, gemm = taped.visit.nest, taped.plan.gemm
    for instr in (instr for instr in nest.instrs if instr.op in OPERATORS):
        if not (runs := taped.plan.visits.get(nest.function.home[instr.value], 0)):
            continue
        row, value = totals[instr.value], sampled.values[instr.value]
        adjoint = sampled.adjoint(instr.value, sweep.PLAIN)
        row[sweep.MIN], row[sweep.MAX] = min(row[sweep.MIN], value.min()), max(row[sweep.MAX], value.max())
        sums = value, np.abs(adjoint * value), adjoint, np.abs(adjoint), 1
        row[sweep.SUM_VALUE : sweep.EXEC + 1] += [runs * np.nan_to_num(np.mean(own)) for own in sums]
        for position, arg in enumerate(instr.args):
            load = nest.function.definition.get(arg) if isinstance(arg, Value) else None
            read = load.args[0] if load and load.op == "load" else None
            whole = (m for m, own in zip(taped.matrices, (gemm.a, gemm.b)) if own.pointer == read)
            seen = next(whole, sampled.operand(instr, arg))
            low, high, least = (
                column + position for column in (sweep.OPERAND_MIN, sweep.OPERAND_MAX, sweep.OPERAND_LEAST)
            )
            row[low], row[high] = min(row[low], seen.min()), max(row[high], seen.max())
            if seen.any():
                row[least] = min(row[least] or np.inf, np.abs(seen[seen != 0]).min())
