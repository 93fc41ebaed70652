"""Runs what depends on earlier passes, such as a sum of floats, for one lane of a vector after another."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext

from poseidon_lab.emit.llvm.emitter import Emitter
from poseidon_lab.emit.llvm.writer import Typed, number
from poseidon_lab.ir.function import Block
from poseidon_lab.ir.instructions import Phi
from poseidon_lab.ir.types import BOOL, PTR
from poseidon_lab.ir.values import Const, Operand, Value
from poseidon_lab.targets.cpu.loops.flow import block_lanes, edge_lanes
from poseidon_lab.targets.cpu.loops.scalars import Scalars
from poseidon_lab.targets.cpu.loops.values import Values
from poseidon_lab.targets.cpu.loops.writer import LoopWriter
from poseidon_lab.targets.simd_loops.planning import SimdLoop


class InOrder:
    """Writes a loop over the lanes. `state` has the pointer to the variable of each of the header's phis."""

    def __init__(
        self, host: Emitter, out: LoopWriter, loop: SimdLoop, values: Values, state: Mapping[Value, str]
    ) -> None:
        self._out = out
        self._loop = loop
        self._values = values
        self._state = state
        self._scalars = Scalars(host, out, self._in_lane)
        self._blocks = [block for block in loop.body.blocks if any(map(loop.is_in_order, block.instrs))]
        # This has the memory that holds each vector which the lanes read, and each mask under its variable's name.
        self._buffers: dict[Operand | str, str] = {}
        self._lane = ""

    def write(self, lane_count: str) -> None:
        out = self._out
        phis = self._loop.carried.in_order_phis
        if not self._blocks:
            return
        self._spill_vectors()
        with out.counting(lane_count) as self._lane:
            for phi in phis:
                self._define(phi.value, out.temporary(f"load {phi.value.type}, {self._state[phi.value]}"))
            for block in self._blocks:
                with self._if_reached(block.label):
                    self._write_block(block)
            following = [self._in_lane(phi.operand_from(self._loop.body.latch)) for phi in phis]
            for phi, operand in zip(phis, following):
                out.write(f"store {phi.value.type} {operand}, {self._state[phi.value]}")

    def _spill_vectors(self) -> None:
        """Put all that the lanes will read in memory, and fetch the scalars that they will read."""
        body = self._loop.body
        masks = [block_lanes(block.label) for block in self._blocks if block.label not in body.always]
        operands = [phi.operand_from(body.latch) for phi in self._loop.carried.in_order_phis]
        for block in self._blocks:
            for instr in filter(self._loop.is_in_order, block.instrs):
                if isinstance(instr, Phi) and block.label == body.header:
                    continue
                operands += instr.args
                if isinstance(instr, Phi):
                    masks += [edge_lanes(source, block.label) for source in instr.sources]
        for name in dict.fromkeys(masks):
            self._buffers[name] = self._spilled(BOOL, self._out.read_mask(name))
        for operand in dict.fromkeys(operands):
            if operand.type is PTR or operand in self._loop.carried.in_order_values:
                continue
            natural = self._values.natural(operand)
            if not self._values.is_scalar(operand):
                self._buffers[operand] = self._spilled(operand.type, natural)

    def _spilled(self, scalar: str, vector: str) -> str:
        out = self._out
        if scalar != BOOL:
            return out.spilled(scalar, vector)
        # In memory, a vector of truth values would be packed into bits.
        return out.spilled("i8", out.temporary(f"zext {out.mask_type} {vector} to {out.vector('i8')}"))

    def _fetched(self, scalar: str, buffer: str) -> str:
        out = self._out
        stored = "i8" if scalar == BOOL else scalar
        element = out.temporary(f"load {stored}, ptr {out.element_address(stored, buffer, self._lane)}")
        return out.temporary(f"trunc i8 {element} to i1") if scalar == BOOL else element

    def _in_lane(self, operand: Operand) -> str:
        if isinstance(operand, Const):
            return number(operand)
        if operand in self._loop.carried.in_order_values:
            return self._out.read(f"ordered{operand.id}", operand.type)
        if operand in self._buffers:
            return self._fetched(operand.type, self._buffers[operand])
        return self._values.in_lane(operand, self._lane)

    def _define(self, value: Value, text: str) -> None:
        self._out.assign(f"ordered{value.id}", Typed(value.type, text))

    def _if_reached(self, label: int) -> AbstractContextManager[None]:
        if label in self._loop.body.always:
            return nullcontext()
        return self._out.only_if(self._fetched(BOOL, self._buffers[block_lanes(label)]))

    def _write_block(self, block: Block) -> None:
        for instr in filter(self._loop.is_in_order, block.instrs):
            if not isinstance(instr, Phi):
                if result := self._scalars.run(instr):
                    self._define(instr.value, result)
            elif block.label != self._loop.body.header:
                self._define(instr.value, self._merged(instr, block.label))

    def _merged(self, phi: Phi, label: int) -> str:
        """Return the operand of the edge that this lane took."""
        type_ = phi.value.type
        merged = self._in_lane(phi.args[0])
        for source, operand in zip(phi.sources[1:], phi.args[1:]):
            took_it = self._fetched(BOOL, self._buffers[edge_lanes(source, label)])
            merged = self._out.temporary(
                f"select i1 {took_it}, {type_} {self._in_lane(operand)}, {type_} {merged}"
            )
        return merged
