"""Confirms a choice on the real calls, where the study was explored on small windows of them.

An error may grow with the size, as that of a long sum does. Arb is far too slow here, so the reference is the kernel in
double-double arithmetic. Its uncertainty is the larger of two figures: how far noise moves it at full size, and how far
it is from the exact values on the windows. The interval of the mean error allows for that.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from poseidon_lab.ir.function import Function
from poseidon_lab.ir.types import Array
from poseidon_lab.profiling.metering import is_within_work
from poseidon_lab.progress import pulse
from poseidon_lab.reference.beyond_range import exact_outputs, product_leaves_range
from poseidon_lab.reference.large import LargeReference
from poseidon_lab.reference.metrics import Metric
from poseidon_lab.reference.sampling import Sample
from poseidon_lab.solve.confirmation.population import LIBRARY_NOISE
from poseidon_lab.solve.scoring import (
    STEPS_FACTOR,
    Figures,
    Score,
    WorstElement,
    at_doubling_ranks,
    errors_of,
)
from poseidon_lab.targets.points import MAX_STEPS, KernelStopped, Points, Program, execute

# Errors are worked out for this many elements at a time, since each takes a dozen temporary numbers.
_ELEMENTS_PER_PART = 2**16
# An error counts as measured if it is at least this many times the reference's uncertainty.
_RESOLUTION = 2
# The reference copies the arrays that it writes, in loops that the kernel itself does not have.
_STEPS_FOR_COPIES = 2**26
# Calls get exact values only up to this much work in all, which a million exponentials stay within.
_MOST_EXACT_WORK = 2**27


class _Part(NamedTuple):
    """Some elements of a call's outputs, with a metric whose weights are their shares of the whole call's."""

    outputs: slice
    columns: slice
    metric: Metric

    def of(self, outputs: Sequence[Array]) -> list[Array]:
        return [output[:, self.columns] for output in outputs[self.outputs]]


@dataclass
class _Difference:
    """How far one call's outputs are from the reference's. The means are weighted as the study's metric says."""

    relative: float = 0.0
    # This is the part of `relative` that comes from elements which are more than one ULP off.
    beyond_one_ulp: float = 0.0
    bits: float = 0.0
    ulps: float = 0.0
    # This is the position of the output with the most ULPs, and that of the element in it.
    worst: tuple[int, int] = (0, 0)
    # These are that element's value and the reference's.
    worst_values: tuple[float, float] = (math.nan, math.nan)
    # This is the share of the elements that are finite although the reference's are not, and so cannot be judged.
    unknown: float = 0.0
    fails: bool = False


class _Answers(NamedTuple):
    """What one reference gives for the calls."""

    outputs: list[list[Array]]
    # This is the share of the elements that are not finite. Double-double has no more range than binary64.
    missing: float
    # This is its mean relative error where the exact values are known.
    error_on_windows: float
    # This is the mean relative change of its outputs when errors of the size of its own are put in.
    moved_by_noise: float

    @property
    def uncertainty(self) -> float:
        return max(self.error_on_windows, self.moved_by_noise)


class FullSize:
    """Confirms the choices of one study on the same calls.

    `sample` and `metric` are those that the windows are scored with. `rewritten` gives the kernel in its most
    accurate algebraic forms, which serve as the reference where the kernel as written cancels too much, or overflows.
    """

    def __init__(
        self,
        function: Function,
        calls: Points,
        sample: Sample,
        metric: Metric,
        rewritten: Callable[[], list[Function]],
    ) -> None:
        self._function = function
        self._calls = [calls.take(slice(row, row + 1)) for row in range(calls.count)]
        self._sample = sample
        self._metric = metric
        self._rewritten = rewritten

    def confirmed(self, program: Program, small: Figures, *, has_every_call: bool) -> Figures:
        """Return the program's figures on the calls, given those on the windows.

        Where the reference is too coarse to measure the error, the windows' score stays, and only the interval grows.
        """
        expected, uncertainty = self._expected_in_any_range
        if expected is None:
            return replace(small, interval=(small.interval[0], 1.0))
        differences = [self._run(program, call, outputs) for call, outputs in zip(self._calls, expected)]
        errors = np.array([each.relative for each in differences])
        error = float(errors.mean())
        uncertainty += float(np.mean([each.unknown for each in differences]))
        lo = max(0.0, error - uncertainty)
        hi = min(1.0, error + uncertainty)
        failures = [call.describe(0) for call, each in zip(self._calls, differences) if each.fails]
        figures = replace(
            small,
            failure=next(iter(failures), small.failure),
            largest=at_doubling_ranks(np.sort(errors)[::-1] + uncertainty),
        )
        is_measured = error >= _RESOLUTION * uncertainty
        # A reference that is not always right may itself be one ULP off, which a few numbers do not average out.
        if uncertainty > 0 and not self._function.buffers and max(each.ulps for each in differences) == 1:
            is_measured = False
        if not is_measured or not has_every_call:
            lo = min(lo, small.interval[0])
            hi = max(hi, small.score.relative if has_every_call else small.interval[1])
        if not is_measured:
            return replace(figures, interval=(lo, hi))
        number, worst = max(enumerate(differences), key=lambda pair: pair[1].ulps)
        bits = float(np.mean([each.bits for each in differences]))
        figures = replace(
            figures, score=Score(error, bits, worst.ulps), points=len(errors), interval=(lo, hi)
        )
        label = self._label(self._calls[number], *worst.worst)
        return replace(
            figures,
            worst_at_full_size=self._describe(self._calls[number], label),
            worst_element=WorstElement(number, label, *worst.worst_values),
        )

    @cached_property
    def _expected(self) -> tuple[list[list[Array]] | None, float]:
        """The reference's outputs for each call, or None if it fails, and its uncertainty as a mean relative error."""
        best = self._answers(LargeReference(self._function))
        # Noise that shows at all is a warning, since the roundings of a long sum add up to more than its terms' noise.
        is_doubtful = best.missing > 0 or best.error_on_windows > LIBRARY_NOISE or best.moved_by_noise > 0
        if is_doubtful and (forms := self._rewritten()):
            shortest = self._answers(LargeReference(min(forms, key=lambda form: len(form.definition))))
            best = min(best, shortest, key=lambda answers: (answers.missing, answers.uncertainty))
        if best.missing == 1:
            return None, 1.0
        return best.outputs, best.uncertainty

    def _answers(self, reference: LargeReference) -> _Answers:
        outputs = []
        moves = []
        try:
            for call in self._calls:
                outputs.append(reference.outputs(call, MAX_STEPS))
                disturbed = reference.outputs(call, MAX_STEPS, with_noise=True)
                # The least noise moves a result by one ULP if it is a tie, as the sum of two floats often is.
                moves.append(self._difference(disturbed, outputs[-1]).beyond_one_ulp)
        except KernelStopped:
            return _Answers([], missing=1.0, error_on_windows=1.0, moved_by_noise=1.0)
        arrays = [output for of_call in outputs for output in of_call]
        elements = sum(array.size for array in arrays)
        missing = 1 - sum(np.count_nonzero(np.isfinite(array)) for array in arrays) / elements
        return _Answers(outputs, float(missing), self._error_on_windows(reference), float(np.mean(moves)))

    def _error_on_windows(self, reference: LargeReference) -> float:
        sample = self._sample
        try:
            outputs = reference.outputs(sample.points, STEPS_FACTOR * sample.steps + _STEPS_FOR_COPIES)
        except KernelStopped:
            return 1.0
        return float(errors_of(outputs, sample.points, sample.exact.values, self._metric).relative.mean())

    @cached_property
    def _expected_in_any_range(self) -> tuple[list[list[Array]] | None, float]:
        """The same as `_expected`, but from Arb if the calls leave the range of double-double and are short enough."""
        expected, _ = self._expected
        function = self._function
        is_finite = expected is not None and all(
            np.isfinite(each).all() for of_call in expected for each in of_call
        )
        if is_finite and not any(
            product_leaves_range(function, call, _MOST_EXACT_WORK) for call in self._calls
        ):
            return self._expected
        if not is_within_work(function, self._calls, _MOST_EXACT_WORK):
            return self._expected
        exact = exact_outputs(function, self._calls, _MOST_EXACT_WORK)
        return self._expected if exact is None else (exact, 0.0)

    def _run(self, program: Program, call: Points, expected: Sequence[Array]) -> _Difference:
        """Run the program on a call. If it stops, its results count as NaN, which is as wrong as can be."""
        try:
            outputs = execute(program, call)
        except KernelStopped:
            return _Difference(relative=1.0, bits=64.0, ulps=2.0**64, fails=True)
        return self._difference(outputs, expected)

    def _difference(self, outputs: Sequence[Array], expected: Sequence[Array]) -> _Difference:
        found = _Difference()
        for part in self._parts(expected):
            pulse()
            got = part.of(outputs)
            exact = np.hstack(part.of(expected), dtype=np.float64)
            has_reference = np.isfinite(exact[0])
            is_finite = np.isfinite(np.hstack(got)[0])
            weights = np.where(has_reference, part.metric.weights, 0.0)
            if not has_reference.all():
                # Such an element must not reach a norm that it shares with others.
                exact = np.where(has_reference, exact, 0.0)
                got = _zeroed_unless(has_reference, got)
            errors = part.metric.errors(got, exact)
            found.relative += float((errors["relative"][0] * weights).sum())
            found.beyond_one_ulp += float((errors["relative"][0] * weights)[errors["ulps"][0] > 1].sum())
            found.bits += float((errors["bits"][0] * weights).sum())
            found.unknown += float(part.metric.weights[is_finite & ~has_reference].sum())
            found.fails |= bool(weights[~is_finite].any())
            ulps = np.where(weights > 0, errors["ulps"][0], 0.0)
            if ulps.max() > found.ulps:
                found.ulps = float(ulps.max())
                found.worst = self._place(part, int(ulps.argmax()))
        position, element = found.worst
        if expected[position].size:
            found.worst_values = float(outputs[position][0, element]), float(expected[position][0, element])
        return found

    def _place(self, part: _Part, column: int) -> tuple[int, int]:
        """Return the position of the output that a part's column belongs to, and that of the element in it."""
        if part.outputs.start < len(self._function.results):
            return column, 0
        return part.outputs.start, part.columns.start + column

    def _parts(self, outputs: Sequence[Array]) -> Iterator[_Part]:
        """Cut a call's outputs into parts: first the return values, and then pieces of each buffer."""
        metric = self._metric
        count = len(self._function.results)
        if count:
            real_parts = tuple(column for column in metric.real_parts if column < count)
            of_numbers = Metric((), metric.weights[:count], metric.atol[:count], metric.types[:count])
            yield _Part(slice(0, count), slice(0, 1), replace(of_numbers, real_parts=real_parts))
        first_column = count
        for position, buffer in enumerate(self._function.buffers, count):
            in_window = slice(first_column, first_column + self._sample.points.arrays[buffer.name][0].size)
            first_column = in_window.stop
            size = outputs[position].size
            if size and in_window.start < in_window.stop:
                yield from self._pieces(buffer.name, position, in_window, outputs)

    def _pieces(
        self, name: str, position: int, in_window: slice, outputs: Sequence[Array]
    ) -> Iterator[_Part]:
        """Cut the buffer at `position` into parts. `in_window` has its columns in the metric of the windows."""
        metric = self._metric
        size = outputs[position].size
        is_normwise = position in metric.normwise
        is_complex = name in self._function.complex_results.buffers
        used = size
        if extents := self._function.true_extents.get(name):
            numbers = math.prod(int(outputs[each].item()) for each in extents)
            used = max(numbers, 1) * (2 if is_complex else 1)
        step = size if is_normwise else _ELEMENTS_PER_PART
        for start in range(0, size, step):
            length = min(step, size - start)
            of_piece = Metric(
                labels=(),
                weights=np.full(length, metric.weights[in_window].sum() / used),
                atol=np.full(length, metric.atol[in_window.start]),
                types=(metric.types[position],),
                normwise=(0,) if is_normwise else (),
                real_parts=tuple(range(0, length, 2)) if is_complex else (),
            )
            yield _Part(slice(position, position + 1), slice(start, start + length), of_piece)

    def _label(self, call: Points, position: int, element: int) -> str:
        """Spell one element of a call's outputs."""
        function = self._function
        if position < len(function.results):
            return self._metric.labels[position]
        name = function.buffers[position - len(function.results)].name
        index = np.unravel_index(element, call.arrays[name].shape[1:])
        return f"{name}[{', '.join(map(str, index))}]"

    def _describe(self, call: Points, label: str) -> str:
        """Spell a call's arguments, and the label of one element of its outputs."""
        text = call.passed_to(self._function).describe(0)
        return text if label == "result" else f"{text}, in {label}"


def _zeroed_unless(is_kept: Array, outputs: Sequence[Array]) -> list[Array]:
    """Return the outputs with zeros where `is_kept`, which runs over all their columns, is False."""
    masks = np.split(is_kept, np.cumsum([output.shape[1] for output in outputs])[:-1])
    return [np.where(mask, output, output.dtype.type(0)) for mask, output in zip(masks, outputs)]
