"""Python's arithmetic and bitwise operators on scalars."""

from poseidon_lab.frontends.python import division
from poseidon_lab.frontends.python.context import Context
from poseidon_lab.frontends.python.conversions import require_integer
from poseidon_lab.frontends.python.formulas import check_fits, with_result_dtype
from poseidon_lab.frontends.python.integers import INTEGER_OPERATORS, integer_literal, integer_op
from poseidon_lab.frontends.python.promotion import combined_origins, numpy_dtype, promote
from poseidon_lab.frontends.python.values import Kind, Scalar, int_scalar
from poseidon_lab.ir.values import Const

_BITWISE = ("and", "or", "xor")
# The result of these operators is right to within rounding even if an integer operand has been rounded to a float.
_TOLERATE_ROUNDING = ("add", "sub", "mul", "div", "pow")
# NumPy adds and multiplies its truth values without making integers of them.
_ON_NUMPY_BOOLS = {"add": "or", "mul": "and"}
# A shift is lowered to a product or a quotient, whose power of two must fit a signed 64-bit integer.
_MAX_SHIFT = 62
# A power of integers is unrolled up to this exponent. Beyond it any base but -1, 0 and 1 overflows 64 bits.
_MAX_UNROLLED_EXPONENT = 64


def negate(context: Context, value: Scalar) -> Scalar:
    """Lower `-value`. A float constant is folded, and so is the exact real number that it stands for."""
    if value.kind.is_held_as_integer:
        return binary(context, "sub", int_scalar(0), value)
    operand = value.operand
    if isinstance(operand, Const):
        exact = None if operand.exact is None else -operand.exact
        return Scalar(Const(-operand.value, operand.type, exact), value.kind, dtype=value.dtype)
    return Scalar(context.builder.operation("neg", operand), value.kind, value.origins, dtype=value.dtype)


def binary(context: Context, op: str, left: Scalar, right: Scalar) -> Scalar:
    """Lower one of Python's binary operators, with NumPy's meaning if an operand is one of NumPy's scalars.

    If the operator depends on every digit of an integer, that is noted in `context.needs_exact_integers`.
    """
    dtype = numpy_dtype([left, right])
    if dtype == "bool":
        op = _ON_NUMPY_BOOLS.get(op, op)
    if op not in _TOLERATE_ROUNDING and max(left.kind, right.kind) in (Kind.INT, Kind.WHOLE):
        context.needs_exact_integers = True
    result = _python_binary(context, op, left, right)
    is_numpy_integer_power = op == "pow" and result.kind is Kind.WHOLE and "int" in dtype
    if is_numpy_integer_power:
        # The power is computed as a float. NumPy's would wrap around where it does not fit the dtype.
        check_fits(context, result, dtype)
    return with_result_dtype(context, result, [left, right])


def _python_binary(context: Context, op: str, left: Scalar, right: Scalar) -> Scalar:
    """Lower the operator on truth values, on integers or on floats, as the kinds of its operands demand."""
    kind = max(left.kind, right.kind)
    if op in _BITWISE and kind is Kind.BOOL:
        mnemonic = "ne" if op == "xor" else op
        return Scalar(context.builder.operation(mnemonic, left.operand, right.operand), Kind.BOOL)
    if op in ("lshift", "rshift"):
        return _shift(context, op, left, right)
    if op == "xor" and kind.is_float:
        context.fail("^ is exclusive or in Python. For a power write **; for integers annotate them with int")
    if op in _BITWISE or (kind.is_held_as_integer and op in INTEGER_OPERATORS):
        return _on_integers(context, op, left, right)
    if op == "pow" and kind.is_held_as_integer and right.constant in range(_MAX_UNROLLED_EXPONENT + 1):
        return _unrolled_power(context, left, right.constant)
    return _on_floats(context, op, left, right)


def _shift(context: Context, op: str, value: Scalar, count: Scalar) -> Scalar:
    """Lower `<<` as a product and `>>` as a floor division, so that an overflow is checked."""
    bits = int_scalar(require_integer(context, count, "a shift")).constant
    if bits is None or not 0 <= bits <= _MAX_SHIFT:
        context.fail(f"a shift must be by a constant from 0 to {_MAX_SHIFT}")
    shifted = int_scalar(require_integer(context, value, "a shifted value"))
    return binary(context, "mul" if op == "lshift" else "floordiv", shifted, int_scalar(1 << bits))


def _on_integers(context: Context, op: str, left: Scalar, right: Scalar) -> Scalar:
    """Lower an operator on integers. Constants may fold to more than 64 bits; at run time that is an error."""
    # Only a bitwise operator can get here with a float, so the error names those.
    a, b = (require_integer(context, value, "an operand of & | ^") for value in (left, right))
    # A right operand of 0 is left to `integer_op`, which deals with a division by zero.
    if isinstance(a, Const) and isinstance(b, Const) and b.value != 0:
        return integer_literal(INTEGER_OPERATORS[op].fold(a.value, b.value))
    return int_scalar(integer_op(context, op, a, b, checked=True))


def _unrolled_power(context: Context, base: Scalar, exponent: int) -> Scalar:
    power = int_scalar(1)
    for _ in range(exponent):
        power = binary(context, "mul", power, base)
    return power


def _on_floats(context: Context, op: str, left: Scalar, right: Scalar) -> Scalar:
    """Lower an operator in floating point.

    Two integers give a WHOLE, an integer that is held as a float. The exceptions are `/` and a negative constant
    power, for which Python gives a float.
    """
    has_negative_exponent = op == "pow" and right.constant is not None and right.constant < 0
    at_least = Kind.WEAK if op == "div" or has_negative_exponent else Kind.WHOLE
    (a, b), kind = promote(context, [left, right], at_least)
    if op == "mod":
        result = division.remainder(context, Scalar(a, kind), Scalar(b, kind))
    elif op == "floordiv":
        result = division.floor_quotient(context, Scalar(a, kind), Scalar(b, kind))
    else:
        result = context.builder.operation(op, a, b)
    if op == "div":
        # A quotient has no `origins`: it would be a float even if every argument were an integer.
        return Scalar(result, kind)
    return Scalar(result, kind, combined_origins(left, right))
