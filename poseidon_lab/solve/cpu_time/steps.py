"""What each instruction of a region asks of the processor."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

from poseidon_lab.ir.function import Block, Function
from poseidon_lab.ir.instructions import (
    Alloca,
    Branch,
    Cast,
    Comparison,
    Expect,
    Instr,
    Load,
    Operation,
    Phi,
    Store,
)
from poseidon_lab.ir.types import F64, FORMATS, I64
from poseidon_lab.ir.values import Const, Value
from poseidon_lab.solve.cpu_time.regions import Region, compares_floats
from poseidon_lab.solve.running_cost import DIVIDER_OPS, executions, instruction_price
from poseidon_lab.targets.costs import CostModel, is_libm_call
from poseidon_lab.targets.simd_loops.planning import calls_the_library

# The first group of figures is in additions of the same width.
# An access within the cache takes up this much of the processor's width.
_ACCESS = 0.4
# Gathering the outcome of a guard takes this many additions.
_EXPECTATION = 0.25
# Splitting the lanes' mask at a branch and joining it again take this many, or with AVX-512's mask registers this many.
_MASKING = 14.0
_MASKING_IN_REGISTERS = 4.0
# A gather or a scatter costs this many scalar additions for each lane, and twice that under a mask.
_ACCESS_PER_LANE = 2.4
# Without AVX-512, a conversion between a float and a 64-bit integer costs this many.
_CONVERSION_PER_LANE = 2.0
# The second group is in latencies of an fma, which are four cycles.
# A wrong guess at a branch throws away this much time, with the wait for its condition.
_MISPREDICTION = 7.0
# The result of a library call is ready after this long, and this share of its price. The rest of the price is work
# beside its longest chain.
_CALL_LATENCY = 5.5
_CALL_SHARE = 0.35
# The result of a division or a root takes this many times as long as the divider is busy with a scalar.
_DIVIDER_LATENCY = 2.7
# A conversion between formats moves lanes about, which takes longer than arithmetic.
_CAST_LATENCY = 1.5
# Of an operation that stands for many, such as an emulated one, about this share lies on its longest chain.
_CHAIN_SHARE = 0.3
# These take one cycle, or two for a comparison with its select.
_QUICK_OPS = ("neg", "fabs", "copysign", "select", "phi")
_QUICK_LATENCY = 0.25
# LLVM turns a branch into a select if its arms have no more instructions than this.
_LONGEST_SPECULATED_ARM = 3


class Step(NamedTuple):
    """One instruction's mean nanoseconds in one pass of its region, for one lane."""

    instr: Instr
    # This is the time for which it occupies the arithmetic units, or the divider, which works beside them.
    work: float = 0.0
    divider: float = 0.0
    # After this time its result is ready. All lanes wait together, so each has a share of the wait.
    latency: float = 0.0
    # During this time nothing else is done, as after a mispredicted branch.
    stall: float = 0.0


class StepPrices:
    """Turns one function's instructions into steps. `wideness` says how varied each libm function's operands are."""

    def __init__(
        self, function: Function, runs: Mapping[int, float], costs: CostModel, wideness: Mapping[str, float]
    ) -> None:
        self._function = function
        self._runs = runs
        self._costs = costs
        self._wideness = wideness
        self._counts = executions(function, runs)
        self._scalar_add = costs.price("add", F64)
        self._fma_latency = costs.latency("fma")

    @cached_property
    def _vector_costs(self) -> CostModel:
        return self._costs.in_vectors

    def steps(self, region: Region) -> list[Step]:
        """Return the steps of one pass, in the order of the instructions."""
        steps = []
        for block in region.blocks:
            for instr in block.instrs:
                count = self._counts[instr.result] if instr.result else self._runs[block.label]
                share = count / region.passes
                _, work, divider, latency, stall = self._step(instr, block, region)
                steps.append(Step(instr, share * work, share * divider, share * latency, share * stall))
        return steps

    def _step(self, instr: Instr, block: Block, region: Region) -> Step:
        loop = region.simd_loop
        if region.lanes == 1 or (loop and loop.is_in_order(instr)):
            return self._scalar_step(instr, block)
        if loop and instr.result and loop.strides.stride(instr.result) is not None:
            # One scalar serves all the lanes.
            _, work, divider, _, _ = self._scalar_step(instr, block)
            return Step(instr, work / region.lanes, divider / region.lanes)
        return self._vector_step(instr, block, region)

    def _scalar_step(self, instr: Instr, block: Block) -> Step:
        if isinstance(instr, Load | Store):
            return Step(instr, 0.0 if self._is_in_a_register(instr) else _ACCESS * self._scalar_add)
        if isinstance(instr, Branch):
            return Step(
                instr, stall=self._chance_of_misprediction(instr) * _MISPREDICTION * self._fma_latency
            )
        price = instruction_price(instr, self._costs)
        if isinstance(instr, Operation) and is_libm_call(instr.op):
            return self._call(instr)
        return self._arithmetic(instr, price, self._costs, lanes=1)

    def _call(self, instr: Operation) -> Step:
        price = self._costs.call_price(instr.op, instr.value.type, self._wideness.get(instr.op, 0.5))
        return Step(instr, price, latency=_CALL_SHARE * price + _CALL_LATENCY * self._fma_latency)

    def _vector_step(self, instr: Instr, block: Block, region: Region) -> Step:
        costs = self._vector_costs
        if isinstance(instr, Load | Store):
            return Step(instr, self._vector_access(instr, block, region))
        if isinstance(instr, Expect):
            return Step(instr, _EXPECTATION * costs.price("add", F64))
        if isinstance(instr, Branch) and block.label != region.header:
            masking = _MASKING_IN_REGISTERS if costs.vector_bits >= 512 else _MASKING
            return Step(instr, masking * costs.price("add", F64))
        if isinstance(instr, Phi) and block.label == region.header:
            return Step(instr)
        if isinstance(instr, Operation) and calls_the_library(instr):
            # The lanes call the library one by one, and so do not wait for each other.
            return Step(instr, self._call(instr).work)
        if isinstance(instr, Cast) and self._converts_lane_by_lane(instr, region):
            return Step(instr, _CONVERSION_PER_LANE * self._scalar_add)
        return self._arithmetic(instr, instruction_price(instr, costs), costs, region.lanes)

    def _arithmetic(self, instr: Instr, price: float, costs: CostModel, lanes: int) -> Step:
        if not price:
            return Step(instr)
        type_ = instr.args[-1].type
        if instr.op in DIVIDER_OPS and type_ in FORMATS:
            latency = _DIVIDER_LATENCY * self._costs.price(instr.op, type_)
            return Step(instr, costs.price("add", type_), divider=price, latency=latency / lanes)
        if instr.op in _QUICK_OPS or isinstance(instr, Comparison):
            latency = _QUICK_LATENCY * self._fma_latency
        elif instr.op in ("add", "sub", "mul") and type_ in FORMATS:
            latency = self._costs.latency("mul" if instr.op == "mul" else "add")
        elif isinstance(instr, Cast) and type_ in FORMATS and instr.value.type in FORMATS:
            latency = _CAST_LATENCY * self._fma_latency
        else:
            operations = price / costs.price("fma", type_ if type_ in FORMATS else F64)
            latency = max(1.0, _CHAIN_SHARE * operations) * self._fma_latency
        return Step(instr, price, latency=latency / lanes)

    def _is_in_a_register(self, access: Load | Store) -> bool:
        """Whether it is an access of a local array at a fixed place, which LLVM turns into a variable."""
        is_local = isinstance(self._function.definition_of(access.pointer), Alloca)
        return is_local and isinstance(access.index, Const)

    def _vector_access(self, access: Load | Store, block: Block, region: Region) -> float:
        """Return the work of an access. Where points fill the lanes, each has an array of its own."""
        if (loop := region.simd_loop) and loop.is_contiguous(access):
            element = access.stored if isinstance(access, Store) else access.value
            return _ACCESS * self._vector_costs.price("add", element.type if element.type in FORMATS else F64)
        per_lane = _ACCESS_PER_LANE * self._scalar_add
        is_masked = block.label not in loop.body.always if loop else True
        return 2 * per_lane if is_masked else per_lane

    def _converts_lane_by_lane(self, cast: Cast, region: Region) -> bool:
        types = cast.operand.type, cast.value.type
        if self._costs.vector_bits >= 512 or I64 not in types or not any(each.is_float for each in types):
            return False
        # A counter is the same in all lanes, or evenly spaced.
        if loop := region.simd_loop:
            return loop.strides.stride(cast.operand) is None
        return cast.operand.type.is_float

    def _chance_of_misprediction(self, branch: Branch) -> float:
        """Return the chance that the rarer way is taken, if floats decide. Other branches follow patterns."""
        function = self._function
        arms = [function.block[label] for label in branch.targets]
        has_long_arm = any(_arm_length(arm) > _LONGEST_SPECULATED_ARM for arm in arms)
        if not has_long_arm or not compares_floats(function, branch.condition):
            return 0.0
        assert isinstance(branch.condition, Value)
        tests = self._runs[function.home[branch.condition]]
        if not tests:
            return 0.0
        chance = min(self._runs[arm.label] for arm in arms) / tests
        return max(0.0, min(chance, 1 - chance))


def _arm_length(arm: Block) -> float:
    """Count the instructions of a branch's arm. A call, a store or a division is never run on a guess."""
    if any(is_libm_call(instr.op) or instr.op in ("store", *DIVIDER_OPS) for instr in arm.instrs):
        return float("inf")
    return len(arm.instrs)
