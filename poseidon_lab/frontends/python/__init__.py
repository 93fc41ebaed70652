"""Python functions to kernels."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

from poseidon_lab.frontends.python.capture import Captured, UndefinedName, capture
from poseidon_lab.frontends.python.statements import lower_function
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.kernel import Kernel, Signature
from poseidon_lab.ir.types import Type


class _Source:
    """Builds the body for given argument types, from one snapshot of the function and its constants."""

    def __init__(self, function: Callable[..., Any], precision: Type) -> None:
        self.function, self.precision = function, precision

    @cached_property
    def captured(self) -> Captured:
        return capture(self.function)

    def __call__(self, signature: Signature) -> Function:
        return lower_function(self.captured, signature, self.precision)

    def __getstate__(self) -> dict[str, Any]:
        return {"captured": self.captured, "precision": self.precision}


def python_kernel(function: Callable[..., Any], name: str | None, precision: Type) -> Kernel:
    kernel = Kernel(name or function.__name__.strip("<>"), _Source(function, precision), python=function)
    # Refuse now what can be refused now. A helper may still be defined below a decorated function.
    with suppress(UndefinedName):
        _ = kernel.body
    return kernel
