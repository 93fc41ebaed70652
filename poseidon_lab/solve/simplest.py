"""Finds the shortest choice that is about as accurate as the best one.

The frontier trades cost against error, and a short cure is often neither the cheapest nor the most accurate. So more
choices are tried here: each candidate alone, the helpful ones together, and then accurate choices with one pick
dropped or exchanged for another. None of them joins the frontier.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from poseidon_lab.candidates.applying import applied
from poseidon_lab.candidates.candidate import Candidate, Picks, conflict, fits_with, may_be_a_cure
from poseidon_lab.ir.size import arithmetic_of, operation_count
from poseidon_lab.progress import pulse
from poseidon_lab.solve.findings import Findings
from poseidon_lab.solve.ranking import Ranking
from poseidon_lab.solve.safety import Safety
from poseidon_lab.targets.points import KernelStopped

# A cure's mean error may be this many bits above the best choice's.
_MEAN_BITS = 1.0
# Its worst point may be this many bits worse. Against a correctly rounded best choice that allows 255 ULPs, which one
# rounding may cost before an `exp` or near a zero of the result. A cancellation that is left costs far more.
_WORST_BITS = 8.0
# But a cure that is more than this many bits worse there gives way to one that is not, and is at most so much longer.
_CLOSE_WORST_BITS = 5.0
_PRICE_OF_CLOSENESS = 1.5
# Each new choice must be compiled and run, in time that grows with the kernel. Each of the two stages of the search may
# compile about this many instructions of the kernel, within these counts of choices.
_INSTRUCTIONS_PER_STAGE = 6000
_MOST_TRIALS = 80
_FEWEST_TRIALS = 12
# This many of the shortest accurate choices are shortened further.
_STARTS = 3
# Confirming takes about a second, so the best choice is returned once this many others have failed it.
_MOST_CONFIRMATIONS = 8
# A candidate helps if it alone lowers the mean error by this many bits, which is more than the luck of rounding.
_HELPFUL_BITS = 0.1


class _Length(NamedTuple):
    """What makes a choice simple. Tuples of these sort the simplest first."""

    # The operations in a wider format than the kernel's narrowest, except of the sorts that it has in that format
    # itself. A binary32 kernel may well keep a sum in binary64.
    borrowed: int
    operations: int
    # An fma counts for as much as a product and a sum, but is harder to read.
    fused: int


class _Cure(NamedTuple):
    picks: Picks
    # Whether the guards round the whole kernel must stay. The length has them if so.
    needs_guards: bool
    length: _Length


def simplest_cure(ranking: Ranking, best: Picks) -> tuple[Findings, Picks]:
    """Return the simplest choice that is confirmed to be about as accurate as `best`, and findings that offer it.

    If it is shown to need no guards round the whole kernel, it is made of `unguarded_copies`, which are new candidates.
    """
    ranking.evaluation.runs.needed_scoring()
    ranking.confirm(best)
    search = _Search(ranking, best)
    if search.needs_no_cure():
        return ranking.findings, ()
    search.try_more_choices()
    cure = search.simplest_confirmed()
    if cure.needs_guards:
        return ranking.findings, cure.picks
    # The figures of the copies are remembered, so they stay among the candidates even if they are not returned.
    findings, copies = ranking.findings.with_unguarded_copies(cure.picks)
    ranking.confirm(copies)
    return findings, copies if search.is_confirmed_accurate(copies) else cure.picks


class _Search:
    """The choices that were tried for one study, with their lengths, beside its `best` choice."""

    def __init__(self, ranking: Ranking, best: Picks) -> None:
        self._ranking = ranking
        self._findings = ranking.findings
        self._runs = ranking.evaluation.runs
        self._best = best
        self._function = self._runs.domain.kernel.canonical
        self._own_arithmetic = set(arithmetic_of(self._function))
        self._own_bits = min((type_.format.bits for _, type_ in self._own_arithmetic), default=0)
        self._lengths: dict[Picks, _Length] = {}
        # Each choice that was tried, with its mean bits on the scoring sample.
        self._bits = {picks: self._runs.score(picks).bits for picks in self._findings.considered}
        self._trials_left = 0
        self._confirmations_left = _MOST_CONFIRMATIONS
        guarding = self._runs.programs.versions.guarding
        self._candidates = [
            candidate
            for candidate in self._findings.combinable
            if may_be_a_cure(candidate) and (guarding is None or guarding.has_effect(candidate.change))
        ]

    def needs_no_cure(self) -> bool:
        """Whether the kernel as written is confirmed to be about as accurate as the best choice."""
        return self._is_accurate(()) and self._stands_confirmation((), _CLOSE_WORST_BITS)

    def try_more_choices(self) -> None:
        """Score the candidates alone and together, and then shorten the accurate choices."""
        self._start_a_stage()
        self._candidates.sort(key=lambda candidate: self._bare_length((candidate,)))
        for candidate in self._candidates:
            self._try((candidate,))
        self._start_a_stage()
        self._try(self._helpful_together())
        for picks in self._accurate_by_bare_length()[:_STARTS]:
            self._shorten(picks)

    def simplest_confirmed(self) -> _Cure:
        """Return the simplest choice that stands confirmation, as the best one always does."""
        simplest = None
        for cure in self._simplest_first():
            if simplest is None:
                worst_bits = _WORST_BITS
            elif _is_nearly_as_simple(cure.length, simplest.length):
                worst_bits = _CLOSE_WORST_BITS
            else:
                break
            if not self._stands_confirmation(cure.picks, worst_bits):
                continue
            if self.is_confirmed_accurate(cure.picks, _CLOSE_WORST_BITS):
                return cure
            simplest = cure
        assert simplest
        return simplest

    def _simplest_first(self) -> Iterator[_Cure]:
        """Yield the accurate choices by their whole length.

        It is slow to find out whether a choice needs its guards. So that is done in the order of the bare lengths,
        which no whole length is below.
        """
        safety = Safety(self._runs)
        untested = self._accurate_by_bare_length()
        tested: list[_Cure] = []
        while untested or tested:
            tested.sort(key=lambda cure: (cure.length, self._bits[cure.picks]))
            if tested and (not untested or tested[0].length < _final_order(self._bare_length(untested[0]))):
                yield tested.pop(0)
                continue
            pulse()
            picks = untested.pop(0)
            bare = _final_order(self._bare_length(picks))
            guarded = bare._replace(operations=self._ranking.evaluation.size(picks))
            needs_guards = guarded <= bare or safety.needs_guards(picks)
            tested.append(_Cure(picks, needs_guards, guarded if needs_guards else bare))

    def _stands_confirmation(self, picks: Picks, worst_bits: float) -> bool:
        """Confirm the choice if there is hope for it and work to spare, and say whether it is still accurate."""
        if picks != self._best:
            hard_ulps = self._runs.worst_at_hard_points(picks, self._findings.considered)
            if not self._confirmations_left or self._is_far_worse(hard_ulps, worst_bits):
                return False
            self._confirmations_left -= 1
        self._ranking.confirm(picks)
        return self.is_confirmed_accurate(picks, worst_bits)

    def is_confirmed_accurate(self, picks: Picks, worst_bits: float = _WORST_BITS) -> bool:
        best = self._runs.figures(self._best)
        figures = self._runs.figures(picks)
        if figures.failure and not best.failure:
            return False
        is_near = figures.score.bits <= best.score.bits + _MEAN_BITS
        return is_near and not self._is_far_worse(figures.score.max_ulp, worst_bits)

    def _is_accurate(self, picks: Picks) -> bool:
        """Whether a choice that was tried is about as accurate as the best on the scoring sample."""
        if picks == self._best:
            return True
        if self._bits.get(picks, math.inf) > self._bits[self._best] + _MEAN_BITS:
            return False
        score = self._runs.score(picks)
        # Where no choice cures the kernel, one that is a little worse than the code as written is no answer.
        is_worse_than_written = score.relative > max(
            self._runs.score(each).relative for each in ((), self._best)
        )
        return not is_worse_than_written and not self._is_far_worse(score.max_ulp, _WORST_BITS)

    def _is_far_worse(self, ulps: float, worst_bits: float) -> bool:
        return math.log2(1 + ulps) > math.log2(1 + self._runs.best_score(self._best).max_ulp) + worst_bits

    def _accurate_by_bare_length(self) -> list[Picks]:
        accurate = [picks for picks in self._bits if self._is_accurate(picks)]
        return sorted(accurate, key=lambda picks: (_final_order(self._bare_length(picks)), self._bits[picks]))

    def _bare_length(self, picks: Picks) -> _Length:
        """Return the length of the choice without the guards round the whole kernel."""
        if picks not in self._lengths:
            pulse()
            function = applied(self._function, picks) if picks else self._runs.domain.kernel.body
            arithmetic = arithmetic_of(function)
            new = [type_ for op, type_ in arithmetic if (op, type_) not in self._own_arithmetic]
            borrowed = sum(type_.format.bits > self._own_bits for type_ in new)
            fused = sum(op == "fma" for op, _ in arithmetic)
            self._lengths[picks] = _Length(borrowed, operation_count(function), fused)
        return self._lengths[picks]

    def _start_a_stage(self) -> None:
        affordable = _INSTRUCTIONS_PER_STAGE // sum(len(block.instrs) for block in self._function.blocks)
        self._trials_left = min(_MOST_TRIALS, max(_FEWEST_TRIALS, affordable))

    def _try(self, picks: Picks) -> None:
        """Score the choice, unless that was done or the stage has no trials left."""
        if picks in self._bits or not self._trials_left:
            return
        pulse()
        self._trials_left -= 1
        try:
            self._bits[picks] = self._runs.score(picks).bits
        except KernelStopped:
            self._bits[picks] = math.inf

    def _in_row_order(self, picks: list[Candidate]) -> Picks:
        return self._findings.picks(self._findings.rows(picks))

    def _helpful_together(self) -> Picks:
        """Combine the candidates in the kernel's own format that help alone, the most helpful first."""
        alone = {candidate: self._bits.get((candidate,), math.inf) for candidate in self._candidates}
        together: list[Candidate] = []
        for candidate in sorted(alone, key=lambda candidate: alone[candidate]):
            helps = alone[candidate] < self._bits[()] - _HELPFUL_BITS
            if (
                helps
                and not self._bare_length((candidate,)).borrowed
                and fits_with(candidate, tuple(together))
            ):
                together.append(candidate)
        return self._in_row_order(together)

    def _shorten(self, picks: Picks) -> None:
        """Drop or exchange each pick in turn, and keep every such step that leaves a simpler, accurate choice."""
        for pick in sorted(picks, key=lambda pick: self._bare_length((pick,)), reverse=True):
            for neighbour in self._without(pick, picks):
                self._try(neighbour)
                if self._is_accurate(neighbour):
                    picks = neighbour
                    break

    def _without(self, pick: Candidate, picks: Picks) -> Iterator[Picks]:
        """Yield the picks without this one, and then with each simpler alternative in its place, simplest first."""
        others = [other for other in picks if other is not pick]
        yield tuple(others)
        for candidate in self._candidates:
            if self._bare_length((candidate,)) >= self._bare_length((pick,)):
                break
            if conflict(candidate, pick) and fits_with(candidate, tuple(others)):
                yield self._in_row_order([*others, candidate])


def _is_nearly_as_simple(length: _Length, simplest: _Length) -> bool:
    return (
        length.borrowed == simplest.borrowed
        and length.operations <= _PRICE_OF_CLOSENESS * simplest.operations
    )


def _final_order(length: _Length) -> _Length:
    """Return the key by which choices are preferred. Once a wider format is borrowed, only the size matters."""
    return length._replace(borrowed=min(length.borrowed, 1))
