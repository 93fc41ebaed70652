"""A function as a tree of branches and loops, still in SSA form.

`structuring` makes the tree from basic blocks, with instructions as its leaves. `simplifying` then puts `Integer`,
`Access`, `Requirement` and `Allocation` in the place of some, and gives each counted loop its `Counter`.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from poseidon_lab.emit.numpy.facts import Facts
from poseidon_lab.emit.numpy.polynomials import Atom, Polynomial
from poseidon_lab.ir.instructions import Alloca, Instr, Load, Store
from poseidon_lab.ir.values import Location, Operand, Value


@dataclass(frozen=True, eq=False)
class Arm:
    nodes: Sequence["Node"]
    # There is an operand for each result of the branch. None stands for one that nothing reads after this arm.
    yields: Sequence[Operand | None]


@dataclass(frozen=True, eq=False)
class If:
    condition: Operand
    if_true: Arm
    if_false: Arm
    results: Sequence[Value]
    # A guard's condition holds for nearly all inputs.
    is_guard: bool = False
    location: Location | None = None
    # These hold before the branch.
    facts: Facts = field(default_factory=Facts)
    # This is the outcome that the condition has for nearly all explored inputs, if there is one.
    usually: bool | None = None

    @property
    def arms(self) -> tuple[Arm, Arm]:
        return self.if_true, self.if_false


@dataclass(frozen=True, eq=False)
class Carried:
    """A variable of a loop. It is `value` during a pass, and `final` after the loop. None stands for anything."""

    value: Value
    start: Operand | None
    following: Operand | None
    final: Value


@dataclass(frozen=True, eq=False)
class Counter:
    """The index of a counted loop, which goes from `first` in `count` steps. A negative count stands for 0."""

    index: Atom
    first: Polynomial
    step: int
    count: Polynomial

    @property
    def last(self) -> Polynomial:
        return self.first + (self.count - 1) * self.step

    @property
    def bounds(self) -> list[Polynomial]:
        """Polynomials that are not negative during a pass."""
        sign = 1 if self.step > 0 else -1
        index = Polynomial.of(self.index)
        return [self.count - 1, (index - self.first) * sign, (self.last - index) * sign]


@dataclass(frozen=True, eq=False)
class Loop:
    """Each pass runs `head`, leaves unless `condition` holds, runs `body`, sets its variables, and leaves if `stop`.

    The head has no effects. A loop with a counter also ends when that runs out, and has no head and no condition.
    """

    carried: Sequence[Carried]
    head: Sequence["Node"]
    condition: Operand
    body: Sequence["Node"]
    stop: Operand
    location: Location | None = None
    counter: Counter | None = None
    # These hold before the loop.
    facts: Facts = field(default_factory=Facts)


@dataclass(frozen=True, eq=False)
class Integer:
    value: Value
    polynomial: Polynomial


@dataclass(frozen=True, eq=False)
class Access:
    """A load or a store, with its index into the flat array."""

    instr: Load | Store
    index: Polynomial
    facts: Facts

    @property
    def array(self) -> Operand:
        return self.instr.pointer

    @property
    def stored(self) -> Operand | None:
        return self.instr.stored if isinstance(self.instr, Store) else None


@dataclass(frozen=True, eq=False)
class Requirement:
    """What must hold, or else the call fails: a truth value, or that a polynomial is not negative."""

    condition: Operand | Polynomial
    message: str
    location: Location | None
    facts: Facts


@dataclass(frozen=True, eq=False)
class Allocation:
    instr: Alloca
    length: Polynomial
    facts: Facts


Node: TypeAlias = Instr | If | Loop | Integer | Access | Requirement | Allocation


def walk(nodes: Iterable[Node]) -> Iterator[Node]:
    """Yield the nodes and all those inside them, in program order."""
    for node in nodes:
        yield node
        if isinstance(node, If):
            yield from walk([*node.if_true.nodes, *node.if_false.nodes])
        elif isinstance(node, Loop):
            yield from walk([*node.head, *node.body])


def defined_by(node: Node) -> list[Value]:
    """Return the values that the node itself defines, without those of the nodes inside it."""
    match node:
        case If():
            return list(node.results)
        case Loop():
            index = [node.counter.index.value] if node.counter and node.counter.index.value else []
            return index + [value for each in node.carried for value in (each.value, each.final)]
        case Integer():
            return [node.value]
        case Access() | Allocation():
            return defined_by(node.instr)
        case Requirement():
            return []
    return [node.result] if node.result else []


def defined_in(nodes: Iterable[Node]) -> set[Value]:
    return {value for node in walk(nodes) for value in defined_by(node)}


def steering(node: Node) -> list[Value]:
    """Return the values that the node reads, apart from what a branch yields and what a loop carries."""
    operands: Sequence[Operand | None]
    match node:
        case If():
            operands = [node.condition]
        case Loop(counter=Counter() as counter):
            operands = [node.stop, *counter.first.values, *counter.count.values]
        case Loop():
            operands = [node.condition, node.stop]
        case Integer():
            operands = node.polynomial.values
        case Access():
            operands = [node.array, node.stored, *node.index.values]
        case Requirement():
            operands = node.condition.values if isinstance(node.condition, Polynomial) else [node.condition]
        case Allocation():
            operands = node.length.values
        case _:
            operands = node.args
    return _values(operands)


def sources(node: Node) -> dict[Value, list[Value]]:
    """Return, for each value that the node itself defines, the values that it is computed from."""
    found = {value: steering(node) for value in defined_by(node)}
    if isinstance(node, If):
        for result, *yields in zip(node.results, node.if_true.yields, node.if_false.yields):
            found[result] += _values(yields)
    elif isinstance(node, Loop):
        for each in node.carried:
            found[each.value] += _values([each.start, each.following])
            found[each.final] += [each.value]
    return found


def read_in(nodes: Iterable[Node]) -> set[Value]:
    read: set[Value] = set()
    for node in walk(nodes):
        read.update(steering(node), *sources(node).values())
    return read


def _values(operands: Iterable[Operand | None]) -> list[Value]:
    return [operand for operand in operands if isinstance(operand, Value)]


def escaping_arrays(nodes: Sequence[Node]) -> set[Operand]:
    """Return the arrays that are made in a loop, and still used after it."""
    accesses = [node for node in walk(nodes) if isinstance(node, Access)]
    escaping: set[Operand] = set()
    for loop in walk(nodes):
        if isinstance(loop, Loop):
            inside = list(walk([loop]))
            made = {node.instr.value for node in inside if isinstance(node, Allocation)}
            escaping.update(each.array for each in accesses if each.array in made and each not in inside)
    return escaping


def has_effect(node: Node) -> bool:
    """Whether the node itself stores or may fail."""
    return isinstance(node, Requirement) or (isinstance(node, Access) and node.stored is not None)


def pruned(
    nodes: Sequence[Node], wanted: Iterable[Operand | None], *, keep_effects: bool = True
) -> list[Node]:
    """Return only what the wanted operands need, and with `keep_effects`, what the stores and requirements need."""
    needs: dict[Value, list[Value]] = {}
    pending = _values(wanted)
    for node in walk(nodes):
        needs |= sources(node)
        if keep_effects and any(map(has_effect, walk([node]))):
            pending += steering(node)
    live: set[Value] = set()
    while pending:
        value = pending.pop()
        if value not in live:
            live.add(value)
            pending += needs.get(value, [])
    return _kept(nodes, live, keep_effects)


def _kept(nodes: Sequence[Node], live: set[Value], keep_effects: bool) -> list[Node]:
    kept: list[Node] = []
    for node in nodes:
        if live.isdisjoint(defined_by(node)) and not (keep_effects and any(map(has_effect, walk([node])))):
            continue
        if isinstance(node, If):
            positions = [position for position, result in enumerate(node.results) if result in live]
            if_true, if_false = (
                Arm(_kept(arm.nodes, live, keep_effects), [arm.yields[position] for position in positions])
                for arm in node.arms
            )
            results = [node.results[position] for position in positions]
            node = replace(node, if_true=if_true, if_false=if_false, results=results)
        elif isinstance(node, Loop):
            node = replace(
                node,
                carried=[each for each in node.carried if each.value in live],
                head=_kept(node.head, live, keep_effects),
                body=_kept(node.body, live, keep_effects),
            )
        kept.append(node)
    return kept


@dataclass(eq=False)
class Values:
    """Makes new values for a tree, and keeps the user's names for all."""

    next_id: int
    names: dict[int, str]

    def new(self, like: Operand, name: str | None = None) -> Value:
        """Return a new value of the operand's type, with the given name or else the operand's."""
        value = Value(self.next_id, like.type)
        self.next_id += 1
        if name := name or self.name_of(like):
            self.names[value.id] = name
        return value

    def name_of(self, operand: Operand) -> str:
        return self.names.get(operand.id, "") if isinstance(operand, Value) else ""
