"""Arithmetic on the parts of complex numbers, which spends no operation on a part that is known to be 0 or 1.

Such a part is common: a real operand has one, and so has the 1j of exp(1j * x). It changes no finite result, except
for the sign of a zero. That sign picks the side of a branch cut, so that sqrt(-1 * (4 + 0j)) is 2j in NumPy. A kernel
that reads any such sign therefore keeps all these operations.
"""

from typing import Any, TypeAlias

import numpy as np

# This is a number of Python's or of NumPy's, in either format.
Number: TypeAlias = Any


def constant(part: Number) -> float | None:
    """Return the part as a float if it is known when the kernel is made. The evaluator otherwise gives None."""
    return float(part)


def settled(part: Number) -> Number:
    """Return the part, as a plain float if it is known, so that a condition on it costs nothing at run time."""
    known = constant(part)
    return part if known is None else known


def is_idle_zero(part: Number) -> bool:
    """Whether the part is a known zero that may be left out. Only the evaluator ever says that it is."""
    return False


def is_complex(number: Number) -> bool:
    return isinstance(number, complex | np.complexfloating)


def imaginary_part(number: Number) -> Number:
    return number.imag if is_complex(number) else 0.0


def plus(x: Number, y: Number) -> Number:
    if is_idle_zero(y):
        return x
    return y if is_idle_zero(x) else x + y


def minus(x: Number, y: Number) -> Number:
    if is_idle_zero(y):
        return x
    return -y if is_idle_zero(x) else x - y


def times(x: Number, y: Number) -> Number:
    if is_idle_zero(x) or constant(y) == 1:
        return x
    if is_idle_zero(y) or constant(x) == 1:
        return y
    return x * y


def over(x: Number, y: Number) -> Number:
    return x if is_idle_zero(x) else x / y
