"""Keeps expressions within a line, by choosing which of their parts get a variable after all."""

from collections.abc import Mapping

from poseidon_lab.emit.tidying.constants import NamedConst
from poseidon_lab.emit.tidying.helpers import HelperCall
from poseidon_lab.emit.variables import IN_PLACE
from poseidon_lab.ir.expr import SYMBOLS
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Cast, Computation, Load, Select
from poseidon_lab.ir.values import Const, Operand, Value

# This leaves room in a line for an indent, a type and a name. Conditions and indices are not split, but wrapped.
_WIDEST_EXPRESSION = 76
# These estimate the characters of a made-up name, of a cast, and of what surrounds each operand.
_NAME_WIDTH = 7
_CAST_WIDTH = 8
_PUNCTUATION = 2


def short_enough(function: Function, inlined: Mapping[Value, Computation]) -> set[Value]:
    """Return those of the inlined values that can stay so. A long expression loses its widest operands."""
    # This has the estimated width of each value that stays inlined.
    widths: dict[Operand, int] = {}

    def width_of(operand: Operand) -> int:
        if isinstance(operand, Const):
            return len(operand.name if isinstance(operand, NamedConst) else str(operand.value))
        return widths.get(operand) or len(function.names.get(operand.id, "")) or _NAME_WIDTH

    def width(instr: Computation) -> int:
        return _own_width(instr) + sum(width_of(operand) + _PUNCTUATION for operand in instr.args)

    for value, instr in function.definition.items():
        if not isinstance(instr, Computation):
            continue
        for operand in sorted(instr.args, key=width_of, reverse=True):
            if not isinstance(operand, Value) or operand not in widths or not operand.type.is_float:
                continue
            if width(instr) > _WIDEST_EXPRESSION and IN_PLACE not in inlined[operand].flags:
                del widths[operand]
        if value in inlined:
            widths[value] = width(instr)
    return {value for value in inlined if value in widths}


def _own_width(instr: Computation) -> int:
    if isinstance(instr, HelperCall):
        return len(instr.helper.function.name)
    if isinstance(instr, Cast):
        return _CAST_WIDTH
    return 0 if isinstance(instr, Load | Select) or instr.op in SYMBOLS else len(instr.op)
