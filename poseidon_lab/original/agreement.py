"""Decides whether rounding explains the differences between the original and the baseline.

A difference is excused by the first of these tests that it passes, which come in the order of their cost:

1. It is only a few roundings of the result.
2. Other rounding errors in the baseline move the result about as far.
3. Other rounding errors move the result that far by flipping a branch, and few points differ.
4. Other rounding errors would push the baseline over a brink, such as a divisor that cancels to zero (see `brinks`).
5. The baseline is about that far from the exact value itself.

A result that has no correct digit may as well be infinite or NaN, so the second and the last test excuse that too.

The second and third put random errors into the baseline, as Monte Carlo arithmetic does (Parker, "Monte Carlo
Arithmetic", 1997). A part of a complex number is judged by the size, and by the errors, of the whole number.
"""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from poseidon_lab.candidates.guards.decisions import with_shadows
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Comparison, Instr, Operation, Select
from poseidon_lab.ir.types import BOOL, Array, Format, round_to
from poseidon_lab.ir.values import Const
from poseidon_lab.original.answers import Answers
from poseidon_lab.original.brinks import Brinks, narrowest_format, rounded_values
from poseidon_lab.profiling.kappa import with_errors
from poseidon_lab.reference.exact import Reference, Status
from poseidon_lab.reference.metrics import Metric, metric_for
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import Points, execute_where_possible

# Libraries differ by a few roundings in each function, so results this many unit roundoffs apart count as equal.
_NEGLIGIBLE_ROUNDOFFS = 16
# Random errors may happen to move a result little, so the original's may move it this many times as far.
_RANDOM_ERROR_MARGIN = 64
# The baseline's own error and the jump at a flipped branch are measured whole, and need a smaller margin.
_MEASURED_ERROR_MARGIN = 4
# A branch that depends on the last bit explains only occasional differences: at up to this share of the points, or
# at up to this many points if that is more.
_MOST_FLIPPED_SHARE = 0.5
_FLIPS_ALWAYS_ALLOWED = 2
# The baseline is run with this many sets of random errors, and with the opposite of each. Every run is compiled.
_ERROR_SETS = 2
# A random error is between this many unit roundoffs, so that it survives the rounding that follows it.
_LEAST_ERROR = 2
_GREATEST_ERROR = 8
# If the kernel was misread, most of the differing points show it, so only this many get an exact value.
_MOST_EXAMINED = 24


def results_of(program: CpuProgram, points: Points, steps: int) -> tuple[Array, Array]:
    """Run the program, and return the indices of the points that run without a stop, and their results.

    A stop is a failed check, or a loop that runs on. After many stops, the remaining points are left out too. The
    results are in binary64, with one row for each index.
    """
    rows, outputs = execute_where_possible(program, points, steps)
    return rows, np.hstack([output.astype(np.float64) for output in outputs])


def disagreement(
    function: Function, points: Points, results: Array, answers: Answers, steps: int
) -> str | None:
    """Describe a difference that rounding cannot explain, or return None if there is none.

    `results` are those of `function` at all of the points, and `answers` are the original's.
    """
    baseline = _Baseline(function, points.take(answers.rows), results[answers.rows], steps)
    gap = _distance(baseline.results, answers.values)
    # LLVM does not say whether an integer is signed, so 255 and -1 are the same byte.
    gap[np.isfinite(gap) & (gap == answers.moduli)] = 0

    differs = gap > _negligible_gap(baseline)
    # Once a complex number is not finite, libraries disagree on which of its parts are.
    moduli = baseline.metric.moduli
    differs &= np.isfinite(moduli(baseline.results)) | np.isfinite(moduli(answers.values))
    if answers.assumes_finite:
        differs &= np.isfinite(baseline.results) & np.isfinite(answers.values)
    if not differs.any():
        return None
    differs = _unexplained_by_random_errors(baseline, gap, differs)
    if differs.any():
        differs = _unexplained_by_brinks(baseline, answers.values, differs)
    place = _first_beyond_baseline_error(baseline, gap, differs)
    if place is None:
        return None
    row, column = place
    return _describe_difference(baseline, answers, row, column)


@dataclass(frozen=True, eq=False)
class _Baseline:
    """The lab's reading of the kernel, with its results at some points and the steps that it may take at each."""

    function: Function
    points: Points
    results: Array
    steps: int

    @cached_property
    def metric(self) -> Metric:
        return metric_for(self.function, self.points)

    @property
    def narrowest_format(self) -> Format:
        return narrowest_format(self.function)

    def take(self, rows: Array) -> "_Baseline":
        return _Baseline(self.function, self.points.take(rows), self.results[rows], self.steps)


def _negligible_gap(baseline: _Baseline) -> Array:
    """Return, for each result, the difference that a few roundings or an underflow would make."""
    format_ = baseline.narrowest_format
    size = np.nan_to_num(baseline.metric.moduli(baseline.results), posinf=0)
    with np.errstate(under="ignore"):
        return _NEGLIGIBLE_ROUNDOFFS * format_.unit_roundoff * size + format_.smallest_normal


def _unexplained_by_random_errors(baseline: _Baseline, gap: Array, differs: Array) -> Array:
    """Return the mask `differs` without the results whose gap other rounding errors could explain.

    Errors that flip a branch are tried only if few points remain unexplained without them.
    """
    rows = np.flatnonzero(differs.any(axis=1))
    differing = baseline.take(rows)
    unexplained = differs.copy()
    spread = _spread(differing, may_flip=False)
    unexplained[rows] &= ~_is_within(gap[rows], spread, _RANDOM_ERROR_MARGIN)
    unexplained[rows] &= ~_is_lost(differing.results, gap[rows], spread)

    most_flips = max(_FLIPS_ALWAYS_ALLOWED, _MOST_FLIPPED_SHARE * baseline.points.count)
    are_few = unexplained.any(axis=1).sum() <= most_flips
    if baseline.function.buffers:
        # Each element of an array takes its own branches, so a few of them may differ at every point.
        are_few |= unexplained.mean() <= _MOST_FLIPPED_SHARE
    if unexplained.any() and are_few:
        jumps = _spread(differing, may_flip=True)
        unexplained[rows] &= ~_is_within(gap[rows], jumps, _MEASURED_ERROR_MARGIN)
    return unexplained


def _unexplained_by_brinks(baseline: _Baseline, answers: Array, differs: Array) -> Array:
    """Return the mask `differs` without the results whose answer a run across a brink comes near.

    Past a cancelled sum the results are noise, so only the size of the jump counts. Past a tie they must match.
    """
    rows = np.flatnonzero(differs.any(axis=1))
    differing = baseline.take(rows)
    answers = answers[rows]
    gap = _distance(differing.results, answers)
    brinks = Brinks(baseline.function)
    explained = np.zeros(gap.shape, bool)
    for ended, results in brinks.results(differing.points, baseline.steps, at_ties=False):
        jump = _distance(differing.results[ended], results)
        is_alike = np.isfinite(results) == np.isfinite(answers[ended])
        explained[ended] |= is_alike & _is_within(gap[ended], jump, _MEASURED_ERROR_MARGIN)
    for ended, results in brinks.results(differing.points, baseline.steps, at_ties=True):
        flipped = _Baseline(baseline.function, differing.points.take(ended), results, baseline.steps)
        if len(ended):
            explained[ended] |= _is_within(
                _distance(results, answers[ended]), _negligible_gap(flipped), _RANDOM_ERROR_MARGIN
            )
    unexplained = differs.copy()
    unexplained[rows] &= ~explained
    return unexplained


def _is_lost(results: Array, gap: Array, error: Array) -> Array:
    """Return where only one side is finite, and the baseline's error is about as large as its result."""
    return np.isinf(gap) & (error > np.abs(results) / _MEASURED_ERROR_MARGIN)


def _spread(baseline: _Baseline, *, may_flip: bool) -> Array:
    """Return how far random rounding errors move each result. It is infinite if they stop the kernel or give NaN.

    Without `may_flip`, branches and other decisions read unperturbed copies of their operands, so none can flip.
    """
    function = baseline.function
    rounded = rounded_values(function)
    if not may_flip:
        function = with_shadows(function, rounded)
    unit_roundoff = baseline.narrowest_format.unit_roundoff
    rng = np.random.default_rng(0)
    spread = np.zeros_like(baseline.results)
    for _ in range(_ERROR_SETS):
        sizes = rng.uniform(_LEAST_ERROR, _GREATEST_ERROR, function.next_id) * rng.choice(
            [-1, 1], function.next_id
        )
        # Opposite errors show a tie from both sides.
        for sign in (1, -1):
            errors = {value: float(sign * unit_roundoff * sizes[value.id]) for value in rounded}
            perturbed = _as_in_other_libraries(with_errors(function, errors), sign * unit_roundoff)
            spread = np.maximum(spread, _distance_from(baseline, perturbed))
    return baseline.metric.moduli(spread)


def _as_in_other_libraries(function: Function, error: float) -> Function:
    """Return the function with the two errors of other libraries that are not small beside their result.

    Near the zeros of lgamma, Python's has an absolute error of a few unit roundoffs. Each call gets another multiple of
    `error`, so that they do not cancel in a difference. SciPy's erfc is 0 where it would be subnormal.
    """
    builder = Builder.extending(function)
    multiples = itertools.count(_LEAST_ERROR)

    def change(instr: Instr) -> list[Instr]:
        if instr.op not in ("lgamma", "erfc"):
            return [instr]
        type_ = instr.value.type
        own = builder.value(type_)
        if instr.op == "lgamma":
            offset = Const(round_to(next(multiples) * error, type_), type_)
            return [replace(instr, result=own), Operation("add", (own, offset), instr.result)]
        is_subnormal = Comparison(
            "lt", (own, Const(type_.format.smallest_normal, type_)), builder.value(BOOL)
        )
        flushed = Select((is_subnormal.value, Const(0.0, type_), own), instr.result)
        return [replace(instr, result=own), is_subnormal, flushed]

    return function.map_instructions(change)


def _distance_from(baseline: _Baseline, perturbed: Function) -> Array:
    """Return how far the results of `perturbed` lie from the baseline's, or infinity at a point where it stops."""
    rows, results = results_of(CpuProgram(perturbed, optimize=False), baseline.points, baseline.steps)
    distance = np.full_like(baseline.results, np.inf)
    distance[rows] = _distance(baseline.results[rows], results)
    return distance


def _first_beyond_baseline_error(baseline: _Baseline, gap: Array, differs: Array) -> tuple[int, int] | None:
    """Return the row and column of the first difference that the baseline's own error does not explain, if any.

    Only the first few differing points are examined. One whose exact value cannot be decided is excused.
    """
    reference = Reference(baseline.function)
    for row in np.flatnonzero(differs.any(axis=1))[:_MOST_EXAMINED]:
        exact = reference.certify(baseline.points.take(np.array([row])), baseline.steps)
        if exact.status[0] == Status.UNDECIDABLE:
            continue
        if exact.valid[0]:
            error = baseline.metric.moduli(_distance(baseline.results[row], exact.values[0]))
        else:
            # Without a finite exact value, there is no error to excuse the gap.
            error = np.zeros_like(baseline.results[row])
        unexplained = differs[row] & ~_is_within(gap[row], error, _MEASURED_ERROR_MARGIN)
        unexplained &= ~_is_lost(baseline.results[row], gap[row], error)
        if unexplained.any():
            return int(row), int(unexplained.argmax())
    return None


def _describe_difference(baseline: _Baseline, answers: Answers, row: int, column: int) -> str:
    """Return a sentence that gives the point's arguments, and the original's and the baseline's result."""
    points = baseline.points
    label = baseline.metric.labels[column]
    # An array that the kernel makes is a parameter in the IR, but no argument of the user's.
    arguments = {
        param.name: points.arrays[param.name] for param in baseline.function.params if not param.made
    }
    return (
        f"At {Points(points.count, arguments).describe(row)}, the original gives "
        f"{label} = {float(answers.values[row, column])!r}, "
        f"and the lab's reading of it {float(baseline.results[row, column])!r}."
    )


def _is_within(gap: Array, error: Array, margin: float) -> Array:
    """Return where the gap is at most `margin` times the error. That product may overflow without a warning."""
    with np.errstate(over="ignore"):
        return gap <= margin * error


def _distance(values: Array, others: Array) -> Array:
    """Return the absolute differences: infinity where only one of two values is finite, and 0 where neither is."""
    with np.errstate(all="ignore"):
        distance = np.nan_to_num(np.abs(values - others), nan=np.inf, posinf=np.inf)
    return np.where(np.isfinite(values) | np.isfinite(others), distance, 0.0)
