"""Finds the integers that a loop of a tree steps evenly, and the number of its passes."""

from collections.abc import Callable
from typing import NamedTuple

from poseidon_lab.emit.numpy.integers import Integers
from poseidon_lab.emit.numpy.polynomials import ZERO, Polynomial
from poseidon_lab.emit.numpy.tree import Counter, If, Loop, Node, Values, defined_by, walk
from poseidon_lab.ir.instructions import WRAPS, Comparison, IntegerOperation, Logic
from poseidon_lab.ir.types import I64
from poseidon_lab.ir.values import FALSE, TRUE, Operand, Value

_NEGATED = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "eq": "ne", "ne": "eq"}
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}


class Induction(NamedTuple):
    start: Polynomial
    step: Polynomial


class Counted(NamedTuple):
    counter: Counter
    # Given an induction's step, this returns how far that has come in the current pass.
    progress: Callable[[Polynomial], Polynomial]
    # This is what remains of the loop's `stop`.
    stop: Operand


class _Body:
    """Reads the integers in a loop that has not been simplified yet. `outer` gives those from before the loop."""

    def __init__(self, loop: Loop, outer: Callable[[Operand], Polynomial]) -> None:
        self._definitions: dict[Operand, Node] = {
            value: node for node in walk([loop]) for value in defined_by(node)
        }
        self._carried = {each.value for each in loop.carried}
        self._outer = outer

    def linear(self, operand: Operand | None) -> tuple[Value | None, Polynomial] | None:
        """Return the operand as one of the loop's variables, or none, plus something that the loop does not change."""
        if operand is None:
            return None
        node = self._definitions.get(operand)
        if node is None:
            return None, self._outer(operand)
        if isinstance(operand, Value) and operand in self._carried:
            return operand, ZERO
        if isinstance(node, If) and isinstance(operand, Value):
            yields = {arm.yields[list(node.results).index(operand)] for arm in node.arms} - {None}
            return self.linear(yields.pop()) if len(yields) == 1 else None
        if not isinstance(node, IntegerOperation) or node.op not in ("iadd", "isub", "imul"):
            return None
        left = self.linear(node.left)
        right = self.linear(node.right)
        # A counter that steps by a constant is taken not to wrap round, which would take 2**63 passes.
        if left is None or right is None or (WRAPS in node.flags and right[1].constant is None):
            return None
        if node.op == "iadd" and None in (left[0], right[0]):
            return left[0] or right[0], left[1] + right[1]
        if node.op == "isub" and right[0] is None:
            return left[0], left[1] - right[1]
        if node.op == "imul" and left[0] is right[0] is None and WRAPS not in node.flags:
            return None, left[1] * right[1]
        return None

    def comparison(self, condition: Operand, holds: bool) -> tuple[str, Operand, Operand] | None:
        """Return the comparison of two integers that amounts to this outcome of the condition."""
        node = self._definitions.get(condition)
        if isinstance(node, Logic) and node.op == "not":
            return self.comparison(node.args[0], not holds)
        if isinstance(node, Comparison) and node.left.type is I64:
            return node.op if holds else _NEGATED[node.op], node.left, node.right
        return None


def inductions_of(loop: Loop, outer: Callable[[Operand], Polynomial]) -> dict[Value, Induction]:
    body = _Body(loop, outer)
    inductions = {}
    for each in loop.carried:
        if each.value.type is I64 and each.start:
            following = body.linear(each.following)
            if following and following[0] == each.value and abs(following[1].constant or 0) < 2**32:
                inductions[each.value] = Induction(outer(each.start), following[1])
    return inductions


def counter_for(
    loop: Loop,
    inductions: dict[Value, Induction],
    integers: Integers,
    values: Values,
    current: Callable[[Operand], Operand],
) -> Counted | None:
    """Return the loop's counter if its test compares an induction with a fixed limit. `current` renames operands."""
    facts = loop.facts
    body = _Body(loop, lambda operand: integers.of(current(operand), facts))
    tests_last = loop.condition == TRUE
    test = body.comparison(loop.stop, False) if tests_last else body.comparison(loop.condition, True)
    if test is None:
        return None
    op = test[0]
    left = body.linear(test[1])
    right = body.linear(test[2])
    if left and left[0] is None:
        op, left, right = _MIRRORED[op], right, left
    if left is None or right is None or right[0] or left[0] not in inductions:
        return None
    tested = left[0]
    start, step = inductions[tested]
    size = step.constant
    if not size:
        return None
    gap = right[1] - left[1] - start
    if size < 0:
        op, gap = _MIRRORED[op], -gap
    if op not in ("lt", "le", "ne"):
        return None
    if op == "le":
        gap += 1
    # The test holds ceil(gap / size) times.
    count = facts.quotient(gap + (abs(size) - 1), Polynomial.of(abs(size)))
    if tests_last:
        count = count + 1 if op == "ne" else facts.clamped(count) + 1
    count = _unclamped(count)

    # The user's own index is kept if it starts at the same place whatever the loops around it do.
    is_kept = abs(size) == 1 and set(start.values) <= integers.extents and tested.id in values.names
    index = integers.leaf(
        values.new(tested) if is_kept or (start == 0 and size == 1) else values.new(tested, "k")
    )
    counter = (
        Counter(index.highest, start, size, count) if is_kept else Counter(index.highest, ZERO, 1, count)
    )
    passes = (index - counter.first) * counter.step
    return Counted(counter, lambda stride: passes * stride, FALSE if tests_last else loop.stop)


def _unclamped(count: Polynomial) -> Polynomial:
    """Return n for max(n, 0), since a loop makes no passes for a negative count anyway."""
    atom = count.as_atom
    if atom and atom.op == "max" and atom.operands[1] == 0:
        return _unclamped(atom.operands[0])
    return count
