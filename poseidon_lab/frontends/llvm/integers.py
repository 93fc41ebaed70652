"""LLVM's integers in the lab's IR: every width is held, sign-extended, in 64 bits, and i1 is a truth value.

The lab's own integer operations are signed, divide with rounding down as Python does, and wrap around only
where they have the flag WRAPS. It has no shifts.
"""

import operator
from collections.abc import Callable

from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.instructions import WRAPS
from poseidon_lab.ir.types import BOOL, I64
from poseidon_lab.ir.values import TRUE, Const, Operand, integer

# This is the 64-bit integer with only its top bit set, which is also the least one.
SIGN_BIT = -(2**63)
# An integer of this width, LLVM's i1, is held as a truth value and not in 64 bits.
TRUTH_VALUE_BITS = 1
_ON_CONSTANTS = {
    "iadd": operator.add,
    "isub": operator.sub,
    "imul": operator.mul,
    "idiv": operator.floordiv,
    "imod": operator.mod,
    "iand": operator.and_,
    "ior": operator.or_,
    "ixor": operator.xor,
}
_RIGHT_IDENTITY = {"iadd": 0, "isub": 0, "imul": 1, "idiv": 1}


def _as_operand(value: Operand | int) -> Operand:
    return integer(value) if isinstance(value, int) else value


def _as_int64(value: int) -> int:
    """Return the signed 64-bit integer that has the same low bits."""
    return (value - SIGN_BIT) % 2**64 + SIGN_BIT


class Integers:
    """Emits the lab's integer operations, and folds those whose result is known at once."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder

    def op(self, op: str, a: Operand | int, b: Operand | int, *, wraps: bool = False) -> Operand:
        """Emit an operation such as "iadd", and return its result. With `wraps`, it may overflow 64 bits.

        Nothing is emitted for two constants, or for an identity such as x + 0. A division by zero is left to run
        time.
        """
        a = _as_operand(a)
        b = _as_operand(b)
        if isinstance(b, Const):
            divides_by_zero = op in ("idiv", "imod") and b.value == 0
            if isinstance(a, Const) and not divides_by_zero:
                return integer(_as_int64(_ON_CONSTANTS[op](int(a.value), int(b.value))))
            if b.value == _RIGHT_IDENTITY.get(op):
                return a
        if op == "iadd" and a == integer(0):
            return b
        return self.builder.emit(op, I64, a, b, flags=[WRAPS] if wraps else [])

    def test(self, op: str, a: Operand, b: Operand | int) -> Operand:
        """Emit a signed comparison such as "lt"."""
        b = _as_operand(b)
        if isinstance(a, Const) and isinstance(b, Const):
            return Const(getattr(operator, op)(a.value, b.value), BOOL)
        return self.builder.operation(op, a, b)

    def check(self, condition: Operand, message: str) -> None:
        """Make the kernel stop with `message` unless `condition` holds."""
        if condition != TRUE:
            self.builder.check(condition, message)

    def select(self, condition: Operand, if_true: Operand, if_false: Operand) -> Operand:
        if isinstance(condition, Const):
            return if_true if condition.value else if_false
        return self.builder.operation("select", condition, if_true, if_false)

    def branch(
        self, condition: Operand, if_true: Callable[[], Operand], if_false: Callable[[], Operand]
    ) -> Operand:
        """Choose a value as `select` does, but compute only the chosen one. Each arm emits its own code."""
        if isinstance(condition, Const):
            return if_true() if condition.value else if_false()
        (merged,) = self.builder.choose(condition, lambda: [if_true()], lambda: [if_false()])
        return merged

    def magnitude(self, x: Operand) -> Operand:
        return self.select(self.test("lt", x, 0), self.op("isub", 0, x), x)

    def unsigned(self, x: Operand, bits: int) -> Operand:
        """Zero-extend an integer of that width to 64 bits.

        A 64-bit integer is returned as it is, so from 2**63 up it stays negative.
        """
        if bits == TRUTH_VALUE_BITS:
            return self.builder.cast(x, I64)
        if bits == 64:
            return x
        return self.op("iand", x, 2**bits - 1)

    def signed(self, x: Operand, bits: int) -> Operand:
        """Sign-extend an integer of that width to 64 bits. True becomes -1, and wider integers are held so already."""
        if bits == TRUTH_VALUE_BITS:
            return self.op("isub", 0, self.unsigned(x, bits))
        return x

    def wrapped(self, x: Operand, bits: int, *, may_be_huge: bool = False) -> Operand:
        """Truncate `x` to that width, and return it as the lab holds that width: sign-extended, or as a truth value.

        `may_be_huge` says that `x` may be close to 2**63, so that adding to it may overflow.
        """
        if bits == TRUTH_VALUE_BITS:
            return self.test("ne", self.op("iand", x, 1), 0)
        if bits == 64:
            return x
        # Adding the bias makes the signed range the unsigned one, which a mask can select.
        bias = 2 ** (bits - 1)
        biased = self.op("iadd", x, bias, wraps=may_be_huge)
        return self.op("isub", self.op("iand", biased, 2**bits - 1), bias)
