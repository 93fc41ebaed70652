"""Cures of faulty reductions on a million elements: their errors, and their times beside NumPy's faulty form.

    python benchmarks/reductions.py [name ...]

For each kernel it takes the quickest choice on the frontier that is under two bits from the exact value on every one of
a few arrays, of which only the first was explored. The exact values come from Python's integers and mpmath.
"""

import math
import sys
import time
import warnings
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import mpmath
import numpy as np

import poseidon_lab as lab

SIZE = 10**6
ARRAYS = 4
MOST_BITS = 2
ROUNDS = 40


def variance(x):
    return np.mean(x * x) - np.mean(x) ** 2


def covariance(x, y):
    return np.mean(x * y) - np.mean(x) * np.mean(y)


def slope(x, y):
    n = len(x)
    return (n * np.sum(x * y) - x.sum() * y.sum()) / (n * np.sum(x * x) - x.sum() ** 2)


def slope_by_dot(x, y):
    n = len(x)
    return (n * np.dot(x, y) - x.sum() * y.sum()) / (n * np.dot(x, x) - x.sum() ** 2)


def log_sum_exp(x):
    return np.log(np.sum(np.exp(x)))


def norm(x):
    return np.sqrt(np.sum(x * x))


def norm_by_dot(x):
    return np.sqrt(np.dot(x, x))


def as_integers(x: Any) -> tuple[list[int], Fraction]:
    """Return whole numbers, and the unit whose multiples by them are exactly the elements."""
    mantissas, exponents = np.frexp(x)
    lowest = int(exponents.min())
    pairs = zip(np.ldexp(mantissas, 53).astype(np.int64).tolist(), (exponents - lowest).tolist())
    return [mantissa << shift for mantissa, shift in pairs], Fraction(2) ** (lowest - 53)


def exact_covariance(x: Any, y: Any) -> Fraction:
    xs, x_unit = as_integers(x)
    ys, y_unit = as_integers(y)
    n = len(xs)
    return Fraction(n * sum(a * b for a, b in zip(xs, ys)) - sum(xs) * sum(ys), n * n) * x_unit * y_unit


def exact_slope(x: Any, y: Any) -> Fraction:
    return exact_covariance(x, y) / exact_covariance(x, x)


def exact_log_sum_exp(x: Any) -> Any:
    # All the elements that are left out add less than 1e-28 of the largest.
    large = x[x > x.max() - 80]
    with mpmath.workprec(200):
        return mpmath.log(mpmath.fsum(map(mpmath.exp, large.tolist())))


def exact_norm(x: Any) -> Fraction:
    xs, unit = as_integers(x)
    return Fraction(math.isqrt(sum(a * a for a in xs) << 200), 2**100) * unit


class Case(NamedTuple):
    function: Callable[..., Any]
    draw: Callable[[np.random.Generator], list[Any]]
    exact: Callable[..., Any]


def far_from_zero(rng: np.random.Generator) -> Any:
    return 1e8 + rng.normal(size=SIZE)


def on_a_line(rng: np.random.Generator) -> list[Any]:
    x = far_from_zero(rng)
    return [x, 3 * x + rng.normal(size=SIZE)]


def huge(rng: np.random.Generator) -> list[Any]:
    return [1e200 * rng.normal(size=SIZE)]


CASES = [
    Case(variance, lambda rng: [far_from_zero(rng)], lambda x: exact_covariance(x, x)),
    Case(covariance, lambda rng: [far_from_zero(rng), far_from_zero(rng)], exact_covariance),
    Case(slope, on_a_line, exact_slope),
    Case(log_sum_exp, lambda rng: [rng.uniform(-700, 720, SIZE)], exact_log_sum_exp),
    Case(norm, huge, exact_norm),
    Case(slope_by_dot, on_a_line, exact_slope),
    Case(norm_by_dot, huge, exact_norm),
]


def bits_of_error(got: float, exact: float) -> float:
    if not math.isfinite(got):
        return 64.0
    return min(64.0, math.log2(1 + abs(got - exact) / math.ulp(exact)))


def least_times(functions: list[Callable[..., Any]], args: list[Any]) -> list[float]:
    """Time the functions in turns, so that all meet the same noise."""
    least = [math.inf] * len(functions)
    for _ in range(ROUNDS):
        for position, function in enumerate(functions):
            start = time.perf_counter()
            function(*args)
            least[position] = min(least[position], time.perf_counter() - start)
    return least


def report(case: Case) -> str:
    rng = np.random.default_rng(0)
    calls = [case.draw(rng) for _ in range(ARRAYS)]
    exact = [float(case.exact(*args)) for args in calls]

    def worst_bits(function: Callable[..., Any]) -> float:
        return max(bits_of_error(float(function(*args)), right) for args, right in zip(calls, exact))

    study = lab.explore(case.function, lab.call(*calls[0]), progress=False)
    choices = {choice.drop_in(): choice for choice in [*study.frontier, study.most_accurate()]}
    accurate = [function for function in choices if worst_bits(function) < MOST_BITS]
    line = f"{case.function.__name__:14} NumPy {worst_bits(case.function):5.1f} bits"
    if not accurate:
        return f"{line}; no choice is under {MOST_BITS} bits"
    faulty, *times = least_times([case.function, *accurate], calls[0])
    quickest = accurate[int(np.argmin(times))]
    return (
        f"{line}, {faulty * 1e3:.2f} ms; the cure {worst_bits(quickest):.1f} bits, "
        f"{min(times) / faulty:.2f} times as long: {choices[quickest]!r:.90}"
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for case in CASES:
        if case.function.__name__ in sys.argv[1:] or not sys.argv[1:]:
            print(report(case), flush=True)
