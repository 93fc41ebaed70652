"""Executes a function symbolically along the path of one record, to get a root as one expression.

The record says which way each branch went. A value that a phi or a select chooses carries the tests that tell that
choice. A loop that integers alone steer, and that soon ends, is unrolled. Of any other loop only the pass that was
recorded is executed, with the loop's phis as inputs. Whatever has no expression becomes an input too, except inside an
unrolled loop, where it is unknown: an input names the latest result of an instruction, and not an earlier one.

A long loop that fills an array is executed again when an element is loaded, for the one pass that stored it.
"""

import copy
import functools
from dataclasses import dataclass, replace

from poseidon_lab.candidates.inlining.evaluating import Evaluation
from poseidon_lab.candidates.inlining.memory import Memory
from poseidon_lab.candidates.inlining.roots import Root
from poseidon_lab.candidates.inlining.structure import Filling, Structure
from poseidon_lab.candidates.inlining.terms import Term, Variables
from poseidon_lab.ir import cfg
from poseidon_lab.ir.expr import Expr, call, num
from poseidon_lab.ir.function import Block
from poseidon_lab.ir.instructions import Branch, Instr, Jump, Phi
from poseidon_lab.ir.types import I64

# A loop is unrolled if it ends within this many passes, with those of the loops inside it. More would make
# expressions too large to search.
_MAX_PASSES = 40


@dataclass(frozen=True)
class Unfolded:
    """A root on one path."""

    term: Term
    # These comparisons of floats hold on the path, as far as they can be expressed.
    conditions: tuple[Expr, ...]


@dataclass(frozen=True)
class _OpenBranch:
    """A branch that has been taken, and whose paths have not met again."""

    block: int
    tests: frozenset[Expr]


class _NotShort(Exception):
    """The loop that is being unrolled has too many passes, or floats steer it."""


def unfold(
    structure: Structure, variables: Variables, root: Root, row: int, *, unroll: bool
) -> Unfolded | None:
    """Return the root on the path of one of its records, or None if that path cannot be followed."""
    return _Unfolding(structure, variables, root, row, unroll=unroll).run()


class _Unfolding:
    def __init__(
        self, structure: Structure, variables: Variables, root: Root, row: int, *, unroll: bool
    ) -> None:
        self._structure = structure
        self._function = structure.function
        self._root = root
        self._may_unroll = unroll
        self._state = Evaluation(structure.function, variables, row, Memory())
        self._open: list[_OpenBranch] = []

    def run(self) -> Unfolded | None:
        loops = self._structure.loops
        goal = self._root.block(self._function)
        source = label = self._function.entry_block.label
        entered: set[int] = set()
        # Outside unrolled loops, no block comes twice on the way to the root.
        while label not in entered:
            entered.add(label)
            block = self._function.block[label]
            if label in loops and goal not in loops[label] and (exit_edge := self._unrolled(source, label)):
                source, label = exit_edge
                continue
            self._enter(block, source)
            if label == self._root.after_loop:
                return self._result()
            for instr in block.instrs:
                if not isinstance(instr, Phi):
                    self._state.execute(instr)
                if instr.result == self._root.value and self._root.after_loop is None:
                    return self._result()
            if not block.successors:
                break
            source, label = label, self._next(block)
            self._leave_loops(source, label)
        return None

    def _result(self) -> Unfolded | None:
        term = self._state.term(self._root.value)
        if term is None:
            return None
        tests = term.tests.union(*(branch.tests for branch in self._open))
        return Unfolded(term, self._state.conditions(tests))

    def _enter(self, block: Block, source: int) -> None:
        """Give the block's phis their terms, and close the branches whose paths meet here."""
        structure = self._structure
        state = self._state
        if block.label in structure.loops and not state.is_unrolling:
            state.memory.forget(structure.arrays_written_in(structure.loops[block.label]))
        elif block.phis:
            tests = self._tests_since(structure.dominator[block.label])
            # The copies on an edge are simultaneous.
            incoming = {phi: state.term(operand) for phi, operand in block.edge_copies(source)}
            for phi, term in incoming.items():
                state.define(phi, term.across(tests) if term else None)
        self._open = [branch for branch in self._open if structure.meeting[branch.block] != block.label]

    def _tests_since(self, label: int) -> set[Expr]:
        """Return the tests of the open branches that were taken in the block or after it."""
        dominator = self._structure.dominator
        later = [branch for branch in self._open if cfg.dominates(dominator, label, branch.block)]
        return {test for branch in later for test in branch.tests}

    def _next(self, block: Block) -> int:
        """Return the block that follows on the record's path."""
        terminator = block.terminator
        if isinstance(terminator, Jump):
            return terminator.target
        assert isinstance(terminator, Branch)
        decided = self._state.decide(terminator.condition)
        if decided is None:
            raise _NotShort
        outcome, tests = decided
        self._open.append(_OpenBranch(block.label, tests))
        # An array's contents depend on a branch also where that skips a store.
        controlled = cfg.reached_before(self._function, block.label, self._structure.meeting[block.label])
        self._state.memory.depend(self._structure.arrays_written_in(controlled), tests)
        return terminator.if_true if outcome else terminator.if_false

    def _leave_loops(self, source: int, target: int) -> None:
        """Make inputs of the values of each loop that the edge leaves, since one pass does not explain them."""
        for body in self._structure.loops.values():
            if source in body and target not in body:
                self._state.forget(self._structure.values_in(body))
                self._state.memory.forget(self._structure.arrays_written_in(body))
        if (
            source in self._structure.loops
            and target not in self._structure.loops[source]
            and self._may_unroll
        ):
            for filling in self._structure.fillings(source):
                element = functools.partial(self._element, filling, self._state.copy())
                self._state.memory.fill(filling.store.pointer, functools.cache(element))

    def _element(self, filling: Filling, after_loop: Evaluation, index: Term) -> Term | None:
        """Return what a loop has stored at an index, given the state in which the loop's own values are forgotten."""
        one_pass = copy.copy(self)
        one_pass._state = state = after_loop.copy()
        one_pass._open = []
        state.is_unrolling = state.is_one_pass = True
        count = state.term(filling.count)
        for phi in self._function.block[filling.header].phis:
            state.define(phi.value, index if phi.value == filling.counter else None)
        try:
            stored = one_pass._stored_in_pass(filling)
        except _NotShort:
            return None
        if stored is None or count is None:
            return None
        in_range = {call("ge", index.real, num(0, I64)), call("lt", index.real, count.real)}
        return stored.across(in_range | count.tests)

    def _stored_in_pass(self, filling: Filling) -> Term | None:
        """Execute the pass for which the header's phis have their terms, up to the store, and return its operand."""
        header = self._function.block[filling.header]
        for instr in header.instrs[len(header.phis) :]:
            self._state.execute(instr)
        _, tests = self._run_loop(header.label, header.successors[0], header.label, stop=filling.store)
        stored = self._state.term(filling.store.stored)
        return stored.across(tests) if stored else None

    def _unrolled(self, source: int, header: int) -> tuple[int, int] | None:
        """Execute a whole loop and return the edge that leaves it, or change nothing and return None."""
        if not self._may_unroll:
            return None
        before = self._state, list(self._open)
        self._state = self._state.copy()
        self._state.is_unrolling = True
        try:
            edge, tests = self._run_loop(source, header, header)
        except _NotShort:
            self._state, self._open = before
            return None
        self._state.is_unrolling = False
        for value in self._structure.values_in(self._structure.loops[header]):
            term = self._state.terms.pop(value, None)
            if term:
                self._state.terms[value] = replace(term, tests=term.tests | tests)
        return edge

    def _run_loop(
        self, source: int, label: int, header: int, stop: Instr | None = None
    ) -> tuple[tuple[int, int], frozenset[Expr]]:
        """Execute the header's loop from the edge `source` to `label`, until it is left or the `stop` comes.

        Return the last edge, and the tests of all the branches on the way.
        """
        passes = 0
        tests: frozenset[Expr] = frozenset()
        while label in self._structure.loops[header]:
            if source in self._structure.loops.get(label, ()):
                passes += 1
            if passes > _MAX_PASSES:
                raise _NotShort
            block = self._function.block[label]
            self._enter(block, source)
            for instr in block.instrs[len(block.phis) :]:
                if instr is stop:
                    return (source, label), tests
                self._state.execute(instr)
            source, label = label, self._next(block)
            if isinstance(block.terminator, Branch):
                tests |= self._open[-1].tests
        return (source, label), tests
