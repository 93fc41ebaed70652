"""Removes the branches and the loops that no longer decide anything.

`passes.remove_dead_code` keeps every branch, and with it all that its condition needs. A branch is dead if the blocks
that it controls have no effect and give no value to the rest of the function.
"""

from poseidon_lab.ir import cfg, passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Block, Function
from poseidon_lab.ir.instructions import Branch, Instr, Jump, Phi, Terminator, Tick


def without_dead_branches(function: Function) -> Function:
    """Return the function with each dead branch replaced by a jump to where its paths meet, and tidied."""
    function = passes.tidy(function)
    while jumps := _dead_branches(function):
        builder = Builder.editing(function)
        for label, target in jumps.items():
            builder.blocks[label][-1] = Jump(target=target)
        draft = builder.finish(function.name, function.results)
        function = passes.tidy(without_lost_edges(draft))
    return function


def _dead_branches(function: Function) -> dict[int, int]:
    """Return the blocks that end in a dead branch, each with the block at which its paths meet."""
    jumps = {}
    for label, meeting in cfg.immediate_post_dominators(function).items():
        if isinstance(function.block[label].terminator, Branch) and not function.block[meeting].phis:
            controlled = [function.block[each] for each in cfg.reached_before(function, label, meeting)]
            if _are_idle(controlled, function):
                jumps[label] = meeting
    return jumps


def _are_idle(blocks: list[Block], function: Function) -> bool:
    """Whether the blocks have no effect but on control, and only they read their values."""
    instrs = [instr for block in blocks for instr in block.instrs]
    if any(instr.has_effect and not isinstance(instr, Terminator | Tick) for instr in instrs):
        return False
    # Equal instructions may stand in several blocks, so they are told apart by identity.
    inside = set(map(id, instrs))
    users = (user for instr in instrs if instr.result for user in function.users[instr.result])
    return all(id(user) in inside for user in users)


def without_lost_edges(draft: Function) -> Function:
    """Remove from each phi the operands of those blocks that no longer lead to it."""
    predecessors = cfg.predecessors(draft)

    def pruned(instr: Instr) -> list[Instr]:
        if not isinstance(instr, Phi):
            return [instr]
        sources = tuple(each for each in instr.sources if each in predecessors[draft.home[instr.value]])
        operands = tuple(map(instr.operand_from, sources))
        return [Phi(operands, instr.result, sources=sources, location=instr.location, flags=instr.flags)]

    return draft.map_instructions(pruned)
