"""Speculative code: a function without its rare paths, so that the common ones can run as SIMD code.

Where a rare path begins, it has an `expect`. A point at which that fails is run again by the whole function, so
the results are those of the whole function, bit for bit.
"""

from dataclasses import replace

from poseidon_lab.ir import cfg, passes
from poseidon_lab.ir.function import Block, Function
from poseidon_lab.ir.instructions import FULL_RANGE, OFTEN_RUN, SELDOM_RUN, Expect, Instr, Jump
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.values import FALSE, Const, Operand, Value
from poseidon_lab.profiling.profile import Profile, visits_per_call
from poseidon_lab.targets import simd

# In visits per call. One rare point makes all the points beside it run again as scalar code, so the share must be
# far below one in the number of lanes.
_RARE = 1 / 512
# From this many visits per call on, most vectors have a lane that runs the block.
_FREQUENT = 1 / 8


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


def with_frequencies(function: Function, profiled: Function, profile: Profile) -> Function:
    """Mark the blocks outside loops that are seldom or often run, so that SIMD code knows which to try to skip."""
    in_loops = {label for body in cfg.loops(function).values() for label in body}

    def marked(block: Block) -> Block:
        if (
            block.label in in_loops
            or block.label not in profiled.block
            or not isinstance(block.terminator, Jump)
        ):
            return block
        visits = visits_per_call(profile, block.label)
        if _RARE <= visits < _FREQUENT:
            return block
        flag = SELDOM_RUN if visits < _RARE else OFTEN_RUN
        terminator = replace(block.terminator, flags=block.terminator.flags | {flag})
        return replace(block, instrs=(*block.instrs[:-1], terminator))

    return replace(function, blocks=tuple(map(marked, function.blocks)))
