"""The start of a basic block, where the values that its predecessors bring are merged by phis.

The lab's phis carry only scalars, so a pointer crosses an edge as an integer. That is an offset if the merged
pointer has one target, and otherwise an absolute address. Which it is shows only once all forward edges are
known, so their jumps are emitted late. Back edges come later still, and extend the phis that are there.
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
        """Each edge brings a value for each of `phis`. None stands for the value that the function returns."""
        self._frame = frame
        self._builder = frame.memory.builder
        self._phis = phis
        self._label = self._builder.new_block()
        # These are the values of each forward edge, by the label of the block that it leaves.
        self._forward_edges: dict[int, list[Lowered]] = {}
        self._merged: list[Lowered] | None = None

    @property
    def is_reached(self) -> bool:
        return bool(self._forward_edges)

    def add_edge(self, values: list[Lowered]) -> None:
        """Make the builder's current block jump here with `values`."""
        builder = self._builder
        if self._merged is None:
            self._forward_edges[builder.current] = values
            return
        for merged, scalar in zip(leaves(self._merged), leaves(values), strict=True):
            # A merged pointer has its phi as its only term.
            phi = merged.terms[0].value if isinstance(merged, Address) else merged
            builder.extend_phi(self._label, phi, self._as_phi_operand(scalar, merged))
        builder.jump(self._label)

    def enter(self) -> list[Lowered]:
        """Emit the jumps of the forward edges, make this block the current one, and return the merged values."""
        builder = self._builder
        models = []
        for phi, alternatives in zip(self._phis, zip(*self._forward_edges.values())):
            models.append(lanewise(partial(self._model_of_merged, phi), *alternatives))
        operands_by_source = {}
        for source, values in self._forward_edges.items():
            builder.current = source
            pairs = zip(leaves(values), leaves(models))
            operands_by_source[source] = [self._as_phi_operand(scalar, model) for scalar, model in pairs]
            builder.jump(self._label)
        builder.current = self._label
        operands_by_phi = zip(*operands_by_source.values())

        def next_phi(model: Operand | Address) -> Operand | Address:
            value = builder.phi(dict(zip(operands_by_source, next(operands_by_phi))))
            return model.plus(value) if isinstance(model, Address) else value

        self._merged = [lanewise(next_phi, model) for model in models]
        return self._merged

    def _model_of_merged(self, phi: Line | None, *alternatives: Lowered) -> Operand | Address:
        """Return a scalar that has the type of the merged one, or if that is a pointer, its targets."""
        if not isinstance(alternatives[0], Address):
            return alternatives[0]
        if phi is None:
            return Address(union_of_targets(*(address.targets for address in alternatives)))
        if phi.statement.type.name == "ptr":
            # A back edge may bring further targets, which only the LLVM code can show at this point.
            return Address(self._frame.targets_of(TypedValue(phi.statement.type, phi.statement)))
        # A pointer within a struct or a vector is not traced.
        return Address(None)

    def _as_phi_operand(self, scalar: Lowered, model: Lowered) -> Operand:
        """Return the number by which `scalar` crosses an edge, to be merged into a value like `model`."""
        if isinstance(scalar, Address):
            memory = self._frame.memory
            return memory.as_integer(memory.rebased(scalar, model.targets))
        require_same_type(scalar, model)
        return scalar
