"""Conversions between plain operands and their words, and the emission of expressions over words."""

import functools
import math
from collections.abc import Sequence
from fractions import Fraction

from poseidon_lab.candidates.wide.numbers import Wide, Width
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.expr import Expr, num, var
from poseidon_lab.ir.lowering import lower_all
from poseidon_lab.ir.types import F32, F64, Type
from poseidon_lab.ir.values import Const, Operand
from poseidon_lab.reference.exact import exact_values

# Three binary32 words hold every bit of a binary64 number that is in their range.
_BINARY32_WORDS_PER_BINARY64 = 3


def words_of(builder: Builder, operand: Operand, width: Width) -> list[Operand]:
    """Emit the words of a plain number. A constant's words hold the real number that it means."""
    carrier = width.carrier
    if isinstance(operand, Const) and operand.type.is_float:
        return list(_words_of_constant(operand, width))
    if operand.type is carrier or carrier is F64:
        return [builder.cast(operand, carrier)]
    rest = builder.cast(operand, F64)
    words = [builder.cast(rest, F32)]
    while len(words) < min(width.words, _BINARY32_WORDS_PER_BINARY64):
        rest = builder.operation("sub", rest, builder.cast(words[-1], F64))
        words.append(builder.cast(rest, F32))
    return words


def rounded(builder: Builder, words: Sequence[Operand], type_: Type) -> Operand:
    """Emit the rounding of a wide number to one float."""
    high, *lows = words
    if high.type is F64 or type_ is F32 or not lows:
        return builder.cast(high, type_)
    total = builder.cast(words[-1], F64)
    for word in reversed(words[:-1]):
        total = builder.operation("add", builder.cast(word, F64), total)
    return builder.cast(total, type_)


@functools.lru_cache(maxsize=1024)
def _words_of_constant(constant: Const, width: Width) -> tuple[Const, ...]:
    meant = _real_number(constant.exact, width) if constant.exact and math.isfinite(constant.value) else None
    if not meant:
        # A fraction could not be infinite, and would lose the sign of a zero.
        if not math.isfinite(constant.value) or constant.value == 0:
            return (Const(constant.value, width.carrier),)
        meant = Fraction(constant.value)
    return tuple(Const(word, width.carrier) for word in width.split(meant))


def _real_number(meaning: Expr, width: Width) -> Fraction | None:
    """Return the value of a constant expression to as many bits as the width holds, or None if it has none."""
    if meaning.op == "num":
        return meaning.value
    total = Fraction(0)
    for _ in range(width.words):
        (rest,) = exact_values(meaning - total, {}, F64)
        if rest == 0 or not math.isfinite(rest):
            break
        total += Fraction(float(rest))
    return total or None


class Formulas:
    """Names operands for use in expressions, and then emits expressions over them.

    The names depend only on the order of asking, so like operations give the same expressions, which are cached.
    """

    def __init__(self, builder: Builder, width: Width) -> None:
        self._builder = builder
        self._width = width
        self._variables: dict[Operand, Expr] = {}

    def word(self, operand: Operand) -> Expr:
        """Return the expression for one float of the carrier's format. A plain constant is written out."""
        if isinstance(operand, Const) and math.isfinite(operand.value) and operand.value != 0:
            return num(operand.value)
        return self._variables.setdefault(operand, var(f"w{len(self._variables)}"))

    def wide(self, words: Sequence[Operand]) -> Wide:
        return Wide(tuple(map(self.word, words)), self._width)

    def emit(self, *exprs: Expr) -> list[Operand]:
        bindings = {variable.value: operand for operand, variable in self._variables.items()}
        return lower_all(self._builder, exprs, bindings, self._width.carrier)
