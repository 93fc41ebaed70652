"""Decides whether a counted loop can become an axis of arrays, and how each thing that it carries is then computed.

As an axis, the loop runs each statement for all its passes before the next statement.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from poseidon_lab.emit.numpy.dependences import Dependences
from poseidon_lab.emit.numpy.folds import SUM, Fold, chain_from
from poseidon_lab.emit.numpy.polynomials import Polynomial
from poseidon_lab.emit.numpy.searches import Search, search_in
from poseidon_lab.emit.numpy.tree import (
    Access,
    Allocation,
    Carried,
    Counter,
    If,
    Loop,
    Node,
    defined_by,
    defined_in,
    escaping_arrays,
    pruned,
    read_in,
    sources,
    steering,
    walk,
)
from poseidon_lab.ir.instructions import Cast, Operation
from poseidon_lab.ir.types import I64
from poseidon_lab.ir.values import FALSE, Operand, Value

# At the explored sizes, a nest makes no temporary array with more elements than this, unless an array of the program
# is as large. That is 64 MiB of binary64 numbers. Beyond it, the outer loop stays a loop.
_MOST_ELEMENTS = 2**23


@dataclass(frozen=True)
class Scan:
    """A variable whose value in each pass is needed. `nodes` compute its successor."""

    carried: Carried
    fold: Fold
    nodes: Sequence[Node]


@dataclass
class Plan:
    # Only the final values of these variables are needed.
    reductions: dict[Carried, Fold] = field(default_factory=dict)
    # Each of these may need those before it.
    scans: list[Scan] = field(default_factory=list)
    search: Search | None = None
    # No pass reads these, so they end with the value of the last.
    overwritten: list[Carried] = field(default_factory=list)
    # These loads and stores update elements that several passes may share.
    updates: dict[Access, Fold] = field(default_factory=dict)
    # These stores may write an element more than once, and the last pass must win.
    scatters: set[Access] = field(default_factory=set)


class Planner:
    """`sizes` has the explored extents and integer arguments, as far as they are known."""

    def __init__(
        self, nodes: Sequence[Node], shapes: Mapping[Operand, list[Polynomial]], sizes: Mapping[Value, int]
    ) -> None:
        self._escaping = escaping_arrays(nodes)
        self._shapes = shapes
        self._sizes = sizes
        self._plans: dict[Loop, Plan | None] = {}

    def plan(self, loop: Loop) -> Plan | None:
        """Return how the loop becomes an axis, or None if it must or should stay a loop."""
        if loop not in self._plans:
            plan = Plan()
            counter = loop.counter
            is_possible = (
                counter is not None
                and loop.stop == FALSE
                and self._is_worthwhile(loop)
                and _plan_variables(loop, plan)
                and self._plan_memory(loop, counter, plan)
            )
            self._plans[loop] = plan if is_possible else None
        return self._plans[loop]

    def _is_worthwhile(self, loop: Loop) -> bool:
        """Tell whether the loop is better as an axis than as a loop round whole-array statements."""
        varying = varying_in(loop)
        for node in walk(loop.body):
            if isinstance(node, Allocation) and (
                node.length.constant is None or node.instr.value in self._escaping
            ):
                return False
            diverges = isinstance(node, If | Loop) and not varying.isdisjoint(steering(node))
            if diverges and any(self._is_long_axis(each) for each in walk([node]) if isinstance(each, Loop)):
                return False
        largest = max((math.prod(map(self._size, shape)) for shape in self._shapes.values()), default=0)
        elements = self._elements(loop)
        is_flat = elements == self._elements_of_one(loop)
        return is_flat or elements <= max(_MOST_ELEMENTS, largest) or _only_multiplies(loop)

    def _is_long_axis(self, loop: Loop) -> bool:
        return loop.counter is not None and loop.counter.count.constant is None and bool(self.plan(loop))

    def _elements(self, loop: Loop) -> int:
        """Estimate the size of the largest array that the loop makes as an axis."""
        inner = [
            self._elements(each) for each in walk(loop.body) if isinstance(each, Loop) and self.plan(each)
        ]
        return self._elements_of_one(loop) * max([1, *inner])

    def _elements_of_one(self, loop: Loop) -> int:
        return self._size(loop.counter.count) if loop.counter else 1

    def _size(self, polynomial: Polynomial) -> int:
        """Estimate an integer at the explored sizes. What is not known counts as 1."""
        total = 0
        for monomial, factor in polynomial.terms.items():
            for atom in monomial:
                operands = [self._size(operand) for operand in atom.operands]
                if atom.value:
                    factor *= self._sizes.get(atom.value, 1)
                elif atom.op == "idiv":
                    factor *= operands[0] // operands[1]
                else:
                    factor *= max(operands) if atom.op == "max" else min(operands)
            total += factor
        return max(total, 1)

    def _plan_memory(self, loop: Loop, counter: Counter, plan: Plan) -> bool:
        private = defined_in(loop.body)
        by_array: dict[Operand, list[Access]] = {}
        for node in walk(loop.body):
            if isinstance(node, Access) and node.array not in private:
                by_array.setdefault(node.array, []).append(node)
        inner_loops = [set(walk([node])) for node in walk(loop.body) if isinstance(node, Loop)]
        dependences = Dependences(loop, counter)
        for array, accesses in by_array.items():
            scatters = set()
            for (position, earlier), (other, later) in itertools.product(enumerate(accesses), repeat=2):
                if not earlier.stored and not later.stored:
                    continue
                repeats = any(earlier in inner and later in inner for inner in inner_loops)
                # An access that comes first in the body still comes first, so that dependence is kept.
                if (position < other and not repeats) or not dependences.may_meet(
                    earlier, later, self._shapes[array]
                ):
                    continue
                if earlier is later and not repeats:
                    scatters.add(earlier)
                    continue
                updates = _updates(loop, accesses)
                if not updates:
                    return False
                plan.updates |= updates
                break
            else:
                plan.scatters |= scatters
        return True


def varying_in(loop: Loop) -> set[Value]:
    """Return the values that may differ from one pass to another."""
    stored = {node.array for node in walk(loop.body) if isinstance(node, Access) and node.stored}
    varying = set(defined_by(loop)) | {array for array in stored if isinstance(array, Value)}
    needs = {value: read for node in walk(loop.body) for value, read in sources(node).items()}
    count = 0
    while count < len(varying):
        count = len(varying)
        for value, read in needs.items():
            if not varying.isdisjoint(read):
                varying.add(value)
    return varying


def _only_multiplies(loop: Loop) -> bool:
    """Whether the innermost loops only add up products, which NumPy does without an array of them all."""
    innermost = [
        node
        for node in walk(loop.body)
        if isinstance(node, Loop) and not any(isinstance(each, Loop) for each in walk(node.body))
    ]
    for inner in innermost:
        ops = sorted(node.op for node in inner.body if isinstance(node, Operation))
        is_plain = not any(isinstance(node, If) for node in inner.body)
        loaded = {value for node in inner.body if isinstance(node, Access) for value in defined_by(node)}
        widens_loads = all(node.operand in loaded for node in inner.body if isinstance(node, Cast))
        if ops not in ([], ["fma"], ["add", "mul"]) or not is_plain or not widens_loads:
            return False
    return True


def _plan_variables(loop: Loop, plan: Plan) -> bool:
    waiting = []
    read = read_in(loop.body) | {each.following for each in loop.carried}
    for each in loop.carried:
        chain = chain_from(loop.body, each.value)
        others = {other.following for other in loop.carried if other is not each}
        if chain and chain.fold and each.following in chain.carriers and chain.carriers.isdisjoint(others):
            plan.reductions[each] = chain.fold
        elif each.value not in read and each.following:
            plan.overwritten.append(each)
        else:
            waiting.append(each)
    while waiting:
        unknown = {each.value for each in [*waiting, *plan.reductions]}
        scans = (_scan(loop, each, unknown - {each.value}) for each in waiting)
        scan = next(filter(None, scans), None)
        if scan is None:
            plan.search = search_in(loop, waiting)
            return plan.search is not None
        plan.scans.append(scan)
        waiting.remove(scan.carried)
    return True


def _scan(loop: Loop, carried: Carried, unknown: set[Value]) -> Scan | None:
    """Return the variable as a scan, if its terms can be computed before the rest of the body."""
    nodes = pruned(loop.body, [carried.following], keep_effects=False)
    chain = chain_from(nodes, carried.value)
    if not chain or not chain.fold or carried.following not in chain.carriers:
        return None
    # Later code may compute each step's rounding error, so the steps must be the very ones that the loop takes.
    is_one_step = len(chain.ops) == 1 and not chain.has_loop and not chain.has_cast
    if chain.fold.op in ("greater", "lesser") or not (
        is_one_step or (carried.value.type is I64 and chain.fold is SUM)
    ):
        return None
    stored = {node.array for node in walk(loop.body) if isinstance(node, Access) and node.stored}
    if not read_in(nodes).isdisjoint(unknown | stored):
        return None
    return Scan(carried, chain.fold, nodes)


def _updates(loop: Loop, accesses: Sequence[Access]) -> dict[Access, Fold]:
    """Return the accesses of one array with their operator, if all they do is fold terms into its elements."""
    if len(accesses) % 2:
        return {}
    sequences = [loop.body]
    for node in walk(loop.body):
        if isinstance(node, If):
            sequences += [arm.nodes for arm in node.arms]
        elif isinstance(node, Loop):
            sequences.append(node.body)
    folds = set()
    for load, store in zip(accesses[::2], accesses[1::2]):
        are_together = any(load in nodes and store in nodes for nodes in map(set, sequences))
        if load.stored or not store.stored or load.index != store.index or not are_together:
            return {}
        chain = chain_from(loop.body, load.instr.value, last_reader=store)
        if (
            not chain
            or store.stored not in chain.carriers
            or not chain.carriers.isdisjoint(store.index.values)
        ):
            return {}
        if any(each.following in chain.carriers for each in loop.carried):
            return {}
        folds.add(chain.fold)
    fold = folds.pop()
    if folds or fold is None or fold.op in ("greater", "lesser"):
        return {}
    return dict.fromkeys(accesses, fold)
