"""An NVIDIA GPU as a target."""

from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from poseidon_lab.errors import LabError, warn
from poseidon_lab.ir.function import Function, calls, has_heap_arrays
from poseidon_lab.ir.kernel import Launch
from poseidon_lab.targets.costs import Rows
from poseidon_lab.targets.cpu.target import CpuTarget
from poseidon_lab.targets.cuda import runtime
from poseidon_lab.targets.cuda.calibration import measure_gpu
from poseidon_lab.targets.cuda.first_use import checked_cupy
from poseidon_lab.targets.cuda.grids import GridProgram
from poseidon_lab.targets.cuda.staged import StagedProgram
from poseidon_lab.targets.points import Points, Program
from poseidon_lab.targets.target import Target
from poseidon_lab.targets.timing import BaselineOnceTimer, Timer


@runtime_checkable
class CudaRoutine(Protocol):
    """A routine that can run on a GPU.

    A routine is Python code that a kernel calls, such as a matrix product. A GPU thread cannot call Python, so the
    routine makes the program for the whole function that calls it.
    """

    def cuda_program(self, function: Function) -> Program: ...


def needs_grid(function: Function, launch: Launch | None, has_product: bool) -> bool:
    """Tell whether a whole grid of threads runs each point, as for a CUDA kernel or a matrix product."""
    return launch is not None or (has_product and not has_heap_arrays(function))


@dataclass(frozen=True)
class CudaTarget(Target):
    """CuPy's current device, for which NVRTC compiles."""

    name = "cuda"
    speculates = False

    def why_no_device(self) -> str | None:
        return runtime.why_no_device()

    def scoring_target(self) -> Target:
        try:
            runtime.load_cupy()
        except runtime.Absent:
            return CpuTarget()
        except LabError as error:
            warn(f"The CPU stands in for the GPU. {error}", stacklevel=2)
            return CpuTarget()
        return self

    def device_name(self) -> str:
        return runtime.device_name(runtime.load_cupy())

    def array_module(self) -> Any:
        return checked_cupy()

    def compile(
        self,
        function: Function,
        *,
        speculative: Function | None = None,
        launch: Launch | None = None,
        has_product: bool = False,
    ) -> Program:
        """Compile the function for the GPU.

        If it calls a routine, that routine makes the program. A CUDA kernel or a matrix product gets a grid of
        threads for each point. Any other function gets one thread for each point, or runs in stages.
        """
        if routine_calls := calls(function):
            routine = routine_calls[0].routine
            assert isinstance(routine, CudaRoutine)
            return routine.cuda_program(function)
        if needs_grid(function, launch, has_product):
            return GridProgram(function, launch)
        return StagedProgram(function)

    def compile_for_scoring(
        self, function: Function, *, launch: Launch | None = None, has_product: bool = False
    ) -> Program:
        return self.compile(function, launch=launch, has_product=has_product)

    def timer(self, baseline: Program, points: Points) -> Timer:
        return BaselineOnceTimer(baseline, points)

    def architecture(self) -> str:
        return runtime.architecture(runtime.load_cupy())

    def calibration_key(self) -> str:
        return self.device_name()

    def calibration_header(self) -> dict[str, str]:
        return {"native_arch": self.architecture(), "device": self.device_name()}

    def measure_prices(self, *, progress: bool) -> Rows:
        return measure_gpu(progress=progress)
