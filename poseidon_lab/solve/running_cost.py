"""Predicts what one call of a whole function costs, from its instructions and the profile's counts.

The cost is the larger of two bounds, that of computing and that of memory traffic, as in the roofline model
(Williams, Waterman and Patterson, "Roofline", 2009). Points run "side by side" where they fill the lanes of a vector.
"""

from collections.abc import Mapping

from poseidon_lab.ir import cfg
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import (
    FULL_RANGE,
    Cast,
    Expect,
    Instr,
    Load,
    Operation,
    Phi,
    Primitive,
    Store,
)
from poseidon_lab.ir.invariants import invariants
from poseidon_lab.ir.types import EXPANSIONS, F32, Type
from poseidon_lab.ir.values import Value
from poseidon_lab.profiling.profile import Profile, visits_per_call
from poseidon_lab.targets import simd
from poseidon_lab.targets.costs import CostModel
from poseidon_lab.targets.cpu.nests.products import tiled_shares
from poseidon_lab.targets.simd_loops.planning import SimdLoop, simd_loops

# In vectors, these operators run on a unit of their own, at the same time as all else.
DIVIDER_OPS = ("div", "sqrt")
# The overlap is not perfect: this share of the less busy unit's time is added to that of the busier one.
_NOT_OVERLAPPED = 0.4


def function_cost(
    function: Function,
    profiled: Function,
    profile: Profile,
    costs: CostModel,
    counted: Mapping[int, float] | None = None,
    loops: Mapping[int, SimdLoop] | None = None,
) -> float:
    """Return the predicted cost of one call of `function`, a version of the function that was `profiled`.

    `counted` has the visits of blocks that a change has made, and `loops` are those that run as SIMD code.
    """
    lanes = simd.lanes_for(function, costs.vector_bits)
    runs = block_runs(
        function, profiled, profile, side_by_side=costs.side_by_side, lanes=lanes, counted=counted
    )
    tiled = tiled_shares(function, costs)
    runs |= {label: share * runs[label] for label, share in tiled.items()}
    # The runs of tiled and counted blocks allow for their lanes already.
    allowed_for = {*tiled, *(counted or ())}
    in_simd_loops = {
        label: loop for label, loop in loops_by_block(loops or {}).items() if label not in allowed_for
    }
    computing = _computing_cost(function, runs, costs, in_simd_loops)
    traffic = costs.traffic(bytes_moved(function, runs, side_by_side=costs.side_by_side))
    return max(computing, traffic)


def block_runs(
    function: Function,
    profiled: Function,
    profile: Profile,
    side_by_side: bool,
    lanes: int,
    counted: Mapping[int, float] | None = None,
) -> dict[int, float]:
    """Return how often each block is paid for in one call, by its label.

    A point that runs alone pays for the blocks that it visits. Side by side it pays for both arms of a branch,
    except that a long block is skipped when none of the `lanes` needs it. Pass `lanes=0` to ignore that skipping.
    """
    dominator = cfg.immediate_dominators(function)
    loops = cfg.loops(function)
    visits: dict[int, float] = {}
    for label in function.block:
        if counted and label in counted:
            visits[label] = counted[label]
        elif label in profiled.block:
            visits[label] = visits_per_call(profile, label)
        elif label in dominator:
            # A block that a change added counts as the one that it came from. After a loop, that is the loop's entry.
            source = dominator[label]
            for header, body in loops.items():
                if source in body and label not in body:
                    source = dominator[header]
            visits[label] = visits[source]
        else:
            # A change added a new entry, which has no dominator.
            visits[label] = 1.0
    if not side_by_side:
        return visits
    return _runs_side_by_side(function, visits, dominator, lanes)


def _runs_side_by_side(
    function: Function, visits: Mapping[int, float], dominator: Mapping[int, int], lanes: int
) -> dict[int, float]:
    """Return how often a vector runs each block, given how often a single point `visits` it."""
    # Every block runs once in each pass of its innermost loop, and once in all if it is in none.
    runs = dict.fromkeys(visits, 1.0)
    # A single point has this many occasions to visit the block.
    occasions = dict.fromkeys(visits, 1.0)
    for header, body in cfg.loops(function).items():
        before_loop = dominator[header]
        trip_count = max(1.0, visits[header] / (visits[before_loop] or 1))
        runs |= dict.fromkeys(body, runs[before_loop] * trip_count)
        occasions |= dict.fromkeys(body, visits[header] or 1)
    if not lanes:
        return runs
    for block in function.blocks:
        if simd.is_worth_skipping(block):
            chance_per_lane = min(1.0, visits[block.label] / occasions[block.label])
            chance_of_skipping = (1 - chance_per_lane) ** lanes
            runs[block.label] *= 1 - chance_of_skipping
    return runs


def executions(function: Function, runs: Mapping[int, float]) -> dict[Value, float]:
    """Return how often each value is computed in one call, given how often each block `runs`.

    Compilers hoist what a loop does not change, so an operation runs no more often than its operands are computed.
    """
    counts = {value: runs[label] for value, label in function.home.items()}
    bodies = cfg.loops(function)
    dominator = cfg.immediate_dominators(function) if bodies else {}
    for header, body in bodies.items():
        if len(body & bodies.keys()) == 1:
            for value in invariants(function, body):
                counts[value] = min(counts[value], runs[dominator[header]])
    for value, instr in function.definition.items():
        if isinstance(instr, Operation | Primitive | Cast):
            operand_counts = [counts[arg] for arg in instr.args if isinstance(arg, Value)]
            count_if_hoisted = max([1.0, *operand_counts])
            counts[value] = min(counts[value], count_if_hoisted)
    return counts


def planned_loops(function: Function, costs: CostModel) -> dict[int, SimdLoop]:
    """Return the loops that run as SIMD code when the function runs one point at a time, by their headers."""
    if not costs.has_simd_prices or not cfg.loops(function):
        return {}
    # The code that runs has tests that raise a flag in place of these.
    without_expects = function.map_instructions(lambda instr: [] if isinstance(instr, Expect) else [instr])
    return simd_loops(without_expects, costs.vector_bits)


def loops_by_block(loops: Mapping[int, SimdLoop]) -> dict[int, SimdLoop]:
    """Return the loop of each block that is in one of these."""
    return {label: loop for loop in loops.values() for label in loop.blocks}


def prices_at(instr: Instr, loop: SimdLoop | None, costs: CostModel) -> CostModel:
    """Return the prices that hold for an instruction, given the SIMD loop round it if there is one."""
    return costs.in_vectors if loop and not loop.is_in_order(instr) else costs


def _computing_cost(
    function: Function, runs: Mapping[int, float], costs: CostModel, in_simd_loops: Mapping[int, SimdLoop]
) -> float:
    """Return the cost of a call's instructions. Passing a scalar in or out is priced as a load."""
    counts = executions(function, runs)
    on_main_units = sum(costs.price("load", type_) for type_ in _scalars_passed(function))
    on_divider = 0.0
    for block in function.blocks:
        for instr in block.instrs:
            if _is_head_of_an_expansion(instr, function):
                continue
            count = counts[instr.result] if instr.result else runs[block.label]
            cost = count * instruction_price(instr, prices_at(instr, in_simd_loops.get(block.label), costs))
            if costs.side_by_side and instr.op in DIVIDER_OPS:
                on_divider += cost
            else:
                on_main_units += cost
    return max(on_main_units, on_divider) + _NOT_OVERLAPPED * min(on_main_units, on_divider)


def bytes_moved(function: Function, runs: Mapping[int, float], *, side_by_side: bool) -> float:
    """Return the bytes that one call streams through memory.

    Scalar arguments and results always count. Array elements count only in SIMD code, whose arrays hold a few numbers
    for each point. In other code the price of each load stands for its traffic.
    """
    sizes: list[float] = [float(type_.dtype.itemsize) for type_ in _scalars_passed(function)]
    if not side_by_side:
        return sum(sizes)
    arguments = {param.value for param in function.params}
    for block in function.blocks:
        # What a loop reads again comes from a cache, so an access counts at most once.
        count = min(1.0, runs[block.label])
        for instr in block.instrs:
            if isinstance(instr, Load | Store) and instr.pointer in arguments:
                element = instr.stored if isinstance(instr, Store) else instr.value
                sizes.append(element.type.dtype.itemsize * count)
    return sum(sizes)


def _scalars_passed(function: Function) -> list[Type]:
    """Return the types of the scalar arguments and of the return values."""
    return [*(param.type for param in function.params if not param.rank), *function.results]


def _is_head_of_an_expansion(instr: Instr, function: Function) -> bool:
    """Whether it rounds to binary32 a value that is also split into an expansion, which pays for that rounding."""
    if not (isinstance(instr, Cast) and instr.value.type is F32 and isinstance(instr.operand, Value)):
        return False
    return any(
        isinstance(user, Cast) and user.value.type in EXPANSIONS for user in function.users[instr.operand]
    )


def instruction_price(instr: Instr, costs: CostModel) -> float:
    """Return the price of running the instruction once."""
    match instr:
        case Cast():
            return costs.price(instr.op, instr.value.type, source=instr.operand.type)
        case Operation() if FULL_RANGE not in instr.flags:
            return costs.library_price(instr.op, instr.value.type)
        case Operation() | Primitive() | Load():
            return costs.price(instr.op, instr.value.type)
        case Phi() if costs.side_by_side:
            # Lanes that came by different edges are merged with one select for each edge after the first.
            return costs.price("select", instr.value.type) * (len(instr.args) - 1)
        case _ if instr.args:
            # The last operand has the type that a comparison, a select or a store works in.
            return costs.price(instr.op, instr.args[-1].type)
        case _:
            return 0.0
