"""Memory for arrays: constant tables, local arrays, and arrays whose shape is known only at run time."""

import math
from collections.abc import Sequence
from dataclasses import replace

from poseidon_lab.frontends.python.context import Context
from poseidon_lab.frontends.python.integers import element_count
from poseidon_lab.frontends.python.logic import MAX_INT64
from poseidon_lab.frontends.python.promotion import to_kind
from poseidon_lab.frontends.python.values import ArrayRef, Kind, Scalar
from poseidon_lab.ir.naming import unused
from poseidon_lab.ir.types import Array
from poseidon_lab.ir.values import Const, Operand, integer

# A local array is on the stack, and filling or unpacking it takes an instruction for each element. This keeps
# it to 32 KiB, and well within the limit on instructions.
MAX_LOCAL_ELEMENTS = 4096
# A table is spelled out in the IR, in saved studies and in printed source. This bounds their size.
_MAX_TABLE_ELEMENTS = 65536


def table(context: Context, values: Array, kind: Kind) -> ArrayRef:
    """Emit a read-only array with the values converted to the kind."""
    if not 0 < values.size <= _MAX_TABLE_ELEMENTS:
        context.fail(
            f"a constant array must have 1 to {_MAX_TABLE_ELEMENTS} elements; pass it as an argument"
        )
    contents = tuple(values.astype(kind.type.dtype).ravel().tolist())
    pointer = context.builder.table(kind.type, contents)
    return ArrayRef(pointer, kind, tuple(map(integer, values.shape)), writable=False)


def constant_array(context: Context, values: Array) -> ArrayRef:
    """Emit the table for a NumPy array from outside the kernel. Its elements keep their dtype where they can."""
    dtype = values.dtype
    if dtype.kind == "b":
        return _as_bools(table(context, values, Kind.INT))
    if dtype.kind == "f":
        kind = Kind.SINGLE if dtype.name == "float32" else Kind.DOUBLE
    elif values.max(initial=0) > MAX_INT64:
        context.fail("an array of integers must hold values below 2**63; convert it to floats")
    else:
        kind = Kind.INT
    array = table(context, values, kind)
    if dtype.itemsize > kind.type.dtype.itemsize:
        # The lab has nothing wider than binary64, so an extended float has been rounded to it.
        return array
    return replace(array, dtype=dtype.name)


def _as_bools(integers: ArrayRef) -> ArrayRef:
    """Return an array of truth values over the memory of an array of integers."""
    return replace(integers, kind=Kind.BOOL, stored=Kind.INT)


def local_array(
    context: Context, shape: Sequence[int], kind: Kind, initial: Sequence[Scalar] = ()
) -> ArrayRef:
    """Emit an array of a constant shape. It holds zeros, but for the leading elements that `initial` gives."""
    if kind is Kind.BOOL:
        return _as_bools(local_array(context, shape, Kind.INT, initial))
    if min(shape, default=0) <= 0 or math.prod(shape) > MAX_LOCAL_ELEMENTS:
        context.fail(f"a local array must have 1 to {MAX_LOCAL_ELEMENTS} elements; use lab.output for more")
    builder = context.builder
    pointer = builder.alloca(kind.type, math.prod(shape))
    zero = builder.cast(integer(0), kind.type)
    for position, value in enumerate(initial):
        operand = to_kind(context, value, kind).operand
        # A new local array is all zeros already.
        if operand != zero:
            builder.store(pointer, integer(position), operand)
    return ArrayRef(pointer, kind, tuple(map(integer, shape)))


def zeros(context: Context, shape: Sequence[Operand], kind: Kind) -> ArrayRef:
    """Emit an array of zeros.

    A kernel allocates nothing at run time. So an array whose shape is not constant becomes one more parameter,
    which the caller allocates from the shapes of the arguments.

    That parameter is added to the builder, and recorded in `context.made_arrays`.
    """
    constants = [int(extent.value) for extent in shape if isinstance(extent, Const)]
    if len(constants) == len(shape):
        return local_array(context, constants, kind)
    extents = tuple(_extent_for_caller(context, extent) for extent in shape)
    if kind is Kind.BOOL:
        context.fail("an array of bool needs a constant shape; use dtype=int")
    builder = context.builder
    name = unused("result", {param.name for param in builder.params})
    param = builder.param(name, kind.type, rank=len(shape), written=True)
    builder.params[-1] = replace(param, made=extents)
    context.made_arrays[param.value] = builder.location
    # The kernel clears the array itself, because the user's line may run again in each iteration of a loop.
    with builder.counting(element_count(context, shape)) as index:
        builder.store(param.value, index, builder.cast(integer(0), kind.type))
    return ArrayRef(param.value, kind, tuple(shape))


def _extent_for_caller(context: Context, extent: Operand) -> int | tuple[str, int]:
    """Return an extent as the caller can know it: as a constant, or as the name and an axis of an argument.

    Any other extent is refused.
    """
    if isinstance(extent, Const) and int(extent.value) > 0:
        return int(extent.value)
    for param in context.builder.params:
        if extent in param.shape:
            return param.name, param.shape.index(extent)
    context.fail(
        "each extent of a new array must be a positive constant or an extent of an argument; "
        "for another, take the array as a lab.output argument"
    )
