"""Rewrites a kernel so that a pool of threads runs the passes of its independent loops."""

from collections.abc import Mapping
from typing import Protocol

from poseidon_lab.emit.llvm.emitter import lowered
from poseidon_lab.ir import cfg
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.counted_loops import CountedLoop, counted_loop
from poseidon_lab.ir.function import Function, calls
from poseidon_lab.ir.instructions import Call, Instr, IntegerOperation, Phi, Terminator
from poseidon_lab.ir.nests import LoopNest
from poseidon_lab.ir.routines import DONE, Routine
from poseidon_lab.ir.stops import Stops
from poseidon_lab.ir.types import BOOL, F32, F64, I64, PTR
from poseidon_lab.ir.values import Const, Operand, integer
from poseidon_lab.targets.cpu.nests.product_kernel import TiledProduct
from poseidon_lab.targets.cpu.parallel.independence import LEAST_WORK, emit_test
from poseidon_lab.targets.cpu.parallel.pieces import Piece, piece_of
from poseidon_lab.targets.cpu.parallel.products import emit_product_test, product_piece
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.cpu.threads import work_of

# A piece gets each input as one word. Beyond this many, it has more arguments than a program may have.
_MOST_INPUTS = 300


class Pool(Protocol):
    """The threads that the divided function will run on: those of the JIT, or those of a package."""

    def emit_threads(self, builder: Builder) -> Operand:
        """Return the number of threads, which may be known only at run time."""

    def routine_for(self, piece: Function) -> Routine:
        """Return the routine that takes a piece's inputs and the number of passes, and runs them all."""


class Divider:
    """Puts a test, and a call of the pool, in front of each loop of a program that may be divided."""

    def __init__(self, program: CpuProgram, pool: Pool) -> None:
        self._pool = pool
        scheduled = program.schedule(for_threads=True)
        function = lowered(scheduled)
        self._builder = Builder.editing(function)
        self.has_pieces = False
        # By its id, this has each instruction that can stop the new function, with the program's that it stands for.
        stops = zip(Stops(function).instrs, Stops(scheduled).instrs, strict=True)
        self._origins: dict[int, Instr | None] = {id(ours): theirs for ours, theirs in stops}
        for header in cfg.loops(function):
            nest = LoopNest(function, header)
            if (loop := _candidate(nest)) and not _follows_product(nest):
                self._divide(nest, loop)
        for call in calls(function):
            if isinstance(call.routine, TiledProduct):
                self._divide_product(call)
        self.function = self._builder.finish(function.name, function.results)
        self.stops = _OriginalStops(self.function, self._origins)

    def _divide(self, nest: LoopNest, loop: CountedLoop) -> None:
        builder = self._builder
        before = loop.blocks.preheader
        builder.current = testing = builder.new_block()
        division = emit_test(builder, nest, loop)
        if not division:
            # Nothing leads to the new block.
            return
        dividing, whole = builder.branch(division.is_worthwhile)
        builder.current = whole
        builder.jump(loop.blocks.header)
        builder.rename_predecessor(loop.blocks.header, before, whole)
        builder.current = before
        builder.blocks[before].pop()
        builder.jump(testing)

        builder.current = dividing
        self._emit_call(piece_of(nest), division.passes)
        builder.jump(loop.blocks.after)
        for phi in [instr for instr in builder.blocks[loop.blocks.after] if isinstance(instr, Phi)]:
            builder.extend_phi(loop.blocks.after, phi.value, phi.operand_from(loop.blocks.exiting))

    def _divide_product(self, call: Call) -> None:
        """Divide the rows of a large product, in place of calling the tiled kernel once."""
        builder = self._builder
        label = next(
            label for label, instrs in builder.blocks.items() if any(each is call for each in instrs)
        )
        instrs = builder.blocks[label]
        position = next(position for position, each in enumerate(instrs) if each is call)
        rest = instrs[position + 1 :]
        del instrs[position:]
        builder.current = label
        division = emit_product_test(builder, call, self._pool.emit_threads(builder))

        def divided() -> list[Operand]:
            self._emit_call(product_piece(call, division.passes), division.passes)
            return [integer(DONE)]

        (status,) = builder.choose(
            division.is_worthwhile, divided, lambda: [builder.call(call.routine, *call.args)]
        )
        builder.append(IntegerOperation("iadd", (status, integer(0)), call.value))
        builder.blocks[builder.current] += rest
        terminator = rest[-1]
        assert isinstance(terminator, Terminator)
        for target in terminator.targets:
            builder.rename_predecessor(target, label, builder.current)

    def _emit_call(self, piece: Piece, count: Operand) -> None:
        """Have the pool run the loop, and stop wherever the earliest piece that stopped did."""
        builder = self._builder
        self.has_pieces = True
        status = builder.call(self._pool.routine_for(piece.function), *piece.inputs, count)
        # A piece of a product has a check of its own, which fails only for want of memory.
        stops = Stops(piece.function).instrs
        origins = {number: self._origins.get(id(instr)) for number, instr in enumerate(stops, 1)}
        for number, origin in (origins | {Stops.NO_MEMORY: None}).items():
            builder.check(builder.operation("ne", status, integer(number)), "a piece has stopped")
            self._origins[id(builder.blocks[builder.current][-1])] = origin


def _candidate(nest: LoopNest) -> CountedLoop | None:
    """Describe the loop, if it can be cut out and carries nothing but its counters from pass to pass."""
    assert nest.header is not None
    if nest.obstacle or any(isinstance(instr, Call) for instr in nest.instrs):
        return None
    if len(nest.inputs) > _MOST_INPUTS or any(
        each.type not in (F64, F32, I64, BOOL, PTR) for each in nest.inputs
    ):
        return None
    loop = counted_loop(nest.function, nest.header)
    return loop if loop and not _is_surely_small(nest) else None


def _follows_product(nest: LoopNest) -> bool:
    """Tell whether the loop only stands in for a tiled product that is too small for its kernel."""
    function = nest.function
    predecessors = cfg.predecessors(function)
    for header, body in cfg.loops(function).items():
        if nest.header in body:
            before = [label for label in predecessors[header] if label not in body]
            deciding = [function.block[label] for each in before for label in predecessors[each]]
            routines = [each.routine for block in deciding for each in block.instrs if isinstance(each, Call)]
            if any(isinstance(routine, TiledProduct) for routine in routines):
                return True
    return False


def _is_surely_small(nest: LoopNest) -> bool:
    """Tell whether all the nest's loops have constant counts, which come to too little work for threads."""
    work = float(work_of(nest.instrs))
    for header in nest.blocks & cfg.loops(nest.function).keys():
        loop = counted_loop(nest.function, header, may_carry=True)
        if not loop:
            return False
        start, limit = loop.test.counter.start, loop.test.instr.args[1]
        if not isinstance(start, Const) or not isinstance(limit, Const):
            return False
        work *= max(limit.value - start.value, 1)
    return work < LEAST_WORK


class _OriginalStops(Stops):
    """Decodes the statuses of a divided function to the instructions of the function as it was."""

    def __init__(self, divided: Function, origins: Mapping[int, Instr | None]) -> None:
        super().__init__(divided)
        self._origins = origins

    def decode(self, status: int) -> tuple[int, Instr | None]:
        point, instr = super().decode(status)
        return point, self._origins[id(instr)] if instr else None


def as_it_is(function: Function) -> CpuProgram:
    """Return a program for a function whose loops have been rearranged already."""
    program = CpuProgram(function)
    program.scheduled_function = function
    return program
