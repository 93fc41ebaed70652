"""Draws a subgraph's samples as upstream does, number for number: each input uniform in its profiled range.

Where a divisor or a radicand of the subgraph may come near zero, half the samples make two inputs that it subtracts
nearly equal.
The generator is C++'s minstd_rand0: see Park and Miller, "Random number generators: good ones are hard to
find" (1988).
"""

import math
from collections.abc import Iterator, Mapping
from typing import TypeAlias

import numpy as np

from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.ir.types import Array, convert
from poseidon_lab.ir.values import Value
from poseidon_lab.profiling.profile import Profile, observed_range

# All these numbers are upstream's, or its generator's.
SEED = 239778888
_MULTIPLIER = 16807
_MODULUS = 2**31 - 1
# A range that comes this close to zero makes a division or a root sensitive to cancellation.
_NEAR_ZERO = 1e-12
# Two inputs that are brought together differ by about this much or more.
_LEAST_GAP = 1e-18

_Ranges: TypeAlias = Mapping[Value, tuple[float, float]]


def uniforms(seed: int) -> Iterator[float]:
    """Yield numbers in [0, 1) as libstdc++'s uniform_real_distribution does, from two steps of the generator each."""
    # The generator would stay at 0 for ever, so C++ starts it at 1 instead.
    state = seed % _MODULUS or 1
    span = float(_MODULUS - 1)
    while True:
        low = state * _MULTIPLIER % _MODULUS
        high = low * _MULTIPLIER % _MODULUS
        state = high
        yield ((low - 1) + (high - 1) * span) / (span * span)


def draw(subgraph: Subgraph, profile: Profile, count: int, seed: int = SEED) -> dict[str, Array]:
    """Return a column of `count` samples for each input, by its name.

    The columns are empty if a range is empty or unbounded, since upstream then prices nothing.
    """
    ranges = {value: observed_range(profile, value) for value in subgraph.inputs}
    if not all(0 <= hi - lo < math.inf for lo, hi in ranges.values()):
        count = 0
    stream = uniforms(seed)
    pairs = _cancelling_pairs(subgraph, profile)
    rows = []
    for index in range(count):
        point = {value: _between(stream, lo, hi) for value, (lo, hi) in ranges.items()}
        if pairs and index < count // 2:
            _bring_together(point, pairs, ranges, stream)
        rows.append(list(point.values()))
    columns = np.array(rows).reshape(count, len(ranges)).T
    return {
        subgraph.names[value]: convert(column.copy(), value.type) for value, column in zip(ranges, columns)
    }


def _between(stream: Iterator[float], lo: float, hi: float) -> float:
    return next(stream) * (hi - lo) + lo


def _bring_together(
    point: dict[Value, float], pairs: list[tuple[Value, Value]], ranges: _Ranges, stream: Iterator[float]
) -> None:
    """Change `point` so that the second input of each pair lies next to the first, but within its own range.

    All the pairs' gaps share one scale, which is drawn log-uniformly.
    """
    widths = [ranges[first][1] - ranges[first][0] for first, _ in pairs]
    scale = math.exp(_between(stream, math.log(_LEAST_GAP), math.log(max(_LEAST_GAP, *widths))))
    for first, second in pairs:
        gap = scale * _between(stream, 0.5, 1.5)
        if next(stream) < 0.5:
            gap = -gap
        lo, hi = ranges[second]
        point[second] = min(max(point[first] + gap, lo), hi)


def _cancelling_pairs(subgraph: Subgraph, profile: Profile) -> list[tuple[Value, Value]]:
    """List the pairs of inputs that are subtracted, if the subgraph is one in which cancellation matters."""
    if not _is_nearly_singular(subgraph, profile):
        return []
    pairs = []
    for instr in subgraph.operations:
        inputs = [arg for arg in instr.args if isinstance(arg, Value) and arg in subgraph.inputs]
        if instr.op == "sub" and len(set(inputs)) == 2:
            pairs.append((inputs[0], inputs[1]))
    return pairs


def _is_nearly_singular(subgraph: Subgraph, profile: Profile) -> bool:
    """Say whether the subgraph divides by, or takes a root of, a value whose range comes near zero."""
    for instr in subgraph.operations:
        # The last operand is a division's divisor, or a root's only operand.
        operand = instr.args[-1]
        if instr.op in ("div", "sqrt", "cbrt") and isinstance(operand, Value):
            lo, hi = observed_range(profile, operand)
            if lo <= _NEAR_ZERO and hi >= -_NEAR_ZERO:
                return True
    return False
