"""The CPU as a target."""

import platform
from dataclasses import dataclass
from typing import Any

import numpy as np

from poseidon_lab.ir.function import Function
from poseidon_lab.ir.kernel import Launch
from poseidon_lab.targets.costs import Rows
from poseidon_lab.targets.cpu.calibration import measure_cpu
from poseidon_lab.targets.cpu.jit import device_name, host, vector_bits
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import Points, Program
from poseidon_lab.targets.target import Target
from poseidon_lab.targets.timing import InterleavedTimer, Timer


@dataclass(frozen=True)
class CpuTarget(Target):
    """The processor that Python runs on, for which LLVM compiles."""

    name = "cpu"
    speculates = True
    survives_fork = True

    def why_no_device(self) -> None:
        return None

    def scoring_target(self) -> Target:
        return self

    def device_name(self) -> str:
        return device_name()

    def array_module(self) -> Any:
        return np

    def compile(
        self,
        function: Function,
        *,
        speculative: Function | None = None,
        launch: Launch | None = None,
        has_product: bool = False,
    ) -> Program:
        program = CpuProgram(function, speculative=speculative)
        # The usual variant is compiled here, so that the first call does not wait for it.
        program.native()
        return program

    def compile_for_scoring(
        self, function: Function, *, launch: Launch | None = None, has_product: bool = False
    ) -> Program:
        return CpuProgram(function, optimize=False)

    def timer(self, baseline: Program, points: Points) -> Timer:
        return InterleavedTimer(baseline, points)

    def architecture(self) -> str:
        return host().name

    def calibration_key(self) -> str:
        # The C library counts, since its routines are among the operations that are timed.
        return repr((tuple(host()), platform.libc_ver()))

    def calibration_header(self) -> dict[str, str]:
        return {"native_arch": self.architecture(), "vector_bits": str(vector_bits())}

    def measure_prices(self, *, progress: bool) -> Rows:
        return measure_cpu(progress=progress)
