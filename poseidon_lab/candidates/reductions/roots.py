"""Finds the values of a kernel that are worth a term: the last ones that arithmetic makes of its reductions."""

from collections.abc import Iterator
from dataclasses import dataclass

from poseidon_lab.candidates.guards.decisions import affected, stores_into
from poseidon_lab.candidates.reductions import terms
from poseidon_lab.candidates.reductions.loops import Loops, Place
from poseidon_lab.candidates.reductions.memory import MemoryRaiser
from poseidon_lab.candidates.reductions.raising import NotRaised, TooLong
from poseidon_lab.ir.expr import CONDITIONS, Expr, walk
from poseidon_lab.ir.instructions import Comparison, Instr, Load, Phi, Store
from poseidon_lab.ir.values import Operand, Value

# This bounds the time that a large kernel takes. The values nearest to the results come first.
_MOST_ATTEMPTS = 64


@dataclass(frozen=True, eq=False)
class Root:
    value: Value
    # The term is computed here, and stands for the value in all the code that this place dominates.
    place: Place
    term: Expr
    # These are the counted loops round the place, the innermost first, in front of which a reduction may be computed.
    # Each has the term for its count.
    outer_loops: dict[int, Expr]
    # These stores serve only the old code. They can go once nothing reads their arrays.
    overwritten: list[Store]


def roots_of(loops: Loops) -> list[Root]:
    """Return the roots whose terms have a reduction, in program order."""
    function = loops.function
    pending = list(_uses(function.exit_block.terminator, loops))
    for buffer in function.buffers:
        pending += _stored_into(buffer.value, loops)
    roots = []
    tried: set[tuple[Value, Place]] = set()
    while pending and len(tried) < _MOST_ATTEMPTS:
        value, used_in = pending.pop(0)
        place = _place_for(value, used_in, loops)
        if (value, place) in tried:
            continue
        tried.add((value, place))
        root = _root(value, place, loops)
        if root is None:
            pending += _sources(value, loops)
            continue
        if terms.height(root.term):
            roots.append(root)
        for variable in sorted(terms.free_variables(root.term), key=lambda variable: variable.value):
            if kept := terms.value_of(variable):
                pending += _sources(kept, loops)
    # A new loop must make the comparisons of the old one, so what they read is computed as written.
    compared = {value for root in roots for value in _compared_values(root.term)}
    roots = [root for root in roots if compared.isdisjoint(affected(function, [root.value]))]
    order = list(function.block)
    return sorted(roots, key=lambda root: (order.index(root.place.block), root.place.position))


def _compared_values(term: Expr) -> Iterator[Value]:
    for node in walk(term):
        if node.op in CONDITIONS:
            yield from terms.values_in(node)


def _sources(value: Value, loops: Loops) -> list[tuple[Value, int]]:
    """Return the floats that a value or an array is made from, each with the block in which it is used."""
    instr = loops.function.definition.get(value)
    if isinstance(instr, Load) and isinstance(instr.pointer, Value):
        return _stored_into(instr.pointer, loops)
    if instr is None or isinstance(instr, Comparison):
        return _stored_into(value, loops)
    return [*_uses(instr, loops), *_stored_into(value, loops)]


def _stored_into(array: Value, loops: Loops) -> list[tuple[Value, int]]:
    return [use for store in stores_into(array, loops.function) for use in _uses(store, loops)]


def _uses(instr: Instr, loops: Loops) -> Iterator[tuple[Value, int]]:
    blocks = instr.sources if isinstance(instr, Phi) else [loops.place_of(instr).block] * len(instr.args)
    for operand, block in zip(instr.args, blocks):
        if _is_computed_float(operand, loops):
            assert isinstance(operand, Value)
            yield operand, block


def _is_computed_float(operand: Operand, loops: Loops) -> bool:
    return operand.type.is_float and loops.function.definition_of(operand) is not None


def _place_for(value: Value, used_in: int, loops: Loops) -> Place:
    """Return the place right after the value's definition, or after its loop if it is used only once that has ended."""
    function = loops.function
    home = function.home[value]
    if home in loops.counted and home not in loops.around(used_in):
        return Place(loops.counted[home].after, 0)
    position = loops.place_of(function.definition[value]).position + 1
    return Place(home, max(position, len(function.block[home].phis)))


def _root(value: Value, place: Place, loops: Loops) -> Root | None:
    raiser = MemoryRaiser(loops, place)
    try:
        term = raiser.term(value, raiser.outside)
    except (NotRaised, TooLong):
        return None
    if term is terms.of_value(value):
        return None
    outer_loops = {}
    for header in reversed(raiser.open):
        # The checks of a closed loop's indices must have run before its loads are repeated.
        if header not in loops.counted or not raiser.closed.isdisjoint(loops.bodies[header]):
            break
        try:
            outer_loops[header] = raiser.count(loops.counted[header], raiser.outside)
        except (NotRaised, TooLong):
            break
    return Root(value, place, term, outer_loops, raiser.overwritten)
