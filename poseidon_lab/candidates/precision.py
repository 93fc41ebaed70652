"""Upstream's precision sweeps: the most sensitive operations in one format, and the rest in narrower ones."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from poseidon_lab.candidates.units import Candidate, Retyping
from poseidon_lab.ir import expansions
from poseidon_lab.ir.function import Instr
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.ir.types import BF16, DOUBLE_DOUBLE, EXPANSIONS, F16, F32, F64, HALVES, Type
from poseidon_lab.profiling import sweep
from poseidon_lab.profiling.profile import Profile, sensitivity, total, with_sensitivities
from poseidon_lab.targets.costs import CostModel

_LEAST_STEP = 5
# G2 sorts equal sensitivities in no fixed order, and G4 takes those that rounding could explain for equal.
# For up to 10**9 executions that is less than this relative distance.
_TIE = 5e-7
# Far below any real sensitivity, and far enough above zero to take those steps.
_LEAST_SENSITIVITY = 1e-290
_E2, _E3, _E4 = EXPANSIONS
# In upstream's order.
_PAIRS = (
    [(F64, t) for t in (F32, _E2, F16, BF16)]
    + [(_E2, t) for t in (F32, F16, BF16)]
    + [(F32, F16), (F32, BF16)]
)
_PAIRS += [(F64, _E3), (_E3, _E2), (_E3, F32), (F64, _E4), (_E4, _E3), (_E4, _E2), (_E4, F32)]
_TRIPLES = [(F64, _E2, t) for t in (F32, *HALVES)] + [(wide, F32, t) for wide in (F64, _E2) for t in HALVES]
_THREE_TIER_CUTS = [(20, 40), (20, 60), (20, 80), (40, 60), (40, 80), (60, 80)]
# A format, its share in percent, and its operations.
_Tier: TypeAlias = tuple[Type, int, Sequence[Instr]]


@dataclass(frozen=True)
class Sweeps:
    step: int
    three_tiers: bool
    # The formats that upstream would use, and those that the user asked for besides.
    formats: frozenset[Type]
    extra: frozenset[Type] = frozenset()


def upstream_formats(costs: CostModel, multifloat: bool, components: int) -> frozenset[Type]:
    scalars = costs.header.get("scalar_types", "half,bf16").split(",")
    on_gpu = [
        *(t for t in HALVES if t in scalars),
        *(t for t, n in EXPANSIONS.items() if multifloat and n <= components),
    ]
    return frozenset([F64, F32, *on_gpu * costs.is_gpu])


def precision_candidates(
    index: int, subgraph: Subgraph, profile: Profile, costs: CostModel, sweeps: Sweeps
) -> Iterator[Candidate]:
    """For subgraph number `index`, in upstream's order, which gives each its ordinal."""
    ranked = _least_sensitive_first(subgraph, profile)[::-1]
    lists = {"All": ranked, "Funcs": [instr for instr in ranked if _pays_for_its_casts(instr.op, costs)]}
    found = [
        (title, tiers)
        for pair in _PAIRS
        for title in lists
        for tiers in _two_tiers(pair, lists[title], sweeps.step)
    ]
    found += [
        ("All", tiers) for triple in _TRIPLES * sweeps.three_tiers for tiers in _three_tiers(triple, ranked)
    ]
    location, ordinal = subgraph.in_program_order[0].location, 0
    for title, tiers in found:
        used = {type_ for type_, _, _ in tiers}
        # An expansion has no other operations, so those are left in binary64.
        formats = {
            instr.value: F64 if type_ in EXPANSIONS and instr.op not in expansions.SUPPORTED else type_
            for type_, _, instrs in tiers
            for instr in instrs
            if type_ is not subgraph.type
        }
        if formats and used <= sweeps.formats | sweeps.extra:
            name = f"{title} " + " + ".join(f"{type_.format.upstream}({share}%)" for type_, share, _ in tiers)
            offered = used <= sweeps.formats
            export = (
                (f"PT{index}_{ordinal}", "")
                if offered
                else (None, "upstream does not offer these formats here")
            )
            yield Candidate(f"PT{index}", "precision", name, Retyping(subgraph, formats), location, *export)
            ordinal += offered


def _least_sensitive_first(subgraph: Subgraph, profile: Profile) -> list[Instr]:
    return sorted(subgraph.operations, key=lambda instr: sensitivity(profile, instr.value))


def without_ties(profile: Profile, subgraphs: Sequence[Subgraph]) -> Profile:
    """The profile with each subgraph's sensitivities moved just far enough apart to sort in one way only."""
    moved = {}
    for subgraph in subgraphs:
        least = _LEAST_SENSITIVITY
        for instr in _least_sensitive_first(subgraph, profile):
            if total(profile, instr.value, sweep.EXEC):
                moved[instr.value] = max(sensitivity(profile, instr.value), least)
                least = moved[instr.value] * (1 + _TIE)
    return with_sensitivities(profile, moved)


def cuts_through_a_tie(change: Retyping, profile: Profile) -> bool:
    for lower, upper in itertools.pairwise(_least_sensitive_first(change.subgraph, profile)):
        is_tie = sensitivity(profile, upper.value) <= sensitivity(profile, lower.value) * (1 + _TIE)
        if is_tie and change.formats.get(lower.value) is not change.formats.get(upper.value):
            return True
    return False


def double_double(unit: str, region: Subgraph) -> Candidate:
    change = Retyping(region, dict.fromkeys(region.members, DOUBLE_DOUBLE))
    steps = ("carry each value as the sum of two binary64 numbers; functions keep the library's own error",)
    location, obstacle = region.in_program_order[0].location, "upstream has no such format"
    return Candidate(
        unit, "double-double", "All DoubleDouble(100%)", change, location, None, obstacle, "", steps
    )


def _pays_for_its_casts(op: str, costs: CostModel) -> bool:
    """Upstream's PTFuncs."""
    if OPERATORS[op].symbol or op in ("fmax", "fmin"):
        return False
    casts = costs.price("cast", F32, F64) + costs.price("cast", F64, F32)
    return costs.price(op, F32) + casts < costs.price(op, F64)


def _two_tiers(pair: Sequence[Type], ranked: Sequence[Instr], step: int) -> Iterator[list[_Tier]]:
    step, previous = max(step, _LEAST_STEP), -1
    for share in range(0, 101 - step, step) if ranked else ():
        if (kept := len(ranked) * share // 100) != previous:
            previous = kept
            yield [(pair[0], share, ranked[:kept]), (pair[1], 100 - share, ranked[kept:])]


def _three_tiers(triple: Sequence[Type], ranked: Sequence[Instr]) -> Iterator[list[_Tier]]:
    for p, q in _THREE_TIER_CUTS:
        first, second = len(ranked) * p // 100, len(ranked) * q // 100
        if 0 < first < second < len(ranked):
            yield list(
                zip(triple, (p, q - p, 100 - q), (ranked[:first], ranked[first:second], ranked[second:]))
            )
