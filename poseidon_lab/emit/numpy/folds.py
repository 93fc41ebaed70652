"""Recognises the sums, products and extremes that a loop carries in a variable or in an array's element.

If only one associative operator ever acts on such a value, the loop's body can run with that operator's neutral
element in its place. It then gives what each pass contributes, and one call of NumPy combines the contributions.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from poseidon_lab.emit.numpy.tree import If, Integer, Loop, Node, steering
from poseidon_lab.ir.instructions import Cast, IntegerOperation, Logic, Operation, Select
from poseidon_lab.ir.types import BOOL, Type
from poseidon_lab.ir.values import Const, Operand, Value


@dataclass(frozen=True)
class Fold:
    """An associative operator."""

    op: str
    # These are its ufunc, and the method of an array that reduces by it, if there is one.
    ufunc: str
    method: str
    neutral: float

    def neutral_in(self, type_: Type) -> Const:
        if type_.is_float:
            return Const(float(self.neutral), type_)
        return Const(bool(self.neutral) if type_ is BOOL else int(self.neutral), type_)


SUM = Fold("add", "add", "sum", 0)
FOLDS = {
    fold.op: fold
    for fold in (
        SUM,
        Fold("mul", "multiply", "prod", 1),
        Fold("maximum", "maximum", "max", -math.inf),
        Fold("minimum", "minimum", "min", math.inf),
        Fold("fmax", "fmax", "", math.nan),
        Fold("fmin", "fmin", "", math.nan),
        # A term that is NaN fails the comparison, and so is passed over.
        Fold("greater", "fmax", "", -math.inf),
        Fold("lesser", "fmin", "", math.inf),
        Fold("or", "logical_or", "any", False),
        Fold("and", "logical_and", "all", True),
        Fold("ior", "bitwise_or", "", 0),
        Fold("ixor", "bitwise_xor", "", 0),
    )
}
# These act on the carried value only where it is their first operand.
_ONE_SIDED = {"sub": "add", "greater": "greater", "lesser": "lesser"}


@dataclass
class Chain:
    """The way from a carried value to its successor."""

    carriers: set[Operand]
    # There is an entry for each operation on the way.
    ops: list[str] = field(default_factory=list)
    # Whether the way leads through an inner loop, and whether through a change of format.
    has_loop: bool = False
    has_cast: bool = False

    @property
    def fold(self) -> Fold | None:
        """The one operator on the way, if there is just one."""
        if len(set(self.ops)) != 1:
            return None
        # After a first comparison, the contribution could be a NaN that hides the other terms.
        if self.ops[0] in ("greater", "lesser") and len(self.ops) > 1:
            return None
        return FOLDS[self.ops[0]]


def chain_from(nodes: Sequence[Node], start: Value, last_reader: Node | None = None) -> Chain | None:
    """Follow a value through the nodes. Return None if any but `last_reader` does more than hand it on."""
    chain = Chain({start})
    return chain if _follow(nodes, chain, last_reader) else None


def _follow(nodes: Iterable[Node], chain: Chain, last_reader: Node | None) -> bool:
    carriers = chain.carriers
    for node in nodes:
        reads_carrier = not carriers.isdisjoint(steering(node))
        if isinstance(node, If):
            hands_on = not reads_carrier and _follow_if(node, chain, last_reader)
        elif isinstance(node, Loop):
            # A loop's tests may read what it carries.
            hands_on = _follow_loop(node, chain, last_reader) and carriers.isdisjoint(steering(node))
        else:
            hands_on = not reads_carrier or node is last_reader or _step(node, chain)
        if not hands_on:
            return False
    return True


def _follow_if(node: If, chain: Chain, last_reader: Node | None) -> bool:
    if not _follow([*node.if_true.nodes, *node.if_false.nodes], chain, last_reader):
        return False
    for result, *yields in zip(node.results, node.if_true.yields, node.if_false.yields):
        are_carriers = {operand in chain.carriers for operand in yields if operand}
        if len(are_carriers) > 1:
            return False
        if True in are_carriers:
            chain.carriers.add(result)
    return True


def _follow_loop(loop: Loop, chain: Chain, last_reader: Node | None) -> bool:
    carrying = [each for each in loop.carried if each.start in chain.carriers]
    chain.has_loop |= bool(carrying)
    chain.carriers.update(value for each in carrying for value in (each.value, each.final))
    if not _follow([*loop.head, *loop.body], chain, last_reader):
        return False
    # A variable that is set anew in each pass from the outer value would count that once, and its terms once too.
    return all((each.following in chain.carriers) == (each in carrying) for each in loop.carried)


def _step(node: Node, chain: Chain) -> bool:
    """Add the node to the chain, and tell whether it hands the carried value on."""
    carriers = chain.carriers
    if isinstance(node, Integer):
        leaves = [leaf for leaf in node.polynomial.leaves if leaf.value in carriers]
        parts = node.polynomial.linear_in(leaves[0])
        if len(leaves) > 1 or parts is None or parts[0] != 1:
            return False
        chain.ops.append("add")
        carriers.add(node.value)
        return True
    if not isinstance(node, Operation | IntegerOperation | Logic | Select | Cast):
        return False
    positions = [position for position, arg in enumerate(node.args) if arg in carriers]
    if isinstance(node, Select):
        hands_on = positions == [1, 2]
    elif isinstance(node, Cast):
        hands_on = node.value.type.is_float and node.operand.type.is_float
        chain.has_cast = True
    elif node.op == "fma":
        hands_on = positions == [2]
        chain.ops.append("add")
    else:
        hands_on = positions == [0] if node.op in _ONE_SIDED else node.op in FOLDS and len(positions) == 1
        chain.ops.append(_ONE_SIDED.get(node.op, node.op))
    carriers.add(node.value)
    return hands_on
