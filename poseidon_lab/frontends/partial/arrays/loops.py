"""Loops over the elements of arrays. Short loops of a fixed length are unrolled, so the search sees them whole."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from poseidon_lab.frontends.partial import integers, numbers, sizes
from poseidon_lab.frontends.partial.context import OpenLoop, PassContext
from poseidon_lab.frontends.partial.sizes import Index, Shape, Size
from poseidon_lab.frontends.partial.values import Number
from poseidon_lab.ir.instructions import Terminator
from poseidon_lab.ir.values import Const, Operand, Value

# An array with at most this many elements, such as a 4 by 4 matrix, is handled number by number.
SMALL = 16
# In a larger array, an axis up to this length is unrolled: it holds the coordinates of a point, or a colour.
_SHORT_AXIS = 4


def is_small(shape: Shape) -> bool:
    count = sizes.product(shape)
    return all(isinstance(extent, int) for extent in shape) and isinstance(count, int) and count <= SMALL


def is_short(extent: Size) -> bool:
    return isinstance(extent, int) and extent <= _SHORT_AXIS


@contextmanager
def element_scope(context: PassContext) -> Iterator[None]:
    """Emit code that may not run, so that the elements which it computes cannot be used after it."""
    outer = context.elements, context.nest
    if context.nest is None:
        context.nest = context.clock()
        context.elements = {}
    else:
        context.elements = dict(context.elements)
    try:
        yield
    finally:
        context.elements, context.nest = outer


@contextmanager
def outside_element_scope(context: PassContext) -> Iterator[None]:
    """Emit the user's code, which may branch and write as it likes, inside a loop over elements."""
    outer = context.elements, context.nest
    context.nest = None
    try:
        yield
    finally:
        context.elements, context.nest = outer


@contextmanager
def _counting(context: PassContext, extent: Size) -> Iterator[Size]:
    integers.refuse_extents_in_a_map(context, extent)
    with context.builder.counting(integers.emit(context, extent)) as counter, element_scope(context):
        assert isinstance(counter, Value)
        context.builder.name(counter, "i")
        atom = integers.bounded(context, counter, 0, extent - 1)
        context.loops.append(OpenLoop(context.clock(), atom, extent))
        try:
            yield sizes.of(atom)
        finally:
            context.loops.pop()


def only_if(context: PassContext, condition: Operand, body: Callable[[], object]) -> None:
    if isinstance(condition, Const):
        if condition.value:
            body()
        return
    builder = context.builder
    builder.current, after = builder.branch(condition)
    with element_scope(context):
        body()
    builder.jump(after)
    builder.current = after


def for_each(context: PassContext, shape: Shape, body: Callable[[Index], object]) -> None:
    """Emit `body` for each index of the shape, in row-major order."""
    pointwise = context.pointwise
    with element_scope(context):
        if pointwise and shape == pointwise.shape:
            body(pointwise.point)
        elif pointwise and len(shape) == 1 and shape[0] in pointwise.selections:
            only_if(context, pointwise.selections[shape[0]], lambda: body(pointwise.point[:1]))
        elif is_small(shape):
            for index in _all_indices(shape):
                body(index)
        else:
            _nest(context, shape, (), body)


def _is_unrolled(shape: Shape, axis: int) -> bool:
    """Whether the loop along an axis is unrolled: it has one iteration, or a few with little inside them."""
    return shape[axis] == 1 or (is_short(shape[axis]) and is_small(shape[axis:]))


def _all_indices(shape: Shape) -> Iterator[Index]:
    return itertools.product(*(range(extent) for extent in shape if isinstance(extent, int)))


def _nest(context: PassContext, shape: Shape, outer: Index, body: Callable[[Index], object]) -> None:
    if len(outer) == len(shape):
        body(outer)
        return
    extent = shape[len(outer)]
    if _is_unrolled(shape, len(outer)):
        for (position,) in _all_indices((extent,)):
            _nest(context, shape, (*outer, position), body)
    elif sizes.is_nonnegative(1 - extent):
        # A mask has selected from a single element.
        is_one = context.builder.operation("gt", integers.emit(context, extent), integers.emit(context, 0))
        only_if(context, is_one, lambda: _nest(context, shape, (*outer, 0), body))
    else:
        with _counting(context, extent) as position:
            _nest(context, shape, (*outer, position), body)


def fold(
    context: PassContext, shape: Shape, initial: Number, step: Callable[[Number, Index], Number]
) -> Number:
    """Emit `total = step(total, index)` for each index in row-major order. `step` must keep the dtype."""
    with element_scope(context):
        if not is_small(shape):
            return _fold_nest(context, shape, (), initial, step)
        total = initial
        for index in _all_indices(shape):
            total = step(total, index)
        return total


def _fold_nest(
    context: PassContext, shape: Shape, outer: Index, total: Number, step: Callable[[Number, Index], Number]
) -> Number:
    if len(outer) == len(shape):
        return step(total, outer)
    extent = shape[len(outer)]
    if _is_unrolled(shape, len(outer)):
        for (position,) in _all_indices((extent,)):
            total = _fold_nest(context, shape, (*outer, position), total, step)
        return total

    builder = context.builder
    # The extent is emitted first, so that the block ahead of the loop is known.
    integers.emit(context, extent)
    before = builder.current
    with _counting(context, extent) as position:
        entry_jump = builder.blocks[before][-1]
        assert isinstance(entry_jump, Terminator)
        header = entry_jump.targets[0]
        phis = [_add_phi(context, header, before, part.operand) for part in numbers.parts(total)]
        running = numbers.with_operands(total, phis)
        following = _fold_nest(context, shape, (*outer, position), running, step)
        for phi, part in zip(phis, numbers.parts(following)):
            builder.extend_phi(header, phi, part.operand)
    return running


def _add_phi(context: PassContext, header: int, before: int, initial: Operand) -> Value:
    """Put a phi at the top of a loop's header, which has been emitted already."""
    builder = context.builder
    with context.in_block(header):
        phi = builder.phi({before: initial})
        builder.blocks[header].insert(0, builder.blocks[header].pop())
    builder.name(phi, "total")
    return phi
