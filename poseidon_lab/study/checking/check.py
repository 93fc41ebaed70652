"""`lab.check`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from poseidon_lab.calls.pausing import Pausable, originals_only
from poseidon_lab.errors import LabError, collected_warnings, warn
from poseidon_lab.frontends.partial.signatures import name_of
from poseidon_lab.options import ErrorOptions, check_count
from poseidon_lab.reference.sampling import NoExactValue
from poseidon_lab.solve.picking import Targets
from poseidon_lab.study.checking import subjects
from poseidon_lab.study.checking.measuring import Measurement, limits_of, measure
from poseidon_lab.study.checking.report import Check, CheckFailed, report_on
from poseidon_lab.study.checking.subjects import Subjects


def check(
    kernel: Any,
    inputs: Any = None,
    *,
    tau: float | None = None,
    max_ulp: float | None = None,
    implementation: Callable[..., Any] | None = None,
    weights: Sequence[float] | None = None,
    atol: float | None = None,
    where: Callable[..., Any] | None = None,
    launch: Any = None,
    seed: int = 0,
) -> Check:
    """Measure a kernel's error, and raise `CheckFailed` if it passes a limit. Nothing is searched.

    `tau` limits the mean relative error, and `max_ulp` the worst error that an attack finds. A NaN, an infinity or an
    exception at a valid point always fails. `kernel`, `inputs` and the other keywords are as in `explore`. Of a Python
    function, the results of the function itself are checked. `kernel` may also be a `Choice`, or a study or its file,
    which stands for its latest pick. Those have their own inputs.

    With `implementation`, the results of that callable are held against the kernel's exact values. It is called as the
    kernel's Python function is, or else with the kernel's arguments in order.

    >>> lab.check(root, {"b": lab.log_uniform(10, 1e10), "k": (1, 2)}, tau=1e-12)
    Traceback (most recent call last):
    poseidon_lab...CheckFailed: quadratic_root fails. The mean relative error is 0.2..., above tau=1e-12...
    >>> def stable(b, k):
    ...     return -2 * k / (b + np.sqrt(b * b - 4 * k))
    >>> lab.check(root, {"b": lab.log_uniform(10, 1e10), "k": (1, 2)}, max_ulp=4, implementation=stable).passed
    True
    """
    # pytest leaves a frame with this variable out of its tracebacks.
    __tracebackhide__ = True
    if tau is None and max_ulp is None:
        raise LabError("A check needs a limit: tau= for the mean relative error, or max_ulp= for the worst.")
    limits = limits_of(tau, max_ulp)
    check_count("seed", seed, least=0)
    if implementation is not None and not callable(implementation):
        raise LabError(f"implementation= must be a function, not a {type(implementation).__name__}.")

    errors = ErrorOptions(weights, atol)
    with originals_only():
        if choice := subjects.choice_in(kernel):
            own = choice._state.request.options.errors
            errors = ErrorOptions(
                own.weights if weights is None else weights, own.atol if atol is None else atol
            )
            found = subjects.of_choice(choice, inputs, where, seed)
        else:
            found = subjects.of_kernel(kernel, inputs, where, launch, seed)
        if implementation is not None:
            found = _with_implementation(found, implementation)
        # A choice warns of points outside its guards, which are slower and no less right.
        with collected_warnings():
            result, gaps = _judged(found, limits, errors, seed)
    if not result.passed:
        raise CheckFailed(result)
    if gaps:
        warn(f"{result.kernel} passes, but not on all of its inputs. {' '.join(gaps)}", stacklevel=2)
    return result


def _with_implementation(found: Subjects, implementation: Callable[..., Any]) -> Subjects:
    if isinstance(implementation, Pausable):
        raise LabError(
            "What a function under lab.optimize runs depends on its cache, so no check of it would be repeatable. "
            f"Check its choice, as in lab.check({name_of(implementation)}.study, tau=1e-9)."
        )
    title = f"the replacement {name_of(implementation)}, against the original's exact values"
    changed = [
        replace(subject, title=title, python=implementation, program=None, traced=None)
        for subject in found.subjects
    ]
    return replace(found, subjects=changed)


def _judged(found: Subjects, limits: Targets, errors: ErrorOptions, seed: int) -> tuple[Check, list[str]]:
    """Return the report on the subject that does worst, and sentences on the inputs that were not checked."""
    measurements = []
    without_valid_point = []
    for subject in found.subjects:
        try:
            measurements.append(measure(subject, errors, seed))
        except NoExactValue as error:
            without_valid_point.append(error)
    if not measurements:
        raise without_valid_point[0]

    def badness(measurement: Measurement) -> tuple[int, float]:
        score = measurement.figures.score
        return len(measurement.misses(limits)), score.max_ulp if limits.tau is None else score.relative

    worst = max(measurements, key=badness)
    gaps = list(dict.fromkeys(gap for measurement in measurements for gap in measurement.gaps()))
    if found.calls_left_out:
        gaps.append(
            f"{found.calls_left_out:,} calls were not checked, since there are too many kinds and shapes."
        )
    notes = [*worst.subject.remarks, *gaps, *map(str, without_valid_point)]
    if len(measurements) > 1:
        notes.append(
            f"The calls are of {len(measurements)} kinds or shapes, each of which is held to the limits. "
            "These figures are those of the worst."
        )
    if worst.subject.domain.surrogate and not worst.figures.worst_at_full_size:
        notes.append("The figures are those of small windows of the calls.")
    return report_on(worst, worst.misses(limits), errors, notes), gaps
