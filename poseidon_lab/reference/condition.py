"""Condition numbers, by differences taken over the reals."""

from contextlib import suppress
from typing import Any

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.types import Array
from poseidon_lab.reference.arithmetic import UNDEFINED, Balls, Invalid, Undecided
from poseidon_lab.reference.interpreter import Interpreter, TooLong
from poseidon_lab.reference.sampling import Sample

_MAX_INPUTS = 256
_STEP_BITS = 120


def condition_numbers(function: Function, sample: Sample) -> Array:
    """A row per point and a column per result element. NaN where a nudge leaves the domain."""
    reals, points = Balls(), sample.points
    floats = [param.name for param in function.params if param.type.is_float]
    varying = [name for name in floats if len(points.arrays[name]) > 1] or floats
    nudged = [(name, i) for name in varying for i in range(points.arrays[name][0].size)]
    if len(nudged) > _MAX_INPUTS:
        raise LabError(f"Condition numbers are for kernels of up to {_MAX_INPUTS} numbers of input.")
    interpreter, found = Interpreter(function, reals), np.full(sample.exact.values.shape, np.nan)

    def results(row: int, bits: int, nudge: tuple[str, int] | None) -> list[Any]:
        arguments, buffers = [], []
        for param in function.params:
            array = points.column(param.name)[row]
            values = [reals.number(x) if param.type.is_float else x for x in array.ravel().tolist()]
            if nudge and nudge[0] == param.name:
                values[nudge[1]] *= 1 + reals.number(2.0**-_STEP_BITS)
            arguments += [values if param.rank else values[0], *array.shape]
            buffers += [values] * param.written
        returned = [*interpreter(bits, 8 * sample.steps, arguments), *(x for own in buffers for x in own)]
        if any(value is UNDEFINED for value in returned):
            raise Invalid
        return [reals.number(1) * value for value in returned]

    for row in range(points.count):
        bits = int(sample.exact.bits[row]) + 3 * _STEP_BITS
        with suppress(Invalid, Undecided, TooLong), reals.precision(bits):
            plain = results(row, bits, None)
            moves = [[float(abs(b / a - 1)) for a, b in zip(plain, results(row, bits, n))] for n in nudged]
            found[row] = np.sum(moves, axis=0) * 2.0**_STEP_BITS
    return found
