"""Turns basic blocks into a tree of branches and loops, with no jumps.

Code that may go on in several places ends with a truth value for each of them, and what follows tests those. This is
the restructuring of Bahmann and others, "Perfect Reconstructability of Control Flow from Demand Dependence Graphs",
2015. No block is copied, but for a loop's test.
"""

from collections.abc import Mapping, Set
from dataclasses import replace
from typing import TypeAlias

from poseidon_lab.emit.numpy.loop_variables import Exit, LoopVariables
from poseidon_lab.emit.numpy.tree import Arm, If, Loop, Node, Values, defined_in
from poseidon_lab.emit.numpy.wide_sums import errors_of_sums
from poseidon_lab.errors import LabError
from poseidon_lab.ir import cfg
from poseidon_lab.ir.function import Block, Function
from poseidon_lab.ir.instructions import (
    RESTARTS,
    USUALLY_TRUE,
    Branch,
    Computation,
    Jump,
    Load,
    Logic,
    Phi,
)
from poseidon_lab.ir.types import PTR
from poseidon_lab.ir.values import FALSE, TRUE, Operand, Value

# This stands for the function's end among the labels of blocks.
_END = -1
# An arm that a smaller share of the explored points takes is worth a mask, and leaves the other one to run for all.
_RARE = 0.1


# By their targets. Exactly one of them is taken.
_Exits: TypeAlias = dict[int, Exit]
_Side: TypeAlias = tuple[list[Node], _Exits]


def structured(
    function: Function, values: Values, visits: Mapping[int, float]
) -> tuple[list[Node], list[Operand]]:
    """Return the function's body as a tree, and the operands that it returns.

    `visits` says how often a call runs each block, where that is known.
    """
    if not function.returns:
        raise LabError(f"{function.name} never returns, so there is nothing to print.")
    structurer = _Structurer(function, values, visits)
    nodes: list[Node] = []
    entry = function.entry_block.label
    structurer.follow({entry: Exit(TRUE, {})}, entry, set(function.block), nodes)
    return nodes, structurer.returned


def _escaping(function: Function) -> dict[int, list[Value]]:
    """Return for each block the values that are needed there, and were defined in a loop that has ended."""
    loops = cfg.loops(function)
    predecessors = cfg.predecessors(function)
    live: dict[int, set[Value]] = {label: set() for label in function.block}
    for block in function.blocks:
        for instr in block.instrs:
            places = instr.sources if isinstance(instr, Phi) else [block.label] * len(instr.args)
            for arg, place in zip(instr.args, places):
                # An array keeps its one variable, which Python lets the code after a loop read.
                if not isinstance(arg, Value) or arg.type is PTR:
                    continue
                around = [body for body in loops.values() if function.home[arg] in body]
                pending = [place]
                while pending:
                    label = pending.pop()
                    if arg not in live[label] and any(label not in body for body in around):
                        live[label].add(arg)
                        pending += predecessors[label]
    return {label: sorted(values, key=lambda value: value.id) for label, values in live.items()}


class _Structurer:
    def __init__(self, function: Function, values: Values, visits: Mapping[int, float]) -> None:
        self._visits = visits
        self._function = function
        self._values = values
        self._loops = cfg.loops(function)
        self._rank = cfg.ranks(function)
        self._dominators = cfg.immediate_dominators(function)
        self._predecessors = cfg.predecessors(function)
        self._escaping = _escaping(function)
        self._errors_of_sums = errors_of_sums(function)
        # This has what stands for each phi and each escaping value, in the code that is being written.
        self._current: dict[Operand, Operand | None] = {}
        self._open_loops: set[int] = set()
        self.returned: list[Operand] = []

    def follow(self, exits: _Exits, owner: int, region: Set[int], nodes: list[Node]) -> _Exits:
        """Write the region's blocks that the exits lead to and that `owner` dominates. Return the remaining exits."""
        while ready := [label for label in exits if self._may_write(label, owner, region)]:
            label = min(ready, key=self._rank.__getitem__)
            taken = exits.pop(label)
            if not exits:
                exits = self._write(label, taken, region, nodes)
                continue
            inside: list[Node] = []
            onward = self.follow(self._write(label, taken, region, inside), label, region, inside)
            exits = self._merge(taken.is_taken, (inside, onward), ([], _alone(exits)), nodes)
        return exits

    def _may_write(self, label: int, owner: int, region: Set[int]) -> bool:
        is_ahead = label in region and label not in self._open_loops
        return is_ahead and cfg.dominates(self._dominators, owner, label)

    def _write(self, label: int, taken: Exit, region: Set[int], nodes: list[Node]) -> _Exits:
        self._current.update(taken.values.items())
        block = self._function.block[label]
        return self._loop(block, nodes) if label in self._loops else self._block(block, region, nodes)

    def _operand(self, operand: Operand) -> Operand:
        return self._current.get(operand) or operand

    def _edge(self, source: int, target: int) -> _Exits:
        copies = dict(self._function.block[target].edge_copies(source))
        if target not in self._open_loops:
            copies |= {value: value for value in self._escaping[target]}
        return {target: Exit(TRUE, {value: self._operand(operand) for value, operand in copies.items()})}

    def _instructions(self, block: Block, nodes: list[Node], *, is_copy: bool = False) -> None:
        for instr in block.instrs[:-1]:
            if isinstance(instr, Phi):
                continue
            instr = self._errors_of_sums.get(instr.result, instr)
            instr = instr.with_args(map(self._operand, instr.args))
            if is_copy:
                self._current[instr.value] = copy = self._values.new(instr.value)
                instr = replace(instr, result=copy)
            nodes.append(instr)

    def _block(self, block: Block, region: Set[int], nodes: list[Node]) -> _Exits:
        self._instructions(block, nodes)
        terminator = block.terminator
        if isinstance(terminator, Jump):
            return self._edge(block.label, terminator.target)
        if not isinstance(terminator, Branch):
            self.returned = list(map(self._operand, terminator.args))
            return {_END: Exit(TRUE, {})}
        condition = self._operand(terminator.condition)
        edges = [self._edge(block.label, target) for target in terminator.targets]
        sides: list[_Side] = []
        for target, exits in zip(terminator.targets, edges):
            inside: list[Node] = []
            ways_in = [each for each in self._predecessors[target] if self._rank[each] < self._rank[target]]
            if ways_in == [block.label]:
                exits = self.follow(exits, target, region, inside)
            sides.append((inside, exits))
        return self._merge(condition, sides[0], sides[1], nodes, terminator)

    def _merge(
        self, condition: Operand, if_true: _Side, if_false: _Side, nodes: list[Node], at: Branch | None = None
    ) -> _Exits:
        """Write a branch between two sides, and return exits that hold after it."""
        inside = defined_in([*if_true[0], *if_false[0]])
        results: dict[tuple[Operand | None, Operand | None], Value] = {}

        def merged(first: Operand | None, second: Operand | None, like: Operand) -> Operand | None:
            only = first or second
            if first == second or (None in (first, second) and only not in inside):
                return only
            if (first, second) == (TRUE, FALSE):
                return condition
            if (first, second) == (FALSE, TRUE):
                return self._logic("not", [condition], nodes)
            if (first, second) not in results:
                results[first, second] = self._values.new(like)
            return results[first, second]

        exits = {}
        targets = {**if_true[1], **if_false[1]}
        for target, some in targets.items():
            first, second = (side[1].get(target, Exit(FALSE, {})) for side in (if_true, if_false))
            is_taken = merged(first.is_taken, second.is_taken, TRUE) if len(targets) > 1 else TRUE
            assert is_taken
            values = {key: merged(first.values.get(key), second.values.get(key), key) for key in some.values}
            exits[target] = Exit(is_taken, values)
        node = If(
            condition,
            Arm(if_true[0], [pair[0] for pair in results]),
            Arm(if_false[0], [pair[1] for pair in results]),
            list(results.values()),
            is_guard=at is not None and _is_guard(at),
            location=at.location if at else None,
            usually=self._usual_outcome(at) if at else None,
        )
        nodes.append(node)
        return exits

    def _usual_outcome(self, branch: Branch) -> bool | None:
        if _is_guard(branch):
            return True
        for target, outcome in zip(branch.targets, (True, False)):
            (source, *others) = self._predecessors[target]
            if not others and self._visits.get(source) and target in self._visits:
                share = self._visits[target] / self._visits[source]
                if share < _RARE or share > 1 - _RARE:
                    return outcome == (share > _RARE)
        return None

    def _loop(self, header: Block, nodes: list[Node]) -> _Exits:
        label = header.label
        region = self._loops[label]
        starts = {phi.value: self._current.pop(phi.value) for phi in header.phis}
        self._open_loops.add(label)
        head: list[Node] = []
        body: list[Node] = []
        condition: Operand = TRUE
        test = self._leading_test(header)
        if test:
            staying, leaving = sorted(test.targets, key=lambda target: target not in region)
            self._instructions(header, head)
            condition = self._operand(test.condition)
            if staying != test.if_true:
                condition = self._logic("not", [condition], head)
            at_end = self._edge(label, leaving)
            exits = self._edge(label, staying)
        else:
            at_end = {}
            exits = self._block(header, region, body)
        breaks = self.follow(exits, label, region, body)
        self._open_loops.remove(label)
        again = breaks.pop(label)
        stop: Operand = FALSE
        if breaks:
            (first, *others) = breaks.values()
            stop = self._logic("not", [again.is_taken], body) if others else first.is_taken

        variables = LoopVariables(self._values, starts, again.values, head, body)
        after = {target: variables.exit_for(taken, at_end.get(target)) for target, taken in breaks.items()}
        has_stopped = variables.flag(stop) if breaks else FALSE
        location = header.terminator.location
        nodes.append(Loop(variables.carried(), head, condition, body, stop, location))
        if not test:
            return _alone(after)
        # What the test computed is needed once more, from the final values.
        self._current |= {value: variables.finals[value] for value in starts}
        repeated: list[Node] = []
        self._instructions(header, repeated, is_copy=True)
        at_end = self._edge(label, leaving)
        if not after:
            nodes += repeated
            return at_end
        return self._merge(has_stopped, ([], _alone(after)), (repeated, at_end), nodes)

    def _leading_test(self, header: Block) -> Branch | None:
        """Return the header's branch, if the header does nothing but decide whether the loop goes on."""
        region = self._loops[header.label]
        test = header.terminator
        if not isinstance(test, Branch) or all(target in region for target in test.targets):
            return None
        staying = next(self._function.block[target] for target in test.targets if target in region)
        if staying is header or (len(staying.instrs) == 1 and staying.successors == (header.label,)):
            return None
        others = [self._function.block[label] for label in region - {header.label}]
        has_breaks = any(target not in region for block in others for target in block.successors)
        for instr in header.instrs[:-1]:
            # The test also runs for points that have left the loop, and a load might then be out of bounds.
            if not isinstance(instr, Phi | Computation) or (has_breaks and isinstance(instr, Load)):
                return None
        return test

    def _logic(self, op: str, operands: list[Operand], nodes: list[Node]) -> Value:
        result = self._values.new(TRUE)
        nodes.append(Logic(op, tuple(operands), result))
        return result


def _is_guard(branch: Branch) -> bool:
    return not branch.flags.isdisjoint((USUALLY_TRUE, RESTARTS))


def _alone(exits: _Exits) -> _Exits:
    """Return exits of which one is known to be taken. If there is only one, it then needs no test."""
    if len(exits) > 1:
        return exits
    return {target: each._replace(is_taken=TRUE) for target, each in exits.items()}
