"""Python functions to kernels."""

import copy
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from poseidon_lab.errors import LabError
from poseidon_lab.frontends.python.capture import Captured, UndefinedName, capture
from poseidon_lab.frontends.python.statements import lower_function
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.kernel import Kernel, Signature
from poseidon_lab.ir.types import Type


class _Source:
    """Builds the body for given argument types, from one snapshot of the function and its constants."""

    # The arguments that are read as whole arrays.
    columns: frozenset[str] = frozenset()

    def __init__(self, function: Callable[..., Any], precision: Type) -> None:
        self.function, self.precision = function, precision

    @cached_property
    def captured(self) -> Captured:
        return capture(self.function)

    def __call__(self, signature: Signature) -> Function:
        return lower_function(self.captured, signature, self.precision, self.columns)

    def __getstate__(self) -> dict[str, Any]:
        return {"captured": self.captured, "precision": self.precision, "columns": self.columns}


def python_kernel(function: Callable[..., Any], name: str | None, precision: Type) -> Kernel:
    kernel = Kernel(name or function.__name__.strip("<>"), _Source(function, precision), python=function)
    # Refuse now what can be refused now. A helper may still be defined below a decorated function.
    with suppress(UndefinedName):
        _ = kernel.body
    return kernel


def read_on_columns(kernel: Kernel, columns: frozenset[str]) -> Kernel:
    """The Python kernel as NumPy runs it when the scalar arguments `columns` are whole 1-D arrays."""
    if not isinstance(kernel.definition, _Source):
        raise LabError(f"{kernel.name} is not a Python function, so NumPy does not run it.")
    scalars = {param.name for param in kernel.body.params if not param.rank}
    if others := sorted(columns - scalars):
        raise LabError(f"{kernel.name} has no scalar argument {others[0]}.")
    source = copy.copy(kernel.definition)
    source.columns = frozenset(columns)
    result = replace(kernel, definition=source, saved=None)
    # Refuse now what this reading cannot represent.
    _ = result.body
    return result


def read_again(kernel: Kernel) -> Kernel:
    """The Python kernel with the constants and helpers that its function sees now."""
    source = kernel.definition
    if not isinstance(source, _Source) or "function" not in vars(source):
        raise LabError(f"{kernel.name} has no Python function to read.")
    fresh = _Source(source.function, source.precision)
    fresh.columns = source.columns
    return replace(kernel, definition=fresh)
