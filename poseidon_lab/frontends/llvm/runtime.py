"""The functions that the C++ library and the compiler's own library leave out of a module."""

import re
from collections.abc import Sequence

from poseidon_lab.frontends.llvm.addresses import Address
from poseidon_lab.frontends.llvm.llvm_types import scalar_type
from poseidon_lab.frontends.llvm.memory import Memory
from poseidon_lab.frontends.llvm.refusals import Unsupported
from poseidon_lab.frontends.llvm.values import Lowered, leaves
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.values import Operand

# This matches libc++'s precompiled std::__sort<std::__less<T, T> &, ...>. One letter stands for T.
_SORT = re.compile(r"_ZNSt3__16__sortIRNS_6__lessI(?P<type>[dfilx])(?P=type)EE.*")
_SORTED_TYPES = {"d": "double", "f": "float", "i": "i32", "l": "i64", "x": "i64"}


def lower_call(memory: Memory, symbol: str, args: list[Lowered]) -> Lowered | None:
    """Emit std::sort or a function of complex numbers, and return its result. Return None for any other."""
    if sort := _SORT.fullmatch(symbol):
        _sort(memory, args[0], args[1], _SORTED_TYPES[sort["type"]])
        return []
    match symbol:
        case "__muldc3" | "__mulsc3":
            return _complex_product(memory.builder, args)
        case "__divdc3" | "__divsc3":
            raise Unsupported("complex division is supported only with -fcx-limited-range or -ffast-math")
        case "cabs" | "cabsf":
            real, imaginary = leaves(args)
            return memory.builder.operation("hypot", real, imaginary)
        case "carg" | "cargf":
            real, imaginary = leaves(args)
            return memory.builder.operation("atan2", imaginary, real)
    return None


def _complex_product(builder: Builder, args: Sequence[Operand]) -> list[Operand]:
    """Emit (a + bi)(c + di) by the plain formula, and return the real and the imaginary part.

    Compiled code calls the library only when its own product was NaN, so that the library can recover an infinity.
    The lab does not attempt that recovery.
    """
    if len(args) != 4:
        raise Unsupported("on this target, complex products need -fcx-limited-range or -ffast-math")
    a, b, c, d = args
    real = builder.operation("sub", builder.operation("mul", a, c), builder.operation("mul", b, d))
    imaginary = builder.operation("add", builder.operation("mul", a, d), builder.operation("mul", b, c))
    return [real, imaginary]


def _sort(memory: Memory, start: Address, end: Address, view: str) -> None:
    """Emit an insertion sort of the scalars of LLVM type `view` from `start` up to `end`.

    Each element is compared with all the elements before it, and swapped with each that is greater.
    """
    builder = memory.builder
    ints = memory.integers
    size = scalar_type(view).size
    count = ints.op("isub", memory.absolute(end, size), memory.absolute(start, size))
    with builder.counting(count) as i, builder.counting(i) as j:
        earlier_address = start.plus(j, size)
        later_address = start.plus(i, size)
        earlier = memory.load(earlier_address, view)
        later = memory.load(later_address, view)
        out_of_order = builder.operation("lt", later, earlier)
        memory.store(earlier_address, view, ints.select(out_of_order, later, earlier))
        memory.store(later_address, view, ints.select(out_of_order, earlier, later))
