"""The kind of change that gives the operations of a subgraph new formats.

The candidates are Poseidon's sweeps. Operations are ranked by sensitivity, and the list is cut into two or three
tiers: the most sensitive keep the widest format, and the rest get narrower ones. Each place to cut is a candidate.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

from poseidon_lab.candidates.candidate import Candidate
from poseidon_lab.candidates.change import Change, Edit, Index
from poseidon_lab.candidates.context import Context
from poseidon_lab.ir import expansions
from poseidon_lab.ir.instructions import Instr
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.ir.types import (
    BF16,
    BY_UPSTREAM_NAME,
    DOUBLE_DOUBLE,
    EXPANSIONS,
    F16,
    F32,
    F64,
    HALVES,
    Type,
)
from poseidon_lab.ir.values import Value
from poseidon_lab.options import PrecisionOptions
from poseidon_lab.profiling.profile import Profile, sensitivity
from poseidon_lab.targets.costs import CostModel

# All of these tables are upstream's, and so is their order, which gives each candidate its ordinal.
_LEAST_STEP_PERCENT = 5
_E2, _E3, _E4 = EXPANSIONS
_TWO_TIER_FORMATS = [
    *[(F64, narrow) for narrow in (F32, _E2, F16, BF16)],
    *[(_E2, narrow) for narrow in (F32, F16, BF16)],
    *[(F32, narrow) for narrow in (F16, BF16)],
    *[(F64, _E3), (_E3, _E2), (_E3, F32)],
    *[(F64, _E4), (_E4, _E3), (_E4, _E2), (_E4, F32)],
]
_THREE_TIER_FORMATS = [
    *[(F64, _E2, narrow) for narrow in (F32, *HALVES)],
    *[(wide, F32, narrow) for wide in (F64, _E2) for narrow in HALVES],
]
# In percent of the operations.
_THREE_TIER_CUTS = [(20, 40), (20, 60), (20, 80), (40, 60), (40, 80), (60, 80)]


@dataclass(frozen=True, eq=False)
class Retyping(Change):
    tag: ClassVar[str] = "retype"
    subgraph: Subgraph
    formats: Mapping[Value, Type]

    @cached_property
    def edit(self) -> Edit:
        return Edit(self.subgraph, formats=self.formats)

    def write(self, index: Index) -> list[Any]:
        formats = [[value.id, type_] for value, type_ in self.formats.items()]
        return [index.subgraphs.index(self.subgraph), formats]

    @classmethod
    def read(cls, fields: Sequence[Any], index: Index) -> Self:
        position, formats = fields
        return cls(index.subgraphs[position], {index.values[key]: Type(name) for key, name in formats})


class _Tier(NamedTuple):
    type: Type
    percent: int
    operations: Sequence[Instr]


def precision_sweeps(context: Context) -> Iterator[Candidate]:
    """Propose the sweeps of each subgraph that Poseidon has."""
    setting = context.setting
    for number, subgraph in enumerate(context.partition.subgraphs):
        yield from sweeps_of(subgraph, number, setting.profile, setting.costs, context.options.precision)


def sweeps_of(
    subgraph: Subgraph, number: int, profile: Profile, costs: CostModel, options: PrecisionOptions
) -> Iterator[Candidate]:
    """Yield the candidates of the unit PT<number>, in upstream's order."""
    if not options.enable_pt:
        return
    unit = f"PT{number}"
    location = subgraph.in_program_order[0].location
    of_upstream = _upstream_formats(costs, options)
    allowed = of_upstream | {BY_UPSTREAM_NAME[name] for name in options.formats}
    ordinal = 0
    for title, tiers in _tierings(subgraph, profile, costs, options):
        used = {tier.type for tier in tiers}
        formats = _new_formats(subgraph, tiers)
        if not formats or not used <= allowed:
            continue
        shares = " + ".join(f"{tier.type.format.upstream}({tier.percent}%)" for tier in tiers)
        name = f"{title} {shares}"
        change = Retyping(subgraph, formats)
        if used <= of_upstream:
            yield Candidate(unit, "precision", name, change, location, item=f"{unit}_{ordinal}")
            ordinal += 1
        else:
            obstacle = "upstream does not offer these formats here"
            yield Candidate(unit, "precision", name, change, location, why_not_exportable=obstacle)


def least_sensitive_first(subgraph: Subgraph, profile: Profile) -> list[Instr]:
    return sorted(subgraph.operations, key=lambda instr: sensitivity(profile, instr.value))


def _upstream_formats(costs: CostModel, options: PrecisionOptions) -> set[Type]:
    """Return the formats that Poseidon would sweep. It uses 16-bit formats and expansions only on a GPU."""
    formats = {F64, F32}
    if costs.is_gpu:
        listed = costs.header.get("scalar_types", "half,bf16").split(",")
        formats.update(type_ for type_ in HALVES if type_ in listed)
        if options.enable_multifloat:
            formats.update(type_ for type_, n in EXPANSIONS.items() if n <= options.expansion_components)
    return formats


def _tierings(
    subgraph: Subgraph, profile: Profile, costs: CostModel, options: PrecisionOptions
) -> Iterator[tuple[str, list[_Tier]]]:
    """Yield every way to cut the subgraph into tiers, each with upstream's title for the list that it cuts."""
    ranked = least_sensitive_first(subgraph, profile)[::-1]
    functions = [instr for instr in ranked if _pays_for_its_casts(instr.op, costs)]
    for wide, narrow in _TWO_TIER_FORMATS:
        for title, operations in (("All", ranked), ("Funcs", functions)):
            for tiers in _two_tiers(wide, narrow, operations, options.two_tier_step):
                yield title, tiers
    if options.enable_three_tier:
        for formats in _THREE_TIER_FORMATS:
            for tiers in _three_tiers(formats, ranked):
                yield "All", tiers


def _pays_for_its_casts(op: str, costs: CostModel) -> bool:
    """Whether a function is cheaper in binary32 even with a cast on either side. Upstream calls these PTFuncs."""
    if OPERATORS[op].symbol or op in ("fmax", "fmin"):
        return False
    casts = costs.price("cast", F32, F64) + costs.price("cast", F64, F32)
    return costs.price(op, F32) + casts < costs.price(op, F64)


def _two_tiers(wide: Type, narrow: Type, ranked: Sequence[Instr], step: int) -> Iterator[list[_Tier]]:
    """Move the cut from the top of the list down in steps, skipping those that move no operation."""
    if not ranked:
        return
    step = max(step, _LEAST_STEP_PERCENT)
    previous_cut = None
    for percent in range(0, 101 - step, step):
        cut = len(ranked) * percent // 100
        if cut != previous_cut:
            yield [_Tier(wide, percent, ranked[:cut]), _Tier(narrow, 100 - percent, ranked[cut:])]
        previous_cut = cut


def _three_tiers(formats: Sequence[Type], ranked: Sequence[Instr]) -> Iterator[list[_Tier]]:
    """Cut the ranked list at each of upstream's pairs of places that leaves no tier empty."""
    wide, middle, narrow = formats
    for upper, lower in _THREE_TIER_CUTS:
        first_cut = len(ranked) * upper // 100
        second_cut = len(ranked) * lower // 100
        if 0 < first_cut < second_cut < len(ranked):
            yield [
                _Tier(wide, upper, ranked[:first_cut]),
                _Tier(middle, lower - upper, ranked[first_cut:second_cut]),
                _Tier(narrow, 100 - lower, ranked[second_cut:]),
            ]


def _new_formats(subgraph: Subgraph, tiers: Sequence[_Tier]) -> dict[Value, Type]:
    """Return the format of each operation in a tier whose format is not the subgraph's own."""
    formats = {}
    for tier in tiers:
        if tier.type is subgraph.type:
            continue
        for instr in tier.operations:
            # An expansion has only the basic operations, so the others are left in binary64.
            is_unsupported = tier.type in EXPANSIONS and instr.op not in expansions.SUPPORTED
            formats[instr.value] = F64 if is_unsupported else tier.type
    return formats


def double_doubles(context: Context) -> Iterator[Candidate]:
    """Propose to compute each binary64 subgraph wholly in double-double, which gains accuracy by brute force."""
    options = context.options
    searches_everything = options.precision.enable_pt and options.rewrites.enable_rewrites
    is_wanted = searches_everything or "DoubleDouble" in options.precision.formats
    if options.follows_upstream or not is_wanted or not options.rewrites.allows_fma:
        return
    step = "carry each value as the sum of two binary64 numbers; functions keep the library's own error"
    for subgraph in context.partition.outermost_inexact:
        if subgraph.type is F64:
            yield Candidate(
                unit=next(context.unit_names),
                kind="double-double",
                name="All DoubleDouble(100%)",
                change=Retyping(subgraph, dict.fromkeys(subgraph.members, DOUBLE_DOUBLE)),
                location=subgraph.in_program_order[0].location,
                why_not_exportable="upstream has no such format",
                derivation=(step,),
            )
