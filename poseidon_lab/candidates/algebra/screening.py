"""The last checks of a finalist: that it adds no failure within the inputs' range, and whether it needs a guard.

A finalist is a rewrite that the search means to return. It adds a failure if it is NaN or infinite where the
original expression is right. A probe is a new point at which it is tried.
"""

import functools
import math
from dataclasses import replace

import numpy as np

from poseidon_lab.candidates.algebra.population import Population, is_roughly_right
from poseidon_lab.candidates.algebra.probes import ExactPoints, ProbeSampler, with_exact_values
from poseidon_lab.candidates.algebra.problem import Box, Problem, Rewrite, all_hold, join, take
from poseidon_lab.candidates.algebra.validity import Claim, Validity
from poseidon_lab.ir.expr import Expr, call, size, var
from poseidon_lab.ir.raising import conjunction
from poseidon_lab.ir.types import Array, Type, convert
from poseidon_lab.reference import metrics
from poseidon_lab.targets.arrays import evaluate

# A finalist is evaluated at as many probes of each kind as make this many operations, within these limits.
# So screening takes about the same time for small and large expressions.
_WORK = 160_000
_MIN_PROBES = 1024
_MAX_PROBES = 16384
# Exact values are dear, so only some of the points at which a finalist is not finite get one: this many at
# which the original is likely to be right, and then about this many spread over all such points.
_LIKELY_FAILURES = 8
_SPREAD_FAILURES = 48
# There are this many probes of each kind outside the range, and each gets an exact value.
_OUTSIDE_PROBES = 256
# Outside the range a rewrite may lose this many bits more than the original before it needs a guard, which
# costs time at every call.
_TOLERATED_BITS = 6.0
# A few roundings in a narrow format lose about this many bits beyond those that the format lacks.
_ROUNDING_BITS = 2
# A few hundred probes cover a box in up to this many variables well enough to grow it far, and in up to this many well
# enough to grow it a little. With more, a guard keeps to the inputs' ranges.
_MAX_FAR_VARIABLES = 8
_MAX_WIDENED_VARIABLES = 16


class Screener:
    """Tries finalists on many more points than the search did, inside the inputs' range and outside it.

    `most_accurate` is the best rewrite that the search found.
    """

    def __init__(self, population: Population, most_accurate: Expr, rng: np.random.Generator) -> None:
        problem = population.problem
        self._problem = problem
        self._rng = rng
        sampler = ProbeSampler(problem, rng)
        count = int(np.clip(_WORK // size(problem.expr), _MIN_PROBES, _MAX_PROBES))
        self._inside = join(
            population.columns, problem.columns, sampler.recombined(count), sampler.extremes(count)
        )
        written = problem.as_written(self._inside)
        self._written_is_finite = np.isfinite(written)
        # Where the best rewrite agrees with the original, the original is very likely right.
        best_values = evaluate(most_accurate, self._inside, population.type)
        self._written_seems_right = is_roughly_right(written, best_values)

    def new_failure(self, expr: Expr, type_: Type) -> str | None:
        """Return a message that names a point at which `expr` is not finite though the original is right.

        The result is None if no such point is found within the inputs' range.
        """
        values = convert(evaluate(expr, self._inside, type_), self._problem.type)
        rows = np.flatnonzero(self._written_is_finite & ~np.isfinite(values))
        likely_rows = rows[self._written_seems_right[rows]][:_LIKELY_FAILURES]
        spread_rows = rows[:: max(1, len(rows) // _SPREAD_FAILURES)]
        for checked_rows in (likely_rows, spread_rows):
            columns, exact = with_exact_values(self._problem, take(self._inside, checked_rows))
            confirmed = np.flatnonzero(is_roughly_right(self._problem.as_written(columns), exact))
            if len(confirmed):
                row = confirmed[0]
                point = ", ".join(f"{name}={column[row].item()!r}" for name, column in columns.items())
                return f"it is NaN or infinite at {point}, where the original is right"
        return None

    def with_fallback(self, rewrite: Rewrite, type_: Type) -> Rewrite | None:
        """Return a version of `rewrite` that computes the original wherever its own result is not finite.

        The result is None if that version still adds a failure, or uses an excluded operator.
        """
        is_finite = call("lt", call("fabs", rewrite.expr), math.inf)
        safe = call("if", is_finite, rewrite.expr, self._problem.expr)
        if self.new_failure(safe, type_) or self._problem.excludes(safe):
            return None
        return rewrite.then(
            safe, "fall back on the original where the result is not finite", no_further_rewrites=True
        )

    def guarded(self, rewrite: Rewrite, type_: Type, worst_bits_inside: float) -> Rewrite:
        """Return `rewrite` with a guard that keeps it to a box where it holds, or unchanged if it needs no guard.

        It needs one if it is clearly worse than the original outside the range, or is a series that no branch
        confines. `worst_bits_inside` is its greatest error at the search's points.
        """
        if not self.needs_guard(rewrite, type_, worst_bits_inside):
            return rewrite
        is_worse = self._is_worse_outside(rewrite.expr, type_, worst_bits_inside)
        problem = self._problem
        # The precondition is tested only if the inputs' ranges alone let a bad point through.
        passes_ranges = all_hold(_range_tests(problem, problem.box), self._outside.columns)
        precondition = problem.precondition if (is_worse & passes_ranges).any() else None
        box = problem.box
        if len(box) <= _MAX_WIDENED_VARIABLES:
            claim = Claim(rewrite, type_, worst_bits_inside, precondition)
            box = self._validity.widest_box(claim, far=len(box) <= _MAX_FAR_VARIABLES)
        tests = _range_tests(problem, box)
        if precondition:
            tests.append(precondition)
        has_right_signs = worst_bits_inside < problem.type.format.precision - 1
        return replace(
            rewrite, guard=conjunction(tests), beyond_inputs=box != problem.box and has_right_signs
        )

    def needs_guard(self, rewrite: Rewrite, type_: Type, worst_bits_inside: float) -> bool:
        """Whether `guarded` would seek a guard for the rewrite."""
        return rewrite.is_bare_series or bool(
            self._is_worse_outside(rewrite.expr, type_, worst_bits_inside).any()
        )

    @functools.cached_property
    def _validity(self) -> Validity:
        # It draws from a generator of its own, so that how far a box is grown changes no other outcome.
        return Validity(self._problem, self._outside, self._rng.spawn(1)[0])

    def _is_worse_outside(self, expr: Expr, type_: Type, worst_bits_inside: float) -> Array:
        """Return a mask of the probes outside the range at which `expr` is clearly worse than the original."""
        result_type = self._problem.type
        columns, exact = self._outside
        bits = metrics.bits(convert(evaluate(expr, columns, type_), result_type), exact)
        # A rewrite in a narrower format is not blamed for the bits that it loses everywhere.
        missing_bits = max(0, result_type.format.precision - type_.format.precision)
        expected_bits = min(worst_bits_inside, missing_bits + _ROUNDING_BITS)
        return bits > np.maximum(self._written_bits_outside, expected_bits) + _TOLERATED_BITS

    @functools.cached_property
    def _outside(self) -> ExactPoints:
        """Probes outside the domain at which the original is finite: near it, with other signs, and extreme."""
        problem = self._problem
        sampler = ProbeSampler(problem, self._rng, box=dict.fromkeys(problem.box, (-math.inf, math.inf)))
        near = sampler.around(problem.columns, _OUTSIDE_PROBES)
        mirrored = {}
        for name, column in near.items():
            mirrored[name] = column * self._rng.choice([-1, 1], len(column)).astype(column.dtype)
        columns = join(near, take(mirrored, problem.reaches(mirrored)), sampler.extremes(_OUTSIDE_PROBES))
        is_wanted = ~problem.admits(columns) & np.isfinite(problem.as_written(columns))
        return with_exact_values(problem, take(columns, is_wanted))

    @functools.cached_property
    def _written_bits_outside(self) -> Array:
        return metrics.bits(self._problem.as_written(self._outside.columns), self._outside.exact)


def _range_tests(problem: Problem, box: Box) -> list[Expr]:
    """Return the comparisons that keep each variable within its range. An end at the largest float needs none."""
    tests = []
    for name, (lo, hi) in box.items():
        largest = problem.input_types[name].format.largest
        smallest = problem.input_types[name].format.smallest
        if lo == -hi and 0 < hi < largest and "fabs" not in problem.exclude:
            tests.append(call("le", call("fabs", var(name)), hi))
            continue
        if lo == smallest:
            tests.append(call("gt", var(name), 0))
        elif lo > -largest:
            tests.append(call("ge", var(name), lo))
        if hi == -smallest:
            tests.append(call("lt", var(name), 0))
        elif hi < largest:
            tests.append(call("le", var(name), hi))
    return tests
