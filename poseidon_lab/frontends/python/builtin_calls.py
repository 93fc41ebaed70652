"""Calls of the functions of `math`, `numpy` and `builtins`.

`call_builtin` hands a call to `arrays`, `matrices` or `library`. Python's functions on sequences are lowered here.
"""

from collections.abc import Sequence

from poseidon_lab.frontends.python import arrays, columns, indexing, library, matrices, sequences
from poseidon_lab.frontends.python.capture import Builtin
from poseidon_lab.frontends.python.context import Context
from poseidon_lab.frontends.python.conversions import require_integer
from poseidon_lab.frontends.python.integers import integer_op
from poseidon_lab.frontends.python.logic import compare_integers, extremum, truth
from poseidon_lab.frontends.python.promotion import as_numpy, as_scalar
from poseidon_lab.frontends.python.values import Column, ListValue, PyValue, Stream, int_scalar
from poseidon_lab.ir.values import FALSE, Operand, integer

# These functions of Python call a method of their operand, so they work on whole arrays as NumPy's do.
_ELEMENTWISE_BUILTINS = ("abs", "pow", "divmod")


def call_builtin(
    context: Context, function: Builtin, args: Sequence[PyValue], keywords: dict[str, PyValue]
) -> PyValue:
    """Lower a call of a library function on arguments that have been evaluated."""
    name = function.name
    if name in arrays.FUNCTIONS:
        return arrays.call(context, name, args, keywords)
    if name in ("float64", "float32", "int64") and len(args) == 1 and isinstance(args[0], Column):
        # On a whole array, NumPy's scalar types act as np.asarray with that dtype.
        return arrays.call(context, "asarray", [args[0], function], keywords)
    if name in ("matmul", "dot") and len(args) == 2 and keywords.keys() <= {"out"}:
        return matrices.product(context, args[0], args[1], into=keywords.get("out"))
    if name == "transpose" and len(args) == 1 and not keywords:
        return matrices.transposed(context, args[0])
    if name == "enumerate" and "start" in keywords:
        args = [*args, keywords.pop("start")]
    if name == "zip" and keywords.keys() == {"strict"}:
        _check_strict_zip(context, args, keywords.pop("strict"))
    if keywords:
        context.fail(f"{_title(function)} with {', '.join(keywords)}= is not supported")
    if function.library != "math":
        result = _call_on_sequences(context, name, args)
        if result is not None:
            return result
    return _call_on_numbers(context, function, args)


def _title(function: Builtin) -> str:
    """Return the function's name as an error message gives it."""
    if function.library == "builtins":
        return function.name
    return f"{function.library}.{function.name}"


def _call_on_numbers(context: Context, function: Builtin, args: Sequence[PyValue]) -> PyValue:
    """Lower a function of numbers by its handler in the module `library`, or refuse it if it has none.

    On whole arrays it is applied to the elements, where Python would do so.
    """
    title = _title(function)
    if function.name.endswith("_like"):
        context.fail(f"{title} is not supported; use np.zeros(3), or take the array as a lab.output argument")
    handler = library.scalar_handler(function, len(args))
    if handler is None:
        context.fail(f"{title} with {len(args)} argument(s) is not supported in a kernel")
    call = library.Call(context, function.library, function.name)

    def compute(*values: PyValue) -> PyValue:
        result = handler(call, *(as_scalar(context, value) for value in values))
        if function.library != "numpy":
            return result
        return tuple(map(as_numpy, result)) if isinstance(result, tuple) else as_numpy(result)

    if function.library == "numpy" or function.name in _ELEMENTWISE_BUILTINS:
        return columns.elementwise(context, compute, *args)
    return compute(*args)


def _call_on_sequences(context: Context, name: str, args: Sequence[PyValue]) -> PyValue | None:
    """Lower one of Python's functions that take or give a sequence. Return None for any other call."""
    match name, args:
        case "len", [value]:
            return int_scalar(sequences.as_stream(context, value).length)
        case "range", [_] | [_, _] | [_, _, _]:
            return _range(context, args)
        case "reversed", [value]:
            return _reversed(context, value)
        case "enumerate", [value]:
            return _enumerate(context, value, int_scalar(0))
        case "enumerate", [value, start]:
            return _enumerate(context, value, start)
        case "zip", [_, *_]:
            return _zip(context, args)
        case "tuple", [value]:
            return tuple(sequences.unpack(context, value))
        case "list", [value]:
            return ListValue(sequences.unpack(context, value))
        case "max" | "min", [_, _, *_]:
            return _extremum_of(context, name, args)
    return None


def _range(context: Context, args: Sequence[PyValue]) -> Stream:
    bounds = [require_integer(context, arg, "an argument of range") for arg in args]
    if len(bounds) == 1:
        bounds.insert(0, integer(0))
    if len(bounds) == 2:
        bounds.append(integer(1))
    return sequences.range_stream(context, *bounds)


def _reversed(context: Context, value: PyValue) -> PyValue:
    """Lower `reversed(value)`. Unlike the slice `[::-1]`, it does not copy a list, but reads each item in turn."""
    view = indexing.sliced(context, value, slice(None, None, int_scalar(-1)))
    return tuple(view) if isinstance(view, tuple) else Stream(view.length, view.item)


def _enumerate(context: Context, value: PyValue, start: PyValue) -> PyValue:
    """Lower `enumerate`. Over a tuple it gives a tuple, so that a loop over it is still unrolled."""
    items = sequences.as_stream(context, value)
    first = require_integer(context, start, "the start")

    def pair(index: Operand) -> tuple[PyValue, PyValue]:
        return int_scalar(integer_op(context, "add", index, first)), items.item(index)

    pairs = Stream(items.length, pair)
    return sequences.unpack(context, pairs) if isinstance(value, tuple) else pairs


def _zip(context: Context, args: Sequence[PyValue]) -> PyValue:
    """Lower `zip`. Over tuples it gives a tuple, so that a loop over it is still unrolled."""
    if all(isinstance(arg, tuple) for arg in args):
        return tuple(zip(*args))
    streams = [sequences.as_stream(context, arg) for arg in args]
    shortest = _extremum_of(context, "min", [int_scalar(stream.length) for stream in streams])
    return Stream(shortest.operand, lambda index: tuple(stream.item(index) for stream in streams))


def _check_strict_zip(context: Context, args: Sequence[PyValue], strict: PyValue) -> None:
    if truth(context, strict) == FALSE:
        return
    lengths = [sequences.as_stream(context, arg).length for arg in args]
    for length in lengths[1:]:
        context.check(compare_integers(context, "eq", length, lengths[0]), "the lengths in zip() differ")


def _extremum_of(context: Context, name: str, values: Sequence[PyValue]) -> PyValue:
    """Lower `max(*values)` or `min(*values)`, as `name` says."""
    best = as_scalar(context, values[0])
    for value in values[1:]:
        best = extremum(context, name, best, as_scalar(context, value))
    return best
