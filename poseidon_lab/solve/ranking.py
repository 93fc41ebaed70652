"""Orders the choices that were tried, and finds the frontier among them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from poseidon_lab.candidates.candidate import Picks
from poseidon_lab.solve.evaluation import COST_DECIMALS, Evaluation
from poseidon_lab.solve.findings import Findings
from poseidon_lab.solve.pareto import pareto
from poseidon_lab.solve.rivals import best_at_full_size, rivals
from poseidon_lab.targets.points import KernelStopped

# At this mean relative error, not even the first bit of a result is right. Such a choice is cheap because
# it computes something else, such as 0, and would only crowd the points that are worth a look.
USELESS_ERROR = 0.5


class FrontierPicks(NamedTuple):
    """The choices of a frontier, cheapest first."""

    shown: Sequence[Picks] = ()
    # Those that no other beats either, but that are useless.
    omitted: Sequence[Picks] = ()


@dataclass(frozen=True)
class Ranking:
    """The order of the choices that were tried. It holds no state, and is made anew for new findings."""

    findings: Findings
    evaluation: Evaluation
    # Poseidon keeps useless choices on its frontier, and so does a study that was saved with them.
    omits_useless: bool

    def cheapest_first(self) -> list[Picks]:
        """Return the choices by cost, and then by error. Among equal ones, sweeps come first: they export easily."""

        def rank(picks: Picks) -> tuple[Any, ...]:
            cost = round(self.evaluation.cost(picks), COST_DECIMALS)
            others = [pick for pick in picks if not pick.is_sweep]
            return (
                cost,
                self.evaluation.ranking_error(picks),
                len(others),
                len(picks),
                self.findings.rows(picks),
            )

        return sorted(self.findings.considered, key=rank)

    def most_accurate_first(self) -> list[Picks]:
        """Return the choices by their mean bits of error, or where the model judges, by its predicted error.

        Among equal ones the cheapest comes first, unless all have lost every digit: then the baseline does.
        """
        if not self.evaluation.by_runs:
            return sorted(self.cheapest_first(), key=self.evaluation.ranking_error)

        def rank(picks: Picks) -> tuple[float, bool]:
            score = self.evaluation.runs.score(picks)
            # Relative errors are capped at 1. Where nothing helps, a cheaper choice that is just as bad is no answer.
            is_hopeless_change = bool(picks) and score.relative == 1
            return score.bits, is_hopeless_change

        return sorted(self.cheapest_first(), key=rank)

    def frontier(self) -> FrontierPicks:
        """Return the choices that no other beats in cost and relative error, and the one with the fewest bits."""
        ranked = self.cheapest_first()
        useless = self.useless()
        useful = [picks for picks in ranked if picks not in useless]
        best = {self.most_accurate_known(), *self._undominated(useful)}
        shown = [picks for picks in useful if picks in best]
        omitted = [picks for picks in self._undominated(ranked) if picks in useless]
        return FrontierPicks(shown, omitted)

    def _undominated(self, ranked: Sequence[Picks]) -> list[Picks]:
        """Return each of the choices, which are cheapest first, that is more accurate than all before it."""
        errors = np.array([self.evaluation.ranking_error(picks) for picks in ranked])
        return [ranked[position] for position in pareto(np.arange(len(ranked)), errors)]

    def useless(self) -> set[Picks]:
        """Return the choices whose error is at least `USELESS_ERROR`, and at least the baseline's.

        The baseline and the most accurate choice never count, and none does without `omits_useless`.
        """
        if not self.omits_useless:
            return set()
        error = self.evaluation.ranking_error
        threshold = max(USELESS_ERROR, error(()))
        useless = {picks for picks in self.findings.considered if error(picks) >= threshold}
        return useless - {(), self.most_accurate_known()}

    def most_accurate_known(self) -> Picks:
        """Return the choice with the fewest bits of error whose mean relative error is not above the baseline's."""
        ranked = self.most_accurate_first()
        return best_at_full_size(self.evaluation.runs, self._first_no_worse_than_written(ranked), ranked)

    def _first_no_worse_than_written(self, ranked: Sequence[Picks]) -> Picks:
        return next(picks for picks in ranked if not self._is_worse_than_written(picks))

    def most_accurate_confirmed(self) -> Picks:
        """Confirm `most_accurate_known`. If it then proves worse than the baseline, go on to the next.

        If it proves far worse on a large call than on the windows, its rivals are confirmed too.
        """
        runs = self.evaluation.runs
        if not self.evaluation.by_runs:
            return self.most_accurate_known()
        ranked = self.most_accurate_first()
        while True:
            picks = self._first_no_worse_than_written(ranked)
            self.confirm(picks)
            baseline_at_best, _ = runs.error_interval(())
            if runs.best_score(picks).relative > baseline_at_best:
                self.confirm(())
            if not self._is_worse_than_written(picks):
                break
        for rival in rivals(runs, picks, ranked):
            self.confirm(rival)
        return self.most_accurate_known()

    def confirm(self, picks: Picks) -> None:
        self.evaluation.runs.confirm(picks, self.findings.considered)

    def _is_worse_than_written(self, picks: Picks) -> bool:
        """Whether the mean error is above the baseline's. Confirmed means count only if both are confirmed."""
        runs = self.evaluation.runs
        if runs.scoring is None:
            return False
        confirmed = runs.measured.confirmed
        score = runs.best_score if picks in confirmed and () in confirmed else runs.score
        try:
            return score(picks).relative > score(()).relative
        except KernelStopped:
            return True
