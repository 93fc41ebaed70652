"""Writes vector instructions into the text of a scalar function."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from poseidon_lab.emit.llvm.writer import Typed, Writer
from poseidon_lab.ir.types import I64
from poseidon_lab.targets.cpu.vectorizer.writer import ALL_LANES, VectorWriter

RARELY = '!prof !{!"branch_weights", i32 1, i32 999}'
USUALLY = '!prof !{!"branch_weights", i32 999, i32 1}'
# A loop with this mark is neither unrolled nor vectorised again. The numbers lie beyond those that other code uses.
AS_WRITTEN = "!llvm.loop !100"
_AS_WRITTEN_METADATA = """\
!100 = distinct !{!100, !101, !102}
!101 = !{!"llvm.loop.unroll.disable"}
!102 = !{!"llvm.loop.isvectorized", i32 1}"""


class LoopWriter(VectorWriter):
    """Adds to the lines of the `host`. The names of its variables start with `prefix`, which sets them apart."""

    def __init__(self, host: Writer, width: int, prefix: str) -> None:
        super().__init__(width)
        self._host = host
        self.prefix = prefix
        self.lines = host.lines
        self.prologue = host.prologue
        self.declare(_AS_WRITTEN_METADATA)

    def declare(self, declaration: str) -> None:
        self._host.declare(declaration)

    @contextmanager
    def using_lanes(self, lanes: int) -> Iterator[None]:
        before = self.lanes
        self.lanes = lanes
        yield
        self.lanes = before

    def variable(self, name: str, type_: str) -> str:
        name = f"{self.prefix}.{name}"
        if name not in self.variables:
            self.prologue.append(f"  %{name} = alloca {type_}")
        return super().variable(name, type_)

    def vector(self, scalar: str) -> str:
        return f"<{self.width} x {scalar}>"

    def new_label(self, purpose: str) -> str:
        """Return a label that no other line has asked for."""
        return f"{self.prefix}.{purpose}.{len(self.lines)}"

    def continue_at(self, label: str) -> None:
        """End the current block with a jump to a new one."""
        self.write(f"br label %{label}")
        self.label(label)

    def leave_if(self, condition: str, target: str, hint: str = RARELY) -> None:
        """Branch to the target if the condition holds, and else go on in a new block."""
        rest = self.new_label("on")
        self.write(f"br i1 {condition}, label %{target}, label %{rest}" + (f", {hint}" if hint else ""))
        self.label(rest)

    @contextmanager
    def only_if(self, condition: str, hint: str = "") -> Iterator[None]:
        """What is written within the block runs only if the scalar condition holds."""
        inside, after = self.new_label("if"), self.new_label("endif")
        self.write(f"br i1 {condition}, label %{inside}, label %{after}" + (f", {hint}" if hint else ""))
        self.label(inside)
        yield
        self.continue_at(after)

    @contextmanager
    def counting(self, count: str) -> Iterator[str]:
        """What is written within the block runs `count` times, which is at least once. Yields the counter."""
        head = self.new_label("count")
        self.assign(head, Typed(I64, "0"))
        self.continue_at(head + ".head")
        counter = self.read(head, I64)
        yield counter
        following = self.integer("add nuw", counter, 1)
        self.assign(head, Typed(I64, following))
        self.leave_if(self.test("ult", following, count), head + ".head", hint="")

    def integer(self, opcode: str, left: object, right: object) -> str:
        """Write an operation on two scalar integers."""
        return self.temporary(f"{opcode} i64 {left}, {right}")

    def test(self, predicate: str, left: object, right: object) -> str:
        """Write a comparison of two scalar integers."""
        return self.integer(f"icmp {predicate}", left, right)

    def extreme(self, which: str, left: object, right: object) -> str:
        """Write the "smin", "smax" or "umin" of two scalar integers."""
        operands = [Typed(I64, str(left)), Typed(I64, str(right))]
        return self.temporary(self.call(I64, f"llvm.{which}.i64", operands))

    def all_of(self, truths: Iterable[str]) -> str:
        result = "true"
        for truth in truths:
            result = self.temporary(f"and i1 {result}, {truth}")
        return result

    def any_of(self, truths: Iterable[str]) -> str:
        result = "false"
        for truth in truths:
            result = self.temporary(f"or i1 {result}, {truth}")
        return result

    def negation(self, truth: str) -> str:
        return self.temporary(f"xor i1 {truth}, true")

    def intersection(self, a: str, b: str) -> str:
        return b if a == ALL_LANES else super().intersection(a, b)

    def as_mask(self, truths: str) -> str:
        """Return a vector of truth values in the form in which it is cheapest to combine with other masks."""
        return truths

    def folded(self, mask: str) -> Typed:
        """Return a value that is 0 unless the mask has a lane, and that fits one register."""
        return Typed(self.mask_type, mask)

    def any_folded(self, folded: Typed) -> str:
        """Tell whether any of the masks had a lane, given the union of their `folded` values."""
        return self.any_lane(folded.text)

    def lane_numbers(self, scalar: str = I64) -> str:
        """Spell the constant vector 0, 1, 2 and so on."""
        return "<" + ", ".join(f"{scalar} {lane}" for lane in range(self.width)) + ">"

    def count_lanes(self, mask: str) -> str:
        """Return how many lanes the mask has, as a scalar integer."""
        word = f"i{self.width}"
        bits = self.temporary(f"bitcast {self.mask_type} {mask} to {word}")
        count = self.temporary(self.call(word, f"llvm.ctpop.{word}", [Typed(word, bits)]))
        return count if word == I64 else self.temporary(f"zext {word} {count} to i64")

    def shuffle(self, first: Typed, second: str, positions: Iterable[int]) -> str:
        """Return a vector of the elements at these positions of two vectors that are laid end to end."""
        chosen = [f"i32 {position}" for position in positions]
        indices = f"<{len(chosen)} x i32> <{', '.join(chosen)}>"
        return self.temporary(f"shufflevector {first}, {first.type} {second}, {indices}")

    def spilled(self, scalar: str, vector: str) -> str:
        """Put a vector in memory of its own, where a loop can reach each lane. Return the address."""
        address = f"%{self.new_label('spill')}"
        self.prologue.append(f"  {address} = alloca {self.vector(scalar)}")
        self.write(f"store {self.vector(scalar)} {vector}, ptr {address}")
        return address

    def element_address(self, scalar: str, base: str, index: object) -> str:
        return self.temporary(f"getelementptr {scalar}, ptr {base}, i64 {index}")
