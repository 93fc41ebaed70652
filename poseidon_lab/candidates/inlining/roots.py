"""Finds the roots of a function: the computed floats that it returns, stores, compares or carries round a loop."""

import enum
from collections.abc import Iterator
from dataclasses import dataclass

from poseidon_lab.candidates.guards.decisions import is_decision
from poseidon_lab.ir import cfg
from poseidon_lab.ir.function import Block, Function
from poseidon_lab.ir.instructions import Comparison, Instr, Phi, Return, Store
from poseidon_lab.ir.values import Operand, Value


class Role(enum.IntEnum):
    """What a root is for. A value that has several roles counts as the first."""

    RESULT = enum.auto()
    COMPARED = enum.auto()
    # It goes into a local array or into a loop's next pass, so it matters only if a later root cannot see it.
    CARRIED = enum.auto()


@dataclass(frozen=True)
class Root:
    value: Value
    # For a value that is read after the loop that computes it: the first block after that loop on the way to the
    # reader. The root is then the value as it is in that block.
    after_loop: int | None = None

    def block(self, function: Function) -> int:
        return function.home[self.value] if self.after_loop is None else self.after_loop


def roots_of(function: Function) -> dict[Root, Role]:
    """Return the roots, by role, and within a role the last one first."""
    finder = _Finder(function)
    roles: dict[Root, Role] = {}
    for block in reversed(function.blocks):
        for instr in reversed(block.instrs):
            for role, operand, label in finder.uses(instr, block):
                for root in finder.roots(operand, label):
                    roles[root] = min(role, roles.get(root, role))
    return dict(sorted(roles.items(), key=lambda item: item[1]))


class _Finder:
    def __init__(self, function: Function) -> None:
        self._function = function
        self._loops = cfg.loops(function)
        self._dominator = cfg.immediate_dominators(function)

    def uses(self, instr: Instr, block: Block) -> Iterator[tuple[Role, Operand, int]]:
        """Yield the operands that the instruction makes roots of, each with the block in which it is read."""
        match instr:
            case Return():
                yield from ((Role.RESULT, operand, block.label) for operand in instr.args)
            case Store():
                is_local = self._function.definition_of(instr.pointer) is not None
                yield Role.CARRIED if is_local else Role.RESULT, instr.stored, block.label
            case Comparison() if instr.left != instr.right and is_decision(instr, self._function):
                yield from ((Role.COMPARED, operand, block.label) for operand in instr.args)
            case Phi() if block.label in self._loops:
                for source, operand in zip(instr.sources, instr.args):
                    yield Role.CARRIED, self._without_running_sum(operand, instr.value), source

    def _without_running_sum(self, operand: Operand, phi: Value) -> Operand:
        """Return the term that is added to the phi, if that makes the operand. A large sum would hide its error."""
        source = self._function.definition_of(operand)
        if source and source.op in ("add", "sub") and phi in source.args:
            return source.args[1] if source.args[0] == phi else source.args[0]
        return operand

    def roots(self, operand: Operand, reader: int) -> Iterator[Root]:
        """Yield the root for an operand that is read in a block. For a phi that only merges, yield its arms'."""
        source = self._function.definition_of(operand)
        if source is None or not operand.type.is_float:
            return
        home = self._function.home[source.value]
        left = [body for body in self._loops.values() if home in body and reader not in body]
        if left:
            while self._dominator[reader] not in left[0]:
                reader = self._dominator[reader]
            yield Root(source.value, after_loop=reader)
        elif not isinstance(source, Phi) or source.value in self._function.formulas:
            yield Root(source.value)
        elif home not in self._loops:
            for label, arm in zip(source.sources, source.args):
                yield from self.roots(arm, label)
