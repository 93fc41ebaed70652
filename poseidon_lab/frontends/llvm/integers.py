"""LLVM's integers in the lab's: every width is held, sign-extended, in 64 bits, and i1 is a truth value."""

import operator
from collections.abc import Callable, Collection

from poseidon_lab.frontends.llvm.syntax import Unsupported
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import FALSE, STRICT, TRUE, WRAPS, Const, Operand, integer
from poseidon_lab.ir.types import BOOL, F64, I64, Type

_FOLD = {
    **{"iadd": operator.add, "isub": operator.sub, "imul": operator.mul, "idiv": operator.floordiv},
    **{"imod": operator.mod, "iand": operator.and_, "ior": operator.or_, "ixor": operator.xor},
}
_IDENTITY = {"iadd": 0, "isub": 0, "imul": 1, "idiv": 1}
_LEAST = -(2**63)


class Integers:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder

    def op(self, op: str, a: Operand | int, b: Operand | int, flags: Collection[str] = ()) -> Operand:
        x, y = (integer(value) if isinstance(value, int) else value for value in (a, b))
        if isinstance(x, Const) and isinstance(y, Const) and (y.value or op not in ("idiv", "imod")):
            return integer((_FOLD[op](int(x.value), int(y.value)) - _LEAST) % 2**64 + _LEAST)
        if isinstance(y, Const) and y.value == _IDENTITY.get(op):
            return x
        return y if op == "iadd" and x == integer(0) else self.builder.emit(op, I64, x, y, flags=flags)

    def test(self, op: str, a: Operand, b: Operand | int) -> Operand:
        b = integer(b) if isinstance(b, int) else b
        if isinstance(a, Const) and isinstance(b, Const):
            return Const(getattr(operator, op)(a.value, b.value), BOOL)
        return self.builder.operation(op, a, b)

    def check(self, condition: Operand, message: str) -> None:
        if condition != TRUE:
            self.builder.check(condition, message)

    def select(self, condition: Operand, yes: Operand, no: Operand) -> Operand:
        if isinstance(condition, Const):
            return yes if condition.value else no
        return self.builder.operation("select", condition, yes, no)

    def unsigned(self, x: Operand, bits: int) -> Operand:
        """With 64 bits there is no room to make it positive: from 2**63 up it stays negative."""
        if bits == 1:
            return self.builder.cast(x, I64)
        return x if bits == 64 else self.op("iand", x, 2**bits - 1)

    def signed(self, x: Operand, bits: int) -> Operand:
        return self.op("isub", 0, self.unsigned(x, 1)) if bits == 1 else x

    def wrapped(self, x: Operand, bits: int, may_be_huge: bool = False) -> Operand:
        if bits == 1:
            return self.test("ne", self.op("iand", x, 1), 0)
        if bits == 64:
            return x
        half = 2 ** (bits - 1)
        shifted = self.op("iadd", x, half, [WRAPS] if may_be_huge else [])
        return self.op("isub", self.op("iand", shifted, 2 * half - 1), half)

    def binary(self, opcode: str, a: Operand, b: Operand, bits: int, words: Collection[str] = ()) -> Operand:
        if bits == 1 and opcode in ("and", "or"):
            return self.builder.operation(opcode, a, b)
        if bits == 1:
            if opcode != "xor":
                raise Unsupported(f"{opcode} on truth values is not supported")
            negated = self.builder.operation("not", a)
            return negated if b == TRUE else self.select(b, negated, a)
        if opcode in ("and", "or", "xor"):
            return self.op("iadd" if "disjoint" in words else f"i{opcode}", a, b)
        if opcode in ("add", "sub", "mul", "shl"):
            op, b = ("imul", self._power_of_two(b)) if opcode == "shl" else (f"i{opcode}", b)
            if "nsw" in words:
                return self.op(op, a, b)
            # Operands of up to 32 bits leave room for any result.
            return self.wrapped(self.op(op, a, b, [WRAPS] if bits > 32 else []), bits, bits > 32)
        if opcode in ("ashr", "lshr"):
            return self._shift_right(opcode, a, b, bits)
        self.check(self.test("ne", b, 0), "an integer is divided by zero")
        if opcode[0] == "u" and bits == 64:
            return self._unsigned_division(opcode, a, b)
        if opcode[0] == "u":
            result = self.op(
                "idiv" if opcode == "udiv" else "imod", self.unsigned(a, bits), self.unsigned(b, bits)
            )
            return result if isinstance(b, Const) and b.value > 1 else self.wrapped(result, bits)
        remainder = self._signed_remainder(a, b, bits)
        return remainder if opcode == "srem" else self.op("idiv", self.op("isub", a, remainder), b)

    def _signed_remainder(self, a: Operand, b: Operand, bits: int) -> Operand:
        """C rounds a quotient towards zero."""
        if bits < 64:
            size = self.op("imod", self.magnitude(a), self.magnitude(b))
            return self.select(self.test("lt", a, 0), self.op("isub", 0, size), size)
        # The least 64-bit integer has no magnitude.
        rest = self.op("imod", a, b)
        signs_differ = self.select(self.test("lt", a, 0), self.test("ge", b, 0), self.test("lt", b, 0))
        excess = self.select(signs_differ, self.select(self.test("eq", rest, 0), integer(0), b), integer(0))
        return self.op("isub", rest, excess)

    def _unsigned_division(self, opcode: str, a: Operand, b: Operand) -> Operand:
        def below_the_sign_bit() -> list[Operand]:
            return [self.op("idiv" if opcode == "udiv" else "imod", a, b)]

        def general() -> list[Operand]:
            # Twice the quotient of half of `a` is the quotient or one less, and so is 0 for a huge `b`.
            half = self.select(self.test("lt", b, 0), integer(0), self._logical_shift(a, 1))
            estimate = self.op("imul", self.op("idiv", half, b), 2, [WRAPS])
            rest = self.op("isub", a, self.op("imul", estimate, b, [WRAPS]), [WRAPS])
            is_short = self.compare("uge", rest, b, 64)
            if opcode == "udiv":
                return [self.op("iadd", estimate, self.unsigned(is_short, 1))]
            return [self.op("isub", rest, self.select(is_short, b, integer(0)), [WRAPS])]

        are_small = self.select(self.test("ge", b, 0), self.test("ge", a, 0), FALSE)
        return self._either(are_small, below_the_sign_bit, general)

    def _either(self, condition: Operand, *arms: Callable[[], list[Operand]]) -> Operand:
        if isinstance(condition, Const):
            return arms[0 if condition.value else 1]()[0]
        return self.builder.choose(condition, *arms)[0]

    def unsigned_to_float(self, x: Operand, type_: Type) -> Operand:
        """Of 64 bits, in one rounding."""
        builder = self.builder

        def huge() -> list[Operand]:
            with builder.flagged(STRICT):
                if type_ is F64:
                    high = builder.cast(self.op("iadd", self.op("idiv", x, 2**32), 2**32), F64)
                    low = builder.cast(self.op("imod", x, 2**32), F64)
                    return [
                        builder.operation("add", builder.operation("mul", high, Const(2.0**32, F64)), low)
                    ]
                # The bit that halving drops stays in the lowest place, where it still breaks a tie.
                half = self.op("ior", self._logical_shift(x, 1), self.op("iand", x, 1))
                return [builder.operation("mul", builder.cast(half, type_), Const(2.0, type_))]

        return self._either(self.test("ge", x, 0), lambda: [builder.cast(x, type_)], huge)

    def float_to_unsigned(self, x: Operand) -> Operand:
        """Of 64 bits."""
        builder, sign_bit = self.builder, Const(2.0**63, x.type)

        def huge() -> list[Operand]:
            with builder.flagged(STRICT):
                return [self.op("ixor", builder.cast(builder.operation("sub", x, sign_bit), I64), _LEAST)]

        return self._either(self.test("ge", x, sign_bit), huge, lambda: [builder.cast(x, I64)])

    def _shift_right(self, opcode: str, a: Operand, count: Operand, bits: int) -> Operand:
        if isinstance(count, Const) and opcode == "lshr" and bits == 64:
            return self._logical_shift(a, int(count.value))
        if count == integer(63):
            return self.signed(self.test("lt", a, 0), 1)
        if isinstance(count, Const) or bits < 64:
            value = a if opcode == "ashr" else self.unsigned(a, bits)
            result = self.op("idiv", value, self._power_of_two(count))
            # A shift by 0 leaves the top bit set, so it must be extended again.
            may_keep_top_bit = opcode == "lshr" and (count == integer(0) or not isinstance(count, Const))
            return self.wrapped(result, bits) if may_keep_top_bit else result
        # 2**63 is no signed divisor, so the first place is shifted on its own.
        half = self.op("idiv", a, 2) if opcode == "ashr" else self._logical_shift(a, 1)
        rest = self._power_of_two(self.op("isub", self.op("iand", count, 63), 1))
        return self.select(self.test("eq", count, 0), a, self.op("idiv", half, rest))

    def funnel_shift(self, name: str, high: Operand, low: Operand, count: Operand, bits: int) -> Operand:
        """LLVM's fshl or fshr, which is a rotation where `high` is `low`."""
        places = self.op("imod", count, bits)
        others = self.op("imod", self.op("isub", bits, places), bits)
        left, right = (places, others) if name == "fshl" else (others, places)
        joined = self.op("ior", self.binary("shl", high, left, bits), self.binary("lshr", low, right, bits))
        return self.select(self.test("eq", places, 0), high if name == "fshl" else low, joined)

    def reversed_fields(self, x: Operand, bits: int, width: int) -> Operand:
        """`x` with its groups of `width` bits in the opposite order."""
        result: Operand = integer(0)
        for place in range(0, bits, width):
            part = self.op("iand", self.binary("ashr", x, integer(place), bits), 2**width - 1)
            result = self.op("ior", self.op("imul", result, 2**width, [WRAPS]), part)
        return self.wrapped(result, bits)

    def _logical_shift(self, a: Operand, count: int) -> Operand:
        if count in (0, 63):
            return self.unsigned(self.test("lt", a, 0), 1) if count else a
        return self.op("iand", self.op("idiv", a, 2**count), 2 ** (64 - count) - 1)

    def leading_zeros(self, x: Operand, bits: int) -> Operand:
        count: Operand = integer(bits)
        for bit in range(bits - 1):
            count = self.select(self.test("ge", x, 2**bit), integer(bits - 1 - bit), count)
        return self.select(self.test("lt", x, 0), integer(0), count)

    def magnitude(self, x: Operand) -> Operand:
        return self.select(self.test("lt", x, 0), self.op("isub", 0, x), x)

    def _power_of_two(self, count: Operand) -> Operand:
        if isinstance(count, Const):
            return integer(2 ** int(count.value) if 0 <= count.value < 63 else _LEAST)
        powers = self.builder.table(I64, (*(2**n for n in range(63)), _LEAST))
        return self.builder.load(I64, powers, self.op("iand", count, 63))

    def compare(self, predicate: str, a: Operand, b: Operand, bits: int) -> Operand:
        if bits == 1 or (predicate[0] == "u" and bits < 64):
            a, b = ((self.signed if predicate[0] == "s" else self.unsigned)(x, bits) for x in (a, b))
        elif predicate[0] == "u":
            a, b = self.op("ixor", a, _LEAST), self.op("ixor", b, _LEAST)
        return self.test(predicate[-2:], a, b)
