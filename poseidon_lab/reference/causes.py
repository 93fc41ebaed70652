"""How much one step of a trace loses, and why.

`precision` is always the kernel's, in significand bits, so that a step in a narrower format shows as a loss.
"""

import math

from poseidon_lab.ir import libm
from poseidon_lab.ir.operators import COMPARISONS, OPERATORS
from poseidon_lab.ir.types import HALVES, Format, Type, convert, round_to
from poseidon_lab.reference import metrics
from poseidon_lab.reference.lockstep import ARGUMENT, CONSTANT, Step
from poseidon_lab.reference.pairs import Pair

# An operation that loses no more bits than this has only rounded.
ROUNDING_BITS = 2
# The `op` of the step that sets a choice's result beside the exact result of the kernel as written.
APPROXIMATION = "approximation"
# The causes that a step can be blamed for, each with its explanation to the user.
EXPLANATIONS = {
    "cancellation": "nearly equal numbers are subtracted, so their earlier rounding errors are all that is left",
    "absorption": "one operand is too small to change the other, and is lost",
    "overflow": "the result is too large for the format",
    "underflow": "the result is too small for the format to hold all its digits",
    "ill-conditioning": "the function magnifies the error that its operand already has",
    "flipped branch": "rounding has put the operands on the other side of the comparison",
    "flipped integer": "rounding has put the operand on the other side of a whole number",
    "outside the domain": "rounding has moved an operand to where the function is not defined",
    "narrowing": "the value is rounded to a narrower format",
    "approximation": "even in exact arithmetic, this choice differs from the kernel as written",
    "rounding": "no single step loses the bits, but small errors add up or grow",
}
# These add or subtract, and so can cancel.
_SUMS = ("add", "sub", "fma", "fdim")


def wrong_bits(value: Pair, precision: int) -> float:
    """Return how many of a value's leading `precision` bits are wrong. It is 0 if there is no exact value."""
    if not value.has_error:
        return 0.0
    return max(0.0, precision + math.log2(min(1.0, value.relative)))


def wrong_bits_before(step: Step, precision: int) -> float:
    """Return the wrong bits of a step's worst operand."""
    return max((wrong_bits(operand, precision) for operand in step.operands), default=0.0)


def bits_lost(step: Step, precision: int) -> float:
    """Return how many more bits are wrong in a step's result than in its worst operand."""
    return max(0.0, wrong_bits(step.result, precision) - wrong_bits_before(step, precision))


def error_bits(step: Step) -> float:
    """Return a step's error as log2(1 + ULPs), against its exact value rounded to the step's format.

    It is NaN for a decision, which gives a truth value or an integer.
    """
    if step.is_decision:
        return math.nan
    return _bits_apart(step.computed, step.exact, step.instr.value.type)


def error_ulps(value: Pair, fmt: Format) -> float:
    """Return the error in ULPs against the unrounded exact value, so that a correct rounding has up to 0.5."""
    if not value.has_error:
        # This is 0 for a value without error, and NaN for one without an exact value.
        return value.relative
    if value.relative == math.inf or not math.isfinite(value.exact):
        return math.inf
    return abs(float((value.ball - value.computed) / _ulp(value.exact, fmt)))


def local_error(step: Step) -> float:
    """Return the bits that an operation would be off by even if its operands were correctly rounded.

    It is NaN for a step that is no operation, and all the format's bits if the exact result overflows the format.
    """
    if step.instr.op not in OPERATORS:
        return math.nan
    type_ = step.instr.value.type
    if abs(step.exact) > type_.format.largest:
        return type_.format.bits
    operands = convert([operand.exact for operand in step.operands], type_).tolist()
    return _bits_apart(libm.evaluate(step.instr.op, type_, operands), step.exact, type_)


def _ulp(value: float, fmt: Format) -> float:
    """Return the spacing of the format's floats at `value`."""
    _, exponent = math.frexp(max(abs(value), fmt.smallest_normal))
    return math.ldexp(1.0, exponent - fmt.precision)


def _bits_apart(computed: float, exact: float, type_: Type) -> float:
    """Return log2(1 + ULPs) between a computed value and an exact one that is first rounded to the type."""
    if math.isnan(exact):
        return math.nan
    if type_ not in HALVES:
        return float(metrics.bits(convert([computed], type_), convert([exact], type_))[0])
    # A 16-bit format has no arrays whose floats could be counted, so the distance is measured in spacings.
    fmt = type_.format
    ulps = abs(computed - round_to(exact, type_)) / _ulp(exact, fmt)
    return math.log2(1 + ulps) if ulps < 2**fmt.bits else fmt.bits


def cause(step: Step, precision: int) -> str:
    """Name what happens at a step, whether or not the kernel's result feels it.

    The name is a key of `EXPLANATIONS`, or empty if the step only rounds or passes on what it was given.
    """
    if step.is_flipped:
        return "flipped branch" if step.instr.op in COMPARISONS else "flipped integer"
    if step.is_decision or math.isnan(step.exact):
        return ""
    if step.instr.op == APPROXIMATION:
        # This step's operand has the choice's exact value, which is the result's very ball if the two agree.
        is_identity = step.operands[0].ball is step.result.ball
        return "" if is_identity else "approximation"
    if not all(math.isfinite(operand.computed) for operand in step.operands):
        # The fault lies with the earlier step that made the infinity or the NaN.
        return ""
    if math.isfinite(step.computed):
        return _cause_of_finite_error(step, precision)
    return _cause_of_infinity_or_nan(step)


def _cause_of_infinity_or_nan(step: Step) -> str:
    """Name why a step with finite operands gives an infinity or a NaN, or return "" if that is no error."""
    if not step.result.has_error:
        return ""
    is_exact_value_huge = abs(step.exact) > step.instr.value.type.format.largest / 2
    if math.isinf(step.computed) and is_exact_value_huge:
        return "overflow"
    return "outside the domain"


def _cause_of_finite_error(step: Step, precision: int) -> str:
    """Name what a step whose operands and result are finite does to their accuracy."""
    op = step.instr.op
    fmt = step.instr.value.type.format
    if _absorbs(step):
        return "absorption"
    if bits_lost(step, precision) <= ROUNDING_BITS:
        return ""
    is_subnormal = step.result.ball != 0 and abs(step.exact) < fmt.smallest_normal
    # A subnormal sum or difference is exact, so its loss has another cause.
    if is_subnormal and op not in ("add", "sub"):
        return "underflow"
    is_only_rounded = step.result.relative <= 2**ROUNDING_BITS * fmt.unit_roundoff
    if op in ("cast", ARGUMENT) or is_only_rounded:
        return "narrowing"
    if op == CONSTANT:
        return ""
    return "cancellation" if op in _SUMS else "ill-conditioning"


def _absorbs(step: Step) -> bool:
    """Tell whether a sum or a difference comes out as one of its terms, although the other is not 0."""
    if step.instr.op not in ("add", "sub"):
        return False
    left, right = (operand.computed for operand in step.operands)
    if step.instr.op == "sub":
        right = -right
    return left != 0 and right != 0 and step.computed in (left, right)
