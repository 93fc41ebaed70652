"""The platform's scalar libm as NumPy ufuncs, since NumPy's own routines round differently and it has no fma.

The searches apply these to small arrays hundreds of thousands of times. A ufunc broadcasts its operands and finds
their addresses in a microsecond, which takes twenty through ctypes.
"""

import ctypes
import functools
from typing import Any

import numpy as np

from poseidon_lab.ir import libm
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import FORMATS, Type
from poseidon_lab.targets.cpu.jit import NativeModule

_ARITIES = (1, 2, 3)
# This is the position of PyUFunc_FromFuncAndData in the table of NumPy's C interface, which never changes.
_FROM_FUNC_AND_DATA = 1
# This is PyUFunc_None, which says that the operation has no identity.
_NO_IDENTITY = -1
# An inner loop as NumPy calls it. `arrays` and `strides` have an entry for each operand, and then one for the result.
_LOOP = """\
define void @map_{type}_{arity}(ptr %arrays, ptr %sizes, ptr %strides, ptr %routine) {{
entry:
  %count = load i64, ptr %sizes
  {setup}
  br label %test
test:
  %i = phi i64 [0, %entry], [%next, %body]
  %more = icmp slt i64 %i, %count
  br i1 %more, label %body, label %done
body:
  {addresses}
  {loads}
  %result = call {type} %routine({operands})
  store {type} %result, ptr %at{arity}
  %next = add i64 %i, 1
  br label %test
done:
  ret void
}}
"""
_SETUP = """\
%array{k}.at = getelementptr ptr, ptr %arrays, i64 {k}
  %array{k} = load ptr, ptr %array{k}.at
  %stride{k}.at = getelementptr i64, ptr %strides, i64 {k}
  %stride{k} = load i64, ptr %stride{k}.at"""
_ADDRESS = """\
%offset{k} = mul i64 %i, %stride{k}
  %at{k} = getelementptr i8, ptr %array{k}, i64 %offset{k}"""
# NumPy keeps only the addresses of what a ufunc is made from, so this keeps those objects alive.
_IN_USE: list[object] = []


def _loop_text(type_: Type, arity: int) -> str:
    """Return the LLVM text of the loop for routines that take `arity` floats of one type."""
    return _LOOP.format(
        type=type_,
        arity=arity,
        setup="\n  ".join(_SETUP.format(k=k) for k in range(arity + 1)),
        addresses="\n  ".join(_ADDRESS.format(k=k) for k in range(arity + 1)),
        loads="\n  ".join(f"%value{k} = load {type_}, ptr %at{k}" for k in range(arity)),
        operands=", ".join(f"{type_} %value{k}" for k in range(arity)),
    )


@functools.cache
def _loops() -> NativeModule:
    """Compile a loop for each format and arity."""
    texts = [_loop_text(type_, arity) for type_ in FORMATS for arity in _ARITIES]
    return NativeModule("\n".join(texts), optimize=False)


def _numpy_constructor() -> Any:
    """Return NumPy's C function that makes a ufunc."""
    pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    capsule = np._core._multiarray_umath._UFUNC_API  # type: ignore[attr-defined]
    table = pointer_in(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)
    address = ctypes.cast(table, ctypes.POINTER(ctypes.c_void_p))[_FROM_FUNC_AND_DATA]
    pointer, text, number = ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int
    parameters = [pointer, pointer, text, number, number, number, number, text, text, number]
    return ctypes.PYFUNCTYPE(ctypes.py_object, *parameters)(address)


@functools.cache
def libm_ufunc(op: str, type_: Type) -> Any:
    """Return the ufunc that applies one routine. Its operands must be of the routine's format."""
    arity = OPERATORS[op].arity
    module = _loops()
    loops = (ctypes.c_void_p * 1)(module.address(f"map_{type_}_{arity}"))
    routines = (ctypes.c_void_p * 1)(libm.address(op, type_))
    types = bytes([type_.dtype.num] * (arity + 1))
    name = op.encode()
    _IN_USE.append((module, loops, routines, types, name))
    # It has one loop, one result and no docstring.
    return _numpy_constructor()(loops, routines, types, 1, arity, 1, _NO_IDENTITY, name, None, 0)
