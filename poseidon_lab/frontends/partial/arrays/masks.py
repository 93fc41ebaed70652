"""Boolean masks: the positions that they select, and their meaning in a pointwise pass."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial import integers, numbers, sizes
from poseidon_lab.frontends.partial.arrays import aliasing, creation, loops, memory, views
from poseidon_lab.frontends.partial.context import PassContext
from poseidon_lab.frontends.partial.obstacles import NotPointwise
from poseidon_lab.frontends.partial.sizes import Computed, Index, Size
from poseidon_lab.frontends.partial.values import Array, Number
from poseidon_lab.frontends.python.values import Scalar, int_scalar
from poseidon_lab.ir.instructions import Computation, Load
from poseidon_lab.ir.types import I64
from poseidon_lab.ir.values import Const, Operand, Value

_INDEX_DTYPE = np.dtype(np.int64)


def nonzero(context: PassContext, mask: Array) -> tuple[Size, list[Array]]:
    """Emit the search for the true elements. Return their number, and their positions along each axis."""
    if context.pointwise and not loops.is_small(mask.shape):
        raise NotPointwise
    capacity = sizes.product(mask.shape)
    positions = [memory.allocate(context, (capacity,), _INDEX_DTYPE) for _ in mask.shape]
    builder = context.builder

    def step(count: Number, index: Index) -> Number:
        assert isinstance(count, Scalar)
        is_selected = numbers.truth(context, memory.read(context, mask, index))
        # Each position is stored, and overwritten by the next unless it is selected. So the loop has no branch.
        slot = (integers.size_of(context, count.operand),)
        for array, position in zip(positions, index):
            memory.write(context, array, slot, int_scalar(integers.emit(context, position)))
        return int_scalar(builder.operation("iadd", count.operand, builder.cast(is_selected, I64)))

    total = loops.fold(context, mask.shape, int_scalar(0), step)
    assert isinstance(total, Scalar)
    count: Size = 0
    if isinstance(total.operand, Value):
        count = sizes.of(integers.bounded(context, total.operand, 0, capacity))
    return count, [Array(array.buffer, (count,), lambda index: index) for array in positions]


def selected_by(context: PassContext, mask: Array) -> tuple[Size, list[Array]]:
    """Return what `nonzero` gives, for positions that nothing will write. A mask is searched only once."""
    aliasing.check_is_known(context, mask.buffer)
    open_loops = tuple(loop.opened_at for loop in context.loops)
    # Across a branch or out of a loop, the earlier search may not have run on the present path.
    key = mask, mask.buffer.written_at, context.forks, open_loops
    if key not in context.selected:
        context.selected[key] = nonzero(context, mask)
    return context.selected[key]


def assign_where(context: PassContext, target: Array, mask: Array, value: Array) -> None:
    """Emit `target[mask] = value` as one loop over the mask, which covers the target's first axes.

    If the value is a formula over what the same mask selects, as in `x[mask] = f(y[mask])`, nothing is gathered.
    """
    count, positions = selected_by(context, mask)
    rest = target.shape[mask.rank :]
    source = views.broadcast_to(context, value, (count, *rest))
    if aliasing.depends_on(mask.buffer, target.buffer):
        mask = memory.stored_copy(context, mask)
    builder = context.builder

    def slot_at(selected_so_far: Value, index: Index) -> Size:
        """Return the place among the selected elements of the one at this index, and note its positions."""
        atom = Computed(selected_so_far, 0, count - 1)
        context.slots[atom] = sizes.leaves(*index)
        slot = sizes.of(atom)
        for array, position in zip(positions, index):
            element = int_scalar(integers.emit(context, position))
            context.elements[array.buffer, (slot,)] = replace(element, dtype=_INDEX_DTYPE.name)
        return slot

    def probed(index: Index) -> Index:
        return slot_at(builder.value(I64), index), *index[mask.rank :]

    if memory.reads_other_elements(context, source, target, probed):
        source = memory.stored_copy(context, source)

    def step(so_far: Number, index: Index) -> Number:
        assert isinstance(so_far, Scalar)
        is_selected = numbers.truth(context, memory.read(context, mask, index))

        def copy_selected() -> None:
            operand = so_far.operand
            slot = slot_at(operand, index) if isinstance(operand, Value) else int(operand.value)

            def copy(inner: Index) -> None:
                memory.write(context, target, (*index, *inner), memory.read(context, source, (slot, *inner)))

            loops.for_each(context, rest, copy)

        loops.only_if(context, is_selected, copy_selected)
        return int_scalar(builder.operation("iadd", so_far.operand, builder.cast(is_selected, I64)))

    loops.fold(context, mask.shape, int_scalar(0), step)
    aliasing.has_written(context, target)


def fill_where(context: PassContext, target: Array, mask: Array, number: Number) -> None:
    """Emit `target[mask] = number`, for a mask of the target's shape."""
    memory.will_write(context, target)
    if memory.reads_other_elements(context, mask, target):
        mask = memory.stored_copy(context, mask)
    converted = numbers.convert(context, number, target.dtype)

    def formula(index: Index) -> Number:
        is_selected = numbers.truth(context, memory.read(context, mask, index))
        return numbers.select(context, is_selected, converted, memory.read(context, target, index))

    memory.fill(context, target, formula)
    aliasing.has_written(context, target)


def selected_point(context: PassContext, array: Array, mask: Array) -> Array:
    """Return `array[mask]` in a pointwise pass: a view whose one element exists only where the mask is true."""
    pointwise = context.pointwise
    assert pointwise
    if array.shape != pointwise.shape or mask.shape != pointwise.shape:
        raise NotPointwise
    condition = numbers.truth(context, memory.read(context, mask, pointwise.point))
    # Two masks that are computed alike select the same elements, and so share the extent that counts them.
    # Across a branch they do not, since the first may not have been computed on the present path.
    key = _value_number(context, condition, {}), context.forks
    if key not in pointwise.counts:
        placeholder = context.builder.placeholder("extent", I64)
        context.known_sizes[placeholder] = sizes.of(Computed(placeholder, 0))
        pointwise.counts[key] = context.known_sizes[placeholder]
        pointwise.selections[pointwise.counts[key]] = condition
    count = pointwise.counts[key]

    def locate(index: Index) -> Any:
        if index != pointwise.point[:1]:
            raise NotPointwise
        return array.locate(pointwise.point) if array.locate else pointwise.point

    return Array(
        array.buffer, (count,), locate, array.part, is_contiguous=False, is_writable=array.is_writable
    )


def _value_number(context: PassContext, operand: Operand, known: dict[Value, Hashable]) -> Hashable:
    """Return a key that two operands share if they are computed in the same way from the same values."""
    if isinstance(operand, Const):
        return operand
    if operand not in known:
        instr = context.builder.definition.get(operand)
        key: Hashable = operand
        if isinstance(instr, Computation):
            operands = tuple(_value_number(context, arg, known) for arg in instr.args)
            last_write = context.load_times[operand] if isinstance(instr, Load) else 0
            key = instr.op, operand.type, operands, last_write
        assert context.pointwise
        numbering = context.pointwise.value_numbers
        known[operand] = numbering.setdefault(key, len(numbering))
    return known[operand]


def flat_nonzero(context: PassContext, value: Any) -> Array:
    array = creation.as_array(context, value)
    count, positions = nonzero(context, array)
    if array.rank == 1:
        return positions[0]

    def formula(index: Index) -> Number:
        along_axes = [integers.as_size(context, memory.read(context, each, index)) for each in positions]
        offset = integers.as_value(context, memory.ravel(tuple(along_axes), array.shape))
        return numbers.as_numpy(context, numbers.as_number(context, offset))

    return memory.lazy(context, (count,), _INDEX_DTYPE, formula, positions)
