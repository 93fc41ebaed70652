"""The operands of instructions, which are SSA values and constants, and places in the user's source."""

import math
import re
from dataclasses import dataclass, field
from typing import TypeAlias

from poseidon_lab.ir.expr import Expr, num
from poseidon_lab.ir.types import BOOL, I64, Type


@dataclass(frozen=True)
class Value:
    """An argument of a function, or the result of one instruction."""

    id: int
    type: Type

    def __hash__(self) -> int:
        # Every pass keeps values in sets, and hashing the type too would double their time.
        return self.id


@dataclass(frozen=True)
class Const:
    """A constant. `exact` is the real number that was meant, where that is not the float `value`."""

    value: float = field(compare=False)
    type: Type
    exact: Expr | None = None
    # This is compared in place of `value`, so that the two zeros differ and NaN equals itself.
    spelling: str = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "spelling", repr(self.value))

    @property
    def meaning(self) -> Expr:
        """The real number that the constant stands for."""
        return self.exact or self.literal()

    def literal(self, type_: Type | None = None) -> Expr:
        """The constant's float as an expression. A `num` node has no sign of zero, so -0.0 becomes a negation of 0."""
        node = num(self.value, type_)
        if self.value == 0 and math.copysign(1, self.value) < 0:
            return Expr("neg", (node,), type_=type_)
        return node


Operand: TypeAlias = Value | Const
TRUE = Const(True, BOOL)
FALSE = Const(False, BOOL)


def integer(value: int) -> Const:
    return Const(value, I64)


@dataclass(frozen=True)
class Location:
    """A line of the user's source, with its text where that is known."""

    file: str
    line: int
    text: str = ""

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}"

    @property
    def words(self) -> frozenset[str]:
        """The names and the numbers in the line's text."""
        return frozenset(re.findall(r"[^\W\d]\w*|\.?\d[\d.]*(?:[eE][-+]?\d+)?", self.text))

    def explain(self, message: str) -> str:
        """The message with this place in front of it, and the line's text below."""
        if self.text:
            return f"{self}: {message}\n    {self.text}"
        return f"{self}: {message}"
