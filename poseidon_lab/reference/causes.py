"""How much one step of a trace loses, and why."""

import math

import numpy as np

from poseidon_lab.ir import libm
from poseidon_lab.ir.operators import COMPARISONS, OPERATORS
from poseidon_lab.ir.types import F64, Type, convert
from poseidon_lab.reference import metrics
from poseidon_lab.reference.lockstep import Step

# An operation that loses no more than this has only rounded.
_ROUNDING = 2
EXPLANATIONS = {
    "cancellation": "nearly equal numbers are subtracted, so their earlier rounding errors are all that is left",
    "absorption": "one operand is too small to change the other, and is lost",
    "overflow": "the result is too large for the format",
    "underflow": "the result is too small for the format to hold all its digits",
    "ill-conditioning": "the function magnifies the error that its operand already has",
    "flipped branch": "rounding has put the operands on the other side of the comparison",
    "outside the domain": "rounding has moved an operand to where the function is not defined",
    "narrowing": "the value is rounded to a narrower format",
}


def _right_bits(computed: float, exact: float) -> float:
    if computed == exact:
        return F64.format.precision
    error = abs(computed - exact) / abs(exact) if exact else math.inf
    return min(F64.format.precision, -math.log2(error)) if error < 1 else 0.0


def _apart(computed: float, exact: float, type_: Type) -> float:
    got, right = convert([computed], type_), convert([exact], type_)
    return math.nan if np.isnan(right[0]) else float(metrics.bits(got, right)[0])


def error_bits(step: Step) -> float:
    return (
        math.nan if step.instr.op in COMPARISONS else _apart(step.computed, step.exact, step.instr.value.type)
    )


def local_error(step: Step) -> float:
    """In bits: what the operation would be off by even if its operands were correctly rounded."""
    if step.instr.op not in OPERATORS:
        return math.nan
    type_ = step.instr.value.type
    operands = convert([operand.exact for operand in step.operands], type_).tolist()
    if abs(step.exact) > type_.format.largest:
        return type_.format.bits
    return _apart(libm.evaluate(step.instr.op, type_, operands), step.exact, type_)


def bits_lost(step: Step) -> float:
    """How many fewer leading bits are right in the result than in its worst operand."""
    if step.instr.op in COMPARISONS or math.isnan(step.exact):
        return 0.0
    before = min(_right_bits(operand.computed, operand.exact) for operand in step.operands)
    lost_whole = not math.isfinite(step.computed) or (step.nonzero and not step.computed)
    return max(0.0, before - (0 if lost_whole else _right_bits(step.computed, step.exact)))


def cause(step: Step) -> str:
    op, values = step.instr.op, [operand.computed for operand in step.operands]
    if op in COMPARISONS:
        return "flipped branch" * (step.computed != step.exact)
    fmt, lost = step.instr.value.type.format, bits_lost(step)
    if not all(map(math.isfinite, values)) or math.isnan(step.exact):
        return ""
    if math.isinf(step.computed) and abs(step.exact) > fmt.largest / 2:
        return "overflow"
    if not math.isfinite(step.computed):
        return "outside the domain" * (lost > 0)
    if (
        step.nonzero
        and abs(step.exact) < fmt.smallest_normal
        and lost > _ROUNDING
        and op not in ("add", "sub")
    ):
        return "underflow"
    if (
        op in ("add", "sub")
        and all(values)
        and step.computed in (values[0], values[1] * (-1) ** (op == "sub"))
    ):
        return "absorption"
    if lost <= _ROUNDING:
        return ""
    if op == "cast" or _right_bits(step.computed, step.exact) >= fmt.precision - _ROUNDING:
        return "narrowing"
    return "cancellation" if op in ("add", "sub", "fma", "fdim") else "ill-conditioning"
