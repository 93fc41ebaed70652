"""Speculative code: a function without its rare paths, so that the common ones can run as SIMD code.

Where a rare path begins, it has an `expect`. A point at which that fails is run again by the whole function, so
the results are those of the whole function, bit for bit.
"""

from poseidon_lab.ir import passes
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import FULL_RANGE, Expect, Instr
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.values import FALSE, Const, Operand, Value
from poseidon_lab.profiling.profile import Profile, visits_per_call
from poseidon_lab.targets import simd

# In visits per call. One rare point makes all the points beside it run again as scalar code, so the share must be
# far below one in the number of lanes.
_RARE = 1 / 512


def is_rare(block: int, profiled: Function, profile: Profile) -> bool:
    """Whether the profile hardly ever saw the block run. One that a change added was not profiled."""
    return block in profiled.block and visits_per_call(profile, block) < _RARE


def without_rare_calls(function: Function, profiled: Function, profile: Profile) -> Function:
    """Leave rare library calls to the scalar code, if that makes the rest of the function suit SIMD."""
    placeholders: dict[Value, Operand] = {}
    for value, instr in function.definition.items():
        is_call = instr.op in OPERATORS and OPERATORS[instr.op].is_libm_call and FULL_RANGE not in instr.flags
        if is_call and is_rare(function.home[value], profiled, profile):
            # Any number would do, since a point that reads it is run again.
            placeholders[value] = Const(1.0, value.type)
    if not placeholders:
        return function

    def give_up_at_call(instr: Instr) -> list[Instr]:
        return [Expect((FALSE,)), instr] if instr.result in placeholders else [instr]

    speculative = passes.replace_values(function.map_instructions(give_up_at_call), placeholders)
    return speculative if simd.suits(speculative) else function
