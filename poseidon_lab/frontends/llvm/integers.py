"""LLVM's integers in the lab's: every width is held, sign-extended, in 64 bits, and i1 is a truth value."""

import operator
from collections.abc import Collection

from poseidon_lab.frontends.llvm.syntax import Unsupported
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import CHECKED, TRUE, Const, Operand, integer
from poseidon_lab.ir.types import BOOL, I64, PTR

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
            self.builder.effect("check", condition, attr=message)

    def select(self, condition: Operand, yes: Operand, no: Operand) -> Operand:
        if isinstance(condition, Const):
            return yes if condition.value else no
        return self.builder.operation("select", condition, yes, no)

    def unsigned(self, x: Operand, bits: int) -> Operand:
        if bits == 1:
            return self.builder.cast(x, I64)
        if bits == 64:
            self.check(self.test("ge", x, 0), "an unsigned integer reaches 2**63, which is not supported")
        return x if bits == 64 else self.op("iand", x, 2**bits - 1)

    def signed(self, x: Operand, bits: int) -> Operand:
        return self.op("isub", 0, self.unsigned(x, 1)) if bits == 1 else x

    def wrapped(self, x: Operand, bits: int) -> Operand:
        if bits == 1:
            return self.test("ne", self.op("iand", x, 1), 0)
        half = 2 ** (bits - 1)
        return (
            x
            if bits == 64
            else self.op("isub", self.op("iand", self.op("iadd", x, half), 2 * half - 1), half)
        )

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
            # The exact interpreter's integers never wrap, so a product that would must not go unnoticed.
            result = self.op(op, a, b, [CHECKED] * (bits == 64 and op == "imul" and "nsw" not in words))
            return result if "nsw" in words else self.wrapped(result, bits)
        if opcode == "lshr" and bits == 64 and isinstance(b, Const):
            return self._logical_shift(a, int(b.value))
        if opcode in ("ashr", "lshr"):
            if b == integer(63):
                return self.signed(self.test("lt", a, 0), 1)
            return self.op("idiv", a if opcode == "ashr" else self.unsigned(a, bits), self._power_of_two(b))
        self.check(self.test("ne", b, 0), "an integer is divided by zero")
        if opcode[0] == "u":
            result = self.op(
                "idiv" if opcode == "udiv" else "imod", self.unsigned(a, bits), self.unsigned(b, bits)
            )
            return result if isinstance(b, Const) and b.value > 1 else self.wrapped(result, bits)
        # C rounds a quotient towards zero.
        size = self.op("imod", self.magnitude(a), self.magnitude(b))
        remainder = self.select(self.test("lt", a, 0), self.op("isub", 0, size), size)
        return remainder if opcode == "srem" else self.op("idiv", self.op("isub", a, remainder), b)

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
        powers = self.builder.emit("table", PTR, attr=(I64, (*(2**n for n in range(63)), _LEAST)))
        return self.builder.emit("load", I64, powers, self.op("iand", count, 63))

    def compare(self, predicate: str, a: Operand, b: Operand, bits: int) -> Operand:
        if bits == 1 or (predicate[0] == "u" and bits < 64):
            a, b = ((self.signed if predicate[0] == "s" else self.unsigned)(x, bits) for x in (a, b))
        elif predicate[0] == "u":
            a, b = self.op("ixor", a, _LEAST), self.op("ixor", b, _LEAST)
        return self.test(predicate[-2:], a, b)
