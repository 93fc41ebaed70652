"""A square root is compared with a constant by comparing its operand, which decides alike to the last bit.

Cut-offs on a distance are common, and this spares their shadow its dearest operation.
"""

from collections.abc import Container, Iterator

import numpy as np

from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Const, Function, Instr, Value
from poseidon_lab.ir.instructions import Comparison, Logic
from poseidon_lab.ir.types import BOOL

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}


def without_roots(function: Function, decisions: Container[Value]) -> Function:
    builder = Builder.extending(function)

    def change(instr: Instr) -> Iterator[Instr]:
        if instr.result not in decisions or instr.op not in _MIRRORED:
            yield instr
            return
        op, (root, limit) = instr.op, instr.args
        if isinstance(root, Const):
            op, root, limit = _MIRRORED[op], limit, root
        source = function.definition.get(root) if isinstance(root, Value) else None
        if not (source and source.op == "sqrt" and isinstance(limit, Const) and _can_be_squared(limit)):
            yield instr
            return
        square = source.args[0]
        least = _least_square(limit, is_beyond=op in ("le", "gt"))
        if op in ("gt", "ge"):
            yield Comparison("ge", (square, least), instr.result, location=instr.location, flags=instr.flags)
            return
        # The root of a negative number is NaN, which is below nothing.
        below = Comparison("lt", (square, least), builder.value(BOOL), location=instr.location)
        real = Comparison(
            "ge", (square, Const(0.0, square.type)), builder.value(BOOL), location=instr.location
        )
        both = Logic(
            "and", (below.value, real.value), instr.result, location=instr.location, flags=instr.flags
        )
        yield from (below, real, both)

    return function.map_instructions(change)


def _can_be_squared(limit: Const) -> bool:
    fmt = limit.type.format
    return 4 * fmt.smallest_normal**0.5 < limit.value < fmt.largest**0.5 / 4


def _least_square(limit: Const, is_beyond: bool) -> Const:
    """The least float whose rounded root reaches the limit, or with `is_beyond`, passes it."""
    real = limit.type.dtype.type
    root = np.nextafter(real(limit.value), real(np.inf)) if is_beyond else real(limit.value)
    square = root * root
    while np.sqrt(square) >= root:
        square = np.nextafter(square, real(0))
    while np.sqrt(square) < root:
        square = np.nextafter(square, real(np.inf))
    return Const(float(square), limit.type)
