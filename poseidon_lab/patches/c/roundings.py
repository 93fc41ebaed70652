"""Finds the arithmetic that a compiler would spoil by contracting or rearranging it."""

from collections.abc import Sequence

from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Instr, Operation
from poseidon_lab.ir.values import Operand


def is_term(instr: Instr, function: Function) -> bool:
    """Whether the instruction is a product that is added to something, perhaps negated."""
    if instr.op != "mul":
        return False
    users = list(function.users[instr.value])
    users += [outer for user in users if user.op == "neg" for outer in function.users[user.value]]
    return any(user.op in ("add", "sub") for user in users)


def has_exact_steps(function: Function) -> bool:
    """Whether the function recovers a rounding error, which a compiler that rearranges arithmetic would lose."""

    def operands_of(operand: Operand, ops: Sequence[str]) -> Sequence[Operand]:
        instr = function.definition_of(operand)
        return instr.args if isinstance(instr, Operation) and instr.op in ops else ()

    for instr in function.instructions():
        if instr.op == "sub":
            left, right = instr.args
            if right in operands_of(left, ("add", "sub", "fma")) or left in operands_of(
                right, ("add", "sub")
            ):
                return True
        if instr.op == "fma":
            for negated in operands_of(instr.args[2], ["neg"]):
                if set(operands_of(negated, ["mul"])) == set(instr.args[:2]):
                    return True
    return False
