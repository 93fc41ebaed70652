"""Upstream's samples for a subgraph: each input uniform in its profiled range, from minstd_rand0."""

import math
from collections.abc import Iterator

import numpy as np

from poseidon_lab.ir.function import Value
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.ir.types import Array, convert
from poseidon_lab.profiling.profile import Profile, observed_range

SEED = 239778888
_MODULUS = 2**31 - 1
_NEAR_ZERO, _LEAST_GAP = 1e-12, 1e-18


def uniforms(seed: int) -> Iterator[float]:
    """As libstdc++'s uniform_real_distribution draws them: two steps for each number."""
    state, span = seed % _MODULUS or 1, float(_MODULUS - 1)
    while True:
        low, state = state * 16807 % _MODULUS, state * 16807**2 % _MODULUS
        yield ((low - 1) + (state - 1) * span) / (span * span)


def draw(subgraph: Subgraph, profile: Profile, count: int, seed: int = SEED) -> dict[str, Array]:
    """Columns by name. They are empty if a range is empty or unbounded, and upstream prices nothing."""
    ranges = {value: observed_range(profile, value) for value in subgraph.inputs}
    if not all(0 <= hi - lo < math.inf for lo, hi in ranges.values()):
        count = 0
    stream, pairs, points = uniforms(seed), _cancelling_pairs(subgraph, profile), []

    def between(lo: float, hi: float) -> float:
        return next(stream) * (hi - lo) + lo

    widest = max([_LEAST_GAP, *(ranges[a][1] - ranges[a][0] for a, _ in pairs)])
    for index in range(count):
        point = {value: between(*ends) for value, ends in ranges.items()}
        if pairs and index < count // 2:
            scale = math.exp(between(math.log(_LEAST_GAP), math.log(widest)))
            for a, b in pairs:
                gap = scale * between(0.5, 1.5) * (-1 if next(stream) < 0.5 else 1)
                point[b] = min(max(point[a] + gap, ranges[b][0]), ranges[b][1])
        points.append(list(point.values()))
    table = np.array(points).reshape(count, len(ranges))
    return {subgraph.names[value]: convert(table[:, i].copy(), value.type) for i, value in enumerate(ranges)}


def _cancelling_pairs(subgraph: Subgraph, profile: Profile) -> list[tuple[Value, Value]]:
    """Inputs that are subtracted, if the subgraph divides by or takes the root of something near 0."""
    below = (i.args[-1] for i in subgraph.operations if i.op in ("div", "sqrt", "cbrt"))
    ranges = (observed_range(profile, value) for value in below if isinstance(value, Value))
    if not any(lo <= _NEAR_ZERO and hi >= -_NEAR_ZERO for lo, hi in ranges):
        return []
    differences = (instr.args for instr in subgraph.operations if instr.op == "sub")
    inputs = subgraph.inputs
    return [
        (a, b)
        for a, b in differences
        if isinstance(a, Value) and isinstance(b, Value) and a != b and a in inputs and b in inputs
    ]
