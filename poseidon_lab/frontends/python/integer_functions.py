"""The library functions that give an integer for integers."""

import math
from collections.abc import Sequence
from dataclasses import replace

from poseidon_lab.frontends.python import indexing
from poseidon_lab.frontends.python.arithmetic import binary, negate
from poseidon_lab.frontends.python.context import Context
from poseidon_lab.frontends.python.conversions import require_integer, truncate
from poseidon_lab.frontends.python.formulas import with_result_dtype
from poseidon_lab.frontends.python.integers import integer_literal
from poseidon_lab.frontends.python.logic import compare, extremum, is_nonzero, select
from poseidon_lab.frontends.python.promotion import as_numpy, as_scalar, to_kind
from poseidon_lab.frontends.python.values import Kind, Scalar, int_scalar

# 170! is the last factorial that binary64 can hold, and 22! the last that it holds exactly.
_MAX_FINITE_FACTORIAL = 170
_MAX_EXACT_FACTORIAL = 22


def numpy_function(context: Context, name: str, values: Sequence[Scalar]) -> Scalar | None:
    """Lower NumPy's function of this name on integers, or return None if the function gives a float for integers."""
    first = as_numpy(values[0])
    match name:
        case "floor" | "ceil" | "trunc" | "round" | "around":
            return first
        case "negative":
            return negate(context, first)
        case "square":
            number = to_kind(context, first, Kind.INT)
            result = binary(context, "mul", number, number)
        case "sign":
            result = _sign(context, first)
        case "reciprocal":
            result = _reciprocal(context, first)
        case "maximum" | "fmax":
            result = extremum(context, "max", *values)
        case "minimum" | "fmin":
            result = extremum(context, "min", *values)
        case "clip":
            result = _clip(context, *values)
        case "fmod":
            result = _truncated_remainder(context, *values)
        case _:
            return None
    # The result's dtype follows from all the operands, and not from the one that a selection chose.
    return with_result_dtype(context, replace(result, dtype=""), values)


def _clip(context: Context, value: Scalar, low: Scalar, high: Scalar) -> Scalar:
    return extremum(context, "min", extremum(context, "max", value, low), high)


def _sign(context: Context, value: Scalar) -> Scalar:
    return _clip(context, value, int_scalar(-1), int_scalar(1))


def _reciprocal(context: Context, value: Scalar) -> Scalar:
    """Lower `1 / value` rounded toward zero, which is 0 unless the value is 1 or -1."""
    context.check(is_nonzero(context, value).operand, "integer division by zero")
    sign = _sign(context, value)
    is_unit = compare(context, "eq", value, sign)
    return select(context, is_unit.operand, sign, int_scalar(0))


def _truncated_remainder(context: Context, dividend: Scalar, divisor: Scalar) -> Scalar:
    """Lower C's remainder, which has the sign of the dividend, from Python's, which has that of the divisor."""
    floored = binary(context, "mod", dividend, divisor)
    dividend_is_negative = compare(context, "lt", dividend, int_scalar(0))
    divisor_is_negative = compare(context, "lt", divisor, int_scalar(0))
    signs_differ = binary(context, "xor", dividend_is_negative, divisor_is_negative)
    has_wrong_sign = binary(context, "and", signs_differ, is_nonzero(context, floored))
    corrected = binary(context, "sub", floored, divisor)
    return select(context, has_wrong_sign.operand, corrected, floored)


def to_int32(context: Context, value: Scalar) -> Scalar:
    """Lower `np.int32(value)`. One of NumPy's integers wraps around into 32 bits, and any other number must fit."""
    result = truncate(context, value)
    if value.kind is Kind.INT and value.dtype:
        # Flipping the sign bit and subtracting its weight extends the sign of the low 32 bits.
        sign_bit = int_scalar(2**31)
        low_bits = binary(context, "and", result, int_scalar(2**32 - 1))
        result = binary(context, "sub", binary(context, "xor", low_bits, sign_bit), sign_bit)
    return with_result_dtype(context, result, [replace(result, dtype="int32")])


def factorial(context: Context, value: Scalar) -> Scalar:
    """Lower `math.factorial`. A constant is folded, and any other argument indexes a table of exact factorials."""
    if value.constant in range(_MAX_FINITE_FACTORIAL + 1):
        return integer_literal(math.factorial(value.constant))
    table = tuple(integer_literal(math.factorial(n)) for n in range(_MAX_EXACT_FACTORIAL + 1))
    index = int_scalar(require_integer(context, value, "the argument of factorial"))
    context.check(compare(context, "ge", value, int_scalar(0)).operand, "factorial of a negative number")
    name = f"factorial (0 to {_MAX_EXACT_FACTORIAL})"
    return as_scalar(context, indexing.get_item(context, table, [index], name))
