"""Dropping the selections that mend the sign of a zero, where that sign cannot matter.

Such a selection takes no slot, but it divides a subgraph, and so a unit. Range reductions such as
`x - round(x / p) * p` stay whole without it. The one price is the sign of a sum of two zeros that is only
returned or stored: `x - math.floor(x)` is 0.0 at -0.0.
"""

from collections.abc import Iterable

from poseidon_lab.ir import passes
from poseidon_lab.ir.function import Const, Function, Instr, Operand, Value
from poseidon_lab.ir.operators import COMPARISONS

# These give the same for either zero.
_BLIND = {*COMPARISONS, "fabs", "hypot", "exp", "exp2", "cos", "cosh", "acos", "erfc", "log", "log2", "log10"}
# By operation: the operands at which the sign of a zero decides more than the sign of a zero result.
_DECIDING = {"copysign": (1,), "atan2": (0, 1), "div": (1,), "pow": (0,), "tgamma": (0,)}
# How many operations deep a value is searched for a reason why it cannot be negative.
_MAX_DEPTH = 8


def without_needless(function: Function, selections: Iterable[Value]) -> Function:
    """Each of `selections` has the unmended value as its last operand."""
    needless = {}
    for value in selections:
        if value in function.definition:
            unmended = function.definition[value].args[-1]
            if _rounds_to_no_negative_zero(function, unmended) or not _shows(function, value):
                needless[value] = unmended
    if not needless:
        return function
    return passes.tidy(passes.replace_values(function, needless))


def _shows(function: Function, start: Value) -> bool:
    # Each entry is a value that the sign reaches, and whether it came through a sum.
    pending = [(start, False)]
    seen = set(pending)
    while pending:
        value, is_summed = pending.pop()
        for user in function.users[value]:
            if user.op in ("ret", "store") and not is_summed:
                return True
            if any(user.args[position] == value for position in _DECIDING.get(user.op, ())):
                return True
            if user.result and user.result.type.is_float and not _hides(user, value):
                entry = user.result, is_summed or user.op in ("add", "sub")
                if entry not in seen:
                    seen.add(entry)
                    pending.append(entry)
    return False


def _hides(user: Instr, value: Value) -> bool:
    is_exponent = user.op == "pow" and user.args[0] != value
    return user.op in _BLIND or is_exponent or _adds_a_constant(user)


def _adds_a_constant(instr: Instr) -> bool:
    return instr.op in ("add", "sub") and any(isinstance(arg, Const) and arg.value for arg in instr.args)


def _rounds_to_no_negative_zero(function: Function, operand: Operand) -> bool:
    instr = _definition(function, operand)
    if instr is None or instr.op not in ("floor", "ceil", "trunc", "rint"):
        return False
    source = _definition(function, instr.args[0])
    if instr.op == "floor" and source and _adds_a_constant(source):
        return True
    return _has_no_sign(function, instr.args[0], _MAX_DEPTH)


def _has_no_sign(function: Function, operand: Operand, depth: int) -> bool:
    if isinstance(operand, Const):
        return operand.value > 0
    instr = _definition(function, operand)
    if instr is None or depth == 0:
        return False
    if instr.op in ("fabs", "exp", "hypot") or (instr.op == "mul" and instr.args[0] == instr.args[1]):
        return True
    keeps_sign = instr.op in ("add", "mul", "div", "sqrt")
    return keeps_sign and all(_has_no_sign(function, arg, depth - 1) for arg in instr.args)


def _definition(function: Function, operand: Operand) -> Instr | None:
    return function.definition.get(operand) if isinstance(operand, Value) else None
