"""The platform's scalar libm, which defines what a function computes as written."""

import ctypes
import ctypes.util
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import F64, Type


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(ctypes.util.find_library("m"))


def symbol(op: str, type_: Type) -> str:
    return op + type_.format.libm_suffix


@functools.cache
def routine(op: str, type_: Type) -> Any:
    real = ctypes.c_double if type_ is F64 else ctypes.c_float
    return ctypes.CFUNCTYPE(real, *[real] * OPERATORS[op].arity)((symbol(op, type_), _library()))


@functools.cache
def address(op: str, type_: Type) -> int:
    return ctypes.cast(routine(op, type_), ctypes.c_void_p).value or 0


def evaluate(op: str, type_: Type, operands: Sequence[float]) -> float:
    """One operation in floating point."""
    row = OPERATORS[op]
    if not row.symbol:
        return float(routine(op, type_)(*operands))
    with np.errstate(all="ignore"):
        return float(getattr(np, row.numpy)(*map(type_.dtype.type, operands)))
