"""Kernels whose definition is a Python function.

A "snapshot" is the function's syntax tree, with copies of the constants and helpers that it uses. See `capture`.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from poseidon_lab.errors import LabError
from poseidon_lab.frontends.python.capture import Captured, UndefinedName, capture
from poseidon_lab.frontends.python.lowering import lower_function
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.kernel import Kernel, Signature
from poseidon_lab.ir.types import Type


@dataclass(eq=False)
class _Definition:
    """Builds a kernel's body for given argument types, always from the same snapshot of the function."""

    # This is None after unpickling, which restores only the snapshot.
    function: Callable[..., Any] | None
    # This is the type of each argument that gets no type from an annotation or from the inputs.
    precision: Type
    # These scalar arguments are read as whole arrays. See `columns`.
    columns: frozenset[str] = frozenset()
    snapshot: Captured | None = None

    @property
    def captured(self) -> Captured:
        """The snapshot, which is taken the first time that every name in the function is defined."""
        if self.snapshot is None:
            assert self.function is not None
            self.snapshot = capture(self.function)
        return self.snapshot

    def __call__(self, signature: Signature) -> Function:
        try:
            return lower_function(self.captured, signature, self.precision, self.columns)
        except LabError as refusal:
            refusal.function = self.function
            raise

    def __getstate__(self) -> dict[str, Any]:
        # Pickle finds a function by its name, which fails for a lambda, a nested or a decorated function.
        return vars(self) | {"function": None, "snapshot": self.captured}


def python_kernel(function: Callable[..., Any], name: str | None, precision: Type) -> Kernel:
    """Make a kernel from the function, and raise a LabError at once if it uses what a kernel cannot.

    An undefined name is not an error yet, since a helper may be defined below a decorated function.
    """
    kernel = Kernel(name or function.__name__.strip("<>"), _Definition(function, precision), python=function)
    with suppress(UndefinedName):
        # Asking for the body lowers the function, which raises any error.
        _ = kernel.body
    return kernel


def read_on_columns(kernel: Kernel, columns: frozenset[str]) -> Kernel:
    """Return the Python kernel as NumPy runs it when the scalar arguments `columns` are whole 1-D arrays.

    This differs from the usual reading where an array is updated in place. It raises a LabError if the function
    cannot be read that way.
    """
    if not isinstance(kernel.definition, _Definition):
        raise LabError(f"{kernel.name} is not a Python function, so NumPy does not run it.")
    scalars = {param.name for param in kernel.body.params if not param.rank}
    if unknown := sorted(columns - scalars):
        raise LabError(f"{kernel.name} has no scalar argument {unknown[0]}.")
    definition = replace(
        kernel.definition, function=None, columns=frozenset(columns), snapshot=kernel.definition.captured
    )
    result = replace(kernel, definition=definition, saved=None)
    # Asking for the body lowers the function, which raises any error.
    _ = result.body
    return result


def read_again(kernel: Kernel) -> Kernel:
    """Return the Python kernel with the present values of the constants and helpers that its function uses."""
    definition = kernel.definition
    if not isinstance(definition, _Definition) or definition.function is None:
        raise LabError(f"{kernel.name} has no Python function to read.")
    return replace(kernel, definition=replace(definition, snapshot=None))
