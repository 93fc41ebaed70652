"""Writes the LLVM code that runs one point, with a basic block for each of the function's own."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from poseidon_lab.emit.llvm.emitter import Emitter, lowered
from poseidon_lab.emit.llvm.writer import Writer
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Alloca, Branch, Instr, Jump, Load, Phi, Return, Store, Tick
from poseidon_lab.ir.stops import Stops
from poseidon_lab.ir.types import Type
from poseidon_lab.ir.values import Operand


class StopEdge(NamedTuple):
    """A branch to the block `stop.here`: the number of the instruction that failed, and the block that is left."""

    code: int
    source: str


class ScalarEmitter(Emitter):
    """Writes a function's blocks, and leaves the way in and the ways out to its caller.

    The caller defines the arguments and writes the `ret`. If the function has checks, the caller also provides
    the counter `%steps.left`, and the block `stop.here` that the `stop_edges` lead to. Local arrays that do not
    fit in `stack_bytes` go on the heap, and then the caller must call `free_arrays` before each `ret`.
    """

    def __init__(self, function: Function, stack_bytes: float = math.inf) -> None:
        super().__init__(lowered(function), Writer())
        self.stop_edges: list[StopEdge] = []
        self._stops = Stops(self.function)
        self._current_label = ""
        self._stack_left = stack_bytes
        self._heap_arrays: list[str] = []

    @property
    def returned(self) -> Sequence[Operand] | None:
        """The operands that the function returns, or None if no path returns."""
        return self.function.returned if self.function.returns else None

    def write_blocks(self) -> None:
        """Write all the blocks, but no terminator for the one that returns. The caller adds that."""
        # A check splits its block, and a phi must name the last piece of each predecessor. So each phi gets an
        # empty line, which is filled once all the pieces are known.
        phi_lines: dict[int, Phi] = {}
        last_pieces: dict[int, str] = {}
        for block in self.function.blocks:
            self._start_block(f"block.{block.label}")
            for instr in block.instrs:
                if isinstance(instr, Phi):
                    phi_lines[len(self.out.lines)] = instr
                    self.out.lines.append("")
                else:
                    self._write_instruction(instr)
            last_pieces[block.label] = self._current_label
        for line, phi in phi_lines.items():
            self.out.lines[line] = self._phi_line(phi, last_pieces)

    def free_arrays(self) -> None:
        for name in self._heap_arrays:
            self.out.write(f"call void @free(ptr {name})")

    def stop_if(self, failed: str, instr: Instr) -> None:
        """Branch to `stop.here` if `failed` holds, and go on in a new block otherwise."""
        self.stop_edges.append(StopEdge(self._stops.code(instr), self._current_label))
        rest = f"ok.{len(self.stop_edges)}"
        self.out.write(f"br i1 {failed}, label %stop.here, label %{rest}")
        self._start_block(rest)

    def tick(self, instr: Tick) -> None:
        steps = self.reference(instr.steps)
        left = self.out.temporary("load i64, ptr %steps.left")
        exhausted = self.out.temporary(f"icmp slt i64 {left}, {steps}")
        self.stop_if(exhausted, instr)
        still_left = self.out.temporary(f"sub i64 {left}, {steps}")
        self.out.write(f"store i64 {still_left}, ptr %steps.left")

    def alloca(self, instr: Alloca) -> None:
        """Reserve a local array once for all points, on the stack while there is room, and zero it for this one."""
        out = self.out
        name = self.reference(instr.value)
        size = instr.count * instr.element_type.dtype.itemsize
        if size <= self._stack_left:
            self._stack_left -= size
            out.prologue.append(f"  {name} = alloca [{instr.count} x {instr.element_type}]")
        else:
            out.declare("declare noalias ptr @malloc(i64)")
            out.declare("declare void @free(ptr)")
            out.prologue.append(f"  {name} = call ptr @malloc(i64 {size})")
            self._heap_arrays.append(name)
        out.declare("declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)")
        out.write(f"call void @llvm.memset.p0.i64(ptr {name}, i8 0, i64 {size}, i1 0)")

    def load(self, instr: Load) -> str:
        address = self._address(instr, instr.value.type)
        return f"load {instr.value.type}, ptr {address}"

    def store(self, instr: Store) -> None:
        address = self._address(instr, instr.stored.type)
        self.out.write(f"store {self.typed(instr.stored)}, ptr {address}")

    def _address(self, access: Load | Store, element_type: Type) -> str:
        pointer = self.typed(access.pointer)
        index = self.typed(access.index)
        return self.out.temporary(f"getelementptr inbounds {element_type}, {pointer}, {index}")

    def _start_block(self, label: str) -> None:
        self._current_label = label
        self.out.label(label)

    def _write_instruction(self, instr: Instr) -> None:
        match instr:
            case Jump():
                self.out.write(f"br label %block.{instr.target}")
            case Branch():
                condition = self.typed(instr.condition)
                self.out.write(f"br {condition}, label %block.{instr.if_true}, label %block.{instr.if_false}")
            case Return():
                pass
            case _:
                if expression := self.translate(instr):
                    self.out.write(f"{self.reference(instr.value)} = {expression}")

    def _phi_line(self, phi: Phi, last_pieces: Mapping[int, str]) -> str:
        """Spell a phi. `last_pieces` gives the LLVM label at which each of the function's blocks ends."""
        incoming = [
            f"[ {self.reference(operand)}, %{last_pieces[source]} ]"
            for operand, source in zip(phi.args, phi.sources)
        ]
        return f"  {self.reference(phi.value)} = phi {phi.value.type} {', '.join(incoming)}"
