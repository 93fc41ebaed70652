"""The rules by which upstream refuses a rewrite, and the error that it gives one that it keeps."""

from dataclasses import dataclass

import numpy as np

from poseidon_lab.backends.arrays import evaluate
from poseidon_lab.ir.edits import Replacement, typed_operations
from poseidon_lab.ir.emulation import emulated_expr
from poseidon_lab.ir.expr import Expr, walk
from poseidon_lab.ir.function import Value
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.ir.types import F64, Array
from poseidon_lab.profiling import upstream_sampler
from poseidon_lab.profiling.profile import Profile
from poseidon_lab.reference.exact import exact_values

# Upstream's defaults for min-arm-samples, arm-search-factor and max-broken-share.
_ARM_SAMPLES, _ARM_ROUNDS, _BROKEN_SHARE = 32, 64, 0.01


@dataclass(frozen=True)
class Verdict:
    # The mean absolute error.
    error: float
    # Each reason to drop the rewrite, with the flag that switches its rule off, if there is one.
    objections: tuple[tuple[str, str | None], ...] = ()


class Judge:
    """Upstream's view of one subgraph."""

    def __init__(self, subgraph: Subgraph, profile: Profile, count: int) -> None:
        self.subgraph, self.profile, self.count = subgraph, profile, count
        self.columns = upstream_sampler.draw(subgraph, profile, count)
        self.is_priced = any(len(column) for column in self.columns.values())
        self._exact: dict[Value, Array] = {}

    def errors(self, output: Value, expr: Expr, columns: dict[str, Array] | None = None) -> Array:
        """Absolute errors. NaN where there is no reference, or the expression gives NaN."""
        exact = (
            self.exact(output)
            if columns is None
            else exact_values(self.subgraph.expressions[output], columns, F64)
        )
        with np.errstate(all="ignore"):
            return np.abs(exact - evaluate(emulated_expr(expr), columns or self.columns, output.type))

    def exact(self, output: Value) -> Array:
        if output not in self._exact:
            self._exact[output] = exact_values(self.subgraph.expressions[output], self.columns, F64)
        return self._exact[output]

    def mean_error(self, output: Value, expr: Expr) -> float:
        return _mean(self.errors(output, expr)) if self.is_priced else 0.0

    def is_finite(self, output: Value, expr: Expr) -> bool:
        return bool(np.isfinite(self.errors(output, expr))[np.isfinite(self.exact(output))].all())

    def verdict(self, change: Replacement) -> Verdict:
        if not self.is_priced:
            return Verdict(0.0, (("an input's profiled range is empty or unbounded", None),))
        output, written = change.output, typed_operations(self.subgraph, {})[change.output]
        size, errors, before = (
            np.abs(self.exact(output)),
            self.errors(output, change.expr),
            self.errors(output, written),
        )
        objections: list[tuple[str, str | None]] = []
        if not self.is_finite(output, change.expr):
            objections.append(("it is not finite at one of upstream's samples", None))
        if (errors >= size)[before < size].sum() > _BROKEN_SHARE * (before < size).sum():
            objections.append(
                ("it has no right digit at over 1% of upstream's samples", "-poseidon-max-broken-share=-1")
            )
        error = _mean(errors)
        for arm in self._arm_samples(change.expr):
            if len(next(iter(arm.values()))) < _ARM_SAMPLES:
                objections.append(
                    (
                        f"upstream finds under {_ARM_SAMPLES} samples in one of its arms",
                        "-poseidon-min-arm-samples=0",
                    )
                )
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


def _mean(errors: Array) -> float:
    kept = errors[~np.isnan(errors)]
    with np.errstate(all="ignore"):
        return float(kept.mean()) if len(kept) else 0.0
