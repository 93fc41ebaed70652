"""The error that Poseidon finds in a candidate, and the rules by which it drops one.

Poseidon does not run the program to judge a candidate. It draws each input of a subgraph independently within its
profiled range, and compares the candidate with the exact value at those samples. It drops a rewrite that

- is not finite at a sample where the exact value is,
- has no right digit at too many of the samples where the code as written has one, or
- has an `if` with an arm that too few samples reach.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from poseidon_lab.candidates.change import Edit
from poseidon_lab.ir.edits import Replacement, typed_operations
from poseidon_lab.ir.emulation import emulated_expr
from poseidon_lab.ir.expr import Expr, converted
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.ir.types import F32, F64, Array
from poseidon_lab.ir.values import Value
from poseidon_lab.options import UPSTREAM_SAMPLES
from poseidon_lab.profiling import upstream_sampler
from poseidon_lab.profiling.profile import Profile
from poseidon_lab.reference.exact import exact_values
from poseidon_lab.targets.arrays import evaluate
from poseidon_lab.upstream.arms import MIN_ARM_SAMPLES, samples_by_arm
from poseidon_lab.upstream.gpu_roots import approximate_root, approximated_roots

# Poseidon's default for -poseidon-max-broken-share.
_MAX_BROKEN_SHARE = 0.01

NOT_FINITE = "it is not finite at one of upstream's samples"


@dataclass(frozen=True)
class Verdict:
    """What Poseidon makes of a rewrite."""

    # The mean absolute error.
    error: float
    # The reasons to drop the rewrite. It is kept if there are none.
    objections: tuple[str, ...] = ()


class SampledSubgraph:
    """A subgraph with the very samples that Poseidon draws for it. Every error here is absolute."""

    def __init__(self, subgraph: Subgraph, profile: Profile, count: int = UPSTREAM_SAMPLES) -> None:
        self._subgraph = subgraph
        self._profile = profile
        self._count = count
        # A column of samples for each input, by its name.
        self._samples = upstream_sampler.draw(subgraph, profile, count)
        self._exact_by_output: dict[Value, Array] = {}

    @cached_property
    def _written(self) -> dict[Value, Expr]:
        return typed_operations(self._subgraph, {})

    @cached_property
    def why_unpriced(self) -> str:
        """The reason why Poseidon drops every candidate of this subgraph, or an empty string."""
        if not any(len(column) for column in self._samples.values()):
            return "an input's profiled range is empty or unbounded"
        for output in self._subgraph.outputs:
            if np.isnan(_computed(output, self._written[output], self._samples)).all():
                return "the code as written gives NaN at every one of upstream's samples"
        return ""

    def written_error(self, output: Value) -> float:
        """Return the mean error of an output as written, or 0 if Poseidon cannot price this subgraph."""
        if self.why_unpriced:
            return 0.0
        return _mean(self._errors(output, self._written[output]))

    def retyped_error(self, output: Value, retyping: Edit, *, on_gpu: bool) -> float:
        """Return the mean error of an output after a precision change, with approximate square roots if `on_gpu`.

        The error is infinite if the new formats give an infinity or NaN, so that the solver never selects them.
        """
        exprs = typed_operations(self._subgraph, retyping.formats)
        # `evaluate` does not compute a node whose values are in `known`, so the approximate roots are put there.
        known: dict[Expr, Array] = {}
        if on_gpu:
            for root in approximated_roots(retyping):
                node = emulated_expr(exprs[root])
                radicand = evaluate(node.args[0], self._samples, F32, known)
                known[node] = approximate_root(radicand)
        values = _computed(output, exprs[output], self._samples, known)
        exact = self._exact(output)
        if not np.isfinite(values[np.isfinite(exact)]).all():
            return math.inf
        return _mean(_distance(exact, values))

    def is_finite(self, output: Value, expr: Expr) -> bool:
        """Whether an expression for the output is finite at every sample where the exact value is finite.

        If Poseidon cannot price this subgraph, there is nothing to test, and the answer is True.
        """
        if self.why_unpriced:
            return True
        not_finite = ~np.isfinite(_computed(output, expr, self._samples))
        if not not_finite.any():
            return True
        # Exact values are slow, so they are computed only at the samples where the expression is not finite.
        failing = {name: column[not_finite] for name, column in self._samples.items()}
        return not np.isfinite(self._exact_at(output, failing)).any()

    def overflows(self, retyping: Edit) -> bool:
        """Whether a precision change makes some output infinite or NaN at a sample where its exact value is finite."""
        exprs = typed_operations(self._subgraph, retyping.formats)
        return not all(self.is_finite(output, exprs[output]) for output in self._subgraph.outputs)

    def verdict(self, replacement: Replacement) -> Verdict:
        """Return the error that Poseidon finds in a rewrite, and each of Poseidon's reasons to drop the rewrite.

        The error of a rewrite with an `if` is at least what it would be if every sample took the worst arm.
        """
        if self.why_unpriced:
            return Verdict(0.0, (self.why_unpriced,))
        output = replacement.output
        errors = self._errors(output, replacement.expr)
        written_errors = self._errors(output, self._written[output])
        objections = []
        if not self.is_finite(output, replacement.expr):
            objections.append(NOT_FINITE)
        if _breaks_too_many(errors, written_errors, self._exact(output)):
            objections.append("it has no right digit at over 1% of upstream's samples")
        error = _mean(errors)
        for arm in samples_by_arm(replacement.expr, self._samples, self._count, self._draw_again):
            if arm.count < MIN_ARM_SAMPLES:
                objections.append(f"upstream finds under {MIN_ARM_SAMPLES} samples in one of its arms")
                break
            error = max(error, _mean(written_errors) + self._added_error(replacement, arm.samples))
        return Verdict(error, tuple(objections))

    def _added_error(self, replacement: Replacement, samples: dict[str, Array]) -> float:
        """Return by how much a rewrite's error exceeds that of the code as written, on average over `samples`."""
        output = replacement.output
        exact = self._exact_at(output, samples)
        rewritten = _distance(exact, _computed(output, replacement.expr, samples))
        written = _distance(exact, _computed(output, self._written[output], samples))
        return _mean(rewritten - written)

    def _draw_again(self, round_number: int) -> dict[str, Array]:
        """Return a further set of samples of the same size. Poseidon adds the number of the round to its seed."""
        seed = upstream_sampler.SEED + round_number
        return upstream_sampler.draw(self._subgraph, self._profile, self._count, seed)

    def _errors(self, output: Value, expr: Expr) -> Array:
        """Return the expression's error at each sample, which is NaN where the computed or the exact value is NaN."""
        return _distance(self._exact(output), _computed(output, expr, self._samples))

    def _exact(self, output: Value) -> Array:
        if output not in self._exact_by_output:
            self._exact_by_output[output] = self._exact_at(output, self._samples)
        return self._exact_by_output[output]

    def _exact_at(self, output: Value, samples: dict[str, Array]) -> Array:
        """Return the output's exact values at `samples`. Poseidon rounds them to binary64, whatever the format."""
        return exact_values(self._subgraph.expressions[output], samples, F64)


def _computed(
    output: Value, expr: Expr, samples: Mapping[str, Array], known: dict[Expr, Array] | None = None
) -> Array:
    """Evaluate a typed expression in floating point, and convert the result to the output's format.

    A node whose values are in `known` is not computed again.
    """
    return evaluate(emulated_expr(converted(expr, output.type)), samples, output.type, known)


def _breaks_too_many(errors: Array, written_errors: Array, exact: Array) -> bool:
    """Whether a rewrite has no right digit at too many of the samples where the code as written has one."""
    magnitude = np.abs(exact)
    was_sound = written_errors < magnitude
    is_broken = errors >= magnitude
    return bool((was_sound & is_broken).sum() > _MAX_BROKEN_SHARE * was_sound.sum())


def _distance(exact: Array, values: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.abs(exact - values)


def _mean(errors: Array) -> float:
    """Return the mean of the errors that are not NaN, or 0 if there are none."""
    kept = errors[~np.isnan(errors)]
    if not len(kept):
        return 0.0
    with np.errstate(all="ignore"):
        return float(kept.mean())
