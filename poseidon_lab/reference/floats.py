"""The arithmetic of machine floats, with the same bits as compiled code gives."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from poseidon_lab.ir import libm
from poseidon_lab.ir.emulation import HALF_OPERATIONS
from poseidon_lab.ir.instructions import Cast, Comparison, Operation
from poseidon_lab.ir.types import F32, F64, HALVES, I64, Type, convert, round_to
from poseidon_lab.ir.values import Const
from poseidon_lab.reference.arithmetic import Arithmetic

# Python's own operators are binary64's. Division is not among them, because Python raises at a divisor of 0.
_BINARY64_OPERATORS: dict[str, Callable[..., float]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
}


class Floats(Arithmetic[float]):
    """Rounds each result to its instruction's format, and holds it in a Python float."""

    def number(self, value: float) -> float:
        return value

    def literal(self, constant: Const) -> float:
        return float(constant.value)

    def operation(self, instr: Operation) -> Callable[..., float]:
        if instr.value.type is F64 and instr.op in _BINARY64_OPERATORS:
            return _BINARY64_OPERATORS[instr.op]
        return functools.partial(_evaluate, instr.op, instr.value.type)

    def comparison(self, instr: Comparison) -> Callable[[float, float], bool]:
        return getattr(operator, instr.op)

    def conversion(self, instr: Cast) -> Callable[[Any], Any]:
        if instr.value.type is I64:
            return _truncate
        return functools.partial(_round, type_=instr.value.type)


def _evaluate(op: str, type_: Type, *operands: float) -> float:
    """Compute one operation. A 16-bit one is computed in a wider format and rounded, as `ir.emulation` does."""
    if type_ in HALVES:
        wide = F64 if op in HALF_OPERATIONS else F32
        return round_to(libm.evaluate(op, wide, operands), type_)
    return libm.evaluate(op, type_, operands)


def _round(value: float, type_: Type) -> float:
    """Round a float or an integer to a format. NumPy is quicker, but is not used for the 16-bit formats."""
    if type_ in HALVES:
        return round_to(float(value), type_)
    return float(convert(value, type_))


def _truncate(value: float) -> int:
    """Round towards zero as LLVM's `fptosi.sat` does: NaN gives 0, and the result stays within 64 bits."""
    if math.isnan(value):
        return 0
    return int(min(max(value, -(2**63)), 2**63 - 1))
