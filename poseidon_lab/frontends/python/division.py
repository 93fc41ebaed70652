"""Python's `%` and `//` on floats.

They follow `float_rem` and `float_divmod` in CPython's Objects/floatobject.c. Both start from C's `fmod`, which is
exact but has the sign of the dividend, and step by one divisor where Python wants the sign of the divisor.
"""

from poseidon_lab.frontends.python.context import Context
from poseidon_lab.frontends.python.formulas import emit_formula
from poseidon_lab.frontends.python.integers import MAX_EXACT_INTEGER, whole_constant
from poseidon_lab.frontends.python.logic import check_between
from poseidon_lab.frontends.python.values import Kind, Scalar
from poseidon_lab.ir.types import F64
from poseidon_lab.ir.values import Const, Operand, Value

# In these formulas a is the dividend, b the divisor, and c a zero with the sign of the divisor.
_FMOD_HAS_WRONG_SIGN = "(and (!= (fmod a b) 0) (!= (< b 0) (< (fmod a b) 0)))"
_REMAINDER = f"(if {_FMOD_HAS_WRONG_SIGN} (+ (fmod a b) b) (if (== (fmod a b) 0) c (fmod a b)))"
# This is the dividend, rounded toward zero to a multiple of the divisor.
_MULTIPLE = "(- a (fmod a b))"


def remainder(context: Context, dividend: Scalar, divisor: Scalar) -> Operand:
    """Lower `dividend % divisor` for two floats of one kind. A remainder of zero has the sign of the divisor."""
    kind = dividend.kind
    if kind is Kind.WHOLE:
        _check_unrounded(context, dividend)
        _check_unrounded(context, divisor)
    signed_zero = Scalar(_zero_with_sign_of(context, divisor.operand), kind)
    return emit_formula(context, _REMAINDER, [dividend, divisor, signed_zero], kind).operand


def _zero_with_sign_of(context: Context, operand: Operand) -> Operand:
    zero = Const(0.0, operand.type)
    negative_zero = Const(-0.0, operand.type)
    if isinstance(operand, Const):
        return negative_zero if operand.value < 0 else zero
    is_negative = context.builder.operation("lt", operand, zero)
    return context.builder.operation("select", is_negative, negative_zero, zero)


def _check_unrounded(context: Context, whole: Scalar) -> None:
    """Refuse an integer whose float may have lost its last digits, on which a remainder depends.

    A constant is refused at once, and the result of arithmetic is checked at run time.
    """
    message = "this integer is too large for an exact remainder"
    constant = whole_constant(context, whole.operand)
    if constant is not None:
        if constant.bit_length() > F64.format.emax or float(constant) != constant:
            context.fail(message)
        return
    assert isinstance(whole.operand, Value)
    may_have_rounded = context.builder.definition[whole.operand].op in ("add", "sub", "mul", "pow")
    if may_have_rounded:
        check_between(context, whole, 1 - MAX_EXACT_INTEGER, MAX_EXACT_INTEGER - 1, message)


def floor_quotient(context: Context, dividend: Scalar, divisor: Scalar) -> Operand:
    """Lower `dividend // divisor` for two floats of one kind.

    If either operand is zero the result is `dividend / divisor`. Any other result of zero is positive.
    """
    if isinstance(divisor.operand, Const) and divisor.operand.value > 0:
        return _floor_quotient_by_positive_constant(context, dividend, divisor)
    kind = dividend.kind
    multiple = f"(if (or (== a 0) (== b 0)) a {_MULTIPLE})"
    quotient = emit_formula(context, _quotient_formula(multiple), [dividend, divisor], kind)
    # Here a is the quotient and b the dividend.
    return emit_formula(context, "(if (and (== a 0) (!= b 0)) 0 a)", [quotient, dividend], kind).operand


def _floor_quotient_by_positive_constant(context: Context, dividend: Scalar, divisor: Scalar) -> Operand:
    """Lower `dividend // divisor` for a positive constant divisor.

    Only a dividend of -0.0 needs a correction then. The correcting selection is recorded in the context, so that
    `signed_zeros` can drop it where the sign cannot matter.
    """
    builder = context.builder
    kind = dividend.kind
    uncorrected = emit_formula(context, _quotient_formula(_MULTIPLE), [dividend, divisor], kind)
    is_zero = builder.operation("eq", dividend.operand, Const(0.0, kind.type))
    quotient = builder.operation("select", is_zero, dividend.operand, uncorrected.operand)
    context.zero_selections.append(quotient)
    return quotient


def _quotient_formula(multiple: str) -> str:
    """Return the formula for the floor quotient: `multiple` / b, less 1 where `fmod` has the wrong sign."""
    return f"(- (rint (/ {multiple} b)) (if {_FMOD_HAS_WRONG_SIGN} 1 0))"
