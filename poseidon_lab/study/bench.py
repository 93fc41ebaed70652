"""What a study and its choices share: the kernel, its samples, its candidates and their scores."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

from poseidon_lab.backends.cpu import CpuProgram
from poseidon_lab.backends.cuda import CudaProgram, has_device
from poseidon_lab.backends.points import Program
from poseidon_lab.candidates.proposal import Parts, Proposal
from poseidon_lab.candidates.units import Candidate, applied
from poseidon_lab.inputs.domain import Domain
from poseidon_lab.ir.edits import Guards
from poseidon_lab.ir.function import Function
from poseidon_lab.reference.metrics import Metric
from poseidon_lab.reference.sampling import Sample, Sampler
from poseidon_lab.solve.pricing import Pricer
from poseidon_lab.solve.scoring import Score, score

# Positions in the candidates' table, ascending.
Rows: TypeAlias = tuple[int, ...]


@dataclass(eq=False)
class Bench:
    domain: Domain
    target: str
    seed: int
    weights: Any
    atol: float | None
    metric: Metric
    # The points that choices are scored on, and whether the search saw them too.
    sample: Sample
    reused: bool
    parts: Parts
    proposal: Proposal
    pricer: Pricer
    scores: dict[Rows, Score] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("sampler", "on_device")}

    @cached_property
    def sampler(self) -> Sampler:
        return Sampler(self.domain)

    @cached_property
    def on_device(self) -> bool:
        return self.target == "cuda" and has_device()

    @cached_property
    def baseline_cost(self) -> float:
        return self.pricer.cost([])

    def picks(self, rows: Iterable[int]) -> list[Candidate]:
        return [self.proposal.candidates[row] for row in rows]

    def function(self, rows: Rows, guards: Guards = "branch") -> Function:
        kernel = self.domain.kernel
        return applied(kernel.canonical, self.picks(rows), guards) if rows else kernel.body

    def relative_cost(self, rows: Rows) -> float:
        return self.pricer.cost(self.picks(rows)) / self.baseline_cost if self.baseline_cost else 1.0

    def score(self, rows: Rows) -> Score:
        """Raises KernelStopped if the picks make a loop run on, or an index leave its array."""
        if rows not in self.scores:
            function = self.function(rows)
            program: Program = (
                CudaProgram(function) if self.on_device else CpuProgram(function, optimize=False)
            )
            self.scores[rows] = score(program, self.sample, self.metric)
        return self.scores[rows]
