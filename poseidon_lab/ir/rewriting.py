"""The frame of a pass that emits new instructions in place of old ones."""

from abc import ABC, abstractmethod

from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Instr
from poseidon_lab.ir.passes import replace_values
from poseidon_lab.ir.values import Operand, Value


class Rewriter(ABC):
    """Lays a function out again, with `visit` emitting what stands for each instruction.

    What `visit` emits may go on reading an old value. If `replacements` has that value as a key, `run` deletes its
    definition at the end and points all its uses at the replacement. So a phi can name a value whose
    replacement is made only further on.
    """

    def __init__(self, function: Function) -> None:
        self.function = function
        self.builder = Builder.extending(function)
        self.replacements: dict[Value, Operand] = {}
        self.result_types = function.results

    @abstractmethod
    def visit(self, instr: Instr) -> None:
        """Emit what stands for the instruction. To keep it as it is, append it to the builder."""

    def run(self) -> Function:
        """Visit every instruction, apply the `replacements`, and return the new function."""
        self.builder.copy(self.function, self.visit)
        draft = self.builder.finish(self.function.name, self.result_types)
        return replace_values(draft, self.replacements)
