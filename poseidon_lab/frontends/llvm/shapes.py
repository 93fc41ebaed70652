"""Where a matrix loses its shape, as LLVM's matrix lowering would find it.

That lowering keeps a matrix as one vector for each column. Cutting a flat vector into columns takes a shuffle
for each, and joining columns takes one fewer.
"""

from collections.abc import Iterator
from typing import TypeAlias

from poseidon_lab.frontends.llvm.matrices import PREFIX
from poseidon_lab.frontends.llvm.module import Definition, Line, Module
from poseidon_lab.frontends.llvm.syntax import BINARY, CASTS
from poseidon_lab.ir.kernel import ShapeLoss

Shape: TypeAlias = tuple[int, int]
_ELEMENTWISE = (BINARY | CASTS | {"fneg", "select", "phi", "load", "store"}) - {"bitcast"}


def _demands(line: Line) -> tuple[Shape | None, list[Shape]] | None:
    """Of a matrix intrinsic: the shape of its result, and those of its leading operands."""
    if f"@{PREFIX}" not in line.text:
        return None
    name, sizes = line.statement.callee, [operand.value for operand in line.statement.operands]
    last: Shape = sizes[-2], sizes[-1]
    if ".multiply" in name:
        return (sizes[2], sizes[4]), [(sizes[2], sizes[3]), last]
    if ".transpose" in name:
        return last[::-1], [last]
    return (last, []) if ".load" in name else (None, [last])


def _vectors(line: Line) -> list[str]:
    return [o.value for o in line.statement.operands if o.type.name == "vector" and isinstance(o.value, str)]


def _is_elementwise(line: Line) -> bool:
    return "<" in line.text and line.statement.opcode in _ELEMENTWISE


def _shapes(function: Definition, lines: list[Line]) -> dict[Line, Shape]:
    """The intrinsics' shapes spread both ways through elementwise instructions. The first to arrive stays."""
    shapes = {line: own[0] or own[1][0] for line in lines if (own := _demands(line))}
    pending = list(shapes)
    for line in pending:
        own = _demands(line)
        wanted = own[1] if own else [shapes[line]] * len(line.statement.operands)
        users = [(user, shapes[line]) for user in function.users.get(line.result or "", [])]
        names = (operand.value for operand in line.statement.operands)
        sources = [(function.lines.get(n), s) for n, s in zip(names, wanted) if n in _vectors(line)]
        for other, shape in users + sources:
            if other and other not in shapes and _is_elementwise(other):
                shapes[other] = shape
                pending.append(other)
    return shapes


def shape_losses(module: Module, function: Definition) -> Iterator[ShapeLoss]:
    lines = [line for block in function.blocks.values() for line in block]
    shapes = _shapes(function, lines) if f"@{PREFIX}" in function.body else {}

    def text(shape: Shape) -> str:
        return f"{shape[0]} x {shape[1]}"

    def loss(line: Line, kind: str, what: str, shuffles: int) -> ShapeLoss:
        return ShapeLoss(kind, what, shuffles, module.location(line.text) or module.line_in_file(line))

    for line, shape in shapes.items():
        own = _demands(line)
        wanted = own[1] if own else [shape] * len(line.statement.operands)
        for operand, needed in zip(line.statement.operands, wanted):
            if operand.type.name != "vector" or operand.value not in _vectors(line):
                continue
            if (had := shapes.get(function.lines.get(operand.value))) is None:  # type: ignore[arg-type]
                what = f"A flat vector of {operand.type.count} is split into a {text(needed)} matrix"
                yield loss(line, "split", what, needed[1])
            elif had != needed:
                what = f"A {text(had)} matrix is reshaped to {text(needed)}"
                yield loss(line, "reshaped", what, had[1] - 1 + needed[1])
        # One flat copy serves all the users that know no shapes.
        if blind := [user for user in function.users.get(line.result or "", []) if user not in shapes]:
            user = blind[0].statement.callee.lstrip("@") or blind[0].statement.opcode
            what = f"A {text(shape)} matrix is flattened for {user}, which knows no shapes"
            yield loss(blind[0], "flattened", what, shape[1] - 1)
