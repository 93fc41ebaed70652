"""LLVM's integer arithmetic, shifts and comparisons of any width, built from the lab's 64-bit operations.

An integer of any width is held sign-extended, except that one of 1 bit is held as a truth value.
"""

from collections.abc import Collection

from poseidon_lab.frontends.llvm.integers import SIGN_BIT, TRUTH_VALUE_BITS, Integers
from poseidon_lab.frontends.llvm.refusals import Unsupported
from poseidon_lab.ir.types import I64
from poseidon_lab.ir.values import FALSE, TRUE, Const, Operand, integer

# Element n has only bit n set.
_POWERS_OF_TWO = (*(2**n for n in range(63)), SIGN_BIT)


def binary_operation(
    ints: Integers, opcode: str, a: Operand, b: Operand, bits: int, flags: Collection[str] = ()
) -> Operand:
    """Emit LLVM's instruction `opcode`, which has those `flags`, on two integers of `bits` bits."""
    if bits == TRUTH_VALUE_BITS:
        return _on_truth_values(ints, opcode, a, b)
    if opcode in ("and", "or", "xor"):
        # LLVM writes a sum without carries as `or disjoint`, but indices are easier to analyse as sums.
        return ints.op("iadd" if "disjoint" in flags else f"i{opcode}", a, b)
    if opcode in ("add", "sub", "mul"):
        return _wrapping(ints, f"i{opcode}", a, b, bits, flags)
    if opcode == "shl":
        return _wrapping(ints, "imul", a, _power_of_two(ints, b), bits, flags)
    if opcode in ("ashr", "lshr"):
        return _shift_right(ints, opcode, a, b, bits)
    # What remains is a division or a remainder.
    ints.check(ints.test("ne", b, 0), "an integer is divided by zero")
    if opcode in ("udiv", "urem"):
        return _unsigned_division(ints, "idiv" if opcode == "udiv" else "imod", a, b, bits)
    remainder = _signed_remainder(ints, a, b, bits)
    if opcode == "srem":
        return remainder
    # Without the remainder the division is exact, so the direction of its rounding does not matter.
    return ints.op("idiv", ints.op("isub", a, remainder), b)


def _on_truth_values(ints: Integers, opcode: str, a: Operand, b: Operand) -> Operand:
    """Emit and, or or xor of two truth values, and refuse any other instruction."""
    if opcode in ("and", "or"):
        return ints.builder.operation(opcode, a, b)
    if opcode != "xor":
        raise Unsupported(f"{opcode} on truth values is not supported")
    negated = ints.builder.operation("not", a)
    return negated if b == TRUE else ints.select(b, negated, a)


def _wrapping(ints: Integers, op: str, a: Operand, b: Operand, bits: int, flags: Collection[str]) -> Operand:
    """Emit a sum, difference or product modulo 2**bits, or a plain one if the flag nsw promises no overflow."""
    if "nsw" in flags:
        return ints.op(op, a, b)
    # Operands of up to 32 bits leave room in 64 for any result.
    is_wide = bits > 32
    return ints.wrapped(ints.op(op, a, b, wraps=is_wide), bits, may_be_huge=is_wide)


def _signed_remainder(ints: Integers, a: Operand, b: Operand, bits: int) -> Operand:
    """Emit C's remainder, which has the sign of `a`, from the lab's "imod", which has the sign of `b`."""
    if bits < 64:
        size = ints.op("imod", ints.magnitude(a), ints.magnitude(b))
        return ints.select(ints.test("lt", a, 0), ints.op("isub", 0, size), size)
    # The magnitude of -2**63 does not fit into 64 bits, so here the lab's remainder is corrected instead.
    floored = ints.op("imod", a, b)
    signs_differ = ints.select(ints.test("lt", a, 0), ints.test("ge", b, 0), ints.test("lt", b, 0))
    b_unless_exact = ints.select(ints.test("eq", floored, 0), integer(0), b)
    excess = ints.select(signs_differ, b_unless_exact, integer(0))
    return ints.op("isub", floored, excess)


def _unsigned_division(ints: Integers, op: str, a: Operand, b: Operand, bits: int) -> Operand:
    """Emit the quotient ("idiv") or the remainder ("imod") of two unsigned integers."""
    if bits == 64:
        both_below_2_63 = ints.select(ints.test("ge", b, 0), ints.test("ge", a, 0), FALSE)
        return ints.branch(both_below_2_63, lambda: ints.op(op, a, b), lambda: _huge_division(ints, op, a, b))
    result = ints.op(op, ints.unsigned(a, bits), ints.unsigned(b, bits))
    # A divisor above 1 leaves the result's top bit clear, so the result needs no sign extension.
    top_bit_is_clear = isinstance(b, Const) and b.value > 1
    return result if top_bit_is_clear else ints.wrapped(result, bits)


def _huge_division(ints: Integers, op: str, a: Operand, b: Operand) -> Operand:
    """Emit the quotient or remainder of unsigned 64-bit integers, either of which may be 2**63 or more.

    The quotient is estimated by a signed division as 2 * ((a >> 1) / b), or as 0 if `b` is 2**63 or more. The
    estimate is exact or one too small, and the remainder shows which. See Warren, Hacker's Delight, 2002, "Unsigned
    short division from signed division".
    """
    half = ints.select(ints.test("lt", b, 0), integer(0), logical_shift_right(ints, a, 1))
    estimate = ints.op("imul", ints.op("idiv", half, b), 2, wraps=True)
    remainder = ints.op("isub", a, ints.op("imul", estimate, b, wraps=True), wraps=True)
    is_one_short = compare(ints, "uge", remainder, b, bits=64)
    if op == "idiv":
        return ints.op("iadd", estimate, ints.unsigned(is_one_short, bits=1))
    return ints.op("isub", remainder, ints.select(is_one_short, b, integer(0)), wraps=True)


def _shift_right(ints: Integers, opcode: str, a: Operand, count: Operand, bits: int) -> Operand:
    """Emit ashr or lshr as a division by a power of two, which rounds down as a shift does."""
    is_logical = opcode == "lshr"
    if bits == 64:
        if not isinstance(count, Const):
            return _variable_shift_right(ints, a, count, is_logical=is_logical)
        if is_logical:
            return logical_shift_right(ints, a, int(count.value))
    if count == integer(63):
        # 2**63 is no signed divisor, but this shift leaves only copies of the sign bit: the result is -1 or 0.
        return ints.signed(ints.test("lt", a, 0), bits=1)
    dividend = ints.unsigned(a, bits) if is_logical else a
    result = ints.op("idiv", dividend, _power_of_two(ints, count))
    count_may_be_zero = not isinstance(count, Const) or count.value == 0
    if is_logical and count_may_be_zero:
        # A shift by 0 may leave the top bit set, so the result must be sign-extended again.
        return ints.wrapped(result, bits)
    return result


def _variable_shift_right(ints: Integers, a: Operand, count: Operand, *, is_logical: bool) -> Operand:
    """Shift a 64-bit integer right by a run-time count.

    It is shifted by one place and then by the rest, since a single division could need 2**63, which is no signed
    integer.
    """
    half = logical_shift_right(ints, a, 1) if is_logical else ints.op("idiv", a, 2)
    remaining_places = ints.op("isub", ints.op("iand", count, 63), 1)
    divisor = _power_of_two(ints, remaining_places)
    return ints.select(ints.test("eq", count, 0), a, ints.op("idiv", half, divisor))


def logical_shift_right(ints: Integers, a: Operand, count: int) -> Operand:
    """Shift a 64-bit integer right by a constant count, filling with zeros."""
    if count == 0:
        return a
    if count == 63:
        # 2**63 is no signed divisor, but this shift leaves only the sign bit.
        return ints.unsigned(ints.test("lt", a, 0), bits=1)
    return ints.op("iand", ints.op("idiv", a, 2**count), 2 ** (64 - count) - 1)


def _power_of_two(ints: Integers, exponent: Operand) -> Operand:
    """Emit `1 << exponent`. LLVM leaves a shift by a count outside 0 to 63 undefined."""
    if isinstance(exponent, Const):
        return integer(2 ** int(exponent.value) if 0 <= exponent.value < 63 else SIGN_BIT)
    table = ints.builder.table(I64, _POWERS_OF_TWO)
    return ints.builder.load(I64, table, ints.op("iand", exponent, 63))


def compare(ints: Integers, predicate: str, a: Operand, b: Operand, bits: int) -> Operand:
    """Emit icmp with a predicate such as "eq", "slt" or "uge"."""
    is_unsigned = predicate.startswith("u")

    def in_signed_order(x: Operand) -> Operand:
        """Return a 64-bit integer on which the lab's signed comparison gives the predicate's answer for `x`."""
        if predicate.startswith("s"):
            return ints.signed(x, bits)
        if is_unsigned and bits == 64:
            # Flipping the top bit turns the unsigned order into the signed one.
            return ints.op("ixor", x, SIGN_BIT)
        if is_unsigned or bits == TRUTH_VALUE_BITS:
            return ints.unsigned(x, bits)
        return x

    relation = predicate[-2:]
    return ints.test(relation, in_signed_order(a), in_signed_order(b))
