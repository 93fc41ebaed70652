"""What a study and its choices share: the kernel, its samples, its candidates and their scores."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

from poseidon_lab.backends import cuda
from poseidon_lab.backends.cpu import CpuProgram
from poseidon_lab.backends.points import Program
from poseidon_lab.backends.targets import checked_target, cpu_program, gpu_program
from poseidon_lab.backends.timing import Timing, batch_size, time_programs
from poseidon_lab.candidates.proposal import Options, Parts, Proposal
from poseidon_lab.candidates.units import Candidate, Local, Raising, applied
from poseidon_lab.errors import LabError, LabWarning
from poseidon_lab.inputs.domain import Domain
from poseidon_lab.ir.edits import Guards
from poseidon_lab.ir.function import Function, Value
from poseidon_lab.ir.types import Array
from poseidon_lab.progress import progress_bar
from poseidon_lab.reference.metrics import Metric
from poseidon_lab.reference.sampling import Sample
from poseidon_lab.solve import products
from poseidon_lab.solve.poseidon_model import PoseidonPricer
from poseidon_lab.solve.pricing import Pricer
from poseidon_lab.solve.scoring import Score, score
from poseidon_lab.study.tracing import local_errors
from poseidon_lab.upstream.compile import Compile

# Positions in the candidates' table, ascending.
Rows: TypeAlias = tuple[int, ...]
_KEPT_PROGRAMS = 32


@dataclass(frozen=True, eq=False)
class Scoring:
    """The points that choices are run on, and whether the search saw them too."""

    sample: Sample
    reused: bool
    metric: Metric


@dataclass(eq=False)
class Bench:
    domain: Domain
    target: str
    options: Options
    weights: Any
    atol: float | None
    # None where there is only a profile.
    scoring: Scoring | None
    parts: Parts
    proposal: Proposal
    pricer: Pricer | PoseidonPricer
    scores: dict[Rows, Score] = field(default_factory=dict)
    # On the study's target, each with its speed-up over the baseline in the same run.
    timings: dict[Rows, tuple[Timing, float]] = field(default_factory=dict)
    # The choices that `pick` chooses among.
    considered: list[Rows] = field(default_factory=list)
    # Items that a study of format 1 handed out for several rewrites.
    ambiguous_items: list[str] = field(default_factory=list)
    # The numberings that have been worked out, which `study.numbering` keeps here.
    compiles: dict[tuple[bool, int], Compile] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        of_this_machine = ("on_device", "_programs", "_gpu_baseline")
        state = {key: value for key, value in vars(self).items() if key not in of_this_machine}
        return state | {"compiles": {}}

    @property
    def judges_by_runs(self) -> bool:
        return self.scoring is not None and self.options.model == "measured"

    def needed_scoring(self) -> Scoring:
        if self.scoring is None:
            raise LabError(
                "This study has a profile but no points to run. Give inputs with study.with_inputs."
            )
        return self.scoring

    @cached_property
    def on_device(self) -> bool:
        if self.target != "cuda":
            return False
        try:
            cuda.load_cupy()
        except cuda.Absent:
            return False
        except LabError as error:
            warnings.warn(f"The CPU stands in for the GPU. {error}", LabWarning, stacklevel=2)
            return False
        return True

    @cached_property
    def _beside_the_pricer(self) -> float:
        return products.cost_outside_subgraphs(self.pricer, self.proposal.candidates)

    @cached_property
    def baseline_cost(self) -> float:
        return self.pricer.cost([]) + self._beside_the_pricer

    def picks(self, rows: Iterable[int]) -> list[Candidate]:
        return [self.proposal.candidates[row] for row in rows]

    def function(self, rows: Rows, guards: Guards = "branch") -> Function:
        kernel = self.domain.kernel
        return applied(kernel.canonical, self.picks(rows), guards) if rows else kernel.body

    def relative_cost(self, rows: Rows) -> float:
        if rows not in self._costs:
            picks = self.picks(rows)
            cost = self.pricer.cost(products.elementwise(picks)) + self._beside_the_pricer
            cost += sum(products.cost_delta(self.pricer, change) for change in products.raisings(picks))
            self._costs[rows] = cost / self.baseline_cost if self.baseline_cost else 1.0
        return self._costs[rows]

    @cached_property
    def _costs(self) -> dict[Rows, float]:
        return {}

    @cached_property
    def local_errors(self) -> dict[Value, float]:
        return local_errors(self.pricer.function, self.scoring.sample.points) if self.scoring else {}

    @cached_property
    def _programs(self) -> dict[tuple[Rows, str, bool], Program]:
        return {}

    def program(self, rows: Rows, target: str | None = None, guard: bool = True) -> Program:
        key = rows, checked_target(target or self.target), guard
        if not (program := self._programs.pop(key, None)):
            function = self.function(rows, "branch" if guard else "off")
            if key[1] == "cuda":
                program = self._gpu_program(function)
            elif rows and isinstance(self.pricer, Pricer):
                hopeful = self.pricer.hopeful(self.picks(rows), "expect" if guard else "off")
                program = cpu_program(function, hopeful)
            else:
                program = cpu_program(function)
        self._programs[key] = program
        if len(self._programs) > _KEPT_PROGRAMS:
            del self._programs[next(iter(self._programs))]
        return program

    def _gpu_program(self, function: Function) -> Program:
        """The kernel decides how it is launched, so that the baseline and every pick are launched alike."""
        imported = self.domain.kernel.imported
        has_product = any(remark.kind == "product" for remark in self.proposal.remarks)
        return gpu_program(function, imported.launch if imported else None, has_product)

    def measure(self, wanted: Iterable[Rows], target: str | None = None) -> dict[Rows, tuple[Timing, float]]:
        """Time these and the baseline. A CPU's speed drifts with its load, so there they all take turns."""
        points = self.needed_scoring().sample.points
        listed = list(dict.fromkeys([(), *wanted]))
        programs = [self.program(rows, target) for rows in progress_bar(listed, "Compiling", False)]
        if (target or self.target) == "cuda":
            count, baseline = self._gpu_baseline
            timings = [baseline, *time_programs(programs[1:], points, count)]
        else:
            timings = time_programs(programs, points, batch_size(programs[0], points))
        found = {rows: (own, timings[0].median / own.median) for rows, own in zip(listed, timings)}
        if target in (None, self.target):
            self.timings |= found
        return found

    @cached_property
    def _gpu_baseline(self) -> tuple[int, Timing]:
        """How many points every choice is timed on, and the baseline's time on them."""
        points = self.needed_scoring().sample.points
        program = self.program((), "cuda")
        count = batch_size(program, points)
        return count, time_programs([program], points, count)[0]

    def predicted_error(self, rows: Rows, confidence: float | None = None) -> float:
        picks = self.picks(rows)
        if not all(isinstance(pick.change, Local | Raising) for pick in picks):
            return math.nan
        error = products.error(self.pricer, picks, confidence)
        return min(1.0, error) if self.options.model == "measured" else error

    def judged_error(self, rows: Rows, confidence: float | None = None) -> float:
        """What `tau` is compared with."""
        if not self.judges_by_runs:
            return self.predicted_error(rows, confidence)
        if confidence is None:
            return self.score(rows).relative
        if rows not in self._errors_by_point:
            self._run(rows)
        return products.at_confidence(self._errors_by_point[rows], confidence)

    def score(self, rows: Rows) -> Score:
        """Raises KernelStopped if the picks make a loop run on, or an index leave its array."""
        if self.scoring is None:
            return Score(math.nan, math.nan, math.nan)
        if rows not in self.scores:
            self.scores[rows] = self._run(rows)
        return self.scores[rows]

    @cached_property
    def _errors_by_point(self) -> dict[Rows, Array]:
        return {}

    def _run(self, rows: Rows) -> Score:
        function, scoring = self.function(rows), self.needed_scoring()
        program = self._gpu_program(function) if self.on_device else CpuProgram(function, optimize=False)
        figures, self._errors_by_point[rows] = score(program, scoring.sample, scoring.metric)
        return figures
