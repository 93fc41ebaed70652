"""Condition numbers, by finite differences taken over the reals.

The number is the relative one, summed over the inputs: the sum of |x_i * df/dx_i / f|. See Higham, "Accuracy and
Stability of Numerical Algorithms" (2002), chapter 1.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.types import Array
from poseidon_lab.reference.arithmetic import Invalid, Undecided
from poseidon_lab.reference.evaluator import as_argument
from poseidon_lab.reference.exact import RealFunction
from poseidon_lab.reference.reals import Ball, Balls
from poseidon_lab.reference.sampling import Sample
from poseidon_lab.reference.translation import TooLong
from poseidon_lab.targets.points import Points

# Each input, which is a scalar or an array's element, costs one more run of each point. This bounds the wait.
_MAX_INPUTS = 256
# An input is multiplied by 1 + 2**-_STEP_BITS. That step is so far below an ULP that the difference gives the
# derivative to more digits than a float shows.
_STEP_BITS = 120
# The difference cancels as many bits as the step has, and more where the condition number is small.
_EXTRA_BITS = 3 * _STEP_BITS
# Over the reals a loop may need more passes than in floats, but one that needs this many times more will not end.
_STEPS_FACTOR = 8


class _Input(NamedTuple):
    """One float of a kernel's input: an argument's name, and the flat index of the element (0 for a scalar)."""

    name: str
    element: int


def condition_numbers(function: Function, sample: Sample) -> Array:
    """Return the condition numbers, with a row per point and a column per result element.

    A row is NaN if the point, or the point with one input moved, has no exact value that can be decided. Raises a
    LabError if there are too many inputs.
    """
    inputs = _varied_inputs(function, sample.points)
    if len(inputs) > _MAX_INPUTS:
        raise LabError(f"Condition numbers are for kernels of up to {_MAX_INPUTS} numbers of input.")
    on_balls = RealFunction(function, Balls())
    conditions = np.full(sample.exact.values.shape, np.nan)
    for row in range(sample.points.count):
        bits = int(sample.exact.bits[row]) + _EXTRA_BITS
        with suppress(Invalid, Undecided, TooLong), on_balls.reals.precision(bits):
            plain = _results(on_balls, sample, row, bits, stepped=None)
            changes = []
            for input_ in inputs:
                moved = _results(on_balls, sample, row, bits, stepped=input_)
                changes.append([float(abs(after / before - 1)) for before, after in zip(plain, moved)])
            conditions[row] = np.sum(changes, axis=0) * 2.0**_STEP_BITS
    return conditions


def _varied_inputs(function: Function, points: Points) -> list[_Input]:
    """List the elements of the floating-point arguments that have a value per point.

    An argument that all points share is a parameter and is left out, unless all the arguments are shared.
    """
    floats = [param.name for param in function.params if param.type.is_float]
    varying = [name for name in floats if len(points.arrays[name]) > 1]
    inputs = []
    for name in varying or floats:
        inputs += [_Input(name, element) for element in range(points.arrays[name][0].size)]
    return inputs


def _results(
    function: RealFunction, sample: Sample, row: int, bits: int, stepped: _Input | None
) -> list[Ball]:
    """Return the results over the reals at the point `row`, with the input `stepped`, if any, moved by the step."""
    reals = function.reals
    arguments = []
    for param in function.evaluator.function.params:
        array = sample.points.column(param.name)[row]
        elements = function.evaluator.elements_of(param, array)
        if stepped and stepped.name == param.name:
            elements[stepped.element] *= 1 + reals.number(2.0**-_STEP_BITS)
        arguments.append(as_argument(elements, array.shape))
    results = function.results(arguments, _STEPS_FACTOR * sample.steps, bits)
    # The product turns an integer result into a ball.
    return [reals.number(1) * result for result in results]
