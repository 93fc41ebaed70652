"""Gathers every kind of candidate for one kernel."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

from poseidon_lab.candidates import rewrites
from poseidon_lab.candidates.algebra.schedule import search_all
from poseidon_lab.candidates.numbering import rewrite_units
from poseidon_lab.candidates.precision import precision_candidates
from poseidon_lab.candidates.rewrites import MAX_SEARCHED_OPERATIONS, Setting
from poseidon_lab.candidates.sites import Site
from poseidon_lab.candidates.units import Candidate, Compensation, Remark
from poseidon_lab.ir.accumulators import accumulators
from poseidon_lab.ir.expr import size
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.naming import unique_names
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.subgraphs import Subgraph, regions, subgraphs
from poseidon_lab.ir.types import Type


@dataclass(frozen=True)
class Options:
    enable_rewrites: bool
    enable_pt: bool
    two_tier_step: int
    guard: bool
    seed: int
    progress: bool


@dataclass(frozen=True, eq=False)
class Parts:
    """Upstream's subgraphs, and the other regions: lone operations, and those that span an erfc."""

    subgraphs: list[Subgraph]
    others: list[Subgraph]

    @classmethod
    def of(cls, function: Function) -> "Parts":
        found = subgraphs(function)
        known = {subgraph.members for subgraph in found}
        return cls(found, [region for region in regions(function) if region.members not in known])


@dataclass(frozen=True, eq=False)
class Proposal:
    candidates: list[Candidate]
    remarks: list[Remark]
    # The names of each site's rewrite units, by format.
    units: Mapping[Site, Mapping[Type, str]]


def propose(
    parts: Parts, sites: Mapping[Subgraph, list[Site]], setting: Setting, options: Options, deadline: float
) -> Proposal:
    function, local = setting.domain.kernel.canonical, (f"L{i}" for i in itertools.count())
    names = rewrite_units(parts.subgraphs, parts.others, setting.profile, local)
    units = {site: names[part, site.output] for part in sites for site in sites[part]}
    found: list[Candidate | Remark] = []
    if options.enable_rewrites:
        obstacles = {site: _obstacle(site) for site in units}
        problems = {
            s: rewrites.problem_for(s, setting) for s in units if not obstacles[s] and _has_alternatives(s)
        }
        groups = [[problems[site] for site in own if site in problems] for own in sites.values()]
        outcomes = search_all(groups, options.seed, deadline, options.progress)
        for site in units:
            if site in problems:
                found += rewrites.answers(site, units[site], outcomes[problems[site]], options.guard)
            elif obstacles[site]:
                location = function.definition[site.output].location
                found.append(Remark(units[site][site.output.type], "skipped", obstacles[site], location))
        for phi in accumulators(function) if "fma" not in setting.exclude else ():
            name, location = (
                f"compensated sum in {unique_names(function)[phi]}",
                function.definition[phi].location,
            )
            how = "carry what each addition and product loses, and add it where the sum is read"
            found.append(
                Candidate(
                    next(local),
                    "compensated",
                    name,
                    Compensation(phi),
                    location,
                    None,
                    "upstream has no such unit",
                    "",
                    (how,),
                )
            )
    for index, subgraph in enumerate(parts.subgraphs) if options.enable_pt else ():
        found += precision_candidates(index, subgraph, setting.profile, setting.costs, options.two_tier_step)
    return Proposal(
        [x for x in found if isinstance(x, Candidate)], [x for x in found if isinstance(x, Remark)], units
    )


def _obstacle(site: Site) -> str:
    if not len(site.exact):
        return "It was not searched, since no sampled point gives it a finite exact value."
    if size(site.expr) > MAX_SEARCHED_OPERATIONS:
        return f"It was not searched, since it has more than {MAX_SEARCHED_OPERATIONS:,} operations."
    return ""


def _has_alternatives(site: Site) -> bool:
    """One correctly rounded operation is as accurate and as cheap as it can be."""
    cone = site.subgraph.cone(site.output)
    return len(cone) > 1 or OPERATORS[cone[0].op].is_libm_call
