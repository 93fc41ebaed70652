"""Turns what the user gave for one argument, its "spec", into a source of values: a distribution or data."""

import math
from dataclasses import replace
from typing import Any, TypeAlias, TypeGuard

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.inputs.distributions import Distribution, InOut, Output, all_floats, uniform
from poseidon_lab.ir.function import Param
from poseidon_lab.ir.kernel import ArgumentType, Kernel
from poseidon_lab.ir.types import F32, I64, Array
from poseidon_lab.targets.calling import as_argument
from poseidon_lab.targets.labels import is_pandas

# Data has one row per point, or one row that all points share.
Source: TypeAlias = Distribution | Array


def argument_shape(source: Source) -> tuple[int, ...]:
    """Return the shape that the argument has at one point."""
    return source.shape if isinstance(source, Distribution) else source.shape[1:]


def has_several_rows(source: Source) -> TypeGuard[Array]:
    return isinstance(source, np.ndarray) and len(source) > 1


def argument_type(spec: Any) -> ArgumentType:
    """Return what a spec tells about its argument's type: the rank of a shape, or that data is in binary32."""
    if isinstance(spec, InOut):
        return argument_type(spec.values)
    if isinstance(spec, Distribution | Output):
        return ArgumentType(rank=len(spec.shape))
    dtype = getattr(spec, "dtype", "")
    if is_pandas(spec):
        # A nullable column has the type of its values in `numpy_dtype`.
        dtype = getattr(dtype, "numpy_dtype", dtype)
    return ArgumentType(F32 if str(dtype) == "float32" else None)


def with_declared_extent(name: str, spec: Any, extent: int) -> Any:
    """Return the spec with the shape `(extent,)` if it is a range or a distribution without a shape.

    `extent` is the length that the kernel declares for the array `name`. Any other spec is returned as it is.
    """
    if isinstance(spec, tuple):
        spec = _uniform_range(name, spec)
    if isinstance(spec, Distribution) and not spec.shape:
        return replace(spec, shape=(extent,))
    return spec


def default_spec(kernel: Kernel, param: Param) -> Any:
    """Return the spec of an argument that the user left out: its default, or all that the precondition allows.

    With neither a default nor a precondition that some value meets, raise a LabError.
    """
    if param.default is not None:
        return param.default
    if kernel.precondition is None:
        raise LabError(
            f"The input for {param.name} is missing. Give one, such as {{{param.name!r}: {_example(param)}}}."
        )
    lo, hi = kernel.precondition.bounds.get(param.name, (-math.inf, math.inf))
    if lo > hi:
        raise LabError(f"{kernel.name} has no valid point: its :pre allows no value of {param.name}.")
    return all_floats(lo, hi)


def _example(param: Param) -> str:
    """Return the text of a spec that would suit this argument."""
    if param.written:
        return "lab.output(3)"
    if param.rank:
        return "lab.uniform(0, 1, shape=3)"
    return "(0, 1)"


def make_source(kernel: Kernel, param: Param, spec: Any, *, copy: bool) -> Source:
    """Check a spec against its argument, and return the source that it stands for.

    With `copy`, data is copied, since the user could change it later. Data read from a file needs no copy.
    """
    name = param.name
    if isinstance(spec, Output | InOut) and not param.written:
        raise LabError(f"{name} is given as a buffer, but {kernel.name} never writes to it.")
    if isinstance(spec, InOut):
        spec = spec.values
    if isinstance(spec, tuple):
        spec = _uniform_range(name, spec)
    if isinstance(spec, Distribution | Output) and len(spec.shape) != param.rank:
        raise LabError(
            f"{name} has {param.rank} axes in the kernel, but its input has shape {spec.shape}. "
            f"Give it as many, as in lab.uniform(0, 1, shape={(3,) * param.rank})."
        )
    if isinstance(spec, Output):
        return np.zeros((1, *spec.shape), param.type.dtype)
    if isinstance(spec, Distribution):
        if param.type is I64 and not _holds_an_integer(spec):
            raise LabError(f"{name} is an integer in the kernel, but {spec} holds none.")
        return spec
    rows = _data_rows(param, spec)
    return np.array(rows, order="C") if copy else np.ascontiguousarray(rows)


def _holds_an_integer(distribution: Distribution) -> bool:
    least, greatest = distribution.ends(I64)
    return bool(least <= greatest)


def _data_rows(param: Param, data: Any) -> Array:
    """Return the data in the argument's type, with one row for each point. Empty data is refused.

    The data's last axes are the argument's, and all the axes before them are flattened into the rows.
    """
    array = as_argument(param, data)
    if not array.size:
        raise LabError(f"The input for {param.name} is an empty array. Give at least one value.")
    shape_at_a_point = array.shape[array.ndim - param.rank :]
    return array.reshape(-1, *shape_at_a_point)


def _uniform_range(name: str, ends: tuple[Any, ...]) -> Distribution:
    """Read a tuple as the ends of a uniform distribution. An error names the argument."""
    if len(ends) != 2:
        raise LabError(
            f"{name}: a tuple is a range (lo, hi), but this has {len(ends)} items. A list is data."
        )
    try:
        return uniform(*ends)
    except LabError as error:
        raise LabError(f"{name}: {error}") from None
