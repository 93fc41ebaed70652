"""NumPy's functions that ask for a shape, a rank, a type or shared memory, and read no element."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial import integers, numbers, sizes
from poseidon_lab.frontends.partial.arrays import views
from poseidon_lab.frontends.partial.interpreter import natives
from poseidon_lab.frontends.partial.interpreter.state import Interpreter
from poseidon_lab.frontends.partial.library.table import primitive
from poseidon_lab.frontends.partial.primitives.arrays import as_ndarray
from poseidon_lab.frontends.partial.values import Array, Buffer, dtype_of, stand_in, type_of


@primitive("numpy.shape")
def shape_of(context: Interpreter, a: Any) -> tuple[Any, ...]:
    if numbers.is_number(a):
        return ()
    return tuple(integers.as_value(context, extent) for extent in as_ndarray(context, a).shape)


@primitive("numpy.ndim")
def rank_of(context: Interpreter, a: Any) -> int:
    return 0 if numbers.is_number(a) else as_ndarray(context, a).rank


@primitive("numpy.size")
def size_of(context: Interpreter, a: Any, axis: Any = None) -> Any:
    shape = as_ndarray(context, a).shape
    if axis is None:
        return integers.as_value(context, sizes.product(shape))
    return integers.as_value(context, shape[views.normalized_axis(context, axis, len(shape))])


@primitive("numpy.may_share_memory", "numpy.shares_memory")
def shares_memory(context: Interpreter, a: Any, b: Any, /) -> bool:
    """Answer for an array and itself, and for arrays of which one was made anew. Refuse any other case."""
    if type_of(a) is not np.ndarray or type_of(b) is not np.ndarray:
        if all(type_of(each) in (np.ndarray, list, tuple) or numbers.is_number(each) for each in (a, b)):
            return False
    elif isinstance(a, Array) and isinstance(b, Array) and _is_certain(a.buffer) and _is_certain(b.buffer):
        if a is b:
            return integers.assume(context, sizes.product(a.shape), "gt", 0)
        are_given = all(each.buffer.argument or each.buffer.original is not None for each in (a, b))
        if a.buffer is not b.buffer and not are_given:
            return False
    context.fail("it is not known here whether the two arrays share memory")


def _is_certain(buffer: Buffer) -> bool:
    """Whether NumPy has a view or a copy of the buffer wherever the kernel has."""
    return not (buffer.possible_aliases or buffer.merged_from or buffer.copied_from or buffer.assumed_views)


def _question_about_types(function: Callable[..., Any]) -> Callable[..., Any]:
    def answer(context: Interpreter, *args: Any, **kwargs: Any) -> Any:
        examples = [_example(context, each) for each in args]
        return natives.run(function, *examples, **kwargs)

    return answer


def _example(context: Interpreter, value: Any) -> Any:
    """Return a fixed value of the same type. A list of arrays becomes an array, since stand-ins have other shapes."""
    if type_of(value) in (list, tuple) and not context.heap.is_fixed(value):
        converted = as_ndarray(context, value)
        return np.ones((1,) * converted.rank, dtype_of(converted)).tolist()
    return stand_in(value)


# These functions look only at the types, dtypes and ranks of their arguments.
_TYPE_QUERIES = """
    result_type isscalar iscomplexobj isrealobj iterable can_cast finfo iinfo issubdtype common_type
    ma.isMaskedArray ma.is_masked ma.getmask
"""

for _name in _TYPE_QUERIES.split():
    primitive(f"numpy.{_name}")(_question_about_types(operator.attrgetter(_name)(np)))
