"""The platform's scalar libm, which defines what a function computes as written."""

import ctypes
import ctypes.util
import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import F64, Type

# Every platform's library exports these operators. Windows has no fabsf, which compilers always inline.
ROUTINES = frozenset(row.name for row in OPERATORS.values() if not row.symbol) - {"fabs"}


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("ucrtbase" if sys.platform == "win32" else ctypes.util.find_library("m"))


def symbol(op: str, type_: Type) -> str:
    """The C name of the operator in this format, such as "sinf"."""
    return op + type_.format.libm_suffix


@functools.cache
def routine(op: str, type_: Type) -> Any:
    """The library's function, callable from Python."""
    name = symbol(op, type_)
    if sys.platform == "win32" and name == "hypotf":
        name = "_hypotf"
    real = ctypes.c_double if type_ is F64 else ctypes.c_float
    argument_types = [real] * OPERATORS[op].arity
    prototype = ctypes.CFUNCTYPE(real, *argument_types)
    return prototype((name, _library()))


@functools.cache
def address(op: str, type_: Type) -> int:
    """Where the library's function is in this process, for compiled code to call."""
    return ctypes.cast(routine(op, type_), ctypes.c_void_p).value or 0


def evaluate(op: str, type_: Type, operands: Sequence[float]) -> float:
    """Compute one operation in binary32 or binary64, with the same bits as compiled code gives."""
    if op in ROUTINES:
        return float(routine(op, type_)(*operands))
    # Python's own arithmetic has no binary32, and raises an exception on a division by zero.
    ufunc = getattr(np, OPERATORS[op].numpy)
    with np.errstate(all="ignore"):
        return float(ufunc(*map(type_.dtype.type, operands)))
