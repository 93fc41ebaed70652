"""Shows a provisional frontier while the search goes on.

As candidates arrive, a few of their best combinations are run and drawn. The preview has a model and runs of its own,
so nothing that it does reaches the study.
"""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

import numpy as np

from poseidon_lab.candidates.candidate import Candidate, Picks
from poseidon_lab.progress import OutOfTime, Provisional, until
from poseidon_lab.solve.evaluation import Evaluation
from poseidon_lab.solve.findings import Findings
from poseidon_lab.solve.measured_model import MeasuredModel
from poseidon_lab.solve.pareto import pareto
from poseidon_lab.solve.ranking import USELESS_ERROR
from poseidon_lab.solve.runs import Scoring
from poseidon_lab.solve.shortlist import first_look
from poseidon_lab.study.assembly import model_for, runs_for
from poseidon_lab.study.request import Request
from poseidon_lab.targets.points import KernelStopped
from poseidon_lab.views.provisional import Point, provisional

# The preview may take this many seconds, and this share of the time since the search began.
_FREE_SECONDS = 0.2
_SHARE_OF_TIME = 0.08
# Choosing what to run is given up after this long, and tried again later with what it has cached.
_SECONDS_TO_CHOOSE = 1.0


class Preview:
    """The choices that have been run so far. `show` is called whenever their frontier changes."""

    def __init__(self, show: Callable[[Provisional], None]) -> None:
        self._show = show
        self._evaluation: Evaluation | None = None
        self._candidates: list[Candidate] = []
        self._has_news = False
        self._waiting: list[Picks] = []
        self._points: dict[Picks, Point | None] = {}
        self._shown: list[Point] = []
        self._began = time.monotonic()
        self._seconds_spent = 0.0

    def begin(self, request: Request, findings: Findings, scoring: Scoring, *, has_product: bool) -> None:
        """Get ready to judge candidates. The `findings` have none yet."""
        runs = runs_for(request, findings, scoring, has_product=has_product)
        self._evaluation = Evaluation(model_for(request, findings, runs), runs)
        self._began = time.monotonic()

    def add_candidates(self, candidates: Iterable[Candidate]) -> None:
        """Take in candidates, which may be none, and run choices for as long as the preview's share of time lasts."""
        edits = [candidate for candidate in candidates if candidate.edit]
        self._candidates += edits
        self._has_news |= bool(edits)
        evaluation = self._evaluation
        began = time.monotonic()
        allowed = _FREE_SECONDS + _SHARE_OF_TIME * (began - self._began) - self._seconds_spent
        if evaluation is None or allowed <= 0:
            return
        for picks in self._untried(evaluation):
            self._points[picks] = None
            with suppress(KernelStopped):
                self.add_choice(picks, evaluation.cost(picks), evaluation.judged_error(picks))
            if time.monotonic() > began + allowed:
                break
        self._seconds_spent += time.monotonic() - began

    def _untried(self, evaluation: Evaluation) -> Iterator[Picks]:
        """Yield the baseline, and then the most promising combinations of the candidates, unless they were run."""
        if () not in self._points:
            yield ()
        model = evaluation.model
        if self._has_news and isinstance(model, MeasuredModel):
            with suppress(OutOfTime), until(time.monotonic() + _SECONDS_TO_CHOOSE):
                self._waiting = first_look(model.prices, model.costs, model.effective(self._candidates))
                self._has_news = False
        yield from (picks for picks in self._waiting if picks not in self._points)

    def add_choice(self, picks: Picks, cost: float, error: float) -> None:
        """Take in a choice that has been run, and show the frontier if that changes it."""
        if not math.isfinite(cost + error) or (picks and error >= USELESS_ERROR):
            return
        self._points[picks] = Point(cost, error)
        baseline = self._points.get(())
        points = [point for point in self._points.values() if point]
        costs, errors = np.transpose(points)
        frontier = [points[position] for position in pareto(costs, errors)]
        if baseline and frontier != self._shown:
            self._shown = frontier
            self._show(provisional(frontier, baseline))
