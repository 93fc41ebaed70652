"""LLVM's matrix intrinsics. A matrix is a flat vector in column-major order."""

from collections.abc import Sequence

from poseidon_lab.frontends.llvm.addresses import Address
from poseidon_lab.frontends.llvm.llvm_types import LLVMType
from poseidon_lab.frontends.llvm.memory import Memory
from poseidon_lab.frontends.llvm.refusals import Unsupported
from poseidon_lab.frontends.llvm.syntax import Statement
from poseidon_lab.frontends.llvm.values import Lowered
from poseidon_lab.ir.product_loops import emit_product
from poseidon_lab.ir.values import Operand, integer

PREFIX = "llvm.matrix."


def lower_intrinsic(memory: Memory, call: Statement, args: Sequence[Lowered]) -> list[Operand]:
    """Emit a load, store, transposition or product of matrices, and return the elements of its result."""
    symbol = call.callee.strip('@"')
    name = symbol.removeprefix(PREFIX)
    if name.startswith("column.major.load"):
        start, stride, _is_volatile, rows, columns = args
        element = call.type.lane
        addresses = _element_addresses(start, stride, element, rows.value, columns.value)
        return [memory.load(address, element.name) for address in addresses]
    if name.startswith("column.major.store"):
        matrix, start, stride, _is_volatile, rows, columns = args
        element = call.operands[0].type.lane
        addresses = _element_addresses(start, stride, element, rows.value, columns.value)
        for address, value in zip(addresses, matrix):
            memory.store(address, element.name, value)
        return []
    if name.startswith("transpose"):
        matrix, rows, _columns = args
        return [value for row in range(rows.value) for value in matrix[row :: rows.value]]
    if name.startswith("multiply"):
        left, right, m, k, n = args
        if left[0].type.is_float:
            return _multiply(memory, left, right, m.value, k.value, n.value)
    raise Unsupported(f"{symbol} is not supported")


def _element_addresses(
    start: Address, stride: Operand, element: LLVMType, rows: int, columns: int
) -> list[Address]:
    """Return the address of each element of a matrix whose columns start `stride` elements apart."""
    addresses = []
    for column in range(columns):
        column_start = start.plus(stride, column * element.size)
        addresses += [column_start.plus(row, element.size) for row in range(rows)]
    return addresses


def _multiply(
    memory: Memory, left: Sequence[Operand], right: Sequence[Operand], m: int, k: int, n: int
) -> list[Operand]:
    """Emit the product of an m x k and a k x n matrix, and return its elements.

    It is emitted as loops over local arrays, so that the lab recognises it like any other matrix product.
    """
    builder = memory.builder
    ints = memory.integers
    type_ = left[0].type
    a = builder.alloca(type_, m * k)
    b = builder.alloca(type_, k * n)
    c = builder.alloca(type_, m * n)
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
