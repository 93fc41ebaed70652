"""The interface through which the rest of the package compiles, times and calibrates for a device."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from poseidon_lab.ir.function import Function
from poseidon_lab.ir.kernel import Launch
from poseidon_lab.targets.costs import Rows
from poseidon_lab.targets.points import Points, Program
from poseidon_lab.targets.timing import Timer


@dataclass(frozen=True)
class Target(ABC):
    """A kind of device that functions are compiled for.

    A target holds no state. It pickles, equals any other of its class, and can be named on a machine that
    lacks the device. The methods that need the device then raise a LabError that says what is missing.
    """

    name: ClassVar[str]
    # Whether `compile` uses a speculative function. If not, the caller need not make one.
    speculates: ClassVar[bool]
    # Whether a forked process can use the device that its parent has used.
    survives_fork: ClassVar[bool] = False

    def __str__(self) -> str:
        return self.name

    @abstractmethod
    def why_no_device(self) -> str | None:
        """Say why this machine has no such device, and what to do about it. Return None if it has one."""

    @abstractmethod
    def scoring_target(self) -> "Target":
        """Return the target that runs functions to score them: this one, or the CPU if there is no device.

        It warns where a device is installed but unusable, so a study should ask once and keep the answer.
        """

    @abstractmethod
    def device_name(self) -> str:
        """Return the name of this machine's device, as timings and reports show it."""

    @abstractmethod
    def array_module(self) -> Any:
        """Return NumPy, or its counterpart for the device's memory."""

    @abstractmethod
    def compile(
        self,
        function: Function,
        *,
        speculative: Function | None = None,
        launch: Launch | None = None,
        has_product: bool = False,
    ) -> Program:
        """Compile a function into the fastest program that computes its bits.

        `speculative` is the same function with an `expect` in place of each range guard. `launch` is the grid
        that a CUDA kernel was written for, and `has_product` says that the kernel's loops multiply matrices.
        A target ignores whichever of the three it has no use for.
        """

    @abstractmethod
    def compile_for_scoring(
        self, function: Function, *, launch: Launch | None = None, has_product: bool = False
    ) -> Program:
        """Compile a function with the least compile time, into a program that gives the same bits as `compile`'s."""

    @abstractmethod
    def timer(self, baseline: Program, points: Points) -> Timer:
        """Return a timer that compares programs of this target with `baseline`, on these points."""

    @abstractmethod
    def architecture(self) -> str:
        """Return the compiler's name for the device's architecture, such as "znver3" or "sm_90"."""

    @abstractmethod
    def calibration_key(self) -> str:
        """Return a text that differs between any two machines that must not share a measured cost model."""

    @abstractmethod
    def calibration_header(self) -> dict[str, str]:
        """Return the entries that describe the device in the header of its measured cost model."""

    @abstractmethod
    def measure_prices(self, *, progress: bool) -> Rows:
        """Time each operation on the device, and return its price in nanoseconds."""
