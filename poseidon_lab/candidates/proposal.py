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
from poseidon_lab.ir.function import Function, Value
from poseidon_lab.ir.naming import unique_names
from poseidon_lab.ir.operators import COMPARISONS, OPERATORS
from poseidon_lab.ir.subgraphs import Subgraph, narrowed, regions, split, subgraphs
from poseidon_lab.ir.types import Type
from poseidon_lab.profiling import sweep
from poseidon_lab.profiling.profile import Profile, total


@dataclass(frozen=True, eq=False)
class Parts:
    """Upstream's subgraphs, and the other regions: lone operations, and those that span an erfc."""

    subgraphs: list[Subgraph]
    others: list[Subgraph]


@dataclass(frozen=True)
class Options:
    """Those of `explore`, under the same names."""

    model: str
    enable_rewrites: bool
    enable_pt: bool
    two_tier_step: int
    min_uses_split: int
    min_ops_split: int
    aggressive_dce: bool
    strict_mode: bool
    guard: bool
    seed: int
    progress: bool

    def parts(self, function: Function, profile: Profile) -> Parts:
        found = subgraphs(function)
        if self.aggressive_dce:
            found = [live for part in found if (live := _without_idle_operations(part, profile)).operations]
        found = [piece for part in found for piece in split(part, self.min_uses_split, self.min_ops_split)]
        known = {subgraph.members for subgraph in found}
        others = [region for region in regions(function) if region.members not in known]
        return Parts(found, others if self.model == "measured" else [])

    def upstream_flags(self) -> list[str]:
        """What makes Poseidon number its units in the same way."""
        counts = {
            "two-tier-step": self.two_tier_step,
            "min-uses-split": self.min_uses_split,
            "min-ops-split": self.min_ops_split,
        }
        switches = {"aggressive-dce": self.aggressive_dce, "strict-mode": self.strict_mode}
        return [
            *(f"-poseidon-{name}={n}" for name, n in counts.items()),
            *(f"-poseidon-{s}" for s in switches if switches[s]),
        ]


def _without_idle_operations(subgraph: Subgraph, profile: Profile) -> Subgraph:
    """Upstream's aggressive DCE: an operation without a gradient goes, unless it feeds a comparison."""
    compared: set[Value] = set()
    for instr in reversed(subgraph.in_program_order):
        if any(
            user.op in COMPARISONS or user.result in compared for user in subgraph.function.users[instr.value]
        ):
            compared.add(instr.value)
    sums = {
        value: (total(profile, value, sweep.SUM_GRAD), total(profile, value, sweep.SUM_ABS_GRAD))
        for value in subgraph.members
    }
    return narrowed(
        subgraph, compared | {value for value, (signed, size) in sums.items() if signed or size > 0}
    )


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
        parts_are_ours = options.model == "measured"
        searched = [site for site in units if parts_are_ours or units[site][site.output.type].startswith("R")]
        obstacles = {site: _obstacle(site) for site in searched}
        problems = {
            s: rewrites.problem_for(s, setting) for s in searched if not obstacles[s] and _has_alternatives(s)
        }
        groups = [[problems[site] for site in own if site in problems] for own in sites.values()]
        outcomes = search_all(groups, options.seed, deadline, options.progress)
        for site in searched:
            if site in problems:
                found += rewrites.answers(site, units[site], outcomes[problems[site]], options.guard)
            elif obstacles[site]:
                location = function.definition[site.output].location
                found.append(Remark(units[site][site.output.type], "skipped", obstacles[site], location))
        if parts_are_ours and "fma" not in setting.exclude:
            found += [_compensated(function, phi, next(local)) for phi in accumulators(function)]
    for index, subgraph in enumerate(parts.subgraphs) if options.enable_pt else ():
        found += precision_candidates(index, subgraph, setting.profile, setting.costs, options.two_tier_step)
    return Proposal(
        [x for x in found if isinstance(x, Candidate)], [x for x in found if isinstance(x, Remark)], units
    )


def _compensated(function: Function, phi: Value, unit: str) -> Candidate:
    return Candidate(
        unit,
        "compensated",
        f"compensated sum in {unique_names(function)[phi]}",
        Compensation(phi),
        function.definition[phi].location,
        why_not_exportable="upstream has no such unit",
        derivation=("carry what each addition and product loses, and add it where the sum is read",),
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
