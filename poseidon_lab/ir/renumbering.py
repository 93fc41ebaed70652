"""Gives a function the arguments of another version of itself, and ids and labels that the other does not use."""

from dataclasses import replace

from poseidon_lab.ir.function import Block, Function
from poseidon_lab.ir.instructions import Instr
from poseidon_lab.ir.values import Operand, Value


def renumbered(function: Function, other: Function) -> Function | None:
    """Return the function renumbered to stand beside `other`, or None if the two take different arguments."""
    if _signature(function) != _signature(other):
        return None
    values: dict[Operand, Value] = dict(zip(function.argument_values, other.argument_values))
    values |= {value: Value(other.next_id + value.id, value.type) for value in function.definition}
    first_label = max(other.block) + 1
    labels = {label: first_label + label for label in function.block}

    def moved(instr: Instr) -> Instr:
        args = tuple(values.get(arg, arg) for arg in instr.args)
        return replace(
            instr.relabelled(labels), args=args, result=values[instr.result] if instr.result else None
        )

    blocks = tuple(Block(labels[block.label], tuple(map(moved, block.instrs))) for block in function.blocks)
    names = {
        new.id: function.names[old.id]
        for old, new in values.items()
        if isinstance(old, Value) and old.id in function.names
    }
    return replace(function, params=other.params, blocks=blocks, names=names)


def _signature(function: Function) -> object:
    return function.results, [
        (param.name, param.type, param.rank, param.written) for param in function.params
    ]
