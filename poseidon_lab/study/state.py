"""What a study and its choices share."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from poseidon_lab.candidates.candidate import Picks
from poseidon_lab.candidates.versions import Versions
from poseidon_lab.ir.values import Value
from poseidon_lab.profiling.metering import is_within_work
from poseidon_lab.reference.local_errors import local_errors
from poseidon_lab.solve.evaluation import Evaluation
from poseidon_lab.solve.findings import Findings
from poseidon_lab.solve.ranking import FrontierPicks, Ranking
from poseidon_lab.solve.runs import Runs
from poseidon_lab.solve.trials import OnJudged, try_shortlist
from poseidon_lab.study.faults import Fault, faults
from poseidon_lab.study.request import Request
from poseidon_lab.upstream.numbering import Compiles, Numbering

# Calls of this much work take a fraction of a second in double-double, and hold a million exponentials.
_WORK_CONFIRMED_AT_ONCE = 2**27


class StudyState:
    """Holds the parts of a study. A change puts a new value in the place of one; only the runs change in place."""

    def __init__(self, request: Request, findings: Findings, evaluation: Evaluation) -> None:
        self.request = request
        self.findings = findings
        # The model's predictions and the cache of runs.
        self.evaluation = evaluation
        # It changes only when the user asks for something new, so that its points keep their numbers.
        self.frontier = FrontierPicks()
        # What the user has picked, the latest last.
        self.picked: tuple[Picks, ...] = ()
        self._compiles: Compiles = {}
        # The search for a choice's NumPy source takes seconds, and the workbench asks for that at each redraw.
        self.numpy_forms: dict[tuple[Picks, bool], Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Leave out Poseidon's numberings and the NumPy source, which depend on this machine's clang and NumPy."""
        return vars(self) | {"_compiles": {}, "numpy_forms": {}}

    @property
    def runs(self) -> Runs:
        return self.evaluation.runs

    @property
    def versions(self) -> Versions:
        return self.runs.programs.versions

    @property
    def ranking(self) -> Ranking:
        omits_useless = self.findings.omits_useless and not self.request.options.follows_upstream
        return Ranking(self.findings, self.evaluation, omits_useless)

    @property
    def numbering(self) -> Numbering:
        points = self.runs.scoring.sample.points if self.runs.scoring else None
        return Numbering(self.request.kernel, self.request.options, self.findings, points, self._compiles)

    @cached_property
    def local_errors(self) -> dict[Value, float]:
        """Each operation's local error as written, in bits."""
        scoring = self.runs.scoring
        return local_errors(self.request.kernel.canonical, scoring.sample.points) if scoring else {}

    @cached_property
    def faults(self) -> list[Fault]:
        """Where the kernel as written loses its digits."""
        return faults(self.runs)

    @cached_property
    def own_sources(self) -> dict[Picks, object]:
        """What `c_sources` has made of each choice so far, which takes several runs of clang."""
        return {}

    def solve(self, deadline: float = math.inf, on_judged: OnJudged | None = None) -> None:
        """Try what the model shortlists among the candidates, and find the frontier."""
        progress = self.request.options.run.progress
        self.findings = try_shortlist(
            self.findings, self.evaluation, progress=progress, deadline=deadline, on_judged=on_judged
        )
        self.frontier = self.ranking.frontier()

    def confirm_baseline_at_full_size(self) -> None:
        """Measure the baseline on the real calls if that is quick, since windows hide an error that grows with size."""
        surrogate = self.request.domain.surrogate
        if not surrogate or not surrogate.calls or not self.evaluation.by_runs:
            return
        calls = (surrogate.calls.take(slice(row, row + 1)) for row in range(surrogate.calls.count))
        if is_within_work(self.request.kernel.body, calls, _WORK_CONFIRMED_AT_ONCE):
            self.ranking.confirm(())

    def remember_pick(self, picks: Picks) -> None:
        """Make the picks the latest of those that the user took."""
        with self.runs.lock:
            earlier = [each for each in self.picked if each != picks]
            self.picked = (*earlier, picks)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Hold the study's lock for a block, and undo the block's changes if it fails or is interrupted."""
        with self.runs.lock:
            before = self.findings, self.frontier, self.picked, self.runs.measured.copy()
            try:
                yield
            except BaseException:
                self.findings, self.frontier, self.picked, self.runs.measured = before
                raise
