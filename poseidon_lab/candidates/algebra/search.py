"""The rewrite search for one expression: rounds of moves, each followed by an attack on the best."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from poseidon_lab.candidates.algebra import finalists, moves
from poseidon_lab.candidates.algebra.attack import Attacker
from poseidon_lab.candidates.algebra.constants import fold
from poseidon_lab.candidates.algebra.finalists import PRICES_OF_SPEED, Examiner
from poseidon_lab.candidates.algebra.moves import BAD
from poseidon_lab.candidates.algebra.pool import Entry, Pool
from poseidon_lab.candidates.algebra.problem import (
    INTERRUPTED,
    OUT_OF_TIME,
    Columns,
    Outcome,
    Problem,
    Rewrite,
    join,
    length,
    take,
)
from poseidon_lab.ir.display import to_infix
from poseidon_lab.ir.expr import Expr
from poseidon_lab.ir.types import FORMATS, Array, Type, convert
from poseidon_lab.progress import OutOfTime, pulse, until
from poseidon_lab.reference import metrics
from poseidon_lab.targets.arrays import evaluate

__all__ = ["INTERRUPTED", "OUT_OF_TIME", "Effort", "search"]

_CLIMBS = 2
_MAX_NEW_POINTS = 96


@dataclass(frozen=True)
class Effort:
    """Limits that count work, not seconds, so that the same problem always gets the same answer."""

    rounds: int
    # Per round: how many expressions are worked on, and for each the size of its e-graph and its cures.
    seeds: int
    nodes: int
    cures: int
    # Per round: the new points with exact values that attack the best expression.
    probes: int
    # False for a piece of a larger expression, which is examined and guarded only as a whole.
    final: bool = True


THOROUGH, BRISK, LIGHT = Effort(4, 3, 5000, 24, 384), Effort(2, 2, 3000, 12, 128), Effort(1, 1, 2000, 6, 48)
PIECE = Effort(1, 1, 1500, 4, 0, final=False)
# For what was put together from pieces, and is too large for an e-graph.
ASSEMBLY = Effort(1, 1, 0, 3, 16)


def search(
    problem: Problem, effort: Effort, seed: int, deadline: float = math.inf, given: Iterable[Rewrite] = ()
) -> Outcome:
    """`deadline` is on the monotonic clock. After it, or an interrupt, the answer is what was found."""
    run = _Search(problem, effort, np.random.default_rng(seed))
    for rewrite in given:
        run.pool.offer(rewrite)
    try:
        with until(deadline):
            stopped, complete = run.rounds(), True
    except OutOfTime:
        stopped, complete = OUT_OF_TIME, False
    except KeyboardInterrupt:
        stopped, complete = INTERRUPTED, False
    return run.outcome(stopped, complete)


class _Search:
    def __init__(self, problem: Problem, effort: Effort, rng: np.random.Generator) -> None:
        self.problem, self.effort, self.rng = problem, effort, rng
        self.pool, self.attacker = Pool(problem, problem.type), Attacker(problem, rng)
        self.original = Rewrite(fold(problem.expr))
        self.pool.offer(self.original)
        self.attacked: list[Rewrite] = []
        # Which expressions each move has had, so that no work is done twice.
        self.done: set[tuple[str, Expr]] = set()

    def offer(self, rewrites: Iterable[Rewrite]) -> None:
        pulse()
        for rewrite in rewrites:
            self.pool.offer(rewrite)
            pulse()

    def leaders(self, move: str, count: int, approximate: bool = False) -> list[Entry]:
        """The best expressions that algebra can still work on, and that `move` has not had."""
        entries = (e for e in self.pool.entries.values() if not e.rewrite.finished)
        entries = (e for e in entries if approximate or not e.rewrite.approximate)
        chosen = [e for e in self.pool.cover(entries, 2 * count) if (move, e.rewrite.expr) not in self.done][
            :count
        ]
        self.done |= {(move, entry.rewrite.expr) for entry in chosen}
        return chosen

    def rounds(self) -> str:
        pool, effort, before = self.pool, self.effort, math.inf
        self.attack(pool.measure(self.original), effort.probes // 2)
        for number in range(effort.rounds):
            original = pool.measure(self.original)
            if number == 0:
                self.done |= {(move, self.original.expr) for move in ("cure", "harden")}
                self.offer(moves.cure(pool, original, effort.cures))
                self.offer(moves.cure_each(pool, original))
                if effort.seeds > 1:
                    self.done.add(("saturate", self.original.expr))
                    self.offer(moves.saturate(pool, original, effort.nodes))
                self.offer(moves.expand(pool, original) if effort.nodes else ())
                self.offer(moves.harden(pool, original))
            self.improve(original)
            self.prune()
            best, failures = self.settle(original)
            if best.bits.max() <= 2 * BAD and not failures:
                return "the best rewrite is accurate at every point tried"
            if pool.mean_loss(best) > 0.9 * before:
                return "a further round gained little"
            before = pool.mean_loss(best)
        return f"it reached its limit of {effort.rounds} round{'s' * (effort.rounds > 1)}"

    def settle(self, original: Entry) -> tuple[Entry, int]:
        """Combine and attack in turn, until an attack finds nothing that another combination would mend."""
        for _ in range(self.effort.rounds):
            best = finalists.combine(self.pool, PRICES_OF_SPEED[0]) or self.pool.measure(original.rewrite)
            start = len(self.pool.exact)
            self.attack(best, self.effort.probes)
            best = self.pool.measure(best.rewrite)
            failing = best.bits[start:] > np.quantile(best.bits[:start], 0.95) + BAD
            if not (failing & (self.pool.least_bits()[start:] < best.bits[start:] - BAD)).any():
                break
        self.attacked = [best.rewrite]
        return best, int(failing.sum())

    def improve(self, original: Entry) -> None:
        pool, effort = self.pool, self.effort
        for entry in self.leaders("cure", effort.seeds) if (pool.least_bits() > BAD).any() else ():
            self.offer(moves.cure(pool, entry, effort.cures // 2))
        for entry in self.leaders("saturate", max(1, effort.seeds - 1)) if effort.nodes else ():
            self.offer(moves.saturate(pool, entry, effort.nodes))
        for entry in self.leaders("harden", effort.seeds) + self.leaders(
            "harden", effort.seeds, approximate=True
        ):
            self.offer(moves.harden(pool, entry))
        self.offer(moves.expand_inside(pool, original) if effort.nodes else ())

    def prune(self) -> None:
        pool, entries = self.pool, list(self.pool.entries.values())
        unfinished = [entry for entry in entries if not entry.rewrite.finished]
        kept = [entry for price in PRICES_OF_SPEED for entry in pool.cover(entries, 14, price)]
        kept += pool.cover(unfinished, 12) + pool.cover(
            (e for e in unfinished if not e.rewrite.approximate), 12
        )
        kept += finalists.shortlist(pool, entries, 16) + sorted(entries, key=pool.mean_loss)[:8]
        # The longest series win nowhere until an attack finds the edge of the shorter ones' reach.
        kept += sorted(unfinished, key=lambda entry: -np.count_nonzero(entry.bits < BAD))[:8]
        pool.entries = {entry.rewrite.expr: entry for entry in kept}

    def attack(self, target: Entry, probes: int) -> None:
        """Add to the pool the points at which `target` fails, and those beside its thresholds."""
        pool, attacker, expr = self.pool, self.attacker, target.rewrite.expr
        pulse()
        if not probes:
            return

        def tried(columns: Columns) -> tuple[Columns, Array, Array]:
            columns, exact = attacker.with_exact(columns)
            return columns, exact, metrics.bits(convert(evaluate(expr, columns, pool.type), pool.type), exact)

        edges = tried(take(attacker.at_thresholds(expr, pool.type, pool.columns), slice(probes // 2)))
        exact_forms = pool.cover((e for e in pool.entries.values() if not e.rewrite.approximate), 4)
        rivals = [entry.rewrite.expr for entry in (*exact_forms, *pool.cover(pool.entries.values(), 3))]
        disputed = attacker.disputed([expr, *rivals], pool.type, probes // 2)
        columns, exact, bits = tried(
            join(disputed, attacker.fresh(probes // 2), attacker.extremes(probes // 2))
        )
        columns, exact, bits = join(edges[0], columns), np.r_[edges[1], exact], np.r_[edges[2], bits]
        for _ in range(_CLIMBS if length(columns) else 0):
            worst = np.argsort(-bits, kind="stable")[:8]
            more = tried(attacker.around(take(columns, worst), probes // 8))
            columns, exact, bits = join(columns, more[0]), np.r_[exact, more[1]], np.r_[bits, more[2]]
        usual = np.quantile(target.bits[: pool.sampled], 0.9)
        failing = np.flatnonzero(bits > min(usual, 8) + BAD)
        rows = np.union1d(self.rng.permutation(failing)[:_MAX_NEW_POINTS], np.arange(len(edges[1])))
        pool.extend(take(columns, rows), exact[rows])

    def outcome(self, stopped: str, complete: bool) -> Outcome:
        if not self.effort.final:
            entries = [*self.pool.entries.values(), *map(self.pool.measure, self.attacked)]
            # A bare series holds only on the range that was seen, which the whole could not guard.
            entries = [entry for entry in entries if not entry.rewrite.is_bare_series]
            found = tuple(entry.rewrite for entry in finalists.shortlist(self.pool, entries))
            return Outcome({self.problem.type: found}, stopped, complete)
        examiner = Examiner(self.pool, (self.attacked or [self.original])[0].expr, self.rng)
        rewrites: dict[Type, tuple[Rewrite, ...]] = {}
        dropped: list[tuple[str, str]] = []
        for type_ in FORMATS:
            pool = self.pool if type_ is self.problem.type else self.in_format(type_)
            # At the first price, the expression that was attacked stands; a new one would be untried.
            prices = PRICES_OF_SPEED[
                bool(self.attacked) and type_.format.bits <= self.problem.type.format.bits :
            ]
            branching = (finalists.combine(pool, price) for price in (prices if self.effort.nodes else ()))
            entries = [*pool.entries.values(), *(entry for entry in branching if entry)]
            entries += map(pool.measure, self.attacked if pool is self.pool else ())
            sound = []
            for entry in finalists.shortlist(pool, entries, 12):
                if reason := examiner.new_failure(entry.rewrite.expr, type_):
                    dropped.append((f"{to_infix(entry.rewrite.expr, type_)} in {type_.format.name}", reason))
                    safe = examiner.with_fallback(entry.rewrite, type_)
                    sound += [pool.measure(safe)] if safe else []
                else:
                    sound.append(entry)
            rewrites[type_] = tuple(
                examiner.guarded(entry.rewrite, type_, float(entry.bits.max()))
                for entry in finalists.shortlist(pool, sound)
            )
        return Outcome(rewrites, stopped, complete, tuple(dropped))

    def in_format(self, type_: Type) -> Pool:
        pool = Pool(self.problem, type_)
        attacks = slice(self.pool.sampled, None)
        pool.extend(take(self.pool.columns, attacks), self.pool.exact[attacks])
        pool.offer(self.original)
        for entry in self.pool.entries.values():
            if not entry.rewrite.finished:
                pool.offer(entry.rewrite)
        return pool
