"""Writes an LLVM function with Python's `with` for its loops and branches, and operators for its integers."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace

from poseidon_lab.emit.llvm.writer import Writer

# Every access promises only this alignment, which an element of any format has.
_ALIGNMENT = 4


@dataclass(frozen=True)
class Int:
    """A 64-bit integer of the code that is being written. It prints as its name."""

    code: "Code"
    name: str

    def __str__(self) -> str:
        return self.name

    def _combined(self, opcode: str, other: "Int | int") -> "Int":
        return Int(self.code, self.code.value(f"{opcode} i64 {self}, {other}"))

    def __add__(self, other: "Int | int") -> "Int":
        return self._combined("add", other)

    def __sub__(self, other: "Int | int") -> "Int":
        return self._combined("sub", other)

    def __mul__(self, other: "Int | int") -> "Int":
        return self._combined("mul", other)

    def __mod__(self, other: int) -> "Int":
        return self._combined("urem", other)

    __radd__ = __add__
    __rmul__ = __mul__

    def compare(self, predicate: str, other: "Int | int") -> str:
        """Return the truth value of a comparison, by one of LLVM's predicates such as `slt`."""
        return self.code.value(f"icmp {predicate} i64 {self}, {other}")

    def at_most(self, most: "Int | int") -> "Int":
        return self.code.select(self.compare("slt", most), self, most)

    def at_least(self, least: "Int | int") -> "Int":
        return self.code.select(self.compare("sgt", least), self, least)


@dataclass(frozen=True)
class Strided:
    """A matrix in memory. Its strides count elements."""

    code: "Code"
    type: str
    pointer: str
    row_stride: Int | int
    column_stride: Int | int

    def at(self, row: Int | int, column: Int | int) -> str:
        """Return the address of an element."""
        return self.code.address(self.type, self.pointer, row * self.row_stride + column * self.column_stride)

    def starting_at(self, row: Int | int, column: Int | int) -> "Strided":
        return replace(self, pointer=self.at(row, column))

    def transposed(self) -> "Strided":
        return replace(self, row_stride=self.column_stride, column_stride=self.row_stride)


class Code:
    """The body of one function. Its variables are in memory, from where LLVM's optimizer moves them to registers."""

    def __init__(self) -> None:
        self._out = Writer()
        self._numbers = itertools.count()

    def module(self, signature: str) -> str:
        """Return the module's text. Every path must have ended in `leave`."""
        self._out.write("unreachable")
        return self._out.module(signature, opening=[])

    def value(self, expression: str) -> str:
        return self._out.temporary(expression)

    def integer(self, value: Int | int) -> Int:
        return Int(self, str(value))

    def local(self, type_: str) -> str:
        """Return the address of a new variable."""
        name = f"%local.{next(self._numbers)}"
        self._out.prologue.append(f"  {name} = alloca {type_}, align 64")
        return name

    def address(self, element_type: str, pointer: str, offset: Int | int) -> str:
        return self.value(f"getelementptr {element_type}, ptr {pointer}, i64 {offset}")

    def aligned(self, pointer: str, size: int) -> str:
        """Return the first address after this one that is a multiple of `size`."""
        past = Int(self, self.value(f"ptrtoint ptr {pointer} to i64")) % size
        return self.address("i8", pointer, self.integer(size) - past)

    def load(self, type_: str, address: str) -> str:
        return self.value(f"load {type_}, ptr {address}, align {_ALIGNMENT}")

    def load_integer(self, address: str) -> Int:
        return Int(self, self.load("i64", address))

    def store(self, type_: str, value: object, address: str) -> None:
        self._out.write(f"store {type_} {value}, ptr {address}, align {_ALIGNMENT}")

    def splat(self, type_: str, lanes: int, scalar: str) -> str:
        vector = f"<{lanes} x {type_}>"
        first = self.value(f"insertelement {vector} poison, {type_} {scalar}, i64 0")
        return self.value(f"shufflevector {vector} {first}, {vector} poison, <{lanes} x i32> zeroinitializer")

    def shuffle(self, vector_type: str, left: str, right: str, lanes: Sequence[int]) -> str:
        """Return the vector of these lanes of two others, of which the right one's are counted after the left one's."""
        mask = f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
        return self.value(f"shufflevector {vector_type} {left}, {vector_type} {right}, {mask}")

    def select(self, condition: str, if_true: Int | int, if_false: Int | int) -> Int:
        return Int(self, self.value(f"select i1 {condition}, i64 {if_true}, i64 {if_false}"))

    def all(self, *conditions: str) -> str:
        return functools.reduce(lambda left, right: self.value(f"and i1 {left}, {right}"), conditions)

    def call(self, result_type: str, callee: str, *arguments: str) -> str:
        """Call a function on arguments that are spelled with their types. A `void` one gives the empty string."""
        types = ", ".join(argument.rpartition(" ")[0] for argument in arguments)
        self._out.declare(f"declare {result_type} @{callee}({types})")
        expression = f"call {result_type} @{callee}({', '.join(arguments)})"
        if result_type != "void":
            return self.value(expression)
        self._out.write(expression)
        return ""

    def leave(self, status: int) -> None:
        self._out.write(f"ret i64 {status}")
        self._out.label(f"left.{next(self._numbers)}")

    @contextmanager
    def when(self, condition: str) -> Iterator[None]:
        number = next(self._numbers)
        self._out.write(f"br i1 {condition}, label %then.{number}, label %after.{number}")
        self._out.label(f"then.{number}")
        yield
        self._enter(f"after.{number}")

    def unless(self, condition: str) -> AbstractContextManager[None]:
        return self.when(self.value(f"xor i1 {condition}, true"))

    @contextmanager
    def counting(self, start: Int | int, stop: Int, step: int = 1) -> Iterator[Int]:
        """Write `for counter in range(start, stop, step)` round the body of the `with`."""
        variable = self.local("i64")
        self.store("i64", start, variable)
        header = f"loop.{next(self._numbers)}"
        self._enter(header)
        counter = self.load_integer(variable)
        with self.when(counter.compare("slt", stop)):
            yield counter
            self.store("i64", counter + step, variable)
            self._out.write(f"br label %{header}")
            self._out.label(f"left.{next(self._numbers)}")

    def _enter(self, label: str) -> None:
        self._out.write(f"br label %{label}")
        self._out.label(label)
