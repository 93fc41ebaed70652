"""Functions of single numbers that `np.vectorize` or numba's `vectorize` has made into functions of arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial import integers, numbers
from poseidon_lab.frontends.partial.arrays import creation, loops, memory, views
from poseidon_lab.frontends.partial.interpreter.state import Interpreter
from poseidon_lab.frontends.partial.obstacles import Restart
from poseidon_lab.frontends.partial.sizes import Index
from poseidon_lab.frontends.partial.values import DType, dtype_of
from poseidon_lab.frontends.python.values import Scalar
from poseidon_lab.ir.values import integer


def is_vectorized(function: Any) -> bool:
    is_numbas = type(function).__module__.startswith("numba.") and hasattr(function, "nin")
    return is_numbas or isinstance(function, np.vectorize)


def call_vectorized(
    context: Interpreter, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Emit the function for each element, at once, since it may read variables that change later."""
    is_numpys = isinstance(function, np.vectorize)
    if is_numpys and function.signature:
        context.fail("np.vectorize is not supported with signature=")
    excluded = function.excluded if is_numpys else ()
    given: dict[Any, Any] = dict(enumerate(args)) | dict(kwargs)
    arrays = {
        key: creation.as_array(context, value)
        for key, value in given.items()
        if key not in excluded and not isinstance(value, str | None) and not callable(value)
    }
    shape = views.broadcast_shapes(context, [array.shape for array in arrays.values()])
    stretched = {key: views.broadcast_to(context, array, shape) for key, array in arrays.items()}
    declared = _declared_dtypes(function, [array.dtype for array in arrays.values()])
    site = context.site
    # Unless they are declared, the results' dtypes are those that an earlier pass has found.
    dtypes = declared or context.decisions.result_dtypes.get(site, (np.dtype(np.float64),))
    is_probe = not declared and site not in context.decisions.result_dtypes
    results = [memory.allocate(context, shape, dtype) for dtype in dtypes]

    def body(index: Index) -> None:
        values = dict(given)
        for key, array in stretched.items():
            element = memory.read(context, array, index)
            # np.vectorize hands its function Python's own numbers, except in the call that finds the dtypes.
            values[key] = numbers.as_python(context, element) if is_numpys and not is_probe else element
        keywords = {name: values[name] for name in kwargs}
        inner = function.pyfunc if is_numpys else function._dispatcher.py_func
        with loops.outside_element_scope(context):
            returned = context.call(inner, *(values[position] for position in range(len(args))), **keywords)
        parts = returned if isinstance(returned, tuple) else [returned]
        if is_numpys and not declared:
            for part in parts:
                _require_float_at_first_element(context, part, index)
        items = [_as_number(context, part) for part in parts]
        if is_probe:
            context.decisions.result_dtypes[site] = tuple(map(dtype_of, items))
            raise Restart
        for result, item in zip(results, items):
            memory.write(context, result, index, item)

    loops.for_each(context, shape, body)
    returned = [result if is_numpys else creation.unwrapped(context, result) for result in results]
    return returned[0] if len(returned) == 1 else tuple(returned)


def _require_float_at_first_element(context: Interpreter, value: Any, index: Index) -> None:
    """np.vectorize takes its dtype from the first result. If that is an integer, it truncates all the others."""
    if not isinstance(value, Scalar) or value.operand not in context.integer_conditions:
        return
    builder = context.builder
    is_later = builder.operation("gt", integers.emit(context, sum(index)), integer(0))
    is_float = builder.operation("not", context.integer_conditions[value.operand])
    message = "np.vectorize gives integers, since its first result is one"
    builder.check(numbers.logical(context, "or", is_later, is_float), message)


def _as_number(context: Interpreter, value: Any) -> Any:
    return creation.only_element(context, creation.as_array(context, value))


def _declared_dtypes(function: Any, operands: Sequence[DType]) -> tuple[DType, ...]:
    if isinstance(function, np.vectorize):
        return tuple(np.dtype(code) for code in function.otypes or ())
    for loop in function.types:
        inputs, _, outputs = loop.partition("->")
        if all(np.can_cast(operand, code) for operand, code in zip(operands, inputs)):
            return tuple(np.dtype(code) for code in outputs)
    return ()
