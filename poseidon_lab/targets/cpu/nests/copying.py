"""Copies blocks of a function, with new labels and values."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Instr
from poseidon_lab.ir.values import Operand, Value


class Copy(NamedTuple):
    """What stands for each label and each value, and for each instruction by its id."""

    labels: dict[int, int]
    operands: dict[Operand, Operand]
    instrs: dict[int, Instr]

    def of(self, operand: Operand) -> Operand:
        return self.operands.get(operand, operand)


def copied(
    builder: Builder,
    function: Function,
    labels: Collection[int],
    other_labels: Mapping[int, int],
    other_values: Mapping[Operand, Operand],
) -> Copy:
    """Add a copy of some blocks to the builder. The two mappings rename what they refer to outside themselves."""
    blocks = [block for block in function.blocks if block.label in labels]
    results: dict[Value, Value] = {
        instr.result: builder.value(instr.result.type)
        for block in blocks
        for instr in block.instrs
        if instr.result
    }
    copy = Copy(
        {block.label: builder.new_block() for block in blocks} | dict(other_labels), dict(other_values), {}
    )
    copy.operands.update(results.items())
    for block in blocks:
        for instr in block.instrs:
            renamed = instr.with_args(map(copy.of, instr.args)).relabelled(copy.labels)
            copy.instrs[id(instr)] = replace(renamed, result=results[instr.result] if instr.result else None)
            builder.blocks[copy.labels[block.label]].append(copy.instrs[id(instr)])
    return copy
