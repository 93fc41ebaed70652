"""NumPy's functions that make, copy or convert an array."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from poseidon_lab.frontends.python import columns, sequences
from poseidon_lab.frontends.python.arithmetic import converted, integer_op, scalar, whole_constant
from poseidon_lab.frontends.python.capture import Builtin
from poseidon_lab.frontends.python.values import ArrayRef, Column, Context, Kind, Scalar, Stream, int_scalar
from poseidon_lab.ir.function import Const

FUNCTIONS = ("zeros", "empty", "ones", "array", "asarray")
_KINDS = {"float64": Kind.DOUBLE, "float32": Kind.SINGLE, "int64": Kind.INT, "bool": Kind.BOOL}


def call(context: Context, name: str, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
    dtypes = [*args[1:], *keywords.values()]
    if not args or len(dtypes) > 1 or keywords.keys() - {"dtype"}:
        context.fail(f"numpy.{name} takes one argument and a dtype here")
    kind = _kind(context, name, dtypes[0]) if dtypes and dtypes[0] is not None else None
    if name == "array":
        return copy(context, args[0], kind)
    if name == "asarray":
        return as_array(context, args[0], kind)
    return _filled(context, name, args[0], Kind.DOUBLE if kind is None else kind)


def _kind(context: Context, name: str, dtype: Any) -> Kind:
    spelling = dtype.name if isinstance(dtype, Builtin) else dtype
    try:
        return _KINDS[np.dtype(spelling if isinstance(spelling, str) else object).name]
    except (KeyError, TypeError):
        context.fail(f"numpy.{name} takes only dtype= float64, float32, int64 or bool here")


def _filled(context: Context, name: str, given: Any, kind: Kind) -> ArrayRef:
    extents = [scalar(context, n) for n in (given if isinstance(given, tuple) else [given])]
    shape = [extent.constant for extent in extents]
    if None in shape and name != "ones":
        return sequences.zeros(context, [extent.operand for extent in extents], kind)
    if None in shape:
        context.fail("numpy.ones needs a constant shape; for another, fill a numpy.zeros")
    ones = min(math.prod(shape), sequences.MAX_LOCAL_ELEMENTS) if name == "ones" else 0
    return sequences.local_array(context, shape, kind, [int_scalar(1)] * ones)


def _own_dtype(context: Context, cells: Sequence[Scalar]) -> np.dtype[Any]:
    """The dtype that NumPy gives an array of these numbers. Python's own count as 64 bits wide."""
    names = set()
    for cell in cells:
        if cell.kind is Kind.WHOLE and whole_constant(context, cell.operand) is None:
            names.add("int64")
        else:
            names.add(cell.dtype or cell.kind.type.dtype.name)
    return np.result_type(*names or {"float64"})


def _number(context: Context, value: Scalar, kind: Kind | None) -> Scalar:
    """An argument stays one, since indexing it may yet show that it is an array."""
    if kind is None and value.kind is Kind.WHOLE:
        return value
    if kind is None or kind is value.kind:
        own = Kind.DOUBLE if value.kind is Kind.WEAK else value.kind
        dtype = value.dtype if kind is None else ""
        return replace(value, kind=own, dtype=dtype or own.type.dtype.name)
    return replace(converted(context, value, kind), argument=value.argument)


def copy(context: Context, value: Any, kind: Kind | None) -> Any:
    if isinstance(value, Scalar | Column):
        result = columns.elementwise(context, lambda number: _number(context, number, kind), value)
        return replace(result, is_array=True) if isinstance(result, Scalar) else result
    if isinstance(value, ArrayRef) and not all(isinstance(extent, Const) for extent in value.shape):
        return _copy_at_run_time(context, value, value.kind if kind is None else kind)
    shape, cells = sequences.cells(context, value)
    dtype = _own_dtype(context, cells) if kind is None else kind.type.dtype
    kind = _KINDS.get(dtype.name, Kind.DOUBLE if dtype.kind == "f" else Kind.INT)
    array = sequences.local_array(context, shape, kind, [converted(context, cell, kind) for cell in cells])
    # The lab cannot round to a narrower dtype, so such a copy is only read.
    return array if dtype.name in _KINDS else replace(array, dtype=dtype.name, writable=False)


def _copy_at_run_time(context: Context, array: ArrayRef, kind: Kind) -> ArrayRef:
    result = sequences.zeros(context, array.shape, kind)
    size = functools.reduce(functools.partial(integer_op, context, "mul"), array.shape)
    with context.builder.counting(size) as index:
        value = sequences.stream(context, replace(array, shape=(size,))).item(index)
        sequences.write(context, replace(result, shape=(), offset=index), value)
    return result


def as_array(context: Context, value: Any, kind: Kind | None) -> Any:
    """The same array if it has the dtype, and otherwise a copy."""
    if isinstance(value, Column) and kind in (None, value.kind):
        return value
    if isinstance(value, Scalar) and value.is_array and kind in (None, value.kind):
        return value
    sources = (value,) if isinstance(value, ArrayRef) else getattr(value, "sources", ())
    is_array = isinstance(value, ArrayRef | Stream) and not any(source.elements for source in sources)
    if is_array and kind is None:
        return value
    if is_array and kind is not None and sources and all(_has_dtype(source, kind) for source in sources):
        return value
    if isinstance(value, ArrayRef | Stream) and not _can_be_local(value):
        # Converting each element as it is read gives the copy's values, as long as nothing is written.
        context.converted.update(source.pointer for source in sources)
        return _converting(context, value, kind)
    return copy(context, value, kind)


def _has_dtype(array: ArrayRef, kind: Kind) -> bool:
    return array.kind is kind and array.dtype in ("", kind.type.dtype.name)


def _can_be_local(value: ArrayRef | Stream) -> bool:
    if isinstance(value, Stream):
        return any(source.elements for source in value.sources) and isinstance(value.length, Const)
    return value.writable and all(isinstance(extent, Const) for extent in value.shape)


def _converting(context: Context, value: Any, kind: Kind | None) -> Any:
    if isinstance(value, Scalar):
        return _number(context, value, kind)
    if isinstance(value, ArrayRef) and kind is not None and not value.elements:
        if value.stored is not None:
            context.fail("an array can be converted to another dtype only once")
        return replace(value, kind=kind, stored=value.kind, dtype="", writable=False)
    items = sequences.stream(context, value)
    return Stream(items.length, lambda index: _converting(context, items.item(index), kind))
