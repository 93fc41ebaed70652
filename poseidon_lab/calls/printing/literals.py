"""Spells plain data as Python source that reads back with the same types and bits."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from poseidon_lab.emit.numba.printer import string_literal


class NoLiteral(Exception):
    """Raised for a value that cannot be written as Python source."""


def numpy_type(dtype: Any, numpy: str = "np") -> str:
    """Spell a dtype's scalar type, where NumPy has the given name."""
    name = np.dtype(dtype).name
    return f"{numpy}.bool_" if name == "bool" else f"{numpy}.{name}"


def tuple_text(items: Iterable[str]) -> str:
    listed = list(items)
    return f"({listed[0]},)" if len(listed) == 1 else f"({', '.join(listed)})"


def dict_text(entries: Mapping[str, str]) -> str:
    return "{" + ", ".join(f"{key}: {entry}" for key, entry in entries.items()) + "}"


class Literals:
    """Spells numbers, strings, arrays of numbers, and containers of them. A subclass may spell further values."""

    def __init__(self, numpy: str, most_elements: int | None = None) -> None:
        """`numpy` is NumPy's name in the source. An array with more than `most_elements` has no literal."""
        self.numpy = numpy
        self._most_elements = most_elements

    def builtin(self, name: str) -> str:
        """Spell one of Python's builtins."""
        return name

    def further_literal(self, value: Any) -> str:
        """Spell a value of any other kind, or raise NoLiteral."""
        raise NoLiteral

    def literal(self, value: Any) -> str:
        """Spell a value, or raise NoLiteral if there is no way."""
        kind = type(value)
        if value is None or kind in (bool, int, bytes):
            return repr(value)
        if kind is str:
            return string_literal(value)
        if kind is float:
            return repr(value).replace("inf", f"{self.numpy}.inf").replace("nan", f"{self.numpy}.nan")
        if kind is complex:
            return f"{self.builtin('complex')}({self.literal(value.real)}, {self.literal(value.imag)})"
        if kind is tuple:
            return tuple_text(map(self.literal, value))
        if kind is list:
            return f"[{', '.join(map(self.literal, value))}]"
        if kind is dict:
            return dict_text({self.literal(key): self.literal(entry) for key, entry in value.items()})
        if (kind is np.ndarray or isinstance(value, np.generic)) and _has_python_numbers(value.dtype):
            return self._array_literal(value)
        if isinstance(value, np.dtype) and value.kind in "fciub":
            return f"{self.numpy}.dtype({self.literal(str(value))})"
        return self.further_literal(value)

    def _array_literal(self, value: Any) -> str:
        if self._most_elements is not None and value.size > self._most_elements:
            raise NoLiteral
        dtype = numpy_type(value.dtype, self.numpy)
        if isinstance(value, np.generic):
            return f"{dtype}({self.literal(value.item())})"
        if not value.size:
            return f"{self.numpy}.empty({value.shape}, {dtype})"
        return f"{self.numpy}.array({self.literal(value.tolist())}, {dtype})"


def _has_python_numbers(dtype: np.dtype[Any]) -> bool:
    """Whether Python's own numbers hold the dtype's values exactly, and its scalar type says all about it."""
    return dtype.kind in "fciub" and dtype.type not in (np.longdouble, np.clongdouble) and dtype.isnative
