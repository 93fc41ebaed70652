"""The kind of change that carries a kernel's values in several words, or a binary32 kernel's in binary64."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

from poseidon_lab.candidates.change import Change, Index, Region
from poseidon_lab.candidates.wide.numbers import Width
from poseidon_lab.candidates.wide.ranging import with_exponents
from poseidon_lab.candidates.wide.slices import Slice, slice_of
from poseidon_lab.candidates.wide.widening import widened
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Operation
from poseidon_lab.ir.types import FORMATS, Type
from poseidon_lab.ir.values import Value

# The work of an operation grows with the cube of its words. Beyond this many, a library for big numbers is better.
MOST_WORDS = 4


@dataclass(frozen=True, eq=False)
class Widening(Change):
    """It names what stays narrow, not what becomes wide, so it also widens the code that other picks have put in.

    It lists no changed values, since its pass keeps the values as written and guards its own decisions and results.
    """

    tag: ClassVar[str] = "widen"
    is_last_resort: ClassVar[bool] = True
    # The kernel's canonical body.
    function: Function
    width: Width
    # These operations and arrays keep their format, although they feed a result.
    narrow: frozenset[Value] = frozenset()
    follows_decisions: bool = True
    # A launch of threads has no place for local copies of its buffers.
    copies_buffers: bool = True
    # Whether each wide value also has an exponent of its own.
    has_exponents: bool = False

    @property
    def region(self) -> Region:
        """Nothing, since it removes no value that another change may need."""
        return Region(frozenset(), exclusive=False)

    def slice_in(self, function: Function) -> Slice:
        return slice_of(
            function,
            self.narrow,
            follows_decisions=self.follows_decisions,
            copies_buffers=self.copies_buffers,
        )

    @cached_property
    def operations(self) -> list[Operation]:
        """The kernel's operations that become wide, in program order."""
        wide = self.slice_in(self.function).wide
        instrs = self.function.definition.values()
        return [instr for instr in instrs if isinstance(instr, Operation) and instr.value in wide]

    def apply(self, function: Function) -> Function:
        widen = with_exponents if self.has_exponents else widened
        return widen(function, self.slice_in(function), self.width)

    @property
    def format_name(self) -> str:
        return f"{self.width} with an exponent" if self.has_exponents else str(self.width)

    def describe_operations(self, remaining: Container[Value]) -> Mapping[Value, str]:
        return {instr.value: self.format_name for instr in self.operations}

    def write(self, index: Index) -> list[Any]:
        narrow = sorted(value.id for value in self.narrow)
        options = [self.follows_decisions, self.copies_buffers, self.has_exponents]
        return [self.width.carrier, self.width.words, narrow, *options]

    @classmethod
    def read(cls, fields: Sequence[Any], index: Index) -> Self:
        carrier, words, narrow, follows_decisions, copies_buffers, has_exponents = fields
        width = Width(Type(carrier), int(words))
        if width.carrier not in FORMATS or not 1 <= width.words <= MOST_WORDS:
            raise ValueError(f"there is no arithmetic in {words} words of {carrier}")
        values = frozenset(index.values[key] for key in narrow)
        return cls(
            index.function, width, values, bool(follows_decisions), bool(copies_buffers), bool(has_exponents)
        )
