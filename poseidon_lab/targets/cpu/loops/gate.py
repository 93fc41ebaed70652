"""Writes a function as scalar code, with a gate at the header of each loop that SIMD code can take forward."""

from poseidon_lab.emit.llvm.scalar import ScalarEmitter
from poseidon_lab.emit.llvm.writer import Typed
from poseidon_lab.ir.function import Block, Function
from poseidon_lab.ir.instructions import Load, Phi, Store
from poseidon_lab.ir.types import I64
from poseidon_lab.targets.cpu.loops.setup import Setup
from poseidon_lab.targets.cpu.loops.vectors import Stretch, write_vectors
from poseidon_lab.targets.cpu.loops.writer import RARELY, LoopWriter
from poseidon_lab.targets.simd_loops.planning import SimdLoop, simd_loops

# Scalar code runs fewer passes than this in less time than the tests in front of SIMD code take.
_LEAST_PASSES = 4
# The gate opens when this variable, which counts scalar passes down, is 0.
_WAIT = "wait"
# This variable has the wait after the next attempt that fails. It doubles each time, so that failures cost little.
_PATIENCE = "patience"


class LoopEmitter(ScalarEmitter):
    """A `ScalarEmitter` for the JIT, whose loops run as SIMD code where they can. It needs `%steps.left`."""

    def __init__(self, function: Function, vector_bits: int) -> None:
        super().__init__(function, is_for_jit=True)
        self.loops = simd_loops(self.function, vector_bits)
        self._writers = {
            header: LoopWriter(self.out, loop.lanes, f"simd{header}") for header, loop in self.loops.items()
        }

    def phi_name(self, phi: Phi) -> str:
        name = super().phi_name(phi)
        return f"{name}.at.gate" if self.function.home[phi.value] in self.loops else name

    def after_phis(self, block: Block) -> None:
        if block.label in self.loops:
            self._write_gate(self.loops[block.label], self._writers[block.label])

    def before_terminator(self, block: Block) -> None:
        for header in block.successors:
            if header in self.loops and block.label not in self.loops[header].blocks:
                out = self._writers[header]
                out.assign(_WAIT, Typed(I64, "0"))
                out.assign(_PATIENCE, Typed(I64, str(_shortest_wait(self.loops[header]))))

    def _write_gate(self, loop: SimdLoop, out: LoopWriter) -> None:
        """Let SIMD code change the header's phis, and then give them the names that the scalar code reads."""
        phis = loop.body.phis
        state = {phi.value: out.variable(f"state{phi.value.id}", phi.value.type) for phi in phis}
        for phi in phis:
            out.write(f"store {phi.value.type} {self.phi_name(phi)}, {state[phi.value]}")
        scalar, failed, dropped = (f"{out.prefix}.{name}" for name in ("scalar", "failed", "dropped"))
        out.leave_if(out.test("ne", out.read(_WAIT, I64), 0), scalar, hint="")

        setup = Setup(self, out, loop, {phi.value: self.phi_name(phi) for phi in phis})
        count = setup.pass_count()
        out.leave_if(out.test("ult", count, _LEAST_PASSES), failed, hint="")
        out.leave_if(out.negation(setup.may_run(count)), failed, RARELY)
        out.assign("done", Typed(I64, "0"))
        stretch = Stretch(self, loop, setup, count, out.variable("done", I64), state, dropped)
        self._write_stretch(stretch, out)
        # The next scalar pass mostly finds that the loop has ended. If it has not, the gate soon opens again.
        out.assign(_WAIT, Typed(I64, str(_shortest_wait(loop))))
        out.write(f"br label %{scalar}")

        out.label(dropped)
        _advance_inductions(stretch, out)
        out.continue_at(failed)
        patience = out.read(_PATIENCE, I64)
        out.assign(_WAIT, Typed(I64, patience))
        out.assign(_PATIENCE, Typed(I64, out.integer("add", patience, patience)))
        out.write(f"br label %{scalar}")

        self.start_block(scalar)
        out.assign(_WAIT, Typed(I64, out.integer("sub", out.read(_WAIT, I64), 1)))
        for phi in phis:
            out.write(f"{self.reference(phi.value)} = load {phi.value.type}, {state[phi.value]}")

    def _write_stretch(self, stretch: Stretch, out: LoopWriter) -> None:
        """Run wide vectors, and then single registers. Only contiguous accesses are cheap enough under a mask."""
        loop = stretch.loop
        accesses = [instr for _, instr in loop.body.instructions() if isinstance(instr, Load | Store)]
        is_masked = all(loop.is_contiguous(access) or loop.is_in_order(access) for access in accesses)
        write_vectors(stretch, LoopWriter(self.out, loop.lanes, f"{out.prefix}.wide"), is_masked=False)
        write_vectors(
            stretch, LoopWriter(self.out, loop.register_lanes, f"{out.prefix}.rest"), is_masked=is_masked
        )
        _advance_inductions(stretch, out)


def _advance_inductions(stretch: Stretch, out: LoopWriter) -> None:
    done = out.temporary(f"load i64, {stretch.done}")
    for phi in stretch.loop.progressions.inductions:
        progression = stretch.loop.progressions.of(phi.value)
        assert progression
        out.write(f"store i64 {stretch.setup.in_pass(progression, done)}, {stretch.state[phi.value]}")


def _shortest_wait(loop: SimdLoop) -> int:
    """Return the fewest scalar passes between two attempts. Partial results need a multiple of the lanes."""
    return loop.lanes if loop.dependences.cycles else 1
