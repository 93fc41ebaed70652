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

# The operators that every platform's library exports. Windows has no fabsf, which compilers always inline.
ROUTINES = frozenset(row.name for row in OPERATORS.values() if not row.symbol) - {"fabs"}


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("ucrtbase" if sys.platform == "win32" else ctypes.util.find_library("m"))


def symbol(op: str, type_: Type) -> str:
    return op + type_.format.libm_suffix


@functools.cache
def routine(op: str, type_: Type) -> Any:
    name = symbol(op, type_)
    if sys.platform == "win32" and name == "hypotf":
        name = "_hypotf"
    real = ctypes.c_double if type_ is F64 else ctypes.c_float
    return ctypes.CFUNCTYPE(real, *[real] * OPERATORS[op].arity)((name, _library()))


@functools.cache
def address(op: str, type_: Type) -> int:
    return ctypes.cast(routine(op, type_), ctypes.c_void_p).value or 0


def evaluate(op: str, type_: Type, operands: Sequence[float]) -> float:
    """One operation in floating point."""
    if op in ROUTINES:
        return float(routine(op, type_)(*operands))
    with np.errstate(all="ignore"):
        return float(getattr(np, OPERATORS[op].numpy)(*map(type_.dtype.type, operands)))
