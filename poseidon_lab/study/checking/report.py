"""The result of a check, and its text."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.inputs.domain import Domain
from poseidon_lab.options import ErrorOptions
from poseidon_lab.reference.sampling import EXCLUDED, MASKED
from poseidon_lab.solve.scoring import STEPS_FACTOR, Worst, WorstElement
from poseidon_lab.study import tracing
from poseidon_lab.study.checking.measuring import Measurement
from poseidon_lab.study.checking.python_code import PythonCode
from poseidon_lab.study.checking.subjects import ORIGINAL
from poseidon_lab.targets.points import KernelStopped, Points, execute

# A trace of the kernel as written explains other code's error if it shows at least this share of that.
_SHARE_EXPLAINED = 1 / 16
# The labels of the report's lines are padded to this width.
_LABEL_WIDTH = 10


@dataclass(frozen=True, repr=False)
class Check:
    """What `lab.check` has measured. It prints as a report.

    >>> result = lab.check(root, {"b": (10, 20), "k": (1, 2)}, tau=1e-12)
    >>> result.passed, result.checked, result.error < 1e-12, sorted(result.worst_input)
    (True, 'your own Python function', True, ['b', 'k'])
    """

    kernel: str
    # This says which code was run.
    checked: str
    inputs: str
    # Each of these sentences names a limit that was passed, or a point without a finite result.
    failures: tuple[str, ...]
    error: float
    bits: float
    max_ulp: float
    points: int
    # This counts the points that were left out, by reason, beside the `certified` ones that got an exact value.
    skipped: Mapping[str, int]
    certified: int
    # These are the worst point, the label of its worst result, and that result's two values.
    worst_input: Mapping[str, Any]
    worst_output: str
    computed: float
    exact: float
    # These explain the worst point of a check that has failed, and give the line that is to blame.
    cause: str
    line: str
    notes: tuple[str, ...]
    _worst_text: str
    _worst_at_full_size: str

    @property
    def passed(self) -> bool:
        """Whether the error is within every limit."""
        return not self.failures

    def __repr__(self) -> str:
        points = _points(self.points)
        if self._worst_at_full_size:
            points = points.replace("point", "call") + " at full size"
        figures = f"mean relative {self.error:.3g}, {self.bits:.2f} bits, at worst {self.max_ulp:.3g} ULPs"
        rows = [("Checked", self.checked), ("Inputs", self.inputs), ("Error", f"{figures}, on {points}")]
        if self.skipped:
            counts = ", ".join(f"{count:,} {reason}" for reason, count in self.skipped.items())
            rows.append(("Left out", f"{counts}, beside {_points(self.certified)} with an exact value"))
        rows.append(("Worst", self._worst_at_full_size or self._worst_text))
        rows += [("Computed", repr(self.computed)), ("Exact", repr(self.exact))]
        if self._worst_at_full_size and self.cause:
            rows.append(("Traced", f"a window of it, {self._worst_text}"))
        rows += [("Cause", self.cause), ("Source", self.line)]
        rows += [("Note", note) for note in self.notes]
        verdict = "passes." if self.passed else f"fails. {' '.join(self.failures)}"
        lines = [f"  {label + ':':{_LABEL_WIDTH}}{text}" for label, text in rows if text]
        return "\n".join([f"{self.kernel} {verdict}", *lines])


def _points(count: int) -> str:
    return "1 point" if count == 1 else f"{count:,} points"


class CheckFailed(AssertionError):
    """The error of a check has passed a limit. Its message is the report, and its `result` is the `Check`.

    >>> try:
    ...     lab.check(root, {"b": 1e9, "k": 1.0}, max_ulp=4)
    ... except lab.CheckFailed as failure:
    ...     print(failure.result.computed, failure.result.exact, failure.result.cause)
    0.0 -1e-09 Cancellation in ...
    """

    def __init__(self, result: Check) -> None:
        super().__init__(result)
        self.result = result


def report_on(
    measurement: Measurement, failures: Sequence[str], errors: ErrorOptions, notes: Sequence[str]
) -> Check:
    domain = measurement.subject.domain
    figures = measurement.figures
    worst = figures.worst
    assert worst
    arrays = {name: array for name, array in worst.point.arrays.items() if name not in domain.output_shapes}
    point = Points(1, arrays)
    where = point.describe(0) if worst.output == "result" else f"{point.describe(0)}, in {worst.output}"
    computed, stop = _computed_at(measurement, worst)
    cause, line = _cause_at(measurement, worst, errors) if failures else ("", "")
    result = Check(
        kernel=domain.kernel.name,
        checked=measurement.subject.title,
        inputs=str(domain),
        failures=tuple(failures),
        error=figures.score.relative,
        bits=figures.score.bits,
        max_ulp=figures.score.max_ulp,
        points=figures.points,
        skipped=_skipped(measurement),
        certified=measurement.sample.points.count,
        worst_input=point.at(0),
        worst_output=worst.output,
        computed=computed,
        exact=_exact_at(measurement, worst),
        cause=f"{stop} {cause}".strip(),
        line=line,
        notes=tuple(notes),
        _worst_text=where,
        _worst_at_full_size=figures.worst_at_full_size,
    )
    return _at_full_size(result, domain, figures.worst_element) if figures.worst_element else result


def _at_full_size(result: Check, domain: Domain, worst: WorstElement) -> Check:
    """Put the worst element of the real calls in the place of the worst window's. Only its cause is a window's."""
    assert domain.surrogate and domain.surrogate.calls
    calls = domain.surrogate.calls
    arguments = {}
    for name in result.worst_input:
        value = calls.column(name)[worst.call]
        arguments[name] = f"<array of shape {value.shape}>" if value.ndim else value.item()
    return replace(
        result,
        worst_input=arguments,
        worst_output=worst.output,
        computed=worst.computed,
        exact=worst.expected,
    )


def _skipped(measurement: Measurement) -> dict[str, int]:
    """Count the points that were left out. The draws that a condition rejects are not the user's points."""
    skipped = Counter(measurement.sample.skipped)
    if measurement.subject.domain.rows is None:
        del skipped[EXCLUDED], skipped[MASKED]
    # These rows had no exact value sought, and the compiled reference has none for them that it is sure of.
    skipped["invalid or untried"] = measurement.rows_without_error()
    return dict(+skipped)


def _computed_at(measurement: Measurement, worst: Worst) -> tuple[float, str]:
    """Return the worst result, or NaN and a sentence if the code raises or stops there."""
    program = measurement.program
    if isinstance(program, PythonCode):
        program.first_error = ""
    try:
        outputs = execute(program, worst.point, STEPS_FACTOR * measurement.sample.steps)
    except KernelStopped as stop:
        return math.nan, f"It stops: {stop}"
    if isinstance(program, PythonCode) and program.first_error:
        error = program.first_error.rstrip(".")
        kind, _, misfit = error.partition(": ")
        if kind == LabError.__name__:
            return math.nan, f"Its results do not fit: {misfit}."
        return math.nan, f"It raises {error}."
    return float(np.hstack(outputs)[0, measurement.metric.labels.index(worst.output)]), ""


def _exact_at(measurement: Measurement, worst: Worst) -> float:
    exact = measurement.sampler.reference.certify(worst.point, STEPS_FACTOR * measurement.sample.steps)
    return float(exact.values[0, measurement.metric.labels.index(worst.output)])


def _cause_at(measurement: Measurement, worst: Worst, errors: ErrorOptions) -> tuple[str, str]:
    """Return the explanation of a trace at the worst point, and the source line that it blames."""
    subject = measurement.subject
    body = subject.domain.kernel.body
    if isinstance(subject.traced, str):
        return subject.traced, ""
    try:
        trace = tracing.trace(
            subject.traced or body, worst.point, 0, original=body, weights=errors.weights, output=worst.output
        )
    except LabError as refusal:
        return f"The point cannot be traced. {refusal}", ""
    if subject.python and not trace.ulps >= _SHARE_EXPLAINED * worst.ulps:
        whose = "Python or its libraries" if subject.title == ORIGINAL else "the replacement"
        return (
            f"The kernel as written is {trace.ulps:.3g} ULPs off there, so the error is that of {whose}.",
            "",
        )
    explanation = trace.explanation
    if subject.python and subject.title != ORIGINAL:
        explanation = f"The original is {trace.ulps:.3g} ULPs off there. {explanation}"
    location = trace._blamed_location
    if location is None:
        return explanation, ""
    return explanation, f"{location}: {location.text.strip()}" if location.text else str(location)
