"""The functions of NumPy that the definitions of all the others are written over."""

from dataclasses import replace
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial import integers, numbers
from poseidon_lab.frontends.partial.arrays import (
    contractions,
    creation,
    indexing,
    masks,
    memory,
    orders,
    ufuncs,
    views,
)
from poseidon_lab.frontends.partial.interpreter import iteration, natives
from poseidon_lab.frontends.partial.interpreter.state import Interpreter
from poseidon_lab.frontends.partial.library import table
from poseidon_lab.frontends.partial.library.table import DEFINITIONS, primitive
from poseidon_lab.frontends.partial.obstacles import Raised
from poseidon_lab.frontends.partial.primitives.sequences import make_range
from poseidon_lab.frontends.partial.values import Array, DType, ItemIterator, stand_in


def _dtype(given: Any) -> DType | None:
    return None if given is None else natives.run(np.dtype, given)


def as_ndarray(context: Interpreter, value: Any, dtype: Any = None) -> Array:
    if method := natives.python_method(value, "__array__"):
        value = context.call(method, value)
    return creation.as_array(context, value, _dtype(dtype))


@primitive("numpy.array")
def array(
    context: Interpreter,
    object: Any,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
    like: Any = None,
) -> Array:
    result = as_ndarray(context, object, dtype)
    # NumPy has an enumeration for this too, whose member for "if needed" is neither true nor false.
    if getattr(copy, "value", copy) == 1 and result is object:
        result = memory.copy(context, result)
    if result is not object and isinstance(object, Array):
        result = orders.in_order(context, result, order)
    elif order == "C":
        result = orders.contiguous(context, result)
    elif order == "F":
        result = transpose(context, orders.contiguous(context, transpose(context, result)))
    return views.reshape(context, result, (1,) * (ndmin - result.rank) + result.shape)


@primitive("numpy.asarray", "numpy.asanyarray")
def asarray(
    context: Interpreter,
    a: Any,
    dtype: Any = None,
    order: Any = None,
    *,
    device: Any = None,
    copy: bool | None = None,
    like: Any = None,
) -> Array:
    return array(context, a, dtype, copy=copy, order=order)


@primitive("numpy.ascontiguousarray")
def ascontiguousarray(context: Interpreter, a: Any, dtype: Any = None) -> Array:
    return array(context, a, dtype, copy=None, order="C", ndmin=1)


@primitive("numpy.asfortranarray")
def asfortranarray(context: Interpreter, a: Any, dtype: Any = None) -> Array:
    return array(context, a, dtype, copy=None, order="F", ndmin=1)


@primitive("numpy.require")
def require(context: Interpreter, a: Any, dtype: Any = None, requirements: Any = None) -> Array:
    wanted = {each[0].upper() for each in requirements or ()}
    result = array(context, a, dtype, copy=None)
    must_own_memory = "O" in wanted and result.locate is not None
    must_be_writable = "W" in wanted and not result.is_writable
    if must_own_memory or must_be_writable:
        return memory.copy(context, result)
    order = next((each for each in "CF" if each in wanted), "K")
    return array(context, result, copy=None, order=order)


@primitive("numpy.ndarray.astype")
def astype(
    context: Interpreter,
    a: Any,
    dtype: Any,
    order: Any = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Any:
    source = as_ndarray(context, a)
    if not natives.run(np.can_cast, source.dtype, dtype, casting):
        raise Raised(TypeError(f"{source.dtype} cannot be cast to {dtype} by the rule {casting!r}"))
    result = array(context, source, np.dtype(dtype), copy=copy or None, order=order)
    return creation.unwrapped(context, result) if numbers.is_number(a) else result


@primitive("numpy.ndarray.copy")
def copy_of(context: Interpreter, a: Any, order: Any = "C") -> Any:
    return a if numbers.is_number(a) else array(context, a, order=order)


@primitive("numpy.ndarray.view")
def view_of(context: Interpreter, a: Any, dtype: Any = None, type: Any = None) -> Any:
    source = as_ndarray(context, a)
    if type not in (None, np.ndarray) or (dtype not in (None, np.ndarray) and dtype != source.dtype):
        context.fail("an array cannot be viewed as another dtype or class")
    return replace(source)


@primitive("numpy.ndarray.item")
def item(context: Interpreter, a: Any, *index: Any) -> Any:
    source = as_ndarray(context, a)
    if not index:
        return numbers.as_python(context, creation.only_element(context, source))
    key = index[0] if len(index) == 1 else index
    element = indexing.get_item(context, source if isinstance(key, tuple) else views.flat(source), key)
    return numbers.as_python(context, numbers.as_number(context, element))


@primitive("numpy.ndarray.tolist")
def tolist(context: Interpreter, a: Any) -> Any:
    source = as_ndarray(context, a)
    if not source.rank:
        return item(context, source)
    if source.rank == 1 and not isinstance(source.shape[0], int) and context.decisions.may_grow_lists:
        return creation.as_list(context, source)
    return context.made([tolist(context, row) for row in iteration.unpack(context, source)])


@primitive("numpy.full")
def full(
    context: Interpreter,
    shape: Any,
    fill_value: Any,
    dtype: Any = None,
    order: Any = "C",
    *,
    device: Any = None,
) -> Array:
    filled = creation.full(context, creation.checked_shape(context, shape), fill_value, _dtype(dtype))
    return orders.in_order(context, filled, order)


@primitive("numpy.dtype")
def dtype_without_metadata(context: Interpreter, dtype: Any, *, metadata: Any = None) -> DType:
    """Metadata says nothing about the numbers. It is dropped, as most of NumPy's functions drop it."""
    return natives.run(np.dtype, dtype)


@primitive("numpy.ndarray")
def uninitialized(context: Interpreter, shape: Any, dtype: Any = float) -> Array:
    return full(context, shape, 0, dtype)


@primitive("numpy.arange")
def arange(context: Interpreter, *args: Any, dtype: Any = None, device: Any = None, **bounds: Any) -> Any:
    given = dict(zip(("start", "stop", "step", "dtype"), args)) | bounds
    dtype = given.pop("dtype", dtype)
    given = {name: value for name, value in given.items() if value is not None}
    if "stop" not in given:
        given["stop"] = given.pop("start")
    start = given.get("start", 0)
    stop = given["stop"]
    step = given.get("step", 1)
    if not all(map(integers.is_integer, (start, stop, step))):
        return context.call(DEFINITIONS["numpy.arange of floats"], start, stop, step, dtype=dtype)
    return creation.as_array(
        context, make_range(context, start, stop, step, always_indexed=True), _dtype(dtype)
    )


@primitive("numpy.fromiter")
def fromiter(context: Interpreter, iter: Any, dtype: Any, count: Any = -1) -> Array:
    items = iteration.unpack(context, iter) if isinstance(iter, ItemIterator) else iter
    result = array(context, items, dtype)
    # NumPy raises if there are fewer items, and leaves any further ones in the iterator.
    wanted = integers.as_size(context, count)
    if wanted != -1 and not integers.assume(context, result.shape[0], "eq", wanted):
        context.fail("np.fromiter is supported only with a count of all the items")
    return result


@primitive("numpy.where")
def where(context: Interpreter, condition: Any, *alternatives: Any) -> Any:
    if not alternatives:
        return context.call(np.nonzero, condition)
    if len(alternatives) != 2:
        raise Raised(ValueError("either both or neither of x and y should be given"))
    test, if_true, if_false = (ufuncs.as_operand(context, each) for each in (condition, *alternatives))
    dtype = np.result_type(stand_in(if_true), stand_in(if_false))
    return creation.as_array(context, ufuncs.choose(context, test, if_true, if_false, dtype))


@primitive("numpy.flatnonzero")
def flatnonzero(context: Interpreter, a: Any) -> Array:
    return masks.flat_nonzero(context, a)


@primitive("numpy.broadcast_to")
def broadcast_to(context: Interpreter, array: Any, shape: Any, subok: bool = False) -> Array:
    source = as_ndarray(context, array)
    target = creation.checked_shape(context, shape)
    if source.rank > len(target):
        raise Raised(ValueError("the array has more axes than the shape"))
    return replace(views.broadcast_to(context, source, target), is_writable=False)


@primitive(f"{table.__name__}.windows")
def windows(context: Interpreter, array: Any, axis: int, width: Any) -> Array:
    return views.windows(as_ndarray(context, array), axis, integers.as_size(context, width))


@primitive(f"{table.__name__}.rolled")
def rolled(context: Interpreter, array: Any, shift: int, axis: int) -> Array:
    return views.rolled(context, as_ndarray(context, array), int(shift), axis)


@primitive(f"{table.__name__}.is_fixed")
def is_fixed(context: Interpreter, value: Any) -> bool:
    return context.heap.is_fixed(value)


@primitive("numpy.broadcast_shapes")
def broadcast_shapes(context: Interpreter, *shapes: Any) -> tuple[Any, ...]:
    shape = views.broadcast_shapes(context, [creation.as_shape(context, each) for each in shapes])
    return tuple(integers.as_value(context, extent) for extent in shape)


@primitive("numpy.transpose")
def transpose(context: Interpreter, a: Any, axes: Any = None) -> Any:
    source = as_ndarray(context, a)
    given = range(source.rank)[::-1] if axes is None else iteration.unpack(context, axes)
    order = [views.normalized_axis(context, axis, source.rank) for axis in given]
    if sorted(order) != list(range(source.rank)):
        raise Raised(ValueError("the axes do not match the array"))
    return views.transpose(context, source, order)


@primitive("numpy.reshape")
def reshape(context: Interpreter, a: Any, shape: Any, order: Any = "C", *, copy: bool | None = None) -> Array:
    source = array(context, a, copy=copy)
    requested = creation.as_shape(context, shape)
    if order == "C" or (order != "F" and source.rank <= 1):
        return views.reshape(context, source, requested)
    if order != "F":
        context.fail(f"order={order!r} depends on the strides, and is not supported")
    return transpose(context, views.reshape(context, transpose(context, source), requested[::-1]))


@primitive("numpy.concatenate")
def concatenate(
    context: Interpreter,
    arrays: Any,
    axis: Any = 0,
    out: Any = None,
    *,
    dtype: Any = None,
    casting: Any = None,
) -> Any:
    parts = [as_ndarray(context, each) for each in iteration.unpack(context, arrays)]
    if axis is None:
        parts = [views.flat(part) for part in parts]
    if not parts or not parts[0].rank:
        raise Raised(ValueError("there must be an array with an axis to concatenate"))
    along = views.normalized_axis(context, 0 if axis is None else axis, parts[0].rank)
    result = creation.concatenate(context, parts, along, _dtype(dtype))
    if out is None:
        return result
    ufuncs.store_result(context, result, out)
    return out


@primitive("numpy.einsum")
def einsum(
    context: Interpreter, *operands: Any, out: Any = None, dtype: Any = None, optimize: Any = False
) -> Any:
    subscripts = operands[0].replace(" ", "") if isinstance(operands[0], str) else ""
    if "->" not in subscripts or "." in subscripts:
        result = context.call(DEFINITIONS["numpy.einsum in general"], *operands, dtype=dtype)
    else:
        inputs, _, output = subscripts.partition("->")
        arrays = [as_ndarray(context, each) for each in operands[1:]]
        if inputs.count(",") + 1 != len(arrays):
            raise Raised(ValueError("the number of operands does not match the subscripts"))
        common = _dtype(dtype) or np.result_type(*(each.dtype for each in arrays))
        result = contractions.contract(context, inputs.split(","), output, arrays, common)
    if out is None:
        return result
    ufuncs.store_result(context, result, out)
    return out
