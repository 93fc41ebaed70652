"""Maps: ufuncs and other functions of single numbers, applied to arrays with broadcasting."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial import numbers
from poseidon_lab.frontends.partial.arrays import creation, elements, memory, views
from poseidon_lab.frontends.partial.context import PassContext
from poseidon_lab.frontends.partial.obstacles import Raised
from poseidon_lab.frontends.partial.sizes import Index
from poseidon_lab.frontends.partial.values import Array, Complex, DType, Number, dtype_of, is_numpy, type_of
from poseidon_lab.frontends.python.formulas import emit_formula

# Beside a complex operand of one of these, a real one stays real, so that no work is spent on its zero.
_MIXED_UFUNCS = (np.add, np.subtract, np.multiply, np.divide, np.power)


def as_operand(context: PassContext, value: Any) -> Array | Number:
    if numbers.is_number(value):
        return numbers.as_number(context, value)
    return creation.unwrapped(context, creation.as_array(context, value))


def map_over(
    context: PassContext,
    operands: Sequence[Array | Number],
    dtype: DType,
    function: Callable[..., Number],
    cost: int = 1,
) -> Array | Number:
    """Return `function` of the operands' elements, as an array of the dtype. Of numbers alone it is a number."""
    arrays = [operand for operand in operands if isinstance(operand, Array)]
    if not arrays:
        return numbers.convert(context, function(*operands), dtype)
    shape = views.broadcast_shapes(context, [array.shape for array in arrays])
    stretched = [
        views.broadcast_to(context, each, shape) if isinstance(each, Array) else each for each in operands
    ]

    def formula(index: Index) -> Number:
        items = [memory.read(context, each, index) if isinstance(each, Array) else each for each in stretched]
        return numbers.convert(context, function(*items), dtype)

    return memory.lazy(context, shape, dtype, formula, arrays, cost)


def loop_dtypes(ufunc: np.ufunc, operands: Sequence[Any], dtype: Any = None) -> tuple[DType, ...]:
    """Return the dtypes in which NumPy takes the operands, followed by those of the results.

    An operand is a value or a dtype. Python's numbers count as weakly typed, as in NumPy 2.
    """
    given: list[Any] = []
    for operand in operands:
        if isinstance(operand, np.dtype):
            given.append(operand)
        elif isinstance(operand, Array) or is_numpy(operand) or type_of(operand) is bool:
            given.append(dtype_of(operand))
        else:
            given.append(type_of(operand))
    if not any(isinstance(each, np.dtype) for each in given):
        given = [np.dtype(each) for each in given]
    outputs = [None] * ufunc.nout
    try:
        if dtype is None:
            return ufunc.resolve_dtypes((*given, *outputs))
        signature = (*[None] * ufunc.nin, *[np.dtype(dtype)] * ufunc.nout)
        return ufunc.resolve_dtypes((*given, *outputs), signature=signature, casting="unsafe")
    except TypeError as error:
        raise Raised(error) from None


def on_elements(context: PassContext, ufunc: np.ufunc, dtypes: Sequence[DType]) -> Callable[..., Any]:
    """Return the function that converts single numbers to the loop's dtypes, and applies the ufunc to them."""
    input_dtypes = dtypes[: ufunc.nin]
    is_complex = any(dtype.kind == "c" for dtype in input_dtypes)
    function = elements.element_function(context, ufunc, is_complex=is_complex)

    def apply(*operands: Number) -> Any:
        keeps_reals = ufunc in _MIXED_UFUNCS and any(isinstance(each, Complex) for each in operands)
        converted = []
        for operand, dtype in zip(operands, input_dtypes):
            if keeps_reals and not isinstance(operand, Complex):
                dtype = np.finfo(dtype).dtype
            converted.append(numbers.convert(context, operand, dtype))
        result = function(*converted)
        if ufunc.nout > 1:
            return [numbers.as_number(context, each) for each in result]
        return numbers.convert(context, numbers.as_number(context, result), dtypes[-1])

    return apply


def call(
    context: PassContext,
    ufunc: np.ufunc,
    *args: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
    order: str = "K",
    subok: bool = True,
) -> Any:
    """Emit a call of a ufunc."""
    if len(args) < ufunc.nin:
        raise Raised(TypeError(f"{ufunc.__name__} takes {ufunc.nin} arguments"))
    operands = [as_operand(context, arg) for arg in args[: ufunc.nin]]
    dtypes = loop_dtypes(ufunc, operands, dtype)
    function = on_elements(context, ufunc, dtypes)
    cost = elements.cost(ufunc, args, is_complex=dtypes[0].kind == "c")
    if "raise" in np.geterr().values() and dtypes[-1].kind in "fc" and ufunc.nout == 1:
        results = [_stopping_at_exceptions(context, operands, dtypes[-1], function)]
    elif ufunc.nout == 1:
        results = [map_over(context, operands, dtypes[-1], function, cost)]
    else:
        results = [
            map_over(context, operands, result_dtype, _taking(function, position), cost)
            for position, result_dtype in enumerate(dtypes[ufunc.nin :])
        ]

    targets = args[ufunc.nin :] or (out if isinstance(out, tuple) else (out,))
    for position, target in enumerate(targets):
        if target is Ellipsis:
            results[position] = creation.as_array(context, results[position])
        elif target is not None:
            store_result(context, results[position], target, where, casting)
            results[position] = target
    return results[0] if ufunc.nout == 1 else tuple(results)


def _stopping_at_exceptions(
    context: PassContext, operands: Sequence[Array | Number], dtype: DType, function: Callable[..., Number]
) -> Array | Number:
    """Map at once, and stop wherever NumPy, under `np.errstate` with "raise", may raise FloatingPointError."""
    least = float(np.finfo(dtype).tiny) if np.geterr()["under"] == "raise" else 0.0

    def checked(*items: Number) -> Number:
        result = function(*items)
        for part in numbers.parts(result):
            bound = numbers.as_scalar(context, least)
            is_ordinary = emit_formula(context, "(and (< (fabs a) INFINITY) (>= (fabs a) b))", [part, bound])
            context.check(is_ordinary.operand, "NumPy may raise FloatingPointError here")
        return result

    result = map_over(context, operands, dtype, checked)
    return memory.stored_copy(context, result) if isinstance(result, Array) else result


def _taking(function: Callable[..., Any], position: int) -> Callable[..., Number]:
    return lambda *operands: function(*operands)[position]


def store_result(
    context: PassContext, result: Array | Number, out: Any, where: Any = True, casting: Any = "same_kind"
) -> None:
    """Emit the copy of a result into the array that was given as `out=`."""
    if type_of(out) is not np.ndarray:
        raise Raised(TypeError("out must be an array"))
    target = creation.as_array(context, out)
    if not np.can_cast(dtype_of(result), target.dtype, casting):
        raise Raised(
            TypeError(f"a result of {dtype_of(result)} cannot be stored in an array of {target.dtype}")
        )
    if where is not True:
        result = choose(context, as_operand(context, where), result, target, target.dtype)
    creation.assign(context, target, result)


def choose(
    context: PassContext,
    condition: Array | Number,
    if_true: Array | Number,
    if_false: Array | Number,
    dtype: DType,
) -> Array | Number:
    """Return `np.where(condition, if_true, if_false)` in the dtype."""

    def function(test: Number, first: Number, second: Number) -> Number:
        arms = [numbers.convert(context, arm, dtype) for arm in (first, second)]
        return numbers.select(context, numbers.truth(context, test), *arms)

    return map_over(context, [condition, if_true, if_false], dtype, function)
