"""Tells a call at which the original fails for want of accuracy from one that is a mistake.

Kernels follow IEEE 754. Where that gives an infinity or a NaN and goes on, Python raises an exception, or in the case
of a negative number's fractional power gives a complex number. Such a call is often the very bug that is to be cured.
"""

import dis
from dataclasses import dataclass

from poseidon_lab.errors import LabError
from poseidon_lab.ir.function import Function
from poseidon_lab.original.brinks import Brinks
from poseidon_lab.reference.exact import Reference, Status
from poseidon_lab.targets.points import Points

# A ValueError or a TypeError comes from arithmetic if its message has one of these. The math module's wording
# depends on the version of Python.
_SIGNS_OF_ARITHMETIC = ("math domain error", "expected a ", "NaN", "complex")
# Only so many calls get an exact value, to show that the function has one at all.
_MOST_EXAMINED = 16


class TurnedComplex(ArithmeticError):
    """The original gives a complex number where the kernel has a real one."""


@dataclass(frozen=True, eq=False)
class Failure:
    """A call at which the original has met an arithmetic error, and which the baseline runs to its end."""

    error: Exception
    points: Points
    # The call is too large for exact values.
    is_large: bool


def is_arithmetic(error: Exception) -> bool:
    """Whether an operation on floats raised the error. One that a `raise` statement made is the function's verdict."""
    if _raising_opcode(error) == "RAISE_VARARGS":
        return False
    if isinstance(error, ValueError | TypeError):
        return any(sign in str(error) for sign in _SIGNS_OF_ARITHMETIC)
    if isinstance(error, ZeroDivisionError):
        # No rounding makes an integer zero, and a kernel stops there too.
        return "integer" not in str(error)
    return isinstance(error, ArithmeticError)


def _raising_opcode(error: Exception) -> str:
    """Return the name of the bytecode that raised the error, in the innermost frame."""
    entry = error.__traceback__
    assert entry
    while entry.tb_next:
        entry = entry.tb_next
    return dis.opname[entry.tb_frame.f_code.co_code[entry.tb_lasti]]


def require_explained(
    function: Function, failures: list[Failure], steps: int, *, are_all_calls: bool
) -> None:
    """Raise a LabError unless the baseline meets an infinity or a NaN at each call, or could with other rounding.

    If the failures `are_all_calls`, one of them must also have an exact value. Otherwise rounding is not their cause.
    """
    brinks = Brinks(function, stops_unless_finite=True)
    small_points = []
    for failure in failures:
        row = brinks.first_not_finite(failure.points, steps)
        if row is None:
            raise raised_by_original(function.name, failure.error) from failure.error
        if not failure.is_large:
            small_points.append(failure.points.take(slice(row, row + 1)))
    if not are_all_calls or len(small_points) < len(failures):
        return
    reference = Reference(function)
    statuses = (reference.certify(point, steps).status[0] for point in small_points[:_MOST_EXAMINED])
    if all(status == Status.INVALID for status in statuses):
        error = failures[0].error
        message = raised_by_original(function.name, error)
        raise LabError(
            f"{message}. Rounding is not the cause: there is no finite exact value either."
        ) from error


def raised_by_original(name: str, error: Exception) -> LabError:
    return LabError(f"{name} itself fails on an example call, with {_described(error)}")


def remark_on(failures: list[Failure], checked: int) -> str:
    """Return a sentence on the failures among so many checked calls."""
    return (
        f"The original fails at {len(failures):,} of {checked:,} checked calls, first with "
        f"{_described(failures[0].error)}. A kernel goes on with an infinity or a NaN, so they stay inputs."
    )


def _described(error: Exception) -> str:
    if isinstance(error, TurnedComplex):
        return "a complex result where the lab read a real one"
    return f"{type(error).__name__}: {error}"
