"""Passes on the operations that are computed by full-range routines."""

from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.full_range.table import as_one_expression, operands_of, routine_name
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import FULL_RANGE, Instr
from poseidon_lab.ir.lowering import lower
from poseidon_lab.ir.rewriting import Rewriter
from poseidon_lab.ir.types import Type


def routine_calls(function: Function) -> list[Instr]:
    return [instr for instr in function.instructions() if FULL_RANGE in instr.flags]


def routine_function(op: str, type_: Type) -> Function:
    """Return a routine as a function of its own, for a printer."""
    builder = Builder()
    operands = {
        operand.value: builder.param(operand.value, type_).value for operand in operands_of(op, type_)
    }
    builder.ret(lower(builder, as_one_expression(op, type_), operands, type_))
    return builder.finish(routine_name(op, type_), [type_])


def with_routines_inline(function: Function) -> Function:
    """Return the function with the steps of each routine in the place of its call."""
    return _Inlining(function).run() if routine_calls(function) else function


class _Inlining(Rewriter):
    def visit(self, instr: Instr) -> None:
        if FULL_RANGE not in instr.flags:
            self.builder.append(instr)
            return
        type_ = instr.value.type
        operands = {name.value: arg for name, arg in zip(operands_of(instr.op, type_), instr.args)}
        self.replacements[instr.value] = lower(
            self.builder, as_one_expression(instr.op, type_), operands, type_
        )
