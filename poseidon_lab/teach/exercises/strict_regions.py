"""Lesson 7: a cross product that no compiler can spoil by fusing, in a time step that a compiler may still fuse.

The *step* updates a velocity as v + dt * (a * d - b * c). The cross product a * d - b * c is called the *turn*.
"""

from typing import Any

import numpy as np

from poseidon_lab.teach.exercises.answers import Compiled, NotYet, read_function, run, worst_of

_ARGUMENTS = ("v", "dt", "a", "b", "c", "d")
# A wrong answer fails at most points, so few are needed.
_POINTS = 200
# An error above this share of the terms means that the answer computes another function. The formula's few
# roundings in binary64 stay far below it, and a rounding to binary32 is far above it.
_ANOTHER_FUNCTION = 1e-13
# The vectors are tried at these lengths. The short ones expose an answer that treats every small turn as zero.
_LENGTHS = (1.0, 1e-30)
_ADVICE = "Keep the formula, and put a part of it in lab.strict(...)."


def check(answer: Any) -> str:
    """Accept v + dt * (a * d - b * c) with the cross product made strict, and the update of v not strict."""
    code = read_function(answer, _ARGUMENTS, _ADVICE)
    as_written = code.jit()
    _require_the_formula(as_written)
    _require_no_turn(as_written)
    _require_no_turn(code.jit(fuse="left"))
    _require_no_turn(code.jit(fuse="right"))

    operations = code.operations
    strict_operations = operations[operations["strict"]]
    if strict_operations.empty:
        raise NotYet(f"it gives no turn, but it protects no operation. {_ADVICE}")
    # These are the student's names for v and dt.
    velocity, time_step = code.arguments.index[:2]
    for sources in strict_operations["depends_on"]:
        if velocity in sources or time_step in sources:
            raise NotYet("the update of v is strict too. lab.strict takes in all that its expression reads.")
    return "parallel vectors give no turn however the rest is fused, and the update is free."


def _require_the_formula(step: Compiled) -> None:
    """Refuse a function that differs from the exercise's formula by more than rounding, on long or short vectors."""
    for length in _LENGTHS:
        v, dt, a, b, c, d = np.random.default_rng(0).uniform(-1, 1, (len(_ARGUMENTS), _POINTS))
        # The velocity is scaled down as the turn is, since a large velocity would hide an error in the turn.
        columns = [v * length**2, dt, a * length, b * length, c * length, d * length]
        wanted = (v + dt * (a * d - b * c)) * length**2
        got = run(step, *columns)
        with np.errstate(over="ignore"):
            position, error = worst_of((got - wanted) / length**2)
        if error > _ANOTHER_FUNCTION:
            point = ", ".join(f"{name} = {column[position]:.3g}" for name, column in zip(_ARGUMENTS, columns))
            raise NotYet(
                f"it no longer computes v + dt * (a * d - b * c). At {point}, "
                f"it gives {got[position]:.15g} in place of {wanted[position]:.15g}."
            )


def _require_no_turn(step: Compiled) -> None:
    """Refuse a function that changes v at all where (a, b) and (c, d) are exactly parallel."""
    rng = np.random.default_rng(0)
    # A product of two binary32 numbers is exact in binary64, so both vectors are exact multiples of (x, y).
    x, y, first_scale, second_scale = rng.uniform(0.1, 1, (4, _POINTS)).astype(np.float32).astype(np.float64)
    # Where v is 0, even the smallest turn shows. Any other v exposes a formula that rounds v along with the products.
    v = rng.uniform(-1, 1, _POINTS)
    v[::2] = 0
    dt = rng.uniform(0.1, 1, _POINTS)
    new_v = run(step, v, dt, first_scale * x, first_scale * y, second_scale * x, second_scale * y)
    _, change = worst_of(new_v - v)
    if change > 0:
        raise NotYet(
            f"on a device that fuses, parallel vectors change v by up to {change:.1e}. "
            "Both products must be rounded before they are subtracted. What goes in lab.strict?"
        )
