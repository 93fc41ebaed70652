"""What a kind of change is told when it is asked for its candidates."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from poseidon_lab.candidates.candidate import Candidate
from poseidon_lab.candidates.numbering import rewrite_units
from poseidon_lab.candidates.partition import Partition
from poseidon_lab.candidates.sites import Site
from poseidon_lab.inputs.domain import Domain
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.ir.types import Type
from poseidon_lab.options import Options
from poseidon_lab.profiling.profile import Profile
from poseidon_lab.reference.metrics import Metric
from poseidon_lab.reference.sampling import Sample
from poseidon_lab.targets.costs import CostModel
from poseidon_lab.targets.points import Points


@dataclass(frozen=True, eq=False)
class Evidence:
    """The points that the searches may use, with their exact values, and how the kernel's results are scored."""

    sample: Sample
    metric: Metric


@dataclass(frozen=True, eq=False)
class Setting:
    """What all the sites of one kernel have in common."""

    domain: Domain
    profile: Profile
    costs: CostModel
    # Values for the arguments that `where=` reads and a site does not.
    points: Points | None
    # The operators that no rewrite may use.
    exclude: frozenset[str]
    # None if the study has only a profile.
    evidence: Evidence | None = None


class Context:
    """One round of proposing. The kinds take turns, and each sees the candidates of those before it."""

    def __init__(
        self,
        setting: Setting,
        options: Options,
        partition: Partition,
        sites: Mapping[Subgraph, list[Site]],
        deadline: float,
    ) -> None:
        self.setting = setting
        self.options = options
        self.partition = partition
        self.sites = sites
        # On the monotonic clock. It is infinite without a time budget.
        self.deadline = deadline
        self.was_interrupted = False
        self.earlier: list[Candidate] = []
        # If a provisional frontier is shown, this takes candidates as soon as they are known.
        self.preview: Callable[[Iterable[Candidate]], None] | None = None
        # The fitting of each subgraph that was begun while workers searched for rewrites.
        self.begun_fits: dict[Subgraph, Any] = {}
        # The names of the units that Poseidon does not have. Take the next for each new unit.
        self.unit_names = (f"L{number}" for number in itertools.count())
        names = rewrite_units(partition.subgraphs, partition.others, setting.profile, self.unit_names)
        # The unit of each site's rewrites, by the format that they compute in.
        self.site_units: dict[Site, Mapping[Type, str]] = {
            site: names[subgraph, site.output] for subgraph in sites for site in sites[subgraph]
        }

    @property
    def function(self) -> Function:
        """The kernel's canonical body, which every change refers to."""
        return self.setting.domain.kernel.canonical

    def interrupt(self) -> None:
        """Note that the user pressed Ctrl-C, so that the searches that follow do not start."""
        self.was_interrupted = True
        self.deadline = -math.inf
