"""LLVM's matrix intrinsics. A matrix is a flat vector in column-major order."""

from collections.abc import Sequence
from typing import Any

from poseidon_lab.frontends.llvm.memory import Address, Memory
from poseidon_lab.frontends.llvm.syntax import LType, Unsupported
from poseidon_lab.ir.function import Operand, Value, integer
from poseidon_lab.ir.product_loops import emit_product
from poseidon_lab.ir.types import Type

PREFIX = "llvm.matrix."


def call(memory: Memory, symbol: str, args: Sequence[Any], element: LType) -> Any:
    def addresses(start: Address, stride: Operand, rows: Any, columns: Any) -> list[Address]:
        starts = (start.plus(stride, column * element.size) for column in range(columns.value))
        return [own.plus(row, element.size) for own in starts for row in range(rows.value)]

    match symbol.removeprefix(PREFIX).split("."):
        case ["column", "major", "load", *_]:
            return [memory.load(at, element.name) for at in addresses(*args[:2], *args[3:])]
        case ["column", "major", "store", *_]:
            for at, value in zip(addresses(*args[1:3], *args[4:]), args[0]):
                memory.store(at, element.name, value)
            return []
        case ["transpose", *_]:
            return [value for row in range(args[1].value) for value in args[0][row :: args[1].value]]
        case ["multiply", *_] if args[0][0].type.is_float:
            return _multiply(memory, args[0], args[1], *(extent.value for extent in args[2:]))
    raise Unsupported(f"{symbol} is not supported")


def _multiply(
    memory: Memory, left: Sequence[Operand], right: Sequence[Operand], m: int, k: int, n: int
) -> list[Value]:
    """Through local arrays and loops, which are then recognised like any other product."""
    builder, ints = memory.builder, memory.integers
    type_: Type = left[0].type
    a, b, c = (builder.alloca(type_, size) for size in (m * k, k * n, m * n))
    for array, values in ((a, left), (b, right)):
        for position, value in enumerate(values):
            builder.store(array, integer(position), value)

    def index(row: Operand, column: Operand, rows: int) -> Operand:
        return ints.op("iadd", row, ints.op("imul", column, rows))

    emit_product(
        builder,
        [integer(m), integer(n), integer(k)],
        type_,
        lambda i, inner: builder.load(type_, a, index(i, inner, m)),
        lambda inner, j: builder.load(type_, b, index(inner, j, k)),
        lambda i, j, total: builder.store(c, index(i, j, m), total),
    )
    return [builder.load(type_, c, integer(position)) for position in range(m * n)]
