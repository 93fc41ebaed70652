"""The rules by which upstream refuses a rewrite, and the error that it gives one that it keeps."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from poseidon_lab.candidates.change import Edit
from poseidon_lab.candidates.units import Candidate
from poseidon_lab.ir.edits import Replacement, converted, typed_operations
from poseidon_lab.ir.emulation import emulated_expr
from poseidon_lab.ir.expr import Expr, walk
from poseidon_lab.ir.function import Value
from poseidon_lab.ir.instructions import Operation
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.ir.types import F32, F64, Array
from poseidon_lab.profiling import upstream_sampler
from poseidon_lab.profiling.profile import Profile
from poseidon_lab.reference.exact import exact_values
from poseidon_lab.targets.arrays import evaluate

# Upstream's defaults for num-samples, min-arm-samples, arm-search-factor and max-broken-share.
SAMPLES = 1024
_ARM_SAMPLES = 32
_ARM_ROUNDS = 64
_BROKEN_SHARE = 0.01
# Upstream's bound on the relative error of NVIDIA's approximate root: PTX's own, and one more rounding.
_APPROXIMATE_ROOT_ERROR = 2**-22.9 + 2**-24
NOT_FINITE = "it is not finite at one of upstream's samples"


@dataclass(frozen=True)
class Verdict:
    # The mean absolute error.
    error: float
    # The reasons to drop the rewrite.
    objections: tuple[str, ...] = ()


def numbered(candidates: Iterable[Candidate], profile: Profile) -> list[Candidate]:
    """The same candidates, each exportable rewrite with its place in the stand-in's answer as its ordinal.

    G2 counts only the rewrites that it keeps, so one that it would drop gets no ordinal. An export switches
    off the rules on arms and on broken digits. No flag switches off the one on values that are not finite.
    """
    judge_of = cache(lambda subgraph: Judge(subgraph, profile, SAMPLES))
    answers: dict[str, dict[Expr, int]] = defaultdict(dict)
    found = []
    for candidate in candidates:
        change, unit = candidate.replacement, candidate.unit
        if not candidate.item or change is None:
            found.append(candidate)
        elif judge_of(change.subgraph).is_finite(change.output, change.expr):
            # Upstream takes an expression that comes twice for one candidate.
            ordinal = answers[unit].setdefault(change.expr, len(answers[unit]))
            found.append(replace(candidate, item=f"{unit}_{ordinal}"))
        else:
            reason = f"Poseidon would drop {unit}: {NOT_FINITE}"
            found.append(replace(candidate, item=None, why_not_exportable=reason))
    return found


def approximated_roots(change: Edit) -> list[Value]:
    """On a GPU, a call of the library's sqrt that is narrowed to binary32 becomes the approximate root."""
    roots = (
        instr
        for instr in change.subgraph.in_program_order
        if isinstance(instr, Operation) and instr.op == "sqrt"
    )
    calls = (instr for instr in roots if not (instr.slot and "|llvm." in instr.slot.signature))
    return [instr.value for instr in calls if change.formats.get(instr.value) is F32]


class Judge:
    """Upstream's view of one subgraph."""

    def __init__(self, subgraph: Subgraph, profile: Profile, count: int) -> None:
        self.subgraph, self.profile, self.count = subgraph, profile, count
        self.columns = upstream_sampler.draw(subgraph, profile, count)
        self._exact: dict[Value, Array] = {}

    @cached_property
    def why_unpriced(self) -> str:
        """Why upstream discards every candidate of this subgraph, if it does."""
        if not any(len(column) for column in self.columns.values()):
            return "an input's profiled range is empty or unbounded"
        written = typed_operations(self.subgraph, {})
        values = (self._values(output, written[output], self.columns) for output in self.subgraph.outputs)
        if any(np.isnan(own).all() for own in values):
            return "the code as written gives NaN at every one of upstream's samples"
        return ""

    def _values(
        self, output: Value, expr: Expr, columns: Mapping[str, Array], known: dict[Expr, Array] | None = None
    ) -> Array:
        return evaluate(emulated_expr(converted(expr, output.type)), columns, output.type, known)

    def errors(self, output: Value, expr: Expr, columns: dict[str, Array] | None = None) -> Array:
        """Absolute errors. NaN where there is no reference, or the expression gives NaN."""
        exact = (
            self.exact(output)
            if columns is None
            else exact_values(self.subgraph.expressions[output], columns, F64)
        )
        with np.errstate(all="ignore"):
            return np.abs(exact - self._values(output, expr, columns or self.columns))

    def exact(self, output: Value) -> Array:
        if output not in self._exact:
            self._exact[output] = exact_values(self.subgraph.expressions[output], self.columns, F64)
        return self._exact[output]

    def written_error(self, output: Value) -> float:
        if self.why_unpriced:
            return 0.0
        return _mean(self.errors(output, typed_operations(self.subgraph, {})[output]))

    def retyped_error(self, output: Value, change: Edit, on_gpu: bool) -> float:
        """Infinite where the narrower formats overflow, so that no solve selects the change."""
        exprs = typed_operations(self.subgraph, change.formats)
        known: dict[Expr, Array] = {}
        if on_gpu:
            for root in approximated_roots(change):
                node = emulated_expr(exprs[root])
                known[node] = _approximate_root(evaluate(node.args[0], self.columns, F32, known))
        values = self._values(output, exprs[output], self.columns, known)
        exact = self.exact(output)
        if not np.isfinite(values[np.isfinite(exact)]).all():
            return math.inf
        with np.errstate(all="ignore"):
            return _mean(np.abs(exact - values))

    def is_finite(self, output: Value, expr: Expr) -> bool:
        """Whether it is finite wherever the exact value is."""
        if self.why_unpriced:
            return True
        doubtful = ~np.isfinite(self._values(output, expr, self.columns))
        if not doubtful.any():
            return True
        columns = {name: column[doubtful] for name, column in self.columns.items()}
        return not np.isfinite(exact_values(self.subgraph.expressions[output], columns, F64)).any()

    def overflows(self, change: Edit) -> bool:
        exprs = typed_operations(self.subgraph, change.formats)
        return not all(self.is_finite(output, exprs[output]) for output in self.subgraph.outputs)

    def verdict(self, change: Replacement) -> Verdict:
        if self.why_unpriced:
            return Verdict(0.0, (self.why_unpriced,))
        output = change.output
        written = typed_operations(self.subgraph, {})[output]
        size = np.abs(self.exact(output))
        errors = self.errors(output, change.expr)
        before = self.errors(output, written)
        objections = []
        if not self.is_finite(output, change.expr):
            objections.append(NOT_FINITE)
        if (errors >= size)[before < size].sum() > _BROKEN_SHARE * (before < size).sum():
            objections.append("it has no right digit at over 1% of upstream's samples")
        error = _mean(errors)
        for arm in self._arm_samples(change.expr):
            if len(next(iter(arm.values()))) < _ARM_SAMPLES:
                objections.append(f"upstream finds under {_ARM_SAMPLES} samples in one of its arms")
                break
            excess = self.errors(output, change.expr, arm) - self.errors(output, written, arm)
            error = max(error, _mean(before) + _mean(excess))
        return Verdict(error, tuple(objections))

    def _arm_samples(self, expr: Expr) -> list[dict[str, Array]]:
        columns, arms = self.columns, self._arms(expr, self.columns)
        for extra in range(1, _ARM_ROUNDS + 1):
            if all(arm.sum() >= _ARM_SAMPLES for arm in arms):
                break
            more = upstream_sampler.draw(
                self.subgraph, self.profile, self.count, upstream_sampler.SEED + extra
            )
            columns = {name: np.concatenate([column, more[name]]) for name, column in columns.items()}
            wanted = (new & (arm.sum() < _ARM_SAMPLES) for arm, new in zip(arms, self._arms(expr, more)))
            arms = [np.concatenate(pair) for pair in zip(arms, wanted)]
        return [{name: column[arm][: self.count] for name, column in columns.items()} for arm in arms]

    def _arms(self, expr: Expr, columns: dict[str, Array]) -> list[Array]:
        """For each arm of each `if`, the rows that reach it."""
        known: dict[Expr, Array] = {}
        reached, arms = {expr: np.ones(len(evaluate(expr, columns, F64, known)), bool)}, []
        for node in reversed(walk(expr)):
            masks = [reached[node]] * len(node.args)
            if node.op == "if":
                masks[1:] = reached[node] & known[node.args[0]], reached[node] & ~known[node.args[0]]
                arms += masks[1:]
            for arg, mask in zip(node.args, masks):
                reached[arg] = reached.get(arg, mask) | mask
        return arms


def _approximate_root(x: Array) -> Array:
    """Its bits differ between GPUs, so upstream takes the first float that is the whole bound too large."""
    with np.errstate(all="ignore"):
        far = np.sqrt(x.astype(np.float64)) * (1 + _APPROXIMATE_ROOT_ERROR)
        nearest = far.astype(np.float32)
        return np.where(nearest < far, np.nextafter(nearest, np.float32(np.inf)), nearest)


def _mean(errors: Array) -> float:
    kept = errors[~np.isnan(errors)]
    with np.errstate(all="ignore"):
        return float(kept.mean()) if len(kept) else 0.0
