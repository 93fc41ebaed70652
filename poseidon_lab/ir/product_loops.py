"""The plain loops that a language's own matrix product stands for."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Const, Operand, integer
from poseidon_lab.ir.types import Type

Read: TypeAlias = Callable[[Operand, Operand], Operand]


def emit_product(
    builder: Builder,
    shape: Sequence[Operand],
    type_: Type,
    a: Read,
    b: Read,
    write: Callable[[Operand, Operand, Operand], None],
) -> None:
    """`shape` is M, N and K. `a` and `b` emit the load of an element, and `write` takes a finished one."""
    with builder.counting(shape[0]) as i, builder.counting(shape[1]) as j:
        builder.tick(shape[2])
        before, header = builder.current, builder.new_block()
        builder.jump(header)
        builder.current = header
        k, total = builder.phi({before: integer(0)}), builder.phi({before: Const(0.0, type_)})
        builder.current, after = builder.branch(builder.operation("lt", k, shape[2]))
        term = builder.operation("mul", builder.cast(a(i, k), type_), builder.cast(b(k, j), type_))
        builder.extend_phi(header, total, builder.operation("add", total, term))
        builder.extend_phi(header, k, builder.operation("iadd", k, integer(1)))
        builder.jump(header)
        builder.current = after
        for value, name in ((i, "i"), (j, "j"), (k, "k"), (total, "total")):
            builder.name(value, name)
        write(i, j, total)
