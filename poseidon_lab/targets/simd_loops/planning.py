"""Chooses the loops that run as SIMD code, and their numbers of lanes."""

import enum
from dataclasses import dataclass
from functools import cached_property

from poseidon_lab.ir.full_range.table import usual_steps
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import (
    FULL_RANGE,
    Alloca,
    Call,
    Expect,
    Instr,
    Load,
    Operation,
    Perturb,
    Primitive,
    Store,
)
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import F32, F64
from poseidon_lab.targets.simd_loops.body import Body, Graph, Unsuited
from poseidon_lab.targets.simd_loops.bounds import Bounds
from poseidon_lab.targets.simd_loops.carried import Carried
from poseidon_lab.targets.simd_loops.dependences import Dependences
from poseidon_lab.targets.simd_loops.lanes import Lanes
from poseidon_lab.targets.simd_loops.linear import ONE, ZERO
from poseidon_lab.targets.simd_loops.progressions import Progressions

# Each value fills this many registers, so that independent chains hide an operation's latency.
_REGISTERS_PER_VALUE = 4
# Each lane of a gather needs an address, and lanes of an inner loop wait for the slowest. Both favour fewer lanes.
_REGISTERS_IF_IRREGULAR = 2
# All the partial results of a reduction stay in registers if they fill no more than this many.
_REGISTERS_FOR_PARTIALS = 8
# That takes as many lanes as there are partial results, for which only a body of at most this many operations has room.
_OPERATIONS_BESIDE_PARTIALS = 6
# Code has the lanes of binary32 if it has this many such operations for each in binary64.
_BINARY32_PER_BINARY64 = 3
# Wide vectors take LLVM much longer than scalars do, so longer loops are left to scalar code.
_MOST_INSTRUCTIONS = 3000
# Scalar code runs fewer passes than this in less time than a masked vector takes.
_LEAST_MASKED_PASSES = 4
# Processors with vectors of this width have mask registers, and so lose nothing by a mask.
_BITS_WITH_CHEAP_MASKS = 512
# LLVM unrolls a loop with a constant count up to this, which beats a vector that is mostly idle.
_MOST_PASSES_UNROLLED = 5
# Lanes call the library one by one, and run one by one what must be in order. Each such step must stand beside this
# many operations on vectors.
_OPERATIONS_PER_CALL = 6
_OPERATIONS_PER_STEP_IN_ORDER = 2
# A division or a root takes as long as about this many other operations.
_OPERATIONS_PER_DIVISION = 6


class Tail(enum.Enum):
    """The ways to run a loop's last passes."""

    # They run in a vector whose other lanes are idle.
    MASKED = enum.auto()
    # They run in a full vector that starts early, and so repeats some passes. That must change nothing.
    OVERLAPPING = enum.auto()
    SCALAR = enum.auto()


@dataclass(frozen=True, eq=False)
class SimdLoop:
    """A loop that runs as SIMD code, with all the loops inside it.

    It runs `lanes` passes at once, and what is left over in vectors of `register_lanes`.
    """

    lanes: int
    register_lanes: int
    vector_bits: int
    body: Body
    progressions: Progressions
    bounds: Bounds
    dependences: Dependences
    carried: Carried
    strides: Lanes

    @property
    def blocks(self) -> set[int]:
        """The labels of the loop's blocks."""
        return self.body.labels

    @property
    def has_mask_registers(self) -> bool:
        return self.vector_bits >= _BITS_WITH_CHEAP_MASKS

    @cached_property
    def tail(self) -> Tail:
        """How the passes run that do not fill a register."""
        accesses = [instr for _, instr in self.body.instructions() if isinstance(instr, Load | Store)]
        suits_a_mask = all(self.is_contiguous(access) or self.is_in_order(access) for access in accesses)
        if suits_a_mask and self.has_mask_registers:
            return Tail.MASKED
        written = {
            access.pointer for access in accesses if isinstance(access, Store)
        } - self.dependences.flags
        reads_its_own = any(isinstance(access, Load) and access.pointer in written for access in accesses)
        carries = self.carried.reductions or _has_steps_in_order(self)
        # A vector that starts early could straddle the end of a cycle.
        may_start_early = not self.dependences.cycles and self.body.steps_per_pass is not None
        if may_start_early and not reads_its_own and not carries:
            return Tail.OVERLAPPING
        return Tail.MASKED if suits_a_mask else Tail.SCALAR

    @property
    def least_passes(self) -> int:
        """The fewest passes for which SIMD code starts."""
        return _LEAST_MASKED_PASSES if self.tail is Tail.MASKED else self.register_lanes

    def is_in_order(self, instr: Instr) -> bool:
        """Tell whether one of the loop's instructions runs for one lane after another, as a sum of floats does."""
        return self.carried.is_in_order(instr)

    def is_contiguous(self, access: Load | Store) -> bool:
        """Tell whether the lanes touch one element or neighbouring ones, so that they need no gather or scatter."""
        return _is_contiguous(access, self.strides)


def simd_loops(function: Function, vector_bits: int) -> dict[int, SimdLoop]:
    """Return, by their headers, the loops that run as SIMD code on a CPU whose registers are `vector_bits` wide.

    None lies inside another. In a nest, an inner loop is preferred unless part of it must run in order.
    """
    graph = Graph(function)
    chosen: dict[int, SimdLoop] = {}
    for header in reversed(graph.loops):
        inner = [loop for label, loop in chosen.items() if label in graph.loops[header]]
        if any(not _has_steps_in_order(loop) for loop in inner):
            continue
        try:
            loop = planned(graph, header, vector_bits)
        except Unsuited:
            continue
        chosen = {label: other for label, other in chosen.items() if label not in loop.blocks}
        chosen[header] = loop
    return chosen


def planned(graph: Graph, header: int, vector_bits: int) -> SimdLoop:
    """Plan one loop, or raise `Unsuited` with the reason why it stays scalar."""
    body = Body(graph, header)
    instrs = [instr for _, instr in body.instructions()]
    if len(instrs) > _MOST_INSTRUCTIONS:
        raise Unsuited("it is too long")
    if any(isinstance(instr, Alloca | Call | Perturb | Expect) for instr in instrs):
        raise Unsuited("it makes an array or calls a routine")
    progressions = Progressions(body)
    bounds = Bounds(progressions)
    _refuse_few_passes(progressions, bounds)

    register_lanes = vector_bits // _element_bits(progressions)
    dependences = Dependences(progressions, register_lanes * _REGISTERS_FOR_PARTIALS)
    carried = Carried(progressions, dependences.shared)
    strides = Lanes(progressions, dependences.cycles, carried.in_order_values | carried.reduced)
    operations = _vector_operations(body, carried, strides)

    accesses = [
        instr for instr in instrs if isinstance(instr, Load | Store) and not carried.is_in_order(instr)
    ]
    is_regular = all(_is_contiguous(access, strides) for access in accesses)
    is_regular = is_regular and len(strides.uniform_loops) == len(body.inner_loops)
    lanes = register_lanes * (_REGISTERS_PER_VALUE if is_regular else _REGISTERS_IF_IRREGULAR)
    if dependences.cycles:
        period = min(cycle.period for cycle in dependences.cycles.values())
        fit = period * len(dependences.cycles) <= register_lanes * _REGISTERS_FOR_PARTIALS
        is_light = is_regular and operations <= _OPERATIONS_BESIDE_PARTIALS
        lanes = period if fit and is_light else min(lanes, period)
    return SimdLoop(
        lanes,
        min(lanes, register_lanes),
        vector_bits,
        body,
        progressions,
        bounds,
        dependences,
        carried,
        strides,
    )


def _element_bits(progressions: Progressions) -> int:
    """Return the size of the floats that the loop mostly computes in, or else of the values that it moves."""
    instrs = progressions.body.usual_instructions()
    varying = [instr for instr in instrs if instr.result and instr.result not in progressions.invariants]
    computed = [instr for instr in varying if isinstance(instr, Operation | Primitive)]
    types = [instr.value.type for instr in computed or varying]
    return 32 if types.count(F32) > _BINARY32_PER_BINARY64 * types.count(F64) else 64


def _refuse_few_passes(progressions: Progressions, bounds: Bounds) -> None:
    starts = {phi.value: phi.operand_from(progressions.body.preheader) for phi in progressions.inductions}
    count = bounds.constant_count(starts)
    if count is not None and count <= _MOST_PASSES_UNROLLED:
        raise Unsuited("it has few passes")


def _vector_operations(body: Body, carried: Carried, strides: Lanes) -> int:
    """Count the floating-point operations on vectors. Raise `Unsuited` if what goes lane by lane outweighs them."""
    operations = 0
    calls = 0
    in_order = 0
    for label, instr in body.instructions():
        if label in body.rare:
            continue
        if carried.is_in_order(instr):
            in_order += isinstance(instr, Operation | Primitive | Store)
        elif not isinstance(instr, Operation | Primitive) or strides.is_uniform(instr.value):
            continue
        elif FULL_RANGE in instr.flags:
            operations += usual_steps(instr.op, instr.value.type).total()
        elif not calls_the_library(instr):
            operations += _OPERATIONS_PER_DIVISION if instr.op in ("div", "sqrt") else 1
        elif label in body.steady:
            raise Unsuited("each pass calls the library")
        else:
            calls += 1
    if carried.in_order_values or carried.in_order_arrays:
        in_order = max(in_order, 1)
    is_worthwhile = bool(body.inner_loops) or operations > in_order * _OPERATIONS_PER_STEP_IN_ORDER
    if in_order and not is_worthwhile:
        raise Unsuited("each pass depends on the one before")
    if operations < calls * _OPERATIONS_PER_CALL:
        raise Unsuited("it mostly calls the library")
    return operations


def calls_the_library(instr: Instr) -> bool:
    return isinstance(instr, Operation) and OPERATORS[instr.op].is_libm_call and FULL_RANGE not in instr.flags


def _has_steps_in_order(loop: SimdLoop) -> bool:
    return bool(loop.carried.in_order_values or loop.carried.in_order_arrays)


def _is_contiguous(access: Load | Store, strides: Lanes) -> bool:
    return strides.stride(access.index) in (ZERO, ONE, ONE * -1)
