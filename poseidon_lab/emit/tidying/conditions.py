"""Joins blocks, and turns the branches that short-circuit evaluation was made into back into `and` and `or`.

What a merged branch computed only on one side gets the flag `IN_PLACE`. It is then printed within the `and` or the
`or`, which evaluates it no more often than the branch did.
"""

from collections.abc import Sequence
from dataclasses import replace

from poseidon_lab.emit.variables import IN_PLACE
from poseidon_lab.ir import cfg, passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import (
    RESTARTS,
    USUALLY_TRUE,
    Branch,
    Comparison,
    Computation,
    Instr,
    Jump,
    Logic,
    Phi,
    Select,
)
from poseidon_lab.ir.types import BOOL, I64
from poseidon_lab.ir.values import FALSE, TRUE, Operand

# A longer operand of `and` or `or` reads better as a statement of its own.
_MAX_OPERATIONS = 24


def with_merged_blocks(function: Function) -> Function:
    """Join the blocks that always run one after the other, and drop those that only jump back to a loop's header."""
    return _Graph(function).simplified(merges_branches=False)


def with_merged_conditions(function: Function) -> Function:
    return _Graph(function).simplified(merges_branches=True)


def with_whole_conditions(function: Function) -> Function:
    """Have each chain of `and` and `or` printed as one condition, however long. It is wrapped, and not split."""

    def change(instr: Instr) -> list[Instr]:
        is_part = isinstance(instr, Logic | Comparison) and instr.value.id not in function.names
        users = function.users[instr.value] if is_part else []
        return [_in_place(instr) if len(users) == 1 and isinstance(users[0], Logic) else instr]

    return function.map_instructions(change)


class _Graph:
    def __init__(self, function: Function) -> None:
        self._function = function
        self._builder = Builder.editing(function)
        self._blocks = self._builder.blocks
        self._predecessors = cfg.predecessors(function)
        self._loops = cfg.loops(function)

    def simplified(self, *, merges_branches: bool) -> Function:
        """Visit the blocks from the last to the first, so that inner conditions are merged before outer ones."""
        for block in reversed(self._function.blocks):
            label = block.label
            self._skip_empty_latch(label)
            while self._join(label) or (
                merges_branches and (self._merge_arms(label) or self._merge_tests(label))
            ):
                pass
        return passes.tidy(self._builder.finish(self._function.name, self._function.results))

    def _skip_empty_latch(self, label: int) -> None:
        """Let a branch go straight back to a loop's header, where it goes there through a block that only jumps."""
        branch = self._blocks[label][-1]
        for target in branch.targets if isinstance(branch, Branch) else ():
            jump = self._blocks[target][0]
            if not isinstance(jump, Jump) or self._predecessors[target] != [label]:
                continue
            if target in self._loops.get(jump.target, ()) and label not in self._predecessors[jump.target]:
                self._blocks[label][-1] = self._blocks[label][-1].relabelled({target: jump.target})
                self._take_over(target, label)

    def _join(self, label: int) -> bool:
        jump = self._blocks[label][-1]
        if (
            not isinstance(jump, Jump)
            or self._predecessors[jump.target] != [label]
            or self._phis(jump.target)
        ):
            return False
        self._blocks[label][-1:] = self._blocks[jump.target]
        self._take_over(jump.target, label)
        return True

    def _take_over(self, old: int, new: int) -> None:
        """Make the edges that left the block `old` leave the block `new`."""
        last = self._blocks[old][-1]
        for target in last.targets if isinstance(last, Jump | Branch) else ():
            self._builder.rename_predecessor(target, old, new)
            self._predecessors[target] = [new if each == old else each for each in self._predecessors[target]]

    def _phis(self, label: int) -> list[Phi]:
        return [instr for instr in self._blocks[label] if isinstance(instr, Phi)]

    def _is_expression(self, label: int) -> bool:
        """Tell whether a block has one way in, and all that it computes can be printed as one expression."""
        instrs = self._blocks[label][:-1]
        if len(self._predecessors[label]) != 1 or len(instrs) > _MAX_OPERATIONS:
            return False
        function = self._function
        # An operand is read in the block, or by a phi on the way out. What this pass has made is read only once.
        read = {operand for instr in self._blocks[label] for operand in instr.args}
        last = self._blocks[label][-1]
        if isinstance(last, Jump):
            read.update(phi.operand_from(label) for phi in self._phis(last.target))
        for instr in instrs:
            if not isinstance(instr, Computation) or instr.value.id in function.names:
                return False
            if instr.value not in read or len(function.users.get(instr.value, [instr])) != 1:
                return False
        return True

    def _move_expression(self, source: int, label: int) -> None:
        """Move what the block `source` computes to the end of another block, in front of its terminator."""
        self._blocks[label][-1:-1] = [_in_place(instr) for instr in self._blocks[source][:-1]]

    def _merge_arms(self, label: int) -> bool:
        """Replace a branch by a select, if its arms only choose a truth value."""
        branch = self._blocks[label][-1]
        if not isinstance(branch, Branch):
            return False
        ends = []
        joins = set()
        for target in branch.targets:
            jump = self._blocks[target][-1]
            is_arm = isinstance(jump, Jump) and self._is_expression(target)
            ends.append(target if is_arm else label)
            joins.add(jump.target if isinstance(jump, Jump) and is_arm else target)
        join = joins.pop()
        if joins or join in self._loops or len(self._predecessors[join]) != 2:
            return False
        phis = self._phis(join)
        if len(phis) != 1 or phis[0].value.type is not BOOL:
            return False
        (phi,) = phis
        if_true, if_false = map(phi.operand_from, ends)
        for end in ends:
            if end != label:
                self._move_expression(end, label)
        condition = branch.condition
        args = (
            condition,
            TRUE if if_true == condition else if_true,
            FALSE if if_false == condition else if_false,
        )
        self._blocks[label][-1:] = [Select(args, phi.value, location=branch.location), Jump(target=join)]
        del self._blocks[join][0]
        self._predecessors[join] = [label]
        return True

    def _merge_tests(self, label: int) -> bool:
        """Merge a branch with the one that follows it on one side, if the two have a destination in common."""
        first = self._blocks[label][-1]
        if not isinstance(first, Branch) or _is_guard(first) or self._tests_a_counter(label, first):
            return False
        for middle, shared in (first.targets, first.targets[::-1]):
            second = self._blocks[middle][-1]
            if not isinstance(second, Branch) or _is_guard(second) or not self._is_expression(middle):
                continue
            for dropped, other in (second.targets, second.targets[::-1]):
                if other != shared and self._lead_alike((label, shared), (middle, dropped)):
                    self._drop_edge(middle, dropped)
                    self._move_expression(middle, label)
                    self._builder.rename_predecessor(other, middle, label)
                    self._predecessors[other] = [
                        label if p == middle else p for p in self._predecessors[other]
                    ]
                    self._end_with_both(label, first, second, middle=middle, other=other)
                    return True
        return False

    def _end_with_both(self, label: int, first: Branch, second: Branch, *, middle: int, other: int) -> None:
        """End a block with one branch, which goes to `other` where `first` went to `middle` and `second` on to it."""
        is_conjunction = middle == first.if_true
        instrs: list[Instr] = []
        condition = second.condition
        if is_conjunction != (other == second.if_true):
            instrs.append(_in_place(Logic("not", (condition,), self._builder.value(BOOL))))
            condition = instrs[-1].value
        both = Logic(
            "and" if is_conjunction else "or", (first.condition, condition), self._builder.value(BOOL)
        )
        branch = first.with_args([both.value]).relabelled({middle: other})
        self._blocks[label][-1:] = [*instrs, both, branch]

    def _tests_a_counter(self, label: int, branch: Branch) -> bool:
        """Tell whether the branch may be that of a `for` loop, whose head has room for no other test."""
        test = self._function.definition_of(branch.condition)
        return label in self._loops and isinstance(test, Comparison) and test.left.type is I64

    def _past_empty_blocks(self, source: int, target: int) -> tuple[int, int]:
        """Return the edge at the end of a chain of blocks that only jump."""
        while len(self._predecessors[target]) == 1 and isinstance(jump := self._blocks[target][0], Jump):
            source = target
            target = jump.target
        return source, target

    def _lead_alike(self, *edges: tuple[int, int]) -> bool:
        """Tell whether the edges lead to the same block, and hand its phis the same operands."""
        arrivals: set[tuple[int, Sequence[Operand]]] = set()
        for edge in edges:
            source, target = self._past_empty_blocks(*edge)
            arrivals.add((target, tuple(phi.operand_from(source) for phi in self._phis(target))))
        return len(arrivals) == 1

    def _drop_edge(self, source: int, target: int) -> None:
        source, target = self._past_empty_blocks(source, target)
        self._predecessors[target].remove(source)
        for position, phi in enumerate(self._phis(target)):
            sources = tuple(each for each in phi.sources if each != source)
            self._blocks[target][position] = replace(
                phi, args=tuple(map(phi.operand_from, sources)), sources=sources
            )


def _is_guard(branch: Branch) -> bool:
    return bool(branch.flags & {USUALLY_TRUE, RESTARTS})


def _in_place(instr: Instr) -> Instr:
    return replace(instr, flags=instr.flags | {IN_PLACE})
