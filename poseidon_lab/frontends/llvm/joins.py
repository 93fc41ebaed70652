"""The start of a basic block, where the values that its predecessors bring are merged by phis.

The lab's phis carry only scalars, so a pointer crosses an edge as an integer. The integer is an offset if the merged
pointer can point into only one buffer, and otherwise an absolute address. That is known only once all forward edges
are, so their jumps are not emitted until the block is entered. Back edges come later still, and extend the existing
phis.
"""

from collections.abc import Sequence
from functools import partial

from poseidon_lab.frontends.llvm.addresses import Address, union_of_targets
from poseidon_lab.frontends.llvm.frame import Frame
from poseidon_lab.frontends.llvm.module import Line
from poseidon_lab.frontends.llvm.rearranging import require_same_type
from poseidon_lab.frontends.llvm.syntax import TypedValue
from poseidon_lab.frontends.llvm.values import Lowered, lanewise, leaves
from poseidon_lab.ir.values import Operand


class Join:
    """A new block of the lab's function, and the edges that lead to it."""

    def __init__(self, frame: Frame, phis: Sequence[Line | None]) -> None:
        """Create the block. Each edge will bring a value for each of `phis`, where None is the function's result."""
        self._frame = frame
        self._builder = frame.memory.builder
        self._phis = phis
        self._label = self._builder.new_block()
        # These are the values of each forward edge, by the label of the block that it leaves.
        self._forward_edges: dict[int, list[Lowered]] = {}
        # These are the values of the phis, once the block has been entered.
        self._merged: list[Lowered] | None = None

    @property
    def is_reached(self) -> bool:
        return bool(self._forward_edges)

    def add_edge(self, values: list[Lowered]) -> None:
        """Add an edge that brings `values` here from the builder's current block.

        A forward edge is only recorded, and `enter` emits its jump. An edge that is added after `enter` is a back
        edge, which extends the phis and is emitted at once.
        """
        builder = self._builder
        if self._merged is None:
            # The block has not been entered, so this is a forward edge.
            self._forward_edges[builder.current] = values
            return
        for merged, scalar in zip(leaves(self._merged), leaves(values), strict=True):
            # A merged pointer has its phi as its only term.
            phi = merged.terms[0].value if isinstance(merged, Address) else merged
            builder.extend_phi(self._label, phi, self._as_phi_operand(scalar, merged))
        builder.jump(self._label)

    def enter(self) -> list[Lowered]:
        """Emit the forward edges' jumps and the phis, make this block the current one, and return the merged values."""
        builder = self._builder
        prototypes = []
        for phi, alternatives in zip(self._phis, zip(*self._forward_edges.values())):
            prototypes.append(lanewise(partial(self._prototype_of_merged, phi), *alternatives))
        operands_by_source = {}
        for source, values in self._forward_edges.items():
            builder.current = source
            pairs = zip(leaves(values), leaves(prototypes))
            operands_by_source[source] = [
                self._as_phi_operand(scalar, prototype) for scalar, prototype in pairs
            ]
            builder.jump(self._label)
        builder.current = self._label
        operands_by_phi = zip(*operands_by_source.values())

        def next_phi(prototype: Operand | Address) -> Operand | Address:
            """Emit the phi of the next scalar, and return it as a number or a pointer like `prototype`."""
            value = builder.phi(dict(zip(operands_by_source, next(operands_by_phi))))
            return prototype.plus(value) if isinstance(prototype, Address) else value

        self._merged = [lanewise(next_phi, prototype) for prototype in prototypes]
        return self._merged

    def _prototype_of_merged(self, phi: Line | None, *alternatives: Lowered) -> Operand | Address:
        """Return a scalar that shows what kind of value the merge of `alternatives` is.

        For numbers it is any one of them, since only the type matters. For pointers it is an address without an
        offset, whose targets are all the buffers that the merged pointer may point into.
        """
        if not isinstance(alternatives[0], Address):
            return alternatives[0]
        if phi is None:
            return Address(union_of_targets(*(address.targets for address in alternatives)))
        if phi.statement.type.name == "ptr":
            # A back edge may bring further targets, which only the LLVM code can show at this point.
            return Address(self._frame.targets_of(TypedValue(phi.statement.type, phi.statement)))
        # A pointer within a struct or a vector is not traced.
        return Address(targets=None)

    def _as_phi_operand(self, scalar: Lowered, prototype: Lowered) -> Operand:
        """Return the number that stands for `scalar` in a phi. A pointer is rebased to the targets of `prototype`."""
        if isinstance(scalar, Address):
            memory = self._frame.memory
            return memory.as_integer(memory.rebased(scalar, prototype.targets))
        require_same_type(scalar, prototype)
        return scalar
