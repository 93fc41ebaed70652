"""Counts how often the blocks of a restructured kernel run, since the profile knows only the old ones."""

from poseidon_lab.candidates.context import Setting
from poseidon_lab.candidates.reductions.splicing import Spliced
from poseidon_lab.ir import cfg
from poseidon_lab.ir.function import Function
from poseidon_lab.profiling.visits import mean_visits
from poseidon_lab.targets.costs import is_libm_call
from poseidon_lab.targets.points import KernelStopped

# The counts are means over this many calls. Most kernels have the same counts in all of them.
_CALLS = 16
# New loops may do this many times the work of the old. More means that a sum is computed again and again.
_MOST_GROWTH = 64
# The loops' own bookkeeping does not shrink with the data, so a small kernel may always do this much work.
_LEAST_WORK = 2**16
# A vector of AVX2 has this many bits, and wider ones gain little more on data that come from memory.
_VECTOR_BITS = 256


class Pricing:
    """Runs functions on a few of the study's calls, at full size."""

    def __init__(self, setting: Setting, function: Function) -> None:
        surrogate = setting.domain.surrogate
        points = surrogate.calls if surrogate and surrogate.calls else setting.points
        assert points
        # A model with latencies finds by itself which loops run as SIMD code.
        self._allows_for_lanes = not setting.costs.has_latencies
        self._points = points.take(slice(1 if surrogate else _CALLS))
        visits, work = mean_visits(function, self._points)
        self._most_work = int(_MOST_GROWTH * work * self._points.count) + _LEAST_WORK
        dominator = cfg.immediate_dominators(function)
        entered = [header for header in cfg.loops(function) if visits[dominator[header]]]
        # This is the most passes that any loop makes each time that it runs.
        self.longest_loop = max(
            (visits[header] / visits[dominator[header]] - 1 for header in entered), default=0.0
        )

    def visits(self, spliced: Spliced) -> dict[int, float] | None:
        """Return how often each block is paid for in a call, or None if the function does far too much work."""
        function = spliced.function
        try:
            visits, _ = mean_visits(function, self._points, self._most_work)
        except KernelStopped:
            return None
        if not self._allows_for_lanes:
            return visits
        for header, body in cfg.loops(function).items():
            instrs = [instr for label in body for instr in function.block[label].instrs]
            if header in spliced.lane_blocks and not any(is_libm_call(instr.op) for instr in instrs):
                widest = max(
                    instr.value.type.format.bits
                    for instr in instrs
                    if instr.result and instr.value.type.is_float
                )
                for label in body:
                    visits[label] /= _VECTOR_BITS / widest
        return visits
