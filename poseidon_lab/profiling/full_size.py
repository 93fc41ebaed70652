"""Brings a profile that was taped on small windows up to the size of the real calls.

Fits and guards are made for a profile's ranges, and costs follow from its counts of blocks. A window lacks the data's
extremes, its sums are smaller, and its outer loops weigh more. Those ranges and counts need no tape, and so are quick
enough to record at full size.
"""

from dataclasses import replace

import numpy as np

from poseidon_lab.ir.canonical import slots
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Instr, Operation, Return
from poseidon_lab.ir.rewriting import Rewriter
from poseidon_lab.ir.types import F64, Array
from poseidon_lab.ir.values import Const, Value, integer
from poseidon_lab.profiling import sweep
from poseidon_lab.profiling.metering import VISITS, counting
from poseidon_lab.profiling.profile import Profile
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import Points, execute

# Names in parentheses cannot be a user's.
_EXTREMES = "(extremes)"
# Beyond this many values, optimizing the code takes longer than it saves.
_MOST_OPTIMIZED = 2000
# The calls have been metered, so their steps need no limit of their own.
_STEPS = 2**62


def at_full_size(profile: Profile, function: Function, calls: Points) -> Profile:
    """Return the profile of `function` with the calls' visits of each block, and with ranges that cover theirs too.

    The sums and adjoints of each operation stay those of the windows.
    """
    operations = [instr for instr in function.instructions() if isinstance(instr, Operation)]
    if not operations:
        return profile
    extremes, visits_per_call = _watched(function, calls)
    visits = dict(zip(function.block, (profile.calls * visits_per_call).tolist()))
    widened = {}
    for instr in operations:
        totals = profile._totals[instr.value].copy()
        widened[instr.value] = totals
        if not totals[sweep.EXEC]:
            continue
        _widen(totals, sweep.MIN, sweep.MAX, extremes[instr.value])
        for position, operand in enumerate(instr.args):
            if isinstance(operand, Value) and operand in extremes:
                _widen(totals, sweep.OPERAND_MIN + position, sweep.OPERAND_MAX + position, extremes[operand])
    records = {
        slot: widened.get(instr.value, profile._records[slot]) for slot, instr in enumerate(slots(function))
    }
    slotless = {value: widened.get(value, totals) for value, totals in profile._slotless.items()}
    return replace(profile, _records=records, _slotless=slotless, _visits=visits)


def _widen(totals: Array, low_column: int, high_column: int, extremes: tuple[float, float]) -> None:
    """Widen one range in an operation's totals. An infinite end is left out, since nothing can be fitted up to it."""
    lo, hi = extremes
    if np.isfinite(lo):
        totals[low_column] = min(totals[low_column], lo)
    if np.isfinite(hi):
        totals[high_column] = max(totals[high_column], hi)


def _watched(function: Function, calls: Points) -> tuple[dict[Value, tuple[float, float]], Array]:
    """Return the extremes of each float that an operation reads or gives, and each block's mean visits in a call."""
    watcher = _Watcher(counting(function))
    count = len(watcher.position)
    program = CpuProgram(watcher.run(), optimize=count <= _MOST_OPTIMIZED, vectorize=False, obeys_steps=True)
    buffers = {VISITS: np.zeros((1, len(function.blocks)), np.int64), _EXTREMES: np.zeros((1, 2 * count))}
    *_, visits, found = execute(program, Points(calls.count, {**calls.arrays, **buffers}), _STEPS)
    least = found[:, 0::2].min(axis=0)
    greatest = found[:, 1::2].max(axis=0)
    extremes = {value: (least[index], greatest[index]) for value, index in watcher.position.items()}
    return extremes, visits.mean(axis=0)


class _Watcher(Rewriter):
    """Keeps the extremes in a local array, which LLVM turns into registers, and copies them to a last buffer."""

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        operations = [instr for instr in function.instructions() if isinstance(instr, Operation)]
        values = [value for instr in operations for value in (*instr.args, instr.value)]
        floats = dict.fromkeys(value for value in values if isinstance(value, Value) and value.type.is_float)
        self.position = {value: index for index, value in enumerate(floats)}
        self._result = self.builder.param(_EXTREMES, F64, rank=1, written=True).value
        self._local: Value | None = None

    def visit(self, instr: Instr) -> None:
        builder = self.builder
        if self._local is None:
            self._local = builder.alloca(F64, 2 * len(self.position))
            for index in self.position.values():
                builder.store(self._local, integer(2 * index), Const(np.inf, F64))
                builder.store(self._local, integer(2 * index + 1), Const(-np.inf, F64))
        if isinstance(instr, Return):
            for place in map(integer, range(2 * len(self.position))):
                builder.store(self._result, place, builder.load(F64, self._local, place))
        builder.append(instr)
        if not isinstance(instr, Operation):
            return
        # The result of another operation has been noted where it was computed.
        from_elsewhere = [
            arg for arg in instr.args if not isinstance(self.function.definition_of(arg), Operation)
        ]
        for value in [*from_elsewhere, instr.value]:
            if isinstance(value, Value) and value in self.position:
                self._note(value, self._local)

    def _note(self, value: Value, local: Value) -> None:
        """Emit the update of a value's extremes. A NaN passes neither comparison, and so is ignored."""
        builder = self.builder
        wide = builder.cast(value, F64)
        for offset, comparison in enumerate(("lt", "gt")):
            index = integer(2 * self.position[value] + offset)
            before = builder.load(F64, local, index)
            is_beyond = builder.operation(comparison, wide, before)
            builder.store(local, index, builder.operation("select", is_beyond, wide, before))
