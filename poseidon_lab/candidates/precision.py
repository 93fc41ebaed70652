"""Upstream's precision sweeps: the most sensitive operations in one format, and the rest in a narrower."""

from collections.abc import Iterator, Sequence

from poseidon_lab.backends.costs import CostModel
from poseidon_lab.candidates.units import Candidate, Retyping
from poseidon_lab.ir.function import Instr
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.ir.types import F32, F64
from poseidon_lab.profiling.profile import Profile, sensitivity

_LEAST_STEP = 5


def precision_candidates(
    index: int, subgraph: Subgraph, profile: Profile, costs: CostModel, step: int
) -> Iterator[Candidate]:
    """For subgraph number `index`, in upstream's order, which gives each its ordinal."""
    ranked = sorted(subgraph.operations, key=lambda instr: sensitivity(profile, instr.value))
    functions = [instr for instr in ranked if _pays_for_its_casts(instr.op, costs)]
    sweeps = [*_sweep("All", ranked, step), *_sweep("Funcs", functions, step)]
    changing = (
        (name, formats)
        for name, wide, narrow in sweeps
        if (
            formats := {
                i.value: t for t, tier in ((F64, wide), (F32, narrow)) for i in tier if t is not subgraph.type
            }
        )
    )
    location = subgraph.in_program_order[0].location
    for ordinal, (name, formats) in enumerate(changing):
        change = Retyping(subgraph, formats)
        yield Candidate(f"PT{index}", "precision", name, change, location, item=f"PT{index}_{ordinal}")


def _pays_for_its_casts(op: str, costs: CostModel) -> bool:
    """Upstream's PTFuncs."""
    if OPERATORS[op].symbol or op in ("fmax", "fmin"):
        return False
    casts = costs.price("cast", F32, F64) + costs.price("cast", F64, F32)
    return costs.price(op, F32) + casts < costs.price(op, F64)


def _sweep(
    title: str, ranked: Sequence[Instr], step: int
) -> Iterator[tuple[str, Sequence[Instr], Sequence[Instr]]]:
    step, previous = max(step, _LEAST_STEP), -1
    for share in range(0, 101 - step, step) if ranked else ():
        if (kept := len(ranked) * share // 100) != previous:
            previous, cut = kept, len(ranked) - kept
            yield f"{title} FP64({share}%) + FP32({100 - share}%)", ranked[cut:], ranked[:cut]
