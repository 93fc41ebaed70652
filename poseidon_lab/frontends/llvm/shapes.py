"""Where a matrix loses its shape, as LLVM's pass LowerMatrixIntrinsics would find it.

That pass keeps a matrix as one vector for each column. Cutting a flat vector into columns takes a shuffle
for each, and joining columns takes one fewer.
"""

from collections.abc import Iterator
from typing import NamedTuple

from poseidon_lab.frontends.llvm.matrices import PREFIX
from poseidon_lab.frontends.llvm.module import Definition, Line, Module
from poseidon_lab.frontends.llvm.syntax import BINARY, CASTS, TypedValue
from poseidon_lab.ir.kernel import ShapeLoss

_ELEMENTWISE = (BINARY | CASTS | {"fneg", "select", "phi", "load", "store"}) - {"bitcast"}


class _Shape(NamedTuple):
    rows: int
    columns: int

    def __str__(self) -> str:
        return f"{self.rows} x {self.columns}"


class _IntrinsicShapes(NamedTuple):
    """The shape of a matrix intrinsic's result (for a store, of what it stores), and of its leading operands."""

    result: _Shape
    operands: list[_Shape]


def shape_losses(module: Module, function: Definition) -> Iterator[ShapeLoss]:
    """Yield each place where a matrix is split from a flat vector, reshaped, or flattened again."""

    def loss(line: Line, kind: str, what: str, shuffles: int) -> ShapeLoss:
        location = module.debug_info.location(line.text) or module.debug_info.location_in_ll_file(str(line))
        return ShapeLoss(kind, what, shuffles, location)

    shapes = _propagated_shapes(function)
    for line, shape in shapes.items():
        for operand, needed in _matrix_operands(line, shape):
            source = function.defining_line(operand.value)
            if source is None or source not in shapes:
                what = f"A flat vector of {operand.type.count} is split into a {needed} matrix"
                yield loss(line, "split", what, shuffles=needed.columns)
            elif shapes[source] != needed:
                what = f"A {shapes[source]} matrix is reshaped to {needed}"
                yield loss(line, "reshaped", what, shuffles=shapes[source].columns - 1 + needed.columns)
        shapeless_users = [user for user in function.users(line.result) if user not in shapes]
        if shapeless_users:
            # One flat copy serves all these users.
            user = shapeless_users[0]
            user_name = user.statement.callee.lstrip("@") or user.statement.opcode
            what = f"A {shape} matrix is flattened for {user_name}, which knows no shapes"
            yield loss(user, "flattened", what, shuffles=shape.columns - 1)


def _propagated_shapes(function: Definition) -> dict[Line, _Shape]:
    """Return the shape of each instruction that works on a matrix.

    Shapes start at the matrix intrinsics, and spread to users and operands through elementwise instructions. An
    instruction keeps the first shape that reaches it.
    """
    shapes = {}
    for line in function.lines():
        if intrinsic := _intrinsic_shapes(line):
            shapes[line] = intrinsic.result
    queue = list(shapes)
    while queue:
        line = queue.pop(0)
        neighbours = [(user, shapes[line]) for user in function.users(line.result)]
        for operand, needed in _matrix_operands(line, shapes[line]):
            if source := function.defining_line(operand.value):
                neighbours.append((source, needed))
        for neighbour, shape in neighbours:
            if neighbour not in shapes and _is_elementwise_on_vectors(neighbour):
                shapes[neighbour] = shape
                queue.append(neighbour)
    return shapes


def _intrinsic_shapes(line: Line) -> _IntrinsicShapes | None:
    """Read the shapes from the last arguments of a matrix intrinsic. Return None for any other instruction."""
    if f"@{PREFIX}" not in line.text:
        return None
    callee = line.statement.callee
    args = [operand.value for operand in line.statement.operands]
    if ".multiply" in callee:
        m, k, n = args[-3:]
        return _IntrinsicShapes(_Shape(m, n), [_Shape(m, k), _Shape(k, n)])
    rows, columns = args[-2:]
    shape = _Shape(rows, columns)
    if ".transpose" in callee:
        return _IntrinsicShapes(_Shape(columns, rows), [shape])
    if ".load" in callee:
        return _IntrinsicShapes(shape, [])
    return _IntrinsicShapes(shape, [shape])


def _matrix_operands(line: Line, shape: _Shape) -> Iterator[tuple[TypedValue, _Shape]]:
    """Yield each vector operand that is not a constant, with the shape that the instruction needs it to have.

    `shape` is the instruction's own shape, which an elementwise instruction needs of all its operands.
    """
    operands = line.statement.operands
    intrinsic = _intrinsic_shapes(line)
    needed_shapes = intrinsic.operands if intrinsic else [shape] * len(operands)
    for operand, needed in zip(operands, needed_shapes):
        if operand.type.name == "vector" and isinstance(operand.value, str):
            yield operand, needed


def _is_elementwise_on_vectors(line: Line) -> bool:
    mentions_vector_type = "<" in line.text
    return mentions_vector_type and line.statement.opcode in _ELEMENTWISE
