"""Shrinks a local array to one row, where each pass of a loop is the only code that touches that row.

This is array contraction. After fusion it keeps a temporary in the cache, whatever the size of the arguments.
"""

from collections.abc import Mapping
from dataclasses import replace

from poseidon_lab.frontends.partial import sizes
from poseidon_lab.frontends.partial.sizes import Size
from poseidon_lab.ir import cfg, passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Alloca, Instr, Load, Store
from poseidon_lab.targets.cpu.nests.ranges import Integers, RangeLoop, along, range_loops

# This flags an array that has been shrunk. It is made just before a loop, and carries nothing from pass to pass.
ROW_BUFFER = "row buffer"


def with_row_buffers(function: Function) -> Function:
    arrays = [instr for instr in function.instructions() if isinstance(instr, Alloca)]
    # Shrinking an array changes no block's label and no counter, so these stay true.
    bodies = cfg.loops(function)
    loops = range_loops(function)
    for array in arrays:
        if array.count is None and not array.zeroed:
            function = _shrunk(function, array, bodies, loops)
    return passes.remove_dead_code(function) if arrays else function


def _shrunk(
    function: Function, array: Alloca, bodies: Mapping[int, set[int]], loops: Mapping[int, RangeLoop]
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
    offsets = {user.args[1]: integers.of(user.args[1]) for user in users}
    length: Size | None = None
    for header in inside:
        # An innermost loop needs an element for each lane.
        if header not in loops or len(bodies[header] & bodies.keys()) == 1:
            break
        split = {index: along(offset, loops[header].counter) for index, offset in offsets.items()}
        stride, *others = {stride for stride, _ in split.values()}
        if others or integers.varies_in(stride, loops[inside[0]].blocks):
            break
        rests = {index: rest for index, (_, rest) in split.items()}
        if not all(
            sizes.is_nonnegative(rest) and sizes.is_nonnegative(stride - 1 - rest) for rest in rests.values()
        ):
            break
        offsets, length = rests, stride
    if length is None:
        return function

    builder = Builder.extending(function)
    place = loops[inside[0]].before
    array = replace(array, flags=array.flags | {ROW_BUFFER})

    def visit(instr: Instr) -> None:
        if instr is function.block[place].terminator:
            if isinstance(length, int):
                builder.append(replace(array, args=(), count=max(length, 1)))
            else:
                builder.append(array.with_args([integers.emit(builder, length)]))
        if array.value in instr.args:
            pointer, index, *stored = instr.args
            builder.append(instr.with_args([pointer, integers.emit(builder, offsets[index]), *stored]))
        elif instr.result != array.value:
            builder.append(instr)

    builder.copy(function, visit)
    return builder.finish(function.name, function.results)
