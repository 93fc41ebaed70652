"""Extends the guard of a fitted variant to 0, where the inputs' range stops just short of it.

A fit is made for the inputs' range alone. But a range such as [1e-9, 1] leaves out only a sliver, in which the fit is
often as good as anywhere, and in which the code as written may be at its worst.
"""

from functools import cached_property

import numpy as np

from poseidon_lab.candidates.algebra.probes import ExactPoints, with_exact_values
from poseidon_lab.candidates.algebra.problem import Problem, length, take
from poseidon_lab.candidates.fitting.spans import Tests
from poseidon_lab.ir.expr import Expr, num
from poseidon_lab.ir.types import convert, from_ordinals, to_ordinals
from poseidon_lab.reference import metrics
from poseidon_lab.targets.arrays import evaluate

# The gap between a range and 0 is a sliver if it is at most this share of the range's far end.
_SLIVER = 1 / 16
_PROBES = 96
# In the slivers a variant may be this many bits worse than at its worst sampled point.
_TOLERATED_BITS = 1.0


class Slivers:
    """The gaps between one problem's ranges and 0."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        # For each variable whose range leaves a sliver, this has the end that is nearer to 0.
        self._ends: dict[str, float] = {}
        for name, (lo, hi) in problem.box.items():
            if 0 < lo <= _SLIVER * hi:
                self._ends[name] = lo
            elif _SLIVER * lo <= hi < 0:
                self._ends[name] = hi

    def admitted(self, expr: Expr, tests: Tests) -> Tests:
        """Return the tests with the ends of the slivers moved to 0, if the typed `expr` is as accurate in them."""
        moved = [test for test, meaning in tests.items() if self._tests_an_end(meaning)]
        if not moved or not self._is_accurate(expr):
            return tests
        admitting = {}
        for test, meaning in tests.items():
            if test in moved:
                admitting[_against_zero(test)] = _against_zero(meaning)
            else:
                admitting[test] = meaning
        return admitting

    def _tests_an_end(self, meaning: Expr) -> bool:
        if meaning.op not in ("ge", "le"):
            return False
        tested, bound = meaning.args
        return tested.op == "var" and bound.op == "num" and self._ends.get(tested.value) == bound.value

    def _is_accurate(self, expr: Expr) -> bool:
        problem = self._problem
        columns, exact = self._probes
        if not len(exact):
            return False
        sampled = metrics.bits(
            convert(evaluate(expr, problem.columns, problem.type), problem.type), problem.exact
        )
        in_slivers = metrics.bits(convert(evaluate(expr, columns, problem.type), problem.type), exact)
        return bool(in_slivers.max() <= sampled.max() + _TOLERATED_BITS)

    @cached_property
    def _probes(self) -> ExactPoints:
        """Sampled points with some coordinates moved to 0 or into their slivers, evenly or at any exponent."""
        problem = self._problem
        rng = np.random.default_rng(0)
        columns = take(problem.columns, rng.integers(length(problem.columns), size=_PROBES))
        for name, end in self._ends.items():
            type_ = problem.input_types[name]
            any_size = from_ordinals(
                rng.integers(to_ordinals(convert([abs(end)], type_)), size=_PROBES), type_
            )
            options = [columns[name], np.zeros(_PROBES), end * rng.random(_PROBES), np.sign(end) * any_size]
            columns[name] = convert(np.choose(rng.integers(len(options), size=_PROBES), options), type_)
        return with_exact_values(problem, take(columns, problem.reaches(columns)))


def _against_zero(comparison: Expr) -> Expr:
    tested, bound = comparison.args
    return comparison.with_args([tested, num(0, bound.type)])
