"""What Python expressions evaluate to while a function is being lowered."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NoReturn

from poseidon_lab.errors import LabError
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Const, Location, Operand, integer
from poseidon_lab.ir.kernel import ArgumentType
from poseidon_lab.ir.types import BOOL, F32, F64, I64, Type


class Kind(IntEnum):
    """Python's and NumPy's scalar types, in the order in which arithmetic promotes them."""

    BOOL = 0
    INT = 1
    # A Python int that may not fit 64 bits, such as math.floor(x): held as a float.
    WHOLE = 2
    # A Python float. It yields to a binary32 operand, as in NumPy 2.
    WEAK = 3
    SINGLE = 4
    DOUBLE = 5

    @property
    def type(self) -> Type:
        return (BOOL, I64, F64, F64, F32, F64)[self]


KIND_OF = {BOOL: Kind.BOOL, I64: Kind.INT, F32: Kind.SINGLE, F64: Kind.DOUBLE}


@dataclass(frozen=True)
class Scalar:
    operand: Operand
    kind: Kind
    # The arguments that, were they integers, would make this value one.
    origins: frozenset[str] = frozenset()
    # The argument that this value is, or is an element of.
    argument: str | None = None

    @property
    def constant(self) -> Any:
        """Its value, if it is an integer or a truth value known now."""
        return self.operand.value if isinstance(self.operand, Const) and self.kind <= Kind.INT else None


@dataclass(frozen=True)
class ArrayRef:
    pointer: Operand
    kind: Kind
    shape: tuple[Operand, ...]
    offset: Operand = field(default=integer(0))
    argument: str | None = None
    writable: bool = True


@dataclass(frozen=True)
class Stream:
    """A lazy sequence: a range, a slice, or an enumerate, zip or reversed of one."""

    length: Operand
    item: Callable[[Operand], Any]


@dataclass(frozen=True)
class Unusable:
    reason: str


# The value of a variable on a path that did not assign it.
UNBOUND = Unusable("it is read before it is assigned")


class Restart(Exception):
    """Lowering learned a type that it needed earlier, and starts again."""


@dataclass
class Context:
    builder: Builder
    # What usage has shown about the arguments. It outlives a restart.
    arguments: dict[str, ArgumentType]
    written: set[str] = field(default_factory=set)
    nonnegative: set[Operand] = field(default_factory=set)
    # The arrays of a run-time shape that were made and are not returned yet, with where they were made.
    unreturned: dict[Operand, Location | None] = field(default_factory=dict)

    def fail(self, message: str) -> NoReturn:
        raise LabError(self.explain(message))

    def explain(self, message: str) -> str:
        location = self.builder.location
        return location.explain(f"{message}.") if location else f"{message}."

    def check(self, condition: Operand, message: str) -> None:
        if not (isinstance(condition, Const) and condition.value):
            self.builder.effect("check", condition, attr=message)

    def is_nonnegative(self, operand: Operand) -> bool:
        return operand.value >= 0 if isinstance(operand, Const) else operand in self.nonnegative


def int_scalar(value: int | Operand) -> Scalar:
    return Scalar(integer(value) if isinstance(value, int) else value, Kind.INT)


def float_scalar(value: float) -> Scalar:
    return Scalar(Const(value, F64), Kind.WEAK)


def placeholder(kind: Kind) -> Const:
    return Const(math.nan if kind.type.is_float else 0 if kind is Kind.INT else False, kind.type)


def describe(value: Any) -> str:
    names = {Scalar: "a number", ArrayRef: "an array", tuple: "a tuple or list", Stream: "a sequence"}
    return (
        "None"
        if value is None
        else names.get(type(value), "text" if isinstance(value, str) else "a function")
    )
