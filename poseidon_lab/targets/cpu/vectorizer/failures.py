"""Keeps track of the lanes that have failed a guard or a check, at the price of one test for each vector.

LLVM would pack the outcome of each comparison, which is spread over several registers, into one. That costs more
than the comparison. So the outcomes are gathered register by register, those of 32-bit values and those of 64-bit
values apart, and only one register is tested in the end.
"""

from collections.abc import Sequence

from poseidon_lab.emit.llvm import arithmetic
from poseidon_lab.emit.llvm.writer import Typed
from poseidon_lab.ir.types import F32, F64, Type
from poseidon_lab.targets.cpu.vectorizer.writer import ALL_LANES, VectorWriter

# Only the processors whose vectors are this wide have mask registers.
_BITS_WITH_MASK_REGISTERS = 512


class FailedLanes:
    """Writes the code that records failed lanes, and that asks for them.

    A variable for each register's worth of lanes says which of them have passed all tests so far. It is a mask if the
    processor has mask registers, and otherwise has all bits set in such a lane.
    """

    def __init__(self, out: VectorWriter, vector_bits: int) -> None:
        self._out = out
        self._vector_bits = vector_bits
        self._has_mask_registers = vector_bits == _BITS_WITH_MASK_REGISTERS

    def reset(self) -> None:
        """Start a vector, in which no lane has failed yet."""
        for type_ in (F32, F64):
            all_set = Typed(self._register(type_), f"splat (i{self._flag_bits(type_)} -1)")
            for variable in self._variables(type_):
                self._out.assign(variable, all_set)

    def add(self, mask: str) -> None:
        """Record that the lanes of `mask` have failed."""
        passed = Typed(self._out.mask_type, self._out.complement(mask))
        self._require(self._split(passed, "i1", F32), F32)

    def add_unless(self, op: str, type_: Type, operands: Sequence[Typed], active: str) -> None:
        """Record that those `active` lanes have failed in which a comparison of floats does not hold."""
        out = self._out
        left, right = (self._split(operand, type_, type_) for operand in operands)
        outcomes = [
            Typed(self._mask_type(type_), out.temporary(arithmetic.comparison(op, type_, pair)))
            for pair in zip(left, right)
        ]
        if active != ALL_LANES:
            idle = self._split(Typed(out.mask_type, out.complement(active)), "i1", type_)
            outcomes = [self._combined("or", pair) for pair in zip(outcomes, idle)]
        self._require(outcomes, type_)

    def add_unless_finite(self, type_: Type, numbers: Sequence[Typed], active: str) -> None:
        """Record that those `active` lanes have failed in which any of the numbers is not finite.

        Just such a number gives NaN when multiplied by 0, so one test of the sum of those products does for all.
        """
        out = self._out
        zero = Typed(out.type(type_), "zeroinitializer")
        total = zero
        for number in numbers:
            step = out.call(zero.type, f"llvm.fmuladd.{out.suffix(type_)}", [number, zero, total])
            total = Typed(zero.type, out.temporary(step))
        self.add_unless("eq", type_, [total, zero], active)

    def removed_from(self, mask: str) -> str:
        """Return the lanes of `mask` that have not failed so far."""
        for type_ in (F32, F64):
            parts = [self._as_mask(register, type_) for register in self._read(type_)]
            count = self._lanes(type_)
            while len(parts) > 1:
                count *= 2
                pairs = zip(parts[::2], parts[1::2])
                parts = [self._shuffled(low, high.text, "i1", range(count)) for low, high in pairs]
            mask = self._out.intersection(mask, parts[0].text)
        return mask

    def mask(self) -> str:
        """Return the mask of the lanes that have failed so far."""
        return self._out.complement(self.removed_from(ALL_LANES))

    def any(self) -> str:
        """Return a scalar truth value that says whether any lane has failed."""
        out = self._out
        outcomes = []
        for type_ in (F32, F64):
            passed = self._as_mask(self._combined("and", self._read(type_)), type_)
            word = f"i{self._lanes(type_)}"
            bits = out.temporary(f"bitcast {passed} to {word}")
            outcomes.append(Typed("i1", out.temporary(f"icmp ne {word} {bits}, -1")))
        return self._combined("or", outcomes).text

    def _require(self, masks: Sequence[Typed], type_: Type) -> None:
        """Let only the lanes of these masks pass. There is one for each register of values in `type_`."""
        for variable, earlier, mask in zip(self._variables(type_), self._read(type_), masks, strict=True):
            passed = mask if self._has_mask_registers else self._filled(mask, type_)
            self._out.assign(variable, self._combined("and", [earlier, passed]))

    def _filled(self, mask: Typed, type_: Type) -> Typed:
        """Return words that have all bits set in the mask's lanes, and that LLVM cannot turn back into a mask."""
        out = self._out
        words = self._register(type_)
        with out.using_lanes(self._lanes(type_)):
            floats = out.type(type_)
            filled = out.temporary(f"sext {mask} to {words}")
            as_floats = Typed(floats, out.temporary(f"bitcast {words} {filled} to {floats}"))
            hidden = out.temporary(arithmetic.fence(out, as_floats, type_))
        return Typed(words, out.temporary(f"bitcast {floats} {hidden} to {words}"))

    def _as_mask(self, register: Typed, type_: Type) -> Typed:
        if self._has_mask_registers:
            return register
        return Typed(self._mask_type(type_), self._out.temporary(f"icmp slt {register}, zeroinitializer"))

    def _combined(self, opcode: str, operands: Sequence[Typed]) -> Typed:
        result, *others = operands
        for other in others:
            result = Typed(result.type, self._out.temporary(f"{opcode} {result}, {other.text}"))
        return result

    def _split(self, vector: Typed, element: str, type_: Type) -> list[Typed]:
        """Return a vector of `element`s in parts, each with the lanes of one register of values in `type_`."""
        count = self._lanes(type_)
        starts = range(0, self._out.width, count)
        return [self._shuffled(vector, "poison", element, range(start, start + count)) for start in starts]

    def _shuffled(self, first: Typed, second: str, element: str, lanes: range) -> Typed:
        """Return these lanes of two vectors of one type, which are numbered as if they were one."""
        positions = ", ".join(f"i32 {lane}" for lane in lanes)
        shuffle = f"shufflevector {first}, {first.type} {second}, <{len(lanes)} x i32> <{positions}>"
        return Typed(f"<{len(lanes)} x {element}>", self._out.temporary(shuffle))

    def _lanes(self, type_: Type) -> int:
        return self._vector_bits // type_.format.bits

    def _mask_type(self, type_: Type) -> str:
        return f"<{self._lanes(type_)} x i1>"

    def _flag_bits(self, type_: Type) -> int:
        return 1 if self._has_mask_registers else type_.format.bits

    def _register(self, type_: Type) -> str:
        return f"<{self._lanes(type_)} x i{self._flag_bits(type_)}>"

    def _variables(self, type_: Type) -> list[str]:
        return [f"lanes.passed.{type_}.{start}" for start in range(0, self._out.width, self._lanes(type_))]

    def _read(self, type_: Type) -> list[Typed]:
        register = self._register(type_)
        return [Typed(register, self._out.read(variable, register)) for variable in self._variables(type_)]
