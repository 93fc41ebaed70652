"""Shrinks a local array to one row, where each pass of a loop is the only code that touches that row.

This is array contraction. After fusion it keeps a temporary in the cache, whatever the size of the arguments. If a
few consecutive passes touch each row, the array shrinks to a ring of rows.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from poseidon_lab.frontends.partial import sizes
from poseidon_lab.frontends.partial.sizes import Size
from poseidon_lab.ir import cfg, passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Alloca, Instr, Load, Store
from poseidon_lab.ir.values import Operand, Value, integer
from poseidon_lab.targets.cpu.nests.fusion import MOST_LAG
from poseidon_lab.targets.cpu.nests.integers import Integers, along, emit
from poseidon_lab.targets.cpu.nests.ranges import RangeLoop, range_loops


class _Rows(NamedTuple):
    """An array as rows of one length. Each index lies at an offset in the row that is a shift from the counter's."""

    counter: Value
    length: Size
    shifts: Mapping[Operand, int]
    offsets: Mapping[Operand, Size]

    @property
    def kept(self) -> int:
        """The number of rows in the ring, which is a power of two."""
        return 1 << (max(self.shifts.values()) - min(self.shifts.values())).bit_length()


def with_row_buffers(function: Function, *, for_threads: bool = False) -> Function:
    """With `for_threads`, a single row is made in the pass that uses it, so that no two passes share it."""
    arrays = [instr for instr in function.instructions() if isinstance(instr, Alloca)]
    # Shrinking an array changes no block's label and no counter, so these stay true.
    bodies = cfg.loops(function)
    loops = range_loops(function)
    for array in arrays:
        if array.count is None and not array.zeroed:
            function = _shrunk(function, array, bodies, loops, for_threads)
    return passes.remove_dead_code(function)


def _shrunk(
    function: Function,
    array: Alloca,
    bodies: Mapping[int, set[int]],
    loops: Mapping[int, RangeLoop],
    for_threads: bool,
) -> Function:
    users = function.users[array.value]
    if not users or not all(isinstance(user, Load | Store) for user in users):
        return function
    labels = {
        block.label for block in function.blocks if any(array.value in each.args for each in block.instrs)
    }
    around = [header for header, body in bodies.items() if labels <= body]
    inside = [header for header in around if function.home[array.value] not in bodies[header]]
    if not inside or inside[0] not in loops:
        return function
    integers = Integers(function, loops.values(), inside[0])
    offsets: Mapping[Operand, Size] = {user.args[1]: integers.of(user.args[1]) for user in users}
    best = None
    following: Instr = function.block[loops[inside[0]].before].terminator
    for header in inside:
        # An innermost loop needs an element for each lane.
        is_innermost = len(bodies[header] & bodies.keys()) == 1
        rows = None if header not in loops or is_innermost else _rows(offsets, loops[header].counter)
        if rows is None or integers.varies_in(rows.length, loops[inside[0]].blocks):
            break
        best = rows
        if for_threads and rows.kept == 1:
            place = function.block[loops[header].body]
            following = place.instrs[len(place.phis)]
        offsets = rows.offsets
        if rows.kept > 1:
            break
    return _with_rows(function, array, best, following) if best else function


def _rows(indices: Mapping[Operand, Size], counter: Value) -> _Rows | None:
    lines = {index: along(size, counter) for index, size in indices.items()}
    length, *others = {stride for stride, _ in lines.values()}
    if others:
        return None
    shifts = {}
    offsets = {}
    for index, (_, rest) in lines.items():
        for shift in sorted(range(-MOST_LAG, MOST_LAG + 1), key=abs):
            offset = rest - shift * length
            if sizes.is_nonnegative(offset) and sizes.is_nonnegative(length - 1 - offset):
                shifts[index], offsets[index] = shift, offset
                break
        else:
            return None
    return _Rows(counter, length, shifts, offsets)


def _with_rows(function: Function, array: Alloca, rows: _Rows, following: Instr) -> Function:
    """Make the array in front of the instruction `following`, with room for just these rows."""
    builder = Builder.extending(function)
    length = rows.length * rows.kept

    def new_index(index: Operand) -> Operand:
        offset = emit(builder, rows.offsets[index])
        if rows.kept == 1:
            return offset
        row = builder.operation("iadd", rows.counter, integer(rows.shifts[index]))
        slot = builder.operation("iand", row, integer(rows.kept - 1))
        return builder.operation("iadd", builder.operation("imul", slot, emit(builder, rows.length)), offset)

    def visit(instr: Instr) -> None:
        if instr is following:
            if isinstance(length, int):
                builder.append(replace(array, args=(), count=max(length, 1)))
            else:
                builder.append(array.with_args([emit(builder, length)]))
        if array.value in instr.args:
            pointer, index, *stored = instr.args
            builder.append(instr.with_args([pointer, new_index(index), *stored]))
        elif instr.result != array.value:
            builder.append(instr)

    builder.copy(function, visit)
    return builder.finish(function.name, function.results)
