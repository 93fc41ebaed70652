"""Recovers `if` and loops from basic blocks.

The method follows Ramsey, "Beyond Relooper" (2022). A block with one way in is written where that edge leaves.
A join, which is a block that several edges lead to, is written after its immediate dominator's code, or after
the loop that the dominator is in. Python and C have no labelled `break`, so an edge becomes nothing, `break` or
`continue` where it can. Any other edge sets the variable `skip` to its target's number, and the code in between runs
only while `skip` is 0.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, assert_never

from poseidon_lab.emit.statements import Assign, Effect, FlagTest, If, Loop, LoopJump, Statement, set_flag
from poseidon_lab.emit.variables import Variables
from poseidon_lab.ir import cfg, naming
from poseidon_lab.ir.function import Block, Function
from poseidon_lab.ir.instructions import Branch, Computation, Jump, Phi, Return
from poseidon_lab.ir.values import Location, Operand, Value

_SKIP = "skip"
_NOT_SKIPPING = FlagTest(_SKIP, 0)
_STOP_SKIPPING = set_flag(_SKIP, 0)


def structure(variables: Variables, *, early_returns: bool = True) -> list[Statement]:
    """Return the function's body as structured statements. Without `early_returns`, it returns only at its end."""
    structurer = _Structurer(variables, _Layout(variables.function, early_returns=early_returns))
    statements = structurer.subtree(variables.function.entry_block.label, _Context()).statements
    if structurer.uses_skip:
        return [_STOP_SKIPPING, *statements]
    return statements


def has_skips(statements: Sequence[Statement]) -> bool:
    """Tell whether what `structure` gave needs the variable `skip`."""
    return bool(statements) and statements[0] == _STOP_SKIPPING


class _Layout:
    """Decides which blocks are deferred: written after another block or a loop, and not at an edge to them."""

    def __init__(self, function: Function, *, early_returns: bool) -> None:
        self.rank = cfg.ranks(function)
        self.loops = cfg.loops(function)
        # These list the deferred blocks, in the function's order, by the block or the loop that they follow.
        self.after_block: dict[int, list[int]] = defaultdict(list)
        self.after_loop: dict[int, list[int]] = defaultdict(list)
        self.deferred: set[int] = set()
        self._function = function
        self._predecessors = cfg.predecessors(function)
        self._dominators = cfg.immediate_dominators(function)
        # This block is not written at all. Each edge to it becomes a `return` of its own.
        self.inlined_return = self._shared_bare_return() if early_returns else None

        for label in self._dominators:
            is_final_return = not early_returns and not function.block[label].successors
            if label != self.inlined_return and (self._is_join(label) or is_final_return):
                self._defer(label)
        for header in self.loops:
            self._defer_main_exit(header)

    def _shared_bare_return(self) -> int | None:
        """Return the label of the exit block if several edges lead to it and it only returns, or else None."""
        exit_block = self._function.exit_block
        has_only_phis = all(isinstance(instr, Phi) for instr in exit_block.instrs[:-1])
        only_returns = has_only_phis and self._function.returns
        if only_returns and len(self._predecessors[exit_block.label]) > 1:
            return exit_block.label
        return None

    def _is_join(self, label: int) -> bool:
        """Tell whether several edges lead to the block, not counting the back edges of loops."""
        forward_edges = [
            source for source in self._predecessors[label] if self.rank[source] < self.rank[label]
        ]
        return len(forward_edges) > 1

    def _defer(self, label: int) -> None:
        """Place a block after its dominator, or after the outermost loop that holds the dominator but not the block."""
        dominator = self._dominators[label]
        loops_left = [
            header for header, body in self.loops.items() if dominator in body and label not in body
        ]
        # Outer loops are listed before the loops inside them.
        siblings = self.after_loop[loops_left[0]] if loops_left else self.after_block[dominator]
        siblings.append(label)
        siblings.sort(key=self.rank.__getitem__)
        self.deferred.add(label)

    def _defer_main_exit(self, header: int) -> None:
        """Place the target of a loop's main exit after the loop, even if only one edge leads to that target.

        The main exit is the header's, or else that of the latest block that has one. Nothing changes if a block
        follows the loop already, or if the target has been placed elsewhere.
        """
        body = self.loops[header]
        latest_first = sorted(body, key=self.rank.__getitem__, reverse=True)
        exits = []
        for label in (header, *latest_first):
            exits += [target for target in self._function.block[label].successors if target not in body]
        if exits and not self.after_loop[header] and exits[0] not in self.deferred:
            self._defer(exits[0])


@dataclass(frozen=True)
class _Context:
    """The blocks that the statements being written can reach without `skip`, and those that lie ahead."""

    # Running off the end of the statements leads here.
    fallthrough: int | None = None
    continue_target: int | None = None
    break_target: int | None = None
    # These blocks are still to come within the innermost loop.
    ahead: frozenset[int] = frozenset()

    def followed_by(self, labels: Sequence[int]) -> "_Context":
        """Return the context of statements that have these blocks between them and this context's end."""
        if not labels:
            return self
        return replace(self, fallthrough=labels[0], ahead=self.ahead.union(labels))


class _Code(NamedTuple):
    statements: list[Statement]
    # When the statements end, `skip` may hold the number of any of these blocks.
    pending: set[int]


class _Structurer:
    """Walks the dominator tree, and writes each block where the layout puts it."""

    def __init__(self, variables: Variables, layout: _Layout) -> None:
        self._variables = variables
        self._function = variables.function
        self._layout = layout
        self.uses_skip = False

    def subtree(self, label: int, context: _Context) -> _Code:
        """Return the code for a block and all that it dominates."""
        if label not in self._layout.loops:
            return self._block_and_joins(label, context)
        after = self._layout.after_loop[label]
        loop = self._loop(label, context.followed_by(after))
        return self._followed_by(loop, after, context)

    def _block_and_joins(self, label: int, context: _Context) -> _Code:
        """Return the code for a block, followed by that of the blocks that are deferred to after it."""
        after = self._layout.after_block[label]
        block = self._block(self._function.block[label], context.followed_by(after))
        return self._followed_by(block, after, context)

    def _followed_by(self, first: _Code, labels: Sequence[int], context: _Context) -> _Code:
        """Return `first` followed by the subtrees of `labels`. This extends `first` in place.

        A subtree that control may be skipping past runs only while `skip` is 0.
        """
        statements, pending = first
        for position, label in enumerate(labels):
            part = self.subtree(label, context.followed_by(labels[position + 1 :]))
            if label in pending:
                pending.remove(label)
                statements.append(self._arrival(label, pending))
            if pending and part.statements:
                statements.append(If(_NOT_SKIPPING, part.statements, []))
            else:
                statements += part.statements
            pending |= part.pending
        return _Code(statements, pending)

    def _skip_number(self, label: int) -> int:
        """Return the value of `skip` that stands for a block. It is never 0."""
        return self._layout.rank[label] + 1

    def _arrival(self, label: int, other_targets: set[int]) -> Statement:
        """Return the statement that ends a skip to this block, but lets a skip to any of `other_targets` go on."""
        if other_targets:
            return If(FlagTest(_SKIP, self._skip_number(label)), [_STOP_SKIPPING], [])
        return _STOP_SKIPPING

    def _loop(self, header: int, context: _Context) -> _Code:
        """Return a loop's code. A body that only tests whether to go on becomes the loop's condition."""
        inside = _Context(fallthrough=header, continue_target=header, break_target=context.fallthrough)
        body, pending = self._block_and_joins(header, inside)
        if header in pending:
            pending.remove(header)
            body.append(self._arrival(header, pending))
        # Only an inner loop can have set `skip` without leaving this one.
        loops = self._layout.loops
        has_inner_loop = any(other != header and other in loops[header] for other in loops)
        if pending and has_inner_loop:
            body.append(If(_NOT_SKIPPING, [], [LoopJump.BREAK]))
        match body:
            case [If(condition, if_true, [LoopJump.BREAK], origin)]:
                return _Code([Loop(condition, if_true, origin)], pending)
            case _:
                return _Code([Loop(None, body)], pending)

    def _block(self, block: Block, context: _Context) -> _Code:
        """Return the code for a block's own instructions, and for the edges that leave it."""
        statements = self._straight_line(block)
        terminator = block.terminator
        match terminator:
            case Return():
                return _Code([*statements, terminator], set())
            case Jump():
                edge = self._edge(block.label, terminator.target, context)
                return _Code(statements + edge.statements, edge.pending)
            case Branch():
                if_true = self._edge(block.label, terminator.if_true, context)
                if_false = self._edge(block.label, terminator.if_false, context)
                statements.append(
                    If(terminator.condition, if_true.statements, if_false.statements, terminator)
                )
                return _Code(statements, if_true.pending | if_false.pending)
            case _:
                assert_never(terminator)

    def _straight_line(self, block: Block) -> list[Statement]:
        """Return the statements before the block's terminator. Phis are assigned on the edges that lead to them."""
        statements: list[Statement] = []
        for instr in block.instrs[:-1]:
            if isinstance(instr, Phi) or instr.result in self._variables.inlined:
                continue
            if isinstance(instr, Computation):
                statements.append(Assign(self._variables.names[instr.value], instr.value.type, instr))
            else:
                assert isinstance(instr, Effect), f"Only the CPU's JIT knows the instruction {instr.op}."
                statements.append(instr)
        return statements

    def _edge(self, source: int, target: int, context: _Context) -> _Code:
        """Return the code for an edge: the copies into the target's phis, and then the transfer of control.

        The transfer is a `return` for an edge to the inlined return, and the target's own code if it is written
        here. Otherwise it is nothing, `continue` or `break` where possible. As a last resort it sets `skip`, which
        is noted in `uses_skip`.
        """
        layout = self._layout
        copies = self._function.block[target].edge_copies(source)
        location = self._function.block[source].terminator.location
        if target == layout.inlined_return:
            incoming: dict[Operand, Operand] = dict(copies)
            returned = self._function.block[target].terminator.args
            results = tuple(incoming.get(operand, operand) for operand in returned)
            return _Code([Return(results, location=location)], set())
        # A jump into a loop has the loop's line, from which the first values of its variables did not come.
        statements = _sequential_copies(copies, self._variables, None if target in layout.loops else location)
        is_forward_edge = layout.rank[target] > layout.rank[source]
        if is_forward_edge and target not in layout.deferred:
            subtree = self.subtree(target, context)
            return _Code(statements + subtree.statements, subtree.pending)
        if target == context.fallthrough:
            return _Code(statements, set())
        if target == context.continue_target:
            return _Code([*statements, LoopJump.CONTINUE], set())
        if target == context.break_target:
            return _Code([*statements, LoopJump.BREAK], set())
        self.uses_skip = True
        statements.append(set_flag(_SKIP, self._skip_number(target)))
        if target not in context.ahead:
            statements.append(LoopJump.BREAK)
        return _Code(statements, {target})


@dataclass(eq=False)
class _Copy:
    """An assignment to a phi's variable, with the variables that it reads."""

    assign: Assign
    reads: set[str]


def _sequential_copies(
    copies: Sequence[tuple[Value, Operand]], variables: Variables, location: Location | None
) -> list[Statement]:
    """Order an edge's simultaneous copies so that none overwrites a variable that another still reads.

    Where they form a cycle, as in a swap, one of them is first computed into a spare variable.
    """
    names = variables.names
    waiting = []
    for phi, source in copies:
        shares_variable = isinstance(source, Value) and names.get(source) == names[phi]
        if not shares_variable:
            waiting.append(_Copy(Assign(names[phi], phi.type, source, location), variables.read_by([source])))
    statements: list[Statement] = []
    while waiting:
        if ready := _first_harmless(waiting):
            waiting.remove(ready)
            statements.append(ready.assign)
            continue
        blocked = next(copy for copy in waiting if copy.reads)
        spare = naming.unused(f"{blocked.assign.name}_next", set(names.values()))
        statements.append(replace(blocked.assign, name=spare))
        waiting.remove(blocked)
        waiting.append(_Copy(replace(blocked.assign, source=spare), set()))
    return statements


def _first_harmless(copies: Sequence[_Copy]) -> _Copy | None:
    """Return the first copy that assigns a variable that no other copy reads, or None if there is none."""
    for copy in copies:
        if not any(copy.assign.name in other.reads for other in copies if other is not copy):
            return copy
    return None
