"""Tells from a profile whether a kernel works near the ends of its formats' range."""

from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Operation
from poseidon_lab.profiling import sweep
from poseidon_lab.profiling.profile import Profile, total

# An operand is extreme if its exponent is beyond this share of the format's greatest, so that its fourth power would
# overflow or underflow.
_EXTREME_EXPONENT = 1 / 4


def has_extreme_operands(function: Function, profile: Profile) -> bool:
    """Whether an operand has been huge or tiny, or an exponential or a power has come out as 0."""
    for instr in function.instructions():
        if not isinstance(instr, Operation) or not total(profile, instr.value, sweep.EXEC):
            continue
        if instr.op in ("exp", "exp2", "pow") and total(profile, instr.value, sweep.MIN) == 0:
            return True
        limit = 2.0 ** (_EXTREME_EXPONENT * instr.value.type.format.emax)
        for position in range(len(instr.args)):
            lowest, highest, least = (
                total(profile, instr.value, column + position)
                for column in (sweep.OPERAND_MIN, sweep.OPERAND_MAX, sweep.OPERAND_LEAST)
            )
            if max(-lowest, highest) > limit or 0 < least < 1 / limit:
                return True
    return False
