"""The control flow of a loop's body."""

from collections.abc import Iterator
from functools import cached_property

from poseidon_lab.ir import cfg
from poseidon_lab.ir.function import Block, Function
from poseidon_lab.ir.instructions import USUALLY_TRUE, Branch, Instr, Phi, Tick
from poseidon_lab.ir.values import Const, Operand, Value


class Unsuited(Exception):
    """A loop cannot run as SIMD code, or would gain nothing by it. The message is a clause that says why."""


class Graph:
    """What is known of a function's blocks, for all of its loops to share."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.loops = cfg.loops(function)
        self.predecessors = cfg.predecessors(function)
        self.dominator = cfg.immediate_dominators(function)
        # This has the header of the innermost loop round each block that is in a loop.
        self.innermost = {label: header for header, labels in self.loops.items() for label in labels}

    def latch(self, header: int) -> int:
        """Return the one block that jumps back to the header."""
        latches = [label for label in self.predecessors[header] if label in self.loops[header]]
        if len(latches) != 1:
            raise Unsuited("a pass can end in several places")
        return latches[0]

    def is_steady(self, label: int) -> bool:
        """Tell whether the block runs in each whole pass of the innermost loop round it."""
        return cfg.dominates(self.dominator, label, self.latch(self.innermost[label]))

    def exiting_blocks(self, header: int) -> list[Block]:
        labels = self.loops[header]
        blocks = [self.function.block[label] for label in sorted(labels)]
        return [block for block in blocks if not labels.issuperset(block.successors)]


class Body:
    """The blocks of one loop. Raises `Unsuited` unless each way out of the loop is tested once in every pass."""

    def __init__(self, graph: Graph, header: int) -> None:
        self.graph = graph
        self.function = graph.function
        self.header = header
        self.labels = graph.loops[header]
        self.latch = graph.latch(header)
        entries = [label for label in graph.predecessors[header] if label not in self.labels]
        if len(entries) != 1 or self.function.block[entries[0]].successors != (header,):
            raise Unsuited("it can be entered in several ways")
        self.preheader = entries[0]
        self.blocks = [block for block in self.function.blocks if block.label in self.labels]
        self.inner_loops = {
            inner: labels for inner, labels in graph.loops.items() if inner in self.labels and inner != header
        }
        # Each of these blocks runs in each whole pass of its innermost loop.
        self.steady = {label for label in self.labels if graph.is_steady(label)}
        # Each of these runs exactly once in each pass of this loop.
        self.always = {label for label in self.steady if not self.is_in_inner_loop(label)}
        # Each is a condition, with the outcome for which the loop goes on.
        self.tests = [self._test_of(block) for block in graph.exiting_blocks(header)]

    def _test_of(self, exiting: Block) -> tuple[Operand, bool]:
        if exiting.label not in self.always:
            raise Unsuited("it can be left early")
        branch = exiting.terminator
        assert isinstance(branch, Branch)
        return branch.condition, branch.if_true in self.labels

    @property
    def phis(self) -> list[Phi]:
        """The phis that carry values from one pass to the next."""
        return self.function.block[self.header].phis

    def instructions(self) -> Iterator[tuple[int, Instr]]:
        """Yield each instruction with the label of its block, in program order."""
        for block in self.blocks:
            for instr in block.instrs:
                yield block.label, instr

    def defines(self, operand: Operand) -> bool:
        return isinstance(operand, Value) and self.function.home[operand] in self.labels

    def is_in_inner_loop(self, label: int) -> bool:
        return self.graph.innermost[label] != self.header

    @cached_property
    def readers(self) -> dict[Operand, set[int]]:
        """The body's blocks in which each operand is read. A phi reads one in the block that it comes from."""
        readers: dict[Operand, set[int]] = {}
        for label, instr in self.instructions():
            for position, operand in enumerate(instr.args):
                reader = instr.sources[position] if isinstance(instr, Phi) else label
                if reader in self.labels:
                    readers.setdefault(operand, set()).add(reader)
        return readers

    @cached_property
    def followers(self) -> dict[int, list[int]]:
        """The dominator tree, in which the blocks after an inner loop hang from that loop's header.

        In the tree's preorder each block comes after those that lead to it, and each inner loop is in one piece.
        """
        followers: dict[int, list[int]] = {label: [] for label in self.labels}
        for block in self.blocks[1:]:
            dominator = self.graph.dominator[block.label]
            left_loops = [
                inner
                for inner, labels in self.inner_loops.items()
                if dominator in labels and block.label not in labels
            ]
            followers[left_loops[0] if left_loops else dominator].append(block.label)
        return followers

    def is_guard(self, terminator: Instr) -> bool:
        """Tell whether this is a guard's branch, whose second target starts an arm of its own."""
        if not isinstance(terminator, Branch) or USUALLY_TRUE not in terminator.flags:
            return False
        has_own_arm = len(self.graph.predecessors[terminator.if_false]) == 1
        return has_own_arm and self.labels.issuperset(terminator.targets)

    @cached_property
    def rare(self) -> set[int]:
        """The blocks that run only where a guard fails."""
        arms = [block.successors[1] for block in self.blocks if self.is_guard(block.terminator)]
        return {block.label for arm in arms for block in self.subtree(arm)}

    @cached_property
    def steps_per_pass(self) -> int | None:
        """The steps that each pass spends, or None unless all passes spend the same constant."""
        total = 0
        for label, instr in self.instructions():
            if not isinstance(instr, Tick):
                continue
            if label not in self.always or not isinstance(instr.steps, Const):
                return None
            total += int(instr.steps.value)
        return total

    def usual_instructions(self) -> list[Instr]:
        return [instr for label, instr in self.instructions() if label not in self.rare]

    def subtree(self, label: int) -> Iterator[Block]:
        """Yield the block, and all that hang from it in the tree of `followers`."""
        yield self.function.block[label]
        for follower in self.followers[label]:
            yield from self.subtree(follower)
