"""The rewrite search for one expression, which is called the original here.

The population holds the rewrites found so far. In each round, generators derive new rewrites from the best ones,
which are their parents. The population is then pruned, and its best members become the arms of one branching
rewrite, the combination. Points at which the combination fails steer the next round.

At the end a few finalists are chosen for each format. They are screened for new NaNs and infinities, and guarded. A
price of speed is the bits of error that halving the cost is worth.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from poseidon_lab.candidates.algebra import generators
from poseidon_lab.candidates.algebra.branching import (
    ACCURACY_FIRST,
    MAX_ARMS,
    PRICES_OF_SPEED,
    best_combination,
)
from poseidon_lab.candidates.algebra.constants import fold
from poseidon_lab.candidates.algebra.counterexamples import add_counterexamples
from poseidon_lab.candidates.algebra.finalists import shortlist
from poseidon_lab.candidates.algebra.log_domain import in_log_domain
from poseidon_lab.candidates.algebra.population import FAILING_BITS, Population, ScoredRewrite
from poseidon_lab.candidates.algebra.problem import INTERRUPTED, OUT_OF_TIME, Outcome, Problem, Rewrite
from poseidon_lab.candidates.algebra.screening import Screener
from poseidon_lab.candidates.algebra.short_forms import ShortForms
from poseidon_lab.candidates.algebra.special.generator import split_special_functions
from poseidon_lab.ir.display import to_infix
from poseidon_lab.ir.expr import Expr
from poseidon_lab.ir.types import FORMATS, Type
from poseidon_lab.progress import OutOfTime, pulse, until

# The search ends after a round that leaves more than this share of the best rewrite's loss.
_STAGNATION = 0.9
# A counterexample refutes a rewrite if it is clearly worse than this quantile of the earlier points.
_USUAL_QUANTILE = 0.95
# Pruning keeps this many possible parents, possible finalists, and best by each single measure. Whatever is
# kept is measured again whenever counterexamples are added.
_KEPT_PARENTS = 12
_KEPT_FINALISTS = 16
_KEPT_BY_ONE_MEASURE = 8
# More rewrites are screened than are offered in the end, since some will be dropped.
_SCREENED = 12
# This many short forms are offered beside those.
_SHORT_FINALISTS = 2


@dataclass(frozen=True)
class Effort:
    """Limits that count work, not seconds, so that the same problem always gets the same answer."""

    rounds: int
    # Each generator starts from about this many rewrites in each round.
    parents: int
    # An e-graph grows to about this many nodes.
    egraph_nodes: int
    # This many operations are repaired starting from the original, and half as many from any other parent.
    repairs: int
    # This sets how many new points get exact values in each search for counterexamples.
    probes: int
    # A piece of a larger expression is not screened or guarded, since the whole will be.
    is_piece: bool = False

    @property
    def is_for_large_expression(self) -> bool:
        """Whether the expression is too large for an e-graph. It then gets no series or extra combinations either."""
        return self.egraph_nodes == 0


def search(
    problem: Problem, effort: Effort, seed: int, deadline: float = math.inf, given: Iterable[Rewrite] = ()
) -> Outcome:
    """Search for rewrites of the problem's expression, starting from it and from the `given` rewrites.

    `deadline` is on the monotonic clock. After it, or after an interrupt, the outcome has what was found so far.
    """
    run = _Search(problem, effort, np.random.default_rng(seed), given)
    try:
        with until(deadline):
            stopped = run.run_rounds()
    except OutOfTime:
        return run.outcome(OUT_OF_TIME, complete=False)
    except KeyboardInterrupt:
        return run.outcome(INTERRUPTED, complete=False)
    return run.outcome(stopped, complete=True)


class _Search:
    """The state of one search: `run_rounds` grows the population, and `outcome` chooses the result from it."""

    def __init__(
        self, problem: Problem, effort: Effort, rng: np.random.Generator, given: Iterable[Rewrite]
    ) -> None:
        self._problem = problem
        self._effort = effort
        self._rng = rng
        self._original = Rewrite(fold(problem.expr))
        self._population = Population(problem, problem.type)
        for rewrite in (self._original, *given):
            self._population.offer(rewrite)
        self._short_forms = ShortForms(self._population, self._original)
        # This is the most accurate combination of the last round, which has faced counterexamples.
        self._best: Rewrite | None = None
        # For each kind of generator, these are the parents that it has started from, so no work is done twice.
        self._used_parents: defaultdict[str, set[Expr]] = defaultdict(set)

    def run_rounds(self) -> str:
        """Search until there is a reason to stop, and return that reason."""
        population = self._population
        effort = self._effort
        add_counterexamples(population, population.score(self._original), effort.probes // 2, self._rng)
        previous_loss = math.inf
        for number in range(effort.rounds):
            original = population.score(self._original)
            if number == 0:
                self._derive_from_original(original)
            self._derive_from_best(original)
            if not effort.is_piece:
                self._short_forms.collect()
            self._prune()
            best, is_refuted = self._combine_and_test()
            self._best = best.rewrite
            if best.bits.max() <= 2 * FAILING_BITS and not is_refuted:
                return "the best rewrite is accurate at every point tried"
            loss = population.mean_loss(best)
            if loss > _STAGNATION * previous_loss:
                return "a further round gained little"
            previous_loss = loss
        rounds = "1 round" if effort.rounds == 1 else f"{effort.rounds} rounds"
        return f"it reached its limit of {rounds}"

    def _offer(self, rewrites: Iterable[Rewrite]) -> None:
        """Offer each rewrite to the population, and between them give the deadline a chance to end the search."""
        pulse()
        for rewrite in rewrites:
            self._population.offer(rewrite)
            pulse()

    def _derive_from_original(self, original: ScoredRewrite) -> None:
        """Run the generators on the original, however inaccurate it is."""
        population = self._population
        effort = self._effort
        self._used_parents["repair"].add(original.expr)
        self._offer(generators.repair_in_turn(population, original, effort.repairs))
        self._offer(generators.repair_all_at_once(population, original))
        self._offer(in_log_domain(population, original))
        self._offer(split_special_functions(population, original))
        # A search that can afford only one e-graph saves it for the best repair.
        if effort.parents > 1:
            self._used_parents["saturate"].add(original.expr)
            self._offer(generators.saturate(population, original, effort.egraph_nodes))
        if not effort.is_for_large_expression:
            self._offer(generators.expand_at_zero_and_infinity(population, original))
        self._used_parents["compensate"].add(original.expr)
        self._offer(generators.compensate_and_rescale(population, original))

    def _derive_from_best(self, original: ScoredRewrite) -> None:
        """Run the generators on the best rewrites, and expand the original in series where every rewrite fails."""
        population = self._population
        effort = self._effort
        all_fail_somewhere = (population.least_bits() > FAILING_BITS).any()
        if all_fail_somewhere:
            for parent in self._next_parents("repair", effort.parents):
                self._offer(generators.repair_in_turn(population, parent, effort.repairs // 2))
        if not effort.is_for_large_expression:
            # The e-graph is the dearest generator, so it gets one parent fewer.
            for parent in self._next_parents("saturate", max(1, effort.parents - 1)):
                self._offer(generators.saturate(population, parent, effort.egraph_nodes))
        parents = self._next_parents("compensate", effort.parents)
        parents += self._next_parents("compensate", effort.parents, allow_series=True)
        for parent in parents:
            self._offer(generators.compensate_and_rescale(population, parent))
        if not effort.is_for_large_expression:
            self._offer(generators.expand_at_failures(population, original))

    def _next_parents(self, generator: str, count: int, *, allow_series: bool = False) -> list[ScoredRewrite]:
        """Return up to `count` of the best rewrites that `generator` has not started from, and mark them as used.

        Only rewrites that may be rewritten further qualify, and those with a series only with `allow_series`.
        """
        eligible = _rewritable(self._population)
        if not allow_series:
            eligible = _without_series(eligible)
        used = self._used_parents[generator]
        best = self._population.best_cover(eligible, 2 * count)
        parents = [member for member in best if member.expr not in used][:count]
        used.update(parent.expr for parent in parents)
        return parents

    def _prune(self) -> None:
        """Drop every rewrite that is unlikely to become an arm of a combination, a parent or a finalist."""
        population = self._population
        rewritable = _rewritable(population)
        kept = []
        # These may become arms.
        for price in PRICES_OF_SPEED:
            kept += population.best_cover(population, MAX_ARMS, price)
        # These may become parents.
        kept += population.best_cover(rewritable, _KEPT_PARENTS)
        kept += population.best_cover(_without_series(rewritable), _KEPT_PARENTS)
        # These may become finalists.
        kept += shortlist(population, population, _KEPT_FINALISTS)
        kept += sorted(population, key=population.mean_loss)[:_KEPT_BY_ONE_MEASURE]
        # A series with many terms is kept for being accurate at many points. On the points so far a shorter,
        # cheaper series may do as well, until a counterexample shows that the extra terms are needed.
        kept += sorted(rewritable, key=_count_accurate_points, reverse=True)[:_KEPT_BY_ONE_MEASURE]
        population.keep_only(kept)

    def _combine_and_test(self) -> tuple[ScoredRewrite, bool]:
        """Return the most accurate combination, and whether the last search for counterexamples refuted it.

        The counterexamples are added to the population. The combination is rebuilt, a limited number of times,
        as long as it fails at a new point at which another rewrite does clearly better.
        """
        population = self._population
        for _ in range(self._effort.rounds):
            best = best_combination(population, ACCURACY_FIRST) or population.score(self._original)
            old_points = len(population.exact)
            add_counterexamples(population, best, self._effort.probes, self._rng)
            best = population.score(best.rewrite)
            new_bits = best.bits[old_points:]
            fails = new_bits > np.quantile(best.bits[:old_points], _USUAL_QUANTILE) + FAILING_BITS
            another_is_better = population.least_bits()[old_points:] < new_bits - FAILING_BITS
            if not (fails & another_is_better).any():
                break
        return best, bool(fails.any())

    def outcome(self, stopped: str, *, complete: bool) -> Outcome:
        """Return the search's outcome: the finalists in each format, screened, and guarded where they need it.

        A piece of a larger expression gets only unscreened finalists in its own format.
        """
        if self._effort.is_piece:
            return Outcome({self._problem.type: self._piece_finalists()}, stopped, complete)
        screener = Screener(self._population, (self._best or self._original).expr, self._rng)
        offered = {}
        dropped = []
        for type_ in FORMATS:
            population = self._population_in(type_)
            finalists = shortlist(population, self._contenders(population), _SCREENED)
            survivors, reasons = _screen(screener, population, finalists)
            dropped += reasons
            offered[type_] = shortlist(population, survivors)
        rewrites = {
            type_: [screener.guarded(each.rewrite, type_, float(each.bits.max())) for each in finalists]
            for type_, finalists in offered.items()
        }
        if complete:
            own = self._problem.type
            rewrites[own] += self._short_finalists(screener, offered[own])
        return Outcome(
            {type_: tuple(each) for type_, each in rewrites.items()}, stopped, complete, tuple(dropped)
        )

    def _short_finalists(self, screener: Screener, others: list[ScoredRewrite]) -> list[Rewrite]:
        """Return the shortest accurate forms that pass screening and are not among the `others`, with their guards."""
        type_ = self._problem.type
        forms = self._short_forms.finalists(others, self._effort.probes // 2, self._rng)
        safe = (form for form in forms if screener.new_failure(form.expr, type_) is None)
        rewrites = []
        for form in itertools.islice(safe, _SHORT_FINALISTS):
            worst_bits = float(form.bits.max())
            rewrite = form.rewrite
            if screener.needs_guard(rewrite, type_, worst_bits):
                # A test of a magnitude is one more operation, and a guard is many.
                two_sided = self._short_forms.on_magnitudes(form)
                if two_sided and not screener.needs_guard(two_sided.rewrite, type_, worst_bits):
                    rewrite = two_sided.rewrite
            rewrites.append(screener.guarded(rewrite, type_, worst_bits))
        return rewrites

    def _piece_finalists(self) -> tuple[Rewrite, ...]:
        """Return the finalists of a piece of a larger expression, cheapest first."""
        members = list(self._population)
        if self._best:
            members.append(self._population.score(self._best))
        # A series without a branch holds only for the values that the piece saw. The whole expression's guard
        # tests its inputs, and so could not ensure those.
        usable = [member for member in members if not member.rewrite.is_bare_series]
        return tuple(member.rewrite for member in shortlist(self._population, usable))

    def _population_in(self, type_: Type) -> Population:
        """Return the population with its rewrites computed and measured in the format `type_`.

        A rescaled, compensated or branching rewrite suits only the format that it was made for, so another format
        gets none of those.
        """
        if type_ is self._problem.type:
            return self._population
        population = self._population.in_format(type_)
        population.offer(self._original)
        for member in _rewritable(self._population):
            population.offer(member.rewrite)
        return population

    def _contenders(self, population: Population) -> list[ScoredRewrite]:
        """Return the rewrites from which a format's finalists are chosen.

        They are the members of `population`, new combinations of them, and in the problem's own format the last
        round's combination.
        """
        contenders = list(population)
        for price in self._prices_to_combine_at(population.type):
            if combination := best_combination(population, price):
                contenders.append(combination)
        if self._best and population is self._population:
            contenders.append(population.score(self._best))
        return contenders

    def _prices_to_combine_at(self, type_: Type) -> list[float]:
        """Return the prices of speed at which the finalists in a format include a new combination of arms."""
        if self._effort.is_for_large_expression:
            return []
        is_wider = type_.format.bits > self._problem.type.format.bits
        if self._best and not is_wider:
            # The most accurate combination has faced counterexamples. A new one would be untried.
            return [price for price in PRICES_OF_SPEED if price != ACCURACY_FIRST]
        return list(PRICES_OF_SPEED)


def _rewritable(members: Iterable[ScoredRewrite]) -> list[ScoredRewrite]:
    """Return the members that may be rewritten further: those that are not rescaled, compensated or branching."""
    return [member for member in members if not member.rewrite.no_further_rewrites]


def _count_accurate_points(member: ScoredRewrite) -> int:
    return int(np.count_nonzero(member.bits < FAILING_BITS))


def _without_series(members: Iterable[ScoredRewrite]) -> list[ScoredRewrite]:
    return [member for member in members if not member.rewrite.approximate]


def _screen(
    screener: Screener, population: Population, finalists: Iterable[ScoredRewrite]
) -> tuple[list[ScoredRewrite], list[tuple[str, str]]]:
    """Return the finalists that pass screening, and the text of each dropped finalist with the reason.

    A dropped finalist is replaced by a version that falls back on the original, if that version passes.
    """
    type_ = population.type
    survivors = []
    dropped = []
    for finalist in finalists:
        reason = screener.new_failure(finalist.expr, type_)
        if reason is None:
            survivors.append(finalist)
            continue
        dropped.append((f"{to_infix(finalist.expr, type_)} in {type_.format.name}", reason))
        if safe := screener.with_fallback(finalist.rewrite, type_):
            survivors.append(population.score(safe))
    return survivors, dropped
