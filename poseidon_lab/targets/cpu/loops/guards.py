"""Guards in wide vectors, which have no code for the lanes that fail one."""

from poseidon_lab.emit.llvm.writer import Typed
from poseidon_lab.ir.instructions import Comparison, Logic
from poseidon_lab.ir.types import FORMATS
from poseidon_lab.ir.values import Operand
from poseidon_lab.targets.cpu.loops.values import Values
from poseidon_lab.targets.cpu.loops.writer import LoopWriter
from poseidon_lab.targets.cpu.vectorizer.failures import FailedLanes
from poseidon_lab.targets.simd_loops.planning import SimdLoop


class Guards:
    """Gathers the outcomes of a vector's guards, so that one branch to the label `missed` serves them all."""

    def __init__(self, out: LoopWriter, loop: SimdLoop, values: Values, missed: str) -> None:
        self._out = out
        self._loop = loop
        self._values = values
        self._missed = missed
        self._failed = FailedLanes(out, loop.vector_bits)
        self._failed.reset()

    def expect(self, condition: Operand, outcome: bool, mask: str) -> None:
        """Record that those of the mask's lanes have failed in which the condition has the other outcome."""
        out = self._out
        values = self._values
        instr = None if values.is_scalar(condition) else self._loop.body.function.definition_of(condition)
        # After an inner loop, a lane has kept the condition that it left with, but not that condition's operands.
        if condition in self._loop.strides.live_out:
            instr = None
        if isinstance(instr, Logic) and instr.op in ("not", "and" if outcome else "or"):
            for operand in instr.args:
                self.expect(operand, outcome != (instr.op == "not"), mask)
        elif isinstance(instr, Comparison) and instr.left.type in FORMATS and outcome:
            operands = [Typed(out.vector(operand.type), values.vector(operand)) for operand in instr.args]
            self._failed.add_unless(instr.op, instr.left.type, operands, mask)
        else:
            holds = values.vector(condition)
            self._failed.add(out.intersection(mask, out.complement(holds) if outcome else holds))

    def test(self) -> None:
        """Drop the vector if any lane has failed so far."""
        self._out.leave_if(self._failed.any(), self._missed)
