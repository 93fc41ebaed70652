"""Translates a loop's instructions once more as scalar code, for a single pass."""

from collections.abc import Callable

from poseidon_lab.emit.llvm.emitter import Emitter
from poseidon_lab.ir.instructions import Alloca, Instr, Load, Store, Tick
from poseidon_lab.ir.types import PTR
from poseidon_lab.ir.values import Const, Operand, Value
from poseidon_lab.targets.cpu.loops.writer import LoopWriter


class Scalars(Emitter):
    """Writes scalar instructions, whose operands `find` gives. The `host` is the emitter of the whole function."""

    out: LoopWriter

    def __init__(self, host: Emitter, out: LoopWriter, find: Callable[[Value], str]) -> None:
        super().__init__(host.function, out, host.names)
        self.tables = host.tables
        self._find = find
        # Each of these holds if an operation has overflowed.
        self.failures: list[str] = []

    def run(self, instr: Instr) -> str | None:
        """Write the instruction, and return its result if it has one."""
        with self.out.using_lanes(1):
            expression = self.translate(instr)
        return self.out.temporary(expression) if expression else None

    def reference(self, operand: Operand) -> str:
        if isinstance(operand, Const) or operand.type is PTR:
            return super().reference(operand)
        return self._find(operand)

    def stop_if(self, failed: str, instr: Instr) -> None:
        self.failures.append(failed)

    def load(self, instr: Load) -> str:
        type_ = instr.value.type
        address = self.out.element_address(type_, self.reference(instr.pointer), self.reference(instr.index))
        return f"load {type_}, ptr {address}"

    def store(self, instr: Store) -> None:
        type_ = instr.stored.type
        address = self.out.element_address(type_, self.reference(instr.pointer), self.reference(instr.index))
        self.out.write(f"store {self.typed(instr.stored)}, ptr {address}")

    def tick(self, instr: Tick) -> None:
        raise AssertionError("Steps are counted for the whole vector.")

    def alloca(self, instr: Alloca) -> None:
        raise AssertionError("A loop that makes an array stays scalar.")
