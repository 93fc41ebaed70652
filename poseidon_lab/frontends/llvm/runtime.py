"""What the C++ library and the compiler's own leave out of a module."""

import re
from typing import Any

from poseidon_lab.frontends.llvm.instructions import leaves
from poseidon_lab.frontends.llvm.memory import Address, Memory
from poseidon_lab.frontends.llvm.syntax import Unsupported, scalar_type

_SORT = re.compile(r"_ZNSt3__16__sortIRNS_6__lessI([dfilx])\1EE.*")
_MANGLED_TYPES = {"d": "double", "f": "float", "i": "i32", "l": "i64", "x": "i64"}


def call(memory: Memory, symbol: str, args: list[Any]) -> Any:
    """The result, or None for any other function."""
    if found := _SORT.fullmatch(symbol):
        _sort(memory, args[0], args[1], _MANGLED_TYPES[found[1]])
        return []
    if symbol in ("__muldc3", "__mulsc3"):
        if len(args) != 4:
            raise Unsupported("on this target, complex products need -fcx-limited-range or -ffast-math")
        # Compiled code calls these only when its own product was NaN, in the hope of an infinity.
        (a, b, c, d), op = args, memory.builder.operation
        return [op("sub", op("mul", a, c), op("mul", b, d)), op("add", op("mul", a, d), op("mul", b, c))]
    if symbol.removesuffix("f") in ("cabs", "carg"):
        (real, imaginary), op = leaves(args), memory.builder.operation
        return op("hypot", real, imaginary) if "abs" in symbol else op("atan2", imaginary, real)
    if symbol in ("__divdc3", "__divsc3"):
        raise Unsupported("complex division is supported only with -fcx-limited-range or -ffast-math")
    return None


def _sort(memory: Memory, first: Address, last: Address, view: str) -> None:
    builder, ints, size = memory.builder, memory.integers, scalar_type(view).size
    start, end = (memory.relative_to(address, None) for address in (first, last))
    count = ints.op("isub", memory.number(end, size), memory.number(start, size))
    with builder.counting(count) as i, builder.counting(i) as j:
        places = first.plus(j, size), first.plus(i, size)
        low, high = (memory.load(place, view) for place in places)
        swapped = builder.operation("lt", high, low)
        memory.store(places[0], view, ints.select(swapped, high, low))
        memory.store(places[1], view, ints.select(swapped, low, high))
