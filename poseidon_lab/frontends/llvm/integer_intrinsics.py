"""The integer intrinsics that LLVM makes of ordinary C, such as minima, rotations and saturating sums."""

from collections.abc import Sequence

from poseidon_lab.frontends.llvm.integer_instructions import binary_operation, compare
from poseidon_lab.frontends.llvm.integers import Integers
from poseidon_lab.ir.types import I64
from poseidon_lab.ir.values import Operand, integer

# Each extremum is its first operand where this comparison holds.
_EXTREMA = {"smax": "sgt", "smin": "slt", "umax": "ugt", "umin": "ult"}


def integer_intrinsic(ints: Integers, name: str, args: Sequence[Operand], bits: int) -> Operand | None:
    """Emit the integer function `name`, whose result has `bits` bits, or return None if it is not known here."""
    match name, args:
        case "add" | "mul" | "and" | "or" | "xor", [a, b, *_]:
            # These are the steps of a vector reduction.
            return binary_operation(ints, name, a, b, bits)
        case _, [a, b] if name in _EXTREMA:
            return ints.select(compare(ints, _EXTREMA[name], a, b, bits), a, b)
        case "abs" | "labs" | "llabs", [x, *_] if x.type is I64:
            return ints.magnitude(x)
        case "ctlz", [x, *_]:
            return _leading_zeros(ints, x, bits)
        case "fshl" | "fshr", [high, low, count]:
            return _funnel_shift(ints, name, high, low, count, bits)
        case "bswap", [x]:
            return _reversed_groups(ints, x, bits, group_bits=8)
        case "bitreverse", [x]:
            return _reversed_groups(ints, x, bits, group_bits=1)
        case "uadd.sat", [a, b]:
            total = binary_operation(ints, "add", a, b, bits)
            overflowed = compare(ints, "ult", total, a, bits)
            return ints.select(overflowed, integer(-1), total)
        case "usub.sat", [a, b]:
            is_positive = compare(ints, "ugt", a, b, bits)
            return ints.select(is_positive, binary_operation(ints, "sub", a, b, bits), integer(0))
        case "expect" | "expect.with.probability", [x, *_]:
            return x
    return None


def _leading_zeros(ints: Integers, x: Operand, bits: int) -> Operand:
    """Count the zeros above the highest set bit, by comparing `x` with each power of two."""
    count: Operand = integer(bits)
    for place in range(bits - 1):
        count = ints.select(ints.test("ge", x, 2**place), integer(bits - 1 - place), count)
    return ints.select(ints.test("lt", x, 0), integer(0), count)


def _funnel_shift(
    ints: Integers, name: str, high: Operand, low: Operand, count: Operand, bits: int
) -> Operand:
    """Shift the double word `high:low` left (fshl) and keep its high half, or right (fshr) and keep its low half.

    Where `high` is `low`, this is a rotation.
    """
    places = ints.op("imod", count, bits)
    complement = ints.op("imod", ints.op("isub", bits, places), bits)
    shifts_left = name == "fshl"
    high_part = binary_operation(ints, "shl", high, places if shifts_left else complement, bits)
    low_part = binary_operation(ints, "lshr", low, complement if shifts_left else places, bits)
    shifted = ints.op("ior", high_part, low_part)
    unshifted = high if shifts_left else low
    return ints.select(ints.test("eq", places, 0), unshifted, shifted)


def _reversed_groups(ints: Integers, x: Operand, bits: int, group_bits: int) -> Operand:
    """Emit `x` with its groups of `group_bits` bits in the opposite order."""
    result: Operand = integer(0)
    for place in range(0, bits, group_bits):
        shifted = binary_operation(ints, "ashr", x, integer(place), bits)
        group = ints.op("iand", shifted, 2**group_bits - 1)
        result = ints.op("ior", ints.op("imul", result, 2**group_bits, wraps=True), group)
    return ints.wrapped(result, bits)
