"""The functions of `math`, `numpy` and `builtins` that a kernel may call on numbers.

Most are a row of the operator table, or one of `_FORMULAS`. The others have a handler each, which `scalar_handler`
chooses.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from poseidon_lab.frontends.llvm.exponents import ldexp
from poseidon_lab.frontends.python import integer_functions
from poseidon_lab.frontends.python.arithmetic import binary, negate
from poseidon_lab.frontends.python.capture import Builtin
from poseidon_lab.frontends.python.context import Context
from poseidon_lab.frontends.python.conversions import truncate
from poseidon_lab.frontends.python.formulas import emit_formula
from poseidon_lab.frontends.python.logic import compare, select, truth
from poseidon_lab.frontends.python.promotion import as_numpy, float_kind, numpy_dtype, promote, to_kind
from poseidon_lab.frontends.python.signed_zeros import ROUNDINGS
from poseidon_lab.frontends.python.values import Kind, Scalar, int_scalar
from poseidon_lab.ir.expr import template, variables
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.values import Const, Operand

# This gives, by library and function, the operator that computes the function.
_TABLE = {
    "math": {row.math: row.name for row in OPERATORS.values() if row.math},
    "numpy": {
        **{row.numpy: row.name for row in OPERATORS.values() if row.numpy},
        **{"round": "rint", "around": "rint", "float_power": "pow"},
        # These are SciPy's ufuncs, which a snapshot does not tell from NumPy's.
        **{"erf": "erf", "erfc": "erfc", "gamma": "tgamma", "gammaln": "lgamma"},
    },
    "builtins": {"round": "rint"},
}
_SAME_INFINITY = "(or (and (== a INFINITY) (== b INFINITY)) (and (== a (- INFINITY)) (== b (- INFINITY))))"
_FORMULAS = {
    "isnan": "(!= a a)",
    "isinf": "(== (fabs a) INFINITY)",
    "isfinite": "(< (fabs a) INFINITY)",
    "signbit": "(< (copysign 1 a) 0)",
    "degrees": "(* a (/ 180 PI))",
    "rad2deg": "(* a (/ 180 PI))",
    "radians": "(* a (/ PI 180))",
    "deg2rad": "(* a (/ PI 180))",
    "square": "(* a a)",
    "reciprocal": "(/ 1 a)",
    "sign": "(if (> a 0) 1 (if (< a 0) -1 (+ a 0)))",
    "maximum": "(if (or (>= a b) (!= a a)) a b)",
    "minimum": "(if (or (<= a b) (!= a a)) a b)",
    "clip": "(if (or (!= b b) (< a b)) (if (or (!= c c) (> b c)) c b) (if (or (!= c c) (> a c)) c a))",
    "heaviside": "(if (> a 0) 1 (if (< a 0) 0 (if (== a 0) b a)))",
    "logaddexp": f"(if {_SAME_INFINITY} a (+ (fmax a b) (log1p (exp (- (fabs (- a b)))))))",
}
# This is `clip` for bounds that are known to be in order and not NaN.
_CLAMP = "(if (< a b) b (if (> a c) c a))"
_FLOAT_CASTS = {"float": Kind.WEAK, "float64": Kind.DOUBLE, "float32": Kind.SINGLE}
# These functions of NumPy are Python's operators under another name.
_OPERATOR_UFUNCS = {
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "power": "pow",
    "remainder": "mod",
    "floor_divide": "floordiv",
}
_PREDICATES = ("isnan", "isinf", "isfinite", "signbit")
# Scaling by a power of two beyond this, up or down, takes every finite float to zero or to infinity.
_MAX_SCALING = 4096


@dataclass(frozen=True)
class Call:
    """A call of a library function that is being lowered."""

    context: Context
    library: str
    name: str


# A handler takes the `Call` and its numbers, and emits the function.
Handler: TypeAlias = Callable[..., Scalar | tuple[Scalar, ...]]


def scalar_handler(function: Builtin, count: int) -> Handler | None:
    """Return what lowers a call of the function on `count` numbers, or None if a kernel cannot make that call."""
    library = function.library
    name = function.name
    match name, count:
        case "abs" | "absolute", 1:
            return _absolute
        case "factorial", 1:
            return lambda call, value: integer_functions.factorial(call.context, value)
        case "log", 2 if library == "math":
            return _logarithm_to_base
        case "hypot", _ if count > 2 and library == "math":
            return _hypot_of_many
        case "pow", 2 if library == "builtins":
            return lambda call, base, exponent: binary(call.context, "pow", base, exponent)
        case _, 2 if library == "numpy" and name in _OPERATOR_UFUNCS:
            return _operator_ufunc
        case "ldexp", 2:
            return _ldexp
        case "divmod", 2:
            return _divmod
        case "where", 3:
            return _where
        case "bool", 1:
            return lambda call, value: Scalar(truth(call.context, value), Kind.BOOL)
        case _, 1 if name in _FLOAT_CASTS:
            return _float_cast
        case "int32", 1:
            return lambda call, value: integer_functions.to_int32(call.context, value)
        case "int" | "int64", 1:
            return lambda call, value: truncate(call.context, value)
    return _tabulated if _is_tabulated(function, count) else None


def _is_tabulated(function: Builtin, count: int) -> bool:
    """Whether the function is in `_TABLE` or in `_FORMULAS`, with this number of operands."""
    op = _TABLE[function.library].get(function.name)
    if op and OPERATORS[op].arity == count:
        return True
    formula = _FORMULAS.get(function.name)
    return formula is not None and len(variables(template(formula))) == count


def _tabulated(call: Call, *values: Scalar) -> Scalar:
    """Lower a function of `_TABLE` or `_FORMULAS`. On integers, some of NumPy's have an integer form instead."""
    if call.library == "numpy" and all(value.kind.is_held_as_integer for value in values):
        integer_result = integer_functions.numpy_function(call.context, call.name, values)
        if integer_result is not None:
            return integer_result
    if call.name == "clip" and _are_ordered_constants(values[1].operand, values[2].operand):
        return emit_formula(call.context, _CLAMP, _as_floats(call, values))
    if call.name in _FORMULAS:
        return emit_formula(call.context, _FORMULAS[call.name], _as_floats(call, values))
    return _emit_operator(call, _TABLE[call.library][call.name], values)


def _are_ordered_constants(low: Operand, high: Operand) -> bool:
    return isinstance(low, Const) and isinstance(high, Const) and low.value <= high.value


def _emit_operator(call: Call, op: str, values: Sequence[Scalar]) -> Scalar:
    """Emit the IR's operator `op` on the values. Python's roundings give an int, and NumPy's a float."""
    context = call.context
    gives_integer = call.library != "numpy" and op in ROUNDINGS
    if gives_integer and values[0].kind.is_held_as_integer:
        return truncate(context, values[0])
    operands, kind = promote(context, _as_floats(call, values), Kind.WEAK)
    result = Scalar(context.builder.operation(op, *operands), kind)
    return to_kind(context, result, Kind.WHOLE) if gives_integer else result


def _as_floats(call: Call, values: Sequence[Scalar]) -> list[Scalar]:
    """Convert the values to the format in which the called function computes."""
    if call.library == "builtins":
        kind = max(Kind.WEAK, *(value.kind for value in values))
    elif call.library == "math" or call.name == "float_power":
        kind = Kind.WEAK
    else:
        # NumPy computes a function of narrow integers in the narrowest format that holds them. A predicate
        # gives the same answer in any format, so it need not be refused for using float16.
        narrowest = "float32" if call.name in _PREDICATES else "float16"
        dtype = np.result_type(numpy_dtype(values) or "float64", narrowest)
        kind = float_kind(call.context, dtype.name)
    return [to_kind(call.context, value, kind) for value in values]


def _absolute(call: Call, value: Scalar) -> Scalar:
    """Lower `abs`. An unsigned integer is left alone, and so is a bool if it or the function is NumPy's."""
    context = call.context
    if value.kind.is_held_as_float:
        magnitude = context.builder.operation("fabs", value.operand)
        return Scalar(magnitude, value.kind, value.origins, dtype=value.dtype)
    stays_a_bool = value.kind is Kind.BOOL and (call.library == "numpy" or bool(value.dtype))
    if stays_a_bool or value.dtype.startswith("uint"):
        return value
    is_negative = compare(context, "lt", value, int_scalar(0))
    return select(context, is_negative.operand, negate(context, value), value)


def _logarithm_to_base(call: Call, value: Scalar, base: Scalar) -> Scalar:
    numerator = _emit_operator(call, "log", [value])
    denominator = _emit_operator(call, "log", [base])
    return binary(call.context, "div", numerator, denominator)


def _hypot_of_many(call: Call, *values: Scalar) -> Scalar:
    """Lower `math.hypot` of more than two numbers as a chain of binary ones, with its special cases restored."""
    result = values[0]
    for value in values[1:]:
        result = _emit_operator(call, "hypot", [result, value])
    numbers = _as_floats(call, values)
    # A partial result that has overflowed would hide a later NaN.
    for number in numbers[2:]:
        result = emit_formula(call.context, "(if (!= b b) b a)", [result, number])
    # An operand that is itself infinite outweighs a NaN.
    infinite_if_b_is = "(if (or (== b INFINITY) (== b (- INFINITY))) INFINITY a)"
    for number in numbers:
        result = emit_formula(call.context, infinite_if_b_is, [result, number])
    return result


def _operator_ufunc(call: Call, left: Scalar, right: Scalar) -> Scalar:
    """Lower a function such as `np.add`, which follows NumPy's rules even on two of Python's numbers."""
    if not numpy_dtype([left, right]):
        left = as_numpy(left)
        right = as_numpy(right)
    return binary(call.context, _OPERATOR_UFUNCS[call.name], left, right)


def _ldexp(call: Call, value: Scalar, exponent: Scalar) -> Scalar:
    """Lower `value * 2**exponent`. One product is enough where the power is known to be a normal float."""
    context = call.context
    [number] = _as_floats(call, [value])
    fmt = number.kind.type.format
    if isinstance(exponent.operand, Const) and fmt.emin <= exponent.operand.value <= fmt.emax:
        return emit_formula(context, "(* a (exp2 b))", [number, to_kind(context, exponent, number.kind)])
    if exponent.kind.is_held_as_float:
        # The exponent is held as a float, which may be too large to convert to an integer.
        exponent = emit_formula(
            context, _CLAMP, [exponent, int_scalar(-_MAX_SCALING), int_scalar(_MAX_SCALING)]
        )
    count = to_kind(context, exponent, Kind.INT)
    return Scalar(ldexp(context.builder, number.operand, count.operand), number.kind)


def _divmod(call: Call, dividend: Scalar, divisor: Scalar) -> tuple[Scalar, Scalar]:
    return binary(call.context, "floordiv", dividend, divisor), binary(call.context, "mod", dividend, divisor)


def _where(call: Call, condition: Scalar, if_true: Scalar, if_false: Scalar) -> Scalar:
    """Lower `np.where` on numbers. If either alternative is a float, both take NumPy's common format first."""
    if max(if_true.kind, if_false.kind).is_float:
        if_true, if_false = _as_floats(call, [if_true, if_false])
    return select(call.context, truth(call.context, condition), if_true, if_false)


def _float_cast(call: Call, value: Scalar) -> Scalar:
    """Lower `float`, `np.float64` or `np.float32` of a number.

    The result is a float whatever the kernel's arguments are. So it drops `origins`, which are the arguments that
    would make a value an integer if they were integers themselves.
    """
    kind = _FLOAT_CASTS[call.name]
    return Scalar(to_kind(call.context, value, kind).operand, kind)
