"""Cuts a function into the bodies of its loops and the rest, and finds how each of those runs."""

import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass

from poseidon_lab.ir import cfg
from poseidon_lab.ir.function import Block, Function
from poseidon_lab.ir.instructions import Branch, Comparison, Logic
from poseidon_lab.ir.values import Operand
from poseidon_lab.targets import simd
from poseidon_lab.targets.simd_loops.planning import SimdLoop

# A loop that runs until floats converge goes on while any lane does. The profile has only the mean of its passes,
# and the slowest of a vector's lanes takes about this many times as many.
_SLOWEST_LANE = 2.0


@dataclass(frozen=True)
class Region:
    """The blocks of a loop without those of its inner loops, or the blocks outside all loops."""

    blocks: Sequence[Block]
    # This is None outside all loops.
    header: int | None
    # How often each block is paid for in a call. In a vector, idle lanes are paid for too.
    runs: Mapping[int, float]
    # How many passes the loop makes each time that it is entered.
    trip_count: float
    # How many points, or passes of a loop, run at once.
    lanes: int
    # The loop whose passes fill the lanes. It is None in scalar code, and where points fill them.
    simd_loop: SimdLoop | None

    @property
    def passes(self) -> float:
        """How often the region is paid for in a call."""
        return self.runs[self.blocks[0].label]


def regions(
    function: Function, visits: Mapping[int, float], simd_loops: Mapping[int, SimdLoop], point_lanes: int
) -> list[Region]:
    """Return the function's regions, given how often one point `visits` each block.

    `point_lanes` points run side by side. If that is 1, the passes of the `simd_loops` do.
    """
    loops = cfg.loops(function)
    dominator = cfg.immediate_dominators(function)
    innermost = {label: header for header, body in loops.items() for label in body}
    members: dict[int | None, list[Block]] = {header: [] for header in (None, *loops)}
    for block in function.blocks:
        members[innermost.get(block.label)].append(block)

    runs = _runs(members[None], visits, occasions=1.0, passes=1.0, lanes=point_lanes)

    by_header: dict[int | None, Region] = {None: Region(members[None], None, runs, 1.0, point_lanes, None)}
    for header, body in loops.items():
        outer = by_header[_enclosing(header, loops)]
        entries = visits[dominator[header]]
        trip_count = max(1.0, visits[header] / entries) if entries else 1.0
        lanes = outer.lanes
        passes = visits[header]
        if lanes > 1:
            # The vector enters the loop if any of its lanes does.
            entering = min(1.0, lanes * entries / (visits[outer.blocks[0].label] or 1))
            passes = outer.passes * entering * trip_count
            if _ends_by_floats(function, body):
                passes *= _SLOWEST_LANE
        elif loop := simd_loops.get(header):
            lanes = loop.lanes if trip_count > loop.lanes else loop.register_lanes
            passes *= _padding(trip_count, loop.register_lanes)
        runs = _runs(members[header], visits, occasions=visits[header], passes=passes, lanes=lanes)
        simd_loop = simd_loops.get(header, outer.simd_loop)
        by_header[header] = Region(members[header], header, runs, trip_count, lanes, simd_loop)
    return list(by_header.values())


def _enclosing(header: int, loops: Mapping[int, Set[int]]) -> int | None:
    """Return the header of the innermost other loop round this one."""
    around = [other for other, body in loops.items() if header in body and other != header]
    return around[-1] if around else None


def _runs(
    blocks: Sequence[Block], visits: Mapping[int, float], *, occasions: float, passes: float, lanes: int
) -> dict[int, float]:
    """Return how often each block is paid for. A vector runs both arms of a branch, unless it can skip a long one."""
    if lanes == 1:
        return {block.label: visits[block.label] for block in blocks}
    runs = {}
    for block in blocks:
        runs[block.label] = passes
        if simd.is_worth_skipping(block) and block is not blocks[0]:
            chance_per_lane = min(1.0, visits[block.label] / (occasions or 1))
            runs[block.label] *= 1 - (1 - chance_per_lane) ** lanes
    return runs


def _padding(trip_count: float, register_lanes: int) -> float:
    """Return by what factor a loop's work grows because its last vector is only partly filled."""
    # The header of most loops runs once more than the body.
    passes = max(1.0, trip_count - 1)
    return math.ceil(passes / register_lanes) * register_lanes / passes


def _ends_by_floats(function: Function, body: Set[int]) -> bool:
    """Whether some way out of the loop depends on a comparison of floats, and so differs from lane to lane."""
    exits = [function.block[label] for label in body if not body >= set(function.block[label].successors)]
    tests = [block.terminator for block in exits]
    return any(isinstance(test, Branch) and compares_floats(function, test.condition) for test in tests)


def compares_floats(function: Function, condition: Operand) -> bool:
    """Whether the truth value comes from a comparison of floats, directly or through logic."""
    instr = function.definition_of(condition)
    if isinstance(instr, Logic):
        return any(compares_floats(function, operand) for operand in instr.args)
    return isinstance(instr, Comparison) and instr.left.type.is_float
