"""Usual paths: code without its rare branches, in which each full-range routine computes only its first case.

A call of the C library keeps LLVM from vectorizing a loop, even in a branch that is never taken. A usual path has no
such call. It notes whether its assumptions held, and where they did not, the whole code is run.
"""

import math
from dataclasses import replace

from poseidon_lab.emit.tidying.helpers import HelperCall
from poseidon_lab.ir import cfg, libm
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.full_range.table import operands_of, routine
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import FULL_RANGE, Check, Expect, Instr, Load, Operation
from poseidon_lab.ir.lowering import lower_all
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.rewriting import Rewriter
from poseidon_lab.ir.types import Type
from poseidon_lab.ir.values import Const, Operand

# A check with this message stops nothing. On a usual path it notes whether its condition holds.
ASSUMPTION = "(assumption)"
# Vector code computes both arms of every branch. A second text is worth reading if it has at most this share of the
# instructions.
_MOST_SHARE = 2 / 3


def assumption(condition: Operand) -> Check:
    return Check((condition,), message=ASSUMPTION)


def calls_library(instr: Instr) -> bool:
    """Tell whether an instruction calls the C library, always or in the rare cases of a routine."""
    if isinstance(instr, HelperCall):
        return any(map(calls_library, instr.helper.function.instructions()))
    if not isinstance(instr, Operation) or not OPERATORS[instr.op].is_libm_call:
        return False
    return FULL_RANGE not in instr.flags or is_assumed(instr)


def is_assumed(instr: Instr) -> bool:
    """Tell whether an instruction calls a routine with several cases, of which a usual path assumes the first."""
    if FULL_RANGE not in instr.flags:
        return False
    holds, _ = routine(instr.op, instr.value.type)[0]
    return holds is not None


def is_worth_running_first(speculative: Function, function: Function) -> bool:
    """Tell whether an elementwise function's speculative version is a usual path that is safe and saves time."""
    instrs = list(speculative.instructions())
    # The wrong numbers that follow a false assumption must not steer a loop or make an index.
    if cfg.loops(speculative) or any(isinstance(instr, Load | Check) for instr in instrs):
        return False
    if any(calls_library(instr) and not is_assumed(instr) for instr in instrs):
        return False
    whole = list(function.instructions())
    return any(map(calls_library, whole)) or len(instrs) <= _MOST_SHARE * len(whole)


def with_assumptions(function: Function) -> Function:
    """Return the function with an assumption for each `expect`, and after each call of a routine with cases."""
    # A new value may get the id of one that was removed, and must not get its name too.
    ids = {value.id for value in function.home}
    names = {id_: name for id_, name in function.names.items() if id_ in ids}
    return _Assuming(replace(function, names=names)).run()


class _Assuming(Rewriter):
    def visit(self, instr: Instr) -> None:
        builder = self.builder
        builder.append(assumption(instr.condition) if isinstance(instr, Expect) else instr)
        if is_assumed(instr):
            builder.append(assumption(builder.operation("eq", instr.value, instr.value)))


def first_case(op: str, type_: Type) -> Function:
    """Return a routine's first case as a function without branches. It gives NaN for the operands of other cases."""
    builder = Builder()
    operands = {name.value: builder.param(name.value, type_).value for name in operands_of(op, type_)}
    holds, value = routine(op, type_)[0]
    assert holds is not None
    condition, result = lower_all(builder, [holds, value], operands, type_)
    builder.name(result, "value")
    builder.ret(builder.operation("select", condition, result, Const(math.nan, type_)))
    return builder.finish(f"usual_{libm.symbol(op, type_)}", [type_])
