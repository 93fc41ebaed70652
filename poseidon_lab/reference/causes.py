"""How much one step of a trace loses, and why."""

import math

from poseidon_lab.ir import libm
from poseidon_lab.ir.operators import COMPARISONS, OPERATORS
from poseidon_lab.ir.types import HALVES, Format, Type, convert, round_to
from poseidon_lab.reference import metrics
from poseidon_lab.reference.lockstep import ARGUMENT, CONSTANT, Both, Step

# An operation that loses no more bits than this has only rounded.
ROUNDING_BITS = 2
# The `op` of the step that sets a choice's result beside the exact result of the kernel as written.
APPROXIMATION = "approximation"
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


def wrong_bits(value: Both, precision: int) -> float:
    """How many of the leading `precision` bits are wrong."""
    if not value.relative > 0:
        return 0.0
    return max(0.0, precision + math.log2(min(1.0, value.relative)))


def _ulp(value: float, fmt: Format) -> float:
    exponent = math.frexp(max(abs(value), fmt.smallest_normal))[1]
    return math.ldexp(1.0, exponent - fmt.precision)


def _apart(computed: float, exact: float, type_: Type) -> float:
    if math.isnan(exact):
        return math.nan
    if type_ in HALVES:
        distance = abs(computed - round_to(exact, type_)) / _ulp(exact, type_.format)
        return math.log2(1 + distance) if distance < 2**type_.format.bits else type_.format.bits
    return float(metrics.bits(convert([computed], type_), convert([exact], type_))[0])


def error_bits(step: Step) -> float:
    """The error against the exact value once that is rounded to the step's format."""
    return math.nan if step.is_decision else _apart(step.computed, step.exact, step.instr.value.type)


def error_ulps(value: Both, fmt: Format) -> float:
    """The error against the unrounded exact value, so that a correct rounding has up to 0.5."""
    if not value.relative > 0:
        return value.relative
    if value.relative == math.inf or not math.isfinite(value.exact):
        return math.inf
    return abs(float((value.ball - value.computed) / _ulp(value.exact, fmt)))


def local_error(step: Step) -> float:
    """In bits: what the operation would be off by even if its operands were correctly rounded."""
    if step.instr.op not in OPERATORS:
        return math.nan
    type_ = step.instr.value.type
    operands = convert([operand.exact for operand in step.operands], type_).tolist()
    if abs(step.exact) > type_.format.largest:
        return type_.format.bits
    return _apart(libm.evaluate(step.instr.op, type_, operands), step.exact, type_)


def wrong_bits_before(step: Step, precision: int) -> float:
    return max((wrong_bits(operand, precision) for operand in step.operands), default=0.0)


def bits_lost(step: Step, precision: int) -> float:
    """How many more of the kernel's `precision` bits are wrong in the result than in its worst operand."""
    return max(0.0, wrong_bits(step.result, precision) - wrong_bits_before(step, precision))


def cause(step: Step, precision: int) -> str:
    """What happens at this step, whether or not the kernel's result feels it."""
    op = step.instr.op
    if step.is_flipped:
        return "flipped branch" if op in COMPARISONS else "flipped integer"
    if step.is_decision or math.isnan(step.exact):
        return ""
    if op == APPROXIMATION:
        return "" if step.operands[0].ball is step.result.ball else "approximation"
    if not all(math.isfinite(operand.computed) for operand in step.operands):
        return ""
    fmt = step.instr.value.type.format
    lost = bits_lost(step, precision)
    if math.isinf(step.computed) and abs(step.exact) > fmt.largest / 2 and step.result.relative > 0:
        return "overflow"
    if not math.isfinite(step.computed):
        return "outside the domain" if step.result.relative > 0 else ""
    is_tiny = step.result.ball != 0 and abs(step.exact) < fmt.smallest_normal
    if is_tiny and lost > ROUNDING_BITS and op not in ("add", "sub"):
        return "underflow"
    if _absorbs(step):
        return "absorption"
    if lost <= ROUNDING_BITS:
        return ""
    is_only_rounded = step.result.relative <= 2**ROUNDING_BITS * fmt.unit_roundoff
    if op in ("cast", ARGUMENT) or is_only_rounded:
        return "narrowing"
    if op == CONSTANT:
        return ""
    return "cancellation" if op in ("add", "sub", "fma", "fdim") else "ill-conditioning"


def _absorbs(step: Step) -> bool:
    if step.instr.op not in ("add", "sub"):
        return False
    left, right = (operand.computed for operand in step.operands)
    if step.instr.op == "sub":
        right = -right
    return left != 0 and right != 0 and step.computed in (left, right)
