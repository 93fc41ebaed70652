"""Reading and writing elements, and deciding when a formula must be stored.

A formula is evaluated where its element is needed. That is wrong if something that it reads has been written since
the array was made, and wasteful if it is evaluated more than once. In both cases, and if the array is itself written,
the next pass stores the array where it is made.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace

from poseidon_lab.frontends.partial import fixed_arrays, integers, numbers, sizes
from poseidon_lab.frontends.partial.arrays import aliasing, loops
from poseidon_lab.frontends.partial.context import PassContext
from poseidon_lab.frontends.partial.obstacles import NotPointwise, Raised
from poseidon_lab.frontends.partial.sizes import Computed, Index, Shape, Size
from poseidon_lab.frontends.partial.values import Array, Buffer, Complex, DType, Flat, Number, Order
from poseidon_lab.frontends.python.logic import is_nonzero
from poseidon_lab.frontends.python.values import Kind, Scalar
from poseidon_lab.ir.types import I64, Type
from poseidon_lab.ir.values import Operand

# A formula that costs at most this many additions is computed again for each use, which beats storing and loading it.
_CHEAP = 4


def element_type(context: PassContext, dtype: DType) -> Type:
    """Return the type of the numbers in memory. A truth value is stored as an integer."""
    kind = numbers.kind_for(context, dtype)
    return I64 if kind is Kind.BOOL else kind.type


def allocate(context: PassContext, shape: Shape, dtype: DType) -> Array:
    """Emit a new array, each element of which must be written before it is read."""
    buffer = Buffer(shape, dtype, made_at=context.clock(), order=_order_of_new_array(context, shape))
    _give_memory(context, buffer)
    return Array(buffer, shape)


def _order_of_new_array(context: PassContext, shape: Shape) -> Order:
    if sum(extent != 1 for extent in shape) <= 1:
        return Order.ROW_MAJOR
    return Order.UNKNOWN if context.has_reordered_axes else Order.AS_ARGUMENTS


def _give_memory(context: PassContext, buffer: Buffer) -> None:
    count = 1 if _is_per_point(context, buffer) else sizes.product(buffer.shape)
    if sizes.is_nonnegative(1 - count):
        count = 1
    if buffer.dtype.kind == "c":
        count = 2 * count
    operand = count if isinstance(count, int) else integers.emit(context, count)
    buffer.pointer = context.builder.alloca(element_type(context, buffer.dtype), operand, zeroed=False)


def lazy(
    context: PassContext,
    shape: Shape,
    dtype: DType,
    formula: Callable[[Index], Number],
    sources: Iterable[Array] = (),
    cost: int = 1,
) -> Array:
    """Return the array whose element at an index is `formula(index)`, which reads only the arrays `sources`."""
    site = context.new_array_site()
    if site in context.decisions.stored or loops.is_small(shape):
        return computed(context, shape, dtype, formula)
    numbers.kind_for(context, dtype)
    builder = context.builder
    context.formulas += 1
    buffers = tuple(source.buffer for source in sources)
    buffer = Buffer(
        shape,
        dtype,
        formula=formula,
        sources=buffers,
        cost=cost + sum(each.cost for each in buffers),
        site=site,
        location=builder.location,
        flags=builder.flags,
        made_at=context.clock(),
        order=_order_of_new_array(context, shape),
    )
    return Array(buffer, shape)


def computed(context: PassContext, shape: Shape, dtype: DType, formula: Callable[[Index], Number]) -> Array:
    """Emit a new array in memory, with `formula(index)` at each index."""
    array = allocate(context, shape, dtype)
    fill(context, array, formula)
    return array


def fill(context: PassContext, array: Array, formula: Callable[[Index], Number]) -> None:
    loops.for_each(context, array.shape, lambda index: write(context, array, index, formula(index)))


def read(context: PassContext, array: Array, index: Index) -> Number:
    """Emit the element at an index that is known to be in range."""
    buffer = array.buffer
    aliasing.check_is_known(context, buffer)
    position = array.locate(index) if array.locate else index
    if context.pointwise and buffer.formula:
        # This checks that the element is the one that the pass follows.
        _offset(context, buffer, position)
    if buffer.formula:
        number = _evaluate(context, buffer, position)
    else:
        number = _load(context, buffer, position)
    return getattr(number, array.part) if array.part else number


def _evaluate(context: PassContext, buffer: Buffer, position: Index | Flat) -> Number:
    """Emit a formula's element at the line that made the array, unless the present loop nest has it already."""
    assert buffer.formula
    key = buffer, position
    if context.nest is not None and key in context.elements:
        return context.elements[key]
    if _must_be_stored(context, buffer, position):
        context.decisions.stored.add(buffer.site)
        context.is_stale = True
        if buffer.cost > _CHEAP:
            # The pass is of no more use as code, and evaluating a formula again and again may take very long.
            _pretend_stored(context, buffer)
            return _load(context, buffer, position)
    index = unravel(position.offset, buffer.shape) if isinstance(position, Flat) else position

    builder = context.builder
    outer = builder.location, builder.flags
    builder.location = buffer.location or builder.location
    builder.flags = builder.flags | buffer.flags
    try:
        if context.nest is not None:
            context.elements[key] = buffer.formula(index)
            if buffer.name and isinstance(element := context.elements[key], Scalar):
                builder.name(element.operand, buffer.name)
            return context.elements[key]
        with loops.element_scope(context):
            return buffer.formula(index)
    finally:
        builder.location, builder.flags = outer


def _pretend_stored(context: PassContext, buffer: Buffer) -> None:
    _give_memory(context, buffer)
    buffer.formula = None
    buffer.sources = ()
    buffer.cost = 0


def _must_be_stored(context: PassContext, buffer: Buffer, position: Index | Flat) -> bool:
    """Whether evaluating the formula here would be wrong or wasteful. This also records the use."""
    if buffer.site is None:
        return False
    if any(source.written_at > buffer.made_at or source.is_in_doubt for source in buffer.sources):
        return True
    newer_loops = [loop for loop in context.loops if loop.opened_at > buffer.made_at]
    if buffer.sources and any(loop.site is not None for loop in newer_loops):
        # A later line of the user's loop may write a source.
        return True
    if context.pointwise or context.loads is not None:
        return False
    if isinstance(position, Flat):
        # Finding the index would take a division for each element.
        if sum(extent != 1 for extent in buffer.shape) > 1 and buffer.cost:
            return True
        position = (position.offset,)
    if buffer.cost <= _CHEAP:
        return False
    counters = sizes.leaves(*position)
    counters |= {counter for atom in counters for counter in context.slots.get(atom, ())}
    is_repeated = any(loop.counter not in counters for loop in newer_loops)
    nest = context.nest or context.clock()
    buffer.uses.add((nest, tuple(each for each in position if not isinstance(each, int))))
    return is_repeated or len(buffer.uses) > 1


def unravel(offset: Size, shape: Shape) -> Index:
    """Return the index of the element at a position in row-major order."""
    index: list[Size] = []
    for extent in reversed(shape[1:]):
        # An array with an extent of 0 has no element, so the code that asks for one never runs.
        rows = sizes.quotient(offset, extent or 1)
        index.append(offset - rows * extent)
        offset = rows
    if shape:
        index.append(offset)
    return tuple(reversed(index))


def ravel(index: Index, shape: Shape) -> Size:
    """Return the position of an element in row-major order."""
    offset: Size = 0
    for position, extent in zip(index, shape):
        offset = offset * extent + position
    return offset


def _is_per_point(context: PassContext, buffer: Buffer) -> bool:
    """Whether the pass follows a single element of the buffer."""
    pointwise = context.pointwise
    if pointwise is None:
        return False
    is_selected_by_mask = bool(buffer.shape) and buffer.shape[0] in pointwise.selections
    return buffer.shape == pointwise.shape or is_selected_by_mask


def _offset(context: PassContext, buffer: Buffer, position: Index | Flat) -> Size:
    if context.pointwise and _is_per_point(context, buffer):
        if position != context.pointwise.point[: len(buffer.shape)]:
            raise NotPointwise
        return 0
    if sizes.is_nonnegative(1 - sizes.product(buffer.shape)):
        return 0
    return position.offset if isinstance(position, Flat) else ravel(position, buffer.shape)


def _load(context: PassContext, buffer: Buffer, position: Index | Flat) -> Number:
    if context.nest is not None and (buffer, position) in context.elements:
        # A loop over a mask knows the positions that it selects, without the arrays that list them.
        return context.elements[buffer, position]
    offset = _offset(context, buffer, position)
    if context.loads is not None:
        context.loads.append((buffer, offset))
    if buffer.original is not None and isinstance(offset, int):
        return numbers.as_number(context, fixed_arrays.element(buffer, offset))
    pointer = buffer.pointer or fixed_arrays.table(context, buffer)
    if buffer.dtype.kind == "c":
        real = _load_scalar(context, buffer, pointer, 2 * offset)
        return Complex(real, _load_scalar(context, buffer, pointer, 2 * offset + 1))
    return _load_scalar(context, buffer, pointer, offset)


def _load_scalar(context: PassContext, buffer: Buffer, pointer: Operand, offset: Size) -> Scalar:
    kind = numbers.kind_for(context, buffer.dtype)
    value = context.builder.load(element_type(context, buffer.dtype), pointer, integers.emit(context, offset))
    if context.pointwise:
        context.load_times[value] = buffer.written_at
    if kind is Kind.BOOL:
        return replace(is_nonzero(context, Scalar(value, Kind.INT)), dtype="bool")
    return Scalar(value, kind, dtype=buffer.dtype.name if kind is Kind.INT else kind.dtype)


def write(context: PassContext, array: Array, index: Index, number: Number) -> None:
    """Emit the store of an element, converted to the array's dtype. The array is new, or `will_write` was called."""
    buffer = array.buffer
    assert buffer.pointer
    position = array.locate(index) if array.locate else index
    offset = _offset(context, buffer, position)
    if buffer.dtype.kind == "c":
        offset = 2 * offset + (1 if array.part == "imag" else 0)
    builder = context.builder
    for step, part in enumerate(numbers.parts(numbers.convert(context, number, array.dtype))):
        stored = builder.cast(part.operand, element_type(context, buffer.dtype))
        builder.store(buffer.pointer, integers.emit(context, offset + step), stored)


def will_write(context: PassContext, array: Array) -> None:
    """Make sure that the array can be written in place."""
    buffer = array.buffer
    if not array.is_writable:
        raise Raised(ValueError("the array is read-only"))
    if buffer.original is not None:
        fixed_arrays.make_writable(context, buffer.original)
    for original in buffer.copied_from:
        fixed_arrays.make_writable(context, original)
    if buffer.argument:
        if context.pointwise:
            raise NotPointwise
        if not buffer.shape:
            context.fail("an argument that is an array without axes cannot be written")
        context.written_arguments.add(buffer.argument)
    for site, is_contiguous in buffer.assumed_views.items():
        if is_contiguous and buffer.order is not Order.UNKNOWN:
            aliasing.rely_on_order(context, buffer)
        else:
            context.decide(context.decisions.copied, site)
    require_stored(context, buffer)


def require_stored(context: PassContext, buffer: Buffer) -> None:
    """If the buffer is a formula, have the next pass store it where it is made."""
    if buffer.formula:
        context.decisions.stored.add(buffer.site)
        context.is_stale = True
        _pretend_stored(context, buffer)


def reads_other_elements(
    context: PassContext, source: Array, target: Array, source_index: Callable[[Index], Index] | None = None
) -> bool:
    """Whether copying `source` to `target` could read an element after overwriting it.

    It finds out by a probe, which emits the copy of one element into a block that nothing jumps to. The two have
    one shape, unless `source_index` gives the source's index for one of the target.
    """
    if not aliasing.depends_on(source.buffer, target.buffer) or context.pointwise or not target.shape:
        return False
    builder = context.builder
    outer = builder.current, context.loads
    builder.current = builder.new_block()
    loads: list[tuple[Buffer, Size]] = []
    context.loads = loads
    try:
        with loops.element_scope(context):
            index = tuple(sizes.of(Computed(builder.value(I64), 0, extent - 1)) for extent in target.shape)
            read(context, source, source_index(index) if source_index else index)
            offset = _offset(context, target.buffer, target.locate(index) if target.locate else index)
    finally:
        builder.current, context.loads = outer
    return any(buffer is target.buffer and loaded != offset for buffer, loaded in loads)


def copy(context: PassContext, array: Array, dtype: DType | None = None) -> Array:
    """Return a copy, which takes no memory unless it or its source is written."""
    dtype = array.dtype if dtype is None else dtype

    def formula(index: Index) -> Number:
        return numbers.convert(context, read(context, array, index), dtype)

    return lazy(context, array.shape, dtype, formula, [array], cost=0)


def stored_copy(context: PassContext, array: Array) -> Array:
    return computed(context, array.shape, array.dtype, lambda index: read(context, array, index))
