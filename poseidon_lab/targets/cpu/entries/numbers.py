"""Writes an entry's code that reads Python's and NumPy's numbers, and makes them."""

import numpy as np

from poseidon_lab.emit.llvm.writer import Typed
from poseidon_lab.ir.types import F32, F64, I64, Type
from poseidon_lab.targets.cpu.entries.arrays import numpy_api
from poseidon_lab.targets.cpu.entries.writer import HEADER_BYTES, NULL, EntryWriter, Unsupported, word

# A number of one of these types has its value as its first field.
_FIELD_TYPES: dict[type, str] = {
    float: "double",
    np.float64: "double",
    np.float32: "float",
    np.int64: "i64",
    np.int32: "i32",
}
# Binary64 holds every integer up to this, so it does not matter whether one goes to binary32 by way of it.
_EXACT_INTEGERS = 2**53


def require_plain(type_: Type) -> None:
    if type_ not in (F64, F32, I64):
        raise Unsupported


def unboxed(out: EntryWriter, value: Typed, kind: type) -> Typed:
    """Return the number that an object holds. Miss unless the object is of exactly this type."""
    out.require_type(value, kind)
    if kind in _FIELD_TYPES:
        return out.load(_FIELD_TYPES[kind], value, HEADER_BYTES)
    if kind not in (int, bool):
        raise Unsupported
    overflow = out.local("i32")
    number = out.api("i64", "PyLong_AsLongLongAndOverflow", value, overflow)
    out.require_equal(out.load("i32", overflow), word(0))
    return number


def complex_parts(out: EntryWriter, value: Typed, kind: type) -> list[Typed]:
    """Return the real and the imaginary part of an object. Miss unless it is of exactly this type."""
    if not issubclass(kind, complex):
        raise Unsupported
    out.require_type(value, kind)
    return [out.api("double", f"PyComplex_{part}AsDouble", value) for part in ("Real", "Imag")]


def converted(out: EntryWriter, number: Typed, type_: Type) -> Typed:
    """Return a number in a parameter's type."""
    require_plain(type_)
    if number.type in (F64, F32):
        if not type_.is_float:
            raise Unsupported
        return out.cast("fpext" if type_ is F64 else "fptrunc", number, type_)
    number = out.cast("sext", number, I64)
    if type_.is_float:
        out.require(out.compare("sle", number, word(_EXACT_INTEGERS)))
        out.require(out.compare("sge", number, word(-_EXACT_INTEGERS)))
    return out.cast("sitofp", number, type_)


def python_number(out: EntryWriter, number: Typed) -> Typed:
    if number.type == I64:
        return out.owned(out.api("ptr", "PyLong_FromLongLong", number))
    return out.owned(out.api("ptr", "PyFloat_FromDouble", out.cast("fpext", number, F64)))


def numpy_number(out: EntryWriter, number: Typed) -> Typed:
    dtype = out.constant_object(Type(number.type).dtype)
    return out.owned(out.call_address("ptr", numpy_api("PyArray_Scalar"), out.spilled(number), dtype, NULL))
