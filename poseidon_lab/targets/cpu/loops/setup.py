"""The code in front of a loop's vectors: it computes the invariants, and how many passes the vectors may run."""

from collections.abc import Iterable, Mapping

from poseidon_lab.emit.llvm.emitter import Emitter
from poseidon_lab.emit.llvm.writer import Typed, number
from poseidon_lab.ir.instructions import Comparison, Instr, Phi, Table
from poseidon_lab.ir.types import I64
from poseidon_lab.ir.values import Const, Operand, Value
from poseidon_lab.targets.cpu.loops.scalars import Scalars
from poseidon_lab.targets.cpu.loops.writer import RARELY, LoopWriter
from poseidon_lab.targets.simd_loops.dependences import Separation
from poseidon_lab.targets.simd_loops.linear import MOST_PASSES, SMALL, ZERO, Linear, Progression
from poseidon_lab.targets.simd_loops.planning import SimdLoop


class Setup:
    """Writes the invariants and the progressions' values in the next pass. `state` has the header's phis before it."""

    def __init__(self, host: Emitter, out: LoopWriter, loop: SimdLoop, state: Mapping[Value, str]) -> None:
        self._host = host
        self._out = out
        self._loop = loop
        self._values = dict(state)
        scalars = Scalars(host, out, self.value)
        for _, instr in loop.body.instructions():
            if isinstance(instr, Table):
                host.translate(instr)
            elif instr.result and not isinstance(instr, Phi) and self._is_known_ahead(instr):
                self._values[instr.result] = scalars.run(instr) or ""
        self._overflows = scalars.failures

    def _is_known_ahead(self, instr: Instr) -> bool:
        """Tell whether the result is an invariant, a progression, or a comparison on which a progression may rest."""
        progressions = self._loop.progressions
        if isinstance(instr, Comparison) and all(map(progressions.of, instr.args)):
            return True
        return progressions.is_invariant(instr.value) or progressions.of(instr.value) is not None

    def value(self, operand: Operand) -> str:
        """Return an invariant, or a progression's value in the first pass."""
        if isinstance(operand, Const):
            return number(operand)
        return self._values.get(operand) or self._host.reference(operand)

    def sum(self, linear: Linear) -> str:
        out = self._out
        total = str(linear.constant)
        for value, coefficient in linear.terms:
            total = out.integer("add", out.integer("mul", self.value(value), coefficient), total)
        return total

    def in_pass(self, progression: Progression, number: str) -> str:
        """Return the progression's value in the pass of that number."""
        growth = self._out.integer("mul", self.sum(progression.stride), number)
        return self._out.integer("add", self.sum(progression.first), growth)

    def write_count(self, variable: str, too_short: str, refused: str) -> None:
        """Store in the variable how many passes may run as SIMD code.

        This branches to `too_short` if the loop has too few passes left, and to `refused` if a test fails.
        """
        out = self._out
        bounds = self._loop.bounds
        count = self._least_room(bounds.own)
        out.leave_if(out.test("ult", count, self._loop.least_passes), too_short, hint="")
        out.assign(variable, Typed(I64, count))
        # One test shows that the other bounds last as long, as they nearly always do.
        last = out.integer("sub", count, 1)
        falling = [each for each in bounds.not_negative if each.falls and each not in bounds.own]
        with out.only_if(self._any_negative(self.in_pass(each, last) for each in falling), RARELY):
            fewer = self._least_room(bounds.not_negative)
            out.leave_if(out.test("ult", fewer, self._loop.least_passes), refused, hint="")
            out.assign(variable, Typed(I64, fewer))
        out.leave_if(out.negation(self._may_run(out.read(variable, I64))), refused)

    def _any_negative(self, integers: Iterable[str]) -> str:
        bits = "0"
        for integer in integers:
            bits = self._out.integer("or", bits, integer)
        return self._out.test("slt", bits, 0)

    def _least_room(self, not_negative: Iterable[Progression]) -> str:
        """Return the most passes in which these progressions stay above -1, and the bounds' others away from 0."""
        out = self._out
        count = str(MOST_PASSES)
        for progression in [each for each in not_negative if each.falls]:
            room = out.extreme("smax", self.sum(progression.first - progression.stride), 0)
            count = out.extreme("umin", count, out.integer("udiv", room, -progression.stride.constant))
        for progression in self._loop.bounds.not_zero:
            if progression.stride != ZERO:
                step = progression.stride.constant
                # If the progression moves away from 0, this is negative, which is huge without a sign.
                room = self.sum(progression.first * (-1 if step > 0 else 1))
                count = out.extreme("umin", count, out.integer("udiv", room, abs(step)))
        return count

    def _may_run(self, count: str) -> str:
        """Return a truth value that says whether so many passes may run as SIMD code."""
        out = self._out
        bounds = self._loop.bounds
        dependences = self._loop.dependences
        last = out.integer("sub", count, 1)
        tests = [self._all_small(), out.negation(out.any_of(self._overflows))]
        for condition, outcome in bounds.truths:
            tests.append(self.value(condition) if outcome else out.negation(self.value(condition)))
        # The count has seen to the falling bounds. Any other is least in the first pass, or else in the last.
        ends = [self.sum(each.first) for each in bounds.not_negative if not each.falls]
        ends += [self.in_pass(each, last) for each in bounds.not_negative if not each.stride.is_constant]
        tests.append(out.negation(self._any_negative(ends)))
        if steps := self._loop.body.steps_per_pass:
            left = out.temporary("load i64, ptr %steps.left")
            tests.append(out.test("sle", count, out.integer("udiv", left, steps)))
        tests += [out.test("ne", self.sum(each.first), 0) for each in bounds.not_zero if each.stride == ZERO]
        tests += [out.test("ne", self.sum(each.stride), 0) for each in dependences.moving]
        tests += [self._stay_apart(separation, last) for separation in dependences.separations]
        for cycle in dependences.cycles.values():
            # No vector may straddle the end of the cycle.
            misalignment = out.integer("and", self.sum(cycle.counter.first), self._loop.lanes - 1)
            tests.append(out.test("eq", misalignment, 0))
        return out.all_of(tests)

    def _all_small(self) -> str:
        """Test that the values are small on which the reasoning about sums rests."""
        out = self._out
        loop = self._loop
        values = loop.bounds.small | {value for value in loop.carried.reductions if value.type is I64}
        for separation in loop.dependences.separations:
            values.update(separation.stored.values + separation.other.values)
        for _, instr in loop.body.instructions():
            if instr.result and (stride := loop.strides.stride(instr.result)):
                values.update(stride.values)
        bits = "0"
        for value in sorted(values, key=lambda value: value.id):
            bits = out.integer("or", bits, out.integer("add", self.value(value), SMALL))
        return out.test("ult", bits, 2 * SMALL)

    def _stay_apart(self, separation: Separation, last: str) -> str:
        out = self._out
        stored, other = separation.stored, separation.other
        if stored.stride != other.stride:
            lowest, highest = self._span(stored, last)
            other_lowest, other_highest = self._span(other, last)
            return out.any_of(
                [out.test("slt", highest, other_lowest), out.test("slt", other_highest, lowest)]
            )
        gap = self.sum(stored.first - other.first)
        stride = self.sum(stored.stride)
        gap_size, stride_size = self._size(gap), self._size(stride)
        is_far = out.test("sge", gap_size, out.integer("mul", stride_size, self._loop.lanes))
        is_harmless = [is_far]
        # Two accesses that are less than a stride apart can meet only in the same pass.
        is_near = out.test("slt", gap_size, stride_size)
        is_other_element = out.test("ne", gap, 0)
        is_harmless.append(is_near if separation.may_coincide else out.all_of([is_near, is_other_element]))
        if not separation.other_is_store:
            signs_differ = out.test("slt", out.integer("xor", gap, stride), 0)
            reads_ahead = out.all_of([signs_differ, is_other_element])
            is_harmless.append(reads_ahead)
        return out.any_of(is_harmless)

    def _span(self, progression: Progression, last: str) -> tuple[str, str]:
        ends = self.sum(progression.first), self.in_pass(progression, last)
        return self._out.extreme("smin", *ends), self._out.extreme("smax", *ends)

    def _size(self, integer: str) -> str:
        return self._out.extreme("smax", integer, self._out.integer("sub", 0, integer))
