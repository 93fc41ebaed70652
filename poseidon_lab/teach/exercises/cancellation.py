"""Lesson 2: 1 - cos(x) without its cancellation."""

import math
from functools import cache
from typing import Any

import numpy as np

from poseidon_lab.teach.exercises.answers import Array, NotYet, read_function, run, worst_of

# The exercise states these.
_SMALLEST = 1e-9
_LARGEST = 1.0
_MOST_ULPS = 8

# A wrong formula fails on whole stretches of the range, so a coarse grid finds it, and mpmath stays quick.
_POINTS_PER_GRID = 500
# The subtraction cancels 61 bits at the smallest x, which leaves far more than the 53 that are needed.
_EXACT_BITS = 200
# At the largest x nothing cancels, so a relative error above this means that the answer computes another function.
_ANOTHER_FUNCTION = 1e-3
_ADVICE = "Return a formula in floats and the math module. More digits would only postpone the cancellation."


def check(answer: Any) -> str:
    """Accept a function of x that is within a few ULPs of 1 - cos(x) on the whole range."""
    code = read_function(answer, ["x"], _ADVICE)
    points, exact = _reference()
    got = run(code.jit(), points)
    if not math.isclose(got[-1], exact[-1], rel_tol=_ANOTHER_FUNCTION):
        raise NotYet(f"at x = {points[-1]:g} it gives {got[-1]:.6g}, but 1 - cos(x) is {exact[-1]:.6g}.")
    with np.errstate(over="ignore"):
        position, ulps = worst_of((got - exact) / np.spacing(exact))
    if ulps > _MOST_ULPS:
        raise NotYet(f"it is {ulps:.3g} ULPs off at x = {points[position]:.3g}. Try a half-angle formula.")
    return f"the worst error seen, in ULPs, is {ulps:g}."


@cache
def _reference() -> tuple[Array, Array]:
    """Return rising points and their exact values.

    The geometric grid finds a cancellation near zero, and the even grid finds a series that is too short.
    """
    import mpmath

    context = mpmath.mp.clone()
    context.prec = _EXACT_BITS
    geometric_grid = np.geomspace(_SMALLEST, _LARGEST, _POINTS_PER_GRID)
    even_grid = np.linspace(_SMALLEST, _LARGEST, _POINTS_PER_GRID)
    points = np.union1d(geometric_grid, even_grid)
    return points, np.array([float(1 - context.cos(x)) for x in points.tolist()])
