"""A function on a GPU, with a thread for each point."""

from collections.abc import Sequence
from typing import Any

from poseidon_lab.ir.function import Function
from poseidon_lab.ir.types import Array
from poseidon_lab.targets.cuda import runtime
from poseidon_lab.targets.cuda.first_use import checked_cupy
from poseidon_lab.targets.cuda.launcher import Launcher
from poseidon_lab.targets.points import MAX_STEPS, Points


class CudaProgram:
    """A `Program` with a GPU thread for each point.

    It is compiled at its first launch, since only that shows which arguments are passed by value. With
    `packed=False`, a thread never takes several neighbouring points.
    """

    def __init__(self, function: Function, packed: bool = True) -> None:
        self.function = function
        self.xp = checked_cupy()
        self.device = runtime.device_name(self.xp)
        self._packed = packed
        self._launcher = Launcher(self.xp, function, packed)

    def __reduce__(self) -> tuple[Any, ...]:
        return CudaProgram, (self.function, self._packed)

    def launch(
        self, points: Points, results: Sequence[Array], steps: int = MAX_STEPS, threads: int = 1
    ) -> None:
        self._launcher.run(points, results, steps)

    def seconds(self, points: Points, results: Sequence[Array]) -> float:
        return runtime.device_seconds(self.xp, self._launcher.bound(points, results))

    def to_host(self, array: Any) -> Array:
        return self.xp.asnumpy(array)
