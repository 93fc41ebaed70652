"""Moves the computation of each mask down to where it is first needed.

A kernel tests its guards one comparison at a time over all registers. In that order every mask waits for the next
comparison, and C compilers, which mostly keep the order that they are given, put many of them on the stack.
"""

from collections.abc import Sequence

from poseidon_lab.packages.translation.reading import Instruction

_OPCODES = ("fcmp", "icmp", "and", "or", "xor", "sext", "bitcast", "shufflevector")


def _may_wait(instruction: Instruction) -> bool:
    is_fence = instruction.statement.callee.startswith("@llvm.arithmetic.fence.")
    return instruction.statement.type.name == "vector" and (is_fence or instruction.opcode in _OPCODES)


def with_late_masks(block: Sequence[Instruction]) -> list[Instruction]:
    """Reorder a block's instructions. Those that touch memory keep their order, and the last one stays last."""
    ordered: list[Instruction] = []
    waiting: dict[str, Instruction] = {}

    def place_operands(user: Instruction) -> None:
        path = [user]
        while path:
            names = [operand.value for operand in path[-1].operands if isinstance(operand.value, str)]
            name = next((name for name in names if name in waiting), None)
            if name:
                path.append(waiting.pop(name))
            elif (ready := path.pop()) is not user:
                ordered.append(ready)

    for instruction in block:
        if _may_wait(instruction):
            waiting[instruction.result] = instruction
            continue
        place_operands(instruction)
        if instruction is block[-1]:
            ordered += waiting.values()
        ordered.append(instruction)
    return ordered
