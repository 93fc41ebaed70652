"""`A @ B` and `A.T`."""

import ast
from dataclasses import dataclass, replace
from typing import Any

from poseidon_lab.frontends.python import sequences
from poseidon_lab.frontends.python.arithmetic import binary, compare
from poseidon_lab.frontends.python.values import (
    ArrayRef,
    Context,
    Kind,
    Restart,
    Scalar,
    Stream,
    int_scalar,
)
from poseidon_lab.ir.function import Operand
from poseidon_lab.ir.product_loops import emit_product


@dataclass(frozen=True)
class Transposed(Stream):
    array: ArrayRef


def _matrix(context: Context, value: Any) -> ArrayRef:
    """An argument that is used as a matrix has two axes."""
    if isinstance(value, Transposed):
        return value.array
    if isinstance(value, ArrayRef) and len(value.shape) == 2:
        return value
    if isinstance(value, Scalar | ArrayRef) and value.argument:
        known, missing = context.arguments[value.argument], 2 - len(getattr(value, "shape", ()))
        if missing > 0 and known.rank + missing <= sequences.MAX_RANK:
            context.arguments[value.argument] = replace(known, rank=known.rank + missing)
            raise Restart
    context.fail("@ and .T need an array of two axes; for anything else, write a loop")


def _element(context: Context, matrix: Any, row: Operand, column: Operand) -> Any:
    return sequences.stream(context, sequences.stream(context, matrix).item(row)).item(column)


def transposed(context: Context, value: Any) -> ArrayRef | Transposed:
    array = _matrix(context, value)

    def column(j: Operand) -> Stream:
        return Stream(array.shape[0], lambda i: _element(context, array, i, j))

    return array if isinstance(value, Transposed) else Transposed(array.shape[1], column, array)


def product(context: Context, left: Any, right: Any, into: Any = None, update: str = "") -> ArrayRef:
    """A new array, unless there is one to write `into`. `update` is the "add" or "sub" that it takes it by."""
    a, b = _matrix(context, left), _matrix(context, right)
    (m, k), (depth, n) = (x.shape[:: 1 if x is own else -1] for x, own in ((a, left), (b, right)))
    kinds = {a.kind, b.kind}
    kind = kinds.pop() if len(kinds) == 1 else Kind.DOUBLE
    if kind is Kind.INT:
        context.fail("@ takes matrices of floats")
    c = sequences.zeros(context, (m, n), kind) if into is None else _matrix(context, into)
    if isinstance(into, Transposed) or c.pointer in (a.pointer, b.pointer):
        context.fail("a product cannot be written into a transpose or into one of its own operands")
    for x, y, what in ((k, depth, "operands"), *((x, y, "result") for x, y in zip((m, n), c.shape))):
        if x != y:
            same = compare(context, "eq", int_scalar(x), int_scalar(y))
            context.check(same.operand, f"the shapes of the product's {what} do not match")

    def write(i: Operand, j: Operand, total: Operand) -> None:
        value = Scalar(total, kind)
        value = binary(context, update, _element(context, c, i, j), value) if update else value
        context.nonnegative.update((i, j))
        sequences.store(context, c, [int_scalar(i), int_scalar(j)], value, "the result")

    emit_product(
        context.builder,
        (m, n, k),
        kind.type,
        lambda i, k: _element(context, left, i, k).operand,
        lambda k, j: _element(context, right, k, j).operand,
        write,
    )
    return c


def written_in_place(node: ast.stmt) -> tuple[list[ast.expr], str] | None:
    """For `C[:] = A @ B` or `C += A @ B`: A, B and C, and the update."""
    match node:
        case ast.Assign([ast.Subscript() as target], ast.BinOp(left, ast.MatMult(), right)):
            update = ""
        case ast.AugAssign(target, ast.Add() | ast.Sub(), ast.BinOp(left, ast.MatMult(), right)):
            update = "add" if isinstance(node.op, ast.Add) else "sub"
        case _:
            return None
    if isinstance(target, ast.Subscript) and ast.unparse(target.slice) in (":", "(:, :)", "..."):
        return [left, right, target.value], update
    return [left, right, target], update
