"""Prints a branch: as an `if` where all elements agree, and else by np.where or under a mask.

A cheap arm, or one that nearly all elements take, runs for all of them. Any other runs only on the elements that take
it, which are gathered into a vector. So a guard's fall-back costs one test if no element needs it.
"""

from collections.abc import Sequence

from poseidon_lab.emit.numpy.arrays import (
    call,
    expanded,
    joint_axes,
    literal,
)
from poseidon_lab.emit.numpy.code import VIEW, Block, Code, Statement, Variable
from poseidon_lab.emit.numpy.facts import Facts
from poseidon_lab.emit.numpy.operations import EXACT, NOT_IN_NUMPY, negation, operation, selection
from poseidon_lab.emit.numpy.places import Places
from poseidon_lab.emit.numpy.simplifying import anything
from poseidon_lab.emit.numpy.tree import Access, Allocation, Arm, If, Integer, Loop, Node, defined_in
from poseidon_lab.emit.numpy.writer import Selection, Writer, any_of
from poseidon_lab.ir.instructions import Operation
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import BOOL, I64
from poseidon_lab.ir.values import Operand, Value

# Costs are in additions of whole arrays. Gathering an arm's operands and scattering its results takes about this many,
# so a dearer arm is better run under its mask.
_COST_OF_MASKING = 24
_COST_OF_LIBRARY_CALL = 10
_COST_OF_HELPER = 30
_FALL_BACK = "Fall-back: the new code does not hold here, so this is computed as written."
_FALL_BACK_AT_POINTS = "Fall-back: where the new code does not hold, this is computed as written."


def write_if(writer: Writer, node: If, cheap: int = _COST_OF_MASKING) -> None:
    """An arm that costs at most `cheap` runs for all elements, if that does no harm."""
    condition = writer.operand(node.condition)
    if not condition.axes and not writer.scope.mask:
        _write_plain(writer, node, condition)
        return
    safe = writer.scope.safe or node.facts
    everywhere = _runs_everywhere(writer, node, safe, cheap)
    results: list[list[Code | None]] = []
    for arm, runs_everywhere in zip(node.arms, everywhere):
        if runs_everywhere:
            with writer.within(mask=_mask_of(writer, node, arm), safe=safe):
                writer.write(arm.nodes)
            results.append([writer.operand(operand) if operand else None for operand in arm.yields])
    writer.location = node.location
    if all(everywhere):
        for result, first, second in zip(node.results, *results):
            merged = selection(condition, first, second) if first and second else first or second
            writer.define(result, merged or literal(anything(result)))
        return
    variables = []
    for position, result in enumerate(node.results):
        usual = (results[0][position] if results else None) or literal(anything(result))
        variable = writer.variable(result.type, writer.scope.axes, result)
        variable.spans = usual.spans
        writer.assign(variable, expanded(usual, variable.axes))
        variables.append(variable)
    for arm, runs_everywhere in zip(node.arms, everywhere):
        if not runs_everywhere:
            block = _masked(writer, arm, _mask_of(writer, node, arm), variables)
            if node.is_guard and arm is node.if_false:
                block.remarks = _FALL_BACK_AT_POINTS, ""
            writer.statements.append(block)
    writer.scope.values.update(zip(node.results, variables))


def _mask_of(writer: Writer, node: If, arm: Arm) -> Code:
    """Return the mask of the elements that take an arm."""
    mask = writer.operand(node.condition)
    if arm is node.if_false:
        mask = negation(mask)
    if writer.scope.mask:
        mask = operation("and", [writer.scope.mask, mask], BOOL)
    if isinstance(mask, Variable):
        mask.hint = mask.hint or "mask"
        return mask
    return writer.kept(mask, hint="missed" if node.is_guard and arm is node.if_false else "mask")


def _write_plain(writer: Writer, node: If, condition: Code) -> None:
    bodies: list[list[Statement]] = [[], []]
    yields = []
    for arm, body in zip(node.arms, bodies):
        with writer.into(body):
            writer.write(arm.nodes)
            yields.append(
                [yielded(writer, operand, result) for operand, result in zip(arm.yields, node.results)]
            )
    for result, *codes in zip(node.results, *yields):
        variable = writer.variable(result.type, joint_axes(codes), result)
        variable.spans = codes[0].spans & codes[1].spans
        for code, body in zip(codes, bodies):
            with writer.into(body):
                writer.assign(variable, expanded(code, variable.axes))
        writer.scope.values[result] = variable
    writer.statements.append(
        Block(
            "if",
            condition,
            bodies[0],
            bodies[1],
            location=node.location,
            remarks=("", _FALL_BACK if node.is_guard else ""),
        )
    )


def yielded(writer: Writer, operand: Operand | None, like: Value) -> Code:
    return writer.operand(operand or anything(like))


def _masked(writer: Writer, arm: Arm, mask: Code, variables: Sequence[Variable]) -> Block:
    """Return an `if` that runs an arm on the elements that take it, and puts its results into the variables."""
    outer = writer.scope
    location = writer.location
    prologue: list[Statement] = []
    body: list[Statement] = []
    with writer.into(prologue):
        full = _in_full(writer, mask)
        count = writer.kept(call("np.count_nonzero", [full], I64))
    axis = writer.new_axis(count)
    selected = Selection(outer, full, axis, prologue)
    with writer.into(body), writer.within(axes=(axis,), values={}, selection=selected, mask=None, safe=None):
        writer.write(arm.nodes)
        for variable, operand in zip(variables, arm.yields):
            if operand:
                patched = call("_put", [variable, full, writer.operand(operand)], variable.type, outer.axes)
                writer.assign(variable, patched)
    test = any_of(mask)
    if outer.axes[0].length and len(mask.axes) < len(outer.axes):
        # Another axis may be empty.
        writer.statements += prologue[:1]
        test = any_of(full)
        del prologue[:1]
    return Block("if", test, prologue + body, location=location)


def _in_full(writer: Writer, mask: Code) -> Variable:
    """Return a mask with an element for each position of the scope."""
    axes = writer.scope.axes
    if axes[0].length:
        full = expanded(mask, axes)
    elif writer.is_full(mask, axes):
        full = mask
    else:
        assert writer.points_shape
        full = Code("np.broadcast_to({0}, {1})", (mask, writer.points_shape), BOOL, axes, op=VIEW)
    return writer.kept(full, hint=mask.hint if isinstance(mask, Variable) and mask.hint else "mask")


def _runs_everywhere(writer: Writer, node: If, safe: Facts, cheap: int) -> list[bool]:
    """Decide for each arm whether it runs for all elements."""
    are_cheap = [_cost(arm.nodes) <= cheap for arm in node.arms]
    if node.usually is not None:
        are_cheap = [node.usually or not node.if_true.nodes, not node.usually or not node.if_false.nodes]
    return [is_cheap and _is_harmless(writer, arm, safe) for arm, is_cheap in zip(node.arms, are_cheap)]


def _cost(nodes: Sequence[Node]) -> int:
    cost = 0
    for node in nodes:
        if isinstance(node, If):
            # A dear arm in it will get a mask of its own.
            cost += len(node.results) + sum(min(_cost(arm.nodes), _COST_OF_MASKING // 4) for arm in node.arms)
        elif isinstance(node, Operation) and (EXACT in node.flags or node.op in NOT_IN_NUMPY):
            cost += _COST_OF_HELPER
        elif isinstance(node, Operation) and node.op in OPERATORS and OPERATORS[node.op].is_libm_call:
            cost += _COST_OF_LIBRARY_CALL
        elif not isinstance(node, Integer):
            cost += 1
    return cost


def _is_harmless(writer: Writer, arm: Arm, safe: Facts) -> bool:
    """Whether the arm can run for elements that do not take it. A branch in it sees to that for its own arms."""
    inside = defined_in(arm.nodes)
    for node in arm.nodes:
        if isinstance(node, Loop | Allocation):
            return False
        if isinstance(node, Integer):
            divisors = [
                atom.operands[1] for atom in node.polynomial.nested_atoms() if atom.op in ("idiv", "imod")
            ]
            # Python's own integers raise where they are divided by 0.
            if not all(divisor.constant or safe.prove(divisor - 1) for divisor in divisors):
                return False
        if isinstance(node, Access):
            if node.array in inside or not (places := Places(writer, node, safe)).is_in_bounds():
                return False
            if node.stored and node not in writer.scope.updates:
                place = places.sliced() if inside.isdisjoint(node.index.values) else None
                if place is None or len(place.code.axes) < len(writer.scope.axes):
                    return False
    return True
