"""The functions of `math`, `numpy` and `builtins` that a kernel may call."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from poseidon_lab.frontends.llvm.exponents import ldexp
from poseidon_lab.frontends.python import arrays, columns, matrices, sequences
from poseidon_lab.frontends.python.arithmetic import (
    ROUNDINGS,
    as_numpy,
    binary,
    compare,
    float_kind,
    formula,
    integer_op,
    literal_integer,
    negate,
    numpy_dtype,
    promote,
    scalar,
    select,
    to_integer,
    to_kind,
    truncate,
    truth,
    typed_like,
)
from poseidon_lab.frontends.python.capture import Builtin
from poseidon_lab.frontends.python.values import Column, Context, Kind, ListValue, Scalar, Stream, int_scalar
from poseidon_lab.ir.function import Const, Operand, integer
from poseidon_lab.ir.operators import OPERATORS

_TABLE = {
    "math": {row.math: row.name for row in OPERATORS.values() if row.math},
    # The last four are SciPy's ufuncs.
    "numpy": {row.numpy: row.name for row in OPERATORS.values() if row.numpy}
    | {"round": "rint", "around": "rint", "float_power": "pow"}
    | {"erf": "erf", "erfc": "erfc", "gamma": "tgamma", "gammaln": "lgamma"},
    "builtins": {"round": "rint"},
}
_SAME_INFINITY = "(or (and (== a INFINITY) (== b INFINITY)) (and (== a (- INFINITY)) (== b (- INFINITY))))"
# Enough for bounds that are in order and not NaN.
_CLAMP = "(if (< a b) b (if (> a c) c a))"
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
    "clip": "(if (or (!= b b) (< a b)) (if (or (!= c c) (> b c)) c b) (if (or (!= c c) (> a c)) c a))",
    "heaviside": "(if (> a 0) 1 (if (< a 0) 0 (if (== a 0) b a)))",
    "logaddexp": f"(if {_SAME_INFINITY} a (+ (fmax a b) (log1p (exp (- (fabs (- a b)))))))",
}
# fmt: on
_CASTS = {"float": Kind.WEAK, "float64": Kind.DOUBLE, "float32": Kind.SINGLE}
_INTEGERS = ("int", "int64", "int32")
# NumPy's functions that are one of Python's operators.
_OPERATORS = {
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "power": "pow",
    "remainder": "mod",
    "floor_divide": "floordiv",
}
_TESTS = ("isnan", "isinf", "isfinite", "signbit")
# Scaling by a power of two beyond these takes every finite float to zero or to infinity.
_SCALINGS = (-4096, 4096)


def call(context: Context, function: Builtin, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
    name = function.name
    title = name if function.library == "builtins" else f"{function.library}.{name}"
    if name in arrays.FUNCTIONS:
        return arrays.call(context, name, args, keywords)
    if name in ("float64", "float32", "int64") and len(args) == 1 and isinstance(args[0], Column):
        return arrays.call(context, "asarray", [args[0], function], keywords)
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
    handler = scalar_handler(context, function, len(args))
    if name.endswith("_like"):
        context.fail(f"{title} is not supported; use np.zeros(3), or take the array as a lab.output argument")
    if handler is None:
        context.fail(f"{title} with {len(args)} argument(s) is not supported in a kernel")

    def compute(*values: Any) -> Any:
        result = handler(*(scalar(context, value) for value in values))
        if function.library != "numpy":
            return result
        return tuple(map(as_numpy, result)) if isinstance(result, tuple) else as_numpy(result)

    if function.library == "numpy" or name in ("abs", "pow", "divmod"):
        return columns.elementwise(context, compute, *args)
    return compute(*args)


def scalar_handler(context: Context, function: Builtin, count: int) -> Callable[..., Any] | None:
    """What lowers a call of `function` on `count` numbers, or None if a kernel cannot make that call."""
    library, name = function.library, function.name

    def floats(*values: Scalar) -> list[Scalar]:
        """The operands in the format in which the function computes."""
        if library == "builtins":
            kind = max(Kind.WEAK, *(value.kind for value in values))
        elif library == "math" or name == "float_power":
            kind = Kind.WEAK
        else:
            kind = _numpy_float_kind(context, values, is_exact=name in _TESTS)
        return [to_kind(context, value, kind) for value in values]

    def apply(op: str, *values: Scalar) -> Scalar:
        is_whole = library != "numpy" and op in ROUNDINGS
        if is_whole and values[0].kind <= Kind.INT:
            return truncate(context, values[0])
        operands, kind = promote(context, floats(*values), Kind.WEAK)
        result = Scalar(context.builder.operation(op, *operands), kind)
        return to_kind(context, result, Kind.WHOLE) if is_whole else result

    def general(*values: Scalar) -> Scalar:
        are_integers = library == "numpy" and all(value.kind <= Kind.INT for value in values)
        if are_integers and (result := _on_integers(context, name, values)):
            return result
        if name == "clip" and _are_ordered(values[1].operand, values[2].operand):
            return formula(context, _CLAMP, floats(*values))
        if name in _FORMULAS:
            return formula(context, _FORMULAS[name], floats(*values))
        return apply(_TABLE[library][name], *values)

    def operator(left: Scalar, right: Scalar) -> Scalar:
        if not numpy_dtype([left, right]):
            left, right = as_numpy(left), as_numpy(right)
        return binary(context, _OPERATORS[name], left, right)

    def where(condition: Scalar, yes: Scalar, no: Scalar) -> Scalar:
        if max(yes.kind, no.kind) > Kind.WHOLE:
            yes, no = floats(yes, no)
        return select(context, truth(context, condition), yes, no)

    def hypot(*values: Scalar) -> Scalar:
        """An infinite operand outweighs a NaN, but the overflow of a partial result does not."""
        result = functools.reduce(functools.partial(apply, "hypot"), values)
        numbers = floats(*values)
        for number in numbers[2:]:
            result = formula(context, "(if (!= b b) b a)", [result, number])
        for number in numbers:
            result = formula(
                context, "(if (or (== b INFINITY) (== b (- INFINITY))) INFINITY a)", [result, number]
            )
        return result

    def absolute(value: Scalar) -> Scalar:
        if value.kind > Kind.INT:
            size = context.builder.operation("fabs", value.operand)
            return Scalar(size, value.kind, value.origins, dtype=value.dtype)
        if value.kind is Kind.BOOL and (library == "numpy" or value.dtype):
            return value
        if value.dtype.startswith("uint"):
            return value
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
            return hypot
        case "pow", 2 if library == "builtins":
            return functools.partial(binary, context, "pow")
        case _, 2 if library == "numpy" and name in _OPERATORS:
            return operator
        case "ldexp", 2:
            return lambda x, count: _scaled(context, floats(x)[0], count)
        case "divmod", 2:
            return lambda a, b: (binary(context, "floordiv", a, b), binary(context, "mod", a, b))
        case "where", 3:
            return where
        case "bool", 1:
            return lambda value: Scalar(truth(context, value), Kind.BOOL)
        case _, 1 if name in _CASTS:
            return lambda value: Scalar(to_kind(context, value, _CASTS[name]).operand, _CASTS[name])
        case "int32", 1:
            return functools.partial(_int32, context)
        case _, 1 if name in _INTEGERS:
            return functools.partial(truncate, context)
    if (op := _TABLE[library].get(name)) and OPERATORS[op].arity == count:
        return general
    if name in _FORMULAS and count == sum(f" {v}" in _FORMULAS[name] for v in "abc"):
        return general
    return None


def _are_ordered(low: Operand, high: Operand) -> bool:
    return isinstance(low, Const) and isinstance(high, Const) and low.value <= high.value


def _numpy_float_kind(context: Context, values: Sequence[Scalar], is_exact: bool) -> Kind:
    """NumPy computes a function of narrow integers in the narrowest format that holds them."""
    dtype = numpy_dtype(values) or "float64"
    narrowest = np.result_type(dtype, "float32" if is_exact else "float16")
    return float_kind(context, narrowest.name)


def _on_integers(context: Context, name: str, values: Sequence[Scalar]) -> Scalar | None:
    """NumPy's functions that give an integer for integers. None for any other."""
    a = as_numpy(values[0])
    zero, one = int_scalar(0), int_scalar(1)

    def larger(x: Scalar, y: Scalar) -> Scalar:
        return extremum(context, "max", x, y)

    def smaller(x: Scalar, y: Scalar) -> Scalar:
        return extremum(context, "min", x, y)

    match name:
        case "floor" | "ceil" | "trunc" | "round" | "around":
            return a
        case "negative":
            return negate(context, a)
        case "square":
            number = to_kind(context, a, Kind.INT)
            result = binary(context, "mul", number, number)
        case "sign":
            result = smaller(larger(a, int_scalar(-1)), one)
        case "reciprocal":
            context.check(compare(context, "ne", a, zero).operand, "integer division by zero")
            sign = smaller(larger(a, int_scalar(-1)), one)
            result = select(context, compare(context, "eq", a, sign).operand, sign, zero)
        case "maximum" | "fmax":
            result = larger(*values)
        case "minimum" | "fmin":
            result = smaller(*values)
        case "clip":
            result = smaller(larger(*values[:2]), values[2])
        case "fmod":
            rest = binary(context, "mod", *values)
            signs_differ = binary(context, "xor", *(compare(context, "lt", value, zero) for value in values))
            wrong = binary(context, "and", signs_differ, compare(context, "ne", rest, zero))
            result = select(context, wrong.operand, binary(context, "sub", rest, values[1]), rest)
        case _:
            return None
    return typed_like(context, replace(result, dtype=""), *values)


def _int32(context: Context, value: Scalar) -> Scalar:
    """NumPy wraps one of its own integers into 32 bits. Any other number must fit."""
    whole = truncate(context, value)
    if value.kind is Kind.INT and value.dtype:
        low = binary(context, "and", whole, int_scalar(2**32 - 1))
        whole = binary(context, "sub", binary(context, "xor", low, int_scalar(2**31)), int_scalar(2**31))
    return typed_like(context, whole, replace(whole, dtype="int32"))


def _scaled(context: Context, x: Scalar, count: Scalar) -> Scalar:
    fmt = x.kind.type.format
    if isinstance(count.operand, Const) and fmt.emin <= count.operand.value <= fmt.emax:
        return formula(context, "(* a (exp2 b))", [x, to_kind(context, count, x.kind)])
    if count.kind > Kind.INT:
        count = formula(context, _CLAMP, [count, *map(int_scalar, _SCALINGS)])
    return Scalar(ldexp(context.builder, x.operand, to_kind(context, count, Kind.INT).operand), x.kind)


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
            return sequences.reverse(context, value)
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
        case "tuple", [value]:
            return tuple(sequences.unpack(context, value))
        case "list", [value]:
            return ListValue(sequences.unpack(context, value))
        case "max" | "min", [_, _, *_]:
            return functools.reduce(
                functools.partial(extremum, context, name), (scalar(context, a) for a in args)
            )
    return None
