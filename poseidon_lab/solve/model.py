"""The `Model` protocol: what picks are predicted to cost, and to lose."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Protocol

from poseidon_lab.candidates.candidate import Candidate, Picks, Remark
from poseidon_lab.ir.subgraphs import Subgraph


class Model(Protocol):
    """The lab's measured model and Poseidon's are interchangeable. Neither makes code: `Versions` does."""

    @property
    @abstractmethod
    def defers_to_runs(self) -> bool:
        """Whether its errors only shortlist, so that choices are judged by running them."""

    @abstractmethod
    def admit(self, candidates: Sequence[Candidate]) -> list[Candidate | Remark]:
        """Return the candidates that it can price, and a remark in place of each other one.

        It may give them new ordinals, and may refuse the study with a LabError.
        """

    @abstractmethod
    def caveats(self, candidates: Sequence[Candidate]) -> list[str]:
        """Return what a user must be told before trusting its figures for these candidates."""

    @abstractmethod
    def cost(self, picks: Sequence[Candidate]) -> float:
        """Return the cost of one call of the kernel, in the unit of the cost model."""

    @abstractmethod
    def error(self, picks: Sequence[Candidate], confidence: float | None = None) -> float:
        """Return the mean error, or NaN if only a run can tell.

        With `confidence`, a model that knows a distribution of errors gives that quantile of it.
        """

    @abstractmethod
    def subgraph_cost(self, subgraph: Subgraph) -> float:
        """Return what the subgraph's operations cost as written, in one call of the kernel."""

    @abstractmethod
    def subgraph_error(self, subgraph: Subgraph, picks: Sequence[Candidate]) -> float:
        """Return the subgraph's part of the error."""

    @abstractmethod
    def shortlist(self, candidates: Sequence[Candidate], deadline: float) -> list[Picks]:
        """Return the sets of picks that may be on the frontier, the most important first. Some may repeat."""
