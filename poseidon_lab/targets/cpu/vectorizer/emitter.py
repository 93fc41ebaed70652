"""Writes the LLVM code that runs one vector of points: all blocks in a row, each under its mask."""

from collections.abc import Sequence
from dataclasses import replace

from poseidon_lab.emit.llvm.emitter import Emitter, lowered
from poseidon_lab.emit.llvm.writer import Typed
from poseidon_lab.ir import cfg
from poseidon_lab.ir.function import Block, Function, Param
from poseidon_lab.ir.instructions import (
    WRAPS,
    Alloca,
    Branch,
    Comparison,
    Expect,
    Instr,
    Jump,
    Load,
    Phi,
    Store,
    Table,
    Tick,
)
from poseidon_lab.ir.types import BOOL, I64, PTR, Type
from poseidon_lab.ir.values import Const, Operand, Value
from poseidon_lab.targets.cpu.vectorizer.failures import FailedLanes
from poseidon_lab.targets.cpu.vectorizer.memory import (
    MAX_SELECTED_ENTRIES,
    ArgumentElement,
    ArgumentMemory,
    define_local_array,
    interleaved_indices,
    selected_entry,
)
from poseidon_lab.targets.cpu.vectorizer.uniformity import analyze
from poseidon_lab.targets.cpu.vectorizer.writer import ALL_LANES, VectorWriter
from poseidon_lab.targets.simd import is_worth_skipping, lanes_for


class SimdEmitter(Emitter):
    """Writes a function's blocks for one vector of points.

    The variable `reach.N` holds the mask of the lanes that have arrived at block N and wait for it to run.
    The caller defines the arguments, `%lanes.number` (each lane's number) and `%lanes.point` (its point's index).
    It also commits the stores that `argument_memory` holds back.
    """

    out: VectorWriter

    def __init__(self, function: Function, vector_bits: int) -> None:
        # LLVM's own integers wrap, and an operation with a flag would not count as uniform.
        function = lowered(function.map_instructions(lambda i: [replace(i, flags=i.flags - {WRAPS})]))
        super().__init__(function, VectorWriter(lanes_for(function, vector_bits)))
        self._analysis = analyze(function)
        self._loops = cfg.loops(function)
        self._array_arguments: dict[Operand, Param] = {p.value: p for p in function.params if p.rank}
        self.failed = FailedLanes(self.out, vector_bits)
        self.argument_memory = ArgumentMemory(self.out, self.failed)
        # These are the current block, its mask, and its LLVM name for a value with a given number of lanes.
        self._label = function.entry_block.label
        self._mask = ALL_LANES
        self._references: dict[tuple[Value, int], str] = {}
        # These values must be finite. They are tested together at the end of their block.
        self._expected_finite: dict[Type, list[Typed]] = {}

    def write_blocks(self) -> None:
        self.failed.reset()
        self._write_region(self.function.blocks)

    def reference(self, operand: Operand) -> str:
        """Return the operand with the current number of lanes, after loading or splatting it if need be."""
        if isinstance(operand, Const) or operand.type is PTR:
            return super().reference(operand)
        natural = (operand, self._lanes_of(operand))
        if natural not in self._references:
            if operand in self._analysis.cross_block:
                self._references[natural] = self.out.read(
                    f"{self.names[operand]}.kept", self._type_of(operand)
                )
            else:
                self._references[natural] = super().reference(operand)
        wanted = (operand, self.out.lanes)
        if wanted not in self._references:
            self._references[wanted] = self.out.splat(operand.type, self._references[natural])
        return self._references[wanted]

    def active_lanes(self) -> str:
        return self._mask

    def _lanes_of(self, value: Value | None) -> int:
        """Return 1 for a uniform value, and the vector's width for any other, or for None."""
        return 1 if value in self._analysis.uniform else self.out.width

    def _type_of(self, value: Value) -> str:
        return value.type if value in self._analysis.uniform else f"<{self.out.width} x {value.type}>"

    def _define(self, value: Value, expression: str) -> None:
        """Name a result. If other blocks read it, also keep it in a variable, since this block may be skipped."""
        name = self.names[value]
        self.out.write(f"%{name} = {expression}")
        self._references[value, self.out.lanes] = f"%{name}"
        if value in self._analysis.cross_block:
            mask = self._mask if value in self._analysis.live_out else None
            self.out.assign(f"{name}.kept", Typed(self._type_of(value), f"%{name}"), mask)

    def _write_region(self, blocks: Sequence[Block], header: int | None = None) -> None:
        """Write blocks in their order, with each inner loop as a whole.

        If the blocks are themselves the body of a loop, `header` is that loop's header.
        """
        in_inner_loops: set[int] = set()
        for block in blocks:
            if block.label in in_inner_loops:
                continue
            if block.label in self._loops and block.label != header:
                self._write_loop(block.label)
                in_inner_loops |= self._loops[block.label]
            else:
                self._write_block(block)

    def _write_loop(self, header: int) -> None:
        """Write a loop, which repeats while a lane that has not failed comes back to its header."""
        out = self.out
        out.write(f"br label %loop.{header}")
        out.label(f"loop.{header}")
        self._write_region(
            [block for block in self.function.blocks if block.label in self._loops[header]], header
        )
        continuing = self.failed.removed_from(out.read_mask(f"reach.{header}"))
        out.assign_mask(f"reach.{header}", continuing)
        any_continues = out.any_lane(continuing)
        out.write(f"br i1 {any_continues}, label %loop.{header}, label %left.{header}")
        out.label(f"left.{header}")

    def _write_block(self, block: Block) -> None:
        """Write a block under the mask of the lanes that wait for it. A long block is skipped if no lane waits."""
        out = self.out
        label = block.label
        has_all_lanes = label in self._analysis.full_blocks
        self._label = label
        self._references = {}
        self._mask = ALL_LANES if has_all_lanes else out.read_mask(f"reach.{label}")
        out.assign_mask(f"reach.{label}", "zeroinitializer")

        is_skippable = not has_all_lanes and is_worth_skipping(block)
        if is_skippable:
            is_reached = out.any_lane(self._mask)
            out.write(f"br i1 {is_reached}, label %block.{label}, label %after.{label}")
            out.label(f"block.{label}")
        for instr in block.instrs[:-1]:
            with out.using_lanes(self._lanes_of(instr.result)):
                self._write_instruction(instr)
        while self._expected_finite:
            type_, numbers = self._expected_finite.popitem()
            self.failed.add_unless_finite(type_, numbers, self._mask)
        self._write_terminator(block)
        if is_skippable:
            out.write(f"br label %after.{label}")
            out.label(f"after.{label}")

    def _write_instruction(self, instr: Instr) -> None:
        """Write an instruction that is no terminator. A phi reads the variable that its incoming edges assigned."""
        if isinstance(instr, Phi):
            type_ = self._type_of(instr.value)
            variable = self.out.variable(self._phi_variable(instr.value), type_)
            self._define(instr.value, f"load {type_}, {variable}")
        elif expression := self.translate(instr):
            self._define(instr.value, expression)

    def _write_terminator(self, block: Block) -> None:
        """Send the block's lanes on to its successors. The caller of `write_blocks` stores what is returned."""
        out = self.out
        terminator = block.terminator
        if isinstance(terminator, Jump):
            self._write_edge(block.label, terminator.target, self._mask)
        elif isinstance(terminator, Branch):
            condition = self.reference(terminator.condition)
            taken = out.intersection(self._mask, condition)
            not_taken = out.intersection(self._mask, out.complement(condition))
            self._write_edge(block.label, terminator.if_true, taken)
            self._write_edge(block.label, terminator.if_false, not_taken)
            if block.label in self._analysis.uniform_loops:
                self._write_uniform_exit(block.label, terminator)

    def _write_uniform_exit(self, header: int, test: Branch) -> None:
        """Write a real branch out of a loop that all lanes leave together, to avoid a last pass under an empty mask."""
        with self.out.using_lanes(1):
            condition = self.reference(test.condition)
        if_true, if_false = ("turn" if target in self._loops[header] else "left" for target in test.targets)
        self.out.write(f"br i1 {condition}, label %{if_true}.{header}, label %{if_false}.{header}")
        self.out.label(f"turn.{header}")

    def _write_edge(self, source: int, target: int, mask: str) -> None:
        """Let the lanes of `mask` arrive at the block `target`, and hand their operands to its phis."""
        self.out.add_lanes(f"reach.{target}", mask)
        for phi, operand in self.function.block[target].edge_copies(source):
            phi_mask = mask if self._must_spare_other_lanes(phi, source, target) else None
            with self.out.using_lanes(self._lanes_of(phi)):
                self.out.assign(self._phi_variable(phi), self.typed(operand), phi_mask)

    def _must_spare_other_lanes(self, phi: Value, source: int, target: int) -> bool:
        """Tell whether this edge must assign to the phi's variable under a mask.

        It must if the variable may already hold operands that other lanes brought and still need.
        """
        if phi in self._analysis.uniform:
            return False
        # An edge that leaves a loop is passed again and again, by other lanes each time.
        if any(source in body and target not in body for body in self._loops.values()):
            return True
        # Nothing has been assigned before the first edge, and every lane that stays in a loop takes its only back edge.
        is_first_edge = self._phi_variable(phi) not in self.out.variables
        is_back_edge = source in self._loops.get(target, ())
        is_only_back_edge = is_back_edge and len(self.function.definition[phi].args) == 2
        return not (is_first_edge or is_only_back_edge)

    def _phi_variable(self, phi: Value) -> str:
        """Name the variable in which the edges into a block leave the operand of one of its phis."""
        return f"{self.names[phi]}.arrives"

    def stop_if(self, failed: str, instr: Instr) -> None:
        """Mark the active lanes in which `failed` holds, so that the scalar code runs them again."""
        test = None
        if isinstance(instr, Expect) and isinstance(instr.condition, Value):
            test = self.function.definition.get(instr.condition)
        # The operands of a comparison in another block may not have been kept for this one.
        if isinstance(test, Comparison) and test.left.type.is_float and self._is_at_hand(test.value):
            if number := self._tested_for_finiteness(test):
                self._expected_finite.setdefault(number.type, []).append(self.typed(number))
            else:
                self.failed.add_unless(test.op, test.left.type, list(map(self.typed, test.args)), self._mask)
        else:
            self.failed.add(self.out.intersection(self._mask, failed))

    def _tested_for_finiteness(self, test: Comparison) -> Operand | None:
        """Return x if the comparison is |x| <= the format's largest number, and this block has x."""
        size, bound = test.args
        if (
            test.op != "le"
            or bound != Const(size.type.format.largest, size.type)
            or not isinstance(size, Value)
        ):
            return None
        source = self.function.definition.get(size)
        return source.args[0] if source and source.op == "fabs" and self._is_at_hand(size) else None

    def _is_at_hand(self, value: Value) -> bool:
        return self.function.home[value] == self._label

    def tick(self, instr: Tick) -> None:
        """Spend the most steps that any lane asks for, from one allowance that all lanes share.

        If it runs out, the lanes fail, and each is run again with an allowance of its own.
        """
        out = self.out
        ints = out.type(I64)
        asked = out.temporary(
            f"select {out.mask_type} {self._mask}, {self.typed(instr.steps)}, {ints} zeroinitializer"
        )
        largest = out.call("i64", f"llvm.vector.reduce.umax.{out.suffix(I64)}", [Typed(ints, asked)])
        steps = str(instr.steps.value) if isinstance(instr.steps, Const) else out.temporary(largest)
        earlier = out.read("steps.spent", "i64")
        spent = out.temporary(out.call("i64", "llvm.uadd.sat.i64", [Typed(I64, earlier), Typed(I64, steps)]))
        out.assign("steps.spent", Typed(I64, spent))
        exhausted = out.temporary(f"icmp ugt i64 {spent}, %steps.limit")
        self.stop_if(out.splat(BOOL, exhausted), instr)

    def alloca(self, instr: Alloca) -> None:
        assert instr.count is not None, "A local array of a run-time size does not suit SIMD."
        define_local_array(self.out, self.reference(instr.value), instr.element_type, instr.count)

    def load(self, instr: Load) -> str:
        type_ = instr.value.type
        source = self.function.definition.get(instr.pointer) if isinstance(instr.pointer, Value) else None
        if isinstance(source, Table) and 0 < len(source.values) <= MAX_SELECTED_ENTRIES:
            return selected_entry(self.out, source, self.reference(instr.index))
        mask = self.failed.removed_from(self._mask)
        if instr.pointer in self._array_arguments:
            return self.argument_memory.load(self._argument_element(instr), mask)
        return self.out.gather(type_, self._local_addresses(instr, type_), mask)

    def store(self, instr: Store) -> None:
        type_ = instr.stored.type
        values = self.typed(instr.stored)
        mask = self.failed.removed_from(self._mask)
        if instr.pointer in self._array_arguments:
            self.argument_memory.store(self._argument_element(instr), values, mask)
        else:
            self.out.scatter(type_, values.text, self._local_addresses(instr, type_), mask)

    def _argument_element(self, access: Load | Store) -> ArgumentElement:
        array = self._array_arguments[access.pointer]
        assert isinstance(access.index, Const)
        return ArgumentElement(self.names[array.value], int(access.index.value), array.type, array.written)

    def _local_addresses(self, access: Load | Store, element_type: Type) -> Typed:
        """Return each lane's address in a table, which all lanes share, or in a local array of vectors."""
        indices = self.reference(access.index)
        if access.pointer not in self.tables:
            indices = interleaved_indices(self.out, indices)
        return self.out.addresses(element_type, self.reference(access.pointer), indices)
