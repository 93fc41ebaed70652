"""From the pool to the few rewrites that reach the user: branch, thin out, refuse new failures, guard."""

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from poseidon_lab.candidates.algebra import regimes
from poseidon_lab.candidates.algebra.attack import Attacker
from poseidon_lab.candidates.algebra.pool import Entry, Pool, is_right
from poseidon_lab.candidates.algebra.problem import Columns, Problem, Rewrite, join, take
from poseidon_lab.ir.display import to_infix
from poseidon_lab.ir.expr import Expr, call, num, size, var, walk
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.raising import conjunction
from poseidon_lab.ir.types import F64, Array, Type, convert
from poseidon_lab.reference import metrics
from poseidon_lab.targets.arrays import evaluate

# What halving the cost is worth, in bits, for the most accurate rewrite and for cheaper ones.
PRICES_OF_SPEED = (0.03, 0.3, 2.0)
_ARMS = 14
_MAX_FEATURES = 20
# What an arm must gain in mean loss.
_ARM_PENALTY = 0.03
_MAX_FINALISTS = 8
# Operations times points that the examination of a finalist may take.
_EXAMINED = 160_000
# Outside its range a rewrite may lose this many bits more than the original before it needs a guard.
_TOLERATED = 6.0


def combine(pool: Pool, price_of_speed: float) -> Entry | None:
    """The best expression, with branches where they pay."""
    arms = pool.cover(pool.entries.values(), _ARMS, price_of_speed)
    if not arms:
        return None
    # Points that run side by side pay for every arm's arithmetic.
    costs = pool.problem.costs.given(node.op for arm in arms[:3] for node in walk(arm.rewrite.expr))
    shared = price_of_speed * costs.side_by_side * np.minimum([arm.cost for arm in arms], 1) / 2
    # A series is wrong just beyond its arm, so it must earn its place.
    penalties = _ARM_PENALTY * np.array([1 + arm.rewrite.approximate for arm in arms]) + shared
    losses = pool.priced(arms, price_of_speed) * pool.weights
    if price_of_speed == PRICES_OF_SPEED[0]:
        # Here cost decides between arms, but is no reason for one more.
        plain = pool.priced(arms, 0) * pool.weights
        losses, penalties = plain, penalties + (losses - plain).sum(axis=1) / 2
    split = regimes.best_split(losses, _features(pool, arms), penalties, pool.type)
    if isinstance(split, int):
        return arms[split]
    used = [arms[index].rewrite for index in dict.fromkeys(regimes.leaves(split))]
    steps = [f"arm {n}: {step}" for n, arm in enumerate(used, 1) for step in arm.steps or ["as written"]]
    rewrite = Rewrite(
        regimes.branches(split, [arm.rewrite.expr for arm in arms]),
        (*steps, f"branch on {to_infix(split.feature)}, to use each arm where it does best"),
        approximate=any(arm.approximate for arm in used),
        compensated=any(arm.compensated for arm in used),
        finished=True,
        branches=True,
    )
    return pool.measure(rewrite)


def _features(pool: Pool, arms: Sequence[Entry]) -> dict[Expr, Array]:
    """What a branch may test, cheapest first; of those that order the points alike, only the first."""
    sources = [pool.problem.expr, *(arm.rewrite.expr for arm in arms[:4] if not arm.rewrite.finished)]
    nodes = [node for node in walk(*sources) if node.op == "var" or node.op in OPERATORS]
    found: dict[Expr, Array] = {}
    orders = set()
    for node in sorted(nodes, key=size):
        for feature in (node, call("fabs", node)):
            values = pool.values(feature)
            order = np.argsort(values[:64], kind="stable")
            allowed = not any(part.op in pool.problem.exclude for part in walk(feature))
            if allowed and order.tobytes() not in orders and len(found) < _MAX_FEATURES:
                orders |= {order.tobytes(), order[::-1].tobytes()}
                found[feature] = values
    return found


def shortlist(pool: Pool, entries: Iterable[Entry], count: int = _MAX_FINALISTS) -> list[Entry]:
    """Cheapest first, each clearly better than all before it in bits, relative error or worst cases."""
    sample, fmt = slice(pool.sampled), pool.problem.type.format

    def relative(values: Array) -> float:
        return float(metrics.relative(values[sample], pool.exact[sample], fmt.smallest_normal).mean())

    def scores(entry: Entry) -> Array:
        bits, loss = entry.bits[sample].mean() + entry.bits.max() / 64, pool.mean_loss(entry)
        return np.array(
            [
                math.log2(bits + 0.15) * 3,
                math.log2(loss + 0.15) * 3,
                math.log2(relative(entry.values) + fmt.unit_roundoff) / 3,
            ]
        )

    kept: list[tuple[Entry, Array]] = []
    written = metrics.bits(pool.written[sample], pool.exact[sample]).mean()
    for entry in sorted(entries, key=lambda entry: (round(entry.cost, 3), size(entry.rewrite.expr))):
        # With under three digits right, a rewrite is of no use unless the original is worse still.
        if entry.bits[sample].mean() > fmt.precision - 10 and (
            entry.bits[sample].mean() > written - 1 or relative(entry.values) > 0.9 * relative(pool.written)
        ):
            continue
        own = scores(entry)
        if all((own < other - 1).any() for _, other in kept):
            # One that is about as cheap as the last, and no worse, takes its place.
            while kept and entry.cost < 1.1 * kept[-1][0].cost and (own < kept[-1][1] + 0.5).all():
                kept.pop()
            kept.append((entry, own))
    while len(kept) > count:
        gains = [(before[1] - own[1]).max() for before, own in itertools.pairwise(kept)]
        del kept[1 + int(np.argmin(gains))]
    return [entry for entry, _ in kept]


class Examiner:
    """Tries finalists on many more points than have exact values, inside the range and outside it."""

    def __init__(self, pool: Pool, best: Expr, rng: np.random.Generator) -> None:
        problem = self.problem = pool.problem
        self.attacker, self._rng = Attacker(problem, rng), rng
        count = int(np.clip(_EXAMINED // size(problem.expr), 1024, 16384))
        self.inside = join(
            pool.columns, problem.columns, self.attacker.fresh(count), self.attacker.extremes(count)
        )
        written = problem.as_written(self.inside)
        self.inside_finite = np.isfinite(written)
        # Where the best rewrite confirms the original, the original is very likely right.
        self.confirmed = is_right(written, evaluate(best, self.inside, pool.type))

    def new_failure(self, expr: Expr, type_: Type) -> str | None:
        """A point at which `expr` is NaN or infinite and the original is right."""
        values = convert(evaluate(expr, self.inside, type_), self.problem.type)
        rows = np.flatnonzero(self.inside_finite & ~np.isfinite(values))
        for part in (rows[self.confirmed[rows]][:8], rows[:: max(1, len(rows) // 48)]):
            columns, exact = self.attacker.with_exact(take(self.inside, part))
            for row in np.flatnonzero(is_right(self.problem.as_written(columns), exact))[:1]:
                point = ", ".join(f"{name}={column[row].item()!r}" for name, column in columns.items())
                return f"it is NaN or infinite at {point}, where the original is right"
        return None

    def with_fallback(self, rewrite: Rewrite, type_: Type) -> Rewrite | None:
        """The same, but as written wherever it is not finite."""
        finite = call("lt", call("fabs", rewrite.expr), math.inf)
        safe = call("if", finite, rewrite.expr, self.problem.expr)
        if self.new_failure(safe, type_) or any(node.op in self.problem.exclude for node in walk(safe)):
            return None
        return rewrite.then(safe, "fall back on the original where the result is not finite", finished=True)

    @functools.cached_property
    def _outside(self) -> tuple[Columns, Array, Array]:
        everywhere = Attacker(self.problem, self._rng, dict.fromkeys(self.problem.box, (-math.inf, math.inf)))
        near = everywhere.around(self.problem.columns, 256)
        mirrored = {
            name: column * self._rng.choice([-1, 1], len(column)).astype(column.dtype)
            for name, column in near.items()
        }
        columns = join(near, take(mirrored, self.problem.reaches(mirrored)), everywhere.extremes(256))
        columns = take(columns, ~self.problem.admits(columns) & np.isfinite(self.problem.as_written(columns)))
        columns, exact = everywhere.with_exact(columns)
        return columns, exact, metrics.bits(self.problem.as_written(columns), exact)

    def guarded(self, rewrite: Rewrite, type_: Type, worst_inside: float) -> Rewrite:
        """With a guard, unless it is no worse than the original at probes outside the range."""
        problem, (columns, exact, written) = self.problem, self._outside
        bits = metrics.bits(convert(evaluate(rewrite.expr, columns, type_), problem.type), exact)
        rounding = problem.type.format.precision - min(type_.format.precision, problem.type.format.precision)
        worse = bits > np.maximum(written, min(worst_inside, rounding + 2)) + _TOLERATED
        if not worse.any() and not rewrite.is_bare_series:
            return rewrite
        tests = list(_box_tests(problem))
        if (
            problem.precondition
            and (worse & evaluate(conjunction(tests) or call("eq", 0, 0), columns, F64)).any()
        ):
            tests.append(problem.precondition)
        return replace(rewrite, guard=conjunction(tests))


def _box_tests(problem: Problem) -> Iterable[Expr]:
    for name, (lo, hi) in problem.box.items():
        type_ = problem.input_types[name]
        if lo == -hi and 0 < hi < type_.format.largest and "fabs" not in problem.exclude:
            yield call("le", call("fabs", var(name)), hi)
            continue
        if lo > -type_.format.largest:
            yield call("ge", var(name), num(lo))
        if hi < type_.format.largest:
            yield call("le", var(name), num(hi))
