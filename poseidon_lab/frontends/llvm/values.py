"""What an LLVM value becomes during the translation. The lab's IR has only scalars, so vectors are taken apart."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from poseidon_lab.frontends.llvm.addresses import Address
from poseidon_lab.frontends.llvm.llvm_types import LLVMType
from poseidon_lab.ir.values import Operand

# A number becomes an `Operand` or `FloatBits`, a pointer an `Address`, and a vector, an array or a struct
# a list of such values. Which one it is follows from the LLVM type, which mypy cannot see.
Lowered: TypeAlias = Any


class FloatBits(list[Operand]):
    """An integer that only carries the bits of floats, held as those floats.

    Clang copies a double, or a struct of two floats, as an i64. The lab's IR cannot reinterpret bits.
    """

    # This is where it was loaded from, if it is a plain copy of memory.
    source: Address | None = None


def leaves(value: Lowered) -> Iterator[Lowered]:
    """Yield the operands and addresses in a value, however deeply they are nested."""
    if isinstance(value, list):
        for part in value:
            yield from leaves(part)
    else:
        yield value


def from_leaves(type_: LLVMType, scalars: Iterator[Lowered]) -> Lowered:
    """Build a value of the type from the next scalars. This is the inverse of `leaves`."""
    if type_.is_compound:
        return [from_leaves(part, scalars) for _, part in type_.parts()]
    return next(scalars)


def lanewise(function: Callable[..., Lowered], *values: Lowered) -> Lowered:
    """Apply a function of scalars to each lane of `values`, and return the results in the same nesting.

    A scalar among vectors goes to every lane. If the first vector is `FloatBits`, so is the result.
    """
    vectors = [value for value in values if isinstance(value, list)]
    if not vectors:
        return function(*values)
    first = vectors[0]
    broadcast = [value if isinstance(value, list) else [value] * len(first) for value in values]
    results = [lanewise(function, *lane) for lane in zip(*broadcast)]
    return FloatBits(results) if isinstance(first, FloatBits) else results
