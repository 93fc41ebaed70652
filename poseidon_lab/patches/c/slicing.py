"""Cuts out of a function the code that computes some of its values, with the branches and loops that this needs."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass

from poseidon_lab.ir import cfg
from poseidon_lab.ir.function import Block, Function
from poseidon_lab.ir.instructions import Alloca, Branch, Instr, Jump, Phi, Return
from poseidon_lab.ir.values import Operand, Value
from poseidon_lab.patches.c.tokens import CannotPatch


@dataclass(frozen=True, eq=False)
class Slice:
    # These are the values that it computes, and those that it takes from outside.
    values: set[Value]
    inputs: list[Value]
    # These blocks lie on every path through it. The last has its last output.
    spine: list[int]
    # These are the blocks within its branches and loops, and those that branch.
    inner: set[int]


class Slicer:
    def __init__(self, function: Function) -> None:
        self._function = function
        self._dominator = cfg.immediate_dominators(function)
        self._predecessors = cfg.predecessors(function)
        self._ranks = cfg.ranks(function)
        self._loops = cfg.loops(function)

    def slice(self, outputs: Sequence[Operand], is_given: Callable[[Value], bool], end: int) -> Slice:
        """Find what the outputs need, back to the arguments and to the values that are given.

        The code is to stand in the block `end`, or in a later one that has an output. What a loop of the slice itself
        computes is never taken as given.
        """
        homes = [self._function.home[output] for output in outputs if isinstance(output, Value)]
        end = max([end, *homes], key=self._ranks.__getitem__)
        repeated: set[int] = set()
        while True:
            found = self._slice(outputs, is_given, end, repeated)
            in_loops = {label for body in self._loops.values() if body <= found.inner for label in body}
            if in_loops <= repeated:
                return found
            repeated |= in_loops

    def _slice(
        self,
        outputs: Sequence[Operand],
        is_given: Callable[[Value], bool],
        end: int,
        repeated: Container[int],
    ) -> Slice:
        function = self._function
        spine = [end]
        while spine[0] in self._dominator:
            spine.insert(0, self._dominator[spine[0]])
        values: set[Value] = set()
        inputs: dict[Value, None] = {}
        inner: set[int] = set()
        pending = list(reversed(outputs))
        while pending:
            value = pending.pop()
            if not isinstance(value, Value) or value in values or value in inputs:
                continue
            instr = function.definition.get(value)
            label = function.home[value]
            if instr is None or (label not in repeated and is_given(value)):
                inputs[value] = None
                continue
            if isinstance(instr, Alloca):
                raise CannotPatch("the new code needs an array of its own")
            values.add(value)
            pending += reversed(instr.args)
            if isinstance(instr, Phi):
                for block in self._deciding(label, end, spine) - inner:
                    inner.add(block)
                    pending += function.block[block].terminator.args
            elif label not in spine and label not in inner and not self._leads_to(label, end):
                raise CannotPatch("the new code is spread over branches that exclude each other")
        return Slice(values, list(inputs), spine, inner)

    def _leads_to(self, label: int, end: int) -> bool:
        return self._ranks[label] < self._ranks[end] or any(label in body for body in self._loops.values())

    def _deciding(self, label: int, end: int, spine: Sequence[int]) -> set[int]:
        """Return the blocks whose branches decide what a phi in this block gives at the end."""
        loop = self._loops.get(label)
        if loop is None:
            return self._between(label)
        if end in loop:
            raise CannotPatch("the new code needs a value that an earlier pass of a loop leaves behind")
        entries = [each for each in self._predecessors[label] if each not in loop]
        if len(entries) > 1:
            loop = loop | self._between(label)
        if label not in spine:
            return set(loop)
        after = next(each for each in spine[spine.index(label) :] if each not in loop)
        return loop | self._between(after)

    def _between(self, label: int) -> set[int]:
        """Return a block's immediate dominator, and the blocks on the ways from there to it."""
        above = self._dominator[label]
        found = {above}
        pending = [
            each for each in self._predecessors[label] if not cfg.dominates(self._dominator, label, each)
        ]
        while pending:
            each = pending.pop()
            if each not in found:
                found.add(each)
                pending += self._predecessors[each]
        return found

    def blocks(self, cut: Slice, outputs: Sequence[Operand]) -> list[Block]:
        """Return the slice's blocks, of which the last returns the outputs. Some may be unreachable."""
        following = dict(zip(cut.spine, cut.spine[1:]))
        kept = cut.inner | set(cut.spine)
        blocks = []
        for block in self._function.blocks:
            if block.label not in kept:
                continue
            instrs: list[Instr] = [instr for instr in block.instrs if instr.result in cut.values]
            last = block.terminator
            if block.label == cut.spine[-1]:
                last = Return(tuple(outputs))
            elif block.label not in cut.inner:
                last = Jump(target=following[block.label])
            elif isinstance(last, Branch) and not kept.issuperset(last.targets):
                # The other way leaves the function or the pass, and never comes to the end of the slice.
                last = Jump(target=last.if_true if last.if_true in kept else last.if_false)
            blocks.append(Block(block.label, (*instrs, last)))
        return blocks
