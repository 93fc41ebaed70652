"""What one call of a whole function is predicted to cost, from its instructions and the profile's counts."""

from collections.abc import Mapping

from poseidon_lab.ir import cfg
from poseidon_lab.ir.function import Function, Instr, Value
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.primitives import PRIMITIVES
from poseidon_lab.ir.types import EXPANSIONS, F32
from poseidon_lab.profiling.profile import Profile, visits_per_call
from poseidon_lab.targets.costs import CostModel
from poseidon_lab.targets.cpu import simd

# Vector divisions and roots run on a unit of their own, beside all else but for this share of their time.
_DIVIDER, _NOT_OVERLAPPED = ("div", "sqrt"), 0.4


def block_runs(
    function: Function, profiled: Function, profile: Profile, side_by_side: bool, lanes: int
) -> dict[int, float]:
    """How often each block is paid for in one call. A block that a rewrite added counts as the one it came from.

    Side by side, a point pays for every block that any lane needs. `lanes` is 0 to leave skipping out of account.
    """
    dominator, visits = cfg.immediate_dominators(function), dict[int, float]()
    for label in function.block:
        visits[label] = (
            visits_per_call(profile, label) if label in profiled.block else visits[dominator[label]]
        )
    if not side_by_side:
        return visits
    runs, among = dict.fromkeys(visits, 1.0), dict.fromkeys(visits, 1.0)
    for header, body in cfg.loops(function).items():
        passes = runs[dominator[header]] * max(1.0, visits[header] / (visits[dominator[header]] or 1))
        runs |= dict.fromkeys(body, passes)
        among |= dict.fromkeys(body, visits[header] or 1)
    for block in function.blocks if lanes else ():
        if len(block.instrs) >= simd.SKIPPED_FROM:
            runs[block.label] *= 1 - (1 - min(1.0, visits[block.label] / among[block.label])) ** lanes
    return runs


def executions(function: Function, runs: Mapping[int, float]) -> dict[Value, float]:
    """How often each value is computed in one call. Compilers move what a loop does not change out of it."""
    found = {value: runs[home] for value, home in function.home.items()}
    for value, instr in function.definition.items():
        if instr.op in OPERATORS or instr.op in PRIMITIVES or instr.op == "cast":
            found[value] = min(
                found[value], max([1.0, *(found[a] for a in instr.args if isinstance(a, Value))])
            )
    return found


def function_cost(function: Function, profiled: Function, profile: Profile, costs: CostModel) -> float:
    lanes = simd.lanes_for(function, int(costs.header.get("vector_bits", 256)))
    runs, spent = block_runs(function, profiled, profile, costs.side_by_side, lanes), [0.0, 0.0]
    arrays, computed = {param.value for param in function.params}, executions(function, runs)
    moved = [(param.type, 1.0) for param in function.params if not param.rank] + [
        (t, 1.0) for t in function.results
    ]
    spent[0] = sum(costs.price("load", type_) for type_, _ in moved)
    for block in function.blocks:
        for instr in block.instrs:
            if _is_head_of_an_expansion(instr, function):
                continue
            count = computed[instr.result] if instr.result else runs[block.label]
            spent[costs.side_by_side and instr.op in _DIVIDER] += count * _price(instr, costs)
            # What a kernel that walks through arrays reads again comes from a cache, so it is not counted.
            if instr.op in ("load", "store") and instr.args[0] in arrays and costs.side_by_side:
                moved.append(((instr.result or instr.args[2]).type, min(1.0, runs[block.label])))
    computing = max(spent) + _NOT_OVERLAPPED * min(spent)
    return max(computing, costs.traffic(sum(type_.dtype.itemsize * count for type_, count in moved)))


def _is_head_of_an_expansion(instr: Instr, function: Function) -> bool:
    """Splitting a value into an expansion rounds it to binary32 first, so that cast is paid for already."""
    if instr.op != "cast" or instr.value.type is not F32 or not isinstance(instr.args[0], Value):
        return False
    return any(user.op == "cast" and user.value.type in EXPANSIONS for user in function.users[instr.args[0]])


def _price(instr: Instr, costs: CostModel) -> float:
    if instr.op in OPERATORS or instr.op in PRIMITIVES or instr.op in ("cast", "load"):
        return costs.price(instr.op, instr.value.type, instr.args[0].type if instr.op == "cast" else None)
    if instr.op == "phi" and costs.side_by_side:
        return costs.price("select", instr.value.type) * (len(instr.args) - 1)
    return costs.price(instr.op, instr.args[-1].type) if instr.args else 0.0
