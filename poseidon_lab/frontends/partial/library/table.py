"""The table of library functions, by their public names, such as "numpy.linalg.norm".

A *primitive* emits IR. It is called with the pass and then the call's own arguments. There are few of them.

A *definition* says what a function means in plain Python and NumPy. The partial evaluator reads it as it reads the
user's code, so it may loop and branch on run-time values. A definition's instructions get the user's line.
"""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np

Implementation: TypeAlias = Callable[..., Any]
_Function = TypeVar("_Function", bound=Implementation)

PRIMITIVES: dict[str, Implementation] = {}
# These primitives are called even if all their arguments are fixed.
ALWAYS: set[str] = set()
# These take what the library's function takes. A method is named as in "numpy.ndarray.fill".
DEFINITIONS: dict[str, Implementation] = {}
# These define a ufunc on single real numbers, which have been converted to the dtypes of NumPy's loop.
REAL_ELEMENTS: dict[str, Implementation] = {}
# These define a ufunc on single complex numbers, likewise. Python's operators on complex numbers use them too.
COMPLEX_ELEMENTS: dict[str, Implementation] = {}


def _registering(
    table: dict[str, Implementation], names: tuple[str, ...]
) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        for name in names:
            assert name not in table, f"{name} is in the table twice"
            table[name] = function
        return function

    return register


def primitive(*names: str, always: bool = False) -> Callable[[_Function], _Function]:
    if always:
        ALWAYS.update(names)
    return _registering(PRIMITIVES, names)


def defines(*names: str) -> Callable[[_Function], _Function]:
    return _registering(DEFINITIONS, names)


def defines_real_element(*names: str) -> Callable[[_Function], _Function]:
    return _registering(REAL_ELEMENTS, names)


def defines_complex_element(*names: str) -> Callable[[_Function], _Function]:
    return _registering(COMPLEX_ELEMENTS, names)


class Unsupported(Exception):
    """A definition raises this for a case that it does not cover. The user's `except` clauses do not see it."""


class UnsupportedCase(Unsupported):
    """This takes only a name for the case, such as "a covariance with weights", and makes a sentence of it."""

    def __str__(self) -> str:
        return f"the lab does not cover {self.args[0]}"


def fixed(integer: Any) -> int:
    """Return an integer or an extent as a Python int, which the kernel is then specialized for."""
    return int(integer)


def is_fixed(value: Any) -> bool:
    """Whether the value is known before the kernel runs."""
    return True


def in_own_format(function: Callable[[float], float], x: Any) -> Any:
    """Return a function of `math` at a NumPy float, computed in that float's format and not in Python's."""
    return type(x)(function(x))


def windows(array: Any, axis: int, width: Any) -> Any:
    """Return the read-only view whose new last axis runs through the window at each position along `axis`."""
    return np.lib.stride_tricks.sliding_window_view(array, width, axis)


def rolled(array: Any, shift: int, axis: int) -> Any:
    """Return what `np.roll` gives, as a formula that finds each element by an index which wraps round."""
    return np.roll(array, shift, axis)
