"""Lesson 5: Buckingham's potential with its insensitive term, the exponential repulsion, in binary32."""

from typing import Any

import numpy as np

from poseidon_lab.api import Disassembly
from poseidon_lab.teach.exercises.answers import NotYet, read_function, run, worst_of

# The exercise states these.
_NEAREST = 6
_FARTHEST = 10
_MOST_ERROR = 1e-9

# The potential is smooth, so more points would only meet other rounding errors of the same size.
_POINTS = 1000
# An error above this means that the answer computes another function. All in binary32 the error is 4e-7, and
# without the repulsion it is 6e-5.
_ANOTHER_FUNCTION = 1e-5
_ADVICE = "Keep the formula, and change only where it says np.float32 and np.float64."


def check(answer: Any) -> str:
    """Accept a function of r that is accurate although it computes the exponential in binary32."""
    code = read_function(answer, ["r"], _ADVICE)
    r = np.linspace(_NEAREST, _FARTHEST, _POINTS)
    wanted = 1000 * np.exp(-4 * r) - 30 / r**6
    got = run(code.jit(), r)
    with np.errstate(over="ignore"):
        position, error = worst_of(got / wanted - 1)
    if error > _ANOTHER_FUNCTION:
        raise NotYet(
            f"at r = {r[position]:.3g} it gives {got[position]:.6e}, but the potential is "
            f"{wanted[position]:.6e}. Keep both terms as they are, and change only their formats."
        )
    is_rounded_to_binary32 = np.array_equal(got, got.astype(np.float32))
    if error > _MOST_ERROR and is_rounded_to_binary32:
        raise NotYet(
            f"the result is rounded to binary32, so the worst error is {error:.1e}. "
            "Widen the narrow term with np.float64, and subtract in binary64."
        )
    if error > _MOST_ERROR:
        raise NotYet(f"the worst error is {error:.1e}. Which term makes up most of the result on this range?")
    if not _has_narrow_repulsion(code):
        raise NotYet(
            "it is accurate, but neither term is computed in binary32. One of them hardly matters: "
            "narrow its argument, so that its library function runs in binary32 too."
        )
    return f"the worst error seen is {error:.1e}."


def _has_narrow_repulsion(code: Disassembly) -> bool:
    """Tell whether there is an exponential, and every one is computed in binary32.

    The exponential is the expensive part. Narrowing its result, or some other operation, saves nothing.
    """
    formats = set()
    for operation in code.operations.to_dict("records"):
        if _is_exponential(operation["op"], operation["constant_operands"]):
            formats.add(operation["format"])
    return formats == {"binary32"}


def _is_exponential(op: str, constant_operands: tuple[bool, ...]) -> bool:
    """Tell whether an operation raises a base to a power that is not constant. The power is the last operand."""
    return op in ("exp", "exp2", "expm1", "pow") and not constant_operands[-1]
