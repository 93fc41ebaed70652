"""Masks for processors that have no mask registers.

LLVM packs a vector of truth values into one register whenever it combines two or keeps one for another block, and
unpacks it at each use. That can take longer than the loop's arithmetic. So each mask here has a twin, a vector of
words as wide as the floats that the loop computes with, and all the work is done on the twins.
"""

from poseidon_lab.emit.llvm import arithmetic
from poseidon_lab.emit.llvm.writer import Typed, Writer
from poseidon_lab.ir.types import F32, F64
from poseidon_lab.targets.cpu.loops.writer import LoopWriter
from poseidon_lab.targets.cpu.vectorizer.writer import ALL_LANES


class WordMaskWriter(LoopWriter):
    """A `LoopWriter` whose registers hold `register_lanes` words of `word_bits` each."""

    def __init__(self, host: Writer, width: int, prefix: str, word_bits: int, register_lanes: int) -> None:
        super().__init__(host, width, prefix)
        self._word = f"i{word_bits}"
        self._words = self.vector(self._word)
        self._float = F32 if word_bits == 32 else F64
        self._register_lanes = register_lanes
        self._twins = {ALL_LANES: f"splat ({self._word} -1)", "zeroinitializer": "zeroinitializer"}

    def _twin(self, mask: str) -> str:
        """Return the mask's words. A fence keeps LLVM from turning new ones back into truth values."""
        if mask in self._twins:
            return self._twins[mask]
        floats = self.vector(self._float)
        filled = self.temporary(f"sext {self.mask_type} {mask} to {self._words}")
        as_floats = Typed(floats, self.temporary(f"bitcast {self._words} {filled} to {floats}"))
        with self.using_lanes(self.width):
            hidden = self.temporary(arithmetic.fence(self, as_floats, self._float))
        return self.temporary(f"bitcast {floats} {hidden} to {self._words}")

    def _mask_of(self, words: str) -> str:
        mask = self.temporary(f"icmp slt {self._words} {words}, zeroinitializer")
        self._twins[mask] = words
        return mask

    def _combined(self, opcode: str, a: str, b: str) -> str:
        return self._mask_of(self.temporary(f"{opcode} {self._words} {self._twin(a)}, {self._twin(b)}"))

    def as_mask(self, truths: str) -> str:
        return truths if truths in self._twins else self._mask_of(self._twin(truths))

    def read_mask(self, name: str) -> str:
        return self._mask_of(self.read(name, self._words))

    def assign_mask(self, name: str, mask: str) -> None:
        self.assign(name, Typed(self._words, self._twin(mask)))

    def union(self, a: str, b: str) -> str:
        return self._combined("or", a, b)

    def intersection(self, a: str, b: str) -> str:
        return self.as_mask(b) if a == ALL_LANES else self._combined("and", a, b)

    def complement(self, mask: str) -> str:
        return self._combined("xor", mask, ALL_LANES)

    def folded(self, mask: str) -> Typed:
        words = Typed(self._words, self._twin(mask))
        count = self._register_lanes
        register = f"<{count} x {self._word}>"
        union = "zeroinitializer"
        for start in range(0, self.width, count):
            part = self.shuffle(words, "poison", range(start, start + count))
            union = self.temporary(f"or {register} {union}, {part}")
        return Typed(register, union)

    def any_folded(self, folded: Typed) -> str:
        count = self._register_lanes
        signs = self.temporary(f"icmp slt {folded}, zeroinitializer")
        bits = self.temporary(f"bitcast <{count} x i1> {signs} to i{count}")
        return self.temporary(f"icmp ne i{count} {bits}, 0")

    def any_lane(self, mask: str) -> str:
        return self.any_folded(self.folded(mask))
