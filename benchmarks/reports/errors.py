"""Measure a function against a case's exact function, without the lab."""

import math
from collections.abc import Callable
from typing import Any

import mpmath as mp
import numpy as np

from benchmarks.reports.cases import Arguments, Case
from benchmarks.reports.exact import PRECISION


def to_mpmath(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list):
        return [to_mpmath(entry) for entry in value]
    if isinstance(value, float):
        return mp.mpf(value)
    return value


def reference(case: Case, arguments: Arguments) -> Any:
    """Return the exact results as a flat array, rounded to the case's format."""
    with mp.workprec(PRECISION):
        results = case.exact(*(to_mpmath(value) for value in arguments.values()))
    with mp.workprec(np.finfo(case.dtype).nmant + 1):
        return np.array([float(+result) for result in np.ravel(results)], case.dtype)


def ordinal(value: Any) -> int:
    """Number the floats of a format in order, with zero at 0."""
    magnitude = int(abs(value).view(f"i{value.itemsize}"))
    return -magnitude if value < 0 else magnitude


def ulps(function: Callable[..., Any], arguments: Arguments, expected: Any) -> list[float]:
    """Count the floats between each result and its reference. One that is not finite is infinitely far."""
    with np.errstate(all="ignore"):
        results = np.ravel(function(*arguments.values())).astype(expected.dtype)
    distances = []
    for result, wanted in zip(results, expected, strict=True):
        if np.isfinite(result):
            distances.append(float(abs(ordinal(result) - ordinal(wanted))))
        else:
            distances.append(math.inf)
    return distances


def mean_bits(function: Callable[..., Any], points: list[Arguments], references: list[Any]) -> float:
    """Average log2(1 + ULPs) over all results of all points, with the format's width as the most."""
    width = 8 * references[0].itemsize
    distances = [ulps(function, point, expected) for point, expected in zip(points, references)]
    return float(np.minimum(np.log2(1 + np.concatenate(distances)), width).mean())
