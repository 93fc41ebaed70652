"""Loops that count up by one, and the integers of a function as polynomials in their counters."""

from collections.abc import Iterable
from dataclasses import dataclass

from poseidon_lab.frontends.partial import sizes
from poseidon_lab.frontends.partial.sizes import Applied, Atom, Computed, Given, Size
from poseidon_lab.ir import cfg
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import WRAPS, Branch, Check, Comparison, Instr, IntegerOperation, Jump, Phi
from poseidon_lab.ir.values import Const, Operand, Value, integer

# A product of integers is followed up to this many terms. Beyond it, repeated squaring would give huge polynomials.
_MOST_TERMS = 32
_MOST_FACTORS = 8


@dataclass(frozen=True)
class RangeLoop:
    """A loop `for counter in range(start, limit)`, whose header does nothing but test the counter."""

    header: int
    blocks: frozenset[int]
    # These blocks jump to the header, from outside and from inside.
    before: int
    latch: int
    # These are the header's successors, inside and outside.
    body: int
    after: int
    counter: Value
    start: Operand
    limit: Operand


def range_loops(function: Function) -> dict[int, RangeLoop]:
    """Return the function's loops of this form by their headers, with outer loops ahead of those inside them."""
    predecessors = cfg.predecessors(function)
    found = {}
    for header, blocks in cfg.loops(function).items():
        if loop := _range_loop(function, header, frozenset(blocks), predecessors[header]):
            found[header] = loop
    return found


def _range_loop(
    function: Function, header: int, blocks: frozenset[int], sources: list[int]
) -> RangeLoop | None:
    others = [instr for instr in function.block[header].instrs if not isinstance(instr, Phi)]
    if len(sources) != 2 or len(others) != 2:
        return None
    before, latch = sources
    test, branch = others
    if not all(isinstance(function.block[source].terminator, Jump) for source in sources):
        return None
    if not isinstance(branch, Branch) or test.op != "lt" or branch.condition != test.result:
        return None
    exits = [
        target for label in blocks for target in function.block[label].successors if target not in blocks
    ]
    counter, limit = test.args
    phi = function.definition_of(counter)
    if exits != [branch.if_false] or not isinstance(phi, Phi) or function.home[phi.value] != header:
        return None
    step = function.definition_of(phi.operand_from(latch))
    if not step or step.op != "iadd" or step.args != (counter, integer(1)):
        return None
    if (isinstance(limit, Value) and function.home[limit] in blocks) or len(function.users[test.value]) > 1:
        return None
    start = phi.operand_from(before)
    return RangeLoop(header, blocks, before, latch, branch.if_true, branch.if_false, phi.value, start, limit)


def instructions_in(function: Function, labels: Iterable[int]) -> list[Instr]:
    """List the instructions of some blocks, in program order."""
    wanted = set(labels)
    return [instr for block in function.blocks if block.label in wanted for instr in block.instrs]


class Integers:
    """The function's integers as polynomials, as they are inside the loop at `place` and in those beside it.

    Two extents that a check in front of `place` has found equal are one atom. The counters of the `open_loops` have
    the bounds that hold in their bodies, so these must include no loop whose counter is used after its end.
    """

    def __init__(self, function: Function, open_loops: Iterable[RangeLoop], place: int) -> None:
        self._function = function
        self._loops = {loop.counter: loop for loop in open_loops if not _is_used_after(function, loop)}
        self._extents = {
            Given(param.name, axis): extent
            for param in function.params
            for axis, extent in enumerate(param.shape)
        }
        self._equal: dict[Atom, Size] = {}
        self._known: dict[Value, Size] = {}
        self._forget()
        dominators = cfg.immediate_dominators(function)
        while place in dominators:
            place = dominators[place]
            for instr in function.block[place].instrs:
                test = function.definition_of(instr.condition) if isinstance(instr, Check) else None
                if isinstance(test, Comparison) and test.op == "eq" and not test.left.type.is_float:
                    self._equate(self.of(test.left) - self.of(test.right))

    def _forget(self) -> None:
        self._known = {
            extent: self._equal.get(atom, sizes.of(atom)) for atom, extent in self._extents.items()
        }

    def _equate(self, difference: Size) -> None:
        """Note that a difference of extents is zero, if it can be solved for one of them."""
        if not sizes.is_given(difference):
            return
        for atom in self._extents:
            slope, rest = sizes.divided(difference, sizes.of(atom))
            if slope in (1, -1) and atom not in sizes.leaves(rest):
                solution = -slope * rest
                self._equal = {key: substituted(size, atom, solution) for key, size in self._equal.items()}
                self._equal[atom] = solution
                self._forget()
                return

    def assume_equal(self, value: Value, operand: Operand) -> None:
        """Take the value for the operand from now on. Nothing that uses the value may have been asked for yet."""
        self._known[value] = self.of(operand)

    def of(self, operand: Operand) -> Size:
        if isinstance(operand, Const):
            return int(operand.value)
        if operand not in self._known:
            self._known[operand] = self._derived(operand)
        return self._known[operand]

    def _derived(self, value: Value) -> Size:
        if loop := self._loops.get(value):
            return sizes.of(Computed(value, self.of(loop.start), self.of(loop.limit) - 1))
        instr = self._function.definition.get(value)
        if isinstance(instr, IntegerOperation) and WRAPS not in instr.flags:
            left = self.of(instr.left)
            right = self.of(instr.right)
            if instr.op == "iadd":
                return left + right
            if instr.op == "isub":
                return left - right
            if instr.op == "imul" and _is_short(left * right):
                return left * right
        return sizes.of(Computed(value))

    def varies_in(self, size: Size, blocks: frozenset[int]) -> bool:
        """Whether the size depends on a value that these blocks compute."""
        computed = [atom.value for atom in sizes.leaves(size) if isinstance(atom, Computed)]
        return any(self._function.home[value] in blocks for value in computed)

    def emit(self, builder: Builder, size: Size) -> Operand:
        """Emit the instructions that compute a size, in a place where its atoms have been computed."""
        if isinstance(size, int):
            return integer(size)
        total: Operand | None = None
        for monomial, coefficient in size.terms:
            factors = [self._value_of(atom) for atom in monomial]
            if coefficient != 1 or not factors:
                factors.append(integer(coefficient))
            term = factors[0]
            for factor in factors[1:]:
                term = builder.operation("imul", term, factor)
            total = term if total is None else builder.operation("iadd", total, term)
        assert total is not None
        return total

    def _value_of(self, atom: Atom) -> Operand:
        assert not isinstance(atom, Applied)
        return self._extents[atom] if isinstance(atom, Given) else atom.value


def _is_used_after(function: Function, loop: RangeLoop) -> bool:
    inside = sum(instr.args.count(loop.counter) for instr in instructions_in(function, loop.blocks))
    return inside < len(function.users[loop.counter])


def _is_short(size: Size) -> bool:
    if isinstance(size, int):
        return True
    return len(size.terms) <= _MOST_TERMS and all(len(factors) <= _MOST_FACTORS for factors, _ in size.terms)


def along(size: Size, counter: Value) -> tuple[Size, Size]:
    """Return `stride` and `rest` such that the size is `stride * counter + rest`, and `rest` has no such factor."""
    return sizes.divided(size, sizes.of(Computed(counter)))


def substituted(size: Size, atom: Atom, replacement: Size) -> Size:
    if atom not in sizes.atoms(size):
        return size
    slope, rest = sizes.divided(size, sizes.of(atom))
    return substituted(slope, atom, replacement) * replacement + rest
