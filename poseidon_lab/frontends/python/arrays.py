"""NumPy's functions that make, copy or convert an array.

Wherever a function here takes a `kind`, that is the `dtype=` of the call, and None means that there was none.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from poseidon_lab.frontends.python import allocation, columns, memory, sequences
from poseidon_lab.frontends.python.capture import Builtin
from poseidon_lab.frontends.python.context import Context
from poseidon_lab.frontends.python.conversions import require_integer, to_element
from poseidon_lab.frontends.python.integers import element_count, whole_constant
from poseidon_lab.frontends.python.values import ArrayRef, Column, Kind, PyValue, Scalar, Stream, int_scalar
from poseidon_lab.ir.values import Const

FUNCTIONS = ("zeros", "empty", "ones", "array", "asarray")
_KIND_OF_DTYPE = {"float64": Kind.DOUBLE, "float32": Kind.SINGLE, "int64": Kind.INT, "bool": Kind.BOOL}


def call(context: Context, name: str, args: Sequence[PyValue], keywords: dict[str, PyValue]) -> PyValue:
    """Lower a call of one of `FUNCTIONS`."""
    dtypes = [*args[1:], *keywords.values()]
    if not args or len(dtypes) > 1 or keywords.keys() - {"dtype"}:
        context.fail(f"numpy.{name} takes one argument and a dtype here")
    kind = _requested_kind(context, name, dtypes[0]) if dtypes else None
    if name == "array":
        return copy(context, args[0], kind)
    if name == "asarray":
        return _asarray(context, args[0], kind)
    return _filled(context, name, args[0], Kind.DOUBLE if kind is None else kind)


def _requested_kind(context: Context, name: str, dtype: PyValue) -> Kind | None:
    """Return the kind for a `dtype=` argument, which is a type such as `np.float32`, a string, or None."""
    if dtype is None:
        return None
    spelling = dtype.name if isinstance(dtype, Builtin) else dtype
    try:
        return _KIND_OF_DTYPE[np.dtype(spelling if isinstance(spelling, str) else object).name]
    except (KeyError, TypeError):
        context.fail(f"numpy.{name} takes only dtype= float64, float32, int64 or bool here")


def _filled(context: Context, name: str, shape: PyValue, kind: Kind) -> ArrayRef:
    """Lower `np.zeros`, `np.ones`, or `np.empty`, which gives zeros too."""
    given = shape if isinstance(shape, tuple) else (shape,)
    extents = [int_scalar(require_integer(context, extent, "an extent")) for extent in given]
    if name != "ones":
        return allocation.zeros(context, [extent.operand for extent in extents], kind)
    constants = [extent.constant for extent in extents]
    if None in constants:
        context.fail("numpy.ones needs a constant shape; for another, fill a numpy.zeros")
    # `local_array` refuses a larger array, and the list of ones must not exhaust the memory before that.
    count = min(math.prod(constants), allocation.MAX_LOCAL_ELEMENTS)
    return allocation.local_array(context, constants, kind, [int_scalar(1)] * count)


def copy(context: Context, value: PyValue, kind: Kind | None) -> PyValue:
    """Lower `np.array(value)`, which always makes a new array."""
    if isinstance(value, Scalar):
        return replace(_as_element(context, value, kind), is_array=True)
    if isinstance(value, Column):
        return columns.elementwise(context, lambda number: _as_element(context, number, kind), value)
    if isinstance(value, ArrayRef) and not value.has_constant_shape:
        return _copy_in_a_loop(context, value, value.kind if kind is None else kind)
    return _copy_to_local_array(context, value, kind)


def _as_element(context: Context, value: Scalar, kind: Kind | None) -> Scalar:
    """Return the number as NumPy holds it in an array: converted to `kind` if one is given, and with a dtype.

    The result keeps the number's `argument`, since a later subscript may show that argument to be an array.
    """
    if kind is None and value.kind is Kind.WHOLE:
        # An integer that is held as a float has no dtype to take.
        return value
    if kind is not None and kind is not value.kind:
        return replace(to_element(context, value, kind), argument=value.argument)
    element_kind = Kind.DOUBLE if value.kind is Kind.WEAK else value.kind
    keeps_dtype = kind is None and value.dtype
    return replace(value, kind=element_kind, dtype=value.dtype if keeps_dtype else element_kind.dtype)


def _copy_in_a_loop(context: Context, array: ArrayRef, kind: Kind) -> ArrayRef:
    """Copy an array of a run-time shape into a new one, with one loop over all its elements."""
    result = allocation.zeros(context, array.shape, kind)
    size = element_count(context, array.shape)
    flattened = replace(array, shape=(size,))
    with context.builder.counting(size) as index:
        value = memory.item(context, flattened, index)
        memory.store(context, replace(result, shape=(), offset=index), value)
    return result


def _copy_to_local_array(context: Context, value: PyValue, kind: Kind | None) -> ArrayRef:
    """Copy nested sequences of a constant shape into a new local array, element by element."""
    shape, numbers = sequences.shape_and_numbers(context, value)
    dtype = _inferred_dtype(context, numbers) if kind is None else kind.type.dtype
    wide_kind = Kind.DOUBLE if dtype.kind == "f" else Kind.INT
    kind = _KIND_OF_DTYPE.get(dtype.name, wide_kind)
    array = allocation.local_array(
        context, shape, kind, [to_element(context, number, kind) for number in numbers]
    )
    if dtype.name in _KIND_OF_DTYPE:
        return array
    # The lab cannot round to a narrower dtype, so such a copy is only read.
    return replace(array, dtype=dtype.name, writable=False)


def _inferred_dtype(context: Context, numbers: Sequence[Scalar]) -> np.dtype[Any]:
    """Return the dtype that NumPy gives an array of these numbers. Python's ints and floats are 64 bits wide."""
    if not numbers:
        return np.dtype("float64")
    names = set()
    for number in numbers:
        is_computed_integer = number.kind is Kind.WHOLE and whole_constant(context, number.operand) is None
        if is_computed_integer:
            names.add("int64")
        else:
            names.add(number.dtype or number.kind.dtype)
    return np.result_type(*names)


def _asarray(context: Context, value: PyValue, kind: Kind | None) -> PyValue:
    """Lower `np.asarray(value)`, which is the value itself if that is an array of the dtype, and else a copy.

    Where no local copy is made of an array, a view stands for the copy. The array's memory is then noted in
    `context.lazily_converted`, so that a later store to it is refused.
    """
    if _is_array_of(context, value, kind):
        return value
    if isinstance(value, ArrayRef | Stream) and not _can_copy_locally(value):
        # Converting each element as it is read gives the copy's values, as long as nothing is written.
        sources = sequences.as_stream(context, value).sources
        context.lazily_converted.update(source.pointer for source in sources)
        return _converting_view(context, value, kind)
    return copy(context, value, kind)


def _is_array_of(context: Context, value: PyValue, kind: Kind | None) -> bool:
    """Whether the value can stand for a NumPy array of this kind as it is."""
    if isinstance(value, Column) or (isinstance(value, Scalar) and value.is_array):
        return kind in (None, value.kind)
    if not isinstance(value, ArrayRef | Stream):
        return False
    items = sequences.as_stream(context, value)
    if items.views_a_list:
        return False
    if kind is None:
        return True
    return bool(items.sources) and all(_has_dtype(source, kind) for source in items.sources)


def _has_dtype(array: ArrayRef, kind: Kind) -> bool:
    return array.kind is kind and array.dtype in ("", kind.dtype)


def _can_copy_locally(value: ArrayRef | Stream) -> bool:
    """Whether the value gets a real copy: it may be written later, and its size is a constant."""
    if isinstance(value, Stream):
        return value.views_a_list and isinstance(value.length, Const)
    return value.writable and value.has_constant_shape


def _converting_view(context: Context, value: PyValue, kind: Kind | None) -> PyValue:
    """Return a read-only view of the value that converts each number as it is read."""
    if isinstance(value, Scalar):
        return _as_element(context, value, kind)
    if isinstance(value, ArrayRef) and kind is not None and not value.list_type:
        if value.stored is not None:
            context.fail("an array can be converted to another dtype only once")
        return replace(value, kind=kind, stored=value.kind, dtype="", writable=False)
    items = sequences.as_stream(context, value)
    return Stream(items.length, lambda index: _converting_view(context, items.item(index), kind))
