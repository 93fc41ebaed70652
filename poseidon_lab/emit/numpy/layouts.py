"""Gives flat arrays their axes back, and splits a flat index into a subscript for each axis."""

from collections.abc import Mapping, Sequence

from poseidon_lab.emit.numpy.facts import Facts
from poseidon_lab.emit.numpy.polynomials import ONE, Polynomial
from poseidon_lab.emit.numpy.tree import Access, Allocation, Loop, Node, walk
from poseidon_lab.ir.instructions import Table
from poseidon_lab.ir.values import Operand


def subscripts(index: Polynomial, shape: Sequence[Polynomial], facts: Facts) -> list[Polynomial] | None:
    """Return a subscript for each axis, or None unless each but the first can be shown to be within its extent.

    The first then is too, if the flat index is.
    """
    rest = facts.normal(index)
    found = []
    for extent in reversed(shape[1:]):
        extent = facts.normal(extent)
        if extent == 0:
            return None
        quotient, remainder = rest.divided(extent)
        shifts = (shift for shift in (0, 1, -1) if facts.prove_within(remainder + extent * shift, extent))
        shift = next(shifts, None)
        if shift is None:
            return None
        found.append(remainder + extent * shift)
        rest = quotient - shift
    return [rest, *reversed(found)]


def shapes_of(
    nodes: Sequence[Node], given: Mapping[Operand, list[Polynomial]]
) -> dict[Operand, list[Polynomial]]:
    """Return the shape of each array. That of a local array is the one with the most axes that an access fits."""
    shapes = dict(given)
    indices = {node.counter.index for node in walk(nodes) if isinstance(node, Loop) and node.counter}
    allocations: dict[Operand, Allocation] = {}
    for node in walk(nodes):
        if isinstance(node, Table):
            shapes[node.value] = [Polynomial.of(len(node.values))]
        elif isinstance(node, Allocation):
            allocations[node.instr.value] = node
            shapes[node.instr.value] = [node.length]
        elif isinstance(node, Access) and node.array in allocations:
            strides = {node.index.split(atom)[0] for atom in node.index.atoms & indices}
            shape = _shape_with(strides, allocations[node.array], node.facts)
            if len(shape) > len(shapes[node.array]) and subscripts(node.index, shape, node.facts):
                shapes[node.array] = shape
    return shapes


def _shape_with(strides: set[Polynomial], allocation: Allocation, facts: Facts) -> list[Polynomial]:
    """Return a shape of the array's length that has as many of these strides as divide each other."""

    def size(stride: Polynomial) -> tuple[int, int, str]:
        monomial, factor = next(iter(stride.terms.items()))
        return len(monomial), factor, repr(stride)

    shape = []
    rest = allocation.length
    for stride in sorted(strides - {ONE}, key=size, reverse=True):
        extent, remainder = rest.divided(stride)
        if remainder == 0 and stride.leaves <= allocation.length.leaves and facts.prove(extent, stride):
            shape.append(extent)
            rest = stride
    return [*shape, rest]
