"""Subgraphs: connected floating-point operations, in upstream's order and numbering.

Upstream's files name operations and inputs by their positions, so each search here takes its steps in the order
in which upstream's does.
"""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from poseidon_lab.ir.expr import Expr, var
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Instr
from poseidon_lab.ir.naming import unique_names
from poseidon_lab.ir.raising import Raiser
from poseidon_lab.ir.types import Type
from poseidon_lab.ir.values import Operand, Value

# Upstream leaves whole a subgraph of fewer operations than this.
_MIN_OPERATIONS_TO_SPLIT = 3


@dataclass(frozen=True, eq=False)
class Subgraph:
    """Some operations of a function, with their inputs and their outputs. All three are in upstream's order.

    An input is a value that the operations read from outside. An output is a result that the outside reads.
    """

    function: Function
    operations: tuple[Instr, ...]
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    # This names the variable that stands for each value in expressions.
    names: Mapping[Value, str]

    @property
    def type(self) -> Type:
        """The format of the operations. They all have the same, since a cast ends a subgraph."""
        return self.operations[0].value.type

    @cached_property
    def members(self) -> frozenset[Value]:
        """The results of the operations."""
        return frozenset(instr.value for instr in self.operations)

    @cached_property
    def in_program_order(self) -> list[Instr]:
        """The operations, each after those whose results it reads."""
        return [instr for instr in self.function.instructions() if instr.result in self.members]

    @cached_property
    def expressions(self) -> dict[Value, Expr]:
        """The real function of the inputs that each input and each operation computes."""
        variables = {value: var(self.names[value]) for value in self.inputs}
        return Raiser(self.function, variables, instrs=self.in_program_order).expressions

    def cone(self, output: Value, cuts: Container[Value] = ()) -> list[Instr]:
        """The operations that `output` needs, in program order, up to but without the `cuts`."""
        needed: set[Operand] = {output}
        for instr in reversed(self.in_program_order):
            if instr.value in needed:
                needed.update(arg for arg in instr.args if arg not in cuts)
        return [instr for instr in self.in_program_order if instr.value in needed]


def subgraphs(function: Function, left_out: Container[Value] = ()) -> list[Subgraph]:
    """Upstream's subgraphs: the connected sets of two or more operations that have slots and are not `left_out`.

    They are listed as upstream numbers them, which is the reverse of the order in which they are found.
    """
    connected = components(function, lambda instr: instr.has_slot and instr.value not in left_out)
    return [subgraph for subgraph in reversed(connected) if len(subgraph.operations) > 1]


def regions(function: Function) -> list[Subgraph]:
    """The connected sets of operations that are not strict, in the same reverse order as `subgraphs`.

    Unlike upstream's subgraphs, they include lone operations and operations that have no slot.
    """
    return components(function, lambda instr: instr.is_free)[::-1]


def components(function: Function, member: Callable[[Instr], bool]) -> list[Subgraph]:
    """The connected sets of operations that satisfy `member`, in the order of their first operations."""
    names = unique_names(function)
    covered: set[Value] = set()
    connected = []
    for start in _in_layout_order(function.instructions()):
        if member(start) and start.value not in covered:
            subgraph = _flood_fill(function, start, member, names)
            covered |= subgraph.members
            connected.append(subgraph)
    return connected


def _in_layout_order(instrs: Iterable[Instr]) -> list[Instr]:
    """The instructions in the order of LLVM's layout. Those that were not imported come first, as they are given."""
    return sorted(instrs, key=lambda instr: instr.layout_rank)


def _flood_fill(
    function: Function, start: Instr, member: Callable[[Instr], bool], names: Mapping[Value, str]
) -> Subgraph:
    """The subgraph of the operations that satisfy `member` and are connected to `start`.

    They are found by a depth-first search that tries users ahead of operands.
    """
    operations: dict[Value, Instr] = {}
    outputs = []
    stack = [start]
    while stack:
        instr = stack.pop()
        if instr.value in operations:
            continue
        operations[instr.value] = instr
        sources = map(function.definition_of, instr.args)
        stack += [source for source in sources if source and member(source)]
        # LLVM lists the newest use first, so the earliest user ends on top of the stack.
        users = _in_layout_order(function.users[instr.value])
        stack += [user for user in reversed(users) if member(user)]
        if not all(map(member, users)):
            outputs.append(instr.value)
    members = tuple(operations.values())
    return Subgraph(function, members, inputs_of(members), tuple(outputs), names)


def inputs_of(operations: Sequence[Instr]) -> tuple[Value, ...]:
    """The values that the instructions read and do not define, in order of first use."""
    results = {instr.result for instr in operations}
    operands = (arg for instr in operations for arg in instr.args if isinstance(arg, Value))
    return tuple(dict.fromkeys(value for value in operands if value not in results))


def without(subgraph: Subgraph, deleted: Container[Value]) -> Subgraph:
    """The subgraph that is left once the operations with the `deleted` results are removed.

    A deleted result that is still read becomes an input. A value that only deleted operations read does not become
    an output.
    """
    operations = tuple(instr for instr in subgraph.operations if instr.value not in deleted)
    inputs = tuple(dict.fromkeys([*subgraph.inputs, *inputs_of(operations)]))
    outputs = tuple(value for value in subgraph.outputs if value not in deleted)
    return replace(subgraph, operations=operations, inputs=inputs, outputs=outputs)


def split(subgraph: Subgraph, min_uses: int, min_ops: int) -> list[Subgraph]:
    """Split as upstream does, at each operation whose result the subgraph reads `min_uses` times or more.

    Such an operation becomes a subgraph of its own, together with the operations that serve only it, if that
    makes `min_ops` operations or more.
    """
    if len(subgraph.operations) < _MIN_OPERATIONS_TO_SPLIT:
        return [subgraph]
    for root in subgraph.in_program_order:
        uses = sum(user.result in subgraph.members for user in subgraph.function.users[root.value])
        is_only_output = subgraph.outputs == (root.value,)
        if uses < min_uses or is_only_output:
            continue
        cone = exclusive_cone(subgraph, root.value)
        if len(cone) >= min_ops:
            part, rest = _split_off(subgraph, root, cone)
            return [part, *split(rest, min_uses, min_ops)]
    return [subgraph]


def _split_off(subgraph: Subgraph, root: Instr, cone: Container[Value]) -> tuple[Subgraph, Subgraph]:
    """The subgraph of the `cone`, whose only output is `root`, and the subgraph of all the other operations."""
    moved = tuple(instr for instr in _reached_from(subgraph, root) if instr.value in cone)
    part = replace(subgraph, operations=moved, inputs=inputs_of(moved), outputs=(root.value,))
    kept = tuple(instr for instr in subgraph.operations if instr.value not in cone)
    other_outputs = tuple(value for value in subgraph.outputs if value != root.value)
    return part, replace(subgraph, operations=kept, inputs=inputs_of(kept), outputs=other_outputs)


def _reached_from(subgraph: Subgraph, root: Instr) -> list[Instr]:
    """`root` and the operations that it needs, in upstream's search order, which fixes the order of their inputs."""
    reached = {root.value: root}
    stack = [root]
    while stack:
        for operand in stack.pop().args:
            if isinstance(operand, Value) and operand in subgraph.members and operand not in reached:
                reached[operand] = subgraph.function.definition[operand]
                stack.append(reached[operand])
    return list(reached.values())


def exclusive_cone(subgraph: Subgraph, root: Value) -> set[Value]:
    """`root`, and the results of the subgraph's operations that serve only to compute it."""
    cone = {root}
    for instr in reversed(subgraph.cone(root)):
        users = (user.result for user in subgraph.function.users[instr.value])
        users_inside = subgraph.members.intersection(users)
        if instr.value not in subgraph.outputs and users_inside <= cone:
            cone.add(instr.value)
    return cone
