"""`A @ B` and `A.T`."""

from dataclasses import dataclass

from poseidon_lab.frontends.python import allocation, indexing
from poseidon_lab.frontends.python.arithmetic import binary
from poseidon_lab.frontends.python.context import Context
from poseidon_lab.frontends.python.logic import compare_integers
from poseidon_lab.frontends.python.sequences import as_stream
from poseidon_lab.frontends.python.values import ArrayRef, Kind, PyValue, Scalar, Stream, int_scalar
from poseidon_lab.ir.product_loops import emit_product
from poseidon_lab.ir.values import Operand


@dataclass(frozen=True)
class Transposed(Stream):
    """A view of a matrix as the sequence of its columns."""

    array: ArrayRef


def transposed(context: Context, value: PyValue) -> ArrayRef | Transposed:
    """Lower `value.T` as a view, which copies nothing. The transpose of a transpose is the array itself."""
    array = _underlying_matrix(context, value)
    if isinstance(value, Transposed):
        return array
    row_count, column_count = array.shape

    def column(j: Operand) -> Stream:
        return Stream(row_count, lambda i: _element(context, array, i, j))

    return Transposed(column_count, column, array)


def product(
    context: Context, left: PyValue, right: PyValue, *, into: PyValue = None, update: str | None = None
) -> ArrayRef:
    """Emit the loops of `left @ right`, and return the array that they write: `into`, or else a new one.

    With an `update` of "add" or "sub", the product is added to or subtracted from what `into` holds.
    """
    a = _underlying_matrix(context, left)
    b = _underlying_matrix(context, right)
    rows, depth = _shape(left)
    right_depth, columns = _shape(right)
    kind = a.kind if a.kind is b.kind else Kind.DOUBLE
    if kind is Kind.INT:
        context.fail("@ takes matrices of floats")
    if into is None:
        into = allocation.zeros(context, (rows, columns), kind)
    result = _underlying_matrix(context, into)
    if isinstance(into, Transposed) or result.pointer in (a.pointer, b.pointer):
        context.fail("a product cannot be written into a transpose or into one of its own operands")
    _check_same_extent(context, depth, right_depth, "operands")
    _check_same_extent(context, rows, result.shape[0], "result")
    _check_same_extent(context, columns, result.shape[1], "result")

    def write(i: Operand, j: Operand, total: Operand) -> None:
        value = Scalar(total, kind)
        if update:
            value = binary(context, update, _element(context, result, i, j), value)
        context.nonnegative.update((i, j))
        indexing.set_item(context, result, [int_scalar(i), int_scalar(j)], value, "the result")

    emit_product(
        context.builder,
        (rows, columns, depth),
        kind.type,
        lambda i, k: _element(context, left, i, k).operand,
        lambda k, j: _element(context, right, k, j).operand,
        write,
    )
    return result


def _underlying_matrix(context: Context, value: PyValue) -> ArrayRef:
    """Return the array of two axes that the value is, or is the transpose of.

    If the value comes from an argument that was assumed to have fewer axes, lowering starts again with enough.
    """
    if isinstance(value, Transposed):
        return value.array
    if isinstance(value, Scalar | ArrayRef):
        rank = len(value.shape) if isinstance(value, ArrayRef) else 0
        if rank < 2:
            context.restart_with_more_axes(value.argument, 2 - rank)
    if not isinstance(value, ArrayRef) or len(value.shape) != 2:
        context.fail("@ and .T need an array of two axes; for anything else, write a loop")
    return value


def _shape(matrix: ArrayRef | Transposed) -> tuple[Operand, ...]:
    return matrix.array.shape[::-1] if isinstance(matrix, Transposed) else matrix.shape


def _element(context: Context, matrix: ArrayRef | Transposed, i: Operand, j: Operand) -> Scalar:
    """Load `matrix[i][j]` without checking the indices."""
    row = as_stream(context, matrix).item(i)
    return as_stream(context, row).item(j)


def _check_same_extent(context: Context, first: Operand, second: Operand, what: str) -> None:
    """Emit a run-time check that two extents are equal, unless they are the same operand.

    `what` is "operands" or "result", for the message.
    """
    if first != second:
        are_equal = compare_integers(context, "eq", first, second)
        context.check(are_equal, f"the shapes of the product's {what} do not match")
