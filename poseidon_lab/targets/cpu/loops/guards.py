"""Guards in wide vectors, which have no code for the lanes that fail one."""

from poseidon_lab.emit.llvm.writer import Typed
from poseidon_lab.ir.instructions import Comparison, Instr, Logic
from poseidon_lab.ir.types import FORMATS, Type
from poseidon_lab.ir.values import Const, Operand
from poseidon_lab.targets.cpu.loops.values import Values
from poseidon_lab.targets.cpu.loops.writer import LoopWriter
from poseidon_lab.targets.cpu.vectorizer.writer import ALL_LANES
from poseidon_lab.targets.simd_loops.planning import SimdLoop

# This variable gathers the lanes that have failed.
_FAILED = "guards.failed"


class Guards:
    """Gathers the outcomes of a vector's guards, so that one branch to the label `missed` serves them all."""

    def __init__(self, out: LoopWriter, loop: SimdLoop, values: Values, missed: str) -> None:
        self._out = out
        self._loop = loop
        self._values = values
        self._missed = missed
        self._type = out.folded("zeroinitializer").type
        # The keys are the formats of the values that have been expected to be finite.
        self._finite_types: dict[Type, None] = {}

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
            return
        if outcome and mask == ALL_LANES and (tested := self._tested_for_being_finite(instr)):
            self._expect_finite(tested)
            return
        failing = values.vector(condition)
        if outcome:
            failing = out.temporary(f"xor {out.mask_type} {failing}, {ALL_LANES}")
        folded = out.folded(out.intersection(mask, failing))
        union = out.temporary(f"or {folded}, {out.read(_FAILED, self._type)}")
        out.assign(_FAILED, Typed(self._type, union))

    def _tested_for_being_finite(self, instr: Instr | None) -> Operand | None:
        """Return x if the instruction is `abs(x) <= the largest float`."""
        if not isinstance(instr, Comparison) or instr.op != "le" or instr.left.type not in FORMATS:
            return None
        size = self._loop.body.function.definition_of(instr.left)
        is_largest = isinstance(instr.right, Const) and instr.right.value == instr.left.type.format.largest
        if not size or size.op != "fabs" or not is_largest or size.value in self._loop.strides.live_out:
            return None
        return None if self._values.is_scalar(size.value) else size.args[0]

    def _expect_finite(self, operand: Operand) -> None:
        """Add 0 times the operand to a register, which then holds a NaN unless all such operands are finite.

        Most results have this guard, and it takes one instruction where a comparison takes three.
        """
        out = self._out
        type_ = operand.type
        count = self._loop.register_lanes
        vector = Typed(out.vector(type_), self._values.vector(operand))
        self._finite_types[type_] = None
        with out.using_lanes(count):
            register = out.type(type_)
            total = out.read(f"guards.{type_}", register)
            for start in range(0, out.width, count):
                part = out.shuffle(vector, "poison", range(start, start + count))
                operands = [Typed(register, text) for text in (part, "zeroinitializer", total)]
                total = out.temporary(out.call(register, f"llvm.fmuladd.{out.suffix(type_)}", operands))
            out.assign(f"guards.{type_}", Typed(register, total))

    def test(self) -> None:
        """Drop the vector if any lane has failed so far."""
        out = self._out
        count = self._loop.register_lanes
        outcomes = [out.any_folded(Typed(self._type, out.read(_FAILED, self._type)))]
        for type_ in self._finite_types:
            register = f"<{count} x {type_}>"
            total = out.read(f"guards.{type_}", register)
            is_nan = out.temporary(f"fcmp uno {register} {total}, zeroinitializer")
            bits = out.temporary(f"bitcast <{count} x i1> {is_nan} to i{count}")
            outcomes.append(out.temporary(f"icmp ne i{count} {bits}, 0"))
        out.leave_if(out.any_of(outcomes), self._missed)
