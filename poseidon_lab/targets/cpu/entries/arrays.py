"""Writes an entry's code that checks NumPy's arrays and makes them, through NumPy's binary interface."""

import ctypes
import functools
import importlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from poseidon_lab.emit.llvm.heap import memory_bytes
from poseidon_lab.emit.llvm.writer import Typed
from poseidon_lab.ir.extents import Extent
from poseidon_lab.ir.function import Param
from poseidon_lab.targets.cpu.entries.writer import HEADER_BYTES, WORD_BYTES, EntryWriter, pointer, word

# These are the offsets of PyArrayObject's fields, its flags, and positions in NumPy's table of C functions. Compiled
# extensions have them built in, so no release of NumPy 2 can change them.
_DATA = HEADER_BYTES
_RANK = HEADER_BYTES + WORD_BYTES
_SHAPE = HEADER_BYTES + 2 * WORD_BYTES
_DTYPE = HEADER_BYTES + 5 * WORD_BYTES
_FLAGS = HEADER_BYTES + 6 * WORD_BYTES
_CONTIGUOUS_AND_ALIGNED = 0x101
_WRITABLE = 0x400
_API_POSITIONS = {"PyArray_Scalar": 60, "PyArray_Zeros": 183, "PyArray_Empty": 184}


class NativeArray(NamedTuple):
    """A C-contiguous array as an entry sees it."""

    reference: Typed
    data: Typed
    shape: Sequence[Typed]
    size: Typed
    byte_count: Typed


@functools.cache
def numpy_api(name: str) -> Typed:
    """Return the address of one of NumPy's C functions."""
    capsule = importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    table = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)
    return pointer(ctypes.c_uint64.from_address(table + WORD_BYTES * _API_POSITIONS[name]).value)


def _described(out: EntryWriter, array: Typed, dtype: np.dtype[Any], shape: Sequence[Typed]) -> NativeArray:
    count = word(1)
    for extent in shape:
        count = out.operation("mul", count, extent)
    byte_count = out.operation("mul", count, word(dtype.itemsize))
    return NativeArray(array, out.load("ptr", array, _DATA), shape, count, byte_count)


def checked_array(
    out: EntryWriter, value: Typed, dtype: np.dtype[Any], rank: int, *, is_written: bool = False
) -> NativeArray:
    """Miss unless the object is an ndarray of this dtype and rank, whose memory a kernel can use as it is."""
    out.require_type(value, np.ndarray)
    out.require_equal(out.load("i32", value, _RANK), word(rank))
    flags = word(_CONTIGUOUS_AND_ALIGNED | _WRITABLE if is_written else _CONTIGUOUS_AND_ALIGNED)
    out.require_equal(out.operation("and", out.load("i32", value, _FLAGS), flags), flags)
    out.require_equal_objects(out.load("ptr", value, _DTYPE), dtype)
    extents = out.load("ptr", value, _SHAPE)
    shape = [out.load("i64", extents, WORD_BYTES * axis) for axis in range(rank)]
    return _described(out, value, dtype, shape)


def new_array(
    out: EntryWriter, shape: Sequence[Typed], dtype: np.dtype[Any], *, is_zeroed: bool = False
) -> NativeArray:
    """Allocate an array, and miss if there is no room for it."""
    extents = out.local(f"[{len(shape)} x i64]")
    for axis, extent in enumerate(shape):
        out.store(extent, extents, WORD_BYTES * axis)
    descriptor = out.constant_object(dtype)
    # NumPy takes over a reference to the dtype.
    out.api("void", "Py_IncRef", descriptor)
    allocate = numpy_api("PyArray_Zeros" if is_zeroed else "PyArray_Empty")
    rank = Typed("i32", str(len(shape)))
    in_c_order = Typed("i32", "0")
    array = out.owned_or_miss(out.call_address("ptr", allocate, rank, extents, descriptor, in_c_order))
    described = _described(out, array, dtype, shape)
    out.require(out.compare("ule", described.byte_count, word(memory_bytes())))
    return described


def require_shape(out: EntryWriter, array: NativeArray, shape: Sequence[Typed]) -> None:
    for extent, expected in zip(array.shape, shape, strict=True):
        out.require_equal(extent, expected)


def require_apart(out: EntryWriter, first: NativeArray, second: NativeArray) -> None:
    """Miss if the two arrays share memory."""

    def ends_before(lower: NativeArray, upper: NativeArray) -> Typed:
        end = out.value("ptr", f"getelementptr i8, {lower.data}, {lower.byte_count}")
        return out.compare("ule", end, upper.data)

    out.require(out.operation("or", ends_before(first, second), ends_before(second, first)))
    out.require(out.compare("ne", first.reference, second.reference))


def made_shape(out: EntryWriter, param: Param, arguments: Mapping[str, Typed | NativeArray]) -> list[Typed]:
    """Return the shape of an array that the kernel makes, as `Param.made_shape` does."""
    extents = [_extent(out, extent, arguments) for extent in param.made]
    return [out.intrinsic("i64", "llvm.smax.i64", extent, word(0)) for extent in extents]


def _extent(out: EntryWriter, extent: Extent, arguments: Mapping[str, Typed | NativeArray]) -> Typed:
    if isinstance(extent, int):
        return word(extent)
    if len(extent) == 2:
        name, axis = extent
        argument = arguments[name]
        return argument.shape[axis or 0] if isinstance(argument, NativeArray) else argument
    op, *operands = extent
    left, right = (_extent(out, operand, arguments) for operand in operands)
    if op in ("min", "max"):
        return out.intrinsic("i64", f"llvm.s{op}.i64", left, right)
    if op == "//":
        # Only for such operands does the machine's division round as Python's does.
        out.require(out.compare("sge", left, word(0)))
        out.require(out.compare("sgt", right, word(0)))
        return out.operation("sdiv", left, right)
    name = {"+": "sadd", "*": "smul"}[op]
    checked = out.intrinsic("{i64, i1}", f"llvm.{name}.with.overflow.i64", left, right)
    out.require_equal(out.value("i1", f"extractvalue {checked}, 1"), word(0))
    return out.value("i64", f"extractvalue {checked}, 0")
