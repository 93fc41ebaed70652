"""Translates the instructions of a loop's body for one vector of passes."""

from dataclasses import replace

from poseidon_lab.emit.llvm import arithmetic
from poseidon_lab.emit.llvm.emitter import Emitter
from poseidon_lab.emit.llvm.writer import Typed
from poseidon_lab.ir.instructions import (
    CHECKED,
    Alloca,
    Cast,
    Check,
    Comparison,
    Instr,
    Load,
    Store,
    Table,
    Tick,
)
from poseidon_lab.ir.types import I64, PTR
from poseidon_lab.ir.values import Const, Operand
from poseidon_lab.targets.cpu.loops.memory import Memory
from poseidon_lab.targets.cpu.loops.values import Values
from poseidon_lab.targets.cpu.loops.writer import RARELY, LoopWriter
from poseidon_lab.targets.cpu.vectorizer.writer import ALL_LANES
from poseidon_lab.targets.simd_loops.planning import SimdLoop

# This variable has the steps that the kernel will have left if the vector is not dropped.
STEPS_LEFT = "steps"
# A lane that asks for more steps than this is left to the scalar code, so that no sum of steps overflows.
_MOST_STEPS = 2**48
# Integers up to this size can grow by a small stride in each lane without overflowing.
_FAR_FROM_OVERFLOW = 2**61


class Instructions(Emitter):
    """Writes instructions under masks. Where an active lane would stop, it branches to the label `dropped`."""

    out: LoopWriter

    def __init__(
        self, host: Emitter, out: LoopWriter, loop: SimdLoop, values: Values, memory: Memory, dropped: str
    ) -> None:
        super().__init__(host.function, out, host.names)
        self.tables = host.tables
        self._loop = loop
        self._values = values
        self._memory = memory
        self._dropped = dropped
        self._mask = ALL_LANES

    def write(self, instr: Instr, mask: str) -> None:
        self._mask = mask
        progressions = self._loop.progressions
        result = instr.result
        if isinstance(instr, Table) or (
            result and (progressions.is_invariant(result) or progressions.of(result))
        ):
            return
        if isinstance(instr, Check):
            self._check(instr)
        elif isinstance(instr, Store):
            self.store(instr)
        elif isinstance(instr, Tick):
            self.tick(instr)
        else:
            self._values.define(instr.value, self._result(instr), mask)

    def _result(self, instr: Instr) -> str:
        out = self.out
        loop = self._loop
        if isinstance(instr, Load):
            return self.load(instr)
        cycle = loop.dependences.cycles.get(instr.value)
        if cycle and cycle.period == out.width:
            # With a constant index, LLVM keeps the partial results in registers.
            return "0"
        if self._values.is_scalar(instr.value):
            with out.using_lanes(1):
                return out.temporary(self.translate(instr) or "")
        if isinstance(instr, Cast) and (converted := self._quick_cast(instr)):
            return converted
        if instr.value in loop.carried.reduced:
            # A count that starts small cannot overflow.
            instr = replace(instr, flags=instr.flags - {CHECKED})
        return out.temporary(self.translate(instr) or "")

    def active_lanes(self) -> str:
        return self._mask

    def reference(self, operand: Operand) -> str:
        if isinstance(operand, Const) or operand.type is PTR:
            return super().reference(operand)
        return self._values.natural(operand) if self.out.lanes == 1 else self._values.vector(operand)

    def load(self, instr: Load) -> str:
        return self._memory.load(instr, self._mask)

    def store(self, instr: Store) -> None:
        self._memory.store(instr, self._mask)

    def alloca(self, instr: Alloca) -> None:
        raise AssertionError("A loop that makes an array stays scalar.")

    def stop_if(self, failed: str, instr: Instr) -> None:
        out = self.out
        if out.lanes == 1:
            out.leave_if(out.all_of([failed, out.any_lane(self._mask)]), self._dropped)
        else:
            out.leave_if(out.any_lane(out.intersection(self._mask, failed)), self._dropped)

    def _check(self, instr: Check) -> None:
        out = self.out
        values = self._values
        if instr.condition in self._loop.bounds.settled:
            return
        if values.is_scalar(instr.condition):
            with out.using_lanes(1):
                self.translate(instr)
            return
        test = self.function.definition_of(instr.condition)
        is_monotone = isinstance(test, Comparison) and test.op not in ("eq", "ne")
        if not is_monotone or not all(map(values.is_scalar, test.args if test else ())):
            self.translate(instr)
            return
        assert isinstance(test, Comparison)
        failed = out.complement(values.vector(instr.condition))
        with out.only_if(out.negation(self._holds_at_both_ends(test)), RARELY):
            self.stop_if(failed, instr)

    def _holds_at_both_ends(self, test: Comparison) -> str:
        """Compare two evenly spaced integers in the first and in the last lane, which vouch for those between."""
        out = self.out
        outcomes = []
        for lane in (0, out.width - 1):
            operands = [Typed(I64, self._values.in_lane(operand, lane)) for operand in test.args]
            outcomes.append(out.temporary(arithmetic.comparison(test.op, I64, operands)))
        for operand in test.args:
            if not self._loop.strides.is_uniform(operand):
                biased = out.integer("add", self._values.natural(operand), _FAR_FROM_OVERFLOW)
                outcomes.append(out.test("ult", biased, 2 * _FAR_FROM_OVERFLOW))
        return out.all_of(outcomes)

    def tick(self, instr: Tick) -> None:
        """Spend the steps of all the lanes, as the scalar code would spend them one pass after another."""
        out = self.out
        if self._loop.body.steps_per_pass is not None:
            # The gate spends these for all the vectors at once.
            return
        if self._loop.strides.is_uniform(instr.steps):
            steps = self._values.natural(instr.steps)
            with out.using_lanes(1):
                self.stop_if(out.test("ugt", steps, _MOST_STEPS), instr)
            spent = out.integer("mul", steps, out.count_lanes(self._mask))
        else:
            steps_of_lanes = self.typed(instr.steps)
            self.stop_if(out.temporary(f"icmp ugt {steps_of_lanes}, {out.literal(I64, _MOST_STEPS)}"), instr)
            spent = self.reduced("add", instr.steps, self._mask, Const(0, I64))
        left = out.integer("sub", out.read(STEPS_LEFT, I64), spent)
        out.leave_if(out.test("slt", left, 0), self._dropped)
        out.assign(STEPS_LEFT, Typed(I64, left))

    def reduced(self, opcode: str, operand: Operand, mask: str, identity: Const) -> str:
        """Combine the mask's lanes of an integer or a truth value into one scalar."""
        out = self.out
        terms = out.temporary(f"select {out.mask_type} {mask}, {self.typed(operand)}, {self.typed(identity)}")
        intrinsic = f"llvm.vector.reduce.{opcode}.{out.suffix(operand.type)}"
        return out.temporary(out.call(operand.type, intrinsic, [Typed(out.vector(operand.type), terms)]))

    def _quick_cast(self, instr: Cast) -> str | None:
        """Convert between floats and 64-bit integers by a detour, where there is one. AVX2 would go lane by lane."""
        out = self.out
        source, type_ = instr.operand.type, instr.value.type
        if source.is_float and type_ is I64:
            operand = self.typed(instr.operand)
            size = out.temporary(out.call(operand.type, f"llvm.fabs.{out.suffix(source)}", [operand]))
            limit = out.constant(Const(2.0**31, source))
            self.stop_if(out.temporary(f"fcmp uge {operand.type} {size}, {limit}"), instr)
            narrow = out.temporary(f"fptosi {operand} to {out.vector('i32')}")
            # An idle lane may hold anything, and its conversion is then poison.
            frozen = out.temporary(f"freeze {out.vector('i32')} {narrow}")
            return out.temporary(f"sext {out.vector('i32')} {frozen} to {out.vector(I64)}")
        if not self._loop.progressions.of(instr.operand):
            return None
        # The bounds keep such a progression within 32 bits.
        ints = out.vector("i32")
        first, stride = (
            out.splat("i32", out.temporary(f"trunc i64 {integer} to i32"))
            for integer in (self._values.natural(instr.operand), self._values.stride(instr.operand))
        )
        offsets = out.temporary(f"mul {ints} {stride}, {out.lane_numbers('i32')}")
        narrow = out.temporary(f"add {ints} {first}, {offsets}")
        return out.temporary(f"sitofp {ints} {narrow} to {out.vector(type_)}")
