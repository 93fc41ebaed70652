"""Gathers every kind of candidate for one kernel."""

import itertools
import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from poseidon_lab.candidates import rewrites
from poseidon_lab.candidates.algebra.schedule import search_all
from poseidon_lab.candidates.algebra.search import INTERRUPTED
from poseidon_lab.candidates.coverage import deleted_by_dce, never_run
from poseidon_lab.candidates.fitting.approximations import approximations
from poseidon_lab.candidates.guards.decisions import roundings_of
from poseidon_lab.candidates.guards.replacements import matched_roundings
from poseidon_lab.candidates.numbering import rewrite_units
from poseidon_lab.candidates.precision import Sweeps, double_double, precision_candidates, upstream_formats
from poseidon_lab.candidates.rewrites import MAX_SEARCHED_OPERATIONS, Setting
from poseidon_lab.candidates.sites import Site
from poseidon_lab.candidates.units import Candidate, Compensation, Remark, Storage
from poseidon_lab.ir.accumulators import accumulators
from poseidon_lab.ir.edits import Replacement
from poseidon_lab.ir.expr import size
from poseidon_lab.ir.function import Function, Value
from poseidon_lab.ir.naming import unique_names
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.subgraphs import Subgraph, regions, split, subgraphs, without
from poseidon_lab.ir.types import BY_FORMAT_NAME, BY_UPSTREAM_NAME, F64, Type
from poseidon_lab.profiling.profile import Profile
from poseidon_lab.progress import progress_bar
from poseidon_lab.targets.costs import CostModel

# Of the time that is left, what the search may use. Fitting has the rest.
_SEARCH_SHARE = 0.75
_EXACT = ("neg", "fabs", "copysign", "fmin", "fmax")


@dataclass(frozen=True, eq=False)
class Parts:
    """Upstream's subgraphs, and the other regions: lone operations, and those that span an erfc."""

    subgraphs: list[Subgraph]
    others: list[Subgraph]

    @property
    def all(self) -> list[Subgraph]:
        return [*self.subgraphs, *self.others]

    @property
    def largest(self) -> Subgraph | None:
        return max(self.all, key=lambda part: len(part.operations), default=None)


@dataclass(frozen=True)
class Options:
    """Those of `explore`, under the same names."""

    model: str
    enable_rewrites: bool
    enable_pt: bool
    enable_approximations: bool
    two_tier_step: int
    enable_three_tier: bool
    enable_multifloat: bool
    expansion_components: int
    formats: Sequence[str]
    storage: str | None
    min_uses_split: int
    min_ops_split: int
    aggressive_dce: bool
    strict_mode: bool
    guard: bool
    seed: int
    progress: bool

    def parts(self, function: Function, profile: Profile, keep_never_run: bool) -> Parts:
        found = subgraphs(function, () if keep_never_run else never_run(function, profile))
        if self.aggressive_dce:
            deleted = deleted_by_dce(function, profile)
            remainders = (without(part, deleted) for part in found)
            found = [part for part in remainders if part.outputs]
        found = [piece for part in found for piece in split(part, self.min_uses_split, self.min_ops_split)]
        known = {subgraph.members for subgraph in found}
        others = [region for region in regions(function) if region.members not in known]
        return Parts(found, others if self.model == "measured" else [])

    def sweeps(self, costs: CostModel) -> Sweeps:
        formats = upstream_formats(costs, self.enable_multifloat, self.expansion_components)
        extra = frozenset(BY_UPSTREAM_NAME[name] for name in self.formats)
        return Sweeps(self.two_tier_step, self.enable_three_tier, formats, extra)

    def upstream_flags(self) -> dict[str, str | int | None]:
        """What makes Poseidon number its units in the same way, by G2's names. A switch has no value."""
        flags: dict[str, str | int | None] = {
            "two-tier-step": self.two_tier_step,
            "min-uses-split": self.min_uses_split,
            "min-ops-split": self.min_ops_split,
        }
        if self.expansion_components != 2:
            flags["expansion-components"] = self.expansion_components
        if self.aggressive_dce:
            flags["aggressive-dce"] = None
        if self.strict_mode:
            flags["strict-mode"] = None
        if not self.enable_multifloat:
            flags["enable-multifloat"] = "false"
        if not self.enable_three_tier:
            flags["enable-three-tier"] = "false"
        return flags


@dataclass(frozen=True, eq=False)
class Proposal:
    candidates: list[Candidate]
    remarks: list[Remark]
    # The names of each site's rewrite units, by format.
    units: Mapping[Site, Mapping[Type, str]]

    @property
    def was_interrupted(self) -> bool:
        cut_short = (remark.message for remark in self.remarks if remark.kind == "incomplete search")
        return any(INTERRUPTED in message for message in cut_short)

    def add(self, found: Candidate | Remark) -> None:
        if isinstance(found, Candidate):
            self.candidates.append(found)
        else:
            self.remarks.append(found)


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
        share = (
            _SEARCH_SHARE if options.enable_approximations and parts_are_ours and deadline < math.inf else 1
        )
        outcomes = search_all(
            groups, options.seed, share * deadline + (1 - share) * time.monotonic(), options.progress
        )
        if any(own.stopped == INTERRUPTED for found_for_one in outcomes.values() for own in found_for_one):
            deadline = -math.inf
        for site in searched:
            if site in problems:
                found += rewrites.answers(site, units[site], outcomes[problems[site]], options.guard)
            elif obstacles[site]:
                location = function.definition[site.output].location
                found.append(Remark(units[site][site.output.type], "skipped", obstacles[site], location))
        if parts_are_ours and "fma" not in setting.exclude:
            found += [_compensated(function, phi, next(local)) for phi in accumulators(function)]
    for index, subgraph in enumerate(parts.subgraphs) if options.enable_pt else ():
        found += precision_candidates(
            index, subgraph, setting.profile, setting.costs, options.sweeps(setting.costs)
        )
    if options.model == "measured":
        found += _beyond_upstream(parts, sites, setting, options, deadline, local, found)
    if options.guard:
        found = list(_keeping_roundings(found, units, function))
    return Proposal(
        [x for x in found if isinstance(x, Candidate)], [x for x in found if isinstance(x, Remark)], units
    )


def _keeping_roundings(
    found: Sequence[Candidate | Remark], sites: Iterable[Site], function: Function
) -> Iterator[Candidate | Remark]:
    """No guard could make a replacement decide as written if it has dissolved a rounding."""
    roundings = roundings_of(function)
    site_of = {(site.subgraph, site.output): site for site in sites}
    for item in found:
        if isinstance(item, Candidate) and isinstance(change := item.change, Replacement):
            site = site_of[change.subgraph, change.output]
            if matched_roundings(change, site, roundings) is None:
                message = f"{item.name} was dropped: it does not keep the roundings as they are written."
                item = Remark(item.unit, "dropped", message, item.location)
        yield item


def _beyond_upstream(
    parts: Parts,
    sites: Mapping[Subgraph, list[Site]],
    setting: Setting,
    options: Options,
    deadline: float,
    local: Iterator[str],
    earlier: Sequence[Candidate | Remark],
) -> list[Candidate | Remark]:
    found: list[Candidate | Remark] = []
    rewritten = [candidate for candidate in earlier if isinstance(candidate, Candidate)]
    outermost = [part for part in sites if not any(part.members < other.members for other in parts.others)]
    outermost = [part for part in outermost if any(instr.op not in _EXACT for instr in part.operations)]
    # Without a fused multiply-add there is no exact product, and no cheap range reduction.
    fitted = outermost if options.enable_approximations and "fma" not in setting.exclude else []
    try:
        for part in progress_bar(fitted, "Fitting approximations", options.progress, delay=0.5):
            if time.monotonic() <= deadline:
                found += approximations(sites[part], setting, rewritten, local, options.guard, deadline)
            if time.monotonic() > deadline:
                found.append(Remark("", "incomplete search", "The fitting stopped because its time was up."))
                break
    except KeyboardInterrupt:
        found.append(Remark("", "incomplete search", f"The fitting stopped because {INTERRUPTED}."))
    wanted = "DoubleDouble" in options.formats or (options.enable_pt and options.enable_rewrites)
    for part in outermost if wanted and "fma" not in setting.exclude else ():
        found += [double_double(next(local), part)] if part.type is F64 else []
    if options.storage:
        steps = (f"take and return {options.storage} arrays in place of binary64 ones",)
        change, obstacle = Storage(BY_FORMAT_NAME[options.storage]), "upstream keeps a kernel's signature"
        found.append(
            Candidate(
                next(local),
                "storage",
                f"{options.storage} arguments and results",
                change,
                None,
                None,
                obstacle,
                "",
                steps,
            )
        )
    return found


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
