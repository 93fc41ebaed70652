"""LLVM's types with their layout in memory, as on a 64-bit target, and the lab's type for each scalar."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from poseidon_lab.frontends.llvm.refusals import Unsupported
from poseidon_lab.ir.types import F32, F64, I64, Type

# The size in bytes of each scalar type that is not an integer.
SCALAR_SIZES = {
    "double": 8,
    "float": 4,
    "half": 2,
    "bfloat": 2,
    "x86_fp80": 16,
    "fp128": 16,
    "ptr": 8,
    "void": 0,
}
# LLVM does not say whether an integer is signed, and the lab holds them all sign-extended. An input of up to
# this width may be unsigned and use its top bit, so it is extended anew. Wider ones are mostly counts.
_MAX_NARROW_BITS = 16


@dataclass(frozen=True)
class LLVMType:
    """A scalar under its LLVM name, or a "struct", "array" or "vector" of `count` times its `fields`."""

    name: str
    # The size and the alignment are in bytes.
    size: int
    align: int
    # Each field comes with its offset in bytes. An array or a vector has one field, its element.
    fields: tuple[tuple[int, "LLVMType"], ...] = ()
    count: int = 1

    @property
    def bits(self) -> int:
        """The width of an integer type, and 0 for any other type."""
        return int(self.name[1:]) if re.fullmatch(r"i\d+", self.name) else 0

    @property
    def is_integer(self) -> bool:
        return self.bits > 0

    @property
    def is_truth_value(self) -> bool:
        return self.name == "i1"

    @property
    def is_narrow_integer(self) -> bool:
        """Whether this is an integer so narrow that an input of it must be sign-extended anew."""
        return 0 < self.bits <= _MAX_NARROW_BITS

    @property
    def is_compound(self) -> bool:
        return self.name in ("struct", "array", "vector")

    @property
    def element(self) -> "LLVMType":
        """The element type of an array or a vector, or the type of a struct's first field."""
        _, element = self.fields[0]
        return element

    @property
    def lane(self) -> "LLVMType":
        """The element type of a vector. Any other type is its own lane."""
        return self.element if self.name == "vector" else self

    def parts(self) -> Iterator[tuple[int, "LLVMType"]]:
        """Yield the offset and the type of each field or element."""
        for index in range(self.count):
            for offset, part in self.fields:
                yield index * part.size + offset, part

    def leaves(self, start: int = 0) -> Iterator[tuple[int, "LLVMType"]]:
        """Yield the offset and the type of each scalar, however deeply nested, in a value at offset `start`."""
        if not self.is_compound:
            yield start, self
        for offset, part in self.parts():
            yield from part.leaves(start + offset)


def scalar_type(name: str) -> LLVMType:
    """Return the scalar type with that LLVM name. An integer's size is rounded up to a power of two of bytes."""
    if name.startswith("i"):
        whole_bytes = _rounded_up(int(name[1:]), 8) // 8
        size = _next_power_of_two(whole_bytes)
    else:
        size = SCALAR_SIZES.get(name, 0)
    return LLVMType(name, size, align=max(size, 1))


def array_type(element: LLVMType, count: int) -> LLVMType:
    return LLVMType("array", count * element.size, element.align, ((0, element),), count)


def vector_type(element: LLVMType, count: int) -> LLVMType:
    """Return a vector type. LLVM rounds its size up to a power of two, and aligns it to that size."""
    size = _next_power_of_two(count * element.size)
    return LLVMType("vector", size, size, ((0, element),), count)


def struct_type(members: Sequence[LLVMType], *, packed: bool) -> LLVMType:
    """Lay out a struct as C does: unless it is packed, each member is padded to its own alignment."""
    fields = []
    end = 0
    struct_align = 1
    for member in members:
        align = 1 if packed else member.align
        offset = _rounded_up(end, align)
        fields.append((offset, member))
        end = offset + member.size
        struct_align = max(struct_align, align)
    return LLVMType("struct", _rounded_up(end, struct_align), struct_align, tuple(fields))


def lab_type(name: str) -> Type:
    """Return the lab's type for a scalar of LLVM, or refuse it. Pointers and integers of up to 64 bits are I64."""
    if name == "double":
        return F64
    if name == "float":
        return F32
    if name == "ptr" or 0 < scalar_type(name).bits <= 64:
        return I64
    raise Unsupported(f"the type {name} is not supported")


def _rounded_up(number: int, multiple: int) -> int:
    return number + -number % multiple


def _next_power_of_two(number: int) -> int:
    """Return the least power of two that is at least `number`."""
    return 1 << (number - 1).bit_length()
