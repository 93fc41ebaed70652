"""Writes the LLVM code that runs one point, with a basic block for each of the function's own."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from poseidon_lab.emit.llvm.emitter import Emitter, lowered
from poseidon_lab.emit.llvm.heap import Heap
from poseidon_lab.emit.llvm.writer import Typed, Writer
from poseidon_lab.ir.function import Block, Function
from poseidon_lab.ir.instructions import Alloca, Branch, Instr, Jump, Load, Phi, Return, Store, Tick
from poseidon_lab.ir.stops import Stops
from poseidon_lab.ir.types import I64, Type
from poseidon_lab.ir.values import Operand

# Local arrays beyond this total go on the heap. A thread on Windows may have just 1 MiB of stack.
_STACK_BYTES = 2**17


class StopEdge(NamedTuple):
    """A branch to the block `stop.here`: the number of the instruction that failed, and the block that is left."""

    code: int
    source: str


class ScalarEmitter(Emitter):
    """Writes a function's blocks, and leaves the way in and the ways out to its caller.

    The caller defines the arguments and writes the `ret`. If the function has checks, the caller also provides
    the counter `%steps.left`. It writes the block `stop.here` if any `stop_edges` lead to it, and calls
    `heap.give_back` before each `ret`.
    """

    def __init__(self, function: Function, *, is_for_jit: bool) -> None:
        super().__init__(lowered(function), Writer(), is_for_jit=is_for_jit)
        self.stop_edges: list[StopEdge] = []
        self._stops = Stops(self.function)
        self._current_label = ""
        self._stack_left = _STACK_BYTES
        self.heap = Heap(self.out, is_for_jit=is_for_jit)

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
            self.start_block(f"block.{block.label}")
            for phi in block.phis:
                phi_lines[len(self.out.lines)] = phi
                self.out.lines.append("")
            self.after_phis(block)
            for instr in block.instrs[len(block.phis) : -1]:
                self._write_instruction(instr)
            self.write_terminator(block)
            last_pieces[block.label] = self._current_label
        for line, phi in phi_lines.items():
            self.out.lines[line] = self._phi_line(phi, last_pieces)

    def after_phis(self, block: Block) -> None:
        """Let a subclass write code at the start of a block."""

    def write_terminator(self, block: Block) -> None:
        self._write_instruction(block.terminator)

    def phi_operand(self, phi: Phi, source: int) -> str:
        """Return what a phi gets from the block `source`."""
        return self.reference(phi.operand_from(source))

    def stop_if(self, failed: str, instr: Instr) -> None:
        self._stop_with_code(failed, self._stops.code(instr))

    def _stop_with_code(self, failed: str, code: int) -> None:
        """Branch to `stop.here` if `failed` holds, and go on in a new block otherwise."""
        self.stop_edges.append(StopEdge(code, self._current_label))
        rest = f"ok.{len(self.stop_edges)}"
        self.out.write(f"br i1 {failed}, label %stop.here, label %{rest}")
        self.start_block(rest)

    def tick(self, instr: Tick) -> None:
        steps = self.reference(instr.steps)
        left = self.out.temporary("load i64, ptr %steps.left")
        exhausted = self.out.temporary(f"icmp slt i64 {left}, {steps}")
        self.stop_if(exhausted, instr)
        still_left = self.out.temporary(f"sub i64 {left}, {steps}")
        self.out.write(f"store i64 {still_left}, ptr %steps.left")

    def alloca(self, instr: Alloca) -> None:
        """Reserve a local array, on the stack if its size is fixed and there is room, and zero it if it asks."""
        out = self.out
        name = self.reference(instr.value)
        element_bytes = instr.element_type.dtype.itemsize
        if instr.count is not None and instr.count * element_bytes <= self._stack_left:
            self._stack_left -= instr.count * element_bytes
            out.prologue.append(f"  {name} = alloca [{instr.count} x {instr.element_type}]")
            size = str(instr.count * element_bytes)
        else:
            count = out.temporary(out.call(I64, "llvm.smax.i64", [self.typed(instr.length), Typed(I64, "0")]))
            self.heap.reserve(self.names[instr.value], count, element_bytes)
            self._stop_with_code(out.temporary(f"icmp eq ptr {name}, null"), Stops.NO_MEMORY)
            size = out.temporary(f"mul i64 {count}, {element_bytes}")
        if instr.zeroed:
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

    def start_block(self, label: str) -> None:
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
        incoming = [f"[ {self.phi_operand(phi, source)}, %{last_pieces[source]} ]" for source in phi.sources]
        return f"  {self.reference(phi.value)} = phi {phi.value.type} {', '.join(incoming)}"
