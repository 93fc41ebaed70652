"""Moves the integer arithmetic that a loop does not change in front of it, where the other passes can rely on it."""

from dataclasses import replace

from poseidon_lab.ir import cfg, passes
from poseidon_lab.ir.function import Block, Function
from poseidon_lab.ir.instructions import Comparison, Instr, IntegerOperation, Logic, Select
from poseidon_lab.ir.values import Const, Value


def with_integers_hoisted(function: Function) -> Function:
    dominators = cfg.immediate_dominators(function)
    bodies = cfg.loops(function)
    home = dict(function.home)
    blocks: dict[int, list[Instr]] = {}
    for block in function.blocks:
        blocks[block.label] = []
        around = [header for header, body in bodies.items() if block.label in body]
        for instr in block.instrs:
            place = block.label
            if around and _may_run_anywhere(instr):
                sources = {home[arg] for arg in instr.args if isinstance(arg, Value)}
                unchanging = [header for header in around if sources.isdisjoint(bodies[header])]
                place = dominators[unchanging[0]] if unchanging else place
                home[instr.value] = place
            if place == block.label:
                blocks[place].append(instr)
            else:
                blocks[place].insert(-1, instr)
    hoisted = tuple(Block(label, tuple(instrs)) for label, instrs in blocks.items())
    return passes.share_common_values(replace(function, blocks=hoisted))


def _may_run_anywhere(instr: Instr) -> bool:
    """Whether it computes on integers or truth values, and can neither stop the kernel nor divide by zero."""
    if not isinstance(instr, IntegerOperation | Comparison | Logic | Select) or instr.has_effect:
        return False
    if instr.op in ("idiv", "imod"):
        divisor = instr.args[1]
        return isinstance(divisor, Const) and divisor.value > 0
    return not any(arg.type.is_float for arg in instr.args)
