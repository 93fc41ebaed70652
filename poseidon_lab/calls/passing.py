"""Turns the values of a call into a kernel's arguments, and copies what the kernel wrote back into them.

An array is a *column* if the kernel has a scalar parameter for it. Each of its elements is then a point.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from poseidon_lab.calls.interface import Interface
from poseidon_lab.frontends.partial.jax_arrays import to_jax
from poseidon_lab.ir.convention import Container, Form, Input
from poseidon_lab.ir.function import Function, Param
from poseidon_lab.ir.types import Array
from poseidon_lab.targets.points import Points

Shape = tuple[int, ...]
# By parameter, this has a Python number, a C-contiguous column, or a C-contiguous array.
Arguments = dict[str, Any]


class Unfit(Exception):
    """Raised with the reason why the kernel cannot serve a call."""


def complex_dtype(real: np.dtype[Any]) -> np.dtype[Any]:
    return np.promote_types(real, np.complex64)


def as_parts(array: Array) -> Array:
    """Return a view of a C-contiguous complex array that has a last axis for the real and the imaginary part."""
    return array.reshape(*array.shape, 1).view(array.real.dtype)


def as_complex(parts: Array) -> Array:
    """Undo `as_parts`."""
    return parts.view(complex_dtype(parts.dtype))[..., 0]


def in_form(value: Any, form: Form) -> Any:
    """Return a copy of a number or an array, held as the form says."""
    array = np.array(value, form.dtype)
    if form.is_jax:
        return to_jax(array)
    if form.container is Container.ARRAY:
        return array
    return array[()] if form.container is Container.SCALAR else array.tolist()


class Passing:
    """Knows which input goes to which of a function's parameters. All that can be is worked out once."""

    def __init__(self, function: Function, interface: Interface) -> None:
        self.function = function
        params = {param.name: param for param in function.params if not param.made}
        # An entry for a number or a column has the parameter's name, the input's, the part to take of a complex
        # value, and the type to convert to.
        self._numbers: list[tuple[str, str, str, type]] = []
        self._columns: list[tuple[str, str, str, np.dtype[Any]]] = []
        self._arrays: list[tuple[str, bool, np.dtype[Any]]] = []
        inputs = interface.pattern.inputs
        for one in inputs:
            self._plan(one, params)
        self._forms = {one.name: one.form for one in inputs}
        self.column_names = [name for name, *_ in self._columns]
        self.number_names = [name for name, *_ in self._numbers]
        self.written = [one for one in inputs if one.name in params and params[one.name].written]
        self.made = [param for param in function.params if param.made]
        self._arrays_in_memory = [one.name for one in inputs if one.form.container is Container.ARRAY]
        self._unsigned = [one.name for one in inputs if one.form.dtype == "uint64"]
        self._needs_contiguous = interface.needs_contiguous
        self._mapped = list(dict.fromkeys(source for _, source, *_ in self._columns))
        if interface.is_pointwise:
            # An array may give the results their shape although no element of it is read.
            self._mapped = [one.name for one in inputs if one.form.rank]

    def _plan(self, one: Input, params: Mapping[str, Param]) -> None:
        """Enter an input among the arrays, or each of its parts among the columns or the numbers."""
        form = one.form
        if one.name in params and params[one.name].rank:
            dtype = params[one.name].type.dtype
            if form.is_complex:
                dtype = complex_dtype(dtype)
            self._arrays.append((one.name, form.is_complex, dtype))
            return
        parts = ("real", "imag") if form.is_complex else ("",)
        for name, part in zip(one.part_names, parts):
            if name not in params:
                continue
            type_ = params[name].type
            if form.rank:
                self._columns.append((name, one.name, part, type_.dtype))
            else:
                self._numbers.append((name, one.name, part, float if type_.is_float else int))

    def shape_of(self, values: Mapping[str, Any]) -> Shape:
        """Return the shape that all the columns have. Without columns, the call is one point, of the shape ()."""
        shape: Shape = ()
        for name in self._mapped:
            value = values[name]
            own = value.shape if type(value) is np.ndarray else np.shape(value)
            if shape and own != shape:
                raise Unfit(
                    f"{name} has the shape {own} and {self._mapped[0]} {shape}, where the kernel takes one"
                )
            shape = own
        return shape

    def arguments(self, values: Mapping[str, Any]) -> Arguments:
        """Return the kernel's arguments, but for the arrays that it makes. An array is copied only if it must be."""
        for name in self._unsigned:
            if np.any(np.asarray(values[name]).astype(np.int64) < 0):
                raise Unfit(f"{name} reaches 2**63")
        arguments: Arguments = {}
        for name, source, part, number_type in self._numbers:
            arguments[name] = number_type(getattr(values[source], part) if part else values[source])
        for name, source, part, dtype in self._columns:
            column = getattr(np.asarray(values[source]), part) if part else values[source]
            arguments[name] = np.ascontiguousarray(column, dtype)
        for name, is_complex, dtype in self._arrays:
            array = np.ascontiguousarray(values[name], dtype)
            arguments[name] = as_parts(array) if is_complex else array
        return arguments

    def made_shapes(self, arguments: Arguments) -> dict[str, Shape]:
        """Return the shape of each array that the kernel makes."""
        shapes = {name: arguments[name].shape for name, _, _ in self._arrays}
        for param in self.made:
            shapes[param.name] = param.made_shape(shapes, arguments)
        return {param.name: shapes[param.name] for param in self.made}

    def add_made_arrays(self, arguments: Arguments, allocate: Callable[..., Array]) -> None:
        """Allocate the arrays that the kernel makes."""
        for param, shape in zip(self.made, self.made_shapes(arguments).values()):
            try:
                arguments[param.name] = allocate(shape, param.type.dtype)
            except (MemoryError, ValueError):
                raise Unfit(f"there is no room for a result of the shape {shape}") from None

    def require_contiguous(self, values: Mapping[str, Any]) -> None:
        for name in self._needs_contiguous:
            if type(values[name]) is np.ndarray and not values[name].flags.c_contiguous:
                raise Unfit(f"{name} is not C-contiguous")

    def require_writable(self, values: Mapping[str, Any]) -> None:
        """Raise Unfit unless each array that the kernel writes is writable, and apart from all the others."""
        for one in self.written:
            array = values[one.name]
            if type(array) is list:
                continue
            if not array.flags.writeable:
                raise Unfit(f"{one.name} is read-only")
            for name in self._arrays_in_memory:
                if name != one.name and _overlap(array, values[name]):
                    raise Unfit(f"{one.name} is written, and overlaps {name}")

    def write_back(self, values: Mapping[str, Any], arguments: Arguments) -> None:
        """Copy each written array to the caller's, if the kernel had a copy of that."""
        for one in self.written:
            theirs = values[one.name]
            ours = arguments[one.name]
            if ours is theirs or ours.base is theirs:
                continue
            if one.form.is_complex:
                ours = as_complex(ours)
            if type(theirs) is list:
                _fill_list(theirs, ours)
            else:
                theirs[...] = ours.reshape(theirs.shape)

    def values_at(self, points: Points, row: int, example: Mapping[str, Any]) -> dict[str, Any]:
        """Return the inputs' values for a call that is one point. An input without a parameter is the example's."""
        values = dict(example)
        for name in self._mapped:
            values[name] = in_form(np.resize(example[name], [1] * self._forms[name].rank), self._forms[name])
        parts: dict[str, dict[str, Any]] = {}
        for name, source, part, _ in [*self._numbers, *self._columns]:
            parts.setdefault(source, {})[part] = points.column(name)[row]
        for name, given in parts.items():
            value = given[""] if "" in given else complex(given.get("real", 0), given.get("imag", 0))
            values[name] = in_form(np.reshape(value, [1] * self._forms[name].rank), self._forms[name])
        for name, is_complex, _ in self._arrays:
            array = np.ascontiguousarray(points.column(name)[row])
            values[name] = in_form(as_complex(array) if is_complex else array, self._forms[name])
        return values

    def points(self, arguments: Arguments, shape: Shape) -> Points:
        """Return the arguments as points, which are views of them."""
        arrays = {}
        for param in self.function.params:
            value = arguments[param.name]
            if param.rank:
                arrays[param.name] = value[np.newaxis]
            else:
                arrays[param.name] = np.asarray(value, param.type.dtype).reshape(-1)
        return Points(math.prod(shape), arrays)


def _overlap(array: Array, other: Array) -> bool:
    other = np.asarray(other)
    if array.base is None and other.base is None:
        return array is other
    return bool(np.shares_memory(array, other))


def _fill_list(target: list[Any], array: Array) -> None:
    """Put an array's elements into a list of its shape. The inner lists stay the objects that they are."""
    if array.ndim == 1:
        target[:] = array.tolist()
        return
    for row, values in zip(target, array):
        _fill_list(row, values)
