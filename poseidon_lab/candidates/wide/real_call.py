"""Compares widenings on a real call, where a study rests on small windows of its calls.

An error grows with the size, so a widening that is accurate on the windows may not be on the call. No exact value is
known there, but a wider version of the kernel is as good a judge.
"""

import numpy as np

from poseidon_lab.candidates.wide import operations
from poseidon_lab.candidates.wide.change import Widening
from poseidon_lab.inputs.domain import Domain
from poseidon_lab.ir.types import Array
from poseidon_lab.profiling.profile import Profile, visits_per_call
from poseidon_lab.reference import metrics
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import KernelStopped, execute

# The call is run only if it takes at most this many instructions, which is about two seconds.
_MOST_WORK = 2**31


class RealCall:
    def __init__(self, domain: Domain, profile: Profile) -> None:
        calls = domain.surrogate.calls if domain.surrogate else None
        self._call = calls.take(slice(1)) if calls else None
        self._profile = profile
        self._outputs: dict[Widening, list[Array]] = {}

    def tells_apart(self, change: Widening, better: Widening, bits: float) -> bool:
        """Whether some result of the two differs by more than so many bits, in the mean of its elements."""
        if self._call is None or self._work(better) > _MOST_WORK:
            return False
        try:
            pairs = list(zip(self._run(change), self._run(better)))
        except KernelStopped:
            return False
        for output, expected in pairs:
            is_known = np.isfinite(expected)
            if expected.dtype.kind != "f" or not is_known.any():
                continue
            if metrics.bits(output[is_known], expected[is_known]).mean() > bits:
                return True
        return False

    def is_out_of_range(self, change: Widening) -> bool:
        """Whether some result has an element that is not finite, or has nothing but zeros and subnormals."""
        if self._call is None or self._work(change) > _MOST_WORK:
            return False
        try:
            floats = [output for output in self._run(change) if output.dtype.kind == "f" and output.size]
        except KernelStopped:
            return False
        sizes = [(np.abs(output).max(), np.finfo(output.dtype).smallest_normal) for output in floats]
        return not all(least <= size < np.inf for size, least in sizes)

    def _work(self, change: Widening) -> float:
        """Return about how many instructions the call takes."""
        home = change.function.home
        return sum(
            visits_per_call(self._profile, home[instr.value]) * operations.size(instr.op, change.width)
            for instr in change.operations
        )

    def _run(self, change: Widening) -> list[Array]:
        assert self._call
        if change not in self._outputs:
            program = CpuProgram(change.apply(change.function), optimize=False)
            self._outputs[change] = execute(program, self._call)
        return self._outputs[change]
