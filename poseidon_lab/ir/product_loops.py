"""The plain loops that a language's own matrix product stands for."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.types import Type
from poseidon_lab.ir.values import Const, Operand, integer

# This emits the load of the element in a row and a column, and returns the element.
Read: TypeAlias = Callable[[Operand, Operand], Operand]
# This takes a row, a column and an element, and emits the element's store.
Write: TypeAlias = Callable[[Operand, Operand, Operand], None]


def emit_product(
    builder: Builder, shape: Sequence[Operand], type_: Type, a: Read, b: Read, write: Write
) -> None:
    """Emit the three loops of the product of an M x K matrix and a K x N one, in `type_`. `shape` is M, N and K."""
    rows, columns, depth = shape
    with builder.counting(rows) as i, builder.counting(columns) as j:
        k, total = _emit_dot_product(builder, depth, type_, lambda k: a(i, k), lambda k: b(k, j))
        for value, name in ((i, "i"), (j, "j"), (k, "k"), (total, "total")):
            builder.name(value, name)
        write(i, j, total)


def _emit_dot_product(
    builder: Builder,
    length: Operand,
    type_: Type,
    x: Callable[[Operand], Operand],
    y: Callable[[Operand], Operand],
) -> tuple[Operand, Operand]:
    """Emit a loop that adds up x(k) * y(k) in order of k, and return k and the sum."""
    builder.tick(length)
    before = builder.current
    header = builder.enter_new_block()
    k = builder.phi({before: integer(0)})
    total = builder.phi({before: Const(0.0, type_)})
    body, after = builder.branch(builder.operation("lt", k, length))

    builder.current = body
    term = builder.operation("mul", builder.cast(x(k), type_), builder.cast(y(k), type_))
    builder.extend_phi(header, total, builder.operation("add", total, term))
    builder.extend_phi(header, k, builder.operation("iadd", k, integer(1)))
    builder.jump(header)

    builder.current = after
    return k, total
