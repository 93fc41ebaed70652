"""The one evaluator of the IR, which runs a function in any `Arithmetic`.

It translates the function to Python once (see `translation`), since looking at each instruction anew would take
longer than most operations do.

A "buffer" is an array argument that the function writes.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, NamedTuple

from poseidon_lab.ir.function import Function, Param
from poseidon_lab.ir.routines import Routine
from poseidon_lab.ir.types import Array
from poseidon_lab.reference.arithmetic import Arithmetic, Number
from poseidon_lab.reference.translation import Translator


class ArrayArgument(NamedTuple):
    """An array as the evaluator takes it. A function that writes to the array changes the list."""

    # The elements, in row-major order.
    elements: list[Any]
    shape: tuple[int, ...]


def as_argument(elements: list[Any], shape: tuple[int, ...]) -> Any:
    """Return an argument as the evaluator takes it: an `ArrayArgument`, or the only element if it has no axes."""
    return ArrayArgument(elements, shape) if shape else elements[0]


class Evaluator(Generic[Number]):
    """A function, ready to be run in one arithmetic at any number of points.

    `before_jump` is called at the end of each block that does not return. It may raise to end the run.
    """

    def __init__(
        self,
        function: Function,
        arithmetic: Arithmetic[Number],
        before_jump: Callable[[], None] | None = None,
    ) -> None:
        self.function = function
        self.arithmetic = arithmetic
        # How many instructions all runs have executed. A block counts in full once it is entered.
        self.executed = 0
        translator = Translator(function, arithmetic, self._call_routine, before_jump)
        source = translator.translate()
        # The function's distinct floating-point constants.
        self.constants = list(translator.constant_positions)
        namespace = {"evaluator": self, **translator.bound}
        exec(source, namespace)
        self._run: Callable[..., list[Any]] = namespace["run"]

    def __call__(
        self,
        arguments: Sequence[Any],
        steps: float = math.inf,
        constants: Sequence[Any] | Mapping[int, Any] | None = None,
    ) -> list[Any]:
        """Run the function, and return its return values followed by the elements of each buffer.

        `arguments` has a number, an integer or an `ArrayArgument` for each parameter. TooLong is raised once the
        loops have spent more than `steps`, and CheckFailed if a check fails.

        `constants` has the values of `self.constants` by position, and is indexed at each use. A caller passes it
        to keep the values between runs, or to compute each only when it is first read.
        """
        if constants is None:
            constants = [self.arithmetic.literal(constant) for constant in self.constants]
        return self._run(constants, steps, *arguments)

    def elements_of(self, param: Param, array: Array) -> list[Any]:
        """Return the elements of a NumPy argument as a flat list of numbers, or of integers."""
        elements = array.ravel().tolist()
        return list(map(self.arithmetic.number, elements)) if param.type.is_float else elements

    def _call_routine(self, routine: Routine, *arguments: Any) -> int:
        """Run the routine of a `Call`, count its work as executed instructions, and return its status."""
        outcome = self.arithmetic.run_routine(routine, arguments)
        self.executed += outcome.work
        return outcome.status
