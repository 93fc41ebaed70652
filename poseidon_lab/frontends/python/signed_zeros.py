"""Where the sign of a zero must be corrected, and where that sign cannot matter.

Python's integers have one zero, but a float that holds one, such as the result of `math.ceil(-0.5)`, may be
-0.0. Lowering corrects that, and the zero of a floor division, with a selection. Such a selection takes no slot,
but it divides a subgraph, and so a unit. It is therefore dropped wherever the sign cannot be observed, which
keeps range reductions such as `x - round(x / p) * p` whole. The one price is the sign of a sum of two zeros that
is only returned or stored: `x - math.floor(x)` is 0.0 at -0.0.
"""

from collections.abc import Iterable
from typing import NamedTuple

from poseidon_lab.ir import passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Cast, Instr, Load, Return, Store, Table
from poseidon_lab.ir.operators import COMPARISONS
from poseidon_lab.ir.values import Const, Operand, Value

ROUNDINGS = ("floor", "ceil", "trunc", "rint")
# These operators give the same result for either zero.
_SIGN_BLIND = {
    *COMPARISONS,
    *("fabs", "hypot", "exp", "exp2", "cos", "cosh", "acos", "erfc", "log", "log2", "log10"),
}
# These are the positions of the operands at which a zero's sign decides more than the sign of a zero result.
_SIGN_SENSITIVE = {"copysign": (1,), "atan2": (0, 1), "div": (1,), "pow": (0,), "tgamma": (0,)}
# The search for a proof that a value is not negative stops at this depth, since its time is exponential in
# the depth. Giving up only keeps a selection.
_MAX_PROOF_DEPTH = 8


def may_be_negative_zero(builder: Builder, whole: Operand) -> bool:
    """Whether a float that holds an integer may be -0.0, judging by the instructions that compute it."""
    pending = [whole]
    visited: set[Value] = set()
    while pending:
        operand = pending.pop()
        if not isinstance(operand, Value) or operand in visited:
            continue
        visited.add(operand)
        instr = builder.definition[operand]
        is_float_cast = isinstance(instr, Cast) and instr.operand.type.is_float
        if is_float_cast or instr.op in ("add", "sub", "mul", "neg"):
            pending += instr.args
        elif _may_introduce_negative_zero(builder, instr):
            return True
    return False


def _may_introduce_negative_zero(builder: Builder, instr: Instr) -> bool:
    """Whether the instruction is a possible source of -0.0. Any that is not known to be safe counts as one."""
    if instr.op in ROUNDINGS and isinstance(instr.args[0], Const):
        return -1 < instr.args[0].value <= 0
    if isinstance(instr, Load):
        assert isinstance(instr.pointer, Value)
        return not isinstance(builder.definition[instr.pointer], Table)
    return instr.op not in ("cast", "pow", "fabs")


def without_needless_selections(function: Function, selections: Iterable[Value]) -> Function:
    """Return the function without those of the selections that correct nothing observable."""
    replacements = {}
    for selection in selections:
        if selection not in function.definition:
            continue
        # The last operand of such a selection is the value that it corrects.
        uncorrected = function.definition[selection].args[-1]
        if _never_rounds_to_negative_zero(function, uncorrected) or not _sign_is_observed(
            function, selection
        ):
            replacements[selection] = uncorrected
    if not replacements:
        return function
    return passes.tidy(passes.replace_values(function, replacements))


class _Flow(NamedTuple):
    """A value that the sign of a zero may reach, and whether it passed through a sum on the way."""

    value: Value
    is_summed: bool


def _sign_is_observed(function: Function, zero: Value) -> bool:
    """Whether the sign of the value, when it is zero, can be observed.

    It can if it may reach an operand in `_SIGN_SENSITIVE`, or may be returned or stored without passing through a
    sum.
    """
    pending = [_Flow(zero, is_summed=False)]
    visited = set(pending)
    while pending:
        value, is_summed = pending.pop()
        for user in function.users[value]:
            if isinstance(user, Return | Store) and not is_summed:
                return True
            if any(user.args[position] == value for position in _SIGN_SENSITIVE.get(user.op, ())):
                return True
            if _passes_sign_on(user, value):
                flow = _Flow(user.value, is_summed or user.op in ("add", "sub"))
                if flow not in visited:
                    visited.add(flow)
                    pending.append(flow)
    return False


def _passes_sign_on(user: Instr, zero: Value) -> bool:
    """Whether the instruction gives a float that may depend on the sign of its operand `zero`."""
    if user.result is None or not user.result.type.is_float:
        return False
    is_exponent = user.op == "pow" and user.args[0] != zero
    return not (user.op in _SIGN_BLIND or is_exponent or _adds_nonzero_constant(user))


def _adds_nonzero_constant(instr: Instr) -> bool:
    return instr.op in ("add", "sub") and any(isinstance(arg, Const) and arg.value for arg in instr.args)


def _never_rounds_to_negative_zero(function: Function, operand: Operand) -> bool:
    """Whether the operand is a rounding to an integer that provably cannot give -0.0."""
    rounding = _definition(function, operand)
    if rounding is None or rounding.op not in ROUNDINGS:
        return False
    source = _definition(function, rounding.args[0])
    # The floor is -0.0 only at -0.0, and a sum that cancels is +0.0.
    if rounding.op == "floor" and source and _adds_nonzero_constant(source):
        return True
    return _is_never_negative(function, rounding.args[0], _MAX_PROOF_DEPTH)


def _is_never_negative(function: Function, operand: Operand, depth: int) -> bool:
    """Whether the `depth` nearest levels of its definition prove the operand neither negative nor -0.0."""
    if isinstance(operand, Const):
        return operand.value > 0
    instr = _definition(function, operand)
    if instr is None or depth == 0:
        return False
    is_square = instr.op == "mul" and instr.args[0] == instr.args[1]
    if is_square or instr.op in ("fabs", "exp", "hypot"):
        return True
    keeps_sign = instr.op in ("add", "mul", "div", "sqrt")
    return keeps_sign and all(_is_never_negative(function, arg, depth - 1) for arg in instr.args)


def _definition(function: Function, operand: Operand) -> Instr | None:
    return function.definition.get(operand) if isinstance(operand, Value) else None
