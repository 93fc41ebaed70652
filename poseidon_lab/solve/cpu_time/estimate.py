"""Adds up the time of a function's regions."""

from collections.abc import Mapping, Sequence

from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Load, Operation, Store
from poseidon_lab.ir.types import F32, F64
from poseidon_lab.ir.values import Value
from poseidon_lab.profiling.profile import Profile, observed_range
from poseidon_lab.solve.cpu_time import bounds
from poseidon_lab.solve.cpu_time.regions import Region, regions
from poseidon_lab.solve.cpu_time.steps import Step, StepPrices
from poseidon_lab.solve.running_cost import bytes_moved, instruction_price
from poseidon_lab.targets import simd
from poseidon_lab.targets.costs import CostModel, is_libm_call
from poseidon_lab.targets.cpu.nests.products import tiled_shares
from poseidon_lab.targets.simd_loops.planning import SimdLoop

# These figures were fitted to timings of about 200 choices on a Zen 3, as those of `steps` and `bounds` were.
# The window holds as much work as is done in this many latencies of an fma, which are four cycles each. It is longer
# in scalar code, whose loads and integers wait in other queues than its arithmetic.
_WINDOW = 5.0
_SCALAR_WINDOW = 9.0
# A value that goes to the stack and back costs this many additions of its width.
_SPILL = 1.5
# Counting and branching take this many latencies of an fma in each pass of a loop, and in each point.
_LOOPING = 0.1
# A loop that runs as SIMD code is entered through tests that take this many.
_ENTERING = 2.0
# A range of operands that is shorter than this meets fewer paths than calibration's wide operands do.
_WIDE_SPAN = 6.0


def block_times(
    function: Function,
    visits: Mapping[int, float],
    costs: CostModel,
    wideness: Mapping[str, float],
    simd_loops: Mapping[int, SimdLoop],
    *,
    side_by_side: bool,
) -> dict[int, float]:
    """Predict a call's nanoseconds, given how often a point `visits` each block, and what runs side by side.

    A region's time is put down to its first block.
    """
    lanes = simd.lanes_for(function, costs.vector_bits) if side_by_side else 1
    parts = regions(function, visits, simd_loops, lanes)
    runs = {label: count for region in parts for label, count in region.runs.items()}
    prices = StepPrices(function, runs, costs, wideness)
    by_block = dict.fromkeys(function.block, 0.0)
    tiled = tiled_shares(function, costs)
    for label, share in tiled.items():
        plain_price = sum(instruction_price(instr, costs) for instr in function.block[label].instrs)
        by_block[label] = share * visits[label] * plain_price
    for region in parts:
        if region.passes and region.header not in tiled:
            time = region.passes * _time_of_a_pass(function, region, prices.steps(region), costs)
            by_block[region.blocks[0].label] = time
    # Arguments and results stream through memory while all this goes on.
    computing = sum(by_block.values())
    streaming = costs.traffic(bytes_moved(function, runs, side_by_side=side_by_side))
    by_block[function.entry_block.label] += bounds.combined(computing, streaming) - computing
    return by_block


def _time_of_a_pass(function: Function, region: Region, steps: Sequence[Step], costs: CostModel) -> float:
    latency = costs.latency("fma")
    window = (_WINDOW if region.lanes > 1 else _SCALAR_WINDOW) * latency / region.lanes
    work = sum(step.work for step in steps) + _spilling(region, steps, costs)
    time = bounds.combined(
        work + _LOOPING * latency / region.lanes,
        sum(step.divider for step in steps),
        bounds.waiting_time(steps, window),
        bounds.recurrence_time(function, region, steps, window),
        costs.traffic(_bytes_of_a_pass(region, steps)),
    )
    if region.simd_loop and region.simd_loop.body.header == region.header:
        time += _ENTERING * latency / region.trip_count
    return time + sum(step.stall for step in steps)


def _spilling(region: Region, steps: Sequence[Step], costs: CostModel) -> float:
    """Return the work of moving the values for which there is no register. Each fills several in SIMD code."""
    registers = 32 if costs.vector_bits == 512 else 16
    if region.lanes == 1:
        return _SPILL * costs.price("add", F64) * bounds.spilled_values(steps, registers)
    types = [step.instr.result.type for step in steps if step.instr.result]
    usual = F32 if types.count(F32) > types.count(F64) else F64
    registers_per_value = max(1.0, region.lanes * usual.format.bits / costs.vector_bits)
    spilled = bounds.spilled_values(steps, registers / registers_per_value)
    return _SPILL * costs.in_vectors.price("add", usual) * spilled


def _bytes_of_a_pass(region: Region, steps: Sequence[Step]) -> float:
    """Return the bytes that a pass of a SIMD loop streams: an element of each array that it moves through."""
    loop = region.simd_loop
    if loop is None or loop.body.header != region.header:
        return 0.0
    sizes = {}
    for step in steps:
        access = step.instr
        if not isinstance(access, Load | Store) or loop.strides.is_uniform(access.index):
            continue
        if access.index not in loop.dependences.cycles:
            element = access.stored if isinstance(access, Store) else access.value
            sizes[access.pointer] = element.type.format.bits // 8 if element.type.is_float else 8
    return float(sum(sizes.values()))


def operand_wideness(function: Function, profile: Profile) -> dict[str, float]:
    """Return, for each libm function that the kernel calls, the share of its operands' range that is outside 0 to 1.

    Within it most functions take one short path. Elsewhere they reduce their operand, by paths that are hard to guess.
    """
    wideness: dict[str, float] = {}
    for instr in function.instructions():
        if not (isinstance(instr, Operation) and is_libm_call(instr.op) and isinstance(instr.args[0], Value)):
            continue
        lo, hi = observed_range(profile, instr.args[0])
        if lo < hi:
            inside = max(0.0, min(hi, 1.0) - max(lo, 0.0))
            outside = hi - lo - inside
            share = outside / max(hi - lo, _WIDE_SPAN)
            wideness[instr.op] = max(wideness.get(instr.op, 0.0), share)
    return wideness
