"""The expressions found so far, measured on the sample and on the points at which some of them failed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from poseidon_lab.candidates.algebra.neatness import neatened
from poseidon_lab.candidates.algebra.problem import Columns, Problem, Rewrite, join, take
from poseidon_lab.candidates.algebra.scaling import as_arithmetic
from poseidon_lab.ir.expr import Expr, walk
from poseidon_lab.ir.types import Array, Type, convert
from poseidon_lab.reference import metrics
from poseidon_lab.targets.arrays import evaluate, reach

_SAMPLE = 640
# A point from an attack counts for this much of a sampled one, and all of them for at most this share.
_ATTACK_WEIGHT, _ATTACK_SHARE = 0.25, 0.1
# Added to the loss at a point where the original is right and a rewrite is not even finite.
_NEW_FAILURE = 1000.0
_MAX_KNOWN_NODES = 6000


@dataclass(frozen=True, eq=False)
class Entry:
    rewrite: Rewrite
    # As a share of the original's.
    cost: float
    values: Array
    bits: Array
    # Bits, with large errors counting for more, since they alone decide the mean relative error.
    loss: Array


def is_right(values: Array, exact: Array) -> Array:
    """Whether at least the leading digits are those of the exact value."""
    return metrics.relative(values, exact, np.finfo(exact.dtype).smallest_normal) < 2.0**-10


class Pool:
    def __init__(self, problem: Problem, type_: Type) -> None:
        """`type_` is the format that the expressions compute in."""
        self.problem, self.type = problem, type_
        self.columns, self.exact = take(problem.columns, slice(_SAMPLE)), problem.exact[:_SAMPLE]
        self.sampled = len(self.exact)
        self.entries: dict[Expr, Entry] = {}
        self._seen: set[Expr] = set()
        self._neat: dict[Expr, Expr] = {}
        self._reset()
        self.unit_cost = self._cost(problem.expr, problem.type, {}) or 1.0

    def _reset(self) -> None:
        self.known: dict[Expr, Array] = {}
        attacks = len(self.exact) - self.sampled
        weight = min(_ATTACK_WEIGHT, _ATTACK_SHARE * self.sampled / max(attacks, 1))
        self.weights = np.r_[np.ones(self.sampled), np.full(attacks, weight)] / self.sampled
        self.written = self.problem.as_written(self.columns)
        self.written_right = is_right(self.written, self.exact)

    def values(self, expr: Expr) -> Array:
        if len(self.known) > _MAX_KNOWN_NODES:
            self.known.clear()
        return evaluate(expr, self.columns, self.type, self.known)

    def _cost(self, expr: Expr, type_: Type, known: dict[Expr, Array]) -> float:
        evaluate(expr, self.columns, type_, known)
        shares = reach(expr, known, slice(self.sampled))
        costs = self.problem.costs.given(node.op for node in shares)
        return sum(costs.paid(node.op, type_, share) for node, share in shares.items())

    def measure(self, rewrite: Rewrite) -> Entry:
        values = convert(self.values(rewrite.expr), self.problem.type)
        bits = metrics.bits(values, self.exact)
        # Among results with no right digit none is better, and a plausible number is worse than a NaN.
        fmt, finite = self.problem.type.format, np.isfinite(values)
        counted = np.where(bits < fmt.precision - 1, bits, fmt.bits + (finite & ~np.isfinite(self.written)))
        loss = counted + np.maximum(counted - 2, 0) * np.minimum(counted, 16) / 2
        loss += _NEW_FAILURE * (self.written_right & ~finite)
        return Entry(
            rewrite, self._cost(rewrite.expr, self.type, self.known) / self.unit_cost, values, bits, loss
        )

    def offer(self, rewrite: Rewrite) -> Entry | None:
        """Measure and keep a rewrite, unless it was pruned before or uses an excluded operator."""
        if rewrite.expr not in self._neat:
            unfuse = "fma" in self.problem.exclude and not rewrite.compensated
            self._neat[rewrite.expr] = neatened(as_arithmetic(rewrite.expr) if unfuse else rewrite.expr)
        rewrite = rewrite.then(self._neat[rewrite.expr])
        if rewrite.expr in self._seen:
            return self.entries.get(rewrite.expr)
        self._seen.add(rewrite.expr)
        if self.problem.exclude and any(node.op in self.problem.exclude for node in walk(rewrite.expr)):
            return None
        entry = self.entries[rewrite.expr] = self.measure(rewrite)
        return entry

    def extend(self, columns: Columns, exact: Array) -> None:
        self.columns, self.exact = join(self.columns, columns), np.concatenate([self.exact, exact])
        self._reset()
        self.entries = {expr: self.measure(entry.rewrite) for expr, entry in self.entries.items()}

    def mean_loss(self, entry: Entry) -> float:
        return float(entry.loss @ self.weights)

    def least_bits(self) -> Array:
        """At each point, the error of the best expression there."""
        written = metrics.bits(self.written, self.exact)
        return np.min([written, *(entry.bits for entry in self.entries.values())], axis=0)

    def priced(self, entries: Sequence[Entry], bits_per_doubling: float) -> Array:
        """Each entry's loss at each point, with its cost added."""
        costs = np.log2([entry.cost + 1 / 32 for entry in entries])
        return np.array([entry.loss for entry in entries]) + bits_per_doubling * (costs[:, None] + 5)

    def cover(self, entries: Iterable[Entry], count: int, bits_per_doubling: float = 0.05) -> list[Entry]:
        """Up to `count` that together do best: the best on average, then whichever adds the most."""
        entries, chosen = list(entries), list[Entry]()
        if not entries:
            return []
        losses = self.priced(entries, bits_per_doubling)
        # Among many similar expressions one is always lucky, so a gain under one ULP hardly counts.
        losses = np.maximum(losses, losses.mean(axis=1, keepdims=True) / 1e4 + losses / 8 + 0.9)
        best, total = np.full(len(self.exact), np.inf), np.inf
        while len(chosen) < count:
            totals = np.minimum(losses, best) @ self.weights
            if totals[index := int(totals.argmin())] > total - 1e-3:
                break
            chosen.append(entries[index])
            best, total = np.minimum(best, losses[index]), totals[index]
        return chosen
