"""Measures the error of a subject as a pick is confirmed: on a sample, on many more points, and under attack."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from poseidon_lab.calls.running import OutOfTime
from poseidon_lab.errors import LabError
from poseidon_lab.options import ErrorOptions
from poseidon_lab.products.exploring import KernelProducts, find_products, sampler_for
from poseidon_lab.reference.metrics import Metric, metric_for
from poseidon_lab.reference.sampling import EXCLUDED, MASKED, Sample, Sampler
from poseidon_lab.solve.confirmation.confirmer import Confirmer
from poseidon_lab.solve.confirmation.full_size import FullSize
from poseidon_lab.solve.intervals import sample_interval
from poseidon_lab.solve.picking import Targets
from poseidon_lab.solve.scoring import STEPS_FACTOR, Figures, Score, errors_at
from poseidon_lab.study.checking.python_code import MOST_SECONDS, PythonCode, python_code
from poseidon_lab.study.checking.subjects import Subject, as_written
from poseidon_lab.study.state import StudyState
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import Program

# This many drawn points get exact values, and so do this many rows of data, unless that takes too much work.
_SAMPLED_POINTS = 4096
_SAMPLED_ROWS = 2**14
# The mean is then estimated on this many drawn points, and on all the rows of any data. Each takes about a second.
_MOST_DRAWN_POINTS = 2**18
# Python is called at most this often for those, and for this many operations in all, which take some seconds.
_MOST_DRAWN_CALLS = 2**13
_MOST_CALLS_ON_DATA = 2**17
_MOST_PYTHON_OPERATIONS = 2**23
# The reference leaves a few rows in doubt. Data counts as checked if the error is known at this share of its rows.
_NEARLY_ALL = 0.9
# The profile only has to tell how much work a call is.
_PROFILED_POINTS = 64
# This keeps the sample's random numbers apart from all others that come from the seed.
_STREAM = 13


def limits_of(tau: float | None, max_ulp: float | None) -> Targets:
    """Return the limits. Raise a LabError for a tau that nothing could miss, which is mostly a lost minus sign."""
    limits = Targets(tau, max_ulp)
    if tau is not None and tau > 1:
        raise LabError(
            f"tau={tau:g} allows any result, since a relative error counts as at most 1. Give one such as 1e-9."
        )
    return limits


@dataclass(frozen=True, eq=False)
class Measurement:
    subject: Subject
    program: Program
    sampler: Sampler
    sample: Sample
    metric: Metric
    figures: Figures

    def misses(self, limits: Targets) -> list[str]:
        """Return a sentence for each limit that the figures pass. A result that is not finite passes every limit."""
        score = self.figures.score
        sentences = []
        if self.figures.failure:
            sentences.append(
                f"There is no finite result at {self.figures.failure}, where the exact value is finite."
            )
        # The tests are negated so that a NaN fails them.
        if limits.tau is not None and not score.relative <= limits.tau:
            sentences.append(f"The mean relative error is {score.relative:.3g}, above tau={limits.tau:g}.")
        if limits.max_ulp is not None and not score.max_ulp <= limits.max_ulp:
            sentences.append(
                f"The worst error is {score.max_ulp:.3g} ULPs, above max_ulp={limits.max_ulp:g}."
            )
        return sentences

    def rows_without_error(self) -> int:
        """Count the rows of data that the figures leave out, and that are not among the sample's skipped points."""
        domain = self.subject.domain
        if domain.surrogate or not domain.rows:
            return 0
        return domain.rows - self.figures.points - (self.sample.skipped.total() - self.sample.skipped[MASKED])

    def gaps(self) -> Iterator[str]:
        """Yield a sentence for each part of the user's inputs that the figures do not cover."""
        domain = self.subject.domain
        if surrogate := domain.surrogate:
            if surrogate.calls is None:
                yield "A stored study does not hold large calls, so only small windows of them were checked."
            elif surrogate.reduced_to:
                yield f"The call is too long to check whole, so the figures rest on {surrogate.reduced_to}."
            elif (
                not self.figures.worst_at_full_size
                and self.figures.interval[1] == 1 > self.figures.score.relative
            ):
                yield "The call has no reference values at full size, so only small windows of it were checked."
            elif not surrogate.has_every_call:
                yield f"The calls are large, so only {surrogate.calls.count} of them were checked at full size."
        elif domain.rows and not self.figures.failure:
            skipped = self.sample.skipped
            tried = self.sample.points.count + skipped.total() - skipped[MASKED]
            # The rows without exact values are taken to be valid and allowed as often as the others are.
            expected = (
                (domain.rows - skipped[EXCLUDED]) * self.sample.points.count / (tried - skipped[EXCLUDED])
            )
            if tried < domain.rows and self.figures.points < _NEARLY_ALL * expected:
                yield f"The error is known at only {self.figures.points:,} of the {domain.rows:,} rows of data."


def measure(subject: Subject, errors: ErrorOptions, seed: int) -> Measurement:
    """Measure the subject. Raise a LabError if it has no valid point."""
    domain = subject.domain
    kernel = domain.kernel
    sampler = sampler_for(domain)
    sample = subject.sample or _drawn(sampler, seed)
    products = find_products(kernel, sample.points)
    metric = metric_for(kernel.body, sample.points, errors.weights, errors.atol, products.results)
    if not metric.weights.any():
        raise LabError(
            f"The results of {kernel.name} are empty for these inputs, so there is nothing to check."
        )
    try:
        program = subject.program or CpuProgram(kernel.body, optimize=domain.surrogate is not None)
        if subject.python:
            program = python_code(subject.python, kernel, sample.points)
        figures = _on_the_sample(program, sample, metric)
        # A failure decides the check, and a matrix product has the evidence of its many elements.
        if not (figures.failure or metric.normwise or subject.sample):
            figures = _confirmer(program, sampler, sample, metric, products, seed).confirmed(program, figures)
        if domain.surrogate and domain.surrogate.calls:
            full_size = FullSize(kernel.body, domain.surrogate.calls, sample, metric, rewritten=list)
            figures = full_size.confirmed(program, figures, has_every_call=domain.surrogate.has_every_call)
    except OutOfTime:
        raise LabError(
            f"{kernel.name} cannot be checked: {subject.title} has not ended after {MOST_SECONDS:.0f} seconds."
        ) from None
    return Measurement(subject, program, sampler, sample, metric, figures)


def measure_original(state: StudyState) -> Measurement:
    """Measure a study's own Python function on the study's inputs."""
    options = state.request.options
    return measure(as_written(state.request.domain), options.errors, options.run.seed)


def _drawn(sampler: Sampler, seed: int) -> Sample:
    rng = np.random.default_rng([seed, _STREAM])
    domain = sampler.domain
    if domain.rows is None:
        return sampler.draw(rng, _SAMPLED_POINTS)
    # A domain with data gives all its rows, however few are asked for.
    rows = domain.draw(rng, 0)
    allowed = sampler.allowed(rows)
    sample = sampler.from_points(allowed.take(rng.permutation(allowed.count)), _SAMPLED_ROWS)
    if allowed.count < rows.count:
        sample.skipped[EXCLUDED] += rows.count - allowed.count
    return sample


def _on_the_sample(program: Program, sample: Sample, metric: Metric) -> Figures:
    """Score the program. Unlike `scoring.score`, this counts a point at which it stops as a failure."""
    errors = errors_at(program, sample.points, sample.exact.values, metric, STEPS_FACTOR * sample.steps)
    worst = errors.worst(metric)
    return Figures(
        score=Score(float(errors.relative.mean()), float(errors.bits.mean()), worst.ulps),
        points=sample.points.count,
        interval=sample_interval(errors.relative),
        worst=worst,
        failure=errors.failure,
    )


def _confirmer(
    program: Program, sampler: Sampler, sample: Sample, metric: Metric, products: KernelProducts, seed: int
) -> Confirmer:
    rows = sampler.domain.rows
    most_points = math.inf if rows else _MOST_DRAWN_POINTS
    most_operations = math.inf
    if isinstance(program, PythonCode) and program.needs_many_calls(sample.points):
        most_points = _MOST_CALLS_ON_DATA if rows else _MOST_DRAWN_CALLS
        most_operations = _MOST_PYTHON_OPERATIONS
    if rows and rows <= sample.points.count + sample.skipped.total() - sample.skipped[MASKED]:
        # Every row has its exact value already.
        most_points = 0
    profile = products.recorder().profile([sample.points.take(slice(_PROFILED_POINTS))])
    return Confirmer(
        sampler, sample, metric, profile, seed, list, most_points=most_points, most_operations=most_operations
    )
