"""Keeps the values of one vector of passes: as vectors, or as their first lanes where those say it all."""

from poseidon_lab.emit.llvm.writer import Typed, number
from poseidon_lab.ir.values import Const, Operand, Value
from poseidon_lab.targets.cpu.loops.setup import Setup
from poseidon_lab.targets.cpu.loops.writer import LoopWriter
from poseidon_lab.targets.simd_loops.linear import ZERO
from poseidon_lab.targets.simd_loops.planning import SimdLoop


class Values:
    """The values of the vector that starts after `done` passes.

    A block may be skipped, so a value that another block reads is kept in a variable.
    """

    def __init__(self, out: LoopWriter, loop: SimdLoop, setup: Setup, done: str) -> None:
        self._out = out
        self._loop = loop
        self._setup = setup
        self._done = done
        # These hold the names that values have in the current block.
        self._natural: dict[Operand, str] = {}
        self._vectors: dict[Operand, str] = {}

    def start_block(self) -> None:
        self._natural = {}
        self._vectors = {}

    def is_scalar(self, operand: Operand) -> bool:
        return self._loop.strides.stride(operand) is not None

    def type_of(self, value: Value) -> str:
        return value.type if self.is_scalar(value) else self._out.vector(value.type)

    def define(self, value: Value, text: str, mask: str) -> None:
        """Record a result of the block that runs under this mask."""
        self._natural[value] = text
        spares_other_lanes = value in self._loop.strides.live_out
        kept = Typed(self.type_of(value), text)
        self._out.assign(f"v{value.id}", kept, mask if spares_other_lanes else None)

    def natural(self, operand: Operand) -> str:
        """Return the first lane of an operand that has a stride, and the vector of any other."""
        if isinstance(operand, Const):
            return number(operand)
        if operand not in self._natural:
            progressions = self._loop.progressions
            if progressions.is_invariant(operand):
                self._natural[operand] = self._setup.value(operand)
            elif progression := progressions.of(operand):
                self._natural[operand] = self._setup.in_pass(progression, self._done)
            else:
                self._natural[operand] = self._out.read(f"v{operand.id}", self.type_of(operand))
        return self._natural[operand]

    def stride(self, operand: Operand) -> str:
        """Return the stride of an operand that has one."""
        stride = self._loop.strides.stride(operand)
        assert stride is not None
        return self._setup.sum(stride)

    def in_lane(self, operand: Operand, lane: object) -> str:
        """Return one lane of an operand that has a stride."""
        if self._loop.strides.is_uniform(operand):
            return self.natural(operand)
        growth = self._out.integer("mul", self.stride(operand), lane)
        return self._out.integer("add", self.natural(operand), growth)

    def vector(self, operand: Operand) -> str:
        out = self._out
        stride = self._loop.strides.stride(operand)
        if isinstance(operand, Const):
            return f"splat ({operand.type} {number(operand)})"
        if stride is None:
            return self.natural(operand)
        if operand not in self._vectors:
            vector = out.splat(operand.type, self.natural(operand))
            if stride != ZERO:
                ints = out.vector(operand.type)
                strides = out.splat(operand.type, self.stride(operand))
                offsets = out.temporary(f"mul {ints} {strides}, {out.lane_numbers()}")
                vector = out.temporary(f"add {ints} {vector}, {offsets}")
            self._vectors[operand] = vector
        return self._vectors[operand]
