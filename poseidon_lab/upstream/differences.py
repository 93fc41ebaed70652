"""Where the figures of `model="poseidon"` hold for one generation of Poseidon only, or for none exactly."""

from collections.abc import Iterator, Sequence

from poseidon_lab.candidates.coverage import deleted_by_dce, never_run
from poseidon_lab.candidates.units import Candidate
from poseidon_lab.ir.canonical import slots
from poseidon_lab.ir.function import Function, Value
from poseidon_lab.ir.subgraphs import Subgraph, subgraphs
from poseidon_lab.ir.types import EXPANSIONS
from poseidon_lab.profiling.profile import Profile, meets_a_floor
from poseidon_lab.upstream.ties import cuts_through_a_tie


def differences(
    function: Function,
    profile: Profile,
    parts: Sequence[Subgraph],
    candidates: Sequence[Candidate],
    keep_never_run: bool,
) -> Iterator[str]:
    in_subgraphs = {value for subgraph in subgraphs(function) for value in subgraph.members}
    if idle := never_run(function, profile) & in_subgraphs:
        if keep_never_run:
            yield (
                f"{_listed(function, idle)} never ran. They stay in their subgraphs, as under G2's loose "
                "coverage. Later generations leave them out, as the lab does without loose_coverage."
            )
        else:
            yield (
                f"{_listed(function, idle)} never ran, or the profile is cut short. They are left as "
                "written, as from G3 on. For G2, which keeps them in their subgraphs, pass loose_coverage=True."
            )
    members = {value for part in parts for value in part.members}
    if any(members.intersection(part.inputs) for part in parts):
        yield "A split subgraph's inputs are drawn independently, as in G2. G3 computes them from their own inputs."
    if any(meets_a_floor(profile, output) for part in parts for output in part.outputs):
        yield "An output's gradient is small enough for upstream's floor. The lab uses G2's, and G3's differs."
    formats = {t for pick in candidates if pick.retyping for t in pick.retyping.formats.values()}
    if formats & EXPANSIONS.keys():
        yield "Expansions are priced on the lab's own routines, so their figures are near upstream's, not equal."


def tie_warning(pick: Candidate, item: str, profile: Profile) -> str:
    """For a string that is used without the export's profile."""
    if not pick.retyping or not cuts_through_a_tie(pick.retyping, profile):
        return ""
    return (
        f"{item} gives different formats to operations that are equally sensitive. Generations of "
        "Poseidon order such a tie differently, unless they read the profile that choice.export(folder) writes."
    )


def dce_warning(function: Function, profile: Profile) -> str:
    deleted = deleted_by_dce(function, profile) - never_run(function, profile)
    if not deleted:
        return ""
    return (
        f"With aggressive_dce, Poseidon deletes {_listed(function, deleted)}, and whatever used them is "
        "undefined. The lab's own code still computes them."
    )


def _listed(function: Function, values: set[Value]) -> str:
    location = next(instr.location for instr in slots(function) if instr.value in values)
    count = f"{len(values)} operation(s)"
    return f"{count} from {location}" if location else count
