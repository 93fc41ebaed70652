"""Leaving an operation on fixed values to Python itself."""

import dis
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial import fixed_arrays
from poseidon_lab.frontends.partial.heap import Scope
from poseidon_lab.frontends.partial.interpreter import iterators
from poseidon_lab.frontends.partial.interpreter.state import Interpreter
from poseidon_lab.frontends.partial.obstacles import Raised

# An array is compared before and after a call up to this size. A larger one is taken to be only read.
_MAX_COMPARED_BYTES = 2**24
# The names of the bytecodes that pass values on without looking at them begin with one of these.
_MOVES = (
    "RESUME",
    "NOP",
    "LOAD_FAST",
    "STORE_FAST",
    "LOAD_CONST",
    "LOAD_SMALL_INT",
    "BUILD_TUPLE",
    "RETURN_",
)


def only_moves_values(function: Any) -> bool:
    """Whether a Python function only packs its arguments into tuples, as one does that is generated to name them."""
    if not isinstance(function, types.FunctionType):
        return False
    return all(each.opname.startswith(_MOVES) for each in dis.get_instructions(function))


def run(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function that changes none of its arguments. What it raises, the user's code raises."""
    try:
        return function(*args, **kwargs)
    except Exception as error:
        raise Raised(error) from None


def run_with_effects(context: Interpreter, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function on fixed values, and follow what it does to the containers and arrays among them."""
    reached = list(context.heap.reachable([function, args, list(kwargs.values())]))
    arrays = [each for each in reached if _is_watched_array(context, each)]
    before = [array.copy() for array in arrays]
    for each in reached:
        iterators.use(context, each)
        is_new_container = isinstance(each, list | dict | set) and id(each) in context.made_natively
        if is_new_container or (id(each) in context.heap.labels and not isinstance(each, Scope)):
            context.heap.will_change(each)
    result = run(function, *args, **kwargs)
    for array, earlier in zip(arrays, before):
        if array.tobytes() != earlier.tobytes():
            if array.shape == earlier.shape:
                array[...] = earlier
            fixed_arrays.make_writable(context, array)
    if result not in context.outside:
        context.made_natively[id(result)] = result
        # Where a loop's body makes a container, a change to it is no change from one iteration to the next.
        is_new_container = type(result) in (list, dict, set) and not any(result is each for each in reached)
        if is_new_container and context.loops:
            context.heap.adopt(result, context.site)
    return result


def _is_watched_array(context: Interpreter, value: Any) -> bool:
    if type(value) is not np.ndarray or value.dtype.hasobject or value.nbytes > _MAX_COMPARED_BYTES:
        return False
    return not fixed_arrays.can_write_now(context, value)


def class_attribute(kind: type, name: str, after: type | None = None) -> Any:
    """Return the attribute that a class or a base defines, unbound, or None. `after` is the class of a `super()`."""
    bases = kind.__mro__ if after is None else kind.__mro__[kind.__mro__.index(after) + 1 :]
    for base in bases:
        if name in vars(base):
            return vars(base)[name]
    return None


def python_method(value: Any, name: str) -> types.FunctionType | None:
    """Return the method of this name if the value's class defines it in Python."""
    method = class_attribute(type(value), name)
    return method if isinstance(method, types.FunctionType) else None
