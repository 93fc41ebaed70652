"""Collects the text of an LLVM module: one function, and what that calls."""

import struct
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from poseidon_lab.ir.types import Type
from poseidon_lab.ir.values import Const

# LLVM takes a decimal constant only if it is exact. These bounds admit the floats whose decimals are short.
_DECIMAL_LIMIT = 2**20
_DECIMAL_PLACES = 10


class Typed(NamedTuple):
    """An LLVM operand with its type. It prints as LLVM wants it, such as `double %x`."""

    type: str
    text: str

    def __str__(self) -> str:
        return f"{self.type} {self.text}"


def listed(operands: Iterable[Typed]) -> str:
    """Spell operands each with its type, as a call or a select takes them."""
    return ", ".join(map(str, operands))


def under_one_type(operands: Sequence[Typed]) -> str:
    """Spell operands of one type as an arithmetic instruction takes them, such as `double %a, %b`."""
    return f"{operands[0].type} {', '.join(operand.text for operand in operands)}"


def number(constant: Const) -> str:
    """Spell a scalar constant exactly: in decimal where that is short, and else by its bits in binary64."""
    value = constant.value
    if not constant.type.is_float:
        return str(value).lower()
    # A multiple of 2**-n has at most n decimal places.
    if abs(value) < _DECIMAL_LIMIT and value * 2**_DECIMAL_PLACES % 1 == 0:
        digits = f"{value:.{_DECIMAL_PLACES}f}".rstrip("0")
        return digits + "0" if digits.endswith(".") else digits
    return "0x" + struct.pack(">d", value).hex().upper()


class Writer:
    """Writes instructions on scalars, or on vectors while `lanes` is more than 1."""

    def __init__(self) -> None:
        self.lanes = 1
        # The keys are the declarations, each once, in the order in which they were first needed.
        self.declarations: dict[str, None] = {}
        # These lines go into the entry block, so they run once for each call.
        self.prologue: list[str] = []
        self.lines: list[str] = []

    def type(self, scalar: str) -> str:
        """Return the type that holds one such scalar in each lane."""
        return f"<{self.lanes} x {scalar}>" if self.lanes > 1 else scalar

    def suffix(self, type_: Type) -> str:
        """Spell the type as it appears in an intrinsic's name, such as `f64` or `v16f64`."""
        scalar = f"f{type_.format.bits}" if type_.is_float else type_
        return f"v{self.lanes}{scalar}" if self.lanes > 1 else scalar

    def literal(self, scalar: str, value: object) -> str:
        """Spell a constant that has this value in every lane."""
        return f"splat ({scalar} {value})" if self.lanes > 1 else str(value)

    def constant(self, constant: Const) -> str:
        return self.literal(constant.type, number(constant))

    def declare(self, declaration: str) -> None:
        """Add a line to the top of the module, unless it is there already."""
        self.declarations[declaration] = None

    def define(self, signature: str, body: "Writer") -> None:
        """Add a further function, which another writer has written, to the top of the module."""
        for declaration in body.declarations:
            self.declare(declaration)
        self.declare("\n".join([f"define {signature} {{", "entry:", *body.prologue, *body.lines, "}"]))

    def label(self, name: str) -> None:
        self.lines.append(f"{name}:")

    def write(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")

    def temporary(self, expression: str) -> str:
        """Write an instruction that gives the expression a new name, and return the name."""
        name = f"%x.{len(self.lines)}"
        self.write(f"{name} = {expression}")
        return name

    def call(self, result_type: str, callee: str, arguments: Sequence[Typed], attributes: str = "") -> str:
        """Declare a function, and return an expression that calls it."""
        types = ", ".join(argument.type for argument in arguments)
        self.declare(f"declare {result_type} @{callee}({types}){attributes}")
        return f"call {result_type} @{callee}({listed(arguments)})"

    def module(self, signature: str, opening: Sequence[str]) -> str:
        """Return the module's text. The lines of `opening` come between the prologue and all that was written."""
        body = ["entry.0:", *self.prologue, *opening, *self.lines]
        return "\n".join([*self.declarations, "", f"define {signature} {{", *body, "}", ""])
