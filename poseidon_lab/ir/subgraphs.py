"""Subgraphs: connected floating-point operations, in upstream's order and numbering."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from poseidon_lab.ir.expr import Expr, var
from poseidon_lab.ir.function import Const, Function, Instr, Operand, Value
from poseidon_lab.ir.naming import unique_names
from poseidon_lab.ir.types import Type


@dataclass(frozen=True, eq=False)
class Subgraph:
    """A view of a function. All three lists are in upstream's order."""

    function: Function
    operations: tuple[Instr, ...]
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    # The variable that stands for each value in expressions.
    names: Mapping[Value, str]

    @property
    def type(self) -> Type:
        return self.operations[0].value.type

    @cached_property
    def members(self) -> frozenset[Value]:
        return frozenset(instr.value for instr in self.operations)

    @cached_property
    def in_program_order(self) -> list[Instr]:
        return [instr for instr in self.function.instructions() if instr.result in self.members]

    @cached_property
    def expressions(self) -> dict[Value, Expr]:
        """The real function that each input and operation computes."""
        found = {value: var(self.names[value]) for value in self.inputs}
        for instr in self.in_program_order:
            args = (arg.meaning if isinstance(arg, Const) else found[arg] for arg in instr.args)
            found[instr.value] = Expr(instr.op, tuple(args))
        return found

    def cone(self, output: Value, cuts: Container[Value] = ()) -> list[Instr]:
        """The operations that `output` needs, in program order, up to but without the `cuts`."""
        needed: set[Operand] = {output}
        for instr in reversed(self.in_program_order):
            if instr.value in needed:
                needed.update(arg for arg in instr.args if arg not in cuts)
        return [instr for instr in self.in_program_order if instr.value in needed]


def components(function: Function, member: Callable[[Instr], bool]) -> list[Subgraph]:
    """The connected sets of instructions that satisfy `member`, in order of discovery."""
    names = unique_names(function)
    seen: set[Value] = set()
    found = []
    for start in sorted(function.instructions(), key=lambda instr: instr.layout_rank):
        if not member(start) or start.value in seen:
            continue
        operations: list[Instr] = []
        inputs: dict[Value, None] = {}
        outputs: dict[Value, None] = {}
        stack = [start]
        while stack:
            node = stack.pop()
            if node.value in seen:
                continue
            seen.add(node.value)
            operations.append(node)
            for operand in node.args:
                if isinstance(operand, Value):
                    source = function.definition.get(operand)
                    if source and member(source):
                        stack.append(source)
                    else:
                        inputs[operand] = None
            # LLVM lists the newest use first, so the earliest user ends on top of the stack.
            for user in sorted(function.users[node.value], key=lambda instr: instr.layout_rank)[::-1]:
                if member(user):
                    stack.append(user)
                else:
                    outputs[node.value] = None
        found.append(Subgraph(function, tuple(operations), tuple(inputs), tuple(outputs), names))
    return found


def subgraphs(function: Function, left_out: Container[Value] = ()) -> list[Subgraph]:
    """Upstream's subgraphs: lone operations are dropped, and the last one found comes first."""
    found = components(function, lambda instr: instr.has_slot and instr.value not in left_out)
    return [subgraph for subgraph in reversed(found) if len(subgraph.operations) > 1]


def regions(function: Function) -> list[Subgraph]:
    """Like subgraphs, but with lone operations, and not cut at the operators that upstream skips."""
    return components(function, lambda instr: instr.is_free)[::-1]


def inputs_of(operations: Sequence[Instr]) -> tuple[Value, ...]:
    members = {instr.result for instr in operations}
    operands = (arg for instr in operations for arg in instr.args if isinstance(arg, Value))
    return tuple(dict.fromkeys(value for value in operands if value not in members))


def without(subgraph: Subgraph, deleted: Container[Value]) -> Subgraph:
    """What is left once some operations are deleted. A value that only they used becomes no output."""
    operations = tuple(instr for instr in subgraph.operations if instr.value not in deleted)
    inputs = tuple(dict.fromkeys([*subgraph.inputs, *inputs_of(operations)]))
    outputs = tuple(value for value in subgraph.outputs if value not in deleted)
    return replace(subgraph, operations=operations, inputs=inputs, outputs=outputs)


def split(subgraph: Subgraph, min_uses: int, min_ops: int) -> list[Subgraph]:
    """Upstream's splitting: a much-used operation leaves with the operations that serve only it."""
    if len(subgraph.operations) <= 2:
        return [subgraph]
    users = subgraph.function.users
    for root in subgraph.in_program_order:
        uses = sum(user.result in subgraph.members for user in users[root.value])
        if uses < min_uses or subgraph.outputs == (root.value,):
            continue
        serving = exclusive_cone(subgraph, root.value)
        if len(serving) < min_ops:
            continue
        moved = tuple(instr for instr in _from_the_root(subgraph, root) if instr.value in serving)
        kept = tuple(instr for instr in subgraph.operations if instr.value not in serving)
        outputs = tuple(value for value in subgraph.outputs if value != root.value)
        cone = replace(subgraph, operations=moved, inputs=inputs_of(moved), outputs=(root.value,))
        rest = replace(subgraph, operations=kept, inputs=inputs_of(kept), outputs=outputs)
        return [cone, *split(rest, min_uses, min_ops)]
    return [subgraph]


def _from_the_root(subgraph: Subgraph, root: Instr) -> list[Instr]:
    """The cone of `root` in the order in which upstream reaches it, which orders a split-off part's inputs."""
    reached = {root.value: root}
    stack = [root]
    while stack:
        for operand in stack.pop().args:
            if isinstance(operand, Value) and operand in subgraph.members and operand not in reached:
                reached[operand] = subgraph.function.definition[operand]
                stack.append(reached[operand])
    return list(reached.values())


def exclusive_cone(subgraph: Subgraph, root: Value) -> set[Value]:
    """`root`, and the operations that would be dead without it."""
    found = {root}
    for instr in reversed(subgraph.cone(root)):
        users = (user.result for user in subgraph.function.users[instr.value])
        inner_users = subgraph.members.intersection(users)
        if instr.value not in subgraph.outputs and inner_users <= found:
            found.add(instr.value)
    return found
