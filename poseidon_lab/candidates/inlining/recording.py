"""Records what all the values of a function were at some of the moments when each root was computed.

An instrumented copy of the function writes each value into a local array as it is computed. At a root, it copies that
array into a row of a table. A root that runs more often than it has rows takes them by reservoir sampling.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from poseidon_lab.candidates.inlining.roots import Root
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import WRAPS, Instr, Phi
from poseidon_lab.ir.rewriting import Rewriter
from poseidon_lab.ir.types import F64, I64, PTR, Array
from poseidon_lab.ir.values import Operand, Value, integer
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import MAX_STEPS, Points, execute_where_possible

# A root gets about this many records, which is as many points as the search measures a rewrite on.
_RECORDS = 640
# Multiplying by 2**64 over the golden ratio scatters consecutive integers, in the high bits of the product.
_SCATTERING = 0x9E3779B97F4A7C15 - 2**64
_LOW_BITS = 2**32
_TABLE = "(records)"
_SEED = "(seed)"


@dataclass(frozen=True, eq=False)
class Records:
    """The records of one root. A value that is not on the path to the root is 0, or left from an earlier pass."""

    # Each row has a column for each value.
    table: Array
    positions: Mapping[Value, int]
    # The points, and the number of the point that each row comes from.
    points: Points
    point_numbers: Array

    @property
    def count(self) -> int:
        return len(self.table)

    def column(self, value: Value) -> Array:
        with np.errstate(all="ignore"):
            return self.table[:, self.positions[value]].astype(value.type.dtype)

    def elements(self, name: str, indices: Array) -> Array:
        """Return, for each row, one element of an argument's array. An index outside the array gives any element."""
        array = self.points.arrays[name]
        flat = array.reshape(len(array), -1)
        return flat[self.point_numbers % len(flat), np.clip(indices, 0, flat.shape[1] - 1)]


def record(function: Function, roots: Sequence[Root], points: Points) -> dict[Root, Records]:
    """Run the function at the points, and return the records of each root."""
    points = points.take(slice(_RECORDS))
    capacity = math.ceil(_RECORDS / points.count)
    values = [value for value in function.home if value.type is not PTR]
    # The first column of a row says that the row is in use.
    positions = {value: position for position, value in enumerate(values, 1)}
    shape = (len(roots), capacity, len(positions) + 1)
    instrumented = _Instrumenting(function, roots, positions, capacity).run()
    further = {_TABLE: np.zeros((1, math.prod(shape))), _SEED: np.arange(points.count) * _LOW_BITS}
    program = CpuProgram(instrumented, optimize=False)
    numbers, outputs = execute_where_possible(
        program, Points(points.count, {**points.arrays, **further}), MAX_STEPS
    )
    tables = outputs[-1].reshape(len(numbers), *shape)
    records = {}
    for index, root in enumerate(roots):
        rows = tables[:, index].reshape(-1, shape[-1])
        is_used = rows[:, 0] == 1
        records[root] = Records(rows[is_used], positions, points, np.repeat(numbers, capacity)[is_used])
    return records


class _Instrumenting(Rewriter):
    """Adds the table and a seed as arguments. Each root has `capacity` rows of the table in each call."""

    def __init__(
        self, function: Function, roots: Sequence[Root], positions: Mapping[Value, int], capacity: int
    ) -> None:
        super().__init__(function)
        self._roots = roots
        self._positions = positions
        self._capacity = capacity
        self._seed = self.builder.param(_SEED, I64).value
        self._table = self.builder.param(_TABLE, F64, rank=1, written=True).value
        # Nothing may stand among a block's phis, so values wait here to be noted.
        self._unnoted = [value for value in function.argument_values if value in positions]

    def visit(self, instr: Instr) -> None:
        builder = self.builder
        if instr is self.function.entry_block.instrs[0]:
            self._latest = builder.alloca(F64, len(self._positions) + 1)
            self._visits = builder.alloca(I64, len(self._roots))
            builder.store(self._latest, integer(0), builder.cast(integer(1), F64))
        if not isinstance(instr, Phi):
            self._note_values()
        builder.append(instr)
        if instr.result in self._positions:
            self._unnoted.append(instr.value)

    def _note_values(self) -> None:
        """Note the values that wait, and then record the roots that are complete with them."""
        builder = self.builder
        # A block keeps its label only until the first record divides it.
        label = builder.current if builder.current in self.function.block else None
        starts_block = all(isinstance(instr, Phi) for instr in builder.blocks[builder.current])
        for value in self._unnoted:
            builder.store(self._latest, integer(self._positions[value]), builder.cast(value, F64))
        for index, root in enumerate(self._roots):
            if root.after_loop is None:
                is_due = root.value in self._unnoted
            else:
                is_due = starts_block and root.after_loop == label
            if is_due:
                self._record(index)
        self._unnoted = []

    def _record(self, index: int) -> None:
        """Emit the copy of the latest values into one of a root's rows, or into none."""
        builder = self.builder
        earlier = builder.load(I64, self._visits, integer(index))
        visits = builder.operation("iadd", earlier, integer(1))
        builder.store(self._visits, integer(index), visits)
        has_room = builder.operation("lt", earlier, integer(self._capacity))
        row = builder.operation("select", has_room, earlier, self._drawn_below(visits))

        def copy() -> list[Operand]:
            width = integer(len(self._positions) + 1)
            start = builder.operation(
                "imul", builder.operation("iadd", row, integer(index * self._capacity)), width
            )
            with builder.counting(width) as position:
                latest = builder.load(F64, self._latest, position)
                builder.store(self._table, builder.operation("iadd", start, position), latest)
            return []

        builder.choose(builder.operation("lt", row, integer(self._capacity)), copy, list)

    def _drawn_below(self, limit: Value) -> Value:
        """Emit an integer from 0 up to the limit, which looks random from one limit or seed to the next."""
        builder = self.builder
        key = builder.operation("iadd", limit, self._seed)
        scattered = builder.emit("imul", I64, key, integer(_SCATTERING), flags=[WRAPS])
        return builder.operation("imod", builder.operation("idiv", scattered, integer(_LOW_BITS)), limit)
