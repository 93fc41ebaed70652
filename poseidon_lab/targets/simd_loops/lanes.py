"""Finds the values that are the same in all lanes or evenly spaced, and the inner loops that lanes leave together."""

from collections.abc import Container, Set

from poseidon_lab.ir.instructions import CHECKED, Instr, Load, Phi
from poseidon_lab.ir.values import Operand, Value
from poseidon_lab.targets.simd_loops.linear import ONE, ZERO, Linear
from poseidon_lab.targets.simd_loops.progressions import PURE, Progressions


class Lanes:
    """How a loop's values differ from lane to lane.

    A value with a `stride` needs no vector: its first lane says it all. A uniform value has the stride 0. `cyclic`
    are the indices that go round a local array, and `varying` are values that are known to need a vector.
    """

    def __init__(self, progressions: Progressions, cyclic: Container[Operand], varying: Set[Operand]) -> None:
        self._progressions = progressions
        self._body = progressions.body
        self._cyclic = cyclic
        self._varying = set(varying)
        self._strides: dict[Operand, Linear] = {}
        self.uniform_loops: set[int] = set()
        # These values are read after an inner loop that lanes leave at different times. Each lane must keep the value
        # that it left with, while the others go on.
        self.live_out: set[Value] = set()
        # The phis of inner loops are taken to keep the strides that they start with, until that proves wrong.
        while wrong := self._derive():
            self._varying |= wrong

    def stride(self, operand: Operand) -> Linear | None:
        """Return by how much the operand grows from one lane to the next, or None if it varies freely."""
        if self._progressions.is_invariant(operand):
            return ZERO
        if progression := self._progressions.of(operand):
            return progression.stride
        return self._strides.get(operand)

    def is_uniform(self, operand: Operand) -> bool:
        return self.stride(operand) == ZERO

    def _derive(self) -> set[Operand]:
        """Find all strides, and return the values that were given one and cannot have it."""
        body = self._body
        self._strides = {}
        for label, instr in body.instructions():
            if instr.result and instr.result not in self._varying:
                stride = self._stride_of(instr, label)
                if stride is not None:
                    self._strides[instr.result] = stride
        self.uniform_loops = set(filter(self._is_uniform_loop, body.inner_loops))
        self.live_out = set()
        wrong: set[Operand] = set()
        for header, labels in body.inner_loops.items():
            for phi in body.function.block[header].phis:
                if any(self.stride(operand) != self.stride(phi.value) for operand in phi.args):
                    wrong.add(phi.value)
            if header not in self.uniform_loops:
                self.live_out.update(self._read_after(labels))
        return (wrong | self.live_out) & self._strides.keys()

    def _read_after(self, labels: Set[int]) -> list[Value]:
        body = self._body
        results = [instr.result for label, instr in body.instructions() if label in labels and instr.result]
        return [value for value in results if not body.readers.get(value, set()) <= labels]

    def _stride_of(self, instr: Instr, label: int) -> Linear | None:
        if instr.result in self._cyclic:
            return ONE
        if isinstance(instr, Phi):
            # Any phi but that of an inner loop with one way in merges paths that different lanes may have taken.
            is_carried = label in self._body.inner_loops and len(instr.args) == 2
            if not is_carried:
                return None
            (entry,) = set(instr.sources) - self._body.inner_loops[label]
            return self.stride(instr.operand_from(entry))
        strides = [self.stride(operand) for operand in instr.args]
        if isinstance(instr, (*PURE, Load)) and all(stride == ZERO for stride in strides):
            return ZERO
        if instr.op not in ("iadd", "isub", "imul") or CHECKED in instr.flags:
            return None
        left, right = strides
        if left is None or right is None:
            return None
        if instr.op == "imul":
            return self._stride_of_product(instr, left, right)
        return left + right if instr.op == "iadd" else left - right

    def _stride_of_product(self, instr: Instr, left: Linear, right: Linear) -> Linear | None:
        stride, operand = (left, instr.args[1]) if right == ZERO else (right, instr.args[0])
        factor = self._progressions.of(operand)
        if not factor or factor.stride != ZERO:
            return None
        product = stride.times(factor.first)
        return product if product and factor._replace(stride=product).cannot_overflow else None

    def _is_uniform_loop(self, header: int) -> bool:
        """Tell whether each way out of an inner loop is tested in every pass, and alike in all lanes."""
        graph = self._body.graph
        return all(
            graph.innermost[block.label] == header
            and block.label in self._body.steady
            and self.is_uniform(block.terminator.args[0])
            for block in graph.exiting_blocks(header)
        )
