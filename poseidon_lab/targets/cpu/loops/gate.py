"""Writes a function as scalar code, with a gate in front of each loop that SIMD code can take forward."""

from collections.abc import Mapping

from poseidon_lab.emit.llvm.scalar import ScalarEmitter
from poseidon_lab.emit.llvm.writer import Typed
from poseidon_lab.ir.function import Block, Function
from poseidon_lab.ir.instructions import Phi
from poseidon_lab.ir.types import I64
from poseidon_lab.ir.values import Value
from poseidon_lab.targets.cpu.loops.setup import Setup
from poseidon_lab.targets.cpu.loops.vectors import Stretch, write_stretch
from poseidon_lab.targets.cpu.loops.writer import AS_WRITTEN, RARELY, LoopWriter
from poseidon_lab.targets.simd_loops.planning import SimdLoop, simd_loops

# This variable has the number of passes that SIMD code is about to run, which may be 0.
_COUNT = "count"
# This one has the number of passes that the scalar loop runs before it goes back to the gate.
_WAIT = "wait"
# This one has the wait after the next attempt that fails. It grows each time, so that failures cost little.
_PATIENCE = "patience"
_PATIENCE_GROWTH = 4


class LoopEmitter(ScalarEmitter):
    """A `ScalarEmitter` for the JIT, whose loops run as SIMD code where they can. It needs `%steps.left`."""

    def __init__(self, function: Function, vector_bits: int) -> None:
        super().__init__(function, is_for_jit=True)
        self.loops = simd_loops(self.function, vector_bits)
        self._gates = {header: _Gate(self, loop) for header, loop in self.loops.items()}

    def after_phis(self, block: Block) -> None:
        if gate := self._gates.get(block.label):
            gate.write_way_back()

    def write_terminator(self, block: Block) -> None:
        gates = [self._gates[target] for target in block.successors if target in self._gates]
        for gate in gates:
            if block.label == gate.loop.body.preheader:
                gate.write()
        super().write_terminator(block)
        if any(block.label == gate.loop.body.latch for gate in gates):
            # The scalar loop runs few passes, so copies of it would only cost time to compile.
            self.out.lines[-1] += f", {AS_WRITTEN}"

    def phi_operand(self, phi: Phi, source: int) -> str:
        gate = self._gates.get(self.function.home[phi.value])
        if gate and source == gate.loop.body.preheader:
            return gate.advanced[phi.value]
        return super().phi_operand(phi, source)


class _Gate:
    """The SIMD code of one loop. It starts from some values of the header's phis, and hands on later ones."""

    def __init__(self, host: ScalarEmitter, loop: SimdLoop) -> None:
        self.loop = loop
        self._host = host
        self._out = LoopWriter(host.out, loop.lanes, f"simd{loop.body.header}")
        self._label = f"{self._out.prefix}.gate"
        # Each phi has a variable, through which its values pass between the two kinds of code.
        values = [phi.value for phi in loop.body.phis]
        self._state = {value: self._out.variable(f"state{value.id}", value.type) for value in values}
        # These are the values with which the scalar loop starts.
        self.advanced: dict[Value, str] = {}
        # A loop with partial results can only be taken up again after a multiple of the lanes.
        self._shortest_wait = Typed(I64, str(loop.lanes if loop.dependences.cycles else 1))

    def write(self) -> None:
        """Write the gate at the end of the loop's preheader."""
        out = self._out
        body = self.loop.body
        out.assign(_PATIENCE, self._shortest_wait)
        self._attempt(
            {phi.value: self._host.reference(phi.operand_from(body.preheader)) for phi in body.phis}
        )

        out.label(self._label)
        scalar, dropped, advance = (f"{out.prefix}.{name}" for name in ("scalar", "dropped", "advance"))
        count = out.read(_COUNT, I64)
        out.leave_if(out.test("eq", count, 0), scalar, hint="")
        out.assign("done", Typed(I64, "0"))
        setup = Setup(self._host, out, self.loop, self._read_state())
        stretch = Stretch(
            self._host, self.loop, setup, count, out.variable("done", I64), self._state, dropped
        )
        write_stretch(stretch, out)
        out.write(f"br label %{advance}")
        out.label(dropped)
        self._back_off()
        out.continue_at(advance)
        self._advance(stretch)
        out.write(f"br label %{scalar}")
        self._host.start_block(scalar)
        self.advanced = self._read_state()

    def write_way_back(self) -> None:
        """Write the start of a scalar pass, which returns to the gate once the wait is over."""
        out = self._out
        back, staying = out.new_label("back"), out.new_label("staying")
        wait = out.read(_WAIT, I64)
        out.assign(_WAIT, Typed(I64, out.integer("sub", wait, 1)))
        out.write(f"br i1 {out.test('eq', wait, 0)}, label %{back}, label %{staying}, {RARELY}")
        out.label(back)
        self._attempt({value: self._host.reference(value) for value in self._state})
        self._host.start_block(staying)

    def _read_state(self) -> dict[Value, str]:
        return {
            value: self._out.temporary(f"load {value.type}, {place}") for value, place in self._state.items()
        }

    def _attempt(self, state: Mapping[Value, str]) -> None:
        """Work out how many passes SIMD code may run from this state, and go to the gate.

        The first attempt has code of its own, in which the starts are mostly constants. So LLVM can hoist much of it
        out of an outer loop.
        """
        out = self._out
        for value, text in state.items():
            out.write(f"store {value.type} {text}, {self._state[value]}")
        too_short, refused, shut = map(out.new_label, ("short", "refused", "shut"))
        Setup(self._host, out, self.loop, state).write_count(_COUNT, too_short, refused)
        # The next scalar pass mostly finds that the loop has ended. If it has not, there is soon another attempt.
        out.assign(_WAIT, self._shortest_wait)
        out.write(f"br label %{self._label}")
        out.label(too_short)
        out.assign(_WAIT, Typed(I64, str(self.loop.lanes)))
        out.write(f"br label %{shut}")
        out.label(refused)
        self._back_off()
        out.continue_at(shut)
        out.assign(_COUNT, Typed(I64, "0"))
        out.write(f"br label %{self._label}")

    def _back_off(self) -> None:
        out = self._out
        patience = out.read(_PATIENCE, I64)
        out.assign(_WAIT, Typed(I64, patience))
        out.assign(_PATIENCE, Typed(I64, out.integer("mul", patience, _PATIENCE_GROWTH)))

    def _advance(self, stretch: Stretch) -> None:
        """Bring the inductions and the kernel's steps to where the passes that are done have left them."""
        out = self._out
        done = out.temporary(f"load i64, {stretch.done}")
        for phi in self.loop.progressions.inductions:
            progression = self.loop.progressions.of(phi.value)
            assert progression
            out.write(f"store i64 {stretch.setup.in_pass(progression, done)}, {self._state[phi.value]}")
        if steps := self.loop.body.steps_per_pass:
            before = out.temporary("load i64, ptr %steps.left")
            left = out.integer("sub", before, out.integer("mul", done, steps))
            out.write(f"store i64 {left}, ptr %steps.left")
