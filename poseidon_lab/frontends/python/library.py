"""The functions of `math`, `numpy` and `builtins` that a kernel may call."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from poseidon_lab.frontends.python import matrices, sequences
from poseidon_lab.frontends.python.arithmetic import (
    binary,
    compare,
    formula,
    integer_op,
    literal_integer,
    negate,
    promote,
    scalar,
    select,
    to_integer,
    to_kind,
    truncate,
    truth,
)
from poseidon_lab.frontends.python.capture import Builtin
from poseidon_lab.frontends.python.values import ArrayRef, Context, Kind, Scalar, Stream, int_scalar
from poseidon_lab.ir.function import integer
from poseidon_lab.ir.operators import OPERATORS

_TABLE = {
    "math": {row.math: row.name for row in OPERATORS.values() if row.math},
    # The last four are SciPy's ufuncs.
    "numpy": {row.numpy: row.name for row in OPERATORS.values() if row.numpy}
    | {"round": "rint", "around": "rint", "float_power": "pow"}
    | {"erf": "erf", "erfc": "erfc", "gamma": "tgamma", "gammaln": "lgamma"},
    "builtins": {"round": "rint"},
}
# fmt: off
_FORMULAS = {
    "isnan": "(!= a a)",
    "isinf": "(== (fabs a) INFINITY)",
    "isfinite": "(< (fabs a) INFINITY)",
    "signbit": "(< (copysign 1 a) 0)",
    "degrees": "(* a (/ 180 PI))", "rad2deg": "(* a (/ 180 PI))",
    "radians": "(* a (/ PI 180))", "deg2rad": "(* a (/ PI 180))",
    "square": "(* a a)",
    "reciprocal": "(/ 1 a)",
    "sign": "(if (> a 0) 1 (if (< a 0) -1 (+ a 0)))",
    "maximum": "(if (or (>= a b) (!= a a)) a b)",
    "minimum": "(if (or (<= a b) (!= a a)) a b)",
    "clip": "(if (< a b) b (if (> a c) c a))",
    "heaviside": "(if (> a 0) 1 (if (< a 0) 0 (if (== a 0) b a)))",
    "logaddexp": "(+ (fmax a b) (log1p (exp (- (fabs (- a b))))))",
    "ldexp": "(* a (exp2 b))",
}
# fmt: on
_CASTS = {"float": Kind.WEAK, "float64": Kind.DOUBLE, "float32": Kind.SINGLE}
_INTEGERS = ("int", "int64", "int32")


def call(context: Context, function: Builtin, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
    name = function.name
    title = name if function.library == "builtins" else f"{function.library}.{name}"
    if name in ("zeros", "empty", "ones", "array", "asarray") and len(args) == 1:
        return _new_array(context, name, args[0], keywords)
    if name in ("matmul", "dot") and len(args) == 2 and keywords.keys() <= {"out"}:
        return matrices.product(context, args[0], args[1], keywords.get("out"))
    if name == "transpose" and len(args) == 1 and not keywords:
        return matrices.transposed(context, args[0])
    if name == "enumerate" and "start" in keywords:
        args = [*args, keywords.pop("start")]
    if keywords.keys() - {"strict"}:
        context.fail(f"{title} with {', '.join(keywords)}= is not supported")
    if function.library != "math" and (handled := _sequence_call(context, name, args)) is not None:
        return handled
    handler = _scalar_handler(context, function, len(args))
    if name.endswith("_like"):
        context.fail(f"{title} is not supported; use np.zeros(3), or take the array as a lab.output argument")
    if handler is None:
        context.fail(f"{title} with {len(args)} argument(s) is not supported in a kernel")
    return handler(*(scalar(context, arg) for arg in args))


def _scalar_handler(context: Context, function: Builtin, count: int) -> Callable[..., Any] | None:
    library, name = function.library, function.name

    def apply(op: str, *values: Scalar) -> Scalar:
        if library == "math":  # converts to a Python float first, and returns one
            values = tuple(to_kind(context, value, Kind.WEAK) for value in values)
        operands, kind = promote(context, values, Kind.WEAK)
        if library == "numpy" and kind is Kind.WEAK:
            kind = Kind.DOUBLE
        result = Scalar(context.builder.operation(op, *operands), kind)
        whole = library != "numpy" and op in ("floor", "ceil", "trunc", "rint")
        return to_kind(context, result, Kind.WHOLE) if whole else result

    def absolute(value: Scalar) -> Scalar:
        if value.kind > Kind.INT:
            return Scalar(context.builder.operation("fabs", value.operand), value.kind, value.origins)
        below = compare(context, "lt", value, int_scalar(0))
        return select(context, below.operand, negate(context, value), value)

    def factorial(value: Scalar) -> Scalar:
        if value.constant in range(171):
            return literal_integer(context, math.factorial(value.constant))
        exact = tuple(literal_integer(context, math.factorial(n)) for n in range(23))
        small = to_integer(context, value, "the argument of factorial")
        context.check(compare(context, "ge", value, int_scalar(0)).operand, "factorial of a negative number")
        return scalar(
            context, sequences.subscript(context, exact, [int_scalar(small)], "factorial (0 to 22)")
        )

    match name, count:
        case "abs" | "absolute", 1:
            return absolute
        case "factorial", 1:
            return factorial
        case "log", 2 if library == "math":
            return lambda x, base: binary(context, "div", apply("log", x), apply("log", base))
        case "hypot", _ if count > 2 and library == "math":
            return lambda *values: functools.reduce(functools.partial(apply, "hypot"), values)
        case "pow", 2 if library == "builtins":
            return functools.partial(binary, context, "pow")
        case "remainder" | "floor_divide", 2 if library == "numpy":
            return functools.partial(binary, context, "mod" if name == "remainder" else "floordiv")
        case "divmod", 2:
            return lambda a, b: (binary(context, "floordiv", a, b), binary(context, "mod", a, b))
        case "where", 3:
            return lambda condition, a, b: select(context, truth(context, condition), a, b)
        case "bool", 1:
            return lambda value: Scalar(truth(context, value), Kind.BOOL)
        case _, 1 if name in _CASTS:
            return lambda value: Scalar(to_kind(context, value, _CASTS[name]).operand, _CASTS[name])
        case _, 1 if name in _INTEGERS:
            return functools.partial(truncate, context)
    if (op := _TABLE[library].get(name)) and OPERATORS[op].arity == count:
        return functools.partial(apply, op)
    if name in _FORMULAS and count == sum(f" {v}" in _FORMULAS[name] for v in "abc"):
        return lambda *values: formula(context, _FORMULAS[name], values)
    return None


def extremum(context: Context, name: str, best: Scalar, other: Scalar) -> Scalar:
    """Python's max and min, which keep the first of two that tie or do not compare."""
    return select(
        context, compare(context, "gt" if name == "max" else "lt", other, best).operand, other, best
    )


def _sequence_call(context: Context, name: str, args: Sequence[Any]) -> Any:
    match name, args:
        case "len", [value]:
            return int_scalar(sequences.stream(context, value).length)
        case "range", [_, *rest] if len(rest) < 3:
            bounds = [to_integer(context, arg, "an argument of range") for arg in args]
            start, stop, step = ([integer(0)] * (not rest) + bounds + [integer(1)])[:3]
            return sequences.range_stream(context, start, stop, step)
        case "reversed", [value]:
            return sequences.subscript(context, value, [slice(None, None, int_scalar(-1))], "reversed")
        case "enumerate", [value, *rest] if len(rest) < 2:
            items = sequences.stream(context, value)
            first = to_integer(context, rest[0], "the start") if rest else integer(0)
            pairs = Stream(
                items.length, lambda i: (int_scalar(integer_op(context, "add", i, first)), items.item(i))
            )
            return sequences.unpack(context, pairs) if isinstance(value, tuple) else pairs
        case "zip", [_, *_]:
            if all(isinstance(arg, tuple) for arg in args):
                return tuple(zip(*args))
            streams = [sequences.stream(context, arg) for arg in args]
            lengths = (int_scalar(each.length) for each in streams)
            shortest = functools.reduce(functools.partial(extremum, context, "min"), lengths)
            return Stream(shortest.operand, lambda i: tuple(each.item(i) for each in streams))
        case "tuple" | "list", [value]:
            return sequences.unpack(context, value)
        case "max" | "min", [_, _, *_]:
            return functools.reduce(
                functools.partial(extremum, context, name), (scalar(context, a) for a in args)
            )
    return None


def _new_array(context: Context, name: str, argument: Any, keywords: dict[str, Any]) -> ArrayRef:
    dtype = keywords.pop("dtype", Builtin("numpy", "float64"))
    kinds = {**_CASTS, "float": Kind.DOUBLE, "int": Kind.INT, "int64": Kind.INT}
    kind = kinds.get(dtype.name if isinstance(dtype, Builtin) else dtype)
    if kind is None or keywords:
        context.fail(f"numpy.{name} takes only dtype= float64, float32 or int64 here")
    if name == "asarray" and not isinstance(argument, tuple):
        return argument
    if name in ("array", "asarray"):
        return sequences.array_of(context, argument, kind)
    extents = [scalar(context, n) for n in (argument if isinstance(argument, tuple) else [argument])]
    shape = [extent.constant for extent in extents]
    if None in shape and name != "ones":
        return sequences.zeros(context, [extent.operand for extent in extents], kind)
    if None in shape:
        context.fail("numpy.ones needs a constant shape; for another, fill a numpy.zeros")
    ones = min(math.prod(shape), sequences.MAX_LOCAL_ELEMENTS) if name == "ones" else 0
    return sequences.local_array(context, shape, kind, [int_scalar(1)] * ones)
