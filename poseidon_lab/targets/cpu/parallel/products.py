"""Divides the rows of a tiled matrix product among threads. The bits do not depend on which rows go together."""

from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.instructions import Call
from poseidon_lab.ir.routines import DONE
from poseidon_lab.ir.types import F64, I64, PTR
from poseidon_lab.ir.values import Const, Operand, integer
from poseidon_lab.targets.cpu.nests.product_kernel import TiledProduct
from poseidon_lab.targets.cpu.parallel.independence import Division
from poseidon_lab.targets.cpu.parallel.pieces import Piece

# Each piece packs all of B again, which fewer rows than this would not repay.
_LEAST_ROWS = 24
# So many multiply-adds take the tiled kernel some 50 microseconds.
_LEAST_MULTIPLY_ADDS = Const(2.0**20, F64)
# The kernel takes the shape m, n, k, and then for each of A, B and C an array, an offset and two strides. These are
# the positions of the offsets of A and C, each of which is followed by the stride from row to row.
_OFFSET_OF_A = 4
_OFFSET_OF_C = 12


def emit_product_test(builder: Builder, call: Call, threads: Operand) -> Division:
    """Emit the test that a product is large, and that the kernel will decline no part of it."""
    emit = builder.operation
    rows, columns, terms = call.args[:3]
    groups = emit("idiv", rows, integer(_LEAST_ROWS))
    count = emit("select", emit("lt", groups, threads), groups, threads)
    per_row = emit("mul", builder.cast(columns, F64), builder.cast(terms, F64))
    passed = emit("gt", count, integer(1))
    for test in (
        emit("gt", columns, integer(0)),
        emit("le", columns, call.args[_OFFSET_OF_C + 1]),
        # Each piece is then large enough for the kernel, which takes any product of 256 multiply-adds.
        emit("ge", per_row, Const(256.0 / _LEAST_ROWS, F64)),
        emit("ge", emit("mul", per_row, builder.cast(rows, F64)), _LEAST_MULTIPLY_ADDS),
    ):
        passed = emit("and", passed, test)
    return Division(passed, count)


def product_piece(call: Call, count: Operand) -> Piece:
    """Return the function that computes some of `count` equal groups of the product's rows."""
    routine = call.routine
    assert isinstance(routine, TiledProduct)
    builder = Builder()
    emit = builder.operation
    arguments: list[Operand] = []
    for position, operand in enumerate(call.args):
        # Only the kernel looks into the arrays, so it is enough to hand on their addresses as integers.
        assert operand.type in (I64, PTR)
        arguments.append(builder.param(f"input{position}", I64).value)
    groups, first, stop = (builder.param(name, I64).value for name in ("groups", "first", "stop"))
    first_row, stop_row = (emit("idiv", emit("imul", arguments[0], each), groups) for each in (first, stop))
    arguments[0] = emit("isub", stop_row, first_row)
    for offset in (_OFFSET_OF_A, _OFFSET_OF_C):
        arguments[offset] = emit("iadd", arguments[offset], emit("imul", first_row, arguments[offset + 1]))
    builder.check(emit("eq", builder.call(routine, *arguments), integer(DONE)), "there is not enough memory")
    builder.ret()
    return Piece(builder.finish("product", ()), [*call.args, count])
