"""The values in a call that are not taken apart: the numbers and arrays that a kernel reads, and fixed values."""

import sys
import types
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial.jax_arrays import is_jax_array
from poseidon_lab.ir.convention import Container, Form

# A list of numbers that is longer than this is one array, whose length may change from call to call.
LONGEST_WALKED_LIST = 16
INTEGER_RANGE = range(-(2**63), 2**63)

_FLOAT_DTYPES = tuple(np.dtype(name) for name in ("float32", "float64", "complex64", "complex128"))
_PYTHON_DTYPES = {float: "float64", complex: "complex128", int: "int64"}


def is_series(value: Any) -> bool:
    # No Series exists unless pandas has been imported.
    pandas = sys.modules.get("pandas")
    return pandas is not None and type(value) is pandas.Series


def _is_supported(dtype: Any) -> bool:
    if not isinstance(dtype, np.dtype) or not dtype.isnative:
        return False
    return dtype.kind in "iub" or dtype in _FLOAT_DTYPES


def _list_form(value: list[Any]) -> Form | None:
    """Return the form of a rectangular list of numbers of one kind, or None for any other list."""
    rank = 1
    level = value
    while level and all(type(row) is list for row in level):
        if len({len(row) for row in level}) > 1 or level[0] is value:
            return None
        level = [entry for row in level for entry in row]
        rank += 1
    kinds = set(map(type, level))
    if kinds <= {float, np.float64}:
        return Form(Container.LIST, "float64", rank)
    if kinds == {int} and min(level) in INTEGER_RANGE and max(level) in INTEGER_RANGE:
        return Form(Container.LIST, "int64", rank)
    return None


def form_of(value: Any) -> Form | None:
    """Return the form in which a kernel can read `value`, or None if it cannot."""
    kind = type(value)
    if kind is int and value not in INTEGER_RANGE:
        return None
    if kind in _PYTHON_DTYPES:
        return Form(Container.PYTHON, _PYTHON_DTYPES[kind])
    if kind is np.ndarray or is_series(value):
        return Form(Container.ARRAY, value.dtype.name, value.ndim) if _is_supported(value.dtype) else None
    if is_jax_array(value) and _is_supported(value.dtype):
        return Form(Container.ARRAY, value.dtype.name, value.ndim, is_jax=True)
    if isinstance(value, np.number) and _is_supported(value.dtype):
        return Form(Container.SCALAR, value.dtype.name)
    return _list_form(value) if kind is list else None


def is_long(value: list[Any], form: Form) -> bool:
    """Whether a rectangular list has so many numbers that it is taken as an array."""
    count = len(value)
    for _ in range(form.rank - 1):
        value = value[0]
        count *= len(value)
    return count > LONGEST_WALKED_LIST


def snapshot(value: Any) -> Any:
    """Return a value that stays as `value` is now, as far as `is_same` looks into it. An array is read-only."""
    if is_series(value):
        value = value.to_numpy()
    if type(value) is np.ndarray:
        copy = value.copy(order="K")
        copy.flags.writeable = False
        return copy
    if type(value) is list and _list_form(value):
        return [snapshot(entry) for entry in value]
    if type(value) in (list, dict, set, bytearray):
        return value.copy()
    return value


def _is_same_function(fixed: types.FunctionType, value: types.FunctionType) -> bool:
    """Whether two functions come from one definition and hold the same values, as a lambda in a loop does."""
    if fixed.__code__ is not value.__code__ or fixed.__globals__ is not value.__globals__:
        return False
    if not is_same(fixed.__defaults__, value.__defaults__):
        return False
    if not is_same(fixed.__kwdefaults__, value.__kwdefaults__):
        return False
    cells = zip(fixed.__closure__ or (), value.__closure__ or (), strict=True)
    return all(first is second or first.cell_contents is second.cell_contents for first, second in cells)


def is_same(fixed: Any, value: Any) -> bool:
    """Whether `value` may stand for a fixed value. Unlike ==, this tells 1 from 1.0 and 0.0 from -0.0."""
    if fixed is value:
        return True
    kind = type(fixed)
    if kind is not type(value):
        return False
    if kind is np.ndarray or issubclass(kind, np.generic):
        return (
            fixed.dtype == value.dtype and fixed.shape == value.shape and fixed.tobytes() == value.tobytes()
        )
    if kind is float or kind is complex:
        return repr(fixed) == repr(value)
    if kind is tuple or kind is list:
        return len(fixed) == len(value) and all(map(is_same, fixed, value))
    if kind is dict:
        return list(fixed) == list(value) and all(map(is_same, fixed.values(), value.values()))
    if kind is types.FunctionType:
        return _is_same_function(fixed, value)
    try:
        return (fixed == value) is True
    except Exception:
        # An object that cannot be compared is the same only as itself.
        return False
