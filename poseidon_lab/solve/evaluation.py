"""The cost and the error that a choice is judged by, from the model or from a run."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from poseidon_lab.candidates.candidate import Picks
from poseidon_lab.ir.size import operation_count
from poseidon_lab.ir.types import Array
from poseidon_lab.solve.model import Model
from poseidon_lab.solve.runs import Runs
from poseidon_lab.solve.scoring import Figures

# Costs are compared at this many decimals, so that the order in which prices were added up decides nothing.
COST_DECIMALS = 9


def at_confidence(errors: Sequence[float] | Array, confidence: float | None) -> float:
    """Return the least error that this share of the errors stay within, or with None their mean."""
    if confidence is None:
        return float(np.mean(errors))
    # The product is rounded first, since 0.07 * 100 is a little more than 7 in floats.
    rank = math.ceil(round(confidence * len(errors), 9))
    return float(np.sort(errors)[rank - 1])


class Judgement(NamedTuple):
    """All that ranking needs to know of a choice, in a form that a worker can send."""

    cost: float
    error: float
    # If the choice was run, these are its figures and its relative error at each point.
    run: tuple[Figures, Array] | None


class Evaluation:
    """Puts a model and the runs behind one interface, and remembers the model's predictions."""

    def __init__(self, model: Model, runs: Runs) -> None:
        self.model = model
        self.runs = runs
        self._costs: dict[Picks, float] = {}
        self._sizes: dict[Picks, int] = {}
        self._predicted_errors: dict[tuple[Picks, float | None], float] = {}

    @property
    def by_runs(self) -> bool:
        """Whether errors are measured. Otherwise the model's predictions have the last word."""
        return self.model.defers_to_runs

    @cached_property
    def baseline_cost(self) -> float:
        """The cost of one call of the kernel as written, in the unit of the cost model."""
        return self.model.cost([])

    def cost(self, picks: Picks) -> float:
        """Return the predicted cost as a share of the baseline's."""
        if picks not in self._costs:
            cost = self.model.cost(picks)
            self._costs[picks] = cost / self.baseline_cost if self.baseline_cost else 1.0
        return self._costs[picks]

    def size(self, picks: Picks) -> int:
        """Return the number of operations in the choice's source, with all its guards."""
        if picks not in self._sizes:
            self._sizes[picks] = operation_count(self.runs.programs.versions.function(picks))
        return self._sizes[picks]

    def predicted_error(self, picks: Picks, confidence: float | None = None) -> float:
        if (picks, confidence) not in self._predicted_errors:
            self._predicted_errors[picks, confidence] = self.model.error(picks, confidence)
        return self._predicted_errors[picks, confidence]

    def judged_error(self, picks: Picks, confidence: float | None = None) -> float:
        """Return the error that `tau` is first compared with: on the scoring sample, or as predicted."""
        if not self.by_runs:
            return self.predicted_error(picks, confidence)
        if confidence is None:
            return self.runs.score(picks).relative
        return at_confidence(self.runs.errors_by_point(picks), confidence)

    @property
    def survives_fork(self) -> bool:
        """Whether a forked process can judge choices."""
        return not self.by_runs or self.runs.programs.scoring_target.survives_fork

    def judge(self, picks: Picks) -> Judgement:
        error = self.judged_error(picks)
        run = (self.runs.figures(picks), self.runs.errors_by_point(picks)) if self.by_runs else None
        return Judgement(self.cost(picks), error, run)

    def remember(self, picks: Picks, judgement: Judgement) -> None:
        """Keep what `judge` returned, perhaps in another process."""
        self._costs[picks] = judgement.cost
        if judgement.run is None:
            self._predicted_errors[picks, None] = judgement.error
        elif picks not in self.runs.measured.sampled:
            self.runs.remember_run(picks, *judgement.run)

    def ranking_error(self, picks: Picks) -> float:
        """Return `judged_error` in a form that sorts: an unknown error comes last."""
        error = self.judged_error(picks)
        return math.inf if math.isnan(error) else error

    def best_known_error(self, picks: Picks) -> float:
        """Return the error to show, which is the confirmed one where there is one."""
        return self.runs.best_score(picks).relative if self.by_runs else self.ranking_error(picks)
